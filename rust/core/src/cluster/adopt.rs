//! Takes over work that already runs, whether or not there is room for it.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Deserialize;

use super::{Cluster, Listing, Time};
use crate::model::{
    AllocationId, Ask, At, Error, JobId, LaneId, Name, NameMap, NodeId, NodeStatus, Pulse,
    Quantity, Result, WHOLE_DEVICE, check_name, default_name, require,
};
use crate::place::Choice;
use crate::state::{BoundPort, Grant, Origin, Phase, Reason, Status, When};

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "an Adoption")]
pub struct AdoptionSpec {
    pub node: Name,
    pub job: Option<Name>,
    pub group: Option<Name>,
    pub index: Option<u32>,
    pub resources: Option<NameMap<Quantity>>,
    pub devices: Vec<u16>,
    pub ports: NameMap<u16>,
    pub user: Name,
    pub external_id: Option<Name>,
    pub status: Status,
}

impl Default for AdoptionSpec {
    fn default() -> Self {
        let (node, job, group, index, resources, devices, ports, external_id) = Default::default();
        Self {
            node,
            job,
            group,
            index,
            resources,
            devices,
            ports,
            user: default_name(),
            external_id,
            status: Status::Running,
        }
    }
}

type Place = (JobId, LaneId, u32);

impl Cluster {
    pub fn adopt(
        &mut self,
        specs: &[AdoptionSpec],
        now: Time,
        pulse: &mut Pulse,
    ) -> Result<Listing> {
        self.at_time(now, |cluster| {
            let wishes = (0..).zip(specs).map(|(row, spec)| cluster.wish(spec).at_row("work", row));
            let mut places = wishes.collect::<Result<Vec<_>>>()?;
            let known: Vec<_> = specs.iter().map(|spec| cluster.adopted_before(spec)).collect();
            places
                .iter_mut()
                .zip(&known)
                .for_each(|(place, known)| _ = place.take_if(|_| known.is_some()));
            cluster.share_out_seats(specs, &mut places)?;
            let (turn, mut ids) = (cluster.state.next_turn(), Vec::with_capacity(specs.len()));
            for (row, spec) in specs.iter().enumerate() {
                pulse.beat(row as u64)?;
                ids.push(match known[row] {
                    Some(id) => id,
                    None => cluster.adopt_one(spec, places[row], turn).at_row("work", row)?,
                });
            }
            Ok(cluster.listing(ids))
        })
    }

    /// An external id makes a retry safe.
    fn adopted_before(&self, spec: &AdoptionSpec) -> Option<AllocationId> {
        spec.external_id.as_ref()?;
        let mut residents = self.state.allocations_on(self.node_id(&spec.node).ok()?);
        residents.find(|a| a.details().external_id == spec.external_id).map(|a| a.id)
    }

    /// A copy keeps its index if that is free and wanted. Otherwise it takes the first vacancy.
    fn share_out_seats(&self, specs: &[AdoptionSpec], places: &mut [Option<Place>]) -> Result<()> {
        let (mut taken, mut displaced) = (FxHashSet::default(), Vec::new());
        for (row, place) in
            places.iter().enumerate().filter(|&(row, _)| specs[row].status != Status::Stopping)
        {
            let Some((id, lane, seat)) = *place else { continue };
            let (job, roster) = (self.state.job(id), self.state.roster(id, lane));
            let is_wanted = job.spec.kind.is_per_node() || seat < job.wanted(lane);
            let is_free =
                is_wanted && roster.occupant(seat).is_none() && taken.insert((id, lane, seat));
            if job.spec.kind.is_per_node() {
                require!(
                    is_free,
                    format_args!("work[{row}].node"),
                    "already has a copy of this group"
                );
            } else if !is_free {
                displaced.push(row);
            }
        }
        let mut next = FxHashMap::<(JobId, LaneId), u32>::default();
        for row in displaced {
            let Some((id, lane, seat)) = &mut places[row] else { continue };
            let (roster, next) =
                (self.state.roster(*id, *lane), next.entry((*id, *lane)).or_default());
            *next = roster.next_vacancy(*next);
            while !taken.insert((*id, *lane, *next)) {
                *next = roster.next_vacancy(*next + 1);
            }
            *seat = *next;
        }
        Ok(())
    }

    fn wish(&self, spec: &AdoptionSpec) -> Result<Option<Place>> {
        let node = self.node_id(&spec.node).at("node")?;
        let Some(name) = &spec.job else {
            require!(
                spec.group.is_none() && spec.index.is_none(),
                "job",
                "is needed with a group or an index"
            );
            return Ok(None);
        };
        let id = self.job_id(name).at("job")?;
        let job = self.state.job(id);
        require!(
            spec.group.is_some() || job.spec.groups.len() == 1,
            "group",
            "is needed, as job {name:?} has several"
        );
        let group = spec.group.as_ref().unwrap_or(&job.spec.groups[0].name);
        let lane = job.lane_named(group).filter(|lane| job.lanes[lane.index()].group.is_some());
        let lane = lane.ok_or_else(|| {
            Error::not_found(format_args!("job {name:?} has no group {group:?}")).at("group")
        })?;
        let seat = if job.spec.kind.is_per_node() {
            node.0
        } else {
            spec.index.unwrap_or(if spec.status == Status::Stopping { 0 } else { u32::MAX })
        };
        Ok(Some((id, lane, seat)))
    }

    fn adopt_one(
        &mut self,
        spec: &AdoptionSpec,
        place: Option<Place>,
        turn: u64,
    ) -> Result<AllocationId> {
        let node = self.node_id(&spec.node)?;
        let is_known = matches!(spec.status, Status::Running | Status::Stopping | Status::Complete);
        require!(is_known, "status", "must be \"running\", \"stopping\" or \"complete\"");
        let is_down = self.state.node(node).status == NodeStatus::Down;
        require!(!is_down || spec.status == Status::Complete, "node", "{:?} is down", spec.node);
        let group = place.map(|(job, lane, _)| self.state.job(job).group(lane).demand.clone());
        let dedicated_cpu = group.as_ref().is_some_and(|demand| demand.ask.dedicated_cpu);
        let ask = match (&spec.resources, &group) {
            (Some(amounts), _) => {
                self.intake.ask(&mut self.state, amounts, dedicated_cpu).at("resources")?
            }
            (None, Some(demand)) => demand.ask.clone(),
            (None, None) => {
                return Err(Error::invalid("is needed for work without a job").at("resources"));
            }
        };
        let declared = group.as_ref().map_or(&[][..], |demand| &demand.selector.ports);
        let mut ports: Vec<_> = declared
            .iter()
            .filter_map(|port| {
                let number = spec.ports.get(&port.label).copied().or(port.number)?;
                Some(BoundPort { label: port.label.clone(), network: port.network.clone(), number })
            })
            .collect();
        let undeclared = spec
            .ports
            .iter()
            .filter(|(label, _)| declared.iter().all(|port| port.label != **label));
        ports.extend(undeclared.map(|(label, &number)| BoundPort {
            label: label.clone(),
            network: default_name(),
            number,
        }));
        let devices = self.devices_for(node, &ask, &spec.devices).at("devices")?;
        let choice = Choice { node, grant: Grant { devices, ports }, after: Vec::new() };
        let mut allocation = match place {
            Some(place) => self.state.draft_copy(place, choice),
            None => {
                check_name(&spec.user, "user")?;
                let pool = self.state.node(node).spec.pool.clone();
                let account = self.state.account_for(&spec.user, &pool);
                self.state.draft(account, ask.clone(), Origin::Row { turn }, choice)
            }
        };
        (allocation.ask, allocation.reason, allocation.healthy) = (ask, Reason::Adopted, true);
        if spec.external_id.is_some() {
            allocation.details.get_or_insert_default().external_id.clone_from(&spec.external_id);
        }
        if spec.status == Status::Stopping {
            allocation.status = Status::Stopping;
        } else if let Some(place) = place {
            self.state.edit_seat(place, |seat| (seat.phase, seat.gated) = (Phase::Open, false));
        }
        let id = allocation.id;
        self.state.issue(allocation);
        if spec.status == Status::Complete {
            self.state.end(id, Status::Complete, &mut Vec::new());
        }
        Ok(id)
    }

    /// The devices that were listed and, for the rest of the ask, those that fit it best.
    fn devices_for(&self, node: NodeId, ask: &Ask, listed: &[u16]) -> Result<Vec<u16>> {
        let (load, catalog) = (self.state.load(node), &self.state.facts().catalog);
        let mut chosen = Vec::new();
        for (kind, amount) in ask.iter().filter(|&(kind, _)| catalog.is_device(kind)) {
            let free: FxHashMap<_, _> = load.free_devices(kind, When::Now, None).collect();
            let mut devices: Vec<_> =
                (0..load.devices.len()).filter(|&at| load.devices[at].kind == kind).collect();
            let each = i64::from(amount.min(WHOLE_DEVICE));
            devices.sort_by_key(|at| {
                let spare = free.get(at).map_or(-i64::MAX, |free| free - each);
                (!listed.contains(&(*at as u16)), spare < 0, spare.abs())
            });
            let count = (amount / WHOLE_DEVICE).max(1) as usize;
            require!(
                devices.len() >= count,
                "",
                "the node has {} of kind {:?}, not {count}",
                devices.len(),
                catalog.name(kind)
            );
            chosen.extend(devices[..count].iter().map(|&at| at as u16));
        }
        let stray = listed.iter().find(|index| !chosen.contains(index));
        require!(
            stray.is_none(),
            "",
            "device {} is not on the node, or is more than was asked for",
            stray.unwrap_or(&0)
        );
        chosen.sort_unstable();
        Ok(chosen)
    }
}
