//! Where one more copy should go. Chooses, and changes nothing.

mod anchor;
mod capacity;
mod partition;
mod run;
mod terms;
mod tournament;

use crate::filter::Filters;
use crate::model::{AllocationId, Demand, JobId, LaneId, NodeId};
use crate::score::PREFERRED;
use crate::search::{Best, Query, Search, Tuning};
use crate::state::{DeviceMask, Grant, Room, State, ValueId, When};
use crate::tight::{Extras, Tight};
pub use capacity::{Bound, Limits, bounds_on, copies_on, count_copies};
use run::{Route, Runs};
pub use terms::{Term, Terms};

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub demand: &'a Demand,
    /// Whose limits and spreads apply.
    pub group: Option<(JobId, LaneId)>,
    /// Sorted.
    pub prefer: &'a [NodeId],
    pub failed_on: &'a [NodeId],
    /// Values of the group's `same_property` that have been tried without success.
    pub spent_anchors: &'a [ValueId],
    pub may_take_held: bool,
    /// Whether room that is being vacated will do.
    pub may_wait: bool,
}

impl<'a> Request<'a> {
    pub fn new(demand: &'a Demand) -> Self {
        Self {
            demand,
            group: None,
            prefer: &[],
            failed_on: &[],
            spent_anchors: &[],
            may_take_held: false,
            may_wait: true,
        }
    }

    /// The kinds of room that it may use, best first.
    pub fn rooms(&self, state: &State) -> impl Iterator<Item = Room> + use<> {
        const HELD: Room = Room { ignores_hold: true, ..Room::NOW };
        const HELD_AFTER_EXITS: Room = Room { ignores_hold: true, ..Room::AFTER_EXITS };
        let rooms: &[Room] =
            match (self.may_wait && state.tallies().stopping > 0, self.may_take_held) {
                (false, false) => &[Room::NOW],
                (false, true) => &[Room::NOW, HELD],
                (true, false) => &[Room::NOW, Room::AFTER_EXITS],
                (true, true) => &[Room::NOW, HELD, Room::AFTER_EXITS, HELD_AFTER_EXITS],
            };
        rooms.iter().copied()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    pub node: NodeId,
    pub grant: Grant,
    /// The allocations that must exit first.
    pub after: Vec<AllocationId>,
}

impl Choice {
    /// The choice of a node that is known to have the room.
    fn of(query: Query, node: NodeId, when: When) -> Self {
        Self::among(query, node, query.eligible.mask(node), when)
    }

    fn among(query: Query, node: NodeId, devices: DeviceMask, when: When) -> Self {
        let Query { state, demand, .. } = query;
        let grant = state.grant_given_room(node, demand, devices, when).expect("it fits");
        let after = if when == When::Now {
            Vec::new()
        } else {
            state.exits_needed(node, &demand.ask, &grant)
        };
        Self { node, grant, after }
    }
}

pub struct Placer {
    pub filters: Filters,
    free: Search,
    vacated: Search,
    runs: Runs,
    tight: Option<Box<Tight>>,
    tuning: Tuning,
}

impl Placer {
    pub fn new(tuning: Tuning) -> Self {
        let (filters, runs) = Default::default();
        let (free, vacated) =
            (Search::new(When::Now, tuning), Search::new(When::AfterExits, tuning));
        Self { filters, free, vacated, runs, tight: None, tuning }
    }

    pub fn tuning(&self) -> Tuning {
        self.tuning
    }

    pub fn warm_up(&mut self, state: &State) {
        self.free.sync(state);
    }

    /// Runs assume that no job or node is redescribed, so they must not outlive a round.
    pub fn forget_runs(&mut self) {
        self.runs.forget();
    }

    pub fn query<'a>(&'a mut self, state: &'a State, demand: &'a Demand) -> Query<'a> {
        Query { state, demand, eligible: self.filters.eligible(state, &demand.selector) }
    }

    /// As [`Self::query`], with the `tight` strategy if that is what scores this demand.
    pub fn scoring<'a>(
        &'a mut self,
        state: &'a State,
        demand: &'a Demand,
    ) -> (Query<'a>, Option<&'a Tight>) {
        let tight = Tight::refresh(&mut self.tight, state, &mut self.filters, self.tuning.indexes);
        let query =
            Query { state, demand, eligible: self.filters.eligible(state, &demand.selector) };
        (query, tight.map(|tight| &*tight).filter(|tight| tight.cares_about(query)))
    }

    /// A request's limits and soft terms, with its `same_property` anchored if it has no copy yet.
    pub fn terms<'a>(&mut self, state: &'a State, request: &Request<'a>, when: When) -> Terms<'a> {
        let mut terms = Terms::new(state, request.group, request.failed_on);
        anchor::choose(state, &mut self.filters, request, when, &mut terms);
        terms
    }

    /// The best of all nodes, in the best kind of room that any has.
    pub fn choose(&mut self, state: &State, request: &Request) -> Option<Choice> {
        let mut terms = Terms::new(state, request.group, request.failed_on);
        anchor::choose(state, &mut self.filters, request, When::AfterExits, &mut terms);
        let Self { filters, free, vacated, runs, tight, tuning } = self;
        let tight = Tight::refresh(tight, state, filters, tuning.indexes);
        let eligible = filters.eligible(state, &request.demand.selector);
        let query = Query { state, demand: request.demand, eligible };
        if let Some(tight) = tight.filter(|tight| tight.cares_about(query)) {
            return choose_tightly(tight, query, request, &terms);
        }
        for room in request.rooms(state) {
            let run_for =
                request.group.filter(|_| room == Room::NOW && terms.suit_a_run() && tuning.indexes);
            let route = run_for.map(|group| runs.route(state, group, &terms));
            let choice = match route.unwrap_or(Route::Search(None)) {
                Route::Run(run) => run.best(query, &terms, request.prefer, free),
                Route::Search(effort) => {
                    let search = if room.when == When::Now { &mut *free } else { &mut *vacated };
                    let (node, spent) = best_by_search(search, query, request, &terms, room);
                    if let Some(effort) = effort.filter(|_| node.is_some()) {
                        effort.note(state, &terms, spent);
                    }
                    node.map(|node| Choice::of(query, node, room.when))
                }
            };
            if choice.is_some() {
                return choice;
            }
        }
        None
    }

    /// As [`Self::choose`], with only one node to choose from.
    pub fn choose_on(&mut self, state: &State, request: &Request, node: NodeId) -> Option<Choice> {
        Terms::new(state, request.group, &[]).extra(node)?;
        let query = self.query(state, request.demand);
        let room = request.rooms(state).find(|&room| query.grant(node, room).is_some())?;
        Some(Choice::of(query, node, room.when))
    }
}

/// The best node, and the effort that it took.
fn best_by_search(
    search: &mut Search,
    query: Query,
    request: &Request,
    terms: &Terms,
    room: Room,
) -> (Option<NodeId>, usize) {
    let mut best = Best::new(|node| terms.extra(node), terms.ceiling());
    let bonus = |node| if request.prefer.binary_search(&node).is_ok() { PREFERRED } else { 0 };
    let mut judge = |node| query.key(node, room).map(|key| best.judge(key, bonus(node).into()));
    if room.ignores_hold {
        held_nodes(query.state).for_each(|node| _ = judge(node));
    } else {
        request.prefer.iter().for_each(|&node| _ = judge(node));
        // Only copies that avoid each other's nodes work their way down a list.
        let repeats =
            if terms.each.is_empty() || terms.values() > 0 { 0 } else { terms.copies_to_come() };
        search.find(query, repeats.saturating_sub(1) as usize, &mut best);
    }
    (best.node(), best.effort)
}

#[inline(never)]
fn choose_tightly(
    tight: &mut Tight,
    query: Query,
    request: &Request,
    terms: &Terms,
) -> Option<Choice> {
    let extras =
        Extras { of: |node| terms.extra(node), ceiling: terms.ceiling(), prefer: request.prefer };
    request.rooms(query.state).find_map(|room| {
        let (node, devices) = tight.choose(query, room, &extras)?;
        Some(Choice::among(query, node, Some(&devices), room.when))
    })
}

pub fn held_nodes(state: &State) -> impl Iterator<Item = NodeId> {
    let holds = state.facts().pools.iter().filter_map(|pool| pool.hold.as_ref());
    holds.flat_map(|hold| hold.amounts.iter().map(|(node, _)| *node))
}
