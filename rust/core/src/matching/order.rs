//! How two values compare under `<` and its kin.

use std::cmp::Ordering;

use crate::model::bytes_in;

/// As integers if both are, else as floats if both are, else as text.
pub fn plain(left: &str, right: &str) -> Option<Ordering> {
    if let (Ok(left), Ok(right)) = (left.parse::<i64>(), right.parse::<i64>()) {
        return Some(left.cmp(&right));
    }
    match (go_float(left), go_float(right)) {
        (Some(left), Some(right)) => left.partial_cmp(&right),
        _ => Some(left.cmp(right)),
    }
}

/// A float in Go's syntax, which adds hexadecimal and underscores to Rust's.
fn go_float(text: &str) -> Option<f64> {
    let lower = text.to_ascii_lowercase();
    let unsigned = lower.strip_prefix(['+', '-']).unwrap_or(&lower);
    let sign = if lower.starts_with('-') { -1.0 } else { 1.0 };
    match unsigned {
        "inf" | "infinity" => return Some(sign * f64::INFINITY),
        "nan" => return (lower == "nan").then_some(f64::NAN),
        _ if unsigned.starts_with(['+', '-']) => return None,
        _ => {}
    }
    let hex = unsigned.starts_with("0x");
    let is_digit = |c: char| c.is_digit(if hex { 16 } else { 10 });
    let separates_digits = |(at, _)| {
        let (before, after): (&str, &str) = (&unsigned[..at], &unsigned[at + 1..]);
        (before.ends_with(is_digit) || before == "0x") && after.starts_with(is_digit)
    };
    if !unsigned.match_indices('_').all(separates_digits) {
        return None;
    }
    let digits = unsigned.replace('_', "");
    let magnitude = if hex { hex_float(&digits[2..])? } else { digits.parse().ok()? };
    magnitude.is_finite().then_some(sign * magnitude)
}

fn hex_float(text: &str) -> Option<f64> {
    let (mantissa, exponent) = text.split_once('p')?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let mut digits = whole.chars().chain(fraction.chars()).map(|c| c.to_digit(16).map(f64::from));
    let first = digits.next()??;
    let value = digits.try_fold(first, |value, digit| Some(value * 16.0 + digit?))?;
    let shift = i32::try_from(fraction.len()).ok()?.checked_mul(4)?;
    Some(libm::ldexp(value, exponent.parse::<i32>().ok()?.checked_sub(shift)?))
}

/// Device attributes may have units: "16 GiB" is more than "900 MiB", and no match for "5 W".
pub fn with_units(left: &str, right: &str) -> Option<Ordering> {
    match (measure(left), measure(right)) {
        (Some((left, a)), Some((right, b))) if a == b => left.partial_cmp(&right),
        (None, None) => Some(left.cmp(right)),
        _ => None,
    }
}

/// A number in its base unit, and that unit.
fn measure(text: &str) -> Option<(f64, &'static str)> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let bytes =
        |unit: &str| Some(bytes_in(&unit.strip_suffix('B').map(|_| unit.to_lowercase())?)? as f64);
    let (scale, base) = match unit {
        "" => (1.0, ""),
        "MHz" => (1e6, "Hz"),
        "GHz" => (1e9, "Hz"),
        "mW" => (1.0, "mW"),
        "W" => (1e3, "mW"),
        "kW" => (1e6, "mW"),
        "MW" => (1e9, "mW"),
        "GW" => (1e12, "mW"),
        _ => match unit.strip_suffix("/s") {
            Some(unit) => (bytes(unit)?, "B/s"),
            None => (bytes(unit)?, "B"),
        },
    };
    Some((number.trim_end().parse::<f64>().ok()? * scale, base))
}
