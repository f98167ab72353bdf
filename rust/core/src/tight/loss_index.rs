//! Finds the nodes on which an ask could lose least, so that few have to be scored.
//!
//! Nodes with the same free resources are kept together. For each set of scarce amounts that is asked
//! for, each of those has a [`LossBound`], which is linear in the ask's CPU and memory. So asks need
//! not repeat: the bounds are scanned with vectors, and then taken from the lowest up.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use rustc_hash::FxHashMap;
use slab::Slab;

use super::free_resources::{CPU_COLUMN, FreeResources, MEMORY_COLUMN};
use super::scorer::{FragmentationScorer, LossBound};
use crate::containers::{Cursor, Feed};
use crate::model::{Ask, CPU, GPU, MEMORY, NodeId};
use crate::rules::CapacityView;
use crate::state::State;

const MAX_BOUNDS: usize = 1 << 22;

/// Valid for one [`FragmentationScorer`], and only for [`CapacityView::NOW`].
#[derive(Default)]
pub struct LossIndex {
    groups: Slab<AlikeNodes>,
    slots: FxHashMap<FreeResources, usize>,
    /// By node. `None` if it takes no work.
    by_node: Vec<Option<u32>>,
    /// By slot: its free CPU and memory. A vacant one has less than none.
    cpu: Vec<i32>,
    memory: Vec<i32>,
    new_slots: Feed<usize>,
    /// By the part of an ask that is neither CPU, memory, disk nor swap.
    bounds: FxHashMap<Ask, Bounds>,
    changed_nodes: Cursor,
    /// By slot, for the ask that is being placed.
    least_losses: Vec<f32>,
}

/// The nodes that have the same free resources.
pub struct AlikeNodes {
    pub free: FreeResources,
    pub value: f64,
    pub nodes: BTreeSet<NodeId>,
}

/// A [`LossBound`] for each slot, as columns.
#[derive(Default)]
struct Bounds {
    at_least: Vec<f32>,
    per_cpu: Vec<f32>,
    per_memory: Vec<f32>,
    new_slots: Cursor,
}

/// Takes groups of nodes, and says which are no longer of interest.
pub trait Visit {
    /// A group that must lose more than this cannot have the best node.
    fn most_loss(&self) -> f32;
    fn visit(&mut self, group: &AlikeNodes, least_loss: f32);
}

impl LossIndex {
    /// Visits every group that may fit `ask` and lose little enough, the most promising first.
    pub fn search(
        &mut self,
        state: &State,
        scorer: &FragmentationScorer,
        ask: &Ask,
        visit: &mut impl Visit,
    ) {
        self.catch_up(state, scorer);
        self.bound_losses(scorer, ask);
        let losses = &self.least_losses;
        // No bound is negative, so they compare as their bits do.
        let least = losses.iter().map(|loss| loss.to_bits() as i32).min();
        let Some(least) = least
            .map(|bits| f32::from_bits(bits as u32))
            .filter(|least| least.is_finite())
        else {
            return;
        };
        let first = losses
            .iter()
            .position(|&loss| loss == least)
            .expect("one is the least");
        visit.visit(&self.groups[first], least);
        let most = visit.most_loss().min(f32::MAX);
        let mut rest: BinaryHeap<_> = (losses.iter().enumerate())
            .filter(|&(slot, &loss)| loss <= most && slot != first)
            .map(|(slot, loss)| Reverse((loss.to_bits(), slot as u32)))
            .collect();
        while let Some(Reverse((_, slot))) = rest.pop()
            && losses[slot as usize] <= visit.most_loss()
        {
            visit.visit(&self.groups[slot as usize], losses[slot as usize]);
        }
    }

    /// Infinity where the ask does not fit.
    fn bound_losses(&mut self, scorer: &FragmentationScorer, ask: &Ask) {
        if self.bounds.len() * self.cpu.len().max(1024) > MAX_BOUNDS {
            self.bounds.clear();
        }
        let scarce = Ask {
            amounts: ask
                .iter()
                .filter(|&(resource, _)| resource >= GPU)
                .collect(),
            ..Ask::default()
        };
        let bounds = self.bounds.entry(scarce.clone()).or_default();
        for column in [
            &mut bounds.at_least,
            &mut bounds.per_cpu,
            &mut bounds.per_memory,
        ] {
            column.resize(self.cpu.len(), 0.0);
        }
        let mut stale = match self.new_slots.follow(&mut bounds.new_slots) {
            Some(slots) => slots.to_vec(),
            None => (0..self.cpu.len()).collect(),
        };
        stale.sort_unstable();
        stale.dedup();
        for slot in stale {
            if let Some(group) = self.groups.get(slot) {
                let LossBound {
                    at_least,
                    per_cpu,
                    per_memory,
                } = scorer.loss_bound(&group.free, group.value, &scarce);
                (
                    bounds.at_least[slot],
                    bounds.per_cpu[slot],
                    bounds.per_memory[slot],
                ) = (at_least, per_cpu, per_memory);
            }
        }
        let (cpu, memory) = (ask.get(CPU), ask.get(MEMORY));
        let rooms = self.cpu.iter().zip(&self.memory);
        let planes = bounds
            .at_least
            .iter()
            .zip(&bounds.per_cpu)
            .zip(&bounds.per_memory);
        self.least_losses.clear();
        self.least_losses.extend(rooms.zip(planes).map(
            |((&free_cpu, &free_memory), ((at_least, per_cpu), per_memory))| {
                let loss = at_least + per_cpu * cpu as f32 + per_memory * memory as f32;
                let loss = if loss > 0.0 { loss } else { 0.0 };
                if (free_cpu >= cpu) & (free_memory >= memory) {
                    loss
                } else {
                    f32::INFINITY
                }
            },
        ));
    }

    fn catch_up(&mut self, state: &State, scorer: &FragmentationScorer) {
        let node_count = state.stored().nodes.len();
        self.by_node.resize(node_count, None);
        match state
            .aggregates()
            .changed_nodes
            .follow(&mut self.changed_nodes)
        {
            Some(changed) => changed
                .iter()
                .for_each(|&node| self.update(state, scorer, node)),
            None => NodeId::all(node_count).for_each(|node| self.update(state, scorer, node)),
        }
    }

    fn update(&mut self, state: &State, scorer: &FragmentationScorer, node: NodeId) {
        let free = scorer.free_resources(state, node, CapacityView::NOW);
        let new = free.map(|free| self.slot_for(scorer, free) as u32);
        let old = std::mem::replace(&mut self.by_node[node.index()], new);
        if old == new {
            return;
        }
        if let Some(slot) = new {
            self.groups[slot as usize].nodes.insert(node);
        }
        if let Some(slot) = old.map(|slot| slot as usize) {
            self.groups[slot].nodes.remove(&node);
            if self.groups[slot].nodes.is_empty() {
                self.slots.remove(&self.groups.remove(slot).free);
                self.cpu[slot] = -1;
            }
        }
    }

    fn slot_for(&mut self, scorer: &FragmentationScorer, free: FreeResources) -> usize {
        *self.slots.entry(free).or_insert_with_key(|free| {
            let slot = self.groups.insert(AlikeNodes {
                free: free.clone(),
                value: scorer.value(free),
                nodes: BTreeSet::new(),
            });
            self.cpu.resize(self.cpu.len().max(slot + 1), 0);
            self.memory.resize(self.cpu.len(), 0);
            (self.cpu[slot], self.memory[slot]) = (free.room[CPU_COLUMN], free.room[MEMORY_COLUMN]);
            self.new_slots.push(slot, self.cpu.len());
            slot
        })
    }
}
