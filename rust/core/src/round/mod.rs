//! One scheduling round.
//!
//! 1. Whatever was waiting for this time happens: back-offs end, and drains, updates and batch work
//!    meet their deadlines.
//! 2. Jobs stop what they no longer want. System jobs fill their nodes, and then the other jobs
//!    replace what must move. Pending work that has waited too long starts elsewhere if it can.
//! 3. Each pool's queue is served in fair order.
//! 4. Groups whose missing replicas have now been tried go on with their replacements, and updates
//!    are promoted, finished or failed. Moves start. If that may have unblocked anything, 2 to 4 run again.
//! 5. Victims that fit after all are reprieved, and the jobs' records are brought up to date.

mod arrangement;
mod backfill;
mod blocked_nodes;
mod deployment;
mod domains;
mod drain;
mod due;
mod gang;
mod large_jobs;
mod migrate;
mod moves;
mod overdue_starts;
mod pass;
mod peers;
mod placement;
mod replace;
mod reprieve;
mod reservations;
mod rollout;
mod scale_down;
mod serve;
mod surge;
mod system;
mod time_limits;
mod timer_index;
mod timers;
mod turns;
mod whole_job;

use std::sync::Arc;

pub use due::exact_due;
pub use whole_job::{nodes_for_whole_job, replicas_to_start};

use fixedbitset::FixedBitSet;

use crate::fair::OwnerPolicies;
use crate::model::{AllocationId, JobId, Progress, Result, Time};
use crate::place::Placer;
use crate::preemption::{Budget, FreeAfterExits, Preemptor};
use crate::queue::{
    Missing, Pace, Queue, has_replicas_to_reconcile, has_waiting, has_yet_to_run, is_rolled_out,
    waiting_on_nodes,
};
use crate::rules::has_hard_spreads;
use crate::search::Tuning;
use crate::state::{AllocationReason, DeploymentStatus, Phase, Savepoint, State};
use blocked_nodes::BlockedNodes;
use due::Outlook;
use timer_index::TimerIndex;

/// Each pass after the first follows a change that the one before made. A longer chain of those is
/// left to the next round, which is then due at once.
const MAX_PASSES: usize = 16;

/// Everything that is derived from the state and lasts from round to round.
pub struct Indexes {
    pub placer: Placer,
    pub policies: OwnerPolicies,
    pub queue: Queue,
    free_after_exits: FreeAfterExits,
    blocked_nodes: BlockedNodes,
    timers: TimerIndex,
}

impl Indexes {
    pub fn new(tuning: Tuning) -> Self {
        Self {
            placer: Placer::new(tuning),
            policies: OwnerPolicies::default(),
            queue: Queue::default(),
            free_after_exits: FreeAfterExits::default(),
            blocked_nodes: BlockedNodes::default(),
            timers: TimerIndex::default(),
        }
    }

    /// Brings the policies and the queue up to date. The others catch up when they are used.
    ///
    /// Returns whether the accounts or past use have changed any owner's weight or guarantee.
    pub fn sync(&mut self, state: &mut State) -> bool {
        state.ensure_fair_share_index_if_shared();
        self.policies.refresh(state);
        self.queue
            .sync(state, &mut self.placer.eligibility, &self.policies);
        self.queue.attention.catch_up(state);
        self.policies.divide(state, &self.queue)
    }
}

pub struct Outcome {
    pub placed: Vec<AllocationId>,
    pub stopped: Vec<AllocationId>,
    pub waiting: u64,
    /// When a back-off, a deadline or an exemption ends, or blocked work becomes due for a reservation.
    pub next_event: Option<Time>,
    /// When what waits should be tried again because prices, charges or a reservation will change.
    next_review: Option<Time>,
    /// Another round might have something to do at once.
    may_have_more: bool,
}

struct Round<'a, 'p> {
    state: &'a mut State,
    placer: &'a mut Placer,
    policies: &'a OwnerPolicies,
    queue: &'a mut Queue,
    progress: &'a mut Progress<'p>,
    preemptor: Option<Preemptor<'a>>,
    first_new: AllocationId,
    /// May include stops that were undone.
    stopped: Vec<AllocationId>,
    /// Waiting replicas that the queue does not know: replacements, and those of system jobs.
    unqueued: u64,
    blocked_nodes: &'a mut BlockedNodes,
    timers: &'a mut TimerIndex,
    /// How many allocations had been placed when this pass first failed to arrange a gang.
    blocked_gang_at: Option<u64>,
    /// Something has changed that may unblock what this pass has already tried.
    needs_another_pass: bool,
    /// A reservation has ended or changed since the queue was last offered what is free.
    has_released: bool,
    /// Found once a forecast has failed, as more may follow. It holds while [`Self::changes`] are these.
    nodes_with_exits: Option<((u64, usize), FixedBitSet)>,
    outlook: Outlook,
}

/// A moment in a round that can be returned to, if nothing has been preempted since.
#[derive(Clone, Copy)]
struct Checkpoint {
    state: Savepoint,
    stopped: usize,
}

pub fn run(state: &mut State, indexes: &mut Indexes, progress: &mut Progress) -> Result<Outcome> {
    indexes.sync(state);
    let mut attempts_left = MAX_PASSES;
    loop {
        let mut outcome = run_under_fixed_weights(state, indexes, progress)?;
        // The round may have changed what is in demand: by stopping work for good, or ending an update.
        let has_new_weights = indexes.sync(state) && outcome.waiting > 0;
        let is_empty = outcome.placed.is_empty() && outcome.stopped.is_empty();
        attempts_left -= 1;
        // An empty plan must not ask for another round at once.
        if !(has_new_weights && is_empty) || attempts_left == 0 {
            outcome.may_have_more |= has_new_weights;
            return Ok(outcome);
        }
    }
}

fn run_under_fixed_weights(
    state: &mut State,
    indexes: &mut Indexes,
    progress: &mut Progress,
) -> Result<Outcome> {
    let mut round = Round::new(state, indexes, progress);
    let result = round.run_steps();
    round.placer.reset_group_placers();
    result?;
    Ok(round.into_outcome())
}

impl<'a, 'p> Round<'a, 'p> {
    fn new(state: &'a mut State, indexes: &'a mut Indexes, progress: &'a mut Progress<'p>) -> Self {
        let Indexes {
            placer,
            policies,
            queue,
            free_after_exits,
            blocked_nodes,
            timers,
        } = indexes;
        placer.reset_group_placers();
        Round {
            policies,
            preemptor: Preemptor::new(state, free_after_exits),
            first_new: state.next_allocation_id(),
            state,
            placer,
            queue,
            progress,
            stopped: Vec::new(),
            unqueued: 0,
            blocked_nodes,
            timers,
            blocked_gang_at: None,
            needs_another_pass: true,
            has_released: false,
            nodes_with_exits: None,
            outlook: Outlook::default(),
        }
    }

    fn run_steps(&mut self) -> Result<()> {
        self.end_back_offs();
        self.state.assume_healthy();
        self.stop_requested_rows();
        self.enforce_time_limits();
        self.enforce_drain_deadlines();
        self.enforce_health_deadlines()?;
        // A revert may have brought back an `on_drain` that does not outlast them.
        self.enforce_drain_deadlines();
        for _ in 0..MAX_PASSES {
            if std::mem::take(&mut self.needs_another_pass) {
                self.run_one_pass()?;
            }
        }
        self.outlook.has_put_off |= self.needs_another_pass;
        self.reprieve_victims();
        if let Some(preemptor) = &self.preemptor {
            preemptor.charge_pools(self.state);
        }
        self.update_records();
        self.look_ahead_to_overdue_starts()?;
        self.look_ahead_to_timers();
        self.look_ahead_to_moves();
        self.look_ahead_to_evictions();
        self.look_ahead_to_budgets();
        self.sync_queue();
        Ok(())
    }

    fn run_one_pass(&mut self) -> Result<()> {
        let at_start = self.changes();
        // It may have claimants that the earlier passes had not.
        self.outlook.placed_in_order = 0;
        let jobs = self.jobs_needing_attention();
        for &job in &jobs {
            self.stop_unwanted(job);
        }
        self.evict_from_draining_nodes();
        self.drain_system_jobs();
        self.review_moves()?;
        let (system_jobs, mut others): (Vec<_>, Vec<_>) = jobs
            .iter()
            .partition(|&&job| self.state.job(job).spec.kind.is_per_node());
        self.blocked_nodes.begin_pass();
        let stopped_before = self.stopped.len();
        for job in system_jobs {
            self.reconcile_system_job(job)?;
        }
        others.retain(|&job| {
            let mut groups = self.state.job_status(job).groups.iter();
            self.state.job(job).stable.is_some() || groups.any(has_replicas_to_reconcile)
        });
        self.roll_out_all(&others, Missing::Untried)?;
        others.retain(|&job| {
            let mut groups = self.state.groups(job);
            groups.any(|group| Pace::new(self.state, group, Missing::Untried).missing() > 0)
        });

        self.start_overdue_elsewhere()?;

        for &job in &jobs {
            self.fix_queued_version(job);
        }
        self.serve_claims()?;
        let mut pools: Vec<_> = self.state.pool_ids().collect();
        pools.sort_by_key(|&pool| &self.state.pool(pool).name);
        for pool in pools {
            let reservation = self.state.pool(pool).reservation.clone();
            let placed = self.placed_count();
            self.serve(pool)?;
            // One that has been used and made again may look the same.
            let was_used = reservation.is_some() && placed < self.placed_count();
            self.needs_another_pass |= was_used && self.state.stored().pools.len() > 1;
            if reservation != self.state.pool(pool).reservation {
                // Replacements, and the pools that share its nodes, may have been tried under the old one.
                self.needs_another_pass |= (reservation.is_some() && !jobs.is_empty())
                    || self.state.stored().pools.len() > 1
                    || self.blocked_gang_at.is_some();
            }
        }

        self.needs_another_pass |= self.roll_out_all(&others, Missing::Unplaceable)?;
        self.needs_another_pass |= self.may_have_freed_quota(stopped_before);
        let placed = self.placed_count();
        self.needs_another_pass |= self
            .blocked_gang_at
            .take()
            .is_some_and(|then| then < placed);
        for job in jobs {
            // Its rules and its count may change, for its peers and their budgets.
            let former = self
                .is_in_selections(job)
                .then(|| self.state.job(job).clone());
            self.advance_update(job)?;
            self.needs_another_pass |=
                former.is_some_and(|former| !Arc::ptr_eq(&former, self.state.job(job)));
        }
        let has_evictions_left = !self.state.aggregates().drains.to_evict.is_empty();
        self.needs_another_pass |= has_evictions_left && self.placed_count() > at_start.0;
        self.needs_another_pass |= self.may_have_woken_peers(at_start);
        self.start_moves()
    }

    fn end_back_offs(&mut self) {
        while let Some(&(retry_at, replica)) = self.state.aggregates().retries.first()
            && retry_at <= self.state.now()
        {
            self.state
                .edit_replica(replica, |replica| replica.phase = Phase::Schedulable);
            self.state.open_evaluation(replica.job);
        }
    }

    fn sync_queue(&mut self) {
        self.queue
            .sync(self.state, &mut self.placer.eligibility, self.policies);
    }

    fn jobs_needing_attention(&mut self) -> Vec<JobId> {
        self.sync_queue();
        self.queue.attention.catch_up(self.state);
        self.queue.attention.jobs().collect()
    }

    fn update_records(&mut self) {
        for (position, job) in self.jobs_needing_attention().into_iter().enumerate() {
            // If the queue fell far behind it would be rebuilt, and forget what is blocked.
            if position % 1024 == 1023 {
                self.sync_queue();
            }
            let unqueued = self.count_unqueued(job);
            self.unqueued += unqueued;
            self.outlook.has_unqueued_hard_spread |= unqueued > 0
                && (self.state.groups(job)).any(|it| has_hard_spreads(self.state, it.current()));
            if unqueued > 0 || has_yet_to_run(self.state, job) || has_waiting(self.state, job) {
                self.state.open_evaluation(job);
            } else {
                self.state.close_evaluation(job);
            }
            if is_rolled_out(self.state, job) {
                self.state.end_deployment(job, DeploymentStatus::Successful);
            }
            self.look_ahead(job);
        }
    }

    /// Also records which of the job's groups have an update that is blocked.
    fn count_unqueued(&mut self, id: JobId) -> u64 {
        let state = &*self.state;
        let mut unqueued = 0;
        let mut blocked = Vec::new();
        for group in state.groups(id) {
            unqueued += u64::from(waiting_on_nodes(state, &mut self.placer.eligibility, group));
            let status = state.group_status(group);
            if !has_replicas_to_reconcile(status) && !state.job(id).falls_back(group.group) {
                continue;
            }
            let pace = Pace::new(state, group, Missing::Unplaceable);
            let due = pace.due();
            unqueued += u64::from(due);
            blocked.extend((due > 0 && pace.is_updating()).then_some(group.group));
        }
        if blocked != state.rollout(id).blocked {
            self.state
                .edit_rollout(id, |rollout| rollout.blocked = blocked);
        }
        unqueued
    }

    fn stop(&mut self, id: AllocationId, reason: AllocationReason) {
        self.before_change(self.state.allocation(id).owner);
        self.state.stop(id, reason);
        self.stopped.push(id);
        if let Some(preemptor) = &mut self.preemptor {
            preemptor.forget_prospects();
        }
    }

    fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            state: self.state.savepoint(),
            stopped: self.stopped.len(),
        }
    }

    fn roll_back(&mut self, to: Checkpoint) {
        self.state.roll_back(to.state);
        if to.stopped < self.stopped.len()
            && let Some(preemptor) = &mut self.preemptor
        {
            preemptor.forget_prospects();
        }
        self.stopped.truncate(to.stopped);
    }

    /// A moment that can be returned to even if something is preempted.
    fn checkpoint_with_victims(&self) -> (Checkpoint, Option<Budget>) {
        (
            self.checkpoint(),
            self.preemptor.as_ref().map(Preemptor::budget),
        )
    }

    fn roll_back_with_victims(&mut self, (to, budget): (Checkpoint, Option<Budget>)) {
        self.roll_back(to);
        if let Some((preemptor, budget)) = self.preemptor.as_mut().zip(budget) {
            preemptor.roll_back(budget);
        }
    }

    /// Those from `first` on.
    fn placed_since(&self, first: AllocationId) -> impl Iterator<Item = AllocationId> + use<> {
        (first.0..self.state.next_allocation_id().0).map(AllocationId)
    }

    fn placed_count(&self) -> u64 {
        self.state.next_allocation_id().0 - self.first_new.0
    }

    fn check_interrupt(&mut self) -> Result<()> {
        self.progress.check_interrupt(self.placed_count())
    }

    fn into_outcome(mut self) -> Outcome {
        self.stopped
            .retain(|&id| !self.state.allocation(id).status.is_active());
        self.stopped.sort_unstable();
        self.stopped.dedup();
        let waiting = self.queue.waiting + self.unqueued;
        Outcome {
            placed: self.placed_since(self.first_new).collect(),
            waiting,
            next_event: self.next_event(),
            next_review: self.next_review(waiting),
            may_have_more: self.may_have_more(waiting),
            stopped: self.stopped,
        }
    }
}
