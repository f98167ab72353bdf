//! A window of samples in fixed space: a ring of small histograms.

use serde::{Deserialize, Serialize};

use crate::model::Time;

/// One more than cover the window, because the newest is still filling.
const SLICES: usize = 7;
/// Bins are 4% of the request wide. The last takes everything above 152% of it.
const BINS: usize = 40;
const BINS_PER_REQUEST: i64 = 25;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ring {
    pub window: f64,
    since: Time,
    slices: [Slice; SLICES],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Slice {
    /// Which stretch of time since the first sample this holds.
    number: u32,
    peak: i32,
    /// In two halves, as serde stops at arrays of 32.
    counts: [[u16; BINS / 2]; 2],
}

const _: () = assert!(size_of::<Ring>() <= 640);

impl Ring {
    pub fn new(window: f64, request: i32, used: i32, now: Time) -> Self {
        let mut ring = Self {
            window,
            since: now,
            slices: Default::default(),
        };
        ring.record(request, used, now);
        ring
    }

    fn slice_number(&self, now: Time) -> u32 {
        ((now - self.since).0 / self.window * (SLICES - 1) as f64) as u32
    }

    /// Adds a sample, and returns the slice that it changed as it was before.
    pub fn record(&mut self, request: i32, used: i32, now: Time) -> Slice {
        let number = self.slice_number(now);
        let at = number as usize % SLICES;
        let before = self.slices[at];
        let slice = &mut self.slices[at];
        if slice.number != number {
            *slice = Slice {
                number,
                ..Slice::default()
            };
        }
        let width = u64::from(request.unsigned_abs()).max(1);
        let bin = (u64::from(used.unsigned_abs()) * BINS_PER_REQUEST as u64).div_ceil(width);
        let bin = (bin as usize).min(BINS - 1);
        let counts = slice.counts.as_flattened_mut();
        if counts[bin] == u16::MAX {
            for count in counts.iter_mut() {
                *count = count.div_ceil(2);
            }
        }
        counts[bin] += 1;
        slice.peak = slice.peak.max(used);
        before
    }

    /// Undoes the sample taken at `then`.
    pub fn restore(&mut self, slice: Slice, then: Time) {
        self.slices[self.slice_number(then) as usize % SLICES] = slice;
    }

    /// The slices that are still in the window, added up, once a full window has been seen.
    pub fn histogram(&self, now: Time) -> Option<Histogram> {
        if (now - self.since).0 < self.window {
            return None;
        }
        let oldest = self.slice_number(now).saturating_sub(SLICES as u32 - 1);
        let mut counts = [0u32; BINS];
        let mut peak = 0;
        for slice in self.slices.iter().filter(|slice| slice.number >= oldest) {
            peak = slice.peak.max(peak);
            for (sum, count) in counts.iter_mut().zip(slice.counts.as_flattened()) {
                *sum += u32::from(*count);
            }
        }
        Some(Histogram { counts, peak })
    }
}

/// The samples of one window.
pub struct Histogram {
    counts: [u32; BINS],
    peak: i32,
}

impl Histogram {
    /// The upper edge of the bin that holds the percentile, or the peak if that is less.
    pub fn percentile(&self, percentile: f64, request: i32) -> Option<i32> {
        // Between two samples, take the higher: no definition of a percentile gives more.
        let last = self.counts.iter().sum::<u32>().checked_sub(1)?;
        let mut below = (f64::from(last) * percentile / 100.0).ceil() as u32 + 1;
        let bin = self.counts.iter().position(|count| {
            below = below.saturating_sub(*count);
            below == 0
        })?;
        let edge = i64::from(request) * bin as i64 / BINS_PER_REQUEST;
        Some(if bin == BINS - 1 {
            self.peak
        } else {
            edge.min(self.peak.into()) as i32
        })
    }
}
