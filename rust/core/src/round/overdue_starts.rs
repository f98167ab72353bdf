//! Starts pending work elsewhere, if what it waits for is slow to exit and other room has come free.

use rustc_hash::FxHashSet;

use super::Round;
use super::placement::PlacementOptions;
use crate::model::{AllocationId, GroupVersion, JobId, Result, Seconds, Time, Version};
use crate::rules::{SimulatedNode, Topology};
use crate::state::{Allocation, AllocationReason, Status};

/// Longer than the grace period that Nomad and Kubernetes give a stopping task by default.
const PATIENCE: Seconds = Seconds(60.0);

impl Round<'_, '_> {
    pub(super) fn start_overdue_elsewhere(&mut self) -> Result<()> {
        let now = self.state.now();
        let mut tried_gangs = Vec::new();
        for id in self.state.aggregates().pending.clone() {
            let allocation = self.state.allocation(id);
            let is_to_be_tried =
                |job: &JobId| self.is_overdue(allocation, now) && !tried_gangs.contains(job);
            if let Some(job) = allocation.job().filter(is_to_be_tried) {
                tried_gangs.extend(self.waits_with_its_gang(allocation, job).then_some(job));
                self.needs_another_pass |= self.start_elsewhere(id, job, now)?;
            }
        }
        Ok(())
    }

    /// Notes when the first pending allocation that has room elsewhere will have waited for too long.
    pub(super) fn look_ahead_to_overdue_starts(&mut self) -> Result<()> {
        let mut tried = FxHashSet::default();
        for id in self.state.aggregates().pending.clone() {
            let allocation = self.state.allocation(id);
            let overdue_at = allocation.started_at + PATIENCE;
            let Some(origin) = allocation.replica() else {
                continue;
            };
            let is_to_come = overdue_at > self.state.now() && self.may_start_elsewhere(allocation);
            let Some(version) = self.version_of(allocation).filter(|_| is_to_come) else {
                continue;
            };
            // Of those that are alike, a later one has only its own room to add to the first's.
            let group = origin.group_ref().at(version);
            let domains = Topology::new(self.state, Some(group)).domains_of(allocation.node);
            let is_first = tried.insert((group, overdue_at.0.to_bits(), domains));
            if !is_first && !self.may_start_in_place(id, group) {
                continue;
            }
            let start = self.checkpoint();
            if self.start_elsewhere(id, origin.job, overdue_at)? {
                self.roll_back(start);
                self.outlook.add_event(Some(overdue_at));
                break;
            }
        }
        Ok(())
    }

    fn may_start_in_place(&mut self, id: AllocationId, group: GroupVersion) -> bool {
        let (state, allocation) = (&*self.state, self.state.allocation(id));
        !self.waits_with_its_gang(allocation, group.group.job) && {
            let query = self.placer.query(state, state.demand(group));
            SimulatedNode::new(query, allocation.node).fits_without(|other| other.id == id)
        }
    }

    /// For one that is overdue at `time`. Returns false, having changed nothing, unless it now runs.
    fn start_elsewhere(&mut self, id: AllocationId, job: JobId, time: Time) -> Result<bool> {
        self.check_interrupt()?;
        let start = self.checkpoint();
        let first_new = self.state.next_allocation_id();
        let is_placed = if self.waits_with_its_gang(self.state.allocation(id), job) {
            self.place_gang_again(job, time)?
        } else {
            self.place_again(id)
        };
        let is_running = |new| self.state.allocation(new).status == Status::Running;
        let has_started = is_placed && self.placed_since(first_new).all(is_running);
        if !has_started {
            self.roll_back(start);
        }
        Ok(has_started)
    }

    fn is_overdue(&self, allocation: &Allocation, time: Time) -> bool {
        allocation.started_at + PATIENCE <= time && self.may_start_elsewhere(allocation)
    }

    /// Not if it has only one node to go to, is about to be replaced, or must follow its own forerunner.
    fn may_start_elsewhere(&self, allocation: &Allocation) -> bool {
        let Some(origin) = allocation.replica() else {
            return false;
        };
        let job = self.state.job(origin.job);
        allocation.status == Status::Pending
            && allocation.must_stop.is_none()
            && !job.spec.kind.is_per_node()
            && !self.state.job_record(origin.job).gang_broken
            && job.wants(origin.group, origin.index)
            && self.version_of(allocation).is_some()
            && self
                .sets(origin.group_ref())
                .forerunners_of(origin.index)
                .next()
                .is_none()
    }

    /// False for a member that an elastic gang has only grown by.
    fn waits_with_its_gang(&self, allocation: &Allocation, job: JobId) -> bool {
        let groups = &self.state.job_status(job).groups;
        let pending: u32 = groups.iter().map(|group| group.counts.pending).sum();
        self.state.job(job).spec.gang
            && (pending > 1 || self.state.gang_needing(allocation).is_some())
    }

    /// The version that it could be placed in again.
    fn version_of(&self, allocation: &Allocation) -> Option<Version> {
        let origin = allocation.replica()?;
        let job = self.state.job(origin.job);
        if !job.is_outdated(allocation) {
            return Some(Version::Current);
        }
        (job.falls_back(origin.group) && job.is_stable(allocation)).then_some(Version::Stable)
    }

    /// The new allocation takes the place of the old one in every respect.
    fn place_again(&mut self, id: AllocationId) -> bool {
        let old = self.state.allocation(id).clone();
        let (Some(origin), Some(version)) = (old.replica(), self.version_of(&old)) else {
            return false;
        };
        self.withdraw(id);
        let options = PlacementOptions {
            may_wait: false,
            exempt_until: old.details().exempt_until,
            health_wait: old.health_wait,
            ..self.options_for(origin.group_ref().at(version))
        };
        self.place_replica(&options, origin.index, old.reason)
    }

    fn place_gang_again(&mut self, job: JobId, time: Time) -> Result<bool> {
        let members = self.state.job_status(job).active_allocations();
        let pending: Vec<_> = members
            .map(|id| self.state.allocation(id))
            .filter(|member| member.status == Status::Pending)
            .collect();
        if !pending.iter().all(|member| self.is_overdue(member, time)) {
            return Ok(false);
        }
        let first = pending[0];
        let group = first.replica().expect("a member is a replica").group_ref();
        let options = PlacementOptions {
            may_wait: false,
            exempt_until: first.details().exempt_until,
            ..PlacementOptions::new(group.current())
        };
        let reason = first.reason;
        for id in pending.iter().map(|member| member.id).collect::<Vec<_>>() {
            self.withdraw(id);
        }
        self.place_gang(&options, reason)
    }

    /// Ends a pending allocation, and leaves its replica's record as it was.
    fn withdraw(&mut self, id: AllocationId) {
        let replica = self
            .state
            .allocation(id)
            .replica()
            .expect("a row is never pending")
            .replica_ref();
        let record = self
            .state
            .replica_state(replica)
            .cloned()
            .unwrap_or_default();
        self.stop(id, AllocationReason::StartsElsewhere);
        self.state.edit_replica(replica, |state| *state = record);
    }
}
