//! Why work waits, how much more would fit, and who is next.
//!
//! Reasons, scores and counts come from `rules`, and starts from real rounds. Whatever an answer
//! has to change in the state is undone before it is returned.

mod deployment;
mod group;
mod headroom;
mod need;
mod queue;
mod reason;
mod start_estimate;
mod survey;
mod unplaced_rows;
mod utilisation;
mod verdict;

use serde::Serialize;

pub use deployment::{Deployment, DeploymentState, deployment};
pub use headroom::{Headroom, headroom};
pub use need::need;
pub use queue::{QueueEntry, queue};
pub use start_estimate::StartEstimator;
pub use unplaced_rows::{RowExplainer, Unplaced};
pub use utilisation::{Utilisation, utilisation};

use crate::model::{JobId, Name, NodeId, Progress, Result, Time};
use crate::round::Indexes;
use crate::state::State;
use group::{GroupExplanation, explain_group};

#[derive(Serialize)]
pub struct Explanation {
    pub job: Name,
    pub user: Name,
    pub gang: bool,
    /// The one node that was asked about.
    pub node: Option<Name>,
    pub now: Time,
    pub groups: Vec<GroupExplanation>,
    /// Given unless its latest update is complete, and was no rollback.
    pub deployment: Option<Deployment>,
}

/// How each group of a job stands: with all nodes, or with `only` one.
pub fn explain(
    state: &mut State,
    indexes: &mut Indexes,
    id: JobId,
    only: Option<NodeId>,
    estimator: &mut StartEstimator,
    progress: &mut Progress,
) -> Result<Explanation> {
    let job = state.job(id).clone();
    let mut entries = queue::entries_of(state, indexes, id, estimator, progress)?;
    let mut in_spec_order: Vec<_> = job.current_groups().collect();
    in_spec_order.sort_by_key(|&group| job.current(group).position);
    let mut groups = Vec::new();
    for group in in_spec_order {
        progress.check_interrupt(groups.len() as u64)?;
        let group = id.group(group);
        groups.push(explain_group(
            state,
            indexes,
            group,
            only,
            entries.remove(&group),
        ));
    }
    Ok(Explanation {
        job: job.spec.id.clone(),
        user: job.spec.user.clone(),
        gang: job.spec.gang,
        node: only.map(|node| state.node(node).spec.id.clone()),
        now: state.now(),
        groups,
        deployment: Some(deployment(state, id)).filter(Deployment::is_worth_telling),
    })
}
