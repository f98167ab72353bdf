//! How fast an update or a drain may go, and the floor on available replicas that no stop may cross.
//!
//! Rounds act by it, and `explain` and `deployment` report by it.

use std::collections::BTreeSet;

use crate::model::{AllocationId, Allowance, GroupRef, GroupSpec, JobType, OnDrain, ReplicaIndex};
use crate::rules::{budgets_let_stop, disruptions_allowed};
use crate::state::{Allocation, GroupStatus, Job, Phase, State};

/// Why the scheduler would stop an allocation.
#[derive(Clone, Copy, PartialEq)]
pub enum Cause {
    /// Also a scale-down, and an extra replica that is no longer needed.
    Update,
    Drain,
}

/// What is known of the replicas that are schedulable and have no allocation.
#[derive(Clone, Copy, PartialEq)]
pub enum Missing {
    /// They may be about to get one, so they count as down.
    Untried,
    /// The round has tried them all.
    Unplaceable,
}

/// For a group of a job's current version.
#[derive(Clone, Copy)]
pub struct Pace<'a> {
    state: &'a State,
    group: GroupRef,
    job: &'a Job,
    spec: &'a GroupSpec,
    status: &'a GroupStatus,
    missing: Missing,
}

impl<'a> Pace<'a> {
    pub fn new(state: &'a State, group: GroupRef, missing: Missing) -> Self {
        let job = state.job(group.job);
        Self {
            state,
            group,
            job,
            spec: job.group_spec(group.group),
            status: state.group_status(group),
            missing,
        }
    }

    /// How many replicas should run. For a system job, those that do or that will restart.
    pub fn count(&self) -> u32 {
        let wanted = self.job.wanted(self.group.group);
        if self.job.spec.kind.is_per_node() && wanted > 0 {
            self.status.counts.active + self.status.sets().vacated.len() as u32
        } else {
            wanted
        }
    }

    /// The replicas that are schedulable and have no allocation.
    pub fn missing(&self) -> u32 {
        let counts = self.status.counts;
        self.count().saturating_sub(counts.filled) + counts.left_to_update
    }

    /// Whether the group has an update that is not complete.
    pub fn is_updating(&self) -> bool {
        let counts = self.status.counts;
        let is_outdated = |&id: &_| self.job.is_outdated(self.state.allocation(id));
        self.job.wanted(self.group.group) > 0
            && (self.job.group(self.group.group).update.is_some()
                || counts.outdated + counts.updating > 0
                || (counts.updated == 0 && !self.status.sets().awaiting_health.is_empty())
                || self.status.sets().extras.values().any(is_outdated))
    }

    // The floor

    pub fn floor(&self, cause: Cause) -> u32 {
        let stays_up = matches!(self.job.spec.kind, JobType::Service | JobType::System);
        if !stays_up || self.job.spec.gang {
            return 0;
        }
        let pace = match cause {
            Cause::Update => self.spec.max_parallel,
            Cause::Drain => self.spec.drain_pace(),
        };
        let evicts_at_once =
            (self.spec.on_drain, self.spec.drain_parallel) == (Some(OnDrain::Evict), Some(0));
        match self.spec.min_available {
            _ if cause == Cause::Drain && evicts_at_once => 0,
            Some(floor) => floor.min(self.count()),
            None if pace == 0 => 0,
            None => self.count().saturating_sub(pace),
        }
    }

    /// Whether an allocation may be stopped with nothing to take its place.
    pub fn may_stop(&self, allocation: &Allocation, cause: Cause) -> bool {
        if allocation.is_available() {
            self.is_above_floor(cause)
        } else {
            self.may_stop_unavailable(allocation, cause)
        }
    }

    fn may_stop_unavailable(&self, allocation: &Allocation, cause: Cause) -> bool {
        cause == Cause::Update || budgets_let_stop(self.state, allocation)
    }

    /// How many available allocations the disruption budgets over the group let go.
    fn disruptions_allowed(&self, cause: Cause) -> Allowance {
        match cause {
            Cause::Update => Allowance::Unlimited,
            Cause::Drain => disruptions_allowed(self.state, self.group),
        }
    }

    pub fn is_above_floor(&self, cause: Cause) -> bool {
        self.status.counts.available > self.floor(cause)
            && !self.disruptions_allowed(cause).is_zero()
    }

    /// Whether it may be stopped if its replacement has a place.
    pub fn may_replace(&self, allocation: &Allocation, cause: Cause) -> bool {
        if allocation.is_available() {
            self.spare(cause) > 0
        } else {
            self.may_stop_unavailable(allocation, cause)
        }
    }

    /// Whether an extra replica that is no longer needed may be stopped. An available one beside it is
    /// as good as a replacement.
    pub fn may_drop(&self, index: ReplicaIndex, extra: &Allocation) -> bool {
        let regular = self.status.allocation(index.base());
        let is_updated = |id| !self.job.is_outdated(self.state.allocation(id));
        let is_superseded = self.job.is_outdated(extra) && regular.is_some_and(is_updated);
        let is_draining = self.job.must_migrate(extra, self.state.node(extra.node));
        let cause = if is_draining && !is_superseded {
            Cause::Drain
        } else {
            Cause::Update
        };
        if regular.is_some_and(|id| self.state.allocation(id).is_available()) {
            self.may_replace(extra, cause)
        } else {
            self.may_stop(extra, cause)
        }
    }

    /// How many available allocations may be replaced. Replicas that have no place, or have given up,
    /// lower the floor, or they would stall the others for ever.
    fn spare(&self, cause: Cause) -> u32 {
        let counts = self.status.counts;
        let unplaceable = match self.missing {
            Missing::Unplaceable if self.missing() > 0 => {
                self.missing().saturating_sub(self.stood_in_for())
            }
            Missing::Untried | Missing::Unplaceable => 0,
        };
        // A system job's count leaves out the nodes that it has left.
        let given_up = if self.job.spec.kind.is_per_node() {
            counts.given_up_vacated
        } else {
            counts.given_up
        };
        let floor = self.floor(cause).saturating_sub(given_up + unplaceable);
        self.disruptions_allowed(cause)
            .cap(counts.available.saturating_sub(floor))
    }

    /// How many replicas have no allocation, but have an extra one that is to take their place.
    fn stood_in_for(&self) -> u32 {
        let indexes = self.status.sets().extras.keys().map(|extra| extra.base());
        let is_missing = |&index: &_| {
            self.job.wants(self.group.group, index) && self.status.allocation(index).is_none()
        };
        indexes.filter(is_missing).count() as u32
    }

    // Budgets

    /// Whether the update may replace old replicas: it has not failed, and needs no promotion.
    pub fn is_update_open(&self) -> bool {
        let record = self.state.job_record(self.group.job);
        !record.rollout().has_failed() && !record.awaits_promotion(self.group.group)
    }

    /// How many more replicas `max_parallel` lets await an update's health check.
    pub fn update_budget(&self) -> Allowance {
        // With no stable version, it is the queue that restarts those that are lost, and only later.
        let is_queued = self.missing == Missing::Untried && !self.job.falls_back(self.group.group);
        let in_flight = if is_queued && self.missing() > 0 {
            self.status.sets().awaiting_health.len() as u32
        } else {
            self.status.counts.updating
        };
        self.budget(self.spec.max_parallel, in_flight)
    }

    /// Whether the update may give a replica the new version now, floor permitting.
    pub fn may_update(&self, index: ReplicaIndex) -> bool {
        let is_counted = self
            .state
            .replica_state(self.group.replica(index))
            .is_some_and(|replica| replica.is_updating());
        self.is_update_open() && (is_counted || !self.update_budget().is_zero())
    }

    /// How many more replicas may move off draining nodes before one of them is healthy.
    pub fn drain_budget(&self) -> Allowance {
        let about_to_restart = match self.missing {
            Missing::Untried => self.missing(),
            Missing::Unplaceable => 0,
        };
        self.budget(
            self.spec.drain_pace(),
            self.status.counts.restarting + about_to_restart,
        )
    }

    fn budget(&self, pace: u32, in_flight: u32) -> Allowance {
        if pace == 0 || self.job.spec.gang {
            return Allowance::Unlimited;
        }
        Allowance::AtMost(pace).minus(in_flight)
    }

    /// How many more replicas may start above the count.
    pub fn surge_budget(&self) -> u32 {
        if self.spec.max_surge == 0 {
            return 0;
        }
        let sets = self.status.sets();
        let will_restart = |&index: &_| self.phase_of(index) != Phase::GaveUp;
        let extras = sets.extras.len() + sets.vacated_extras().filter(will_restart).count();
        self.spec
            .max_surge
            .saturating_sub(extras as u32 + self.status.counts.surplus)
    }

    /// Whether a replica's replacement has started beside it, so that it only waits for that one.
    /// A drain does not wait for one that is a canary, has given up, or has yet to pass an update's
    /// health check, since those may take for ever.
    pub fn is_surging(&self, index: ReplicaIndex) -> bool {
        let sets = self.status.sets();
        let extra = index.extra();
        let may_take_for_ever = || {
            self.is_canary(extra)
                || sets.awaiting_health.contains(&extra)
                || self.phase_of(extra) == Phase::GaveUp
        };
        sets.has_extra(index) && !(sets.to_migrate.contains(&index) && may_take_for_ever())
    }

    /// The outdated replicas whose turn has come, but whose extra one is outdated too and may neither
    /// go nor take over, because of a disruption budget. The update takes that one away itself.
    pub fn held_by_budgets(&self) -> impl Iterator<Item = ReplicaIndex> {
        let is_held = |allocation: &Allocation| {
            (self.job).must_migrate(allocation, self.state.node(allocation.node))
                && !budgets_let_stop(self.state, allocation)
        };
        let sets = self.status.sets();
        let indexes = sets.extras_to_replace.iter().map(|extra| extra.base());
        indexes.filter(move |&index| {
            let extra = self.state.allocation(sets.extras[&index.extra()]);
            self.status.allocation(index).is_some_and(|id| {
                let regular = self.state.allocation(id);
                (is_held(extra) || (is_held(regular) && extra.is_available()))
                    && [regular, extra].iter().all(|it| self.job.is_outdated(it))
                    && self.job.wants(self.group.group, index)
                    && self.may_update(index)
                    && self.may_replace(extra, Cause::Update)
            })
        })
    }

    // Canaries

    /// The extra replicas that are the update's canaries. There are none after promotion.
    pub fn canaries(&self) -> impl Iterator<Item = ReplicaIndex> + use<'a> {
        let record = self.state.job_record(self.group.job);
        let count = if record.awaits_promotion(self.group.group) {
            self.spec.canaries
        } else {
            0
        };
        let indexes = self.job.group(self.group.group).indexes();
        indexes.take(count as usize).map(ReplicaIndex::extra)
    }

    pub fn is_canary(&self, index: ReplicaIndex) -> bool {
        let record = self.job.group(self.group.group);
        let index = index.base();
        let skipped_before = record.skipped.partition_point(|&skipped| skipped < index);
        self.state
            .job_record(self.group.job)
            .awaits_promotion(self.group.group)
            && !record.is_skipped(index)
            && index.0 - (skipped_before as u32) < self.spec.canaries
    }

    /// While promotion is awaited: the extra replicas with an allocation that are not canaries.
    fn other_extras(&self) -> impl Iterator<Item = ReplicaIndex> {
        let first_skipped = self.job.group(self.group.group).skipped.first();
        let beyond = ReplicaIndex(self.spec.canaries);
        let from = first_skipped.map_or(beyond, |&skipped| skipped.min(beyond));
        let extras = self.status.sets().extras.range(from.extra()..);
        extras
            .map(|(&index, _)| index)
            .filter(|&index| !self.is_canary(index))
    }

    /// The extra replicas with an allocation, but for those that surely only wait: for their health
    /// or, as canaries, for promotion.
    pub fn extras_to_settle(&self) -> BTreeSet<ReplicaIndex> {
        let sets = self.status.sets();
        if self.job.spec.gang || self.spec.stop_first {
            sets.extras.keys().copied().collect()
        } else if self
            .state
            .job_record(self.group.job)
            .awaits_promotion(self.group.group)
        {
            let to_replace = sets.extras_to_replace.iter().copied();
            self.other_extras().chain(to_replace).collect()
        } else {
            sets.unsettled_extras.clone()
        }
    }

    pub fn are_canaries_healthy(&self) -> bool {
        let mut unavailable = self
            .status
            .sets()
            .unavailable
            .range(ReplicaIndex::MIN.extra()..);
        !unavailable.any(|&index| self.is_canary(index))
            && self.healthy_canaries() == self.spec.canaries
    }

    pub fn healthy_canaries(&self) -> u32 {
        let is_healthy = |allocation: &Allocation| {
            allocation.healthy && allocation.is_available() && !self.job.is_outdated(allocation)
        };
        let extras = self.status.sets().extras.iter();
        extras
            .filter(|&(&index, &id)| self.is_canary(index) && is_healthy(self.state.allocation(id)))
            .count() as u32
    }

    // What is due

    /// How many replicas a round would try to place outside the queue. After a round, these are the
    /// ones that found no place.
    pub fn due(&self) -> u32 {
        let sets = self.status.sets();
        if self.job.spec.gang {
            return sets.to_replace.len() as u32;
        }
        let is_schedulable = |&index: &_| self.phase_of(index) == Phase::Schedulable;
        let restarts = sets.vacated_extras().filter(is_schedulable).count() as u32
            + self.status.counts.left_to_update;
        let held = self.held_by_budgets().count() as u32;
        restarts + self.canaries_to_start() + self.due_replacements() + held
    }

    pub fn canaries_to_start(&self) -> u32 {
        let record = self.state.job_record(self.group.job);
        if !record.awaits_promotion(self.group.group) || record.rollout().has_failed() {
            return 0;
        }
        let sets = self.status.sets();
        let active = sets.extras.len() - self.other_extras().count();
        let vacated = sets.vacated_extras().filter(|&index| self.is_canary(index));
        self.spec.canaries - (active + vacated.count()) as u32
    }

    /// Those of [`Self::due`] that would take the place of an active allocation.
    pub fn due_replacements(&self) -> u32 {
        let sets = self.status.sets();
        let has_turn = |budget: Allowance, cause| {
            !budget.is_zero() && self.spare(cause) + self.surge_budget() > 0
        };
        let may_have_any = !sets.unavailable_to_replace.is_empty()
            || (self.job.spec.kind.finishes()
                && !sets.to_replace.is_empty()
                && !self.update_budget().is_zero())
            || (!sets.to_replace.is_empty()
                && self.is_update_open()
                && has_turn(self.update_budget(), Cause::Update))
            || (!sets.to_migrate.is_empty() && has_turn(self.drain_budget(), Cause::Drain));
        if !may_have_any {
            return 0;
        }
        let is_outdated = |index: &ReplicaIndex| {
            let id = self.status.allocation(*index);
            id.is_some_and(|id| self.job.is_outdated(self.state.allocation(id)))
        };
        let extras = sets.extras.keys().copied().chain(sets.vacated_extras());
        // A drain may yet replace the others, but neither an update nor another extra replica may.
        let (surged, others): (Vec<_>, Vec<_>) = extras
            .map(ReplicaIndex::base)
            .filter(|index| sets.to_replace.contains(index))
            .partition(|&index| self.is_surging(index));
        let count = |indexes: &mut dyn Iterator<Item = &ReplicaIndex>| indexes.count() as u32;
        let surge = self.surge_budget();

        let mut updates = 0;
        if self.is_update_open() {
            let outdated = self.status.counts.outdated
                - count(
                    &mut surged
                        .iter()
                        .chain(&others)
                        .filter(|index| is_outdated(index)),
                );
            let again = count(
                &mut sets
                    .unavailable_to_replace
                    .intersection(&sets.awaiting_health)
                    .filter(|index| is_outdated(index)),
            );
            let unavailable = count(
                &mut sets
                    .unavailable_to_replace
                    .iter()
                    .filter(|index| is_outdated(index)),
            );
            let within_floor = if self.job.spec.kind.finishes() {
                outdated
            } else {
                unavailable + self.spare(Cause::Update) + surge
            };
            updates = outdated.min(within_floor);
            updates = again.min(updates) + self.update_budget().cap(updates.saturating_sub(again));
        }
        let migrating = sets.to_migrate.len() as u32
            - count(
                &mut surged
                    .iter()
                    .filter(|index| sets.to_migrate.contains(index)),
            );
        let unavailable = (sets.unavailable_to_migrate())
            .filter_map(|index| self.status.allocation(index))
            .filter(|&id| budgets_let_stop(self.state, self.state.allocation(id)))
            .count() as u32;
        // Where missing replicas find no place, those of a drain will not either.
        let drains = unavailable
            + self
                .drain_budget()
                .minus(self.missing())
                .cap(self.spare(Cause::Drain) + surge.min(migrating - others.len() as u32));
        (updates + drains.min(migrating)).min((sets.to_replace.len() - surged.len()) as u32)
    }

    /// The allocation that the next replacement would stop. `None` if none is due, or if the floor
    /// means that it must start beside the old one.
    pub fn next_to_stop(&self) -> Option<AllocationId> {
        let sets = self.status.sets();
        let (indexes, cause) = if sets.to_migrate.is_empty() {
            (&sets.to_replace, Cause::Update)
        } else {
            (&sets.to_migrate, Cause::Drain)
        };
        let mut worst_first = sets
            .unavailable_to_replace
            .intersection(indexes)
            .chain(indexes);
        let id = self
            .status
            .allocation(*worst_first.find(|&&index| !self.is_surging(index))?)?;
        (self.due_replacements() > 0 && self.may_replace(self.state.allocation(id), cause))
            .then_some(id)
    }

    fn phase_of(&self, index: ReplicaIndex) -> Phase {
        let replica = self.state.replica_state(self.group.replica(index));
        replica.map_or(Phase::Schedulable, |replica| replica.phase)
    }
}
