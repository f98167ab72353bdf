//! Gang scheduling: places all of a job's waiting replicas, or none.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::Round;
use super::domains::{Domain, domains_with_room};
use super::placement::PlacementOptions;
use crate::model::{AllocationId, GroupRef, JobId, JobType, NodeId, ReplicaIndex, Result, Time};
use crate::preemption::{Cost, Preemptor};
use crate::queue::{Missing, hardest_first, placeable};
use crate::rules::{CapacityView, Level, Topology, count_replicas};
use crate::state::{AllocationReason, Effect, GroupStatus, ReplicaState, State, Status, When};

/// So many nodes' capacity can be counted in the time that it takes to place a member and undo that.
const MEMBER_COST: usize = 16;

/// The members of a gang that are to be placed together, the hardest first.
#[derive(Clone, Copy)]
pub(super) struct Gang<'a> {
    pub members: &'a [(GroupRef, u32)],
    pub reason: AllocationReason,
}

impl Gang<'_> {
    fn levels(&self, state: &State) -> Vec<Option<Level>> {
        let groups: Vec<_> = self.members.iter().map(|&(group, _)| group).collect();
        Level::all_for(state, &groups)
    }
}

impl Round<'_, '_> {
    /// Returns false, having changed nothing, if some member has no place.
    ///
    /// `options` apply to every group of their job. A gang that is growing gets one member, of their group.
    pub(super) fn place_gang(
        &mut self,
        options: &PlacementOptions,
        reason: AllocationReason,
    ) -> Result<bool> {
        let job = options.group.group.job;
        let members = hardest_first(
            self.state,
            &mut self.placer.eligibility,
            options.group.group,
        );
        if members.is_empty()
            || members
                .iter()
                .any(|&(group, count)| placeable(self.state, group) < count)
        {
            return Ok(false);
        }
        let gang = Gang {
            members: &members,
            reason,
        };
        let (gang_failed_on, avoided) = failed_nodes(self.state, job);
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
            if self.place_gang_in_free_room(gang, &elsewhere)? {
                return Ok(true);
            }
            count /= 2;
        }
        let is_placed = self.place_gang_in_free_room(gang, &without_preemption)?
            || (self.may_preempt(&options) && self.place_gang_by_preempting(gang, &options)?);
        if !is_placed && depends_on_order(self.state, &members) {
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
        self.stop_spare_members_that_must_leave(id);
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

    /// An elastic gang gives up such members one by one, and grows again from the queue.
    fn stop_spare_members_that_must_leave(&mut self, id: JobId) {
        if !self.state.job(id).spec.is_elastic() || self.state.job_record(id).gang_broken {
            return;
        }
        for group in self.state.groups(id).collect::<Vec<_>>() {
            let (sets, status) = (self.sets(group), self.state.group_status(group));
            let leaving: Vec<_> = sets
                .must_stop
                .union(&sets.to_migrate)
                .map(|&index| {
                    status
                        .allocation(index)
                        .expect("both sets are of active members")
                })
                .collect();
            if !self
                .state
                .can_spare(group, leaving.iter().map(|&id| self.state.allocation(id)))
            {
                return;
            }
            for member in leaving {
                if self.state.allocation(member).must_stop.is_some() {
                    self.stop_as_requested(member);
                } else {
                    self.stop(member, AllocationReason::Drained);
                }
                self.state.await_exit(member);
            }
        }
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
            may_use_reservation: self.state.job(job).spec.kind == JobType::Service,
            ..PlacementOptions::new(first_group)
        };
        if self.state.is_growing(job) || self.place_gang(&options, AllocationReason::Replacement)? {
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

    /// In the tightest domain that has room, at the first level that has one.
    fn place_gang_in_free_room(&mut self, gang: Gang, options: &PlacementOptions) -> Result<bool> {
        let may_wait = options.may_wait && self.state.aggregates().stopping > 0;
        for level in gang.levels(self.state) {
            let Some(level) = level else {
                return self.arrange(gang, options);
            };
            let nodes = level.domains(self.state);
            for when in [When::Now, When::AfterExits]
                .into_iter()
                .take(1 + usize::from(may_wait))
            {
                let view = CapacityView {
                    when,
                    includes_reserved: options.may_use_reservation,
                };
                for Domain { nodes, .. } in
                    domains_with_room(self.state, self.placer, gang.members, &nodes, view, options)
                {
                    let in_domain = PlacementOptions {
                        within: Some(nodes),
                        may_wait: when != When::Now,
                        ..options.clone()
                    };
                    if self.arrange(gang, &in_domain)? {
                        return Ok(true);
                    }
                }
            }
        }
        Ok(false)
    }

    /// In the domain whose victims cost least, at the first level at which any would do.
    fn place_gang_by_preempting(&mut self, gang: Gang, options: &PlacementOptions) -> Result<bool> {
        for level in gang.levels(self.state) {
            let Some(level) = level else {
                return self.place_greedily(gang, options, None);
            };
            let nodes = level.domains(self.state);
            let mut domains = domains_with_room(
                self.state,
                self.placer,
                gang.members,
                &nodes,
                CapacityView::EMPTY,
                options,
            );
            domains.sort_by_key(|domain| Reverse(domain.fitting_after_exits));
            let mut best = None::<(Cost, PlacementOptions)>;
            for Domain { nodes, .. } in domains {
                let in_domain = PlacementOptions {
                    within: Some(nodes),
                    ..options.clone()
                };
                let start = self.checkpoint_with_victims();
                if self.place_greedily(gang, &in_domain, best.as_ref().map(|&(cost, _)| cost))? {
                    best = Some((self.cost_of_victims(), in_domain));
                    self.roll_back_with_victims(start);
                }
            }
            if let Some((_, in_domain)) = best {
                return self.place_greedily(gang, &in_domain, None);
            }
        }
        Ok(false)
    }

    fn arrange(&mut self, gang: Gang, options: &PlacementOptions) -> Result<bool> {
        Ok(self.place_greedily(gang, options, None)?
            || (depends_on_order(self.state, gang.members)
                && self.place_by_backtracking(gang, options)?))
    }

    /// Gives each member in turn its best node. It gives up once the round's victims cost `bound`.
    fn place_greedily(
        &mut self,
        gang: Gang,
        options: &PlacementOptions,
        bound: Option<Cost>,
    ) -> Result<bool> {
        let start = self.checkpoint_with_victims();
        let first_member = self.state.next_allocation_id();
        let is_placed = self.place_members(gang, options, bound)?;
        if is_placed {
            self.start_together(first_member);
        } else {
            self.roll_back_with_victims(start);
        }
        Ok(is_placed)
    }

    fn cost_of_victims(&self) -> Cost {
        self.preemptor
            .as_ref()
            .map(Preemptor::cost)
            .unwrap_or_default()
    }

    fn may_preempt(&self, options: &PlacementOptions) -> bool {
        options.claimant.is_some() && self.preemptor.is_some()
    }

    fn place_members(
        &mut self,
        gang: Gang,
        options: &PlacementOptions,
        bound: Option<Cost>,
    ) -> Result<bool> {
        for &(group, members) in gang.members {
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
                if !self.place_replica(&options, index, gang.reason)
                    || bound.is_some_and(|bound| self.cost_of_victims() >= bound)
                {
                    return Ok(false);
                }
            }
        }
        Ok(true)
    }

    /// After how many members placing them has cost what counting the capacity for the rest would.
    fn members_before_capacity_check(&self, options: &PlacementOptions) -> Option<u32> {
        if self.may_preempt(options) || options.within.is_some() || !self.placer.tuning().indexes {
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

    /// If any member from `first` on must wait for an exit, then they all do. Each lists only the
    /// exits that it needs itself.
    pub(super) fn start_together(&mut self, first: AllocationId) {
        let is_pending = |id| self.state.allocation(id).status == Status::Pending;
        if !self.placed_since(first).any(is_pending) {
            return;
        }
        for id in self.placed_since(first) {
            if self.state.allocation(id).status == Status::Running {
                self.state
                    .edit_allocation(id, |member| member.status = Status::Pending);
            }
        }
    }
}

/// Whether a gang's first members may take nodes that the others needed. It may then fit once other
/// work has taken room, and so sent those members elsewhere.
pub(super) fn depends_on_order(state: &State, members: &[(GroupRef, u32)]) -> bool {
    match members {
        [(_, 1)] => false,
        [(group, _)] => !Topology::new(state, Some(group.current())).is_order_independent(),
        _ => true,
    }
}

/// The nodes on which any of a gang's members has failed, and those of them that it avoids, worst
/// first. A member's place is as good as another's, so they share what they have learned.
fn failed_nodes(state: &State, job: JobId) -> (Vec<NodeId>, Vec<NodeId>) {
    struct Failures {
        /// How many other nodes a member has failed on since it failed here, at the least, and then
        /// how long ago that member last failed.
        age: (usize, Reverse<Time>),
        is_avoided: bool,
    }
    let mut by_node = BTreeMap::<NodeId, Failures>::new();
    for replica in state.job_record(job).replicas.values() {
        for (age, &node) in replica.failed_on.iter().enumerate() {
            let (age, is_avoided) = (
                (age, Reverse(replica.failed_at)),
                replica.avoids_failed_nodes,
            );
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
