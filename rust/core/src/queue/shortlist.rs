//! Finds the few owners whose turn comes first, where many wait and a round serves few.
//!
//! Each head keeps a lower bound on its place in the order, which holds until its owner's work, the
//! policies or the prices change. A pass reads those of the shapes that are worth trying, and takes in
//! owners a batch at a time. No plan depends on whether it does so.

use std::collections::BinaryHeap;

use fixedbitset::FixedBitSet;

use super::{FirstHeads, Queue, QueueOrder, QueuedWork, ShapeId};
use crate::containers::Cursor;
use crate::fair::{OwnerPolicies, Prices};
use crate::model::{OwnerId, PoolId, Totals};
use crate::state::State;

/// A shortlist pays if the last pass gave turns to at most one in so many of its owners.
const OWNERS_PER_TURN: usize = 8;
/// With more shapes for each owner than this, it is quicker to go by owner.
const SHAPES_PER_OWNER: usize = 4;
/// How many heads each batch has. After the last, all owners are taken in.
const BATCHES: [usize; 3] = [4, 16, 64];

/// A lower bound on a head's [`QueueOrder`]. Its lowest bit says that it is as high as it can be.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct OrderBound(u64);

impl OrderBound {
    fn below(order: QueueOrder) -> Self {
        Self(order.without_rank() & !1)
    }

    fn tight(order: QueueOrder) -> Self {
        Self(order.without_rank() | 1)
    }

    fn is_tight(self) -> bool {
        self.0 & 1 == 1
    }
}

/// What the bounds in one pool hold for.
#[derive(Default)]
pub(super) struct PoolBounds {
    policies: u64,
    prices: Prices,
    running_cursor: Cursor,
    waiting_cursor: Cursor,
    /// How many owners had work worth trying when last all were counted.
    owners: usize,
    last_turns: usize,
}

/// One pass's order of work.
#[derive(Clone, Copy)]
pub struct PoolOrder<'a> {
    pub pool: PoolId,
    pub policies: &'a OwnerPolicies,
    pub prices: &'a Prices,
}

impl PoolOrder<'_> {
    pub fn of(self, work: QueuedWork, cumulative: &Totals) -> QueueOrder {
        let policy = &self.policies[work.owner];
        let is_guaranteed = policy.unguaranteed(cumulative).is_empty();
        QueueOrder::new(
            is_guaranteed,
            policy.dru(cumulative, self.prices),
            work.rank,
        )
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
        self.next
            .is_none_or(|next| OrderBound::tight(order).0 < next.0 & !1)
    }
}

impl Queue {
    /// An empty shortlist, if one is likely to pay. Only for a pass that skips blocked heads.
    pub fn begin_shortlist(&mut self, state: &State, pool_order: PoolOrder) -> Option<Shortlist> {
        let PoolOrder {
            pool,
            policies,
            prices,
        } = pool_order;
        let bounds = self.pool_bounds.get_mut(&pool)?;
        let open = self.shapes.blocked.open_count_in(pool);
        if bounds.owners <= OWNERS_PER_TURN * (bounds.last_turns + 1)
            || !(1..=SHAPES_PER_OWNER * bounds.owners).contains(&open)
        {
            return None;
        }
        if bounds.policies != policies.version() || bounds.prices != *prices {
            // If they change with every pass, new bounds would never be used again.
            (bounds.policies, bounds.prices) = (policies.version(), prices.clone());
            bounds.running_cursor = Cursor::default();
            return None;
        }
        let running = (state.aggregates().changed_owners).follow(&mut bounds.running_cursor);
        let waiting = self.changed_owners.follow(&mut bounds.waiting_cursor);
        let mut changed: Vec<_> = match running.zip(waiting) {
            Some((running, waiting)) => [running, waiting].concat(),
            None => self.contenders(pool).collect(),
        };
        changed.sort_unstable();
        changed.dedup();
        for owner in changed {
            if self.contenders.contains(&(pool, owner)) {
                self.reset_bounds(state, owner, pool_order);
            }
        }
        Some(Shortlist {
            owners: FixedBitSet::with_capacity(self.owners.len()),
            batches: 0,
            next: Some(OrderBound::default()),
        })
    }

    /// Takes in more owners, and visits each one's first unblocked head as [`Self::first_heads`] does.
    pub fn extend_shortlist(
        &mut self,
        state: &State,
        pool_order: PoolOrder,
        list: &mut Shortlist,
        mut visit: impl FnMut(QueuedWork, &Totals),
    ) {
        let Some(&size) = BATCHES.get(list.batches) else {
            list.next = None;
            return self.first_heads(
                state,
                pool_order.pool,
                FirstHeads::Unblocked,
                |work, sum| {
                    if !list.owners.contains(work.owner.index()) {
                        visit(work, sum);
                    }
                },
            );
        };
        list.batches += 1;
        let least = self.least_heads(state, pool_order, &list.owners, size);
        list.next = least.peek().filter(|_| least.len() == size).map(|it| it.0);
        for (_, owner) in least {
            let mut heads = self.owners[owner.index()].heads.values();
            if !list.owners.put(owner.index())
                && let Some(&first) = heads.find(|head| !self.shapes.blocked.contains(head.shape))
            {
                self.with_cumulative(state, first.shape, first.position, &mut visit);
            }
        }
    }

    /// Lets the next pass judge whether a shortlist would pay. `owners` is given if all were taken in.
    pub fn note_pass(&mut self, pool: PoolId, owners: Option<usize>, turns: usize) {
        let bounds = self.pool_bounds.entry(pool).or_default();
        bounds.owners = owners.unwrap_or(bounds.owners);
        bounds.last_turns = turns;
    }

    /// The order never falls along an owner's work, so its first head gives a bound for all.
    fn reset_bounds(&mut self, state: &State, owner: OwnerId, pool_order: PoolOrder) {
        let Some(&first) = self.owners[owner.index()].heads.values().next() else {
            return;
        };
        let order = self.order_of_head(state, pool_order, first.shape, first.position);
        for head in self.owners[owner.index()].heads.values() {
            self.shapes[head.shape].bounds[head.position as usize] = OrderBound::below(order);
        }
    }

    /// Of the unblocked heads of the owners who are not `listed`.
    fn least_heads(
        &mut self,
        state: &State,
        pool_order: PoolOrder,
        listed: &FixedBitSet,
        count: usize,
    ) -> BinaryHeap<(OrderBound, OwnerId)> {
        let mut least = BinaryHeap::with_capacity(count + 1);
        let mut limit = OrderBound(u64::MAX);
        for shape in self
            .shapes
            .blocked
            .open_in(pool_order.pool)
            .collect::<Vec<_>>()
        {
            let mut next = 0;
            while let Some(skipped) =
                (self.shapes[shape].bounds[next..].iter()).position(|&it| it < limit)
            {
                let position = next + skipped;
                next = position + 1;
                let owner = self.shapes[shape].heads[position].owner;
                if listed.contains(owner.index()) {
                    continue;
                }
                if !self.shapes[shape].bounds[position].is_tight() {
                    let order = self.order_of_head(state, pool_order, shape, position as u32);
                    self.shapes[shape].bounds[position] = OrderBound::tight(order);
                }
                least.push((self.shapes[shape].bounds[position], owner));
                if least.len() > count {
                    least.pop();
                }
                if let Some(&(last, _)) = least.peek().filter(|_| least.len() == count) {
                    limit = OrderBound(last.0 & !1);
                }
            }
        }
        least
    }

    fn order_of_head(
        &mut self,
        state: &State,
        pool_order: PoolOrder,
        shape: ShapeId,
        position: u32,
    ) -> QueueOrder {
        self.with_cumulative(state, shape, position, |work, sum| pool_order.of(work, sum))
    }
}
