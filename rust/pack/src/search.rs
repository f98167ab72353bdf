//! Local search over packings whose bins may overflow.
//!
//! Whenever no bin overflows, the packing is saved and its emptiest bin is tipped into the others.
//! Each step then takes one overflowing bin and makes the best swap or move of one of its items.
//! A bin's penalty is its excess times the weight of its items. Items gain weight while they are
//! stuck in an overflowing bin, so the awkward ones come to push the easy ones aside.

use std::iter::StepBy;
use std::ops::Range;

use fastrand::Rng;
use pulp::Arch;

use crate::Layout;
use crate::instance::Instance;
use crate::meter::Meter;
use crate::swaps::{BestSwap, Slots, Standing};

/// What overflowing at all costs, in mean item sizes. It favours few large overflows to many small.
const TOLL: f32 = 0.7;
/// Weights start at 1, and rise by this much when no swap helps.
const WEIGHT_GAIN: f32 = 0.3;
/// The part of gained weight that is kept, each time there have been as many gains as bins.
const WEIGHT_KEPT: f32 = 0.97;
/// A smaller fall in penalty is rounding error.
const LEAST_GAIN: f32 = 1e-6;

// Past these numbers a step looks at a sample, so that its cost does not grow with the instance.
const ITEMS_TRIED: usize = 8;
const BLOCKS_TRIED: usize = 64;
const BINS_TRIED: usize = 512;

/// Takes bins out of `best`, whose labels must have no gaps, until `target` or the meter is met.
pub fn improve(
    arch: Arch,
    instance: &Instance,
    best: &mut Layout,
    target: usize,
    rng: Rng,
    meter: &mut Meter,
) {
    let mut search = Search::new(arch, instance, best, rng);
    while best.bins > target && meter.has_work_left() {
        search.drop_emptiest_bin(meter);
        while !search.overflowing.is_empty() && meter.has_work_left() {
            search.step();
            meter.spend(std::mem::take(&mut search.work));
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
    bulk: u64,
    overflows: bool,
}

struct Search<'a> {
    arch: Arch,
    instance: &'a Instance,
    scales: Vec<f32>,
    rng: Rng,
    bins: Vec<Bin>,
    open: Vec<usize>,
    overflowing: Vec<usize>,
    bin_of: Vec<usize>,
    weights: Vec<f32>,
    gains_since_fading: usize,
    /// The items, and after them each bin's vacancy.
    slots: Slots,
    /// The items moved since the last save, as a list and as flags.
    moved: Vec<usize>,
    has_moved: Vec<bool>,
    /// Work that the meter has yet to be told of.
    work: usize,
    /// The extra work of reading a vector, which grows as the instance outgrows the CPU's caches.
    fetch_work: usize,
}

impl<'a> Search<'a> {
    fn new(arch: Arch, instance: &'a Instance, start: &Layout, rng: Rng) -> Self {
        let count = instance.len();
        let bulk: f64 = (0..count).map(|item| instance.bulk(item) as f64).sum();
        let mean_share = (bulk / instance.bin_bulk() as f64 / count as f64) as f32;
        let free = instance
            .capacity()
            .iter()
            .map(|&amount| amount.into())
            .collect();
        let mut search = Self {
            arch,
            instance,
            scales: instance.scales(),
            rng,
            bins: vec![
                Bin {
                    items: Vec::new(),
                    free,
                    bulk: 0,
                    overflows: false
                };
                start.bins
            ],
            open: (0..start.bins).collect(),
            overflowing: Vec::new(),
            bin_of: start.bin_of.clone(),
            weights: vec![1.0; count],
            gains_since_fading: 0,
            slots: Slots::new(count + start.bins, instance.dimensions(), TOLL * mean_share),
            moved: Vec::new(),
            has_moved: vec![false; count],
            work: 0,
            fetch_work: (count * instance.dimensions() / 50_000).min(8),
        };
        let mut shape = 0;
        for (item, &bin) in start.bin_of.iter().enumerate() {
            let size = instance.size(item);
            if size != instance.size(shape) {
                shape = item;
            }
            let shares = size
                .iter()
                .zip(&search.scales)
                .map(|(&size, scale)| size as f32 * scale);
            search.slots.set_size(item, shape, shares);
            search.put(item, bin);
        }
        (0..start.bins).for_each(|bin| search.refresh(bin));
        search
    }

    fn save(&mut self, best: &mut Layout) {
        best.bins = self.open.len();
        for item in self.moved.drain(..) {
            best.bin_of[item] = self.bin_of[item];
            self.has_moved[item] = false;
        }
    }

    /// Sends each of its items where it overflows least. If the meter runs out first, the bin stays
    /// open and the search must end.
    fn drop_emptiest_bin(&mut self, meter: &mut Meter) {
        let places = sample(&mut self.rng, self.open.len(), BINS_TRIED);
        let place = places.min_by_key(|&place| self.bins[self.open[place]].bulk);
        let dropped = self
            .open
            .swap_remove(place.expect("more bins than the lower bound"));
        let mut receivers = Vec::new();
        while let Some(&item) = self.bins[dropped].items.last() {
            if !meter.has_work_left() {
                return self.open.push(dropped);
            }
            let places = sample(&mut self.rng, self.open.len(), BINS_TRIED);
            meter.spend(places.len() * self.scales.len() * (1 + self.fetch_work) + 16);
            let (_, bin) = places
                .map(|place| (self.excess_with(item, self.open[place]), self.open[place]))
                .min_by(|a, b| a.0.total_cmp(&b.0))
                .expect("the lower bound is at least one bin");
            self.relocate(item, bin);
            receivers.push(bin);
        }
        self.slots.close(self.instance.len() + dropped);
        receivers.sort_unstable();
        receivers.dedup();
        receivers.into_iter().for_each(|bin| self.refresh(bin));
    }

    fn step(&mut self) {
        let bin = self.overflowing[below(&mut self.rng, self.overflowing.len())];
        let best = self.best_swap(bin);
        if best.is_none_or(|(_, _, change)| change > -LEAST_GAIN) {
            self.add_weight(bin);
        }
        // The swap is made even if it does harm, which carries the search out of a dead end.
        if let Some((item, slot, _)) = best {
            let is_item = slot < self.instance.len();
            let other = if is_item {
                self.bin_of[slot]
            } else {
                slot - self.instance.len()
            };
            self.relocate(item, other);
            if is_item {
                self.relocate(slot, bin);
            }
            self.refresh(other);
        }
        self.refresh(bin);
    }

    /// An item of `bin`, the slot to swap it with, and the change in total penalty.
    fn best_swap(&mut self, bin: usize) -> Option<(usize, usize, f32)> {
        let items = &self.bins[bin].items;
        let blocks = sample(&mut self.rng, self.slots.blocks(), BLOCKS_TRIED);
        let scan_work = blocks.len() * (self.scales.len() + 3);
        self.work += scan_work * self.fetch_work;
        let mut best = None;
        for place in sample(&mut self.rng, items.len(), ITEMS_TRIED) {
            let item = items[place];
            self.work += scan_work + 16;
            let scan = BestSwap {
                slots: &self.slots,
                item,
                blocks: blocks.clone(),
            };
            if let Some((slot, change)) = self.arch.dispatch(scan)
                && best.is_none_or(|(_, _, least)| change < least)
            {
                best = Some((item, slot, change));
            }
        }
        best
    }

    fn add_weight(&mut self, bin: usize) {
        for &item in &self.bins[bin].items {
            self.weights[item] += WEIGHT_GAIN;
        }
        self.gains_since_fading += 1;
        if self.gains_since_fading > self.open.len() {
            self.gains_since_fading = 0;
            for weight in &mut self.weights {
                *weight = 1.0 + (*weight - 1.0) * WEIGHT_KEPT;
            }
            (0..self.open.len()).for_each(|place| self.refresh(self.open[place]));
        }
    }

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
        let place = from.items.iter().rposition(|&other| other == item);
        from.items
            .swap_remove(place.expect("an item is listed in its bin"));
        from.bulk -= self.instance.bulk(item);
        for (free, &size) in from.free.iter_mut().zip(self.instance.size(item)) {
            *free += i64::from(size);
        }
        self.put(item, to);
        if !std::mem::replace(&mut self.has_moved[item], true) {
            self.moved.push(item);
        }
    }

    fn put(&mut self, item: usize, to: usize) {
        self.bin_of[item] = to;
        let bin = &mut self.bins[to];
        bin.items.push(item);
        bin.bulk += self.instance.bulk(item);
        for (free, &size) in bin.free.iter_mut().zip(self.instance.size(item)) {
            *free -= i64::from(size);
        }
    }

    /// Brings the bin's slots, and the list of overflowing bins, up to date.
    fn refresh(&mut self, bin: usize) {
        let Bin {
            items,
            free,
            overflows,
            ..
        } = &mut self.bins[bin];
        let was_overflowing = std::mem::replace(overflows, free.iter().any(|&free| free < 0));
        if *overflows && !was_overflowing {
            self.overflowing.push(bin);
        } else if was_overflowing && !*overflows {
            self.overflowing.retain(|&other| other != bin);
            self.work += self.overflowing.len() / 2;
        }
        let free = || free.iter().zip(&self.scales);
        let excess = free()
            .map(|(&free, scale)| (-free).max(0) as f32 * scale)
            .sum();
        let bin_weight = items.iter().map(|&item| self.weights[item]).sum();
        let bin_penalty = self.slots.penalty(excess, bin_weight);
        let vacancy = Standing {
            bin,
            bin_penalty,
            weight: 0.0,
            bin_weight,
        };
        let room = free().map(|(&free, scale)| free as f32 * scale);
        self.slots.update(self.instance.len() + bin, vacancy, room);
        for &item in &*items {
            // Summed before rounding, so that an exact fit is never priced as an overflow.
            let room = free().zip(self.instance.size(item));
            let room = room.map(|((free, scale), &size)| (free + i64::from(size)) as f32 * scale);
            self.slots.update(
                item,
                Standing {
                    weight: self.weights[item],
                    ..vacancy
                },
                room,
            );
        }
        self.work += (items.len() + 1) * (self.scales.len() + 4) + 24;
    }
}

/// Not `Rng::usize`, whose draws depend on the width of a pointer.
fn below(rng: &mut Rng, end: usize) -> usize {
    rng.u64(..end as u64) as usize
}

/// All of `0..len` if that is at most `most` numbers, and otherwise evenly spaced ones.
fn sample(rng: &mut Rng, len: usize, most: usize) -> StepBy<Range<usize>> {
    if len <= most {
        return (0..len).step_by(1);
    }
    let stride = len.div_ceil(most);
    (below(rng, stride)..len).step_by(stride)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::greedy::best_fit;
    use crate::tests::random_instance;

    /// The total penalty, worked out from the assignment alone.
    fn plain_penalty(search: &Search, bin_of: &[usize]) -> f32 {
        let penalty = |&bin: &usize| {
            let items = || (0..bin_of.len()).filter(|&item| bin_of[item] == bin);
            let excess = search
                .instance
                .capacity()
                .iter()
                .enumerate()
                .map(|(d, &capacity)| {
                    let load: u32 = items().map(|item| search.instance.size(item)[d]).sum();
                    load.saturating_sub(capacity) as f32 / capacity as f32
                });
            search
                .slots
                .penalty(excess.sum(), items().map(|item| search.weights[item]).sum())
        };
        search.open.iter().map(penalty).sum()
    }

    fn plain_best_change(search: &Search, item: usize) -> f32 {
        let (bin_of, instance) = (&search.bin_of, search.instance);
        let unlike = (0..bin_of.len()).filter(|&other| instance.size(other) != instance.size(item));
        let swaps = unlike.map(|other| (bin_of[other], Some(other)));
        let moves = search.open.iter().map(|&bin| (bin, None));
        let after = swaps
            .chain(moves)
            .filter(|&(bin, _)| bin != bin_of[item])
            .map(|(bin, other)| {
                let mut changed = bin_of.clone();
                changed[other.unwrap_or(item)] = bin_of[item];
                changed[item] = bin;
                plain_penalty(search, &changed)
            });
        after.fold(f32::INFINITY, f32::min) - plain_penalty(search, bin_of)
    }

    #[test]
    fn the_scan_finds_what_trying_every_swap_finds() {
        for seed in 0..10 {
            let instance = random_instance(seed, 30, 4, 100);
            let mut never = || false;
            let mut meter = Meter::new(&mut never);
            let start = best_fit(&instance, &mut meter);
            let mut search = Search::new(Arch::new(), &instance, &start, Rng::with_seed(seed));
            for _ in 0..50 {
                while search.overflowing.is_empty() {
                    search.drop_emptiest_bin(&mut meter);
                }
                let item = search.bins[search.overflowing[0]].items[0];
                let blocks = (0..search.slots.blocks()).step_by(1);
                let scan = BestSwap {
                    slots: &search.slots,
                    item,
                    blocks,
                };
                let (_, change) = search.arch.dispatch(scan).unwrap();
                assert!((change - plain_best_change(&search, item)).abs() < 1e-3);
                search.step();
            }
        }
    }
}
