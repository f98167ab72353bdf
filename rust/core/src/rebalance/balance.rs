//! Restores spreads, and then evens the load.
//!
//! Each move either meets its group's preferences better, or meets them as well and lowers the higher of
//! its two nodes' loads. So no series of moves is a cycle.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashSet;

use super::Outcome;
use super::loads::{Loads, Search, load_with};
use super::trial::Trial;
use crate::model::{AllocationId, GroupRef, NodeId, Result};
use crate::rules::{MostCrowded, ScoreTerms, Topology};

/// A smaller fall in load is not worth a restart, and may be only rounding.
const LEAST_FALL: f32 = 0.001;
/// The effort allowed for each node and each move made.
const EFFORT_PER_NODE_AND_MOVE: u64 = 20_000;

pub fn run(trial: &mut Trial, nodes: &FixedBitSet) -> Result<Outcome> {
    let state = &*trial.state;
    let mut groups: Vec<_> = state.job_ids().flat_map(|job| state.groups(job)).collect();
    groups.retain(|&group| {
        state.group_status(group).counts.active > 0 && state.job(group.job).wanted(group.group) > 0
    });
    groups.retain(|&group| Topology::new(state, Some(group.current())).has_spreads());
    groups.sort_by_key(|group| (state.job(group.job).submit_seq, group.group));
    let before: u64 = groups.iter().map(|&group| unevenness(trial, group)).sum();
    let mut balancer = Balancer {
        loads: Loads::new(state),
        trial,
        nodes,
    };
    balancer.restore_spreads(&groups)?;
    balancer.even_loads()?;
    let after: u64 = groups.iter().map(|&group| unevenness(trial, group)).sum();
    Ok(Outcome {
        gain: before.saturating_sub(after),
        bound: before,
        ..Outcome::default()
    })
}

fn unevenness(trial: &Trial, group: GroupRef) -> u64 {
    Topology::new(trial.state, Some(group.current())).unevenness()
}

struct Balancer<'t, 'a, 'p> {
    trial: &'t mut Trial<'a, 'p>,
    /// Those that work may be taken from.
    nodes: &'t FixedBitSet,
    loads: Loads,
}

impl Balancer<'_, '_, '_> {
    fn may_go_on(&self) -> bool {
        let size = self.trial.room.nodes().len() + self.trial.move_count();
        self.trial.moves_left() > 0 && self.trial.effort < EFFORT_PER_NODE_AND_MOVE * size as u64
    }

    /// The most uneven group has the next turn, so that a small budget goes where it is needed most.
    fn restore_spreads(&mut self, groups: &[GroupRef]) -> Result<()> {
        let mut turns = BinaryHeap::new();
        let mut candidates = Vec::new();
        for &group in groups {
            let unevenness = unevenness(self.trial, group);
            if unevenness > 0 {
                turns.push((unevenness, Reverse(candidates.len())));
                candidates.push((group, self.most_crowded(group), FxHashSet::default()));
            }
        }
        while let Some((_, Reverse(position))) = turns.pop().filter(|_| self.may_go_on()) {
            let (group, crowded, stuck) = &mut candidates[position];
            while let Some(id) = crowded.pop(self.trial.state) {
                let node = self.trial.state.allocation(id).node;
                let domains =
                    Topology::new(self.trial.state, Some(group.current())).domains_of(node);
                if stuck.contains(&domains) {
                    continue;
                }
                if self.spread_out(id)? {
                    let left = unevenness(self.trial, *group);
                    turns.extend((left > 0).then_some((left, Reverse(position))));
                    break;
                }
                stuck.insert(domains);
            }
        }
        Ok(())
    }

    fn most_crowded(&self, group: GroupRef) -> MostCrowded {
        let state = &*self.trial.state;
        let node = |id| state.allocation(id).node;
        let ids = state.group_status(group).active_allocations();
        let is_candidate =
            |&id: &_| self.trial.may_move(id) && self.nodes.contains(node(id).index());
        let mut ids: Vec<_> = ids.filter(is_candidate).collect();
        ids.sort_by_key(|&id| self.loads.of(node(id)).to_bits());
        MostCrowded::new(state, group, &ids)
    }

    fn spread_out(&mut self, id: AllocationId) -> Result<bool> {
        let is_better = |gain: &ScoreTerms| gain.spread > 0 && gain.spread + gain.preferred > 0;
        let targets = self
            .loads
            .targets(self.trial, id, Search::Anywhere, is_better)?;
        let best = targets
            .into_iter()
            .max_by_key(|it| (it.gain.sum(), Reverse(it.load.to_bits())));
        Ok(best
            .map(|target| self.loads.move_to(self.trial, id, target.node))
            .is_some())
    }

    /// The most loaded node has the next turn.
    fn even_loads(&mut self) -> Result<()> {
        let turn = |loads: &Loads, node| (loads.of(node).to_bits(), Reverse(node));
        let sources = self.nodes.ones().map(NodeId::at);
        let mut turns: BinaryHeap<_> = sources.map(|node| turn(&self.loads, node)).collect();
        while let Some((_, Reverse(node))) = turns.pop().filter(|_| self.may_go_on()) {
            if let Some((id, target)) = self.best_move_off(node)? {
                self.loads.move_to(self.trial, id, target);
                turns.push(turn(&self.loads, node));
            }
        }
        Ok(())
    }

    /// The one that leaves the higher of its two nodes' loads lowest.
    fn best_move_off(&mut self, node: NodeId) -> Result<Option<(AllocationId, NodeId)>> {
        let mut ceiling = self.loads.of(node) - LEAST_FALL;
        let mut best = None;
        let mut tried = FxHashSet::default();
        for id in self.trial.state.usage(node).allocations.clone() {
            let state = &*self.trial.state;
            let Some(shape) = self.trial.shape_of_unmoved(id) else {
                continue;
            };
            let allocation = state.allocation(id);
            let left = load_with(state, node, Some(allocation), -1);
            if left >= ceiling || !tried.insert((shape.key.clone(), left.to_bits())) {
                continue;
            }
            let is_alone = !(state.allocations_on(node))
                .any(|other| other.id != id && other.group() == allocation.group());
            let is_no_worse = |gain: &ScoreTerms| {
                gain.spread >= 0 && gain.preferred >= 0 && (gain.own_replicas >= 0 || !is_alone)
            };
            for target in self.loads.targets(
                self.trial,
                id,
                Search::LeastLoadedBelow(ceiling),
                is_no_worse,
            )? {
                if target.load.max(left) < ceiling {
                    (best, ceiling) = (Some((id, target.node)), target.load.max(left));
                }
            }
        }
        Ok(best)
    }
}
