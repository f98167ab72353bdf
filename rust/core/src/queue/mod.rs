//! What waits, indexed so that a round need not look at most of it. All of it is derived.
//!
//! An entry is one group's waiting replicas, or a whole gang's. Entries that are alike share a
//! [`Shape`], and when one is blocked so are the rest. A round therefore sees only each user's first
//! entry of each shape: its heads.

mod deadline;
mod need;
mod order;
mod pace;
mod quota;
mod shape;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, RangeInclusive};
use std::sync::Arc;

use smallvec::SmallVec;

pub use deadline::health_deadline;
pub use need::{
    hardest_first, has_replicas_to_reconcile, has_waiting, has_yet_to_run, is_rolled_out,
    members_of, needs_attention, placeable, required, unfilled_nodes, waiting, waiting_on_nodes,
};
pub use order::QueueOrder;
pub use pace::{Cause, Missing, Pace};
pub use quota::quota_reserved_against;
pub use shape::{ShapeId, Shapes};

use crate::containers::{Cursor, Feed};
use crate::fair::{Limit, OwnerPolicies, WaitingWork};
use crate::model::{GroupId, GroupRef, GroupVersion, JobId, OwnerId, PoolId, Time, Totals};
use crate::rules::EligibilityCache;
use crate::state::{Entry, PrefixSumTree, Rank, State};

#[derive(Default)]
pub struct Queue {
    pub shapes: Shapes,
    /// By owner.
    owners: Vec<OwnerQueue>,
    /// The owners that have a head.
    contenders: BTreeSet<(PoolId, OwnerId)>,
    /// By job.
    jobs: Vec<Option<QueuedJob>>,
    /// Jobs that a round must look at, besides placing their waiting replicas.
    pub attention: BTreeMap<Rank, JobId>,
    /// Waiting replicas, leaving out those of system jobs.
    pub waiting: u64,
    /// Owners whose waiting work changed.
    changed_owners: Feed<OwnerId>,
    jobs_cursor: Cursor,
    nodes_cursor: Cursor,
    settings_epoch: u64,
}

/// One user's waiting work in one pool.
#[derive(Default)]
struct OwnerQueue {
    /// What counts towards DRU: all but work that is over the quota by itself, or could never fit.
    work: PrefixSumTree,
    /// What only its own count limits rule out. It counts as demand, or that would change with a start.
    at_limits: PrefixSumTree,
    entries: BTreeMap<EntryKey, JobId>,
    heads: BTreeMap<Rank, (ShapeId, JobId)>,
    /// Those that the entries were queued under.
    limits: Vec<Arc<Limit>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct EntryKey {
    shape: ShapeId,
    /// Whether a round would try it.
    is_placeable: bool,
    rank: Rank,
}

/// An entry of the queue. It is a head if it is its owner's first placeable one of its shape.
#[derive(Clone, Copy, Debug)]
pub struct QueuedWork {
    pub rank: Rank,
    pub job: JobId,
    pub shape: ShapeId,
}

impl QueuedWork {
    /// For a gang, the first group that waits.
    pub fn group(self) -> GroupRef {
        self.job.group(self.rank.group)
    }
}

/// What was added to the queue for a job, so that it can be taken out again.
struct QueuedJob {
    contender: (PoolId, OwnerId),
    /// In order of rank.
    entries: SmallVec<[EntryKey; 1]>,
    in_work: SmallVec<[Rank; 1]>,
    in_at_limits: Vec<Rank>,
    attention: Option<Rank>,
    waiting: u64,
}

impl QueuedJob {
    fn is_demand(&self) -> bool {
        !(self.in_work.is_empty() && self.in_at_limits.is_empty())
    }
}

impl Queue {
    /// Requeues the jobs that have changed, and those that another change may have unblocked.
    pub fn sync(
        &mut self,
        state: &State,
        eligibility: &mut EligibilityCache,
        policies: &OwnerPolicies,
    ) {
        let aggregates = state.aggregates();
        let mut stale = match aggregates.changed_jobs.follow(&mut self.jobs_cursor) {
            Some(changed) => changed.to_vec(),
            None => {
                *self = Self {
                    jobs_cursor: self.jobs_cursor,
                    changed_owners: self.changed_owners.successor(),
                    ..Self::default()
                };
                state.job_ids().collect()
            }
        };
        stale.dedup();
        for &job in &stale {
            self.remove(job);
        }
        let removed = stale.len();
        if aggregates.updated_nodes.follow(&mut self.nodes_cursor) != Some(&[]) {
            for shape in self.shapes.recheck(state, eligibility) {
                for owner in &self.owners {
                    stale.extend(
                        owner
                            .entries
                            .range(EntryKey::all_of(shape))
                            .map(|(_, &job)| job),
                    );
                }
            }
        }
        self.update_quotas(state, policies, &mut stale);
        for &job in &stale[removed..] {
            self.remove(job);
        }
        stale.sort_unstable();
        stale.dedup();
        for job in stale.into_iter().filter(|&job| state.stored().has_job(job)) {
            self.insert(state, eligibility, policies, job);
        }
    }

    /// Adds the jobs of each owner whose limits have changed to `stale`.
    fn update_quotas(&mut self, state: &State, policies: &OwnerPolicies, stale: &mut Vec<JobId>) {
        let epoch = state.aggregates().settings_epoch;
        let up_to_date = if self.settings_epoch == epoch {
            self.owners.len()
        } else {
            0
        };
        self.settings_epoch = epoch;
        self.owners
            .resize_with(state.stored().owners.len(), OwnerQueue::default);
        for (index, owner) in self.owners.iter_mut().enumerate().skip(up_to_date) {
            let limits = &policies[OwnerId::at(index)].limits;
            if owner.limits != *limits {
                owner.limits.clone_from(limits);
                stale.extend(owner.entries.values());
            }
        }
    }

    /// The owners that have something to place in a pool.
    pub fn contenders(&self, pool: PoolId) -> impl Iterator<Item = OwnerId> {
        let range = (pool, OwnerId::MIN)..=(pool, OwnerId::MAX);
        self.contenders.range(range).map(|&(_, owner)| owner)
    }

    /// An owner's heads in order, from the first or from just behind `after`.
    pub fn heads(&self, owner: OwnerId, after: Option<Rank>) -> impl Iterator<Item = QueuedWork> {
        let from = after.map_or(Bound::Unbounded, Bound::Excluded);
        let heads = self.owners[owner.index()]
            .heads
            .range((from, Bound::Unbounded));
        heads.map(|(&rank, &(shape, job))| QueuedWork { rank, job, shape })
    }

    /// The shape of a job's entry at `rank`, if it can still be placed.
    pub fn shape_at(&self, job: JobId, rank: Rank) -> Option<ShapeId> {
        let entries = &self.jobs[job.index()].as_ref()?.entries;
        let entry = entries[entries
            .binary_search_by_key(&rank, |entry| entry.rank)
            .ok()?];
        entry.is_placeable.then_some(entry.shape)
    }

    /// Every entry of an owner in no particular order, and whether a round would try it.
    pub fn entries(&self, owner: OwnerId) -> impl Iterator<Item = (QueuedWork, bool)> {
        let entries = self.owners[owner.index()].entries.iter();
        entries.map(|(key, &job)| {
            (
                QueuedWork {
                    rank: key.rank,
                    job,
                    shape: key.shape,
                },
                key.is_placeable,
            )
        })
    }

    /// A job's entries that a round would try.
    pub fn placeable_entries(&self, job: JobId) -> impl Iterator<Item = QueuedWork> {
        let queued = self.jobs.get(job.index()).into_iter().flatten();
        let entries = queued
            .flat_map(|queued| &queued.entries)
            .filter(|entry| entry.is_placeable);
        entries.map(move |entry| QueuedWork {
            rank: entry.rank,
            job,
            shape: entry.shape,
        })
    }

    /// Whether an entry's next replica, or its whole gang, would pass a limit on its owner.
    pub fn is_over_quota(&self, state: &State, policies: &OwnerPolicies, work: QueuedWork) -> bool {
        let owner = state.job(work.job).owner;
        let request = &self.shapes[work.shape].request;
        !policies[owner].allows(state, owner, |capped| capped.in_load(request))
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

    fn remove(&mut self, job: JobId) {
        let Some(queued) = self.jobs.get_mut(job.index()).and_then(Option::take) else {
            return;
        };
        if let Some(rank) = queued.attention {
            self.attention.remove(&rank);
        }
        self.waiting -= queued.waiting;
        let (_, owner) = queued.contender;
        if queued.is_demand() {
            self.changed_owners.push(owner, self.owners.len());
        }
        let owner = &mut self.owners[owner.index()];
        for rank in queued.in_work {
            owner.work.remove(rank);
        }
        for rank in queued.in_at_limits {
            owner.at_limits.remove(rank);
        }
        for entry in queued.entries {
            owner.remove(entry, &mut self.shapes);
            self.shapes.release(entry.shape);
        }
        if owner.heads.is_empty() {
            self.contenders.remove(&queued.contender);
        }
    }

    fn insert(
        &mut self,
        state: &State,
        eligibility: &mut EligibilityCache,
        policies: &OwnerPolicies,
        id: JobId,
    ) {
        let job = state.job(id);
        let mut queued = QueuedJob {
            contender: (state.pool_of(id), job.owner),
            entries: SmallVec::new(),
            in_work: SmallVec::new(),
            in_at_limits: Vec::new(),
            attention: needs_attention(state, id).then(|| Rank::of_waiting(job, GroupId::MIN)),
            waiting: 0,
        };
        let owner = &mut self.owners[job.owner.index()];
        let waiting_groups: SmallVec<[_; 4]> = state
            .groups(id)
            .filter(|&group| waiting(state, group) > 0)
            .collect();
        let groups_per_entry = if state.starts_whole(id) {
            waiting_groups.len().max(1)
        } else {
            1
        };
        for groups in waiting_groups.chunks(groups_per_entry) {
            queued.waiting += groups
                .iter()
                .map(|&group| u64::from(waiting(state, group)))
                .sum::<u64>();
            let members = members_of(state, groups[0]);
            let Some(&(first, _)) = members.first() else {
                continue;
            };
            let shape_id = self.shapes.acquire(state, eligibility, &members);
            let shape = &self.shapes[shape_id];
            let could_allow = policies[job.owner].could_allow(&shape.request);
            let could_run = shape.could_fit && could_allow;
            for &group in groups
                .iter()
                .filter(|_| shape.is_at_its_limit && could_allow)
            {
                let entry = work_entry(state, group);
                queued.in_at_limits.push(entry.rank);
                owner.at_limits.insert(entry);
            }
            for &group in groups.iter().filter(|_| could_run) {
                let entry = work_entry(state, group);
                queued.in_work.push(entry.rank);
                owner.work.insert(entry);
            }
            let entry = EntryKey {
                shape: shape_id,
                is_placeable: could_run
                    && members
                        .iter()
                        .all(|&(group, _)| placeable(state, group) > 0),
                rank: Rank::of_waiting(job, first.group),
            };
            if owner.insert(entry, id, &mut self.shapes) {
                self.contenders.insert(queued.contender);
            }
            queued.entries.push(entry);
        }
        if let Some(rank) = queued.attention {
            self.attention.insert(rank, id);
        }
        if queued.is_demand() {
            self.changed_owners.push(job.owner, self.owners.len());
        }
        self.waiting += queued.waiting;
        if self.jobs.len() <= id.index() {
            self.jobs.resize_with(id.index() + 1, || None);
        }
        self.jobs[id.index()] = Some(queued);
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

fn work_entry(state: &State, group: GroupRef) -> Entry {
    let job = state.job(group.job);
    Entry {
        rank: Rank::of_waiting(job, group.group),
        ask: state.demand(state.queued(group)).ask.clone(),
        replicas: waiting(state, group),
        node: None,
        started_at: Time::NEVER,
        in_gang: job.spec.gang,
    }
}

impl EntryKey {
    fn all_of(shape: ShapeId) -> RangeInclusive<Self> {
        Self {
            shape,
            is_placeable: false,
            rank: Rank::FIRST,
        }..=Self {
            shape,
            is_placeable: true,
            rank: Rank::LAST,
        }
    }

    fn placeable_of(shape: ShapeId) -> RangeInclusive<Self> {
        Self {
            shape,
            is_placeable: true,
            rank: Rank::FIRST,
        }..=Self {
            shape,
            is_placeable: true,
            rank: Rank::LAST,
        }
    }
}

impl OwnerQueue {
    /// Returns whether the entry became a head.
    fn insert(&mut self, entry: EntryKey, job: JobId, shapes: &mut Shapes) -> bool {
        let old_head = self.first_of(entry.shape).map(|(rank, _)| rank);
        self.entries.insert(entry, job);
        if !entry.is_placeable || old_head.is_some_and(|rank| rank <= entry.rank) {
            return false;
        }
        if let Some(rank) = old_head {
            self.heads.remove(&rank);
        } else {
            shapes.add_head(entry.shape);
        }
        self.heads.insert(entry.rank, (entry.shape, job));
        true
    }

    fn remove(&mut self, entry: EntryKey, shapes: &mut Shapes) {
        self.entries.remove(&entry);
        if self.heads.remove(&entry.rank).is_none() {
            return;
        }
        if let Some((rank, job)) = self.first_of(entry.shape) {
            self.heads.insert(rank, (entry.shape, job));
        } else {
            shapes.remove_head(entry.shape);
        }
    }

    fn first_of(&self, shape: ShapeId) -> Option<(Rank, JobId)> {
        let (key, &job) = self.entries.range(EntryKey::placeable_of(shape)).next()?;
        Some((key.rank, job))
    }
}
