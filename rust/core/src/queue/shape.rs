//! Kinds of waiting work: where one entry of a shape does not fit, none does.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::waiting;
use crate::model::{Demand, JobId, LaneId, PoolId, Totals};
use crate::place::{Placer, Request, count_copies};
use crate::state::{CountRule, Room, State, When};

pub type ShapeId = u32;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct ShapeKey {
    /// What must be placed together: one copy, or a gang's. The lane only where `own` is set.
    parts: SmallVec<[(Demand, u32, Option<LaneId>); 1]>,
    /// Work with limits is unlike any other job's.
    own: Option<JobId>,
    /// It decides who may backfill.
    runtime_bits: Option<u64>,
}

pub struct Shape {
    key: ShapeKey,
    /// The sum of the parts.
    pub request: Totals,
    /// Whether it would fit if the pool were empty.
    pub could_fit: bool,
    /// The pass over the queue in which it was last found blocked.
    blocked_in: u64,
    pool: PoolId,
    entries: usize,
    /// How many users have a head of this shape.
    heads: usize,
}

#[derive(Default)]
pub struct Shapes {
    slots: Vec<Option<Shape>>,
    ids: FxHashMap<ShapeKey, ShapeId>,
    vacant: Vec<ShapeId>,
    /// Moves on whenever room may have appeared, which unblocks every shape.
    pass: u64,
    /// Of the shapes that have a head: how many each pool has, and how many are blocked.
    headed: FxHashMap<PoolId, usize>,
    blocked: usize,
}

impl Shapes {
    pub fn is_blocked(&self, id: ShapeId) -> bool {
        self[id].blocked_in == self.pass
    }

    /// Whether nothing that waits in the pool that is being served is worth trying.
    pub fn are_all_blocked(&self, pool: PoolId) -> bool {
        self.headed.get(&pool).is_none_or(|&headed| headed == self.blocked)
    }

    pub fn block(&mut self, id: ShapeId) {
        self.blocked += usize::from(!self.is_blocked(id) && self[id].heads > 0);
        self[id].blocked_in = self.pass;
    }

    pub fn unblock_all(&mut self) {
        (self.pass, self.blocked) = (self.pass + 1, 0);
    }

    pub(super) fn count_head(&mut self, id: ShapeId, sign: isize) {
        let (had_one, pool) = (self[id].heads > 0, self[id].pool);
        self[id].heads = self[id].heads.wrapping_add_signed(sign);
        if had_one != (self[id].heads > 0) {
            let headed = self.headed.entry(pool).or_default();
            *headed = headed.wrapping_add_signed(sign);
            self.blocked =
                self.blocked.wrapping_add_signed(sign * isize::from(self.is_blocked(id)));
        }
    }

    pub(super) fn acquire(
        &mut self,
        state: &State,
        placer: &mut Placer,
        id: JobId,
        lanes: &[LaneId],
    ) -> ShapeId {
        let job = state.job(id);
        let has_limits =
            lanes.iter().any(|&lane| job.group(lane).rules.iter().any(CountRule::is_limit));
        let parts = lanes.iter().map(|&lane| {
            let copies = if job.spec.gang { waiting(state, id, lane) } else { 1 };
            (job.group(lane).demand.clone(), copies, has_limits.then_some(lane))
        });
        let runtime_bits = job.spec.expected_runtime.map(|runtime| runtime.0.to_bits());
        let key = ShapeKey { parts: parts.collect(), own: has_limits.then_some(id), runtime_bits };
        let shape = self.ids.get(&key).copied().unwrap_or_else(|| {
            let shape = self.vacant.pop().unwrap_or_else(|| {
                self.slots.push(None);
                self.slots.len() as ShapeId - 1
            });
            let (request, could_fit) = (key.request(), key.could_fit(state, placer));
            self.ids.insert(key.clone(), shape);
            let pool = state.account(job.account).pool;
            self.slots[shape as usize] = Some(Shape {
                key,
                request,
                could_fit,
                blocked_in: u64::MAX,
                pool,
                entries: 0,
                heads: 0,
            });
            shape
        });
        self[shape].entries += 1;
        shape
    }

    pub(super) fn release(&mut self, id: ShapeId) {
        self[id].entries -= 1;
        if let Some(shape) = self.slots[id as usize].take_if(|shape| shape.entries == 0) {
            self.ids.remove(&shape.key);
            self.vacant.push(id);
        }
    }

    /// After nodes have changed: the shapes that now could fit and could not, or the reverse.
    pub(super) fn review(&mut self, state: &State, placer: &mut Placer) -> Vec<ShapeId> {
        let flipped = (0..).zip(&mut self.slots).filter_map(|(id, shape)| {
            let shape = shape.as_mut()?;
            let could_fit = shape.key.could_fit(state, placer);
            (std::mem::replace(&mut shape.could_fit, could_fit) != could_fit).then_some(id)
        });
        flipped.collect()
    }
}

impl ShapeKey {
    fn request(&self) -> Totals {
        let mut request = Totals::default();
        self.parts
            .iter()
            .for_each(|(demand, copies, _)| request.add_ask(&demand.ask, (*copies).into()));
        request
    }

    fn could_fit(&self, state: &State, placer: &mut Placer) -> bool {
        let each_fits = self.parts.iter().all(|(demand, copies, lane)| {
            let request = Request { group: self.own.zip(*lane), ..Request::new(demand) };
            let terms = placer.terms(state, &request, When::Empty);
            let query = placer.query(state, demand);
            count_copies(query, &terms, query.eligible.iter(), Room::EMPTY, *copies) == *copies
        });
        let all_fit = || {
            let pool = state.tallies().pool_ids[&self.parts[0].0.selector.pool];
            let capacity = state.tallies().capacity(state.facts(), pool);
            let is_overcommitted =
                |name| state.facts().config.policies().any(|(_, other, _)| other == name);
            self.request().iter().all(|(r, sum)| {
                sum <= capacity.get(r) || is_overcommitted(state.facts().catalog.name(r))
            })
        };
        each_fits && (self.parts.len() == 1 || all_fit())
    }
}

impl Index<ShapeId> for Shapes {
    type Output = Shape;

    fn index(&self, id: ShapeId) -> &Shape {
        self.slots[id as usize].as_ref().expect("a shape outlives its entries")
    }
}

impl IndexMut<ShapeId> for Shapes {
    fn index_mut(&mut self, id: ShapeId) -> &mut Shape {
        self.slots[id as usize].as_mut().expect("a shape outlives its entries")
    }
}
