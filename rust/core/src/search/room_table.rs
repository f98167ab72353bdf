//! Each node's room in columns, and a log of the nodes whose room changed.

use super::block::{Block, BlockList, LANES, Lanes, NodeRoom};
use crate::containers::Cursor;
use crate::model::{CPU, MEMORY, NodeId, Resource};
use crate::rules::{CapacityView, available, is_open, scale_of};
use crate::state::{NodeUsage, State, When};

/// A moment in a table's life: the number of entries that had been logged by then.
pub type LogSeq = u64;

/// CPU and memory are scored. They are numbered before the resources that only have to fit.
const SCORED_RESOURCES: usize = 2;

pub struct RoomTable {
    pub view: CapacityView,
    /// CPU and memory, by node.
    pub blocks: Vec<Block>,
    /// The other resources: by resource, then by node.
    unscored_columns: Vec<Vec<Lanes<i32>>>,
    /// By node: the moment at which its room was last written.
    written_at: Vec<LogSeq>,
    /// Recent changes, oldest first. Only a node's latest entry is open.
    pub log: BlockList,
    /// How many entries have been dropped from the front of the log.
    log_start: LogSeq,
    changed_nodes: Cursor,
}

impl RoomTable {
    pub fn new(when: When) -> Self {
        Self {
            view: CapacityView {
                when,
                includes_reserved: false,
            },
            blocks: Vec::new(),
            unscored_columns: Vec::new(),
            written_at: Vec::new(),
            log: BlockList::default(),
            log_start: 0,
            changed_nodes: Cursor::default(),
        }
    }

    /// The number of nodes.
    pub fn len(&self) -> usize {
        self.written_at.len()
    }

    pub fn room(&self, node: NodeId) -> NodeRoom {
        self.blocks[node.index() / LANES].get(node.index() % LANES)
    }

    /// The room in a resource other than CPU and memory. `None` if no node has any.
    pub fn column(&self, resource: Resource) -> Option<&[Lanes<i32>]> {
        self.unscored_columns
            .get(resource.index() - SCORED_RESOURCES)
            .map(Vec::as_slice)
    }

    pub fn now(&self) -> LogSeq {
        self.log_start + self.log.nodes.len() as LogSeq
    }

    /// How many entries have been logged since `then`.
    pub fn entries_since(&self, then: LogSeq) -> usize {
        (self.now() - then) as usize
    }

    pub fn has_changed_since(&self, node: NodeId, then: LogSeq) -> bool {
        self.written_at[node.index()] > then
    }

    /// Where in the log the entries since `then` begin, if it reaches back that far.
    pub fn log_offset(&self, then: LogSeq) -> Option<usize> {
        then.checked_sub(self.log_start)
            .map(|offset| offset as usize)
    }

    /// The nodes that have changed since `then`, each once. The log must reach back that far.
    pub fn nodes_changed_since(&self, then: LogSeq) -> impl Iterator<Item = NodeId> {
        self.log.nodes[(then - self.log_start) as usize..]
            .iter()
            .zip(then + 1..)
            .filter(|(node, seq)| self.written_at[node.index()] == *seq)
            .map(|(&node, _)| node)
    }

    /// Returns false if the table had to be rebuilt, which invalidates every [`LogSeq`].
    pub fn catch_up(&mut self, state: &State) -> bool {
        let feed = &state.aggregates().changed_nodes;
        let Some(changed) = feed.follow(&mut self.changed_nodes) else {
            self.rebuild(state);
            return false;
        };
        let before = self.now();
        for &node in changed {
            // The feed may name a node many times, and one entry is enough.
            if node.index() >= self.len() || !self.has_changed_since(node, before) {
                let room = self.write(state, node);
                self.append_to_log(node, room);
            }
        }
        true
    }

    fn rebuild(&mut self, state: &State) {
        *self = Self {
            changed_nodes: self.changed_nodes,
            ..Self::new(self.view.when)
        };
        for node in (0..state.stored().nodes.len()).map(NodeId::at) {
            self.write(state, node);
        }
    }

    /// Copies a node's room from the state into the columns.
    fn write(&mut self, state: &State, node: NodeId) -> NodeRoom {
        let block = node.index() / LANES;
        let lane = node.index() % LANES;
        if node.index() >= self.len() {
            self.written_at.resize(node.index() + 1, 0);
            self.blocks.resize(block + 1, Block::CLOSED);
            for column in &mut self.unscored_columns {
                column.resize(block + 1, [0; LANES]);
            }
        }
        let usage = state.aggregates().nodes.get(node.index());
        let Some(usage) = usage.filter(|usage| self.includes(usage)) else {
            self.blocks[block].set(lane, NodeRoom::CLOSED);
            return NodeRoom::CLOSED;
        };
        while self.unscored_columns.len() + SCORED_RESOURCES < usage.resources.len() {
            let column = vec![[0; LANES]; self.blocks.len()];
            self.unscored_columns.push(column);
        }
        for (index, column) in self.unscored_columns.iter_mut().enumerate() {
            let resource = Resource::at(index + SCORED_RESOURCES);
            column[block][lane] = clamp_to_lane(available(usage, resource, self.view));
        }
        let room = NodeRoom {
            cpu: clamp_to_lane(available(usage, CPU, self.view)),
            memory: clamp_to_lane(available(usage, MEMORY, self.view)),
            cpu_scale: scale_of(usage.resource(CPU).usable),
            memory_scale: scale_of(usage.resource(MEMORY).usable),
        };
        self.blocks[block].set(lane, room);
        room
    }

    /// A node where nothing is stopping has no more room after exits than now. Room now is
    /// searched first, so the table of room after exits leaves such a node out.
    fn includes(&self, usage: &NodeUsage) -> bool {
        is_open(usage, self.view.when) && (self.view.when == When::Now || usage.stopping > 0)
    }

    /// Logs a node's room and closes its earlier entry, so that every open entry is current.
    fn append_to_log(&mut self, node: NodeId, room: NodeRoom) {
        if let Some(end) = self.log_offset(self.written_at[node.index()])
            && let Some(earlier) = end.checked_sub(1)
        {
            self.log.blocks[earlier / LANES].close(earlier % LANES);
        }
        if self.log.nodes.len() >= 2 * self.len().max(1024) {
            let dropped = self.log.blocks.len() / 2;
            self.log.blocks.drain(..dropped);
            self.log.nodes.drain(..dropped * LANES);
            self.log_start += (dropped * LANES) as LogSeq;
        }
        self.log.push(node, room);
        self.written_at[node.index()] = self.now();
    }
}

/// Clamping changes no answer: no ask is above `i32::MAX`, and none fits negative room.
fn clamp_to_lane(room: i64) -> i32 {
    room.clamp(-1, i32::MAX.into()) as i32
}
