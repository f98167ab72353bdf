//! The problem, reduced to the items and dimensions that matter.

use std::cmp::Reverse;

/// The largest size or capacity.
const MAX_AMOUNT: u32 = i32::MAX as u32;
/// A full bin in one dimension, in the fixed-point units of [`Instance::combined_size`].
const FULL_SHARE: u64 = 1 << 32;

/// Items and a bin size.
///
/// Inside the crate, items are numbered by decreasing combined size. Dimensions that cannot
/// overflow are left out, and so are items that have no size in the other dimensions.
pub struct Instance {
    capacity: Vec<u32>,
    sizes: Vec<u32>,
    combined_sizes: Vec<u64>,
    /// The caller's number for each item.
    original_index: Vec<usize>,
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
        if capacity.iter().any(|&amount| amount > MAX_AMOUNT)
            || !sizes.chunks_exact(width).all(|row| fits(row, capacity))
        {
            return None;
        }
        let dimensions = dimensions_that_can_overflow(sizes, capacity);

        let mut items = Vec::new();
        for (item, row) in sizes.chunks_exact(width).enumerate() {
            let share = |&d: &usize| u64::from(row[d]) * FULL_SHARE / u64::from(capacity[d]);
            let combined_size: u64 = dimensions.iter().map(share).sum();
            if combined_size > 0 {
                items.push((combined_size, item));
            }
        }
        // The row breaks ties, so that equal items end up side by side.
        let row_of = |item: usize| &sizes[item * width..][..width];
        items.sort_unstable_by_key(|&(size, item)| (Reverse(size), row_of(item), item));
        let (combined_sizes, original_index): (Vec<u64>, Vec<usize>) = items.into_iter().unzip();

        let mut kept_sizes = Vec::with_capacity(original_index.len() * dimensions.len());
        for &item in &original_index {
            let row = row_of(item);
            kept_sizes.extend(dimensions.iter().map(|&d| row[d]));
        }
        Some(Self {
            capacity: dimensions.iter().map(|&d| capacity[d]).collect(),
            sizes: kept_sizes,
            combined_sizes,
            original_index,
            original_len: sizes.len() / width,
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.original_index.len()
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
    pub(crate) fn combined_size(&self, item: usize) -> u64 {
        self.combined_sizes[item]
    }

    /// The combined size of an item that fills a bin.
    pub(crate) fn combined_capacity(&self) -> u64 {
        FULL_SHARE * self.dimensions() as u64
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
        let bin_of_largest = bin_of.first().copied().unwrap_or(0);
        let mut assignment = vec![bin_of_largest; self.original_len];
        for (&item, &bin) in self.original_index.iter().zip(bin_of) {
            assignment[item] = bin;
        }
        let mut new_numbers = vec![None; self.original_len];
        let mut next_number = 0;
        for bin in &mut assignment {
            let number = *new_numbers[*bin].get_or_insert(next_number);
            if number == next_number {
                next_number += 1;
            }
            *bin = number;
        }
        assignment
    }
}

/// The dimensions in which the items together need more than one bin.
fn dimensions_that_can_overflow(sizes: &[u32], capacity: &[u32]) -> Vec<usize> {
    let width = capacity.len();
    let total = |d: usize| -> u64 { sizes.chunks_exact(width).map(|row| u64::from(row[d])).sum() };
    (0..width)
        .filter(|&d| total(d) > capacity[d].into())
        .collect()
}

pub fn fits(size: &[u32], free: &[u32]) -> bool {
    size.iter().zip(free).all(|(size, free)| size <= free)
}

pub fn subtract(size: &[u32], free: &mut [u32]) {
    for (free, size) in free.iter_mut().zip(size) {
        *free -= size;
    }
}

#[cfg(test)]
impl Instance {
    /// Items of up to 60% of a bin in each dimension.
    pub(crate) fn random(seed: u64, items: usize, dimensions: usize, capacity: u32) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let sizes: Vec<u32> = (0..items * dimensions)
            .map(|_| rng.u32(..=capacity / 5 * 3))
            .collect();
        Self::new(&sizes, &vec![capacity; dimensions]).unwrap()
    }

    pub(crate) fn is_packed_by(&self, assignment: &[usize]) -> bool {
        let mut free_by_bin = vec![self.capacity.clone(); self.original_len];
        for item in 0..self.len() {
            let free = &mut free_by_bin[assignment[self.original_index[item]]];
            if !fits(self.size(item), free) {
                return false;
            }
            subtract(self.size(item), free);
        }
        true
    }
}
