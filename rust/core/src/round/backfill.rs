//! EASY backfill (Lifka, 1995): a reservation keeps small jobs from starving a large one.
//!
//! Each owner records since when its first blocked job has been blocked. In each pool, the one
//! that has been blocked longest, and for at least `hold_after`, gets a reservation. Other work may
//! use the reserved capacity only as backfill, by ending before the reservation starts, or if it is
//! within its guarantee. The settings and the manual call a reservation a hold.

use std::sync::Arc;

use super::Round;
use super::serve::Attempt;
use crate::fair::{Claimant, Prices};
use crate::forecast::{Forecast, forecast};
use crate::model::{JobId, OwnerId, PoolId, Result, Seconds, SubmitSeq, Time};
use crate::queue::QueuedWork;
use crate::state::{Blocked, Effect, Owner, Pool, Reservation};

/// A reservation's nodes are chosen again after `hold_after`, but no sooner than this.
const MIN_RESERVATION_AGE: Seconds = Seconds(60.0);

impl Round<'_, '_> {
    /// Places the job that has been blocked longest or, failing that, reserves capacity for it.
    /// Returns whether it was placed.
    pub(super) fn serve_longest_blocked(&mut self, pool: PoolId, prices: &Prices) -> Result<bool> {
        self.sync_queue();
        let Some(hold_after) = self.state.stored().config.fair_share.hold_after else {
            self.set_reservation(pool, None);
            return Ok(false);
        };
        let now = self.state.now();
        for (since, work) in self.overdue(pool, hold_after) {
            let start = self.checkpoint();
            let keeps_reservation = self.has_valid_reservation(work.job, hold_after);
            if !keeps_reservation {
                self.set_reservation(pool, None);
            }
            // Once it starts, it is safe from fair-share preemption for as long as it has waited.
            let exempt_until = Some(now + (now - since));
            if self.attempt(&mut self.cursor_at(work, prices), prices, exempt_until)?
                != Attempt::Blocked
            {
                self.set_reservation(pool, None);
                return Ok(true);
            }
            if keeps_reservation || self.reserve_for(work) {
                return Ok(false);
            }
            // It has no use for a reservation, so whoever had one keeps it.
            self.roll_back(start);
            if let Some(preemptor) = &mut self.preemptor {
                preemptor.forget_failures();
            }
        }
        self.set_reservation(pool, None);
        Ok(false)
    }

    /// The work that has been blocked for `hold_after`, with since when, longest first.
    fn overdue(&self, pool: PoolId, hold_after: Seconds) -> Vec<(Time, QueuedWork)> {
        let overdue_work = |owner| {
            let blocked = self.state.owner(owner).blocked?;
            if self.state.now() < blocked.since + hold_after {
                return None;
            }
            let work = self.first_blocked(owner)?;
            (work.rank.submit_seq == blocked.submit_seq).then_some((blocked.since, work))
        };
        let mut overdue: Vec<_> = self
            .queue
            .contenders(pool)
            .filter_map(overdue_work)
            .collect();
        overdue.sort_unstable_by_key(|&(since, work)| (since, work.rank));
        overdue
    }

    fn has_valid_reservation(&self, id: JobId, hold_after: Seconds) -> bool {
        let job = self.state.job(id);
        self.state
            .reservation(self.state.pool_of(id))
            .is_some_and(|reservation| {
                reservation.is_for(job)
                    && reservation.version == job.version
                    && reservation
                        .nodes()
                        .all(|node| self.state.usage(node).takes_work)
                    && self.state.now() < renewal_time(reservation, hold_after)
            })
    }

    /// The first time at which a reservation's nodes are chosen again.
    pub(super) fn next_reservation_renewal(&self) -> Option<Time> {
        let stored = self.state.stored();
        let hold_after = stored.config.fair_share.hold_after?;
        stored
            .reservations()
            .map(|reservation| renewal_time(reservation, hold_after))
            .filter(|&time| time > self.state.now())
            .min()
    }

    /// Returns false if no exits would make room for it.
    fn reserve_for(&mut self, work: QueuedWork) -> bool {
        let Some(Forecast { amounts, start }) =
            forecast(self.state, &mut self.placer.eligibility, work.group())
        else {
            return false;
        };
        let job = self.state.job(work.job);
        let reservation = Reservation {
            submit_seq: job.submit_seq,
            version: job.version,
            made_at: self.state.now(),
            start,
            amounts,
        };
        self.set_reservation(self.state.pool_of(work.job), Some(reservation));
        true
    }

    pub(super) fn may_use_reservation(&self, claimant: &Claimant) -> bool {
        let pool = self.state.owner(claimant.owner).pool;
        self.state.reservation(pool).is_some_and(|reservation| {
            reservation.admits(
                self.state.job(claimant.job),
                claimant.is_guaranteed,
                self.state.now(),
            )
        })
    }

    /// Notes the time for each job that has become its owner's first blocked one. Returns whether
    /// that has changed which jobs are overdue.
    pub(super) fn update_blocked_since(&mut self, pool: PoolId) -> bool {
        self.sync_queue();
        let Some(hold_after) = self.state.stored().config.fair_share.hold_after else {
            return false;
        };
        let now = self.state.now();
        let is_overdue = |blocked: Option<Blocked>| {
            blocked.is_some_and(|blocked| blocked.since + hold_after <= now)
        };
        let mut has_changed = false;
        for owner in self.queue.contenders(pool).collect::<Vec<_>>() {
            let old = self.state.owner(owner).blocked;
            let new = self.first_blocked(owner).map(|work| match old {
                Some(old) if old.submit_seq == work.rank.submit_seq => old,
                _ => Blocked {
                    submit_seq: work.rank.submit_seq,
                    since: now,
                },
            });
            if new != old {
                self.set_blocked(owner, new);
                has_changed |= is_overdue(old) || is_overdue(new);
            }
            let overdue_at = new.map(|blocked| blocked.since + hold_after);
            self.outlook
                .add_event(overdue_at.filter(|&time| time > now));
        }
        has_changed
    }

    /// A job that has just been given a replica is not starving.
    pub(super) fn clear_blocked(&mut self, owner: OwnerId, job: SubmitSeq) {
        if self
            .state
            .owner(owner)
            .blocked
            .is_some_and(|blocked| blocked.submit_seq == job)
        {
            self.set_blocked(owner, None);
        }
    }

    pub(super) fn set_reservation(&mut self, id: PoolId, reservation: Option<Reservation>) {
        if reservation.is_none() && self.state.reservation(id).is_none() {
            return;
        }
        let pool = Pool {
            reservation: reservation.map(Arc::new),
            ..self.state.pool(id).clone()
        };
        self.state.apply(Effect::Pool(id, Some(Box::new(pool))));
        if let Some(preemptor) = &mut self.preemptor {
            preemptor.forget_failures();
        }
    }

    fn first_blocked(&self, owner: OwnerId) -> Option<QueuedWork> {
        self.queue
            .heads(owner, None)
            .find(|&work| !self.is_over_quota(work))
    }

    fn set_blocked(&mut self, id: OwnerId, blocked: Option<Blocked>) {
        let owner = Owner {
            blocked,
            ..self.state.owner(id).clone()
        };
        self.state.apply(Effect::Owner(id, Some(Box::new(owner))));
    }
}

fn renewal_time(reservation: &Reservation, hold_after: Seconds) -> Time {
    reservation.made_at + Seconds(hold_after.0.max(MIN_RESERVATION_AGE.0))
}
