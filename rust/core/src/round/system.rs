//! System and sysbatch jobs: one replica on every eligible node.

use super::Round;
use super::placement::PlacementOptions;
use crate::fair::{Claimant, Prices};
use crate::model::{GroupRef, JobId, NodeId, ReplicaIndex, Result};
use crate::queue::needs_attention;
use crate::queue::pace::awaiting_health;
use crate::rules::Topology;
use crate::state::{AllocationReason, Rank};

impl Round<'_, '_> {
    /// Gives a system job a replica on every node that suits it and has none.
    pub(super) fn place_system_job(&mut self, id: JobId) -> Result<()> {
        let job = self.state.job(id).clone();
        if !job.spec.kind.is_per_node() || !needs_attention(self.state, id) {
            return Ok(());
        }
        let prices = Prices::of(self.state, self.state.pool_of(id));
        let mut blocked = Vec::new();
        for group in job.current_groups().filter(|&group| job.wanted(group) > 0) {
            let group = id.group(group);
            let eligible = &self
                .placer
                .query(self.state, self.state.demand(group))
                .eligible
                .nodes;
            let unfilled: Vec<_> = eligible
                .difference(&self.state.group_status(group).filled)
                .map(NodeId::at)
                .collect();
            for node in unfilled {
                self.check_interrupt()?;
                if self.may_have_replica(group, node) && !self.place_on(group, node, &prices) {
                    blocked.push((group, node));
                }
            }
        }
        // A later replica may have used up the limit that an earlier one was waiting under.
        blocked.retain(|&(group, node)| self.may_have_replica(group, node));
        self.add_unqueued(id, (blocked.len() + self.backing_off(id)) as u32);
        Ok(())
    }

    fn place_on(&mut self, group: GroupRef, node: NodeId, prices: &Prices) -> bool {
        let job = self.state.job(group.job);
        let rank = Rank::of_waiting(job, group.group);
        let mut cumulative = self.queue.sum_before(self.state, job.account, rank);
        cumulative.add_ask(&self.state.demand(group).ask, 1);
        let claimant = Claimant::new(
            self.state,
            group.job,
            rank,
            &cumulative,
            &self.policies[job.account],
            prices,
        );
        let options = PlacementOptions {
            only: Some(node),
            claimant: Some((claimant, prices)),
            // It has nowhere else to go.
            may_use_reservation: true,
            ..PlacementOptions::new(group)
        };
        self.place_replica(
            &options,
            ReplicaIndex::on_node(node),
            AllocationReason::Placed,
        )
    }

    /// A system job's update does not wait for a node that can no longer be given a replica.
    pub(super) fn stop_awaiting_unusable_nodes(&mut self, group: GroupRef) {
        let job = self.state.job(group.job);
        if !job.spec.kind.is_per_node() {
            return;
        }
        let status = self.state.group_status(group);
        let unplaced: Vec<_> = awaiting_health(self.state, group)
            .filter(|&index| status.allocation(index).is_none())
            .filter_map(|index| Some((index, job.node_of(index)?)))
            .collect();
        for (index, node) in unplaced {
            let is_eligible = self
                .placer
                .query(self.state, self.state.demand(group))
                .eligible
                .contains(node);
            if !(is_eligible && self.may_have_replica(group, node)) {
                self.state.edit_replica(group.replica(index), |replica| {
                    replica.awaiting_health = false
                });
            }
        }
    }

    /// How many failed replicas will be tried again, if their nodes stay as they are.
    fn backing_off(&self, id: JobId) -> usize {
        if !self.state.job_status(id).has_any(|counts| counts.deferred) {
            return 0;
        }
        let record = self.state.job_record(id);
        record
            .replicas
            .iter()
            .filter(|(_, replica)| replica.phase.retry_at().is_some())
            .filter_map(|(&(_, index), _)| record.job.node_of(index))
            .filter(|&node| self.state.usage(node).takes_work)
            .count()
    }

    /// Whether the node takes work, and the group's count limits allow a replica there.
    fn may_have_replica(&self, group: GroupRef, node: NodeId) -> bool {
        self.state.usage(node).takes_work && Topology::new(self.state, Some(group)).allows(node)
    }
}
