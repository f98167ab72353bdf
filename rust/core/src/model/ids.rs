//! A type for each kind of id, so that they cannot be mixed up.

use std::fmt;

use super::Name;

macro_rules! id_type {
    ($(#[$doc:meta])* $name:ident($int:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $int);

        #[allow(dead_code, reason = "not every id indexes a table or bounds a range")]
        impl $name {
            pub const MIN: Self = Self(0);
            pub const MAX: Self = Self(<$int>::MAX);

            pub fn at(index: usize) -> Self {
                Self(index as $int)
            }

            pub fn index(self) -> usize {
                self.0 as usize
            }

            pub fn next(self) -> Self {
                Self(self.0 + 1)
            }

            /// The ids of a table with `len` entries.
            pub fn all(len: usize) -> impl DoubleEndedIterator<Item = Self> + Clone {
                (0..len).map(Self::at)
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
                self.0.fmt(out)
            }
        }
    };
}
pub(crate) use id_type;

id_type! {
    /// A node's position in the order of addition, which breaks ties between scores.
    NodeId(u32)
}
id_type! {
    /// A slot in the table of jobs. Slots are reused, so no decision may depend on their order.
    JobId(u32)
}
id_type! {
    /// A group name within its job. It outlives the group while allocations refer to it.
    GroupId(u16)
}
id_type! {
    /// A replica's index within its group. A system job has one replica on each node, so there the
    /// index is that node's id: see [`ReplicaIndex::on_node`]. A service's replica may have an
    /// [extra](ReplicaIndex::extra) one beside it.
    ReplicaIndex(u32)
}
id_type! {
    /// Counts the submissions that changed a job, from 0.
    JobVersion(u32)
}
id_type! {
    /// One revision of a group: its resources, ports and payload.
    RevisionId(u32)
}
id_type! {
    /// The order of submission: of jobs, and of the calls that place rows. Never reused.
    SubmitSeq(u64)
}
id_type! {
    /// Counts up from 1 and is never reused.
    AllocationId(u64)
}
id_type! {
    /// Counts up from 1, in one sequence with deployments, and is never reused.
    EvaluationId(u64)
}
id_type! {
    /// Counts up from 1, in one sequence with evaluations, and is never reused.
    DeploymentId(u64)
}
id_type! {
    /// One distinct set of rules that rows were placed under.
    RowRulesId(u32)
}
id_type! {
    /// One user in one pool.
    OwnerId(u32)
}
id_type! {
    /// The order in which moves were asked for.
    MoveId(u64)
}
id_type!(PoolId(u32));
id_type! {
    /// A user with children, in one pool. Never stored: it changes whenever the tree does.
    AccountId(u32)
}
id_type! {
    /// A resource's position in the [`Catalog`](super::Catalog).
    Resource(u16)
}
id_type! {
    /// Counts the commits of a stored cluster, across compactions and restarts.
    CommitNumber(u64)
}

id_type! {
    /// Counts up from 1 and is never reused.
    EventNumber(u64)
}

/// Names one history of commits. Whoever creates a state file draws it at random.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClusterId(pub u128);

/// One group of one job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct GroupRef {
    pub job: JobId,
    pub group: GroupId,
}

/// While a job is updated, its replicas may be placed by either of two versions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Version {
    /// The one that was last submitted.
    Current,
    /// The last one that was rolled out whole.
    Stable,
}

/// A group's ask and rules in one version of its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct GroupVersion {
    pub group: GroupRef,
    pub version: Version,
}

/// One replica of one group. The manual calls a replica a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReplicaRef {
    pub job: JobId,
    pub group: GroupId,
    pub index: ReplicaIndex,
}

impl JobId {
    pub fn group(self, group: GroupId) -> GroupRef {
        GroupRef { job: self, group }
    }
}

impl GroupRef {
    pub fn at(self, version: Version) -> GroupVersion {
        GroupVersion {
            group: self,
            version,
        }
    }

    pub fn current(self) -> GroupVersion {
        self.at(Version::Current)
    }

    pub fn replica(self, index: ReplicaIndex) -> ReplicaRef {
        ReplicaRef {
            job: self.job,
            group: self.group,
            index,
        }
    }
}

impl ReplicaRef {
    pub fn group_ref(self) -> GroupRef {
        self.job.group(self.group)
    }
}

impl ReplicaIndex {
    /// No group is large enough to need this bit for its count.
    const EXTRA: u32 = 1 << 31;

    /// The canary or surge replica that runs beside this one until it takes its place. It has a
    /// state of its own, and sorts after all that are not extra. Callers see the same index for both.
    pub fn extra(self) -> Self {
        Self(self.0 | Self::EXTRA)
    }

    pub fn is_extra(self) -> bool {
        self.0 & Self::EXTRA != 0
    }

    /// The inverse of [`Self::extra`]. Any other index stays as it is.
    pub fn base(self) -> Self {
        Self(self.0 & !Self::EXTRA)
    }

    /// The index of a system job's replica on `node`. The inverse is `Job::node_of`.
    pub fn on_node(node: NodeId) -> Self {
        Self(node.0)
    }
}

/// A record, by the id that callers know it by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RecordKey {
    Job(Name),
    Evaluation(EvaluationId),
    Deployment(DeploymentId),
    Allocation(AllocationId),
    Node(Name),
}

impl fmt::Display for RecordKey {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Job(name) => write!(out, "job {name:?}"),
            Self::Evaluation(id) => write!(out, "evaluation {id}"),
            Self::Deployment(id) => write!(out, "deployment {id}"),
            Self::Allocation(id) => write!(out, "allocation {id}"),
            Self::Node(name) => write!(out, "node {name:?}"),
        }
    }
}
