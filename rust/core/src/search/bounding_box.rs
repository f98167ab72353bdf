//! The R-tree's bounding boxes, and an upper bound on the score of any node in a box.

use std::array::from_fn;

use pulp::{Simd, WithSimd};

use super::block::{Block, LANES, Lanes, Mask};
use super::kernel::{AlignedAsk, LaneFunction, ScoredAsk, SimdLevel};
use crate::model::NodeId;
use crate::rules::UNFIT;

// A box's dimensions. The first three come in pairs, for CPU and for memory. No coordinate is
// negative, so those that are floats can be kept and compared as their bits.
const ROOM: usize = 0;
const SCALE: usize = 2;
/// Room as a fraction of the node.
const FREE_FRACTION: usize = 4;
const NODE_ID: usize = 6;
const DIMENSIONS: usize = 7;

// Offsets within a pair of dimensions.
const OF_CPU: usize = 0;
const OF_MEMORY: usize = 1;

/// More than the relative rounding error of the few products that make up a bound and a score.
const ROUNDING_MARGIN: f32 = 4.0 * f32::EPSILON;

#[derive(Clone, Copy)]
pub struct BoundingBox {
    min: [i32; DIMENSIONS],
    max: [i32; DIMENSIONS],
}

/// A [`BoundingBox`] in each lane.
#[repr(align(64))]
pub struct BoundingBoxes {
    min: [Lanes<i32>; DIMENSIONS],
    max: [Lanes<i32>; DIMENSIONS],
}

impl BoundingBox {
    const EMPTY: Self = Self {
        min: [i32::MAX; DIMENSIONS],
        max: [-1; DIMENSIONS],
    };

    /// The box around a block's open lanes.
    pub fn around_block(block: &Block, nodes: &Lanes<NodeId>, simd: SimdLevel) -> Self {
        simd.run(AroundBlock { block, nodes })
    }
}

impl BoundingBoxes {
    pub const EMPTY: Self = Self {
        min: [[i32::MAX; LANES]; DIMENSIONS],
        max: [[-1; LANES]; DIMENSIONS],
    };

    pub fn get(&self, lane: usize) -> BoundingBox {
        BoundingBox {
            min: from_fn(|dimension| self.min[dimension][lane]),
            max: from_fn(|dimension| self.max[dimension][lane]),
        }
    }

    pub fn set(&mut self, lane: usize, bounding_box: BoundingBox) {
        for dimension in 0..DIMENSIONS {
            self.min[dimension][lane] = bounding_box.min[dimension];
            self.max[dimension][lane] = bounding_box.max[dimension];
        }
    }

    /// The box around them all.
    pub fn union(&self, simd: SimdLevel) -> BoundingBox {
        simd.run(Union(self))
    }

    /// The least id of any node in a box.
    pub fn first_node(&self, lane: usize) -> NodeId {
        NodeId(self.min[NODE_ID][lane] as u32)
    }

    /// Writes an upper bound on the fit scores in each box to `bounds`, and returns the boxes
    /// whose bound reaches `min_fit`.
    pub fn upper_bounds(
        &self,
        simd: SimdLevel,
        ask: &ScoredAsk,
        min_fit: i32,
        bounds: &mut Lanes<i32>,
    ) -> Mask {
        let boxes = self;
        let ask = *ask;
        if ask.scorer.packs() {
            simd.map_and_filter(UpperBounds::<true> { boxes, ask }, min_fit, bounds)
        } else {
            simd.map_and_filter(UpperBounds::<false> { boxes, ask }, min_fit, bounds)
        }
    }

    /// As [`Self::upper_bounds`].
    pub fn aligned_bounds(
        &self,
        simd: SimdLevel,
        ask: &AlignedAsk,
        min_fit: i32,
        bounds: &mut Lanes<i32>,
    ) -> Mask {
        simd.map_and_filter(AlignedBounds(self, *ask), min_fit, bounds)
    }
}

struct AlignedBounds<'a>(&'a BoundingBoxes, AlignedAsk);

impl LaneFunction for AlignedBounds<'_> {
    #[inline(always)]
    fn value(&self, lane: usize) -> i32 {
        let Self(BoundingBoxes { min, max }, ask) = self;
        let most_cpu = max[ROOM + OF_CPU][lane].wrapping_sub(ask.cpu);
        let most_memory = max[ROOM + OF_MEMORY][lane].wrapping_sub(ask.memory);
        let least = [
            min[ROOM + OF_CPU][lane].wrapping_sub(ask.cpu).max(0),
            min[ROOM + OF_MEMORY][lane].wrapping_sub(ask.memory).max(0),
        ];
        let bound = ask.alignment.bound(least, [most_cpu, most_memory]);
        if (most_cpu | most_memory) < 0 {
            UNFIT
        } else {
            bound
        }
    }
}

/// `PACKS` says whether the strategy prefers to leave less of a node free, or more.
struct UpperBounds<'a, const PACKS: bool> {
    boxes: &'a BoundingBoxes,
    ask: ScoredAsk,
}

impl<const PACKS: bool> UpperBounds<'_, PACKS> {
    /// The best fraction of a resource that taking `amount` could leave on any node in a box.
    ///
    /// There are two bounds, and the tighter is used. The one from room is exact among nodes of
    /// one size. The one from the free fraction is nearly exact among nodes that are equally full,
    /// as empty ones are.
    #[inline(always)]
    fn best_fraction_left(&self, lane: usize, resource: usize, amount: i32) -> f32 {
        let BoundingBoxes { min, max } = self.boxes;
        let (best, worst, margin) = if PACKS {
            (min, max, -ROUNDING_MARGIN)
        } else {
            (max, min, ROUNDING_MARGIN)
        };
        let float = |coordinates: &Lanes<i32>| f32::from_bits(coordinates[lane] as u32);
        let room = best[ROOM + resource][lane].wrapping_sub(amount).max(0);
        let from_room = room as f32 * float(&best[SCALE + resource]);
        let from_fraction = float(&best[FREE_FRACTION + resource]) * (1.0 + margin)
            - amount as f32 * float(&worst[SCALE + resource]) * (1.0 - margin);
        if (from_fraction > from_room) == PACKS {
            from_fraction
        } else {
            from_room
        }
    }
}

impl<const PACKS: bool> LaneFunction for UpperBounds<'_, PACKS> {
    #[inline(always)]
    fn value(&self, lane: usize) -> i32 {
        let ask = self.ask;
        let bound = ask.scorer.of_fractions(
            self.best_fraction_left(lane, OF_CPU, ask.cpu),
            self.best_fraction_left(lane, OF_MEMORY, ask.memory),
        );
        let max = &self.boxes.max;
        if (max[ROOM + OF_CPU][lane] >= ask.cpu) & (max[ROOM + OF_MEMORY][lane] >= ask.memory) {
            bound
        } else {
            UNFIT
        }
    }
}

struct AroundBlock<'a> {
    block: &'a Block,
    nodes: &'a Lanes<NodeId>,
}

impl WithSimd for AroundBlock<'_> {
    type Output = BoundingBox;

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> BoundingBox {
        let mut around = BoundingBox::EMPTY;
        for lane in 0..LANES {
            let room = self.block.get(lane);
            let point = [
                room.cpu,
                room.memory,
                room.cpu_scale.to_bits() as i32,
                room.memory_scale.to_bits() as i32,
                (room.cpu as f32 * room.cpu_scale).to_bits() as i32,
                (room.memory as f32 * room.memory_scale).to_bits() as i32,
                self.nodes[lane].0 as i32,
            ];
            // A closed lane's coordinates become all ones, which changes neither an unsigned
            // minimum nor a signed maximum.
            let closed = -i32::from(!room.is_open());
            for (dimension, coordinate) in point.into_iter().enumerate() {
                let coordinate = coordinate | closed;
                let min = (around.min[dimension] as u32).min(coordinate as u32);
                around.min[dimension] = min as i32;
                around.max[dimension] = around.max[dimension].max(coordinate);
            }
        }
        around
    }
}

struct Union<'a>(&'a BoundingBoxes);

impl WithSimd for Union<'_> {
    type Output = BoundingBox;

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> BoundingBox {
        let Self(boxes) = self;
        let mut union = BoundingBox::EMPTY;
        for dimension in 0..DIMENSIONS {
            for lane in 0..LANES {
                union.min[dimension] = union.min[dimension].min(boxes.min[dimension][lane]);
                union.max[dimension] = union.max[dimension].max(boxes.max[dimension][lane]);
            }
        }
        union
    }
}

#[cfg(test)]
mod tests {
    use super::super::block::NodeRoom;
    use super::*;
    use crate::model::Strategy;
    use crate::rules::{FitScorer, scale_of};

    #[test]
    fn no_node_scores_more_than_the_bound_of_its_box() {
        let mut random = fastrand::Rng::with_seed(1);
        for simd in SimdLevel::available().into_iter().cycle().take(6000) {
            let size = 1 << random.u32(0..31);
            let variation = 1 << random.u32(0..12);
            let fullness = [0.0, random.f64(), -1.0][random.usize(0..3)];
            let mut block = Block::CLOSED;
            for lane in 0..random.usize(1..5) {
                let [(cpu, cpu_scale), (memory, memory_scale)] = from_fn(|_| {
                    let usable = (size - random.i64(0..variation)).max(0);
                    ((usable as f64 * (1.0 - fullness)) as i32, scale_of(usable))
                });
                let room = NodeRoom {
                    cpu,
                    memory,
                    cpu_scale,
                    memory_scale,
                };
                block.set(lane, room);
            }
            let around = BoundingBox::around_block(&block, &[NodeId(0); LANES], simd);
            let mut boxes = BoundingBoxes::EMPTY;
            boxes.set(0, around);
            for strategy in [Strategy::Binpack, Strategy::Spread] {
                let [cpu, memory] = from_fn(|_| random.i32(0..=size as i32) >> random.u32(0..8));
                let ask = ScoredAsk {
                    cpu,
                    memory,
                    scorer: FitScorer::new(strategy),
                };
                let mut fits = [0; LANES];
                simd.score_block(&block, &ask, 0, &mut fits);
                let mut bounds = [0; LANES];
                let passed = boxes.upper_bounds(simd, &ask, 0, &mut bounds);
                assert_eq!(passed >> 1, 0, "an empty box passed");
                assert!(fits.iter().all(|&fit| fit <= bounds[0]));
            }
        }
    }
}
