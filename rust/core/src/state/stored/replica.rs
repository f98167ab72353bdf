//! What is remembered of one replica, across the allocations that have run it.

use crate::model::{AllocationId, NodeId, Reschedule, Seconds, Time};

/// How many of the nodes that a replica has failed on it tries to avoid.
const REMEMBERED_FAILURES: usize = 5;

/// A replica whose state is the default has no record.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReplicaState {
    pub phase: Phase,
    /// Its allocation was replaced, and the new one has yet to be marked healthy.
    pub awaiting_health: bool,
    /// These lengthen the delay before the next attempt.
    pub consecutive_failures: u32,
    /// When recent attempts were granted.
    pub attempts: Vec<Time>,
    /// Latest first.
    pub failed_on: Vec<NodeId>,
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
    /// Spends an attempt and backs off, or gives up, after an allocation has failed.
    pub fn record_failure(
        &mut self,
        policy: &Reschedule,
        node: NodeId,
        ran_for: Seconds,
        now: Time,
    ) {
        self.failed_on.retain(|&other| other != node);
        self.failed_on.truncate(REMEMBERED_FAILURES - 1);
        self.failed_on.insert(0, node);

        self.attempts.retain(|&then| now - then < policy.interval);
        if let Some(allowed) = policy.attempts {
            if self.attempts.len() >= allowed.into() {
                self.phase = Phase::GaveUp;
                return;
            }
            self.attempts.push(now);
        }
        if ran_for > policy.max_delay {
            self.consecutive_failures = 0;
        }
        self.phase = Phase::BackingOff(now + policy.delay_after(self.consecutive_failures));
        self.consecutive_failures = self.consecutive_failures.saturating_add(1);
    }
}
