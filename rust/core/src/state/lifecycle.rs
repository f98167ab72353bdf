//! An allocation's transitions, and what each means for its replica and its job.
//!
//! ```text
//! pending ──▶ running ──▶ stopping
//!    └───────────┴───────────┴──▶ complete, failed or lost
//! ```

use std::sync::Arc;

use super::{
    Allocation, AllocationReason, Assignment, Deployment, DeploymentStatus, Details, Effect,
    Evaluation, EventKind, Node, Origin, Phase, ReplicaOrigin, ReplicaState, Sequences, State,
    Status, SystemReservation,
};
use crate::model::{
    AllocationId, Ask, DeploymentId, EvaluationId, JobId, NodeId, NodeSpec, OwnerId, RecordKey,
    ReplicaRef, Shared, SubmitSeq, Time, Totals, Version,
};

impl State {
    /// The record of a new allocation, for [`Self::issue`].
    #[inline]
    pub fn new_allocation(
        &self,
        owner: OwnerId,
        ask: Shared<Ask>,
        origin: Origin,
        assignment: Assignment,
    ) -> Allocation {
        let Assignment {
            node,
            devices,
            ports,
            after,
        } = assignment;
        let has_details = !(devices.is_empty() && ports.is_empty() && after.is_empty());
        Allocation {
            id: self.next_allocation_id(),
            node,
            owner,
            ask,
            origin,
            status: if after.is_empty() {
                Status::Running
            } else {
                Status::Pending
            },
            reason: AllocationReason::Placed,
            healthy: false,
            misplaced: false,
            relocating: false,
            health_wait: None,
            must_stop: None,
            started_at: self.now(),
            changed_at: self.now(),
            details: has_details.then(|| {
                Box::new(Details {
                    devices,
                    ports,
                    after,
                    ..Details::default()
                })
            }),
        }
    }

    /// As [`Self::new_allocation`], for a replica that has none. Opens its job's evaluation.
    pub fn new_replica_allocation(
        &mut self,
        replica: ReplicaRef,
        version: Version,
        assignment: Assignment,
    ) -> Allocation {
        let evaluation = self.open_evaluation(replica.job);
        let owner = self.job(replica.job).owner;
        let job = self.job(replica.job).at(version);
        let current = job.current(replica.group);
        let origin = Origin::Replica(ReplicaOrigin {
            job: replica.job,
            group: replica.group,
            index: replica.index,
            revision: current.revision,
            evaluation,
        });
        let ask = job.compiled(replica.group).demand.ask.clone();
        self.new_allocation(owner, ask, origin, assignment)
    }

    pub fn edit_allocation(&mut self, id: AllocationId, edit: impl FnOnce(&mut Allocation)) {
        let mut allocation = Box::new(self.allocation(id).clone());
        edit(&mut allocation);
        self.apply(Effect::Allocation(id, Some(allocation)));
    }

    pub fn edit_replica(&mut self, replica: ReplicaRef, edit: impl FnOnce(&mut ReplicaState)) {
        let old = self.replica_state(replica).cloned().unwrap_or_default();
        let mut new = old.clone();
        edit(&mut new);
        if new != old {
            let record = (new != ReplicaState::default()).then(|| new.into());
            self.apply(Effect::Replica(replica, record));
        }
    }

    pub fn edit_node(&mut self, id: NodeId, edit: impl FnOnce(&mut Node)) {
        let mut node = Box::new(self.node(id).clone());
        edit(&mut node);
        self.apply(Effect::Node(id, Some(node)));
    }

    /// Leaves only what old records need. Every allocation on the node must have ended.
    pub fn remove_node(&mut self, id: NodeId) {
        let name = self.node(id).spec.id.clone();
        let key = RecordKey::Node(name.clone());
        if self.stored.pins.contains(&key) {
            self.apply(Effect::Pin(Box::new(key), false));
        }
        self.edit_node(id, |node| {
            node.spec = Arc::new(NodeSpec {
                id: name,
                ..NodeSpec::default()
            });
            node.removed = true;
        });
    }

    /// Tells an active allocation to stop. One that never started ends at once.
    pub fn stop(&mut self, id: AllocationId, reason: AllocationReason) {
        let now = self.now();
        let has_started = self.allocation(id).status == Status::Running;
        // For these reasons all of a gang's members are stopped together.
        if !matches!(
            reason,
            AllocationReason::JobStopped
                | AllocationReason::GangBroken
                | AllocationReason::StartsElsewhere
        ) {
            self.hand_over_exits(id);
        }
        self.edit_allocation(id, |allocation| {
            allocation.status = if has_started {
                Status::Stopping
            } else {
                Status::Complete
            };
            allocation.reason = reason;
            allocation.changed_at = now;
        });
        if !has_started {
            self.forget_usage(id);
        }
        let Some(origin) = self.allocation(id).replica() else {
            return;
        };
        self.vacate(origin);
        match reason {
            AllocationReason::Preempted if !has_started => self.give_up_unless_replaced(origin),
            AllocationReason::Preempted | AllocationReason::GangBroken => self.await_exit(id),
            AllocationReason::Drained => self.leave_node(origin),
            AllocationReason::Evicted => self.give_up_unless_replaced(origin),
            _ => {}
        }
    }

    /// If a replica's allocation is stopping, its next one is not placed until that has exited, so
    /// that the same work does not run twice at once.
    pub fn await_exit(&mut self, id: AllocationId) {
        let allocation = self.allocation(id);
        if let Some(origin) = allocation.replica()
            && allocation.status == Status::Stopping
        {
            self.edit_replica(origin.replica_ref(), |replica| {
                replica.phase = Phase::Exiting(id)
            });
        }
    }

    /// Records that an allocation has exited. Adds the pending ones that this starts to `started`.
    pub fn end(&mut self, id: AllocationId, status: Status, started: &mut Vec<AllocationId>) {
        let mut ended = Box::new(self.allocation(id).clone());
        if ended.status == Status::Pending {
            self.hand_over_exits(id);
        }
        let exit = Exit {
            id,
            status,
            was_stopping: ended.status == Status::Stopping,
            node: ended.node,
            started_at: ended.started_at,
            changed_at: ended.changed_at,
        };
        let origin = ended.replica();
        ended.status = status;
        ended.changed_at = self.now();
        if status == Status::Lost && !exit.was_stopping {
            ended.reason = AllocationReason::NodeLost;
        }
        self.apply(Effect::Allocation(id, Some(ended)));
        self.forget_usage(id);
        self.end_move_of(id);
        if exit.was_stopping {
            self.start_dependents(id, started);
        }
        if let Some(origin) = origin {
            self.update_replica(origin, exit);
        }
    }

    fn update_replica(&mut self, origin: ReplicaOrigin, exit: Exit) {
        let replica = origin.replica_ref();
        if exit.was_stopping {
            let phase = self.replica_state(replica).map(|state| state.phase);
            if phase == Some(Phase::Exiting(exit.id)) {
                self.edit_replica(replica, |state| state.phase = Phase::Schedulable);
                // A revision that came while it stopped starts afresh, as it would have after the exit.
                let job = self.job(origin.job);
                let is_superseded = job.live_revision(origin.group) != Some(origin.revision)
                    && job.changed_at >= exit.changed_at;
                if !is_superseded {
                    self.give_up_unless_replaced(origin);
                }
            }
            return;
        }
        let job = self.job(origin.job);
        let is_current = job.live_revision(origin.group) == Some(origin.revision);
        let is_wanted = job.wants(origin.group, origin.index);
        let is_done = exit.status == Status::Complete && job.spec.kind.finishes();
        let goes_on = || {
            job.minimum(origin.group) < job.wanted(origin.group)
                && self.has_minimum(origin.group_ref())
        };
        if job.spec.gang && !is_done && !goes_on() {
            self.break_gang(origin.job);
        }
        self.vacate(origin);
        let restarts_as = self
            .replica_state(replica)
            .and_then(|state| state.restarts_as);
        // Any other revision is about to be replaced, so its failure says nothing of the next.
        let will_run_again = is_current || restarts_as == Some(Version::Stable);
        if exit.status == Status::Lost {
            return self.leave_node(origin);
        } else if exit.status == Status::Failed && will_run_again && is_wanted {
            let policy = self.job(origin.job).reschedule(origin.group);
            let now = self.now();
            self.edit_replica(replica, |state| {
                state.record_failure(&policy, exit.node, now - exit.started_at, now);
            });
        } else if is_done && is_current {
            self.edit_replica(replica, |state| {
                *state = ReplicaState {
                    phase: Phase::Done,
                    ..ReplicaState::default()
                };
            });
        }
        if is_wanted && self.job(origin.job).spec.kind.is_per_node() {
            self.reserve_for_restart(origin, exit.id);
        }
    }

    /// A system job's replica keeps the room that `exited` had, if it is to run again.
    fn reserve_for_restart(&mut self, origin: ReplicaOrigin, exited: AllocationId) {
        let revision = self.job(origin.job).revision(origin.group, origin.revision);
        let finishes = self.job(origin.job).spec.kind.finishes();
        let amounts = Totals::of(&self.allocation(exited).ask);
        let reservation = SystemReservation::new(amounts, &revision.ports, true);
        self.edit_replica(origin.replica_ref(), |state| {
            let will_restart =
                state.phase.is_deferred() || (state.phase == Phase::Schedulable && !finishes);
            state.reservation = will_restart.then_some(reservation);
        });
    }

    pub fn break_gang(&mut self, job: JobId) {
        if !self.job_record(job).gang_broken {
            self.apply(Effect::GangBroken(job, true));
        }
    }

    /// A system job's replica belongs to its node, so no replacement will ever turn healthy.
    pub fn leave_node(&mut self, origin: ReplicaOrigin) {
        if self.job(origin.job).spec.kind.is_per_node() {
            self.edit_replica(origin.replica_ref(), |state| {
                *state = ReplicaState::default()
            });
        }
        self.give_up_unless_replaced(origin);
    }

    fn give_up_unless_replaced(&mut self, origin: ReplicaOrigin) {
        let job = self.job(origin.job);
        if !job.replaces(origin.group) && job.wants(origin.group, origin.index) {
            self.edit_replica(origin.replica_ref(), |state| state.phase = Phase::GaveUp);
        }
    }

    fn forget_usage(&mut self, id: AllocationId) {
        if !self.stored.tracks(id).is_empty() {
            self.apply(Effect::Usage(id, None));
        }
    }

    /// The pending allocations that wait for this one to exit.
    pub fn dependents_of(&self, id: AllocationId) -> impl Iterator<Item = AllocationId> {
        let range = (id, AllocationId::MIN)..=(id, AllocationId::MAX);
        self.aggregates
            .dependents
            .range(range)
            .map(|&(_, dependent)| dependent)
    }

    /// Whether every exit that a pending allocation itself waits for has come.
    fn has_room(&self, dependent: &Allocation) -> bool {
        (dependent.details().after.iter().rev()).all(|&id| self.has_exited(id))
    }

    /// A pending gang was told to wait for the exits of all its members, so another takes over those
    /// of the one that is `leaving`.
    fn hand_over_exits(&mut self, leaving: AllocationId) {
        let member = self.allocation(leaving);
        let Some(gang) = self
            .gang_starting_with(member)
            .filter(|_| !self.has_room(member))
        else {
            return;
        };
        let Some(heir) = self.other_pending_member(gang, member) else {
            return;
        };
        let exits = member.details().after.clone();
        self.edit_allocation(heir, |heir| {
            let after = &mut heir.details_mut().after;
            after.extend(exits);
            after.sort_unstable();
            after.dedup();
        });
    }

    fn start_dependents(&mut self, exited: AllocationId, started: &mut Vec<AllocationId>) {
        let has_room = |dependent: &Allocation| self.has_room(dependent);
        let may_start = |dependent: &&Allocation| {
            let is_in_broken_gang = dependent
                .job()
                .is_some_and(|job| self.job_record(job).gang_broken);
            // One that is only outdated stays until its replacement has a place.
            !is_in_broken_gang
                && matches!(dependent.must_stop, None | Some(AllocationReason::Updated))
        };
        let first = started.len();
        let mut gangs = Vec::new();
        for dependent in self.dependents_of(exited).map(|id| self.allocation(id)) {
            match self.gang_starting_with(dependent) {
                _ if !has_room(dependent) => {}
                None => started.extend(may_start(&dependent).then_some(dependent.id)),
                Some(gang) if gangs.contains(&gang) => {}
                Some(gang) => gangs.push(gang),
            }
        }
        // Backwards, as exits mostly come in order.
        for gang in gangs
            .into_iter()
            .filter(|&gang| self.pending_members(gang).rev().all(has_room))
        {
            started.extend(
                self.pending_members(gang)
                    .filter(may_start)
                    .map(|member| member.id),
            );
        }
        let now = self.now();
        for &id in &started[first..] {
            let placed_at = self.allocation(id).started_at;
            self.edit_allocation(id, |dependent| {
                dependent.status = Status::Running;
                dependent.started_at = now;
                dependent.changed_at = now;
            });
            // The time that an update's first attempt spends pending does not count against a deadline.
            if let Some(origin) = self.allocation(id).replica() {
                self.edit_replica(origin.replica_ref(), |state| {
                    let is_first = state.failed_on.is_empty() && state.awaited_since >= placed_at;
                    if state.awaiting_health && is_first {
                        state.await_health(now);
                    }
                });
            }
        }
    }

    /// The job's open evaluation, which is made if there is none.
    pub fn open_evaluation(&mut self, job: JobId) -> EvaluationId {
        if let Some(open) = self.job_record(job).open_evaluation() {
            return open.id;
        }
        let id = EvaluationId(self.next_record_number());
        let evaluation = Evaluation {
            id,
            version: self.job(job).version,
            open: true,
            changed_at: self.now(),
            deployment: self
                .job_record(job)
                .running_deployment()
                .map(|running| running.id),
        };
        self.apply(Effect::Evaluation(job, id, Some(Box::new(evaluation))));
        id
    }

    pub fn close_evaluation(&mut self, job: JobId) {
        if let Some(open) = self.job_record(job).open_evaluation() {
            let closed = Evaluation {
                open: false,
                changed_at: self.now(),
                ..open
            };
            self.apply(Effect::Evaluation(job, open.id, Some(Box::new(closed))));
        }
    }

    pub fn start_deployment(&mut self, job: JobId) {
        let id = DeploymentId(self.next_record_number());
        let deployment = Deployment {
            id,
            version: self.job(job).version,
            status: DeploymentStatus::Running,
            changed_at: self.now(),
        };
        let event = self.job_event(EventKind::DeploymentStarted, job);
        self.note(event.because(format!("version {} was submitted", deployment.version)));
        self.apply(Effect::Deployment(job, id, Some(Box::new(deployment))));
    }

    pub fn end_deployment(&mut self, job: JobId, status: DeploymentStatus) {
        if let Some(running) = self.job_record(job).running_deployment() {
            let ended = Deployment {
                status,
                changed_at: self.now(),
                ..running
            };
            self.apply(Effect::Deployment(job, running.id, Some(Box::new(ended))));
            let (kind, outcome) = match status {
                DeploymentStatus::Successful => (EventKind::DeploymentSuccessful, "is rolled out"),
                DeploymentStatus::Cancelled => {
                    (EventKind::DeploymentCancelled, "was replaced or stopped")
                }
                // A failure is noted where its cause is known.
                DeploymentStatus::Running | DeploymentStatus::Failed => return,
            };
            let reason = format!("version {} {outcome}", running.version);
            self.note(self.job_event(kind, job).because(reason));
        }
    }

    pub fn next_submit_seq(&mut self) -> SubmitSeq {
        let submission = self.stored.sequences.submission.next();
        self.apply(Effect::Sequences(Sequences {
            submission,
            ..self.stored.sequences
        }));
        submission
    }

    fn next_record_number(&mut self) -> u64 {
        let record = self.stored.sequences.record + 1;
        self.apply(Effect::Sequences(Sequences {
            record,
            ..self.stored.sequences
        }));
        record
    }
}

/// How an allocation ended.
#[derive(Clone, Copy)]
struct Exit {
    id: AllocationId,
    status: Status,
    was_stopping: bool,
    node: NodeId,
    started_at: Time,
    /// When it last changed before it ended.
    changed_at: Time,
}
