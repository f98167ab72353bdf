//! When an update fails for want of health or of progress.

use super::{Missing, Pace};
use crate::model::{GroupRef, Time};
use crate::state::{FailureKind, State};

/// When a group's update fails if nothing changes, and why. `None` if it cannot fail.
pub fn health_deadline(state: &State, group: GroupRef) -> Option<(Time, FailureKind)> {
    let record = state.job_record(group.job);
    let length = record.job.group_spec(group.group).health_deadline?;
    let rollout = record.rollout();
    if rollout.failure.is_some()
        || rollout.reverted_from.is_some()
        || !Pace::new(state, group, Missing::Untried).is_updating()
    {
        return None;
    }
    let status = state.group_status(group);
    if status.counts.given_up_updating > 0 {
        return Some((state.now(), FailureKind::GaveUp));
    }
    if let Some(&(since, _)) = status.sets().awaited_since.first() {
        return Some((since + length, FailureKind::NotHealthyInTime));
    }
    let is_under_way = record.job.falls_back(group.group) || status.counts.outdated > 0;
    let only_awaits_promotion = record.awaits_promotion(group.group)
        && Pace::new(state, group, Missing::Untried).canaries_to_start() == 0;
    let since = rollout
        .waiting_since
        .filter(|_| is_under_way && !only_awaits_promotion)?;
    Some((since + length, FailureKind::NoProgress))
}
