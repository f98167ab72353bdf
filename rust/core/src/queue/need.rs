//! What a job needs of a round, read from the status of its groups.

use crate::model::{GroupRef, JobId, JobType};
use crate::state::State;

/// Replicas that should run and do not, whether or not they can be placed yet.
///
/// A system job's depend on the nodes, so each round counts them as it goes.
pub fn waiting(state: &State, group: GroupRef) -> u32 {
    let job = state.job(group.job);
    let is_failed_gang = job.spec.gang
        && state
            .job_status(group.job)
            .has_any(|counts| counts.given_up);
    if job.spec.kind.is_per_node() || is_failed_gang {
        return 0;
    }
    let counts = state.group_status(group).counts;
    job.wanted(group.group) - counts.filled + counts.deferred
}

pub fn has_waiting(state: &State, job: JobId) -> bool {
    state.groups(job).any(|group| waiting(state, group) > 0)
}

/// Those of the waiting replicas that neither back off nor wait for an evicted allocation to exit.
pub fn placeable(state: &State, group: GroupRef) -> u32 {
    let record = state.job_record(group.job);
    if record.job.spec.gang
        && (record.gang_broken
            || state
                .job_status(group.job)
                .has_any(|counts| counts.deferred))
    {
        return 0;
    }
    waiting(state, group).saturating_sub(state.group_status(group).counts.deferred)
}

/// Whether every group with a `max_parallel` has all its replicas, current and healthy.
pub fn is_rolled_out(state: &State, id: JobId) -> bool {
    let job = state.job(id);
    job.current_groups()
        .filter(|&group| job.group_spec(group).max_parallel > 0)
        .all(|group| {
            let status = state.group_status(id.group(group));
            status.counts.active == job.wanted(group)
                && status.counts.unhealthy == 0
                && status.to_replace.is_empty()
        })
}

/// A sysbatch job that is not running and has ended nowhere, and so still looks for nodes.
pub fn has_yet_to_run(state: &State, id: JobId) -> bool {
    let job = state.job(id);
    job.spec.kind == JobType::Sysbatch
        && state.groups(id).any(|group| {
            job.wanted(group.group) > 0 && state.group_status(group).counts.filled == 0
        })
}

/// Whether a round may have anything to do for the job, other than place what is queued.
pub fn needs_attention(state: &State, id: JobId) -> bool {
    let record = state.job_record(id);
    let status = state.job_status(id);
    let kind = record.job.spec.kind;
    let is_evaluation_open = record.open_evaluation().is_some();
    let is_under_way =
        || is_evaluation_open || status.has_any(|counts| counts.active + counts.deferred);
    // A sysbatch job that has run its course does not start again on new nodes.
    let watches_nodes =
        kind.is_per_node() && !record.job.stopped && (!kind.finishes() || is_under_way());
    watches_nodes
        || has_yet_to_run(state, id)
        || record.gang_broken
        || status
            .groups
            .iter()
            .any(|group| group.counts.surplus > 0 || !group.to_replace.is_empty())
        || is_evaluation_open != has_waiting(state, id)
        || (record.running_deployment().is_some() && is_rolled_out(state, id))
}
