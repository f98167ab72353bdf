//! What is remembered of one replica, across the allocations that have run it.

use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use crate::model::{
    AllocationId, Name, NodeId, PortSpec, Reschedule, Seconds, Time, Totals, Version,
};

/// How many of the nodes that a replica has failed on it tries to avoid.
const REMEMBERED_FAILURES: usize = 32;

/// A replica whose state is the default has no record.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReplicaState {
    pub phase: Phase,
    /// An update started it, and none of its allocations has been marked healthy since.
    pub awaiting_health: bool,
    /// If so, when the first of them started.
    pub awaited_since: Time,
    /// It had an allocation and has none now. Kept only if its group uses health checks.
    pub restarts_as: Option<Version>,
    /// These lengthen the delay before the next attempt.
    pub consecutive_failures: u32,
    /// When recent attempts were granted.
    pub attempts: Vec<Time>,
    /// Latest first.
    pub failed_on: Vec<NodeId>,
    /// When the first of them was added.
    pub failed_at: Time,
    /// It keeps failing, or was evicted, so those nodes are a last resort whatever their scores.
    pub avoids_failed_nodes: bool,
    pub reservation: Option<Arc<SystemReservation>>,
    /// It is a service's, had an allocation and has none now. No backfill reservation keeps it out.
    pub is_interrupted: bool,
    /// It gave up because its job's `max_runtime` was up.
    pub has_timed_out: bool,
}

/// A replica's record. Most say only that it is done, and those take no memory of their own.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredReplica(Option<Box<ReplicaState>>);

static DONE: LazyLock<ReplicaState> = LazyLock::new(|| ReplicaState {
    phase: Phase::Done,
    ..ReplicaState::default()
});

impl From<ReplicaState> for StoredReplica {
    fn from(state: ReplicaState) -> Self {
        Self((state != *DONE).then(|| Box::new(state)))
    }
}

impl Deref for StoredReplica {
    type Target = ReplicaState;

    fn deref(&self) -> &ReplicaState {
        self.0.as_deref().unwrap_or(&DONE)
    }
}

/// The room that is kept on its node for a system job's replica.
#[derive(Debug, PartialEq)]
pub struct SystemReservation {
    pub amounts: Totals,
    /// Static ports, by network and number.
    pub ports: Vec<(Name, u16)>,
    /// It is the room that the replica ran in until it exited.
    pub is_for_restart: bool,
}

impl SystemReservation {
    pub fn new(amounts: Totals, ports: &[PortSpec], is_for_restart: bool) -> Arc<Self> {
        Arc::new(Self {
            amounts,
            ports: ports.iter().filter_map(PortSpec::as_static).collect(),
            is_for_restart,
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Phase {
    /// It has an allocation, or may be given one.
    #[default]
    Schedulable,
    /// Its allocation failed, and the next may be placed at this time.
    BackingOff(Time),
    /// This allocation was evicted, and the next may be placed once it has exited.
    Exiting(AllocationId),
    Done,
    GaveUp,
}

impl Phase {
    /// Whether it will become schedulable by itself.
    pub fn is_deferred(self) -> bool {
        matches!(self, Self::BackingOff(_) | Self::Exiting(_))
    }

    pub fn retry_at(self) -> Option<Time> {
        if let Self::BackingOff(until) = self {
            Some(until)
        } else {
            None
        }
    }
}

impl ReplicaState {
    pub fn await_health(&mut self, now: Time) {
        self.awaiting_health = true;
        self.awaited_since = now;
    }

    pub fn stop_awaiting_health(&mut self) {
        self.awaiting_health = false;
        self.awaited_since = Time::default();
    }

    /// Whether it counts against `max_parallel`. One that only lacks a place does not, so that it
    /// cannot stall its update. One that has failed does, so that a bad version cannot spread.
    pub fn is_updating(&self) -> bool {
        let only_lacks_a_place = self.restarts_as.is_some()
            && self.phase == Phase::Schedulable
            && self.consecutive_failures == 0;
        self.awaiting_health && !only_lacks_a_place
    }

    pub fn time_out(&mut self) {
        self.phase = Phase::GaveUp;
        self.has_timed_out = true;
    }

    /// To be called just before it is given an allocation.
    pub fn occupy(&mut self) {
        self.phase = Phase::Schedulable;
        self.restarts_as = None;
        self.is_interrupted = false;
        self.reservation = None;
        self.has_timed_out = false;
    }

    /// Keeps only that it waits for an evicted allocation to exit.
    pub fn forget_history(&mut self) {
        let exiting = Some(self.phase).filter(|phase| matches!(phase, Phase::Exiting(_)));
        *self = Self {
            phase: exiting.unwrap_or_default(),
            ..Self::default()
        };
    }

    /// For a replica that is to run another revision.
    pub fn forget_failures(&mut self) {
        let former = self.clone();
        self.forget_history();
        self.awaiting_health = former.awaiting_health;
        self.awaited_since = former.awaited_since;
        self.restarts_as = former.restarts_as;
        self.is_interrupted = former.is_interrupted;
        self.reservation = former.reservation;
    }

    /// The nodes to use only if no other has room, worst first.
    pub fn avoided_nodes(&self) -> &[NodeId] {
        if self.avoids_failed_nodes {
            &self.failed_on
        } else {
            &[]
        }
    }

    pub fn record_eviction(&mut self, node: NodeId, now: Time) {
        self.remember_node(node, now);
        self.avoids_failed_nodes = true;
    }

    /// As a failure, but with no attempt spent and no back-off.
    pub fn record_unhealthy(
        &mut self,
        policy: &Reschedule,
        node: NodeId,
        ran_for: Seconds,
        now: Time,
    ) {
        if ran_for > policy.max_delay {
            self.consecutive_failures = 0;
        }
        self.avoids_failed_nodes = self.consecutive_failures > 0 || self.failed_on.contains(&node);
        self.consecutive_failures = self.consecutive_failures.saturating_add(1);
        self.remember_node(node, now);
    }

    fn remember_node(&mut self, node: NodeId, now: Time) {
        self.failed_at = now;
        self.failed_on.retain(|&other| other != node);
        self.failed_on.truncate(REMEMBERED_FAILURES - 1);
        self.failed_on.insert(0, node);
    }

    /// Spends an attempt and backs off, or gives up, after an allocation has failed.
    pub fn record_failure(
        &mut self,
        policy: &Reschedule,
        node: NodeId,
        ran_for: Seconds,
        now: Time,
    ) {
        self.record_unhealthy(policy, node, ran_for, now);
        self.attempts.retain(|&then| now - then < policy.interval);
        if let Some(allowed) = policy.attempts {
            if self.attempts.len() >= allowed.into() {
                self.phase = Phase::GaveUp;
                return;
            }
            self.attempts.push(now);
        }
        self.phase = Phase::BackingOff(now + policy.delay_after(self.consecutive_failures - 1));
    }
}
