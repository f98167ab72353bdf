//! Jobs are submitted and stopped, and their allocations reported on.

use std::sync::Arc;

use super::batch::each_named;
use super::{Cluster, Listing, Time};
use crate::intake::mark_misplaced;
use crate::model::{
    AllocationId, At, JobId, JobSpec, JobType, LaneId, Name, Pulse, Result, require,
};
use crate::state::{Deployment, DeploymentStatus, Effect, Job, Phase, Seat, Status};

const PREFETCHED: usize = 64;

impl Cluster {
    /// Adds or updates jobs. One that is unchanged and was not stopped is left alone.
    pub fn submit(&mut self, specs: Vec<JobSpec>, now: Time, pulse: &mut Pulse) -> Result<()> {
        self.at_time(now, |cluster| {
            each_named(specs, "job", |spec| &spec.id, pulse, |spec| cluster.submit_one(spec))?;
            cluster.state.wake_ledgers_if_contested();
            Ok(())
        })
    }

    fn submit_one(&mut self, mut spec: JobSpec) -> Result<()> {
        spec.normalise()?;
        let former = self.state.tallies().job_ids.get(&spec.id).copied();
        if let Some(old) = former.map(|id| self.state.job(id)) {
            require!(
                old.spec.user == spec.user,
                "user",
                "the job belongs to {:?}, not to {:?}",
                old.spec.user,
                spec.user
            );
            require!(
                old.spec.kind == spec.kind,
                "type",
                "cannot change; submit the job under a new id"
            );
            if old.spec == spec && !old.stopped {
                return Ok(());
            }
        }
        self.install(spec, former)
    }

    pub(crate) fn install(&mut self, spec: JobSpec, former: Option<JobId>) -> Result<()> {
        let job = Arc::new(self.intake.job(&mut self.state, spec, former)?);
        let vacant = || self.state.tallies().vacant_jobs.first().copied();
        let id = former.or_else(vacant).unwrap_or(JobId::at(self.state.facts().jobs.len()));
        if former.is_some() {
            self.reset_seats(id, &job);
            self.supersede(id);
        }
        let earlier = former.map(|id| self.state.facts().job(id).job.clone());
        self.state.learn_job(&job, earlier.as_deref());
        self.state.apply(Effect::Job(id, Some(job.clone())));
        if former.is_some() {
            mark_misplaced(&mut self.state, &mut self.indexes.placer.filters, id);
        }
        let rolls = job.spec.groups.iter().any(|group| group.max_parallel > 0);
        if job.spec.kind == JobType::Service && rolls && !job.spec.template {
            let (record, changed_at) = (self.state.next_record(), self.state.now());
            let deployment = Deployment {
                id: record,
                version: job.version,
                status: DeploymentStatus::Running,
                changed_at,
            };
            self.state.apply(Effect::Deployment(id, record, Some(Box::new(deployment))));
        }
        self.state.open_evaluation(id);
        Ok(())
    }

    /// New work starts with a clean slate, but still waits for an evicted copy to exit. A seat that
    /// is on trial stays so, or each update would put `max_parallel` more at risk.
    fn reset_seats(&mut self, id: JobId, new: &Job) {
        let record = self.state.facts().job(id);
        let current = |job: &Job, lane: LaneId| {
            let group = job.lanes[lane.index()].group.as_ref().filter(|_| !job.stopped)?;
            Some(job.revision(lane, group.revision).clone())
        };
        let is_same = |lane| {
            current(&record.job, lane).zip(current(new, lane)).is_some_and(|(a, b)| a.is_like(&b))
        };
        let kept: Vec<_> = record.job.lane_ids().map(is_same).collect();
        let mut fresh = Vec::new();
        for (&(lane, number), seat) in &record.seats {
            let is_wanted = new.wants_seat(lane, number);
            if !kept[lane.index()] || !(is_wanted || seat.phase == Phase::Done) {
                let phase =
                    if matches!(seat.phase, Phase::Exiting(_)) { seat.phase } else { Phase::Open };
                let gated = seat.gated && is_wanted;
                fresh.push(((id, lane, number), Seat { phase, gated, ..Seat::default() }));
            }
        }
        for (place, fresh) in fresh {
            self.state.edit_seat(place, |seat| *seat = fresh);
        }
    }

    fn supersede(&mut self, id: JobId) {
        self.state.close_evaluation(id);
        self.state.end_deployment(id, DeploymentStatus::Cancelled);
    }

    /// The next round tells their allocations to stop.
    pub fn stop(&mut self, names: &[Name], now: Time) -> Result<()> {
        self.at_time(now, |cluster| {
            for name in names {
                let id = cluster.job_id(name)?;
                let job = cluster.state.job(id);
                if !job.stopped {
                    let job = Job { stopped: true, changed_at: cluster.state.now(), ..job.clone() };
                    cluster.reset_seats(id, &job);
                    cluster.supersede(id);
                    cluster.state.apply(Effect::Job(id, Some(Arc::new(job))));
                    cluster.state.open_evaluation(id);
                }
            }
            Ok(())
        })
    }

    /// Records exits, and returns the pending allocations that may now start.
    pub fn finish(
        &mut self,
        ids: &[i64],
        status: Status,
        now: Time,
        pulse: &mut Pulse,
    ) -> Result<Option<Listing>> {
        require!(
            matches!(status, Status::Complete | Status::Failed),
            "status",
            "must be \"complete\" or \"failed\""
        );
        self.at_time(now, |cluster| {
            let mut ready = Vec::new();
            cluster
                .each_live(ids, pulse, |cluster, id| cluster.state.end(id, status, &mut ready))?;
            ready.retain(|&id| cluster.state.allocation(id).status == Status::Running);
            ready.sort_unstable();
            Ok((!ready.is_empty()).then(|| cluster.listing(ready)))
        })
    }

    pub fn mark_healthy(&mut self, ids: &[i64], now: Time, pulse: &mut Pulse) -> Result<()> {
        self.at_time(now, |cluster| {
            cluster.each_live(ids, pulse, |Self { state, .. }, id| {
                let allocation = state.allocation(id);
                if allocation.status.is_active() && !allocation.healthy {
                    let copy = allocation.copy();
                    state.edit_allocation(id, |allocation| allocation.healthy = true);
                    copy.inspect(|copy| state.edit_seat(copy.place(), |seat| seat.gated = false));
                }
            })
        })
    }

    fn each_live(
        &mut self,
        ids: &[i64],
        pulse: &mut Pulse,
        mut change: impl FnMut(&mut Self, AllocationId),
    ) -> Result<()> {
        for (row, &id) in ids.iter().enumerate() {
            pulse.beat(row as u64)?;
            if row % PREFETCHED == 0 && ids.len() > 1 {
                self.state.prefetch(
                    ids[row..].iter().take(PREFETCHED).map(|&id| AllocationId(id as u64)),
                );
            }
            if let Some(allocation) = self.live_allocation(id).at_row("ids", row)? {
                let id = allocation.id;
                change(self, id);
            }
        }
        Ok(())
    }
}
