//! A quick upper bound on what evictions could free on each node.

use crate::containers::Cursor;
use crate::model::{AdmissionPolicy, Ask, NodeId, Resource};
use crate::state::{NodeUsage, State, When};

/// What each node will have free once all that is stopping has exited, as a column per resource.
#[derive(Default)]
pub struct FreeAfterExits {
    /// Only for the resources that have been asked about.
    columns: Vec<(Resource, Vec<i32>)>,
    cursor: Cursor,
}

impl FreeAfterExits {
    fn catch_up(&mut self, state: &State) {
        let nodes = &state.aggregates().nodes;
        let changed = state.aggregates().changed_nodes.follow(&mut self.cursor);
        let Some(changed) = changed.filter(|changed| changed.len() <= nodes.len()) else {
            return self.columns.clear();
        };
        for (resource, column) in &mut self.columns {
            column.resize(nodes.len(), 0);
            for node in changed {
                if let Some(usage) = nodes.get(node.index()) {
                    column[node.index()] = most_free(usage, *resource);
                }
            }
        }
    }

    fn column(&mut self, state: &State, resource: Resource) -> &[i32] {
        self.catch_up(state);
        let known = self
            .columns
            .iter()
            .position(|&(other, _)| other == resource);
        let position = known.unwrap_or_else(|| {
            let column = state
                .aggregates()
                .nodes
                .iter()
                .map(|usage| most_free(usage, resource));
            self.columns.push((resource, column.collect()));
            self.columns.len() - 1
        });
        &self.columns[position].1
    }
}

/// Where charges are not requests, requests say nothing of what an eviction frees, so there is no
/// bound short of the largest amount.
pub(super) fn most_free(usage: &NodeUsage, resource: Resource) -> i32 {
    if *usage.policy(resource) != AdmissionPolicy::Reserved {
        return i32::MAX;
    }
    usage
        .free(resource, When::AfterExits)
        .clamp(i32::MIN.into(), i32::MAX.into()) as i32
}

/// What each node would still lack of an ask, if all that has been added for it were evicted.
pub(super) struct FreeableBound {
    resources: Vec<Resource>,
    /// By node, then by resource.
    lacking: Vec<i32>,
}

impl FreeableBound {
    pub fn new(state: &State, free_after_exits: &mut FreeAfterExits, ask: &Ask) -> Self {
        let resources: Vec<_> = ask.iter().map(|(resource, _)| resource).collect();
        let mut lacking = vec![0; resources.len() * state.stored().nodes.len()];
        for (position, (resource, asked)) in ask.iter().enumerate() {
            let rows = lacking.chunks_exact_mut(resources.len());
            for (row, &free) in rows.zip(free_after_exits.column(state, resource)) {
                row[position] = asked.saturating_sub(free);
            }
        }
        Self { resources, lacking }
    }

    /// Returns whether the node now lacks nothing.
    #[inline]
    pub fn add(&mut self, node: NodeId, freed: &Ask) -> bool {
        let row = &mut self.lacking[node.index() * self.resources.len()..];
        let mut is_covered = true;
        for (lacking, &resource) in row.iter_mut().zip(&self.resources) {
            *lacking = lacking.saturating_sub(freed.get(resource));
            is_covered &= *lacking <= 0;
        }
        is_covered
    }
}
