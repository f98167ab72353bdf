//! Equivalence classes of waiting work: where one entry of a shape does not fit, none does.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;
use slab::Slab;
use smallvec::SmallVec;

use crate::model::{Demand, GroupRef, GroupVersion, Load, PoolId, Resource, id_type};
use crate::rules::{
    CapacityView, EligibilityCache, Query, Request, Topology, count_replicas, has_limits,
    most_replicas,
};
use crate::state::{State, When};

id_type! {
    /// A slot in [`Shapes`]. It is reused once no entry has its shape.
    ShapeId(u32)
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ShapeKey {
    /// What must be placed together: one replica, or all that a gang has waiting.
    parts: SmallVec<[Part; 1]>,
    /// The bits of the expected run time, which decides who may backfill.
    runtime_bits: Option<u64>,
    /// A service's interrupted replicas may use reserved room.
    is_restart: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Part {
    demand: Demand,
    replicas: u32,
    /// Only if the work has count limits, which make it unlike any other job's.
    group: Option<GroupVersion>,
}

pub struct Shape {
    key: ShapeKey,
    /// The sum of the parts.
    pub request: Load,
    /// Whether it would fit if the pool were empty.
    pub could_fit: bool,
    /// It would not, but only because of its count limits.
    pub is_at_its_limit: bool,
    /// The pass over the queue in which it was last found blocked.
    blocked_in: Option<u64>,
    pool: PoolId,
    entries: usize,
    /// How many users have a head of this shape.
    heads: usize,
}

#[derive(Default)]
pub struct Shapes {
    shapes: Slab<Shape>,
    ids: FxHashMap<ShapeKey, ShapeId>,
    /// Moves on whenever capacity may have come free, which unblocks every shape.
    pass: u64,
    /// Of the shapes that have a head: how many each pool has, and how many are blocked.
    with_heads: FxHashMap<PoolId, usize>,
    blocked: usize,
}

impl Shapes {
    pub fn is_blocked(&self, id: ShapeId) -> bool {
        self[id].blocked_in == Some(self.pass)
    }

    /// Whether nothing that waits in the pool that is being served is worth trying.
    pub fn are_all_blocked(&self, pool: PoolId) -> bool {
        self.with_heads
            .get(&pool)
            .is_none_or(|&count| count == self.blocked)
    }

    /// Whether anything that waits asks for a resource.
    pub fn asks_for(&self, resource: Resource) -> bool {
        self.shapes
            .iter()
            .any(|(_, shape)| shape.request.amounts.get(resource) > 0)
    }

    pub fn block(&mut self, id: ShapeId) {
        if !self.is_blocked(id) && self[id].heads > 0 {
            self.blocked += 1;
        }
        self[id].blocked_in = Some(self.pass);
    }

    /// To be called before a pool is served, and whenever capacity may have come free.
    pub fn unblock_all(&mut self) {
        self.pass += 1;
        self.blocked = 0;
    }

    pub(super) fn add_head(&mut self, id: ShapeId) {
        self[id].heads += 1;
        if self[id].heads == 1 {
            *self
                .with_heads
                .entry(self.shapes[id.index()].pool)
                .or_default() += 1;
            self.blocked += usize::from(self.is_blocked(id));
        }
    }

    pub(super) fn remove_head(&mut self, id: ShapeId) {
        self[id].heads -= 1;
        if self[id].heads == 0 {
            *self
                .with_heads
                .entry(self.shapes[id.index()].pool)
                .or_default() -= 1;
            self.blocked -= usize::from(self.is_blocked(id));
        }
    }

    /// The shape of one entry, which `members` make up. Each call needs a [`Self::release`].
    pub(super) fn acquire(
        &mut self,
        state: &State,
        eligibility: &mut EligibilityCache,
        members: &[(GroupRef, u32)],
    ) -> ShapeId {
        let key = ShapeKey::of(state, members);
        let id = self.ids.get(&key).copied().unwrap_or_else(|| {
            let pool = state.pool_of(members[0].0.job);
            let could_fit = key.could_fit(state, eligibility, pool);
            let id = ShapeId::at(self.shapes.insert(Shape {
                request: key.request(),
                could_fit,
                is_at_its_limit: !could_fit
                    && key.could_fit_without_limits(state, eligibility, pool),
                key: key.clone(),
                blocked_in: None,
                pool,
                entries: 0,
                heads: 0,
            }));
            self.ids.insert(key, id);
            id
        });
        self[id].entries += 1;
        id
    }

    pub(super) fn release(&mut self, id: ShapeId) {
        self[id].entries -= 1;
        if self[id].entries == 0 {
            self.ids.remove(&self.shapes.remove(id.index()).key);
        }
    }

    /// After nodes have changed: the shapes that now could fit and could not, or the reverse.
    pub(super) fn recheck(
        &mut self,
        state: &State,
        eligibility: &mut EligibilityCache,
    ) -> Vec<ShapeId> {
        let mut changed = Vec::new();
        for (index, shape) in &mut self.shapes {
            let could_fit = shape.key.could_fit(state, eligibility, shape.pool);
            let is_at_its_limit = !could_fit
                && shape
                    .key
                    .could_fit_without_limits(state, eligibility, shape.pool);
            if (shape.could_fit, shape.is_at_its_limit) != (could_fit, is_at_its_limit) {
                (shape.could_fit, shape.is_at_its_limit) = (could_fit, is_at_its_limit);
                changed.push(ShapeId::at(index));
            }
        }
        changed
    }
}

impl ShapeKey {
    fn of(state: &State, members: &[(GroupRef, u32)]) -> Self {
        let job = &state.job(members[0].0.job).spec;
        let is_limited = members
            .iter()
            .any(|&(group, _)| has_limits(state, state.queued(group)));
        let parts = members.iter().map(|&(group, replicas)| Part {
            demand: state.demand(state.queued(group)).clone(),
            replicas,
            group: is_limited.then(|| state.queued(group)),
        });
        Self {
            parts: parts.collect(),
            runtime_bits: job.time_to_finish().map(|runtime| runtime.0.to_bits()),
            is_restart: members
                .iter()
                .any(|&(group, _)| state.group_status(group).counts.interrupted > 0),
        }
    }

    fn request(&self) -> Load {
        let mut request = Load::default();
        for part in &self.parts {
            request.add_ask(&part.demand.ask, part.replicas.into());
        }
        request
    }

    fn could_fit(&self, state: &State, eligibility: &mut EligibilityCache, pool: PoolId) -> bool {
        self.parts
            .iter()
            .all(|part| part.could_fit(state, eligibility))
            && (self.parts.len() == 1 || self.is_within_capacity(state, pool))
    }

    /// False if it has none.
    fn could_fit_without_limits(
        &self,
        state: &State,
        eligibility: &mut EligibilityCache,
        pool: PoolId,
    ) -> bool {
        if self.parts[0].group.is_none() {
            return false;
        }
        let mut unlimited = self.clone();
        for part in &mut unlimited.parts {
            part.group = None;
        }
        unlimited.could_fit(state, eligibility, pool)
    }

    fn is_within_capacity(&self, state: &State, pool: PoolId) -> bool {
        let stored = state.stored();
        let capacity = state.capacity(pool);
        self.request().amounts.iter().all(|(resource, sum)| {
            sum <= capacity.get(resource)
                || stored.config.has_policy_for(stored.catalog.name(resource))
        })
    }
}

impl Part {
    fn could_fit(&self, state: &State, eligibility: &mut EligibilityCache) -> bool {
        let request = Request {
            group: self.group,
            ..Request::new(&self.demand)
        };
        let topology = Topology::for_request(state, eligibility, &request, When::Empty);
        let query = Query::new(state, eligibility, &self.demand);
        let (nodes, view) = (|| query.eligible.iter(), CapacityView::EMPTY);
        count_replicas(query, &topology, nodes(), view, self.replicas) == self.replicas
            || (!topology.is_order_independent()
                && most_replicas(query, &topology, nodes(), view) >= self.replicas.into())
    }
}

impl Index<ShapeId> for Shapes {
    type Output = Shape;

    fn index(&self, id: ShapeId) -> &Shape {
        &self.shapes[id.index()]
    }
}

impl IndexMut<ShapeId> for Shapes {
    fn index_mut(&mut self, id: ShapeId) -> &mut Shape {
        &mut self.shapes[id.index()]
    }
}
