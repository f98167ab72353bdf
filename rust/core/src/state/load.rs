//! What one node has, and what is on it.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{Allocation, Facts, Node, Status};
use crate::model::{
    AllocationId, Ask, CPU, DISK, MEMORY, Name, Policy, Quantity, Resource, SWAP, Totals,
    WHOLE_DEVICE,
};
use crate::usage::{self, Track};

#[derive(Clone, Debug, PartialEq)]
pub struct Load {
    /// By resource, up to the last one that the node has or is asked for.
    pub lines: SmallVec<[Line; 3]>,
    /// Those that hold room, in order of id.
    pub allocations: Vec<AllocationId>,
    pub stopping: u32,
    pub takes_work: bool,
    /// How far the burst limits of what is here lie above its requests for memory.
    pub burst: i64,
    /// By resource; `None` if everything is charged in full.
    pub policies: Option<Arc<[Policy]>>,
    /// What a hold keeps from other work.
    pub held: Option<Box<Totals>>,
    pub devices: Vec<DeviceLoad>,
    pub ports: BTreeMap<(Name, u16), Use>,
}

/// One resource on one node. Devices are summed in thousandths.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Line {
    pub usable: i64,
    /// Of everything that holds room.
    pub all: Claim,
    /// Of the part of it that is stopping.
    pub leaving: Claim,
    /// The latest measured use, where it is not stale.
    pub used: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Claim {
    pub requested: i64,
    pub charged: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DeviceLoad {
    pub kind: Resource,
    pub healthy: bool,
    pub taken: Use,
}

/// How much of one device, or how many times one port, is taken.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Use {
    pub all: i64,
    pub leaving: i64,
}

impl Use {
    fn add(&mut self, amount: i64, leaving: bool) {
        self.all += amount;
        self.leaving += if leaving { amount } else { 0 };
    }
}

impl Claim {
    fn add(&mut self, requested: i64, charged: i64) {
        self.requested += requested;
        self.charged += charged;
    }
}

/// The part of each of its devices that an ask takes.
pub(super) fn per_device(amount: i32) -> i64 {
    amount.min(WHOLE_DEVICE).into()
}

impl Load {
    /// The node with nothing on it.
    pub(super) fn empty(node: &Node, facts: &Facts, policies: Option<Arc<[Policy]>>) -> Self {
        let mut load = Self {
            lines: SmallVec::from_elem(Line::default(), 2),
            allocations: Vec::new(),
            stopping: 0,
            takes_work: node.takes_work(),
            burst: 0,
            policies,
            held: None,
            devices: Vec::new(),
            ports: BTreeMap::new(),
        };
        let find = |name: &str| facts.catalog.find(name).expect("catalogued before the node");
        for (name, total) in node.spec.resources.iter() {
            let reserved = node.spec.reserved.get(name).map_or(0, Quantity::as_whole);
            let resource = find(name);
            if resource != SWAP || node.spec.allow_swap {
                load.line_mut(resource).usable = total.as_whole() - reserved;
            }
        }
        for (entry, healthy) in node.spec.each_device() {
            let kind = find(&entry.kind);
            load.devices.push(DeviceLoad { kind, healthy, taken: Use::default() });
            load.line_mut(kind).usable += if healthy { WHOLE_DEVICE.into() } else { 0 };
        }
        load
    }

    pub fn line(&self, resource: Resource) -> Line {
        self.lines.get(resource.index()).copied().unwrap_or_default()
    }

    fn line_mut(&mut self, resource: Resource) -> &mut Line {
        if self.lines.len() <= resource.index() {
            self.lines.resize(resource.index() + 1, Line::default());
        }
        &mut self.lines[resource.index()]
    }

    pub fn resources(&self) -> impl Iterator<Item = Resource> + use<> {
        (0..self.lines.len()).map(Resource::at)
    }

    pub fn policy(&self, resource: Resource) -> &Policy {
        let policy = self.policies.as_ref().and_then(|policies| policies.get(resource.index()));
        policy.unwrap_or(&Policy::Reserved)
    }

    /// What an allocation with this ask and these measurements is charged here.
    pub fn charge(&self, ask: &Ask, resource: Resource, request: i32, tracks: &[Track]) -> i64 {
        if self.policies.is_none() || (resource == CPU && ask.dedicated_cpu) {
            return request.into();
        }
        if request == 0 && self.line(resource).usable == 0 {
            return 0;
        }
        let fresh = tracks.iter().find(|track| track.resource == resource && !track.reading.stale);
        let size = (self.line(MEMORY).usable, self.line(DISK).usable);
        usage::charge(self.policy(resource), request, fresh.and_then(|t| t.reading.estimate), size)
    }

    /// Whether measured use is past capacity.
    pub fn is_overloaded(&self) -> bool {
        self.lines.iter().any(|line| line.used > line.usable && line.usable > 0)
    }

    /// Counts an allocation that holds room in (`sign` 1) or out (-1).
    pub(super) fn tally(&mut self, allocation: &Allocation, tracks: &[Track], sign: i64) {
        self.tally_amounts(allocation, sign);
        tracks.iter().for_each(|track| self.tally_track(allocation, track, sign));
        let leaving = allocation.status == Status::Stopping;
        if allocation.ask.memory_max > 0 {
            self.burst += sign * i64::from(allocation.ask.memory_max - allocation.ask.get(MEMORY));
        }
        self.stopping = self.stopping.wrapping_add_signed(i32::from(leaving) * sign as i32);
        match self.allocations.last() {
            Some(&last) if last >= allocation.id => {
                match self.allocations.binary_search(&allocation.id) {
                    Ok(at) => drop(self.allocations.remove(at)),
                    Err(at) => self.allocations.insert(at, allocation.id),
                }
            }
            _ => self.allocations.push(allocation.id),
        }
        let Some(details) = &allocation.details else { return };
        for &index in &details.devices {
            let device = &mut self.devices[usize::from(index)];
            device.taken.add(sign * per_device(allocation.ask.get(device.kind)), leaving);
        }
        for port in &details.ports {
            let key = (port.network.clone(), port.number);
            let taken = self.ports.entry(key.clone()).or_default();
            taken.add(sign, leaving);
            if taken.all == 0 {
                self.ports.remove(&key);
            }
        }
    }

    /// Counts the request, charged as if it had never been measured.
    fn tally_amounts(&mut self, allocation: &Allocation, sign: i64) {
        let ask = &*allocation.ask;
        for (resource, request) in ask.iter() {
            let charged = sign * self.charge(ask, resource, request, &[]);
            let line = self.line_mut(resource);
            line.all.add(sign * i64::from(request), charged);
            if allocation.status == Status::Stopping {
                line.leaving.add(sign * i64::from(request), charged);
            }
        }
    }

    /// Counts the difference that a measurement makes.
    pub(super) fn tally_track(&mut self, allocation: &Allocation, track: &Track, sign: i64) {
        if track.reading.stale {
            return;
        }
        let (ask, resource) = (&*allocation.ask, track.resource);
        let charge = |tracks: &[Track]| self.charge(ask, resource, ask.get(resource), tracks);
        let change = sign * (charge(std::slice::from_ref(track)) - charge(&[]));
        let line = self.line_mut(resource);
        line.used += sign * i64::from(track.reading.latest);
        line.all.add(0, change);
        if allocation.status == Status::Stopping {
            line.leaving.add(0, change);
        }
    }
}
