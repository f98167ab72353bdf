//! Goes through one user's running work from its end, where the DRU is highest.

use super::rules::{Court, Exposure};
use crate::model::{AccountId, Totals};
use crate::state::{Entry, Ledger, Rank, State};

/// One user's evictable work, from its end.
pub(super) struct Walk<'a> {
    account: AccountId,
    ledger: &'a Ledger,
    /// The entries still to come in the ledger's current leaf; empty before the first look.
    pub leaf: &'a [Entry],
    /// Up to and including the next entry.
    sum: Totals,
    /// Of the next entry; negative once nothing evictable is left.
    pub dru: f64,
    /// How many entries are still to come.
    length: usize,
}

impl<'a> Walk<'a> {
    /// Most users are never reached, so this does not look into the ledger.
    pub fn new(state: &'a State, court: &Court, account: AccountId) -> Option<Self> {
        let tally = &state.tallies().accounts[account.index()];
        let (_, dru) = court.judge(account, Rank::LAST, &tally.active)?;
        let (ledger, sum) = (&tally.ledger, tally.active.clone());
        Some(Self { account, ledger, leaf: &[], sum, dru, length: ledger.len() })
    }

    pub fn leaf(&mut self) -> &'a [Entry] {
        if self.leaf.is_empty() {
            self.leaf = self.ledger.last_leaf();
        }
        self.leaf
    }

    /// About how many entries lie above `floor`.
    fn reach(&self, floor: f64) -> usize {
        (self.length as f64 * (1.0 - floor / self.dru)) as usize
    }

    pub fn ahead(&mut self, floor: f64) -> [&'a [Entry]; 2] {
        let (leaf, reach) = (self.leaf(), 2 + self.reach(floor));
        let tail = |leaf: &'a [Entry], count| &leaf[leaf.len().saturating_sub(count)..];
        let next = leaf.first().filter(|_| reach > leaf.len());
        let next = next.map_or(&[][..], |first| self.ledger.leaf_before(first.rank));
        [tail(leaf, reach), tail(next, reach.saturating_sub(leaf.len()))]
    }

    pub fn exposure(&mut self) -> Option<Exposure> {
        let entry = self.leaf().last()?;
        let rank = if entry.in_gang { entry.rank.end_of_turn() } else { entry.rank };
        Some(Exposure::new(self.dru, rank))
    }

    /// Passes and returns several entries, all of them above `floor` and `bar`.
    ///
    /// DRU falls along a walk, so it is enough to judge the entry that a leap lands on.
    pub fn leap(
        &mut self,
        court: &Court,
        floor: f64,
        bar: Option<Exposure>,
    ) -> Option<&'a [Entry]> {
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
    pub fn move_to(&mut self, rest: &'a [Entry], leaf: &[Entry], court: &Court) {
        let (from, to) = (self.leaf.len(), rest.len());
        let sign = if to < from { -1 } else { 1 };
        leaf[from.min(to)..from.max(to)]
            .iter()
            .for_each(|entry| self.sum.add_ask(&entry.ask, sign));
        (self.leaf, self.length) = (rest, self.length + to - from);
        self.dru = court.judge(self.account, rest[to - 1].rank, &self.sum).map_or(-1.0, |(_, d)| d);
    }

    /// Passes and returns one entry.
    pub fn pass(&mut self, court: &Court) -> &'a [Entry] {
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
