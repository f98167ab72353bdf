//! The range of many rows, and the best score that any row in such a range could have.

use std::array::from_fn;

use pulp::{Simd, WithSimd};

use super::kernel::{Block, LANES, Lanes, Mask, PerLane, Probe, Sift, SimdLevel};
use crate::model::NodeId;
use crate::rules::UNFIT;

// A box's sides. The first three come in pairs, for CPU and for memory. None is ever negative, so
// those that are floats can be kept and compared as their bits.
const ROOM: usize = 0;
const SCALE: usize = 2;
/// Room as a fraction of the node.
const FREE: usize = 4;
const NODE: usize = 6;
const SIDES: usize = 7;

/// More than the rounding of the few products that a bound and a score are made of.
const SLACK: f32 = 4.0 * f32::EPSILON;

/// One box.
#[derive(Clone, Copy)]
pub struct Extent {
    least: [i32; SIDES],
    most: [i32; SIDES],
}

/// A box in each lane.
#[derive(Clone)]
#[repr(align(64))]
pub struct Boxes {
    least: [Lanes<i32>; SIDES],
    most: [Lanes<i32>; SIDES],
}

impl Extent {
    /// The box around a block's open rows.
    pub fn of_rows(rows: &Block, nodes: &Lanes<NodeId>, level: SimdLevel) -> Self {
        level.run(AroundRows { rows, nodes })
    }
}

impl Boxes {
    pub const EMPTY: Self = Self {
        least: [[i32::MAX; LANES]; SIDES],
        most: [[-1; LANES]; SIDES],
    };

    pub fn get(&self, lane: usize) -> Extent {
        let least = from_fn(|side| self.least[side][lane]);
        Extent {
            least,
            most: from_fn(|side| self.most[side][lane]),
        }
    }

    pub fn set(&mut self, lane: usize, extent: Extent) {
        for side in 0..SIDES {
            self.least[side][lane] = extent.least[side];
            self.most[side][lane] = extent.most[side];
        }
    }

    /// The box around them all.
    pub fn extent(&self, level: SimdLevel) -> Extent {
        level.run(self)
    }

    pub fn first_node(&self, lane: usize) -> NodeId {
        NodeId(self.least[NODE][lane] as u32)
    }

    /// Gives a score that no row in each box passes, and returns the boxes that reach `floor`.
    pub fn bound(&self, level: SimdLevel, probe: &Probe, floor: i32, out: &mut Lanes<i32>) -> Mask {
        let (boxes, probe) = (self, *probe);
        match probe.fit.packs() {
            true => level.run(Sift {
                lanes: Bounds::<true> { boxes, probe },
                floor,
                out,
            }),
            false => level.run(Sift {
                lanes: Bounds::<false> { boxes, probe },
                floor,
                out,
            }),
        }
    }
}

struct Bounds<'a, const PACKS: bool> {
    boxes: &'a Boxes,
    probe: Probe,
}

impl<const PACKS: bool> Bounds<'_, PACKS> {
    /// The best fraction of a resource that `ask` could leave on any row of a box.
    ///
    /// Going by room is exact among nodes of one size. Going by what is free is all but exact
    /// among nodes that are equally full, as empty ones are. Both hold, so the tighter counts.
    #[inline(always)]
    fn left(&self, lane: usize, resource: usize, ask: i32) -> f32 {
        let Boxes { least, most } = self.boxes;
        let (best, worst, slack) = if PACKS {
            (least, most, -SLACK)
        } else {
            (most, least, SLACK)
        };
        let real = |side: &Lanes<i32>| f32::from_bits(side[lane] as u32);
        let room = best[ROOM + resource][lane].wrapping_sub(ask).max(0);
        let by_room = room as f32 * real(&best[SCALE + resource]);
        let by_free = real(&best[FREE + resource]) * (1.0 + slack)
            - ask as f32 * real(&worst[SCALE + resource]) * (1.0 - slack);
        if (by_free > by_room) == PACKS {
            by_free
        } else {
            by_room
        }
    }
}

impl<const PACKS: bool> PerLane for Bounds<'_, PACKS> {
    #[inline(always)]
    fn value(&self, lane: usize) -> i32 {
        let (Probe { cpu, memory, fit }, most) = (self.probe, &self.boxes.most);
        let bound = fit.of_fractions(self.left(lane, 0, cpu), self.left(lane, 1, memory));
        if (most[ROOM][lane] >= cpu) & (most[ROOM + 1][lane] >= memory) {
            bound
        } else {
            UNFIT
        }
    }
}

struct AroundRows<'a> {
    rows: &'a Block,
    nodes: &'a Lanes<NodeId>,
}

impl WithSimd for AroundRows<'_> {
    type Output = Extent;

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> Extent {
        let mut extent = Extent {
            least: [i32::MAX; SIDES],
            most: [-1; SIDES],
        };
        for lane in 0..LANES {
            let row = self.rows.row(lane);
            let sides = [
                row.cpu,
                row.memory,
                row.cpu_scale.to_bits() as i32,
                row.memory_scale.to_bits() as i32,
                (row.cpu as f32 * row.cpu_scale).to_bits() as i32,
                (row.memory as f32 * row.memory_scale).to_bits() as i32,
                self.nodes[lane].0 as i32,
            ];
            // All ones is the least of these numbers when signed, and the greatest when not.
            let closed = -i32::from(!row.is_open());
            for (side, value) in sides.into_iter().enumerate() {
                extent.least[side] =
                    (extent.least[side] as u32).min((value | closed) as u32) as i32;
                extent.most[side] = extent.most[side].max(value | closed);
            }
        }
        extent
    }
}

impl WithSimd for &Boxes {
    type Output = Extent;

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> Extent {
        let mut extent = Extent {
            least: [i32::MAX; SIDES],
            most: [-1; SIDES],
        };
        for side in 0..SIDES {
            for lane in 0..LANES {
                extent.least[side] = extent.least[side].min(self.least[side][lane]);
                extent.most[side] = extent.most[side].max(self.most[side][lane]);
            }
        }
        extent
    }
}

#[cfg(test)]
mod tests {
    use super::super::kernel::Row;
    use super::*;
    use crate::model::Strategy;
    use crate::rules::{FitScorer, scale_of};

    #[test]
    fn no_row_scores_more_than_its_box() {
        let mut random = fastrand::Rng::with_seed(1);
        for level in SimdLevel::available().into_iter().cycle().take(6000) {
            let (size, spread) = (1 << random.u32(0..31), 1 << random.u32(0..12));
            let fullness = [0.0, random.f64(), -1.0][random.usize(0..3)];
            let mut rows = Block::CLOSED;
            for lane in 0..random.usize(1..5) {
                let [(cpu, cpu_scale), (memory, memory_scale)] = from_fn(|_| {
                    let usable = (size - random.i64(0..spread)).max(0);
                    ((usable as f64 * (1.0 - fullness)) as i32, scale_of(usable))
                });
                rows.set(
                    lane,
                    Row {
                        cpu,
                        memory,
                        cpu_scale,
                        memory_scale,
                    },
                );
            }
            let mut boxes = Boxes::EMPTY;
            boxes.set(0, Extent::of_rows(&rows, &[NodeId(0); LANES], level));
            for strategy in [Strategy::Binpack, Strategy::Spread] {
                let [cpu, memory] = from_fn(|_| random.i32(0..=size as i32) >> random.u32(0..8));
                let probe = Probe {
                    cpu,
                    memory,
                    fit: FitScorer::new(strategy),
                };
                let (mut scores, mut bounds) = ([0; LANES], [0; LANES]);
                level.score(&rows, &probe, 0, &mut scores);
                assert_eq!(boxes.bound(level, &probe, 0, &mut bounds) >> 1, 0);
                assert!(scores.iter().all(|&score| score <= bounds[0]));
            }
        }
    }
}
