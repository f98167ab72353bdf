//! Clears draining nodes. Services move with their jobs' other replacements, at their pace.

use super::Round;
use crate::model::{NodeId, Time};
use crate::state::{Allocation, AllocationReason, State};

impl Round<'_, '_> {
    /// Stops whatever has outstayed its node's deadline.
    pub(super) fn enforce_drain_deadlines(&mut self) {
        let deadlines = self.state.aggregates().drains.deadlines.iter();
        let mut overdue: Vec<_> = deadlines
            .take_while(|&&(deadline, _)| deadline <= self.state.now())
            .map(|&(_, node)| node)
            .collect();
        overdue.sort_unstable();
        for node in overdue {
            self.stop_all_on(node);
        }
    }

    /// System jobs serve the node's other work, so they go last. Returns whether any did.
    pub(super) fn drain_system_jobs(&mut self) -> bool {
        let nodes = self.state.aggregates().drains.with_only_system_jobs.clone();
        for &node in &nodes {
            self.stop_all_on(node);
        }
        !nodes.is_empty()
    }

    /// The first deadline at which a drain would have something to stop.
    pub(super) fn next_drain_deadline(&self) -> Option<Time> {
        let first = self.state.aggregates().drains.deadlines.first();
        first.map(|&(deadline, _)| deadline)
    }

    fn stop_all_on(&mut self, node: NodeId) {
        let active: Vec<_> = active_on(self.state, node)
            .map(|allocation| allocation.id)
            .collect();
        for id in active {
            let allocation = self.state.allocation(id);
            if let Some(gang) = self.state.gang_needing(allocation) {
                self.state.break_gang(gang);
                continue;
            }
            let is_member = allocation
                .job()
                .is_some_and(|job| self.state.job(job).spec.gang);
            self.stop(id, AllocationReason::Drained);
            if is_member {
                self.state.await_exit(id);
            }
        }
    }
}

fn active_on(state: &State, node: NodeId) -> impl Iterator<Item = &Allocation> {
    state
        .allocations_on(node)
        .filter(|allocation| allocation.status.is_active())
}
