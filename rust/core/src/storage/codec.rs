//! How a type is declared a stored record.
//!
//! The models' own `Serialize` is for the wire, and may change with the Python layer. What is stored
//! is said separately, by [`record!`] and [`variants!`], so that neither can change the other. A
//! declaration must name every field and variant, so a new one does not compile until it is stored.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{self, DeserializeSeed, IgnoredAny, SeqAccess};
use serde::{Deserializer, Serialize, Serializer};

use crate::model::{Ask, Catalog, Interner, RecentGroups, RowRules, Selector};

pub trait Record: Sized {
    /// In the current format.
    fn write<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error>;

    /// In the format that `context` names.
    fn read<'de, D: Deserializer<'de>>(
        input: D,
        context: &mut ReadContext,
    ) -> Result<Self, D::Error>;
}

/// What reading a record may need besides its bytes.
pub struct ReadContext {
    pub version: u32,
    /// The last catalog that was read. Jobs come after it, and are compiled against it.
    pub catalog: Catalog,
    pub asks: Interner<Ask>,
    pub selectors: Interner<Selector>,
    pub row_rules: Interner<RowRules>,
    pub groups: RecentGroups,
}

impl ReadContext {
    pub fn new(version: u32) -> Self {
        Self {
            version,
            catalog: Catalog::default(),
            asks: Interner::default(),
            selectors: Interner::default(),
            row_rules: Interner::default(),
            groups: RecentGroups::default(),
        }
    }
}

/// Lends a record to serde.
pub struct Writer<'a, T>(pub &'a T);

impl<T: Record> Serialize for Writer<'_, T> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        self.0.write(out)
    }
}

/// Has serde read a record.
pub struct Seed<'c, T> {
    pub context: &'c mut ReadContext,
    record: PhantomData<T>,
}

impl<'c, T> Seed<'c, T> {
    pub fn new(context: &'c mut ReadContext) -> Self {
        Self {
            context,
            record: PhantomData,
        }
    }
}

impl<'de, T: Record> DeserializeSeed<'de> for Seed<'_, T> {
    type Value = T;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<T, D::Error> {
        T::read(input, self.context)
    }
}

/// A record that is stored as an array.
pub trait FromArray: Sized {
    fn from_array<'de, A: SeqAccess<'de>>(array: &mut Array<A>) -> Result<Self, A::Error>;
}

/// The items of an array that have yet to be read.
pub struct Array<'c, A> {
    items: A,
    pub context: &'c mut ReadContext,
}

impl<'de, A: SeqAccess<'de>> Array<'_, A> {
    /// `None` at the end.
    pub fn item<T: Record>(&mut self) -> Result<Option<T>, A::Error> {
        self.items.next_element_seed(Seed::new(self.context))
    }

    /// All that are left.
    pub fn rest<T: Record>(&mut self) -> Result<Vec<T>, A::Error> {
        // A damaged length must not be believed, and most lists are short enough to be sized exactly.
        let mut items = Vec::with_capacity(self.items.size_hint().unwrap_or(0).min(1024));
        while let Some(item) = self.item()? {
            items.push(item);
        }
        Ok(items)
    }

    pub fn field<T: Record>(&mut self) -> Result<T, A::Error> {
        self.item()?
            .ok_or_else(|| de::Error::custom("a record ends too soon"))
    }

    /// For a field that formats before `version` do not have.
    pub fn field_since<T: Record>(
        &mut self,
        version: u32,
        older: impl FnOnce() -> T,
    ) -> Result<T, A::Error> {
        if self.context.version >= version {
            self.field()
        } else {
            Ok(older())
        }
    }

    /// Passes over a field that formats from `version` on do not have.
    pub fn skip_until(&mut self, version: u32) -> Result<(), A::Error> {
        if self.context.version < version {
            self.items.next_element::<IgnoredAny>()?;
        }
        Ok(())
    }
}

pub fn read_array<'de, T: FromArray, D: Deserializer<'de>>(
    input: D,
    context: &mut ReadContext,
) -> Result<T, D::Error> {
    struct Visitor<'c, T>(Seed<'c, T>);

    impl<'de, T: FromArray> de::Visitor<'de> for Visitor<'_, T> {
        type Value = T;

        fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
            out.write_str("an array")
        }

        fn visit_seq<A: SeqAccess<'de>>(self, items: A) -> Result<T, A::Error> {
            T::from_array(&mut Array {
                items,
                context: self.0.context,
            })
        }
    }

    input.deserialize_seq(Visitor(Seed::new(context)))
}

/// Writes references to records as one array.
macro_rules! write_array {
    ($out:expr, $($field:expr),+ $(,)?) => {{
        use serde::ser::SerializeTuple;
        let length = [$(stringify!($field)),+].len();
        let mut array = $out.serialize_tuple(length)?;
        $(array.serialize_element(&$crate::storage::codec::Writer($field))?;)+
        array.end()
    }};
}

/// For the body of `impl Record` for a type that is [`FromArray`].
macro_rules! read_as_array {
    () => {
        fn read<'de, D: serde::Deserializer<'de>>(
            input: D,
            context: &mut $crate::storage::codec::ReadContext,
        ) -> Result<Self, D::Error> {
            $crate::storage::codec::read_array(input, context)
        }
    };
}

/// Stores a struct as an array of its fields, in the order given.
///
/// `field since 2 else VALUE` is a field that format 2 added, and what older records get for it.
/// A struct whose fields cannot be borrowed has `packed` after its name.
macro_rules! record {
    (@fields ($($field:ident),+) of $record:expr) => {
        let Self { $($field),+ } = $record;
    };
    (@fields packed ($($field:ident),+) of $record:expr) => {
        let Self { $($field),+ } = *$record;
        let ($($field),+) = ($(&$field),+);
    };
    ($name:ident $($packed:ident)? { $($field:ident $(since $version:literal else $older:expr)?),+ $(,)? }) => {
        impl $crate::storage::codec::Record for $name {
            fn write<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                record!(@fields $($packed)? ($($field),+) of self);
                $crate::storage::codec::write_array!(out, $($field),+)
            }

            $crate::storage::codec::read_as_array!();
        }

        impl $crate::storage::codec::FromArray for $name {
            fn from_array<'de, A: serde::de::SeqAccess<'de>>(
                array: &mut $crate::storage::codec::Array<A>,
            ) -> Result<Self, A::Error> {
                Ok(Self { $($field: record!(@read array $($version, $older)?)),+ })
            }
        }
    };
    (@read $array:ident) => { $array.field()? };
    (@read $array:ident $version:literal, $older:expr) => { $array.field_since($version, || $older)? };
}

/// Stores an enum: a variant without data as its tag, and one with data as a map from its tag to
/// that data, which is an array if there are several parts.
///
/// Each line is a tag and a variant with its parts named. Where they are nested in the variant, the
/// parts are listed after `as`. A tag must never change, whatever its variant is called.
macro_rules! variants {
    ($name:ty { $($tag:literal => $variant:ident $(($($shape:tt)+) $(as $parts:tt)?)?),+ $(,)? }) => {
        impl $crate::storage::codec::Record for $name {
            fn write<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                match self {
                    $(Self::$variant $(($($shape)+))? => variants!(@write out $tag $($($parts)? ($($shape)+))?),)+
                }
            }

            fn read<'de, D: serde::Deserializer<'de>>(
                input: D,
                context: &mut $crate::storage::codec::ReadContext,
            ) -> Result<Self, D::Error> {
                use serde::de::{self, VariantAccess};
                use $crate::storage::codec::{ReadContext, Tag};
                type Enum = $name;
                const TAGS: &[&str] = &[$($tag),+];
                struct Visitor<'c>(#[allow(dead_code, reason = "some enums hold no data")] &'c mut ReadContext);

                impl<'de> de::Visitor<'de> for Visitor<'_> {
                    type Value = Enum;

                    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
                        write!(out, "one of {TAGS:?}")
                    }

                    fn visit_enum<A: de::EnumAccess<'de>>(self, input: A) -> Result<Enum, A::Error> {
                        let (tag, data) = input.variant_seed(Tag(TAGS))?;
                        match tag {
                            $($tag => {
                                variants!(@read data self.0, $($($parts)? ($($shape)+))?);
                                Ok(Enum::$variant $(($($shape)+))?)
                            })+
                            _ => unreachable!("the tag is one of those above"),
                        }
                    }
                }

                input.deserialize_enum("", TAGS, Visitor(context))
            }
        }
    };
    (@write $out:ident $tag:literal) => { $out.serialize_unit_variant("", 0, $tag) };
    (@write $out:ident $tag:literal ($part:ident) $($shape:tt)?) => {
        $out.serialize_newtype_variant("", 0, $tag, &$crate::storage::codec::Writer($part))
    };
    (@write $out:ident $tag:literal ($($part:ident),+) $($shape:tt)?) => {
        $out.serialize_newtype_variant("", 0, $tag, &($($crate::storage::codec::Writer($part)),+))
    };
    (@read $data:ident $context:expr,) => { $data.unit_variant()? };
    (@read $data:ident $context:expr, ($part:ident) $($shape:tt)?) => {
        let $part = $data.newtype_variant_seed($crate::storage::codec::Seed::new($context))?;
    };
    (@read $data:ident $context:expr, ($($part:ident),+) $($shape:tt)?) => {
        let ($($part),+) = $data.newtype_variant_seed($crate::storage::codec::Seed::new($context))?;
    };
}

/// Stores each type as its own `Serialize` does. For scalars, and types that never cross the wire.
macro_rules! as_declared {
    ($($name:ty),+ $(,)?) => {$(
        impl $crate::storage::codec::Record for $name {
            fn write<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
                serde::Serialize::serialize(self, out)
            }

            fn read<'de, D: serde::Deserializer<'de>>(
                input: D,
                _: &mut $crate::storage::codec::ReadContext,
            ) -> Result<Self, D::Error> {
                serde::Deserialize::deserialize(input)
            }
        }
    )+};
}

pub(super) use {as_declared, read_as_array, record, variants, write_array};

/// Reads one of the given tags.
#[derive(Clone, Copy)]
pub struct Tag(pub &'static [&'static str]);

impl<'de> DeserializeSeed<'de> for Tag {
    type Value = &'static str;

    fn deserialize<D: Deserializer<'de>>(self, input: D) -> Result<&'static str, D::Error> {
        input.deserialize_identifier(self)
    }
}

impl de::Visitor<'_> for Tag {
    type Value = &'static str;

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a tag")
    }

    fn visit_str<E: de::Error>(self, tag: &str) -> Result<&'static str, E> {
        self.0
            .iter()
            .copied()
            .find(|known| *known == tag)
            .ok_or_else(|| E::unknown_variant(tag, self.0))
    }
}
