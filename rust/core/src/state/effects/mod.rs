//! Every change to the stored state. Applying an effect returns the effect that undoes it.

mod frozen;
mod journal;
mod samples;

use std::collections::BTreeMap;
use std::mem::replace;
use std::sync::Arc;

pub use frozen::Frozen;
pub(super) use frozen::Preserved;
pub(super) use journal::Journal;
pub use journal::Savepoint;

use super::aggregates::Change::{self, Add, Remove};
use super::{
    Allocation, Clock, Deployment, Evaluation, Event, Job, JobPart, JobRecord, KeyedRows, Move,
    MoveBatch, Node, Owner, Pool, Renumbering, Rollout, Sequences, State, StoredReplica,
    WeightedDemand, WorkloadProfile,
};
use crate::containers::LogEdit;
use crate::model::{
    AllocationId, Catalog, Config, DeploymentId, DisruptionBudget, EvaluationId, JobId, MoveId,
    Name, NodeId, OwnerId, PoolId, RecordKey, ReplicaRef, Resource, RowRules, RowRulesId, Shared,
    UserSpec,
};
use crate::usage::{Reading, Rewind, Track};

/// Most set one record, and `None` deletes it. Nodes, pools and owners come and go at the end of
/// their tables, unless renumbered. Large values are boxed: a call may hold millions of effects.
#[derive(Clone, Debug)]
pub enum Effect {
    Clock(Clock),
    Sequences(Sequences),
    Config(Box<Config>),
    Catalog(Box<Catalog>),
    /// By user and pool.
    User(Box<(Name, Name)>, Option<Box<UserSpec>>),
    Budget(Name, Option<Box<DisruptionBudget>>),
    Pool(PoolId, Option<Box<Pool>>),
    Owner(OwnerId, Option<Box<Owner>>),
    Node(NodeId, Option<Box<Node>>),
    Renumber(Box<Renumbering>),
    Pin(Box<RecordKey>, bool),
    /// A job can be deleted only after all its other records.
    Job(JobId, Option<Arc<Job>>),
    GangBroken(JobId, bool),
    Rollout(JobId, Option<Box<Rollout>>),
    Replica(ReplicaRef, Option<StoredReplica>),
    Evaluation(JobId, EvaluationId, Option<Box<Evaluation>>),
    Deployment(JobId, DeploymentId, Option<Box<Deployment>>),
    /// Adds an allocation, which must have the next id.
    Issue(Box<Allocation>),
    /// Takes the last allocation back, and its id with it.
    Retract,
    Allocation(AllocationId, Option<Box<Allocation>>),
    RowRules(RowRulesId, Option<Shared<RowRules>>),
    Usage(AllocationId, Option<Box<[Track]>>),
    Reading(AllocationId, Resource, Box<Reading>),
    /// Adds a sample, taken now. The first begins a track.
    Sample(AllocationId, Resource, i32),
    /// Takes the last sample back. With `None` that was the first, and the track goes with it.
    Unsample(AllocationId, Resource, Option<Box<Rewind>>),
    /// Adds an observation to the workload profile, or takes the last one back.
    Observation(Option<Box<WeightedDemand>>),
    Profile(Box<WorkloadProfile>),
    Move(MoveId, Option<Box<Move>>),
    MoveBatch(MoveId, Option<Box<MoveBatch>>),
    Events(LogEdit<Event>),
    KeyedRows(LogEdit<Arc<KeyedRows>>),
    /// Sets the last id that counts as issued.
    LastAllocation(AllocationId),
}

const _: () = assert!(size_of::<Effect>() <= 32);

/// Overwrites, adds or deletes a record in any kind of vector that is sorted by id. Gives the record
/// that was there.
macro_rules! put_sorted {
    ($records:expr, $id:expr, $new:expr) => {
        match (
            $records.binary_search_by_key(&$id, |record| record.id),
            $new,
        ) {
            (Ok(position), Some(mut new)) => {
                std::mem::swap(&mut $records[position], &mut new);
                Some(new)
            }
            (Ok(position), None) => Some(Box::new($records.remove(position))),
            (Err(position), Some(new)) => {
                $records.insert(position, *new);
                None
            }
            (Err(_), None) => None,
        }
    };
}

impl State {
    /// Makes the change, and returns its inverse.
    fn perform(&mut self, effect: Effect) -> Effect {
        self.effect_count += 1;
        self.preserve_for(&effect);
        let Self {
            stored, aggregates, ..
        } = self;
        match effect {
            Effect::Clock(clock) => Effect::Clock(replace(&mut stored.clock, clock)),
            Effect::Sequences(new) => Effect::Sequences(replace(&mut stored.sequences, new)),
            Effect::Config(config) => {
                let old = replace(&mut stored.config, *config);
                self.rebuild_aggregates();
                Effect::Config(Box::new(old))
            }
            Effect::Catalog(catalog) => {
                aggregates.settings_epoch += 1;
                Effect::Catalog(Box::new(replace(&mut stored.catalog, *catalog)))
            }
            Effect::User(key, user) => {
                aggregates.settings_epoch += 1;
                let old = stored.users.remove(&key);
                if old.as_ref().map(|old| &old.parent) != user.as_ref().map(|new| &new.parent) {
                    aggregates.forget_accounts();
                }
                if let Some(old) = &old {
                    aggregates.parent_links.count(old, Remove);
                }
                if let Some(new) = user {
                    aggregates.parent_links.count(&new, Add);
                    stored.users.insert((*key).clone(), *new);
                }
                Effect::User(key, old.map(Box::new))
            }
            Effect::Budget(name, new) => {
                if let Some(new) = &new {
                    aggregates.count_budget(stored, new, Add);
                }
                let old = match new {
                    Some(new) => stored.budgets.insert(name.clone(), *new),
                    None => stored.budgets.remove(&name),
                };
                if let Some(old) = &old {
                    aggregates.count_budget(stored, old, Remove);
                }
                Effect::Budget(name, old.map(Box::new))
            }
            Effect::Pool(id, pool) => Effect::Pool(id, self.put_pool(id, pool)),
            Effect::Owner(id, owner) => Effect::Owner(id, self.put_owner(id, owner)),
            Effect::Node(id, node) => Effect::Node(id, self.put_node(id, node)),
            Effect::Renumber(change) => {
                let inverse = stored.renumber(*change);
                self.rebuild_aggregates();
                Effect::Renumber(Box::new(inverse))
            }
            Effect::Pin(key, is_pinned) => {
                let was_pinned = stored.pins.remove(&key);
                if is_pinned {
                    stored.pins.insert((*key).clone());
                }
                Effect::Pin(key, was_pinned)
            }
            Effect::Job(id, job) => Effect::Job(id, self.put_job(id, job)),
            Effect::GangBroken(id, is_broken) => {
                aggregates.touch_job(id, JobPart::Whole);
                Effect::GangBroken(id, replace(&mut stored.job_mut(id).gang_broken, is_broken))
            }
            Effect::Rollout(id, new) => {
                aggregates.touch_job(id, JobPart::Whole);
                Effect::Rollout(id, replace(&mut stored.job_mut(id).rollout, new))
            }
            Effect::Replica(replica, new) => {
                Effect::Replica(replica, self.put_replica(replica, new))
            }
            Effect::Evaluation(job, id, new) => {
                aggregates.touch_job(job, JobPart::Records);
                let records = &mut stored.job_mut(job).evaluations;
                Effect::Evaluation(job, id, put_sorted!(records, id, new))
            }
            Effect::Deployment(job, id, new) => {
                aggregates.touch_job(job, JobPart::Records);
                let records = &mut stored.job_mut(job).deployments;
                Effect::Deployment(job, id, put_sorted!(records, id, new))
            }
            Effect::Issue(allocation) => {
                self.put_next_allocation(*allocation);
                Effect::Retract
            }
            Effect::Retract => {
                let id = stored.allocations.last_id;
                stored.allocations.last_id = AllocationId(id.0 - 1);
                Effect::Issue(
                    self.put_allocation(id, None)
                        .expect("undone in reverse order"),
                )
            }
            Effect::Allocation(id, new) => Effect::Allocation(id, self.put_allocation(id, new)),
            Effect::RowRules(id, new) => Effect::RowRules(id, self.put_row_rules(id, new)),
            Effect::Usage(id, tracks) => Effect::Usage(id, self.put_tracks(id, tracks)),
            Effect::Reading(id, resource, reading) => self.put_reading(id, resource, reading),
            Effect::Sample(id, resource, used) => self.put_sample(id, resource, used),
            Effect::Unsample(id, resource, rewind) => self.take_sample(id, resource, rewind),
            Effect::Observation(new) => {
                let observations = &mut stored.profile.observations;
                Effect::Observation(put_last(observations, observations.len(), new))
            }
            Effect::Profile(new) => Effect::Profile(Box::new(replace(&mut stored.profile, *new))),
            Effect::Move(id, new) => {
                let count = |record: &_, change| aggregates.count_move(id, record, change);
                Effect::Move(id, put_counted(&mut stored.moves.each, id, new, count))
            }
            Effect::MoveBatch(id, new) => {
                let count = |batch: &_, change| aggregates.count_move_batch(id, batch, change);
                Effect::MoveBatch(id, put_counted(&mut stored.moves.batches, id, new, count))
            }
            Effect::Events(edit) => Effect::Events(stored.events.edit(edit)),
            Effect::KeyedRows(edit) => Effect::KeyedRows(self.edit_keyed_rows(edit)),
            Effect::LastAllocation(id) => {
                let old = replace(&mut stored.allocations.last_id, id);
                stored.skipped_ids = stored.skipped_ids.wrapping_add(id.0.wrapping_sub(old.0));
                Effect::LastAllocation(old)
            }
        }
    }

    fn edit_keyed_rows(&mut self, edit: LogEdit<Arc<KeyedRows>>) -> LogEdit<Arc<KeyedRows>> {
        let (log, keys) = (&mut self.stored.keyed_rows, &mut self.aggregates.keys);
        let positions = log.affected_by(&edit);
        if matches!(edit, LogEdit::Retract(_) | LogEdit::Expire(_)) {
            for position in positions {
                keys.remove(&(log.at(position).key.clone(), position));
            }
            return log.edit(edit);
        }
        let inverse = log.edit(edit);
        keys.extend(positions.map(|position| (log.at(position).key.clone(), position)));
        inverse
    }

    fn put_pool(&mut self, id: PoolId, new: Option<Box<Pool>>) -> Option<Box<Pool>> {
        let Self {
            stored, aggregates, ..
        } = self;
        let reservation_of = |pool: &Pool| pool.reservation.as_ref().map(Arc::as_ptr);
        match (stored.pools.get(id.index()), &new) {
            (_, None) => {
                aggregates.count_pool(stored, id, Remove);
                put_last(&mut stored.pools, id.index(), None)
            }
            (None, Some(_)) => {
                put_last(&mut stored.pools, id.index(), new);
                aggregates.count_pool(stored, id, Add);
                None
            }
            (Some(old), Some(pool)) if reservation_of(old) == reservation_of(pool) => {
                put_last(&mut stored.pools, id.index(), new)
            }
            (Some(_), Some(_)) => {
                aggregates.count_reservation(stored, id, Remove);
                let old = put_last(&mut stored.pools, id.index(), new);
                aggregates.count_reservation(stored, id, Add);
                old
            }
        }
    }

    fn put_owner(&mut self, id: OwnerId, new: Option<Box<Owner>>) -> Option<Box<Owner>> {
        let Self {
            stored, aggregates, ..
        } = self;
        if id.index() < stored.owners.len() {
            aggregates.count_grant(stored, id, Remove);
        }
        if new.is_none() {
            aggregates.count_owner(stored, id, Remove);
        }
        let old = put_last(&mut stored.owners, id.index(), new);
        if old.is_none() {
            aggregates.count_owner(stored, id, Add);
        }
        if id.index() < stored.owners.len() {
            aggregates.count_grant(stored, id, Add);
        }
        old
    }

    /// What is on the node is counted again, under the node's new description.
    fn put_node(&mut self, id: NodeId, new: Option<Box<Node>>) -> Option<Box<Node>> {
        let Self {
            stored, aggregates, ..
        } = self;
        let mut allocations = Vec::new();
        if let Some(usage) = aggregates.nodes.get(id.index()) {
            allocations.clone_from(&usage.allocations);
            for &allocation in &allocations {
                aggregates.count_allocation(stored, stored.allocations.expect(allocation), Remove);
            }
            aggregates.count_node(stored, id, Remove);
        }
        let old = put_last(&mut stored.nodes, id.index(), new);
        aggregates.nodes.truncate(stored.nodes.len());
        if id.index() < stored.nodes.len() {
            aggregates.count_node(stored, id, Add);
            for &allocation in &allocations {
                aggregates.count_allocation(stored, stored.allocations.expect(allocation), Add);
            }
        } else {
            aggregates.properties.update(id, &stored.nodes);
        }
        old
    }

    fn put_job(&mut self, id: JobId, new: Option<Arc<Job>>) -> Option<Arc<Job>> {
        let Self {
            stored, aggregates, ..
        } = self;
        if id.index() < stored.jobs.len() {
            aggregates.count_job(stored, id, Remove);
        } else {
            let skipped = (stored.jobs.len()..id.index()).map(JobId::at);
            aggregates.vacant_jobs.extend(skipped);
            while stored.jobs.len() <= id.index() {
                stored.jobs.push(None);
            }
        }
        let old = match (&mut stored.jobs[id.index()], new) {
            (Some(record), Some(job)) => Some(replace(&mut record.job, job)),
            (slot, job) => {
                let record = job.map(JobRecord::new);
                replace(slot, record).map(|record| record.job)
            }
        };
        aggregates.count_job(stored, id, Add);
        // So that a job that came and went leaves no trace in the stored state.
        while stored.jobs.pop_if(|slot| slot.is_none()).is_some() {
            aggregates.vacant_jobs.pop_last();
        }
        old
    }

    fn put_replica(
        &mut self,
        replica: ReplicaRef,
        new: Option<StoredReplica>,
    ) -> Option<StoredReplica> {
        let Self {
            stored, aggregates, ..
        } = self;
        let key = (replica.group, replica.index);
        let old = stored.job_mut(replica.job).replicas.remove(&key);
        if let Some(old) = &old {
            aggregates.count_replica(stored, replica, old, Remove);
        }
        if let Some(new) = new {
            aggregates.count_replica(stored, replica, &new, Add);
            stored.job_mut(replica.job).replicas.insert(key, new);
        }
        old
    }

    fn put_next_allocation(&mut self, allocation: Allocation) {
        self.stored.allocations.last_id = self.next_allocation_id();
        self.aggregates.count_record(&allocation, Add);
        self.aggregates
            .count_allocation(&self.stored, &allocation, Add);
        self.stored
            .allocations
            .replace(allocation.id, Some(allocation));
    }

    fn put_allocation(
        &mut self,
        id: AllocationId,
        new: Option<Box<Allocation>>,
    ) -> Option<Box<Allocation>> {
        let Self {
            stored, aggregates, ..
        } = self;
        let old = stored.allocations.get(id);
        if let Some(old) = old {
            aggregates.count_allocation(stored, old, Remove);
        }
        match (old, &new) {
            (Some(old), Some(new)) => {
                stored.terminal_counts.count_change(old, new);
                if !new.has_references_of(old) {
                    aggregates.count_record(old, Remove);
                    aggregates.count_record(new, Add);
                }
            }
            (Some(old), None) => aggregates.count_record(old, Remove),
            (None, Some(new)) => aggregates.count_record(new, Add),
            (None, None) => {}
        }
        let Some(mut new) = new else {
            return stored.allocations.replace(id, None).map(Box::new);
        };
        aggregates.count_allocation(stored, &new, Add);
        match stored.allocations.get_mut(id) {
            Some(record) => {
                std::mem::swap(record, &mut new);
                Some(new)
            }
            None => stored.allocations.replace(id, Some(*new)).map(Box::new),
        }
    }

    fn put_row_rules(
        &mut self,
        id: RowRulesId,
        new: Option<Shared<RowRules>>,
    ) -> Option<Shared<RowRules>> {
        let old = self.stored.row_rules.remove(&id);
        if let Some(old) = &old {
            self.aggregates.row_rules_ids.remove(old);
            self.aggregates.count_row_labels(id, &old.labels, Remove);
        }
        if let Some(new) = new {
            self.aggregates.row_rules_ids.insert(new.clone(), id);
            self.aggregates.count_row_labels(id, &new.labels, Add);
            self.stored.row_rules.insert(id, new);
        }
        old
    }
}

/// Overwrites, adds or deletes a record, and has it counted. Returns the one that was there.
fn put_counted<K: Ord, V>(
    table: &mut BTreeMap<K, V>,
    key: K,
    new: Option<Box<V>>,
    mut count: impl FnMut(&V, Change),
) -> Option<Box<V>> {
    let old = table.remove(&key).inspect(|old| count(old, Remove));
    if let Some(new) = new {
        count(&new, Add);
        table.insert(key, *new);
    }
    old.map(Box::new)
}

/// Overwrites an item, or adds or deletes the last one. Returns the one that was there.
fn put_last<T>(table: &mut Vec<T>, position: usize, new: Option<Box<T>>) -> Option<Box<T>> {
    let old = match new {
        Some(new) if position < table.len() => Some(replace(&mut table[position], *new)),
        Some(new) => {
            table.push(*new);
            None
        }
        None => table.pop(),
    };
    old.map(Box::new)
}
