//! Sums and look-ups over the stored state. One function counts each kind of record in and out.

mod accounts;
mod allocations;
mod audit;
mod change;
mod counts;
mod drains;
mod group_status;
mod job_ids;
mod labels;
mod large_asks;
mod moves;
mod node_usage;
mod peers;
mod prefix_sum_tree;
mod properties;
mod unreviewed;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

pub use accounts::{Accounts, ParentLinks};
pub(super) use change::Change;
pub use counts::{Counter, CounterId, Counts};
use drains::Drains;
pub use group_status::{GroupStatus, JobStatus, ReplicaSets};
use job_ids::JobIds;
pub use labels::{Availability, LabelIndex, LabelSetId, Selection};
use large_asks::LargeAsks;
use moves::{MoveIndex, NodeMoves};
pub use node_usage::{NodeUsage, When, share_per_device};
pub use peers::Membership;
pub use prefix_sum_tree::{Bounds, Entry, Leaf, PrefixSumTree, Visit};
pub use properties::{Column, ColumnId, DomainId, Properties, bits_of};
pub use unreviewed::Unreviewed;

use super::{Rank, ReplicaState, Stored};
use crate::containers::{ChunkedVec, Feed};
use crate::model::{
    ALL_POOLS, AdmissionPolicy, AllocationId, GroupId, JobId, Load, Name, NodeId, NodeMode,
    OwnerId, PoolId, ReplicaRef, RowRules, RowRulesId, Shared, Time, Totals,
};
use Change::{Add, Remove};

#[derive(Clone, Default)]
pub struct Aggregates {
    pub nodes: Vec<NodeUsage>,
    pub jobs: ChunkedVec<JobStatus>,
    pub owners: Vec<OwnerUsage>,
    pub pools: Vec<PoolUsage>,
    /// `None` from when a tree changes until it is next needed.
    pub(super) accounts: Option<Accounts>,
    pub parent_links: ParentLinks,
    /// The node properties that replicas are counted by.
    pub properties: Properties,
    pub counts: Counts,
    pub labels: LabelIndex,
    /// Of the rules for rows that have any.
    row_labels: FxHashMap<RowRulesId, LabelSetId>,
    /// Empty but while a job is being replaced.
    former_members: Vec<Membership>,

    pub node_ids: FxHashMap<Name, NodeId>,
    pub(super) job_ids: JobIds,
    pub owner_ids: FxHashMap<(Name, PoolId), OwnerId>,
    pub pool_ids: FxHashMap<Name, PoolId>,
    pub row_rules_ids: FxHashMap<Shared<RowRules>, RowRulesId>,
    /// How many rows have each of the rules that are in use.
    pub rows_by_rules: FxHashMap<RowRulesId, u32>,
    /// The key and position of each of the keyed rows.
    pub(super) keys: BTreeSet<(Name, usize)>,
    pub vacant_jobs: BTreeSet<JobId>,
    pub stopped_jobs: u32,

    /// How many allocations are stopping.
    pub stopping: u32,
    pub draining: BTreeSet<NodeId>,
    pub drains: Drains,
    /// The nodes that have a taint.
    pub tainted: BTreeSet<NodeId>,
    /// The nodes that take work.
    pub open_nodes: FixedBitSet,
    /// A stopping allocation, and a pending one that waits for it.
    pub dependents: BTreeSet<(AllocationId, AllocationId)>,
    /// Replicas that back off, by the time of their next attempt.
    pub retries: BTreeSet<(Time, ReplicaRef)>,
    /// Running allocations that await health outside an update, by when they started.
    pub to_assume_healthy: BTreeSet<(Time, AllocationId)>,
    /// Rows that the next round must stop.
    pub rows_to_stop: BTreeSet<AllocationId>,
    /// Running allocations, by when they reach their job's `max_runtime`.
    pub time_limits: BTreeSet<(Time, AllocationId)>,
    /// The pending allocations.
    pub pending: BTreeSet<AllocationId>,
    /// The owners that have a grant of reservations.
    pub grants: BTreeSet<(PoolId, OwnerId)>,
    /// Who has the reservation on each user's or account's quota.
    pub quota_reservations: FxHashMap<(Name, PoolId), OwnerId>,
    /// How many system jobs' replicas have room reserved.
    pub system_reservations: u32,
    pub moves: MoveIndex,
    /// How many readings that are still fresh were taken at each time.
    fresh_readings: BTreeMap<Time, u32>,
    has_fair_share_index: bool,

    /// Nodes whose free capacity may have changed.
    pub changed_nodes: Feed<NodeId>,
    /// Those of them on which more may fit than before.
    pub freed_nodes: Feed<NodeId>,
    /// Nodes whose description, status or mode changed.
    pub updated_nodes: Feed<NodeId>,
    pub changed_jobs: Feed<(JobId, JobPart)>,
    /// Owners whose active work or record changed. Not fed while no decision depends on that.
    pub changed_owners: Feed<OwnerId>,
    /// Owners whose record changed.
    pub edited_owners: Feed<OwnerId>,
    pub(super) unreviewed: Unreviewed,
    /// Counts changes to users' settings and to the pools' capacity.
    pub settings_epoch: u64,
}

/// What of a job has changed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum JobPart {
    Whole,
    /// Its allocations or replicas.
    Group(GroupId),
    /// Its evaluations or deployments.
    Records,
}

#[derive(Clone, Default)]
pub struct OwnerUsage {
    /// Its running and pending work.
    pub active: Load,
    /// The services and system jobs among that.
    pub unending: Load,
    /// What the part that has an expected run time requests.
    pub with_expected_end: Totals,
    /// That work in its owner's order: the fair-share index.
    pub work: PrefixSumTree,
    /// How many of its jobs and allocations have a record.
    pub records: u32,
}

#[derive(Clone, Default)]
pub struct PoolUsage {
    capacity: Totals,
    /// How many nodes that is.
    nodes: u32,
    /// Requested by running and pending work.
    pub active: Totals,
    /// How many allocations that is.
    pub allocations: u32,
    pub large_asks: LargeAsks,
    /// By resource; `None` if everything is charged in full.
    policies: Option<Arc<[AdmissionPolicy]>>,
}

impl Aggregates {
    /// Counts everything from scratch. Whatever followed the feeds of `former` will rebuild.
    pub(super) fn build(stored: &Stored, former: Option<&Self>) -> Self {
        let mut new = former.map_or_else(Self::default, |former| Self {
            counts: former.counts.successor(),
            changed_nodes: former.changed_nodes.successor(),
            freed_nodes: former.freed_nodes.successor(),
            edited_owners: former.edited_owners.successor(),
            updated_nodes: former.updated_nodes.successor(),
            changed_jobs: former.changed_jobs.successor(),
            changed_owners: former.changed_owners.successor(),
            settings_epoch: former.settings_epoch + 1,
            ..Self::default()
        });
        for user in stored.users.values() {
            new.parent_links.count(user, Add);
        }
        for pool in PoolId::all(stored.pools.len()) {
            new.count_pool(stored, pool, Add);
        }
        for owner in OwnerId::all(stored.owners.len()) {
            new.count_owner(stored, owner, Add);
            new.count_grant(stored, owner, Add);
        }
        for node in NodeId::all(stored.nodes.len()) {
            new.count_node(stored, node, Add);
        }
        for pool in PoolId::all(stored.pools.len()) {
            new.count_reservation(stored, pool, Add);
        }
        for (&id, rules) in &stored.row_rules {
            new.count_row_labels(id, &rules.labels, Add);
        }
        for budget in stored.budgets.values() {
            new.count_budget(stored, budget, Add);
        }
        for job in JobId::all(stored.jobs.len()) {
            new.count_job(stored, job, Add);
        }
        for allocation in stored.allocations.iter() {
            new.count_record(allocation, Add);
            new.count_allocation(stored, allocation, Add);
        }
        new.row_rules_ids = stored
            .row_rules
            .iter()
            .map(|(&id, rules)| (rules.clone(), id))
            .collect();
        let keys = stored.keyed_rows.iter().map(|rows| rows.key.clone());
        new.keys = keys.zip(stored.keyed_rows.positions()).collect();
        for (&id, record) in &stored.moves.each {
            new.count_move(id, record, Add);
        }
        for (&id, batch) in &stored.moves.batches {
            new.count_move_batch(id, batch, Add);
        }
        for track in stored.usage.values().flatten() {
            new.count_reading(track, Add);
        }
        new
    }

    /// The pool of all nodes has no capacity of its own.
    pub(super) fn capacity(&self, stored: &Stored, pool: PoolId) -> Totals {
        if &*stored.pools[pool.index()].name != ALL_POOLS {
            return self.pools[pool.index()].capacity.clone();
        }
        let mut capacity = Totals::default();
        for pool in &self.pools {
            capacity.add_all(&pool.capacity, 1);
        }
        capacity
    }

    /// The nodes that make up a pool's capacity.
    pub fn node_count(&self, stored: &Stored, pool: PoolId) -> u32 {
        if &*stored.pools[pool.index()].name != ALL_POOLS {
            return self.pools[pool.index()].nodes;
        }
        self.pools.iter().map(|pool| pool.nodes).sum()
    }

    pub(super) fn count_pool(&mut self, stored: &Stored, id: PoolId, change: Change) {
        let name = &stored.pools[id.index()].name;
        self.forget_accounts();
        match change {
            Add => {
                self.pool_ids.insert(name.clone(), id);
                let policies = admission_policies(stored, name);
                self.pools.push(PoolUsage {
                    policies,
                    ..PoolUsage::default()
                });
            }
            Remove => {
                self.pool_ids.remove(name);
                self.pools.pop();
            }
        }
    }

    pub(super) fn count_reservation(&mut self, stored: &Stored, id: PoolId, change: Change) {
        let Some(reservation) = &stored.pools[id.index()].reservation else {
            return;
        };
        for (node, amounts) in &reservation.amounts {
            self.nodes[node.index()].count_reservation(amounts, change);
            // A claimant that may use reserved room gains nothing when it is released.
            self.touch_node(*node, Add);
        }
    }

    pub(super) fn count_owner(&mut self, stored: &Stored, id: OwnerId, change: Change) {
        let owner = &stored.owners[id.index()];
        let key = (owner.user.clone(), owner.pool);
        match change {
            Add => {
                self.owner_ids.insert(key, id);
                self.owners.push(OwnerUsage::default());
                if let Some(accounts) = &mut self.accounts {
                    accounts.add_owner(stored, id);
                }
            }
            Remove => {
                self.owner_ids.remove(&key);
                self.owners.pop();
                self.forget_accounts();
            }
        }
    }

    pub(super) fn count_grant(&mut self, stored: &Stored, id: OwnerId, change: Change) {
        let owner = &stored.owners[id.index()];
        if owner.grant().is_some() {
            change.update_set(&mut self.grants, (owner.pool, id));
        }
        for reservation in owner.quota_reservations() {
            let key = (reservation.user.clone(), owner.pool);
            match change {
                Add => self.quota_reservations.insert(key, id),
                Remove => self.quota_reservations.remove(&key),
            };
        }
        self.edited_owners.push(id, self.owners.len());
        self.touch_owner(stored, id);
    }

    pub(super) fn forget_accounts(&mut self) {
        self.accounts = None;
        self.settings_epoch += 1;
    }

    pub(super) fn ensure_accounts(&mut self, stored: &Stored) {
        self.accounts
            .get_or_insert_with(|| Accounts::build(stored, &self.owners));
    }

    /// No allocation may be counted on the node.
    pub(super) fn count_node(&mut self, stored: &Stored, id: NodeId, change: Change) {
        let node = &stored.nodes[id.index()];
        let pool = &mut self.pools[node.pool.index()];
        if change == Add {
            let empty = NodeUsage::empty(node, &stored.catalog, pool.policies.clone());
            match self.nodes.get_mut(id.index()) {
                Some(usage) => {
                    *usage = NodeUsage {
                        records: usage.records,
                        reservation: usage.reservation.take(),
                        system_reservations: usage.system_reservations.take(),
                        moves: usage.moves.take(),
                        ..empty
                    }
                }
                None => self.nodes.push(empty),
            }
            self.properties.update(id, &stored.nodes);
        }
        if node.is_present() {
            change.count(&mut pool.nodes);
            let usage = &self.nodes[id.index()];
            for resource in usage.resource_ids() {
                pool.capacity
                    .add(resource, change.sign() * usage.resource(resource).usable);
            }
        }
        if !node.removed {
            match change {
                Add => self.node_ids.insert(node.spec.id.clone(), id),
                Remove => self.node_ids.remove(&node.spec.id),
            };
            if !node.spec.taints.is_empty() {
                change.update_set(&mut self.tainted, id);
            }
            if node.mode == NodeMode::Draining {
                change.update_set(&mut self.draining, id);
            }
        }
        self.open_nodes.grow(id.index() + 1);
        self.open_nodes
            .set(id.index(), change == Add && node.takes_work());
        self.settings_epoch += 1;
        unreviewed::insert(&mut self.unreviewed.nodes, id.index());
        self.updated_nodes.push(id, self.nodes.len());
        self.touch_node(id, Remove);
    }

    /// Counts a slot of the table of jobs, with the job's replicas and active allocations.
    pub(super) fn count_job(&mut self, stored: &Stored, id: JobId, change: Change) {
        while self.jobs.len() <= id.index() {
            self.jobs.push(JobStatus::default());
        }
        self.touch_job(id, JobPart::Whole);
        let Some(record) = stored.jobs[id.index()].as_ref() else {
            self.release_former_members();
            return change.update_set(&mut self.vacant_jobs, id);
        };
        self.job_ids.count(&record.job.spec.id, id, change);
        change.count_if(record.job.stopped, &mut self.stopped_jobs);
        change.count(&mut self.owners[record.job.owner.index()].records);
        if change == Add {
            let groups = record.job.group_ids().map(|group| id.group(group));
            let statuses = groups
                .map(|group| GroupStatus::new(stored, group, self))
                .collect();
            self.jobs[id.index()].groups = statuses;
            self.release_former_members();
        }
        if self.labels.has_selectors() {
            self.count_expected(id, &record.job, change);
        }
        for (&(group, index), replica) in record.replicas.iter() {
            self.count_replica(stored, id.group(group).replica(index), replica, change);
        }
        let allocations = std::mem::take(&mut self.jobs[id.index()].allocations);
        for allocation in allocations.iter() {
            self.count_for_owner(stored, stored.allocations.expect(allocation), change);
        }
        self.jobs[id.index()].allocations = allocations;
        if change == Remove {
            let statuses = std::mem::take(&mut self.jobs[id.index()].groups);
            for (group, status) in record.job.group_ids().zip(statuses) {
                status.release_counters(id.group(group), self);
            }
        }
    }

    pub(super) fn count_replica(
        &mut self,
        stored: &Stored,
        replica: ReplicaRef,
        state: &ReplicaState,
        change: Change,
    ) {
        let job = &stored.job(replica.job).job;
        let status = &mut self.jobs[replica.job.index()].groups[replica.group.index()];
        status.count_replica(job, replica.group, replica.index, state, change);
        if let Some(reservation) = &state.reservation
            && let Some(node) = job.node_of(replica.index)
        {
            let rank = Rank::of_waiting(job, replica.group);
            self.nodes[node.index()].count_system_reservation(rank, reservation, change);
            change.count(&mut self.system_reservations);
            self.touch_node(node, change);
        }
        if let Some(time) = state.phase.retry_at() {
            change.update_set(&mut self.retries, (time, replica));
        }
        self.touch_job(replica.job, JobPart::Group(replica.group));
    }

    /// `change` is to what the node holds.
    fn touch_node(&mut self, id: NodeId, change: Change) {
        self.changed_nodes.push(id, self.nodes.len());
        if change == Remove {
            self.freed_nodes.push(id, self.nodes.len());
        }
    }

    #[inline]
    fn touch_owner(&mut self, stored: &Stored, id: OwnerId) {
        if self.has_fair_share_index
            || stored.config.fair_share.usage_half_life.is_some()
            || !self.parent_links.is_empty()
        {
            self.changed_owners.push(id, self.owners.len());
        }
    }

    pub(super) fn touch_job(&mut self, id: JobId, part: JobPart) {
        // Most jobs are not waiting, and a rebuild of the queue only glances at those.
        self.changed_jobs.push((id, part), self.jobs.len() / 4);
        unreviewed::insert(&mut self.unreviewed.jobs, id.index());
    }
}

/// A pool's policy for each resource; `None` if everything is charged in full.
fn admission_policies(stored: &Stored, pool: &str) -> Option<Arc<[AdmissionPolicy]>> {
    let overrides = stored.config.pool_admission.get(pool);
    let policy_for = |resource| {
        let name = stored.catalog.name(resource);
        let own = overrides.and_then(|overrides| overrides.get(name));
        own.or(stored.config.admission.get(name))
            .copied()
            .unwrap_or_default()
    };
    let policies: Arc<[_]> = stored.catalog.resources().map(policy_for).collect();
    policies
        .iter()
        .any(|policy| *policy != AdmissionPolicy::Reserved)
        .then_some(policies)
}
