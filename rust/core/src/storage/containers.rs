//! Options, pointers, lists, tuples and maps of records are records.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use serde::de::{self, MapAccess, SeqAccess};
use serde::ser::{SerializeMap, SerializeSeq};
use serde::{Deserializer, Serializer};
use smallvec::SmallVec;
use thin_vec::ThinVec;

use super::codec::{
    Array, FromArray, ReadContext, Record, Seed, Writer, read_as_array, write_array,
};
use crate::containers::{ChunkedVec, Log, SmallMap};
use crate::model::{Name, NameMap};

impl<T: Record> Record for Option<T> {
    fn write<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        match self {
            Some(record) => record.write(out),
            None => out.serialize_none(),
        }
    }

    fn read<'de, D: Deserializer<'de>>(
        input: D,
        context: &mut ReadContext,
    ) -> Result<Self, D::Error> {
        struct Visitor<'c, T>(Seed<'c, T>);

        impl<'de, T: Record> de::Visitor<'de> for Visitor<'_, T> {
            type Value = Option<T>;

            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("a record or nil")
            }

            fn visit_none<E>(self) -> Result<Option<T>, E> {
                Ok(None)
            }

            fn visit_some<D: Deserializer<'de>>(self, input: D) -> Result<Option<T>, D::Error> {
                T::read(input, self.0.context).map(Some)
            }
        }

        input.deserialize_option(Visitor(Seed::new(context)))
    }
}

macro_rules! pointers {
    ($($pointer:ident),+) => {$(
        impl<T: Record> Record for $pointer<T> {
            fn write<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                (**self).write(out)
            }

            fn read<'de, D: Deserializer<'de>>(input: D, context: &mut ReadContext) -> Result<Self, D::Error> {
                T::read(input, context).map(Self::new)
            }
        }
    )+};
}
pointers!(Box, Arc);

macro_rules! lists {
    ($(impl[$($generics:tt)+] $list:ty;)+) => {$(
        impl<$($generics)+> Record for $list {
            fn write<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                out.collect_seq(self.iter().map(Writer))
            }

            read_as_array!();
        }

        impl<$($generics)+> FromArray for $list {
            fn from_array<'de, A: SeqAccess<'de>>(array: &mut Array<A>) -> Result<Self, A::Error> {
                Ok(array.rest::<T>()?.into_iter().collect())
            }
        }
    )+};
}
lists! {
    impl[T: Record] Vec<T>;
    impl[T: Record] ThinVec<T>;
    impl[T: Record] Box<[T]>;
    impl[T: Record] Arc<[T]>;
    impl[T: Record + Ord] BTreeSet<T>;
    impl[T: Record + Clone] Log<T>;
}

impl<T: Record, L: smallvec::Array<Item = T>> Record for SmallVec<L> {
    fn write<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(self.iter().map(Writer))
    }

    read_as_array!();
}

impl<T: Record, L: smallvec::Array<Item = T>> FromArray for SmallVec<L> {
    fn from_array<'de, A: SeqAccess<'de>>(array: &mut Array<A>) -> Result<Self, A::Error> {
        std::iter::from_fn(|| array.item().transpose()).collect()
    }
}

impl<T: Record> Record for ChunkedVec<T> {
    fn write<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut array = out.serialize_seq(Some(self.len()))?;
        self.iter()
            .try_for_each(|item| array.serialize_element(&Writer(item)))?;
        array.end()
    }

    read_as_array!();
}

impl<T: Record> FromArray for ChunkedVec<T> {
    fn from_array<'de, A: SeqAccess<'de>>(array: &mut Array<A>) -> Result<Self, A::Error> {
        let mut items = Self::default();
        while let Some(item) = array.item()? {
            items.push(item);
        }
        Ok(items)
    }
}

macro_rules! tuples {
    ($(($($part:ident: $kind:ident),+))+) => {$(
        impl<$($kind: Record),+> Record for ($($kind),+) {
            fn write<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                let ($($part),+) = self;
                write_array!(out, $($part),+)
            }

            read_as_array!();
        }

        impl<$($kind: Record),+> FromArray for ($($kind),+) {
            fn from_array<'de, A: SeqAccess<'de>>(array: &mut Array<A>) -> Result<Self, A::Error> {
                Ok(($(array.field::<$kind>()?),+))
            }
        }
    )+};
}
tuples! { (a: T, b: U) (a: T, b: U, c: V) (a: T, b: U, c: V, d: W) }

impl<K: Record + Ord, V: Record> Record for BTreeMap<K, V> {
    fn write<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        write_map(out, self)
    }

    fn read<'de, D: Deserializer<'de>>(
        input: D,
        context: &mut ReadContext,
    ) -> Result<Self, D::Error> {
        Ok(read_map(input, context)?.into_iter().collect())
    }
}

impl<K: Record + Ord + Copy, V: Record> Record for SmallMap<K, V> {
    fn write<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut map = out.serialize_map(Some(self.len()))?;
        self.iter()
            .try_for_each(|(key, value)| map.serialize_entry(&Writer(key), &Writer(value)))?;
        map.end()
    }

    fn read<'de, D: Deserializer<'de>>(
        input: D,
        context: &mut ReadContext,
    ) -> Result<Self, D::Error> {
        Ok(read_map(input, context)?.into_iter().collect())
    }
}

impl<V: Record> Record for NameMap<V> {
    fn write<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        write_map(out, self.iter())
    }

    fn read<'de, D: Deserializer<'de>>(
        input: D,
        context: &mut ReadContext,
    ) -> Result<Self, D::Error> {
        Ok(read_map::<Name, V, D>(input, context)?
            .into_iter()
            .collect())
    }
}

pub fn write_map<'a, K: Record + 'a, V: Record + 'a, S: Serializer>(
    out: S,
    entries: impl IntoIterator<Item = (&'a K, &'a V)>,
) -> Result<S::Ok, S::Error> {
    out.collect_map(
        entries
            .into_iter()
            .map(|(key, value)| (Writer(key), Writer(value))),
    )
}

pub fn read_map<'de, K: Record, V: Record, D: Deserializer<'de>>(
    input: D,
    context: &mut ReadContext,
) -> Result<Vec<(K, V)>, D::Error> {
    struct Visitor<'c, K, V>(Seed<'c, (K, V)>);

    impl<'de, K: Record, V: Record> de::Visitor<'de> for Visitor<'_, K, V> {
        type Value = Vec<(K, V)>;

        fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
            out.write_str("a map")
        }

        fn visit_map<M: MapAccess<'de>>(self, mut map: M) -> Result<Self::Value, M::Error> {
            let context = self.0.context;
            let mut entries = Vec::new();
            while let Some(key) = map.next_key_seed(Seed::new(context))? {
                entries.push((key, map.next_value_seed(Seed::new(context))?));
            }
            Ok(entries)
        }
    }

    input.deserialize_map(Visitor(Seed::new(context)))
}
