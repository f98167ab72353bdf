//! An [`RTree`] that is updated lazily, and the search through it.
//!
//! A search reads the nodes that have changed from the table's log, and counts that as overhead. The
//! tree is updated, or built, once the overhead would pay for it.

use std::collections::BTreeSet;
use std::iter::once;
use std::ops::RangeInclusive;

use super::block::{LANES, Mask, NodeRoom, lanes_of};
use super::filter::Filter;
use super::room_table::{LogSeq, RoomTable};
use super::rtree::RTree;
use super::scanner::{NodeSink, Scanner};
use crate::rules::NodeScore;

/// What building a tree costs for each node, where scoring one block costs 1.
pub const BUILD_COST: usize = 4;
/// What updating one node in the tree costs.
const UPDATE_COST: usize = 8;
/// An update is needed sooner or later, so it is done early: once it costs less than this many
/// times the overhead.
const UPDATE_EAGERNESS: usize = 8;
/// Up to this many log entries are scanned before the tree, and any more after it.
const SHORT_LOG: usize = 4 * LANES;
const MAX_TIERS: usize = 8;

#[derive(Default)]
pub struct LazyTree {
    /// The tiers, best first, and the moment at which they were last up to date.
    tree: Option<(Vec<Tier>, LogSeq)>,
    /// The work since then that an up-to-date tree would have saved.
    overhead: usize,
}

/// What a search took that a better tree might have spared it.
pub enum Cost {
    Blocks(usize),
    /// Too many nodes scored well enough and would not do, so all were scanned.
    GaveUp,
}

/// The nodes with about the same affinity. Without a filter, one tier has all nodes.
struct Tier {
    affinities: RangeInclusive<i32>,
    tree: RTree,
}

impl LazyTree {
    /// One that is not yet built, and for want of which there has been this much overhead.
    pub fn owing(overhead: usize) -> Self {
        Self {
            tree: None,
            overhead,
        }
    }

    /// Offers `sink` every node that could beat its threshold. `filter` must always be the same.
    pub fn find(
        &mut self,
        scanner: &Scanner,
        filter: Option<&Filter>,
        sink: &mut impl NodeSink,
    ) -> Cost {
        let table = scanner.table;
        self.maintain(scanner, filter);
        let scan_cost = table.blocks.len();
        let Some((tiers, as_of)) = &self.tree else {
            self.overhead += scan_cost;
            scanner.scan(sink);
            return Cost::Blocks(0);
        };
        // A good node found early prunes more, and the nodes that just changed are often the best.
        let log_entries = table.entries_since(*as_of);
        let log_first = log_entries <= SHORT_LOG;
        if log_first {
            scanner.scan_log(*as_of, sink);
        }
        let mut search = BranchAndBound {
            as_of: *as_of,
            leaves: 0,
            false_positives: 0,
            max_false_positives: scan_cost + LANES,
        };
        let finished = tiers.iter().all(|Tier { affinities, tree }| {
            let scanner = scanner.up_to_affinity(*affinities.end());
            search.visit((tree, &scanner), tree.levels.len() - 1, 0, sink)
        });
        self.overhead += log_entries / LANES + search.false_positives / 2;
        if !finished {
            sink.restart();
            scanner.scan(sink);
            return Cost::GaveUp;
        }
        if !log_first {
            scanner.scan_log(*as_of, sink);
        }
        Cost::Blocks(search.leaves + search.false_positives / 2)
    }

    pub fn is_worth_updating(&self, table: &RoomTable) -> bool {
        self.tree.as_ref().is_some_and(|(tiers, as_of)| {
            table.log_offset(*as_of).is_some()
                && UPDATE_COST * table.entries_since(*as_of) <= BUILD_COST * table.len()
                && !tiers.iter().any(|tier| tier.tree.is_sparse())
        })
    }

    /// Drops, builds or updates the tree, if one of those pays.
    fn maintain(&mut self, scanner: &Scanner, filter: Option<&Filter>) {
        let table = scanner.table;
        if self.tree.is_some() && !self.is_worth_updating(table) {
            self.tree = None;
        }
        let room_in = |affinities: &RangeInclusive<i32>, node| {
            let belongs = filter.is_none_or(|filter| {
                filter.passes(scanner, node)
                    && affinities.contains(&scanner.query.eligible.affinity(node))
            });
            if belongs {
                table.room(node)
            } else {
                NodeRoom::CLOSED
            }
        };
        let update_cost = |as_of: LogSeq| UPDATE_COST * table.entries_since(as_of);
        match &mut self.tree {
            None if self.overhead > BUILD_COST * table.len() => {
                let tiers = affinity_ranges(scanner, filter).map(|affinities| Tier {
                    tree: RTree::build(
                        table.len(),
                        |node| room_in(&affinities, node),
                        scanner.simd,
                    ),
                    affinities,
                });
                self.tree = Some((tiers.collect(), table.now()));
                self.overhead = 0;
            }
            Some((tiers, as_of)) if UPDATE_EAGERNESS * self.overhead > update_cost(*as_of) => {
                let changed: Vec<_> = table.nodes_changed_since(*as_of).collect();
                for Tier { affinities, tree } in tiers {
                    tree.update(table.len(), |node| room_in(affinities, node), &changed);
                }
                *as_of = table.now();
                self.overhead = 0;
            }
            _ => {}
        }
    }
}

/// Between them they cover every score, highest first. Each of the few highest that a node has
/// ends a range.
fn affinity_ranges(
    scanner: &Scanner,
    filter: Option<&Filter>,
) -> impl Iterator<Item = RangeInclusive<i32>> {
    let eligible = scanner.query.eligible;
    let mut ends = BTreeSet::new();
    if filter.is_some() && eligible.has_affinities() {
        ends.extend(eligible.iter().map(|node| eligible.affinity(node)));
    }
    let lower = ends
        .into_iter()
        .rev()
        .filter(|&end| end < eligible.max_affinity);
    let ends: Vec<_> = once(i32::MAX).chain(lower).take(MAX_TIERS).collect();
    (0..ends.len()).map(move |at| ends.get(at + 1).map_or(i32::MIN, |end| end + 1)..=ends[at])
}

/// One depth-first search of each tier.
struct BranchAndBound {
    leaves: usize,
    as_of: LogSeq,
    false_positives: usize,
    /// The search gives up when it has cost about as much as a scan.
    max_false_positives: usize,
}

impl BranchAndBound {
    /// Visits a branch's children, highest bound first. Returns false if the search gave up.
    fn visit(
        &mut self,
        (tree, scanner): (&RTree, &Scanner),
        height: usize,
        branch: usize,
        sink: &mut impl NodeSink,
    ) -> bool {
        let branch = &tree.levels[height].branches[branch];
        let boxes = &branch.boxes;
        let mut bounds = [0; LANES];
        let min_fit = scanner.min_fit(sink.threshold());
        let mut remaining = scanner.upper_bounds(boxes, min_fit, &mut bounds);
        let best_case = |&lane: &usize| NodeScore::new(bounds[lane], boxes.first_node(lane));
        while let Some(lane) = lanes_of(remaining).max_by_key(best_case) {
            if bounds[lane] < scanner.min_fit_from(boxes.first_node(lane), sink.threshold()) {
                break;
            }
            let child = branch.children[lane] as usize;
            let finished = if height == 0 {
                self.leaves += 1;
                self.false_positives +=
                    scanner.scan_list_block(&tree.leaves, child, Mask::MAX, Some(self.as_of), sink);
                self.false_positives <= self.max_false_positives
            } else {
                self.visit((tree, scanner), height - 1, child, sink)
            };
            if !finished {
                return false;
            }
            let min_fit = scanner.min_fit(sink.threshold());
            remaining &= !(1 << lane) & scanner.simd.at_least(&bounds, min_fit);
        }
        true
    }
}
