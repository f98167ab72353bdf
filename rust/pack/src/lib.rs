//! Offline vector bin packing: put items of several dimensions into the fewest identical bins.
//!
//! [`pack`] takes the better of two greedy packings, then removes one bin at a time by local
//! search until it meets [`lower_bound`] or has spent its budget.
//!
//! The crate reads no clock. Fit is decided on integers; floats only rank the choices, one lane at
//! a time and without fused operations, so every CPU gives the same answer.

mod bound;
mod greedy;
mod instance;
mod lanes;
mod meter;
mod search;
mod swaps;

pub use bound::lower_bound;
pub use instance::Instance;

use fastrand::Rng;
use meter::Meter;
use pulp::Arch;

/// The work that a budget of 1 buys for each item.
const WORK_PER_ITEM: f64 = 400_000.0;
/// Items past this many add nothing to the budget, so that a default call takes seconds at most.
const MOST_ITEMS_BUDGETED: usize = 2_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packing {
    pub bins: usize,
    pub lower_bound: usize,
    /// Each item's bin. Bins are numbered in the order of their first items.
    pub assignment: Vec<usize>,
}

/// Packs `instance`, searching for `budget` times the default amount of work.
///
/// `should_stop` is asked many times a second. Once it says yes, the best packing so far is
/// completed and returned.
pub fn pack(
    instance: &Instance,
    budget: f64,
    seed: u64,
    should_stop: &mut dyn FnMut() -> bool,
) -> Packing {
    pack_on(Arch::new(), instance, budget, seed, should_stop)
}

fn pack_on(
    arch: Arch,
    instance: &Instance,
    budget: f64,
    seed: u64,
    should_stop: &mut dyn FnMut() -> bool,
) -> Packing {
    let mut rng = Rng::with_seed(seed);
    let mut meter = Meter::new(should_stop);
    let lower_bound = bound::metered(instance, &mut meter);
    let mut best = greedy::best_fit(instance, &mut meter);
    if best.bins > lower_bound
        && let Some(other) = greedy::bin_by_bin(arch, instance, &mut rng, &mut meter)
        && other.bins < best.bins
    {
        best = other;
    }
    meter.allow((budget * WORK_PER_ITEM * instance.len().min(MOST_ITEMS_BUDGETED) as f64) as u64);
    if best.bins > lower_bound && meter.has_work_left() {
        search::improve(arch, instance, &mut best, lower_bound, rng, &mut meter);
    }
    let assignment = instance.assignment(&best.bin_of);
    let bins = assignment.iter().max().map_or(0, |last| last + 1);
    Packing {
        bins,
        lower_bound,
        assignment,
    }
}

/// A packing of an instance's rows. Bin labels are below the number of rows, and may have gaps.
struct Layout {
    bins: usize,
    bin_of: Vec<usize>,
}

#[cfg(test)]
mod tests;
