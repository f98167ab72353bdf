//! Merges the workload profile's similar shapes, so that few have to be valued.

use std::collections::BTreeMap;
use std::iter::once;

use smallvec::SmallVec;

use crate::model::WHOLE_DEVICE;

/// Similar shapes are merged, more and more coarsely, until no more than this many are left.
const MAX_MERGED_SHAPES: usize = 96;
const MAX_COARSENESS: u32 = 4;

/// By device class: whether a shape accepts it. `None` if the resource is not a device on the node.
pub type AcceptedDevices = Option<Vec<bool>>;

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

/// Demands with equal keys are merged. The order is by scarce resource and accepted devices first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct MergeKey<'a> {
    pub column: usize,
    pub accepted: &'a AcceptedDevices,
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

pub struct WeightedSums {
    pub weight: f64,
    /// By column: the sum of weight times amount.
    amounts: Vec<f64>,
}

impl WeightedSums {
    pub fn mean_amounts(&self) -> Vec<i32> {
        let rounded_mean = |sum: &f64| (sum / self.weight + 0.5) as i32;
        self.amounts.iter().map(rounded_mean).collect()
    }
}

/// In order of key.
pub fn merge_shapes<'a>(demands: &'a [ShapeDemand]) -> Vec<(MergeKey<'a>, WeightedSums)> {
    let mut merged = merge_similar(demands, 0);
    for coarseness in 1..=MAX_COARSENESS {
        if merged.len() <= MAX_MERGED_SHAPES {
            break;
        }
        merged = merge_similar(demands, coarseness);
    }
    merged.into_iter().collect()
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
