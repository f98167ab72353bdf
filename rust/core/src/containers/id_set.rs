//! A set of allocation ids, which mostly come in order and lie close together.

use std::iter::successors;

use super::SmallMap;
use crate::model::AllocationId;

/// A bitmap that keeps only its words that are not zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct IdSet(SmallMap<u64, u64>);

impl IdSet {
    pub fn set(&mut self, id: AllocationId, present: bool) {
        let at = id.0 / 64;
        let bit = 1 << (id.0 % 64);
        match self.0.get_mut(&at) {
            Some(word) if present => *word |= bit,
            Some(word) if *word != bit => *word &= !bit,
            Some(_) => drop(self.0.remove(&at)),
            None if present => self.0.insert(at, bit),
            None => {}
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn len(&self) -> usize {
        self.0.values().map(|word| word.count_ones() as usize).sum()
    }

    pub fn iter(&self) -> impl Iterator<Item = AllocationId> + Clone {
        self.0.iter().flat_map(|(at, &word)| {
            let rests = successors(Some(word), |rest| {
                Some(rest & (rest - 1)).filter(|&r| r != 0)
            });
            rests.map(move |rest| AllocationId(at * 64 + u64::from(rest.trailing_zeros())))
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn agrees_with_a_sorted_set() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut set = IdSet::default();
        let mut plain = BTreeSet::new();
        for step in 0..4000 {
            let id = AllocationId(random.u64(0..200));
            let present = step % 2000 < 300;
            set.set(id, present);
            if present {
                plain.insert(id);
            } else {
                plain.remove(&id);
            }
            assert!(set.iter().eq(plain.iter().copied()));
        }
    }
}
