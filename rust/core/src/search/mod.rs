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

use crate::filter::Eligible;
use crate::model::{CPU, Demand, MEMORY, NodeId};
use crate::score::{Fit, Key, Merit, scale_of};
use crate::state::{Grant, Room, State, When};
use atlas::Atlas;
pub use kernel::Level;
use seeker::{Seeker, Sink};
use shortlist::Shortlists;
use table::Table;

/// How to search. No setting here changes a result.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    pub level: Level,
    pub indexes: bool,
}

impl Default for Tuning {
    fn default() -> Self {
        Self { level: Level::best(), indexes: true }
    }
}

/// Up to this many nodes, a scan is quicker than any index.
const SMALL_CLUSTER: usize = 96;

#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub state: &'a State,
    pub demand: &'a Demand,
    pub eligible: &'a Eligible,
}

impl Query<'_> {
    pub fn fit(&self) -> Fit {
        Fit::new(self.state.facts().config.strategy)
    }

    /// What the demand would get on one node, if it passes the filter and fits.
    pub fn grant(&self, node: NodeId, room: Room) -> Option<Grant> {
        let passes = self.eligible.contains(node);
        passes.then(|| self.state.grant(node, self.demand, self.eligible.mask(node), room))?
    }

    /// One node's key, from the state alone. Every route must agree with this.
    pub fn key(&self, node: NodeId, room: Room) -> Option<Key> {
        self.grant(node, room)?;
        Some(Key::new(self.score(node, room), node))
    }

    /// As [`Search::all_scores`], for one node.
    pub fn rough_score(&self, node: NodeId) -> Option<i32> {
        let has_room = || self.state.load(node).has_room(&self.demand.ask, Room::NOW);
        (self.eligible.contains(node) && has_room()).then(|| self.score(node, Room::NOW))
    }

    fn score(&self, node: NodeId, room: Room) -> i32 {
        let load = self.state.load(node);
        let left = |resource| {
            let left = table::narrow(load.room(resource, room)) - self.demand.ask.get(resource);
            (left, scale_of(load.line(resource).usable))
        };
        self.fit().score(left(CPU), left(MEMORY)) + self.eligible.bonus(node)
    }
}

/// The best node so far, judged by its key plus terms that only the caller knows.
pub struct Best<F> {
    /// What to add to a node's key; `None` rules the node out.
    extra: F,
    /// No node's extra is above this.
    ceiling: i64,
    merit: Merit,
    bar: Key,
    /// The work done, where judging one node counts 1.
    pub effort: usize,
}

impl<F: Fn(NodeId) -> Option<i64>> Best<F> {
    pub fn new(extra: F, ceiling: i64) -> Self {
        Self { extra, ceiling, merit: Merit::NONE, bar: Key::NONE, effort: 0 }
    }

    /// Judges a node that fits, with a `bonus` that the ceiling need not allow for.
    pub fn judge(&mut self, key: Key, bonus: i64) {
        self.effort += 1;
        if let Some(extra) = (self.extra)(key.node()) {
            self.merit = self.merit.max(key.plus(extra + bonus));
            self.bar = self.merit.bar(self.ceiling);
        }
    }

    pub fn node(&self) -> Option<NodeId> {
        self.merit.node()
    }
}

impl<F: Fn(NodeId) -> Option<i64>> Sink for Best<F> {
    fn bar(&self) -> Key {
        self.bar
    }

    fn offer(&mut self, key: Key) {
        self.judge(key, 0);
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
    pub fn find(
        &mut self,
        query: Query,
        repeats: usize,
        best: &mut Best<impl Fn(NodeId) -> Option<i64>>,
    ) {
        self.sync(query.state);
        let seeker = Seeker::new(query, &self.table, self.tuning.level);
        if !self.tuning.indexes || self.table.len() <= SMALL_CLUSTER {
            seeker.scan(best);
        } else if !self.shortlists.find(&seeker, &mut self.atlas, repeats, best) {
            best.effort += self.table.blocks.len() / 2;
            self.atlas.explore(&seeker, best);
        }
    }

    /// Every node's score, or [`NO_SCORE`]. Ports and single devices are not checked.
    ///
    /// [`NO_SCORE`]: crate::score::NO_SCORE
    pub fn all_scores(&mut self, query: Query) -> Vec<i32> {
        self.sync(query.state);
        Seeker::new(query, &self.table, self.tuning.level).all_scores()
    }
}
