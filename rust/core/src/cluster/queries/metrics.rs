//! Counts for monitoring.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::cluster::Cluster;
use crate::explain::DeploymentState;
use crate::model::{Name, NodeId, NodeMode, NodeStatus};
use crate::queue::waiting;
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
    pub fn metrics(&self) -> Metrics {
        let state = &self.state;
        let TerminalCounts {
            complete,
            failed,
            lost,
            preempted,
        } = state.stored().terminal_counts;
        let mut metrics = Metrics {
            allocations_created_total: state.stored().allocations.last_id().0,
            allocations_ended_total: [("complete", complete), ("failed", failed), ("lost", lost)]
                .into(),
            preemptions_total: preempted,
            allocations: zeros(
                [Status::Pending, Status::Running, Status::Stopping].map(Status::as_str),
            ),
            waiting: 0,
            jobs: zeros(["current", "stopped"]),
            deployments: zeros(DeploymentState::ALL.map(DeploymentState::as_str)),
            nodes: BTreeMap::new(),
        };
        for id in state.node_ids() {
            let pool = metrics
                .nodes
                .entry(state.node(id).spec.pool.clone())
                .or_insert_with(|| zeros(NODE_STATES));
            *pool.entry(node_state(state, id)).or_default() += 1;
            for allocation in state.allocations_on(id) {
                *metrics
                    .allocations
                    .entry(allocation.status.as_str())
                    .or_default() += 1;
            }
        }
        for id in state.job_ids() {
            let label = if state.job(id).stopped {
                "stopped"
            } else {
                "current"
            };
            *metrics.jobs.entry(label).or_default() += 1;
            metrics.waiting += state
                .groups(id)
                .map(|group| {
                    u64::from(
                        waiting(state, group) + state.group_status(group).counts.left_to_update,
                    )
                })
                .sum::<u64>();
            if let Some(deployment) = DeploymentState::of(state, id) {
                *metrics.deployments.entry(deployment.as_str()).or_default() += 1;
            }
        }
        metrics
    }
}
