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
/// The least that a search costs a copy that is counted by a property. It is charged in advance.
const EFFORT_BY_PROPERTY: usize = 4;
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

/// What searching has cost a group that has no run, and what it is expected to cost a copy.
pub struct Effort {
    spent: usize,
    each: usize,
}

pub enum Route<'a> {
    Run(&'a mut Run),
    Search(Option<&'a mut Effort>),
}

impl Effort {
    pub fn note(&mut self, effort: usize) {
        (self.spent, self.each) = (self.spent + effort, effort);
    }
}

impl Runs {
    /// A group gets a run once judging nodes one by one would soon cost what scoring all does.
    pub fn route(&mut self, state: &State, group: Group, terms: &Terms) -> Route<'_> {
        if let Some(at) = self.recent.iter().position(|run| run.group == group) {
            return Route::Run(&mut self.recent[at]);
        }
        let copies = terms.copies_to_come() as usize;
        if copies <= 1 {
            return Route::Search(None);
        }
        let effort = self.efforts.entry(group).or_insert_with(|| {
            let by_property = terms.each.iter().any(|term| term.column.is_some());
            Effort { spent: if by_property { EFFORT_BY_PROPERTY * copies } else { 0 }, each: 0 }
        });
        if effort.spent + effort.each * copies.min(FORESIGHT) <= state.facts().nodes.len() / BULK {
            return Route::Search(Some(effort));
        }
        // If it loses this run to other groups it must earn the next, or they would all thrash.
        *effort = Effort { spent: 0, each: 0 };
        self.recent.truncate(MAX_RUNS - 1);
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
