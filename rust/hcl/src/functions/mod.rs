//! The functions of Nomad's dialect that work on values alone.
//!
//! Each module's `call` returns `None` unless it has a function of that name and number of
//! arguments.

mod collections;
mod format;
mod numbers;
mod regexes;
mod strings;

use crate::error::ValueResult;
use crate::value::Value;

/// The cost of compiling a regular expression.
const REGEX_COST: usize = 64 * 1024;
/// The cost of matching one byte against a regular expression.
const REGEX_BYTE_COST: usize = 256;

pub fn call(name: &str, arguments: &[Value]) -> ValueResult<Option<Value>> {
    for call in [collections::call, strings::call, numbers::call] {
        if let Some(value) = call(name, arguments)? {
            return Ok(Some(value));
        }
    }
    Ok(None)
}

/// What a call costs before its result is counted.
pub fn cost(name: &str, arguments: &[Value]) -> usize {
    match name {
        // These look at one element of their first argument, or none.
        "element" | "index" | "length" | "lookup" => total_cost(arguments.iter().skip(1)),
        "regex_replace" => {
            let text_cost = arguments.first().map_or(0, Value::cost);
            let regex_cost = REGEX_COST + text_cost.saturating_mul(REGEX_BYTE_COST);
            regex_cost.saturating_add(total_cost(arguments.iter()))
        }
        _ => total_cost(arguments.iter()),
    }
}

fn total_cost<'a>(values: impl Iterator<Item = &'a Value>) -> usize {
    values.map(Value::cost).fold(0, usize::saturating_add)
}
