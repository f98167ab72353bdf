//! Rules that count replicas by topology domain: limits, spreads and job anti-affinity.
//!
//! A domain is one value of a node property, such as a rack, or a single node. The counts come from
//! the cluster-wide table in the state. [`kinds`] says what each kind of rule makes of them, and the
//! rest of this module is the same for all kinds.

mod first_domain;
mod kinds;
mod levels;
mod tentative;
mod upper_bound;

pub use first_domain::some_domain_fits_all;
pub(super) use kinds::count_rule;
pub use levels::Level;
pub use tentative::Tentative;

use super::ScoreTerms;
use crate::model::{CountRule, CountRuleKind, GroupVersion, NodeId, Scope};
use crate::state::{Column, ColumnId, Counter, CounterId, DomainId, State};
use kinds::{Deficits, Occupancy, traits};

/// One group's count rules, against the counts as they are now. The default has no rules.
#[derive(Default)]
pub struct Topology<'a> {
    pub(super) rules: Vec<BoundRule<'a>>,
    /// The size of the group, and how many of its replicas still need an allocation.
    wanted: u32,
    unfilled: u32,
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
}

/// Whether any of a group's rules can rule a node out because of where other replicas are.
pub fn has_limits(state: &State, group: GroupVersion) -> bool {
    let rules = &state.compiled(group).count_rules;
    rules.iter().any(|rule| traits(&rule.kind).is_limit)
}

impl<'a> Topology<'a> {
    /// For a row, which has no group, there are no rules.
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
            rules: Vec::with_capacity(rules.len()),
            wanted,
            unfilled: wanted.saturating_sub(status.counts.filled),
        };
        for (rule, source) in rules.iter().zip(status.counters(version)) {
            let counter = &aggregates.counts[source.id];
            let column = counter
                .column()
                .map(|column| &aggregates.properties[column]);
            topology.rules.push(BoundRule {
                rule,
                counter_id: source.id,
                is_repeat: source.is_repeat,
                counter,
                column,
                first_domains: None,
                deficits: Deficits::of(&rule.kind, counter, column, wanted),
            });
        }
        topology
    }

    /// Whether the limits allow one more replica on a node.
    pub fn allows(&self, node: NodeId) -> bool {
        self.rules.iter().all(|rule| rule.allows(node))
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
        selected: impl Fn(&BoundRule) -> bool,
        mut terms: ScoreTerms,
    ) -> Option<ScoreTerms> {
        for rule in self.rules.iter().filter(|rule| selected(rule)) {
            let occupancy = rule.occupancy(node);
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
    pub fn scope_of_fixed_domain(&self) -> Option<Scope> {
        let fixing = self.rules.iter().filter(|rule| rule.fixes_domain());
        fixing
            .map(|rule| rule.rule.scope)
            .min_by_key(|&scope| scope != Scope::Job)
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
        self.rules.iter().all(|rule| {
            !rule.needs_first_domain()
                && (rule.counts_by_property() || traits(&rule.rule.kind).is_local)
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
        by_node
            .flat_map(|rule| rule.counter.iter())
            .map(|(domain, _)| NodeId(domain.0))
    }
}

impl<'a> BoundRule<'a> {
    pub fn counts_by_property(&self) -> bool {
        self.column.is_some()
    }

    /// `None` if the node lacks the property.
    pub fn domain_of(&self, node: NodeId) -> Option<DomainId> {
        DomainId::of(node, self.column)
    }

    /// The node's value of the property. `None` if it has none, or the rule counts by node.
    pub fn value_on(&self, node: NodeId) -> Option<&'a str> {
        let column = self.column?;
        Some(column.value(column.domain_of(node)?))
    }

    pub fn allows(&self, node: NodeId) -> bool {
        !self.allowance(self.occupancy(node)).is_zero()
    }

    pub fn counter_id(&self) -> CounterId {
        self.counter_id
    }

    fn is_limit(&self) -> bool {
        traits(&self.rule.kind).is_limit
    }

    pub fn fixes_domain(&self) -> bool {
        traits(&self.rule.kind).fixes_domain
    }

    /// Lets the first replica go only to one of `domains`, which must be sorted.
    pub fn start_in(&mut self, domains: Vec<DomainId>) {
        self.first_domains = Some(domains);
    }

    #[inline]
    fn occupancy(&self, node: NodeId) -> Option<Occupancy> {
        let domain = self.domain_of(node)?;
        Some(Occupancy {
            domain,
            in_domain: self.counter.get(domain),
            total: self.counter.total(),
        })
    }

    fn needs_first_domain(&self) -> bool {
        self.fixes_domain() && self.counter.total() == 0
    }

    fn may_start_in(&self, domain: DomainId) -> bool {
        self.first_domains
            .as_ref()
            .is_none_or(|domains| domains.binary_search(&domain).is_ok())
    }
}
