//! Finds the best of all nodes for one replica, by the rules. It chooses, and changes nothing.

mod group_placer;
mod partition;

use crate::model::{Demand, NodeId};
use crate::rules::{CapacityView, EligibilityCache, NodeScorer, Query, Request, Topology};
use crate::search::{BestNode, Search, Tuning};
use crate::state::{Assignment, State, When};
use crate::tight::TightStrategy;
use group_placer::{GroupPlacers, Route};

/// The indexes that placement keeps from call to call. None of them changes a result.
pub struct Placer {
    pub eligibility: EligibilityCache,
    free_now: Search,
    free_after_exits: Search,
    group_placers: GroupPlacers,
    tight: Option<Box<TightStrategy>>,
    tuning: Tuning,
}

impl Placer {
    pub fn new(tuning: Tuning) -> Self {
        Self {
            eligibility: EligibilityCache::default(),
            free_now: Search::new(When::Now, tuning),
            free_after_exits: Search::new(When::AfterExits, tuning),
            group_placers: GroupPlacers::default(),
            tight: None,
            tuning,
        }
    }

    pub fn tuning(&self) -> Tuning {
        self.tuning
    }

    /// Indexes new nodes now, so that the first placement does not pay for it.
    pub fn warm_up(&mut self, state: &State) {
        self.free_now.sync(state);
    }

    /// To be called before placing replicas, if any job or node may have been updated since.
    pub fn reset_group_placers(&mut self) {
        self.group_placers.clear();
    }

    pub fn query<'a>(&'a mut self, state: &'a State, demand: &'a Demand) -> Query<'a> {
        Query::new(state, &mut self.eligibility, demand)
    }

    /// As [`Self::query`], with the `tight` strategy if that is what scores this demand.
    pub fn query_with_strategy<'a>(
        &'a mut self,
        state: &'a State,
        demand: &'a Demand,
    ) -> (Query<'a>, Option<&'a TightStrategy>) {
        let tight =
            TightStrategy::refresh(&mut self.tight, state, &mut self.eligibility, self.tuning);
        let query = Query::new(state, &mut self.eligibility, demand);
        (
            query,
            tight
                .map(|tight| &*tight)
                .filter(|tight| tight.applies_to(query)),
        )
    }

    /// The count rules as [`Self::choose`] applies them.
    #[inline]
    pub fn topology<'a>(&mut self, state: &'a State, request: &Request) -> Topology<'a> {
        Topology::for_request(state, &mut self.eligibility, request, When::AfterExits)
    }

    /// The best node in the first of the request's views of capacity that has one.
    pub fn choose(&mut self, state: &State, request: &Request) -> Option<Assignment> {
        let topology = self.topology(state, request);
        if self.tuning.indexes && topology.is_exhausted() {
            return None;
        }
        let Self {
            eligibility,
            free_now,
            free_after_exits,
            group_placers,
            tight,
            tuning,
        } = self;
        let tight = TightStrategy::refresh(tight, state, eligibility, *tuning);
        let query = Query::new(state, eligibility, request.demand);
        if let Some(tight) = tight.filter(|tight| tight.applies_to(query)) {
            return choose_tightly(tight, query, request, &topology);
        }
        for view in request.views(state) {
            let scorer = NodeScorer::new(&topology, request, view.when);
            let may_batch = tuning.indexes && !topology.is_empty() && scorer.is_separable();
            let route = match request.group {
                Some(group) if may_batch && view == CapacityView::NOW => {
                    group_placers.route(state, group, &topology)
                }
                _ => Route::Search(None),
            };
            let node = match route {
                Route::Batch(group_placer) => group_placer.best(query, scorer, free_now),
                Route::Search(cost) => {
                    let search = if view.when == When::Now {
                        &mut *free_now
                    } else {
                        &mut *free_after_exits
                    };
                    let best = search_best(search, query, scorer, view);
                    if let (Some(cost), Some(_)) = (cost, best.node()) {
                        cost.record(state, &topology, best.effort);
                    }
                    best.node()
                }
            };
            if let Some(node) = node {
                return Some(query.assign(node, view.when));
            }
        }
        None
    }

    /// Whether any node has room for a demand now, leaving aside the rules about other work.
    pub fn has_room(&mut self, state: &State, demand: &Demand) -> bool {
        let (topology, request) = (Topology::default(), Request::new(demand));
        let mut best = BestNode::new(NodeScorer::new(&topology, &request, When::Now));
        let query = Query::new(state, &mut self.eligibility, demand);
        self.free_now.find(query, 0, &mut best);
        best.node().is_some()
    }

    /// As [`Self::choose`], using a node in `avoided` only if no other will do. Of those it takes the
    /// last that has room.
    pub fn choose_avoiding(
        &mut self,
        state: &State,
        request: &Request,
        avoided: &[NodeId],
    ) -> Option<Assignment> {
        let best = self.choose(state, request)?;
        let Some(position) = avoided.iter().position(|&node| node == best.node) else {
            return Some(best);
        };
        let better = (position + 1..=avoided.len()).rev().find_map(|count| {
            let request = Request {
                excluded: &avoided[..count],
                ..*request
            };
            self.choose(state, &request)
        });
        better.or(Some(best))
    }

    /// As [`Self::choose`], with only one node to choose from.
    pub fn choose_on(
        &mut self,
        state: &State,
        request: &Request,
        node: NodeId,
    ) -> Option<Assignment> {
        let topology = Topology::new(state, request.group);
        let query = self.query(state, request.demand).for_group(request.group);
        let view = request
            .views(state)
            .find(|&view| topology.allows_at(node, view.when) && query.fits(node, view))?;
        Some(query.assign(node, view.when))
    }
}

fn search_best<'a>(
    search: &mut Search,
    query: Query,
    scorer: NodeScorer<'a>,
    view: CapacityView,
) -> BestNode<'a> {
    let mut best = BestNode::new(scorer);
    if let Some(nodes) = scorer.few_nodes() {
        for score in nodes.iter().filter_map(|&node| query.score(node, view)) {
            best.consider(score);
        }
        return best;
    }
    if let Some(nodes) = scorer.topology.nodes_of_peers() {
        for score in nodes.filter_map(|node| query.score(node, view)) {
            best.consider(score);
        }
        return best;
    }
    if view.when != When::Now && scorer.topology.awaits_exits_elsewhere() {
        for score in query
            .eligible
            .iter()
            .filter_map(|node| query.score(node, view))
        {
            best.consider(score);
        }
        return best;
    }
    if view.includes_reserved {
        // Every other node has already been tried, in the view without reservations.
        for score in query
            .state
            .reserved_nodes()
            .filter_map(|node| query.score(node, view))
        {
            best.consider(score);
        }
        return best;
    }
    for score in scorer
        .preferred_nodes()
        .iter()
        .filter_map(|&node| query.score(node, view))
    {
        best.consider(score);
    }
    // Replicas that avoid each other's nodes will each want the next best, so keep several.
    let topology = scorer.topology;
    let counts_only_by_node = !topology.is_empty() && topology.domain_count() == 0;
    let repeats = if counts_only_by_node {
        topology.unfilled().saturating_sub(1)
    } else {
        0
    };
    search.find(query, repeats as usize, &mut best);
    best
}

#[inline(never)]
fn choose_tightly(
    tight: &mut TightStrategy,
    query: Query,
    request: &Request,
    topology: &Topology,
) -> Option<Assignment> {
    request.views(query.state).find_map(|view| {
        let scorer = NodeScorer::new(topology, request, view.when);
        let (node, devices) = tight.choose(query, view, scorer)?;
        Some(query.assign_among(node, Some(&devices), view.when))
    })
}
