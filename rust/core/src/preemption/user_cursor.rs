//! Reads one user's running work from its end, where the DRU is highest.

use super::policy::{EvictionPolicy, VictimKey};
use crate::fair::Dru;
use crate::model::{OwnerId, Totals};
use crate::state::{Entry, PrefixSumTree, Rank, State};

pub(super) struct UserCursor<'a> {
    owner: OwnerId,
    work: &'a PrefixSumTree,
    /// The entries still to come in the current leaf of `work`; empty before the first look.
    leaf: &'a [Entry],
    /// Up to and including the next entry.
    cumulative: Totals,
    /// Of the next entry; `None` once nothing evictable is left.
    dru: Option<f64>,
    /// How many entries are still to come.
    remaining: usize,
}

impl<'a> UserCursor<'a> {
    /// Most users are never reached, so this does not look into their work.
    pub fn new(state: &'a State, policy: &EvictionPolicy, owner: OwnerId) -> Option<Self> {
        let active = state.active_total(owner);
        let work = state.active_work(owner);
        // For the claimant's own, the rank alone decides.
        let last = if owner == policy.context.claimant.owner {
            work.last()?.rank
        } else {
            Rank::LAST
        };
        let (_, dru) = policy.ground_for(owner, last, active)?;
        Some(Self {
            owner,
            work,
            leaf: &[],
            cumulative: active.clone(),
            dru: Some(dru),
            remaining: work.len(),
        })
    }

    pub fn dru(&self) -> Option<f64> {
        self.dru
    }

    pub fn is_at_least(&self, floor: f64) -> bool {
        self.dru.is_some_and(|dru| dru >= floor)
    }

    pub fn finish(&mut self) {
        self.dru = None;
    }

    pub fn leaf(&mut self) -> &'a [Entry] {
        if self.leaf.is_empty() {
            self.leaf = self.work.last_leaf();
        }
        self.leaf
    }

    /// That of the next entry.
    pub fn key(&mut self) -> Option<VictimKey> {
        let entry = self.leaf().last()?;
        let rank = if entry.in_gang {
            entry.rank.end_of_job()
        } else {
            entry.rank
        };
        Some(VictimKey {
            dru: Dru(self.dru?),
            rank,
        })
    }

    /// About how many entries lie above `floor`, if all were of one size.
    fn estimate_above(&self, floor: f64) -> usize {
        self.dru.map_or(0, |dru| {
            (self.remaining as f64 * (1.0 - floor / dru)) as usize
        })
    }

    /// About those entries, as far as this leaf and the one before it reach. For prefetching.
    pub fn entries_above(&mut self, floor: f64) -> [&'a [Entry]; 2] {
        let leaf = self.leaf();
        let count = 2 + self.estimate_above(floor);
        let tail = |leaf: &'a [Entry], count| &leaf[leaf.len().saturating_sub(count)..];
        let earlier = match leaf.first() {
            Some(first) if count > leaf.len() => self.work.leaf_before(first.rank),
            _ => &[],
        };
        [
            tail(leaf, count),
            tail(earlier, count.saturating_sub(leaf.len())),
        ]
    }

    /// Passes and returns one entry.
    pub fn step(&mut self, policy: &EvictionPolicy) -> &'a [Entry] {
        let (entry, earlier) = self.leaf.split_last().expect("the caller has looked");
        self.cumulative.add_ask(&entry.ask, -1);
        self.remaining -= 1;
        self.leaf = if earlier.is_empty() {
            self.work.leaf_before(entry.rank)
        } else {
            earlier
        };
        let is_same_gang = self
            .leaf
            .last()
            .is_some_and(|next| next.in_gang && next.rank.submit_seq == entry.rank.submit_seq);
        if !is_same_gang {
            self.update_dru(policy);
        }
        std::slice::from_ref(entry)
    }

    /// Passes and returns several entries of this leaf, all above `floor` and `threshold`.
    ///
    /// DRU falls from entry to entry, so it is enough to check the one that the cursor lands on.
    pub fn skip_ahead(
        &mut self,
        policy: &EvictionPolicy,
        floor: f64,
        threshold: Option<VictimKey>,
    ) -> Option<&'a [Entry]> {
        let leaf = self.leaf();
        let estimate = self.estimate_above(threshold.map_or(floor, |key| key.dru.0.max(floor)));
        let outside_gangs = leaf
            .iter()
            .rev()
            .take(estimate + 1)
            .take_while(|entry| !entry.in_gang)
            .count();
        // It must land on one of them, and a skip of one is only a step.
        let mut count = outside_gangs.checked_sub(1).filter(|&count| count > 1)?;
        loop {
            self.move_within(leaf, leaf.len() - count, policy);
            if count == 0 {
                return None;
            }
            if self.is_at_least(floor) && self.key() > threshold {
                return Some(&leaf[leaf.len() - count..]);
            }
            count /= 2;
        }
    }

    /// Takes back part of a skip. `leaf` is what [`Self::leaf`] gave before it.
    pub fn go_back(&mut self, count: usize, leaf: &'a [Entry], policy: &EvictionPolicy) {
        self.move_within(leaf, self.leaf.len() + count, policy);
    }

    /// Moves either way, over work that is in no gang, until `left` entries of `leaf` are to come.
    fn move_within(&mut self, leaf: &'a [Entry], left: usize, policy: &EvictionPolicy) {
        let was_left = self.leaf.len();
        let (crossed, times) = if left < was_left {
            (left..was_left, -1)
        } else {
            (was_left..left, 1)
        };
        for entry in &leaf[crossed] {
            self.cumulative.add_ask(&entry.ask, times);
        }
        self.leaf = &leaf[..left];
        self.remaining = self.remaining + left - was_left;
        self.update_dru(policy);
    }

    #[inline]
    fn update_dru(&mut self, policy: &EvictionPolicy) {
        let ground = self
            .leaf
            .last()
            .and_then(|next| policy.ground_for(self.owner, next.rank, &self.cumulative));
        self.dru = ground.map(|(_, dru)| dru);
    }
}
