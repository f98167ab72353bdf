//! A quick upper bound on what evictions could free on each node.

use smallvec::SmallVec;

use crate::containers::Cursor;
use crate::model::{AdmissionPolicy, Ask, NodeId, Resource};
use crate::state::{NodeUsage, State, When};

/// What each node will have free once all that is stopping has exited, as a column per resource.
#[derive(Default)]
pub struct FreeAfterExits {
    /// Only for the resources that have been asked about.
    columns: Vec<(Resource, Vec<i32>)>,
    cursor: Cursor,
    /// By node: one more than its row in the [`FreeableBound`] that is in use, or else 0.
    rows: Vec<u32>,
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

    /// Returns the position of its column.
    fn add_column(&mut self, state: &State, resource: Resource) -> usize {
        let known = self
            .columns
            .iter()
            .position(|&(other, _)| other == resource);
        known.unwrap_or_else(|| {
            let column = state
                .aggregates()
                .nodes
                .iter()
                .map(|usage| most_free(usage, resource));
            self.columns.push((resource, column.collect()));
            self.columns.len() - 1
        })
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
pub(super) struct FreeableBound<'a> {
    free: &'a mut FreeAfterExits,
    /// Each resource, the amount asked and its column.
    asked: SmallVec<[(Resource, i32, usize); 4]>,
    /// Those for which anything has been added, with whether each has been found to lack nothing.
    nodes: Vec<(NodeId, bool)>,
    /// By position among those, then by resource.
    lacking: Vec<i32>,
}

impl<'a> FreeableBound<'a> {
    pub fn new(state: &State, free: &'a mut FreeAfterExits, ask: &Ask) -> Self {
        free.catch_up(state);
        free.rows.resize(state.stored().nodes.len(), 0);
        let asked = ask
            .iter()
            .map(|(resource, amount)| (resource, amount, free.add_column(state, resource)));
        Self {
            asked: asked.collect(),
            free,
            nodes: Vec::new(),
            lacking: Vec::new(),
        }
    }

    /// Returns true the first time that a node lacks nothing.
    #[inline]
    pub fn add(&mut self, node: NodeId, freed: &Ask) -> bool {
        let FreeAfterExits { rows, columns, .. } = self.free;
        if rows[node.index()] == 0 {
            self.nodes.push((node, false));
            rows[node.index()] = self.nodes.len() as u32;
            let asked = self.asked.iter();
            self.lacking.extend(asked.map(|&(_, amount, column)| {
                amount.saturating_sub(columns[column].1[node.index()])
            }));
        }
        let row = rows[node.index()] as usize - 1;
        let mut is_covered = true;
        for (lacking, &(resource, ..)) in self.lacking[row * self.asked.len()..]
            .iter_mut()
            .zip(&self.asked)
        {
            *lacking = lacking.saturating_sub(freed.get(resource));
            is_covered &= *lacking <= 0;
        }
        is_covered && !std::mem::replace(&mut self.nodes[row].1, true)
    }
}

impl Drop for FreeableBound<'_> {
    fn drop(&mut self) {
        for &(node, _) in &self.nodes {
            self.free.rows[node.index()] = 0;
        }
    }
}
