//! How an update is promoted, finished, failed and reverted.

use std::sync::Arc;

use super::Submitter;
use crate::model::{Error, GroupId, GroupRef, JobId, Result, Version, require};
use crate::rules::EligibilityCache;
use crate::state::{DeploymentStatus, Effect, EventKind, Failure, Job, Promotion, State};

pub(super) fn updating_groups(job: &Job) -> impl Iterator<Item = GroupId> {
    job.group_ids()
        .filter(|&group| job.group(group).update.is_some())
}

/// Ends the update of each group that has nothing left to do. Returns whether there was one.
pub fn finish_completed_updates(state: &mut State, id: JobId) -> bool {
    if state.job(id).stable.is_none() || state.rollout(id).has_failed() {
        return false;
    }
    let completed = state.groups(id).filter(|&group| is_updated(state, group));
    let completed: Vec<_> = completed.map(|group| group.group).collect();
    finish_updates(state, id, &completed);
    !completed.is_empty()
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

/// Ends the updates of these groups. Once none is left, the current version is the stable one.
pub(super) fn finish_updates(state: &mut State, id: JobId, groups: &[GroupId]) {
    if groups.is_empty() {
        return;
    }
    for &group in groups {
        let has_new_revision = state.job(id).has_new_revision(group);
        let group = id.group(group);
        for index in state.group_status(group).sets().vacated.clone() {
            state.edit_replica(group.replica(index), |replica| {
                if replica.restarts_as == Some(Version::Stable) && has_new_revision {
                    replica.forget_failures();
                }
                replica.restarts_as = Some(Version::Current);
            });
        }
    }
    let mut job = Job::clone(state.job(id));
    for &group in groups {
        release_count(&mut job, group);
        job.groups[group.index()].update = None;
    }
    if updating_groups(&job).next().is_none() {
        job.stable = None;
    }
    state.apply(Effect::Job(id, Some(Arc::new(job))));
}

/// Lets a group have the count that was to wait for promotion.
fn release_count(job: &mut Job, group: GroupId) {
    let count = job.group_spec(group).count as u32;
    let record = &mut job.groups[group.index()];
    if let Some(held) = record
        .update
        .as_mut()
        .and_then(|update| update.count_until_promoted.take())
    {
        record.rescale(held, count);
    }
}

/// Who decides that an update goes on or back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Decider {
    Caller,
    /// By `auto_promote` or `auto_revert`.
    Scheduler,
}

pub fn promote(state: &mut State, id: JobId, decider: Decider) -> Result<()> {
    let rollout = state.rollout(id);
    if rollout.promotion == Promotion::Given {
        return Ok(());
    }
    let name = &state.job(id).spec.id;
    require!(
        rollout.promotion == Promotion::Awaited,
        "job",
        "{name:?} has no update that waits for promotion"
    );
    require!(
        !rollout.has_failed(),
        "job",
        "the update of {name:?} has failed; revert it, or submit the job with a change"
    );
    let mut job = Job::clone(state.job(id));
    for group in updating_groups(state.job(id)) {
        release_count(&mut job, group);
    }
    state.apply(Effect::Job(id, Some(Arc::new(job))));
    state.edit_rollout(id, |rollout| {
        rollout.promotion = Promotion::Given;
        rollout.has_begun = false;
        rollout.waiting_since = None;
    });
    state.open_evaluation(id);
    let event = state.job_event(EventKind::DeploymentPromoted, id);
    state.note(match decider {
        Decider::Caller => event,
        Decider::Scheduler => event.because("its canaries are healthy, and it has auto_promote"),
    });
    Ok(())
}

pub fn fail_update(state: &mut State, id: JobId, failure: Failure) {
    let event = state.job_event(EventKind::DeploymentFailed, id);
    state.note(event.because(failure.describe()));
    state.edit_rollout(id, |rollout| rollout.failure = Some(failure));
    state.end_deployment(id, DeploymentStatus::Failed);
}

/// Submits the stable version again.
pub fn revert(
    state: &mut State,
    eligibility: &mut EligibilityCache,
    id: JobId,
    decider: Decider,
) -> Result<()> {
    let job = state.job(id);
    let rollout = state.rollout(id);
    let Some(stable) = &job.stable else {
        if rollout.reverted_from.is_some() {
            return Ok(());
        }
        let name = &job.spec.id;
        let cause = format!("{name:?} has no update under way with a stable version to go back to");
        return Err(Error::invalid(cause).at("job"));
    };
    let mut spec = stable.spec.clone();
    for &group in &rollout.scaled {
        if job.stable_with(group).is_some() && job.live_revision(group).is_some() {
            Arc::make_mut(&mut spec.groups)[usize::from(stable.current(group).position)].count =
                job.group_spec(group).count;
        }
    }
    let cause = match decider {
        Decider::Caller => "as the caller asked",
        Decider::Scheduler => "as the update failed and has auto_revert",
    };
    let reason = format!("back to version {}, {cause}", stable.version);
    let event = state.job_event(EventKind::DeploymentReverted, id);
    state.note(event.because(reason));
    // Its warnings were given when it was first submitted.
    Submitter::default().store_job(state, eligibility, spec, Some(id))?;
    Ok(())
}
