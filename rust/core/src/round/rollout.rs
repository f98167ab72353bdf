//! Rolling updates: which of a group's replicas are replaced next, at their pace and
//! within their floor.

use super::Round;
use super::replace::{Replacement, Replacer};
use crate::model::{AllocationId, GroupRef, JobId, NodeId, ReplicaIndex, Result, Version};
use crate::queue::{Cause, Missing, Pace, has_replicas_to_reconcile};
use crate::state::{AllocationReason, Phase, ReplicaSets, ReplicaState};

/// What came of trying to replace one allocation.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step {
    /// It was stopped, or an extra replica was started beside it.
    Made,
    NoPlace,
    /// The floor forbids stopping it, and no extra replica could start.
    NotAllowed,
}

impl Round<'_, '_> {
    /// One replacement may make room for another, so those that fail are tried again. Returns
    /// whether anything was placed or stopped.
    pub(super) fn roll_out_all(&mut self, jobs: &[JobId], missing: Missing) -> Result<bool> {
        let at_start = self.changes();
        let mut jobs = jobs.to_vec();
        while !jobs.is_empty() {
            let before = self.changes();
            for id in std::mem::take(&mut jobs) {
                if self.roll_out_job(id, missing)? {
                    jobs.push(id);
                }
            }
            // Last, since any replacement may make room for a replica that had nowhere to go.
            if self.changes() == before {
                for &id in &jobs {
                    if !self.state.job(id).spec.gang {
                        for group in self.state.groups(id).collect::<Vec<_>>() {
                            self.stop_stranded(group);
                        }
                    }
                }
            }
            self.needs_another_pass |= self.drain_system_jobs();
            if self.changes() == before {
                break;
            }
            jobs.retain(|&id| {
                self.state
                    .job_status(id)
                    .groups
                    .iter()
                    .any(has_replicas_to_reconcile)
            });
        }
        Ok(self.changes() != at_start)
    }

    /// Returns false if the queue must try the job's missing replicas again before it goes on: it has
    /// begun to move to another domain, which may have a place for them.
    fn roll_out_job(&mut self, id: JobId, missing: Missing) -> Result<bool> {
        if self.state.job(id).spec.gang {
            self.replace_gang(id)?;
            return Ok(true);
        }
        for group in self.state.groups(id).collect::<Vec<_>>() {
            let replacer = &mut self.replacer_for(group, missing);
            self.roll_out(replacer)?;
            if replacer.missing != missing {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// How many allocations the round has placed, and how many it has stopped.
    pub(super) fn changes(&self) -> (u64, usize) {
        (self.placed_count(), self.stopped.len())
    }

    /// Returns the nodes of the outdated allocations whose replacement had no place.
    pub(super) fn roll_out(&mut self, replacer: &mut Replacer) -> Result<Vec<NodeId>> {
        let group = replacer.group();
        let job = self.state.job(group.job);
        let has_work = has_replicas_to_reconcile(self.state.group_status(group))
            || job.falls_back(group.group);
        if !has_work || job.wanted(group.group) == 0 {
            return Ok(Vec::new());
        }
        self.replace_requested(replacer)?;
        self.settle_extras(replacer);
        self.scale_down(group);
        self.restart_updated(replacer)?;
        self.start_canaries(replacer)?;
        self.migrate_all(replacer)?;
        self.update_all(replacer)
    }

    /// Places the replicas that had the new version, and the extra ones, which the queue leaves alone.
    fn restart_updated(&mut self, replacer: &mut Replacer) -> Result<()> {
        let group = replacer.group();
        let status = self.state.group_status(group);
        let vacated: Vec<_> = if status.counts.left_to_update > 0 {
            status.sets().vacated.iter().copied().collect()
        } else {
            status.sets().vacated_extras().collect()
        };
        for index in vacated {
            let is_due = self
                .state
                .replica_state(group.replica(index))
                .is_some_and(|replica| {
                    replica.phase == Phase::Schedulable
                        && (index.is_extra() || replica.restarts_as == Some(Version::Current))
                });
            if is_due {
                self.restart(replacer, index, AllocationReason::Placed)?;
            }
        }
        Ok(())
    }

    /// Worst first: replicas that the update has already counted, missing ones, unavailable ones, and
    /// then the rest by index.
    fn update_all(&mut self, replacer: &mut Replacer) -> Result<Vec<NodeId>> {
        let group = replacer.group();
        let mut blocked = Vec::new();
        if !replacer.pace(self.state).is_update_open() {
            return Ok(blocked);
        }
        let sets = self.sets(group);
        let awaited = &sets.unavailable_to_replace & &sets.awaiting_health;
        for &index in &awaited {
            self.update(replacer, index, &mut blocked)?;
        }
        self.update_vacated(replacer)?;
        self.place_under_new_rules(replacer)?;
        if self.state.group_status(group).counts.outdated == 0 {
            return Ok(blocked);
        }
        self.update_held_by_budgets(replacer)?;
        let unavailable = self.sets(group).unavailable_to_replace.clone();
        for &index in unavailable.difference(&awaited) {
            self.update(replacer, index, &mut blocked)?;
        }
        let mut from = ReplicaIndex::MIN;
        while !replacer.pace(self.state).update_budget().is_zero()
            && let Some(&index) = self.sets(group).to_replace_alone.range(from..).next()
        {
            let is_untried = !awaited.contains(&index) && !unavailable.contains(&index);
            if is_untried && self.update(replacer, index, &mut blocked)? == Some(Step::NotAllowed) {
                break;
            }
            from = index.next();
        }
        Ok(blocked)
    }

    /// Each extra replica is stopped only if its replica is then updated.
    fn update_held_by_budgets(&mut self, replacer: &mut Replacer) -> Result<()> {
        let group = replacer.group();
        let mut from = ReplicaIndex::MIN;
        loop {
            let pace = replacer.pace(self.state);
            let Some(index) = pace.held_by_budgets().find(|&index| index >= from) else {
                return Ok(());
            };
            from = index.next();
            if self.was_placed_now(group, index.extra()) {
                self.outlook.has_put_off = true;
                continue;
            }
            let start = self.checkpoint();
            let extra = self.sets(group).extras[&index.extra()];
            self.stop(extra, AllocationReason::Updated);
            self.state
                .edit_replica(group.replica(index.extra()), |replica| {
                    *replica = ReplicaState::default()
                });
            if self.update(replacer, index, &mut Vec::new())? == Some(Step::Made) {
                self.offer_to_system_jobs(self.state.allocation(extra).node);
            } else {
                self.roll_back(start);
            }
        }
    }

    fn update_vacated(&mut self, replacer: &mut Replacer) -> Result<()> {
        let group = replacer.group();
        let is_per_node = self.state.job(group.job).spec.kind.is_per_node();
        let mut from = ReplicaIndex::MIN;
        while !replacer.pace(self.state).update_budget().is_zero()
            && let Some(&index) = self.sets(group).vacated.range(from..).next()
        {
            // Where one has no place, nor has the next, unless each has a node of its own.
            if self.may_update_vacated(replacer, index)
                && !self.place_as_update(replacer, index)?
                && !is_per_node
            {
                break;
            }
            from = index.next();
        }
        Ok(())
    }

    /// `None` if the replica has no outdated allocation, or its turn has not come.
    fn update(
        &mut self,
        replacer: &mut Replacer,
        index: ReplicaIndex,
        blocked: &mut Vec<NodeId>,
    ) -> Result<Option<Step>> {
        let group = replacer.group();
        let Some(old) = self.replaceable(group, index) else {
            return Ok(None);
        };
        if !self.is_ready_for_update(replacer, index, old) {
            return Ok(None);
        }
        let replacement = Replacement::for_update(self.state, group);
        let step = self.replace_within_floor(replacer, index, replacement, Cause::Update)?;
        if step == Step::NoPlace {
            blocked.push(self.state.allocation(old).node);
        }
        Ok(Some(step))
    }

    /// Starts the replacement beside the old allocation if the group may surge, or else in its stead.
    pub(super) fn replace_within_floor(
        &mut self,
        replacer: &mut Replacer,
        index: ReplicaIndex,
        replacement: Replacement,
        cause: Cause,
    ) -> Result<Step> {
        self.check_interrupt()?;
        let status = self.state.group_status(replacer.group());
        let old = status.allocation(index).expect("the caller has looked");
        let allocation = self.state.allocation(old);
        let pace = replacer.pace(self.state);
        let may_stop = pace.may_replace(allocation, cause);
        let may_surge =
            allocation.is_available() && pace.surge_budget() > 0 && !status.sets().has_extra(index);
        if may_stop && self.surely_has_no_place(replacer, old, replacement) {
            return Ok(Step::NoPlace);
        }
        // Evicting other work for an extra replica is the last resort.
        Ok(
            if may_surge && self.surge(replacer, index, replacement, !may_stop) {
                Step::Made
            } else if !may_stop {
                Step::NotAllowed
            } else if self.replace(replacer, old, replacement) {
                Step::Made
            } else {
                Step::NoPlace
            },
        )
    }

    /// A replica's allocation, unless its replacement has already started beside it.
    pub(super) fn replaceable(
        &mut self,
        group: GroupRef,
        index: ReplicaIndex,
    ) -> Option<AllocationId> {
        let status = self.state.group_status(group);
        let id = status
            .allocation(index)
            .filter(|_| status.sets().to_replace.contains(&index))?;
        // No plan both starts and stops an allocation.
        if id >= self.first_new {
            self.outlook.has_put_off = true;
            return None;
        }
        let pace = Pace::new(self.state, group, Missing::Untried);
        (!pace.is_surging(index)).then_some(id)
    }

    pub(super) fn is_ready_for_update(
        &self,
        replacer: &Replacer,
        index: ReplicaIndex,
        old: AllocationId,
    ) -> bool {
        let group = replacer.group();
        self.state
            .job(group.job)
            .is_outdated(self.state.allocation(old))
            && !self.sets(group).has_extra(index)
            && replacer.pace(self.state).may_update(index)
    }

    pub(super) fn sets(&self, group: GroupRef) -> &ReplicaSets {
        self.state.group_status(group).sets()
    }
}
