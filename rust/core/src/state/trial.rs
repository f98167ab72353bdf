//! One node as it would be if some of its work were told to stop. Cheaper than effects and undo.

use super::{Allocation, DeviceMask, Load, Room, State, Status, When};
use crate::model::{AllocationId, Demand, NodeId};

pub struct Trial<'a> {
    state: &'a State,
    node: NodeId,
    load: Load,
}

impl<'a> Trial<'a> {
    pub fn new(state: &'a State, node: NodeId) -> Self {
        Self { state, node, load: state.load(node).clone() }
    }

    /// Imagines that an active allocation on the node is stopping.
    pub fn stop(&mut self, id: AllocationId) {
        self.exchange(id, true);
    }

    /// Takes back a [`Self::stop`].
    pub fn spare(&mut self, id: AllocationId) {
        self.exchange(id, false);
    }

    /// Whether `demand` fits once all that is stopping has exited.
    pub fn fits(&self, demand: &Demand, mask: DeviceMask, ignores_hold: bool) -> bool {
        self.load.has_room(&demand.ask, Room { when: When::AfterExits, ignores_hold })
            && self.has_things(demand, mask)
    }

    /// Whether its devices and ports are free by then, whatever the amounts.
    pub fn has_things(&self, demand: &Demand, mask: DeviceMask) -> bool {
        self.load.grant(&self.state.node(self.node).spec, demand, mask, When::AfterExits).is_some()
    }

    fn exchange(&mut self, id: AllocationId, stops: bool) {
        let (active, tracks) = (self.state.allocation(id), self.state.facts().tracks(id));
        let stopping = &Allocation { status: Status::Stopping, ..active.clone() };
        let (old, new) = if stops { (active, stopping) } else { (stopping, active) };
        self.load.tally(old, tracks, -1);
        self.load.tally(new, tracks, 1);
    }
}
