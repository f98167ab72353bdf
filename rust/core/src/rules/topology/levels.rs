//! The levels of topology, such as racks and blocks, within one domain of which a gang is placed.

use std::cmp::Reverse;

use super::Topology;
use super::kinds::traits;
use crate::model::{GroupRef, NodeId, Scope};
use crate::state::{Column, CounterId, DomainId, State};

/// One way to divide the nodes into domains.
#[derive(Clone, Copy, PartialEq)]
pub struct Level(CounterId);

impl Level {
    /// The levels at which a gang's `groups` are tried, in order: those of its `topology`, and then
    /// that of its `same_property` or else `None`, which is all nodes as one domain.
    pub fn all_for(state: &State, groups: &[GroupRef]) -> Vec<Option<Self>> {
        let topology = Topology::new(state, groups.first().map(|group| group.current()));
        let rules = || topology.rules.iter();
        let preferred = rules().filter(|rule| traits(&rule.rule.kind).prefers_one_domain);
        let required = rules()
            .filter(|rule| {
                rule.needs_first_domain() && (rule.rule.scope == Scope::Job || groups.len() == 1)
            })
            .min_by_key(|rule| {
                // If there are several, the one with the most domains, which are the smallest.
                Reverse(
                    rules()
                        .nth(1)
                        .map(|_| Self(rule.counter_id).domains(state).len()),
                )
            });
        let levels = preferred.map(Some).chain([required]);
        levels.map(|rule| Some(Self(rule?.counter_id))).collect()
    }

    /// Whether some node has, or has had, its property.
    pub fn is_known(self, state: &State) -> bool {
        self.column(state).domain_count() > 0
    }

    fn column(self, state: &State) -> &Column {
        let column = state.aggregates().counts[self.0].column();
        &state.aggregates().properties[column.expect("a level is a node property")]
    }

    /// The nodes of each domain that the gang could be within, in order of their first nodes. Once
    /// some members run, that is at most the domain that has them all.
    pub fn domains(self, state: &State) -> Vec<Vec<NodeId>> {
        let counter = &state.aggregates().counts[self.0];
        let column = self.column(state);
        let has_all_members = |domain: DomainId| counter.get(domain) == counter.total();
        let nodes = state
            .present_nodes()
            .filter(|&node| column.domain_of(node).is_some_and(has_all_members));
        let mut domains = group_by_domain(column, nodes);
        domains.retain(|nodes| !nodes.is_empty());
        domains.sort_unstable_by_key(|nodes| nodes[0]);
        domains
    }
}

/// By domain. It is read off the nodes, as a column remembers values that are gone.
pub(super) fn group_by_domain(
    column: &Column,
    nodes: impl Iterator<Item = NodeId>,
) -> Vec<Vec<NodeId>> {
    let mut domains = vec![Vec::new(); column.domain_count()];
    for node in nodes {
        if let Some(domain) = column.domain_of(node) {
            domains[domain.index()].push(node);
        }
    }
    domains
}
