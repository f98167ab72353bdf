//! A submitted job, with its evaluations, its deployments and the state of its replicas.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::ReplicaState;
use crate::model::{
    AccountId, Ask, CompiledGroup, DeploymentId, EvaluationId, GroupId, GroupSpec, JobSpec,
    JobVersion, Name, NodeId, Payload, PortSpec, ReplicaIndex, Reschedule, RevisionId, Shared,
    SubmitSeq, Time,
};

#[derive(Clone, Debug, PartialEq)]
pub struct JobRecord {
    pub job: Arc<Job>,
    /// It is a gang that has lost a member, so its other members must now stop.
    pub gang_broken: bool,
    /// Decisions read these and never ended allocations, so garbage collection changes none.
    pub replicas: BTreeMap<(GroupId, ReplicaIndex), ReplicaState>,
    /// Oldest first. Only the last can be open.
    pub evaluations: Vec<Evaluation>,
    /// Oldest first. Only the last can be running.
    pub deployments: Vec<Deployment>,
}

/// One version of a job.
#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    pub spec: JobSpec,
    pub version: JobVersion,
    pub submit_seq: SubmitSeq,
    pub account: AccountId,
    /// When it was last submitted or stopped.
    pub changed_at: Time,
    pub stopped: bool,
    /// By [`GroupId`].
    pub groups: Vec<GroupRecord>,
    /// In the order of `spec.groups`. Not stored: it is compiled again when the state is loaded.
    pub compiled: Box<[CompiledGroup]>,
}

/// One group name across the versions of a job.
#[derive(Clone, Debug, PartialEq)]
pub struct GroupRecord {
    pub name: Name,
    /// `None` once an update has dropped the group.
    pub current: Option<CurrentGroup>,
    /// The current one, and older ones while allocations refer to them.
    pub revisions: Vec<Arc<Revision>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CurrentGroup {
    /// Its position among the spec's groups.
    pub position: usize,
    pub revision: RevisionId,
}

/// The part of a group that cannot change without replacing its allocations.
///
/// Pickled plans hold it by these field names.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Revision {
    pub number: RevisionId,
    pub job: Name,
    pub group: Name,
    pub ask: Shared<Ask>,
    pub ports: Box<[PortSpec]>,
    pub payload: Option<Payload>,
}

/// The scheduler's work on a job, from a change until none of its replicas waits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Evaluation {
    pub id: EvaluationId,
    pub version: JobVersion,
    pub open: bool,
    pub changed_at: Time,
    pub deployment: Option<DeploymentId>,
}

/// The rolling update to one version of a service that has a `max_parallel`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Deployment {
    pub id: DeploymentId,
    pub version: JobVersion,
    pub status: DeploymentStatus,
    pub changed_at: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeploymentStatus {
    Running,
    Successful,
    Cancelled,
}

impl JobRecord {
    pub fn new(job: Arc<Job>) -> Self {
        Self {
            job,
            gang_broken: false,
            replicas: BTreeMap::new(),
            evaluations: Vec::new(),
            deployments: Vec::new(),
        }
    }

    /// The replicas of a group that have a record, in order of index.
    pub fn replicas_of(
        &self,
        group: GroupId,
    ) -> impl Iterator<Item = (ReplicaIndex, &ReplicaState)> {
        let range = (group, ReplicaIndex::MIN)..=(group, ReplicaIndex::MAX);
        self.replicas
            .range(range)
            .map(|(&(_, index), replica)| (index, replica))
    }

    pub fn open_evaluation(&self) -> Option<Evaluation> {
        self.evaluations
            .last()
            .copied()
            .filter(|evaluation| evaluation.open)
    }

    pub fn running_deployment(&self) -> Option<Deployment> {
        self.deployments
            .last()
            .copied()
            .filter(|last| last.status == DeploymentStatus::Running)
    }
}

impl Job {
    /// Includes the groups that an update has dropped.
    pub fn group_ids(&self) -> impl Iterator<Item = GroupId> + use<> {
        GroupId::all(self.groups.len())
    }

    /// The groups of this version.
    pub fn current_groups(&self) -> impl Iterator<Item = GroupId> {
        self.group_ids()
            .filter(|&group| self.group(group).current.is_some())
    }

    /// Among the groups of this version.
    pub fn group_named(&self, name: &str) -> Option<GroupId> {
        self.current_groups()
            .find(|&group| *self.group(group).name == *name)
    }

    pub fn group(&self, group: GroupId) -> &GroupRecord {
        &self.groups[group.index()]
    }

    pub fn current(&self, group: GroupId) -> CurrentGroup {
        self.group(group)
            .current
            .expect("only current groups are placed")
    }

    pub fn group_spec(&self, group: GroupId) -> &GroupSpec {
        &self.spec.groups[self.current(group).position]
    }

    pub fn compiled(&self, group: GroupId) -> &CompiledGroup {
        &self.compiled[self.current(group).position]
    }

    /// The revision that a group should run. `None` if it was dropped or the job is stopped.
    pub fn live_revision(&self, group: GroupId) -> Option<RevisionId> {
        let current = self.group(group).current.filter(|_| !self.stopped)?;
        Some(current.revision)
    }

    pub fn revision(&self, group: GroupId, number: RevisionId) -> &Arc<Revision> {
        self.group(group)
            .revision(number)
            .expect("a revision is kept while it is referred to")
    }

    /// How many replicas should run: in all or, for a system job, on each node.
    pub fn wanted(&self, group: GroupId) -> u32 {
        match self.group(group).current {
            Some(current) if !self.stopped && !self.spec.template => {
                self.spec.groups[current.position].count as u32
            }
            _ => 0,
        }
    }

    pub fn wants(&self, group: GroupId, index: ReplicaIndex) -> bool {
        let wanted = self.wanted(group);
        if self.spec.kind.is_per_node() {
            wanted > 0
        } else {
            index.0 < wanted
        }
    }

    /// The node that a system job's replica belongs to. `None` for other jobs.
    pub fn node_of(&self, index: ReplicaIndex) -> Option<NodeId> {
        self.spec.kind.is_per_node().then_some(NodeId(index.0))
    }

    pub fn reschedule(&self, group: GroupId) -> Reschedule {
        let own = self.group_spec(group).reschedule.as_deref().copied();
        own.unwrap_or_else(|| Reschedule::default_for(self.spec.kind))
    }
}

impl GroupRecord {
    pub fn revision(&self, number: RevisionId) -> Option<&Arc<Revision>> {
        self.revisions
            .iter()
            .find(|revision| revision.number == number)
    }
}

impl Revision {
    /// Whether an allocation of one would do as an allocation of the other.
    pub fn is_like(&self, other: &Self) -> bool {
        self.group == other.group
            && self.ask == other.ask
            && self.ports == other.ports
            && self.payload == other.payload
    }
}
