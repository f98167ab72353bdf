//! Values, and HCL's conversions between them.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::ops::Deref;
use std::sync::Arc;

use crate::error::Unplaced;
use crate::limits::VALUE_COST;

pub type Text = Arc<str>;
pub type Entries = BTreeMap<Text, Value>;

/// Cheap to clone. A set is sorted, and its elements are their own keys.
#[derive(Clone, Debug, PartialEq, PartialOrd)]
pub enum Value {
    Null,
    Bool(bool),
    Number(f64),
    Text(Text),
    List(Arc<Measured<Vec<Value>>>),
    Set(Arc<Measured<Vec<Value>>>),
    Map(Arc<Measured<Entries>>),
}

/// A collection that knows its size written out in full, however much of it is shared.
#[derive(Debug, PartialEq, PartialOrd)]
pub struct Measured<T> {
    items: T,
    cost: usize,
    nesting: usize,
}

impl<T> Deref for Measured<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.items
    }
}

fn measure<'a>(values: impl Iterator<Item = &'a Value>) -> (usize, usize) {
    values.fold((0, 1), |(cost, nesting), value| {
        (
            value.cost().saturating_add(cost),
            nesting.max(value.nesting() + 1),
        )
    })
}

fn measured(items: Vec<Value>) -> Arc<Measured<Vec<Value>>> {
    let (cost, nesting) = measure(items.iter());
    Arc::new(Measured {
        items,
        cost,
        nesting,
    })
}

impl Value {
    pub fn list(items: impl IntoIterator<Item = Value>) -> Self {
        Self::List(measured(items.into_iter().collect()))
    }

    pub fn set(items: impl IntoIterator<Item = Value>) -> Self {
        let mut items: Vec<_> = items.into_iter().collect();
        items.sort_by(Self::order);
        items.dedup();
        Self::Set(measured(items))
    }

    pub fn map(entries: impl IntoIterator<Item = (Text, Value)>) -> Self {
        let items: Entries = entries.into_iter().collect();
        let (cost, nesting) = measure(items.values());
        let cost = cost.saturating_add(items.keys().map(|key| key.len()).sum());
        Self::Map(Arc::new(Measured {
            items,
            cost,
            nesting,
        }))
    }

    /// A computed number. `1000 * 1.1` should be whole, so the last bits of error are dropped.
    pub fn computed(number: f64) -> Unplaced<Self> {
        if !number.is_finite() {
            return Err("the result is not a finite number".into());
        }
        let whole = number.round();
        let nearly_whole = (number - whole).abs() <= 4.0 * f64::EPSILON * number.abs();
        Ok(Self::Number(if nearly_whole {
            whole + 0.0
        } else {
            number
        }))
    }

    /// A total order, as no number is NaN.
    pub(crate) fn order(&self, other: &Self) -> Ordering {
        self.partial_cmp(other).unwrap_or(Ordering::Equal)
    }

    pub(crate) fn cost(&self) -> usize {
        VALUE_COST.saturating_add(match self {
            Self::Text(text) => text.len(),
            Self::List(items) | Self::Set(items) => items.cost,
            Self::Map(entries) => entries.cost,
            _ => 0,
        })
    }

    pub(crate) fn nesting(&self) -> usize {
        match self {
            Self::List(items) | Self::Set(items) => items.nesting,
            Self::Map(entries) => entries.nesting,
            _ => 0,
        }
    }

    pub(crate) fn mismatch<T>(&self, wanted: &str) -> Unplaced<T> {
        let found = match self {
            Self::List(_) => "a list".into(),
            Self::Set(_) => "a set".into(),
            Self::Map(_) => "a map".into(),
            Self::Text(text) if text.len() > 80 => "a string".into(),
            _ => self.to_string(),
        };
        Err(format!("expected {wanted}, not {found}"))
    }

    pub(crate) fn to_bool(&self) -> Unplaced<bool> {
        match self {
            Self::Bool(truth) => Ok(*truth),
            Self::Text(text) if matches!(&**text, "true" | "1") => Ok(true),
            Self::Text(text) if matches!(&**text, "false" | "0") => Ok(false),
            _ => self.mismatch("true or false"),
        }
    }

    pub(crate) fn to_number(&self) -> Unplaced<f64> {
        let number = match self {
            Self::Number(number) => Some(*number),
            Self::Text(text) if text.len() < 400 => text.parse().ok(),
            _ => None,
        };
        number
            .filter(|n| n.is_finite())
            .map_or_else(|| self.mismatch("a number"), Ok)
    }

    pub(crate) fn to_whole(&self) -> Unplaced<i64> {
        match self.to_number()? {
            number if number.fract() == 0.0 && number.abs() < 4e18 => Ok(number as i64),
            _ => self.mismatch("a whole number"),
        }
    }

    pub(crate) fn to_text(&self) -> Unplaced<Text> {
        match self {
            Self::Text(text) => Ok(text.clone()),
            Self::Bool(_) | Self::Number(_) => Ok(self.to_string().into()),
            _ => self.mismatch("a string"),
        }
    }

    pub(crate) fn items(&self) -> Unplaced<&[Value]> {
        match self {
            Self::List(items) | Self::Set(items) => Ok(items),
            _ => self.mismatch("a list"),
        }
    }

    pub(crate) fn entries(&self) -> Unplaced<&Entries> {
        match self {
            Self::Map(entries) => Ok(entries),
            _ => self.mismatch("a map"),
        }
    }

    /// The keys and values that a `for` visits.
    pub(crate) fn pairs(&self) -> Unplaced<Box<dyn Iterator<Item = (Value, Value)> + '_>> {
        Ok(match self {
            Self::List(items) => Box::new((0..).map(Self::from).zip(items.iter().cloned())),
            Self::Set(items) => Box::new(items.iter().map(|item| (item.clone(), item.clone()))),
            Self::Map(map) => Box::new(map.iter().map(|(k, v)| (Self::Text(k.clone()), v.clone()))),
            _ => return self.mismatch("a list or a map"),
        })
    }

    pub(crate) fn index(&self, key: &Value) -> Unplaced<Value> {
        let found = match self {
            Self::Map(entries) => entries.get(&key.to_text()?),
            Self::List(items) => usize::try_from(key.to_whole()?)
                .ok()
                .and_then(|i| items.get(i)),
            _ => return self.mismatch("a list or a map"),
        };
        found
            .cloned()
            .ok_or_else(|| format!("there is no element {:.80}", key.to_string()))
    }
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Text(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Text(text.into())
    }
}

impl From<usize> for Value {
    fn from(count: usize) -> Self {
        Self::Number(count as f64)
    }
}

/// Compact JSON.
impl fmt::Display for Value {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let comma = |index| if index == 0 { "" } else { "," };
        match self {
            Self::Null => out.write_str("null"),
            Self::Bool(truth) => write!(out, "{truth}"),
            Self::Number(number) => write!(out, "{number}"),
            Self::Text(text) => quote(text, out),
            Self::List(items) | Self::Set(items) => {
                out.write_char('[')?;
                for (index, item) in items.iter().enumerate() {
                    write!(out, "{}{item}", comma(index))?;
                }
                out.write_char(']')
            }
            Self::Map(entries) => {
                out.write_char('{')?;
                for (index, (key, item)) in entries.iter().enumerate() {
                    write!(out, "{}{}:{item}", comma(index), Self::Text(key.clone()))?;
                }
                out.write_char('}')
            }
        }
    }
}

fn quote(text: &str, out: &mut fmt::Formatter) -> fmt::Result {
    out.write_char('"')?;
    for letter in text.chars() {
        match letter {
            '"' | '\\' | '\n' | '\r' | '\t' => write!(out, "{}", letter.escape_default())?,
            ..' ' | '<' | '>' | '&' => write!(out, "\\u{:04x}", letter as u32)?,
            _ => out.write_char(letter)?,
        }
    }
    out.write_char('"')
}
