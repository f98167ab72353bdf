//! Points in time and lengths of time.

use std::cmp::Ordering;
use std::ops::{Add, Sub};

use serde::{Deserialize, Serialize};

use super::units::unsigned;
use super::{Error, Quantity, Result};

/// The bound on times and durations, in seconds: some 30,000 years.
pub const MAX_SECONDS: f64 = 1e12;

/// A point on the cluster's clock, in seconds. It is finite, so times have a total order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Time(pub f64);

impl Eq for Time {}

impl Ord for Time {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.total_cmp(&other.0)
    }
}

impl PartialOrd for Time {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Time {
    /// Later than any time that a clock can show.
    pub const NEVER: Self = Self(f64::MAX);

    /// The earlier of two times, either of which may be unknown.
    pub fn earliest(one: Option<Self>, other: Option<Self>) -> Option<Self> {
        one.into_iter().chain(other).min()
    }
}

impl Add<Seconds> for Time {
    type Output = Self;

    fn add(self, length: Seconds) -> Self {
        Self(self.0 + length.0)
    }
}

impl Sub<Seconds> for Time {
    type Output = Self;

    fn sub(self, length: Seconds) -> Self {
        Self(self.0 - length.0)
    }
}

impl Sub for Time {
    type Output = Seconds;

    fn sub(self, earlier: Self) -> Seconds {
        Seconds(self.0 - earlier.0)
    }
}

/// A length of time: finite and not negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(try_from = "Quantity")]
pub struct Seconds(pub f64);

impl std::fmt::Display for Seconds {
    /// To the nearest second, such as `1h30m`.
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let mut rest = self.0.round() as u64;
        if rest == 0 {
            return out.write_str("0s");
        }
        for (unit, size) in [('d', 86_400), ('h', 3600), ('m', 60), ('s', 1)] {
            if rest >= size {
                write!(out, "{}{unit}", rest / size)?;
                rest %= size;
            }
        }
        Ok(())
    }
}

impl TryFrom<Quantity> for Seconds {
    type Error = Error;

    fn try_from(quantity: Quantity) -> Result<Self> {
        let seconds = match &quantity {
            Quantity::Whole(whole) => Some(*whole as f64),
            Quantity::Real(real) => Some(*real),
            Quantity::Text(text) => parse_duration(text.trim()),
        };
        seconds
            .filter(|seconds| (0.0..=MAX_SECONDS).contains(seconds))
            .map(Self)
            .ok_or_else(|| {
                Error::invalid(format_args!(
                    "must be seconds from 0 to {MAX_SECONDS:e} or a duration such as \"1h30m\", \
                 not {quantity}"
                ))
            })
    }
}

/// Reads `90`, `1h30m`, `2 hours`, or `P1DT5400S`, which is how a `timedelta` arrives.
fn parse_duration(text: &str) -> Option<f64> {
    if let Ok(seconds) = text.parse::<f64>() {
        return Some(seconds + 0.0);
    }
    let text = match text.strip_prefix('P') {
        // Before the T, an M would be months.
        Some(iso) if iso.split('T').next()?.contains('M') => return None,
        Some(iso) => iso.replace('T', ""),
        None => text.into(),
    };
    let text = text.to_lowercase();
    let mut rest = text.as_str();
    let mut total = None;
    while !rest.is_empty() {
        let (number, tail) = rest.split_at(rest.find(char::is_alphabetic)?);
        let (unit, tail) =
            tail.split_at(tail.find(|c| !char::is_alphabetic(c)).unwrap_or(tail.len()));
        let scale = match unit {
            "ns" => 1e-9,
            "us" | "µs" => 1e-6,
            "ms" => 1e-3,
            "s" | "sec" | "second" | "seconds" => 1.0,
            "m" | "min" | "minute" | "minutes" => 60.0,
            "h" | "hour" | "hours" => 3600.0,
            "d" | "day" | "days" => 86_400.0,
            "w" | "week" | "weeks" => 604_800.0,
            _ => return None,
        };
        *total.get_or_insert(0.0) += unsigned(number)?.parse::<f64>().ok()? * scale;
        rest = tail;
    }
    total
}
