//! Clears draining nodes. Services move with their jobs' other replacements, at their pace.

use super::Round;
use crate::model::{JobType, NodeId, Time};
use crate::state::{Allocation, AllocationReason, State};

impl Round<'_, '_> {
    /// Stops whatever has outstayed its node's deadline.
    pub(super) fn enforce_drain_deadlines(&mut self) {
        for node in self.state.aggregates().draining.clone() {
            if self
                .state
                .node(node)
                .drain_deadline
                .is_some_and(|deadline| deadline <= self.state.now())
            {
                self.stop_all_on(node);
            }
        }
    }

    /// System jobs serve the node's other work, so they go last. Returns whether any did.
    pub(super) fn drain_system_jobs(&mut self) -> bool {
        let stopped_before = self.stopped.len();
        for node in self.state.aggregates().draining.clone() {
            let is_system = |allocation: &Allocation| {
                allocation
                    .job()
                    .is_some_and(|job| self.state.job(job).spec.kind == JobType::System)
            };
            if active_on(self.state, node).all(is_system) {
                self.stop_all_on(node);
            }
        }
        self.stopped.len() > stopped_before
    }

    /// The first deadline at which a drain would have something to stop.
    pub(super) fn next_drain_deadline(&self) -> Option<Time> {
        let draining = self.state.aggregates().draining.iter();
        draining
            .filter(|&&node| active_on(self.state, node).next().is_some())
            .filter_map(|&node| self.state.node(node).drain_deadline)
            .min()
    }

    fn stop_all_on(&mut self, node: NodeId) {
        let active: Vec<_> = active_on(self.state, node)
            .map(|allocation| (allocation.id, allocation.job()))
            .collect();
        for (id, job) in active {
            match job.filter(|&job| self.state.job(job).spec.gang) {
                Some(gang) => self.state.break_gang(gang),
                None => self.stop(id, AllocationReason::Drained),
            }
        }
    }
}

fn active_on(state: &State, node: NodeId) -> impl Iterator<Item = &Allocation> {
    state
        .allocations_on(node)
        .filter(|allocation| allocation.status.is_active())
}
