//! Moves a job's update from one stage to the next: promotion, completion, failure and rollback.

use super::Round;
use crate::model::{GroupRef, JobId, Result};
use crate::queue::{Missing, Pace, has_waiting, health_deadline};
use crate::state::{Failure, FailureKind, Promotion, State};
use crate::submit::{fail_update, finish_updates, promote, revert};

/// Whether this round has tried to place the update's replicas.
#[derive(Clone, Copy, PartialEq)]
enum Tried {
    NotYet,
    Yes,
}

impl Round<'_, '_> {
    /// A lack of progress is judged later, unless the last round has already tried to make some.
    pub(super) fn enforce_health_deadlines(&mut self) -> Result<()> {
        for job in self.jobs_needing_attention() {
            self.fail_if_overdue(job, Tried::NotYet)?;
        }
        Ok(())
    }

    /// To be called at the end of a pass.
    pub(super) fn advance_update(&mut self, id: JobId) -> Result<()> {
        if self.state.job(id).stable.is_none() || self.state.rollout(id).has_failed() {
            return self.fail_if_overdue(id, Tried::Yes);
        }
        if is_ready_for_auto_promotion(self.state, id) {
            promote(self.state, id)?;
            self.after_job_change();
            return Ok(());
        }
        // Each of these changes the version in which missing replicas are placed.
        let has_missing = has_waiting(self.state, id) || self.state.job(id).spec.kind.is_per_node();
        if !self.state.rollout(id).has_begun {
            self.state
                .edit_rollout(id, |rollout| rollout.has_begun = true);
            self.needs_another_pass |= has_missing;
        }
        let finished = self
            .state
            .groups(id)
            .filter(|&group| is_updated(self.state, group));
        let finished: Vec<_> = finished.map(|group| group.group).collect();
        if !finished.is_empty() {
            finish_updates(self.state, id, &finished);
            self.placer.reset_group_placers();
            self.needs_another_pass |= has_missing || has_waiting(self.state, id);
        }
        if !self.needs_another_pass {
            self.fail_if_overdue(id, Tried::Yes)?;
        }
        Ok(())
    }

    fn fail_if_overdue(&mut self, id: JobId, tried: Tried) -> Result<()> {
        let state = &*self.state;
        let overdue = state.groups(id).find_map(|group| {
            let (time, kind) = health_deadline(state, group)?;
            let is_certain = kind != FailureKind::NoProgress
                || tried == Tried::Yes
                || state.rollout(id).blocked.contains(&group.group);
            (time <= state.now() && is_certain).then_some((group.group, kind))
        });
        let Some((group, kind)) = overdue else {
            return Ok(());
        };
        let spec = state.job(id).group_spec(group);
        let auto_revert = spec.auto_revert && state.job(id).stable.is_some();
        let group = spec.name.clone();
        fail_update(self.state, id, Failure { group, kind });
        if auto_revert {
            revert(self.state, &mut self.placer.eligibility, id)?;
        }
        self.after_job_change();
        Ok(())
    }

    pub(super) fn after_job_change(&mut self) {
        self.placer.reset_group_placers();
        self.needs_another_pass = true;
    }
}

fn is_ready_for_auto_promotion(state: &State, id: JobId) -> bool {
    let job = state.job(id);
    let is_ready = |group: GroupRef| {
        let spec = job.group_spec(group.group);
        spec.auto_promote
            && Pace::new(state, group, Missing::Untried).healthy_canaries() == spec.canaries
    };
    state.rollout(id).promotion == Promotion::Awaited
        && state
            .groups(id)
            .filter(|group| job.has_canaries(group.group))
            .all(is_ready)
}

/// Whether a group's update has nothing left to replace or to wait for, and its new version serves.
fn is_updated(state: &State, group: GroupRef) -> bool {
    let record = state.job_record(group.job);
    let status = state.group_status(group);
    record.job.group(group.group).update.is_some()
        && !record.awaits_promotion(group.group)
        && status.counts.outdated == 0
        && status.counts.updating == 0
        && status.counts.updated > 0
}
