//! What `Reclaim` charges: the use, and a margin above it that grows to cover bursts.
//!
//! A percentile alone is safe only while neighbours burst at different times, and work that arrives
//! together often bursts together. So each allocation is charged for its own bursts.

use super::histogram::Histogram;
use super::part;
use crate::model::Reclaim;

/// Bursts are measured at a percentile that leaves out this many times fewer samples: 99.9 for 99.
const BURST_RARITY: f64 = 10.0;
/// How many times over the margin may grow. At the default factor it can just reach the request,
/// and a factor of 1, which asks for no margin, gets none.
const MAX_MARGIN_GROWTH: f64 = 5.0;

/// The part of the unused request that stays charged under steady use.
pub fn margin(policy: &Reclaim, request: i64, used: i64) -> i64 {
    part(1.0 - policy.factor, (request - used).max(0))
}

/// The steady use that is charged as much as these samples are. That is their percentile, unless
/// they have bursts which its margin does not cover.
pub fn estimate(policy: &Reclaim, request: i32, samples: &Histogram) -> Option<i32> {
    let used = samples.percentile(policy.percentile, request)?;
    let rarer = 100.0 - (100.0 - policy.percentile) / BURST_RARITY;
    let bursts = samples.percentile(rarer, request)?.min(request);
    let (request, base) = (i64::from(request), i64::from(used));
    let widest = part(MAX_MARGIN_GROWTH * (1.0 - policy.factor), request - base);
    let covered = i64::from(bursts).min(base + widest);
    if used >= bursts || covered <= base + margin(policy, request, base) {
        return Some(used);
    }
    // Solves `request - factor * (request - use) = covered`. A factor of 0 has returned above.
    let unused = part(policy.factor.recip(), request - covered);
    Some((request - unused) as i32)
}
