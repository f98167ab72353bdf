//! The `tight` strategy: chooses the node and devices where an ask adds the least fragmentation.
//!
//! It takes the greedy step of Fragmentation Gradient Descent (Weng et al., "Beware of
//! Fragmentation", USENIX ATC 2023): value each node's free resources by how much of them the
//! expected workload could use, and place where that value falls least. Unlike the paper, it learns
//! the workload as it goes, and it has its own measure of value.
//!
//! - [`profile`] learns the workload profile.
//! - [`demand_model`] weighs the profile's shapes against the supply, which [`scarcity`] counts.
//! - A node's [`free_resources`] have a value in two parts: [`usability`] is how much of them the
//!   profile could use, and [`cutting_stock`] is how well its fractions of a device would fit.
//! - [`scorer`] scores a placement by the value that it loses, and [`score_cache`] keeps the score.
//!
//! Only IEEE's basic float operations are used, in a fixed order, so every CPU gets the same bits.

mod cutting_stock;
mod demand_model;
mod free_resources;
pub mod profile;
mod scarcity;
mod score_cache;
mod scorer;
mod usability;

use std::sync::Arc;

use fixedbitset::FixedBitSet;

use crate::containers::Cursor;
use crate::model::{NodeId, Strategy};
use crate::rules::{
    CapacityView, EligibilityCache, NodeScore, NodeScorer, Query, TotalScore, UNFIT,
};
use crate::state::{State, WeightedDemand, When};
use score_cache::ScoreCache;
use scorer::FragmentationScorer;

/// Valid until the workload profile's demands change, or a node is added or updated.
pub struct TightStrategy {
    /// The profile's demands, and the end of the feed of node updates, when this was built.
    demands: Arc<[WeightedDemand]>,
    updated_nodes: Cursor,
    fragmentation: FragmentationScorer,
    /// `None` if indexes are turned off.
    score_cache: Option<ScoreCache>,
}

impl TightStrategy {
    /// Brings `cached` up to date. `None` if another strategy is in use, or the profile is empty.
    #[inline]
    pub fn refresh<'a>(
        cached: &'a mut Option<Box<Self>>,
        state: &State,
        eligibility: &mut EligibilityCache,
        caches_scores: bool,
    ) -> Option<&'a mut Self> {
        let demands = &state.stored().profile.demands;
        if state.stored().config.strategy != Strategy::Tight || demands.is_empty() {
            return None;
        }
        let updated_nodes = state.aggregates().updated_nodes.end();
        let is_stale =
            |old: &Self| !Arc::ptr_eq(&old.demands, demands) || old.updated_nodes != updated_nodes;
        if cached.as_deref().is_some_and(is_stale) {
            *cached = None;
        }
        Some(cached.get_or_insert_with(|| {
            Box::new(Self {
                demands: demands.clone(),
                updated_nodes,
                fragmentation: FragmentationScorer::new(state, eligibility),
                score_cache: caches_scores.then(ScoreCache::default),
            })
        }))
    }

    /// Whether any eligible node has a scarce resource that the profile could use. If none has,
    /// `binpack` decides.
    pub fn applies_to(&self, query: Query) -> bool {
        let valued_nodes = &self.fragmentation.valued_nodes;
        !valued_nodes.is_disjoint(&query.eligible.nodes)
    }

    /// One node's score, in place of [`Query::score`].
    pub fn score(&self, query: Query, node: NodeId, view: CapacityView) -> Option<NodeScore> {
        if !query.fits(node, view) {
            return None;
        }
        let (fit, _) = self.fragmentation.score_node(query, node, view)?;
        Some(NodeScore::new(fit + query.eligible.affinity(node), node))
    }

    /// The best of all nodes in one view of capacity, and the devices to take there.
    pub fn choose(
        &mut self,
        query: Query,
        view: CapacityView,
        scorer: NodeScorer,
    ) -> Option<(NodeId, FixedBitSet)> {
        let fragmentation = &self.fragmentation;
        let uncached_fit = |node| match fragmentation.score_node(query, node, view) {
            Some((fit, _)) => fit,
            None => UNFIT,
        };
        let node = match &mut self.score_cache {
            Some(cache) if view == CapacityView::NOW => {
                let mut cached_fit = cache.fits_for(query.state, fragmentation, &query.demand.ask);
                best_node(query, view, scorer, |node| {
                    // The cache assumes that the ask may use any of a node's devices.
                    if query.eligible.allowed_devices(node).is_some() {
                        uncached_fit(node)
                    } else {
                        cached_fit(node)
                    }
                })
            }
            _ => best_node(query, view, scorer, |node| {
                if may_gain_room(query.state, node, view) {
                    uncached_fit(node)
                } else {
                    UNFIT
                }
            }),
        }?;
        let (_, devices) = fragmentation.score_node(query, node, view)?;
        Some((node, devices))
    }
}

/// Whether a node may have more room in this view than in the views that are tried before it.
fn may_gain_room(state: &State, node: NodeId, view: CapacityView) -> bool {
    let usage = state.usage(node);
    (view.when == When::Now || usage.stopping > 0)
        && (!view.includes_reserved || usage.reservation.is_some())
}

/// Scans every eligible node. `fit_of` gives [`UNFIT`] and not an `Option`, as the SIMD kernels
/// do, so that one well-predicted branch skips both full nodes and those that score too low.
fn best_node(
    query: Query,
    view: CapacityView,
    scorer: NodeScorer,
    mut fit_of: impl FnMut(NodeId) -> i32,
) -> Option<NodeId> {
    let max_terms = scorer.max_terms();
    let mut best = TotalScore::LOWEST;
    let mut threshold = NodeScore::LOWEST;
    for node in query.eligible.iter() {
        let fit = fit_of(node);
        let score = NodeScore::new(fit + query.eligible.affinity(node), node);
        if (fit == UNFIT) | (score <= threshold) {
            continue;
        }
        let Some(terms) = scorer.terms(node) else {
            continue;
        };
        let total = score.plus(terms);
        if total > best && query.fits(node, view) {
            best = total;
            threshold = total.threshold(max_terms);
        }
    }
    best.node()
}
