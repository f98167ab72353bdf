//! Finds the victims that lose least, by branch and bound from the candidate that DRU gives.
//!
//! Only work that costs less than the best candidate can be part of a better one. Each user's running
//! work is kept with bounds on its age and size, so most of it is never read.

use std::cmp::Reverse;
use std::ops::ControlFlow;

use rustc_hash::FxHashMap;

use super::freeable::{FreeAfterExits, FreeableBound};
use super::loss::{Cost, Loss};
use super::node_victims::{Candidate, VictimSelector};
use super::victims::Victim;
use crate::fair::Dru;
use crate::model::{NodeId, OwnerId};
use crate::rules::Query;
use crate::state::{Bounds, Entry, Rank, State, Visit};

/// The priorities that are offered of each owner's work: its lowest, and the higher ones only if the
/// choice by DRU needed them. So an owner's priorities count for more than the loss.
pub(super) struct Offered<'a> {
    state: &'a State,
    needed: FxHashMap<OwnerId, Reverse<i32>>,
}

impl<'a> Offered<'a> {
    pub fn new(state: &'a State, by_dru: &[Victim]) -> Self {
        let mut needed = FxHashMap::default();
        for victim in by_dru {
            let highest = needed.entry(victim.owner).or_insert(victim.rank.priority);
            *highest = victim.rank.priority.min(*highest);
        }
        Self { state, needed }
    }

    pub fn includes(&self, owner: OwnerId, rank: Rank) -> bool {
        let lowest = || {
            self.state
                .active_work(owner)
                .last()
                .map(|last| last.rank.priority)
        };
        Some(rank.priority) >= self.needed.get(&owner).copied().or_else(lowest)
    }
}

/// `by_dru` itself, unless some victims cost less. `may_skip` changes no result.
pub(super) fn cheapest(
    free_after_exits: &mut FreeAfterExits,
    selector: &mut VictimSelector,
    by_dru: Candidate,
    may_skip: bool,
) -> Candidate {
    if by_dru.cost == Cost::default() {
        return by_dru;
    }
    let Query { state, demand, .. } = selector.query;
    let offered = Offered::new(state, &by_dru.victims);
    let mut search = CheapestSearch {
        selector,
        offered,
        best: by_dru,
    };
    if let Some(nodes) = search.selector.request.few_nodes() {
        nodes.iter().for_each(|&node| search.try_node(node));
        return search.best;
    }
    let policy = search.selector.finder.policy;
    let mut owners: Vec<_> = state
        .owners_in(state.owner(policy.context.claimant.owner).pool)
        .filter_map(|owner| {
            let (_, dru) = policy.ground_for(owner, Rank::LAST, state.active_total(owner))?;
            Some((Dru(dru), state.active_work(owner).last()?.rank, owner))
        })
        .collect();
    owners.sort_unstable();
    let mut walk = Walk {
        search,
        freeable: FreeableBound::new(state, free_after_exits, &demand.ask),
        owner: OwnerId::MIN,
        first_evictable: None,
        may_skip,
    };
    for (.., owner) in owners.into_iter().rev() {
        (walk.owner, walk.first_evictable) = (owner, None);
        state.active_work(owner).visit_backwards(&mut walk);
    }
    walk.search.best
}

struct CheapestSearch<'s, 'a> {
    selector: &'s mut VictimSelector<'a>,
    offered: Offered<'a>,
    best: Candidate,
}

impl CheapestSearch<'_, '_> {
    fn try_node(&mut self, node: NodeId) {
        let is_offered = |owner, rank| self.offered.includes(owner, rank);
        if let Some(better) = self.selector.by_cost(node, self.best.cost, is_offered) {
            self.best = better;
        }
    }

    fn could_improve(&self, loss: Loss) -> bool {
        Cost::from(loss) < self.best.cost
    }
}

/// Credits what each cheap allocation would free to its node, and tries a node once that is enough.
struct Walk<'s, 'a> {
    search: CheapestSearch<'s, 'a>,
    freeable: FreeableBound<'s>,
    owner: OwnerId,
    /// None of the owner's work that ranks before this can be a victim. Found when first needed.
    first_evictable: Option<Rank>,
    may_skip: bool,
}

impl Visit for Walk<'_, '_> {
    fn enters(&mut self, bounds: &Bounds) -> bool {
        let meter = &self.search.selector.finder.meter;
        !self.may_skip
            || self
                .search
                .could_improve(meter.of_amounts(bounds.least_asked.iter(), bounds.latest_start))
    }

    fn entry(&mut self, entry: &Entry) -> ControlFlow<()> {
        let finder = &self.search.selector.finder;
        if !self
            .search
            .could_improve(finder.meter.of_ask(&entry.ask, entry.started_at))
        {
            return ControlFlow::Continue(());
        }
        let owner = self.owner;
        let first_evictable = *self.first_evictable.get_or_insert_with(|| {
            let is_safe = |sum: &_| finder.policy.ground_for(owner, Rank::LAST, sum).is_none();
            let first = finder.state.active_work(owner).first_beyond(is_safe);
            first.map_or(Rank::LAST, |first| {
                if first.in_gang {
                    first.rank.start_of_job()
                } else {
                    first.rank
                }
            })
        });
        let claimant = finder.policy.context.claimant;
        let is_own_and_not_lesser =
            owner == claimant.owner && entry.rank.priority <= claimant.rank.priority;
        if entry.rank < first_evictable
            || is_own_and_not_lesser
            || !self.search.offered.includes(owner, entry.rank)
        {
            return ControlFlow::Break(());
        }
        let node = entry.node.expect("running work has a node");
        if self.freeable.add(node, &entry.ask) {
            self.search.try_node(node);
        }
        ControlFlow::Continue(())
    }
}
