//! Whose turn it is for a reservation.
//!
//! A reservation is a cure for being passed over for size, and not a way around fair share. So after
//! `hold_after` it goes only to the work that is first in its pool, and only while the pool can afford
//! to keep room idle. Any other work gets one after `hold_out_of_turn_after`.

use super::Round;
use crate::fair::{Claimant, Prices};
use crate::model::{OwnerId, PoolId, Seconds, Time, Totals};
use crate::queue::{QueueOrder, QueuedWork};
use crate::state::{Blocked, Reservation, State};

/// Reservations that are given in turn pause once all reservations have kept this much of the pool's
/// time, beyond this fraction of it.
const RESERVED_BURST: Seconds = Seconds(4.0 * 3600.0);
const RESERVED_FRACTION: f64 = 0.05;
/// The longest such pause.
const MAX_PAUSE: Seconds = Seconds(5.0 * 86_400.0);
/// Work that is behind mostly because of its owner's running work will have a better turn when that
/// ends. If that has an expected end, it waits up to this many times as long for a reservation.
const TIMES_LONGER_BEHIND_OWN_WORK: f64 = 4.0;

/// An owner's first waiting entry.
pub(super) struct First {
    pub work: QueuedWork,
    order: QueueOrder,
    pub owner: OwnerId,
    pub is_over_quota: bool,
}

/// Those of one pool's owners, in the order of the queue. Made when first needed.
#[derive(Default)]
pub(super) struct Turns(Option<Vec<First>>);

impl Turns {
    pub fn forget(&mut self) {
        self.0 = None;
    }
}

/// The times from which a timer may lead to a reservation out of turn: for some work, and for all.
pub(super) fn out_of_turn_times(state: &State, blocked: &Blocked) -> [Time; 2] {
    let wait = state.stored().config.fair_share.hold_out_of_turn_after;
    [1.0, TIMES_LONGER_BEHIND_OWN_WORK].map(|times| blocked.since + Seconds(times * wait.0))
}

/// The pool's `reservations_repaid_at` once this reservation has ended now.
pub(super) fn repaid_at_after(state: &State, pool: PoolId, reservation: &Reservation) -> Time {
    let mut reserved = Totals::default();
    for (_, amounts) in &reservation.amounts {
        reserved.add_all(amounts, 1);
    }
    let share = reserved.dominant_share_of(&state.capacity(pool));
    let kept = share * (state.now() - reservation.made_at).0;
    let repaid_at = state
        .pool(pool)
        .reservations_repaid_at
        .max(reservation.made_at)
        + Seconds(kept / RESERVED_FRACTION);
    repaid_at.min(state.now() + Seconds(RESERVED_BURST.0 / RESERVED_FRACTION) + MAX_PAUSE)
}

impl Round<'_, '_> {
    /// For an entry of an overdue owner. Under a quota, its rivals are those that share the quota.
    pub(super) fn has_turn(&mut self, work: QueuedWork, turns: &mut Turns) -> bool {
        let state = &*self.state;
        let (owner, pool) = (state.job(work.job).owner, state.pool_of(work.job));
        let blocked = state
            .owner(owner)
            .blocked
            .as_deref()
            .expect("it is overdue");
        let [is_late, is_very_late] =
            out_of_turn_times(state, blocked).map(|time| time <= state.now());
        let request = &self.queue.shapes[work.shape].request;
        let widest_limit = self.policies[owner]
            .exceeded_limits(state, owner, request)
            .last();
        if is_very_late || widest_limit.is_some_and(|limit| limit.account.is_none()) {
            return true;
        }
        let paused_until =
            state.pool(pool).reservations_repaid_at - Seconds(RESERVED_BURST.0 / RESERVED_FRACTION);
        if widest_limit.is_none() && !is_late && state.now() < paused_until {
            self.outlook.add_event(Some(paused_until));
            return false;
        }
        let is_rival = |other: &&First| {
            other.owner != owner
                && widest_limit.map_or(!other.is_over_quota, |limit| {
                    limit.covers(state, owner, other.owner)
                })
        };
        let order = QueueOrder::of(&self.claimant_without_prices(work));
        let firsts = turns.0.get_or_insert_with(|| self.firsts_in(pool));
        let mut ahead = firsts.iter().take_while(|other| other.order < order);
        let has_turn = ahead.find(is_rival).is_none()
            || (is_late && !self.is_behind_own_work(owner, &request.amounts));
        self.outlook.awaits_turn |= !has_turn;
        has_turn
    }

    /// Whether more of an owner's DRU would be from work that has an expected end, than from the rest
    /// and this request.
    fn is_behind_own_work(&self, owner: OwnerId, request: &Totals) -> bool {
        let usage = &self.state.aggregates().owners[owner.index()];
        let mut rest = usage.active.amounts.clone();
        rest.add_all(&usage.with_expected_end, -1);
        rest.add_all(request, 1);
        let policy = &self.policies[owner];
        policy.flat_dru(&usage.with_expected_end) > policy.flat_dru(&rest)
    }

    /// Whether no other owner has work ahead of a claimant that room would let start.
    pub(super) fn is_first_in_pool(&self, claimant: &Claimant) -> bool {
        let pool = self.state.owner(claimant.owner).pool;
        let order = QueueOrder::flat(claimant);
        let others = self
            .queue
            .contenders(pool)
            .filter(|&other| other != claimant.owner);
        let mut firsts = others.filter_map(|other| {
            self.queue
                .heads(other, None)
                .find(|&work| !self.is_over_quota(work))
        });
        firsts.all(|work| order < QueueOrder::flat(&self.claimant_without_prices(work)))
    }

    /// Leaves out the owners to whom a reservation was of no use.
    pub(super) fn firsts_in(&self, pool: PoolId) -> Vec<First> {
        let is_hopeless = |owner| {
            self.timer(owner)
                .is_some_and(|blocked| blocked.retry_at.is_some())
        };
        let first_of = |owner| {
            let work = self.queue.heads(owner, None).next()?;
            Some(First {
                work,
                order: QueueOrder::of(&self.claimant_without_prices(work)),
                owner,
                is_over_quota: !self.policies[owner].limits.is_empty() && self.is_over_quota(work),
            })
        };
        let hopeful = self
            .queue
            .contenders(pool)
            .filter(|&owner| !is_hopeless(owner));
        let mut firsts: Vec<_> = hopeful.filter_map(first_of).collect();
        firsts.sort_unstable_by_key(|first| first.order);
        firsts
    }

    /// Prices move by the minute, and a turn should not come and go with them.
    fn claimant_without_prices(&self, work: QueuedWork) -> Claimant {
        self.claimant_of(work, &Prices::FLAT)
    }
}
