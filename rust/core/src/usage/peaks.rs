//! The highest sample of the last hour, in bounded space: a monotonic queue.

use serde::{Deserialize, Serialize};

use crate::model::Time;

pub const HOUR: u32 = 3600;
/// Samples within one such stretch share an entry, so there are at most 61.
const GRAIN: u32 = 60;

/// The samples that may yet be the hour's peak, oldest and highest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Peaks(Box<[Peak]>);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Peak {
    /// Wraps, which is harmless as long as samples are less than an hour apart.
    second: u32,
    used: i32,
}

impl Peaks {
    pub fn with(&self, used: i32, now: Time) -> Self {
        let second = now.0 as u64 as u32;
        let matters = |peak: &&Peak| peak.used > used && second.wrapping_sub(peak.second) < HOUR;
        let mut peaks = Vec::with_capacity(self.0.iter().filter(matters).count() + 1);
        peaks.extend(self.0.iter().filter(matters).copied());
        match peaks.last_mut() {
            // Errs high: the larger lasts as long as the later would have.
            Some(last) if last.second / GRAIN == second / GRAIN => last.second = second,
            _ => peaks.push(Peak { second, used }),
        }
        Self(peaks.into())
    }

    pub fn highest(&self) -> Option<i32> {
        self.0.first().map(|peak| peak.used)
    }
}
