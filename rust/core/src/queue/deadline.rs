//! When an update fails for want of health or of progress.

use super::{Missing, Pace};
use crate::model::{GroupRef, Time};
use crate::state::{FailureKind, Phase, State};

/// When a group's update fails if nothing changes, and why. `None` if it cannot fail.
pub fn health_deadline(state: &State, group: GroupRef) -> Option<(Time, FailureKind)> {
    let record = state.job_record(group.job);
    let length = record.job.group_spec(group.group).health_deadline?;
    if !record.job.falls_back(group.group) || record.rollout().has_failed() {
        return None;
    }
    let awaited = &state.group_status(group).sets().awaiting_health;
    let replicas = || {
        awaited
            .iter()
            .filter_map(|&index| state.replica_state(group.replica(index)))
    };
    if replicas().any(|replica| replica.phase == Phase::GaveUp) {
        return Some((state.now(), FailureKind::GaveUp));
    }
    if let Some(since) = replicas().map(|replica| replica.awaited_since).min() {
        return Some((since + length, FailureKind::NotHealthyInTime));
    }
    let only_awaits_promotion = record.awaits_promotion(group.group)
        && Pace::new(state, group, Missing::Untried).canaries_to_start() == 0;
    (!only_awaits_promotion).then(|| {
        (
            record.rollout().progress_at + length,
            FailureKind::NoProgress,
        )
    })
}
