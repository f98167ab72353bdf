//! The DRU of running work, computed from the fair-share index when it is asked for.

use super::{OwnerPolicies, Prices};
use crate::model::{AllocationId, OwnerId, Totals};
use crate::state::{Entry, Rank, State};

/// How many leaves are fetched at once.
const PREFETCHED: usize = 32;

/// How the rows are put in order of id.
#[derive(Clone, Copy)]
pub struct DruLayout {
    /// How long the columns must be.
    pub rows: usize,
    /// If ids lie so close together that each can have a row of its own: that of the first row.
    first_id: Option<AllocationId>,
}

impl DruLayout {
    pub fn of(state: &State) -> Self {
        let table = &state.stored().allocations;
        let end = state.next_allocation_id();
        let first = table
            .iter()
            .find(|allocation| allocation.status.is_active())
            .map_or(end, |first| first.id);
        let span = end.index() - first.index();
        if span <= 4 * table.len() {
            Self {
                rows: span,
                first_id: Some(first),
            }
        } else {
            Self {
                rows: table.len(),
                first_id: None,
            }
        }
    }
}

/// Columns for the active allocations, in order of id. The caller brings them, so that they can be
/// NumPy's own.
pub struct DruColumns<'a> {
    pub ids: &'a mut [i64],
    /// Each owner's position, counted from 1. Must come zeroed, which marks the rows not yet set.
    pub owners: &'a mut [u32],
    pub drus: &'a mut [f64],
    /// Must come as `false`.
    pub protected: &'a mut [bool],
}

#[derive(Clone, Copy)]
struct AllocationDru {
    id: AllocationId,
    owner: OwnerId,
    dru: f64,
    is_protected: bool,
}

impl DruColumns<'_> {
    fn set(&mut self, position: usize, row: AllocationDru) {
        self.owners[position] = row.owner.next().0;
        self.drus[position] = row.dru;
        // A write costs a cache miss, and most work is not protected.
        if row.is_protected {
            self.protected[position] = true;
        }
    }

    /// Moves the rows that were set to the front, and returns how many there are.
    fn close_gaps(&mut self, first_id: AllocationId) -> usize {
        let mut filled = 0;
        for position in 0..self.owners.len() {
            if self.owners[position] == 0 {
                continue;
            }
            self.ids[filled] = (first_id.index() + position) as i64;
            if filled < position {
                self.owners[filled] = self.owners[position];
                self.drus[filled] = self.drus[position];
                self.protected[filled] = self.protected[position];
            }
            filled += 1;
        }
        filled
    }
}

/// Returns how many rows it filled. The fair-share index must be built.
pub fn fill_dru_columns(
    state: &State,
    policies: &OwnerPolicies,
    layout: DruLayout,
    mut columns: DruColumns,
) -> usize {
    if let Some(first_id) = layout.first_id {
        for_each_allocation(state, policies, |row| {
            columns.set(row.id.index() - first_id.index(), row)
        });
        return columns.close_gaps(first_id);
    }
    let mut rows = Vec::new();
    for_each_allocation(state, policies, |row| rows.push(row));
    rows.sort_unstable_by_key(|row| row.id);
    for (position, &row) in rows.iter().enumerate() {
        columns.ids[position] = row.id.0 as i64;
        columns.set(position, row);
    }
    rows.len()
}

fn for_each_allocation(
    state: &State,
    policies: &OwnerPolicies,
    mut visit: impl FnMut(AllocationDru),
) {
    let prices: Vec<_> = state
        .pool_ids()
        .map(|pool| Prices::of(state, pool))
        .collect();
    let protections: Vec<_> = state
        .owner_ids()
        .map(|id| policies[id].protection(state.active_work(id)))
        .collect();
    let leaves: Vec<_> = state
        .owner_ids()
        .flat_map(|id| state.active_work(id).leaves().map(move |leaf| (id, leaf)))
        .collect();
    // Leaves of the same age are close in memory, as is their output. Going user by user is far slower.
    let mut by_age: Vec<_> = leaves
        .iter()
        .map(|(owner, leaf)| (leaf.from.allocation, *owner, leaf))
        .collect();
    by_age.sort_unstable_by_key(|&(age, ..)| age);
    for batch in by_age.chunks(PREFETCHED) {
        Entry::prefetch(batch.iter().map(|(.., leaf)| leaf.entries));
        for &(_, owner, leaf) in batch {
            let policy = &policies[owner];
            let prices = &prices[state.owner(owner).pool.index()];
            let mut drus = policy.drus(leaf, prices);
            level_gangs(leaf.entries, &mut drus, |end| {
                let mut sum = Totals::default();
                state.active_work(owner).add_before(end, &mut sum);
                policy.dru(&sum, prices)
            });
            let protection = &protections[owner.index()];
            for (entry, &dru) in leaf.entries.iter().zip(&drus) {
                visit(AllocationDru {
                    id: entry.rank.allocation,
                    owner,
                    dru,
                    is_protected: protection.covers_entry(state, entry),
                });
            }
        }
    }
}

/// Gives all of a gang the DRU of its last member, which may be in a later leaf.
fn level_gangs(entries: &[Entry], drus: &mut [f64], dru_before: impl Fn(Rank) -> f64) {
    for (at, member) in entries
        .iter()
        .enumerate()
        .rev()
        .filter(|(_, entry)| entry.in_gang)
    {
        match entries.get(at + 1) {
            Some(next) if next.rank.submit_seq == member.rank.submit_seq => drus[at] = drus[at + 1],
            Some(_) => {}
            None => drus[at] = dru_before(member.rank.end_of_job()),
        }
    }
}
