//! An allocation's transitions, and what each means for its seat.
//!
//! ```text
//! pending ──▶ running ──▶ stopping
//!    └───────────┴───────────┴──▶ complete, failed or lost
//! ```

use crate::model::{AccountId, AllocationId, Ask, JobId, LaneId, RecordId, Reschedule, Shared};
use crate::place::Choice;
use crate::state::{
    Allocation, Copy, Counters, Deployment, DeploymentStatus, Details, Effect, Evaluation, Grant,
    Origin, Phase, Reason, Seat, State, Status,
};

/// How many of the nodes that a seat has failed on it tries to avoid.
const REMEMBERED_FAILURES: usize = 5;

impl State {
    /// The record of a new allocation, for [`Self::issue`].
    #[inline]
    pub(crate) fn draft(
        &self,
        account: AccountId,
        ask: Shared<Ask>,
        origin: Origin,
        choice: Choice,
    ) -> Allocation {
        let Choice { node, grant, after } = choice;
        let is_bare = grant.devices.is_empty() && grant.ports.is_empty() && after.is_empty();
        Allocation {
            id: self.facts().allocations.next_id(),
            node,
            account,
            ask,
            origin,
            status: if after.is_empty() { Status::Running } else { Status::Pending },
            reason: Reason::Placed,
            healthy: false,
            misplaced: false,
            started_at: self.now(),
            changed_at: self.now(),
            details: (!is_bare).then(|| {
                let Grant { devices, ports } = grant;
                Box::new(Details { devices, ports, after, ..Details::default() })
            }),
        }
    }

    /// The record of a new copy in an open seat.
    pub(crate) fn draft_copy(
        &mut self,
        (id, lane, seat): (JobId, LaneId, u32),
        choice: Choice,
    ) -> Allocation {
        let evaluation = self.open_evaluation(id);
        let (job, group) = (self.job(id), self.job(id).group(lane));
        let copy = Copy { job: id, lane, seat, revision: group.revision, evaluation };
        self.draft(job.account, group.demand.ask.clone(), Origin::Copy(copy), choice)
    }

    pub(crate) fn edit_allocation(&mut self, id: AllocationId, edit: impl FnOnce(&mut Allocation)) {
        let mut allocation = Box::new(self.allocation(id).clone());
        edit(&mut allocation);
        self.apply(Effect::Allocation(id, Some(allocation)));
    }

    pub(crate) fn edit_seat(
        &mut self,
        (job, lane, number): (JobId, LaneId, u32),
        edit: impl FnOnce(&mut Seat),
    ) {
        let old = self.facts().job(job).seat(lane, number);
        let mut seat = old.clone();
        edit(&mut seat);
        if seat != old {
            let seat = (seat != Seat::default()).then(|| Box::new(seat));
            self.apply(Effect::Seat(job, lane, number, seat));
        }
    }

    /// Tells an active allocation to stop. One that never started ends at once.
    pub(crate) fn stop(&mut self, id: AllocationId, reason: Reason) {
        let (now, old) = (self.now(), self.allocation(id));
        let (copy, started) = (old.copy(), old.status == Status::Running);
        let status = if started { Status::Stopping } else { Status::Complete };
        self.edit_allocation(id, |a| (a.status, a.reason, a.changed_at) = (status, reason, now));
        if !started {
            self.forget_usage(id);
        }
        let Some(copy) = copy else { return };
        match reason {
            // The same work must not run twice at once, so the seat waits for the exit.
            Reason::Preempted | Reason::GangBroken if started => {
                self.edit_seat(copy.place(), |seat| seat.phase = Phase::Exiting(id));
            }
            Reason::Drained | Reason::BrokeRules => self.leave_node(copy),
            _ => {}
        }
    }

    /// Records that an allocation which holds room has exited. Adds those now clear to `ready`.
    pub(crate) fn end(&mut self, id: AllocationId, status: Status, ready: &mut Vec<AllocationId>) {
        let mut ended = Box::new(self.allocation(id).clone());
        let (was, copy, node, started_at) =
            (ended.status, ended.copy(), ended.node, ended.started_at);
        (ended.status, ended.changed_at) = (status, self.now());
        if status == Status::Lost && was.is_active() {
            ended.reason = Reason::NodeLost;
        }
        self.apply(Effect::Allocation(id, Some(ended)));
        self.forget_usage(id);
        if was == Status::Stopping {
            self.release_heirs(id, ready);
        }
        let Some(copy) = copy else { return };
        let job = self.job(copy.job);
        let group = job.lanes[copy.lane.index()].group.as_ref().filter(|_| !job.stopped);
        let is_current = group.is_some_and(|group| group.revision == copy.revision);
        let is_wanted = job.wants_seat(copy.lane, copy.seat);
        let is_done = status == Status::Complete && job.spec.kind.finishes();
        if was.is_active() && job.spec.gang && !is_done {
            self.break_gang(copy.job);
        }
        match status {
            _ if was == Status::Stopping => self.edit_seat(copy.place(), |seat| {
                if seat.phase == Phase::Exiting(id) {
                    seat.phase = Phase::Open;
                }
            }),
            Status::Lost => self.leave_node(copy),
            Status::Failed if is_current && is_wanted => {
                let (policy, now) = (self.job(copy.job).reschedule(copy.lane), self.now());
                self.edit_seat(copy.place(), |seat| {
                    seat.failed_on.retain(|&other| other != node);
                    seat.failed_on.truncate(REMEMBERED_FAILURES - 1);
                    seat.failed_on.insert(0, node);
                    seat.back_off(&policy, now - started_at, now);
                });
            }
            _ if is_current && is_done => {
                self.edit_seat(copy.place(), |seat| {
                    *seat = Seat { phase: Phase::Done, ..Seat::default() }
                });
            }
            _ => {}
        }
    }

    pub(crate) fn break_gang(&mut self, job: JobId) {
        if !self.facts().job(job).broken {
            self.apply(Effect::GangBroken(job, true));
        }
    }

    /// A system job's seat is its node, so nothing will follow that could open its gate.
    fn leave_node(&mut self, copy: Copy) {
        if self.job(copy.job).spec.kind.is_per_node() {
            self.edit_seat(copy.place(), |seat| *seat = Seat::default());
        }
    }

    fn forget_usage(&mut self, id: AllocationId) {
        if !self.facts().tracks(id).is_empty() {
            self.apply(Effect::Usage(id, None));
        }
    }

    /// The pending allocations that wait for this one to exit.
    pub(crate) fn heirs_of(&self, id: AllocationId) -> impl Iterator<Item = AllocationId> {
        let pairs =
            self.tallies().heirs.range((id, AllocationId(0))..=(id, AllocationId(u64::MAX)));
        pairs.map(|&(_, heir)| heir)
    }

    fn release_heirs(&mut self, exited: AllocationId, ready: &mut Vec<AllocationId>) {
        let has_exited = |id: &AllocationId| {
            self.facts().allocations.get(*id).is_none_or(|a| !a.status.holds_room())
        };
        let is_clear = |heir: &AllocationId| {
            let heir = self.allocation(*heir);
            let is_doomed = heir.copy().is_some_and(|copy| self.facts().job(copy.job).broken);
            !is_doomed && heir.details().after.iter().rev().all(has_exited)
        };
        let (first, now) = (ready.len(), self.now());
        ready.extend(self.heirs_of(exited).filter(is_clear));
        for &heir in &ready[first..] {
            self.edit_allocation(heir, |a| {
                (a.status, a.started_at, a.changed_at) = (Status::Running, now, now)
            });
        }
    }

    /// The job's open evaluation, which is made if there is none.
    pub(crate) fn open_evaluation(&mut self, job: JobId) -> RecordId {
        let record = self.facts().job(job);
        if let Some(open) = record.open_evaluation() {
            return open.id;
        }
        let (version, deployment) = (record.job.version, record.running_deployment().map(|d| d.id));
        let id = self.next_record();
        let evaluation = Evaluation { id, version, open: true, changed_at: self.now(), deployment };
        self.apply(Effect::Evaluation(job, id, Some(Box::new(evaluation))));
        id
    }

    pub(crate) fn close_evaluation(&mut self, job: JobId) {
        if let Some(open) = self.facts().job(job).open_evaluation() {
            let closed = Evaluation { open: false, changed_at: self.now(), ..open };
            self.apply(Effect::Evaluation(job, open.id, Some(Box::new(closed))));
        }
    }

    pub(crate) fn end_deployment(&mut self, job: JobId, status: DeploymentStatus) {
        if let Some(running) = self.facts().job(job).running_deployment() {
            let ended = Deployment { status, changed_at: self.now(), ..running };
            self.apply(Effect::Deployment(job, running.id, Some(Box::new(ended))));
        }
    }

    pub(crate) fn next_record(&mut self) -> RecordId {
        let counters = self.facts().counters;
        self.apply(Effect::Counters(Counters { record: counters.record + 1, ..counters }));
        RecordId(counters.record + 1)
    }

    pub(crate) fn next_turn(&mut self) -> u64 {
        let counters = self.facts().counters;
        self.apply(Effect::Counters(Counters { turn: counters.turn + 1, ..counters }));
        counters.turn + 1
    }
}

impl Copy {
    pub fn place(self) -> (JobId, LaneId, u32) {
        (self.job, self.lane, self.seat)
    }
}

impl Seat {
    /// Spends an attempt, or gives up, after a copy that `lasted` so long has failed.
    fn back_off(&mut self, policy: &Reschedule, lasted: f64, now: f64) {
        self.attempts.retain(|&then| now - then < policy.interval.0);
        if policy.attempts.is_some_and(|allowed| self.attempts.len() >= allowed.into()) {
            self.phase = Phase::GaveUp;
            return;
        }
        if lasted > policy.max_delay.0 {
            self.streak = 0;
        }
        self.phase = Phase::BackingOff(now + policy.delay_after(self.streak));
        self.streak = self.streak.saturating_add(1);
        self.attempts.extend(policy.attempts.map(|_| now));
    }
}
