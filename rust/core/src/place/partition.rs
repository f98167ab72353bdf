//! The nodes, in cells that agree on every property that a group counts its copies by.

use std::ops::Range;
use std::sync::Arc;

use super::Terms;
use crate::model::NodeId;
use crate::state::{Column, ColumnId, Cursor, State, ValueId};

const MAX_PARTITIONS: usize = 8;
/// A cell is cut into heats of at most this many nodes, which are cheaper to scan than to rank.
const HEAT: usize = 16;

pub struct Partition {
    columns: Vec<ColumnId>,
    /// Cell by cell.
    order: Vec<NodeId>,
    /// Each heat's stretch of `order`, and its cell.
    heats: Vec<(Range<u32>, u32)>,
    /// Each cell's heats.
    pub cells: Vec<Range<usize>>,
    heat_by_node: Vec<u32>,
    /// By column, then by value.
    cells_by_value: Vec<Vec<Vec<u32>>>,
}

/// Recent partitions, which hold for as long as no node is redescribed.
#[derive(Default)]
pub struct Partitions {
    recent: Vec<Arc<Partition>>,
    cursor: Cursor,
}

impl Partitions {
    pub fn for_terms(&mut self, state: &State, terms: &Terms) -> Arc<Partition> {
        if state.tallies().described_nodes.follow(&mut self.cursor) != Some(&[]) {
            self.recent.clear();
        }
        let columns: Vec<_> = terms.each.iter().filter_map(|term| term.census.column).collect();
        if let Some(known) = self.recent.iter().find(|partition| partition.columns == columns) {
            return Arc::clone(known);
        }
        self.recent.truncate(MAX_PARTITIONS - 1);
        self.recent.insert(0, Arc::new(Partition::new(state, columns)));
        Arc::clone(&self.recent[0])
    }
}

impl Partition {
    fn new(state: &State, ids: Vec<ColumnId>) -> Self {
        let columns: Vec<_> =
            ids.iter().map(|&id| &state.tallies().properties.columns[id]).collect();
        let nodes = (0..state.facts().nodes.len()).map(NodeId::at).collect();
        let order = columns.iter().fold(nodes, sort_by_value);
        let mut cells_by_value: Vec<_> =
            columns.iter().map(|c| vec![Vec::new(); c.values().len()]).collect();
        let (mut heats, mut cells, mut start) = (Vec::new(), Vec::new(), 0);
        let mut heat_by_node = vec![0; order.len()];
        let alike =
            |a: &NodeId, b: &NodeId| columns.iter().all(|column| column.of(*a) == column.of(*b));
        for (cell, members) in (0..).zip(order.chunk_by(alike)) {
            cells.push(heats.len()..heats.len() + members.len().div_ceil(HEAT));
            for heat in members.chunks(HEAT) {
                heat.iter().for_each(|node| heat_by_node[node.index()] = heats.len() as u32);
                heats.push((start..start + heat.len() as u32, cell));
                start += heat.len() as u32;
            }
            for (column, cells) in columns.iter().zip(&mut cells_by_value) {
                column.of(members[0]).inspect(|&value| cells[value as usize].push(cell));
            }
        }
        Self { columns: ids, order, heats, cells, heat_by_node, cells_by_value }
    }

    pub fn heats(&self) -> Range<usize> {
        0..self.heats.len()
    }

    pub fn members(&self, heat: usize) -> &[NodeId] {
        let Range { start, end } = self.heats[heat].0;
        &self.order[start as usize..end as usize]
    }

    /// A node's heat and cell.
    pub fn place_of(&self, node: NodeId) -> (usize, usize) {
        let heat = self.heat_by_node[node.index()] as usize;
        (heat, self.heats[heat].1 as usize)
    }

    /// The cells that have a value in one of the columns.
    pub fn cells_with(&self, column: usize, value: ValueId) -> impl Iterator<Item = usize> {
        self.cells_by_value[column][value as usize].iter().map(|&cell| cell as usize)
    }
}

/// A counting sort, which keeps the order of equals.
fn sort_by_value(nodes: Vec<NodeId>, column: &&Column) -> Vec<NodeId> {
    let bucket = |node| column.of(node).map_or(0, |value| value as usize + 1);
    let mut next = vec![0; column.values().len() + 2];
    nodes.iter().for_each(|&node| next[bucket(node) + 1] += 1);
    (1..next.len()).for_each(|at| next[at] += next[at - 1]);
    let mut sorted = nodes.clone();
    for node in nodes {
        sorted[next[bucket(node)]] = node;
        next[bucket(node)] += 1;
    }
    sorted
}
