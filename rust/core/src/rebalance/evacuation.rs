//! One attempt to empty nodes: the most promising together, largest work first, and then one by one.
//!
//! Work that has left an emptied node can be moved again at no cost, so later steps mend earlier ones.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::make_room::{NODES_COMPARED, Reach};
use super::relaxation::Ranking;
use super::trial::{ShapeKey, Trial};
use crate::model::{AllocationId, NodeId, Result};

/// Once room for a shape could not be made on so many nodes in a row, it is no longer tried.
const MAX_FAILURES: usize = 48;
/// The nodes that lack least are found several at a time.
const NODES_PER_RANKING: usize = 32;
const MAX_DISPLACED: usize = 8;

pub struct Evacuation<'t, 'a, 'p> {
    trial: &'t mut Trial<'a, 'p>,
    settings: Settings,
    may_make_room: bool,
    /// How many nodes it has closed and not opened again.
    emptied: usize,
    searches: FxHashMap<ShapeKey, RoomSearch>,
}

#[derive(Clone, Copy)]
pub struct Settings {
    /// It moves no other work aside until the nodes that need none of that are empty.
    pub is_thrifty: bool,
    /// As in [`Reach`].
    pub levels: usize,
    /// It stops once so many nodes are empty.
    pub enough: usize,
    /// Above this, no more room is made.
    pub max_effort: u64,
}

/// How making room for one shape has gone.
#[derive(Default)]
struct RoomSearch {
    /// The most promising is last.
    untried: Vec<NodeId>,
    tried_in_vain: FxHashSet<NodeId>,
    /// On so many nodes in a row.
    failures: usize,
}

impl<'t, 'a, 'p> Evacuation<'t, 'a, 'p> {
    pub fn new(trial: &'t mut Trial<'a, 'p>, settings: Settings) -> Self {
        Self {
            trial,
            settings,
            may_make_room: !settings.is_thrifty,
            emptied: 0,
            searches: FxHashMap::default(),
        }
    }

    /// Leaves the nodes that it has emptied closed.
    pub fn run(&mut self, ranking: &Ranking) -> Result<()> {
        self.empty_together(&ranking.nodes[..ranking.together.min(self.settings.enough)])?;
        if !self.may_make_room {
            self.empty_one_by_one(&ranking.nodes)?;
            self.may_make_room = true;
        }
        self.cancel_needless_moves();
        self.empty_one_by_one(&ranking.nodes)?;
        while self.emptied < self.settings.enough
            && self.has_effort_left()
            && self.trial.moves_left() > 0
        {
            let (start, before) = (self.trial.mark(), self.emptied);
            // Most of the moves that are left must be for the nodes that this lets it empty.
            if self.trial.mend_stranded_room(self.trial.moves_left() / 8)? {
                self.searches.clear();
                self.empty_one_by_one(&ranking.nodes)?;
            }
            if self.emptied == before {
                self.trial.undo_to(start);
                break;
            }
        }
        self.cancel_needless_moves();
        Ok(())
    }

    fn has_effort_left(&self) -> bool {
        self.trial.effort < self.settings.max_effort
    }

    fn empty_one_by_one(&mut self, nodes: &[NodeId]) -> Result<()> {
        for &node in nodes {
            if self.emptied < self.settings.enough
                && !self.trial.room.is_closed(node)
                && self.trial.may_empty(node)
            {
                self.empty_alone(node)?;
            }
        }
        Ok(())
    }

    /// A node whose work does not all find a place takes it back, and is open again.
    fn empty_together(&mut self, nodes: &[NodeId]) -> Result<()> {
        let mut work_by_node = FxHashMap::default();
        let mut owed = 0;
        for &node in nodes {
            let ids: Vec<_> = self.trial.work_on(node).map(|it| it.id).collect();
            if owed + ids.len() <= self.trial.max_moves {
                owed += ids.len();
                work_by_node.insert(node, ids);
                self.set_closed(node, true);
            }
        }
        for id in self.largest_first(work_by_node.values().flatten().copied().collect()) {
            let node = self.trial.state.allocation(id).node;
            if !self.trial.room.is_closed(node) {
                continue;
            }
            if self.move_off(id, owed - 1)? {
                owed -= 1;
                continue;
            }
            for &other in &work_by_node[&node] {
                owed -= usize::from(self.trial.source_of(other).is_none());
                self.trial.cancel(other);
            }
            self.set_closed(node, false);
        }
        Ok(())
    }

    /// Or changes nothing.
    fn empty_alone(&mut self, node: NodeId) -> Result<()> {
        let ids: Vec<_> = self.trial.work_on(node).map(|it| it.id).collect();
        let is_unmoved = |trial: &Trial, id| usize::from(trial.source_of(id).is_none());
        let mut owed: usize = ids.iter().map(|&id| is_unmoved(self.trial, id)).sum();
        if owed > self.trial.moves_left() {
            return Ok(());
        }
        for &id in &ids {
            if self.has_given_up_on(id) && self.trial.tightest_target(id)?.is_none() {
                return Ok(());
            }
        }
        let start = self.trial.mark();
        self.set_closed(node, true);
        for id in self.largest_first(ids) {
            owed -= is_unmoved(self.trial, id);
            if !self.move_off(id, owed)? {
                self.trial.undo_to(start);
                self.set_closed(node, false);
                break;
            }
        }
        Ok(())
    }

    /// `owed` further moves must be left for other work.
    fn move_off(&mut self, id: AllocationId, owed: usize) -> Result<bool> {
        if self.trial.move_to_tightest(id)? {
            return Ok(true);
        } else if !self.may_make_room {
            return Ok(false);
        }
        let shape = self.trial.shape_of(id).expect("it may be moved").clone();
        let source = self.trial.source_of(id);
        let reach = Reach {
            displaced: MAX_DISPLACED,
            levels: self.settings.levels,
            max_moves: self.trial.max_moves - owed - usize::from(source.is_none()),
            max_effort: self.settings.max_effort,
        };
        let search = self.searches.entry(shape.key.clone()).or_default();
        while search.failures < MAX_FAILURES && self.trial.effort < self.settings.max_effort {
            if search.untried.is_empty() {
                let is_untried = |node| !search.tried_in_vain.contains(&node);
                search.untried = self.trial.nearest_to_fitting(
                    &shape,
                    NODES_COMPARED,
                    NODES_PER_RANKING,
                    &is_untried,
                )?;
                search.untried.reverse();
            }
            let Some(node) = search.untried.pop() else {
                search.failures = MAX_FAILURES;
                break;
            };
            if self.trial.room.is_closed(node) {
                continue;
            }
            let start = self.trial.mark();
            if self.trial.make_room_on(&shape, node, reach)? && self.trial.try_move(id, node, &[]) {
                search.failures = 0;
                return Ok(true);
            }
            self.trial.undo_to(start);
            search.tried_in_vain.insert(node);
            search.failures += 1;
        }
        Ok(false)
    }

    fn has_given_up_on(&self, id: AllocationId) -> bool {
        let search = self
            .trial
            .shape_of(id)
            .and_then(|shape| self.searches.get(&shape.key));
        search.is_some_and(|search| search.failures >= MAX_FAILURES)
    }

    /// Work that was moved aside goes back if what it made room for has not stayed.
    fn cancel_needless_moves(&mut self) {
        let moves = self.trial.moves();
        let mut departures = FxHashMap::<NodeId, usize>::default();
        for planned in &moves {
            *departures.entry(planned.source).or_default() += 1;
        }
        for planned in moves {
            // With another departure, the node could be overfull on the way although not in the end.
            if !self.trial.room.is_closed(planned.source)
                && departures[&planned.source] == 1
                && self.trial.could_stay(planned.allocation)
            {
                self.trial.cancel(planned.allocation);
            }
        }
    }

    fn largest_first(&self, mut ids: Vec<AllocationId>) -> Vec<AllocationId> {
        let size = |id| self.trial.shape_of(id).map(|shape| shape.size.to_bits());
        ids.sort_by_cached_key(|&id| (Reverse(size(id)), id));
        ids
    }

    fn set_closed(&mut self, node: NodeId, is_closed: bool) {
        self.emptied = if is_closed {
            self.emptied + 1
        } else {
            self.emptied - 1
        };
        self.trial
            .room
            .set_closed(self.trial.state, node, is_closed);
    }
}
