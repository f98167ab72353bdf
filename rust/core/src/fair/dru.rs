//! The DRU of running work, computed from the ledgers when it is asked for.

use super::{Prices, Standings};
use crate::model::{AccountId, PoolId, Totals};
use crate::state::{Entry, Rank, State};

/// How many leaves are fetched at once.
const PREFETCHED: usize = 32;

/// Columns for the active allocations, in order of id.
///
/// The caller brings them, [`rows_needed`] long, so that they can be NumPy's own.
pub struct Scores<'a> {
    pub ids: &'a mut [i64],
    /// The account's id, plus one. This and `protected` must come zeroed.
    pub owners: &'a mut [u32],
    pub drus: &'a mut [f64],
    pub protected: &'a mut [bool],
}

/// The id of the first row, if ids lie so close together that each can have a row of its own.
fn first_of_close_ids(state: &State) -> Option<u64> {
    let table = &state.facts().allocations;
    let first = table.iter().find(|a| a.status.is_active()).map_or(table.next_id(), |a| a.id).0;
    (table.next_id().0 - first <= 4 * table.len() as u64).then_some(first)
}

pub fn rows_needed(state: &State) -> usize {
    let table = &state.facts().allocations;
    first_of_close_ids(state).map_or(table.len(), |first| (table.next_id().0 - first) as usize)
}

/// Returns how many rows it filled. The ledgers must be awake.
pub fn score(state: &State, standings: &Standings, scores: Scores) -> usize {
    let Scores { ids, owners, drus, protected } = scores;
    let Some(first) = first_of_close_ids(state) else {
        let mut rows = Vec::new();
        each_score(state, standings, |id, owner, dru, safe| rows.push((id, owner, dru, safe)));
        rows.sort_unstable_by_key(|&(id, ..)| id);
        for (row, &(id, owner, dru, safe)) in rows.iter().enumerate() {
            (ids[row], owners[row], drus[row], protected[row]) = (id as i64, owner, dru, safe);
        }
        return rows.len();
    };
    each_score(state, standings, |id, owner, dru, is_protected| {
        let row = (id - first) as usize;
        (owners[row], drus[row]) = (owner, dru);
        if is_protected {
            protected[row] = true;
        }
    });
    let mut filled = 0;
    for row in 0..owners.len() {
        if owners[row] != 0 {
            ids[filled] = first as i64 + row as i64;
            if filled < row {
                (owners[filled], drus[filled]) = (owners[row], drus[row]);
                protected[filled] = protected[row];
            }
            filled += 1;
        }
    }
    filled
}

/// Visits each active allocation's id, owner, DRU and protection.
fn each_score(state: &State, standings: &Standings, mut visit: impl FnMut(u64, u32, f64, bool)) {
    let (facts, accounts) = (state.facts(), &state.tallies().accounts);
    let prices: Vec<_> =
        (0..facts.pools.len()).map(|at| Prices::of(state, PoolId::at(at))).collect();
    let owned = (0..).map(AccountId).zip(accounts);
    let leaves: Vec<_> = owned
        .clone()
        .flat_map(|(account, tally)| tally.ledger.leaves().map(move |leaf| (account, leaf)))
        .collect();
    // Leaves of one age lie together in memory, and so do their rows. User by user is far slower.
    let mut by_age: Vec<_> = leaves.iter().map(|owned| (owned.1.from.allocation, owned)).collect();
    by_age.sort_unstable_by_key(|&(age, _)| age);
    let terms = owned.map(|(id, tally)| {
        (&standings[id], &prices[facts.pool_of(id).index()], standings[id].shelter(&tally.ledger))
    });
    let terms: Vec<_> = terms.collect();
    for batch in by_age.chunks(PREFETCHED) {
        Entry::prefetch(batch.iter().map(|(_, (_, leaf))| leaf.entries));
        for &(_, &(account, ref leaf)) in batch {
            let (standing, prices, shelter) = terms[account.index()];
            let mut drus = standing.drus(leaf, prices);
            level_gangs(leaf.entries, &mut drus, |end| {
                let mut sum = Totals::default();
                accounts[account.index()].ledger.add_before(end, &mut sum);
                standing.dru(&sum, prices)
            });
            for (entry, &dru) in leaf.entries.iter().zip(&drus) {
                visit(entry.rank.allocation.0, account.0 + 1, dru, entry.rank < shelter);
            }
        }
    }
}

/// Gives all of a gang the score of its last member, which may be in a later leaf.
fn level_gangs(entries: &[Entry], drus: &mut [f64], dru_before: impl Fn(Rank) -> f64) {
    for (at, member) in entries.iter().enumerate().rev().filter(|(_, entry)| entry.in_gang) {
        match entries.get(at + 1) {
            Some(next) if next.rank.turn == member.rank.turn => drus[at] = drus[at + 1],
            Some(_) => {}
            None => drus[at] = dru_before(member.rank.end_of_turn()),
        }
    }
}
