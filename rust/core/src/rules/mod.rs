//! The one home of placement rules: whether a replica may go on a node, why not, how it scores
//! there, and how many fit.
//!
//! | Question | Where |
//! |---|---|
//! | What does a spec mean? | [`parse`], [`matching`] |
//! | Does the node's description allow it? | [`eligibility`] |
//! | Is there capacity, and which devices and ports does it get? | [`fit`], [`assign`], [`device_choices`] |
//! | Do the other replicas allow it? | [`topology`] |
//! | How good is the node? | [`score`] |
//! | How many fit? | [`capacity`] |
//! | Why not, in full? | [`diagnosis`] |
//! | May a running replica stay after an update? | [`revalidate`] |
//! | What may a system job or a move use that others may not? | [`precedence`] |
//! | May an allocation be moved, and to this node? | [`moves`] |
//! | Do its disruption budgets let it be stopped? | [`disruption`] |
//! | Which replica should a scale-down take? | [`scale_down`] |
//!
//! The placer, `tight`, preemption, the forecast, `headroom` and `explain` all ask here. The vector
//! kernels in `search` are only a filter in front of these answers.
//!
//! No `match` on a kind of rule has a catch-all arm, so a new kind does not compile until each
//! question has an answer for it.
#![deny(
    clippy::wildcard_enum_match_arm,
    clippy::match_wildcard_for_single_variants
)]

mod assign;
mod capacity;
mod device_choices;
mod diagnosis;
mod disruption;
mod eligibility;
mod exit_dependencies;
mod fit;
mod matching;
mod moves;
mod parse;
mod precedence;
mod revalidate;
mod scale_down;
mod score;
mod simulated_node;
mod topology;

pub use assign::{can_keep_its_place, devices_for_adoption};
pub use capacity::{count_replicas, most_replicas};
pub use diagnosis::{Diagnoser, Diagnosis, RejectionKind, Shortage};
pub use disruption::{BudgetStanding, budgets_let_stop, budgets_over, disruptions_allowed};
pub use eligibility::{EligibilityCache, Eligible};
pub use fit::{CapacityView, DeviceMask, available, is_open, is_overloaded_or_overfull};
pub use moves::{PlacementRules, keeps_node_in_use, why_immovable, why_no_new_move};
pub use parse::{RuleSet, check_peers, check_rules, check_topology, compile_group};
pub use revalidate::revalidate;
pub use scale_down::MostCrowded;
pub use score::{
    Alignment, FitScorer, NO_SCORE, NodeScore, NodeScorer, ScoreTerms, TotalScore, UNFIT, UNIT,
    scale_of,
};
pub use simulated_node::SimulatedNode;
pub use topology::{
    Level, Tentative, Topology, has_hard_spreads, has_limits, some_domain_fits_all,
};

use crate::model::{Demand, GroupRef, GroupVersion, NodeId, RowRulesId};
use crate::state::{State, When};
use fit::NodeCheck;
pub use precedence::MoveTurn;
use precedence::Precedence;

/// One replica or row that is to be placed.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub demand: &'a Demand,
    /// Whose limits and spreads apply. A row has none.
    pub group: Option<GroupVersion>,
    /// For a row: its rules, which have the labels that other work's rules select it by.
    pub row: Option<RowRulesId>,
    /// Sorted.
    pub prefer: &'a [NodeId],
    pub failed_on: &'a [NodeId],
    /// Nodes that it must not use.
    pub excluded: &'a [NodeId],
    /// Sorted. No other node will do.
    pub within: Option<&'a [NodeId]>,
    pub may_use_reservation: bool,
    /// Whether it may be placed as pending, on capacity that stopping allocations will free.
    pub may_wait: bool,
}

impl<'a> Request<'a> {
    pub fn new(demand: &'a Demand) -> Self {
        Self {
            demand,
            group: None,
            row: None,
            prefer: &[],
            failed_on: &[],
            excluded: &[],
            within: None,
            may_use_reservation: false,
            may_wait: true,
        }
    }

    pub fn for_group(state: &'a State, group: GroupVersion) -> Self {
        Self {
            group: Some(group),
            ..Self::new(state.demand(group))
        }
    }

    /// Whether `excluded` and `within` leave it a node.
    #[inline]
    pub fn admits(&self, node: NodeId) -> bool {
        !self.excluded.contains(&node)
            && self
                .within
                .is_none_or(|nodes| nodes.binary_search(&node).is_ok())
    }

    pub fn admits_all(&self) -> bool {
        self.excluded.is_empty() && self.within.is_none()
    }

    /// The nodes that it is confined to, if they are too few for an index to pay.
    pub fn few_nodes(&self) -> Option<&'a [NodeId]> {
        const FEW: usize = 128;
        self.within.filter(|nodes| nodes.len() <= FEW)
    }

    /// The views of capacity that it may use. A node in an earlier one beats any in a later one.
    pub fn views(&self, state: &State) -> impl Iterator<Item = CapacityView> + use<> {
        const NOW: CapacityView = CapacityView::NOW;
        const AFTER_EXITS: CapacityView = CapacityView::AFTER_EXITS;
        const RESERVED_NOW: CapacityView = NOW.with_reserved();
        const RESERVED_AFTER_EXITS: CapacityView = AFTER_EXITS.with_reserved();
        let may_wait = self.may_wait && state.aggregates().stopping > 0;
        let views: &[CapacityView] = match (may_wait, self.may_use_reservation) {
            (false, false) => &[NOW],
            (false, true) => &[NOW, RESERVED_NOW],
            (true, false) => &[NOW, AFTER_EXITS],
            (true, true) => &[NOW, RESERVED_NOW, AFTER_EXITS, RESERVED_AFTER_EXITS],
        };
        views.iter().copied()
    }
}

/// One demand against the cluster as it is. It knows nothing of the job's other replicas.
#[derive(Clone, Copy)]
pub struct Query<'a> {
    pub state: &'a State,
    pub demand: &'a Demand,
    pub eligible: &'a Eligible,
    /// The group that it is for, if that is a system or sysbatch job's.
    system_group: Option<GroupRef>,
    /// The move that it is for.
    move_turn: Option<MoveTurn<'a>>,
}

impl<'a> Query<'a> {
    pub fn new(
        state: &'a State,
        eligibility: &'a mut EligibilityCache,
        demand: &'a Demand,
    ) -> Self {
        Self {
            state,
            demand,
            eligible: eligibility.eligible(state, &demand.selector),
            system_group: None,
            move_turn: None,
        }
    }

    /// With the precedence that the group has if it is a system job's. The indexes know nothing of
    /// that, so such a query is only for a node that is given.
    pub fn for_group(self, group: Option<GroupVersion>) -> Self {
        let is_per_node = |group: &GroupRef| self.state.job(group.job).spec.kind.is_per_node();
        Self {
            system_group: group.map(|group| group.group).filter(is_per_node),
            ..self
        }
    }

    /// Whether the node is eligible and has the capacity.
    pub fn fits(&self, node: NodeId, view: CapacityView) -> bool {
        self.eligible.contains(node) && self.on(node).fits(view)
    }

    /// As [`Self::fits`], for an eligible node whose [`available`] amounts are known to be enough.
    #[inline]
    pub fn fits_given_amounts(&self, node: NodeId, when: When) -> bool {
        let amounts_decide = self.eligible.allowed_devices(node).is_none()
            && !self.demand.ask.dedicated_cpu
            && self.demand.selector.ports.is_empty();
        amounts_decide || self.on(node).fits_besides_amounts(when)
    }

    /// Whether the demand's ports are free on a node.
    pub fn has_ports(&self, node: NodeId, when: When) -> bool {
        self.on(node).has_ports(when)
    }

    #[inline]
    fn on(&self, node: NodeId) -> NodeCheck<'a> {
        let usage = self.state.usage(node);
        NodeCheck {
            node: self.state.node(node),
            usage,
            precedence: match (self.system_group, self.move_turn) {
                (None, None) => Precedence::Ordinary,
                (None, Some(turn)) => Precedence::Move(turn),
                (Some(group), _) => Precedence::of_system_job(self.state, group, usage),
            },
            demand: self.demand,
            devices: self.eligible.allowed_devices(node),
        }
    }
}
