//! The index for demands that do not repeat: branch and bound on an [`RTree`] of the nodes' room.
//!
//! Each bounding box gives an upper bound on the scores inside it, so a search visits only the few
//! boxes that could hold the best node.
//!
//! The tree is updated lazily. A search reads the nodes that have changed from the table's log,
//! and counts that as overhead. The tree is updated, or built, once the overhead would pay for it.

use super::block::{LANES, Mask, lanes_of};
use super::room_table::LogSeq;
use super::rtree::RTree;
use super::scanner::{NodeSink, Scanner};
use crate::rules::NodeScore;

/// What building a tree costs for each node, where scoring one block costs 1.
const BUILD_COST: usize = 4;
/// What updating one node in the tree costs.
const UPDATE_COST: usize = 8;
/// An update is needed sooner or later, so it is done early: once it costs less than this many
/// times the overhead.
const UPDATE_EAGERNESS: usize = 8;
/// Up to this many log entries are scanned before the tree, and any more after it.
const SHORT_LOG: usize = 4 * LANES;

#[derive(Default)]
pub struct CapacityIndex {
    /// The tree, and the moment at which it was last up to date.
    tree: Option<(RTree, LogSeq)>,
    /// The work since then that an up-to-date tree would have saved.
    overhead: usize,
}

impl CapacityIndex {
    /// Offers `sink` every node that could beat its threshold. Scans if that is cheaper.
    pub fn find(&mut self, scanner: &Scanner, sink: &mut impl NodeSink) {
        let table = scanner.table;
        // The tree knows nothing of constraints, whereas a scan skips ineligible blocks.
        if scanner.query.eligible.count < table.len() / 8 {
            scanner.scan(sink);
            return;
        }
        self.maintain(scanner);
        let scan_cost = table.blocks.len();
        let Some((tree, as_of)) = &self.tree else {
            self.overhead += scan_cost;
            scanner.scan(sink);
            return;
        };
        // A good node found early prunes more, and the nodes that just changed are often the best.
        let log_entries = table.entries_since(*as_of);
        let log_first = log_entries <= SHORT_LOG;
        if log_first {
            scanner.scan_log(*as_of, sink);
        }
        let mut search = BranchAndBound {
            tree,
            scanner,
            as_of: *as_of,
            false_positives: 0,
            max_false_positives: scan_cost + LANES,
        };
        let finished = search.visit(tree.levels.len() - 1, 0, sink);
        self.overhead += log_entries / LANES + search.false_positives / 2;
        if !finished {
            sink.restart();
            scanner.scan(sink);
        } else if !log_first {
            scanner.scan_log(*as_of, sink);
        }
    }

    /// Drops, builds or updates the tree, if one of those pays.
    fn maintain(&mut self, scanner: &Scanner) {
        let table = scanner.table;
        let build_cost = BUILD_COST * table.len();
        let update_cost = |as_of: LogSeq| UPDATE_COST * table.entries_since(as_of);
        if let Some((tree, as_of)) = &self.tree
            && (table.log_offset(*as_of).is_none()
                || update_cost(*as_of) > build_cost
                || tree.is_sparse())
        {
            self.tree = None;
        }
        match &mut self.tree {
            None if self.overhead > build_cost => {
                self.tree = Some((RTree::build(table, scanner.simd), table.now()));
                self.overhead = 0;
            }
            Some((tree, as_of)) if UPDATE_EAGERNESS * self.overhead > update_cost(*as_of) => {
                let changed: Vec<_> = table.nodes_changed_since(*as_of).collect();
                tree.update(table, &changed);
                *as_of = table.now();
                self.overhead = 0;
            }
            _ => {}
        }
    }
}

/// One depth-first search of the tree.
struct BranchAndBound<'a, 'q> {
    tree: &'a RTree,
    scanner: &'a Scanner<'q>,
    as_of: LogSeq,
    false_positives: usize,
    /// The boxes cover only CPU and memory. If something else rules out most nodes, they prune
    /// little, so the search gives up when it has cost about as much as a scan.
    max_false_positives: usize,
}

impl BranchAndBound<'_, '_> {
    /// Visits a branch's children, highest bound first. Returns false if the search gave up.
    fn visit(&mut self, height: usize, branch: usize, sink: &mut impl NodeSink) -> bool {
        let scanner = self.scanner;
        let branch = &self.tree.levels[height].branches[branch];
        let boxes = &branch.boxes;
        let mut bounds = [0; LANES];
        let min_fit = scanner.min_fit(sink.threshold());
        let mut remaining = boxes.upper_bounds(scanner.simd, &scanner.ask, min_fit, &mut bounds);
        let best_case = |&lane: &usize| NodeScore::new(bounds[lane], boxes.first_node(lane));
        while let Some(lane) = lanes_of(remaining).max_by_key(best_case) {
            if bounds[lane] < scanner.min_fit_from(boxes.first_node(lane), sink.threshold()) {
                break;
            }
            let child = branch.children[lane] as usize;
            let finished = if height == 0 {
                self.visit_leaf(child, sink)
            } else {
                self.visit(height - 1, child, sink)
            };
            if !finished {
                return false;
            }
            let min_fit = scanner.min_fit(sink.threshold());
            remaining &= !(1 << lane) & scanner.simd.at_least(&bounds, min_fit);
        }
        true
    }

    #[inline]
    fn visit_leaf(&mut self, leaf: usize, sink: &mut impl NodeSink) -> bool {
        let leaves = &self.tree.leaves;
        self.false_positives +=
            self.scanner
                .scan_list_block(leaves, leaf, Mask::MAX, Some(self.as_of), sink);
        self.false_positives <= self.max_false_positives
    }
}
