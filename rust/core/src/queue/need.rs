//! What a job needs, read from its rosters.

use crate::model::{JobId, JobType, LaneId};
use crate::state::State;

/// Copies that should run and do not, whether or not they can be placed yet.
///
/// A system job's depend on the nodes, so each round counts them as it goes.
pub fn waiting(state: &State, id: JobId, lane: LaneId) -> u32 {
    let (job, rosters) = (state.job(id), &state.job_tally(id).rosters);
    let is_over = job.spec.gang && rosters.iter().any(|roster| roster.given_up > 0);
    if job.spec.kind.is_per_node() || is_over {
        return 0;
    }
    let roster = &rosters[lane.index()];
    job.wanted(lane) - roster.settled + roster.deferred
}

/// Those of the waiting copies that neither back off nor wait for an evicted one to exit.
pub fn placeable(state: &State, id: JobId, lane: LaneId) -> u32 {
    let record = state.facts().job(id);
    let is_whole =
        || !record.broken && state.job_tally(id).rosters.iter().all(|roster| roster.deferred == 0);
    if record.job.spec.gang && !is_whole() {
        return 0;
    }
    waiting(state, id, lane).saturating_sub(state.roster(id, lane).deferred)
}

/// Whether every group that rolls has all its copies, current and healthy.
pub fn is_rolled_out(state: &State, id: JobId) -> bool {
    let job = state.job(id);
    job.groups().filter(|&(lane, _)| job.group_spec(lane).max_parallel > 0).all(|(lane, _)| {
        let roster = state.roster(id, lane);
        roster.active == job.wanted(lane) && roster.unhealthy == 0 && roster.moving.is_empty()
    })
}

/// A sysbatch job that is not running and has ended nowhere, and so still looks for nodes.
pub fn has_yet_to_run(state: &State, id: JobId) -> bool {
    let job = state.job(id);
    job.spec.kind == JobType::Sysbatch
        && job.lane_ids().any(|lane| job.wanted(lane) > 0 && state.roster(id, lane).settled == 0)
}

/// Whether a round may have anything to do for the job, other than place what is queued.
pub fn needs_attention(state: &State, id: JobId) -> bool {
    let (record, rosters) = (state.facts().job(id), &state.job_tally(id).rosters);
    let (job, is_open) = (&record.job, record.open_evaluation().is_some());
    let is_busy = || is_open || rosters.iter().any(|roster| roster.active + roster.deferred > 0);
    // A sysbatch job that has run its course does not start again on new nodes.
    let watches_nodes =
        job.spec.kind.is_per_node() && !job.stopped && (!job.spec.kind.finishes() || is_busy());
    watches_nodes
        || has_yet_to_run(state, id)
        || record.broken
        || rosters.iter().any(|roster| roster.surplus > 0 || !roster.moving.is_empty())
        || is_open != job.lane_ids().any(|lane| waiting(state, id, lane) > 0)
        || (record.running_deployment().is_some() && is_rolled_out(state, id))
}
