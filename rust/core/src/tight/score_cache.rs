//! Caches scores by ask and free resources. Many nodes have the same free resources, and few change
//! between one placement and the next.

use std::num::NonZeroU32;

use rustc_hash::FxHashMap;

use super::free_resources::FreeResources;
use super::scorer::FragmentationScorer;
use crate::containers::Cursor;
use crate::model::{Ask, NodeId, Shared};
use crate::rules::{CapacityView, UNFIT};
use crate::state::State;

const MAX_SCORES: usize = 1 << 22;

/// Valid for one [`FragmentationScorer`], and only for [`CapacityView::NOW`].
#[derive(Default)]
pub struct ScoreCache {
    /// All the distinct free resources that have been seen, each with its value.
    distinct: Vec<(FreeResources, f64)>,
    /// The position of each in `distinct`.
    positions: FxHashMap<FreeResources, u32>,
    /// By node: the position of its free resources, or `None` if it takes no work.
    by_node: Vec<Option<u32>>,
    /// By ask, then by position. `None` until it is first needed.
    fits: FxHashMap<Shared<Ask>, Vec<Option<CachedFit>>>,
    changed_nodes: Cursor,
}

/// A fit score or [`UNFIT`], counted from 1 so that an `Option` of it takes no more space.
#[derive(Clone, Copy)]
struct CachedFit(NonZeroU32);

impl CachedFit {
    fn new(fit: i32) -> Self {
        Self(NonZeroU32::MIN.saturating_add((fit - UNFIT) as u32))
    }

    fn get(self) -> i32 {
        (self.0.get() - 1) as i32 + UNFIT
    }
}

impl ScoreCache {
    /// A function that gives each node's fit score, or [`UNFIT`], if the ask may use any device.
    pub fn fits_for<'a>(
        &'a mut self,
        state: &State,
        scorer: &'a FragmentationScorer,
        ask: &'a Shared<Ask>,
    ) -> impl FnMut(NodeId) -> i32 + use<'a> {
        self.catch_up(state, scorer);
        if self.fits.len() * self.distinct.len().max(1024) > MAX_SCORES {
            self.fits.clear();
        }
        let distinct = self.distinct.as_slice();
        let by_node = self.by_node.as_slice();
        let fits = self.fits.entry(ask.clone()).or_default();
        fits.resize(distinct.len(), None);
        let fits = fits.as_mut_slice();
        move |node| {
            let Some(position) = by_node[node.index()] else {
                return UNFIT;
            };
            let fit = fits[position as usize].get_or_insert_with(|| {
                let (free, value) = &distinct[position as usize];
                let scored = scorer.score(free, *value, ask, |_| true);
                CachedFit::new(scored.map_or(UNFIT, |scored| scored.fit))
            });
            fit.get()
        }
    }

    fn catch_up(&mut self, state: &State, scorer: &FragmentationScorer) {
        let node_count = state.stored().nodes.len();
        let is_overgrown = self.distinct.len() > 2 * node_count.max(1024);
        let feed = &state.aggregates().changed_nodes;
        if let Some(changed) = feed.follow(&mut self.changed_nodes)
            && !is_overgrown
        {
            for &node in changed {
                self.by_node[node.index()] = self.intern(state, scorer, node);
            }
            return;
        }
        *self = Self {
            changed_nodes: self.changed_nodes,
            ..Self::default()
        };
        self.by_node = (0..node_count)
            .map(|index| self.intern(state, scorer, NodeId::at(index)))
            .collect();
    }

    /// The position in `distinct` of a node's free resources, which are added if they are new.
    fn intern(&mut self, state: &State, scorer: &FragmentationScorer, node: NodeId) -> Option<u32> {
        let free = scorer.free_resources(state, node, CapacityView::NOW)?;
        let position = self.positions.entry(free).or_insert_with_key(|free| {
            self.distinct.push((free.clone(), scorer.value(free)));
            self.distinct.len() as u32 - 1
        });
        Some(*position)
    }
}
