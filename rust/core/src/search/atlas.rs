//! The index for demands that do not repeat.
//!
//! The [`Tree`]'s boxes bound the best score in each, so a search opens only the few that could
//! win. Rows that have changed since are read from the log, and once that has cost about as much
//! as moving them would, or as a new tree, the tree is brought up to date.

use super::kernel::{LANES, Mask, lanes_of};
use super::seeker::{Seeker, Sink};
use super::table::{Stamp, Table};
use super::tree::Tree;
use crate::model::NodeId;
use crate::rules::NodeScore;

/// What a new tree costs per node, where scoring a block costs 1.
const DRAWING_COST: usize = 4;
/// What moving one row costs.
const MOVING_COST: usize = 8;
/// Rows must be moved sooner or later, so it is done once the waste is this part of its cost.
const HASTE: usize = 8;
const SHORT_LOG: usize = 4 * LANES;

#[derive(Default)]
pub struct Atlas {
    tree: Option<(Tree, Stamp)>,
    /// The work that a tree with no row out of date would have saved.
    waste: usize,
}

impl Atlas {
    /// Offers `sink` every node that could pass its bar, by the tree if that pays.
    pub fn explore(&mut self, seeker: &Seeker, sink: &mut impl Sink) {
        let (table, scan_cost) = (seeker.table, seeker.table.blocks.len());
        if seeker.query.eligible.count < table.len() / 8 {
            return seeker.scan(sink);
        }
        self.keep_up(seeker);
        let Some((tree, as_of)) = &self.tree else {
            self.waste += scan_cost;
            return seeker.scan(sink);
        };
        // What is read first sets the bar for the rest, and the latest rows are often the best.
        let log_first = age(table, *as_of) <= SHORT_LOG;
        if log_first {
            seeker.scan_log(*as_of, sink);
        }
        // The boxes know only CPU and memory. If something else binds, give up in good time.
        let budget = scan_cost + LANES;
        let mut descent = Descent {
            tree,
            seeker,
            as_of: *as_of,
            in_vain: 0,
            budget,
        };
        let finished = descent.visit(tree.tiers.len() - 1, 0, sink);
        self.waste += age(table, *as_of) / LANES + descent.in_vain / 2;
        if !finished {
            sink.restart();
            seeker.scan(sink);
        } else if !log_first {
            seeker.scan_log(*as_of, sink);
        }
    }

    fn keep_up(&mut self, &Seeker { table, level, .. }: &Seeker) {
        let drawing = DRAWING_COST * table.len();
        self.tree.take_if(|(tree, as_of)| {
            table.log_offset(*as_of).is_none()
                || MOVING_COST * age(table, *as_of) > drawing
                || tree.is_sparse()
        });
        match &mut self.tree {
            None if self.waste > drawing => {
                self.tree = Some((Tree::new(table, level), table.now()))
            }
            Some((tree, as_of)) if HASTE * self.waste > MOVING_COST * age(table, *as_of) => {
                tree.mend(table, &table.changes_since(*as_of).collect::<Vec<_>>());
                *as_of = table.now();
            }
            _ => return,
        }
        self.waste = 0;
    }
}

fn age(table: &Table, as_of: Stamp) -> usize {
    (table.now() - as_of) as usize
}

struct Descent<'a, 'q> {
    tree: &'a Tree,
    seeker: &'a Seeker<'q>,
    as_of: Stamp,
    in_vain: usize,
    budget: usize,
}

impl Descent<'_, '_> {
    /// Opens a shelf's boxes, most promising first. Returns false if the budget ran out.
    fn visit(&mut self, tier: usize, at: usize, sink: &mut impl Sink) -> bool {
        let (seeker, shelf) = (self.seeker, &self.tree.tiers[tier].shelves[at]);
        let mut bounds = [0; LANES];
        let floor = seeker.floor(sink.bar(), NodeId(0));
        let mut open = shelf
            .boxes
            .bound(seeker.level, &seeker.probe, floor, &mut bounds);
        let promise = |&lane: &usize| NodeScore::new(bounds[lane], shelf.boxes.first_node(lane));
        while let Some(lane) = lanes_of(open).max_by_key(promise) {
            if bounds[lane] < seeker.floor(sink.bar(), shelf.boxes.first_node(lane)) {
                break;
            }
            let child = shelf.children[lane] as usize;
            if tier == 0 {
                self.in_vain +=
                    seeker.scan_listed(&self.tree.leaves, child, Mask::MAX, Some(self.as_of), sink);
            }
            if self.in_vain > self.budget || (tier > 0 && !self.visit(tier - 1, child, sink)) {
                return false;
            }
            open &= !(1 << lane);
            open &= seeker
                .level
                .at_least(&bounds, seeker.floor(sink.bar(), NodeId(0)));
        }
        true
    }
}
