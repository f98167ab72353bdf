//! Everything that is stored. Two clusters with equal stored state behave alike.

mod allocation;
mod allocation_table;
mod event;
mod job;
mod keyed_rows;
mod moves;
mod node;
mod owner;
mod pool;
mod profile;
mod renumbering;
mod replica;
mod rollout;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;

pub use allocation::{
    Allocation, AllocationReason, Assignment, BoundPort, Details, Eviction, Ground, HealthWait,
    Origin, ReplicaOrigin, RowOrigin, Status,
};
pub use allocation_table::{AllocationTable, PageNumber};
pub use event::{Event, EventDetails, EventKind};
pub use job::{
    CurrentGroup, Deployment, DeploymentStatus, Evaluation, GroupRecord, GroupUpdate, Job,
    JobRecord, Revision,
};
pub use keyed_rows::{KeyedRows, Refusals, RowsRequest};
pub use moves::{
    Claim, DropReason, Immovable, Move, MoveBatch, MoveReservation, MoveStage, MoveTotals, Moves,
};
pub use node::Node;
pub use owner::{Blocked, Grant, Owner, PastUse, QuotaReservation};
pub use pool::{Debts, LostWork, Pool, Reservation};
pub use profile::{WeightedDemand, WorkloadProfile};
pub use renumbering::{Renumbering, Splice};
pub use replica::{Phase, ReplicaState, StoredReplica, SystemReservation};
pub use rollout::{Failure, FailureKind, Promotion, Rollout};

use crate::containers::{ChunkedVec, Log};
use crate::model::{
    ANY, AllocationId, Catalog, Config, DisruptionBudget, EventNumber, JobId, Name, RecordKey,
    RowRules, RowRulesId, Shared, SubmitSeq, Time, UserSpec,
};
use crate::usage::Track;

#[derive(Clone, Debug, Default)]
pub struct Stored {
    pub config: Config,
    pub clock: Clock,
    pub sequences: Sequences,
    pub catalog: Catalog,
    /// In order of addition.
    pub nodes: Vec<Node>,
    pub pools: Vec<Pool>,
    pub owners: Vec<Owner>,
    /// By user and pool.
    pub users: BTreeMap<(Name, Name), UserSpec>,
    /// The records that garbage collection must leave.
    pub pins: BTreeSet<RecordKey>,
    pub jobs: ChunkedVec<Option<JobRecord>>,
    pub allocations: AllocationTable,
    /// Measured use: a track for each resource that has been reported.
    pub usage: FxHashMap<AllocationId, Vec<Track>>,
    pub profile: WorkloadProfile,
    pub terminal_counts: TerminalCounts,
    pub row_rules: BTreeMap<RowRulesId, Shared<RowRules>>,
    pub moves: Moves,
    /// Disruption budgets, by name.
    pub budgets: BTreeMap<Name, DisruptionBudget>,
    pub events: Log<Event>,
    /// The calls to `place` that had a key, oldest first.
    pub keyed_rows: Log<Arc<KeyedRows>>,
    /// How many allocation ids were passed over, since lost commits may have issued them.
    pub skipped_ids: u64,
}

impl Stored {
    pub fn job(&self, id: JobId) -> &JobRecord {
        self.jobs[id.index()]
            .as_ref()
            .expect("a job outlives what refers to it")
    }

    pub fn has_job(&self, id: JobId) -> bool {
        self.jobs.get(id.index()).is_some_and(Option::is_some)
    }

    pub(super) fn job_mut(&mut self, id: JobId) -> &mut JobRecord {
        self.jobs[id.index()]
            .as_mut()
            .expect("a job outlives what refers to it")
    }

    pub fn tracks(&self, id: AllocationId) -> &[Track] {
        if self.usage.is_empty() {
            return &[];
        }
        self.usage.get(&id).map_or(&[], Vec::as_slice)
    }

    /// The account above a user in a pool.
    pub fn parent_of(&self, user: &Name, pool: &Name) -> Option<&Name> {
        let set_in = |pool: Name| {
            self.users
                .get(&(user.clone(), pool))
                .filter(|settings| settings.parent.is_some())
        };
        set_in(pool.clone())
            .or_else(|| set_in(ANY.into()))?
            .parent()
    }

    /// From the user's parent upwards. It never ends if the parents form a cycle.
    pub fn ancestors_of<'a>(
        &'a self,
        user: &Name,
        pool: &'a Name,
    ) -> impl Iterator<Item = &'a Name> + use<'a> {
        std::iter::successors(self.parent_of(user, pool), move |user| {
            self.parent_of(user, pool)
        })
    }

    pub fn reservations(&self) -> impl Iterator<Item = &Reservation> {
        self.pools
            .iter()
            .filter_map(|pool| pool.reservation.as_deref())
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Clock {
    pub now: Time,
    pub source: ClockSource,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClockSource {
    #[default]
    Unset,
    Wall,
    Caller,
}

/// The last number that was handed out of each sequence.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sequences {
    pub submission: SubmitSeq,
    /// Evaluations and deployments share this one.
    pub record: u64,
    pub event: EventNumber,
}

/// How many allocations have ever ended in each way. These outlast the records that they count.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct TerminalCounts {
    pub complete: u64,
    pub failed: u64,
    pub lost: u64,
    pub preempted: u64,
}

impl TerminalCounts {
    pub fn exits(&self) -> u64 {
        self.complete + self.failed + self.lost
    }

    /// Counts a change to an allocation. The reverse change takes the count back.
    pub(super) fn count_change(&mut self, old: &Allocation, new: &Allocation) {
        let update = |count: &mut u64, is_counted: fn(&Allocation) -> bool| {
            let change = i64::from(is_counted(new)) - i64::from(is_counted(old));
            *count = count.saturating_add_signed(change);
        };
        update(&mut self.complete, |allocation| {
            allocation.status == Status::Complete
        });
        update(&mut self.failed, |allocation| {
            allocation.status == Status::Failed
        });
        update(&mut self.lost, |allocation| {
            allocation.status == Status::Lost
        });
        update(&mut self.preempted, |allocation| {
            allocation.reason == AllocationReason::Preempted
        });
    }
}
