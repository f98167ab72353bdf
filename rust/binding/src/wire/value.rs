//! Builds models from parsed MessagePack, with errors for a caller who wrote Python.
//!
//! A format's own deserializer reports in Rust's terms, as one string. Here serde reports to our
//! error type, so the words are ours and the path to the value stays a path.

use std::fmt::Display;

use fairpack_core::model::{Error, Path};
use rmpv::ValueRef;
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Expected, IntoDeserializer, Unexpected, Visitor,
};

/// Deep enough for any payload, and far from the end of the stack.
const MAX_DEPTH: usize = 100;

pub fn deserialize<T: DeserializeOwned>(value: &ValueRef) -> Result<T, Error> {
    T::deserialize(Nested { value, depth: 0 }).map_err(|Refusal(error)| error)
}

pub fn too_deep() -> Error {
    Error::invalid(format_args!("is nested more than {MAX_DEPTH} deep"))
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Refusal(Error);

impl Refusal {
    fn at(self, parent: impl Path) -> Self {
        Self(self.0.at(parent))
    }
}

impl de::Error for Refusal {
    fn custom<T: Display>(cause: T) -> Self {
        Self(Error::invalid(cause))
    }

    fn invalid_type(found: Unexpected, expected: &dyn Expected) -> Self {
        let found = if found == Unexpected::Unit {
            Unexpected::Other("None")
        } else {
            found
        };
        Self::custom(format_args!(
            "invalid type: {found}, expected {}",
            in_python_terms(expected)
        ))
    }

    fn invalid_value(found: Unexpected, expected: &dyn Expected) -> Self {
        Self::custom(format_args!(
            "invalid value: {found}, expected {}",
            in_python_terms(expected)
        ))
    }

    fn unknown_variant(found: &str, expected: &'static [&'static str]) -> Self {
        Self::custom(format_args!(
            "unknown value `{found}`, expected one of {}",
            expected.join(", ")
        ))
    }
}

/// Serde names a number that it expects by its Rust type.
fn in_python_terms(expected: &dyn Expected) -> String {
    match expected.to_string().as_str() {
        "u16" => format!("a whole number from 0 to {}", u16::MAX),
        "u32" => format!("a whole number from 0 to {}", u32::MAX),
        "i32" | "i64" => "a whole number".into(),
        "f64" => "a number".into(),
        other => other.into(),
    }
}

#[derive(Clone, Copy)]
struct Nested<'v> {
    value: &'v ValueRef<'v>,
    depth: usize,
}

impl<'de> de::Deserializer<'de> for Nested<'_> {
    type Error = Refusal;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Refusal> {
        let depth = self.depth + 1;
        match self.value {
            ValueRef::Nil => visitor.visit_unit(),
            ValueRef::Boolean(value) => visitor.visit_bool(*value),
            ValueRef::Integer(number) => match number.as_u64() {
                Some(number) => visitor.visit_u64(number),
                None => visitor.visit_i64(number.as_i64().expect("an integer is one or the other")),
            },
            ValueRef::F32(number) => visitor.visit_f64((*number).into()),
            ValueRef::F64(number) => visitor.visit_f64(*number),
            ValueRef::String(text) => visitor.visit_str(
                text.as_str()
                    .ok_or_else(|| Refusal(Error::invalid("must be valid text")))?,
            ),
            ValueRef::Binary(bytes) => visitor.visit_bytes(bytes),
            ValueRef::Array(_) | ValueRef::Map(_) if depth > MAX_DEPTH => Err(Refusal(too_deep())),
            ValueRef::Array(items) => {
                let mut items = Items {
                    items: items.iter().enumerate(),
                    depth,
                };
                let value = visitor.visit_seq(&mut items)?;
                if items.items.len() == 0 {
                    Ok(value)
                } else {
                    Err(Refusal(Error::invalid("has too many items")))
                }
            }
            ValueRef::Map(entries) => visitor.visit_map(Entries { entries, depth }),
            ValueRef::Ext(..) => Err(Refusal(Error::invalid(
                "must be plain data; write a time as a number or as text",
            ))),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Refusal> {
        if let ValueRef::Nil = self.value {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Refusal> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        words: &[&str],
        visitor: V,
    ) -> Result<V::Value, Refusal> {
        match text_of(self.value) {
            Some(word) => visitor.visit_enum(word.into_deserializer()),
            None => Err(Refusal(Error::invalid(format_args!(
                "must be one of {}",
                words.join(", ")
            )))),
        }
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}

fn text_of<'v>(value: &'v ValueRef) -> Option<&'v str> {
    if let ValueRef::String(text) = value {
        text.as_str()
    } else {
        None
    }
}

struct Items<'v> {
    items: std::iter::Enumerate<std::slice::Iter<'v, ValueRef<'v>>>,
    depth: usize,
}

impl<'de> de::SeqAccess<'de> for Items<'_> {
    type Error = Refusal;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Refusal> {
        let Some((index, value)) = self.items.next() else {
            return Ok(None);
        };
        seed.deserialize(Nested {
            value,
            depth: self.depth,
        })
        .map(Some)
        .map_err(|error| error.at(index))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.items.len())
    }
}

/// Those that are left. One is dropped once its value has been read.
struct Entries<'v> {
    entries: &'v [(ValueRef<'v>, ValueRef<'v>)],
    depth: usize,
}

impl<'v> Entries<'v> {
    fn read<'de, T: DeserializeSeed<'de>>(
        &self,
        seed: T,
        key: &ValueRef,
        part: &'v ValueRef<'v>,
    ) -> Result<T::Value, Refusal> {
        seed.deserialize(Nested {
            value: part,
            depth: self.depth,
        })
        .map_err(|error| match (text_of(key), key) {
            (Some(name), _) => error.at(name),
            (None, ValueRef::Integer(number)) => error.at(number.to_string().as_str()),
            (None, _) => error.at("?"),
        })
    }
}

impl<'de> de::MapAccess<'de> for Entries<'_> {
    type Error = Refusal;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Refusal> {
        self.entries
            .first()
            .map(|(key, _)| self.read(seed, key, key))
            .transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Refusal> {
        let (key, value) = self
            .entries
            .split_off_first()
            .expect("serde reads a key before its value");
        self.read(seed, key, value)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.entries.len())
    }
}
