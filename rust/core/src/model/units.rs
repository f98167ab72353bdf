//! Amounts as people write them.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, de};

use super::{Error, Result};

/// The largest amount of one resource on one node or in one ask.
pub const MAX_AMOUNT: i64 = i32::MAX as i64;
/// The largest guarantee, quota or share, which may span many nodes.
pub const MAX_TOTAL: i64 = 1 << 52;
/// Devices are counted in thousandths, so that one can be shared.
pub const WHOLE_DEVICE: i32 = 1000;

const SIZED: [&str; 4] = ["memory", "memory_max", "swap", "disk"];
const MIB: u128 = 1 << 20;

/// A number, or text such as `32GiB`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Quantity {
    Whole(i64),
    Real(f64),
    /// Boxed twice, as every node keeps several numbers and no text.
    Text(Box<Box<str>>),
}

/// What to do with a size that is no whole number of MiB: asks go up, capacities down.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rounding {
    Up,
    Down,
}

impl Quantity {
    /// The value of an amount that has been normalised.
    pub fn as_whole(&self) -> i64 {
        if let Self::Whole(whole) = self {
            *whole
        } else {
            0
        }
    }

    pub fn is_fraction(&self) -> bool {
        matches!(self, Self::Real(real) if real.fract() != 0.0)
    }

    pub fn from_thousandths(thousandths: i64) -> Self {
        match thousandths % 1000 {
            0 => Self::Whole(thousandths / 1000),
            _ => Self::Real(thousandths as f64 / 1000.0),
        }
    }

    /// The amount in whole units of `resource`, at most `limit`.
    pub fn whole(&self, resource: &str, round: Rounding, limit: i64) -> Result<i64> {
        let thousandths = self.thousandths(resource, round, limit)?;
        if thousandths % 1000 == 0 {
            return Ok(thousandths / 1000);
        }
        let unit = match resource {
            "cpu" => " of thousandths of a core",
            _ if SIZED.contains(&resource) => " of MiB, or a size such as \"1.5GiB\"",
            _ => "",
        };
        Err(Error::invalid(format_args!(
            "must be a whole number{unit}, not {self}"
        )))
    }

    /// The amount in thousandths of a unit of `resource`, at most `limit` units.
    pub fn thousandths(&self, resource: &str, round: Rounding, limit: i64) -> Result<i64> {
        let refuse = |cause: &str| Err(Error::invalid(format_args!("{cause}, not {self}")));
        let units = match self {
            Self::Whole(whole) if (0..=limit).contains(whole) => return Ok(whole * 1000),
            Self::Whole(whole) => *whole as f64,
            Self::Real(real) => *real,
            Self::Text(text) => match parse_amount(text, resource, round) {
                Some(units) => units,
                None if SIZED.contains(&resource) => {
                    return refuse("must be a number of MiB or a size such as \"32GiB\"");
                }
                None => return refuse("must be a number"),
            },
        };
        if !units.is_finite() {
            return refuse("must be a finite number");
        }
        if units < 0.0 {
            return refuse("must be zero or more");
        }
        if units > limit as f64 {
            return refuse(&format!("must be at most {limit}"));
        }
        // 0.07 is 70 thousandths whatever its last bit, even as a 32-bit float.
        let fraction = units.fract() * 1000.0;
        let nearest = fraction.round();
        let fraction = match round {
            _ if (fraction - nearest).abs() < 1e-4 && (nearest > 0.0 || units >= 1.0) => nearest,
            Rounding::Up => fraction.ceil(),
            Rounding::Down => fraction.floor(),
        };
        Ok(units as i64 * 1000 + fraction as i64)
    }
}

fn parse_amount(text: &str, resource: &str, round: Rounding) -> Option<f64> {
    let text = text.trim();
    if let Ok(number) = text.parse() {
        return Some(number);
    }
    let (number, unit) = text.split_at(text.find(char::is_alphabetic)?);
    let (multiplier, divisor) = match (resource, unit.to_ascii_lowercase().as_str()) {
        ("cpu", _) if unit == "m" => (1, 1),
        ("cpu", "core" | "cores") => (1000, 1),
        // Docker means MiB by it, and Kubernetes thousandths of a byte.
        _ if unit == "m" => return None,
        (_, unit) if SIZED.contains(&resource) => (bytes_in(unit)?, MIB),
        _ => return None,
    };
    let number = number.trim_end();
    if number.starts_with('-') {
        return number.parse().ok();
    }
    // Exact decimal arithmetic, or 0.1 cores would round up to 101 thousandths.
    let (whole, decimals) = unsigned(number)?.split_once('.').unwrap_or((number, ""));
    let digits: u128 = format!("{whole}{decimals}").parse().ok()?;
    let divisor = 10u128
        .checked_pow(decimals.len().try_into().ok()?)?
        .checked_mul(divisor)?;
    let scaled = digits.checked_mul(multiplier)?;
    Some(if round == Rounding::Up {
        scaled.div_ceil(divisor)
    } else {
        scaled / divisor
    } as f64)
}

/// The bytes in a lower-case unit such as `gib`, `gi`, `gb` or `g`.
fn bytes_in(unit: &str) -> Option<u128> {
    let prefix = unit.strip_suffix('b').unwrap_or(unit);
    let (prefix, base) = prefix
        .strip_suffix('i')
        .map_or((prefix, 1000u128), |p| (p, 1024));
    let power = ["", "k", "m", "g", "t", "p", "e"]
        .iter()
        .position(|known| *known == prefix)?;
    (power > 0 || unit == "b").then(|| base.pow(power as u32))
}

impl fmt::Display for Quantity {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Whole(whole) => write!(out, "{whole}"),
            Self::Real(real) => write!(out, "{real:?}"),
            Self::Text(text) => write!(out, "{:?}", text.chars().take(80).collect::<String>()),
        }
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl de::Visitor<'_> for Visitor {
            type Value = Quantity;

            fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.write_str("a number or a string")
            }

            fn visit_i64<E>(self, whole: i64) -> Result<Quantity, E> {
                Ok(Quantity::Whole(whole))
            }

            fn visit_u64<E>(self, whole: u64) -> Result<Quantity, E> {
                Ok(whole
                    .try_into()
                    .map_or(Quantity::Real(whole as f64), Quantity::Whole))
            }

            fn visit_f64<E>(self, real: f64) -> Result<Quantity, E> {
                Ok(Quantity::Real(real))
            }

            fn visit_str<E>(self, text: &str) -> Result<Quantity, E> {
                Ok(Quantity::Text(Box::new(text.into())))
            }
        }
        input.deserialize_any(Visitor)
    }
}

/// The text of a number, if it is only digits and a point.
pub(super) fn unsigned(number: &str) -> Option<&str> {
    Some(number.trim()).filter(|number| number.bytes().all(|b| b.is_ascii_digit() || b == b'.'))
}
