//! Why a record is not finished.

use crate::model::{Error, JobId, NodeStatus, Result};
use crate::queue::{needs_attention, waiting};
use crate::state::{DeploymentStatus, Key, State};

/// `None` if the record is finished, and an error if there is no such record.
pub fn why_unfinished(state: &State, key: &Key) -> Result<Option<&'static str>> {
    let (facts, tallies) = (state.facts(), state.tallies());
    let jobs = || facts.jobs.iter().flatten();
    let found = match key {
        Key::Job(name) => tallies.job_ids.get(name).map(|&id| why_job_is_unfinished(state, id)),
        Key::Evaluation(id) => jobs()
            .flat_map(|job| &job.evaluations)
            .find(|evaluation| evaluation.id == *id)
            .map(|evaluation| evaluation.open.then_some("its job has work to schedule")),
        Key::Deployment(id) => jobs()
            .flat_map(|job| &job.deployments)
            .find(|deployment| deployment.id == *id)
            .map(|d| (d.status == DeploymentStatus::Running).then_some("it is rolling out")),
        Key::Allocation(id) => facts
            .allocations
            .get(*id)
            .map(|allocation| allocation.status.holds_room().then_some("it has not ended")),
        Key::Node(name) => tallies
            .node_ids
            .get(name)
            .map(|&id| (state.node(id).status != NodeStatus::Down).then_some("it is not down")),
    };
    found.ok_or_else(|| Error::not_found(format_args!("there is no {key}")))
}

pub(super) fn why_job_is_unfinished(state: &State, id: JobId) -> Option<&'static str> {
    let (job, tally) = (state.job(id), state.job_tally(id));
    let waits = |lane| waiting(state, id, lane) + state.roster(id, lane).deferred > 0;
    if !job.stopped && (job.spec.template || !job.spec.kind.finishes()) {
        Some("it has not been stopped")
    } else if job.lane_ids().any(waits) {
        Some("it has work that waits")
    } else if tally.records.iter().any(|record| state.allocation(record).status.holds_room()) {
        Some("it has allocations that have not ended")
    } else {
        needs_attention(state, id).then_some("no round has seen its last change")
    }
}
