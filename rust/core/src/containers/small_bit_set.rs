//! A set of small numbers that needs no allocation for the first 128.

use fixedbitset::FixedBitSet;
use smallvec::SmallVec;

const WORD: usize = usize::BITS as usize;

#[derive(Clone, Debug, Default)]
pub struct SmallBitSet(SmallVec<[usize; 2]>);

impl SmallBitSet {
    pub fn contains(&self, number: usize) -> bool {
        self.0
            .get(number / WORD)
            .is_some_and(|word| word >> (number % WORD) & 1 == 1)
    }

    pub fn set(&mut self, number: usize, is_present: bool) {
        if self.0.len() <= number / WORD {
            self.0.resize(number / WORD + 1, 0);
        }
        let (word, bit) = (&mut self.0[number / WORD], 1 << (number % WORD));
        *word = if is_present {
            *word | bit
        } else {
            *word & !bit
        };
    }

    /// The least number from `number` on that is not in the set.
    pub fn next_absent(&self, mut number: usize) -> usize {
        while let Some(word) = self.0.get(number / WORD) {
            match (word >> (number % WORD)).trailing_ones() {
                0 => break,
                present => number += present as usize,
            }
        }
        number
    }

    pub fn remove_from(&self, other: &mut FixedBitSet) {
        for (theirs, ours) in other.as_mut_slice().iter_mut().zip(&self.0) {
            *theirs &= !ours;
        }
    }
}

impl PartialEq for SmallBitSet {
    fn eq(&self, other: &Self) -> bool {
        let word = |set: &Self, at: usize| set.0.get(at).copied().unwrap_or(0);
        (0..self.0.len().max(other.0.len())).all(|at| word(self, at) == word(other, at))
    }
}
