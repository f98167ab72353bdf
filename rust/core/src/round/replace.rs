//! Reconciles a job with its allocations: stops what it no longer wants, and carries out rolling
//! updates and migrations.

use super::Round;
use super::placement::PlacementOptions;
use crate::fair::{Claimant, Prices};
use crate::model::{
    AllocationId, GroupId, GroupRef, JobId, JobType, NodeId, NodeMode, ReplicaIndex, Result,
};
use crate::queue::pace::{budget, due_replacements, free_replacements};
use crate::state::{AllocationReason, Effect, Rank};

/// The replacement of one group's allocations within a round.
struct Rollout<'a> {
    options: PlacementOptions<'a>,
    /// Set once a replacement has searched the whole pool for victims in vain.
    has_searched_for_victims: bool,
}

impl Round<'_, '_> {
    pub(super) fn stop_unwanted(&mut self, id: JobId) {
        let job = self.state.job(id).clone();
        let reason = if job.stopped {
            AllocationReason::JobStopped
        } else {
            AllocationReason::ScaledDown
        };
        for group in job.group_ids() {
            let status = self.state.group_status(id.group(group));
            let surplus: Vec<_> = status
                .active_allocations()
                .rev()
                .take(status.counts.surplus as usize)
                .collect();
            for allocation in surplus {
                self.stop(allocation, reason);
            }
        }
        let status = self.state.job_status(id);
        let must_leave_node = |member| self.why_replaced(member) != AllocationReason::Updated;
        if self.state.job_record(id).gang_broken
            || (job.spec.gang && status.allocations_to_replace().any(must_leave_node))
        {
            for member in status.active_allocations().collect::<Vec<_>>() {
                self.stop(member, AllocationReason::GangBroken);
            }
            self.state.apply(Effect::GangBroken(id, false));
        }
    }

    /// One replacement may make room for another, so those that fail are tried again.
    pub(super) fn replace_all(&mut self, jobs: &[JobId]) -> Result<()> {
        let mut jobs = jobs.to_vec();
        loop {
            let stopped_before = self.stopped.len();
            for &id in &jobs {
                let job = self.state.job(id).clone();
                if job.spec.gang {
                    self.replace_gang(id)?;
                    continue;
                }
                for group in job.current_groups() {
                    self.roll_out(id.group(group))?;
                }
            }
            self.drain_system_jobs();
            if self.stopped.len() == stopped_before {
                return Ok(());
            }
            jobs.retain(|&id| self.blocked_replacements(id) > 0);
        }
    }

    /// After a round: how many replacements `max_parallel` allows, but no node can take.
    pub(super) fn blocked_replacements(&self, job: JobId) -> u32 {
        self.state
            .groups(job)
            .map(|group| due_replacements(self.state, group))
            .sum()
    }

    /// Replaces a group's allocations, lowest index first, `max_parallel` at a time.
    fn roll_out(&mut self, group: GroupRef) -> Result<()> {
        if self.state.group_status(group).to_replace.is_empty() {
            return Ok(());
        }
        self.stop_awaiting_unusable_nodes(group);
        let mut rollout = Rollout {
            options: self.options_for(group),
            has_searched_for_victims: false,
        };
        for index in free_replacements(self.state, group).collect::<Vec<_>>() {
            self.replace(&mut rollout, index)?;
        }
        let mut from = ReplicaIndex::MIN;
        while !budget(self.state, group).is_zero()
            && let Some(&index) = self
                .state
                .group_status(group)
                .to_replace
                .range(from..)
                .next()
        {
            self.replace(&mut rollout, index)?;
            from = index.next();
        }
        Ok(())
    }

    fn replace(&mut self, rollout: &mut Rollout, index: ReplicaIndex) -> Result<()> {
        self.check_interrupt()?;
        let group = rollout.options.group;
        let job = self.state.job(group.job);
        let is_paced = job.group_spec(group.group).max_parallel > 0;
        rollout.options.only = job.node_of(index);
        let Some(old) = self.state.group_status(group).allocation(index) else {
            return Ok(());
        };
        let reason = self.why_replaced(old);
        let start = self.state.savepoint();
        let stopped_before = self.stopped.len();
        self.stop(old, reason);
        let is_replaced = self.place_replacement(rollout, index, self.state.allocation(old).node);
        // An outdated allocation is better than none. One that breaks a rule, or is drained, is not.
        if !is_replaced && reason == AllocationReason::Updated {
            self.state.roll_back(start);
            self.stopped.truncate(stopped_before);
        } else if is_paced && (is_replaced || reason == AllocationReason::Drained) {
            self.state.edit_replica(group.replica(index), |replica| {
                replica.awaiting_health = true
            });
        }
        Ok(())
    }

    /// For a replica whose allocation has just been told to stop on `old_node`.
    fn place_replacement(
        &mut self,
        rollout: &mut Rollout,
        index: ReplicaIndex,
        old_node: NodeId,
    ) -> bool {
        let options = &rollout.options;
        if self.place_replica(options, index, AllocationReason::Replacement) {
            return true;
        }
        let Some((claimant, prices)) = self.claimant_for(options.group) else {
            return false;
        };
        // After one search in vain, only the node that this replica is leaving has anything new.
        let only = options
            .only
            .or(rollout.has_searched_for_victims.then_some(old_node));
        let preempting = PlacementOptions {
            only,
            claimant: Some((claimant, &prices)),
            ..options.clone()
        };
        let is_placed = self.place_replica(&preempting, index, AllocationReason::Replacement);
        rollout.has_searched_for_victims |= !is_placed;
        is_placed
    }

    /// Replaces all of a gang's outdated members, or none.
    fn replace_gang(&mut self, job: JobId) -> Result<()> {
        let outdated: Vec<_> = self
            .state
            .job_status(job)
            .allocations_to_replace()
            .collect();
        if outdated.is_empty() {
            return Ok(());
        }
        let start = self.state.savepoint();
        let stopped_before = self.stopped.len();
        for member in outdated {
            self.stop(member, AllocationReason::Updated);
        }
        let first_group = job.group(GroupId::MIN);
        let claim = self.claimant_for(first_group);
        let claimant = claim.as_ref().map(|(claimant, prices)| (*claimant, prices));
        let options = PlacementOptions {
            claimant,
            ..PlacementOptions::new(first_group)
        };
        if !self.place_gang(&options, AllocationReason::Replacement)? {
            self.state.roll_back(start);
            self.stopped.truncate(stopped_before);
        }
        Ok(())
    }

    /// How a replacement would stand if it were queued. `None` without preemption.
    fn claimant_for(&mut self, group: GroupRef) -> Option<(Claimant, Prices)> {
        self.preemptor.as_mut()?.forget_failures();
        self.sync_queue();
        let job = self.state.job(group.job);
        let rank = Rank::of_waiting(job, group.group);
        let prices = Prices::of(self.state, self.state.pool_of(group.job));
        let cumulative = self.queue.cumulative_request(self.state, group.job, rank);
        let claimant = Claimant::new(
            self.state,
            group.job,
            rank,
            &cumulative,
            &self.policies[job.account],
            &prices,
        );
        Some((claimant, prices))
    }

    fn why_replaced(&self, id: AllocationId) -> AllocationReason {
        let allocation = self.state.allocation(id);
        let is_service = allocation
            .job()
            .is_some_and(|job| self.state.job(job).spec.kind == JobType::Service);
        if allocation.misplaced {
            AllocationReason::BrokeRules
        } else if is_service && self.state.node(allocation.node).mode == NodeMode::Draining {
            AllocationReason::Drained
        } else {
            AllocationReason::Updated
        }
    }
}
