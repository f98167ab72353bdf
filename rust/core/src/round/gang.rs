//! Gang scheduling: places all of a job's waiting replicas, or none.

use std::collections::BTreeMap;

use super::Round;
use super::placement::PlacementOptions;
use crate::forecast::largest_first;
use crate::model::{AllocationId, GroupRef, JobId, NodeId, ReplicaIndex, Result};
use crate::preemption::Preemptor;
use crate::queue::{Missing, placeable};
use crate::rules::{CapacityView, Topology, count_replicas};
use crate::state::{
    AllocationReason, DomainId, Effect, GroupStatus, ReplicaState, State, Status, When,
};

/// How many domains of a `same_property` a gang tries in one round.
const MAX_DOMAINS: usize = 8;
/// So many nodes' capacity can be counted in the time that it takes to place a member and undo that.
const MEMBER_COST: usize = 16;

impl Round<'_, '_> {
    /// Returns false, having changed nothing, if some member has no place.
    ///
    /// `options` apply to every group of their job.
    pub(super) fn place_gang(
        &mut self,
        options: &PlacementOptions,
        reason: AllocationReason,
    ) -> Result<bool> {
        let (gang_failed_on, avoided) = failed_nodes(self.state, options.group.group.job);
        let options = PlacementOptions {
            gang_failed_on,
            ..options.clone()
        };
        let without_preemption = PlacementOptions {
            claimant: None,
            ..options.clone()
        };
        // If it cannot keep off all the nodes that it avoids, it tries with the worse half of them.
        let mut count = avoided.len();
        while count > 0 {
            let elsewhere = PlacementOptions {
                excluded: avoided[..count].to_vec(),
                ..without_preemption.clone()
            };
            if self.place_gang_in_some_domain(elsewhere, reason)? {
                return Ok(true);
            }
            count /= 2;
        }
        let job = options.group.group.job;
        let is_placed = self.place_gang_in_some_domain(without_preemption, reason)?
            || (self.may_preempt(&options) && self.place_gang_in_some_domain(options, reason)?);
        if !is_placed && depends_on_order(self.state, job) {
            self.blocked_gang_at.get_or_insert(self.placed_count());
        }
        Ok(is_placed)
    }

    /// Stops all of a gang's members if one has gone, or must go.
    pub(super) fn stop_broken_gang(&mut self, id: JobId) {
        let job = self.state.job(id);
        if !job.spec.gang && !self.state.job_record(id).gang_broken {
            return;
        }
        let status = self.state.job_status(id);
        let must_leave = |group: &GroupStatus| {
            !(group.sets().to_migrate.is_empty() && group.sets().must_stop.is_empty())
        };
        if !self.state.job_record(id).gang_broken && !status.groups.iter().any(must_leave) {
            return;
        }
        for member in status.active_allocations().collect::<Vec<_>>() {
            if self.state.allocation(member).must_stop.is_some() {
                self.stop_as_requested(member);
                self.state.await_exit(member);
            } else {
                self.stop(member, AllocationReason::GangBroken);
            }
        }
        self.state.apply(Effect::GangBroken(id, false));
    }

    /// Replaces all of a gang's outdated members, or none. If one breaks its rules, all are replaced.
    pub(super) fn replace_gang(&mut self, job: JobId) -> Result<()> {
        // It may have had extra replicas before it was a gang.
        for group in self.state.groups(job).collect::<Vec<_>>() {
            self.settle_extras(&self.replacer_for(group, Missing::Untried));
        }
        let status = self.state.job_status(job);
        let members: Vec<_> = if status.has_any(|counts| counts.leaving) {
            status.active_allocations().collect()
        } else {
            status.allocations_to_replace().collect()
        };
        if members.iter().all(|&id| id >= self.first_new) {
            return Ok(());
        }
        let start = self.checkpoint();
        for id in members {
            let member = self.state.allocation(id);
            let origin = member.replica().expect("a member is a replica");
            if self.state.job(job).is_outdated(member) {
                self.stop(id, self.why_replaced(id));
            } else {
                self.stop(id, AllocationReason::GangBroken);
                // Its replacement is placed now, as pending until it has exited.
                self.state
                    .edit_replica(origin.replica_ref(), ReplicaState::occupy);
            }
        }
        let first_group = self
            .state
            .groups(job)
            .next()
            .expect("a job has a group")
            .current();
        let claim = self.claimant_for(first_group);
        let claimant = claim.as_ref().map(|(claimant, prices)| (*claimant, prices));
        let options = PlacementOptions {
            claimant,
            ..PlacementOptions::new(first_group)
        };
        if self.place_gang(&options, AllocationReason::Replacement)? {
            for position in start.stopped..self.stopped.len() {
                self.offer_to_system_jobs(self.state.allocation(self.stopped[position]).node);
            }
        } else {
            self.roll_back(start);
            if let Some((claimant, _)) = claimant {
                self.outlook.add_blocked(&claimant);
            }
        }
        Ok(())
    }

    fn place_gang_in_some_domain(
        &mut self,
        mut options: PlacementOptions,
        reason: AllocationReason,
    ) -> Result<bool> {
        while options.tried_domains.len() < MAX_DOMAINS {
            let start = self.state.savepoint();
            let budget = self.preemptor.as_ref().map(Preemptor::budget);
            let first_member = self.state.next_allocation_id();
            if self.place_members(&options, reason)? {
                self.start_together(first_member);
                return Ok(true);
            }
            let domain = self.domain_fixed_by(first_member);
            self.state.roll_back(start);
            if let (Some(preemptor), Some(budget)) = (&mut self.preemptor, budget) {
                preemptor.roll_back(budget);
            }
            match domain {
                Some(domain) if !options.tried_domains.contains(&domain) => {
                    options.tried_domains.push(domain)
                }
                _ => break,
            }
        }
        Ok(false)
    }

    fn may_preempt(&self, options: &PlacementOptions) -> bool {
        options.claimant.is_some() && self.preemptor.is_some()
    }

    fn place_members(
        &mut self,
        options: &PlacementOptions,
        reason: AllocationReason,
    ) -> Result<bool> {
        let groups = largest_first(self.state, options.group.group.job).into_iter();
        let groups: Vec<_> = groups
            .map(|group| (group, placeable(self.state, group)))
            .collect();
        for &(group, members) in &groups {
            let options = PlacementOptions {
                group: group.current(),
                prefer: self.state.preferred_nodes(group),
                ..options.clone()
            };
            let count_after = self.members_before_capacity_check(&options);
            let mut index = ReplicaIndex::MIN;
            for placed in 0..members {
                self.check_interrupt()?;
                if Some(placed) == count_after
                    && !self.may_have_capacity(&options, members - placed)
                {
                    return Ok(false);
                }
                index = self.state.group_status(group).next_unfilled(index);
                if !self.place_replica(&options, index, reason) {
                    return Ok(false);
                }
            }
        }
        Ok(groups.iter().any(|&(_, members)| members > 0))
    }

    /// After how many members placing them has cost what counting the capacity for the rest would.
    fn members_before_capacity_check(&self, options: &PlacementOptions) -> Option<u32> {
        if self.may_preempt(options) || !self.placer.tuning().indexes {
            return None;
        }
        let reserved = if options.may_use_reservation {
            self.state.reserved_nodes().count()
        } else {
            0
        };
        Some(1 + (self.state.stored().nodes.len() / (MEMBER_COST + reserved)) as u32)
    }

    /// False only if so many more members cannot fit, whatever their count limits.
    fn may_have_capacity(&mut self, options: &PlacementOptions, members: u32) -> bool {
        let query = self
            .placer
            .query(self.state, self.state.demand(options.group));
        let view = CapacityView {
            when: When::AfterExits,
            includes_reserved: options.may_use_reservation,
        };
        count_replicas(
            query,
            &Topology::default(),
            query.eligible.iter(),
            view,
            members,
        ) == members
    }

    /// If any member from `first` on must wait for an exit, then they all do.
    fn start_together(&mut self, first: AllocationId) {
        let mut after = Vec::new();
        for id in self.placed_since(first) {
            after.extend(&self.state.allocation(id).details().after);
        }
        if after.is_empty() {
            return;
        }
        after.sort_unstable();
        after.dedup();
        for id in self.placed_since(first) {
            self.state.edit_allocation(id, |member| {
                member.status = Status::Pending;
                member.details_mut().after.clone_from(&after);
            });
        }
    }

    /// The domain of its `same_property` to which a gang's first member, if placed, tied it.
    fn domain_fixed_by(&self, first_member: AllocationId) -> Option<DomainId> {
        let member = self.state.stored().allocations.get(first_member)?;
        Topology::new(self.state, Some(member.replica()?.group_ref().current()))
            .fixed_domain(member.node)
    }
}

/// Whether a gang's first members may take nodes that the others needed. It may then fit once other
/// work has taken room, and so sent those members elsewhere.
fn depends_on_order(state: &State, job: JobId) -> bool {
    let is_limited =
        |group: GroupRef| !Topology::new(state, Some(group.current())).is_order_independent();
    state.job(job).spec.groups.len() > 1 || state.groups(job).any(is_limited)
}

/// The nodes on which any of a gang's members has failed, and those of them that it avoids, worst
/// first. A member's place is as good as another's, so they share what they have learned.
fn failed_nodes(state: &State, job: JobId) -> (Vec<NodeId>, Vec<NodeId>) {
    struct Failures {
        /// How many other nodes a member has failed on since it failed here, at the least.
        age: usize,
        is_avoided: bool,
    }
    let mut by_node = BTreeMap::<NodeId, Failures>::new();
    for replica in state.job_record(job).replicas.values() {
        for (age, &node) in replica.failed_on.iter().enumerate() {
            let is_avoided = replica.avoids_failed_nodes;
            by_node
                .entry(node)
                .and_modify(|failures| {
                    failures.age = failures.age.min(age);
                    failures.is_avoided = true;
                })
                .or_insert(Failures { age, is_avoided });
        }
    }
    let mut avoided: Vec<_> = by_node
        .iter()
        .filter(|(_, failures)| failures.is_avoided)
        .collect();
    avoided.sort_by_key(|(_, failures)| failures.age);
    let avoided = avoided.into_iter().map(|(&node, _)| node).collect();
    (by_node.into_keys().collect(), avoided)
}
