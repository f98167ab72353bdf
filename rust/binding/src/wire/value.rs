//! Builds models from MessagePack, with errors for a caller who wrote Python.
//!
//! A format's own deserializer reports in Rust's terms, as one string. Here serde reports to our
//! error type, so the words are ours and the path to the value stays a path.

use std::fmt::Display;

use fairpack_core::model::{Error, MAX_GROUPS, Path, most_items};
use rmp::Marker;
use rmp::decode;
use rmpv::ValueRef;
use serde::de::{
    self, DeserializeOwned, DeserializeSeed, Expected, IntoDeserializer, Unexpected, Visitor,
};

/// Deep enough for any payload, and far from the end of the stack.
const MAX_DEPTH: usize = 100;

pub fn deserialize<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T, Error> {
    T::deserialize(Nested {
        bytes: &mut bytes,
        depth: 0,
    })
    .map_err(|Refusal(error)| error)
}

/// The depth of each item is counted from the item.
pub fn deserialize_list<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<Vec<T>, Error> {
    let count = decode::read_array_len(&mut bytes).map_err(Error::invalid)? as usize;
    let mut items = Vec::with_capacity(count.min(bytes.len()));
    for index in 0..count {
        let item = T::deserialize(Nested {
            bytes: &mut bytes,
            depth: 0,
        });
        items.push(item.map_err(|Refusal(error)| error.at(index))?);
    }
    Ok(items)
}

/// One of an enum's words.
pub fn deserialize_word<T: DeserializeOwned>(word: &str) -> Result<T, Error> {
    T::deserialize(word.into_deserializer()).map_err(|Refusal(error)| error)
}

#[derive(Debug, thiserror::Error)]
#[error(transparent)]
struct Refusal(Error);

impl Refusal {
    fn new(cause: impl Display) -> Self {
        Self(Error::invalid(cause))
    }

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
        "i32" => format!("a whole number from {} to {}", i32::MIN, i32::MAX),
        "i64" => "a whole number".into(),
        "f64" => "a number".into(),
        other => other.into(),
    }
}

/// Reads one value off the front.
struct Nested<'a, 'b> {
    bytes: &'a mut &'b [u8],
    depth: usize,
}

impl<'b> Nested<'_, 'b> {
    fn marker(&self) -> Result<Marker, Refusal> {
        let first = self
            .bytes
            .first()
            .ok_or_else(|| Refusal::new("is cut short"))?;
        Ok(Marker::from_u8(*first))
    }

    /// `None`, having read nothing, if the value is not text.
    #[inline]
    fn text(&mut self) -> Result<Option<&'b str>, Refusal> {
        if !matches!(
            self.marker()?,
            Marker::FixStr(_) | Marker::Str8 | Marker::Str16 | Marker::Str32
        ) {
            return Ok(None);
        }
        let (text, rest) = decode::read_str_from_slice(*self.bytes)
            .map_err(|_| Refusal::new("must be valid text"))?;
        *self.bytes = rest;
        Ok(Some(text))
    }

    fn parts(&mut self, count: u32) -> Result<Parts<'_, 'b>, Refusal> {
        if self.depth >= MAX_DEPTH {
            return Err(Refusal::new(format_args!(
                "is nested more than {MAX_DEPTH} deep"
            )));
        }
        Ok(Parts {
            key: self.bytes,
            bytes: self.bytes,
            depth: self.depth + 1,
            count: count as usize,
            read: 0,
            is_model: false,
        })
    }
}

impl<'de> de::Deserializer<'de> for Nested<'_, '_> {
    type Error = Refusal;

    fn deserialize_any<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value, Refusal> {
        if let Some(text) = self.text()? {
            return visitor.visit_str(text);
        }
        match self.marker()? {
            Marker::FixArray(_) | Marker::Array16 | Marker::Array32 => {
                let count = decode::read_array_len(self.bytes).map_err(Refusal::new)?;
                let mut items = self.parts(count)?;
                let value = visitor.visit_seq(&mut items)?;
                if items.read < items.count {
                    return Err(Refusal::new("has too many items"));
                }
                Ok(value)
            }
            Marker::FixMap(_) | Marker::Map16 | Marker::Map32 => {
                let count = decode::read_map_len(self.bytes).map_err(Refusal::new)?;
                visitor.visit_map(&mut self.parts(count)?)
            }
            _ => match rmpv::decode::read_value_ref(self.bytes).map_err(Refusal::new)? {
                ValueRef::Nil => visitor.visit_unit(),
                ValueRef::Boolean(value) => visitor.visit_bool(value),
                ValueRef::Integer(number) => match number.as_u64() {
                    Some(number) => visitor.visit_u64(number),
                    None => {
                        visitor.visit_i64(number.as_i64().expect("an integer is one or the other"))
                    }
                },
                ValueRef::F32(number) => visitor.visit_f64(number.into()),
                ValueRef::F64(number) => visitor.visit_f64(number),
                ValueRef::Binary(bytes) => visitor.visit_bytes(bytes),
                _ => Err(Refusal::new(
                    "must be plain data; write a time as a number or as text",
                )),
            },
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Refusal> {
        if self.marker()? != Marker::Null {
            return visitor.visit_some(self);
        }
        decode::read_nil(self.bytes).map_err(Refusal::new)?;
        visitor.visit_none()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Refusal> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(
        mut self,
        _: &str,
        words: &[&str],
        visitor: V,
    ) -> Result<V::Value, Refusal> {
        match self.text()? {
            Some(word) => visitor.visit_enum(word.into_deserializer()),
            None => Err(Refusal::new(format_args!(
                "must be one of {}",
                words.join(", ")
            ))),
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        mut self,
        _: &str,
        _: &[&str],
        visitor: V,
    ) -> Result<V::Value, Refusal> {
        if !matches!(
            self.marker()?,
            Marker::FixMap(_) | Marker::Map16 | Marker::Map32
        ) {
            return self.deserialize_any(visitor);
        }
        let count = decode::read_map_len(self.bytes).map_err(Refusal::new)?;
        visitor.visit_map(&mut Parts {
            is_model: true,
            ..self.parts(count)?
        })
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct map identifier ignored_any
    }
}

/// The items of an array, or the entries of a map.
struct Parts<'a, 'b> {
    bytes: &'a mut &'b [u8],
    /// From the key that was last read, for the path in an error.
    key: &'b [u8],
    depth: usize,
    count: usize,
    read: usize,
    /// Its keys are the names of fields.
    is_model: bool,
}

impl Parts<'_, '_> {
    fn part<'de, T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<T::Value, Refusal> {
        seed.deserialize(Nested {
            bytes: self.bytes,
            depth: self.depth,
        })
    }

    #[cold]
    fn at_key(&self, error: Refusal) -> Refusal {
        match rmpv::decode::read_value_ref(&mut { self.key }) {
            Ok(ValueRef::String(name)) => error.at(name.as_str().unwrap_or("?")),
            Ok(ValueRef::Integer(number)) => error.at(number.to_string().as_str()),
            _ => error.at("?"),
        }
    }

    /// Refuses a field that is far too long before it is built. The model checks the exact limits.
    #[cold]
    fn check_length(&self) -> Result<(), Refusal> {
        let length = decode::read_array_len(&mut { *self.bytes })
            .or_else(|_| decode::read_map_len(&mut { *self.bytes }))
            .map_or(0, |length| length as usize);
        let field = decode::read_str_from_slice(self.key).ok();
        match field.and_then(|(name, _)| most_items(name)) {
            Some(most) if length > 2 * MAX_GROUPS => Err(self.at_key(Refusal::new(format_args!(
                "must be at most {most}, not {length}"
            )))),
            _ => Ok(()),
        }
    }

    /// A damaged count must not be believed.
    fn left(&self) -> Option<usize> {
        Some((self.count - self.read).min(self.bytes.len()))
    }
}

impl<'de> de::SeqAccess<'de> for Parts<'_, '_> {
    type Error = Refusal;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Refusal> {
        if self.read == self.count {
            return Ok(None);
        }
        self.read += 1;
        self.part(seed)
            .map(Some)
            .map_err(|error| error.at(self.read - 1))
    }

    fn size_hint(&self) -> Option<usize> {
        self.left()
    }
}

impl<'de> de::MapAccess<'de> for Parts<'_, '_> {
    type Error = Refusal;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Refusal> {
        if self.read == self.count {
            return Ok(None);
        }
        self.read += 1;
        self.key = self.bytes;
        self.part(seed)
            .map(Some)
            .map_err(|error| self.at_key(error))
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Refusal> {
        let marker = self.bytes.first().map(|&first| Marker::from_u8(first));
        if self.is_model
            && matches!(
                marker,
                Some(Marker::Array16 | Marker::Array32 | Marker::Map16 | Marker::Map32)
            )
        {
            self.check_length()?;
        }
        self.part(seed).map_err(|error| self.at_key(error))
    }

    fn size_hint(&self) -> Option<usize> {
        self.left()
    }
}
