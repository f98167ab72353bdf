//! Stops batch work that has run for its job's `max_runtime`. It is not run again.

use super::Round;
use crate::model::{AllocationId, JobId, Time};
use crate::state::{AllocationReason, Phase, ReplicaState};

impl Round<'_, '_> {
    pub(super) fn enforce_time_limits(&mut self) {
        while let Some(&(time, id)) = self.state.aggregates().time_limits.first()
            && time <= self.state.now()
        {
            match self
                .state
                .allocation(id)
                .job()
                .filter(|&job| self.state.job(job).spec.gang)
            {
                Some(gang) => self.time_out_gang(gang),
                None => self.time_out(id),
            }
        }
    }

    pub(super) fn next_time_limit(&self) -> Option<Time> {
        self.state
            .aggregates()
            .time_limits
            .first()
            .map(|&(time, _)| time)
    }

    fn time_out(&mut self, id: AllocationId) {
        let origin = self
            .state
            .allocation(id)
            .replica()
            .expect("a row has no time limit");
        let job = self.state.job(origin.job);
        // Any other revision is about to be replaced, and the next deserves its own time.
        let is_final = job.wants(origin.group, origin.index)
            && job.live_revision(origin.group) == Some(origin.revision);
        self.stop(id, AllocationReason::TimedOut);
        if is_final {
            self.state
                .edit_replica(origin.replica_ref(), ReplicaState::time_out);
        } else {
            self.state.await_exit(id);
        }
    }

    /// The members that an elastic gang never started give up with the rest.
    fn time_out_gang(&mut self, id: JobId) {
        let members: Vec<_> = self.state.job_status(id).active_allocations().collect();
        for member in members {
            self.time_out(member);
        }
        if !self.state.job_status(id).has_any(|counts| counts.given_up) {
            return;
        }
        let job = self.state.job(id).clone();
        for group in job.current_groups() {
            for index in job.group(group).indexes().take(job.wanted(group) as usize) {
                if self.state.is_failed_gang(id) {
                    return;
                }
                self.state
                    .edit_replica(id.group(group).replica(index), |replica| {
                        if replica.phase != Phase::Done {
                            replica.time_out();
                        }
                    });
            }
        }
    }
}
