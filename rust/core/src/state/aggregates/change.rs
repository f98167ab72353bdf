//! Each aggregate has one function that counts a record, in either direction.

use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
pub enum Change {
    Add = 1,
    Remove = -1,
}

impl Change {
    /// What to multiply an amount by before adding it to a sum.
    pub fn sign(self) -> i64 {
        self as i64
    }

    pub fn count(self, count: &mut u32) {
        match self {
            Self::Add => *count += 1,
            Self::Remove => *count -= 1,
        }
    }

    pub fn count_if(self, is_counted: bool, count: &mut u32) {
        if is_counted {
            self.count(count);
        }
    }

    pub fn update_set<T: Ord>(self, set: &mut BTreeSet<T>, item: T) {
        match self {
            Self::Add => set.insert(item),
            Self::Remove => set.remove(&item),
        };
    }

    /// A key whose count is zero is left out.
    pub fn count_in<K: Ord + Copy>(self, counts: &mut BTreeMap<K, u32>, key: K) {
        let count = counts.entry(key).or_default();
        self.count(count);
        if *count == 0 {
            counts.remove(&key);
        }
    }
}
