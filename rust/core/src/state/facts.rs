//! Everything that is stored. Two clusters with equal facts behave alike.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Allocation, Allocations, Job, JobRecord, Mix, Reason, Status};
use crate::model::{
    AccountId, AllocationId, Catalog, Config, JobId, Name, NodeId, NodeMode, NodeSpec, NodeStatus,
    PoolId, RecordId, Totals, UserSpec,
};
use crate::usage::Track;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Facts {
    pub config: Config,
    pub clock: Clock,
    pub counters: Counters,
    pub catalog: Catalog,
    /// In order of addition.
    pub nodes: Vec<Node>,
    pub pools: Vec<Pool>,
    pub accounts: Vec<Account>,
    /// By user and pool.
    pub users: BTreeMap<(Name, Name), UserSpec>,
    /// The records that collection must leave.
    pub pins: BTreeSet<Key>,
    pub jobs: Vec<Option<Box<JobRecord>>>,
    pub allocations: Allocations,
    #[serde(serialize_with = "in_key_order")]
    pub usage: FxHashMap<AllocationId, Vec<Track>>,
    pub mix: Mix,
    pub fates: Fates,
}

/// So that equal facts give equal bytes.
fn in_key_order<S: serde::Serializer>(
    usage: &FxHashMap<AllocationId, Vec<Track>>,
    out: S,
) -> Result<S::Ok, S::Error> {
    usage.iter().collect::<BTreeMap<_, _>>().serialize(out)
}

impl Facts {
    pub fn job(&self, id: JobId) -> &JobRecord {
        self.jobs[id.index()].as_ref().expect("a job outlives what refers to it")
    }

    pub fn has_job(&self, id: JobId) -> bool {
        self.jobs.get(id.index()).is_some_and(Option::is_some)
    }

    pub(super) fn job_mut(&mut self, id: JobId) -> &mut JobRecord {
        self.jobs[id.index()].as_mut().expect("a job outlives what refers to it")
    }

    pub fn tracks(&self, id: AllocationId) -> &[Track] {
        if self.usage.is_empty() { &[] } else { self.usage.get(&id).map_or(&[], Vec::as_slice) }
    }

    pub fn pool_of(&self, account: AccountId) -> PoolId {
        self.accounts[account.index()].pool
    }
}

/// A record, as callers know it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Key {
    Job(Name),
    Evaluation(RecordId),
    Deployment(RecordId),
    Allocation(AllocationId),
    Node(Name),
}

impl std::fmt::Display for Key {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Job(name) => write!(out, "job {name:?}"),
            Self::Evaluation(id) => write!(out, "evaluation {id}"),
            Self::Deployment(id) => write!(out, "deployment {id}"),
            Self::Allocation(id) => write!(out, "allocation {id}"),
            Self::Node(name) => write!(out, "node {name:?}"),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Clock {
    pub now: f64,
    pub source: ClockSource,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ClockSource {
    #[default]
    Unset,
    Wall,
    Caller,
}

/// The last of each number that was handed out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counters {
    /// Orders submissions: of jobs, and of calls that place rows.
    pub turn: u64,
    pub record: u64,
}

/// How many allocations have ever met each end. These outlast the records that they count.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Fates {
    pub complete: u64,
    pub failed: u64,
    pub lost: u64,
    pub preempted: u64,
}

impl Fates {
    /// Counts a change to an allocation. The reverse change takes the count back.
    pub(super) fn follow(&mut self, old: &Allocation, new: &Allocation) {
        let step = |count: &mut u64, has: fn(&Allocation) -> bool| {
            *count = count.wrapping_add_signed(i64::from(has(new)) - i64::from(has(old)));
        };
        step(&mut self.complete, |a| a.status == Status::Complete);
        step(&mut self.failed, |a| a.status == Status::Failed);
        step(&mut self.lost, |a| a.status == Status::Lost);
        step(&mut self.preempted, |a| a.reason == Reason::Preempted);
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Node {
    /// Its `status` and `mode` are always the defaults; those below count.
    pub spec: Arc<NodeSpec>,
    pub pool: PoolId,
    pub status: NodeStatus,
    /// When the status last changed; `None` if that was before the cluster had a time.
    pub status_since: Option<f64>,
    pub mode: NodeMode,
    /// When a drain stops what has not left by itself.
    pub deadline: Option<f64>,
    /// A removed node keeps its place, so that ids stay in order and old records can name it.
    pub removed: bool,
}

impl Node {
    pub fn takes_work(&self) -> bool {
        self.status == NodeStatus::Ready && self.mode == NodeMode::Eligible && !self.removed
    }

    /// Whether it counts towards its pool's capacity.
    pub fn is_present(&self) -> bool {
        self.status != NodeStatus::Down && !self.removed
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pool {
    pub name: Name,
    /// The logarithm of each resource's price; 0 where it has none yet.
    pub log_prices: Vec<f64>,
    pub priced_at: Option<f64>,
    pub hold: Option<Arc<Hold>>,
}

/// Room that is kept for a job which has been blocked for too long.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    /// The job's turn, and the version that the room was measured for.
    pub turn: u64,
    pub version: u32,
    pub made_at: f64,
    /// When the room will be free, if everything in its way has a known run time.
    pub start: Option<f64>,
    pub amounts: Vec<(NodeId, Totals)>,
}

impl Hold {
    /// Whether a job may take the room: its holder, guaranteed work, or work that ends in time.
    pub fn admits(&self, job: &Job, is_guaranteed: bool, now: f64) -> bool {
        let runtime = job.spec.expected_runtime.zip(self.start);
        let ends_in_time = runtime.is_some_and(|(runs, start)| now + runs.0 <= start);
        is_guaranteed || job.turn == self.turn || ends_in_time
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Account {
    pub user: Name,
    pub pool: PoolId,
    pub blocked: Option<Blocked>,
}

/// A user's first blocked job, and since when it has been that.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blocked {
    /// The job's turn, which no other job will ever have.
    pub turn: u64,
    pub since: f64,
}
