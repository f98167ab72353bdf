//! Reprieves victims that the rest of the round made unnecessary.
//!
//! Each preemption takes no more than it needs, but a later one may free so much on the same node
//! that an earlier victim fits again. Nobody has been told yet, so it simply stays.

use std::iter::once;

use super::Round;
use crate::model::{AllocationId, NodeId, Version};
use crate::preemption::Evicted;
use crate::rules::{Topology, can_keep_its_place};
use crate::state::{
    Allocation, AllocationReason, Effect, Phase, ReplicaOrigin, ReplicaState, Status,
};

impl Round<'_, '_> {
    pub(super) fn reprieve_victims(&mut self) {
        let Some(preemptor) = &self.preemptor else {
            return;
        };
        // The later a victim was taken, the lower its DRU.
        for Evicted {
            allocations,
            replicas,
            ..
        } in preemptor.evicted.clone().into_iter().rev()
        {
            let start = self.state.savepoint();
            // A gang comes back whole or not at all.
            let is_whole =
                allocations.len() > 1 || allocations.iter().all(|only| self.gang_is_intact(only));
            for (allocation, replica) in allocations.into_iter().zip(replicas).filter(|_| is_whole)
            {
                if !self.may_stay(&allocation) {
                    self.state.roll_back(start);
                    break;
                }
                self.reinstate(allocation, replica.unwrap_or_default());
            }
        }
    }

    /// A spare member cannot stay if the rest of its gang was evicted after it.
    fn gang_is_intact(&self, former: &Allocation) -> bool {
        former.replica().is_none_or(|origin| {
            let job = self.state.job(origin.job);
            let is_lone = self
                .state
                .groups(origin.job)
                .map(|group| job.minimum(group.group))
                .sum::<u32>()
                == 1;
            !job.spec.is_elastic() || is_lone || self.state.is_growing(origin.job)
        })
    }

    /// `former` is the allocation as it was before its eviction.
    fn may_stay(&self, former: &Allocation) -> bool {
        let current = self.state.allocation(former.id);
        let origin = former.replica();
        let is_awaited = |origin: ReplicaOrigin| {
            let replica = self.state.replica_state(origin.replica_ref());
            replica.is_some_and(|replica| replica.phase == Phase::Exiting(former.id))
        };
        current.status == Status::Stopping
            && current.reason == AllocationReason::Preempted
            && origin.is_none_or(is_awaited)
            && can_keep_its_place(self.state, former)
            && self.policies[former.owner].is_within_quota(self.state, former.owner, &former.ask)
            && Topology::of_allocation(self.state, former).lets_stay(former.node)
            && self.keeps_new_work_even(former)
    }

    /// Whether the hard spreads of what the round has placed still hold, if a victim runs on.
    fn keeps_new_work_even(&self, victim: &Allocation) -> bool {
        let (state, aggregates) = (&*self.state, self.state.aggregates());
        let selections = aggregates
            .labels
            .selections_of(aggregates.labels_of(victim));
        selections
            .flat_map(|selection| selection.readers.iter().copied())
            .chain(victim.job().into_iter().flat_map(|job| state.groups(job)))
            .flat_map(|group| {
                let has_stable = state.job(group.job).falls_back(group.group);
                once(group.current()).chain(has_stable.then(|| group.at(Version::Stable)))
            })
            .all(|version| {
                let topology = Topology::new(state, Some(version));
                let placed = state
                    .group_status(version.group)
                    .active_allocations()
                    .filter(|&id| id >= self.first_new);
                topology.keeps_skew_with(state, victim, placed.map(|id| state.allocation(id).node))
            })
    }

    fn reinstate(&mut self, former: Allocation, replica: ReplicaState) {
        let Allocation { id, node, .. } = former;
        if let Some(origin) = former.replica() {
            self.state
                .edit_replica(origin.replica_ref(), |state| *state = replica);
        }
        self.state
            .apply(Effect::Allocation(id, Some(Box::new(former))));
        self.redirect_dependents(id, node);
    }

    /// Those that waited for a reprieved victim now wait for all that is still stopping on its node.
    fn redirect_dependents(&mut self, reprieved: AllocationId, node: NodeId) {
        let stopping = self
            .state
            .allocations_on(node)
            .filter(|other| other.status == Status::Stopping);
        let stopping: Vec<_> = stopping.map(|other| other.id).collect();
        for id in self.state.dependents_of(reprieved).collect::<Vec<_>>() {
            let gang = self.state.gang_starting_with(self.state.allocation(id));
            self.state.edit_allocation(id, |dependent| {
                let after = &mut dependent.details_mut().after;
                after.retain(|other| *other != reprieved && !stopping.contains(other));
                after.extend(&stopping);
                after.sort_unstable();
            });
            let together: Vec<_> = match gang {
                Some(gang) => self.state.pending_members(gang).collect(),
                None => vec![self.state.allocation(id)],
            };
            if together
                .iter()
                .all(|member| member.details().after.is_empty())
            {
                for id in together.iter().map(|member| member.id).collect::<Vec<_>>() {
                    self.state
                        .edit_allocation(id, |member| member.status = Status::Running);
                }
            }
        }
    }
}
