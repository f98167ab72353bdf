//! When the next round is due: the first time at which one would do anything, with no new input.

use super::{Indexes, Outcome, Round, run};
use crate::fair::{Claimant, Dru, History, next_price_change};
use crate::model::{JobId, MAX_SECONDS, NodeId, NodeStatus, OwnerId, Progress, Result, Time};
use crate::queue::{has_replicas_to_reconcile, health_deadline};
use crate::state::State;

/// What a round notices along the way that bears on the next one.
#[derive(Default)]
pub(super) struct Outlook {
    next_event: Option<Time>,
    /// Of the claimants for which preemption found no room: the least DRU at flat prices, and their
    /// owner if they all have the same.
    blocked: Option<(Dru, Option<OwnerId>)>,
    /// The queue of some pool stopped at blocked work that other users may not overtake.
    pub has_stopped_queue: bool,
    /// A replacement or a system job waits, and has a hard spread.
    pub has_unqueued_hard_spread: bool,
    /// Some work would have a reservation if its turn had come.
    pub awaits_turn: bool,
    /// When a reservation is next sought for work to which it was of no use.
    pub next_retry: Option<Time>,
    /// How many allocations the last pass placed in order of DRU. No other claimant could evict those.
    pub placed_in_order: u64,
    /// It has left something that could be done now to the next round.
    pub has_put_off: bool,
}

impl Outlook {
    pub fn add_event(&mut self, time: Option<Time>) {
        self.next_event = Time::earliest(self.next_event, time);
    }

    pub fn add_blocked(&mut self, claimant: &Claimant) {
        let dru = Dru(claimant.flat_dru);
        let (least, only) = self.blocked.unwrap_or((dru, Some(claimant.owner)));
        self.blocked = Some((least.min(dru), only.filter(|&only| only == claimant.owner)));
    }
}

/// For the plan of the round that gave `outcome`. Where another round might act at once, one is run
/// and undone to find out.
pub fn exact_due(
    state: &mut State,
    indexes: &mut Indexes,
    outcome: &Outcome,
    progress: &mut Progress,
) -> Result<Option<Time>> {
    let due = |outcome: &Outcome| Time::earliest(outcome.next_event, outcome.next_review);
    if !outcome.may_have_more {
        return Ok(due(outcome));
    }
    state.with_rollback(|state| {
        let start = state.savepoint();
        let next = run(state, indexes, progress)?;
        Ok(if state.has_changed_since(start) {
            Some(state.now())
        } else {
            due(&next)
        })
    })
}

impl Round<'_, '_> {
    /// Notes a job's health deadlines, and when a replica that holds it up will be assumed healthy.
    pub(super) fn look_ahead(&mut self, job: JobId) {
        let state = &*self.state;
        for group in state.groups(job) {
            let status = state.group_status(group);
            self.outlook
                .add_event(health_deadline(state, group).map(|(time, _)| time));
            if state.job(job).group(group.group).update.is_none()
                && !has_replicas_to_reconcile(status)
            {
                continue;
            }
            self.outlook.add_event(state.next_assumed_healthy(group));
        }
    }

    pub(super) fn next_event(&self) -> Option<Time> {
        let retries = &self.state.aggregates().retries;
        let times = [
            self.outlook.next_event,
            retries.first().map(|&(time, _)| time),
            self.preemptor
                .as_ref()
                .and_then(|preemptor| preemptor.retry_at),
            self.next_drain_deadline(),
            self.next_time_limit(),
        ];
        // A debt of lost work may outlast the clock.
        times
            .into_iter()
            .flatten()
            .min()
            .filter(|time| time.0 <= MAX_SECONDS)
    }

    pub(super) fn next_review(&self, waiting: u64) -> Option<Time> {
        let stale_after = self.state.stored().config.stale_after;
        let oldest_reading = self.state.aggregates().oldest_reading();
        // A reading is still fresh at exactly that age.
        let stale_at = oldest_reading.map(|taken_at| Time((taken_at + stale_after).0.next_up()));
        if waiting == 0 {
            // Pending work may then have room elsewhere, and a move may gain or lose its room.
            let aggregates = self.state.aggregates();
            return stale_at.filter(|_| {
                !(aggregates.pending.is_empty() && aggregates.moves.under_way.is_empty())
            });
        }
        let times = [
            self.next_reservation_review(),
            self.next_end_of_a_domain(),
            stale_at,
            self.next_deciding_change_of_dru(),
        ];
        times.into_iter().flatten().min()
    }

    /// Collecting a down node may end a domain that holds a hard spread back. It is collected after
    /// the first call of an interval, so the round after that one is the first to gain.
    fn next_end_of_a_domain(&self) -> Option<Time> {
        if !(self.queue.shapes.has_hard_spreads() || self.outlook.has_unqueued_hard_spread) {
            return None;
        }
        let state = &*self.state;
        let retention = &state.stored().config.retention;
        // Whole seconds, or rounding could make the next multiple the present one.
        let interval = retention.interval?.0.ceil().max(1.0);
        let closed = state.aggregates().open_nodes.zeroes().map(NodeId::at);
        let down_since = closed
            .filter_map(|id| state.stored().nodes.get(id.index()))
            .filter(|node| node.status == NodeStatus::Down && !node.removed)
            .map(|node| node.status_since.unwrap_or(state.now()));
        let Time(expiry) = state.now().max(down_since.min()? + retention.node);
        Some(Time(((expiry / interval).floor() + 1.0) * interval)).filter(|it| it.0 <= MAX_SECONDS)
    }

    /// Prices and past use decide something only if they order a queue that has stopped, or spare a
    /// victim. Past use also decides whose turn it is for a reservation.
    fn next_deciding_change_of_dru(&self) -> Option<Time> {
        let state = &*self.state;
        let could_evict_at_other_prices = |(needed, only): (Dru, Option<OwnerId>)| {
            state
                .owner_ids()
                .filter(|&owner| Some(owner) != only)
                .any(|owner| {
                    let (policy, active) = (&self.policies[owner], state.active_total(owner));
                    !policy.protects_all(active) && Dru(policy.flat_dru(active)) > needed
                })
        };
        let do_prices_decide = self.outlook.has_stopped_queue
            || self
                .outlook
                .blocked
                .is_some_and(could_evict_at_other_prices);
        let prices = do_prices_decide
            .then(|| next_price_change(state, |resource| self.queue.shapes.asks_for(resource)));
        let history = History::of(state).filter(|_| do_prices_decide || self.outlook.awaits_turn);
        Time::earliest(
            prices.flatten(),
            history.and_then(|history| history.next_change(state)),
        )
    }

    /// A round evicts nothing that it placed, has a budget of victims, and tries each entry once.
    pub(super) fn may_have_more(&self, waiting: u64) -> bool {
        let may_preempt_more = self.preemptor.as_ref().is_some_and(|preemptor| {
            let has_new_victims =
                preemptor.has_raised_drus || self.placed_count() > self.outlook.placed_in_order;
            preemptor.has_evicted || (has_new_victims && waiting > 0)
        });
        let has_plan = self.placed_count() > 0 || !self.stopped.is_empty();
        has_plan && (may_preempt_more || self.outlook.has_put_off)
    }
}
