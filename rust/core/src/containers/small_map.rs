//! An ordered map that needs no allocation for one entry.

use std::collections::BTreeMap;
use std::ops::RangeBounds;

/// Most jobs have one replica, and a B-tree's first node has room for eleven.
#[derive(Clone, Debug, Default)]
pub enum SmallMap<K, V> {
    #[default]
    Empty,
    One(K, V),
    #[allow(clippy::box_collection, reason = "it keeps the other variants small")]
    Many(Box<BTreeMap<K, V>>),
}

impl<K: Ord + Copy, V> SmallMap<K, V> {
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        match self {
            Self::Empty => None,
            Self::One(only, value) => (only == key).then_some(value),
            Self::Many(map) => map.get(key),
        }
    }

    pub fn get_mut(&mut self, key: &K) -> Option<&mut V> {
        match self {
            Self::Empty => None,
            Self::One(only, value) => (only == key).then_some(value),
            Self::Many(map) => map.get_mut(key),
        }
    }

    pub fn insert(&mut self, key: K, value: V) {
        *self = match std::mem::take(self) {
            Self::One(other, kept) if other != key => {
                Self::Many(Box::new([(other, kept), (key, value)].into()))
            }
            Self::Many(mut map) => {
                map.insert(key, value);
                Self::Many(map)
            }
            _ => Self::One(key, value),
        };
    }

    pub fn remove(&mut self, key: &K) -> Option<V> {
        match std::mem::take(self) {
            Self::One(only, value) if only == *key => Some(value),
            Self::Many(mut map) => {
                let value = map.remove(key);
                if !map.is_empty() {
                    *self = Self::Many(map);
                }
                value
            }
            other => {
                *self = other;
                None
            }
        }
    }

    pub fn range(&self, keys: impl RangeBounds<K>) -> impl Iterator<Item = (&K, &V)> + Clone {
        let (one, many) = match self {
            Self::Empty => (None, None),
            Self::One(key, value) => (keys.contains(key).then_some((key, value)), None),
            Self::Many(map) => (None, Some(map.range(keys))),
        };
        one.into_iter().chain(many.into_iter().flatten())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&K, &V)> + Clone {
        self.range(..)
    }

    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.iter().map(|(key, _)| key)
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.iter().map(|(_, value)| value)
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Empty => 0,
            Self::One(..) => 1,
            Self::Many(map) => map.len(),
        }
    }
}

impl<K: Ord + Copy, V: PartialEq> PartialEq for SmallMap<K, V> {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}

impl<K: Ord + Copy, V> FromIterator<(K, V)> for SmallMap<K, V> {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(entries: I) -> Self {
        let mut map = Self::default();
        for (key, value) in entries {
            map.insert(key, value);
        }
        map
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_a_b_tree() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut map, mut plain) = (SmallMap::default(), BTreeMap::new());
        for step in 0..2000 {
            let key = random.u8(0..3);
            if random.bool() {
                map.insert(key, step);
                plain.insert(key, step);
            } else {
                assert_eq!(map.remove(&key), plain.remove(&key));
            }
            assert!(map.range(1..).eq(plain.range(1..)));
            assert_eq!((map.get(&0), map.len()), (plain.get(&0), plain.len()));
        }
    }
}
