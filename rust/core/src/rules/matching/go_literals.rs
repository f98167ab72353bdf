//! Booleans and floats as Go's `strconv` reads them, and so as Nomad does.

pub fn go_bool(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "TRUE" | "True" => Some(true),
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => None,
    }
}

/// A float in Go's syntax, which adds hexadecimal and underscores to Rust's.
pub fn go_float(text: &str) -> Option<f64> {
    let lower = text.to_ascii_lowercase();
    let unsigned = lower.strip_prefix(['+', '-']).unwrap_or(&lower);
    let sign = if lower.starts_with('-') { -1.0 } else { 1.0 };
    match unsigned {
        "inf" | "infinity" => return Some(sign * f64::INFINITY),
        "nan" => return (lower == "nan").then_some(f64::NAN),
        _ if unsigned.starts_with(['+', '-']) => return None,
        _ => {}
    }
    let is_hex = unsigned.starts_with("0x");
    let is_digit = |c: char| c.is_digit(if is_hex { 16 } else { 10 });
    let separates_digits = |(position, _)| {
        let before: &str = &unsigned[..position];
        let after: &str = &unsigned[position + 1..];
        (before.ends_with(is_digit) || before == "0x") && after.starts_with(is_digit)
    };
    if !unsigned.match_indices('_').all(separates_digits) {
        return None;
    }
    let digits = unsigned.replace('_', "");
    let magnitude = if is_hex {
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
    let mut shift = exponent.parse::<f64>().ok()? - 4.0 * fraction.len() as f64;
    let mut bits = 0u64;
    for digit in whole.chars().chain(fraction.chars()) {
        let digit = u64::from(digit.to_digit(16)?);
        if bits >> 60 == 0 {
            bits = bits << 4 | digit;
        } else {
            // Digits past the precision matter only in that they may break a tie in rounding.
            bits |= u64::from(digit > 0);
            shift += 4.0;
        }
    }
    Some(libm::ldexp(bits as f64, shift as i32))
}
