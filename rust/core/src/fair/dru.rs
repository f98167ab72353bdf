//! The DRU of running work, computed from the ledgers when it is asked for.

use super::{Prices, Standings};
use crate::model::{AccountId, Totals};
use crate::state::{Entry, Ledger, State};

/// Marks a row whose id is not that of an active allocation.
const NOBODY: AccountId = AccountId(u32::MAX);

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
    // A tight first pass lets the processor fetch many of the scattered leaves at once.
    let mut entries = Vec::new();
    ledger.iter().for_each(|entry| entries.push((entry.in_gang.then_some(entry.rank.turn), entry)));
    let mut sum = Totals::default();
    for unit in entries.chunk_by(|(gang, _), (next, _)| gang.is_some() && gang == next) {
        unit.iter().for_each(|(_, entry)| sum.add_ask(&entry.ask, 1));
        unit.iter().for_each(|(_, entry)| visit(entry, &sum));
    }
}

/// The ledgers must be awake.
pub fn scores(state: &State, standings: &Standings) -> Scores {
    let table = &state.facts().allocations;
    let Some(first) = table.iter().find(|a| a.status.is_active()).map(|a| a.id.0) else {
        return Scores::default();
    };
    let span = (table.next_id().0 - first) as usize;
    if span > 4 * table.len() {
        return sorted(state, standings);
    }
    // Ids lie close together, so each has a row of its own and nothing needs sorting.
    let (mut accounts, mut drus) = (vec![NOBODY; span], vec![0.0; span]);
    let mut protected = vec![false; span];
    each_score(state, standings, |id, account, dru, is_protected| {
        let row = (id - first) as usize;
        (accounts[row], drus[row]) = (account, dru);
        if is_protected {
            protected[row] = true;
        }
    });
    let mut ids = Vec::with_capacity(span);
    for row in 0..span {
        if accounts[row] != NOBODY {
            let to = ids.len();
            (accounts[to], drus[to], protected[to]) = (accounts[row], drus[row], protected[row]);
            ids.push((first + row as u64) as i64);
        }
    }
    accounts.truncate(ids.len());
    drus.truncate(ids.len());
    protected.truncate(ids.len());
    Scores { ids, accounts, drus, protected }
}

fn sorted(state: &State, standings: &Standings) -> Scores {
    let mut rows = Vec::new();
    each_score(state, standings, |id, account, dru, safe| {
        rows.push((id as i64, account, dru, safe))
    });
    rows.sort_unstable_by_key(|&(id, ..)| id);
    let (ids, accounts, drus, protected) = rows.into_iter().collect();
    Scores { ids, accounts, drus, protected }
}

/// Visits each active allocation's id, account, DRU and protection, user by user.
fn each_score(
    state: &State,
    standings: &Standings,
    mut visit: impl FnMut(u64, AccountId, f64, bool),
) {
    for (account, tally) in (0..).map(AccountId).zip(&state.tallies().accounts) {
        let (standing, prices) =
            (&standings[account], Prices::of(state, state.account(account).pool));
        each_running(&tally.ledger, |entry, sum| {
            let id = entry.rank.allocation.0;
            visit(id, account, standing.dru(sum, &prices), standing.protects(sum));
        });
    }
}
