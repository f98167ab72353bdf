//! Applies count limits to tentative replicas, which are counted but not placed.

use rustc_hash::FxHashMap;

use super::kinds::Occupancy;
use super::{BoundRule, Topology};
use crate::model::{Allowance, NodeId};
use crate::state::{CounterId, DomainId};

/// Replicas that are counted on top of the real ones. One may serve several groups of a job.
#[derive(Default)]
pub struct Tentative {
    by_domain: FxHashMap<(CounterId, DomainId), u32>,
    totals: FxHashMap<CounterId, u32>,
    ignores_real_replicas: bool,
}

impl Tentative {
    /// As if nothing had been placed yet.
    pub(in crate::rules) fn from_scratch() -> Self {
        Self {
            ignores_real_replicas: true,
            ..Self::default()
        }
    }

    /// Adds as many of `wanted` replicas on a node as the limits allow, and returns how many.
    pub fn place(&mut self, topology: &Topology, node: NodeId, wanted: u32) -> u32 {
        let allowances = topology.rules.iter().map(|rule| self.allowance(rule, node));
        let placed = allowances.min().map_or(wanted, |least| least.cap(wanted));
        if placed > 0 {
            self.add(topology, node, placed);
        }
        placed
    }

    /// Whether the limits allow one more replica on a node.
    pub fn allows(&self, topology: &Topology, node: NodeId) -> bool {
        (topology.rules.iter()).all(|rule| !self.allowance(rule, node).is_zero())
    }

    /// Adds replicas on a node, whatever the limits allow.
    pub fn add(&mut self, topology: &Topology, node: NodeId, placed: u32) {
        for rule in topology.rules.iter().filter(|rule| !rule.is_repeat) {
            if let Some(domain) = rule.domain_of(node) {
                let in_domain = self.by_domain.entry((rule.counter_id, domain)).or_default();
                *in_domain = in_domain.saturating_add(placed);
                let total = self.totals.entry(rule.counter_id).or_default();
                *total = total.saturating_add(placed);
            }
        }
    }

    /// How many more replicas one rule would allow on a node.
    pub(in crate::rules) fn allowance(&self, rule: &BoundRule, node: NodeId) -> Allowance {
        rule.allowance(rule.occupancy(node).map(|real| {
            let domain = real.domain;
            let in_domain = self
                .by_domain
                .get(&(rule.counter_id, domain))
                .copied()
                .unwrap_or(0);
            let total = self.totals.get(&rule.counter_id).copied().unwrap_or(0);
            if self.ignores_real_replicas {
                return Occupancy {
                    domain,
                    in_domain,
                    total,
                };
            }
            Occupancy {
                domain,
                in_domain: in_domain.saturating_add(real.in_domain),
                total: total.saturating_add(real.total),
            }
        }))
    }
}
