//! What waits, indexed so that a round need not look at most of it. All of it is derived.
//!
//! An entry is one group's waiting replicas, or a whole gang's. Entries that are alike share a
//! [`Shape`], and when one is blocked so are the rest. A round therefore sees only each user's first
//! entry of each shape: its heads.

mod attention;
mod blocked;
mod deadline;
mod first_heads;
mod need;
mod order;
mod order_bounds;
mod owner_queue;
mod pace;
mod quota;
mod requeue;
mod shape;
mod shortlist;
mod watched;

use std::collections::BTreeSet;
use std::ops::Bound;

use rustc_hash::FxHashMap;

pub use blocked::{Blockage, BlockedShapes};
pub use deadline::health_deadline;
pub use first_heads::FirstHeads;
pub use need::{
    hardest_first, has_replicas_to_reconcile, has_waiting, has_yet_to_run, is_rolled_out,
    members_of, needs_attention, placeable, required, unfilled_nodes, waiting, waiting_on_nodes,
};
pub use order::QueueOrder;
pub use pace::{Cause, Missing, Pace};
pub use quota::quota_reserved_against;
pub use shape::{ShapeId, Shapes};
pub use shortlist::{PoolOrder, Shortlist};
pub use watched::fits_for_some_claimant;

use crate::containers::{Cursor, Feed};
use crate::fair::{OwnerPolicies, WaitingWork};
use crate::model::{GroupId, GroupRef, GroupVersion, JobId, OwnerId, PoolId, Totals};
use crate::state::{PrefixSumTree, Rank, State};
use attention::Attention;
use owner_queue::{HeadRef, OwnerQueue};
use requeue::QueuedGroup;
use shape::Head;
use shortlist::PoolBounds;

#[derive(Default)]
pub struct Queue {
    pub shapes: Shapes,
    /// By owner.
    owners: Vec<OwnerQueue>,
    /// The owners that have a head.
    contenders: BTreeSet<(PoolId, OwnerId)>,
    /// Those that have waiting replicas.
    groups: FxHashMap<GroupRef, QueuedGroup>,
    /// How many group ids each job had when it was queued, where that is more than one.
    group_counts: FxHashMap<JobId, usize>,
    pub attention: Attention,
    /// Waiting replicas, leaving out those of system jobs.
    pub waiting: u64,
    /// Owners whose waiting work changed.
    changed_owners: Feed<OwnerId>,
    /// By owner. It is all `None` but while [`Self::first_heads`] runs.
    first_open: Vec<Option<(Rank, ShapeId, u32)>>,
    pool_bounds: FxHashMap<PoolId, PoolBounds>,
    jobs_cursor: Cursor,
    nodes_cursor: Cursor,
    settings_epoch: u64,
}

/// An entry of the queue. It is a head if it is its owner's first placeable one of its shape.
#[derive(Clone, Copy, Debug)]
pub struct QueuedWork {
    pub rank: Rank,
    pub job: JobId,
    pub owner: OwnerId,
    pub shape: ShapeId,
}

impl QueuedWork {
    /// For a gang, the first group that waits.
    pub fn group(self) -> GroupRef {
        self.job.group(self.rank.group)
    }
}

impl Queue {
    /// The owners that have something to place in a pool.
    pub fn contenders(&self, pool: PoolId) -> impl Iterator<Item = OwnerId> {
        let range = (pool, OwnerId::MIN)..=(pool, OwnerId::MAX);
        self.contenders.range(range).map(|&(_, owner)| owner)
    }

    /// An owner's heads in order, from the first or from just behind `after`.
    pub fn heads(&self, owner: OwnerId, after: Option<Rank>) -> impl Iterator<Item = QueuedWork> {
        self.heads_from(owner, after.map_or(Bound::Unbounded, Bound::Excluded))
    }

    pub fn heads_from(
        &self,
        owner: OwnerId,
        from: Bound<Rank>,
    ) -> impl Iterator<Item = QueuedWork> {
        let heads = self.owners[owner.index()]
            .heads
            .range((from, Bound::Unbounded));
        heads.map(move |(&rank, &HeadRef { job, shape, .. })| QueuedWork {
            rank,
            job,
            owner,
            shape,
        })
    }

    /// Each owner's head of a shape, in no particular order.
    pub fn heads_of(&self, shape: ShapeId) -> impl Iterator<Item = QueuedWork> {
        let heads = self.shapes[shape].heads.iter();
        heads.map(
            move |&Head {
                      owner, job, rank, ..
                  }| QueuedWork {
                rank,
                job,
                owner,
                shape,
            },
        )
    }

    /// The shape of a job's entry at `rank`, if it can still be placed.
    pub fn shape_at(&self, job: JobId, rank: Rank) -> Option<ShapeId> {
        let work = self.groups.get(&job.group(rank.group))?.placeable(job)?;
        (work.rank == rank).then_some(work.shape)
    }

    /// Every entry of an owner in no particular order, and whether a round would try it.
    pub fn entries(&self, owner: OwnerId) -> impl Iterator<Item = (QueuedWork, bool)> {
        let entries = self.owners[owner.index()].entries.iter();
        entries.map(move |(key, &job)| {
            (
                QueuedWork {
                    rank: key.rank,
                    job,
                    owner,
                    shape: key.shape,
                },
                key.is_placeable,
            )
        })
    }

    /// A job's entries that a round would try.
    pub fn placeable_entries(&self, job: JobId) -> impl Iterator<Item = QueuedWork> {
        let groups = GroupId::all(self.group_counts.get(&job).copied().unwrap_or(1));
        groups.filter_map(move |group| self.groups.get(&job.group(group))?.placeable(job))
    }

    /// Whether an entry's next replica, or its whole gang, would pass a limit on its owner.
    pub fn is_over_quota(&self, state: &State, policies: &OwnerPolicies, work: QueuedWork) -> bool {
        let request = &self.shapes[work.shape].request;
        !policies[work.owner].allows(state, work.owner, |capped| capped.in_load(request))
    }

    /// The sum of an owner's work, running and waiting, that ranks before `rank`.
    ///
    /// What runs is left out while there is no fair-share index, since it then decides nothing.
    pub fn sum_before(&self, state: &State, owner: OwnerId, rank: Rank) -> Totals {
        let mut sum = Totals::default();
        state.active_work(owner).add_before(rank, &mut sum);
        self.owners[owner.index()].work.add_before(rank, &mut sum);
        sum
    }

    /// The cumulative request of the next replica that a group has waiting, or of its whole gang.
    pub fn cumulative_request(&self, state: &State, version: GroupVersion) -> Totals {
        let group = version.group;
        let job = state.job(group.job);
        let rank = Rank::of_waiting(job, group.group);
        if state.starts_whole(group.job) {
            if !job.spec.is_elastic() {
                return self.sum_before(state, job.owner, rank.end_of_job());
            }
            let mut sum = self.sum_before(state, job.owner, rank.start_of_job());
            state.add_running_minimum(group.job, |_| true, &mut sum);
            for (group, count) in members_of(state, group) {
                sum.add_ask(&state.demand(group.current()).ask, count.into());
            }
            return sum;
        }
        let mut sum = self.sum_before(state, job.owner, rank);
        // Replicas that have yet to exit, or that back off, keep their place ahead of it.
        let ahead = state.group_status(group).counts.deferred;
        sum.add_ask(&state.demand(version).ask, i64::from(ahead) + 1);
        if job.spec.gang {
            state.add_running_minimum(group.job, |other| other > group.group, &mut sum);
        }
        sum
    }
}

impl WaitingWork for Queue {
    fn work_of(&self, owner: OwnerId) -> [&PrefixSumTree; 2] {
        let queue = &self.owners[owner.index()];
        [&queue.work, &queue.at_limits]
    }

    fn changed_owners(&self) -> &Feed<OwnerId> {
        &self.changed_owners
    }
}
