//! What one node has, and what is on it. Whether more fits is for `rules` to say.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;
use thin_vec::ThinVec;

use super::{Change, NodeMoves};
use crate::model::{
    AdmissionPolicy, AllocationId, Ask, CPU, Catalog, DISK, MEMORY, MoveId, Name, Resource, SWAP,
    Totals, WHOLE_DEVICE,
};
use crate::state::{Allocation, MoveReservation, Node, Rank, Status, SystemReservation};
use crate::usage::{self, Track};

#[derive(Clone, Debug, PartialEq)]
pub struct NodeUsage {
    /// By resource, up to the last one that the node has or is asked for.
    pub resources: SmallVec<[ResourceUsage; 3]>,
    /// Those that have not ended, in order of id.
    pub allocations: Vec<AllocationId>,
    pub stopping: u32,
    /// How many allocations have a record that names the node, ended ones included.
    pub records: u32,
    pub takes_work: bool,
    /// How far the allocations' `memory_max` lies above their requests for memory.
    pub memory_burst: i64,
    /// By resource; `None` if everything is charged in full.
    pub policies: Option<Arc<[AdmissionPolicy]>>,
    /// What backfill reservations keep from other work.
    pub reservation: Option<Box<Totals>>,
    pub system_reservations: Option<Box<SystemReservations>>,
    pub moves: Option<Box<NodeMoves>>,
    pub devices: ThinVec<DeviceUsage>,
    pub ports: Option<Box<PortUsage>>,
}

/// By network and number.
type PortUsage = BTreeMap<(Name, u16), Taken>;

/// The room that is kept for system jobs on one node, by the rank of each one's group.
pub type SystemReservations = BTreeMap<Rank, Arc<SystemReservation>>;

/// Which of a node's allocations to count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    Now,
    /// Once all that is stopping has exited.
    AfterExits,
    /// None of them.
    Empty,
}

/// One resource on one node. Devices are summed in thousandths.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct ResourceUsage {
    pub usable: i64,
    pub requested: Taken,
    /// What the admission policy charges for those requests.
    pub charged: Taken,
    /// The latest measured use, where it is not stale.
    pub used: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DeviceUsage {
    pub kind: Resource,
    pub healthy: bool,
    pub taken: Taken,
}

/// How much of a resource or a device is taken, or how many times a port is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Taken {
    all: i64,
    /// The part that belongs to allocations which are stopping.
    stopping: i64,
}

impl Taken {
    #[inline]
    pub fn at(self, when: When) -> i64 {
        match when {
            When::Now => self.all,
            When::AfterExits => self.all - self.stopping,
            When::Empty => 0,
        }
    }

    fn add(&mut self, amount: i64, is_stopping: bool) {
        self.all += amount;
        if is_stopping {
            self.stopping += amount;
        }
    }
}

impl ResourceUsage {
    /// Whether measured use is past capacity.
    pub fn is_overloaded(&self) -> bool {
        self.used > self.usable && self.usable > 0
    }
}

/// The part of each of its devices that an ask for this amount takes.
pub fn share_per_device(amount: i32) -> i64 {
    amount.min(WHOLE_DEVICE).into()
}

impl NodeUsage {
    /// The node with nothing on it.
    pub(super) fn empty(
        node: &Node,
        catalog: &Catalog,
        policies: Option<Arc<[AdmissionPolicy]>>,
    ) -> Self {
        let mut usage = Self {
            resources: SmallVec::from_elem(ResourceUsage::default(), MEMORY.index() + 1),
            allocations: Vec::new(),
            stopping: 0,
            records: 0,
            takes_work: node.takes_work(),
            memory_burst: 0,
            policies,
            reservation: None,
            system_reservations: None,
            moves: None,
            devices: ThinVec::new(),
            ports: None,
        };
        let find = |name: &str| catalog.find(name).expect("registered before the node");
        for (name, _) in node.spec.resources.iter() {
            let resource = find(name);
            if resource != SWAP || node.spec.allow_swap {
                usage.resource_mut(resource).usable = node.spec.unreserved(name);
            }
        }
        for (device, healthy) in node.spec.each_device() {
            let kind = find(&device.kind);
            usage.devices.push(DeviceUsage {
                kind,
                healthy,
                taken: Taken::default(),
            });
            usage.resource_mut(kind).usable += if healthy { WHOLE_DEVICE.into() } else { 0 };
        }
        usage
    }

    pub fn resource(&self, resource: Resource) -> ResourceUsage {
        self.resources
            .get(resource.index())
            .copied()
            .unwrap_or_default()
    }

    fn resource_mut(&mut self, resource: Resource) -> &mut ResourceUsage {
        if self.resources.len() <= resource.index() {
            self.resources
                .resize(resource.index() + 1, ResourceUsage::default());
        }
        &mut self.resources[resource.index()]
    }

    pub fn resource_ids(&self) -> impl Iterator<Item = Resource> + use<> {
        Resource::all(self.resources.len())
    }

    pub fn policy(&self, resource: Resource) -> &AdmissionPolicy {
        let policy = self
            .policies
            .as_ref()
            .and_then(|policies| policies.get(resource.index()));
        policy.unwrap_or(&AdmissionPolicy::Reserved)
    }

    /// What an allocation with this ask and these measurements is charged for a resource here.
    pub fn charge(&self, ask: &Ask, resource: Resource, tracks: &[Track]) -> i64 {
        self.charge_for(ask, resource, ask.get(resource), tracks)
    }

    fn charge_for(&self, ask: &Ask, resource: Resource, request: i32, tracks: &[Track]) -> i64 {
        if self.policies.is_none() || (resource == CPU && ask.dedicated_cpu) {
            return request.into();
        }
        if request == 0 && self.resource(resource).usable == 0 {
            return 0;
        }
        let fresh = tracks
            .iter()
            .find(|track| track.resource == resource && !track.reading.stale);
        let estimate = fresh.and_then(|track| track.reading.estimate);
        let size = (self.resource(MEMORY).usable, self.resource(DISK).usable);
        usage::charge(self.policy(resource), request, estimate, size)
    }

    /// The most that may be requested in all, if overcommit is capped.
    pub fn request_cap(&self, resource: Resource) -> Option<i64> {
        let times = self.policy(resource).max_overcommit()?;
        Some((times * self.resource(resource).usable as f64 + 1e-6) as i64)
    }

    /// Whether measured use is past capacity in any resource.
    pub fn is_overloaded(&self) -> bool {
        self.resources.iter().any(ResourceUsage::is_overloaded)
    }

    pub fn has_devices(&self, kind: Resource) -> bool {
        self.devices.iter().any(|device| device.kind == kind)
    }

    /// Usable less charged. What runs on an unhealthy device takes nothing from the others.
    pub fn free(&self, resource: Resource, when: When) -> i64 {
        if self.has_devices(resource) {
            return self
                .free_devices_for(resource, when, MoveId::MIN)
                .map(|(_, free)| free)
                .sum();
        }
        let usage = self.resource(resource);
        usage.usable - usage.charged.at(when)
    }

    /// The index of each healthy device of a kind, and how much of it is free for new work.
    pub fn free_devices(&self, kind: Resource, when: When) -> impl Iterator<Item = (usize, i64)> {
        self.free_devices_for(kind, when, MoveId::MAX)
    }

    /// As [`Self::free_devices`], with only the shares kept that are for the moves before this one.
    pub fn free_devices_for(
        &self,
        kind: Resource,
        when: When,
        before: MoveId,
    ) -> impl Iterator<Item = (usize, i64)> {
        self.devices
            .iter()
            .enumerate()
            .filter(move |(_, device)| device.kind == kind && device.healthy)
            .map(move |(index, device)| {
                let free = i64::from(WHOLE_DEVICE) - device.taken.at(when);
                if self.moves.is_none() || when == When::Empty {
                    return (index, free);
                }
                (
                    index,
                    (free - self.share_kept_for_moves(index, before)).max(free.min(0)),
                )
            })
    }

    #[cold]
    pub fn share_kept_for_moves(&self, device: usize, before: MoveId) -> i64 {
        let shares = self.incoming_moves(before).flat_map(|kept| &kept.devices);
        let on_device = shares.filter(|&&(index, _)| usize::from(index) == device);
        on_device.map(|&(_, share)| share).sum()
    }

    /// The room that is kept here for the moves before this one.
    pub fn incoming_moves(&self, before: MoveId) -> impl Iterator<Item = &MoveReservation> {
        let earlier = self
            .moves
            .iter()
            .flat_map(move |moves| moves.incoming.range(..before));
        earlier.map(|(_, reservation)| &**reservation)
    }

    pub fn has_incoming_moves(&self) -> bool {
        self.moves
            .as_ref()
            .is_some_and(|moves| !moves.incoming.is_empty())
    }

    /// Whether moves are emptying it, or making room on it for a job.
    #[inline]
    pub fn is_closed_by_moves(&self) -> bool {
        self.moves.as_ref().is_some_and(|moves| moves.closures > 0)
    }

    /// How many allocations have a port. Only adoption can make that more than one.
    pub fn port_users(&self, network: &Name, number: u16, when: When) -> i64 {
        (self.ports.as_ref())
            .and_then(|ports| ports.get(&(network.clone(), number)))
            .map_or(0, |taken| taken.at(when))
    }

    /// For simulations on a copy of a node's usage.
    pub fn add(&mut self, allocation: &Allocation, tracks: &[Track]) {
        self.count_allocation(allocation, tracks, Change::Add);
    }

    /// For simulations on a copy of a node's usage.
    pub fn remove(&mut self, allocation: &Allocation, tracks: &[Track]) {
        self.count_allocation(allocation, tracks, Change::Remove);
    }

    pub(super) fn count_reservation(&mut self, amounts: &Totals, change: Change) {
        let reserved = self.reservation.get_or_insert_default();
        reserved.add_all(amounts, change.sign());
        if reserved.iter().next().is_none() {
            self.reservation = None;
        }
    }

    pub(super) fn count_system_reservation(
        &mut self,
        rank: Rank,
        reservation: &Arc<SystemReservation>,
        change: Change,
    ) {
        let all = self.system_reservations.get_or_insert_default();
        match change {
            Change::Add => all.insert(rank, reservation.clone()),
            Change::Remove => all.remove(&rank),
        };
        self.system_reservations.take_if(|all| all.is_empty());
    }

    /// Counts an allocation that has not ended.
    pub(super) fn count_allocation(
        &mut self,
        allocation: &Allocation,
        tracks: &[Track],
        change: Change,
    ) {
        let ask = &*allocation.ask;
        let sign = change.sign();
        let is_stopping = allocation.status == Status::Stopping;
        // The request is charged as if it had never been measured. Each track then corrects that.
        for (resource, request) in ask.iter() {
            let charge = self.charge_for(ask, resource, request, &[]);
            let usage = self.resource_mut(resource);
            usage.requested.add(sign * i64::from(request), is_stopping);
            usage.charged.add(sign * charge, is_stopping);
        }
        for track in tracks {
            self.count_track(allocation, track, change);
        }
        if ask.memory_max > 0 {
            self.memory_burst += sign * i64::from(ask.memory_max - ask.get(MEMORY));
        }
        change.count_if(is_stopping, &mut self.stopping);
        self.count_id(allocation.id, change);

        let Some(details) = &allocation.details else {
            return;
        };
        for &index in &details.devices {
            let device = &mut self.devices[usize::from(index)];
            device
                .taken
                .add(sign * share_per_device(ask.get(device.kind)), is_stopping);
        }
        for port in &details.ports {
            let key = (port.network.clone(), port.number);
            let ports = self.ports.get_or_insert_default();
            let taken = ports.entry(key.clone()).or_default();
            taken.add(sign, is_stopping);
            if taken.all == 0 {
                ports.remove(&key);
            }
        }
        self.ports.take_if(|ports| ports.is_empty());
    }

    fn count_id(&mut self, id: AllocationId, change: Change) {
        let ids = &mut self.allocations;
        if change == Change::Add && ids.last().is_none_or(|&last| last < id) {
            return ids.push(id);
        }
        let position = ids.partition_point(|&other| other < id);
        match change {
            Change::Add => ids.insert(position, id),
            Change::Remove => {
                let removed = ids.remove(position);
                debug_assert_eq!(removed, id, "only what was counted in is counted out");
            }
        }
    }

    /// Counts the difference that a measurement makes.
    pub(super) fn count_track(&mut self, allocation: &Allocation, track: &Track, change: Change) {
        if track.reading.stale {
            return;
        }
        let measured = self.charge(&allocation.ask, track.resource, std::slice::from_ref(track));
        let unmeasured = self.charge(&allocation.ask, track.resource, &[]);
        let is_stopping = allocation.status == Status::Stopping;
        let usage = self.resource_mut(track.resource);
        usage.used += change.sign() * i64::from(track.reading.latest);
        usage
            .charged
            .add(change.sign() * (measured - unmeasured), is_stopping);
    }
}
