//! The DRU of running work, computed from the ledgers when it is asked for.

use rustc_hash::FxHashMap;

use super::{Prices, Standings};
use crate::model::{AccountId, AllocationId, Totals};
use crate::state::{Entry, Ledger, State};

/// Columns over all active allocations, in order of id.
#[derive(Default)]
pub struct Scores {
    pub ids: Vec<i64>,
    pub accounts: Vec<AccountId>,
    pub drus: Vec<f64>,
    pub protected: Vec<bool>,
}

/// Visits a user's running work in order, each with its cumulative request. A gang counts whole.
pub fn each_running<'a>(ledger: &'a Ledger, mut visit: impl FnMut(&'a Entry, &Totals)) {
    let (mut sum, mut gang) = (Totals::default(), Vec::<&Entry>::new());
    for entry in ledger.iter() {
        if gang.last().is_some_and(|member| member.rank.turn != entry.rank.turn) {
            gang.drain(..).for_each(|member| visit(member, &sum));
        }
        sum.add_ask(&entry.ask, 1);
        if entry.in_gang { gang.push(entry) } else { visit(entry, &sum) }
    }
    gang.into_iter().for_each(|member| visit(member, &sum));
}

/// The ledgers must be awake.
pub fn scores(state: &State, standings: &Standings) -> Scores {
    let ledgers = || state.tallies().accounts.iter().map(|account| &account.ledger);
    let order = IdOrder::of(ledgers().flat_map(Ledger::iter).map(|entry| entry.rank.allocation));
    let ids = order.ids();
    let (mut accounts, mut drus, mut protected) =
        (vec![AccountId(0); ids.len()], vec![0.0; ids.len()], vec![false; ids.len()]);
    for (account, ledger) in (0..).map(AccountId).zip(ledgers()) {
        let (standing, prices) =
            (&standings[account], Prices::of(state, state.account(account).pool));
        each_running(ledger, |entry, sum| {
            let row = order.position(entry.rank.allocation);
            accounts[row] = account;
            drus[row] = standing.dru(sum, &prices);
            protected[row] = standing.protects(sum);
        });
    }
    Scores { ids, accounts, drus, protected }
}

/// Each id's place in sorted order, from a bitmap: several times quicker than sorting the rows.
struct IdOrder {
    /// For each run of 64 ids: which are present, and how many come before the run.
    words: FxHashMap<u64, (u64, usize)>,
    runs: Vec<u64>,
}

impl IdOrder {
    fn of(ids: impl Iterator<Item = AllocationId>) -> Self {
        let mut words = FxHashMap::<u64, (u64, usize)>::default();
        ids.for_each(|id| words.entry(id.0 / 64).or_default().0 |= 1 << (id.0 % 64));
        let mut runs: Vec<_> = words.keys().copied().collect();
        runs.sort_unstable();
        let mut before = 0;
        for &run in &runs {
            let word = words.entry(run).or_default();
            word.1 = before;
            before += word.0.count_ones() as usize;
        }
        Self { words, runs }
    }

    fn ids(&self) -> Vec<i64> {
        let mut ids = Vec::with_capacity(self.runs.len() * 64);
        for run in &self.runs {
            let bits = self.words[run].0;
            ids.extend(
                (0..64).filter(|bit| bits >> bit & 1 == 1).map(|bit| (run * 64 + bit) as i64),
            );
        }
        ids
    }

    fn position(&self, id: AllocationId) -> usize {
        let (bits, before) = self.words[&(id.0 / 64)];
        before + (bits & !(u64::MAX << (id.0 % 64))).count_ones() as usize
    }
}
