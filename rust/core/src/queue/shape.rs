//! Equivalence classes of waiting work: where one entry of a shape does not fit, none does.

use std::ops::{Index, IndexMut};

use rustc_hash::{FxHashMap, FxHashSet};
use slab::Slab;
use smallvec::SmallVec;

use super::BlockedShapes;
use super::order_bounds::OrderBounds;
use crate::model::{
    Demand, GroupRef, GroupVersion, JobId, Load, NodeId, OwnerId, PoolId, Resource, Totals,
    Version, id_type,
};
use crate::rules::{
    CapacityView, EligibilityCache, Query, Request, Topology, count_replicas, has_hard_spreads,
    has_limits, most_replicas,
};
use crate::state::{Rank, State, When};

/// Work is large if it asks for more than this fraction of some resource in its pool.
const LARGE: f64 = 0.25;
/// Looking through so many updated nodes is quicker than checking the fit on one.
const FEW_UPDATES: usize = 64;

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
    /// The stable version is placed under the current one's rules where it can be.
    is_stable: bool,
    may_preempt: bool,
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
    /// Whether it would fit if the pool were empty, leaving aside the rules that count other jobs.
    pub could_fit: bool,
    /// It would not, but only because of its count limits.
    pub is_at_its_limit: bool,
    /// In no particular order.
    pub(super) heads: SmallVec<[Head; 1]>,
    /// By head: its cumulative request, and the version of its owner's work for which that holds.
    pub(super) cumulatives: SmallVec<[Option<(u64, Totals)>; 1]>,
    /// By head.
    pub(super) bounds: OrderBounds,
    /// If it is one replica that could fit: a node on which it could.
    could_fit_on: Option<NodeId>,
    has_hard_spreads: bool,
    pool: PoolId,
    entries: usize,
}

/// One owner's first placeable entry of a shape.
pub(super) struct Head {
    pub owner: OwnerId,
    pub job: JobId,
    pub rank: Rank,
}

#[derive(Default)]
pub struct Shapes {
    shapes: Slab<Shape>,
    ids: FxHashMap<ShapeKey, ShapeId>,
    pub blocked: BlockedShapes,
    large: FxHashSet<ShapeId>,
    /// How many shapes ask for each resource.
    asking: Totals,
    with_hard_spreads: usize,
}

impl Shapes {
    /// Those that are large in a pool, in no particular order.
    pub fn large_in(&self, pool: PoolId) -> impl Iterator<Item = ShapeId> {
        let large = self.large.iter().copied();
        large.filter(move |&id| self[id].pool == pool)
    }

    /// Whether anything that waits asks for a resource.
    pub fn asks_for(&self, resource: Resource) -> bool {
        self.asking.get(resource) > 0
    }

    /// Whether anything that waits has one.
    pub fn has_hard_spreads(&self) -> bool {
        self.with_hard_spreads > 0
    }

    /// Returns its position among the shape's heads.
    pub(super) fn add_head(&mut self, id: ShapeId, head: Head) -> usize {
        self[id].heads.push(head);
        self[id].cumulatives.push(None);
        self[id].bounds.push_unknown();
        self.blocked.set_has_heads(id, true);
        self[id].heads.len() - 1
    }

    /// Returns the head that has taken its position, if any has.
    pub(super) fn remove_head(&mut self, id: ShapeId, position: usize) -> Option<&Head> {
        self[id].heads.swap_remove(position);
        self[id].cumulatives.swap_remove(position);
        self[id].bounds.swap_remove(position);
        self.blocked.set_has_heads(id, !self[id].heads.is_empty());
        self[id].heads.get(position)
    }

    /// The shape of one entry, which `members` make up. Each call needs a [`Self::release`].
    pub(super) fn acquire(
        &mut self,
        state: &State,
        eligibility: &mut EligibilityCache,
        members: &[(GroupRef, u32)],
    ) -> ShapeId {
        let key = ShapeKey::of(state, members);
        let known = self.ids.get(&key).copied();
        let id = known
            .unwrap_or_else(|| self.add(state, eligibility, key, state.pool_of(members[0].0.job)));
        self[id].entries += 1;
        id
    }

    fn add(
        &mut self,
        state: &State,
        eligibility: &mut EligibilityCache,
        key: ShapeKey,
        pool: PoolId,
    ) -> ShapeId {
        let id = ShapeId::at(self.shapes.vacant_key());
        let mut shape = Shape {
            request: key.request(),
            could_fit: false,
            is_at_its_limit: false,
            key: key.clone(),
            heads: SmallVec::new(),
            cumulatives: SmallVec::new(),
            bounds: OrderBounds::default(),
            could_fit_on: None,
            has_hard_spreads: (key.parts.iter().filter_map(|part| part.group))
                .any(|group| has_hard_spreads(state, group)),
            pool,
            entries: 0,
        };
        self.with_hard_spreads += usize::from(shape.has_hard_spreads);
        shape.check_fit(state, eligibility);
        if shape.is_large_in(&state.capacity(pool)) {
            self.large.insert(id);
        }
        for (resource, _) in shape.request.amounts.iter() {
            self.asking.add(resource, 1);
        }
        self.blocked.add(id, pool, key.only_demand(state));
        self.shapes.insert(shape);
        self.ids.insert(key, id);
        id
    }

    pub(super) fn release(&mut self, id: ShapeId) {
        self[id].entries -= 1;
        if self[id].entries > 0 {
            return;
        }
        let shape = self.shapes.remove(id.index());
        for (resource, _) in shape.request.amounts.iter() {
            self.asking.add(resource, -1);
        }
        self.large.remove(&id);
        self.with_hard_spreads -= usize::from(shape.has_hard_spreads);
        self.blocked.remove(id);
        self.ids.remove(&shape.key);
    }

    /// The shapes that now could fit and could not, or the reverse, after these nodes or any have
    /// been `updated`.
    pub(super) fn recheck(
        &mut self,
        state: &State,
        eligibility: &mut EligibilityCache,
        updated: Option<&[NodeId]>,
    ) -> Vec<ShapeId> {
        let mut changed = Vec::new();
        self.large.clear();
        let capacities: Vec<_> = state.pool_ids().map(|pool| state.capacity(pool)).collect();
        for (index, shape) in &mut self.shapes {
            let id = ShapeId::at(index);
            if shape.is_large_in(&capacities[shape.pool.index()]) {
                self.large.insert(id);
            }
            if updated.is_some_and(|nodes| shape.is_unaffected(state, eligibility, nodes)) {
                continue;
            }
            let before = (shape.could_fit, shape.is_at_its_limit);
            shape.check_fit(state, eligibility);
            if before != (shape.could_fit, shape.is_at_its_limit) {
                changed.push(id);
            }
        }
        changed
    }
}

impl Shape {
    /// Whether it is one replica with no count limits, which fits wherever its demand does.
    pub fn is_plain(&self) -> bool {
        matches!(&self.key.parts[..], [part] if part.replicas == 1 && part.group.is_none())
    }

    /// For one that could fit: whether it still could, with other jobs' work where it is.
    pub fn do_peers_allow(&self, state: &State, eligibility: &mut EligibilityCache) -> bool {
        !state.aggregates().labels.has_selectors()
            || (self.key.parts.iter()).all(|part| part.could_fit(state, eligibility, |all| all))
    }

    fn is_large_in(&self, capacity: &Totals) -> bool {
        self.request.amounts.dominant_share_of(capacity) > LARGE
    }

    fn check_fit(&mut self, state: &State, eligibility: &mut EligibilityCache) {
        if self.is_plain() {
            let query = Query::new(state, eligibility, &self.key.parts[0].demand);
            let fits = |&node: &NodeId| query.fits(node, CapacityView::EMPTY);
            self.could_fit_on = query.eligible.iter().find(fits);
            self.could_fit = self.could_fit_on.is_some();
        } else {
            self.could_fit = self.key.could_fit(state, eligibility, self.pool);
            self.is_at_its_limit = !self.could_fit
                && self
                    .key
                    .could_fit_without_limits(state, eligibility, self.pool);
        }
    }

    /// True only if updates to these nodes cannot have changed whether it could fit.
    fn is_unaffected(
        &self,
        state: &State,
        eligibility: &mut EligibilityCache,
        updated: &[NodeId],
    ) -> bool {
        if !self.is_plain() {
            return false;
        }
        if let Some(node) = self.could_fit_on
            && updated.len() <= FEW_UPDATES
            && !updated.contains(&node)
        {
            return true;
        }
        let query = Query::new(state, eligibility, &self.key.parts[0].demand);
        let fits = |&node: &NodeId| query.fits(node, CapacityView::EMPTY);
        match &self.could_fit_on {
            Some(node) => fits(node),
            None => !updated.iter().any(fits),
        }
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
            may_preempt: job.may_preempt,
            is_stable: state.queued(members[0].0).version == Version::Stable,
        }
    }

    /// The demand for which room must come free before it can fit, if nothing else could let it.
    fn only_demand(&self, state: &State) -> Option<&Demand> {
        let [part] = &self.parts[..] else {
            return None;
        };
        let depends_on_order =
            part.replicas > 1 && !Topology::new(state, part.group).is_order_independent();
        (!self.is_stable && !depends_on_order).then_some(&part.demand)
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
            .all(|part| part.could_fit(state, eligibility, Topology::within_job))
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
    /// `narrow` may leave some of its count rules out.
    fn could_fit<'a>(
        &self,
        state: &'a State,
        eligibility: &mut EligibilityCache,
        narrow: fn(Topology<'a>) -> Topology<'a>,
    ) -> bool {
        let request = Request {
            group: self.group,
            ..Request::new(&self.demand)
        };
        let topology = narrow(Topology::new(state, self.group).under_reservations(state, &request));
        let topology = topology.with_first_domains(state, eligibility, &request, When::Empty);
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
