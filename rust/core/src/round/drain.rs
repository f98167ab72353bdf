//! Clears draining nodes. Services move with their jobs' other replacements, at their pace.

use super::Round;
use crate::model::{JobType, NodeId};
use crate::state::{Allocation, Reason, State};

fn is_system(state: &State, allocation: &Allocation) -> bool {
    allocation.copy().is_some_and(|copy| state.job(copy.job).spec.kind == JobType::System)
}

impl Round<'_, '_> {
    /// Stops whatever has outstayed its node's deadline.
    pub(super) fn drain(&mut self) {
        for node in self.state.tallies().draining.clone() {
            if self.state.node(node).deadline.is_some_and(|deadline| deadline <= self.state.now()) {
                self.clear(node);
            }
        }
    }

    /// System jobs serve the node's other work, so they go last.
    pub(super) fn finish_draining(&mut self) {
        for node in self.state.tallies().draining.clone() {
            let mut active = self.state.allocations_on(node).filter(|a| a.status.is_active());
            let is_only_system = active.all(|allocation| is_system(self.state, allocation));
            drop(active);
            if is_only_system {
                self.clear(node);
            }
        }
    }

    /// The first deadline at which a drain would have something to stop.
    pub(super) fn next_deadline(&self) -> Option<f64> {
        let is_busy =
            |&&node: &&NodeId| self.state.allocations_on(node).any(|a| a.status.is_active());
        let busy = self.state.tallies().draining.iter().filter(is_busy);
        busy.filter_map(|&node| self.state.node(node).deadline).reduce(f64::min)
    }

    fn clear(&mut self, node: NodeId) {
        let active = self.state.allocations_on(node).filter(|a| a.status.is_active());
        for (id, copy) in active.map(|a| (a.id, a.copy())).collect::<Vec<_>>() {
            match copy.filter(|copy| self.state.job(copy.job).spec.gang) {
                Some(copy) => self.state.break_gang(copy.job),
                None => self.stop(id, Reason::Drained),
            }
        }
    }
}
