//! How `max_parallel` paces a rolling update or a drain.

use crate::model::{Allowance, GroupRef, ReplicaIndex};
use crate::state::State;

/// How many more replicas may be replaced before one is marked healthy.
pub fn budget(state: &State, group: GroupRef) -> Allowance {
    let job = state.job(group.job);
    let max_parallel = job.group_spec(group.group).max_parallel;
    if max_parallel == 0 || job.spec.gang {
        return Allowance::Unlimited;
    }
    Allowance::AtMost(max_parallel).minus(state.group_status(group).counts.awaiting_health)
}

/// The replicas whose new allocation has yet to be marked healthy.
pub fn awaiting_health(state: &State, group: GroupRef) -> impl Iterator<Item = ReplicaIndex> {
    state
        .job_record(group.job)
        .replicas_of(group.group)
        .filter(|(_, replica)| replica.awaiting_health)
        .map(|(index, _)| index)
        .take(state.group_status(group).counts.awaiting_health as usize)
}

/// The replicas that must be replaced again before they are healthy. They already count against
/// `max_parallel`, so they need no more budget.
pub fn free_replacements(state: &State, group: GroupRef) -> impl Iterator<Item = ReplicaIndex> {
    let to_replace = &state.group_status(group).to_replace;
    awaiting_health(state, group).filter(|index| to_replace.contains(index))
}

/// How many replicas must be replaced and may be now.
pub fn due_replacements(state: &State, group: GroupRef) -> u32 {
    let to_replace = state.group_status(group).to_replace.len() as u32;
    if to_replace == 0 {
        return 0;
    }
    let free = free_replacements(state, group).count() as u32;
    free + budget(state, group).cap(to_replace - free)
}
