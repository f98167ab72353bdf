//! Jobs are submitted and stopped, and their allocations reported on.

use super::{Batch, live_allocation};
use crate::cluster::{Cluster, Listing, Now};
use crate::model::{
    AllocationId, At, JobSpec, JobType, Name, Progress, RecordKey, Result, require,
};
use crate::state::{Job, State, Status};
use crate::submit::{Decider, finish_completed_updates, promote, revert, stop_job};

const PREFETCHED: usize = 64;

impl Cluster {
    /// Adds or updates jobs. One that is unchanged and was not stopped is left alone.
    pub fn submit(&mut self, specs: Vec<JobSpec>, now: Now, progress: &mut Progress) -> Result<()> {
        self.at_time(now, |cluster| {
            let batch = Batch {
                specs,
                field: "jobs",
                id_of: |spec| &spec.id,
                key_of: RecordKey::Job,
            };
            batch.try_each(progress, |spec| cluster.submit_one(spec))?;
            cluster.state.ensure_fair_share_index_if_shared();
            Ok(())
        })
    }

    fn submit_one(&mut self, mut spec: JobSpec) -> Result<()> {
        spec.normalise()?;
        let former = self.state.find_job(&spec.id);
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
        // A stopped job may have been collected by now, so nothing may depend on it.
        let live = former
            .map(|id| &**self.state.job(id))
            .filter(|job| !job.stopped);
        check_floors(&spec, live)?;
        // An update whose last replica has just turned healthy is the one to go back to.
        if let Some(id) = former {
            finish_completed_updates(&mut self.state, id);
        }
        let id = self.submitter.store_job(
            &mut self.state,
            &mut self.indexes.placer.eligibility,
            spec,
            former,
        )?;
        self.submitter.warn_of_unknown_levels(&self.state, id);
        Ok(())
    }

    /// The next round tells their allocations to stop.
    pub fn stop(&mut self, names: &[Name], now: Now) -> Result<()> {
        self.at_time(now, |Self { state, .. }| {
            for name in names {
                stop_job(state, state.job_id(name)?);
            }
            Ok(())
        })
    }

    /// Records exits, and returns the pending allocations that may now start, if there are any.
    pub fn finish(
        &mut self,
        ids: &[i64],
        status: Status,
        now: Now,
        progress: &mut Progress,
    ) -> Result<Option<Listing>> {
        require!(
            matches!(status, Status::Complete | Status::Failed),
            "status",
            "must be \"complete\" or \"failed\""
        );
        self.at_time(now, |Self { state, .. }| {
            let mut started = Vec::new();
            for_each_live(state, ids, progress, |state, id| {
                state.end(id, status, &mut started)
            })?;
            started.retain(|&id| state.allocation(id).status == Status::Running);
            started.sort_unstable();
            Ok((!started.is_empty()).then(|| Listing::of(state, started)))
        })
    }

    pub fn mark_healthy(&mut self, ids: &[i64], now: Now, progress: &mut Progress) -> Result<()> {
        self.at_time(now, |Self { state, .. }| {
            for_each_live(state, ids, progress, State::mark_healthy)
        })
    }

    pub fn mark_unhealthy(&mut self, ids: &[i64], now: Now, progress: &mut Progress) -> Result<()> {
        self.at_time(now, |Self { state, .. }| {
            for_each_live(state, ids, progress, State::mark_unhealthy)
        })
    }

    /// The next round stops them, and places jobs' replicas on other nodes if it can.
    pub fn evict(&mut self, ids: &[i64], now: Now, progress: &mut Progress) -> Result<()> {
        self.at_time(now, |Self { state, .. }| {
            for_each_live(state, ids, progress, |state, id| {
                state.request_eviction(id, None)
            })
        })
    }

    /// Lets an update go on past its canaries.
    pub fn promote(&mut self, job: &str, now: Now) -> Result<()> {
        self.at_time(now, |Self { state, .. }| {
            promote(state, state.job_id(job).at("job")?, Decider::Caller)
        })
    }

    /// Gives up an update, and submits the stable version again.
    pub fn revert(&mut self, job: &str, now: Now) -> Result<()> {
        self.at_time(now, |Self { state, indexes, .. }| {
            let id = state.job_id(job).at("job")?;
            revert(state, &mut indexes.placer.eligibility, id, Decider::Caller)
        })
    }
}

/// `former` is the job that `spec` updates.
fn check_floors(spec: &JobSpec, former: Option<&Job>) -> Result<()> {
    let with_floors = spec
        .groups
        .iter()
        .enumerate()
        .filter(|(_, group)| group.min_available.is_some() && spec.kind == JobType::Service);
    for (row, group) in with_floors {
        let former = former.and_then(|job| Some(job.group_spec(job.group_named(&group.name)?)));
        group.check_floor(former).at(("groups", row))?;
    }
    Ok(())
}

/// Passes over the allocations that have ended.
fn for_each_live(
    state: &mut State,
    ids: &[i64],
    progress: &mut Progress,
    mut change: impl FnMut(&mut State, AllocationId),
) -> Result<()> {
    for (row, &id) in ids.iter().enumerate() {
        progress.check_interrupt(row as u64)?;
        if row % PREFETCHED == 0 && ids.len() > 1 {
            state.prefetch(
                ids[row..]
                    .iter()
                    .take(PREFETCHED)
                    .map(|&id| AllocationId(id as u64)),
            );
        }
        if let Some(id) = live_allocation(state, id).at(("ids", row))? {
            change(state, id);
        }
    }
    Ok(())
}
