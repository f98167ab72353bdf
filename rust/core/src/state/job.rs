//! A submitted job, and what has become of its copies.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Rank;
use crate::model::{
    AccountId, AllocationId, Ask, Demand, GroupSpec, JobSpec, LaneId, Name, NodeId, Payload,
    PortSpec, RecordId, Reschedule, Shared, Target,
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobRecord {
    pub job: Arc<Job>,
    /// A gang that has lost a member, and whose other members must now stop.
    pub broken: bool,
    /// Decisions read these and never ended allocations, so collecting those changes nothing.
    pub seats: BTreeMap<(LaneId, u32), Seat>,
    /// Oldest first. Only the last can be open.
    pub evaluations: Vec<Evaluation>,
    /// Oldest first. Only the last can be running.
    pub deployments: Vec<Deployment>,
}

/// One version of a job, in the form that the engine works from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Job {
    pub spec: JobSpec,
    pub version: u32,
    pub turn: u64,
    pub account: AccountId,
    /// When it was last submitted or stopped.
    pub changed_at: f64,
    pub stopped: bool,
    pub lanes: Vec<Lane>,
    /// What its copies are counted by, for its limits and spreads.
    pub counters: Vec<Counter>,
}

/// All that has gone by one group name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lane {
    pub name: Name,
    /// `None` once an update has dropped the group.
    pub group: Option<Group>,
    /// The current one, and older ones while records refer to them.
    pub revisions: Vec<Arc<Revision>>,
}

/// What cannot change under a running copy.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub number: u32,
    pub job: Name,
    pub group: Name,
    pub ask: Shared<Ask>,
    pub ports: Box<[PortSpec]>,
    pub payload: Option<Payload>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Group {
    /// Its place among the spec's groups.
    pub position: usize,
    pub revision: u32,
    pub demand: Demand,
    pub rules: Box<[CountRule]>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Counter {
    /// `None` counts the copies of all groups.
    pub lane: Option<LaneId>,
    /// `None` counts by node.
    pub property: Option<Target>,
    /// Leaves out copies that break the rules and are about to move.
    pub skips_misplaced: bool,
}

/// A rule that depends on where the job's other copies are.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CountRule {
    pub counter: usize,
    pub kind: CountRuleKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CountRuleKind {
    AtMost(u32),
    Same,
    /// `targets` are wanted numbers of copies by value; none means an even spread.
    Spread {
        weight: i32,
        targets: Vec<(Name, f64)>,
    },
    /// A service's copies would rather not share a node.
    Apart,
}

impl Revision {
    /// Whether a copy of one would do as a copy of the other.
    pub fn is_like(&self, other: &Self) -> bool {
        (&self.group, &self.ask, &self.ports, &self.payload)
            == (&other.group, &other.ask, &other.ports, &other.payload)
    }
}

impl CountRule {
    pub fn is_limit(&self) -> bool {
        matches!(self.kind, CountRuleKind::AtMost(_) | CountRuleKind::Same)
    }
}

/// The history of one index of a group. A seat with nothing to remember has no record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    pub phase: Phase,
    /// Its copy was replaced, and the new one has yet to be marked healthy.
    pub gated: bool,
    /// Failures in a row, which lengthen the delay.
    pub streak: u32,
    /// When recent attempts were granted.
    pub attempts: Vec<f64>,
    pub failed_on: Vec<NodeId>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Open,
    /// Its copy failed, and the next may be placed at this time.
    BackingOff(f64),
    /// Its copy was evicted, and the next may be placed once that has exited.
    Exiting(AllocationId),
    Done,
    GaveUp,
}

/// The scheduler's attention to a job, from a change until nothing of the job waits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Evaluation {
    pub id: RecordId,
    pub version: u32,
    pub open: bool,
    pub changed_at: f64,
    pub deployment: Option<RecordId>,
}

/// The rollout of one version of a service that has a `max_parallel`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Deployment {
    pub id: RecordId,
    pub version: u32,
    pub status: DeploymentStatus,
    pub changed_at: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DeploymentStatus {
    Running,
    Successful,
    Cancelled,
}

impl JobRecord {
    pub fn seat(&self, lane: LaneId, seat: u32) -> Seat {
        self.seats.get(&(lane, seat)).cloned().unwrap_or_default()
    }

    pub fn open_evaluation(&self) -> Option<Evaluation> {
        self.evaluations.last().copied().filter(|evaluation| evaluation.open)
    }

    pub fn running_deployment(&self) -> Option<Deployment> {
        self.deployments.last().copied().filter(|last| last.status == DeploymentStatus::Running)
    }
}

impl Job {
    pub fn lane_ids(&self) -> impl Iterator<Item = LaneId> + use<> {
        (0..self.lanes.len()).map(LaneId::at)
    }

    pub fn lane_named(&self, name: &str) -> Option<LaneId> {
        self.lanes.iter().position(|lane| *lane.name == *name).map(LaneId::at)
    }

    /// The groups of this version.
    pub fn groups(&self) -> impl Iterator<Item = (LaneId, &Group)> {
        self.lane_ids().zip(&self.lanes).filter_map(|(id, lane)| Some((id, lane.group.as_ref()?)))
    }

    pub fn group(&self, lane: LaneId) -> &Group {
        self.lanes[lane.index()].group.as_ref().expect("only current groups are placed")
    }

    pub fn group_spec(&self, lane: LaneId) -> &GroupSpec {
        &self.spec.groups[self.group(lane).position]
    }

    pub fn revision(&self, lane: LaneId, number: u32) -> &Arc<Revision> {
        let mut revisions = self.lanes[lane.index()].revisions.iter();
        revisions.find(|revision| revision.number == number).expect("kept while referred to")
    }

    /// How many copies should run: in all or, for a system job, on each node.
    pub fn wanted(&self, lane: LaneId) -> u32 {
        let is_live =
            !self.stopped && !self.spec.template && self.lanes[lane.index()].group.is_some();
        if is_live { self.group_spec(lane).count as u32 } else { 0 }
    }

    pub fn wants_seat(&self, lane: LaneId, seat: u32) -> bool {
        self.wanted(lane) > if self.spec.kind.is_per_node() { 0 } else { seat }
    }

    pub fn reschedule(&self, lane: LaneId) -> Reschedule {
        let own = self.group_spec(lane).reschedule.as_deref().copied();
        own.unwrap_or_else(|| Reschedule::default_for(self.spec.kind))
    }

    /// Where a group's waiting copies stand in their owner's order: behind its running ones.
    pub fn waiting_rank(&self, lane: LaneId) -> Rank {
        Rank::new(self.spec.priority, self.turn, lane, AllocationId(u64::MAX))
    }
}
