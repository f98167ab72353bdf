//! Immutable values that many records have in common.

use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Deref;
use std::sync::Arc;

use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A value that is cheap to clone, hash and compare, because it carries its hash.
#[derive(Debug, PartialEq, Eq)]
pub struct Shared<T: Eq>(Arc<Hashed<T>>);

#[derive(Debug, PartialEq, Eq)]
struct Hashed<T> {
    hash: u64,
    value: T,
}

impl<T: Eq + Hash> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(Hashed {
            hash: FxBuildHasher.hash_one(&value),
            value,
        }))
    }
}

impl<T: Eq> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T: Eq> Deref for Shared<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.value
    }
}

impl<T: Eq> Hash for Shared<T> {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u64(self.0.hash);
    }
}

impl<T: Eq + Serialize> Serialize for Shared<T> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.deref().serialize(out)
    }
}

impl<'de, T: Eq + Hash + Deserialize<'de>> Deserialize<'de> for Shared<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        T::deserialize(input).map(Self::new)
    }
}

/// A two-way set-associative cache of values, so that equal ones share their memory.
///
/// Forgetting a value is harmless: an equal one then compares by content and not by address.
pub struct Interner<T: Eq>(Vec<[Option<Shared<T>>; 2]>);

impl<T: Eq> Default for Interner<T> {
    fn default() -> Self {
        Self(vec![[None, None]; 512])
    }
}

impl<T: Eq + Hash + Clone> Interner<T> {
    pub fn intern(&mut self, value: &T) -> Shared<T> {
        let hash = FxBuildHasher.hash_one(value);
        self.find_or_insert(hash, value, || {
            Shared(Arc::new(Hashed {
                hash,
                value: value.clone(),
            }))
        })
    }

    /// As [`Self::intern`], for a value that already has its hash.
    pub fn intern_shared(&mut self, value: &Shared<T>) -> Shared<T> {
        self.find_or_insert(value.0.hash, value, || value.clone())
    }

    #[inline]
    fn find_or_insert(
        &mut self,
        hash: u64,
        value: &T,
        share: impl FnOnce() -> Shared<T>,
    ) -> Shared<T> {
        let slot = hash as usize % self.0.len();
        let pair = &mut self.0[slot];
        let is_equal = |known: &&Shared<T>| {
            known.0.hash == hash && (std::ptr::eq(&known.0.value, value) || known.0.value == *value)
        };
        if let Some(known) = pair.iter().flatten().find(is_equal) {
            return known.clone();
        }
        pair.swap(0, 1);
        pair[0].insert(share()).clone()
    }
}
