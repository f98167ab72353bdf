//! Demands that wait for room to come free, in a form that is quick to compare with a freed node.

use fixedbitset::FixedBitSet;

use crate::model::{CPU, Demand, MEMORY, NodeId, PoolId, id_type};
use crate::rules::{CapacityView, Query, available};
use crate::state::State;

/// Between them, they count as free all that any claimant could use without preempting.
const WIDEST_VIEWS: [CapacityView; 2] = [
    CapacityView::NOW.with_reserved(),
    CapacityView::AFTER_EXITS.with_reserved(),
];

id_type! {
    /// A slot in the table of the demands that wait.
    DemandId(u32)
}

/// CPU and memory, with which most pairs of a demand and a node are ruled out at once.
#[derive(Clone, Copy)]
pub struct Amounts([i32; 2]);

#[derive(Clone, Copy)]
pub struct Watched {
    pub id: DemandId,
    pub pool: PoolId,
    pub asked: Amounts,
    /// It has no rule, and asks for nothing else.
    pub needs_only_amounts: bool,
}

impl Watched {
    pub fn new(id: DemandId, pool: PoolId, Demand { ask, selector }: &Demand) -> Self {
        Self {
            id,
            pool,
            asked: Amounts([CPU, MEMORY].map(|resource| ask.get(resource))),
            needs_only_amounts: ask.resources().all(|resource| resource <= MEMORY)
                && selector.constraints.is_empty()
                && selector.ports.is_empty(),
        }
    }
}

impl Amounts {
    pub fn room_on(state: &State, node: NodeId) -> Self {
        Self([CPU, MEMORY].map(|resource| {
            let [now, later] =
                WIDEST_VIEWS.map(|view| available(state.usage(node), resource, view));
            now.max(later).clamp(-1, i32::MAX.into()) as i32
        }))
    }

    pub fn most_of(all: &[Self]) -> Self {
        Self([0, 1].map(|at| all.iter().map(|one| one.0[at]).max().unwrap_or(-1)))
    }

    pub fn covers(self, asked: Self) -> bool {
        (self.0[0] >= asked.0[0]) & (self.0[1] >= asked.0[1])
    }
}

/// The demands that had no room, and that may have some on the freed nodes. Their shapes are worth
/// trying, but stay marked as blocked: one placement usually takes the room from them all.
#[derive(Default)]
pub struct Retries {
    ids: FixedBitSet,
    /// May also have some that are no longer in `ids`.
    pub listed: Vec<Watched>,
    /// By pool: how many are in `ids`.
    pub counts: Vec<usize>,
}

impl Retries {
    pub fn contains(&self, id: DemandId) -> bool {
        self.ids.contains(id.index())
    }

    pub fn insert(&mut self, demand: Watched) {
        self.ids.grow_and_insert(demand.id.index());
        self.counts[demand.pool.index()] += 1;
        self.listed.push(demand);
    }

    pub fn remove(&mut self, demand: Watched) {
        if self.contains(demand.id) {
            self.ids.remove(demand.id.index());
            self.counts[demand.pool.index()] -= 1;
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = &Watched> {
        self.listed.iter().filter(|demand| self.contains(demand.id))
    }

    pub fn retain(&mut self, is_kept: impl Fn(&Watched) -> bool) {
        let mut listed = std::mem::take(&mut self.listed);
        listed.retain(|demand| {
            if !is_kept(demand) {
                self.remove(*demand);
            }
            self.contains(demand.id)
        });
        self.listed = listed;
    }
}

/// Whether one replica would fit a node without preemption, if it could use reserved room.
pub fn fits_for_some_claimant(query: Query, node: NodeId) -> bool {
    WIDEST_VIEWS.into_iter().any(|view| query.fits(node, view))
}
