//! The dot-product heuristic of Panigrahy, Talwar, Uyeda and Wieder, "Heuristics for Vector Bin
//! Packing" (2011), with each dimension scaled by the bin's capacity.
//!
//! It fills one bin at a time. The next item is the one that fits and whose size has the largest
//! dot product with the bin's free capacity. Only a bounded random sample of the items is scored.

use fastrand::Rng;
use pulp::{Arch, Simd, WithSimd};

use crate::instance::{Instance, subtract};
use crate::random::shuffle;
use crate::simd::{ArgMin, LANES, Lanes, parts_per_row};
use crate::solution::Solution;
use crate::work::WorkCounter;

/// How many items a bin chooses from.
const MAX_CANDIDATES: usize = 2_048;
/// The size in a lane that holds no item. It fits no bin, so the kernel needs no mask.
const PADDING_SIZE: u32 = u32::MAX;

/// Returns `None` if it is told to stop.
pub fn pack(
    arch: Arch,
    instance: &Instance,
    rng: &mut Rng,
    work: &mut WorkCounter,
) -> Option<Solution> {
    let mut waiting: Vec<usize> = (0..instance.len()).collect();
    shuffle(rng, &mut waiting);
    let mut candidates = Candidates::new(instance);
    while candidates.items.len() < MAX_CANDIDATES
        && let Some(item) = waiting.pop()
    {
        candidates.push(item);
    }
    let mut solution = Solution {
        bins: 0,
        bin_of: vec![0; instance.len()],
    };
    while !candidates.items.is_empty() {
        let mut free = instance.capacity().to_vec();
        while let Some(position) = candidates.best_for(arch, &free) {
            work.spend(candidates.rows.len());
            if !work.may_continue() {
                return None;
            }
            let item = candidates.remove(position);
            subtract(instance.size(item), &mut free);
            solution.bin_of[item] = solution.bins;
            if let Some(next) = waiting.pop() {
                candidates.push(next);
            }
        }
        solution.bins += 1;
    }
    Some(solution)
}

/// One dimension of a block of `LANES` candidates.
#[derive(Clone, Copy)]
struct Row {
    size: Lanes<u32>,
    /// The size as a share of a bin.
    share: Lanes<f32>,
}

/// The items that a bin chooses from.
struct Candidates<'a> {
    instance: &'a Instance,
    scales: Vec<f32>,
    items: Vec<usize>,
    /// For each block of items, one row for each dimension.
    rows: Vec<Row>,
}

impl<'a> Candidates<'a> {
    fn new(instance: &'a Instance) -> Self {
        let blocks = instance.len().min(MAX_CANDIDATES).div_ceil(LANES);
        let padding = Row {
            size: Lanes([PADDING_SIZE; LANES]),
            share: Lanes::default(),
        };
        Self {
            instance,
            scales: instance.scales(),
            items: Vec::new(),
            rows: vec![padding; blocks * instance.dimensions()],
        }
    }

    /// The position of the best item that fits in `free`.
    fn best_for(&self, arch: Arch, free: &[u32]) -> Option<usize> {
        arch.dispatch(LargestDotProduct {
            candidates: self,
            free,
        })
    }

    fn push(&mut self, item: usize) {
        self.items.push(item);
        self.write_size(self.items.len() - 1);
    }

    fn remove(&mut self, position: usize) -> usize {
        let item = self.items.swap_remove(position);
        let end = self.items.len();
        // Not fitting in one dimension is enough to rule the lane out.
        let first_row = end / LANES * self.scales.len();
        self.rows[first_row].size[end % LANES] = PADDING_SIZE;
        if position < end {
            self.write_size(position);
        }
        item
    }

    fn write_size(&mut self, position: usize) {
        let size = self.instance.size(self.items[position]);
        let lane = position % LANES;
        let rows = &mut self.rows[position / LANES * self.scales.len()..];
        for (dimension, &amount) in size.iter().enumerate() {
            rows[dimension].size[lane] = amount;
            rows[dimension].share[lane] = amount as f32 * self.scales[dimension];
        }
    }
}

/// The kernel of [`Candidates::best_for`].
struct LargestDotProduct<'a> {
    candidates: &'a Candidates<'a>,
    free: &'a [u32],
}

impl WithSimd for LargestDotProduct<'_> {
    type Output = Option<usize>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Option<usize> {
        let Self { candidates, free } = self;
        let zero = simd.splat_f32s(0.0);
        let mut best = ArgMin::new(simd);
        let blocks_in_use = candidates.items.len().div_ceil(LANES);
        let blocks = candidates.rows.chunks_exact(free.len()).take(blocks_in_use);
        for (block, rows) in blocks.enumerate() {
            for part in 0..parts_per_row::<S>() {
                // The dot product is negated, so that the smallest is the best.
                let mut negated = zero;
                let mut fits = simd.equal_f32s(zero, zero);
                for ((row, &amount), scale) in rows.iter().zip(free).zip(&candidates.scales) {
                    let free_share = simd.splat_f32s(amount as f32 * scale);
                    let product = simd.mul_f32s(row.share.vector::<S>(part), free_share);
                    negated = simd.sub_f32s(negated, product);
                    let size = row.size.vector::<S>(part);
                    let fits_here = simd.less_than_or_equal_u32s(size, simd.splat_u32s(amount));
                    fits = simd.and_m32s(fits, fits_here);
                }
                best.update(block, part, negated, fits);
            }
        }
        best.finish().map(|(position, _)| position)
    }
}
