//! Keeps a stream of small jobs from starving a large one.
//!
//! Each user's first blocked job has a clock. The oldest that has run for long enough holds room,
//! which only backfill and work within its guarantee may take.

use std::sync::Arc;

use super::Round;
use super::serve::Step;
use crate::fair::Prices;
use crate::forecast::{Forecast, forecast};
use crate::model::{AccountId, PoolId, Result};
use crate::preempt::Claim;
use crate::queue::Head;
use crate::state::{Account, Blocked, Effect, Hold, Pool};

/// A hold is chosen again after `hold_after`, but no sooner than this.
const MIN_HOLD: f64 = 60.0;

impl Round<'_, '_> {
    /// Places the job with the oldest clock or, failing that, holds room for it.
    pub(super) fn serve_holder(&mut self, pool: PoolId, prices: &Prices) -> Result<()> {
        self.sync_queue();
        let (now, patience) = (self.state.now(), self.state.facts().config.fair_share.hold_after);
        let patience = patience.map_or(f64::INFINITY, |seconds| seconds.0);
        let overdue = self.queue.contenders(pool).filter_map(|account| {
            let clock = self
                .state
                .account(account)
                .blocked
                .filter(|clock| clock.since + patience <= now)?;
            Some((
                clock.since,
                self.first_blocked(account).filter(|head| head.rank.turn == clock.turn)?,
            ))
        });
        let mut overdue: Vec<_> = overdue.collect();
        overdue.sort_unstable_by_key(|(since, head)| (since.to_bits(), head.rank));
        for (since, head) in overdue {
            let (job, shield) = (self.state.job(head.job), Some(now + (now - since)));
            let (turn, version) = (job.turn, job.version);
            let kept = self.hold(pool).filter(|hold| {
                let is_sound =
                    hold.amounts.iter().all(|(node, _)| self.state.load(*node).takes_work);
                (hold.turn, hold.version) == (turn, version)
                    && is_sound
                    && now < hold.made_at + patience.max(MIN_HOLD)
            });
            let is_kept = kept.is_some();
            if !is_kept {
                self.set_hold(pool, None);
            }
            if self.attempt(&mut self.turn_of(head, prices), prices, shield)? != Step::Blocked {
                break;
            }
            if is_kept {
                return Ok(());
            }
            if let Some(Forecast { amounts, start }) =
                forecast(self.state, self.placer, head.job, head.rank.lane)
            {
                self.set_hold(pool, Some(Hold { turn, version, made_at: now, start, amounts }));
                return Ok(());
            }
        }
        self.set_hold(pool, None);
        Ok(())
    }

    pub(super) fn may_take_held(&self, claim: &Claim) -> bool {
        self.hold(self.state.account(claim.account).pool).is_some_and(|hold| {
            hold.admits(self.state.job(claim.job), claim.is_guaranteed, self.state.now())
        })
    }

    /// Starts the clock of each job that has become its owner's first blocked one.
    pub(super) fn wind_clocks(&mut self, pool: PoolId) {
        let Some(patience) = self.state.facts().config.fair_share.hold_after else { return };
        let now = self.state.now();
        for account in self.queue.contenders(pool).collect::<Vec<_>>() {
            let old = self.state.account(account).blocked;
            let new = self.first_blocked(account).map(|head| {
                old.filter(|clock| clock.turn == head.rank.turn)
                    .unwrap_or(Blocked { turn: head.rank.turn, since: now })
            });
            if new != old {
                self.set_clock(account, new);
            }
            if let Some(due) = new.map(|clock| clock.since + patience.0).filter(|&due| due > now) {
                self.wake_at(due);
            }
        }
    }

    /// A job that has just been given a copy is not starving.
    pub(super) fn stop_clock(&mut self, account: AccountId, turn: u64) {
        if self.state.account(account).blocked.is_some_and(|clock| clock.turn == turn) {
            self.set_clock(account, None);
        }
    }

    pub(super) fn set_hold(&mut self, id: PoolId, hold: Option<Hold>) {
        if hold.is_some() || self.hold(id).is_some() {
            let pool =
                Pool { hold: hold.map(Arc::new), ..self.state.facts().pools[id.index()].clone() };
            self.state.apply(Effect::Pool(id, Some(Box::new(pool))));
            self.preemptor.iter_mut().for_each(|preemptor| preemptor.forget_failures());
        }
    }

    pub(super) fn hold(&self, pool: PoolId) -> Option<&Hold> {
        self.state.facts().pools[pool.index()].hold.as_deref()
    }

    fn first_blocked(&self, account: AccountId) -> Option<Head> {
        self.queue.heads(account, None).find(|&head| !self.is_over_quota(head))
    }

    fn set_clock(&mut self, id: AccountId, blocked: Option<Blocked>) {
        let account = Account { blocked, ..self.state.account(id).clone() };
        self.state.apply(Effect::Account(id, Some(Box::new(account))));
    }
}
