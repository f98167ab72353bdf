//! Bounds the work that a pool loses to preemption for DRU, to `max_lost_work` of its time.
//!
//! There are two token buckets. The large one pays for evictions that are [worthwhile](Worth), and the
//! small one for any. While a bucket is not empty it pays for all the evictions of one moment, however
//! large, and may go into debt. So a calm pool evicts at once, and a busy one only where that pays.

use super::loss::{Loss, LossMeter};
use super::victims::Victim;
use crate::fair::Claimant;
use crate::forecast::{ExpectedExit, expected_exit};
use crate::model::{Ask, PoolId, Seconds, Time, Totals};
use crate::state::{Allocation, Debts, LostWork, State};

/// The part of `max_lost_work` that goes to evictions which are not worthwhile.
const OTHER_PART: f64 = 0.02;
/// What each bucket holds, in the whole pool's time.
const WORTHWHILE_BURST: Seconds = Seconds(6.0 * 3600.0);
const OTHER_BURST: Seconds = Seconds(3600.0);
/// A claimant is taken to be spared a wait of this long, or of as long as it has waited if that is more.
const LEAST_SPARED: Seconds = Seconds(1800.0);

/// Where a victim's DRU is no more than this many times the claimant's, the two would only trade
/// places. That spares no wait in all, so it is worthwhile only once the claimant has waited this long.
const CLEARLY_MORE: f64 = 2.0;
const LONG_WAIT: Seconds = Seconds(86_400.0);
/// A victim that fills the pool may have to wait this long for its room again, and a smaller one in
/// proportion.
const LONGEST_REQUEUE: Seconds = Seconds(12.0 * 3600.0);

/// What evicting one allocation or a whole gang costs the budget: the work that it has done, and the
/// work that it could do in the time that it is likely to wait again.
pub(super) fn price_of<'a>(
    state: &State,
    members: impl Iterator<Item = &'a Allocation> + Clone,
) -> Loss {
    let first = members.clone().next().expect("a victim has an allocation");
    let pool = state.owner(first.owner).pool;
    let meter = LossMeter::new(state, pool);
    let mut request = Totals::default();
    for member in members.clone() {
        request.add_ask(&member.ask, 1);
    }
    let job = first
        .job()
        .map(|job| state.job(job))
        .filter(|job| job.spec.kind.finishes());
    let waited = job.map_or(0.0, |job| (first.started_at - job.changed_at).0);
    let most = LONGEST_REQUEUE.0 * request.dominant_share_of(&state.capacity(pool));
    let requeue = Seconds(waited.clamp(0.0, most));
    let done: Loss = members.map(|member| meter.of(member)).sum();
    done + meter.of_amounts(request.iter(), state.now() - requeue)
}

/// Whether the wait that an eviction spares is worth the work that it destroys.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Worth {
    Worthwhile,
    /// It may be at this time, when the claimant has waited for longer.
    NotBefore(Time),
}

impl Worth {
    /// It is, if the claimant would do as much work in the time spared as is `lost`. That time has no
    /// end if the victims have none, and is no longer than they are expected to run.
    pub fn of(
        state: &State,
        claimant: &Claimant,
        ask: &Ask,
        victims: &[&Victim],
        lost: Loss,
    ) -> Self {
        let exits = victims
            .iter()
            .map(|victim| expected_exit(state, state.allocation(victim.allocations[0])));
        let last_exit = exits.max().unwrap_or(ExpectedExit::Never);
        if last_exit == ExpectedExit::Never {
            return Self::Worthwhile;
        }
        // The wait counts in doublings, so that a plan can say when the answer may change.
        let job = state.job(claimant.job);
        let mut spared = LEAST_SPARED;
        while job.changed_at + Seconds(2.0 * spared.0) <= state.now() {
            spared.0 *= 2.0;
        }
        let next_doubling = job.changed_at + Seconds(2.0 * spared.0);
        let is_near_tie = |victim: &&Victim| victim.dru <= CLEARLY_MORE * claimant.dru;
        if spared < LONG_WAIT && victims.iter().any(is_near_tie) {
            return Self::NotBefore(next_doubling);
        }
        if let Some(time) = last_exit.time() {
            spared.0 = spared.0.min((time - state.now()).0);
        }
        let mut request = Totals::default();
        if claimant.is_gang {
            for group in job.current_groups() {
                request.add_ask(&job.compiled(group).demand.ask, job.minimum(group).into());
            }
        } else {
            request.add_ask(ask, 1);
        }
        let meter = LossMeter::new(state, state.pool_of(claimant.job));
        if lost <= meter.of_amounts(request.iter(), state.now() - spared) {
            Self::Worthwhile
        } else {
            Self::NotBefore(next_doubling)
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct LossBudget {
    record: LostWork,
    fraction: f64,
    now: Time,
}

impl LossBudget {
    /// `None` if there is no limit.
    pub fn of(state: &State, pool: PoolId) -> Option<Self> {
        let fraction = state.stored().config.preemption?.max_lost_work?;
        Some(Self {
            record: state.pool(pool).lost_work,
            fraction,
            now: state.now(),
        })
    }

    /// `None` if it can pay now, and otherwise the first time at which it might.
    pub fn can_pay_at(&self, worth: Worth) -> Option<Time> {
        let opens_at = |debts: Debts| {
            let other = self.other_opens_at(debts);
            other.min(match worth {
                Worth::Worthwhile => self.worthwhile_opens_at(debts),
                Worth::NotBefore(time) => self.worthwhile_opens_at(debts).max(time),
            })
        };
        (opens_at(self.at_start_of_moment()) > self.now).then(|| opens_at(self.record.after))
    }

    /// The record of the pool once it has lost this too.
    pub fn after(self, worthwhile: Loss, other: Loss) -> LostWork {
        let before = self.at_start_of_moment();
        let (worthwhile, other) = if self.worthwhile_opens_at(before) <= self.now {
            (worthwhile, other)
        } else {
            (Loss::default(), worthwhile + other)
        };
        let add = |debt: Time, loss: Loss, rate: f64| {
            debt.max(self.now) + Seconds(loss.pool_time().0 / rate)
        };
        let after = Debts {
            worthwhile: add(
                self.record.after.worthwhile,
                worthwhile,
                self.worthwhile_rate(),
            ),
            other: add(self.record.after.other, other, self.other_rate()),
        };
        LostWork {
            lost_at: self.now,
            before,
            after,
        }
    }

    fn at_start_of_moment(&self) -> Debts {
        if self.record.lost_at == self.now {
            self.record.before
        } else {
            self.record.after
        }
    }

    fn worthwhile_opens_at(&self, debts: Debts) -> Time {
        debts.worthwhile - Seconds(WORTHWHILE_BURST.0 / self.worthwhile_rate())
    }

    fn other_opens_at(&self, debts: Debts) -> Time {
        debts.other - Seconds(OTHER_BURST.0 / self.other_rate())
    }

    fn worthwhile_rate(&self) -> f64 {
        self.fraction - self.other_rate()
    }

    fn other_rate(&self) -> f64 {
        self.fraction * OTHER_PART
    }
}
