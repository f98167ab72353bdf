//! Each node's room as columns, and a log of the rows that changed.

use super::kernel::{Block, LANES, Lanes, Row};
use crate::containers::Cursor;
use crate::model::{CPU, MEMORY, NodeId, Resource};
use crate::rules::CapacityView;
use crate::rules::{available, is_open, scale_of};
use crate::state::{State, When};

/// A position in the log. They count up for as long as the table lasts.
pub type Stamp = u64;

/// CPU and memory, which are scored, come before the resources that only have to fit.
const SCORED: usize = 2;

pub struct Table {
    pub room: CapacityView,
    /// By node.
    pub blocks: Vec<Block>,
    /// By resource, then by block.
    others: Vec<Vec<Lanes<i32>>>,
    /// By node: the end of the log just after its latest row was added. 0 if it has none there.
    stamps: Vec<Stamp>,
    pub log: Listing,
    log_start: Stamp,
    cursor: Cursor,
}

/// Rows in an order of their own, in the form that the kernels read.
#[derive(Default)]
pub struct Listing {
    pub blocks: Vec<Block>,
    pub nodes: Vec<NodeId>,
}

impl Listing {
    pub fn push(&mut self, node: NodeId, row: Row) {
        let at = self.nodes.len();
        if at / LANES == self.blocks.len() {
            self.blocks.push(Block::CLOSED);
        }
        self.blocks[at / LANES].set(at % LANES, row);
        self.nodes.push(node);
    }
}

/// Room as the columns hold it. No ask is larger, and none fits anything negative.
pub fn narrow(room: i64) -> i32 {
    room.clamp(-1, i32::MAX.into()) as i32
}

impl Table {
    pub fn new(when: When) -> Self {
        let (blocks, others, stamps, log, log_start, cursor) = Default::default();
        Self {
            room: CapacityView {
                when,
                includes_reserved: false,
            },
            blocks,
            others,
            stamps,
            log,
            log_start,
            cursor,
        }
    }

    pub fn len(&self) -> usize {
        self.stamps.len()
    }

    pub fn row(&self, node: NodeId) -> Row {
        self.blocks[node.index() / LANES].row(node.index() % LANES)
    }

    /// A resource that only has to fit; `None` if no node has any.
    pub fn column(&self, resource: Resource) -> Option<&[Lanes<i32>]> {
        self.others
            .get(resource.index() - SCORED)
            .map(Vec::as_slice)
    }

    pub fn now(&self) -> Stamp {
        self.log_start + self.log.nodes.len() as Stamp
    }

    pub fn changed_since(&self, node: NodeId, then: Stamp) -> bool {
        self.stamps[node.index()] > then
    }

    /// Where in the log the rows since `then` begin, if it reaches back that far.
    pub fn log_offset(&self, then: Stamp) -> Option<usize> {
        then.checked_sub(self.log_start)
            .map(|offset| offset as usize)
    }

    /// The nodes that have changed since `then`, each once. The log must reach back that far.
    pub fn changes_since(&self, then: Stamp) -> impl Iterator<Item = NodeId> {
        let logged = self.log.nodes[(then - self.log_start) as usize..]
            .iter()
            .zip(then + 1..);
        logged
            .filter(|(node, stamp)| self.stamps[node.index()] == *stamp)
            .map(|(&node, _)| node)
    }

    /// Returns false if it had to start afresh, which voids every stamp.
    pub fn catch_up(&mut self, state: &State) -> bool {
        let Some(changed) = state.aggregates().changed_nodes.follow(&mut self.cursor) else {
            *self = Self {
                cursor: self.cursor,
                ..Self::new(self.room.when)
            };
            (0..state.stored().nodes.len()).for_each(|at| _ = self.write(state, NodeId::at(at)));
            return false;
        };
        let before = self.now();
        for &node in changed {
            if node.index() >= self.len() || !self.changed_since(node, before) {
                let row = self.write(state, node);
                self.append(node, row);
            }
        }
        true
    }

    fn write(&mut self, state: &State, node: NodeId) -> Row {
        let (block, lane) = (node.index() / LANES, node.index() % LANES);
        if node.index() >= self.len() {
            self.stamps.resize(node.index() + 1, 0);
            self.blocks.resize(block + 1, Block::CLOSED);
            self.others
                .iter_mut()
                .for_each(|column| column.resize(block + 1, [0; LANES]));
        }
        let usage = state.aggregates().nodes.get(node.index()).filter(|usage| {
            // A node where nothing is stopping has no more room afterwards, so it is left out.
            is_open(usage, self.room.when) && (self.room.when == When::Now || usage.stopping > 0)
        });
        let row = usage.map_or(Row::CLOSED, |usage| {
            while self.others.len() + SCORED < usage.resources.len() {
                self.others.push(vec![[0; LANES]; self.blocks.len()]);
            }
            for (at, column) in self.others.iter_mut().enumerate() {
                column[block][lane] =
                    narrow(available(usage, Resource::at(at + SCORED), self.room));
            }
            Row {
                cpu: narrow(available(usage, CPU, self.room)),
                memory: narrow(available(usage, MEMORY, self.room)),
                cpu_scale: scale_of(usage.resource(CPU).usable),
                memory_scale: scale_of(usage.resource(MEMORY).usable),
            }
        });
        self.blocks[block].set(lane, row);
        row
    }

    /// Logs a node's row and closes its earlier one, so that every open row in the log is current.
    fn append(&mut self, node: NodeId, row: Row) {
        if let Some(at) = self
            .log_offset(self.stamps[node.index()])
            .and_then(|end| end.checked_sub(1))
        {
            self.log.blocks[at / LANES].close(at % LANES);
        }
        if self.log.nodes.len() >= 2 * self.len().max(1024) {
            let dropped = self.log.blocks.len() / 2;
            self.log.blocks.drain(..dropped);
            self.log.nodes.drain(..dropped * LANES);
            self.log_start += (dropped * LANES) as Stamp;
        }
        self.log.push(node, row);
        self.stamps[node.index()] = self.now();
    }
}
