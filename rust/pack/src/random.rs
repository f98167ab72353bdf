//! Random draws that are the same on every CPU.
//!
//! `Rng::usize` and `Rng::shuffle` are avoided, because they depend on the width of a pointer.

use std::iter::StepBy;
use std::ops::Range;

use fastrand::Rng;

pub fn index_below(rng: &mut Rng, end: usize) -> usize {
    rng.u64(..end as u64) as usize
}

pub fn shuffle(rng: &mut Rng, items: &mut [usize]) {
    items.sort_by_cached_key(|_| rng.u64(..));
}

/// A systematic sample of up to `limit` numbers from `0..len`: evenly spaced, from a random start.
pub fn sample(rng: &mut Rng, len: usize, limit: usize) -> StepBy<Range<usize>> {
    if len <= limit {
        return (0..len).step_by(1);
    }
    let stride = len.div_ceil(limit);
    (index_below(rng, stride)..len).step_by(stride)
}
