//! Lets a large job that has waited take its room while that is free in one piece.
//!
//! Smaller work that went first would break the room up, and the pool would have to stand idle under
//! a reservation to gather it again. So one drain serves the large jobs that are waiting.

use super::Round;
use super::serve::Attempt;
use crate::fair::Prices;
use crate::model::{OwnerId, PoolId, Result, Seconds};
use crate::queue::QueuedWork;

/// A large job overtakes only work that is at most this fraction of its size.
const SMALLER: f64 = 0.5;

impl Round<'_, '_> {
    /// Places the first to be submitted that fits. Returns whether there was one.
    pub(super) fn place_large_job(&mut self, pool: PoolId, prices: &Prices) -> Result<bool> {
        for work in self.large_jobs_that_may_overtake(pool) {
            let mut cursor = self.cursor_at(work, prices).without_preemption();
            let exempt_until = self.exemption_for_waiting(work.owner);
            if !self.is_over_quota(work)
                && !self.is_kept_from_quota(work, &cursor.claimant)
                && self.attempt(&mut cursor, prices, Some(exempt_until))? != Attempt::Blocked
            {
                self.sync_queue();
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn large_jobs_that_may_overtake(&self, pool: PoolId) -> Vec<QueuedWork> {
        let state = &*self.state;
        let settings = &state.stored().config.fair_share;
        let Some(hold_after) = settings.hold_after else {
            return Vec::new();
        };
        if !settings.overtake || state.reservation(pool).is_some() {
            return Vec::new();
        }
        let capacity = state.capacity(pool);
        let size = |work: QueuedWork| {
            let request = &self.queue.shapes[work.shape].request;
            request.amounts.dominant_share_of(&capacity)
        };
        let is_first = |work: &QueuedWork| {
            let first = self.queue.heads(work.owner, None).next();
            first.is_some_and(|first| first.rank == work.rank)
        };
        let shapes = self.queue.shapes.large_in(pool);
        let mut large: Vec<_> = shapes
            .flat_map(|shape| self.queue.heads_of(shape))
            .filter(|work| {
                is_first(work) && state.job(work.job).changed_at + hold_after <= state.now()
            })
            .collect();
        if large.is_empty() {
            return large;
        }
        let firsts = self.firsts_in(pool);
        let Some(first) = firsts.iter().find(|first| !first.is_over_quota) else {
            return Vec::new();
        };
        // An owner's timer restarts with each of its starts. So a series of large jobs comes to an end
        // before the work that it overtakes is due a reservation out of turn.
        let since = |owner: OwnerId| self.timer(owner).map_or(state.now(), |timer| timer.since);
        let latest = since(first.owner) + Seconds(settings.hold_out_of_turn_after.0 / 2.0);
        large.retain(|&work| {
            size(first.work) <= SMALLER * size(work) && since(work.owner) <= latest
        });
        large.sort_unstable_by_key(|work| work.rank.submit_seq);
        large
    }
}
