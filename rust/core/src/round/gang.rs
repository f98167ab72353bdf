//! Gang scheduling: places all of a job's waiting replicas, or none.

use super::Round;
use super::placement::PlacementOptions;
use crate::forecast::largest_first;
use crate::model::{AllocationId, ReplicaIndex, Result};
use crate::preemption::Preemptor;
use crate::queue::placeable;
use crate::rules::{CapacityView, Topology, count_replicas};
use crate::state::{AllocationReason, DomainId, Status, When};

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
        let without_preemption = PlacementOptions {
            claimant: None,
            ..options.clone()
        };
        Ok(self.place_gang_in_some_domain(without_preemption, reason)?
            || (self.may_preempt(options)
                && self.place_gang_in_some_domain(options.clone(), reason)?))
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
        let groups = largest_first(self.state, options.group.job).into_iter();
        let groups: Vec<_> = groups
            .map(|group| (group, placeable(self.state, group)))
            .collect();
        for &(group, members) in &groups {
            let options = PlacementOptions {
                group,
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
        Topology::new(self.state, Some(member.replica()?.group_ref())).fixed_domain(member.node)
    }
}
