//! Two ways to build a first packing. Each looks at a bounded number of choices for an item.

use std::collections::BTreeSet;

use fastrand::Rng;
use pulp::{Arch, Simd, WithSimd};

use crate::Layout;
use crate::instance::{Instance, fits, take};
use crate::lanes::{LANES, Lanes, Lowest, parts};
use crate::meter::Meter;

/// How many bins best fit tries from each end of its order.
const BINS_TRIED: usize = 64;
/// How many items a bin chooses from.
const SHELF_ITEMS: usize = 2_048;
/// The size of an empty place on the shelf, which fits no bin.
const NO_ITEM: u32 = u32::MAX;

/// Best fit decreasing: each item goes to the bin that it fits with the least bulk to spare.
///
/// This always finishes. When told to stop, it tries only two bins for each remaining item.
pub fn best_fit(instance: &Instance, meter: &mut Meter) -> Layout {
    let width = instance.dimensions();
    let mut room: Vec<u32> = Vec::new();
    let mut by_spare_bulk = BTreeSet::new();
    let mut bin_of = Vec::with_capacity(instance.len());
    for item in 0..instance.len() {
        let (size, bulk) = (instance.size(item), instance.bulk(item));
        let tried = if meter.has_work_left() { BINS_TRIED } else { 1 };
        meter.spend(tried * 8);
        let roomy = by_spare_bulk.range((bulk, 0)..).copied();
        let mut candidates = roomy.clone().take(tried).chain(roomy.rev().take(tried));
        let found = candidates.find(|&(_, bin)| fits(size, &room[bin * width..][..width]));
        let (spare, bin) = found.unwrap_or_else(|| {
            room.extend(instance.capacity());
            (instance.bin_bulk(), by_spare_bulk.len())
        });
        by_spare_bulk.remove(&(spare, bin));
        by_spare_bulk.insert((spare - bulk, bin));
        take(size, &mut room[bin * width..][..width]);
        bin_of.push(bin);
    }
    Layout {
        bins: by_spare_bulk.len(),
        bin_of,
    }
}

/// Fills one bin at a time, always with the item whose dot product with the room left is largest.
///
/// Gives up when told to stop.
pub fn bin_by_bin(
    arch: Arch,
    instance: &Instance,
    rng: &mut Rng,
    meter: &mut Meter,
) -> Option<Layout> {
    let mut waiting: Vec<usize> = (0..instance.len()).collect();
    // Not `Rng::shuffle`, whose draws depend on the width of a pointer.
    waiting.sort_by_cached_key(|_| rng.u64(..));
    let mut shelf = Shelf::new(instance);
    while shelf.items.len() < SHELF_ITEMS
        && let Some(item) = waiting.pop()
    {
        shelf.push(item);
    }
    let mut layout = Layout {
        bins: 0,
        bin_of: vec![0; instance.len()],
    };
    while !shelf.items.is_empty() {
        let mut room = instance.capacity().to_vec();
        while let Some(place) = arch.dispatch(BestFor {
            shelf: &shelf,
            room: &room,
        }) {
            meter.spend(shelf.sizes.len());
            if !meter.has_work_left() {
                return None;
            }
            let item = shelf.remove(place);
            take(instance.size(item), &mut room);
            layout.bin_of[item] = layout.bins;
            if let Some(item) = waiting.pop() {
                shelf.push(item);
            }
        }
        layout.bins += 1;
    }
    Some(layout)
}

/// The items on offer, in blocks of `LANES` with one row for each dimension.
struct Shelf<'a> {
    instance: &'a Instance,
    scales: Vec<f32>,
    items: Vec<usize>,
    /// Each size both exactly and as a share of a bin.
    sizes: Vec<(Lanes<u32>, Lanes<f32>)>,
}

impl<'a> Shelf<'a> {
    fn new(instance: &'a Instance) -> Self {
        let rows = instance.len().min(SHELF_ITEMS).div_ceil(LANES) * instance.dimensions();
        let sizes = vec![(Lanes([NO_ITEM; LANES]), Lanes::default()); rows];
        Self {
            instance,
            scales: instance.scales(),
            items: Vec::new(),
            sizes,
        }
    }

    fn push(&mut self, item: usize) {
        self.items.push(item);
        self.write(self.items.len() - 1);
    }

    fn remove(&mut self, place: usize) -> usize {
        let item = self.items.swap_remove(place);
        let end = self.items.len();
        self.sizes[end / LANES * self.scales.len()].0[end % LANES] = NO_ITEM;
        if place < end {
            self.write(place);
        }
        item
    }

    fn write(&mut self, place: usize) {
        let rows = &mut self.sizes[place / LANES * self.scales.len()..];
        for (d, &size) in self.instance.size(self.items[place]).iter().enumerate() {
            rows[d].0[place % LANES] = size;
            rows[d].1[place % LANES] = size as f32 * self.scales[d];
        }
    }
}

/// Finds the place on the shelf of the best item that fits `room`.
struct BestFor<'a> {
    shelf: &'a Shelf<'a>,
    room: &'a [u32],
}

impl WithSimd for BestFor<'_> {
    type Output = Option<usize>;

    #[inline(always)]
    fn with_simd<S: Simd>(self, simd: S) -> Option<usize> {
        let Self { shelf, room } = self;
        let zero = simd.splat_f32s(0.0);
        let mut lowest = Lowest::new(simd);
        let blocks = shelf
            .sizes
            .chunks_exact(room.len())
            .take(shelf.items.len().div_ceil(LANES));
        for (block, rows) in blocks.enumerate() {
            for part in 0..parts::<S>() {
                let (mut score, mut fits) = (zero, simd.equal_f32s(zero, zero));
                for (((sizes, shares), &room), scale) in rows.iter().zip(room).zip(&shelf.scales) {
                    let worth = simd.splat_f32s(room as f32 * scale);
                    score = simd.sub_f32s(score, simd.mul_f32s(shares.vector::<S>(part), worth));
                    let (sizes, room) = (sizes.vector::<S>(part), simd.splat_u32s(room));
                    fits = simd.and_m32s(fits, simd.less_than_or_equal_u32s(sizes, room));
                }
                lowest.see(block, part, score, fits);
            }
        }
        lowest.found().map(|(place, _)| place)
    }
}
