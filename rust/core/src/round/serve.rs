//! Serves one pool's queue: work within its guarantee, then the holder, then all by rising DRU.

use std::cmp::Reverse;
use std::collections::binary_heap::{BinaryHeap, PeekMut};

use super::Round;
use super::seat::Seating;
use crate::fair::Prices;
use crate::model::{AccountId, PoolId, Result, Totals};
use crate::preempt::Claim;
use crate::queue::Head;
use crate::state::{Rank, Reason};

/// How far the round has come in one user's order.
pub(super) struct Turn<'a> {
    head: Head,
    /// The cumulative request of the next copy.
    sum: Totals,
    claim: Claim,
    /// Made when the entry is first tried, which most never are.
    seating: Option<Seating<'a>>,
    next_seat: u32,
    /// Cleared once preemption is known to be of no use to this user.
    may_preempt: bool,
}

/// The least goes first.
type Order = Reverse<(bool, u64, Rank, usize)>;

#[derive(PartialEq)]
pub(super) enum Step {
    /// A copy was placed, and the entry has more.
    Placed,
    Finished,
    Blocked,
    OverQuota,
}

impl Turn<'_> {
    fn order(&self, at: usize) -> Order {
        Reverse((!self.claim.is_guaranteed, self.claim.dru.to_bits(), self.head.rank, at))
    }
}

impl Round<'_, '_> {
    pub(super) fn serve(&mut self, pool: PoolId) -> Result<()> {
        self.sync_queue();
        if self.queue.contenders(pool).next().is_none() {
            self.set_hold(pool, None);
            return Ok(());
        }
        let prices = Prices::of(self.state, pool);
        if let Some(preemptor) = &mut self.preemptor {
            preemptor.begin_pool(self.state, self.standings, pool);
        }
        self.queue.shapes.unblock_all();
        if self.pass(pool, &prices, true)? {
            self.serve_holder(pool, &prices)?;
            self.queue.shapes.unblock_all();
            self.pass(pool, &prices, false)?;
        }
        self.sync_queue();
        self.wind_clocks(pool);
        Ok(())
    }

    /// Returns false if it stopped at blocked work that nothing may overtake.
    fn pass(&mut self, pool: PoolId, prices: &Prices, only_guaranteed: bool) -> Result<bool> {
        self.sync_queue();
        let accounts = self.queue.contenders(pool);
        let accounts =
            accounts.filter(|&id| !only_guaranteed || self.standings[id].guarantee.is_some());
        let may_preempt = self.preemptor.is_some();
        let mut turns: Vec<_> =
            accounts.filter_map(|id| self.next_turn(id, None, prices, may_preempt)).collect();
        let mut heap: BinaryHeap<_> =
            turns.iter().enumerate().map(|(at, turn)| turn.order(at)).collect();
        while let (users, Some(mut top)) = (heap.len(), heap.peek_mut()) {
            let Reverse((.., at)) = *top;
            self.beat()?;
            let turn = &mut turns[at];
            if only_guaranteed && !turn.claim.is_guaranteed {
                break;
            }
            let mut step = self.step(turn, prices)?;
            if step == Step::Placed && users == 1 && !only_guaranteed && !turn.may_preempt {
                step = self.seat_unrivalled(turn, prices)?;
            }
            match step {
                Step::Placed => {
                    *top = turn.order(at);
                    continue;
                }
                Step::Blocked if !self.state.facts().config.fair_share.overtake => {
                    return Ok(false);
                }
                _ => self.sync_queue(),
            }
            match self.next_turn(turn.claim.account, Some(turn.head.rank), prices, turn.may_preempt)
            {
                Some(next) => (*top, *turn) = (next.order(at), next),
                None => _ = PeekMut::pop(top),
            }
        }
        Ok(true)
    }

    fn next_turn<'t>(
        &self,
        account: AccountId,
        after: Option<Rank>,
        prices: &Prices,
        may_preempt: bool,
    ) -> Option<Turn<'t>> {
        let shapes = &self.queue.shapes;
        if !may_preempt && shapes.are_all_blocked(self.state.account(account).pool) {
            return None;
        }
        // Only an eviction could bring its owner back under the quota.
        let is_capped = |head| self.preemptor.is_none() && self.is_over_quota(head);
        let mut heads = self.queue.heads(account, after);
        let head = heads
            .find(|&head| (may_preempt || !shapes.is_blocked(head.shape)) && !is_capped(head))?;
        Some(Turn { may_preempt, ..self.turn_of(head, prices) })
    }

    pub(super) fn turn_of<'t>(&self, head: Head, prices: &Prices) -> Turn<'t> {
        let sum = self.queue.sum_through(self.state, head);
        let standing = &self.standings[self.state.job(head.job).account];
        let claim = Claim::new(self.state, head.job, head.rank, &sum, standing, prices);
        Turn { head, sum, claim, seating: None, next_seat: 0, may_preempt: true }
    }

    /// Tries an entry's next copy, or its whole gang.
    fn step<'t>(&mut self, turn: &mut Turn<'t>, prices: &'t Prices) -> Result<Step> {
        // Since its turn was noted, the job may have lost copies and been filed again.
        let Some(shape) = self.queue.shape_at(turn.head.job, turn.head.rank) else {
            return Ok(Step::Finished);
        };
        turn.head.shape = shape;
        turn.may_preempt &=
            self.preemptor.as_ref().is_some_and(|p| p.could_help(self.state, &turn.claim));
        if self.is_over_quota(turn.head) {
            return Ok(Step::OverQuota);
        }
        if self.queue.shapes.is_blocked(shape) && !turn.may_preempt {
            return Ok(Step::Blocked);
        }
        let step = self.attempt(turn, prices, None)?;
        if step == Step::Blocked {
            self.queue.shapes.block(shape);
        }
        Ok(step)
    }

    /// `shielded_until` is given for the holder.
    pub(super) fn attempt<'t>(
        &mut self,
        turn: &mut Turn<'t>,
        prices: &'t Prices,
        shielded_until: Option<f64>,
    ) -> Result<Step> {
        let (id, lane, claim) = (turn.head.job, turn.head.rank.lane, turn.claim);
        let seating = turn.seating.get_or_insert_with(|| self.seating(id, lane));
        seating.claim = turn.may_preempt.then_some((claim, prices));
        seating.shielded_until = shielded_until;
        seating.may_take_held = self.may_take_held(&claim);
        turn.next_seat = self.state.roster(id, lane).next_vacancy(turn.next_seat);
        let is_placed = match claim.is_gang {
            true => self.seat_gang(seating, Reason::Placed)?,
            false => self.seat(seating, turn.next_seat, Reason::Placed).is_some(),
        };
        if !is_placed {
            return Ok(Step::Blocked);
        }
        self.stop_clock(claim.account, claim.rank.turn);
        Ok(self.move_on(turn, 1, prices))
    }

    /// With nobody to take turns with or to evict, further copies go on the terms of the last.
    ///
    /// It leaves the first that fails to [`Self::step`], which finds out why.
    fn seat_unrivalled(&mut self, turn: &mut Turn, prices: &Prices) -> Result<Step> {
        let seating = turn.seating.as_ref().expect("a copy has been placed");
        let (id, lane) = (seating.job, seating.lane);
        let pool = self.state.account(turn.claim.account).pool;
        // Who may take held room depends on each copy's own claim.
        if self.hold(pool).is_some() || !self.placer.tuning().indexes {
            return Ok(Step::Placed);
        }
        let (wanted, mut placed) = (self.state.job(id).wanted(lane), 0);
        loop {
            self.beat()?;
            turn.next_seat = self.state.roster(id, lane).next_vacancy(turn.next_seat);
            if turn.next_seat >= wanted
                || self.seat(seating, turn.next_seat, Reason::Placed).is_none()
            {
                return Ok(self.move_on(turn, placed, prices));
            }
            placed += 1;
        }
    }

    /// Makes a turn that of its entry's next copy, if there is one.
    fn move_on(&self, turn: &mut Turn, placed: i64, prices: &Prices) -> Step {
        let (state, Claim { job: id, rank, account, is_gang, .. }) = (&*self.state, turn.claim);
        let (job, roster) = (state.job(id), state.roster(id, rank.lane));
        if is_gang || roster.next_vacancy(turn.next_seat) >= job.wanted(rank.lane) {
            return Step::Finished;
        }
        turn.sum.add_ask(&job.group(rank.lane).demand.ask, placed);
        turn.claim = Claim::new(state, id, rank, &turn.sum, &self.standings[account], prices);
        Step::Placed
    }

    pub(super) fn is_over_quota(&self, head: Head) -> bool {
        let account = self.state.job(head.job).account;
        let (active, request) = (
            &self.state.tallies().accounts[account.index()].active,
            &self.queue.shapes[head.shape].request,
        );
        self.standings[account].over_quota(active, |resource| request.get(resource)).is_some()
    }
}
