//! The index for demands that do not repeat: branch and bound on an R-tree of the nodes' room.
//!
//! Each bounding box gives an upper bound on the scores inside it, so a search visits only the few
//! boxes that could hold the best node.
//!
//! The boxes cover only CPU and memory. Demands that something else keeps from the best nodes, such
//! as a constraint, a port or a GPU, get a tree of only the nodes that pass a [`Filter`]. With
//! affinities there is one for each score, so that the bounds stay close.

use rustc_hash::FxHashMap;

use super::filter::Filter;
use super::lazy_tree::{BUILD_COST, Cost, LazyTree};
use super::room_table::RoomTable;
use super::scanner::{NodeSink, Scanner};
use crate::model::{MEMORY, Resource};

/// A search that wastes no more would not pay for the upkeep of another tree.
const FEW_WASTED: usize = 32;
/// Each takes some tens of bytes for each node.
const MAX_FILTERED_TREES: usize = 32;
const MAX_FILTERS: usize = 4096;

#[derive(Default)]
pub struct CapacityIndex {
    all: LazyTree,
    filtered: FxHashMap<Filter, LazyTree>,
    /// For the filters that have no tree: the work that one would have saved.
    wasted: FxHashMap<Filter, usize>,
    /// The resources, other than CPU and memory, that many nodes have been found to lack.
    limiting: Vec<Resource>,
}

impl CapacityIndex {
    /// Offers `sink` every node that could beat its threshold. Scans if that is cheaper.
    pub fn find(&mut self, scanner: &Scanner, sink: &mut impl NodeSink) {
        let table = scanner.table;
        let filter = Filter::of(scanner, &self.limiting);
        let own = filter.as_ref().and_then(|it| self.filtered.get_mut(it));
        let has_own = own.is_some();
        let cost = match own {
            Some(tree) => tree.find(scanner, filter.as_ref(), sink),
            // A scan skips the blocks that have no eligible node.
            None if scanner.query.eligible.count < table.len() / 8 => {
                scanner.scan(sink);
                Cost::Blocks(scanner.query.eligible.count.min(table.blocks.len()))
            }
            None => self.all.find(scanner, None, sink),
        };
        let wasted = match cost {
            Cost::Blocks(count) => count,
            Cost::GaveUp => {
                self.note_limiting(scanner);
                4 * table.blocks.len()
            }
        };
        if let Some(filter) = filter.filter(|_| !has_own && wasted > FEW_WASTED) {
            self.charge(filter, wasted, table);
        }
    }

    /// After a search that gave up.
    fn note_limiting(&mut self, scanner: &Scanner) {
        let table = scanner.table;
        for (resource, amount) in scanner.query.demand.ask.iter() {
            if resource <= MEMORY || self.limiting.contains(&resource) {
                continue;
            }
            let rooms = table.column(resource).unwrap_or_default().as_flattened();
            let lacking = rooms
                .iter()
                .take(table.len())
                .filter(|&&room| room < amount);
            if lacking.count() >= table.blocks.len() {
                self.limiting.push(resource);
            }
        }
    }

    /// Gives a filter a tree once it has wasted what building one costs.
    fn charge(&mut self, filter: Filter, wasted: usize, table: &RoomTable) {
        if self.wasted.len() >= MAX_FILTERS {
            self.wasted.clear();
        }
        let sum = self.wasted.entry(filter.clone()).or_default();
        *sum += wasted;
        if *sum <= BUILD_COST * table.len() {
            return;
        }
        let overhead = std::mem::take(sum);
        self.filtered.retain(|_, it| it.is_worth_updating(table));
        if self.filtered.len() < MAX_FILTERED_TREES {
            self.filtered.insert(filter, LazyTree::owing(overhead));
        }
    }
}
