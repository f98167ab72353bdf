//! The replicas of a group that should run and do not, whether or not the queue knows of them.

use crate::model::{GroupRef, NodeId, Time};
use crate::queue::pace::due_replacements;
use crate::queue::{needs_attention, waiting};
use crate::rules::{EligibilityCache, Query, Tentative, Topology};
use crate::state::{ReplicaState, State};

#[derive(Clone, Copy, Default)]
pub struct Need {
    /// Replicas with no allocation, including those that are not yet schedulable.
    pub missing: u32,
    /// Replicas that are due to be replaced, as far as `max_parallel` allows now.
    pub replacements: u32,
}

impl Need {
    pub fn total(self) -> u32 {
        self.missing + self.replacements
    }
}

pub fn need(state: &State, eligibility: &mut EligibilityCache, group: GroupRef) -> Need {
    let job = state.job(group.job);
    if job.wanted(group.group) == 0 {
        return Need::default();
    }
    let replacements = due_replacements(state, group);
    if !job.spec.kind.is_per_node() || !needs_attention(state, group.job) {
        return Need {
            missing: waiting(state, group),
            replacements,
        };
    }
    let status = state.group_status(group);
    let eligible = Query::new(state, eligibility, state.demand(group)).eligible;
    let topology = Topology::new(state, Some(group));
    let mut tentative = Tentative::default();
    let mut missing = status.counts.deferred;
    for node in eligible.nodes.difference(&status.filled).map(NodeId::at) {
        if state.usage(node).takes_work {
            missing += tentative.place(&topology, node, 1);
        }
    }
    Need {
        missing,
        replacements,
    }
}

/// The replicas of a group that have a record, leaving out those beyond its count.
pub(super) fn replica_states(
    state: &State,
    group: GroupRef,
) -> impl Iterator<Item = &ReplicaState> {
    let record = state.job_record(group.job);
    let job = &record.job;
    record
        .replicas_of(group.group)
        .take_while(move |&(index, _)| job.spec.kind.is_per_node() || job.wants(group.group, index))
        .map(|(_, replica)| replica)
}

/// When each failed replica may be placed again.
pub(super) fn retry_times(state: &State, group: GroupRef) -> impl Iterator<Item = Time> {
    replica_states(state, group).filter_map(|replica| replica.phase.retry_at())
}
