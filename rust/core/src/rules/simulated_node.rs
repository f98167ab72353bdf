//! One node as it would be if some of its work stopped. Cheaper than effects and undo.

use smallvec::SmallVec;

use super::assign::device_count;
use super::fit::{NodeCheck, is_open};
use super::{CapacityView, Query};
use crate::model::{AllocationId, Name, NodeId, Resource, Totals};
use crate::state::{Allocation, NodeUsage, Status, When, share_per_device};

pub struct SimulatedNode<'a> {
    query: Query<'a>,
    node: NodeId,
    usage: NodeUsage,
}

impl<'a> SimulatedNode<'a> {
    pub fn new(query: Query<'a>, node: NodeId) -> Self {
        Self {
            query,
            node,
            usage: query.state.usage(node).clone(),
        }
    }

    /// As if an active allocation on the node had been told to stop.
    pub fn stop(&mut self, id: AllocationId) {
        let active = self.query.state.allocation(id);
        self.replace(active, &as_stopping(active));
    }

    /// Takes back a [`Self::stop`].
    pub fn reprieve(&mut self, id: AllocationId) {
        let active = self.query.state.allocation(id);
        self.replace(&as_stopping(active), active);
    }

    /// As if an allocation on the node had exited. It frees what it was charged.
    pub fn remove(&mut self, allocation: &Allocation) {
        self.usage
            .remove(allocation, self.query.state.stored().tracks(allocation.id));
    }

    pub fn fits(&self, view: CapacityView) -> bool {
        self.check().fits(view)
    }

    /// Whether it is within its capacity, by charges and by measured use.
    pub fn is_open(&self) -> bool {
        is_open(&self.usage, When::Now)
    }

    /// Whether the demand's devices and ports are free once all that is stopping has exited.
    pub fn has_devices_and_ports(&self) -> bool {
        self.check().fits_besides_amounts(When::AfterExits)
    }

    /// Whether the demand's dynamic ports are free beside those that are `taken`, by network.
    pub fn has_dynamic_ports_beside(&self, taken: &[Name]) -> bool {
        let asked = || self.query.demand.selector.dynamic_port_networks();
        asked().all(|network| {
            let needed = asked().chain(taken).filter(|other| *other == network);
            needed.count() <= self.check().free_dynamic_ports(network, When::Now)
        })
    }

    /// How much of a resource the demand's replicas could have between them, reserved or not.
    pub fn total_free(&self, resource: Resource) -> i64 {
        if self.usage.has_devices(resource) {
            self.usage.free(resource, When::Now)
        } else {
            self.check()
                .obtainable(resource, CapacityView::NOW.with_reserved())
        }
    }

    /// How much more of each resource that it asks for the demand needs, and whether it needs ports.
    pub fn shortfall(&self) -> (Totals, bool) {
        let check = self.check();
        let mut lacking = Totals::default();
        for (resource, asked) in check.demand.ask.iter() {
            let amount = if self.usage.has_devices(resource) {
                let devices = check.free_devices(resource, When::Now);
                let mut free: SmallVec<[_; 8]> = devices.map(|(_, free)| free).collect();
                free.sort_unstable();
                let freest = free.iter().rev().take(device_count(asked));
                freest
                    .map(|free| (share_per_device(asked) - free).max(0))
                    .sum()
            } else {
                i64::from(asked) - check.obtainable(resource, CapacityView::NOW)
            };
            lacking.add(resource, amount.max(0));
        }
        (lacking, !check.has_ports(When::Now))
    }

    /// Takes back a [`Self::remove`].
    pub fn restore(&mut self, allocation: &Allocation) {
        self.usage
            .add(allocation, self.query.state.stored().tracks(allocation.id));
    }

    /// Whether the demand would fit once every allocation that `leaves` had exited.
    pub fn fits_without(mut self, leaves: impl Fn(&Allocation) -> bool) -> bool {
        for allocation in self.query.state.allocations_on(self.node) {
            if leaves(allocation) {
                self.remove(allocation);
            }
        }
        self.fits(CapacityView::NOW.with_reserved())
    }

    fn check(&self) -> NodeCheck<'_> {
        NodeCheck {
            usage: &self.usage,
            ..self.query.on(self.node)
        }
    }

    fn replace(&mut self, old: &Allocation, new: &Allocation) {
        let tracks = self.query.state.stored().tracks(old.id);
        self.usage.remove(old, tracks);
        self.usage.add(new, tracks);
    }
}

fn as_stopping(active: &Allocation) -> Allocation {
    Allocation {
        status: Status::Stopping,
        ..active.clone()
    }
}
