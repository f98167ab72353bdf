//! The owners' timers, by what they next call for, so that no round has to walk through them.

use std::collections::BTreeSet;

use super::turns::out_of_turn_times;
use crate::containers::Cursor;
use crate::fair::WaitingWork;
use crate::model::{OwnerId, PoolId, Seconds, SubmitSeq, Time};
use crate::queue::Queue;
use crate::state::{Blocked, State};

/// An owner's timer, if it is still running: its job waits, or another has the grant.
pub(super) fn running_timer<'a>(
    state: &'a State,
    queue: &Queue,
    owner: OwnerId,
) -> Option<&'a Blocked> {
    let blocked = state.owner(owner).blocked.as_deref()?;
    let waits = match blocked.job {
        Some(id) => {
            state
                .live_job(id, blocked.submit_seq)
                .is_some_and(|job| job.owner == owner)
                && queue.placeable_entries(id).next().is_some()
        }
        None => queue
            .heads(owner, None)
            .any(|work| work.rank.submit_seq == blocked.submit_seq),
    };
    (waits || blocked.grant.is_some()).then_some(blocked)
}

/// Only the owners that have a head are in it.
#[derive(Default)]
pub(super) struct TimerIndex {
    by_owner: Vec<Option<Listed>>,
    untimed: BTreeSet<(PoolId, OwnerId)>,
    overdue: BTreeSet<(PoolId, Seniority, OwnerId)>,
    events: BTreeSet<(Time, OwnerId)>,
    retries: BTreeSet<(Time, OwnerId)>,
    as_of: Time,
    queue_cursor: Cursor,
    owners_cursor: Cursor,
}

/// Those with a grant come first, and then the longest blocked.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Seniority {
    lacks_grant: bool,
    since: Time,
    submit_seq: SubmitSeq,
}

/// How one owner is listed. That holds until it changes, or one of these times comes.
#[derive(Clone, Copy, Default, PartialEq)]
struct Listed {
    pool: PoolId,
    is_timed: bool,
    /// If it has a grant or may seek one.
    overdue: Option<Seniority>,
    event: Option<Time>,
    retry: Option<Time>,
}

impl Listed {
    fn of(state: &State, queue: &Queue, owner: OwnerId, hold_after: Seconds) -> Option<Self> {
        let pool = state.stored().owners.get(owner.index())?.pool;
        queue.heads(owner, None).next()?;
        let Some(blocked) = running_timer(state, queue, owner) else {
            return Some(Self {
                pool,
                ..Self::default()
            });
        };
        let is_to_come = |time: &Time| *time > state.now();
        let overdue_at = blocked.since + hold_after;
        let retry = blocked.retry_at.filter(is_to_come);
        let event = match &blocked.grant {
            Some(grant) => Some(grant.lapses_at),
            None if is_to_come(&overdue_at) => Some(overdue_at),
            None if retry.is_some() => None,
            None => out_of_turn_times(state, blocked)
                .into_iter()
                .find(is_to_come),
        };
        let may_seek = !is_to_come(&overdue_at) && retry.is_none();
        Some(Self {
            pool,
            is_timed: true,
            overdue: (blocked.grant.is_some() || may_seek).then_some(Seniority {
                lacks_grant: blocked.grant.is_none(),
                since: blocked.since,
                submit_seq: blocked.submit_seq,
            }),
            event: event.filter(is_to_come),
            retry,
        })
    }
}

impl TimerIndex {
    /// The queue must be up to date.
    pub fn catch_up(&mut self, state: &State, queue: &Queue, hold_after: Seconds) -> &Self {
        let requeued = queue.changed_owners().follow(&mut self.queue_cursor);
        let edited = state
            .aggregates()
            .edited_owners
            .follow(&mut self.owners_cursor);
        // Time goes back when a trial is undone.
        match requeued.zip(edited).filter(|_| self.as_of <= state.now()) {
            Some((requeued, edited)) => {
                for &owner in requeued.iter().chain(edited) {
                    self.list(owner, Listed::of(state, queue, owner, hold_after));
                }
            }
            None => {
                *self = Self {
                    queue_cursor: self.queue_cursor,
                    owners_cursor: self.owners_cursor,
                    ..Self::default()
                };
                for owner in state.pool_ids().flat_map(|pool| queue.contenders(pool)) {
                    self.list(owner, Listed::of(state, queue, owner, hold_after));
                }
            }
        }
        self.as_of = state.now();
        while let Some(&(time, owner)) = self
            .events
            .first()
            .into_iter()
            .chain(self.retries.first())
            .min()
            && time <= state.now()
        {
            self.list(owner, Listed::of(state, queue, owner, hold_after));
        }
        self
    }

    /// Those that have blocked work, and no timer running.
    pub fn untimed(&self, pool: PoolId) -> impl Iterator<Item = OwnerId> {
        let range = (pool, OwnerId::MIN)..=(pool, OwnerId::MAX);
        self.untimed.range(range).map(|&(_, owner)| owner)
    }

    /// Those that have a grant or may seek one, the longest blocked first.
    pub fn overdue(&self, pool: PoolId) -> impl Iterator<Item = OwnerId> {
        let first = Seniority {
            lacks_grant: false,
            since: Time(f64::MIN),
            submit_seq: SubmitSeq::MIN,
        };
        let from = self.overdue.range((pool, first, OwnerId::MIN)..);
        from.take_while(move |&&(other, ..)| other == pool)
            .map(|&(.., owner)| owner)
    }

    /// When a timer or a grant next calls for a round.
    pub fn next_event(&self) -> Option<Time> {
        self.events.first().map(|&(time, _)| time)
    }

    /// When a reservation is next sought for work to which it was of no use.
    pub fn next_retry(&self) -> Option<Time> {
        self.retries.first().map(|&(time, _)| time)
    }

    fn list(&mut self, owner: OwnerId, new: Option<Listed>) {
        if self.by_owner.len() <= owner.index() {
            self.by_owner.resize(owner.index() + 1, None);
        }
        let old = std::mem::replace(&mut self.by_owner[owner.index()], new);
        if old == new {
            return;
        }
        let listings = [old, new];
        move_key(&mut self.untimed, listings, |it| {
            (!it.is_timed).then_some((it.pool, owner))
        });
        move_key(&mut self.overdue, listings, |it| {
            Some((it.pool, it.overdue?, owner))
        });
        move_key(&mut self.events, listings, |it| Some((it.event?, owner)));
        move_key(&mut self.retries, listings, |it| Some((it.retry?, owner)));
    }
}

fn move_key<K: Ord>(
    set: &mut BTreeSet<K>,
    [old, new]: [Option<Listed>; 2],
    key_of: impl Fn(Listed) -> Option<K>,
) {
    if let Some(key) = old.and_then(&key_of) {
        set.remove(&key);
    }
    set.extend(new.and_then(key_of));
}
