//! What a job needs besides its place in the queue: stops, replacements, and a copy on each node.

use super::Round;
use super::seat::Seating;
use crate::fair::Prices;
use crate::model::{AllocationId, JobId, JobType, LaneId, NodeId, NodeMode, Result};
use crate::place::Terms;
use crate::preempt::Claim;
use crate::queue::needs_attention;
use crate::queue::pace::{budget, due_replacements, gated, moving_on_trial};
use crate::state::{Effect, Phase, Reason};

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
        if self.state.facts().job(id).broken
            || (job.spec.gang && self.moving(id).iter().any(must_go))
        {
            self.members(id).into_iter().for_each(|member| self.stop(member, Reason::GangBroken));
            self.state.apply(Effect::GangBroken(id, false));
        }
    }

    /// One replacement may make room for another, so those that fail are tried again.
    pub(super) fn replace_moving(&mut self, jobs: &[JobId]) -> Result<()> {
        let mut jobs = jobs.to_vec();
        loop {
            let stops = self.stopped.len();
            for &id in &jobs {
                let job = self.state.facts().job(id).job.clone();
                if job.spec.gang {
                    self.replace_gang(id)?;
                } else {
                    job.groups().try_for_each(|(lane, _)| self.roll(id, lane))?;
                }
            }
            self.finish_draining();
            if self.stopped.len() == stops {
                return Ok(());
            }
            jobs.retain(|&id| self.blocked_replacements(id) > 0);
        }
    }

    /// Replaces a group's moving copies, lowest index first, `max_parallel` at a time.
    fn roll(&mut self, id: JobId, lane: LaneId) -> Result<()> {
        if self.state.roster(id, lane).moving.is_empty() {
            return Ok(());
        }
        self.open_idle_gates(id, lane);
        let (mut seating, on_trial) =
            (self.seating(id, lane), moving_on_trial(self.state, id, lane));
        on_trial.iter().try_for_each(|&seat| self.replace(&mut seating, seat))?;
        let mut from = 0;
        while budget(self.state, id, lane) > 0
            && let Some(&seat) = self.state.roster(id, lane).moving.range(from..).next()
        {
            from = seat + 1;
            self.replace(&mut seating, seat)?;
        }
        Ok(())
    }

    fn replace(&mut self, seating: &mut Seating, seat: u32) -> Result<()> {
        self.beat()?;
        let (id, lane) = (seating.job, seating.lane);
        let job = self.state.job(id);
        let is_paced = job.group_spec(lane).max_parallel > 0;
        seating.only = job.spec.kind.is_per_node().then_some(NodeId(seat));
        let Some(old) = self.state.roster(id, lane).occupant(seat) else { return Ok(()) };
        let (reason, start) = (self.why_moving(old), self.state.savepoint());
        let stops = self.stopped.len();
        self.stop(old, reason);
        let is_replaced = self.reseat(seating, seat, self.state.allocation(old).node);
        // An outdated copy is better than none. One that breaks a rule, or is drained, is not.
        if !is_replaced && reason == Reason::Updated {
            self.state.roll_back(start);
            self.stopped.truncate(stops);
        } else if is_paced && (is_replaced || reason == Reason::Drained) {
            self.state.edit_seat((id, lane, seat), |seat| seat.gated = true);
        }
        Ok(())
    }

    /// Replaces all of a gang's outdated members, or none.
    fn replace_gang(&mut self, id: JobId) -> Result<()> {
        let (outdated, start) = (self.moving(id), self.state.savepoint());
        let stops = self.stopped.len();
        outdated.iter().for_each(|&member| self.stop(member, Reason::Updated));
        if !outdated.is_empty() && !self.reseat_gang(id)? {
            self.state.roll_back(start);
            self.stopped.truncate(stops);
        }
        Ok(())
    }

    /// A system job's update does not wait for a node that can no longer be given a copy.
    fn open_idle_gates(&mut self, id: JobId, lane: LaneId) {
        if !self.state.job(id).spec.kind.is_per_node() {
            return;
        }
        let roster = self.state.roster(id, lane);
        let empty: Vec<_> =
            gated(self.state, id, lane).filter(|&seat| roster.occupant(seat).is_none()).collect();
        for seat in empty {
            let demand = &self.state.job(id).group(lane).demand;
            let suits = self.placer.query(self.state, demand).eligible.contains(NodeId(seat));
            if !(suits && self.may_have_copy(id, lane, NodeId(seat))) {
                self.state.edit_seat((id, lane, seat), |seat| seat.gated = false);
            }
        }
    }

    /// Once a round has replaced all it can: the copies that lack room, and not just their turn.
    pub(super) fn blocked_replacements(&self, id: JobId) -> u32 {
        self.state.job(id).groups().map(|(lane, _)| due_replacements(self.state, id, lane)).sum()
    }

    /// Gives a system job a copy on every node that suits it and has none.
    pub(super) fn fill_nodes(&mut self, id: JobId) -> Result<()> {
        let job = self.state.facts().job(id).job.clone();
        if !job.spec.kind.is_per_node() || !needs_attention(self.state, id) {
            return Ok(());
        }
        let prices = Prices::of(self.state, self.state.account(job.account).pool);
        let mut blocked = Vec::new();
        for (lane, group) in job.groups().filter(|&(lane, _)| job.wanted(lane) > 0) {
            let eligible = &self.placer.query(self.state, &group.demand).eligible.nodes;
            let bare = eligible.difference(&self.state.roster(id, lane).filled).map(NodeId::at);
            let bare: Vec<_> = bare.collect();
            let mut seating = Seating::new(id, lane);
            for node in bare {
                self.beat()?;
                if !self.may_have_copy(id, lane, node) {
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
                    blocked.push((lane, node));
                }
            }
        }
        // A later copy may have used up the limit that an earlier one was waiting under.
        blocked.retain(|&(lane, node)| self.may_have_copy(id, lane, node));
        self.note_unqueued(id, (blocked.len() + self.backing_off(id)) as u32);
        Ok(())
    }

    /// A system job's failed copies that will be tried again, if their nodes stay as they are.
    fn backing_off(&self, id: JobId) -> usize {
        if self.state.job_tally(id).rosters.iter().all(|roster| roster.deferred == 0) {
            return 0;
        }
        let seats = self.state.facts().job(id).seats.iter();
        let deferred = seats.filter(|(_, seat)| matches!(seat.phase, Phase::BackingOff(_)));
        deferred.filter(|((_, node), _)| self.state.load(NodeId(*node)).takes_work).count()
    }

    /// Whether the node takes work, and the group's limits leave it a copy.
    fn may_have_copy(&self, id: JobId, lane: LaneId, node: NodeId) -> bool {
        self.state.load(node).takes_work
            && Terms::new(self.state, Some((id, lane)), &[]).extra(node).is_some()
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

    pub(super) fn note_unqueued(&mut self, id: JobId, copies: u32) {
        self.unqueued.extend((copies > 0).then_some((id, copies)));
    }
}
