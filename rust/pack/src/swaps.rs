//! Finds the best swap for one item, by computing the change in penalty of many swaps at once.
//!
//! A *slot* is something to swap with. There is one for each item, and an *empty slot* for each
//! bin. An empty slot has no size and no weight, so swapping with it is a plain move. Each slot
//! holds a copy of what the penalty needs from its bin, so the scan reads memory in order.

use std::iter::StepBy;
use std::ops::Range;

use pulp::{Simd, WithSimd};

use crate::simd::{ArgMin, LANES, Lanes, parts_per_row};

/// The `bin_penalty` of a slot that is not in use. It makes the cost of a swap infinite, so the
/// kernel needs no mask.
const DISABLED_PENALTY: f32 = f32::NEG_INFINITY;
/// The `size_class` of an empty slot, which differs from that of every item.
const EMPTY_SIZE_CLASS: u32 = u32::MAX;

/// A possible swap of `item` with `slot`.
#[derive(Clone, Copy)]
pub struct Swap {
    pub item: usize,
    pub slot: usize,
    /// The change in the total penalty of all bins. Negative is an improvement.
    pub penalty_change: f32,
}

/// What each slot copies from its bin.
#[derive(Clone, Copy)]
pub struct BinSummary {
    pub index: usize,
    pub penalty: f32,
    /// The total weight of the bin's items.
    pub weight: f32,
}

/// One dimension of a block of slots, in shares of a bin.
#[derive(Clone, Copy, Default)]
struct Amounts {
    size: Lanes<f32>,
    /// What the bin would have free without this slot. Negative if it would still overflow.
    free: Lanes<f32>,
}

#[derive(Clone, Copy, Default)]
struct Block {
    bin: Lanes<u32>,
    /// Equal for slots of equal size, whose swap would change nothing.
    size_class: Lanes<u32>,
    bin_penalty: Lanes<f32>,
    weight: Lanes<f32>,
    weight_of_others: Lanes<f32>,
}

pub struct Slots {
    dimensions: usize,
    /// Added to the excess of every bin that overflows.
    overflow_cost: f32,
    blocks: Vec<Block>,
    amounts: Vec<Amounts>,
}

impl Slots {
    /// Slots are empty until [`Self::set_size`], and disabled until [`Self::update`].
    pub fn new(count: usize, dimensions: usize, overflow_cost: f32) -> Self {
        let disabled = Block {
            bin_penalty: Lanes([DISABLED_PENALTY; LANES]),
            size_class: Lanes([EMPTY_SIZE_CLASS; LANES]),
            ..Block::default()
        };
        let blocks = vec![disabled; count.div_ceil(LANES)];
        let amounts = vec![Amounts::default(); blocks.len() * dimensions];
        Self {
            dimensions,
            overflow_cost,
            blocks,
            amounts,
        }
    }

    pub fn block_count(&self) -> usize {
        self.blocks.len()
    }

    /// The penalty of a bin whose items weigh `weight` and overflow it by `excess` in all.
    pub fn penalty(&self, excess: f32, weight: f32) -> f32 {
        if excess > 0.0 {
            (excess + self.overflow_cost) * weight
        } else {
            0.0
        }
    }

    pub fn set_size(&mut self, slot: usize, size_class: usize, size: impl Iterator<Item = f32>) {
        self.blocks[slot / LANES].size_class[slot % LANES] = size_class as u32;
        for (amounts, size) in self.amounts_mut(slot).iter_mut().zip(size) {
            amounts.size[slot % LANES] = size;
        }
    }

    pub fn update(
        &mut self,
        slot: usize,
        weight: f32,
        bin: BinSummary,
        free: impl Iterator<Item = f32>,
    ) {
        let block = &mut self.blocks[slot / LANES];
        let lane = slot % LANES;
        block.bin[lane] = bin.index as u32;
        block.bin_penalty[lane] = bin.penalty;
        block.weight[lane] = weight;
        block.weight_of_others[lane] = bin.weight - weight;
        for (amounts, free) in self.amounts_mut(slot).iter_mut().zip(free) {
            amounts.free[lane] = free;
        }
    }

    /// Leaves the slot out of every swap.
    pub fn disable(&mut self, slot: usize) {
        self.blocks[slot / LANES].bin_penalty[slot % LANES] = DISABLED_PENALTY;
    }

    #[inline(always)]
    fn amounts(&self, block: usize) -> &[Amounts] {
        &self.amounts[block * self.dimensions..][..self.dimensions]
    }

    fn amounts_mut(&mut self, slot: usize) -> &mut [Amounts] {
        &mut self.amounts[slot / LANES * self.dimensions..][..self.dimensions]
    }
}

/// Finds the slot in `blocks` that is best swapped with `item`.
pub struct BestSwap<'a> {
    pub slots: &'a Slots,
    pub item: usize,
    pub blocks: StepBy<Range<usize>>,
}

impl WithSimd for BestSwap<'_> {
    type Output = Option<Swap>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
        let Self {
            slots,
            item,
            blocks,
        } = self;
        let own = &slots.blocks[item / LANES];
        let lane = item % LANES;
        let own_amounts = slots.amounts(item / LANES);
        let bin = simd.splat_u32s(own.bin[lane]);
        let size_class = simd.splat_u32s(own.size_class[lane]);
        let weight = simd.splat_f32s(own.weight[lane]);
        let weight_of_others = simd.splat_f32s(own.weight_of_others[lane]);
        let overflow_cost = simd.splat_f32s(slots.overflow_cost);
        let mut best = ArgMin::new(simd);
        for index in blocks {
            let block = &slots.blocks[index];
            let amounts = slots.amounts(index);
            for part in 0..parts_per_row::<S>() {
                // The excess after the swap: `here` in the item's bin, `there` in the other slot's.
                let mut here = simd.splat_f32s(0.0);
                let mut there = simd.splat_f32s(0.0);
                for (own, other) in own_amounts.iter().zip(amounts) {
                    let size = simd.splat_f32s(own.size[lane]);
                    let free = simd.splat_f32s(own.free[lane]);
                    here = add_excess(simd, here, other.size.vector::<S>(part), free);
                    there = add_excess(simd, there, size, other.free.vector::<S>(part));
                }
                let weight_here = simd.add_f32s(weight_of_others, block.weight.vector::<S>(part));
                let weight_there = simd.add_f32s(weight, block.weight_of_others.vector::<S>(part));
                let penalty_after = simd.add_f32s(
                    penalty(simd, here, overflow_cost, weight_here),
                    penalty(simd, there, overflow_cost, weight_there),
                );
                // The penalty of the item's own bin is the same for all, and is subtracted last.
                let cost = simd.sub_f32s(penalty_after, block.bin_penalty.vector::<S>(part));
                let changes_nothing = simd.or_m32s(
                    simd.equal_u32s(block.bin.vector::<S>(part), bin),
                    simd.equal_u32s(block.size_class.vector::<S>(part), size_class),
                );
                best.update(index, part, cost, simd.not_m32s(changes_nothing));
            }
        }
        let (slot, cost) = best.finish()?;
        Some(Swap {
            item,
            slot,
            penalty_change: cost - own.bin_penalty[lane],
        })
    }
}

#[inline(always)]
fn add_excess<S: Simd>(simd: S, sum: S::f32s, size: S::f32s, free: S::f32s) -> S::f32s {
    simd.add_f32s(
        sum,
        simd.max_f32s(simd.sub_f32s(size, free), simd.splat_f32s(0.0)),
    )
}

/// [`Slots::penalty`], for a vector.
#[inline(always)]
fn penalty<S: Simd>(simd: S, excess: S::f32s, overflow_cost: S::f32s, weight: S::f32s) -> S::f32s {
    let zero = simd.splat_f32s(0.0);
    let penalty = simd.mul_f32s(simd.add_f32s(excess, overflow_cost), weight);
    simd.select_f32s(simd.less_than_f32s(zero, excess), penalty, zero)
}
