//! Offline vector bin packing: put items of several dimensions into the fewest identical bins.
//!
//! [`pack`] takes the better of two greedy packings, best fit decreasing and the dot-product
//! heuristic. It then removes one bin at a time by local search, until it meets [`lower_bound`] or
//! has spent its budget.
//!
//! The crate reads no clock. Fit is decided on integers; floats only rank the choices, one lane at
//! a time and without fused operations, so every CPU gives the same answer.

mod best_fit;
mod bounds;
mod dot_product;
mod instance;
mod local_search;
mod random;
mod simd;
mod solution;
mod swaps;
mod work;

pub use instance::Instance;

use fastrand::Rng;
use pulp::Arch;
use work::WorkCounter;

/// The units of work that a budget of 1 allows for each item.
const WORK_PER_ITEM: f64 = 400_000.0;
/// Items past this many add nothing to the budget, so that a default call takes seconds at most.
const MAX_ITEMS_BUDGETED: usize = 2_000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packing {
    pub bins: usize,
    pub lower_bound: usize,
    /// Each item's bin. Bins are numbered in the order of their first items.
    pub assignment: Vec<usize>,
}

/// Packs `instance`, searching for `budget` times the default amount of work.
///
/// `should_stop` is called many times a second. Once it returns true, the best packing so far is
/// completed and returned.
pub fn pack(
    instance: &Instance,
    budget: f64,
    seed: u64,
    should_stop: &mut dyn FnMut() -> bool,
) -> Packing {
    pack_on(Arch::new(), instance, budget, seed, should_stop)
}

/// A number of bins that no packing of `instance` can go below.
///
/// Once `should_stop` returns true, only the total size of the items is still counted.
pub fn lower_bound(instance: &Instance, should_stop: &mut dyn FnMut() -> bool) -> usize {
    bounds::best_bound(instance, &mut WorkCounter::new(should_stop))
}

fn pack_on(
    arch: Arch,
    instance: &Instance,
    budget: f64,
    seed: u64,
    should_stop: &mut dyn FnMut() -> bool,
) -> Packing {
    let mut rng = Rng::with_seed(seed);
    let mut work = WorkCounter::new(should_stop);
    let lower_bound = bounds::best_bound(instance, &mut work);
    let mut best = best_fit::pack(instance, &mut work);
    if best.bins > lower_bound
        && let Some(other) = dot_product::pack(arch, instance, &mut rng, &mut work)
        && other.bins < best.bins
    {
        best = other;
    }

    let items_budgeted = instance.len().min(MAX_ITEMS_BUDGETED);
    work.limit_to((budget * WORK_PER_ITEM * items_budgeted as f64) as u64);
    if best.bins > lower_bound && work.may_continue() {
        local_search::improve(arch, instance, &mut best, lower_bound, rng, &mut work);
    }

    let assignment = instance.assignment(&best.bin_of);
    let bins = assignment.iter().max().map_or(0, |last| last + 1);
    Packing {
        bins,
        lower_bound,
        assignment,
    }
}

#[cfg(test)]
mod tests;
