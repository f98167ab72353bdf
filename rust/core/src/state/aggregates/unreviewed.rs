//! What has changed since garbage collection last looked.

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashSet;

use crate::state::{PageNumber, Stored};

/// Unlike a feed it never forgets, as a pass may come after any number of changes.
#[derive(Clone, Default)]
pub struct Unreviewed {
    pub jobs: FixedBitSet,
    pub nodes: FixedBitSet,
    /// Those in which a row has ended.
    pub pages: FxHashSet<PageNumber>,
}

impl Unreviewed {
    pub(in crate::state) fn all_of(stored: &Stored) -> Self {
        let all = |count| {
            let mut set = FixedBitSet::with_capacity(count);
            set.insert_range(..);
            set
        };
        Self {
            jobs: all(stored.jobs.len()),
            nodes: all(stored.nodes.len()),
            pages: stored.allocations.pages().into_iter().collect(),
        }
    }
}

#[inline]
pub(super) fn insert(set: &mut FixedBitSet, index: usize) {
    if set.len() <= index {
        set.grow((index + 1).next_power_of_two());
    }
    set.insert(index);
}
