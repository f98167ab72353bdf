//! Places many copies of a group that has limits or spreads, scoring all the nodes only once.
//!
//! One placement changes the standing of a whole rack. So nodes are grouped into cells that agree
//! on every counted property; one tournament finds each cell's best node, and another the best
//! cell. A change rescores its node, and the cells that share a value with it.

use std::sync::Arc;

use super::Terms;
use super::tournament::Tournament;
use crate::model::{JobId, LaneId, NodeId};
use crate::score::{Key, Merit, PREFERRED};
use crate::search::{Query, Search};
use crate::state::{ColumnId, Cursor, Room, State};

const MAX_PARTITIONS: usize = 8;

pub struct Run {
    pub group: (JobId, LaneId),
    partition: Arc<Partition>,
    nodes: Tournament<Key>,
    cells: Tournament<Merit>,
    cursor: Cursor,
}

impl Run {
    pub fn new(group: (JobId, LaneId), partition: Arc<Partition>) -> Self {
        let nodes = Tournament::new([].into_iter(), Key::NONE);
        let cells = Tournament::new([].into_iter(), Merit::NONE);
        Self { group, partition, nodes, cells, cursor: Cursor::default() }
    }

    pub fn best(
        &mut self,
        query: Query,
        terms: &Terms,
        prefer: &[NodeId],
        search: &mut Search,
    ) -> Option<NodeId> {
        let adjust = |key: Key| {
            let preferred = if prefer.binary_search(&key.node()).is_ok() { PREFERRED } else { 0 };
            let extra = terms.part(key.node(), false)? as i32;
            Some(Key::new(key.score() + preferred + extra, key.node()))
        };
        let key_of = |node| query.key(node, Room::NOW).and_then(adjust).unwrap_or(Key::NONE);
        match query.state.tallies().changed_nodes.follow(&mut self.cursor) {
            Some(changed) if changed.len() <= self.partition.order.len() / 16 + 4 => {
                changed.iter().for_each(|&node| self.update(node, key_of(node), terms));
            }
            _ => {
                let mut keys = Vec::new();
                search.all_keys(query, &mut keys);
                let by_node = terms.each.iter().filter(|term| term.column.is_none());
                let crowded =
                    by_node.flat_map(|term| term.census.counts.keys()).map(|&id| NodeId(id));
                crowded
                    .chain(prefer.iter().copied())
                    .for_each(|node| keys[node.index()] = key_of(node));
                self.nodes = Tournament::new(
                    self.partition.order.iter().map(|n| keys[n.index()]),
                    Key::NONE,
                );
                self.judge_cells(terms);
            }
        }
        loop {
            let node = self.cells.winner().node()?;
            if query.grant(node, Room::NOW).is_some() {
                return Some(node);
            }
            self.update(node, Key::NONE, terms);
        }
    }

    fn update(&mut self, node: NodeId, key: Key, terms: &Terms) {
        let partition = &*self.partition;
        let (position, cell) = partition.places[node.index()];
        self.nodes.set(position as usize, key);
        if terms.each.iter().any(|term| term.pools_values()) {
            return self.judge_cells(terms);
        }
        let counted = terms.each.iter().filter_map(|term| term.column);
        let sharing = counted
            .zip(&partition.cells_by_value)
            .filter_map(|(column, cells)| cells.get(column.of(node)? as usize));
        for &other in sharing.flatten().filter(|&&other| other != cell).chain([&cell]) {
            self.cells.set(other as usize, merit(&self.nodes, partition, other as usize, terms));
        }
    }

    fn judge_cells(&mut self, terms: &Terms) {
        let cells = 0..self.partition.starts.len() - 1;
        let merits = cells.map(|cell| merit(&self.nodes, &self.partition, cell, terms));
        self.cells = Tournament::new(merits, Merit::NONE);
    }
}

fn merit(nodes: &Tournament<Key>, partition: &Partition, cell: usize, terms: &Terms) -> Merit {
    let key = nodes.winner_of(partition.starts[cell]..partition.starts[cell + 1]);
    let extra = (key != Key::NONE).then(|| terms.part(key.node(), true)).flatten();
    extra.map_or(Merit::NONE, |extra| key.plus(extra))
}

/// The nodes, in cells that agree on some properties.
pub struct Partition {
    columns: Vec<ColumnId>,
    order: Vec<NodeId>,
    /// Where in `order` each cell starts, and where the last one ends.
    starts: Vec<usize>,
    /// By node: its place in `order`, and its cell.
    places: Vec<(u32, u32)>,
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
        let mut order: Vec<_> = (0..state.facts().nodes.len()).map(NodeId::at).collect();
        columns.iter().for_each(|column| order.sort_by_key(|&node| column.of(node)));
        let mut cells_by_value: Vec<_> =
            columns.iter().map(|c| vec![Vec::new(); c.values().len()]).collect();
        let (mut starts, mut places) = (vec![0], vec![(0, 0); order.len()]);
        let alike =
            |a: &NodeId, b: &NodeId| columns.iter().all(|column| column.of(*a) == column.of(*b));
        for (cell, members) in order.chunk_by(alike).enumerate() {
            for (position, node) in (starts[cell]..).zip(members) {
                places[node.index()] = (position as u32, cell as u32);
            }
            starts.push(starts[cell] + members.len());
            for (column, cells) in columns.iter().zip(&mut cells_by_value) {
                if let Some(value) = column.of(members[0]) {
                    cells[value as usize].push(cell as u32);
                }
            }
        }
        Self { columns: ids, order, starts, places, cells_by_value }
    }
}
