//! Places many copies of a group that has limits or spreads, scoring all the nodes only once.
//!
//! One placement changes the standing of a whole rack. So one tournament finds the best node of
//! each cell of a [`Partition`], and another the best cell. A change rescores its node, and the
//! cells that share a value with it.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::partition::{Partition, Partitions};
use super::tournament::Tournament;
use super::{Choice, Terms};
use crate::model::{JobId, LaneId, NodeId};
use crate::score::{Key, Merit, NO_SCORE, PREFERRED};
use crate::search::{Query, Search};
use crate::state::{Cursor, State, When};

/// A run's memory is a few bytes per node.
const MAX_RUNS: usize = 16;
/// So many nodes can be scored in bulk for the effort of judging one.
const BULK: usize = 32;
/// The effort of bringing a run up to date with one other placement.
const UPKEEP: usize = 4;
/// The least that a run saves on a copy that is counted by a property.
const SAVING_BY_PROPERTY: usize = 4;
/// How many copies ahead the effort of the last is taken to hold.
const FORESIGHT: usize = 16;

type Group = (JobId, LaneId);

/// The runs of one round.
#[derive(Default)]
pub struct Runs {
    recent: Vec<Run>,
    efforts: FxHashMap<Group, Effort>,
    partitions: Partitions,
}

/// What a run would have saved a group that has none, and would save it from here on.
#[derive(Default)]
pub struct Effort {
    wasted: usize,
    foreseen: usize,
    last_copy: Option<u64>,
}

pub enum Route<'a> {
    Run(&'a mut Run),
    Search(Option<&'a mut Effort>),
}

impl Effort {
    /// Notes a search that found a node. A group that is blocked has no use for a run.
    pub fn note(&mut self, state: &State, terms: &Terms, effort: usize) {
        let copy = state.facts().allocations.next_id().0;
        let Some(last) = self.last_copy.replace(copy) else { return };
        let upkeep = UPKEEP * copy.saturating_sub(last + 1) as usize;
        let least = if terms.values() > 0 { SAVING_BY_PROPERTY.saturating_sub(upkeep) } else { 0 };
        let (saving, copies) = (effort.saturating_sub(upkeep), terms.copies_to_come() as usize);
        self.wasted += saving;
        self.foreseen = (saving * copies.min(FORESIGHT)).max(least * copies);
    }
}

impl Runs {
    /// A group gets a run once judging nodes one by one would soon cost what scoring all does.
    pub fn route(&mut self, state: &State, group: Group, terms: &Terms) -> Route<'_> {
        if let Some(at) = self.recent.iter().position(|run| run.group == group) {
            return Route::Run(&mut self.recent[at]);
        }
        if terms.copies_to_come() <= 1 {
            return Route::Search(None);
        }
        let effort = self.efforts.entry(group).or_default();
        if effort.wasted + effort.foreseen <= state.facts().nodes.len() / BULK + terms.values() {
            return Route::Search(Some(effort));
        }
        // Groups that took runs from each other would spend all their time setting them up.
        self.recent.retain(|run| run.is_in_use(state));
        if self.recent.len() == MAX_RUNS {
            return Route::Search(None);
        }
        *effort = Effort::default();
        self.recent.insert(0, Run::new(group, self.partitions.for_terms(state, terms)));
        Route::Run(&mut self.recent[0])
    }

    pub fn forget(&mut self) {
        self.recent.clear();
        self.efforts = FxHashMap::default();
    }
}

pub struct Run {
    group: Group,
    partition: Arc<Partition>,
    /// By node, with the terms that are counted by node.
    scores: Vec<i32>,
    heats: Tournament<Key>,
    cells: Tournament<Merit>,
    cursor: Cursor,
}

impl Run {
    fn new(group: Group, partition: Arc<Partition>) -> Self {
        let heats = Tournament::new([].into_iter(), Key::NONE);
        let cells = Tournament::new([].into_iter(), Merit::NONE);
        Self { group, partition, scores: Vec::new(), heats, cells, cursor: Cursor::default() }
    }

    fn is_in_use(&self, state: &State) -> bool {
        let (job, lane) = self.group;
        let has_seats = state.roster(job, lane).settled < state.job(job).wanted(lane);
        has_seats && self.cells.winner().node().is_some()
    }

    pub fn best(
        &mut self,
        query: Query,
        terms: &Terms,
        prefer: &[NodeId],
        search: &mut Search,
    ) -> Option<Choice> {
        let Query { state, demand, eligible } = query;
        let score_of = |node| {
            let preferred = if prefer.binary_search(&node).is_ok() { PREFERRED } else { 0 };
            let extra = terms.part(node, false)? as i32;
            Some(query.rough_score(node)? + preferred + extra)
        };
        match state.tallies().changed_nodes.follow(&mut self.cursor) {
            Some(changed) if changed.len() <= self.scores.len() / 64 + 4 => {
                changed.iter().for_each(|&node| self.update(node, score_of(node), terms));
            }
            _ => {
                self.scores = search.all_scores(query);
                let by_node = terms.each.iter().filter(|term| term.column.is_none());
                let crowded = by_node.flat_map(|term| term.census.counts.keys());
                for node in crowded.map(|&id| NodeId(id)).chain(prefer.iter().copied()) {
                    self.scores[node.index()] = score_of(node).unwrap_or(NO_SCORE);
                }
                let winners = self.partition.heats().map(|heat| self.winner_of(heat));
                self.heats = Tournament::new(winners, Key::NONE);
                self.judge_cells(terms);
            }
        }
        loop {
            let node = self.cells.winner().node()?;
            match state.grant_given_room(node, demand, eligible.mask(node), When::Now) {
                Some(grant) => return Some(Choice { node, grant, after: Vec::new() }),
                None => self.update(node, None, terms),
            }
        }
    }

    fn update(&mut self, node: NodeId, score: Option<i32>, terms: &Terms) {
        let (heat, cell) = self.partition.place_of(node);
        self.scores[node.index()] = score.unwrap_or(NO_SCORE);
        self.heats.set(heat, self.winner_of(heat));
        if terms.each.iter().any(|term| term.pools_values()) {
            return self.judge_cells(terms);
        }
        self.cells.set(cell, self.merit(cell, terms));
        let counted = terms.each.iter().filter_map(|term| term.column).enumerate();
        for (column, value) in counted.filter_map(|(at, column)| Some((at, column.of(node)?))) {
            for other in self.partition.cells_with(column, value).filter(|&other| other != cell) {
                self.cells.set(other, self.merit(other, terms));
            }
        }
    }

    fn judge_cells(&mut self, terms: &Terms) {
        let merits = (0..self.partition.cells.len()).map(|cell| self.merit(cell, terms));
        self.cells = Tournament::new(merits, Merit::NONE);
    }

    fn winner_of(&self, heat: usize) -> Key {
        let members = self.partition.members(heat).iter();
        members.map(|&node| Key::new(self.scores[node.index()], node)).fold(Key::NONE, Key::max)
    }

    fn merit(&self, cell: usize, terms: &Terms) -> Merit {
        let key = self.heats.winner_of(self.partition.cells[cell].clone());
        let extra = (key.score() != NO_SCORE).then(|| terms.part(key.node(), true)).flatten();
        extra.map_or(Merit::NONE, |extra| key.plus(extra))
    }
}
