//! One demand's pass over rows: scores them by the block, and checks the few that stand out.

use smallvec::SmallVec;

use super::kernel::{LANES, Lanes, Mask, Probe, SimdLevel, lanes_of};
use super::table::{Listing, Stamp, Table};
use crate::model::{CPU, MEMORY, NodeId};
use crate::rules::Query;
use crate::rules::{NO_SCORE, NodeScore, UNFIT};

const FEW_ROWS: usize = 2;

/// Takes nodes that fit, and says which are no longer of interest.
pub trait Sink {
    /// Only higher keys are offered.
    fn bar(&self) -> NodeScore;
    fn offer(&mut self, key: NodeScore);
    /// The search is about to begin again, so nodes may be offered a second time.
    fn restart(&mut self);
}

type Column<'a> = &'a [Lanes<i32>];

pub struct Seeker<'a> {
    pub query: Query<'a>,
    pub table: &'a Table,
    pub level: SimdLevel,
    pub probe: Probe,
    /// The unscored columns that the ask needs, with its amounts.
    others: SmallVec<[(Column<'a>, i32); 4]>,
    /// Whether the ask needs something that no node has.
    hopeless: bool,
}

impl<'a> Seeker<'a> {
    #[inline]
    pub fn new(query: Query<'a>, table: &'a Table, level: SimdLevel) -> Self {
        let (mut probe, mut others) = (
            Probe {
                cpu: 0,
                memory: 0,
                fit: query.fit_scorer(),
            },
            SmallVec::new(),
        );
        let mut hopeless = false;
        for (resource, amount) in query.demand.ask.iter() {
            match resource {
                CPU => probe.cpu = amount,
                MEMORY => probe.memory = amount,
                _ => match table.column(resource) {
                    Some(column) => others.push((column, amount)),
                    None => hopeless = true,
                },
            }
        }
        Self {
            query,
            table,
            level,
            probe,
            others,
            hopeless,
        }
    }

    /// The least fit with which a node from `first` on could pass `bar`.
    pub fn floor(&self, bar: NodeScore, first: NodeId) -> i32 {
        let score = bar.score().saturating_sub(self.query.eligible.max_affinity);
        score.saturating_add((first >= bar.node()).into()).max(0)
    }

    /// The plain route: every row, in order.
    pub fn scan(&self, sink: &mut impl Sink) {
        let mut scores = [0; LANES];
        for at in 0..self.table.blocks.len() {
            let floor = self.floor(sink.bar(), NodeId::at(at * LANES));
            for lane in lanes_of(self.sift(at, floor, &mut scores)) {
                let key = self.key(NodeId::at(at * LANES + lane), scores[lane]);
                if key > sink.bar() && self.passes_details(key.node()) {
                    sink.offer(key);
                }
            }
        }
    }

    pub fn all_scores(&self) -> Vec<i32> {
        let mut blocks = vec![[0; LANES]; self.table.blocks.len()];
        for (at, scores) in blocks.iter_mut().enumerate() {
            let fitting = self.sift(at, 0, scores);
            self.query
                .eligible
                .add_affinities(NodeId::at(at * LANES), scores);
            lanes_of(!fitting).for_each(|lane| scores[lane] = NO_SCORE);
        }
        blocks.into_flattened()
    }

    /// The rows that have changed since `then`, which the log must reach back to.
    pub fn scan_log(&self, then: Stamp, sink: &mut impl Sink) {
        let from = self.table.log_offset(then).expect("the caller checked");
        let log = &self.table.log;
        // Between two placements there is often just one, which is not worth a whole block.
        if log.nodes.len() - from <= FEW_ROWS {
            for (at, &node) in log.nodes.iter().enumerate().skip(from) {
                let fit = self.probe.score(log.blocks[at / LANES].row(at % LANES));
                if fit != UNFIT && self.key(node, fit) > sink.bar() && self.passes(node) {
                    sink.offer(self.key(node, fit));
                }
            }
            return;
        }
        let mut lanes = Mask::MAX << (from % LANES);
        for at in from / LANES..log.blocks.len() {
            self.scan_listed(log, at, lanes, None, sink);
            lanes = Mask::MAX;
        }
    }

    /// One block of a listing that is current, or was `as_of` then.
    ///
    /// Returns how many rows stood out in vain.
    #[inline]
    pub fn scan_listed(
        &self,
        listing: &Listing,
        at: usize,
        lanes: Mask,
        as_of: Option<Stamp>,
        sink: &mut impl Sink,
    ) -> usize {
        let (mut scores, mut in_vain) = ([0; LANES], 0);
        let floor = self.floor(sink.bar(), NodeId(0));
        for lane in lanes_of(
            lanes
                & self
                    .level
                    .score(&listing.blocks[at], &self.probe, floor, &mut scores),
        ) {
            let key = self.key(listing.nodes[at * LANES + lane], scores[lane]);
            if key <= sink.bar() {
                continue;
            }
            let is_stale = as_of.is_some_and(|then| self.table.changed_since(key.node(), then));
            if !is_stale && self.passes(key.node()) {
                sink.offer(key);
            } else {
                in_vain += 1;
            }
        }
        in_vain
    }

    /// The lanes of one of the table's blocks that are eligible, fit, and reach `floor`.
    fn sift(&self, at: usize, floor: i32, scores: &mut Lanes<i32>) -> Mask {
        let per_word = usize::BITS as usize / LANES;
        let word = self
            .query
            .eligible
            .nodes
            .as_slice()
            .get(at / per_word)
            .copied()
            .unwrap_or(0);
        let mut lanes = (word >> (at % per_word * LANES)) as Mask;
        if lanes == 0 || self.hopeless {
            return 0;
        }
        lanes &= self
            .level
            .score(&self.table.blocks[at], &self.probe, floor, scores);
        for (column, amount) in &self.others {
            if lanes != 0 {
                lanes &= self.level.at_least(&column[at], *amount);
            }
        }
        lanes
    }

    fn key(&self, node: NodeId, fit: i32) -> NodeScore {
        NodeScore::new(fit + self.query.eligible.affinity(node), node)
    }

    /// All that a listing's rows leave unsaid.
    fn passes(&self, node: NodeId) -> bool {
        let (at, lane) = (node.index() / LANES, node.index() % LANES);
        !self.hopeless
            && self.query.eligible.contains(node)
            && self
                .others
                .iter()
                .all(|(column, amount)| column[at][lane] >= *amount)
            && self.passes_details(node)
    }

    /// All that the columns leave unsaid.
    fn passes_details(&self, node: NodeId) -> bool {
        self.query.fits_given_amounts(node, self.table.room.when)
    }
}
