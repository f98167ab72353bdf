//! How two values compare under `<`, `<=`, `>` and `>=`.

use std::cmp::Ordering;

use super::go_literals::{go_bool, go_float};

/// As integers if both are, else as floats if both are, else as text.
pub fn compare_untyped(left: &str, right: &str) -> Option<Ordering> {
    if let (Ok(left), Ok(right)) = (left.parse::<i64>(), right.parse::<i64>()) {
        return Some(left.cmp(&right));
    }
    match (go_float(left), go_float(right)) {
        (Some(left), Some(right)) => left.partial_cmp(&right),
        _ => Some(left.cmp(right)),
    }
}

/// Device attributes have types: "16 GiB" is more than "900 MiB", and cannot be compared with
/// "5 W" or "big".
pub fn compare_typed(left: &str, right: &str) -> Option<Ordering> {
    match (Attribute::parse(left), Attribute::parse(right)) {
        (Attribute::Number(left, left_unit), Attribute::Number(right, right_unit))
            if left_unit == right_unit =>
        {
            left.partial_cmp(&right)
        }
        // Booleans have no order. Of two that differ, the left one counts as the greater.
        (Attribute::Bool(left), Attribute::Bool(right)) if left == right => Some(Ordering::Equal),
        (Attribute::Bool(_), Attribute::Bool(_)) => Some(Ordering::Greater),
        (Attribute::Text, Attribute::Text) => Some(left.cmp(right)),
        _ => None,
    }
}

enum Attribute {
    /// A number in its base unit, and that unit.
    Number(f64, &'static str),
    Bool(bool),
    Text,
}

impl Attribute {
    fn parse(text: &str) -> Self {
        let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == '/');
        let in_base_unit = match unit(&text[number.len()..]) {
            Some((scale, base)) => go_float(number.trim()).map(|number| (number * scale, base)),
            None => go_float(text).map(|number| (number, "")),
        };
        match in_base_unit {
            Some((amount, base)) => Self::Number(amount, base),
            None => go_bool(text).map_or(Self::Text, Self::Bool),
        }
    }
}

/// A unit's size in its base unit, and that base unit.
fn unit(name: &str) -> Option<(f64, &'static str)> {
    let bytes = |name: &str| {
        let prefix = name.strip_suffix('B')?;
        let (letter, step) = prefix
            .strip_suffix('i')
            .map_or((prefix, 1000u64), |letter| (letter, 1024));
        let letter = if prefix == "k" { "K" } else { letter };
        let power = ["K", "M", "G", "T", "P", "E"]
            .iter()
            .position(|known| *known == letter)?;
        Some(step.pow(power as u32 + 1) as f64)
    };
    Some(match name {
        "MHz" => (1e6, "Hz"),
        "GHz" => (1e9, "Hz"),
        "mW" => (1.0, "mW"),
        "W" => (1e3, "mW"),
        "kW" => (1e6, "mW"),
        "MW" => (1e9, "mW"),
        "GW" => (1e12, "mW"),
        _ => match name.strip_suffix("/s") {
            Some(name) => (bytes(name)?, "B/s"),
            None => (bytes(name)?, "B"),
        },
    })
}
