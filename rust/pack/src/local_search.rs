//! Local search over packings whose bins may overflow.
//!
//! Whenever no bin overflows, the packing is saved and the items of its emptiest bin are moved to
//! the others. Each step then takes one overflowing bin and makes the best swap or move of one of
//! its items.
//!
//! A bin's penalty is its excess times the weight of its items. When no swap lowers the penalty,
//! the items of the bin gain weight, so that items which are hard to fit come to displace the easy
//! ones. Raising penalties to leave a local minimum is the idea of guided local search.

use std::mem;

use fastrand::Rng;
use pulp::Arch;

use crate::instance::Instance;
use crate::random::{index_below, sample};
use crate::solution::Solution;
use crate::swaps::{BestSwap, BinSummary, Slots, Swap};
use crate::work::WorkCounter;

/// The fixed cost of overflowing, in mean item sizes. It favours few large overflows to many small.
const OVERFLOW_COST: f32 = 0.7;
/// Weights start at 1, and rise by this much when no swap helps.
const WEIGHT_INCREASE: f32 = 0.3;
/// The share of added weight that is kept, each time there have been more increases than bins.
const WEIGHT_DECAY: f32 = 0.97;
/// A smaller fall in penalty is rounding error.
const MIN_IMPROVEMENT: f32 = 1e-6;

// Past these numbers a step looks at a sample, so that its cost does not grow with the instance.
const ITEMS_TRIED: usize = 8;
const BLOCKS_TRIED: usize = 64;
const BINS_TRIED: usize = 512;

/// Removes bins from `best` until it has `target` of them or the work runs out.
///
/// The bin numbers of `best` must have no gaps.
pub fn improve(
    arch: Arch,
    instance: &Instance,
    best: &mut Solution,
    target: usize,
    rng: Rng,
    work: &mut WorkCounter,
) {
    let mut search = Search::new(arch, instance, best, rng);
    while best.bins > target && work.may_continue() {
        search.remove_emptiest_bin(work);
        while !search.overflowing.is_empty() && work.may_continue() {
            search.step();
            work.spend(mem::take(&mut search.uncounted_work));
        }
        if search.overflowing.is_empty() && search.open.len() < best.bins {
            search.save(best);
        }
    }
}

#[derive(Clone)]
struct Bin {
    items: Vec<usize>,
    /// Negative where the bin overflows.
    free: Vec<i64>,
    combined_size: u64,
    overflows: bool,
}

struct Search<'a> {
    arch: Arch,
    instance: &'a Instance,
    scales: Vec<f32>,
    rng: Rng,
    bins: Vec<Bin>,
    /// The bins that have not been removed.
    open: Vec<usize>,
    overflowing: Vec<usize>,
    bin_of: Vec<usize>,
    weights: Vec<f32>,
    increases_since_decay: usize,
    /// One slot for each item, followed by each bin's empty slot.
    slots: Slots,
    /// The items moved since the last save, as a list and as flags.
    moved: Vec<usize>,
    has_moved: Vec<bool>,
    /// Work that has not yet been added to the counter.
    uncounted_work: usize,
    /// The extra work of reading a vector, which grows as the instance outgrows the CPU's caches.
    fetch_work: usize,
}

impl<'a> Search<'a> {
    fn new(arch: Arch, instance: &'a Instance, start: &Solution, rng: Rng) -> Self {
        let count = instance.len();
        let total_size: f64 = (0..count)
            .map(|item| instance.combined_size(item) as f64)
            .sum();
        let mean_share = (total_size / instance.combined_capacity() as f64 / count as f64) as f32;
        let empty_bin = Bin {
            items: Vec::new(),
            free: instance
                .capacity()
                .iter()
                .map(|&amount| amount.into())
                .collect(),
            combined_size: 0,
            overflows: false,
        };
        let mut search = Self {
            arch,
            instance,
            scales: instance.scales(),
            rng,
            bins: vec![empty_bin; start.bins],
            open: (0..start.bins).collect(),
            overflowing: Vec::new(),
            bin_of: start.bin_of.clone(),
            weights: vec![1.0; count],
            increases_since_decay: 0,
            slots: Slots::new(
                count + start.bins,
                instance.dimensions(),
                OVERFLOW_COST * mean_share,
            ),
            moved: Vec::new(),
            has_moved: vec![false; count],
            uncounted_work: 0,
            fetch_work: (count * instance.dimensions() / 50_000).min(8),
        };
        // Equal items are side by side. Their size class is the number of the first of them.
        let mut size_class = 0;
        for (item, &bin) in start.bin_of.iter().enumerate() {
            let size = instance.size(item);
            if size != instance.size(size_class) {
                size_class = item;
            }
            let shares = size
                .iter()
                .zip(&search.scales)
                .map(|(&size, scale)| size as f32 * scale);
            search.slots.set_size(item, size_class, shares);
            search.insert(item, bin);
        }
        for bin in 0..start.bins {
            search.refresh(bin);
        }
        search
    }

    fn empty_slot(&self, bin: usize) -> usize {
        self.instance.len() + bin
    }

    fn save(&mut self, best: &mut Solution) {
        best.bins = self.open.len();
        for item in self.moved.drain(..) {
            best.bin_of[item] = self.bin_of[item];
            self.has_moved[item] = false;
        }
    }

    /// Moves each of the bin's items to where it overflows least. If the work runs out first, the
    /// bin stays open and the search must end.
    fn remove_emptiest_bin(&mut self, work: &mut WorkCounter) {
        let emptiest = sample(&mut self.rng, self.open.len(), BINS_TRIED)
            .min_by_key(|&position| self.bins[self.open[position]].combined_size)
            .expect("more bins than the lower bound");
        let removed = self.open.swap_remove(emptiest);
        let mut receivers = Vec::new();
        while let Some(&item) = self.bins[removed].items.last() {
            if !work.may_continue() {
                self.open.push(removed);
                return;
            }
            let positions = sample(&mut self.rng, self.open.len(), BINS_TRIED);
            work.spend(positions.len() * self.scales.len() * (1 + self.fetch_work) + 16);
            let (bin, _) = positions
                .map(|position| self.open[position])
                .map(|bin| (bin, self.excess_with(item, bin)))
                .min_by(|(_, a), (_, b)| a.total_cmp(b))
                .expect("the lower bound is at least one bin");
            self.relocate(item, bin);
            receivers.push(bin);
        }
        self.slots.disable(self.empty_slot(removed));
        receivers.sort_unstable();
        receivers.dedup();
        for bin in receivers {
            self.refresh(bin);
        }
    }

    fn step(&mut self) {
        let bin = self.overflowing[index_below(&mut self.rng, self.overflowing.len())];
        let best = self.best_swap(bin);
        if best.is_none_or(|swap| swap.penalty_change > -MIN_IMPROVEMENT) {
            self.increase_weights(bin);
        }
        // The swap is made even if it raises the penalty, to leave a local minimum.
        if let Some(Swap { item, slot, .. }) = best {
            let other_item = (slot < self.instance.len()).then_some(slot);
            let other_bin = match other_item {
                Some(other_item) => self.bin_of[other_item],
                None => slot - self.empty_slot(0),
            };
            self.relocate(item, other_bin);
            if let Some(other_item) = other_item {
                self.relocate(other_item, bin);
            }
            self.refresh(other_bin);
        }
        self.refresh(bin);
    }

    /// The best swap between a sample of the bin's items and a sample of the slots.
    fn best_swap(&mut self, bin: usize) -> Option<Swap> {
        let items = &self.bins[bin].items;
        let blocks = sample(&mut self.rng, self.slots.block_count(), BLOCKS_TRIED);
        let scan_work = blocks.len() * (self.scales.len() + 3);
        self.uncounted_work += scan_work * self.fetch_work;
        let mut best: Option<Swap> = None;
        for position in sample(&mut self.rng, items.len(), ITEMS_TRIED) {
            self.uncounted_work += scan_work + 16;
            let scan = BestSwap {
                slots: &self.slots,
                item: items[position],
                blocks: blocks.clone(),
            };
            if let Some(swap) = self.arch.dispatch(scan)
                && best.is_none_or(|best| swap.penalty_change < best.penalty_change)
            {
                best = Some(swap);
            }
        }
        best
    }

    fn increase_weights(&mut self, bin: usize) {
        for &item in &self.bins[bin].items {
            self.weights[item] += WEIGHT_INCREASE;
        }
        self.increases_since_decay += 1;
        if self.increases_since_decay > self.open.len() {
            self.increases_since_decay = 0;
            for weight in &mut self.weights {
                *weight = 1.0 + (*weight - 1.0) * WEIGHT_DECAY;
            }
            for position in 0..self.open.len() {
                self.refresh(self.open[position]);
            }
        }
    }

    /// By how many shares of a bin, over all dimensions, `bin` would overflow with `item` added.
    fn excess_with(&self, item: usize, bin: usize) -> f32 {
        let amounts = self.instance.size(item).iter().zip(&self.bins[bin].free);
        let excess = amounts.map(|(&size, free)| (i64::from(size) - free).max(0));
        excess
            .zip(&self.scales)
            .map(|(excess, scale)| excess as f32 * scale)
            .sum()
    }

    /// Both bins need a [`Self::refresh`] afterwards.
    fn relocate(&mut self, item: usize, to: usize) {
        let from = &mut self.bins[self.bin_of[item]];
        let position = from.items.iter().rposition(|&other| other == item);
        from.items
            .swap_remove(position.expect("an item is listed in its bin"));
        from.combined_size -= self.instance.combined_size(item);
        for (free, &size) in from.free.iter_mut().zip(self.instance.size(item)) {
            *free += i64::from(size);
        }
        self.insert(item, to);
        if !self.has_moved[item] {
            self.has_moved[item] = true;
            self.moved.push(item);
        }
    }

    fn insert(&mut self, item: usize, to: usize) {
        self.bin_of[item] = to;
        let bin = &mut self.bins[to];
        bin.items.push(item);
        bin.combined_size += self.instance.combined_size(item);
        for (free, &size) in bin.free.iter_mut().zip(self.instance.size(item)) {
            *free -= i64::from(size);
        }
    }

    /// Brings the bin's slots, and the list of overflowing bins, up to date.
    fn refresh(&mut self, index: usize) {
        let empty_slot = self.empty_slot(index);
        let bin = &mut self.bins[index];
        let overflowed = bin.overflows;
        bin.overflows = bin.free.iter().any(|&free| free < 0);
        if bin.overflows && !overflowed {
            self.overflowing.push(index);
        } else if overflowed && !bin.overflows {
            self.overflowing.retain(|&other| other != index);
            self.uncounted_work += self.overflowing.len() / 2;
        }

        let free_and_scale = || bin.free.iter().zip(&self.scales);
        let excess = free_and_scale()
            .map(|(&free, scale)| (-free).max(0) as f32 * scale)
            .sum();
        let weight = bin.items.iter().map(|&item| self.weights[item]).sum();
        let summary = BinSummary {
            index,
            penalty: self.slots.penalty(excess, weight),
            weight,
        };
        let free_shares = free_and_scale().map(|(&free, scale)| free as f32 * scale);
        self.slots.update(empty_slot, 0.0, summary, free_shares);
        for &item in &bin.items {
            // The integers are added first, so that rounding never makes an exact fit overflow.
            let free_without_item = free_and_scale()
                .zip(self.instance.size(item))
                .map(|((free, scale), &size)| (free + i64::from(size)) as f32 * scale);
            self.slots
                .update(item, self.weights[item], summary, free_without_item);
        }
        self.uncounted_work += (bin.items.len() + 1) * (self.scales.len() + 4) + 24;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::best_fit;

    /// The total penalty, worked out from the assignment alone.
    fn plain_penalty(search: &Search, bin_of: &[usize]) -> f32 {
        let mut total = 0.0;
        for &bin in &search.open {
            let items = || (0..bin_of.len()).filter(|&item| bin_of[item] == bin);
            let mut excess = 0.0;
            for (dimension, &capacity) in search.instance.capacity().iter().enumerate() {
                let used: u32 = items()
                    .map(|item| search.instance.size(item)[dimension])
                    .sum();
                excess += used.saturating_sub(capacity) as f32 / capacity as f32;
            }
            let weight = items().map(|item| search.weights[item]).sum();
            total += search.slots.penalty(excess, weight);
        }
        total
    }

    /// The best change in penalty, from trying every swap and every move of `item`.
    fn plain_best_change(search: &Search, item: usize) -> f32 {
        let bin_of = &search.bin_of;
        let mut neighbours = Vec::new();
        for other in 0..bin_of.len() {
            let sizes_differ = search.instance.size(other) != search.instance.size(item);
            if sizes_differ && bin_of[other] != bin_of[item] {
                let mut swapped = bin_of.clone();
                swapped.swap(item, other);
                neighbours.push(swapped);
            }
        }
        for &bin in search.open.iter().filter(|&&bin| bin != bin_of[item]) {
            let mut moved = bin_of.clone();
            moved[item] = bin;
            neighbours.push(moved);
        }
        let penalties = neighbours
            .iter()
            .map(|neighbour| plain_penalty(search, neighbour));
        penalties.fold(f32::INFINITY, f32::min) - plain_penalty(search, bin_of)
    }

    #[test]
    fn the_scan_finds_what_trying_every_swap_finds() {
        for seed in 0..10 {
            let instance = Instance::random(seed, 30, 4, 100);
            let mut never = || false;
            let mut work = WorkCounter::new(&mut never);
            let start = best_fit::pack(&instance, &mut work);
            let mut search = Search::new(Arch::new(), &instance, &start, Rng::with_seed(seed));
            for _ in 0..50 {
                while search.overflowing.is_empty() {
                    search.remove_emptiest_bin(&mut work);
                }
                let item = search.bins[search.overflowing[0]].items[0];
                let blocks = (0..search.slots.block_count()).step_by(1);
                let scan = BestSwap {
                    slots: &search.slots,
                    item,
                    blocks,
                };
                let change = search.arch.dispatch(scan).unwrap().penalty_change;
                assert!((change - plain_best_change(&search, item)).abs() < 1e-3);
                search.step();
            }
        }
    }
}
