//! The nodes on which system jobs found no room, so that a round tries only those that have changed.

use std::sync::Arc;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use crate::containers::Cursor;
use crate::model::{GroupRef, JobId, NodeId};
use crate::state::{Job, State};

#[derive(Default)]
pub(super) struct BlockedNodes {
    /// In order of rank.
    this_pass: Vec<(GroupRef, Blocked)>,
    last_pass: FxHashMap<GroupRef, Blocked>,
}

struct Blocked {
    nodes: FixedBitSet,
    /// `None` if more than those nodes has kept it out.
    tried: Option<Attempt>,
}

/// The moment just before a job's nodes were tried.
#[derive(Clone)]
pub(super) struct Attempt {
    job: Arc<Job>,
    settings_epoch: u64,
    changed_nodes: Cursor,
}

impl Attempt {
    pub fn now(state: &State, job: JobId) -> Self {
        Self {
            job: state.job(job).clone(),
            settings_epoch: state.aggregates().settings_epoch,
            changed_nodes: state.aggregates().changed_nodes.end(),
        }
    }
}

impl BlockedNodes {
    pub fn begin_pass(&mut self) {
        self.last_pass.clear();
        self.last_pass.extend(self.this_pass.drain(..));
    }

    pub fn record(&mut self, group: GroupRef, nodes: FixedBitSet, tried: Option<Attempt>) {
        if !nodes.is_clear() {
            self.this_pass.push((group, Blocked { nodes, tried }));
        }
    }

    /// Those that have found no room on some node in this pass.
    pub fn groups(&self) -> impl Iterator<Item = GroupRef> {
        self.this_pass.iter().map(|&(group, _)| group)
    }

    /// The groups that have found no room on a node in this pass, in order of rank.
    pub fn groups_on(&self, node: NodeId) -> Vec<GroupRef> {
        let all = self.this_pass.iter();
        all.filter(|(_, blocked)| blocked.nodes.contains(node.index()))
            .map(|&(group, _)| group)
            .collect()
    }

    /// Those on which a group found no room in the last pass, and which have not changed since.
    pub fn unchanged(&self, state: &State, group: GroupRef) -> Option<FixedBitSet> {
        let blocked = self.last_pass.get(&group)?;
        let aggregates = state.aggregates();
        let tried = blocked.tried.as_ref().filter(|tried| {
            Arc::ptr_eq(&tried.job, state.job(group.job))
                && tried.settings_epoch == aggregates.settings_epoch
        })?;
        let changed = aggregates
            .changed_nodes
            .follow(&mut { tried.changed_nodes })?;
        let mut nodes = blocked.nodes.clone();
        for node in changed
            .iter()
            .filter(|node| node.index() < blocked.nodes.len())
        {
            nodes.remove(node.index());
        }
        Some(nodes)
    }
}
