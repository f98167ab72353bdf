//! One pass over a pool's queue: merges the users' heads, so that each replica goes in its turn.
//!
//! A user's work is read only once it is first in order. Heads that are known to be blocked are
//! passed over, and the plan is the same as if each had been tried.

use std::cmp::Reverse;
use std::collections::binary_heap::{BinaryHeap, PeekMut};
use std::ops::Bound;

use super::Round;
use super::serve::{Attempt, QueueCursor};
use crate::fair::{Claimant, Prices};
use crate::model::{OwnerId, PoolId, ResourceSet, Result};
use crate::preemption::Preemptor;
use crate::queue::{FirstHeads, PoolOrder, QueueOrder, Shortlist};
use crate::state::Rank;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pass {
    Guaranteed,
    All,
}

#[derive(PartialEq)]
pub(super) enum PassEnd {
    Completed,
    /// At blocked work that nothing may overtake.
    Stopped,
}

/// One user in a pass.
struct Contender<'a> {
    owner: OwnerId,
    /// `None` until its turn comes. Its order is then a lower bound, with the rank to begin at.
    cursor: Option<Box<QueueCursor<'a>>>,
    /// The queue does not yet know of all that it has been given.
    has_placed: bool,
    /// Its first head that was blocked and could not preempt. Blocked heads are passed over from there.
    first_blocked: Option<QueueOrder>,
}

/// The users in a pass.
#[derive(Default)]
struct Contest<'a> {
    contenders: Vec<Contender<'a>>,
    /// With positions in `contenders`.
    heap: BinaryHeap<Reverse<(QueueOrder, usize)>>,
    /// If there is one, the users that it lacks are yet to be added.
    shortlist: Option<Shortlist>,
    /// How many have had their work read.
    turns: usize,
}

impl Contest<'_> {
    fn has_all_owners(&self) -> bool {
        self.shortlist.as_ref().is_none_or(Shortlist::is_complete)
    }

    /// Victims may free more than was needed, and the work that was passed over comes first for that.
    fn return_to_first_blocked(&mut self) {
        let Self {
            contenders, heap, ..
        } = self;
        heap.retain(|&Reverse((_, position))| contenders[position].first_blocked.is_none());
        for (position, contender) in contenders.iter_mut().enumerate() {
            if let Some(order) = contender.first_blocked {
                contender.cursor = None;
                heap.push(Reverse((order, position)));
            }
        }
    }
}

impl Contender<'_> {
    fn new(owner: OwnerId) -> Self {
        Self {
            owner,
            cursor: None,
            has_placed: false,
            first_blocked: None,
        }
    }
}

impl Pass {
    /// This order never falls along one owner's work, so passing over a head moves no other.
    fn order(self, unguaranteed: ResourceSet, dru: f64, rank: Rank) -> QueueOrder {
        QueueOrder::new(
            self == Self::Guaranteed || unguaranteed.is_empty(),
            dru,
            rank,
        )
    }

    fn order_of(self, claimant: &Claimant) -> QueueOrder {
        self.order(claimant.unguaranteed, claimant.dru, claimant.rank)
    }
}

impl Round<'_, '_> {
    pub(super) fn run_pass(
        &mut self,
        pool: PoolId,
        prices: &Prices,
        pass: Pass,
    ) -> Result<PassEnd> {
        if pass == Pass::Guaranteed && !self.policies.has_guarantees() {
            return Ok(PassEnd::Completed);
        }
        loop {
            if let Some(end) = self.run_from_the_top(pool, prices, pass)? {
                return Ok(end);
            }
        }
    }

    /// `None` if it has placed a peer that other work waits for, which may come first for the room there.
    fn run_from_the_top(
        &mut self,
        pool: PoolId,
        prices: &Prices,
        pass: Pass,
    ) -> Result<Option<PassEnd>> {
        self.unblock_shapes();
        let pool_order = PoolOrder {
            pool,
            policies: self.policies,
            prices,
        };
        let mut contest = self.begin_contest(pool_order, pass);
        let end = self.run_contest(&mut contest, pool_order, pass);
        if pass == Pass::All {
            let owners = contest
                .shortlist
                .is_none()
                .then_some(contest.contenders.len());
            self.queue.note_pass(pool, owners, contest.turns);
        }
        end
    }

    fn run_contest<'c>(
        &mut self,
        contest: &mut Contest<'c>,
        pool_order: PoolOrder<'c>,
        pass: Pass,
    ) -> Result<Option<PassEnd>> {
        let PoolOrder { pool, prices, .. } = pool_order;
        let mut evictions = self.evictions();
        let mut placed_at_last_block = self.placed_count();
        let needs_room = self.first_heads() == FirstHeads::Unblocked;
        let mut has_passed_over = false;
        loop {
            if evictions != self.evictions() {
                evictions = self.evictions();
                self.unblock_shapes();
                if has_passed_over {
                    contest.return_to_first_blocked();
                }
            }
            if needs_room && !self.queue.shapes.blocked.has_open_in(pool) {
                return Ok(Some(PassEnd::Completed));
            }
            self.admit_contenders(contest, pool_order);
            let is_uncontended =
                contest.heap.len() == 1 && contest.has_all_owners() && pass == Pass::All;
            let Some(mut first) = contest.heap.peek_mut() else {
                return Ok(Some(PassEnd::Completed));
            };
            let Reverse((order, position)) = *first;
            let contender = &mut contest.contenders[position];
            self.check_interrupt()?;

            let from = match &mut contender.cursor {
                None => {
                    contest.turns += 1;
                    Some(Bound::Included(order.rank()))
                }
                Some(cursor) => {
                    let first_placed = self.state.next_allocation_id();
                    let attempt = self.take_turn(cursor, prices, pass, is_uncontended)?;
                    if self.has_brought_a_peer(first_placed) {
                        return Ok(None);
                    }
                    let (rank, may_preempt) = (cursor.work.rank, cursor.may_preempt);
                    if attempt == Attempt::Blocked {
                        if self.stops_at(cursor, pool) {
                            return Ok(Some(PassEnd::Stopped));
                        }
                        if !may_preempt {
                            contender.first_blocked.get_or_insert(order);
                            has_passed_over = true;
                        }
                        if self.placed_count() > placed_at_last_block {
                            placed_at_last_block = self.placed_count();
                            self.queue.shapes.blocked.block_where_taken(self.state);
                        }
                    }
                    contender.has_placed |=
                        !matches!(attempt, Attempt::Blocked | Attempt::OverQuota);
                    match attempt {
                        Attempt::Placed => None,
                        Attempt::Requeued => Some(Bound::Excluded(rank.start_of_job())),
                        _ => Some(Bound::Excluded(rank)),
                    }
                }
            };
            if let Some(from) = from {
                self.move_cursor(contender, from, prices, pass);
            }
            match &contender.cursor {
                Some(cursor) => *first = Reverse((pass.order_of(&cursor.claimant), position)),
                None => drop(PeekMut::pop(first)),
            }
        }
    }

    /// Where a blocked head may preempt, or stops the queue, it cannot be passed over.
    fn first_heads(&self) -> FirstHeads {
        if self.preemptor.is_none() && self.state.stored().config.fair_share.overtake {
            FirstHeads::Unblocked
        } else {
            FirstHeads::Any
        }
    }

    fn begin_contest<'c>(&mut self, pool_order: PoolOrder, pass: Pass) -> Contest<'c> {
        let PoolOrder {
            pool,
            policies,
            prices,
        } = pool_order;
        let which = self.first_heads();
        if which == FirstHeads::Unblocked
            && pass == Pass::All
            && self.placer.tuning().indexes
            && let Some(shortlist) = self.queue.begin_shortlist(self.state, pool_order)
        {
            return Contest {
                shortlist: Some(shortlist),
                ..Contest::default()
            };
        }
        let (mut contenders, mut orders) = (Vec::new(), Vec::new());
        self.queue
            .first_heads(self.state, pool, which, |work, cumulative| {
                let policy = &policies[work.owner];
                if pass == Pass::All || policy.guarantee.is_some() {
                    let order = pass.order(
                        policy.unguaranteed(cumulative),
                        policy.dru(cumulative, prices),
                        work.rank,
                    );
                    orders.push(Reverse((order, contenders.len())));
                    contenders.push(Contender::new(work.owner));
                }
            });
        Contest {
            contenders,
            heap: orders.into(),
            ..Contest::default()
        }
    }

    /// Adds users from the shortlist until none that is left out could be first.
    fn admit_contenders(&mut self, contest: &mut Contest, pool_order: PoolOrder) {
        let Contest {
            contenders,
            heap,
            shortlist: Some(list),
            ..
        } = contest
        else {
            return;
        };
        while !(heap.peek()).map_or(list.is_complete(), |&Reverse((first, _))| {
            list.reaches(first)
        }) {
            self.queue
                .extend_shortlist(self.state, pool_order.pool, list, |work, cumulative| {
                    heap.push(Reverse((
                        pool_order.of(work.owner, work.rank, cumulative),
                        contenders.len(),
                    )));
                    contenders.push(Contender::new(work.owner));
                });
        }
    }

    fn unblock_shapes(&mut self) {
        self.sync_queue();
        let blocked = &mut self.queue.shapes.blocked;
        blocked.unblock_freed(self.state, &mut self.placer.eligibility);
    }

    fn evictions(&self) -> usize {
        self.preemptor.as_ref().map_or(0, Preemptor::victim_count)
    }

    fn take_turn<'c>(
        &mut self,
        cursor: &mut QueueCursor<'c>,
        prices: &'c Prices,
        pass: Pass,
        is_uncontended: bool,
    ) -> Result<Attempt> {
        if pass == Pass::Guaranteed && !cursor.claimant.is_guaranteed {
            return Ok(Attempt::Finished);
        }
        let evictions = self.evictions();
        let mut attempt = self.attempt_unless_blocked(cursor, prices)?;
        if attempt == Attempt::Placed && is_uncontended && evictions == self.evictions() {
            attempt = self.place_uncontended(cursor, prices)?;
        }
        if self.preemptor.is_some() {
            // Whether an entry may still preempt must not depend on when the queue next catches up.
            self.sync_queue();
            if attempt == Attempt::Blocked {
                self.outlook.add_blocked(&cursor.claimant);
            }
        }
        Ok(attempt)
    }

    /// Whether the queue stops at a cursor that is blocked.
    fn stops_at(&mut self, cursor: &QueueCursor, pool: PoolId) -> bool {
        if self.state.stored().config.fair_share.overtake {
            return false;
        }
        // The replicas that it has just been given may have left it no hope of another.
        self.sync_queue();
        let stops = (self.queue.shape_at(cursor.work.job, cursor.work.rank)).is_some_and(|shape| {
            self.queue.shapes[shape].do_peers_allow(self.state, &mut self.placer.eligibility)
        });
        self.outlook.has_stopped_queue |= stops && self.queue.contenders(pool).nth(1).is_some();
        stops
    }

    /// To its owner's next head that is worth trying, if there is one.
    fn move_cursor(
        &mut self,
        contender: &mut Contender,
        from: Bound<Rank>,
        prices: &Prices,
        pass: Pass,
    ) {
        if std::mem::take(&mut contender.has_placed) {
            self.sync_queue();
        }
        let may_preempt = match &contender.cursor {
            Some(cursor) => cursor.may_preempt,
            None => self.preemptor.is_some() && contender.first_blocked.is_none(),
        };
        let skips_blocked = self.state.stored().config.fair_share.overtake
            && (self.preemptor.is_none() || contender.first_blocked.is_some());
        let next = self.next_cursor(contender.owner, from, prices, pass, skips_blocked);
        let next = next.map(|next| {
            if may_preempt {
                next
            } else {
                next.without_preemption()
            }
        });
        match (&mut contender.cursor, next) {
            (Some(cursor), Some(next)) => **cursor = next,
            (cursor, next) => *cursor = next.map(Box::new),
        }
    }

    fn next_cursor<'c>(
        &self,
        owner: OwnerId,
        from: Bound<Rank>,
        prices: &Prices,
        pass: Pass,
        skips_blocked: bool,
    ) -> Option<QueueCursor<'c>> {
        let shapes = &self.queue.shapes;
        if skips_blocked && !shapes.blocked.has_open_in(self.state.owner(owner).pool) {
            return None;
        }
        // Only an eviction could bring an owner back under a quota.
        let is_capped = self.preemptor.is_none() && !self.policies[owner].limits.is_empty();
        // A guarantee is judged resource by resource, so later work may be within it when earlier is not.
        let mut unguaranteed = ResourceSet::default();
        for work in self.queue.heads_from(owner, from) {
            if (skips_blocked && shapes.blocked.contains(work.shape))
                || (is_capped && self.is_over_quota(work))
            {
                continue;
            }
            let mut asked = shapes[work.shape].request.amounts.iter();
            if pass == Pass::Guaranteed
                && asked.any(|(resource, _)| unguaranteed.contains(resource))
            {
                continue;
            }
            let cursor = self.cursor_at(work, prices);
            if pass == Pass::All || cursor.claimant.is_guaranteed {
                return Some(cursor);
            }
            unguaranteed = cursor.claimant.unguaranteed;
        }
        None
    }
}
