//! Numbers of bins that no packing can go below.

use crate::instance::{Instance, fits, take};
use crate::meter::Meter;

/// Only this many of the largest items are tested against each other.
const MOST_CLIQUE_ITEMS: usize = 2_000;
/// The finest rounding tried is to this many parts of a bin.
const MOST_PARTS: u64 = 10;

/// The best of the one-dimensional bounds and the size of a set of items that cannot share.
///
/// Falls back on total volume once `should_stop` says yes.
pub fn lower_bound(instance: &Instance, should_stop: &mut dyn FnMut() -> bool) -> usize {
    metered(instance, &mut Meter::new(should_stop))
}

pub(crate) fn metered(instance: &Instance, meter: &mut Meter) -> usize {
    let items = || 0..instance.len();
    let mut best = usize::from(instance.needs_a_bin());
    for (d, &capacity) in instance.capacity().iter().enumerate() {
        let sizes = items().map(|item| instance.size(item)[d].into()).collect();
        best = best.max(one_dimension(sizes, capacity.into(), meter));
    }
    if instance.dimensions() > 1 {
        let bulks = items().map(|item| instance.bulk(item)).collect();
        best = best.max(one_dimension(bulks, instance.bin_bulk(), meter));
        best = best.max(clique(instance, meter));
    }
    best
}

fn one_dimension(mut sizes: Vec<u64>, capacity: u64, meter: &mut Meter) -> usize {
    let volume = sizes.iter().sum::<u64>().div_ceil(capacity);
    if !meter.has_work_left() {
        return volume as usize;
    }
    meter.spend(sizes.len() * 20);
    sizes.sort_unstable();
    let rounded = (1..=MOST_PARTS).map(|parts| rounded(&sizes, capacity, parts));
    rounded.fold(volume.max(without_gaps(&sizes, capacity)), u64::max) as usize
}

/// Martello and Toth's L2. For a threshold, drop the items below it; an item that leaves a gap
/// below it then fills its bin. `sizes` ascend.
fn without_gaps(sizes: &[u64], capacity: u64) -> u64 {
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
/// `j / parts`, and one of exactly that size as itself. `sizes` ascend.
fn rounded(sizes: &[u64], capacity: u64, parts: u64) -> u64 {
    let counted = (1..=parts + 1).map(|j| {
        let below = sizes.partition_point(|&size| size * (parts + 1) < j * capacity);
        let up_to = sizes.partition_point(|&size| size * (parts + 1) <= j * capacity);
        // An item on the step has already counted `j - 1` times `parts + 1`.
        (sizes.len() - up_to) as u64 * (parts + 1) + (up_to - below) as u64 * (parts + 1 - j)
    });
    counted.sum::<u64>().div_ceil(parts * (parts + 1))
}

/// Greedily picks items of which no two fit together, those with the fewest partners first.
fn clique(instance: &Instance, meter: &mut Meter) -> usize {
    let count = instance.len().min(MOST_CLIQUE_ITEMS);
    let mut partners = vec![Vec::new(); count];
    for item in 0..count {
        meter.spend(item * instance.dimensions());
        if !meter.has_work_left() {
            return 0;
        }
        let mut room = instance.capacity().to_vec();
        take(instance.size(item), &mut room);
        for other in (0..item).filter(|&other| fits(instance.size(other), &room)) {
            partners[item].push(other as u32);
            partners[other].push(item as u32);
        }
    }
    let mut degree: Vec<usize> = partners.iter().map(Vec::len).collect();
    let mut candidate = vec![true; count];
    let mut picked = 0;
    while let Some(item) = (0..count)
        .filter(|&i| candidate[i])
        .min_by_key(|&i| degree[i])
    {
        picked += 1;
        candidate[item] = false;
        for &partner in &partners[item] {
            if std::mem::take(&mut candidate[partner as usize]) {
                partners[partner as usize]
                    .iter()
                    .for_each(|&other| degree[other as usize] -= 1);
            }
        }
    }
    picked
}
