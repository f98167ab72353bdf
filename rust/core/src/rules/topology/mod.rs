//! Rules that count work by topology domain: limits, spreads, affinity and anti-affinity.
//!
//! A domain is one value of a node property, such as a rack, or a single node. The counts come from
//! the cluster-wide table in the state. [`kinds`] says what each kind of rule makes of them, and the
//! rest of this module is the same for all kinds.

mod bound_rule;
mod first_domain;
mod held;
mod kinds;
mod levels;
mod peers;
mod tentative;
mod upper_bound;

pub use first_domain::some_domain_fits_all;
pub(super) use kinds::count_rule;
pub use levels::Level;
pub use tentative::Tentative;

use thin_vec::ThinVec;

use super::ScoreTerms;
use crate::model::{
    CountRule, CountRuleKind, GroupVersion, MAX_AFFINITY_WEIGHT, NodeId, RowRulesId, Scope,
};
use crate::state::{
    Aggregates, Allocation, Column, ColumnId, Counter, CounterId, DomainId, LabelSetId, Membership,
    State, When,
};
use kinds::{Deficits, traits};

/// One group's count rules, against the counts as they are now. The default has no rules.
#[derive(Default)]
pub struct Topology<'a> {
    pub(super) rules: Vec<BoundRule<'a>>,
    /// The size of the group, and how many of its replicas still need an allocation.
    wanted: u32,
    unfilled: u32,
    /// `None` if the cluster has no rule across jobs.
    peer: Option<Peer<'a>>,
    /// Other groups of its gang are placed with it, and may be its peers.
    has_partners: bool,
}

/// A rule, with the counter and the column that it reads.
pub(super) struct BoundRule<'a> {
    rule: &'a CountRule,
    counter_id: CounterId,
    /// An earlier rule has the same counter.
    is_repeat: bool,
    counter: &'a Counter,
    /// `None` if it counts by node.
    column: Option<&'a Column>,
    /// Where the first replica may go, sorted, if the rule fixes a domain and they were chosen.
    first_domains: Option<Vec<DomainId>>,
    deficits: Deficits,
    /// It is another group's rule, and the counter counts the replicas that have it.
    is_reverse: bool,
    /// The counter would count the replica that is to be placed.
    counts_itself: bool,
    /// For `near`: there is no active peer, and the replica would be one.
    goes_first: bool,
    /// For a hard spread: the count of the domain that has fewest.
    least: u32,
    /// Sorted. For `apart_from`: the domains where room is reserved for a peer.
    held: ThinVec<DomainId>,
}

/// How other work's rules see a replica or a row.
#[derive(Clone, Copy)]
struct Peer<'a> {
    aggregates: &'a Aggregates,
    labels: LabelSetId,
    membership: Option<&'a Membership>,
}

/// Whether any rule, the group's or another's, can rule a node out because of where other work is.
pub fn has_limits(state: &State, group: GroupVersion) -> bool {
    let rules = &state.compiled(group).count_rules;
    let aggregates = state.aggregates();
    rules.iter().any(|rule| traits(&rule.kind).is_limit)
        || (aggregates.labels.has_selectors()
            && reverse_rules(aggregates, aggregates.labels_of_group(group.group))
                .next()
                .is_some())
}

pub fn has_hard_spreads(state: &State, group: GroupVersion) -> bool {
    let mut rules = state.compiled(group).count_rules.iter();
    rules.any(|rule| matches!(rule.kind, CountRuleKind::MaxSkew { .. }))
}

/// Other groups' `apart_from` rules that select work with these labels, and who has each.
fn reverse_rules(
    aggregates: &Aggregates,
    labels: LabelSetId,
) -> impl Iterator<Item = &(CountRule, CounterId)> {
    let selections = aggregates.labels.selections_of(labels);
    (selections.flat_map(|selection| &selection.reverse_rules))
        .filter(|(rule, _)| rule.kind == CountRuleKind::ApartFrom)
}

impl<'a> Topology<'a> {
    /// With no group, there are no rules.
    #[inline]
    pub fn new(state: &'a State, group: Option<GroupVersion>) -> Self {
        let Some(GroupVersion { group, version }) = group else {
            return Self::default();
        };
        let job = state.job(group.job);
        let status = state.group_status(group);
        let aggregates = state.aggregates();
        let wanted = job.wanted(group.group);
        let rules = &job.at(version).compiled(group.group).count_rules;
        let mut topology = Self {
            rules: Vec::with_capacity(rules.len() + usize::from(aggregates.labels.has_selectors())),
            wanted,
            unfilled: wanted.saturating_sub(status.counts.filled),
            peer: None,
            has_partners: job.spec.gang && job.spec.groups.len() > 1,
        };
        for (rule, source) in rules.iter().zip(status.counters(version)) {
            topology.rules.push(BoundRule {
                is_repeat: source.is_repeat,
                counts_itself: source.counts_itself,
                ..BoundRule::new(aggregates, rule, source.id, wanted)
            });
        }
        if aggregates.labels.has_selectors() {
            topology.add_peer_rules(Peer {
                aggregates,
                labels: aggregates.labels_of_group(group),
                membership: aggregates.membership(group),
            });
        }
        topology
    }

    /// For a group's replica or, with these rules, a row. Only other work's rules bind a row.
    #[inline]
    pub fn of(state: &'a State, group: Option<GroupVersion>, row: Option<RowRulesId>) -> Self {
        match row {
            Some(_) => Self::of_row(state, row),
            None => Self::new(state, group),
        }
    }

    /// For an active allocation, or one whose group is still current.
    pub fn of_allocation(state: &'a State, allocation: &Allocation) -> Self {
        match allocation.group() {
            Some(group) => Self::new(state, Some(group.current())),
            None => Self::of_row(state, allocation.row_rules()),
        }
    }

    #[inline]
    fn of_row(state: &'a State, rules: Option<RowRulesId>) -> Self {
        let (mut topology, aggregates) = (Self::default(), state.aggregates());
        if aggregates.labels.has_selectors() {
            topology.add_peer_rules(Peer {
                aggregates,
                labels: aggregates.labels_of_row(rules),
                membership: None,
            });
        }
        topology
    }

    fn add_peer_rules(&mut self, peer: Peer<'a>) {
        self.peer = Some(peer);
        for position in 0..self.rules.len() {
            let this = &self.rules[position];
            if this.rule.kind == CountRuleKind::Near && this.counts_itself {
                let is_alike = |other: &&BoundRule| {
                    (&other.rule.kind, &other.rule.scope) == (&this.rule.kind, &this.rule.scope)
                };
                let has_none = |rule: &BoundRule| rule.counter.total() == 0;
                let goes_first = self.rules.iter().filter(is_alike).all(has_none);
                self.rules[position].goes_first = goes_first;
            }
        }
        for (rule, holders) in reverse_rules(peer.aggregates, peer.labels) {
            self.rules.push(BoundRule {
                is_reverse: true,
                // If it has the rule too, then its own keeps its replicas apart.
                counts_itself: false,
                ..BoundRule::new(peer.aggregates, rule, *holders, 0)
            });
        }
    }

    /// Whether the limits allow one more replica on a node, once what is stopping has exited.
    pub fn allows(&self, node: NodeId) -> bool {
        self.allows_at(node, When::AfterExits)
    }

    pub fn allows_at(&self, node: NodeId, when: When) -> bool {
        self.rules.iter().all(|rule| rule.allows_at(node, when))
    }

    /// True only if the limits allow no replica on any node that takes work. It reads no node.
    #[inline]
    pub fn is_exhausted(&self) -> bool {
        self.rules.iter().any(BoundRule::is_exhausted)
    }

    /// Adds the scores of the rules that are `selected`. `None` if one of them rules the node out.
    #[inline]
    pub(super) fn score(
        &self,
        node: NodeId,
        when: When,
        selected: impl Fn(&BoundRule) -> bool,
        mut terms: ScoreTerms,
    ) -> Option<ScoreTerms> {
        for rule in self.rules.iter().filter(|rule| selected(rule)) {
            let occupancy = rule.occupancy_at(node, when);
            if rule.allowance(occupancy).is_zero() {
                return None;
            }
            rule.score(occupancy, self.wanted, &mut terms);
        }
        Some(terms)
    }

    /// Adds what the rules that count by a property make of a node, whatever the limits allow.
    pub(super) fn add_spreads(&self, node: NodeId, terms: &mut ScoreTerms) {
        for rule in self.rules.iter().filter(|rule| rule.counts_by_property()) {
            rule.score(rule.occupancy(node), self.wanted, terms);
        }
    }

    /// What the rules' scores gain if a replica that they count on one node goes to another.
    pub(super) fn gain_of_move(&self, from: NodeId, to: NodeId) -> ScoreTerms {
        let mut terms = ScoreTerms::default();
        for rule in &self.rules {
            rule.score_move(
                rule.occupancy(from),
                rule.occupancy(to),
                self.wanted,
                &mut terms,
            );
        }
        terms
    }

    /// How many replicas would have to move for each spread to be as even as it can, in sum.
    pub fn unevenness(&self) -> u64 {
        self.rules.iter().map(BoundRule::unevenness).sum()
    }

    /// A node's domain under each rule that counts by a property.
    pub fn domains_of(&self, node: NodeId) -> Vec<Option<DomainId>> {
        let by_property = self.rules.iter().filter(|rule| rule.counts_by_property());
        by_property.map(|rule| rule.domain_of(node)).collect()
    }

    /// Whether no node may have two of the group's replicas.
    pub fn has_distinct_hosts(&self) -> bool {
        let by_node = self.rules.iter().filter(|rule| !rule.counts_by_property());
        by_node
            .map(|rule| &rule.rule.kind)
            .any(|kind| *kind == CountRuleKind::AtMost(1))
    }

    pub fn has_spreads(&self) -> bool {
        self.rules
            .iter()
            .any(|rule| rule.counts_by_property() && !rule.is_limit())
    }

    pub fn has_hard_spreads(&self) -> bool {
        self.rules.iter().any(|rule| rule.max_skew().is_some())
    }

    /// While these stay the same, a count matters only to its own domain.
    pub fn thresholds(&self) -> impl Iterator<Item = [u32; 2]> {
        let with_one = self.rules.iter().filter(|rule| rule.binds_only_new_work());
        with_one.map(|rule| {
            let has_peers = rule.counter.total() > 0;
            let stage = [has_peers, rule.goes_first, rule.counter.has_stopping()];
            [
                rule.least,
                stage
                    .into_iter()
                    .fold(0, |bits, bit| bits << 1 | u32::from(bit)),
            ]
        })
    }

    /// Whether the next replica decides the domain of all the others.
    pub fn has_domain_to_choose(&self) -> bool {
        self.rules.iter().any(BoundRule::needs_first_domain)
    }

    /// A node's domain under each rule that keeps the replicas in one.
    pub fn fixed_domains_of(&self, node: NodeId) -> Vec<Option<DomainId>> {
        let fixing = self.rules.iter().filter(|rule| rule.fixes_domain());
        fixing.map(|rule| rule.domain_of(node)).collect()
    }

    /// Whose replicas must stay in one domain with this group's, if any must.
    pub fn scope_of_fixed_domain(&self) -> Option<&Scope> {
        let fixing = self.rules.iter().filter(|rule| rule.fixes_domain());
        fixing
            .map(|rule| &rule.rule.scope)
            .min_by_key(|&scope| *scope != Scope::Job)
    }

    pub(super) fn max_score(&self) -> i64 {
        self.rules.iter().map(BoundRule::max_score).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// How many of the group's replicas still need an allocation.
    pub fn unfilled(&self) -> u32 {
        self.unfilled
    }

    /// Whether filling nodes in any order fits the same number of replicas.
    pub fn is_order_independent(&self) -> bool {
        let mut limits = self
            .rules
            .iter()
            .filter(|rule| rule.counts_itself)
            .map(|rule| traits(&rule.rule.kind))
            .filter(|traits| traits.is_limit);
        limits
            .next()
            .is_none_or(|only| only.is_order_independent && limits.next().is_none())
    }

    /// Whether a replica changes the rules' answers only for the domains that it is in.
    pub fn is_local(&self) -> bool {
        self.rules
            .iter()
            .all(|rule| traits(&rule.rule.kind).is_local)
    }

    /// Whether the answer for a node is one part for the node itself, which changes only with the
    /// replicas on it, and one part for its values of [`Self::properties`].
    pub(super) fn is_separable(&self) -> bool {
        // A node's own part must fit in 32 bits, with its affinities.
        let mut weight_left = MAX_AFFINITY_WEIGHT / 100;
        self.rules.iter().all(|rule| {
            if let (CountRuleKind::PreferPeers(weight), None) = (&rule.rule.kind, rule.column) {
                weight_left -= weight.abs();
            }
            let is_zero_unless_occupied =
                traits(&rule.rule.kind).is_local && rule.rule.kind != CountRuleKind::Near;
            !rule.needs_first_domain()
                && rule.held.is_empty()
                && (rule.counts_by_property() || is_zero_unless_occupied)
                && weight_left >= 0
        })
    }

    /// The counter and the column of each rule that counts by a property.
    pub fn properties(&self) -> impl Iterator<Item = (CounterId, ColumnId)> {
        self.rules
            .iter()
            .filter_map(|rule| Some((rule.counter_id, rule.counter.column()?)))
    }

    /// How many domains those properties have between them.
    pub fn domain_count(&self) -> usize {
        self.rules
            .iter()
            .filter_map(|rule| rule.column)
            .map(Column::domain_count)
            .sum()
    }

    /// The nodes that have a replica which a rule counts by node. May repeat.
    pub(super) fn occupied_nodes(&self) -> impl Iterator<Item = NodeId> {
        let by_node = self.rules.iter().filter(|rule| !rule.counts_by_property());
        by_node.flat_map(BoundRule::occupied_nodes)
    }
}
