//! The nodes, in classes that agree on every property that a group's rules count by.

use std::ops::Range;
use std::sync::Arc;

use crate::containers::Cursor;
use crate::model::NodeId;
use crate::rules::Topology;
use crate::state::{Column, ColumnId, DomainId, State};

const MAX_PARTITIONS: usize = 8;
/// A class is cut into chunks of at most this many nodes, which are cheaper to scan than to rank.
const CHUNK_SIZE: usize = 16;

pub struct Partition {
    columns: Vec<ColumnId>,
    /// Class by class.
    nodes: Vec<NodeId>,
    chunks: Vec<Chunk>,
    /// Each class's chunks.
    pub classes: Vec<Range<usize>>,
    chunk_by_node: Vec<u32>,
    /// By position in `columns`, then by domain.
    classes_by_domain: Vec<Vec<Vec<u32>>>,
}

struct Chunk {
    nodes: Range<u32>,
    class: u32,
}

/// Recent partitions, which hold until a node is updated.
#[derive(Default)]
pub struct Partitions {
    recent: Vec<Arc<Partition>>,
    cursor: Cursor,
}

impl Partitions {
    pub fn get(&mut self, state: &State, topology: &Topology) -> Arc<Partition> {
        if state.aggregates().updated_nodes.follow(&mut self.cursor) != Some(&[]) {
            self.recent.clear();
        }
        let columns: Vec<_> = topology.properties().map(|(_, column)| column).collect();
        if let Some(known) = self
            .recent
            .iter()
            .find(|partition| partition.columns == columns)
        {
            return Arc::clone(known);
        }
        self.recent.truncate(MAX_PARTITIONS - 1);
        self.recent
            .insert(0, Arc::new(Partition::new(state, columns)));
        Arc::clone(&self.recent[0])
    }
}

impl Partition {
    fn new(state: &State, column_ids: Vec<ColumnId>) -> Self {
        let columns: Vec<_> = column_ids
            .iter()
            .map(|&id| &state.aggregates().properties[id])
            .collect();
        let mut nodes: Vec<_> = NodeId::all(state.stored().nodes.len()).collect();
        for column in &columns {
            nodes = sort_by_domain(&nodes, column);
        }
        let mut partition = Self {
            columns: column_ids,
            nodes: Vec::with_capacity(nodes.len()),
            chunks: Vec::new(),
            classes: Vec::new(),
            chunk_by_node: vec![0; nodes.len()],
            classes_by_domain: columns
                .iter()
                .map(|column| vec![Vec::new(); column.domain_count()])
                .collect(),
        };
        let are_alike = |&a: &NodeId, &b: &NodeId| {
            columns
                .iter()
                .all(|column| column.domain_of(a) == column.domain_of(b))
        };
        for members in nodes.chunk_by(are_alike) {
            partition.add_class(members, &columns);
        }
        partition
    }

    fn add_class(&mut self, members: &[NodeId], columns: &[&Column]) {
        let class = self.classes.len() as u32;
        let first_chunk = self.chunks.len();
        for chunk in members.chunks(CHUNK_SIZE) {
            for node in chunk {
                self.chunk_by_node[node.index()] = self.chunks.len() as u32;
            }
            let start = self.nodes.len() as u32;
            self.nodes.extend(chunk);
            self.chunks.push(Chunk {
                nodes: start..self.nodes.len() as u32,
                class,
            });
        }
        self.classes.push(first_chunk..self.chunks.len());
        for (column, classes) in columns.iter().zip(&mut self.classes_by_domain) {
            if let Some(domain) = column.domain_of(members[0]) {
                classes[domain.index()].push(class);
            }
        }
    }

    pub fn chunk_count(&self) -> usize {
        self.chunks.len()
    }

    pub fn nodes_in(&self, chunk: usize) -> &[NodeId] {
        let Range { start, end } = self.chunks[chunk].nodes;
        &self.nodes[start as usize..end as usize]
    }

    pub fn chunk_of(&self, node: NodeId) -> usize {
        self.chunk_by_node[node.index()] as usize
    }

    pub fn class_of(&self, chunk: usize) -> usize {
        self.chunks[chunk].class as usize
    }

    /// The classes within one domain of the property at `position`.
    pub fn classes_in(&self, position: usize, domain: DomainId) -> impl Iterator<Item = usize> {
        self.classes_by_domain[position][domain.index()]
            .iter()
            .map(|&class| class as usize)
    }
}

/// A stable counting sort. Nodes that lack the property come first.
fn sort_by_domain(nodes: &[NodeId], column: &Column) -> Vec<NodeId> {
    let bucket_of = |node| {
        column
            .domain_of(node)
            .map_or(0, |domain| domain.index() + 1)
    };
    let mut next_position = vec![0; column.domain_count() + 2];
    for &node in nodes {
        next_position[bucket_of(node) + 1] += 1;
    }
    for bucket in 1..next_position.len() {
        next_position[bucket] += next_position[bucket - 1];
    }
    let mut sorted = nodes.to_vec();
    for &node in nodes {
        let position = &mut next_position[bucket_of(node)];
        sorted[*position] = node;
        *position += 1;
    }
    sorted
}
