//! Finds the best of all nodes for a demand, usually without looking at most of them.
//!
//! A [`table`] holds each node's room as columns, and a log of the rows that changed. Three
//! routes lead through it to the same answer:
//!
//! - a vector scan of every row;
//! - for a demand that repeats, a [`shortlist`] of its best nodes, kept fresh from the log;
//! - for one that does not, an [`atlas`] of the nodes sorted by their room, and the log since.

mod atlas;
mod boxes;
mod kernel;
mod seeker;
mod shortlist;
mod table;
mod tree;

use crate::model::NodeId;
use crate::rules::{NodeScore, NodeScorer, Query, TotalScore};
use crate::state::{State, When};
use atlas::Atlas;
pub use kernel::SimdLevel;
use seeker::{Seeker, Sink};
use shortlist::Shortlists;
use table::Table;

/// How to search. No setting here changes a result.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub level: SimdLevel,
    pub indexes: bool,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            level: SimdLevel::best(),
            indexes: true,
        }
    }
}

/// Up to this many nodes, a scan is quicker than any index.
const SMALL_CLUSTER: usize = 96;

/// The best node so far, by its total score.
pub struct Best<'a> {
    scorer: NodeScorer<'a>,
    max_terms: i64,
    total: TotalScore,
    threshold: NodeScore,
    /// The work done, where considering one node counts 1.
    pub effort: usize,
}

impl<'a> Best<'a> {
    /// The preferred nodes must be considered before a search, which would pass over them.
    pub fn new(scorer: NodeScorer<'a>) -> Self {
        Self {
            scorer,
            max_terms: scorer.max_terms_unless_preferred(),
            total: TotalScore::LOWEST,
            threshold: NodeScore::LOWEST,
            effort: 0,
        }
    }

    /// For a node that fits.
    pub fn consider(&mut self, score: NodeScore) {
        self.effort += 1;
        if let Some(terms) = self.scorer.terms(score.node()) {
            self.total = self.total.max(score.plus(terms));
            self.threshold = self.total.threshold(self.max_terms);
        }
    }

    pub fn node(&self) -> Option<NodeId> {
        self.total.node()
    }
}

impl Sink for Best<'_> {
    fn bar(&self) -> NodeScore {
        self.threshold
    }

    fn offer(&mut self, score: NodeScore) {
        self.consider(score);
    }

    fn restart(&mut self) {}
}

/// A table of one kind of room, and the indexes over it.
pub struct Search {
    tuning: Tuning,
    table: Table,
    shortlists: Shortlists,
    atlas: Atlas,
}

impl Search {
    pub fn new(when: When, tuning: Tuning) -> Self {
        Self {
            tuning,
            table: Table::new(when),
            shortlists: Shortlists::default(),
            atlas: Atlas::default(),
        }
    }

    /// Catches up with the state. Searching does this too.
    pub fn sync(&mut self, state: &State) {
        if !self.table.catch_up(state) {
            (self.shortlists, self.atlas) = Default::default();
        }
    }

    /// Offers `best` every fitting node that could win. It will be asked `repeats` more times.
    pub fn find(&mut self, query: Query, repeats: usize, best: &mut Best) {
        self.sync(query.state);
        let seeker = Seeker::new(query, &self.table, self.tuning.level);
        if !self.tuning.indexes || self.table.len() <= SMALL_CLUSTER {
            seeker.scan(best);
        } else if !self
            .shortlists
            .find(&seeker, &mut self.atlas, repeats, best)
        {
            best.effort += self.table.blocks.len() / 2;
            self.atlas.explore(&seeker, best);
        }
    }

    /// Every node's score, or [`NO_SCORE`]. Ports and single devices are not checked.
    ///
    /// [`NO_SCORE`]: crate::rules::NO_SCORE
    pub fn all_scores(&mut self, query: Query) -> Vec<i32> {
        self.sync(query.state);
        Seeker::new(query, &self.table, self.tuning.level).all_scores()
    }
}
