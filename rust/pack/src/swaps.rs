//! Prices every swap of one item at once.
//!
//! A *slot* is an item, or a bin's vacancy: an item of no size and no weight, so that swapping with
//! it is a plain move. Each slot carries what a price needs to know about its bin, which makes the
//! scan a straight pass over memory.

use std::iter::StepBy;
use std::ops::Range;

use pulp::{Simd, WithSimd};

use crate::lanes::{LANES, Lanes, Lowest, parts};

/// What a slot knows of itself and its bin, apart from amounts.
#[derive(Clone, Copy)]
pub struct Standing {
    pub bin: usize,
    pub bin_penalty: f32,
    pub weight: f32,
    pub bin_weight: f32,
}

/// One dimension of a block of slots, in shares of a bin.
#[derive(Clone, Copy, Default)]
struct Amounts {
    size: Lanes<f32>,
    /// What the bin would have free without this slot. Negative if it would still overflow.
    room: Lanes<f32>,
}

#[derive(Clone, Copy, Default)]
struct Block {
    bin: Lanes<u32>,
    /// Equal for slots of equal size, whose swap would change nothing.
    shape: Lanes<u32>,
    bin_penalty: Lanes<f32>,
    weight: Lanes<f32>,
    weight_of_others: Lanes<f32>,
}

pub struct Slots {
    dimensions: usize,
    /// What overflowing at all adds to a bin's excess.
    toll: f32,
    blocks: Vec<Block>,
    amounts: Vec<Amounts>,
}

impl Slots {
    /// All slots begin closed, and as vacancies.
    pub fn new(count: usize, dimensions: usize, toll: f32) -> Self {
        let closed = Block {
            bin_penalty: Lanes([f32::NEG_INFINITY; LANES]),
            shape: Lanes([u32::MAX; LANES]),
            ..Block::default()
        };
        let blocks = vec![closed; count.div_ceil(LANES)];
        let amounts = vec![Amounts::default(); blocks.len() * dimensions];
        Self {
            dimensions,
            toll,
            blocks,
            amounts,
        }
    }

    pub fn blocks(&self) -> usize {
        self.blocks.len()
    }

    /// The penalty of a bin whose items weigh `weight` and overflow it by `excess` in all.
    pub fn penalty(&self, excess: f32, weight: f32) -> f32 {
        if excess > 0.0 {
            (excess + self.toll) * weight
        } else {
            0.0
        }
    }

    pub fn set_size(&mut self, slot: usize, shape: usize, size: impl Iterator<Item = f32>) {
        self.blocks[slot / LANES].shape[slot % LANES] = shape as u32;
        for (amounts, size) in self.amounts_mut(slot).iter_mut().zip(size) {
            amounts.size[slot % LANES] = size;
        }
    }

    pub fn update(&mut self, slot: usize, standing: Standing, room: impl Iterator<Item = f32>) {
        let (block, lane) = (&mut self.blocks[slot / LANES], slot % LANES);
        block.bin[lane] = standing.bin as u32;
        block.bin_penalty[lane] = standing.bin_penalty;
        block.weight[lane] = standing.weight;
        block.weight_of_others[lane] = standing.bin_weight - standing.weight;
        for (amounts, room) in self.amounts_mut(slot).iter_mut().zip(room) {
            amounts.room[lane] = room;
        }
    }

    /// Prices the slot out of every swap.
    pub fn close(&mut self, slot: usize) {
        self.blocks[slot / LANES].bin_penalty[slot % LANES] = f32::NEG_INFINITY;
    }

    #[inline(always)]
    fn amounts(&self, block: usize) -> &[Amounts] {
        &self.amounts[block * self.dimensions..][..self.dimensions]
    }

    fn amounts_mut(&mut self, slot: usize) -> &mut [Amounts] {
        &mut self.amounts[slot / LANES * self.dimensions..][..self.dimensions]
    }
}

/// Finds the slot in `blocks` that is best swapped with `item`, and the change in total penalty.
pub struct BestSwap<'a> {
    pub slots: &'a Slots,
    pub item: usize,
    pub blocks: StepBy<Range<usize>>,
}

impl WithSimd for BestSwap<'_> {
    type Output = Option<(usize, f32)>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Self::Output {
        let Self {
            slots,
            item,
            blocks,
        } = self;
        let (own, lane) = (&slots.blocks[item / LANES], item % LANES);
        let own_amounts = slots.amounts(item / LANES);
        let (bin, shape) = (
            simd.splat_u32s(own.bin[lane]),
            simd.splat_u32s(own.shape[lane]),
        );
        let weight = simd.splat_f32s(own.weight[lane]);
        let weight_of_others = simd.splat_f32s(own.weight_of_others[lane]);
        let toll = simd.splat_f32s(slots.toll);
        let mut lowest = Lowest::new(simd);
        for index in blocks {
            let (block, amounts) = (&slots.blocks[index], slots.amounts(index));
            for part in 0..parts::<S>() {
                // The excess after the swap: here in the item's bin, there in the other slot's.
                let (mut here, mut there) = (simd.splat_f32s(0.0), simd.splat_f32s(0.0));
                for (own, other) in own_amounts.iter().zip(amounts) {
                    let size = simd.splat_f32s(own.size[lane]);
                    let room = simd.splat_f32s(own.room[lane]);
                    here = add_excess(simd, here, other.size.vector::<S>(part), room);
                    there = add_excess(simd, there, size, other.room.vector::<S>(part));
                }
                let weight_here = simd.add_f32s(weight_of_others, block.weight.vector::<S>(part));
                let weight_there = simd.add_f32s(weight, block.weight_of_others.vector::<S>(part));
                let after = simd.add_f32s(
                    penalty(simd, here, toll, weight_here),
                    penalty(simd, there, toll, weight_there),
                );
                let price = simd.sub_f32s(after, block.bin_penalty.vector::<S>(part));
                let pointless = simd.or_m32s(
                    simd.equal_u32s(block.bin.vector::<S>(part), bin),
                    simd.equal_u32s(block.shape.vector::<S>(part), shape),
                );
                lowest.see(index, part, price, simd.not_m32s(pointless));
            }
        }
        lowest
            .found()
            .map(|(slot, price)| (slot, price - own.bin_penalty[lane]))
    }
}

#[inline(always)]
fn add_excess<S: Simd>(simd: S, sum: S::f32s, size: S::f32s, room: S::f32s) -> S::f32s {
    simd.add_f32s(
        sum,
        simd.max_f32s(simd.sub_f32s(size, room), simd.splat_f32s(0.0)),
    )
}

/// [`Slots::penalty`], for a vector.
#[inline(always)]
fn penalty<S: Simd>(simd: S, excess: S::f32s, toll: S::f32s, weight: S::f32s) -> S::f32s {
    let zero = simd.splat_f32s(0.0);
    let penalty = simd.mul_f32s(simd.add_f32s(excess, toll), weight);
    simd.select_f32s(simd.less_than_f32s(zero, excess), penalty, zero)
}
