//! The cluster's stored state, the effects that change it, and the aggregates kept over it.
//!
//! [`Stored`] is what a snapshot holds. [`Aggregates`] are derived from it, and kept in step as each
//! [`Effect`] is applied. The layers above read a `State` freely and change it only by effects.

mod aggregates;
mod catalog;
mod effects;
mod events;
mod gangs;
mod health;
mod keys;
mod lifecycle;
mod moves;
mod prefetch;
mod rank;
mod registry;
mod stored;

use std::sync::Arc;

pub use aggregates::{
    Accounts, Aggregates, Availability, Bounds, Column, ColumnId, Counter, CounterId, DomainId,
    Entry, GroupStatus, JobPart, JobStatus, LabelSetId, Leaf, Membership, NodeUsage, PrefixSumTree,
    Properties, ReplicaSets, Selection, Unreviewed, Visit, When, bits_of, share_per_device,
};
pub use catalog::resources_in_use;
pub use effects::{Effect, Frozen, Savepoint};
pub use rank::Rank;
pub use stored::{
    Allocation, AllocationReason, AllocationTable, Assignment, Blocked, BoundPort, Claim, Clock,
    ClockSource, CurrentGroup, Debts, Deployment, DeploymentStatus, Details, DropReason,
    Evaluation, Event, EventDetails, EventKind, Eviction, Failure, FailureKind, Grant, Ground,
    GroupRecord, GroupUpdate, HealthWait, Immovable, Job, JobRecord, KeyedRows, LostWork, Move,
    MoveBatch, MoveReservation, MoveStage, MoveTotals, Moves, Node, Origin, Owner, PageNumber,
    PastUse, Phase, Pool, Promotion, QuotaReservation, Refusals, Renumbering, ReplicaOrigin,
    ReplicaState, Reservation, Revision, Rollout, RowOrigin, RowsRequest, Sequences, Splice,
    Status, Stored, StoredReplica, SystemReservation, TerminalCounts, WeightedDemand,
    WorkloadProfile,
};

use crate::model::{
    AllocationId, CompiledGroup, Demand, GroupRef, GroupVersion, JobId, JobType, Load, Name,
    NodeId, OnDrain, OwnerId, PoolId, Problem, RecordKey, ReplicaRef, ResourceSet, Result,
    SubmitSeq, Time, Totals,
};
use effects::{Journal, Preserved};

/// So many columns of node properties may outlive the rules that used them.
const SPARE_COLUMNS: usize = 32;

pub struct State {
    stored: Stored,
    aggregates: Aggregates,
    journal: Journal,
    effect_count: u64,
    preserved: Option<Box<Preserved>>,
    resources_of_call: ResourceSet,
}

impl State {
    pub fn new(stored: Stored) -> Self {
        let aggregates = Aggregates::build(&stored, None);
        Self::from_parts(stored, aggregates)
    }

    fn from_parts(stored: Stored, aggregates: Aggregates) -> Self {
        Self {
            stored,
            aggregates,
            journal: Journal::default(),
            effect_count: 0,
            preserved: None,
            resources_of_call: ResourceSet::default(),
        }
    }

    /// A copy with no history to undo.
    pub fn fork(&self) -> Self {
        let mut aggregates = self.aggregates.clone();
        aggregates.unreviewed = Unreviewed::all_of(&self.stored);
        Self::from_parts(self.stored.clone(), aggregates)
    }

    pub fn stored(&self) -> &Stored {
        &self.stored
    }

    pub fn aggregates(&self) -> &Aggregates {
        &self.aggregates
    }

    /// How many effects have been applied or undone. While it stays the same, so does the state.
    pub fn effect_count(&self) -> u64 {
        self.effect_count
    }

    pub fn now(&self) -> Time {
        self.stored.clock.now
    }

    /// `None` until some call has given the cluster a time.
    pub fn now_if_set(&self) -> Option<Time> {
        (self.stored.clock.source != ClockSource::Unset).then_some(self.now())
    }

    // Nodes

    pub fn node(&self, id: NodeId) -> &Node {
        &self.stored.nodes[id.index()]
    }

    pub fn usage(&self, id: NodeId) -> &NodeUsage {
        &self.aggregates.nodes[id.index()]
    }

    /// Every node that has not been removed.
    pub fn node_ids(&self) -> impl Iterator<Item = NodeId> {
        NodeId::all(self.stored.nodes.len()).filter(|&id| !self.node(id).removed)
    }

    /// Decisions count only these: whether a down node is still there depends on garbage collection.
    pub fn present_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.node_ids().filter(|&id| self.node(id).is_present())
    }

    pub fn node_id(&self, name: &str) -> Result<NodeId> {
        let id = self.aggregates.node_ids.get(name).copied();
        id.ok_or_else(|| Problem::NotFound(RecordKey::Node(name.into())).into())
    }

    /// The nodes of these names, in order of id. Unknown names are passed over.
    pub fn find_nodes(&self, names: &[Name]) -> Vec<NodeId> {
        let known = names
            .iter()
            .filter_map(|name| self.aggregates.node_ids.get(name));
        let mut ids: Vec<_> = known.copied().collect();
        ids.sort_unstable();
        ids
    }

    // Jobs

    pub fn job(&self, id: JobId) -> &Arc<Job> {
        &self.job_record(id).job
    }

    pub fn job_record(&self, id: JobId) -> &JobRecord {
        self.stored.job(id)
    }

    pub fn job_ids(&self) -> impl Iterator<Item = JobId> {
        JobId::all(self.stored.jobs.len()).filter(|&id| self.stored.has_job(id))
    }

    pub fn job_count(&self) -> usize {
        self.stored.jobs.len() - self.aggregates.vacant_jobs.len()
    }

    pub fn find_job(&self, name: &str) -> Option<JobId> {
        self.aggregates.job_ids.get(&self.stored, name)
    }

    pub fn job_id(&self, name: &str) -> Result<JobId> {
        let id = self.find_job(name);
        id.ok_or_else(|| Problem::NotFound(RecordKey::Job(name.into())).into())
    }

    pub fn job_status(&self, id: JobId) -> &JobStatus {
        &self.aggregates.jobs[id.index()]
    }

    /// The groups of a job's current version.
    pub fn groups(&self, job: JobId) -> impl Iterator<Item = GroupRef> {
        self.job(job)
            .current_groups()
            .map(move |group| job.group(group))
    }

    pub fn group_status(&self, group: GroupRef) -> &GroupStatus {
        &self.job_status(group.job).groups[group.group.index()]
    }

    #[inline]
    pub fn compiled(&self, GroupVersion { group, version }: GroupVersion) -> &CompiledGroup {
        self.job(group.job).at(version).compiled(group.group)
    }

    pub fn demand(&self, group: GroupVersion) -> &Demand {
        &self.compiled(group).demand
    }

    /// The nodes that a group's `prefer` names, in order of id.
    pub fn preferred_nodes(&self, group: GroupRef) -> Vec<NodeId> {
        self.find_nodes(&self.job(group.job).group_spec(group.group).prefer)
    }

    /// `None` for a replica with nothing to remember.
    pub fn replica_state(&self, replica: ReplicaRef) -> Option<&ReplicaState> {
        self.job_record(replica.job)
            .replicas
            .get(&(replica.group, replica.index))
            .map(|stored| &**stored)
    }

    // Allocations

    pub fn allocation(&self, id: AllocationId) -> &Allocation {
        self.stored.allocations.expect(id)
    }

    /// Its record may have been collected.
    pub fn has_exited(&self, id: AllocationId) -> bool {
        let allocation = self.stored.allocations.get(id);
        allocation.is_none_or(|allocation| allocation.status.is_terminal())
    }

    pub fn next_allocation_id(&self) -> AllocationId {
        self.stored.allocations.last_id().next()
    }

    /// The allocations that occupy a node, oldest first.
    pub fn allocations_on(&self, node: NodeId) -> impl Iterator<Item = &Allocation> {
        self.usage(node)
            .allocations
            .iter()
            .map(|&id| self.allocation(id))
    }

    /// Whether a drain stops an allocation only when its disruption budgets allow.
    pub fn drain_honours_budgets(&self, allocation: &Allocation) -> bool {
        allocation.job().is_some_and(|id| {
            let job = self.job(id);
            match job.on_drain(allocation) {
                Some(on_drain) => on_drain == OnDrain::Evict,
                None => job.spec.kind == JobType::Service && !job.spec.gang,
            }
        })
    }

    // Pools and owners

    pub fn pool(&self, id: PoolId) -> &Pool {
        &self.stored.pools[id.index()]
    }

    pub fn pool_ids(&self) -> impl Iterator<Item = PoolId> + use<> {
        PoolId::all(self.stored.pools.len())
    }

    pub fn pool_of(&self, job: JobId) -> PoolId {
        self.owner(self.job(job).owner).pool
    }

    pub fn capacity(&self, pool: PoolId) -> Totals {
        self.aggregates.capacity(&self.stored, pool)
    }

    pub fn reservation(&self, pool: PoolId) -> Option<&Reservation> {
        self.pool(pool).reservation.as_deref()
    }

    /// Its pool's reservation, if that is the job's.
    pub fn reservation_of(&self, job: JobId) -> Option<&Reservation> {
        let reservation = self.reservation(self.pool_of(job));
        reservation.filter(|reservation| reservation.is_for(self.job(job)))
    }

    /// The job, unless it has been stopped or collected.
    pub fn live_job(&self, id: JobId, submit_seq: SubmitSeq) -> Option<&Arc<Job>> {
        let job = &self.stored.jobs.get(id.index())?.as_ref()?.job;
        (job.submit_seq == submit_seq && !job.stopped).then_some(job)
    }

    /// The owners that have a grant in a pool.
    pub fn granted_owners(&self, pool: PoolId) -> impl Iterator<Item = OwnerId> {
        let range = (pool, OwnerId::MIN)..=(pool, OwnerId::MAX);
        self.aggregates.grants.range(range).map(|&(_, owner)| owner)
    }

    pub fn granted_job(&self, grant: &Grant) -> Option<&Arc<Job>> {
        self.live_job(grant.job, grant.submit_seq)
    }

    /// The nodes on which any pool has a reservation.
    pub fn reserved_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.stored.reservations().flat_map(Reservation::nodes)
    }

    pub fn owner(&self, id: OwnerId) -> &Owner {
        &self.stored.owners[id.index()]
    }

    pub fn owner_ids(&self) -> impl Iterator<Item = OwnerId> + use<> {
        OwnerId::all(self.stored.owners.len())
    }

    pub fn owners_in(&self, pool: PoolId) -> impl Iterator<Item = OwnerId> {
        self.owner_ids()
            .filter(move |&id| self.owner(id).pool == pool)
    }

    /// The sum of what an owner's running and pending allocations request.
    pub fn active_total(&self, owner: OwnerId) -> &Totals {
        &self.active_load(owner).amounts
    }

    pub fn active_load(&self, owner: OwnerId) -> &Load {
        &self.aggregates.owners[owner.index()].active
    }

    /// [`Self::ensure_accounts`] must have been called since a tree last changed.
    pub fn accounts(&self) -> &Accounts {
        let accounts = self.aggregates.accounts.as_ref();
        accounts.expect("they are built when the policies are refreshed")
    }

    pub fn edit_owner(&mut self, id: OwnerId, edit: impl FnOnce(&mut Owner)) {
        let mut owner = Box::new(self.owner(id).clone());
        edit(&mut owner);
        if *owner != *self.owner(id) {
            self.apply(Effect::Owner(id, Some(owner)));
        }
    }

    pub fn edit_pool(&mut self, id: PoolId, edit: impl FnOnce(&mut Pool)) {
        let mut pool = Box::new(self.pool(id).clone());
        edit(&mut pool);
        self.apply(Effect::Pool(id, Some(pool)));
    }

    /// Those allocations in their owner's order. Empty until the fair-share index is built.
    pub fn active_work(&self, owner: OwnerId) -> &PrefixSumTree {
        &self.aggregates.owners[owner.index()].work
    }

    // Upkeep of the aggregates

    /// Spares the tables growing by steps, each of which leaves its memory with the allocator.
    pub fn reserve_nodes(&mut self, more: usize) {
        self.stored.nodes.reserve(more);
        self.aggregates.nodes.reserve(more);
        self.aggregates.node_ids.reserve(more);
    }

    pub fn ensure_accounts(&mut self) {
        self.aggregates.ensure_accounts(&self.stored);
    }

    /// Starts to keep each owner's work in order, which nothing does until it is needed.
    pub fn ensure_fair_share_index(&mut self) {
        self.aggregates.ensure_fair_share_index(&self.stored);
    }

    /// No decision needs that order with one owner, no user settings and no preemption.
    pub fn ensure_fair_share_index_if_shared(&mut self) {
        let Stored {
            owners,
            users,
            config,
            ..
        } = &self.stored;
        if owners.len() > 1
            || !users.is_empty()
            || config.preemption.is_some()
            || config.fair_share.usage_half_life.is_some()
        {
            self.ensure_fair_share_index();
        }
    }

    pub fn take_unreviewed(&mut self) -> Unreviewed {
        std::mem::take(&mut self.aggregates.unreviewed)
    }

    /// Leaves out the pages that have no record any more.
    pub fn trim_unreviewed(&mut self) {
        let table = &self.stored.allocations;
        self.aggregates
            .unreviewed
            .pages
            .retain(|&page| table.has_page(page));
    }

    /// Forgets property values that no node has and columns that no job uses, once they are many.
    pub fn drop_stale_properties(&mut self) {
        let Aggregates {
            properties, counts, ..
        } = &self.aggregates;
        if properties.has_mostly_unused_values(self.stored.nodes.len())
            || properties.len() > counts.by_property() + SPARE_COLUMNS
        {
            self.rebuild_aggregates();
        }
    }

    pub fn rebuild_aggregates(&mut self) {
        self.aggregates = Aggregates::build(&self.stored, Some(&self.aggregates));
    }

    /// Names the first aggregate that differs from one built from scratch. For tests.
    pub fn audit(&self) -> Result<(), &'static str> {
        self.aggregates.audit(&self.stored)
    }
}
