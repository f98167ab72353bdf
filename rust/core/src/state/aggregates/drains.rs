//! The work that is left on draining nodes, counted so that no round has to walk through them.

use std::collections::{BTreeMap, BTreeSet};

use super::Change;
use crate::model::{JobType, NodeId, NodeMode, Time};
use crate::state::{Allocation, Stored};

#[derive(Clone, Default, PartialEq)]
pub struct Drains {
    left: BTreeMap<NodeId, Left>,
    /// The nodes on which nothing but system jobs is left.
    pub with_only_system_jobs: BTreeSet<NodeId>,
    /// Of the nodes on which anything is left.
    pub deadlines: BTreeSet<(Time, NodeId)>,
}

/// One node's active allocations.
#[derive(Clone, Copy, Default, PartialEq)]
struct Left {
    all: u32,
    of_system_jobs: u32,
}

impl Drains {
    /// Counts an active allocation, if its node is draining.
    pub(super) fn count(&mut self, stored: &Stored, allocation: &Allocation, change: Change) {
        let id = allocation.node;
        let node = &stored.nodes[id.index()];
        if node.mode != NodeMode::Draining {
            return;
        }
        let is_system = allocation
            .job()
            .is_some_and(|job| stored.job(job).job.spec.kind == JobType::System);
        let mut left = self.left.remove(&id).unwrap_or_default();
        change.count(&mut left.all);
        change.count_if(is_system, &mut left.of_system_jobs);

        let deadline = node.drain_deadline.map(|time| (time, id));
        self.with_only_system_jobs.remove(&id);
        if left.all > 0 {
            self.left.insert(id, left);
            self.deadlines.extend(deadline);
            self.with_only_system_jobs
                .extend((left.all == left.of_system_jobs).then_some(id));
        } else if let Some(deadline) = deadline {
            self.deadlines.remove(&deadline);
        }
    }
}
