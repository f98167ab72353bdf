//! Canaries and surge replicas: each runs beside a replica until it takes its place, or is dropped.

use super::Round;
use super::replace::{Replacement, Replacer};
use crate::model::{AllocationId, GroupRef, ReplicaIndex, Result, Version};
use crate::queue::{Cause, Pace};
use crate::state::{Allocation, AllocationReason, HealthWait, Origin, Phase, ReplicaState, State};

/// What becomes of an extra replica's allocation.
enum Fate {
    Stays,
    TakesOver,
    Dropped(AllocationReason),
}

impl Round<'_, '_> {
    pub(super) fn start_canaries(&mut self, replacer: &mut Replacer) -> Result<()> {
        let group = replacer.group();
        let pace = replacer.pace(self.state);
        if pace.canaries_to_start() == 0 {
            return Ok(());
        }
        let sets = self.sets(group);
        let lacking: Vec<_> = pace
            .canaries()
            .filter(|&index| !sets.has_extra(index))
            .collect();
        for index in lacking {
            self.check_interrupt()?;
            if !self.surge(
                replacer,
                index,
                Replacement::for_update(self.state, group),
                true,
            ) {
                break;
            }
        }
        Ok(())
    }

    pub(super) fn settle_extras(&mut self, replacer: &Replacer) {
        let group = replacer.group();
        for index in replacer.pace(self.state).extras_to_settle() {
            let id = self.sets(group).extras[&index];
            let pace = replacer.pace(self.state);
            match fate_of(self.state, pace, group, index, id) {
                Fate::Stays => {}
                // No plan both starts and stops an allocation.
                _ if self.was_placed_now(group, index) => self.outlook.has_put_off = true,
                Fate::TakesOver => self.take_over(group, index, id),
                Fate::Dropped(reason) => {
                    if pace.may_drop(index, self.state.allocation(id)) {
                        self.stop(id, reason);
                        self.offer_to_system_jobs(self.state.allocation(id).node);
                    }
                }
            }
        }
        for index in self.sets(group).vacated_extras().collect::<Vec<_>>() {
            if !is_worth_restarting(self.state, replacer.pace(self.state), group, index) {
                self.state.edit_replica(group.replica(index), |replica| {
                    *replica = ReplicaState::default()
                });
            }
        }
    }

    /// Whether this round placed an extra replica, or the one beside it.
    pub(super) fn was_placed_now(&self, group: GroupRef, extra: ReplicaIndex) -> bool {
        let status = self.state.group_status(group);
        [extra, extra.base()]
            .into_iter()
            .any(|index| status.allocation(index) >= Some(self.first_new))
    }

    /// Makes an extra replica the regular one of its index, and stops the allocation that was.
    fn take_over(&mut self, group: GroupRef, extra: ReplicaIndex, id: AllocationId) {
        let index = extra.base();
        let old = self.state.group_status(group).allocation(index);
        if let Some(old) = old {
            self.stop(old, self.why_replaced(old));
        }
        let mut record = ReplicaState::default();
        self.state.edit_replica(group.replica(extra), |replica| {
            record = std::mem::take(replica)
        });
        self.state
            .edit_replica(group.replica(index), |replica| *replica = record);
        self.state.edit_allocation(id, |allocation| {
            if let Origin::Replica(origin) = &mut allocation.origin {
                origin.index = index;
            }
        });
        if let Some(old) = old {
            self.offer_to_system_jobs(self.state.allocation(old).node);
        }
    }
}

fn fate_of(
    state: &State,
    pace: Pace,
    group: GroupRef,
    index: ReplicaIndex,
    id: AllocationId,
) -> Fate {
    let job = state.job(group.job);
    let must_migrate =
        |allocation: &Allocation| job.must_migrate(allocation, state.node(allocation.node));
    let extra = state.allocation(id);
    let is_outdated = job.is_outdated(extra);
    let is_on_update = extra.health_wait == Some(HealthWait::Update);
    let is_surplus = !job.wants(group.group, index.base()) && job.is_stable(extra);
    let unneeded = Fate::Dropped(if is_outdated && !is_surplus {
        AllocationReason::Updated
    } else {
        AllocationReason::ScaledDown
    });
    // It is left from before the group had `stop_first`, and no replacement may start beside it.
    if job.group_spec(group.group).stop_first && !job.spec.gang {
        if !extra.is_available() {
            return unneeded;
        }
        let regular = state.group_status(group).allocation(index.base());
        if regular.is_none() && job.wants(group.group, index.base()) {
            return Fate::TakesOver;
        }
    }
    if must_migrate(extra) && !must_finish_update_first(state, pace, group, index, extra) {
        return Fate::Dropped(AllocationReason::Drained);
    }
    if pace.is_canary(index) && !is_outdated {
        return Fate::Stays;
    }
    if job.spec.gang || !job.wants(group.group, index.base()) || (is_on_update && is_outdated) {
        return unneeded;
    }
    let awaits_promotion = state.job_record(group.job).awaits_promotion(group.group);
    if awaits_promotion && is_on_update {
        return unneeded;
    }
    let Some(regular) = state.group_status(group).allocation(index.base()) else {
        // While a new version has yet to be healthy, the old one returns beside it.
        let waits = is_on_update && job.falls_back(group.group);
        return if waits { Fate::Stays } else { Fate::TakesOver };
    };
    let regular = state.allocation(regular);
    let updates = job.is_outdated(regular) && !is_outdated;
    let is_leaving = must_migrate(regular) || state.moved_to(regular.id) == Some(id);
    // Left from when the canaries were others, it would run beside those that are yet to be tried.
    let is_too_many = || awaits_promotion && !pace.are_canaries_healthy();
    if !is_leaving && (!updates || is_too_many()) {
        return unneeded;
    }
    // An update does not wait for disruption budgets, even if the old replica is leaving anyway.
    let may_update = updates && pace.is_update_open() && pace.may_replace(regular, Cause::Update);
    let may_leave = is_leaving && pace.may_replace(regular, Cause::Drain);
    if extra.is_available() && (may_update || may_leave) {
        Fate::TakesOver
    } else {
        Fate::Stays
    }
}

/// Whether an update waits for an extra replica that a drain may not yet take away.
fn must_finish_update_first(
    state: &State,
    pace: Pace,
    group: GroupRef,
    index: ReplicaIndex,
    extra: &Allocation,
) -> bool {
    let job = state.job(group.job);
    let regular = state.group_status(group).allocation(index.base());
    regular.is_some_and(|id| job.is_outdated(state.allocation(id)))
        && !job.is_outdated(extra)
        && pace.is_update_open()
        && !pace.may_drop(index, extra)
}

/// For an extra replica with no allocation. One that has not failed can as well be begun afresh.
fn is_worth_restarting(state: &State, pace: Pace, group: GroupRef, index: ReplicaIndex) -> bool {
    state
        .replica_state(group.replica(index))
        .is_some_and(|replica| {
            let has_history = replica.consecutive_failures > 0 || pace.is_canary(index);
            matches!(replica.phase, Phase::Exiting(_))
                || (has_history && has_purpose(state, pace, group, index))
        })
}

/// Whether an extra replica that has no allocation would be of any use if it had one again.
pub(super) fn has_purpose(state: &State, pace: Pace, group: GroupRef, index: ReplicaIndex) -> bool {
    let job = state.job(group.job);
    let status = state.group_status(group);
    let is_new = state.next_version(group.replica(index)) == Version::Current;
    let is_awaited = state.is_awaiting_health(group.replica(index));
    let awaits_promotion = state.job_record(group.job).awaits_promotion(group.group);
    let improves = match status.allocation(index.base()) {
        Some(regular) => {
            status.sets().to_migrate.contains(&index.base())
                || (is_new && !awaits_promotion && job.is_outdated(state.allocation(regular)))
        }
        None => is_awaited,
    };
    !job.spec.gang
        && !job.group_spec(group.group).stop_first
        && ((pace.is_canary(index) && is_awaited)
            || (improves
                && !(is_awaited && awaits_promotion)
                && job.wants(group.group, index.base())))
}
