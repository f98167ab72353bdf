//! How two values compare under `<` and its kin.

use std::cmp::Ordering;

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
    let magnitude = if hex {
        hex_float(&digits[2..])?
    } else {
        digits.parse().ok()?
    };
    magnitude.is_finite().then_some(sign * magnitude)
}

fn hex_float(text: &str) -> Option<f64> {
    let (mantissa, exponent) = text.split_once('p')?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let unsigned = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
    if whole.len() + fraction.len() == 0 || !unsigned.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    let (mut bits, mut shift) = (
        0u64,
        exponent.parse::<f64>().ok()? - 4.0 * fraction.len() as f64,
    );
    for digit in whole.chars().chain(fraction.chars()) {
        let digit = u64::from(digit.to_digit(16)?);
        // Digits past the precision matter only in that they may break a tie.
        (bits, shift) = match bits >> 60 {
            0 => (bits << 4 | digit, shift),
            _ => (bits | u64::from(digit > 0), shift + 4.0),
        };
    }
    Some(libm::ldexp(bits as f64, shift as i32))
}

/// Device attributes have types: "16 GiB" is more than "900 MiB", and no match for "5 W" or "big".
pub fn typed(left: &str, right: &str) -> Option<Ordering> {
    match (Typed::parse(left), Typed::parse(right)) {
        (Typed::Measure(left, a), Typed::Measure(right, b)) if a == b => left.partial_cmp(&right),
        (Typed::Switch(left), Typed::Switch(right)) => Some((left != right).cmp(&false)),
        (Typed::Text, Typed::Text) => Some(left.cmp(right)),
        _ => None,
    }
}

enum Typed {
    /// A number in its base unit, and that unit.
    Measure(f64, &'static str),
    Switch(bool),
    Text,
}

impl Typed {
    fn parse(text: &str) -> Self {
        let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic() || c == '/');
        let measure = match unit(&text[number.len()..]) {
            Some((scale, base)) => go_float(number.trim()).map(|number| (number * scale, base)),
            None => go_float(text).map(|number| (number, "")),
        };
        let measure = measure.map(|(amount, base)| Self::Measure(amount, base));
        measure
            .or(go_bool(text).map(Self::Switch))
            .unwrap_or(Self::Text)
    }
}

pub fn go_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

/// How many of its base unit a unit is, and that base.
fn unit(name: &str) -> Option<(f64, &'static str)> {
    let bytes = |name: &str| {
        let prefix = name.strip_suffix('B')?;
        let (letter, step) = prefix
            .strip_suffix('i')
            .map_or((prefix, 1000u64), |p| (p, 1024));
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
