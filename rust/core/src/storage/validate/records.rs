//! Whether one record holds possible values, and refers only to records that exist.

use std::mem::replace;

use rustc_hash::FxHashSet;

use crate::model::{
    AllocationId, Ask, Catalog, Config, DisruptionBudget, EventNumber, GroupId, JobSpec,
    MAX_ACCOUNT_DEPTH, MAX_AMOUNT, MAX_COUNT, MAX_DEVICES_PER_NODE, MAX_GROUPS, MAX_RESOURCES,
    MAX_SECONDS, MEMORY, MoveId, Name, NameMap, NodeId, Quantity, ReplicaIndex, Resource,
    RevisionId, RowRulesId, Time, Totals, UserSpec,
};
use crate::state::{
    Allocation, Event, Job, JobRecord, KeyedRows, Move, MoveBatch, MoveStage, Node, Origin, Owner,
    Pool, ReplicaState, Rollout, Sequences, Status, Stored, WeightedDemand, WorkloadProfile,
};
use crate::usage::{Reading, Track};

// Numbers beyond these could overflow, and no cluster lives or grows to reach them.
pub const MAX_SEQUENCE: u64 = 1 << 62;
const MAX_SUM: u64 = 1 << 56;
const MAX_WEIGHT: u64 = 1 << 32;

// The cluster

pub fn is_valid_catalog(catalog: &Catalog) -> bool {
    let is_first_of_its_name = |resource| catalog.find(catalog.name(resource)) == Some(resource);
    catalog.0.starts_with(&Catalog::default().0)
        && catalog.0.len() <= MAX_RESOURCES
        && catalog.resources().all(is_first_of_its_name)
}

pub fn is_valid_config(stored: &Stored, config: &Config) -> bool {
    let mut settings = config.policies();
    config.check().is_ok() && settings.all(|it| is_of_kind(&stored.catalog, it.resource, false))
}

/// Whether a clock can have shown it.
pub fn is_moment(time: Time) -> bool {
    (0.0..=MAX_SECONDS).contains(&time.0)
}

fn is_past(stored: &Stored, time: Time) -> bool {
    (0.0..=stored.clock.now.0).contains(&time.0)
}

pub fn has_valid_counters(stored: &Stored) -> bool {
    let ended = stored.terminal_counts;
    let counts = [ended.complete, ended.failed, ended.lost, ended.preempted];
    is_valid_sequences(stored.sequences)
        && stored.allocations.last_id().0 < MAX_SEQUENCE
        && counts.into_iter().all(|count| count < MAX_SEQUENCE)
        && !stored.row_rules.contains_key(&RowRulesId::MAX)
}

pub fn is_valid_sequences(sequences: Sequences) -> bool {
    let last = [sequences.submission.0, sequences.record, sequences.event.0];
    last.into_iter().all(|number| number < MAX_SEQUENCE)
}

pub fn is_valid_user((name, pool): &(Name, Name), user: &UserSpec) -> bool {
    (name, pool) == (&user.name, &user.pool) && user.clone().normalise().is_ok()
}

pub fn has_shallow_accounts(stored: &Stored) -> bool {
    let pools = || stored.pools.iter().map(|pool| &pool.name);
    let mut with_parents = stored
        .users
        .iter()
        .filter(|(_, user)| user.parent().is_some());
    with_parents.all(|((user, own_pool), _)| {
        pools()
            .chain([own_pool])
            .all(|pool| depth_of(stored, user, pool) <= MAX_ACCOUNT_DEPTH)
    })
}

/// How many accounts are above a user, counted to one past the limit.
pub fn depth_of(stored: &Stored, user: &Name, pool: &Name) -> usize {
    let ancestors = stored.ancestors_of(user, pool);
    ancestors.take(MAX_ACCOUNT_DEPTH + 1).count()
}

pub fn is_valid_budget(name: &Name, budget: &DisruptionBudget) -> bool {
    *name == budget.name && budget.check().is_ok()
}

pub fn is_valid_profile(stored: &Stored, profile: &WorkloadProfile) -> bool {
    let mut all = profile.demands.iter().chain(&profile.observations);
    all.all(|it| is_valid_observation(stored, it))
}

pub fn is_valid_observation(stored: &Stored, observed: &WeightedDemand) -> bool {
    observed.weight < MAX_WEIGHT && is_valid_ask(&observed.demand.ask, &stored.catalog)
}

// Amounts

fn is_of_kind(catalog: &Catalog, name: &str, is_device: bool) -> bool {
    let resource = catalog.find(name);
    resource.is_some_and(|resource| catalog.is_device(resource) == is_device)
}

pub fn has_resource(catalog: &Catalog, resource: Resource) -> bool {
    resource.index() < catalog.0.len()
}

pub fn is_valid_ask(ask: &Ask, catalog: &Catalog) -> bool {
    ask.amounts.is_sorted_by(|a, b| a.0 < b.0)
        && (ask.iter()).all(|(resource, amount)| has_resource(catalog, resource) && amount > 0)
        && (ask.memory_max == 0 || ask.memory_max >= ask.get(MEMORY))
}

fn is_valid_totals(stored: &Stored, totals: &Totals) -> bool {
    let sums = totals.as_slice();
    sums.len() <= MAX_RESOURCES
        && totals.iter().all(|(resource, sum)| {
            has_resource(&stored.catalog, resource) && sum.unsigned_abs() < MAX_SUM
        })
}

// Nodes, pools and owners

fn has_node(stored: &Stored, id: NodeId) -> bool {
    id.index() < stored.nodes.len()
}

pub fn is_valid_node(stored: &Stored, node: &Node) -> bool {
    let (spec, catalog) = (&node.spec, &stored.catalog);
    let are_whole = |amounts: &NameMap<Quantity>| {
        let mut amounts = amounts.iter();
        amounts.all(|(_, amount)| matches!(amount, Quantity::Whole(0..=MAX_AMOUNT)))
    };
    let (lowest_port, highest_port) = spec.dynamic_ports;
    let pool = stored.pools.get(node.pool.index());
    pool.is_some_and(|pool| node.removed || pool.name == spec.pool)
        && spec.device_count() <= MAX_DEVICES_PER_NODE.into()
        && (spec.devices.iter()).all(|device| is_of_kind(catalog, &device.kind, true))
        && (spec.resources.iter()).all(|(name, _)| is_of_kind(catalog, name, false))
        && are_whole(&spec.resources)
        && are_whole(&spec.reserved)
        && (spec.reserved.iter()).all(|(name, _)| spec.unreserved(name) >= 0)
        && lowest_port <= highest_port
        && spec.reserved_ports.is_sorted()
}

pub fn is_valid_pool(stored: &Stored, pool: &Pool) -> bool {
    let mut reserved = pool.reservation.iter().flat_map(|it| &it.amounts);
    pool.log_prices.len() <= MAX_RESOURCES
        && pool.priced_at.is_none_or(|time| is_past(stored, time))
        && reserved.all(|(node, totals)| has_node(stored, *node) && is_valid_totals(stored, totals))
}

pub fn is_valid_owner(stored: &Stored, owner: &Owner) -> bool {
    let mut requests = owner.quota_reservations().iter().map(|it| &it.request);
    owner.pool.index() < stored.pools.len()
        && requests.all(|load| {
            is_valid_totals(stored, &load.amounts) && load.allocations.unsigned_abs() < MAX_SUM
        })
        && owner.past_use.as_ref().is_none_or(|past| {
            is_valid_totals(stored, &past.requested)
                && is_past(stored, past.changed_at)
                && past.at_change.len().max(past.at_step.len()) <= MAX_RESOURCES
        })
}

// Jobs

/// Whether it is safe to compile.
pub fn is_valid_spec(spec: &JobSpec) -> bool {
    let is_per_node = spec.kind.is_per_node();
    let most = if is_per_node { 1 } else { MAX_COUNT };
    let mut names = FxHashSet::default();
    (1..=MAX_GROUPS).contains(&spec.groups.len())
        && (spec.groups.len() == 1 || spec.groups.iter().all(|group| names.insert(&group.name)))
        && !(spec.gang && is_per_node)
        && spec.groups.iter().all(|group| {
            (0..=most).contains(&group.count)
                && group.min_count.is_none_or(|least| spec.gang && least > 0)
        })
        && spec.check_options().is_ok()
}

pub fn is_valid_job_record(stored: &Stored, record: &JobRecord) -> bool {
    let job = &*record.job;
    is_valid_job(stored, job)
        && record.evaluations.is_sorted_by(|a, b| a.id < b.id)
        && record.deployments.is_sorted_by(|a, b| a.id < b.id)
        && (record.evaluations.last()).is_none_or(|last| is_record_number(stored, last.id.0))
        && (record.deployments.last()).is_none_or(|last| is_record_number(stored, last.id.0))
        && is_valid_rollout(job, record.rollout())
        && has_valid_replicas(stored, job, record)
}

pub fn is_record_number(stored: &Stored, number: u64) -> bool {
    number <= stored.sequences.record
}

/// Its spec and its current groups were checked when it was compiled.
pub fn is_valid_job(stored: &Stored, job: &Job) -> bool {
    let has_owner = |job: &Job| {
        stored.owners.get(job.owner.index()).is_some_and(|owner| {
            owner.user == job.spec.user && stored.pools[owner.pool.index()].name == job.spec.pool
        })
    };
    let mut revisions = job.groups.iter().flat_map(|group| &group.revisions);
    has_owner(job)
        && job.submit_seq <= stored.sequences.submission
        && job.groups.len() < GroupId::MAX.index()
        && job.stable.as_deref().is_none_or(|stable| {
            stable.spec.id == job.spec.id
                && has_owner(stable)
                && stable.stable.is_none()
                && stable.groups.len() <= job.groups.len()
        })
        && revisions.all(|it| it.number < RevisionId::MAX && is_valid_ask(&it.ask, &stored.catalog))
        && job.group_ids().all(|group| is_valid_group(job, group))
}

fn is_valid_group(job: &Job, group: GroupId) -> bool {
    let record = job.group(group);
    let has_stable_revision = job
        .stable_with(group)
        .map(|stable| record.revision(stable.current(group).revision).is_some());
    let count_until_promoted = record.update.and_then(|update| update.count_until_promoted);
    has_stable_revision.unwrap_or(record.update.is_none())
        && (record.current.is_some() || record.update.is_none())
        && record.skipped.is_sorted_by(|a, b| a < b)
        && (record.skipped.iter().map(|index| index.0))
            .chain(count_until_promoted)
            .all(|number| i64::from(number) <= MAX_COUNT)
}

pub fn is_valid_rollout(job: &Job, rollout: &Rollout) -> bool {
    let mut groups = rollout.scaled.iter().chain(&rollout.blocked);
    groups.all(|group| group.index() < job.groups.len())
}

/// `job` may be the version that is about to replace the record's own.
pub fn has_valid_replicas(stored: &Stored, job: &Job, record: &JobRecord) -> bool {
    let mut replicas = record.replicas.iter();
    replicas.all(|(&(group, index), replica)| {
        has_replica(stored, job, group, index) && is_valid_replica(stored, replica)
    })
}

pub fn has_replica(stored: &Stored, job: &Job, group: GroupId, index: ReplicaIndex) -> bool {
    let is_in_range = match job.node_of(index) {
        Some(node) => has_node(stored, node),
        None => i64::from(index.base().0) < MAX_COUNT,
    };
    is_in_range && group.index() < job.groups.len()
}

pub fn is_valid_replica(stored: &Stored, replica: &ReplicaState) -> bool {
    replica.failed_on.iter().all(|&node| has_node(stored, node))
        && (replica.reservation.as_ref()).is_none_or(|it| is_valid_totals(stored, &it.amounts))
}

// Allocations

pub fn is_valid_allocation(stored: &Stored, allocation: &Allocation) -> bool {
    let is_valid_origin = match allocation.origin {
        Origin::Row(row) => {
            allocation.status != Status::Pending
                && row
                    .rules
                    .is_none_or(|id| stored.row_rules.contains_key(&id))
        }
        Origin::Replica(replica) => {
            stored.has_job(replica.job)
                && suits_job(stored, allocation, &stored.job(replica.job).job)
        }
    };
    is_valid_origin
        && has_node(stored, allocation.node)
        && (allocation.details.is_none()
            || suits_node(allocation, &stored.nodes[allocation.node.index()]))
        && allocation.owner.index() < stored.owners.len()
        && is_valid_ask(&allocation.ask, &stored.catalog)
        && is_moment(allocation.started_at)
        && is_moment(allocation.changed_at)
}

/// Whether this version of its job has its group and its revision.
pub fn suits_job(stored: &Stored, allocation: &Allocation, job: &Job) -> bool {
    allocation.replica().is_some_and(|replica| {
        has_replica(stored, job, replica.group, replica.index)
            && (job.group(replica.group).revision(replica.revision)).is_some()
    })
}

/// Whether the node has the devices that it holds.
pub fn suits_node(allocation: &Allocation, node: &Node) -> bool {
    let mut devices = allocation.details().devices.iter();
    allocation.status.is_terminal()
        || devices.all(|&index| u64::from(index) < node.spec.device_count())
}

pub fn are_valid_tracks(stored: &Stored, id: AllocationId, tracks: &[Track]) -> bool {
    stored.allocations.get(id).is_some()
        && !tracks.is_empty()
        && tracks.iter().enumerate().all(|(at, track)| {
            has_resource(&stored.catalog, track.resource)
                && tracks[..at].iter().all(|it| it.resource != track.resource)
                && is_valid_reading(&track.reading)
        })
}

pub fn is_valid_reading(reading: &Reading) -> bool {
    is_moment(reading.at) && reading.latest >= 0
}

// Events and idempotency keys

pub fn are_valid_events<'a>(stored: &Stored, mut events: impl Iterator<Item = &'a Event>) -> bool {
    let mut last = EventNumber::MIN;
    events.all(|event| {
        replace(&mut last, event.number) < event.number
            && event.node.is_none_or(|node| has_node(stored, node))
    }) && last <= stored.sequences.event
}

pub fn is_valid_keyed_rows(rows: &KeyedRows) -> bool {
    let count = rows.nodes.len();
    rows.request.count == count
        && rows.first_id.0 < MAX_SEQUENCE
        && rows.devices.iter().all(|&(row, _)| row < count)
}

// Moves

/// The batches must cover the moves exactly.
pub fn has_valid_moves(stored: &Stored) -> bool {
    let moves = &stored.moves;
    let batches = || moves.batches.iter();
    let ids = batches().flat_map(|(first, batch)| first.0..batch.end.0);
    ids.eq(moves.each.keys().map(|id| id.0))
        && batches().all(|(&first, batch)| is_valid_batch(stored, first, batch))
        && moves.each.values().all(|it| is_valid_move(stored, it))
}

pub fn is_valid_batch(stored: &Stored, first: MoveId, batch: &MoveBatch) -> bool {
    let mut claimed = batch.claim.iter().flat_map(|claim| &*claim.nodes);
    first < batch.end && batch.end.0 < MAX_SEQUENCE && claimed.all(|&node| has_node(stored, node))
}

pub fn is_valid_move(stored: &Stored, record: &Move) -> bool {
    let is_valid_stage = match &record.stage {
        MoveStage::Waiting(kept) => {
            is_valid_totals(stored, &kept.totals.charged)
                && is_valid_totals(stored, &kept.totals.used)
                && (kept.devices.iter()).all(|&(_, share)| (0..=MAX_AMOUNT).contains(&share))
        }
        MoveStage::Started(_) | MoveStage::Done(_) | MoveStage::Dropped(_) => true,
    };
    is_valid_stage && has_node(stored, record.source) && has_node(stored, record.target)
}
