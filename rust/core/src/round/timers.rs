//! How long each owner's work has been blocked.

use super::Round;
use super::timer_index::{TimerIndex, running_timer};
use crate::model::{OwnerId, PoolId, Seconds, SubmitSeq};
use crate::state::Blocked;

impl Round<'_, '_> {
    pub(super) fn timers(&mut self, hold_after: Seconds) -> &TimerIndex {
        self.sync_queue();
        if !self.placer.tuning().indexes {
            *self.timers = TimerIndex::default();
        }
        self.timers.catch_up(self.state, self.queue, hold_after)
    }

    pub(super) fn timer(&self, owner: OwnerId) -> Option<&Blocked> {
        running_timer(self.state, self.queue, owner)
    }

    /// Starts a timer for each owner that has blocked work and none running. Returns whether that has
    /// made anyone overdue.
    pub(super) fn start_timers(&mut self, pool: PoolId) -> bool {
        self.sync_queue();
        let Some(hold_after) = self.state.stored().config.fair_share.hold_after else {
            return false;
        };
        let untimed: Vec<_> = self.timers(hold_after).untimed(pool).collect();
        for &owner in &untimed {
            let first = self
                .queue
                .heads(owner, None)
                .next()
                .expect("a contender has a head");
            let timer = Box::new(Blocked::new(
                first.job,
                first.rank.submit_seq,
                self.state.now(),
            ));
            self.state
                .edit_owner(owner, |owner| owner.blocked = Some(timer));
        }
        !untimed.is_empty() && hold_after == Seconds(0.0)
    }

    /// Notes when the timers and grants next call for a round.
    pub(super) fn look_ahead_to_timers(&mut self) {
        if let Some(hold_after) = self.state.stored().config.fair_share.hold_after {
            let timers = self.timers(hold_after);
            let (next_event, next_retry) = (timers.next_event(), timers.next_retry());
            self.outlook.add_event(next_event);
            self.outlook.next_retry = next_retry;
        }
    }

    /// A job that has just been given a replica is not starving.
    pub(super) fn note_start(&mut self, owner: OwnerId, job: SubmitSeq) {
        let Some(blocked) = self.state.owner(owner).blocked.as_deref() else {
            return;
        };
        let is_timed = blocked.submit_seq == job;
        let is_granted = blocked.grant.as_ref().map(|grant| grant.submit_seq == job);
        if is_granted == Some(true) {
            self.end_grant(owner);
            self.restart_timer(owner);
        }
        if is_timed && is_granted != Some(false) {
            self.state.edit_owner(owner, |owner| owner.blocked = None);
        }
    }

    /// It keeps what the owner's lapsed grants have taught.
    pub(super) fn restart_timer(&mut self, owner: OwnerId) {
        let now = self.state.now();
        self.edit_timer(owner, |blocked| {
            blocked.since = now;
            blocked.retry_at = None;
        });
    }

    pub(super) fn edit_timer(&mut self, owner: OwnerId, edit: impl FnOnce(&mut Blocked)) {
        self.state
            .edit_owner(owner, |owner| owner.blocked.as_deref_mut().map_or((), edit));
    }
}
