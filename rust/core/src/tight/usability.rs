//! How much of a node's free scarce resources the workload profile could still use.
//!
//! Each shape counts the amount that it could reach: none if no replica fits, and less if CPU or
//! memory would run out first. The result is the weighted sum over the shapes. What a shape cannot
//! reach is what Weng et al. call fragmentation.

use std::array::from_fn;

use pulp::{Simd, WithSimd};

use super::free_resources::{CPU_COLUMN, FreeResources, MEMORY_COLUMN};
use super::merging::{AcceptedDevices, MergeKey, ShapeDemand, WeightedSums, merge_shapes};
use crate::model::WHOLE_DEVICE;
use crate::search::SimdLevel;

/// The part of a reachable amount's value that is lost if there is no CPU or memory to go with it.
const STRANDING_PENALTY: f32 = 0.25;
/// So many shapes are valued side by side. It is the same on every CPU, as it fixes the order of sums.
const WIDTH: usize = 8;

type Lanes<T> = [T; WIDTH];

/// The demands on one class of node.
pub struct Usability {
    simd: SimdLevel,
    buckets: Vec<DemandBucket>,
}

/// Shapes that ask for the same scarce resource, and accept the same devices.
struct DemandBucket {
    column: usize,
    accepted: AcceptedDevices,
    blocks: Vec<ShapeBlock>,
}

/// In each lane, the weighted mean of some similar shapes. A spare lane has no weight.
struct ShapeBlock {
    weight: Lanes<f32>,
    amount: Lanes<i32>,
    /// What a device must have free to be of use.
    per_device: Lanes<i32>,
    cpu: Requirements,
    memory: Requirements,
    /// Each with its column.
    others: Vec<(usize, Requirements)>,
}

/// What each replica takes of a resource other than the scarce one.
struct Requirements {
    amount: Lanes<i32>,
    /// The replica's scarce amount divided by `amount`.
    scarce_ratio: Lanes<f32>,
}

/// How much of the scarce resource a block's shapes could use on one node, by each of the limits.
struct Limits {
    /// Nothing where no replica fits.
    weight: Lanes<f32>,
    reachable: Lanes<f32>,
    by_cpu: Lanes<f32>,
    by_memory: Lanes<f32>,
    /// No more than `reachable`.
    by_others: Lanes<f32>,
}

pub struct Tangent {
    /// Where nothing is taken.
    pub value: f64,
    /// How much it falls for each unit of CPU, and of memory.
    pub slopes: [f32; 2],
}

impl Usability {
    pub fn new(demands: &[ShapeDemand], simd: SimdLevel) -> Self {
        let merged = merge_shapes(demands);
        let buckets = merged
            .chunk_by(|(a, _), (b, _)| (a.column, a.accepted) == (b.column, b.accepted))
            .map(|shapes| DemandBucket {
                column: shapes[0].0.column,
                accepted: shapes[0].0.accepted.clone(),
                blocks: shapes.chunks(WIDTH).map(ShapeBlock::new).collect(),
            });
        Self {
            simd,
            buckets: buckets.collect(),
        }
    }

    pub fn has_demand(&self) -> bool {
        !self.buckets.is_empty()
    }

    /// More than the relative rounding error of a value or a slope.
    pub fn rounding_error(&self) -> f64 {
        let blocks: usize = self.buckets.iter().map(|bucket| bucket.blocks.len()).sum();
        (blocks + 8) as f64 * f64::from(f32::EPSILON) / 2.0
    }

    pub fn value(&self, free: &FreeResources) -> f64 {
        self.simd.run(ValueKernel(&self.buckets, free))
    }

    /// A plane that the value never lies above, whatever CPU and memory is taken. It is closest where
    /// the `typical` amounts are taken.
    ///
    /// Each shape's term is the least of some linear functions until the shape no longer fits, and is
    /// nothing after that. So it never lies above any one of those functions.
    pub fn tangent(&self, free: &FreeResources, typical: [f32; 2]) -> Tangent {
        self.simd.run(TangentKernel(&self.buckets, free, typical))
    }
}

struct ValueKernel<'a>(&'a [DemandBucket], &'a FreeResources);

impl WithSimd for ValueKernel<'_> {
    type Output = f64;

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> f64 {
        let Self(buckets, free) = self;
        let mut values = [0.0; WIDTH];
        for bucket in buckets {
            for block in &bucket.blocks {
                let limits = block.limits(bucket, free);
                for (lane, value) in values.iter_mut().enumerate() {
                    let by_amounts = min(limits.by_cpu[lane], limits.by_memory[lane]);
                    *value += limits.term(lane, min(by_amounts, limits.by_others[lane]));
                }
            }
        }
        sum(values)
    }
}

struct TangentKernel<'a>(&'a [DemandBucket], &'a FreeResources, [f32; 2]);

impl WithSimd for TangentKernel<'_> {
    type Output = Tangent;

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> Tangent {
        let Self(buckets, free, typical) = self;
        let [cpu, memory] =
            [CPU_COLUMN, MEMORY_COLUMN].map(|at| (free.room[at] as f32 - typical[at]).max(0.0));
        let [mut values, mut per_cpu, mut per_memory] = [[0.0; WIDTH]; 3];
        for bucket in buckets {
            for block in &bucket.blocks {
                let limits = block.limits(bucket, free);
                for lane in 0..WIDTH {
                    let ratios = [
                        block.cpu.scarce_ratio[lane],
                        block.memory.scarce_ratio[lane],
                    ];
                    let (by_cpu, by_memory) = (cpu * ratios[0], memory * ratios[1]);
                    let is_short = min(by_cpu, by_memory) < limits.by_others[lane];
                    let lacks_cpu = is_short & (by_cpu <= by_memory);
                    let lacks_memory = is_short & !lacks_cpu;
                    let supported = only_if(lacks_cpu, limits.by_cpu[lane])
                        + only_if(lacks_memory, limits.by_memory[lane])
                        + only_if(!is_short, limits.by_others[lane]);
                    values[lane] += limits.term(lane, supported);
                    per_cpu[lane] += only_if(lacks_cpu, limits.weight[lane] * ratios[0]);
                    per_memory[lane] += only_if(lacks_memory, limits.weight[lane] * ratios[1]);
                }
            }
        }
        Tangent {
            value: sum(values),
            slopes: [
                STRANDING_PENALTY * sum(per_cpu) as f32,
                STRANDING_PENALTY * sum(per_memory) as f32,
            ],
        }
    }
}

impl ShapeBlock {
    fn new(shapes: &[(MergeKey, WeightedSums)]) -> Self {
        let scarce = shapes[0].0.column;
        let means: Vec<_> = shapes.iter().map(|(_, sums)| sums.mean_amounts()).collect();
        let amounts = |column: usize| from_fn(|lane| means.get(lane).map_or(0, |of| of[column]));
        let amount: Lanes<i32> = amounts(scarce);
        let requirements = |column| {
            let own = amounts(column);
            Requirements {
                amount: own,
                scarce_ratio: from_fn(|lane| amount[lane] as f32 / own[lane].max(1) as f32),
            }
        };
        let others = (MEMORY_COLUMN + 1..means[0].len())
            .filter(|&column| column != scarce && amounts(column) != [0; WIDTH])
            .map(|column| (column, requirements(column)));
        Self {
            weight: from_fn(|lane| shapes.get(lane).map_or(0.0, |(_, sums)| sums.weight as f32)),
            amount,
            per_device: amount.map(|amount| amount.min(WHOLE_DEVICE)),
            cpu: requirements(CPU_COLUMN),
            memory: requirements(MEMORY_COLUMN),
            others: others.collect(),
        }
    }

    #[inline(always)]
    fn limits(&self, bucket: &DemandBucket, free: &FreeResources) -> Limits {
        let room = free.room.as_slice();
        let (cpu, memory) = (room[CPU_COLUMN], room[MEMORY_COLUMN]);
        let reachable = self.reachable(bucket, free);
        let mut limits = Limits {
            weight: self.weight,
            reachable: [0.0; WIDTH],
            by_cpu: [0.0; WIDTH],
            by_memory: [0.0; WIDTH],
            by_others: [0.0; WIDTH],
        };
        for (lane, reachable) in reachable.into_iter().enumerate() {
            let fits = (reachable >= self.amount[lane])
                & (cpu >= self.cpu.amount[lane])
                & (memory >= self.memory.amount[lane]);
            limits.weight[lane] = only_if(fits, self.weight[lane]);
            limits.reachable[lane] = reachable as f32;
            limits.by_cpu[lane] = cpu as f32 * self.cpu.scarce_ratio[lane];
            limits.by_memory[lane] = memory as f32 * self.memory.scarce_ratio[lane];
        }
        limits.by_others = limits.reachable;
        for (column, other) in &self.others {
            let room = room[*column];
            for lane in 0..WIDTH {
                let (amount, most) = (other.amount[lane], limits.by_others[lane]);
                let supported = min(most, room as f32 * other.scarce_ratio[lane]);
                limits.by_others[lane] = if amount > 0 { supported } else { most };
                limits.weight[lane] = only_if(room.max(0) >= amount, limits.weight[lane]);
            }
        }
        limits
    }

    /// The free scarce amount, less the devices that each shape refuses or does not fit.
    #[inline(always)]
    fn reachable(&self, bucket: &DemandBucket, free: &FreeResources) -> Lanes<i32> {
        let Some(accepted) = &bucket.accepted else {
            return [free.room[bucket.column]; WIDTH];
        };
        let mut reachable = [0_i32; WIDTH];
        for device in &free.devices {
            if accepted[usize::from(device.class)] {
                for (sum, &least) in reachable.iter_mut().zip(&self.per_device) {
                    // A node has few enough devices, and a check for overflow would not be vector code.
                    *sum = sum.wrapping_add(if device.free >= least { device.free } else { 0 });
                }
            }
        }
        reachable
    }
}

impl Limits {
    #[inline(always)]
    fn term(&self, lane: usize, supported: f32) -> f32 {
        self.weight[lane]
            * ((1.0 - STRANDING_PENALTY) * self.reachable[lane] + STRANDING_PENALTY * supported)
    }
}

#[inline(always)]
fn sum(lanes: Lanes<f32>) -> f64 {
    lanes.into_iter().map(f64::from).sum()
}

#[inline(always)]
fn only_if(holds: bool, value: f32) -> f32 {
    if holds { value } else { 0.0 }
}

/// There is no NaN here, so this spares the test that `f32::min` makes.
#[inline(always)]
fn min(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}
