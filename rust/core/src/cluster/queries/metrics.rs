//! Counts for monitoring.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::cluster::Cluster;
use crate::explain::DeploymentState;
use crate::model::{Name, NodeId, NodeMode, NodeStatus};
use crate::state::{State, Status, TerminalCounts};

/// By label. Every label is present even at zero, so that no series comes and goes.
type Series = BTreeMap<&'static str, u64>;

#[derive(Serialize)]
pub struct Metrics {
    allocations_created_total: u64,
    allocations_ended_total: Series,
    preemptions_total: u64,
    allocations: Series,
    waiting: u64,
    jobs: Series,
    deployments: Series,
    /// By pool.
    nodes: BTreeMap<Name, Series>,
}

const NODE_STATES: [&str; 6] = [
    "ready",
    "overloaded",
    "ineligible",
    "draining",
    "disconnected",
    "down",
];

fn zeros<const N: usize>(labels: [&'static str; N]) -> Series {
    labels.map(|label| (label, 0)).into()
}

fn node_state(state: &State, id: NodeId) -> &'static str {
    let node = state.node(id);
    match (node.status, node.mode) {
        (NodeStatus::Down, _) => "down",
        (NodeStatus::Disconnected, _) => "disconnected",
        (_, NodeMode::Draining) => "draining",
        (_, NodeMode::Ineligible) => "ineligible",
        _ if state.usage(id).is_overloaded() => "overloaded",
        _ => "ready",
    }
}

impl Cluster {
    pub fn metrics(&mut self) -> Metrics {
        self.indexes.sync(&mut self.state);
        let (state, queue) = (&self.state, &self.indexes.queue);
        let aggregates = state.aggregates();
        let TerminalCounts {
            complete,
            failed,
            lost,
            preempted,
        } = state.stored().terminal_counts;
        let active: u32 = aggregates.pools.iter().map(|pool| pool.allocations).sum();
        let pending = aggregates.pending.len() as u64;
        let stopped_jobs = u64::from(aggregates.stopped_jobs);
        let mut metrics = Metrics {
            allocations_created_total: (state.stored().allocations.last_id().0)
                .saturating_sub(state.stored().skipped_ids),
            allocations_ended_total: [("complete", complete), ("failed", failed), ("lost", lost)]
                .into(),
            preemptions_total: preempted,
            allocations: [
                (Status::Pending.as_str(), pending),
                (Status::Running.as_str(), u64::from(active) - pending),
                (Status::Stopping.as_str(), aggregates.stopping.into()),
            ]
            .into(),
            waiting: queue.waiting,
            jobs: [
                ("current", state.job_count() as u64 - stopped_jobs),
                ("stopped", stopped_jobs),
            ]
            .into(),
            deployments: zeros(DeploymentState::ALL.map(DeploymentState::as_str)),
            nodes: nodes_by_pool(state),
        };
        // A job that is being updated always needs attention.
        let jobs: Vec<_> = if self.indexes.placer.tuning().indexes {
            queue.attention.jobs().collect()
        } else {
            state.job_ids().collect()
        };
        for id in jobs {
            for group in state.groups(id) {
                metrics.waiting += u64::from(state.group_status(group).counts.left_to_update);
            }
            if let Some(deployment) = DeploymentState::of(state, id) {
                *metrics.deployments.entry(deployment.as_str()).or_default() += 1;
            }
        }
        metrics
    }
}

fn nodes_by_pool(state: &State) -> BTreeMap<Name, Series> {
    let mut pools = vec![None; state.stored().pools.len()];
    for id in state.node_ids() {
        let pool = pools[state.node(id).pool.index()].get_or_insert_with(|| zeros(NODE_STATES));
        *pool.entry(node_state(state, id)).or_default() += 1;
    }
    let named = |(id, series): (_, Option<_>)| Some((state.pool(id).name.clone(), series?));
    state.pool_ids().zip(pools).filter_map(named).collect()
}
