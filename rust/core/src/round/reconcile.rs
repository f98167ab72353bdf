//! What a job needs besides its place in the queue: stops, replacements, and a copy on each node.

use super::Round;
use super::seat::Seating;
use crate::fair::Prices;
use crate::model::{AllocationId, JobId, JobType, LaneId, NodeId, NodeMode, Result};
use crate::place::Terms;
use crate::preempt::Claim;
use crate::queue::needs_attention;
use crate::state::{Effect, Reason};

impl Round<'_, '_> {
    pub(super) fn stop_unwanted(&mut self, id: JobId) {
        let job = self.state.facts().job(id).job.clone();
        for lane in job.lane_ids() {
            let roster = self.state.roster(id, lane);
            let surplus: Vec<_> = roster.occupants().rev().take(roster.surplus as usize).collect();
            let reason = if job.stopped { Reason::JobStopped } else { Reason::ScaledDown };
            surplus.into_iter().for_each(|(_, allocation)| self.stop(allocation, reason));
        }
        let must_go = |&member: &AllocationId| self.why_moving(member) != Reason::Updated;
        if job.spec.gang
            && (self.state.facts().job(id).broken || self.moving(id).iter().any(must_go))
        {
            self.members(id).into_iter().for_each(|member| self.stop(member, Reason::GangBroken));
            self.state.apply(Effect::GangBroken(id, false));
        }
    }

    pub(super) fn replace_moving(&mut self, id: JobId) -> Result<()> {
        let job = self.state.facts().job(id).job.clone();
        if job.spec.gang {
            return self.replace_gang(id);
        }
        job.groups().try_for_each(|(lane, _)| self.roll(id, lane))
    }

    /// Replaces a group's moving copies, lowest index first, `max_parallel` at a time.
    fn roll(&mut self, id: JobId, lane: LaneId) -> Result<()> {
        let (job, mut seating) = (self.state.facts().job(id).job.clone(), self.seating(id, lane));
        let pace = job.group_spec(lane).max_parallel;
        let budget = |round: &Self| {
            if pace == 0 {
                u32::MAX
            } else {
                pace.saturating_sub(round.state.roster(id, lane).gated)
            }
        };
        let (mut from, mut blocked) = (0, 0);
        while let Some(&seat) = self.state.roster(id, lane).moving.range(from..).next()
            && let Some(old) =
                self.state.roster(id, lane).occupant(seat).filter(|_| budget(self) > 0)
        {
            self.beat()?;
            from = seat + 1;
            let (reason, start) = (self.why_moving(old), self.state.savepoint());
            self.stop(old, reason);
            seating.only = job.spec.kind.is_per_node().then_some(NodeId(seat));
            let is_replaced = self.reseat(&mut seating, seat, self.state.allocation(old).node);
            // An outdated copy is better than none. One that breaks a rule, or is drained, is not.
            if !is_replaced && reason == Reason::Updated {
                self.state.roll_back(start);
                blocked += 1;
            } else if pace > 0 && (is_replaced || reason == Reason::Drained) {
                self.state.edit_seat((id, lane, seat), |seat| seat.gated = true);
            }
        }
        self.note_unqueued(id, blocked.min(budget(self)));
        Ok(())
    }

    /// Replaces all of a gang's outdated members, or none.
    fn replace_gang(&mut self, id: JobId) -> Result<()> {
        let (outdated, start) = (self.moving(id), self.state.savepoint());
        outdated.iter().for_each(|&member| self.stop(member, Reason::Updated));
        if !outdated.is_empty() && !self.reseat_gang(id)? {
            self.state.roll_back(start);
            self.note_unqueued(id, outdated.len() as u32);
        }
        Ok(())
    }

    /// Gives a system job a copy on every node that suits it and has none.
    pub(super) fn fill_nodes(&mut self, id: JobId) -> Result<()> {
        let job = self.state.facts().job(id).job.clone();
        if !job.spec.kind.is_per_node() || !needs_attention(self.state, id) {
            return Ok(());
        }
        let prices = Prices::of(self.state, self.state.account(job.account).pool);
        for (lane, group) in job.groups().filter(|&(lane, _)| job.wanted(lane) > 0) {
            let eligible = &self.placer.query(self.state, &group.demand).eligible.nodes;
            let bare = eligible.difference(&self.state.roster(id, lane).filled).map(NodeId::at);
            let bare: Vec<_> = bare.filter(|&node| self.state.load(node).takes_work).collect();
            let (mut seating, mut blocked) = (Seating::new(id, lane), Vec::new());
            let is_allowed = |round: &Self, node| {
                Terms::new(round.state, Some((id, lane)), &[]).extra(node).is_some()
            };
            for node in bare {
                self.beat()?;
                if !is_allowed(self, node) {
                    continue;
                }
                let rank = job.waiting_rank(lane);
                let mut sum = self.queue.sum_before(self.state, job.account, rank);
                sum.add_ask(&group.demand.ask, 1);
                let claim =
                    Claim::new(self.state, id, rank, &sum, &self.standings[job.account], &prices);
                (seating.only, seating.claim) = (Some(node), Some((claim, &prices)));
                // It has nowhere else to go, so a hold does not keep it out.
                seating.may_take_held = true;
                if self.seat(&seating, node.0, Reason::Placed).is_none() {
                    blocked.push(node);
                }
            }
            blocked.retain(|&node| is_allowed(self, node));
            self.note_unqueued(id, blocked.len() as u32 + self.state.roster(id, lane).deferred);
        }
        Ok(())
    }

    fn why_moving(&self, id: AllocationId) -> Reason {
        let allocation = self.state.allocation(id);
        let migrates = allocation
            .copy()
            .is_some_and(|copy| self.state.job(copy.job).spec.kind == JobType::Service);
        match self.state.node(allocation.node).mode {
            _ if allocation.misplaced => Reason::BrokeRules,
            NodeMode::Draining if migrates => Reason::Drained,
            _ => Reason::Updated,
        }
    }

    fn moving(&self, id: JobId) -> Vec<AllocationId> {
        let rosters = self.state.job_tally(id).rosters.iter();
        rosters
            .flat_map(|roster| roster.moving.iter().filter_map(|&seat| roster.occupant(seat)))
            .collect()
    }

    fn members(&self, id: JobId) -> Vec<AllocationId> {
        let rosters = self.state.job_tally(id).rosters.iter();
        rosters.flat_map(|roster| roster.occupants().map(|(_, member)| member)).collect()
    }

    fn note_unqueued(&mut self, id: JobId, copies: u32) {
        self.unqueued.extend((copies > 0).then_some((id, copies)));
    }
}
