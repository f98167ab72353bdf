//! One scheduling round.
//!
//! 1. Seats whose back-off is over open, and draining nodes are cleared.
//! 2. Jobs that need attention stop what they no longer want, and replace what must move.
//! 3. System jobs fill their nodes.
//! 4. Each pool's queue is served, in fair order, and victims that fit after all are spared.
//! 5. Evaluations and deployments are brought up to date.

mod drain;
mod gang;
mod hold;
mod reconcile;
mod reprieve;
mod seat;
mod serve;

use crate::fair::Standings;
use crate::model::{AllocationId, JobId, PoolId, Pulse, Result};
use crate::place::Placer;
use crate::preempt::{Preemptor, Vacancies};
use crate::queue::{Queue, has_yet_to_run, is_rolled_out, waiting};
use crate::state::{DeploymentStatus, Phase, Reason, State};

/// Everything that is derived and lasts from round to round.
pub struct Indexes {
    pub placer: Placer,
    pub standings: Standings,
    pub queue: Queue,
    pub(crate) vacancies: Vacancies,
}

impl Indexes {
    pub fn sync(&mut self, state: &State) {
        self.standings.refresh(state);
        self.queue.sync(state, &mut self.placer, &self.standings);
    }
}

pub struct Outcome {
    pub placed: Vec<AllocationId>,
    pub stopped: Vec<AllocationId>,
    pub waiting: u64,
    /// When a round would have something to do even if nothing else happened.
    pub due: Option<f64>,
}

struct Round<'a, 'p> {
    state: &'a mut State,
    placer: &'a mut Placer,
    standings: &'a Standings,
    queue: &'a mut Queue,
    pulse: &'a mut Pulse<'p>,
    preemptor: Option<Preemptor<'a>>,
    first_new: AllocationId,
    /// May include stops that were undone.
    stopped: Vec<AllocationId>,
    /// Waiting copies that the queue does not know: replacements, and those of system jobs.
    unqueued: Vec<(JobId, u32)>,
    due: Option<f64>,
}

pub fn run(state: &mut State, indexes: &mut Indexes, pulse: &mut Pulse) -> Result<Outcome> {
    let Indexes { placer, standings, queue, vacancies } = indexes;
    state.wake_ledgers_if_contested();
    placer.forget_runs();
    let standings = standings.refresh(state);
    let (preemptor, first_new) =
        (Preemptor::new(state, vacancies), state.facts().allocations.next_id());
    let (stopped, unqueued, due) = Default::default();
    let mut round = Round {
        state,
        placer,
        standings,
        queue,
        pulse,
        preemptor,
        first_new,
        stopped,
        unqueued,
        due,
    };
    let outcome = round.steps().map(|()| round.outcome());
    round.placer.forget_runs();
    outcome
}

impl Round<'_, '_> {
    fn steps(&mut self) -> Result<()> {
        self.open_seats();
        self.drain();
        let jobs = self.jobs_needing_attention();
        jobs.iter().for_each(|&job| self.stop_unwanted(job));
        self.replace_moving(&jobs)?;
        self.sync_queue();
        jobs.iter().try_for_each(|&job| self.fill_nodes(job))?;

        let mut pools: Vec<_> = (0..self.state.facts().pools.len()).map(PoolId::at).collect();
        pools.sort_by_key(|pool| &self.state.facts().pools[pool.index()].name);
        pools.into_iter().try_for_each(|pool| self.serve(pool))?;
        self.reprieve();

        let jobs = self.jobs_needing_attention();
        jobs.iter().for_each(|&job| self.note_unqueued(job, self.blocked_replacements(job)));
        self.unqueued.sort_unstable();
        jobs.iter().for_each(|&job| self.update_records(job));
        self.sync_queue();
        Ok(())
    }

    fn open_seats(&mut self) {
        while let Some(&(until, job, lane, seat)) = self.state.tallies().timers.first()
            && f64::from_bits(until) <= self.state.now()
        {
            self.state.edit_seat((job, lane, seat), |seat| seat.phase = Phase::Open);
            self.state.open_evaluation(job);
        }
    }

    fn sync_queue(&mut self) {
        self.queue.sync(self.state, self.placer, self.standings);
    }

    fn jobs_needing_attention(&mut self) -> Vec<JobId> {
        self.sync_queue();
        self.queue.attention.values().copied().collect()
    }

    fn update_records(&mut self, id: JobId) {
        let is_unqueued = self.unqueued.binary_search_by_key(&id, |&(job, _)| job).is_ok();
        if is_unqueued
            || has_yet_to_run(self.state, id)
            || self.state.job(id).lane_ids().any(|lane| waiting(self.state, id, lane) > 0)
        {
            self.state.open_evaluation(id);
        } else {
            self.state.close_evaluation(id);
        }
        if is_rolled_out(self.state, id) {
            self.state.end_deployment(id, DeploymentStatus::Successful);
        }
    }

    fn stop(&mut self, id: AllocationId, reason: Reason) {
        self.note_change(self.state.allocation(id).account);
        self.state.stop(id, reason);
        self.stopped.push(id);
    }

    fn beat(&mut self) -> Result<()> {
        self.pulse.beat(self.state.facts().allocations.next_id().0 - self.first_new.0)
    }

    fn wake_at(&mut self, time: f64) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }

    fn outcome(&mut self) -> Outcome {
        let timer = self.state.tallies().timers.first().map(|timer| f64::from_bits(timer.0));
        let retry = self.preemptor.as_ref().and_then(|preemptor| preemptor.retry_at);
        timer
            .into_iter()
            .chain(retry)
            .chain(self.next_deadline())
            .for_each(|time| self.wake_at(time));
        let mut stopped = std::mem::take(&mut self.stopped);
        stopped.retain(|&id| !self.state.allocation(id).status.is_active());
        stopped.sort_unstable();
        stopped.dedup();
        let unqueued: u64 = self.unqueued.iter().map(|&(_, copies)| u64::from(copies)).sum();
        let placed = (self.first_new.0..self.state.facts().allocations.next_id().0)
            .map(AllocationId)
            .collect();
        Outcome { placed, stopped, waiting: self.queue.waiting + unqueued, due: self.due }
    }
}
