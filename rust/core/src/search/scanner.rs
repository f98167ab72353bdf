//! Scans nodes for one demand: scores a block at a time, then checks the few nodes that could win.

use std::borrow::Cow;

use smallvec::SmallVec;

use super::block::{Block, BlockList, LANES, Lanes, Mask, lanes_of};
use super::bounding_box::BoundingBoxes;
use super::kernel::{AlignedAsk, RoomScorer, ScoredAsk, SimdLevel};
use super::room_table::{LogSeq, RoomTable};
use crate::model::{CPU, MEMORY, NodeId};
use crate::rules::{Alignment, NO_SCORE, NodeScore, Query, UNFIT};

/// Up to this many log entries are scored one by one. Between two placements there is often just
/// one, which is not worth a whole block.
const MAX_SCALAR_ENTRIES: usize = 2;

/// Receives the fitting nodes that a search finds, and tells the search which it may prune.
pub trait NodeSink {
    /// Only nodes that score above this are offered.
    fn threshold(&self) -> NodeScore;
    fn offer(&mut self, score: NodeScore);
    /// The search is about to begin again, so nodes may be offered a second time.
    fn restart(&mut self);
}

/// An amount of a resource other than CPU and memory, and the nodes' room in that resource.
#[derive(Clone, Copy)]
struct UnscoredAmount<'a> {
    amount: i32,
    column: &'a [Lanes<i32>],
}

#[derive(Clone)]
pub struct Scanner<'a> {
    pub query: Query<'a>,
    pub table: &'a RoomTable,
    pub simd: SimdLevel,
    ask: ScoredAsk,
    /// If present, it scores in place of `ask`.
    aligned: Option<AlignedAsk>,
    unscored: SmallVec<[UnscoredAmount<'a>; 4]>,
    /// Whether the ask needs a resource that no node has.
    fits_nowhere: bool,
    max_affinity: i32,
}

impl<'a> Scanner<'a> {
    #[inline]
    pub fn new(query: Query<'a>, table: &'a RoomTable, simd: SimdLevel) -> Self {
        let mut ask = ScoredAsk {
            cpu: 0,
            memory: 0,
            scorer: query.fit_scorer(),
        };
        let mut unscored = SmallVec::new();
        let mut fits_nowhere = false;
        for (resource, amount) in query.demand.ask.iter() {
            match resource {
                CPU => ask.cpu = amount,
                MEMORY => ask.memory = amount,
                _ => match table.column(resource) {
                    Some(column) => unscored.push(UnscoredAmount { amount, column }),
                    None => fits_nowhere = true,
                },
            }
        }
        Self {
            query,
            table,
            simd,
            ask,
            aligned: query.alignment().map(|alignment| AlignedAsk {
                cpu: ask.cpu,
                memory: ask.memory,
                alignment,
            }),
            unscored,
            fits_nowhere,
            max_affinity: query.eligible.max_affinity,
        }
    }

    /// For nodes that are known to have no more.
    #[inline]
    pub fn up_to_affinity(&self, max_affinity: i32) -> Cow<'_, Self> {
        if max_affinity >= self.max_affinity {
            return Cow::Borrowed(self);
        }
        Cow::Owned(Self {
            max_affinity,
            ..self.clone()
        })
    }

    #[inline]
    pub fn alignment(&self) -> Option<Alignment> {
        self.aligned.as_ref().map(|ask| ask.alignment)
    }

    /// See [`BoundingBoxes::upper_bounds`].
    #[inline]
    pub fn upper_bounds(&self, boxes: &BoundingBoxes, min_fit: i32, out: &mut Lanes<i32>) -> Mask {
        match &self.aligned {
            Some(ask) => boxes.aligned_bounds(self.simd, ask, min_fit, out),
            None => boxes.upper_bounds(self.simd, &self.ask, min_fit, out),
        }
    }

    #[inline]
    fn score_block(&self, block: &Block, min_fit: i32, fits: &mut Lanes<i32>) -> Mask {
        match &self.aligned {
            Some(ask) => self.simd.score_block(block, ask, min_fit, fits),
            None => self.simd.score_block(block, &self.ask, min_fit, fits),
        }
    }

    /// The least fit score with which any node could beat `threshold`.
    pub fn min_fit(&self, threshold: NodeScore) -> i32 {
        self.min_fit_from(NodeId(0), threshold)
    }

    /// The same for the nodes from `first` on, which lose a tie against any earlier node.
    pub fn min_fit_from(&self, first: NodeId, threshold: NodeScore) -> i32 {
        let loses_ties = first >= threshold.node();
        threshold
            .score()
            .saturating_sub(self.max_affinity)
            .saturating_add(loses_ties.into())
            .max(0)
    }

    /// The full scan: every node, in order.
    pub fn scan(&self, sink: &mut impl NodeSink) {
        let mut fits = [0; LANES];
        for block in 0..self.table.blocks.len() {
            let min_fit = self.min_fit_from(NodeId::at(block * LANES), sink.threshold());
            for lane in lanes_of(self.filter_block(block, min_fit, &mut fits)) {
                let score = self.node_score(NodeId::at(block * LANES + lane), fits[lane]);
                if score > sink.threshold() && self.fits_given_amounts(score.node()) {
                    sink.offer(score);
                }
            }
        }
    }

    pub fn all_scores(&self) -> Vec<i32> {
        let mut blocks = vec![[0; LANES]; self.table.blocks.len()];
        for (block, scores) in blocks.iter_mut().enumerate() {
            let fitting = self.filter_block(block, 0, scores);
            let first = NodeId::at(block * LANES);
            self.query.eligible.add_affinities(first, scores);
            for lane in lanes_of(!fitting) {
                scores[lane] = NO_SCORE;
            }
        }
        blocks.into_flattened()
    }

    /// Scans the nodes that have changed since `then`. The log must reach back that far.
    pub fn scan_log(&self, then: LogSeq, sink: &mut impl NodeSink) {
        let start = self.table.log_offset(then).expect("the caller checked");
        let log = &self.table.log;
        if log.nodes.len() - start <= MAX_SCALAR_ENTRIES {
            for (entry, &node) in log.nodes.iter().enumerate().skip(start) {
                let room = log.blocks[entry / LANES].get(entry % LANES);
                let fit =
                    (self.aligned.as_ref()).map_or_else(|| self.ask.fit(room), |ask| ask.fit(room));
                if fit == UNFIT {
                    continue;
                }
                let score = self.node_score(node, fit);
                if score > sink.threshold() && self.fits_given_cpu_and_memory(node) {
                    sink.offer(score);
                }
            }
            return;
        }
        let mut lanes = Mask::MAX << (start % LANES);
        for block in start / LANES..log.blocks.len() {
            self.scan_list_block(log, block, lanes, None, sink);
            lanes = Mask::MAX;
        }
    }

    /// Scans some lanes of one block of a list. If the list is a copy that was made `as_of` some
    /// moment, the nodes that have changed since are skipped.
    ///
    /// Returns the number of false positives: nodes that scored well enough but were not offered.
    #[inline]
    pub fn scan_list_block(
        &self,
        list: &BlockList,
        block: usize,
        lanes: Mask,
        as_of: Option<LogSeq>,
        sink: &mut impl NodeSink,
    ) -> usize {
        let mut fits = [0; LANES];
        let min_fit = self.min_fit(sink.threshold());
        let rooms = &list.blocks[block];
        let candidates = lanes & self.score_block(rooms, min_fit, &mut fits);
        let mut false_positives = 0;
        for lane in lanes_of(candidates) {
            let node = list.nodes[block * LANES + lane];
            let score = self.node_score(node, fits[lane]);
            if score <= sink.threshold() {
                continue;
            }
            let is_stale = as_of.is_some_and(|then| self.table.has_changed_since(node, then));
            if !is_stale && self.fits_given_cpu_and_memory(node) {
                sink.offer(score);
            } else {
                false_positives += 1;
            }
        }
        false_positives
    }

    /// The lanes of one of the table's blocks that are eligible, have room, and reach `min_fit`.
    fn filter_block(&self, block: usize, min_fit: i32, fits: &mut Lanes<i32>) -> Mask {
        let mut lanes = self.eligible_lanes(block);
        if lanes == 0 || self.fits_nowhere {
            return 0;
        }
        let rooms = &self.table.blocks[block];
        lanes &= self.score_block(rooms, min_fit, fits);
        for UnscoredAmount { amount, column } in &self.unscored {
            if lanes != 0 {
                lanes &= self.simd.at_least(&column[block], *amount);
            }
        }
        lanes
    }

    #[inline]
    fn eligible_lanes(&self, block: usize) -> Mask {
        const BLOCKS_PER_WORD: usize = usize::BITS as usize / LANES;
        let words = self.query.eligible.nodes.as_slice();
        let word = words.get(block / BLOCKS_PER_WORD).copied().unwrap_or(0);
        (word >> (block % BLOCKS_PER_WORD * LANES)) as Mask
    }

    fn node_score(&self, node: NodeId, fit: i32) -> NodeScore {
        NodeScore::new(fit + self.query.eligible.affinity(node), node)
    }

    /// Whether the demand fits a node that is known to have the CPU and memory.
    fn fits_given_cpu_and_memory(&self, node: NodeId) -> bool {
        let block = node.index() / LANES;
        let lane = node.index() % LANES;
        let has_room = |asked: &UnscoredAmount| asked.column[block][lane] >= asked.amount;
        !self.fits_nowhere
            && self.query.eligible.contains(node)
            && self.unscored.iter().all(has_room)
            && self.fits_given_amounts(node)
    }

    /// Whether the demand fits an eligible node that is known to have every amount.
    fn fits_given_amounts(&self, node: NodeId) -> bool {
        self.query.fits_given_amounts(node, self.table.view.when)
    }
}
