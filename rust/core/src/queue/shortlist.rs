//! Finds the few owners whose turn comes first, where many wait and a round serves few.
//!
//! Each head keeps a lower bound on its place in the order, which holds until its owner's work, the
//! policies or the prices change. A pass reads those of the shapes that are worth trying, and takes in
//! owners a batch at a time. No plan depends on whether it does so.

use std::collections::BinaryHeap;

use fixedbitset::FixedBitSet;

use super::order_bounds::OrderBound;
use super::{FirstHeads, Queue, QueueOrder, QueuedWork};
use crate::containers::Cursor;
use crate::fair::{OwnerPolicies, Prices};
use crate::model::{OwnerId, PoolId, Totals};
use crate::state::{Rank, State};

/// A shortlist pays if the last pass gave turns to at most one in so many of its owners.
const OWNERS_PER_TURN: usize = 8;
/// With more shapes for each owner than this, it is quicker to go by owner.
const SHAPES_PER_OWNER: usize = 4;
/// Taking an owner into a pass costs about as much as working out this many bounds.
const BOUNDS_PER_OWNER: usize = 6;
/// How many heads each batch has. After the last, all owners are taken in.
const BATCHES: [usize; 3] = [4, 16, 64];

/// What the bounds in one pool hold for, and whether they pay.
#[derive(Default)]
pub(super) struct PoolBounds {
    policies: u64,
    prices: Prices,
    running_cursor: Cursor,
    waiting_cursor: Cursor,
    /// How many owners had work worth trying when last all were counted.
    owners: usize,
    last_turns: usize,
    /// How many bounds may be worked out, for what passes have lost without them.
    budget: usize,
}

/// The order of all of one pool's work, in one pass.
#[derive(Clone, Copy)]
pub struct PoolOrder<'a> {
    pub pool: PoolId,
    pub policies: &'a OwnerPolicies,
    pub prices: &'a Prices,
}

impl PoolOrder<'_> {
    pub fn of(self, owner: OwnerId, rank: Rank, cumulative: &Totals) -> QueueOrder {
        let policy = &self.policies[owner];
        let is_guaranteed = policy.unguaranteed(cumulative).is_empty();
        QueueOrder::new(is_guaranteed, policy.dru(cumulative, self.prices), rank)
    }
}

/// The owners that a pass has taken in so far.
pub struct Shortlist {
    owners: FixedBitSet,
    batches: usize,
    /// No other owner has work worth trying ahead of this. `None` if no other has any.
    next: Option<OrderBound>,
}

impl Shortlist {
    pub fn is_complete(&self) -> bool {
        self.next.is_none()
    }

    /// Whether work at `order` surely comes before that of every owner who is not listed.
    pub fn reaches(&self, order: QueueOrder) -> bool {
        self.next.is_none_or(|next| order.without_rank() < next)
    }
}

impl Queue {
    /// An empty shortlist, if one is likely to pay. Only for a pass that skips blocked heads.
    pub fn begin_shortlist(&mut self, state: &State, order: PoolOrder) -> Option<Shortlist> {
        for owner in self.owners_to_bound(state, order)? {
            let queue = &self.owners[owner.index()];
            let (mut running, mut waiting) = (state.active_work(owner).sweep(), queue.work.sweep());
            for (rank, head) in &queue.heads {
                // Unlike its cumulative request, this needs no look at its job.
                let shape = &mut self.shapes[head.shape];
                let mut least = Totals::default();
                least.add_all(&shape.request.amounts, 1);
                least.add_all(running.sum_before(rank.start_of_job()), 1);
                least.add_all(waiting.sum_before(rank.start_of_job()), 1);
                let bound = order.of(owner, *rank, &least).without_rank();
                shape.bounds.set(head.position as usize, bound);
            }
        }
        Some(Shortlist {
            owners: FixedBitSet::with_capacity(self.owners.len()),
            batches: 0,
            next: Some(OrderBound::MIN),
        })
    }

    /// Takes in more owners, and visits each one's first unblocked head as [`Self::first_heads`] does.
    pub fn extend_shortlist(
        &mut self,
        state: &State,
        pool: PoolId,
        list: &mut Shortlist,
        mut visit: impl FnMut(QueuedWork, &Totals),
    ) {
        let Some(&size) = BATCHES.get(list.batches) else {
            list.next = None;
            return self.first_heads(state, pool, FirstHeads::Unblocked, |work, sum| {
                if !list.owners.contains(work.owner.index()) {
                    visit(work, sum);
                }
            });
        };
        list.batches += 1;
        let least = self.least_heads(pool, &list.owners, size);
        list.next = least.peek().filter(|_| least.len() == size).map(|it| it.0);
        for (_, owner) in least {
            let mut heads = self.owners[owner.index()].heads.values();
            if !list.owners.put(owner.index())
                && let Some(&first) = heads.find(|head| !self.shapes.blocked.contains(head.shape))
            {
                self.visit_head(state, first.shape, first.position, &mut visit);
            }
        }
    }

    /// Lets the next pass judge whether a shortlist would pay. `owners` is given if it had none.
    pub fn note_pass(&mut self, pool: PoolId, owners: Option<usize>, turns: usize) {
        let bounds = self.pool_bounds.entry(pool).or_default();
        bounds.owners = owners.unwrap_or(bounds.owners);
        bounds.last_turns = turns;
    }

    /// The owners whose bounds are out of date. `None` if it would not pay to renew them.
    fn owners_to_bound(&mut self, state: &State, order: PoolOrder) -> Option<Vec<OwnerId>> {
        let PoolOrder {
            pool,
            policies,
            prices,
        } = order;
        let bounds = self.pool_bounds.get_mut(&pool)?;
        let open = self.shapes.blocked.open_count_in(pool);
        if bounds.owners <= OWNERS_PER_TURN * (bounds.last_turns + 1)
            || !(1..=SHAPES_PER_OWNER * bounds.owners).contains(&open)
        {
            return None;
        }
        if bounds.policies != policies.version() || bounds.prices != *prices {
            (bounds.policies, bounds.prices) = (policies.version(), prices.clone());
            (bounds.running_cursor, bounds.budget) = (Cursor::default(), 0);
        }
        let running = (state.aggregates().changed_owners).follow(&mut bounds.running_cursor);
        let waiting = self.changed_owners.follow(&mut bounds.waiting_cursor);
        let mut stale = match running.zip(waiting) {
            Some((running, waiting)) => [running, waiting].concat(),
            None => OwnerId::all(self.owners.len()).collect(),
        };
        stale.sort_unstable();
        stale.dedup();
        let heads_of = |owner: &OwnerId| self.owners[owner.index()].heads.len();
        // The feeds may name owners that have since been taken back.
        stale.retain(|&owner| owner.index() < self.owners.len() && state.owner(owner).pool == pool);
        bounds.budget += BOUNDS_PER_OWNER * bounds.owners;
        if stale.iter().map(heads_of).sum::<usize>() > bounds.budget {
            bounds.running_cursor = Cursor::default();
            return None;
        }
        bounds.budget = 0;
        Some(stale)
    }

    /// Of the unblocked heads of the owners who are not `listed`.
    fn least_heads(
        &self,
        pool: PoolId,
        listed: &FixedBitSet,
        count: usize,
    ) -> BinaryHeap<(OrderBound, OwnerId)> {
        let mut least = BinaryHeap::with_capacity(count + 1);
        let mut limit = OrderBound::MAX;
        for shape in self.shapes.blocked.open_in(pool) {
            let shape = &self.shapes[shape];
            shape
                .bounds
                .visit_below(&mut limit, |position, bound, limit| {
                    let owner = shape.heads[position].owner;
                    if listed.contains(owner.index()) {
                        return;
                    }
                    least.push((bound, owner));
                    if least.len() > count {
                        least.pop();
                    }
                    if let Some(&(last, _)) = least.peek().filter(|_| least.len() == count) {
                        *limit = last;
                    }
                });
        }
        least
    }
}
