//! Empties as many nodes as it can: the best of a few attempts, each with its own choice of nodes.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;

use fixedbitset::FixedBitSet;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Outcome;
use super::blockers::why_in_use;
use super::evacuation::{Evacuation, Settings};
use super::relaxation::{Ranking, Relaxation};
use super::trial::{Mark, PlannedMove, Trial};
use crate::model::{NodeId, Result};

/// The parts of the moves and of the free room that an attempt counts on when it chooses its nodes.
/// The rest is for moving other work aside, and for what no packing can fill.
#[derive(Clone, Copy)]
struct Attempt {
    moves: f64,
    room: f64,
    is_thrifty: bool,
}

#[rustfmt::skip]
const ATTEMPTS: [Attempt; 7] = [
    Attempt { moves: 0.9, room: 1.0, is_thrifty: false },
    Attempt { moves: 1.0, room: 1.0, is_thrifty: true },
    Attempt { moves: 1.0, room: 1.0, is_thrifty: false },
    Attempt { moves: 0.85, room: 0.93, is_thrifty: false },
    Attempt { moves: 0.95, room: 0.97, is_thrifty: true },
    Attempt { moves: 0.6, room: 0.7, is_thrifty: false },
    Attempt { moves: 0.0, room: 0.0, is_thrifty: false },
];
/// No attempt is begun once the effort is above this, for each node and each move.
const EFFORT_PER_NODE_AND_MOVE: u64 = 700;
const MIN_EFFORT: u64 = 300_000;
/// An attempt that has begun may go on to so many times that.
const MAX_OVERRUN: u64 = 8;
/// A plan is made again if the relaxation finds its gain in less than this part of its moves.
const WORTHWHILE_SAVING: f64 = 0.9;

pub fn run(trial: &mut Trial, nodes: &FixedBitSet) -> Result<Outcome> {
    let present = trial.state.present_nodes();
    let named: Vec<_> = present
        .filter(|node| nodes.contains(node.index()))
        .collect();
    let mut candidates = named.clone();
    candidates.retain(|&node| trial.may_empty(node));
    remove_hopeless(trial, &mut candidates)?;
    // Of nodes that the relaxation cannot tell apart, those with small work are easier to empty.
    candidates.sort_by_cached_key(|&node| {
        let sizes = trial.work_on(node).map(|it| trial.room.size_of(&it.ask));
        sizes
            .fold(0.0, |sum: f32, size| sum + size * size)
            .to_bits()
    });
    let relaxation = Relaxation::new(trial, &candidates)?;
    let mut bound = relaxation.bound(trial.progress)?;
    if candidates.len() == trial.room.nodes().len() {
        // Even work that asks for nothing needs one node.
        let in_use = candidates.len() - count_empty(trial, &candidates);
        bound = bound.min(in_use.saturating_sub(1));
    }
    // Filling an empty node would undo the gain of emptying another.
    close_empty(trial, &named);
    candidates.retain(|&node| trial.is_in_use(node));
    let work: usize = candidates
        .iter()
        .map(|&node| trial.work_on(node).count())
        .sum();
    let size = candidates.len() + work.min(trial.max_moves);
    let mut attempts = Attempts {
        trial,
        relaxation: &relaxation,
        candidates: &candidates,
        bound,
        max_effort: MIN_EFFORT + EFFORT_PER_NODE_AND_MOVE * size as u64,
        best: Vec::new(),
        most: 0,
    };
    attempts.empty_the_most()?;
    attempts.save_moves()?;
    let moves = attempts.best;
    trial.replay(moves)?;
    let gain = count_empty(trial, &candidates);
    if gain == 0 {
        trial.undo_to(Mark::default());
    }
    close_empty(trial, &named);
    let mut has_target = FxHashSet::default();
    let in_use: Vec<_> = named
        .into_iter()
        .filter(|&node| trial.is_in_use(node))
        .collect();
    let blockers = in_use
        .into_iter()
        .map(|node| why_in_use(trial, node, &mut has_target));
    Ok(Outcome {
        gain: gain as u64,
        bound: bound as u64,
        blockers: blockers.collect::<Result<_>>()?,
    })
}

/// Leaves out the nodes with work that no other node could take, whatever were moved off that one.
fn remove_hopeless(trial: &mut Trial, candidates: &mut Vec<NodeId>) -> Result<()> {
    let mut hosts = FxHashMap::default();
    for node in std::mem::take(candidates) {
        let mut has_hope = true;
        for id in trial.work_on(node).map(|it| it.id).collect::<Vec<_>>() {
            let shape = trial.shape_of(id).expect("it may be moved").clone();
            let found = match hosts.entry(shape.key.clone()) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(unknown) => unknown.insert(trial.possible_hosts(&shape)?),
            };
            has_hope &= found.iter().any(|&other| other != node);
        }
        candidates.extend(has_hope.then_some(node));
    }
    Ok(())
}

/// Keeps the best plan of several attempts.
struct Attempts<'t, 'a, 'p> {
    trial: &'t mut Trial<'a, 'p>,
    relaxation: &'t Relaxation,
    candidates: &'t [NodeId],
    bound: usize,
    max_effort: u64,
    best: Vec<PlannedMove>,
    /// How many nodes that empties.
    most: usize,
}

impl Attempts<'_, '_, '_> {
    /// If effort is left after all attempts, as on a small cluster, they are repeated with deeper searches.
    fn empty_the_most(&mut self) -> Result<()> {
        let attempts = (0..=1).flat_map(|levels| ATTEMPTS.map(|parts| (levels, parts)));
        for (
            levels,
            Attempt {
                moves,
                room,
                is_thrifty,
            },
        ) in attempts
        {
            if self.most >= self.bound || self.trial.effort > self.max_effort {
                break;
            }
            let moves = moves * self.trial.max_moves as f64;
            let ranking = self.relaxation.rank(moves, room, self.trial.progress)?;
            let overrun = if levels == 0 { MAX_OVERRUN } else { 1 };
            let settings = Settings {
                is_thrifty,
                levels,
                enough: self.bound,
                max_effort: overrun * self.max_effort,
            };
            self.attempt(&ranking, settings)?;
        }
        Ok(())
    }

    /// Where room and not moves are what runs out, other nodes may give the same gain for fewer moves.
    fn save_moves(&mut self) -> Result<()> {
        let needed = self.most as f64 / self.bound.max(1) as f64;
        for room in [needed.midpoint(1.0), 1.0, needed] {
            let moves = self.fewest_moves(room)? as f64;
            if moves < WORTHWHILE_SAVING * self.best.len() as f64 {
                let ranking = self.relaxation.rank(moves, room, self.trial.progress)?;
                let settings = Settings {
                    is_thrifty: false,
                    levels: 0,
                    enough: self.most,
                    max_effort: self.trial.effort + self.max_effort / 2,
                };
                self.attempt(&ranking, settings)?;
            }
            if self.trial.effort > self.max_effort {
                break;
            }
        }
        Ok(())
    }

    /// About the fewest with which the relaxation reaches the best gain in this part of the free room.
    fn fewest_moves(&mut self, room: f64) -> Result<usize> {
        let (mut too_few, mut enough) = (0, self.best.len());
        while enough - too_few > 1 + enough / 100 {
            let moves = too_few.midpoint(enough);
            let ranking = self
                .relaxation
                .rank(moves as f64, room, self.trial.progress)?;
            if ranking.together < self.most {
                too_few = moves;
            } else {
                enough = moves;
            }
        }
        Ok(enough)
    }

    fn attempt(&mut self, ranking: &Ranking, settings: Settings) -> Result<()> {
        let trial = &mut *self.trial;
        Evacuation::new(trial, settings).run(ranking)?;
        let count = count_empty(trial, self.candidates);
        if (count, Reverse(trial.move_count())) > (self.most, Reverse(self.best.len())) {
            (self.best, self.most) = (trial.moves(), count);
        }
        trial.undo_to(Mark::default());
        for &node in self.candidates {
            trial.room.set_closed(trial.state, node, false);
        }
        Ok(())
    }
}

fn count_empty(trial: &Trial, nodes: &[NodeId]) -> usize {
    nodes.iter().filter(|&&node| !trial.is_in_use(node)).count()
}

fn close_empty(trial: &mut Trial, nodes: &[NodeId]) {
    for &node in nodes {
        if !trial.is_in_use(node) {
            trial.room.set_closed(trial.state, node, true);
        }
    }
}
