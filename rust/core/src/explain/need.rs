//! The replicas of a group that should run and do not, whether or not the queue knows of them.

use crate::model::{GroupRef, GroupVersion, Time};
use crate::queue::{Missing, Pace, waiting, waiting_on_nodes};
use crate::rules::EligibilityCache;
use crate::state::{ReplicaState, State};

#[derive(Clone, Copy, Default)]
pub struct Need {
    /// Replicas with no allocation, including those that are not yet schedulable.
    pub missing: u32,
    /// Replicas that an update or a drain is due to place, as far as its pace and floor allow now.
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
    Need {
        missing: waiting(state, group) + waiting_on_nodes(state, eligibility, group),
        replacements: Pace::new(state, group, Missing::Unplaceable).due(),
    }
}

/// The version of the replica that is next to be placed.
pub(super) fn next_version(state: &State, group: GroupRef) -> GroupVersion {
    if waiting(state, group) > 0 {
        return state.queued(group);
    }
    let status = state.group_status(group);
    let migrating = status.sets().to_migrate.first();
    let origin = migrating.and_then(|&index| state.allocation(status.allocation(index)?).replica());
    origin.map_or(group.current(), |origin| {
        group.at(state.version_after(origin))
    })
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
        .filter(move |&(index, _)| job.spec.kind.is_per_node() || job.wants(group.group, index))
        .map(|(_, replica)| replica)
}

/// When each failed replica may be placed again.
pub(super) fn retry_times(state: &State, group: GroupRef) -> impl Iterator<Item = Time> {
    replica_states(state, group).filter_map(|replica| replica.phase.retry_at())
}
