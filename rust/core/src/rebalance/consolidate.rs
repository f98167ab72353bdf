//! Empties as many nodes as it can: it chooses the nodes first, and then packs their work, largest first.

use std::cmp::Reverse;
use std::rc::Rc;

use fixedbitset::FixedBitSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Outcome;
use super::blockers::{Blocker, why_in_use};
use super::make_room::Reach;
use super::relaxation::{Ranking, Relaxation};
use super::trial::{Mark, Shape, Trial};
use crate::model::{AllocationId, NodeId, Result};

/// The parts of the moves and of the free room that each attempt plans to use when it chooses its nodes.
/// The rest is for moving other work aside, and for what no packing can fill.
const ATTEMPTS: [(f64, f64); 7] = [
    (1.0, 1.0),
    (0.97, 0.98),
    (0.93, 0.96),
    (1.0, 0.96),
    (0.85, 0.93),
    (0.9, 0.8),
    (0.0, 0.0),
];
/// No attempt is begun once the effort is above this, for each node and each move allowed.
const EFFORT_PER_NODE_AND_MOVE: u64 = 4000;
const MIN_EFFORT: u64 = 2_000_000;
/// After room could not be made for a shape so many times, an attempt no longer tries.
const MAX_FAILURES: usize = 4;
const NODES_PER_TRY: usize = 6;

pub fn run(trial: &mut Trial, nodes: &FixedBitSet) -> Result<Outcome> {
    let named: Vec<_> = trial
        .state
        .present_nodes()
        .filter(|node| nodes.contains(node.index()))
        .collect();
    let mut candidates: Vec<_> = named
        .iter()
        .copied()
        .filter(|&node| may_empty(trial, node))
        .collect();
    candidates.sort_by_cached_key(|&node| {
        let sizes = trial
            .work_on(node)
            .map(|allocation| trial.room.size_of(&allocation.ask));
        sizes.map(|size| size * size).sum::<f32>().to_bits()
    });
    let relaxation = Relaxation::new(trial, &candidates)?;
    let (in_use, empty): (Vec<_>, Vec<_>) =
        candidates.iter().partition(|&&node| trial.is_in_use(node));
    // Filling an empty node would undo the gain of emptying another.
    for &node in &empty {
        trial.room.set_closed(trial.state, node, true);
    }
    let bound = relaxation
        .rank(1.0, 1.0, trial.progress)?
        .bound
        .saturating_sub(empty.len());
    let emptied = |trial: &Trial| {
        in_use
            .iter()
            .filter(|&&node| !trial.is_in_use(node))
            .count()
    };
    let size = candidates.len()
        + in_use
            .iter()
            .map(|&node| trial.work_on(node).count())
            .sum::<usize>()
            .min(trial.max_moves);
    let max_effort = MIN_EFFORT + EFFORT_PER_NODE_AND_MOVE * size as u64;
    let (mut best, mut most) = (Vec::new(), 0);
    for (moves, room) in ATTEMPTS {
        if most >= bound || trial.effort > max_effort {
            break;
        }
        let ranking = relaxation.rank(moves, room, trial.progress)?;
        Attempt::new(trial).run(&ranking)?;
        let count = emptied(trial);
        if (count, Reverse(trial.move_count())) > (most, Reverse(best.len())) {
            (best, most) = (trial.moves(), count);
        }
        trial.undo_to(Mark::default());
        for &node in &in_use {
            trial.room.set_closed(trial.state, node, false);
        }
    }
    trial.replay(best)?;
    if emptied(trial) == 0 {
        trial.undo_to(Mark::default());
    }
    Ok(Outcome {
        gain: emptied(trial) as u64,
        bound: bound as u64,
        blockers: blockers(trial, &named)?,
    })
}

fn may_empty(trial: &Trial, node: NodeId) -> bool {
    !trial.state.usage(node).has_incoming_moves()
        && trial
            .work_on(node)
            .all(|allocation| trial.may_move(allocation.id))
}

fn blockers(trial: &mut Trial, named: &[NodeId]) -> Result<Vec<Blocker>> {
    let (in_use, empty): (Vec<_>, Vec<_>) = named.iter().partition(|&&node| trial.is_in_use(node));
    for node in empty {
        trial.room.set_closed(trial.state, node, true);
    }
    let mut has_target = FxHashSet::default();
    in_use
        .into_iter()
        .map(|node| why_in_use(trial, node, &mut has_target))
        .collect()
}

struct Attempt<'t, 'a, 'p> {
    trial: &'t mut Trial<'a, 'p>,
    /// How often no room could be made for each shape.
    failures: FxHashMap<*const Shape, usize>,
}

impl<'t, 'a, 'p> Attempt<'t, 'a, 'p> {
    fn new(trial: &'t mut Trial<'a, 'p>) -> Self {
        let failures = FxHashMap::default();
        Self { trial, failures }
    }

    fn run(&mut self, ranking: &Ranking) -> Result<()> {
        self.empty_together(&ranking.nodes[..ranking.together])?;
        self.cancel_needless_moves();
        for &node in &ranking.nodes {
            if !self.trial.room.is_closed(node) && may_empty(self.trial, node) {
                self.empty_alone(node)?;
            }
        }
        self.cancel_needless_moves();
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
        }
        let shape = Rc::as_ptr(self.trial.shape_of(id).expect("it may be moved"));
        let failures = self.failures.entry(shape).or_default();
        let reach = Reach {
            skipped: *failures * NODES_PER_TRY,
            nodes: NODES_PER_TRY,
            displaced: 6,
            levels: 0,
            max_moves: self.trial.max_moves - owed,
        };
        let is_moved = *failures < MAX_FAILURES && self.trial.move_making_room(id, reach)?;
        *failures += usize::from(!is_moved);
        Ok(is_moved)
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
        self.trial
            .room
            .set_closed(self.trial.state, node, is_closed);
    }
}
