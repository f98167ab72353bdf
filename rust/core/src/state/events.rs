//! Records the events of a call, once it is over.
//!
//! A round tries and undoes much, and spares victims that it has already stopped. So what happened to
//! allocations and moves is read off the undo log, as the difference between before and after. Events
//! of jobs and nodes are noted where they happen, and a rollback drops those notes.

use super::{
    Allocation, AllocationReason, Effect, Event, EventKind, Move, MoveStage, Phase, Savepoint,
    Sequences, State, Status,
};
use crate::containers::LogEdit;
use crate::model::{AllocationId, EventNumber, JobId, MoveId};

impl State {
    pub fn job_event(&self, kind: EventKind, job: JobId) -> Event {
        Event {
            job: Some(self.job(job).spec.id.clone()),
            ..Event::new(kind)
        }
    }

    #[inline]
    pub fn allocation_event(&self, kind: EventKind, allocation: &Allocation) -> Event {
        Event {
            job: allocation.job().map(|job| self.job(job).spec.id.clone()),
            allocation: allocation.id,
            ..Event::of_node(kind, allocation.node)
        }
    }

    /// Has the next round evict an allocation, if it is active.
    pub fn request_eviction(&mut self, id: AllocationId, reason: Option<String>) {
        let before = self.savepoint();
        self.request_stop(id, AllocationReason::Evicted);
        if self.has_changed_since(before) {
            let event = self.allocation_event(EventKind::EvictionRequested, self.allocation(id));
            self.note(reason.into_iter().fold(event, Event::because));
        }
    }

    /// Numbers and stores the events since `start`, and drops the oldest to make room for them.
    pub fn record_events(&mut self, start: Savepoint) {
        let mut events = self.take_notes();
        let limit = self.stored.config.retention.max_events as usize;
        if limit > 0 && self.has_changed_since(start) {
            let skipped = self.add_changes(start, limit, &mut events);
            self.append_events(events, skipped, limit);
        }
        self.expire_events(self.stored.events.len().saturating_sub(limit));
    }

    /// Drops the events that are older than `Retention` allows. Undated ones go with the first after.
    pub fn expire_old_events(&mut self) {
        let events = &self.stored.events;
        let oldest_kept = self.now() - self.stored.config.retention.event;
        let old = events.partition_point(|event| event.time < oldest_kept);
        if old > events.partition_point(|event| event.time == Event::UNDATED) {
            self.expire_events(old);
        }
    }

    fn expire_events(&mut self, count: usize) {
        if count > 0 {
            self.apply(Effect::Events(LogEdit::Expire(count)));
        }
    }

    /// `skipped` more came before them, which would not have been kept.
    fn append_events(&mut self, mut events: Vec<Event>, skipped: usize, limit: usize) {
        if events.is_empty() {
            return;
        }
        let excess = events.len().saturating_sub(limit);
        events.drain(..excess);
        let now = self.now_if_set().unwrap_or(Event::UNDATED);
        let latest = self.stored.events.iter().next_back();
        let time = (events[0].time.max(now)).max(latest.map_or(now, |event| event.time));
        let mut last = EventNumber(self.stored.sequences.event.0 + (skipped + excess) as u64);
        for event in &mut events {
            last = last.next();
            (event.number, event.time) = (last, time);
        }
        self.apply(Effect::Sequences(Sequences {
            event: last,
            ..self.stored.sequences
        }));
        self.apply(Effect::Events(LogEdit::Append(events.into())));
    }

    /// Adds to the notes in `events`, so that causes come before their consequences. Returns how many
    /// it left out because more than `limit` follow them.
    fn add_changes(&self, start: Savepoint, limit: usize, events: &mut Vec<Event>) -> usize {
        let is_outcome = |event: &mut Event| event.kind == EventKind::DeploymentSuccessful;
        let outcomes: Vec<_> = events.extract_if(.., is_outcome).collect();
        let Before {
            allocations,
            moves,
            last_id,
        } = self.before(start);
        let placed = (self.stored.allocations.last_id().0 - last_id.0) as usize;
        let skipped = placed.saturating_sub(limit);
        let (old, new) = allocations.split_at(allocations.partition_point(|it| it.id <= last_id));
        events.reserve_exact(allocations.len() + placed - skipped + outcomes.len());
        for &before in old {
            self.add_transitions(before, events);
        }
        // Starts follow the exits that they waited for.
        if !old.is_sorted_by_key(|before| before.status == Status::Pending) {
            events.sort_by_key(|event| event.kind == EventKind::Started);
        }
        for id in
            (last_id.0 + skipped as u64..self.stored.allocations.last_id().0).map(AllocationId)
        {
            let edited = new.binary_search_by_key(&id.next(), |before| before.id);
            let allocation = self.allocation(id.next());
            let reason = edited.map_or(allocation.reason, |at| new[at].reason);
            events.push(self.placement(allocation, reason));
        }
        // One that waited for a victim who was then reprieved is placed as running.
        for &before in new
            .iter()
            .filter(|it| !self.allocation(it.id).status.is_active())
        {
            self.add_transitions(before, events);
        }
        for (id, before) in moves {
            self.add_move(id, before, events);
        }
        events.extend(outcomes);
        skipped
    }

    fn before(&self, start: Savepoint) -> Before<'_> {
        let (mut allocations, mut moves) = (Vec::new(), Vec::new());
        for inverse in self.inverses_since(start) {
            match inverse {
                Effect::Allocation(_, Some(before)) if !before.status.is_terminal() => {
                    allocations.push(&**before);
                }
                Effect::Move(id, before) => moves.push((*id, before.as_deref())),
                _ => {}
            }
        }
        allocations.sort_by_key(|before| before.id);
        allocations.dedup_by_key(|before| before.id);
        moves.sort_by_key(|&(id, _)| id);
        moves.dedup_by_key(|&mut (id, _)| id);
        let issued = self.issued_since(start) as u64;
        Before {
            allocations,
            moves,
            last_id: AllocationId(self.stored.allocations.last_id().0 - issued),
        }
    }

    #[inline]
    fn placement(&self, allocation: &Allocation, reason: AllocationReason) -> Event {
        let event = Event {
            cause: Some(reason).filter(|&reason| reason != AllocationReason::Placed),
            ..self.allocation_event(EventKind::Placed, allocation)
        };
        match allocation.details().moved_from {
            Some(old) => event.because(format!("moved from allocation {old}")),
            None => event,
        }
    }

    fn add_transitions(&self, before: &Allocation, events: &mut Vec<Event>) {
        let Some(after) = self.stored.allocations.get(before.id) else {
            return;
        };
        let event = |kind| self.allocation_event(kind, after);
        let with_cause = |kind, cause| Event {
            cause: Some(cause),
            ..event(kind)
        };
        let is_unhealthy = |it: &Allocation| it.must_stop == Some(AllocationReason::Unhealthy);
        if after.healthy && !before.healthy {
            events.push(event(EventKind::Healthy));
        } else if is_unhealthy(after) && !is_unhealthy(before) {
            events.push(event(EventKind::Unhealthy));
        }
        if after.status == before.status {
            return;
        }
        // One that is told to stop before it has started ends at once.
        let has_new_reason = after.reason != before.reason;
        events.push(match (before.status, after.status) {
            (_, Status::Pending) => return,
            (_, Status::Running) => event(EventKind::Started),
            (_, Status::Stopping) => self.stop_event(after),
            (Status::Pending, Status::Complete) if has_new_reason => self.stop_event(after),
            (Status::Stopping, Status::Complete) => with_cause(EventKind::Completed, after.reason),
            (Status::Stopping, Status::Failed) => with_cause(EventKind::Failed, after.reason),
            (_, Status::Complete) => event(EventKind::Completed),
            (_, Status::Failed) => self.failure(after),
            (_, Status::Lost) => with_cause(EventKind::Lost, AllocationReason::NodeLost),
        });
    }

    fn stop_event(&self, allocation: &Allocation) -> Event {
        let kind = match allocation.reason {
            AllocationReason::Preempted | AllocationReason::Evicted => EventKind::Evicted,
            _ => EventKind::Stopped,
        };
        let event = Event {
            cause: Some(allocation.reason),
            ..self.allocation_event(kind, allocation)
        };
        let job = allocation.job().map(|job| self.job(job));
        let deadline = self.node(allocation.node).drain_deadline;
        match (allocation.reason, &allocation.details().eviction) {
            (_, Some(eviction)) => event.because(eviction.to_string()),
            (AllocationReason::Drained, _) if deadline.is_some_and(|time| time <= self.now()) => {
                event.because("drained: the drain's deadline has passed")
            }
            (AllocationReason::BrokeRules, _)
                if job.is_some_and(|it| it.spec.kind.is_per_node()) =>
            {
                event.because("rules changed: its node, or its job's rules, no longer allow it")
            }
            _ => event,
        }
    }

    fn failure(&self, allocation: &Allocation) -> Event {
        let event = self.allocation_event(EventKind::Failed, allocation);
        let replica = allocation.replica();
        let state = replica.and_then(|origin| self.replica_state(origin.replica_ref()));
        let sequel = match state.map(|state| state.phase) {
            Some(Phase::BackingOff(until)) => {
                format!("is rescheduled in {}", until - self.now())
            }
            Some(Phase::GaveUp) => "is not rescheduled".into(),
            _ => return event,
        };
        let reason = format!("{}, and {sequel}", event.reason());
        event.because(reason)
    }

    fn add_move(&self, id: MoveId, before: Option<&Move>, events: &mut Vec<Event>) {
        let Some(after) = self.stored.moves.each.get(&id) else {
            return;
        };
        let event = |kind, reason: String| {
            let job = self.stored.allocations.get(after.allocation);
            let job = job.and_then(Allocation::job);
            let event = Event {
                job: job.map(|job| self.job(job).spec.id.clone()),
                allocation: after.allocation,
                ..Event::of_node(kind, after.source)
            };
            event.because(reason)
        };
        let target = &self.node(after.target).spec.id;
        if before.is_none() {
            events.push(event(
                EventKind::MoveRequested,
                format!("to node {target:?}"),
            ));
        }
        if before.is_some_and(|before| before.stage.is_over()) {
            return;
        }
        match after.stage {
            MoveStage::Done(new) => events.push(event(
                EventKind::Moved,
                format!("to node {target:?}, as allocation {new}"),
            )),
            MoveStage::Dropped(why) => events.push(event(EventKind::MoveDropped, why.describe())),
            MoveStage::Waiting(_) | MoveStage::Started(_) => {}
        }
    }
}

/// The records that a call has changed, as they were before it. Each list is in order of id.
struct Before<'a> {
    /// One that the call itself placed is as it was placed.
    allocations: Vec<&'a Allocation>,
    moves: Vec<(MoveId, Option<&'a Move>)>,
    last_id: AllocationId,
}
