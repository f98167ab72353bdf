//! Places one replica, preempting other work if it may.

use super::Round;
use crate::fair::{Claimant, Prices};
use crate::model::{AccountId, GroupRef, NodeId, ReplicaIndex, Time};
use crate::preemption::Context;
use crate::rules::Request;
use crate::state::{AllocationReason, Assignment, DomainId, Eviction};

/// How a group's replicas are to be placed.
#[derive(Clone)]
pub(super) struct PlacementOptions<'a> {
    pub group: GroupRef,
    /// Sorted.
    pub prefer: Vec<NodeId>,
    /// No other node will do.
    pub only: Option<NodeId>,
    pub may_use_reservation: bool,
    /// Present if it may preempt.
    pub claimant: Option<(Claimant, &'a Prices)>,
    /// Until when the new allocation is safe from preemption for DRU.
    pub exempt_until: Option<Time>,
    pub tried_domains: Vec<DomainId>,
}

impl PlacementOptions<'_> {
    pub fn new(group: GroupRef) -> Self {
        Self {
            group,
            prefer: Vec::new(),
            only: None,
            may_use_reservation: false,
            claimant: None,
            exempt_until: None,
            tried_domains: Vec::new(),
        }
    }
}

impl Round<'_, '_> {
    /// With the group's preferred nodes.
    pub(super) fn options_for<'o>(&self, group: GroupRef) -> PlacementOptions<'o> {
        PlacementOptions {
            prefer: self.state.preferred_nodes(group),
            ..PlacementOptions::new(group)
        }
    }

    /// Gives a schedulable replica an allocation. False if the quota or the nodes do not allow one.
    pub(super) fn place_replica(
        &mut self,
        options: &PlacementOptions,
        index: ReplicaIndex,
        reason: AllocationReason,
    ) -> bool {
        let replica = options.group.replica(index);
        // A handle of its own, since preemption changes the state.
        let job = self.state.job(replica.job).clone();
        let demand = &job.compiled(replica.group).demand;
        if !self.policies[job.account]
            .is_within_quota(self.state.active_total(job.account), &demand.ask)
        {
            return false;
        }
        let failed_on = self
            .state
            .replica_state(replica)
            .map_or(Vec::new(), |state| state.failed_on.clone());
        let request = Request {
            group: Some(options.group),
            prefer: &options.prefer,
            failed_on: &failed_on,
            tried_domains: &options.tried_domains,
            may_use_reservation: options.may_use_reservation,
            ..Request::new(demand)
        };
        let assignment = match options.only {
            Some(node) => self.placer.choose_on(self.state, &request, node),
            None => self.placer.choose(self.state, &request),
        };
        let Some(assignment) = assignment.or_else(|| self.preempt(options, &request)) else {
            return false;
        };

        let mut allocation = self.state.new_replica_allocation(replica, assignment);
        let is_retry = reason == AllocationReason::Placed && !failed_on.is_empty();
        allocation.reason = if is_retry {
            AllocationReason::Rescheduled
        } else {
            reason
        };
        if options.exempt_until.is_some() {
            allocation.details_mut().exempt_until = options.exempt_until;
        }
        let id = allocation.id;
        self.before_change(allocation.account);
        self.state.issue(allocation);
        if let Some(preemptor) = &mut self.preemptor {
            preemptor.after_placement(self.state, self.policies, id);
        }
        true
    }

    /// To be called before any of an account's work is started or stopped.
    pub(super) fn before_change(&mut self, account: AccountId) {
        if let Some(preemptor) = &mut self.preemptor {
            preemptor.before_change(self.state, self.policies, account);
        }
    }

    fn preempt(&mut self, options: &PlacementOptions, request: &Request) -> Option<Assignment> {
        let (claimant, prices) = options.claimant.as_ref()?;
        let context = Context {
            policies: self.policies,
            prices,
            claimant,
        };
        let preemptor = self.preemptor.as_mut()?;
        let candidate =
            preemptor.find_victims(self.state, self.placer, context, request, options.only)?;
        let job = self.state.job(claimant.job).clone();
        for victim in candidate.victims {
            let eviction = Box::new(Eviction {
                job: job.spec.id.clone(),
                user: job.spec.user.clone(),
                ground: victim.ground,
                victim_dru: victim.dru,
                claimant_dru: claimant.dru,
            });
            for id in victim.allocations {
                self.stop(id, AllocationReason::Preempted);
                self.state.edit_allocation(id, |evicted| {
                    evicted.details_mut().eviction = Some(eviction.clone())
                });
            }
        }
        // The victims may free more than was needed.
        self.queue.shapes.unblock_all();
        let assignment = self.placer.choose_on(self.state, request, candidate.node);
        Some(assignment.expect("the victims were selected so that it fits"))
    }
}
