//! Lower bounds on the number of bins.

use crate::instance::{Instance, fits, subtract};
use crate::work::WorkCounter;

/// Only this many of the largest items are tested against each other.
const MAX_CLIQUE_ITEMS: usize = 2_000;
/// The dual feasible function is tried with a bin cut into 1 to this many parts.
const MAX_PARTS: u64 = 10;

/// The best of the clique bound and the one-dimensional bounds, which are taken for each dimension
/// and for the combined size.
pub fn best_bound(instance: &Instance, work: &mut WorkCounter) -> usize {
    let items = || 0..instance.len();
    let mut best = usize::from(instance.needs_a_bin());
    for (dimension, &capacity) in instance.capacity().iter().enumerate() {
        let sizes = items()
            .map(|item| instance.size(item)[dimension].into())
            .collect();
        best = best.max(one_dimensional_bound(sizes, capacity.into(), work));
    }
    if instance.dimensions() > 1 {
        let combined_sizes = items().map(|item| instance.combined_size(item)).collect();
        best = best.max(one_dimensional_bound(
            combined_sizes,
            instance.combined_capacity(),
            work,
        ));
        best = best.max(clique_bound(instance, work));
    }
    best
}

fn one_dimensional_bound(mut sizes: Vec<u64>, capacity: u64, work: &mut WorkCounter) -> usize {
    let volume = sizes.iter().sum::<u64>().div_ceil(capacity);
    if !work.may_continue() {
        return volume as usize;
    }
    work.spend(sizes.len() * 20);
    sizes.sort_unstable();
    let mut best = volume.max(martello_toth_bound(&sizes, capacity));
    for parts in 1..=MAX_PARTS {
        best = best.max(fekete_schepers_bound(&sizes, capacity, parts));
    }
    best as usize
}

/// Martello and Toth's bound L2. For each threshold, smaller items are left out, and an item that
/// leaves less than the threshold free counts as a full bin. `sizes` must be in ascending order.
fn martello_toth_bound(sizes: &[u64], capacity: u64) -> u64 {
    let mut volume: u64 = sizes.iter().sum();
    let mut large = sizes.iter().rev().peekable();
    let mut best = 0;
    for &threshold in sizes.iter().take_while(|&&size| 2 * size <= capacity) {
        while let Some(size) = large.next_if(|&&size| capacity - size < threshold) {
            volume += capacity - size;
        }
        best = best.max(volume.div_ceil(capacity));
        volume -= threshold;
    }
    best
}

/// Fekete and Schepers' dual feasible function: an item over `j / (parts + 1)` of a bin counts as
/// `j / parts`, and one of exactly that size as itself. `sizes` must be in ascending order.
fn fekete_schepers_bound(sizes: &[u64], capacity: u64, parts: u64) -> u64 {
    let counted = (1..=parts + 1).map(|j| {
        let below = sizes.partition_point(|&size| size * (parts + 1) < j * capacity);
        let up_to = sizes.partition_point(|&size| size * (parts + 1) <= j * capacity);
        // The unit is `1 / (parts * (parts + 1))` of a bin. An item of exactly this size has
        // already been counted as `(j - 1) * (parts + 1)` units, and must come to `j * parts`.
        (sizes.len() - up_to) as u64 * (parts + 1) + (up_to - below) as u64 * (parts + 1 - j)
    });
    counted.sum::<u64>().div_ceil(parts * (parts + 1))
}

/// The size of a clique in the conflict graph: a set of items of which no two fit in one bin.
///
/// The clique is built greedily, from the items that are compatible with the fewest others.
fn clique_bound(instance: &Instance, work: &mut WorkCounter) -> usize {
    let count = instance.len().min(MAX_CLIQUE_ITEMS);
    let mut compatible = vec![Vec::new(); count];
    for item in 0..count {
        work.spend(item * instance.dimensions());
        if !work.may_continue() {
            return 0;
        }
        let mut free = instance.capacity().to_vec();
        subtract(instance.size(item), &mut free);
        for other in (0..item).filter(|&other| fits(instance.size(other), &free)) {
            compatible[item].push(other as u32);
            compatible[other].push(item as u32);
        }
    }
    let mut degree: Vec<usize> = compatible.iter().map(Vec::len).collect();
    let mut is_candidate = vec![true; count];
    let mut clique_size = 0;
    while let Some(item) = (0..count)
        .filter(|&i| is_candidate[i])
        .min_by_key(|&i| degree[i])
    {
        clique_size += 1;
        is_candidate[item] = false;
        for &neighbour in &compatible[item] {
            if is_candidate[neighbour as usize] {
                is_candidate[neighbour as usize] = false;
                for &other in &compatible[neighbour as usize] {
                    degree[other as usize] -= 1;
                }
            }
        }
    }
    clique_size
}
