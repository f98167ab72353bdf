//! The `tight` strategy: the node and devices that leave most for the work that tends to arrive.
//!
//! The [`market`] sets the learned mix against the nodes. From it, [`worth`] says how much use the
//! mix could make of a node's [`remainder`], and [`prices`] what each device's free part is worth.
//! The [`outlook`] scores a placement by what it loses of both, and a [`memo`] saves the scores.
//! Floats meet only IEEE's basic operations, in a fixed order, so every CPU gets the same bits.

mod market;
mod memo;
mod outlook;
mod prices;
pub mod profile;
mod remainder;
mod worth;

use std::sync::Arc;

use fixedbitset::FixedBitSet;

use crate::containers::Cursor;
use crate::model::{NodeId, Strategy};
use crate::rules::{
    CapacityView, EligibilityCache, NodeScore, NodeScorer, Query, TotalScore, UNFIT,
};
use crate::state::{State, WeightedDemand, When};
use memo::Memo;
use outlook::Outlook;

/// Holds until the mix is next folded or a node is next described.
pub struct Tight {
    shapes: Arc<[WeightedDemand]>,
    described: Cursor,
    outlook: Outlook,
    /// `None` if every score is to be worked out afresh.
    memo: Option<Memo>,
}

impl Tight {
    /// Brings `cache` up to date. `None` if the strategy is another, or has learned nothing.
    #[inline]
    pub fn refresh<'a>(
        cache: &'a mut Option<Box<Self>>,
        state: &State,
        eligibility: &mut EligibilityCache,
        remembers: bool,
    ) -> Option<&'a mut Self> {
        let (stored, described) = (state.stored(), state.aggregates().updated_nodes.end());
        if stored.config.strategy != Strategy::Tight || stored.profile.demands.is_empty() {
            return None;
        }
        let shapes = &stored.profile.demands;
        cache.take_if(|old| !Arc::ptr_eq(&old.shapes, shapes) || old.described != described);
        Some(cache.get_or_insert_with(|| {
            let (outlook, memo) = (
                Outlook::new(state, eligibility),
                remembers.then(Memo::default),
            );
            Box::new(Self {
                shapes: shapes.clone(),
                described,
                outlook,
                memo,
            })
        }))
    }

    /// Whether anything scarce is at stake. If not, `binpack` decides.
    pub fn cares_about(&self, query: Query) -> bool {
        !self.outlook.valued.is_disjoint(&query.eligible.nodes)
    }

    /// One node's key, in place of [`Query::score`].
    pub fn score(&self, query: Query, node: NodeId, room: CapacityView) -> Option<NodeScore> {
        let Query {
            state,
            demand,
            eligible,
        } = query;
        query.fits(node, room).then_some(())?;
        let (score, _) = self.outlook.judge_node(
            state,
            (node, room),
            &demand.ask,
            eligible.allowed_devices(node),
        )?;
        Some(NodeScore::new(score + eligible.affinity(node), node))
    }

    /// The best of all nodes in one kind of room, and the devices to take there.
    pub fn choose(
        &mut self,
        query: Query,
        room: CapacityView,
        scorer: NodeScorer,
    ) -> Option<(NodeId, FixedBitSet)> {
        let (
            Query {
                state,
                demand,
                eligible,
            },
            outlook,
        ) = (query, &self.outlook);
        let judge = |node| {
            outlook.judge_node(
                state,
                (node, room),
                &demand.ask,
                eligible.allowed_devices(node),
            )
        };
        let afresh = |node| judge(node).map_or(UNFIT, |(score, _)| score);
        let node = match &mut self.memo {
            Some(memo) if room == CapacityView::NOW => {
                let mut known = memo.scorer(state, outlook, &demand.ask);
                let score = |n| {
                    if eligible.allowed_devices(n).is_some() {
                        afresh(n)
                    } else {
                        known(n)
                    }
                };
                best(query, room, scorer, score)
            }
            _ => {
                let score = |node| {
                    if is_new(state, node, room) {
                        afresh(node)
                    } else {
                        UNFIT
                    }
                };
                best(query, room, scorer, score)
            }
        }?;
        Some((node, judge(node)?.1))
    }
}

/// Whether a node may have more of this kind of room than of the kinds that were tried before.
fn is_new(state: &State, node: NodeId, room: CapacityView) -> bool {
    let usage = state.usage(node);
    (room.when == When::Now || usage.stopping > 0)
        && (!room.includes_reserved || usage.reservation.is_some())
}

fn best(
    query: Query,
    room: CapacityView,
    scorer: NodeScorer,
    mut score: impl FnMut(NodeId) -> i32,
) -> Option<NodeId> {
    let (mut best, mut bar) = (TotalScore::LOWEST, NodeScore::LOWEST);
    let max_terms = scorer.max_terms();
    for node in query.eligible.iter() {
        let score = score(node);
        let key = NodeScore::new(score + query.eligible.affinity(node), node);
        if (score == UNFIT) | (key <= bar) {
            continue;
        }
        let Some(terms) = scorer.terms(node) else {
            continue;
        };
        let total = key.plus(terms);
        if total > best && query.fits(node, room) {
            best = total;
            bar = total.threshold(max_terms);
        }
    }
    best.node()
}
