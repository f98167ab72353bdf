//! An allocation: one piece of work on one node.
//!
//! Pickled plans hold the types that derive `Serialize` here, by their field and variant names.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::{
    AllocationId, Ask, EvaluationId, GroupId, GroupRef, JobId, Name, NodeId, OwnerId, ReplicaIndex,
    ReplicaRef, RevisionId, RowRulesId, Shared, SubmitSeq, Time,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Allocation {
    pub id: AllocationId,
    pub node: NodeId,
    pub owner: OwnerId,
    pub ask: Shared<Ask>,
    pub origin: Origin,
    pub status: Status,
    pub reason: AllocationReason,
    pub healthy: bool,
    /// Its job's rules changed, and it breaks the new ones.
    pub misplaced: bool,
    /// Its job is moving to another value of a `same_property`, and it has yet to follow.
    pub relocating: bool,
    /// It took another's place, and is not yet known to be healthy.
    pub health_wait: Option<HealthWait>,
    /// The next round stops it for this reason, whatever its group's floor.
    pub must_stop: Option<AllocationReason>,
    /// When it was placed or, if it had to wait for others to exit, started.
    pub started_at: Time,
    pub changed_at: Time,
    pub details: Option<Box<Details>>,
}

// A cluster may hold millions.
const _: () = assert!(size_of::<Option<Allocation>>() <= 80);

/// Why an allocation awaits health.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HealthWait {
    Update,
    /// After a drain, a loss, an eviction or an exit. It is assumed to be healthy after a while.
    Restart,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Row(RowOrigin),
    Replica(ReplicaOrigin),
}

/// It was placed or adopted directly, with no job behind it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RowOrigin {
    pub submit_seq: SubmitSeq,
    /// `None` if its rules are unknown: it was adopted, or stored in format 1.
    pub rules: Option<RowRulesId>,
}

/// Which replica it runs, and in which revision.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(Rust, packed(2))] // This leaves room for the tag of an `Origin`.
pub struct ReplicaOrigin {
    pub job: JobId,
    pub group: GroupId,
    pub index: ReplicaIndex,
    pub revision: RevisionId,
    pub evaluation: EvaluationId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    Pending,
    Running,
    Stopping,
    Complete,
    Failed,
    Lost,
}

/// Why an allocation was placed or, once it has been told to stop, why that was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AllocationReason {
    Placed,
    Adopted,
    Rescheduled,
    Replacement,
    JobStopped,
    ScaledDown,
    Updated,
    BrokeRules,
    Drained,
    NodeLost,
    GangBroken,
    Preempted,
    Unhealthy,
    Evicted,
    TimedOut,
    StartsElsewhere,
    Moved,
}

/// What few allocations have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Details {
    /// By their index on the node.
    pub devices: Vec<u16>,
    pub ports: Vec<BoundPort>,
    /// Those that must exit before this one starts.
    pub after: Vec<AllocationId>,
    pub external_id: Option<Name>,
    /// It waited long enough to get a reservation, and until then it is not preempted for DRU.
    #[serde(rename = "shielded_until")]
    pub exempt_until: Option<Time>,
    pub eviction: Option<Box<Eviction>>,
    /// The allocation whose move placed it.
    #[serde(default)]
    pub moved_from: Option<AllocationId>,
}

/// Where a new allocation goes, and what it is given there.
#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    pub node: NodeId,
    pub devices: Vec<u16>,
    pub ports: Vec<BoundPort>,
    /// The allocations that must exit first.
    pub after: Vec<AllocationId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BoundPort {
    pub label: Name,
    pub network: Name,
    pub number: u16,
}

/// For whom an allocation was preempted, and on what ground.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Eviction {
    pub job: Name,
    pub user: Name,
    pub ground: Ground,
    pub victim_dru: f64,
    pub claimant_dru: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ground {
    Guarantee,
    Dru,
    Priority,
}

impl AllocationReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Placed => "placed",
            Self::Adopted => "adopted",
            Self::Rescheduled => "rescheduled",
            Self::Replacement => "replacement",
            Self::JobStopped => "job stopped",
            Self::ScaledDown => "scaled down",
            Self::Updated => "updated",
            Self::BrokeRules => "rules changed",
            Self::Drained => "drained",
            Self::NodeLost => "node lost",
            Self::GangBroken => "gang broken",
            Self::Preempted => "preempted",
            Self::Unhealthy => "unhealthy",
            Self::Evicted => "evicted",
            Self::TimedOut => "exceeded max_runtime",
            Self::StartsElsewhere => "starts elsewhere",
            Self::Moved => "moved",
        }
    }
}

impl fmt::Display for Eviction {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            job,
            user,
            ground,
            victim_dru,
            claimant_dru,
        } = self;
        write!(out, "preempted for job {job:?} of user {user:?}, ")?;
        match ground {
            Ground::Guarantee => write!(out, "which is within its guarantee"),
            Ground::Dru => write!(
                out,
                "whose DRU is {claimant_dru:.3} against {victim_dru:.3}"
            ),
            Ground::Priority => write!(out, "which has a higher priority"),
        }
    }
}

impl Status {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Running => "running",
            Self::Stopping => "stopping",
            Self::Complete => "complete",
            Self::Failed => "failed",
            Self::Lost => "lost",
        }
    }

    /// Whether it counts as its owner's work.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Pending | Self::Running)
    }

    /// Whether it has ended, and so takes nothing from its node.
    pub fn is_terminal(self) -> bool {
        matches!(self, Self::Complete | Self::Failed | Self::Lost)
    }
}

static NO_DETAILS: Details = Details {
    devices: Vec::new(),
    ports: Vec::new(),
    after: Vec::new(),
    external_id: None,
    exempt_until: None,
    eviction: None,
    moved_from: None,
};

impl Details {
    pub fn or_empty(details: Option<&Self>) -> &Self {
        details.unwrap_or(&NO_DETAILS)
    }
}

impl Allocation {
    pub fn details(&self) -> &Details {
        Details::or_empty(self.details.as_deref())
    }

    /// Whether it counts towards its group's `min_available`.
    pub fn is_available(&self) -> bool {
        self.status == Status::Running && self.health_wait.is_none() && self.must_stop.is_none()
    }

    pub fn will_be_assumed_healthy(&self) -> bool {
        self.health_wait == Some(HealthWait::Restart) && self.status == Status::Running
    }

    pub fn details_mut(&mut self) -> &mut Details {
        self.details.get_or_insert_default()
    }

    /// `None` for a row.
    pub fn replica(&self) -> Option<ReplicaOrigin> {
        match self.origin {
            Origin::Replica(replica) => Some(replica),
            Origin::Row(_) => None,
        }
    }

    /// `None` for a row.
    pub fn job(&self) -> Option<JobId> {
        self.replica().map(|replica| replica.job)
    }

    /// `None` for a row.
    pub fn group(&self) -> Option<GroupRef> {
        self.replica().map(ReplicaOrigin::group_ref)
    }

    /// `None` for a replica, and for a row whose rules are unknown.
    pub fn row_rules(&self) -> Option<RowRulesId> {
        match self.origin {
            Origin::Row(row) => row.rules,
            Origin::Replica(_) => None,
        }
    }

    /// Whether the two refer to the same node, owner, job and rules.
    pub fn has_references_of(&self, other: &Self) -> bool {
        let references = |it: &Self| (it.node, it.owner, it.job(), it.row_rules());
        references(self) == references(other)
    }
}

impl ReplicaOrigin {
    pub fn group_ref(self) -> GroupRef {
        self.job.group(self.group)
    }

    pub fn replica_ref(self) -> ReplicaRef {
        self.group_ref().replica(self.index)
    }
}
