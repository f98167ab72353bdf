//! A packing as the heuristics pass it to each other.

pub struct Solution {
    pub bins: usize,
    /// The bin of each item, in the instance's own order of items. Bin numbers are below the number
    /// of items, and may have gaps.
    pub bin_of: Vec<usize>,
}
