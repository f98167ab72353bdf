//! Victim selection on one node, in the manner of Kubernetes' `SelectVictimsOnNode`: evict until
//! the replica fits, and then reprieve every victim that is not needed.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::policy::{EvictionPolicy, Exemption, VictimKey};
use crate::fair::Dru;
use crate::model::{AllocationId, Allowance, JobId, NodeId, Time, Totals};
use crate::rules::{CapacityView, Query, Request, SimulatedNode, Topology};
use crate::state::{Allocation, Ground, Rank, State, When};

/// One allocation, or a whole gang.
pub struct Victim {
    pub allocations: Vec<AllocationId>,
    pub ground: Ground,
    pub dru: f64,
}

/// A node, and the victims that would make room on it.
pub struct Candidate {
    pub node: NodeId,
    pub victims: Vec<Victim>,
    /// That of the last victim that had to be taken. The higher, the better the candidate.
    pub(super) key: VictimKey,
}

/// Work on the node that the claimant may evict.
struct PotentialVictim {
    key: VictimKey,
    ground: Ground,
    gang: Option<JobId>,
    on_node: SmallVec<[AllocationId; 1]>,
    /// How many allocations it has on all nodes.
    size: u32,
}

/// Selects victims for one replica, node by node.
pub(super) struct VictimSelector<'a> {
    pub policy: &'a EvictionPolicy<'a>,
    pub query: Query<'a>,
    topology: Topology<'a>,
    view: CapacityView,
    excluded: &'a [NodeId],
    max_victims: Allowance,
    /// A large gang is met on many nodes.
    gang_exemptions: FxHashMap<JobId, Exemption>,
    /// The first time at which some work that was passed over stops being exempt.
    pub next_evictable_at: Option<Time>,
    /// Whether some node needed more than `max_victims`.
    pub needed_too_many: bool,
}

impl<'a> VictimSelector<'a> {
    pub fn new(
        policy: &'a EvictionPolicy<'a>,
        query: Query<'a>,
        topology: Topology<'a>,
        request: &Request<'a>,
        max_victims: Allowance,
    ) -> Self {
        Self {
            policy,
            query,
            topology,
            view: CapacityView {
                when: When::AfterExits,
                includes_reserved: request.may_use_reservation,
            },
            excluded: request.excluded,
            max_victims,
            gang_exemptions: FxHashMap::default(),
            next_evictable_at: None,
            needed_too_many: false,
        }
    }

    /// `None` if no victims would do, or only with one whose key is not above `threshold`.
    pub fn select_on_node(
        &mut self,
        node: NodeId,
        threshold: Option<VictimKey>,
    ) -> Option<Candidate> {
        if self.excluded.contains(&node)
            || !self.topology.allows(node)
            || !self.query.fits(node, CapacityView::EMPTY)
        {
            return None;
        }
        let potential = self.potential_victims(node, threshold);
        if potential.is_empty() {
            return None;
        }
        let mut simulated = SimulatedNode::new(self.query, node);
        for (position, last) in potential.iter().enumerate() {
            last.stop(&mut simulated);
            if !simulated.fits(self.view) {
                continue;
            }
            let (needed, reprieved) = self.reprieve(&potential[..=position], &mut simulated);
            if self
                .max_victims
                .allows(needed.iter().map(|victim| victim.size).sum())
            {
                let victims = needed
                    .iter()
                    .map(|victim| victim.whole(self.query.state))
                    .collect();
                return Some(Candidate {
                    node,
                    victims,
                    key: last.key,
                });
            }
            self.needed_too_many = true;
            for victim in reprieved {
                victim.stop(&mut simulated);
            }
        }
        None
    }

    /// Offers each its place back: the largest gang first, then the lowest DRU. Returns those that
    /// are still needed, and the others.
    fn reprieve<'v>(
        &self,
        stopped: &'v [PotentialVictim],
        simulated: &mut SimulatedNode,
    ) -> (Vec<&'v PotentialVictim>, Vec<&'v PotentialVictim>) {
        let mut in_order: Vec<_> = stopped.iter().rev().collect();
        in_order.sort_by_key(|victim| Reverse(victim.size));
        let mut needed = Vec::new();
        let mut reprieved = Vec::new();
        for victim in in_order {
            for &id in &victim.on_node {
                simulated.reprieve(id);
            }
            if simulated.fits(self.view) {
                reprieved.push(victim);
            } else {
                victim.stop(simulated);
                needed.push(victim);
            }
        }
        (needed, reprieved)
    }

    /// In order of falling DRU.
    fn potential_victims(
        &mut self,
        node: NodeId,
        threshold: Option<VictimKey>,
    ) -> Vec<PotentialVictim> {
        let state = self.query.state;
        let policy = self.policy;
        let mut potential = Vec::<PotentialVictim>::new();
        for allocation in state
            .allocations_on(node)
            .filter(|allocation| policy.is_evictable(state, allocation))
        {
            let gang = allocation.job().filter(|&job| state.job(job).spec.gang);
            match gang.and_then(|gang| potential.iter_mut().find(|known| known.gang == Some(gang)))
            {
                Some(known) => known.on_node.push(allocation.id),
                None => potential.extend(self.potential_victim(allocation, gang)),
            }
        }
        potential.retain(|victim| Some(victim.key) > threshold && !self.is_exempt(victim));
        potential.sort_unstable_by_key(|victim| Reverse(victim.key));
        potential
    }

    fn potential_victim(
        &self,
        allocation: &Allocation,
        gang: Option<JobId>,
    ) -> Option<PotentialVictim> {
        let state = self.query.state;
        let rank = Rank::of_allocation(state.stored(), allocation);
        // A gang stands where its last member does.
        let (rank, mut cumulative) = match gang {
            Some(_) => (rank.end_of_job(), Totals::default()),
            None => (rank, Totals::of(&allocation.ask)),
        };
        state
            .active_work(allocation.owner)
            .add_before(rank, &mut cumulative);
        let (ground, dru) = self
            .policy
            .ground_for(allocation.owner, rank, &cumulative)?;
        let gang_size = |gang| {
            state
                .job_status(gang)
                .groups
                .iter()
                .map(|group| group.counts.active)
                .sum()
        };
        Some(PotentialVictim {
            key: VictimKey {
                dru: Dru(dru),
                rank,
            },
            ground,
            gang,
            on_node: [allocation.id].into(),
            size: gang.map_or(1, gang_size),
        })
    }

    fn is_exempt(&mut self, victim: &PotentialVictim) -> bool {
        let state = self.query.state;
        let exemption_of = |id| self.policy.exemption(state.allocation(id), victim.ground);
        let exemption = match victim.gang {
            None => exemption_of(victim.on_node[0]),
            Some(gang) => *self.gang_exemptions.entry(gang).or_insert_with(|| {
                let members = state.job_status(gang).active_allocations();
                members
                    .map(exemption_of)
                    .max()
                    .expect("it has a member on this node")
            }),
        };
        match exemption {
            Exemption::ThisRound => true,
            Exemption::Until(time) if time > state.now() => {
                self.next_evictable_at = Time::earliest(self.next_evictable_at, Some(time));
                true
            }
            Exemption::Until(_) => false,
        }
    }
}

impl PotentialVictim {
    fn stop(&self, simulated: &mut SimulatedNode) {
        for &id in &self.on_node {
            simulated.stop(id);
        }
    }

    /// With a gang's members on other nodes.
    fn whole(&self, state: &State) -> Victim {
        let allocations = match self.gang {
            Some(gang) => state.job_status(gang).active_allocations().collect(),
            None => self.on_node.to_vec(),
        };
        Victim {
            allocations,
            ground: self.ground,
            dru: self.key.dru.0,
        }
    }
}
