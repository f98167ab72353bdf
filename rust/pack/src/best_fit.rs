//! Best fit decreasing: each item, largest first, goes to the fullest bin that it fits.
//!
//! Items and bins are ordered by their combined size. Only a bounded number of bins is tried for
//! each item.

use std::collections::BTreeSet;

use crate::instance::{Instance, fits, subtract};
use crate::solution::Solution;
use crate::work::WorkCounter;

/// How many of the fullest bins are tried for an item, and then how many of the emptiest.
const BINS_TRIED: usize = 64;

/// This always finishes. When told to stop, it tries only two bins for each remaining item.
pub fn pack(instance: &Instance, work: &mut WorkCounter) -> Solution {
    let dimensions = instance.dimensions();
    // One row of amounts for each bin.
    let mut free: Vec<u32> = Vec::new();
    let mut by_combined_free = BTreeSet::new();
    let mut bin_of = Vec::with_capacity(instance.len());
    for item in 0..instance.len() {
        let size = instance.size(item);
        let combined_size = instance.combined_size(item);
        let tried = if work.may_continue() { BINS_TRIED } else { 1 };
        work.spend(tried * 8);

        let large_enough = by_combined_free.range((combined_size, 0)..).copied();
        let fullest = large_enough.clone().take(tried);
        let emptiest = large_enough.rev().take(tried);
        let found = fullest
            .chain(emptiest)
            .find(|&(_, bin)| fits(size, &free[bin * dimensions..][..dimensions]));
        let (combined_free, bin) = match found {
            Some(open_bin) => open_bin,
            None => {
                free.extend(instance.capacity());
                (instance.combined_capacity(), by_combined_free.len())
            }
        };

        by_combined_free.remove(&(combined_free, bin));
        by_combined_free.insert((combined_free - combined_size, bin));
        subtract(size, &mut free[bin * dimensions..][..dimensions]);
        bin_of.push(bin);
    }
    Solution {
        bins: by_combined_free.len(),
        bin_of,
    }
}
