//! The problem, reduced to the items and dimensions that matter.

use std::cmp::Reverse;

/// The largest size or capacity.
const MAX_AMOUNT: u32 = i32::MAX as u32;
/// A whole bin in one dimension, on the scale of [`Instance::bulk`].
const WHOLE: u64 = 1 << 32;

/// Items and a bin size. Inside the crate, items are numbered by falling bulk; dimensions that
/// cannot overflow, and items with no size in the others, are left out.
pub struct Instance {
    capacity: Vec<u32>,
    sizes: Vec<u32>,
    bulk: Vec<u64>,
    /// The caller's number for each item.
    original: Vec<usize>,
    original_len: usize,
}

impl Instance {
    /// `sizes` holds one row of `capacity.len()` amounts for each item.
    ///
    /// Returns `None` unless there is a dimension, the rows are whole, every item fits a bin and
    /// no capacity is over 2^31 - 1.
    pub fn new(sizes: &[u32], capacity: &[u32]) -> Option<Self> {
        let width = capacity.len();
        if width == 0 || !sizes.len().is_multiple_of(width) {
            return None;
        }
        let rows = || sizes.chunks_exact(width);
        if capacity.iter().any(|&amount| amount > MAX_AMOUNT)
            || !rows().all(|row| fits(row, capacity))
        {
            return None;
        }
        let total = |d: usize| rows().map(|row| u64::from(row[d])).sum::<u64>();
        let scarce: Vec<usize> = (0..width)
            .filter(|&d| total(d) > capacity[d].into())
            .collect();
        let bulk = |row: &[u32]| -> u64 {
            scarce
                .iter()
                .map(|&d| u64::from(row[d]) * WHOLE / u64::from(capacity[d]))
                .sum()
        };
        let mut order: Vec<_> = rows()
            .map(bulk)
            .zip(0..)
            .filter(|&(bulk, _)| bulk > 0)
            .collect();
        // Equal items end up side by side.
        let whole_row = |item: usize| &sizes[item * width..][..width];
        order.sort_unstable_by_key(|&(bulk, item)| (Reverse(bulk), whole_row(item), item));
        let (bulk, original): (Vec<u64>, Vec<usize>) = order.into_iter().unzip();
        let row = |&item: &usize| scarce.iter().map(move |d| sizes[item * width + d]);
        Some(Self {
            capacity: scarce.iter().map(|&d| capacity[d]).collect(),
            sizes: original.iter().flat_map(row).collect(),
            bulk,
            original,
            original_len: sizes.len() / width,
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.original.len()
    }

    /// Whether the caller gave any item, even one that was left out.
    pub(crate) fn needs_a_bin(&self) -> bool {
        self.original_len > 0
    }

    pub(crate) fn dimensions(&self) -> usize {
        self.capacity.len()
    }

    pub(crate) fn capacity(&self) -> &[u32] {
        &self.capacity
    }

    pub(crate) fn size(&self, item: usize) -> &[u32] {
        &self.sizes[item * self.dimensions()..][..self.dimensions()]
    }

    /// The item's shares of a bin, each rounded down, summed over the dimensions.
    pub(crate) fn bulk(&self, item: usize) -> u64 {
        self.bulk[item]
    }

    /// The most bulk that a bin can hold.
    pub(crate) fn bin_bulk(&self) -> u64 {
        WHOLE * self.dimensions() as u64
    }

    /// For each dimension, the factor that turns an amount into a share of a bin.
    pub(crate) fn scales(&self) -> Vec<f32> {
        self.capacity
            .iter()
            .map(|&amount| 1.0 / amount as f32)
            .collect()
    }

    /// The bins of the caller's items, numbered by first use. Items left out go with the largest.
    pub(crate) fn assignment(&self, bin_of: &[usize]) -> Vec<usize> {
        let mut labels = vec![bin_of.first().copied().unwrap_or(0); self.original_len];
        for (&item, &bin) in self.original.iter().zip(bin_of) {
            labels[item] = bin;
        }
        let mut numbers = vec![None; self.original_len];
        let mut used = 0;
        let number = |label: usize| {
            *numbers[label].get_or_insert_with(|| {
                used += 1;
                used - 1
            })
        };
        labels.into_iter().map(number).collect()
    }

    #[cfg(test)]
    pub(crate) fn is_packed_by(&self, assignment: &[usize]) -> bool {
        let mut rooms = vec![self.capacity.clone(); self.original_len];
        (0..self.len()).all(|item| {
            let room = &mut rooms[assignment[self.original[item]]];
            let fitted = fits(self.size(item), room);
            fitted.then(|| take(self.size(item), room)).is_some()
        })
    }
}

pub fn fits(size: &[u32], room: &[u32]) -> bool {
    size.iter().zip(room).all(|(size, room)| size <= room)
}

pub fn take(size: &[u32], room: &mut [u32]) {
    room.iter_mut()
        .zip(size)
        .for_each(|(room, size)| *room -= size);
}
