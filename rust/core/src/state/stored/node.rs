//! A node: its description, and what has been observed and asked of it.

use std::sync::Arc;

use crate::model::{NodeMode, NodeSpec, NodeStatus, PoolId, Time};

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// Its `status` and `mode` are always the defaults. The ones below count.
    pub spec: Arc<NodeSpec>,
    pub pool: PoolId,
    pub status: NodeStatus,
    /// When the status last changed; `None` if that was before the cluster had a time.
    pub status_since: Option<Time>,
    pub mode: NodeMode,
    /// When a drain stops what has not left by itself.
    pub drain_deadline: Option<Time>,
    /// A removed node keeps its id, so that ids stay in order and old records can name it.
    pub removed: bool,
}

impl Node {
    pub fn takes_work(&self) -> bool {
        self.status == NodeStatus::Ready && self.mode == NodeMode::Eligible && !self.removed
    }

    /// Whether it counts towards its pool's capacity.
    pub fn is_present(&self) -> bool {
        self.status != NodeStatus::Down && !self.removed
    }
}
