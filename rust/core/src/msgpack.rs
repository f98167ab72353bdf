//! Reads MessagePack, as `rmp-serde` and msgspec write it, into serde types.
//!
//! `rmp-serde`'s own reader repeats its whole parser for each type, which for our types took half
//! of the build's time. Here the parser is one function that no type is generic over.

use rmp::Marker;
use serde::de::value::{Error, StrDeserializer};
use serde::de::{self, DeserializeSeed, Error as _, Visitor};

pub struct Reader<'de> {
    pub rest: &'de [u8],
    max_depth: usize,
    depth: usize,
}

enum Token<'de> {
    Nil,
    Bool(bool),
    Signed(i64),
    Unsigned(u64),
    Float(f64),
    Text(&'de str),
    Bytes(&'de [u8]),
    Array(usize),
    Map(usize),
}

impl<'de> Reader<'de> {
    pub fn new(bytes: &'de [u8], max_depth: usize) -> Self {
        Self { rest: bytes, max_depth, depth: 0 }
    }

    fn bytes(&mut self, count: u64) -> Result<&'de [u8], Error> {
        let taken = usize::try_from(count).ok().and_then(|count| self.rest.split_off(..count));
        taken.ok_or_else(|| Error::custom("it ends too soon"))
    }

    fn number(&mut self, bytes: u64) -> Result<u64, Error> {
        Ok(self.bytes(bytes)?.iter().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn text(&mut self, length: u64) -> Result<Token<'de>, Error> {
        str::from_utf8(self.bytes(length)?).map(Token::Text).map_err(Error::custom)
    }

    #[inline(never)]
    fn token(&mut self) -> Result<Token<'de>, Error> {
        let byte = self.number(1)? as u8;
        // In each family of markers, the width of what follows doubles from one to the next.
        let mut following =
            |first: Marker, width: u64| self.number(width << (byte - first.to_u8()));
        Ok(match Marker::from_u8(byte) {
            Marker::Null => Token::Nil,
            Marker::True => Token::Bool(true),
            Marker::False => Token::Bool(false),
            Marker::FixPos(number) => Token::Unsigned(number.into()),
            Marker::FixNeg(number) => Token::Signed(number.into()),
            Marker::FixArray(length) => Token::Array(length.into()),
            Marker::FixMap(length) => Token::Map(length.into()),
            Marker::FixStr(length) => self.text(length.into())?,
            Marker::U8 | Marker::U16 | Marker::U32 | Marker::U64 => {
                Token::Unsigned(following(Marker::U8, 1)?)
            }
            Marker::I8 => Token::Signed((self.number(1)? as i8).into()),
            Marker::I16 => Token::Signed((self.number(2)? as i16).into()),
            Marker::I32 => Token::Signed((self.number(4)? as i32).into()),
            Marker::I64 => Token::Signed(self.number(8)? as i64),
            Marker::F32 => Token::Float(f32::from_bits(self.number(4)? as u32).into()),
            Marker::F64 => Token::Float(f64::from_bits(self.number(8)?)),
            Marker::Array16 | Marker::Array32 => {
                Token::Array(following(Marker::Array16, 2)? as usize)
            }
            Marker::Map16 | Marker::Map32 => Token::Map(following(Marker::Map16, 2)? as usize),
            Marker::Str8 | Marker::Str16 | Marker::Str32 => {
                let length = following(Marker::Str8, 1)?;
                self.text(length)?
            }
            Marker::Bin8 | Marker::Bin16 | Marker::Bin32 => {
                let length = following(Marker::Bin8, 1)?;
                Token::Bytes(self.bytes(length)?)
            }
            _ => {
                return Err(Error::custom(
                    "must be plain data; write a time as a number or as text",
                ));
            }
        })
    }

    fn enter(&mut self, left: usize) -> Result<Items<'_, 'de>, Error> {
        if self.depth == self.max_depth {
            return Err(Error::custom(format_args!("is nested more than {} deep", self.max_depth)));
        }
        self.depth += 1;
        Ok(Items { reader: self, left })
    }
}

impl<'de> de::Deserializer<'de> for &mut Reader<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        match self.token()? {
            Token::Nil => visitor.visit_unit(),
            Token::Bool(value) => visitor.visit_bool(value),
            Token::Signed(number) => visitor.visit_i64(number),
            Token::Unsigned(number) => visitor.visit_u64(number),
            Token::Float(number) => visitor.visit_f64(number),
            Token::Text(text) => visitor.visit_borrowed_str(text),
            Token::Bytes(bytes) => visitor.visit_borrowed_bytes(bytes),
            Token::Array(length) => self.enter(length)?.read(|items| visitor.visit_seq(items)),
            Token::Map(length) => self.enter(length)?.read(|items| visitor.visit_map(items)),
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Error> {
        let Some(rest) = self.rest.strip_prefix(&[Marker::Null.to_u8()]) else {
            return visitor.visit_some(self);
        };
        self.rest = rest;
        visitor.visit_none()
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        _: &str,
        visitor: V,
    ) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    /// A variant is its name, or a map from its name to what it holds.
    fn deserialize_enum<V: Visitor<'de>>(
        self,
        _: &str,
        names: &[&str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        match self.token()? {
            Token::Text(name) => visitor.visit_enum(StrDeserializer::new(name)),
            Token::Map(1) => self
                .enter(1)?
                .read(|items| visitor.visit_enum(de::value::MapAccessDeserializer::new(items))),
            _ => Err(Error::custom(format_args!("must be one of {}", names.join(", ")))),
        }
    }

    fn is_human_readable(&self) -> bool {
        false
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf unit
        unit_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}

/// The inside of an array or a map.
struct Items<'a, 'de> {
    reader: &'a mut Reader<'de>,
    left: usize,
}

impl Items<'_, '_> {
    fn read<T>(mut self, visit: impl FnOnce(&mut Self) -> Result<T, Error>) -> Result<T, Error> {
        let value = visit(&mut self)?;
        self.reader.depth -= 1;
        if self.left == 0 { Ok(value) } else { Err(Error::custom("has too many items")) }
    }
}

impl<'de> de::SeqAccess<'de> for Items<'_, 'de> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Error> {
        let Some(left) = self.left.checked_sub(1) else { return Ok(None) };
        self.left = left;
        seed.deserialize(&mut *self.reader).map(Some)
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.left.min(self.reader.rest.len()))
    }
}

impl<'de> de::MapAccess<'de> for Items<'_, 'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(
        &mut self,
        seed: K,
    ) -> Result<Option<K::Value>, Error> {
        de::SeqAccess::next_element_seed(self, seed)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, Error> {
        seed.deserialize(&mut *self.reader)
    }

    fn size_hint(&self) -> Option<usize> {
        de::SeqAccess::size_hint(self)
    }
}

#[cfg(test)]
mod tests {
    use rmpv::Value;
    use serde::Deserialize;

    use super::*;

    #[test]
    fn reads_every_width_that_is_written() {
        let numbers =
            (0..63).flat_map(|bit| [1i64 << bit, (1 << bit) - 1, -(1 << bit), -(1 << bit) - 1]);
        let mut values: Vec<_> = numbers.map(Value::from).collect();
        values.extend([Value::Nil, true.into(), false.into(), u64::MAX.into(), 0.1f64.into()]);
        for length in [0, 15, 16, 31, 32, 255, 256, 65_535, 65_536] {
            let pairs = vec![(Value::Nil, 1.into()); length];
            values.extend(["é".repeat(length).into(), vec![7u8; length].into(), Value::Map(pairs)]);
            values.push(Value::Array(vec![Value::Nil; length]));
        }
        for value in values {
            let bytes = rmp_serde::to_vec(&value).unwrap();
            assert_eq!(Value::deserialize(&mut Reader::new(&bytes, 1)).unwrap(), value);
            assert!(Value::deserialize(&mut Reader::new(&bytes[..bytes.len() - 1], 1)).is_err());
        }
    }
}
