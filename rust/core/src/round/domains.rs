//! Which domains of a level of topology could hold a gang, and which of them it should try first.

use std::cmp::Reverse;

use super::placement::PlacementOptions;
use crate::model::{GroupRef, NodeId};
use crate::place::Placer;
use crate::queue::waiting;
use crate::rules::{CapacityView, Topology, most_replicas};
use crate::state::{State, When};

pub(super) struct Domain<'a> {
    pub nodes: &'a [NodeId],
    /// How many of the members could fit there with no eviction. Only if the view is of empty nodes.
    pub fitting_after_exits: u64,
    /// How many of its nodes the gang has failed on, or prefers, and the best affinity of any.
    failed: usize,
    preferred: usize,
    affinity: i64,
    /// How many replicas fit, each group counted as if it were alone: up to as many as wait, and all.
    useful: u64,
    capacity: u64,
}

/// Leaves out only those that certainly cannot hold `members`. The gang's own preferences come
/// first, then room for all that an elastic gang wants, and then the best fit.
pub(super) fn domains_with_room<'a>(
    state: &State,
    placer: &mut Placer,
    members: &[(GroupRef, u32)],
    domains: &'a [Vec<NodeId>],
    view: CapacityView,
    options: &PlacementOptions,
) -> Vec<Domain<'a>> {
    let count_in = |nodes: &[NodeId], among: &[NodeId]| {
        among
            .iter()
            .filter(|node| nodes.binary_search(node).is_ok())
            .count()
    };
    let mut domains: Vec<_> = domains
        .iter()
        .map(|nodes| Domain {
            nodes,
            fitting_after_exits: 0,
            failed: count_in(nodes, &options.gang_failed_on),
            preferred: 0,
            affinity: 0,
            useful: 0,
            capacity: 0,
        })
        .collect();
    let after_exits = CapacityView {
        when: When::AfterExits,
        includes_reserved: options.may_use_reservation,
    };
    for &(group, count) in members {
        let topology = Topology::new(state, Some(group.current()));
        let query = placer.query(state, state.demand(group.current()));
        let (prefer, waiting) = (state.preferred_nodes(group), waiting(state, group));
        domains.retain_mut(|domain| {
            let nodes = || {
                domain
                    .nodes
                    .iter()
                    .copied()
                    .filter(|node| !options.excluded.contains(node))
            };
            let capacity = most_replicas(query, &topology, nodes(), view);
            if capacity < count.into() {
                return false;
            }
            if view.when == When::Empty {
                domain.fitting_after_exits +=
                    most_replicas(query, &topology, nodes(), after_exits).min(count.into());
            }
            if query.eligible.has_affinities() {
                let affinities = nodes()
                    .filter(|&node| query.fits(node, view))
                    .map(|node| query.eligible.affinity(node));
                domain.affinity += i64::from(affinities.max().unwrap_or(0));
            }
            domain.preferred += count_in(domain.nodes, &prefer);
            domain.useful += capacity.min(waiting.into());
            domain.capacity += capacity;
            true
        });
    }
    domains.sort_by_key(|domain| {
        (
            domain.failed,
            Reverse((domain.preferred, domain.affinity, domain.useful)),
            domain.capacity,
        )
    });
    domains
}
