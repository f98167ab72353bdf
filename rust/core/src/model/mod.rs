//! Ids, amounts, what callers describe, and errors. Plain data, with no knowledge of a cluster.

mod allowance;
mod config;
mod demand;
mod disruption;
mod error;
mod ids;
mod job;
mod labels;
mod node;
mod preferences;
mod progress;
mod recent_groups;
mod resources;
mod row;
mod shared;
mod taint;
mod target;
mod text;
mod time;
mod units;
mod update;
mod warning;

pub(crate) use allowance::Allowance;
pub(crate) use config::{
    ANY, AdmissionPolicy, FairShare, MAX_ACCOUNT_DEPTH, NO_LIMIT, Preemption, Reclaim, Retention,
    Strategy, Unchecked, Volatile,
};
pub use config::{Config, UserSpec};
pub(crate) use demand::{
    CompiledGroup, CountRule, CountRuleKind, Demand, NodeSubset, NodeTest, Scope, Selector,
    SubsetKey,
};
pub use disruption::DisruptionBudget;
pub(crate) use disruption::Portion;
pub(crate) use error::require;
pub use error::{At, Error, InputError, Path, Problem, Result, Step, StorageError};
pub(crate) use ids::{
    AccountId, GroupId, GroupRef, GroupVersion, JobId, JobVersion, MoveId, NodeId, OwnerId, PoolId,
    ReplicaIndex, ReplicaRef, RevisionId, RowRulesId, SubmitSeq, Version, id_type,
};
pub use ids::{
    AllocationId, ClusterId, CommitNumber, DeploymentId, EvaluationId, EventNumber, RecordKey,
    Resource,
};
pub(crate) use job::{
    Backoff, ConstraintSpec, DEFAULT_PRIORITY, GroupSpec, MAX_COUNT, MAX_RULES, Payload, PortSpec,
    Reschedule, check_datacenters, restates,
};
pub use job::{JobSpec, JobType, MAX_GROUPS, most_items};
pub(crate) use labels::{LabelSelector, Labels, check_labels};
pub(crate) use node::{
    ALL_POOLS, DeviceSpec, MAX_DEVICES_PER_NODE, NodeMode, NodeStatus, default_name,
};
pub use node::{MAX_NODES, NodeSpec};
pub(crate) use preferences::{
    AffinitySpec, FormerPeer, MAX_AFFINITY_WEIGHT, MAX_PEERS_SCORED, PeersSpec, SpreadSpec,
};
pub use progress::Progress;
pub use recent_groups::RecentGroups;
pub(crate) use resources::{Ask, DISK, GPU, Load, ResourceKind, ResourceSet, SWAP, Totals};
pub use resources::{CPU, Catalog, MAX_RESOURCES, MEMORY, MEMORY_MAX};
pub(crate) use row::RowRules;
pub use row::RowSpec;
pub(crate) use shared::{Interner, Shared};
pub(crate) use taint::{Taint, TaintEffect, Toleration};
pub(crate) use target::Target;
pub use text::Name;
pub(crate) use text::{NameMap, Text, check_name};
use text::{shared_name, unique_name};
pub(crate) use time::MAX_SECONDS;
pub use time::{Seconds, Time};
pub(crate) use units::MAX_AMOUNT;
pub use units::{MAX_TOTAL, Quantity, Rounding, WHOLE_DEVICE};
pub(crate) use update::{OnDrain, ScaleDown};
pub use warning::Warning;

fn yes() -> bool {
    true
}
