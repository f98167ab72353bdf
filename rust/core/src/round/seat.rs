//! Puts one copy in its seat, evicting others if the claim allows.

use std::sync::Arc;

use super::Round;
use crate::fair::Prices;
use crate::model::{AccountId, AllocationId, JobId, LaneId, NodeId, Result};
use crate::place::{Choice, Request};
use crate::preempt::{Claim, Setting};
use crate::state::{Eviction, Reason, ValueId};

/// On what terms a group's copies are placed.
#[derive(Clone)]
pub(super) struct Seating<'a> {
    pub job: JobId,
    pub lane: LaneId,
    pub prefer: Vec<NodeId>,
    pub only: Option<NodeId>,
    pub may_take_held: bool,
    /// Present if it may preempt.
    pub claim: Option<(Claim, &'a Prices)>,
    pub shielded_until: Option<f64>,
    /// Set once a replacement has searched the whole pool for victims in vain.
    pub has_searched: bool,
    pub spent_anchors: Vec<ValueId>,
}

impl Seating<'_> {
    pub fn new(job: JobId, lane: LaneId) -> Self {
        let (prefer, only, may_take_held, claim, shielded_until, has_searched, spent_anchors) =
            Default::default();
        Self {
            job,
            lane,
            prefer,
            only,
            may_take_held,
            claim,
            shielded_until,
            has_searched,
            spent_anchors,
        }
    }
}

impl Round<'_, '_> {
    pub(super) fn seating<'s>(&self, job: JobId, lane: LaneId) -> Seating<'s> {
        let prefer = self.state.find_nodes(&self.state.job(job).group_spec(lane).prefer);
        Seating { prefer, ..Seating::new(job, lane) }
    }

    /// Places a copy in an open seat, if the quota allows and there is room.
    pub(super) fn seat(
        &mut self,
        seating: &Seating,
        seat: u32,
        reason: Reason,
    ) -> Option<AllocationId> {
        let (id, lane) = (seating.job, seating.lane);
        let record = self.state.facts().job(id);
        // Held apart from the state, which preemption changes.
        let job = Arc::clone(&record.job);
        let demand = &job.group(lane).demand;
        let active = &self.state.tallies().accounts[job.account.index()].active;
        if self.standings[job.account].over_quota(active, |r| demand.ask.get(r).into()).is_some() {
            return None;
        }
        let failed_on =
            record.seats.get(&(lane, seat)).map_or(Vec::new(), |seat| seat.failed_on.clone());
        let request = Request {
            group: Some((id, lane)),
            prefer: &seating.prefer,
            failed_on: &failed_on,
            spent_anchors: &seating.spent_anchors,
            may_take_held: seating.may_take_held,
            ..Request::new(demand)
        };
        let choice = match seating.only {
            Some(node) => self.placer.choose_on(self.state, &request, node),
            None => self.placer.choose(self.state, &request),
        };
        let choice = choice.or_else(|| self.preempt(seating, &request))?;
        let mut allocation = self.state.draft_copy((id, lane, seat), choice);
        allocation.reason = if reason == Reason::Placed && !failed_on.is_empty() {
            Reason::Rescheduled
        } else {
            reason
        };
        if seating.shielded_until.is_some() {
            allocation.details.get_or_insert_default().shielded_until = seating.shielded_until;
        }
        let placed = allocation.id;
        self.note_change(allocation.account);
        self.state.issue(allocation);
        if let Some(preemptor) = &mut self.preemptor {
            preemptor.note_placed(self.state, self.standings, placed);
        }
        Some(placed)
    }

    /// Places the replacement of a copy that has just been told to stop on `node`.
    pub(super) fn reseat(&mut self, seating: &mut Seating, seat: u32, node: NodeId) -> bool {
        if self.seat(seating, seat, Reason::Replacement).is_some() {
            return true;
        }
        let Some((claim, prices)) = self.claim_to_replace(seating.job, seating.lane) else {
            return false;
        };
        // After one search in vain, only the node that this copy is leaving has anything new.
        let only = seating.only.or(seating.has_searched.then_some(node));
        let claiming = Seating { only, claim: Some((claim, &prices)), ..seating.clone() };
        let is_placed = self.seat(&claiming, seat, Reason::Replacement).is_some();
        seating.has_searched |= !is_placed;
        is_placed
    }

    /// Places the replacements of a gang's members that have just been told to stop.
    pub(super) fn reseat_gang(&mut self, job: JobId) -> Result<bool> {
        let claim = self.claim_to_replace(job, LaneId(0));
        let claim = claim.as_ref().map(|(claim, prices)| (*claim, prices));
        self.seat_gang(&Seating { claim, ..Seating::new(job, LaneId(0)) }, Reason::Replacement)
    }

    /// The claim that a replacement would have if it were queued. `None` without preemption.
    fn claim_to_replace(&mut self, id: JobId, lane: LaneId) -> Option<(Claim, Prices)> {
        self.preemptor.as_mut()?.forget_failures();
        self.sync_queue();
        let job = self.state.job(id);
        let (rank, prices) =
            (job.waiting_rank(lane), Prices::of(self.state, self.state.account(job.account).pool));
        let sum = self.queue.sum_at(self.state, id, rank);
        Some((
            Claim::new(self.state, id, rank, &sum, &self.standings[job.account], &prices),
            prices,
        ))
    }

    pub(super) fn note_change(&mut self, account: AccountId) {
        if let Some(preemptor) = &mut self.preemptor {
            preemptor.note_change(self.state, self.standings, account);
        }
    }

    fn preempt(&mut self, seating: &Seating, request: &Request) -> Option<Choice> {
        let (claim, prices) = seating.claim.as_ref()?;
        let setting = Setting { standings: self.standings, prices, claim };
        let (node, victims) = self.preemptor.as_mut()?.find(
            self.state,
            self.placer,
            setting,
            request,
            seating.only,
        )?;
        let spec = &self.state.job(claim.job).spec;
        let (job, user) = (spec.id.clone(), spec.user.clone());
        for victim in victims {
            let (job, user) = (job.clone(), user.clone());
            let eviction = Eviction {
                job,
                user,
                ground: victim.ground,
                victim_dru: victim.dru,
                claimant_dru: claim.dru,
            };
            for member in victim.members {
                self.stop(member, Reason::Preempted);
                let eviction = Some(Box::new(eviction.clone()));
                self.state.edit_allocation(member, |a| {
                    a.details.get_or_insert_default().eviction = eviction
                });
            }
        }
        // The victims may leave more room than was needed.
        self.queue.shapes.unblock_all();
        Some(
            self.placer
                .choose_on(self.state, request, node)
                .expect("the trial showed that it fits"),
        )
    }
}
