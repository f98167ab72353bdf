//! Finds the nodes on which an ask could lose least, so that few have to be scored.
//!
//! Nodes with the same free resources are kept together. For each set of scarce amounts that is asked
//! for, each of those has a `LossBound`, which is linear in the ask's CPU and memory. So asks need
//! not repeat: the bounds are scanned with vectors, and then taken from the lowest up.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use pulp::{Simd, WithSimd};
use rustc_hash::FxHashMap;
use slab::Slab;

use super::free_resources::{CPU_COLUMN, FreeResources, MEMORY_COLUMN};
use super::scorer::{BINPACK_WEIGHT, FragmentationScorer};
use crate::containers::{Cursor, Feed};
use crate::model::{Ask, CPU, GPU, MEMORY, NodeId, Strategy};
use crate::rules::{CapacityView, FitScorer, UNFIT, UNIT, scale_of};
use crate::search::{Block, LANES, Lanes, NodeRoom, RoomScorer, ScoredAsk, SimdLevel, lanes_of};
use crate::state::State;

const MAX_BOUNDS: usize = 1 << 22;

/// Valid for one [`FragmentationScorer`], and only for [`CapacityView::NOW`].
pub struct LossIndex {
    simd: SimdLevel,
    groups: Slab<AlikeNodes>,
    slots: FxHashMap<FreeResources, usize>,
    /// By node. `None` if it takes no work.
    by_node: Vec<Option<u32>>,
    /// By slot: its free CPU and memory. A vacant one is closed.
    rooms: Vec<Block>,
    new_slots: Feed<usize>,
    /// By the part of an ask that is neither CPU, memory, disk nor swap.
    bounds: FxHashMap<Ask, Bounds>,
    changed_nodes: Cursor,
    /// By slot, for the ask that is being placed.
    least_losses: Vec<Lanes<LossBits>>,
}

/// The bits of a loss. None is negative, so they compare as the losses do.
type LossBits = i32;

const UNFIT_LOSS: LossBits = f32::INFINITY.to_bits() as i32;

/// The nodes that have the same free resources.
pub struct AlikeNodes {
    pub free: FreeResources,
    pub value: f64,
    pub nodes: BTreeSet<NodeId>,
}

/// A `LossBound` for each slot.
#[derive(Default)]
struct Bounds {
    blocks: Vec<BoundsBlock>,
    /// The mean CPU and memory of the recent asks, and how many those are.
    typical: [f32; 2],
    recent_asks: u8,
    new_slots: Cursor,
}

#[derive(Clone, Default)]
struct BoundsBlock {
    at_least: Lanes<f32>,
    per_cpu: Lanes<f32>,
    per_memory: Lanes<f32>,
}

/// Writes each slot's least loss for one ask, with the part for `binpack`, and gives the least of all.
struct LeastLosses<'a> {
    rooms: &'a [Block],
    bounds: &'a [BoundsBlock],
    ask: ScoredAsk,
    out: &'a mut [Lanes<LossBits>],
}

impl WithSimd for LeastLosses<'_> {
    type Output = LossBits;

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> LossBits {
        const PER_BINPACK_POINT: f32 = (BINPACK_WEIGHT / UNIT as f64) as f32;
        const ROUNDING_MARGIN: f32 = 1e-6 * BINPACK_WEIGHT as f32;
        let (cpu, memory) = (self.ask.cpu as f32, self.ask.memory as f32);
        let mut least = UNFIT_LOSS;
        for ((rooms, bounds), out) in self.rooms.iter().zip(self.bounds).zip(self.out) {
            for (lane, out) in out.iter_mut().enumerate() {
                let binpack = self.ask.fit(rooms.get(lane));
                let by_amounts = bounds.per_cpu[lane] * cpu + bounds.per_memory[lane] * memory;
                let by_binpack = UNIT.wrapping_sub(binpack) as f32 * PER_BINPACK_POINT;
                let loss = bounds.at_least[lane] + (by_amounts + (by_binpack - ROUNDING_MARGIN));
                let bits = (loss.to_bits() as i32).max(0);
                *out = if binpack == UNFIT { UNFIT_LOSS } else { bits };
                least = least.min(*out);
            }
        }
        least
    }
}

/// Takes groups of nodes, and says which are no longer of interest.
pub trait Visit {
    /// A group that must lose more than this cannot have the best node.
    fn most_loss(&self) -> f32;
    fn visit(&mut self, group: &AlikeNodes, least_loss: f32);
}

impl LossIndex {
    pub fn new(simd: SimdLevel) -> Self {
        Self {
            simd,
            groups: Slab::new(),
            slots: FxHashMap::default(),
            by_node: Vec::new(),
            rooms: Vec::new(),
            new_slots: Feed::default(),
            bounds: FxHashMap::default(),
            changed_nodes: Cursor::default(),
            least_losses: Vec::new(),
        }
    }

    /// Visits every group that may fit `ask` and lose little enough, the most promising first.
    pub fn search(
        &mut self,
        state: &State,
        scorer: &FragmentationScorer,
        ask: &Ask,
        visit: &mut impl Visit,
    ) {
        self.catch_up(state, scorer);
        let least = self.bound_losses(scorer, ask);
        if least == UNFIT_LOSS {
            return;
        }
        let loss_of = |bits: LossBits| f32::from_bits(bits as u32);
        let first = self.slots_up_to(least).next().expect("one is the least");
        visit.visit(&self.groups[first], loss_of(least));
        let losses = self.least_losses.as_flattened();
        let mut rest: BinaryHeap<_> = self
            .slots_up_to(visit.most_loss().min(f32::MAX).to_bits() as i32)
            .filter(|&slot| slot != first)
            .map(|slot| Reverse((losses[slot], slot as u32)))
            .collect();
        while let Some(Reverse((bits, slot))) = rest.pop()
            && loss_of(bits) <= visit.most_loss()
        {
            visit.visit(&self.groups[slot as usize], loss_of(bits));
        }
    }

    /// Those whose least loss is no more than `most`, which must be finite.
    fn slots_up_to(&self, most: LossBits) -> impl Iterator<Item = usize> {
        let blocks = self.least_losses.iter().enumerate();
        blocks.flat_map(move |(block, losses)| {
            lanes_of(!self.simd.at_least(losses, most + 1)).map(move |lane| block * LANES + lane)
        })
    }

    /// Fills in `least_losses`, and returns the least of them.
    fn bound_losses(&mut self, scorer: &FragmentationScorer, ask: &Ask) -> LossBits {
        let slot_count = self.rooms.len() * LANES;
        if self.bounds.len() * slot_count.max(1024) > MAX_BOUNDS {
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
        bounds
            .blocks
            .resize(self.rooms.len(), BoundsBlock::default());
        bounds.recent_asks = bounds.recent_asks.saturating_add(1);
        for (mean, resource) in bounds.typical.iter_mut().zip([CPU, MEMORY]) {
            *mean += (ask.get(resource) as f32 - *mean) / f32::from(bounds.recent_asks);
        }
        let mut stale = match self.new_slots.follow(&mut bounds.new_slots) {
            Some(slots) => slots.to_vec(),
            None => (0..slot_count).collect(),
        };
        stale.sort_unstable();
        stale.dedup();
        for slot in stale {
            if let Some(group) = self.groups.get(slot) {
                let bound = scorer.loss_bound(&group.free, group.value, &scarce, bounds.typical);
                let (block, lane) = (&mut bounds.blocks[slot / LANES], slot % LANES);
                block.at_least[lane] = bound.at_least;
                block.per_cpu[lane] = bound.per_cpu;
                block.per_memory[lane] = bound.per_memory;
            }
        }
        self.least_losses.resize(self.rooms.len(), [0; LANES]);
        self.simd.run(LeastLosses {
            rooms: &self.rooms,
            bounds: &bounds.blocks,
            ask: ScoredAsk {
                cpu: ask.get(CPU),
                memory: ask.get(MEMORY),
                scorer: FitScorer::new(Strategy::Binpack),
            },
            out: &mut self.least_losses,
        })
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
            None => {
                self.slots.reserve(node_count);
                NodeId::all(node_count).for_each(|node| self.update(state, scorer, node));
            }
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
                self.rooms[slot / LANES].close(slot % LANES);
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
            if slot / LANES == self.rooms.len() {
                self.rooms.push(Block::CLOSED);
            }
            let [cpu_scale, memory_scale] = free.usable.map(scale_of);
            let room = NodeRoom {
                cpu: free.room[CPU_COLUMN],
                memory: free.room[MEMORY_COLUMN],
                cpu_scale,
                memory_scale,
            };
            self.rooms[slot / LANES].set(slot % LANES, room);
            self.new_slots.push(slot, self.groups.capacity());
            slot
        })
    }
}
