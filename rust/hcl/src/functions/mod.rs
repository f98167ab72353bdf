//! The functions of Nomad's dialect that work on values alone.
//!
//! Each family answers `None` to a call that is not its own.

mod collections;
mod format;
mod numbers;
mod strings;

use crate::error::Unplaced;
use crate::value::Value;

/// The fixed cost of a call that leaves this crate.
pub const LIBRARY_COST: usize = 4096;
const PATTERN_COST: usize = 64 * 1024;
const PATTERN_BYTE_COST: usize = 256;

pub fn call(name: &str, arguments: &[Value]) -> Unplaced<Option<Value>> {
    for family in [collections::call, strings::call, numbers::call] {
        if let Some(value) = family(name, arguments)? {
            return Ok(Some(value));
        }
    }
    Ok(None)
}

/// What a call costs before its result is counted.
pub fn cost(name: &str, arguments: &[Value]) -> usize {
    let (fixed, unread) = match name {
        "element" | "index" | "length" | "lookup" => (0, 1),
        "regex_replace" => (
            PATTERN_COST
                + arguments
                    .first()
                    .map_or(0, Value::cost)
                    .saturating_mul(PATTERN_BYTE_COST),
            0,
        ),
        _ => (0, 0),
    };
    arguments
        .iter()
        .skip(unread)
        .map(Value::cost)
        .fold(fixed, usize::saturating_add)
}

fn try_list(items: impl Iterator<Item = Unplaced<Value>>) -> Unplaced<Value> {
    items.collect::<Unplaced<Vec<_>>>().map(Value::list)
}
