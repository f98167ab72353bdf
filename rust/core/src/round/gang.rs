//! Seats a whole gang, or none of it.

use super::Round;
use super::seat::Seating;
use crate::forecast::largest_first;
use crate::model::{AllocationId, Result};
use crate::place::{Terms, count_copies, held_nodes};
use crate::preempt::Preemptor;
use crate::queue::placeable;
use crate::state::{CountRuleKind, Reason, Room, Status, ValueId, When};

/// How many values of a `same_property` a gang tries in one round.
const MAX_ANCHORS: usize = 8;
/// So many nodes' room can be counted in the time that it takes to place a member and undo that.
const MEMBER_COST: usize = 16;

impl Round<'_, '_> {
    /// Places all of a gang's open seats, or changes nothing. The lane of `terms` is not used.
    pub(super) fn seat_gang(&mut self, terms: &Seating, reason: Reason) -> Result<bool> {
        let peaceful = Seating { claim: None, ..terms.clone() };
        let may_preempt = self.may_preempt(terms);
        for mut terms in std::iter::once(peaceful).chain(may_preempt.then(|| terms.clone())) {
            while terms.spent_anchors.len() < MAX_ANCHORS {
                let (start, first) =
                    (self.state.savepoint(), self.state.facts().allocations.next_id());
                let mark = self.preemptor.as_ref().map(Preemptor::mark);
                if self.seat_members(&terms, reason)? {
                    self.start_together(first);
                    return Ok(true);
                }
                let anchor = self.anchor_of(first);
                self.state.roll_back(start);
                self.preemptor.iter_mut().zip(mark).for_each(|(p, mark)| p.roll_back(mark));
                match anchor.filter(|anchor| !terms.spent_anchors.contains(anchor)) {
                    Some(anchor) => terms.spent_anchors.push(anchor),
                    None => break,
                }
            }
        }
        Ok(false)
    }

    fn may_preempt(&self, seating: &Seating) -> bool {
        seating.claim.is_some() && self.preemptor.is_some()
    }

    fn seat_members(&mut self, terms: &Seating, reason: Reason) -> Result<bool> {
        let (id, lanes) = (terms.job, largest_first(self.state, terms.job).into_iter());
        let lanes: Vec<_> = lanes.map(|lane| (lane, placeable(self.state, id, lane))).collect();
        for &(lane, copies) in &lanes {
            let seating = Seating { lane, prefer: self.seating(id, lane).prefer, ..terms.clone() };
            let mut seat = 0;
            let count_at = self.members_worth_a_count(&seating);
            for placed in 0..copies {
                self.beat()?;
                if Some(placed) == count_at && !self.may_have_room(&seating, copies - placed) {
                    return Ok(false);
                }
                seat = self.state.roster(id, lane).next_vacancy(seat);
                if self.seat(&seating, seat, reason).is_none() {
                    return Ok(false);
                }
            }
        }
        Ok(lanes.iter().any(|&(_, copies)| copies > 0))
    }

    /// After how many members placing them has cost what counting the room for the rest would.
    fn members_worth_a_count(&self, seating: &Seating) -> Option<u32> {
        let held = if seating.may_take_held { held_nodes(self.state).count() } else { 0 };
        let members = 1 + self.state.facts().nodes.len() / (MEMBER_COST + held);
        (!self.may_preempt(seating) && self.placer.tuning().indexes).then_some(members as u32)
    }

    /// False only if so many more copies cannot fit, whatever their limits.
    fn may_have_room(&mut self, seating: &Seating, copies: u32) -> bool {
        let demand = &self.state.job(seating.job).group(seating.lane).demand;
        let query = self.placer.query(self.state, demand);
        let room = Room { when: When::AfterExits, ignores_hold: seating.may_take_held };
        count_copies(query, &Terms::default(), query.eligible.iter(), room, copies) == copies
    }

    /// If any member from `first` on must wait for an exit, then they all do.
    fn start_together(&mut self, first: AllocationId) {
        let members = (first.0..self.state.facts().allocations.next_id().0).map(AllocationId);
        let mut after: Vec<_> = members
            .clone()
            .flat_map(|id| &self.state.allocation(id).details().after)
            .copied()
            .collect();
        after.sort_unstable();
        after.dedup();
        for id in members.filter(|_| !after.is_empty()) {
            self.state.edit_allocation(id, |member| {
                member.status = Status::Pending;
                member.details.get_or_insert_default().after.clone_from(&after);
            });
        }
    }

    /// The value of its `same_property` to which a gang's first member, if placed, tied it.
    fn anchor_of(&self, first: AllocationId) -> Option<ValueId> {
        let member = self.state.facts().allocations.get(first)?;
        let terms = Terms::new(self.state, member.copy().map(|copy| (copy.job, copy.lane)), &[]);
        let mut same = terms.each.iter().filter(|term| *term.rule == CountRuleKind::Same);
        same.next().filter(|_| same.next().is_none())?.key(member.node)
    }
}
