//! Finds the best node for a claim while hearing only a few.
//!
//! Each user's running work is walked from its end, where the DRU is highest, and its amounts are
//! credited to its nodes. A node is heard once its credit covers the ask. The users advance
//! together through falling bands of DRU, and nobody walks below the best verdict so far.

use std::cmp::Reverse;

use fixedbitset::FixedBitSet;

use super::accounts_in;
use super::credit::{Credit, Vacancies};
use super::hearing::{Hearing, Verdict};
use super::walk::Walk;
use crate::state::Entry;

/// The first band is this fraction of the highest DRU deep, and each is deeper than the last.
const FIRST_BAND: f64 = 1.0 / 64.0;
const BAND_GROWTH: f64 = 1.3;
/// For how many users entries are fetched at once.
const PREFETCHED: usize = 32;

/// Leaps change no result.
pub(super) fn best_verdict(
    vacancies: &mut Vacancies,
    hearing: &mut Hearing,
    leaps: bool,
) -> Option<Verdict> {
    let (state, court) = (hearing.query.state, hearing.court);
    let accounts = accounts_in(state, state.account(court.setting.claim.account).pool);
    let mut walks: Vec<_> = accounts.filter_map(|id| Walk::new(state, court, id)).collect();
    let mut top = walks.iter().map(|walk| walk.dru).reduce(f64::max)?;
    let credit = Credit::new(state, vacancies, &hearing.query.demand.ask);
    let heard = FixedBitSet::with_capacity(state.tallies().loads.len());
    let (mut sieve, mut depth) = (Sieve { credit, heard, best: None, leaps }, FIRST_BAND);

    // The most exposed go first, so that one victim often settles it even among equal users.
    let leads = |walk: &mut Walk| (walk.dru == top).then(|| walk.exposure()).flatten();
    let exposures = walks.iter_mut().map(leads).enumerate();
    let first = exposures.min_by_key(|&(_, exposure)| Reverse(exposure))?.0;
    walks.swap(0, first);

    while top >= 0.0 && sieve.best.as_ref().is_none_or(|best| best.exposure.dru() <= top) {
        let floor = (top * (1.0 - depth)).max(0.0);
        let mut in_band: Vec<_> = walks.iter_mut().filter(|walk| walk.dru >= floor).collect();
        for at in 0..in_band.len() {
            // Many users' ledgers do not stay in the cache.
            if at % PREFETCHED == 0 {
                let next = in_band[at..].iter_mut().take(PREFETCHED);
                Entry::prefetch(next.flat_map(|walk| walk.ahead(floor)));
            }
            sieve.advance(in_band[at], floor, hearing);
        }
        top = walks.iter().map(|walk| walk.dru).fold(-1.0, f64::max);
        depth *= BAND_GROWTH;
    }
    sieve.best
}

/// What the walks have found between them.
struct Sieve {
    credit: Credit,
    heard: FixedBitSet,
    best: Option<Verdict>,
    leaps: bool,
}

impl Sieve {
    /// Takes one walk down to `floor` or the best verdict, hearing each node that it covers.
    fn advance(&mut self, walk: &mut Walk, floor: f64, hearing: &mut Hearing) {
        let court = hearing.court;
        while walk.dru >= floor {
            let (leaf, bar) = (walk.leaf(), self.best.as_ref().map(|best| best.exposure));
            if leaf.is_empty() || (bar.is_some() && walk.exposure() <= bar) {
                walk.dru = -1.0;
                break;
            }
            let leap = self.leaps.then(|| walk.leap(court, floor, bar)).flatten();
            let passed = leap.unwrap_or_else(|| walk.pass(court));
            for (unseen, entry) in passed.iter().enumerate().rev() {
                let node = entry.node.expect("running work has a node");
                if self.credit.add(node, &entry.ask)
                    && !self.heard.put(node.index())
                    && let Some(verdict) = hearing.hear(node, bar)
                {
                    self.best = Some(verdict);
                    // The rest of a leap may lie under the new bar.
                    if unseen > 0 {
                        walk.move_to(&leaf[..walk.leaf.len() + unseen], leaf, court);
                    }
                    break;
                }
            }
        }
    }
}
