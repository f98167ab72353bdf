//! EASY backfill (Lifka, 1995): a reservation keeps small jobs from starving a large one.
//!
//! Once an owner's work has been blocked for long enough, and its turn has come, its first job that
//! exits would help gets a *grant*. With that it reserves room on nodes, as one job in each pool may,
//! or part of a quota. Other work may use what is reserved only as backfill, by ending before it is
//! needed, or if it has precedence. The settings and the manual call a reservation a hold.

use super::Round;
use super::serve::Attempt;
use super::turns::Turns;
use crate::fair::{Claimant, Prices};
use crate::model::{OwnerId, PoolId, ReplicaIndex, Result, Seconds, Time};
use crate::queue::{QueuedWork, quota_reserved_against};

/// What came of seeking a reservation for one entry.
#[derive(PartialEq)]
pub(super) enum Sought {
    Placed,
    Reserved,
    /// Its turn has not come, or another job has what it would reserve.
    NotYet,
    /// No exits would make room for it.
    InVain,
}

impl Round<'_, '_> {
    /// Places a job that has been blocked for too long or, failing that, reserves for such jobs.
    /// Returns whether one was placed.
    pub(super) fn serve_longest_blocked(&mut self, pool: PoolId, prices: &Prices) -> Result<bool> {
        self.review_grants(pool);
        let Some(hold_after) = self.state.stored().config.fair_share.hold_after else {
            return Ok(false);
        };
        self.nodes_with_exits = None;
        let mut turns = Turns::default();
        loop {
            let (mut has_passed_over, mut is_turn_passed_on) = (false, false);
            let overdue: Vec<_> = self.timers(hold_after).overdue(pool).collect();
            for owner in overdue {
                let sought = match self.granted_work(owner) {
                    Some(work) => self.serve_granted(work, prices)?,
                    None => self.seek_grant(owner, hold_after, prices, &mut turns)?,
                };
                match sought {
                    Sought::Placed => return Ok(true),
                    Sought::Reserved => {}
                    Sought::NotYet => has_passed_over = true,
                    Sought::InVain => is_turn_passed_on |= has_passed_over,
                }
            }
            if !is_turn_passed_on {
                return Ok(false);
            }
        }
    }

    fn serve_granted(&mut self, work: QueuedWork, prices: &Prices) -> Result<Sought> {
        let sought = self.place_or_reserve(work, prices)?;
        if sought == Sought::InVain {
            let owner = work.owner;
            self.end_grant(owner);
            // Its owner's other work may have more use for one.
            self.needs_another_pass = true;
        }
        Ok(sought)
    }

    /// For the first of an owner's entries that a reservation would help.
    fn seek_grant(
        &mut self,
        owner: OwnerId,
        hold_after: Seconds,
        prices: &Prices,
        turns: &mut Turns,
    ) -> Result<Sought> {
        let now = self.state.now();
        let pool = self.state.owner(owner).pool;
        if self.policies[owner].limits.is_empty() && self.state.reservation(pool).is_some() {
            return Ok(Sought::NotYet);
        }
        let timed = self
            .state
            .owner(owner)
            .blocked
            .as_ref()
            .map(|blocked| blocked.submit_seq);
        let mut next_old_enough = None;
        let mut after = None;
        while let Some(work) = { self.queue.heads(owner, after).next() } {
            after = Some(work.rank);
            let old_enough_at = self.state.job(work.job).changed_at + hold_after;
            if Some(work.rank.submit_seq) != timed && now < old_enough_at {
                next_old_enough = Time::earliest(next_old_enough, Some(old_enough_at));
                continue;
            }
            let claimant = self.claimant_of(work, prices);
            if self.is_kept_from_quota(work, &claimant) {
                continue;
            }
            let sought = match self.has_turn(work, turns) {
                true => self.place_or_reserve(work, prices)?,
                false => Sought::NotYet,
            };
            if sought == Sought::NotYet {
                // Work that was passed over as too young may fare better.
                self.outlook.add_event(next_old_enough);
            }
            if sought != Sought::InVain {
                return Ok(sought);
            }
        }
        let retry_at = Time::earliest(next_old_enough, Some(now + renewal_interval(hold_after)));
        self.edit_timer(owner, |blocked| blocked.retry_at = retry_at);
        turns.forget();
        Ok(Sought::InVain)
    }

    fn place_or_reserve(&mut self, work: QueuedWork, prices: &Prices) -> Result<Sought> {
        let (owner, pool) = (work.owner, self.state.pool_of(work.job));
        let reservation = self.state.reservation(pool);
        let has_reservation = self.state.reservation_of(work.job).is_some();
        if self.is_over_quota(work) {
            if has_reservation {
                self.set_reservation(pool, None);
            }
            return Ok(self.reserve_quota(work));
        }
        if reservation.is_some() && !has_reservation {
            return Ok(Sought::NotYet);
        }
        let exempt_until = Some(self.exemption_for_waiting(owner));
        if self.attempt(&mut self.cursor_at(work, prices), prices, exempt_until)?
            != Attempt::Blocked
        {
            self.end_grant(owner);
            self.restart_timer(owner);
            self.sync_queue();
            return Ok(Sought::Placed);
        }
        self.sync_queue();
        self.reserve_on_nodes(work)
    }

    /// Work that starts out of the queue's order is safe from preemption for DRU until then: for as long
    /// as its owner has been blocked.
    pub(super) fn exemption_for_waiting(&self, owner: OwnerId) -> Time {
        let now = self.state.now();
        let blocked = self.state.owner(owner).blocked.as_ref();
        blocked.map_or(now, |blocked| now + (now - blocked.since))
    }

    /// For the replica with this index or, if it is a gang's, for all that wait.
    pub(super) fn may_use_reservation(&self, claimant: &Claimant, index: ReplicaIndex) -> bool {
        let state = &*self.state;
        let owner = state.owner(claimant.owner);
        if state.stored().reservations().next().is_none() {
            return false;
        }
        let job = state.job(claimant.job);
        let is_restart = if claimant.is_gang {
            state
                .job_status(claimant.job)
                .has_any(|counts| counts.interrupted)
        } else {
            let replica = claimant.job.group(claimant.rank.group).replica(index);
            state
                .replica_state(replica)
                .is_some_and(|replica| replica.is_interrupted)
        };
        // A restart may also use what another pool has reserved on a node that they share.
        let Some(reservation) = state.reservation(owner.pool) else {
            return is_restart;
        };
        // Its owner may put more urgent work first, but not ahead of other users whose turn it is.
        let holder = owner.grant().and_then(|grant| state.granted_job(grant));
        let is_more_urgent = holder.is_some_and(|holder| {
            reservation.is_for(holder)
                && job.spec.priority > holder.spec.priority
                && self.is_first_in_pool(claimant)
        });
        is_restart || is_more_urgent || reservation.admits(job, claimant.is_guaranteed, state.now())
    }

    pub(super) fn is_kept_from_quota(&self, work: QueuedWork, claimant: &Claimant) -> bool {
        let request = &self.queue.shapes[work.shape].request;
        quota_reserved_against(self.state, self.policies, claimant, request).is_some()
    }
}

/// How long after it was made a reservation is worked out again.
pub(super) fn renewal_interval(hold_after: Seconds) -> Seconds {
    const AT_LEAST: f64 = 60.0;
    Seconds(hold_after.0.max(AT_LEAST))
}
