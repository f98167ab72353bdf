//! How many more copies would fit, and what would run out.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::judge::Judge;
use super::queue::hold_in;
use super::reason::{Kind, Obstacle, Reason, Reasons};
use super::spelling::spell_port;
use crate::cluster::Cluster;
use crate::model::{JobId, JobSpec, LaneId, MAX_COUNT, Name, NodeId, Pulse, Result, require};
use crate::place::{Bound, Limits, Request, bounds_on, copies_on};
use crate::state::{CountRule, Room, When};

/// More copies than this are counted, even where only placing them would be exact.
const MAX_TRIED: u64 = 1_000_000;

#[derive(Default, Serialize)]
pub struct Headroom {
    /// If nothing runs out, the most that a group may have.
    pub count: u64,
    /// How many nodes have room for at least one.
    pub nodes: u32,
    /// What would stop the next copy, the most telling first.
    pub bottlenecks: Vec<Bottleneck>,
    /// Why other nodes are of no use.
    pub excluded: Vec<Reason>,
}

#[derive(Serialize)]
pub struct Bottleneck {
    pub kind: Kind,
    pub subject: Name,
    pub nodes: u32,
}

type Stops = BTreeMap<(Kind, Name), u32>;

impl Cluster {
    /// For the one group of `spec`, as a new job that evicts nothing and has the queue to itself.
    pub fn headroom(&mut self, mut spec: JobSpec, pulse: &mut Pulse) -> Result<Headroom> {
        require!(spec.groups.len() == 1, "groups", "must be one group");
        while self.job_id(&spec.id).is_ok() {
            spec.id = format!("{}'", spec.id).into();
        }
        spec.groups[0].count = MAX_COUNT;
        spec.normalise()?;
        let (mut headroom, is_exact) = self.with_job(spec.clone(), |cluster, id| {
            Ok((
                cluster.room_for(id, LaneId(0), Room::AFTER_EXITS, true),
                cluster.counts_exactly(id),
            ))
        })?;
        if is_exact || !(1..=MAX_TRIED).contains(&headroom.count) {
            return Ok(headroom);
        }
        // Scores depend on the count, so the number that was placed is then tried in its own right.
        let mut count = MAX_TRIED;
        loop {
            spec.groups[0].count = count as i64;
            let (placed, rest) =
                self.with_job(spec.clone(), |cluster, id| cluster.fill(id, pulse))?;
            if rest.count == 0 {
                headroom.bottlenecks = rest.bottlenecks;
            }
            if placed == count || placed == 0 {
                return Ok(Headroom { count: placed, ..headroom });
            }
            count = placed;
        }
    }

    fn with_job<T>(
        &mut self,
        spec: JobSpec,
        question: impl FnOnce(&mut Self, JobId) -> Result<T>,
    ) -> Result<T> {
        self.supposing(|cluster| {
            let name = spec.id.clone();
            cluster.intake.warnings.clear();
            cluster.install(spec, None)?;
            let id = cluster.job_id(&name)?;
            question(cluster, id)
        })
    }

    /// With limits that cut across each other, or a hold on devices, the order of placing matters.
    fn counts_exactly(&self, id: JobId) -> bool {
        let (job, catalog) = (self.state.job(id), &self.state.facts().catalog);
        let group = job.group(LaneId(0));
        let asks_devices = group.demand.ask.iter().any(|(resource, _)| catalog.is_device(resource));
        group.rules.iter().filter(|rule| CountRule::is_limit(rule)).count() < 2
            && !(asks_devices && hold_in(&self.state, job).is_some())
    }

    /// Places a job's copies until one does not fit. Gives their number, and the room that is left.
    fn fill(&mut self, id: JobId, pulse: &mut Pulse) -> Result<(u64, Headroom)> {
        let (job, lane) = (self.state.facts().job(id).job.clone(), LaneId(0));
        let prefer = self.state.find_nodes(&job.group_spec(lane).prefer);
        let request = Request {
            group: Some((id, lane)),
            prefer: &prefer,
            ..Request::new(&job.group(lane).demand)
        };
        let allowed = self.within_quota(id, lane).map_or(u64::MAX, |(copies, _)| copies);
        let mut placed = 0;
        self.indexes.placer.forget_runs();
        while placed < allowed.min(job.wanted(lane).into())
            && let Some(choice) = self.indexes.placer.choose(&self.state, &request)
        {
            let allocation = self.state.draft_copy((id, lane, placed as u32), choice);
            self.state.issue(allocation);
            placed += 1;
            pulse.beat(placed)?;
        }
        self.indexes.placer.forget_runs();
        Ok((placed, self.room_for(id, lane, Room::AFTER_EXITS, false)))
    }

    /// Counts, node by node, without placing anything.
    pub(super) fn room_for(
        &mut self,
        id: JobId,
        lane: LaneId,
        room: Room,
        lists: bool,
    ) -> Headroom {
        let quota = self.within_quota(id, lane);
        let (state, placer) = (&self.state, &mut self.indexes.placer);
        let demand = &state.job(id).group(lane).demand;
        let request = Request {
            group: Some((id, lane)),
            may_take_held: room.ignores_hold,
            ..Request::new(demand)
        };
        let terms = placer.terms(state, &request, When::AfterExits);
        let judge = Judge::new(placer.query(state, demand), &terms, room);
        let (mut headroom, mut stops, mut excluded) = <(Headroom, Stops, Reasons)>::default();
        let (mut limits, mut is_endless) = (Limits::new(&terms), false);
        for node in state.node_ids() {
            let mut obstacles = judge.obstacles(node);
            let is_useless =
                |obstacle: &Obstacle| obstacle.permanent || obstacle.kind == Kind::Status;
            if obstacles.iter().any(is_useless) {
                obstacles.retain(|obstacle| lists && is_useless(obstacle));
                excluded.add(state, node, &obstacles);
                continue;
            }
            if obstacles.is_empty() {
                let fitting = copies_on(judge.query, node, room);
                let taken = limits.take(node, fitting.min(MAX_COUNT as u32));
                headroom.count += u64::from(taken);
                headroom.nodes += 1;
                is_endless |= fitting == u32::MAX && i64::from(taken) == MAX_COUNT;
                obstacles = judge.spent(node, fitting, taken, &limits);
            } else if obstacles.iter().any(|obstacle| obstacle.kind != Kind::Limit) {
                obstacles.retain(|obstacle| obstacle.kind != Kind::Limit);
            }
            obstacles.into_iter().for_each(|o| *stops.entry((o.kind, o.subject)).or_default() += 1);
        }
        headroom.count = headroom.count.min(MAX_COUNT as u64);
        if is_endless {
            stops.clear();
        }
        if let Some((copies, name)) = quota.filter(|&(copies, _)| copies <= headroom.count) {
            if copies < headroom.count {
                stops.clear();
            }
            headroom.count = copies;
            stops.insert((Kind::Quota, name), headroom.nodes);
        }
        let stops =
            stops.into_iter().map(|((kind, subject), nodes)| Bottleneck { kind, subject, nodes });
        headroom.bottlenecks = stops.collect();
        // A limit or a quota is listed only where it leaves room unused.
        headroom.bottlenecks.sort_by_key(|stop| (stop.kind > Kind::Limit, Reverse(stop.nodes)));
        Headroom { excluded: excluded.finish(state), ..headroom }
    }

    /// How many more copies the owner's quota allows, and in which resource it would be reached.
    fn within_quota(&mut self, id: JobId, lane: LaneId) -> Option<(u64, Name)> {
        let (state, job) = (&self.state, self.state.job(id));
        let (ask, terms) = (&job.group(lane).demand.ask, self.indexes.standings.refresh(state));
        let active = &state.tallies().accounts[job.account.index()].active;
        let asked = terms[job.account].quota.iter().filter(|&&(resource, _)| ask.get(resource) > 0);
        let allowed = asked.map(|&(r, quota)| ((quota - active.get(r)) / i64::from(ask.get(r)), r));
        let (copies, resource) = allowed.min()?;
        Some((copies.max(0) as u64, state.facts().catalog.name(resource).clone()))
    }
}

impl Judge<'_, '_> {
    /// What would stop one more copy on a node that has room for `fitting`, and was given `taken`.
    fn spent(&self, node: NodeId, fitting: u32, taken: u32, limits: &Limits) -> Vec<Obstacle> {
        if taken < fitting {
            let reached = limits.allowances(node).zip(&self.limits).filter(|(left, _)| *left == 0);
            return reached.map(|(_, rule)| Obstacle::passing(Kind::Limit, rule.clone())).collect();
        }
        let (load, catalog) = (self.query.state.load(node), &self.query.state.facts().catalog);
        let reached = bounds_on(self.query, node, self.room).filter(|&(_, n)| n == fitting.into());
        let obstacles = reached.map(|(bound, _)| match bound {
            Bound::Port(port) => Obstacle::passing(Kind::Port, spell_port(port)),
            Bound::Amount(resource) => {
                let requested = load.claim(resource, self.room.when).requested;
                let left = load.request_cap(resource).map(|cap| cap - requested);
                let is_capped = left == Some(load.room(resource, self.room));
                let kind = if is_capped { Kind::Overcommit } else { Kind::Resource };
                Obstacle::passing(kind, catalog.name(resource).clone())
            }
        });
        let mut obstacles: Vec<_> = obstacles.collect();
        obstacles.dedup_by(|a, b| a.subject == b.subject);
        obstacles
    }
}
