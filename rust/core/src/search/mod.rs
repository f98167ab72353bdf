//! Finds the best of all nodes for a demand, usually without looking at most of them.
//!
//! A [`RoomTable`] holds each node's room in columns, with a log of the nodes that changed. There
//! are three ways to search it, and all give the same answer:
//!
//! - the [`Scanner`] scores every node with SIMD instructions;
//! - for a demand that repeats, the [`TopKCache`] keeps its best few nodes;
//! - for any other demand, the [`CapacityIndex`] runs branch and bound on an R-tree of the nodes.

mod best_node;
mod block;
mod bounding_box;
mod capacity_index;
mod filter;
mod kernel;
mod lazy_tree;
mod room_table;
mod rtree;
mod scanner;
mod top_k;
mod z_order;

use crate::rules::Query;
use crate::state::{State, When};
pub use best_node::BestNode;
pub use block::{Block, LANES, Lanes, NodeRoom, lanes_of};
use capacity_index::CapacityIndex;
pub use kernel::{RoomScorer, ScoredAsk, SimdLevel};
use room_table::RoomTable;
use scanner::Scanner;
use top_k::TopKCache;

/// How to search. No setting here changes a result.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub simd: SimdLevel,
    /// If false, no index, cache or short cut is used, and every placement scans all nodes.
    pub indexes: bool,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            simd: SimdLevel::best(),
            indexes: true,
        }
    }
}

/// Up to this many nodes, a scan is quicker than any index.
const SMALL_CLUSTER: usize = 96;

/// The nodes' room in one view of capacity, and the indexes over it.
pub struct Search {
    tuning: Tuning,
    table: RoomTable,
    top_k: TopKCache,
    capacity_index: CapacityIndex,
}

impl Search {
    pub fn new(when: When, tuning: Tuning) -> Self {
        Self {
            tuning,
            table: RoomTable::new(when),
            top_k: TopKCache::default(),
            capacity_index: CapacityIndex::default(),
        }
    }

    /// Catches up with the state. Searching does this too.
    pub fn sync(&mut self, state: &State) {
        if !self.table.catch_up(state) {
            self.top_k = TopKCache::default();
            self.capacity_index = CapacityIndex::default();
        }
    }

    /// Offers `best` every fitting node that could win.
    ///
    /// `repeats` is how many more times the caller knows that it will make the same query.
    pub fn find(&mut self, query: Query, repeats: usize, best: &mut BestNode) {
        self.sync(query.state);
        let scanner = Scanner::new(query, &self.table, self.tuning.simd);
        if !self.tuning.indexes || self.table.len() <= SMALL_CLUSTER {
            scanner.scan(best);
            return;
        }
        let index = &mut self.capacity_index;
        let is_answered = self.top_k.find(&scanner, index, repeats, best);
        if !is_answered {
            best.effort += self.table.blocks.len() / 2;
            index.find(&scanner, best);
        }
    }

    /// Every node's score, or [`NO_SCORE`]. Ports and single devices are not checked.
    ///
    /// [`NO_SCORE`]: crate::rules::NO_SCORE
    pub fn all_scores(&mut self, query: Query) -> Vec<i32> {
        self.sync(query.state);
        Scanner::new(query, &self.table, self.tuning.simd).all_scores()
    }
}
