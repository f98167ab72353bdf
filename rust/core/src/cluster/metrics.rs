//! Counts for monitoring.

use std::collections::BTreeMap;

use serde::Serialize;

use super::Cluster;
use crate::model::{Name, NodeMode, NodeStatus};
use crate::queue::waiting;
use crate::state::Status;

type Counts = BTreeMap<&'static str, u64>;

/// Every word is present even at zero, so that no series comes and goes.
#[derive(Serialize)]
pub struct Metrics {
    allocations_created_total: u64,
    allocations_ended_total: Counts,
    preemptions_total: u64,
    allocations: Counts,
    waiting: u64,
    jobs: Counts,
    /// By pool.
    nodes: BTreeMap<Name, Counts>,
}

const NODE_STATES: [&str; 6] =
    ["ready", "overloaded", "ineligible", "draining", "disconnected", "down"];

fn zeros<const N: usize>(words: [&'static str; N]) -> Counts {
    words.map(|word| (word, 0)).into()
}

impl Cluster {
    pub fn metrics(&self) -> Metrics {
        let (state, facts) = (&self.state, self.state.facts());
        let mut nodes = BTreeMap::new();
        let mut allocations =
            zeros([Status::Pending, Status::Running, Status::Stopping].map(Status::word));
        for id in state.node_ids() {
            let node = state.node(id);
            let word = match (node.status, node.mode) {
                (NodeStatus::Down, _) => "down",
                (NodeStatus::Disconnected, _) => "disconnected",
                (_, NodeMode::Draining) => "draining",
                (_, NodeMode::Ineligible) => "ineligible",
                _ if state.load(id).is_overloaded() => "overloaded",
                _ => "ready",
            };
            let pool = nodes.entry(node.spec.pool.clone()).or_insert_with(|| zeros(NODE_STATES));
            *pool.entry(word).or_default() += 1;
            for allocation in state.allocations_on(id) {
                *allocations.entry(allocation.status.word()).or_default() += 1;
            }
        }
        let (mut jobs, mut copies) = (zeros(["current", "stopped"]), 0);
        for id in state.job_ids() {
            let job = state.job(id);
            *jobs.entry(if job.stopped { "stopped" } else { "current" }).or_default() += 1;
            copies += job.lane_ids().map(|lane| u64::from(waiting(state, id, lane))).sum::<u64>();
        }
        let fates = facts.fates;
        let ended = [("complete", fates.complete), ("failed", fates.failed), ("lost", fates.lost)];
        Metrics {
            allocations_created_total: facts.allocations.next_id().0 - 1,
            allocations_ended_total: ended.into(),
            preemptions_total: fates.preempted,
            allocations,
            waiting: copies,
            jobs,
            nodes,
        }
    }
}
