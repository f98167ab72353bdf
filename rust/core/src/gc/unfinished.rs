//! Why a record is not finished, and so is no candidate for garbage collection.

use crate::model::{JobId, NodeStatus, Problem, RecordKey, Result};
use crate::queue::{has_waiting, needs_attention};
use crate::state::{DeploymentStatus, State};

/// `None` if the record is finished, and an error if there is no such record.
pub fn why_unfinished(state: &State, key: &RecordKey) -> Result<Option<&'static str>> {
    let jobs = || state.stored().jobs.iter().flatten();
    let not_found = || Problem::NotFound(key.clone());
    Ok(match key {
        RecordKey::Job(name) => why_job_is_unfinished(state, state.job_id(name)?),
        RecordKey::Evaluation(id) => {
            let mut evaluations = jobs().flat_map(|job| &job.evaluations);
            let evaluation = evaluations
                .find(|evaluation| evaluation.id == *id)
                .ok_or_else(not_found)?;
            evaluation.open.then_some("its job has work to schedule")
        }
        RecordKey::Deployment(id) => {
            let mut deployments = jobs().flat_map(|job| &job.deployments);
            let deployment = deployments
                .find(|deployment| deployment.id == *id)
                .ok_or_else(not_found)?;
            (deployment.status == DeploymentStatus::Running).then_some("it is rolling out")
        }
        RecordKey::Allocation(id) => {
            let allocation = state.stored().allocations.get(*id).ok_or_else(not_found)?;
            (!allocation.status.is_terminal()).then_some("it has not ended")
        }
        RecordKey::Node(name) => (state.node(state.node_id(name)?).status != NodeStatus::Down)
            .then_some("it is not down"),
    })
}

pub(super) fn why_job_is_unfinished(state: &State, id: JobId) -> Option<&'static str> {
    let job = state.job(id);
    let status = state.job_status(id);
    if !job.stopped && (job.spec.template || !job.spec.kind.finishes()) {
        Some("it has not been stopped")
    } else if has_waiting(state, id) || status.has_any(|counts| counts.deferred) {
        Some("it has work that waits")
    } else if status.has_any(|counts| counts.active)
        || status
            .allocations
            .iter()
            .any(|id| !state.allocation(id).status.is_terminal())
    {
        Some("it has allocations that have not ended")
    } else {
        needs_attention(state, id).then_some("its last change has not been scheduled yet")
    }
}
