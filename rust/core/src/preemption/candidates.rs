//! Finds the node whose lowest victim DRU is highest, while selecting victims on only a few.
//!
//! Each user's running work is read from its end, where the DRU is highest, and what it would free
//! is credited to its nodes. A node is tried once its credit covers the ask. The users advance
//! together through falling bands of DRU, and none goes below the best candidate so far, much as
//! in Fagin's threshold algorithm.

use std::cmp::Reverse;

use super::freeable::{FreeAfterExits, FreeableBound};
use super::node_victims::{Candidate, VictimSelector};
use super::policy::VictimKey;
use super::user_cursor::UserCursor;
use crate::state::Entry;

/// The first band is this fraction of the highest DRU deep, and each is deeper than the last.
const FIRST_BAND: f64 = 1.0 / 64.0;
const BAND_GROWTH: f64 = 1.3;
/// For how many users entries are fetched at once.
const PREFETCHED: usize = 32;

/// `may_skip` lets cursors pass several entries at once. It changes no result.
pub(super) fn highest_by_dru(
    free_after_exits: &mut FreeAfterExits,
    selector: &mut VictimSelector,
    may_skip: bool,
) -> Option<Candidate> {
    let state = selector.query.state;
    if let Some(nodes) = selector.request.few_nodes() {
        let mut best = None::<(Candidate, VictimKey)>;
        for &node in nodes {
            best = selector
                .by_dru(node, best.as_ref().map(|&(_, key)| key))
                .or(best);
        }
        return best.map(|(candidate, _)| candidate);
    }
    let policy = selector.finder.policy;
    let pool = state.owner(policy.context.claimant.owner).pool;
    let mut cursors: Vec<_> = state
        .owners_in(pool)
        .filter_map(|owner| UserCursor::new(state, &policy, owner))
        .collect();
    put_highest_first(&mut cursors)?;
    let mut search = CandidateSearch {
        freeable: FreeableBound::new(state, free_after_exits, &selector.query.demand.ask),
        best: None,
        may_skip,
    };
    let mut depth = FIRST_BAND;
    while let Some(top) = highest_dru(&cursors)
        && search.best.as_ref().is_none_or(|(_, key)| key.dru.0 <= top)
    {
        let floor = (top * (1.0 - depth)).max(0.0);
        let mut in_band: Vec<_> = cursors
            .iter_mut()
            .filter(|cursor| cursor.is_at_least(floor))
            .collect();
        for batch in in_band.chunks_mut(PREFETCHED) {
            // Many users' work does not stay in the cache.
            Entry::prefetch(
                batch
                    .iter_mut()
                    .flat_map(|cursor| cursor.entries_above(floor)),
            );
            for cursor in batch {
                search.advance(cursor, floor, selector);
            }
        }
        depth *= BAND_GROWTH;
    }
    search.best.map(|(candidate, _)| candidate)
}

fn highest_dru(cursors: &[UserCursor]) -> Option<f64> {
    cursors.iter().filter_map(UserCursor::dru).reduce(f64::max)
}

/// So that one victim often settles the search, even among users with equal DRUs.
fn put_highest_first(cursors: &mut [UserCursor]) -> Option<()> {
    let top = highest_dru(cursors)?;
    let keys = cursors.iter_mut().map(|cursor| {
        if cursor.is_at_least(top) {
            cursor.key()
        } else {
            None
        }
    });
    let (highest, _) = keys.enumerate().min_by_key(|&(_, key)| Reverse(key))?;
    cursors.swap(0, highest);
    Some(())
}

/// What the cursors have found between them.
struct CandidateSearch<'s> {
    freeable: FreeableBound<'s>,
    best: Option<(Candidate, VictimKey)>,
    may_skip: bool,
}

impl CandidateSearch<'_> {
    /// Takes one cursor down to `floor` or the best candidate, trying each node that it covers.
    fn advance(&mut self, cursor: &mut UserCursor, floor: f64, selector: &mut VictimSelector) {
        let policy = selector.finder.policy;
        while cursor.is_at_least(floor) {
            let leaf = cursor.leaf();
            let threshold = self.best.as_ref().map(|&(_, key)| key);
            if cursor.key() <= threshold {
                return cursor.finish();
            }
            let skipped = if self.may_skip {
                cursor.skip_ahead(&policy, floor, threshold)
            } else {
                None
            };
            let passed = skipped.unwrap_or_else(|| cursor.step(&policy));
            for (unread, entry) in passed.iter().enumerate().rev() {
                let node = entry.node.expect("running work has a node");
                if self.freeable.add(node, &entry.ask)
                    && let Some(candidate) = selector.by_dru(node, threshold)
                {
                    self.best = Some(candidate);
                    // The rest of what was skipped may lie under the new threshold.
                    if unread > 0 {
                        cursor.go_back(unread, leaf, &policy);
                    }
                    break;
                }
            }
        }
    }
}
