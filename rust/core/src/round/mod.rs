//! One scheduling round.
//!
//! 1. Replicas whose back-off is over become schedulable, and overdue drains stop what is left.
//! 2. Jobs that need attention stop what they no longer want, and replace what must move.
//! 3. System jobs fill their nodes.
//! 4. Each pool's queue is served in fair order, and victims that fit after all are reprieved.
//! 5. Evaluations and deployments are brought up to date.

mod backfill;
mod drain;
mod gang;
mod placement;
mod replace;
mod reprieve;
mod serve;
mod system;

use crate::fair::AccountPolicies;
use crate::model::{AllocationId, JobId, Progress, Result, Time};
use crate::place::Placer;
use crate::preemption::{FreeAfterExits, Preemptor};
use crate::queue::{Queue, has_waiting, has_yet_to_run, is_rolled_out};
use crate::search::Tuning;
use crate::state::{AllocationReason, DeploymentStatus, Phase, State};

/// Everything that is derived from the state and lasts from round to round.
pub struct Indexes {
    pub placer: Placer,
    pub policies: AccountPolicies,
    pub queue: Queue,
    free_after_exits: FreeAfterExits,
}

impl Indexes {
    pub fn new(tuning: Tuning) -> Self {
        Self {
            placer: Placer::new(tuning),
            policies: AccountPolicies::default(),
            queue: Queue::default(),
            free_after_exits: FreeAfterExits::default(),
        }
    }

    /// Brings the policies and the queue up to date. The others catch up when they are used.
    pub fn sync(&mut self, state: &State) {
        self.policies.refresh(state);
        self.queue
            .sync(state, &mut self.placer.eligibility, &self.policies);
    }
}

pub struct Outcome {
    pub placed: Vec<AllocationId>,
    pub stopped: Vec<AllocationId>,
    pub waiting: u64,
    /// When a round would have something to do even if nothing else happened.
    pub due: Option<Time>,
}

struct Round<'a, 'p> {
    state: &'a mut State,
    placer: &'a mut Placer,
    policies: &'a AccountPolicies,
    queue: &'a mut Queue,
    progress: &'a mut Progress<'p>,
    preemptor: Option<Preemptor<'a>>,
    first_new: AllocationId,
    /// May include stops that were undone.
    stopped: Vec<AllocationId>,
    /// Waiting replicas that the queue does not know: replacements, and those of system jobs.
    unqueued: Vec<(JobId, u32)>,
    due: Option<Time>,
}

pub fn run(state: &mut State, indexes: &mut Indexes, progress: &mut Progress) -> Result<Outcome> {
    let Indexes {
        placer,
        policies,
        queue,
        free_after_exits,
    } = indexes;
    state.ensure_fair_share_index_if_shared();
    placer.reset_group_placers();
    let mut round = Round {
        policies: policies.refresh(state),
        preemptor: Preemptor::new(state, free_after_exits),
        first_new: state.next_allocation_id(),
        state,
        placer,
        queue,
        progress,
        stopped: Vec::new(),
        unqueued: Vec::new(),
        due: None,
    };
    let result = round.run_steps();
    round.placer.reset_group_placers();
    result.map(|()| round.into_outcome())
}

impl Round<'_, '_> {
    fn run_steps(&mut self) -> Result<()> {
        self.end_back_offs();
        self.enforce_drain_deadlines();

        let jobs = self.jobs_needing_attention();
        for &job in &jobs {
            self.stop_unwanted(job);
        }
        self.replace_all(&jobs)?;

        self.sync_queue();
        for &job in &jobs {
            self.place_system_job(job)?;
        }

        let mut pools: Vec<_> = self.state.pool_ids().collect();
        pools.sort_by_key(|&pool| &self.state.pool(pool).name);
        for pool in pools {
            self.serve(pool)?;
        }
        self.reprieve_victims();

        self.update_records();
        self.sync_queue();
        Ok(())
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
        self.queue.attention.values().copied().collect()
    }

    fn update_records(&mut self) {
        let jobs = self.jobs_needing_attention();
        for &job in &jobs {
            self.add_unqueued(job, self.blocked_replacements(job));
        }
        self.unqueued.sort_unstable();
        for job in jobs {
            let has_unqueued = self
                .unqueued
                .binary_search_by_key(&job, |&(job, _)| job)
                .is_ok();
            if has_unqueued || has_yet_to_run(self.state, job) || has_waiting(self.state, job) {
                self.state.open_evaluation(job);
            } else {
                self.state.close_evaluation(job);
            }
            if is_rolled_out(self.state, job) {
                self.state.end_deployment(job, DeploymentStatus::Successful);
            }
        }
    }

    fn add_unqueued(&mut self, job: JobId, replicas: u32) {
        if replicas > 0 {
            self.unqueued.push((job, replicas));
        }
    }

    fn stop(&mut self, id: AllocationId, reason: AllocationReason) {
        self.before_change(self.state.allocation(id).account);
        self.state.stop(id, reason);
        self.stopped.push(id);
    }

    /// Those from `first` on.
    fn placed_since(&self, first: AllocationId) -> impl Iterator<Item = AllocationId> + use<> {
        (first.0..self.state.next_allocation_id().0).map(AllocationId)
    }

    fn check_interrupt(&mut self) -> Result<()> {
        self.progress
            .check_interrupt(self.state.next_allocation_id().0 - self.first_new.0)
    }

    fn into_outcome(mut self) -> Outcome {
        let next_retry = self
            .state
            .aggregates()
            .retries
            .first()
            .map(|&(time, _)| time);
        let next_eviction = self
            .preemptor
            .as_ref()
            .and_then(|preemptor| preemptor.retry_at);
        let due = [
            self.due,
            next_retry,
            next_eviction,
            self.next_drain_deadline(),
        ]
        .into_iter()
        .flatten()
        .min();
        self.stopped
            .retain(|&id| !self.state.allocation(id).status.is_active());
        self.stopped.sort_unstable();
        self.stopped.dedup();
        let unqueued: u64 = self
            .unqueued
            .iter()
            .map(|&(_, replicas)| u64::from(replicas))
            .sum();
        Outcome {
            placed: self.placed_since(self.first_new).collect(),
            stopped: self.stopped,
            waiting: self.queue.waiting + unqueued,
            due,
        }
    }
}
