//! Moves a job's update from one stage to the next: promotion, completion, failure and rollback.

use super::Round;
use crate::model::{GroupRef, JobId, Result};
use crate::queue::{Missing, Pace, has_waiting, health_deadline};
use crate::state::{Failure, Promotion, ReplicaState, State};
use crate::submit::{Decider, fail_update, finish_completed_updates, promote, revert};

impl Round<'_, '_> {
    pub(super) fn enforce_health_deadlines(&mut self) -> Result<()> {
        for job in self.jobs_needing_attention() {
            self.fail_if_overdue(job)?;
        }
        Ok(())
    }

    /// While old replicas are to return, the queue places all of a job's missing replicas as stable.
    pub(super) fn fix_queued_version(&mut self, id: JobId) {
        let mut groups = self.state.job_status(id).groups.iter();
        if self.state.job(id).stable.is_some()
            && groups.any(|group| !group.sets().vacated.is_empty())
        {
            self.state
                .edit_rollout(id, |rollout| rollout.has_begun = true);
        }
    }

    /// To be called at the end of a pass.
    pub(super) fn advance_update(&mut self, id: JobId) -> Result<()> {
        if self.state.rollout(id).has_failed() {
            return Ok(());
        }
        if is_ready_for_auto_promotion(self.state, id) {
            promote(self.state, id, Decider::Scheduler)?;
            self.placer.reset_group_placers();
            self.needs_another_pass = true;
            return Ok(());
        }
        // Each of these changes the version in which missing replicas are placed.
        let mut has_changed =
            self.state.job(id).stable.is_some() && !self.state.rollout(id).has_begun;
        if has_changed {
            self.state
                .edit_rollout(id, |rollout| rollout.has_begun = true);
        }
        if finish_completed_updates(self.state, id) {
            self.placer.reset_group_placers();
            has_changed = true;
        }
        for group in self.state.groups(id).collect::<Vec<_>>() {
            self.release_unplaced(group);
        }
        self.needs_another_pass |= has_changed
            && (has_waiting(self.state, id) || self.state.job(id).spec.kind.is_per_node());
        self.time_lack_of_progress(id);
        Ok(())
    }

    /// A new replica that an update has ended without, for lack of a place, is an ordinary restart.
    fn release_unplaced(&mut self, group: GroupRef) {
        if !Pace::new(self.state, group, Missing::Untried).is_updating() {
            for index in self.sets(group).awaiting_health.clone() {
                self.state
                    .edit_replica(group.replica(index), ReplicaState::stop_awaiting_health);
            }
        }
    }

    fn time_lack_of_progress(&mut self, id: JobId) {
        let state = &*self.state;
        let now = state.now();
        let is_under_way = state.job(id).stable.is_some()
            || state.job_status(id).has_any(|counts| counts.outdated);
        // This round has lost a replica that was being tried, so the next is given its full time.
        let is_overdue = |group| health_deadline(state, group).is_some_and(|(time, _)| time <= now);
        let since = state
            .rollout(id)
            .waiting_since
            .filter(|_| !state.groups(id).any(is_overdue));
        let since = is_under_way.then(|| since.unwrap_or(now));
        if since != state.rollout(id).waiting_since {
            self.state
                .edit_rollout(id, |rollout| rollout.waiting_since = since);
        }
    }

    fn fail_if_overdue(&mut self, id: JobId) -> Result<()> {
        let state = &*self.state;
        let overdue = state.groups(id).find_map(|group| {
            let (time, kind) = health_deadline(state, group)?;
            (time <= state.now()).then_some((group.group, kind))
        });
        let Some((group, kind)) = overdue else {
            return Ok(());
        };
        let spec = state.job(id).group_spec(group);
        let auto_revert = spec.auto_revert && state.job(id).stable.is_some();
        let group = spec.name.clone();
        fail_update(self.state, id, Failure { group, kind });
        if auto_revert {
            revert(
                self.state,
                &mut self.placer.eligibility,
                id,
                Decider::Scheduler,
            )?;
        }
        Ok(())
    }
}

fn is_ready_for_auto_promotion(state: &State, id: JobId) -> bool {
    let job = state.job(id);
    let is_ready = |group: GroupRef| {
        let spec = job.group_spec(group.group);
        spec.auto_promote && Pace::new(state, group, Missing::Untried).are_canaries_healthy()
    };
    state.rollout(id).promotion == Promotion::Awaited
        && state
            .groups(id)
            .filter(|group| job.has_canaries(group.group))
            .all(is_ready)
}
