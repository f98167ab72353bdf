//! How many replicas would fit, without placing any.

use super::fit::{FreeDevices, NodeCheck, WHOLE};
use super::{CapacityView, Query, Tentative, Topology};
use crate::model::{AdmissionPolicy, Allowance, CPU, NodeId, PortSpec, Resource};

/// Something on a node that can run out.
pub(super) enum Exhaustible<'a> {
    Amount(Resource),
    Port(&'a PortSpec),
}

impl Query<'_> {
    /// How many replicas one node has the capacity for, leaving count limits aside.
    pub fn capacity(&self, node: NodeId, view: CapacityView) -> Allowance {
        if !self.fits(node, view) {
            return Allowance::ZERO;
        }
        let each = self.on(node).capacities(view).map(|(_, capacity)| capacity);
        each.min().unwrap_or(Allowance::Unlimited)
    }
}

impl<'a> NodeCheck<'a> {
    /// How many replicas each thing that they ask for would allow, on a node where one fits.
    pub fn capacities(
        self,
        view: CapacityView,
    ) -> impl Iterator<Item = (Exhaustible<'a>, Allowance)> {
        let amounts = self.demand.ask.iter().map(move |(resource, amount)| {
            (
                Exhaustible::Amount(resource),
                self.capacity_in(resource, amount.into(), view),
            )
        });
        let ports = self.demand.selector.ports.iter();
        amounts
            .chain(ports.map(move |port| (Exhaustible::Port(port), self.port_capacity(port, view))))
    }

    fn capacity_in(&self, resource: Resource, amount: i64, view: CapacityView) -> Allowance {
        if self.usage.has_devices(resource) {
            let devices = self.free_devices(resource, view.when);
            if amount < WHOLE {
                return Allowance::of(devices.map(|(_, free)| free / amount).sum());
            }
            let untouched = FreeDevices::of(devices).untouched * WHOLE;
            return Allowance::of(untouched.min(self.available(resource, view)) / amount);
        }
        let is_unchecked = matches!(self.usage.policy(resource), AdmissionPolicy::Unchecked(_));
        if is_unchecked && self.usage.request_cap(resource).is_none() {
            let dedicated = self.dedicated_cpu(view.when).filter(|_| resource == CPU);
            return dedicated.map_or(Allowance::Unlimited, |free| Allowance::of(free / amount));
        }
        Allowance::of(self.obtainable(resource, view) / amount)
    }

    fn port_capacity(&self, port: &PortSpec, view: CapacityView) -> Allowance {
        if port.number.is_some() {
            return Allowance::AtMost(1);
        }
        let ports = self.demand.selector.ports.iter();
        let per_replica = ports.filter(|other| other.network == port.network).count();
        let free = self.free_dynamic_ports(&port.network, view.when);
        Allowance::of((free / per_replica).max(1) as i64)
    }
}

/// How many replicas `nodes` can take within the count limits, counting no further than `enough`.
///
/// It fills the nodes in order. Unless [`Topology::is_order_independent`], another order might fit
/// more.
pub fn count_replicas(
    query: Query,
    topology: &Topology,
    nodes: impl Iterator<Item = NodeId>,
    view: CapacityView,
    enough: u32,
) -> u32 {
    if topology.is_exhausted() {
        return 0;
    }
    let mut tentative = Tentative::default();
    let mut unplaced = enough;
    for node in nodes {
        if unplaced == 0 {
            break;
        }
        if !topology.allows(node) {
            continue;
        }
        let fitting = query.capacity(node, view).cap(unplaced);
        if fitting > 0 {
            unplaced -= tentative.place(topology, node, fitting);
        }
    }
    enough - unplaced
}

/// No order of filling `nodes` could place more replicas than this.
pub fn most_replicas(
    query: Query,
    topology: &Topology,
    nodes: impl Iterator<Item = NodeId>,
    view: CapacityView,
) -> u64 {
    topology.upper_bound(nodes.map(|node| (node, query.capacity(node, view).cap(u32::MAX))))
}
