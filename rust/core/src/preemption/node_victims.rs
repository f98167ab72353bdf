//! Selects the victims that would make room for one replica on a node.

use smallvec::SmallVec;

use super::freeable::most_free;
use super::loss::{Cost, Loss};
use super::policy::VictimKey;
use super::selection::{Selection, Shortfall, cost_of};
use super::victims::{Victim, VictimFinder};
use crate::model::{AllocationId, NodeId, OwnerId, Resource};
use crate::rules::{CapacityView, Query, Request, SimulatedNode, Topology};
use crate::state::{Rank, When};

/// A node, and the victims that would make room on it.
pub struct Candidate {
    pub node: NodeId,
    pub victims: Vec<Victim>,
    pub(super) cost: Cost,
}

pub(super) struct VictimSelector<'a> {
    pub finder: VictimFinder<'a>,
    pub selection: Selection,
    pub query: Query<'a>,
    pub topology: &'a Topology<'a>,
    pub request: &'a Request<'a>,
}

struct RoomOnNode<'a> {
    node: SimulatedNode<'a>,
    view: CapacityView,
}

impl Shortfall for RoomOnNode<'_> {
    fn stop(&mut self, id: AllocationId) {
        self.node.stop(id);
    }

    fn reprieve(&mut self, id: AllocationId) {
        self.node.reprieve(id);
    }

    fn is_met(&self) -> bool {
        self.node.fits(self.view)
    }
}

impl<'a> VictimSelector<'a> {
    /// Takes victims by falling DRU, and also returns the key of the last that it had to reach. `None`
    /// if no victims would do, or only with one whose key is not above `threshold`.
    pub fn by_dru(
        &mut self,
        node: NodeId,
        threshold: Option<VictimKey>,
    ) -> Option<(Candidate, VictimKey)> {
        if !self.suits(node) {
            return None;
        }
        let potential = self.finder.on_node(node, threshold);
        if potential.is_empty() {
            return None;
        }
        let room = self.room_on(node);
        let (taken, last) = self.selection.in_order(&potential, room)?;
        Some((
            Candidate {
                node,
                victims: self.finder.whole(&taken),
                cost: cost_of(&taken),
            },
            last.key,
        ))
    }

    /// Takes those that cost least, if that is less than `bound`, of the work that `is_offered`.
    pub fn by_cost(
        &mut self,
        node: NodeId,
        bound: Cost,
        is_offered: impl Fn(OwnerId, Rank) -> bool,
    ) -> Option<Candidate> {
        if !self.suits(node) || Cost::from(self.least_loss(node)) >= bound {
            return None;
        }
        let mut potential = self.finder.on_node(node, None);
        potential.retain(|victim| victim.cost < bound && is_offered(victim.owner, victim.key.rank));
        if potential.is_empty() {
            return None;
        }
        let taken = self
            .selection
            .cheapest(&potential, self.room_on(node), bound)?;
        Some(Candidate {
            node,
            victims: self.finder.whole(&taken),
            cost: cost_of(&taken),
        })
    }

    fn suits(&self, node: NodeId) -> bool {
        self.request.admits(node)
            && self.topology.allows(node)
            && self.query.fits(node, CapacityView::EMPTY)
    }

    fn room_on(&self, node: NodeId) -> RoomOnNode<'a> {
        let view = CapacityView {
            when: When::AfterExits,
            includes_reserved: self.request.may_use_reservation,
        };
        RoomOnNode {
            node: SimulatedNode::new(self.query, node),
            view,
        }
    }

    /// A lower bound: the fractional knapsack, in the resource for which that is greatest.
    fn least_loss(&self, node: NodeId) -> Loss {
        let state = self.query.state;
        let to_free = |(resource, asked): (Resource, i32)| {
            let mut lacking = asked.saturating_sub(most_free(state.usage(node), resource));
            if lacking <= 0 {
                return Loss::default();
            }
            let mut offers: SmallVec<[_; 16]> = state
                .allocations_on(node)
                .filter(|other| other.status.is_active() && other.ask.get(resource) > 0)
                .map(|other| (self.finder.meter.of(other), other.ask.get(resource)))
                .collect();
            offers.sort_unstable_by(|a, b| a.0.per_unit(a.1).total_cmp(&b.0.per_unit(b.1)));
            let parts = offers.into_iter().map(|(loss, amount)| {
                let part = amount.min(lacking);
                lacking -= part;
                if part == amount {
                    loss
                } else {
                    loss.fraction(part, amount)
                }
            });
            parts.sum()
        };
        self.query
            .demand
            .ask
            .iter()
            .map(to_free)
            .max()
            .unwrap_or_default()
    }
}
