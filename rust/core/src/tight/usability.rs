//! How much of a node's free scarce resources the workload profile could still use.
//!
//! Each shape counts the amount that it could reach: none if no replica fits, and less if CPU or
//! memory would run out first. The result is the weighted sum over the shapes. What a shape cannot
//! reach is what Weng et al. call fragmentation.

use std::collections::BTreeMap;
use std::iter::once;

use smallvec::SmallVec;

use super::free_resources::{CPU_COLUMN, FreeResources, MEMORY_COLUMN};
use crate::model::WHOLE_DEVICE;

/// The part of a reachable amount's value that is lost if there is no CPU or memory to go with it.
const STRANDING_PENALTY: f32 = 0.25;
/// Similar shapes are merged, more and more coarsely, until no more than this many are left.
const MAX_MERGED_SHAPES: usize = 96;
const MAX_COARSENESS: u32 = 4;

/// By device class: whether a shape accepts it. `None` if the resource is not a device on the node.
type AcceptedDevices = Option<Vec<bool>>;

/// One shape's demand for one scarce resource, on one class of node.
pub struct ShapeDemand<'a> {
    /// The scarce resource.
    pub column: usize,
    pub accepted: AcceptedDevices,
    /// The shape's whole ask, by column.
    pub amounts: &'a [i32],
    /// The value to this shape of an amount of 1 of the scarce resource.
    pub weight: f64,
}

/// The demands on one class of node.
pub struct Usability {
    buckets: Vec<DemandBucket>,
}

/// Shapes that ask for the same amount of a scarce resource, and so can reach the same part of it.
struct DemandBucket {
    column: usize,
    accepted: AcceptedDevices,
    amount: i32,
    shapes: Vec<MergedShape>,
}

/// The weighted mean of some similar shapes.
struct MergedShape {
    weight: f32,
    cpu: Requirement,
    memory: Requirement,
    /// Each with its column.
    others: SmallVec<[(usize, Requirement); 1]>,
}

/// What each replica takes of a resource other than the scarce one.
#[derive(Clone, Copy)]
struct Requirement {
    amount: i32,
    /// The replica's scarce amount divided by `amount`.
    scarce_ratio: f32,
}

impl Usability {
    pub fn new(demands: &[ShapeDemand]) -> Self {
        let mut merged = merge_similar(demands, 0);
        for coarseness in 1..=MAX_COARSENESS {
            if merged.len() <= MAX_MERGED_SHAPES {
                break;
            }
            merged = merge_similar(demands, coarseness);
        }
        let mut buckets: Vec<DemandBucket> = Vec::new();
        for (key, sums) in merged {
            let amounts = sums.mean_amounts();
            let amount = amounts[key.column];
            let shape = MergedShape::new(&amounts, key.column, sums.weight);
            if let Some(bucket) = buckets.last_mut()
                && bucket.column == key.column
                && bucket.accepted == *key.accepted
                && bucket.amount == amount
            {
                bucket.shapes.push(shape);
            } else {
                buckets.push(DemandBucket {
                    column: key.column,
                    accepted: key.accepted.clone(),
                    amount,
                    shapes: vec![shape],
                });
            }
        }
        Self { buckets }
    }

    pub fn has_demand(&self) -> bool {
        !self.buckets.is_empty()
    }

    /// How many terms [`Self::value`] adds up.
    pub fn term_count(&self) -> usize {
        self.buckets.iter().map(|bucket| bucket.shapes.len()).sum()
    }

    /// The value falls by at least this much for each unit of CPU, and of memory, that is taken.
    ///
    /// Each shape's term is the least of some linear functions until the shape no longer fits, and is
    /// nothing after that. So it never lies above the function that is the least here.
    pub fn slopes(&self, free: &FreeResources) -> [f32; 2] {
        let room = free.room.as_slice();
        let (cpu, memory) = (room[CPU_COLUMN], room[MEMORY_COLUMN]);
        let mut slopes = [0.0; 2];
        for bucket in &self.buckets {
            let reachable = bucket.reachable(free);
            if reachable < bucket.amount {
                continue;
            }
            for shape in &bucket.shapes {
                let mut fits = (cpu >= shape.cpu.amount) & (memory >= shape.memory.amount);
                let mut by_others = reachable as f32;
                for &(column, other) in &shape.others {
                    fits &= room[column] >= other.amount;
                    by_others = min(by_others, room[column] as f32 * other.scarce_ratio);
                }
                let by_cpu = cpu as f32 * shape.cpu.scarce_ratio;
                let by_memory = memory as f32 * shape.memory.scarce_ratio;
                let weight = if fits & (min(by_cpu, by_memory) < by_others) {
                    shape.weight
                } else {
                    0.0
                };
                let (of_cpu, of_memory) = if by_cpu <= by_memory {
                    (weight, 0.0)
                } else {
                    (0.0, weight)
                };
                slopes[0] += of_cpu * shape.cpu.scarce_ratio;
                slopes[1] += of_memory * shape.memory.scarce_ratio;
            }
        }
        slopes.map(|slope| STRANDING_PENALTY * slope)
    }

    pub fn value(&self, free: &FreeResources) -> f64 {
        let room = free.room.as_slice();
        let cpu = room[CPU_COLUMN];
        let memory = room[MEMORY_COLUMN];
        let mut value = 0.0;
        for bucket in &self.buckets {
            let reachable = bucket.reachable(free);
            if reachable < bucket.amount {
                continue;
            }
            let reachable = reachable as f32;
            let mut sum = 0.0;
            for shape in &bucket.shapes {
                let mut fits = (cpu >= shape.cpu.amount) & (memory >= shape.memory.amount);
                // How much of it the shape could use before another resource ran out.
                let mut supported = min(reachable, cpu as f32 * shape.cpu.scarce_ratio);
                supported = min(supported, memory as f32 * shape.memory.scarce_ratio);
                for &(column, other) in &shape.others {
                    fits &= room[column] >= other.amount;
                    supported = min(supported, room[column] as f32 * other.scarce_ratio);
                }
                let weight = if fits { shape.weight } else { 0.0 };
                let usable = (1.0 - STRANDING_PENALTY) * reachable + STRANDING_PENALTY * supported;
                sum += weight * usable;
            }
            value += f64::from(sum);
        }
        value
    }
}

impl DemandBucket {
    /// The free scarce amount, less the devices that these shapes refuse or do not fit.
    fn reachable(&self, free: &FreeResources) -> i32 {
        let Some(accepted) = &self.accepted else {
            return free.room[self.column];
        };
        let per_device = self.amount.min(WHOLE_DEVICE);
        free.devices
            .iter()
            .filter(|device| device.free >= per_device && accepted[usize::from(device.class)])
            .map(|device| device.free)
            .sum()
    }
}

impl MergedShape {
    fn new(amounts: &[i32], scarce_column: usize, weight: f64) -> Self {
        let requirement = |column: usize| Requirement {
            amount: amounts[column],
            scarce_ratio: amounts[scarce_column] as f32 / amounts[column].max(1) as f32,
        };
        let others = (MEMORY_COLUMN + 1..amounts.len())
            .filter(|&column| column != scarce_column && amounts[column] > 0)
            .map(|column| (column, requirement(column)))
            .collect();
        Self {
            weight: weight as f32,
            cpu: requirement(CPU_COLUMN),
            memory: requirement(MEMORY_COLUMN),
            others,
        }
    }
}

/// There is no NaN here, so this spares the test that `f32::min` makes.
fn min(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

/// Demands with equal keys are merged. The order puts those of one [`DemandBucket`] side by side.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct MergeKey<'a> {
    column: usize,
    accepted: &'a AcceptedDevices,
    /// The scarce amount and then every column's, each rounded to a size class.
    sizes: SmallVec<[u32; 6]>,
}

impl<'a> MergeKey<'a> {
    fn new(demand: &'a ShapeDemand, coarseness: u32) -> Self {
        let scarce_amount = demand.amounts[demand.column];
        // A fraction must never merge with a whole device, nor two devices with three.
        let is_whole_devices = demand.accepted.is_some() && scarce_amount >= WHOLE_DEVICE;
        let scarce_size = if coarseness < 2 || is_whole_devices {
            scarce_amount as u32
        } else {
            size_class(scarce_amount)
        };
        let sizes = demand
            .amounts
            .iter()
            .map(|&amount| size_class(amount).div_ceil(1 << coarseness));
        Self {
            column: demand.column,
            accepted: &demand.accepted,
            sizes: once(scarce_size).chain(sizes).collect(),
        }
    }
}

struct WeightedSums {
    weight: f64,
    /// By column: the sum of weight times amount.
    amounts: Vec<f64>,
}

impl WeightedSums {
    fn mean_amounts(&self) -> Vec<i32> {
        let rounded_mean = |sum: &f64| (sum / self.weight + 0.5) as i32;
        self.amounts.iter().map(rounded_mean).collect()
    }
}

fn merge_similar<'a>(
    demands: &'a [ShapeDemand],
    coarseness: u32,
) -> BTreeMap<MergeKey<'a>, WeightedSums> {
    let mut merged = BTreeMap::new();
    for demand in demands {
        let key = MergeKey::new(demand, coarseness);
        let sums = merged.entry(key).or_insert_with(|| WeightedSums {
            weight: 0.0,
            amounts: vec![0.0; demand.amounts.len()],
        });
        sums.weight += demand.weight;
        for (sum, &amount) in sums.amounts.iter_mut().zip(demand.amounts) {
            *sum += demand.weight * f64::from(amount);
        }
    }
    merged
}

/// 0 for nothing, and one more each time an amount grows by the square root of 2.
fn size_class(amount: i32) -> u32 {
    i64::from(amount)
        .pow(2)
        .checked_ilog2()
        .map_or(0, |log| log + 1)
}
