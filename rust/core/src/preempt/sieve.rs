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
use super::rules::{Court, Exposure};
use crate::model::{AccountId, Totals};
use crate::state::{Entry, Ledger, Rank, State};

/// The first band is this fraction of the highest DRU deep, and each is deeper than the last.
const FIRST_BAND: f64 = 1.0 / 64.0;
const BAND_GROWTH: f64 = 1.3;
/// For how many users entries are fetched at once.
const PREFETCHED: usize = 32;

/// One user's evictable work, from its end.
struct Walk<'a> {
    account: AccountId,
    ledger: &'a Ledger,
    /// The entries still to come in the ledger's current leaf; empty before the first look.
    leaf: &'a [Entry],
    /// Up to and including the next entry.
    sum: Totals,
    /// Of the next entry; negative once nothing evictable is left.
    dru: f64,
    /// How many entries are still to come.
    length: usize,
}

impl<'a> Walk<'a> {
    /// Most users are never reached, so this does not look into the ledger.
    fn new(state: &'a State, court: &Court, account: AccountId) -> Option<Self> {
        let tally = &state.tallies().accounts[account.index()];
        let (_, dru) = court.judge(account, Rank::LAST, &tally.active)?;
        let (ledger, sum) = (&tally.ledger, tally.active.clone());
        Some(Self { account, ledger, leaf: &[], sum, dru, length: ledger.len() })
    }

    fn leaf(&mut self) -> &'a [Entry] {
        if self.leaf.is_empty() {
            self.leaf = self.ledger.last_leaf();
        }
        self.leaf
    }

    /// About how many entries lie above `floor`.
    fn reach(&self, floor: f64) -> usize {
        (self.length as f64 * (1.0 - floor / self.dru)) as usize
    }

    fn ahead(&mut self, floor: f64) -> [&'a [Entry]; 2] {
        let (leaf, reach) = (self.leaf(), 2 + self.reach(floor));
        let tail = |leaf: &'a [Entry], count| &leaf[leaf.len().saturating_sub(count)..];
        let next = leaf.first().filter(|_| reach > leaf.len());
        let next = next.map_or(&[][..], |first| self.ledger.leaf_before(first.rank));
        [tail(leaf, reach), tail(next, reach.saturating_sub(leaf.len()))]
    }

    fn exposure(&mut self) -> Option<Exposure> {
        let entry = self.leaf().last()?;
        let rank = if entry.in_gang { entry.rank.end_of_turn() } else { entry.rank };
        Some(Exposure::new(self.dru, rank))
    }

    /// Passes and returns several entries, all of them above `floor` and `bar`.
    ///
    /// DRU falls along a walk, so it is enough to judge the entry that a leap lands on.
    fn leap(&mut self, court: &Court, floor: f64, bar: Option<Exposure>) -> Option<&'a [Entry]> {
        let (leaf, reach) = (self.leaf(), self.reach(bar.map_or(floor, |b| b.dru().max(floor))));
        let single = leaf.iter().rev().take(reach + 1).take_while(|entry| !entry.in_gang);
        let mut count = single.count().checked_sub(1).filter(|&count| count > 1)?;
        loop {
            self.move_to(&leaf[..leaf.len() - count], leaf, court);
            if count == 0 || (self.dru >= floor && self.exposure() > bar) {
                return (count > 0).then(|| &leaf[leaf.len() - count..]);
            }
            count /= 2;
        }
    }

    /// Goes forth or back until `rest` is what is left of `leaf`, over work that is in no gang.
    fn move_to(&mut self, rest: &'a [Entry], leaf: &[Entry], court: &Court) {
        let (from, to) = (self.leaf.len(), rest.len());
        let sign = if to < from { -1 } else { 1 };
        leaf[from.min(to)..from.max(to)]
            .iter()
            .for_each(|entry| self.sum.add_ask(&entry.ask, sign));
        (self.leaf, self.length) = (rest, self.length + to - from);
        self.dru = court.judge(self.account, rest[to - 1].rank, &self.sum).map_or(-1.0, |(_, d)| d);
    }

    /// Passes and returns one entry.
    fn pass(&mut self, court: &Court) -> &'a [Entry] {
        let (entry, earlier) = self.leaf.split_last().expect("the caller looked");
        self.sum.add_ask(&entry.ask, -1);
        self.length -= 1;
        self.leaf = if earlier.is_empty() { self.ledger.leaf_before(entry.rank) } else { earlier };
        self.dru = match self.leaf.last() {
            Some(next) if next.in_gang && next.rank.turn == entry.rank.turn => self.dru,
            Some(next) => court.judge(self.account, next.rank, &self.sum).map_or(-1.0, |(_, d)| d),
            None => -1.0,
        };
        std::slice::from_ref(entry)
    }
}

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
    let mut credit = Credit::new(state, vacancies, &hearing.query.demand.ask);
    let mut heard = FixedBitSet::with_capacity(state.tallies().loads.len());
    let (mut best, mut depth) = (None::<Verdict>, FIRST_BAND);

    // The most exposed go first, so that one victim often settles it even among equal users.
    let leads = |walk: &mut Walk| (walk.dru == top).then(|| walk.exposure()).flatten();
    let exposures = walks.iter_mut().map(leads).enumerate();
    let first = exposures.min_by_key(|&(_, exposure)| Reverse(exposure))?.0;
    walks.swap(0, first);

    while top >= 0.0 && best.as_ref().is_none_or(|best| best.exposure.dru() <= top) {
        let floor = (top * (1.0 - depth)).max(0.0);
        let mut in_band: Vec<_> = walks.iter_mut().filter(|walk| walk.dru >= floor).collect();
        for at in 0..in_band.len() {
            // Many users' ledgers do not stay in the cache.
            if at % PREFETCHED == 0 {
                let next = in_band[at..].iter_mut().take(PREFETCHED);
                Entry::prefetch(next.flat_map(|walk| walk.ahead(floor)));
            }
            let walk = &mut *in_band[at];
            while walk.dru >= floor {
                let (leaf, bar) = (walk.leaf(), best.as_ref().map(|best| best.exposure));
                if leaf.is_empty() || (bar.is_some() && walk.exposure() <= bar) {
                    walk.dru = -1.0;
                    break;
                }
                let leap = leaps.then(|| walk.leap(court, floor, bar)).flatten();
                let passed = leap.unwrap_or_else(|| walk.pass(court));
                for (unseen, entry) in passed.iter().enumerate().rev() {
                    let node = entry.node.expect("running work has a node");
                    if credit.add(node, &entry.ask)
                        && !heard.put(node.index())
                        && let Some(verdict) = hearing.hear(node, bar)
                    {
                        best = Some(verdict);
                        // The rest of a leap may lie under the new bar.
                        if unseen > 0 {
                            walk.move_to(&leaf[..walk.leaf.len() + unseen], leaf, court);
                        }
                        break;
                    }
                }
            }
        }
        top = walks.iter().map(|walk| walk.dru).fold(-1.0, f64::max);
        depth *= BAND_GROWTH;
    }
    best
}
