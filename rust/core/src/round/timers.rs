//! How long each owner's work has been blocked.

use super::Round;
use super::turns::out_of_turn_times;
use crate::model::{OwnerId, PoolId, Seconds, SubmitSeq, Time};
use crate::state::Blocked;

impl Round<'_, '_> {
    /// Those that have a grant or may seek one, the longest blocked first.
    pub(super) fn overdue_owners(&self, pool: PoolId, hold_after: Seconds) -> Vec<OwnerId> {
        let now = self.state.now();
        let with_order = |owner| {
            let blocked = self.timer(owner)?;
            let may_seek = blocked.since + hold_after <= now
                && blocked.retry_at.is_none_or(|time| time <= now);
            let has_grant = blocked.grant.is_some();
            (has_grant || may_seek).then_some((
                !has_grant,
                blocked.since,
                blocked.submit_seq,
                owner,
            ))
        };
        let mut overdue: Vec<_> = self.queue.contenders(pool).filter_map(with_order).collect();
        overdue.sort_unstable();
        overdue.into_iter().map(|(.., owner)| owner).collect()
    }

    /// An owner's timer, if it is still running: its job waits, or another has the grant.
    pub(super) fn timer(&self, owner: OwnerId) -> Option<&Blocked> {
        let blocked = self.state.owner(owner).blocked.as_deref()?;
        let waits = match blocked.job {
            Some(id) => {
                self.state
                    .live_job(id, blocked.submit_seq)
                    .is_some_and(|job| job.owner == owner)
                    && self.queue.placeable_entries(id).next().is_some()
            }
            None => self
                .queue
                .heads(owner, None)
                .any(|work| work.rank.submit_seq == blocked.submit_seq),
        };
        (waits || blocked.grant.is_some()).then_some(blocked)
    }

    /// Starts a timer for each owner that has blocked work and none running. Returns whether that has
    /// made anyone overdue.
    pub(super) fn start_timers(&mut self, pool: PoolId) -> bool {
        self.sync_queue();
        let Some(hold_after) = self.state.stored().config.fair_share.hold_after else {
            return false;
        };
        let untimed: Vec<_> = self
            .queue
            .contenders(pool)
            .filter(|&owner| self.timer(owner).is_none())
            .collect();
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

    /// Notes when the pool's timers and grants next call for a round.
    pub(super) fn look_ahead_to_timers(&mut self, pool: PoolId) {
        self.sync_queue();
        let Some(hold_after) = self.state.stored().config.fair_share.hold_after else {
            return;
        };
        let is_to_come = |time: &Time| *time > self.state.now();
        let (mut next_event, mut next_retry) = (None, None);
        for blocked in self
            .queue
            .contenders(pool)
            .filter_map(|owner| self.timer(owner))
        {
            let overdue_at = blocked.since + hold_after;
            let next = match &blocked.grant {
                Some(grant) => Some(grant.lapses_at),
                None if is_to_come(&overdue_at) => Some(overdue_at),
                None if blocked.retry_at.is_some_and(|time| is_to_come(&time)) => None,
                None => out_of_turn_times(self.state, blocked)
                    .into_iter()
                    .find(is_to_come),
            };
            next_event = Time::earliest(next_event, next.filter(is_to_come));
            next_retry = Time::earliest(next_retry, blocked.retry_at.filter(is_to_come));
        }
        self.outlook.add_event(next_event);
        self.outlook.next_retry = Time::earliest(self.outlook.next_retry, next_retry);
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
