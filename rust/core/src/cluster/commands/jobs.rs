//! Jobs are submitted and stopped, and their allocations reported on.

use super::{Batch, live_allocation};
use crate::cluster::{Cluster, Listing, Now};
use crate::model::{AllocationId, At, JobSpec, Name, Progress, RecordKey, Result, require};
use crate::state::{State, Status};
use crate::submit::stop_job;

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
        let former = self.state.aggregates().job_ids.get(&spec.id).copied();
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
        self.submitter.store_job(
            &mut self.state,
            &mut self.indexes.placer.eligibility,
            spec,
            former,
        )?;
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
            for_each_live(state, ids, progress, mark_healthy)
        })
    }
}

fn mark_healthy(state: &mut State, id: AllocationId) {
    let allocation = state.allocation(id);
    if !allocation.status.is_active() || allocation.healthy {
        return;
    }
    let origin = allocation.replica();
    state.edit_allocation(id, |allocation| allocation.healthy = true);
    if let Some(origin) = origin {
        state.edit_replica(origin.replica_ref(), |replica| {
            replica.awaiting_health = false
        });
    }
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
