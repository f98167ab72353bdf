//! Places many replicas of a group that has limits or spreads, scoring all the nodes only once.
//!
//! One placement changes the score of a whole rack. So one tournament tree finds the best node of
//! each class of a [`Partition`], and another the best class. A change to a node rescores that
//! node, and a change to a count rescores the classes in its domain.

use std::sync::Arc;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::partition::{Partition, Partitions};
use crate::containers::{Cursor, Tournament};
use crate::model::{AllocationId, GroupVersion, NodeId};
use crate::rules::{
    Alignment, CapacityView, NO_SCORE, NodeScore, NodeScorer, Query, Topology, TotalScore,
};
use crate::search::Search;
use crate::state::{State, When};

/// Each takes a few bytes per node.
const MAX_GROUP_PLACERS: usize = 16;
/// So many nodes can be scored with vectors for the effort of considering one.
const BULK_SPEEDUP: usize = 32;
/// The effort of bringing a group placer up to date with one other placement.
const UPKEEP: usize = 4;
/// The least effort that a group placer saves on a replica whose rules count by a property.
const SAVING_BY_PROPERTY: usize = 4;
/// How many further replicas are assumed to take the same effort as the last.
const LOOKAHEAD: usize = 16;

/// The group placers of one round. They assume that no job and no node is updated meanwhile.
#[derive(Default)]
pub struct GroupPlacers {
    recent: Vec<GroupPlacer>,
    costs: FxHashMap<GroupVersion, SearchCost>,
    partitions: Partitions,
}

/// What a group placer would have saved a group that has none, and would save it from here on.
#[derive(Default)]
pub struct SearchCost {
    wasted: usize,
    expected: usize,
    last_placed: Option<AllocationId>,
}

pub enum Route<'a> {
    Batch(&'a mut GroupPlacer),
    /// With where to record the search's effort, if that may yet change the route.
    Search(Option<&'a mut SearchCost>),
}

impl SearchCost {
    /// For a search that found a node. A group that is blocked has no use for a group placer.
    pub fn record(&mut self, state: &State, topology: &Topology, effort: usize) {
        let placed = state.next_allocation_id();
        let Some(last) = self.last_placed.replace(placed) else {
            return;
        };
        let upkeep = UPKEEP * placed.index().saturating_sub(last.index() + 1);
        let saving = effort.saturating_sub(upkeep);
        let least_saving = if topology.domain_count() > 0 {
            SAVING_BY_PROPERTY.saturating_sub(upkeep)
        } else {
            0
        };
        let unfilled = topology.unfilled() as usize;
        self.wasted += saving;
        self.expected = (saving * unfilled.min(LOOKAHEAD)).max(least_saving * unfilled);
    }
}

impl GroupPlacers {
    /// A group gets one once searching would soon cost what scoring all nodes does, as in the
    /// ski-rental problem.
    pub fn route(&mut self, state: &State, group: GroupVersion, topology: &Topology) -> Route<'_> {
        if let Some(position) = self.recent.iter().position(|placer| placer.group == group) {
            return Route::Batch(&mut self.recent[position]);
        }
        if topology.unfilled() <= 1 {
            return Route::Search(None);
        }
        let cost = self.costs.entry(group).or_default();
        let setup = state.stored().nodes.len() / BULK_SPEEDUP + topology.domain_count();
        if cost.wasted + cost.expected <= setup {
            return Route::Search(Some(cost));
        }
        // A placer that is in use is never dropped: groups that take turns would keep rebuilding them.
        self.recent.retain(|placer| placer.is_in_use(state));
        if self.recent.len() == MAX_GROUP_PLACERS {
            return Route::Search(None);
        }
        *cost = SearchCost::default();
        self.recent.insert(
            0,
            GroupPlacer::new(group, self.partitions.get(state, topology)),
        );
        Route::Batch(&mut self.recent[0])
    }

    pub fn clear(&mut self) {
        self.recent.clear();
        self.costs = FxHashMap::default();
    }
}

pub struct GroupPlacer {
    group: GroupVersion,
    partition: Arc<Partition>,
    /// By node, with the terms that are counted by node.
    scores: Vec<i32>,
    alignment: Option<Alignment>,
    thresholds: Vec<[u32; 2]>,
    chunks: Tournament<NodeScore>,
    classes: Tournament<TotalScore>,
    nodes_cursor: Cursor,
    counts_cursor: Cursor,
}

impl GroupPlacer {
    fn new(group: GroupVersion, partition: Arc<Partition>) -> Self {
        Self {
            group,
            partition,
            scores: Vec::new(),
            alignment: None,
            thresholds: Vec::new(),
            chunks: Tournament::new([].into_iter(), NodeScore::LOWEST),
            classes: Tournament::new([].into_iter(), TotalScore::LOWEST),
            nodes_cursor: Cursor::default(),
            counts_cursor: Cursor::default(),
        }
    }

    fn is_in_use(&self, state: &State) -> bool {
        let group = self.group.group;
        let wanted = state.job(group.job).wanted(group.group);
        state.group_status(group).counts.filled < wanted && self.classes.winner().node().is_some()
    }

    /// The best node with capacity now. `scorer` must be separable.
    pub fn best(
        &mut self,
        query: Query,
        scorer: NodeScorer,
        search: &mut Search,
    ) -> Option<NodeId> {
        self.catch_up(query, scorer, search);
        loop {
            let node = self.classes.winner().node()?;
            // Scores that were taken in bulk go by amounts alone.
            if query.fits_given_amounts(node, When::Now) {
                return Some(node);
            }
            self.set_score(node, NO_SCORE, scorer);
        }
    }

    fn catch_up(&mut self, query: Query, scorer: NodeScorer, search: &mut Search) {
        let aggregates = query.state.aggregates();
        let changed_counts = aggregates.counts.changes.follow(&mut self.counts_cursor);
        let changed_nodes = aggregates.changed_nodes.follow(&mut self.nodes_cursor);
        let alignment = query.alignment();
        let has_same_scores = std::mem::replace(&mut self.alignment, alignment) == alignment;
        let has_same_thresholds = scorer
            .topology
            .thresholds()
            .eq(self.thresholds.iter().copied());
        if !has_same_thresholds {
            self.thresholds.clear();
            self.thresholds.extend(scorer.topology.thresholds());
        }
        let Some(changed_nodes) = changed_nodes
            .filter(|nodes| has_same_scores && nodes.len() <= self.scores.len() / 64 + 4)
        else {
            return self.score_all(query, scorer, search);
        };
        // Groups that take turns fill the same few nodes.
        let mut changed_nodes = SmallVec::<[_; 32]>::from_slice(changed_nodes);
        changed_nodes.sort_unstable();
        changed_nodes.dedup();
        for node in changed_nodes {
            self.set_score(node, score_of(query, scorer, node), scorer);
        }
        let Some(changed_counts) = changed_counts.filter(|_| has_same_thresholds) else {
            return self.score_classes(scorer);
        };
        let partition = Arc::clone(&self.partition);
        for (position, (counter, _)) in scorer.topology.properties().enumerate() {
            for &(_, domain) in changed_counts
                .iter()
                .filter(|&&(changed, _)| changed == counter)
            {
                if !scorer.topology.is_local() {
                    return self.score_classes(scorer);
                }
                for class in partition.classes_in(position, domain) {
                    self.classes.set(class, self.class_score(class, scorer));
                }
            }
        }
    }

    fn score_all(&mut self, query: Query, scorer: NodeScorer, search: &mut Search) {
        self.scores = search.all_scores(query);
        for node in scorer.nodes_with_terms() {
            self.scores[node.index()] = score_of(query, scorer, node);
        }
        let winners = (0..self.partition.chunk_count()).map(|chunk| self.best_in(chunk));
        self.chunks = Tournament::new(winners, NodeScore::LOWEST);
        self.score_classes(scorer);
    }

    fn score_classes(&mut self, scorer: NodeScorer) {
        let scores = (0..self.partition.classes.len()).map(|class| self.class_score(class, scorer));
        self.classes = Tournament::new(scores, TotalScore::LOWEST);
    }

    fn set_score(&mut self, node: NodeId, score: i32, scorer: NodeScorer) {
        self.scores[node.index()] = score;
        let chunk = self.partition.chunk_of(node);
        let (best, changed) = (self.chunks.leaf(chunk), NodeScore::new(score, node));
        if changed > best {
            self.chunks.set(chunk, changed);
        } else if best.node() == node {
            self.chunks.set(chunk, self.best_in(chunk));
        } else {
            return;
        }
        let class = self.partition.class_of(chunk);
        self.classes.set(class, self.class_score(class, scorer));
    }

    fn best_in(&self, chunk: usize) -> NodeScore {
        let nodes = self.partition.nodes_in(chunk).iter();
        nodes
            .map(|&node| NodeScore::new(self.scores[node.index()], node))
            .fold(NodeScore::LOWEST, NodeScore::max)
    }

    fn class_score(&self, class: usize, scorer: NodeScorer) -> TotalScore {
        let best = self.chunks.winner_of(self.partition.classes[class].clone());
        if best.score() == NO_SCORE {
            return TotalScore::LOWEST;
        }
        scorer
            .terms_by_property(best.node())
            .map_or(TotalScore::LOWEST, |terms| best.plus(terms))
    }
}

fn score_of(query: Query, scorer: NodeScorer, node: NodeId) -> i32 {
    let Some(terms) = scorer.terms_by_node(node) else {
        return NO_SCORE;
    };
    query
        .score(node, CapacityView::NOW)
        .map_or(NO_SCORE, |score| score.score() + terms.sum() as i32)
}
