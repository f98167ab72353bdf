//! Checks that records from outside refer only to each other, and that their sizes are sane.

use super::LogPosition;
use crate::model::{
    Ask, Catalog, GroupId, MAX_ACCOUNT_DEPTH, MAX_COUNT, MAX_DEVICES_PER_NODE, MAX_RESOURCES,
    MAX_SECONDS, NodeId, ReplicaIndex, RowRulesId, StorageError, Version,
};
use crate::state::{Allocation, Job, JobRecord, Node, Origin, Reservation, Stored};

/// Sequences beyond this could overflow, and no cluster lives to reach it.
pub const MAX_SEQUENCE: u64 = 1 << 62;

/// Names the first kind of record that is invalid.
pub fn validate(stored: &Stored, position: Option<LogPosition>) -> Result<(), StorageError> {
    let check = |what, is_valid: bool| {
        if is_valid {
            Ok(())
        } else {
            Err(StorageError::InvalidRecord(what))
        }
    };
    let kinds = &stored.catalog.0;
    check(
        "its list of resources",
        kinds.starts_with(&Catalog::default().0) && kinds.len() <= MAX_RESOURCES,
    )?;
    check("its configuration", stored.config.check().is_ok())?;
    check(
        "its clock",
        (0.0..=MAX_SECONDS).contains(&stored.clock.now.0),
    )?;
    let sequences = [
        stored.sequences.submission.0,
        stored.sequences.record,
        stored.allocations.last_id().0,
    ];
    let mut sequences = sequences
        .into_iter()
        .chain(position.map(|position| position.commit.0));
    check(
        "a counter",
        sequences.all(|last| last < MAX_SEQUENCE)
            && !stored.row_rules.contains_key(&RowRulesId::MAX),
    )?;
    check(
        "a node",
        stored.nodes.iter().all(|node| is_valid_node(stored, node)),
    )?;
    check(
        "a hold",
        stored
            .reservations()
            .flat_map(Reservation::nodes)
            .all(|node| has_node(stored, node)),
    )?;
    check(
        "a user",
        stored
            .owners
            .iter()
            .all(|owner| owner.pool.index() < stored.pools.len()),
    )?;
    check("its tree of accounts", has_shallow_accounts(stored))?;
    check(
        "a job",
        stored
            .jobs
            .iter()
            .flatten()
            .all(|record| is_valid_job(stored, record)),
    )?;
    check(
        "an allocation",
        stored
            .allocations
            .iter()
            .all(|allocation| is_valid_allocation(stored, allocation)),
    )?;
    let mut budgets = stored.budgets.iter();
    check(
        "a disruption budget",
        budgets.all(|(name, budget)| *name == budget.name && budget.check().is_ok()),
    )?;
    check("a move", has_valid_moves(stored))?;
    check(
        "a measurement",
        stored
            .usage
            .keys()
            .all(|&id| stored.allocations.get(id).is_some()),
    )
}

pub fn is_valid_ask(ask: &Ask, catalog: &Catalog) -> bool {
    ask.amounts.is_sorted_by(|a, b| a.0 < b.0)
        && ask
            .iter()
            .all(|(resource, amount)| resource.index() < catalog.0.len() && amount > 0)
}

fn has_shallow_accounts(stored: &Stored) -> bool {
    let pools = || stored.pools.iter().map(|pool| &pool.name);
    let mut with_parents = stored
        .users
        .iter()
        .filter(|(_, user)| user.parent().is_some());
    with_parents.all(|((user, own_pool), _)| {
        pools().chain([own_pool]).all(|pool| {
            stored
                .ancestors_of(user, pool)
                .nth(MAX_ACCOUNT_DEPTH)
                .is_none()
        })
    })
}

/// The batches must cover the moves exactly.
fn has_valid_moves(stored: &Stored) -> bool {
    let moves = &stored.moves;
    let batches = moves.batches.iter();
    let ids = batches.flat_map(|(first, batch)| first.0..batch.end.0);
    ids.eq(moves.each.keys().map(|id| id.0))
        && moves
            .batches
            .iter()
            .all(|(&first, batch)| first < batch.end)
        && moves.next_id().0 < MAX_SEQUENCE
        && moves.nodes().all(|node| has_node(stored, node))
}

fn has_node(stored: &Stored, id: NodeId) -> bool {
    id.index() < stored.nodes.len()
}

fn has_replica(stored: &Stored, job: &Job, group: GroupId, index: ReplicaIndex) -> bool {
    let is_in_range = match job.node_of(index) {
        Some(node) => has_node(stored, node),
        None => i64::from(index.base().0) < MAX_COUNT,
    };
    is_in_range && group.index() < job.groups.len()
}

fn is_valid_node(stored: &Stored, node: &Node) -> bool {
    let device_kinds = node.spec.devices.iter().map(|device| &device.kind);
    let mut names = node
        .spec
        .resources
        .iter()
        .map(|(name, _)| name)
        .chain(device_kinds);
    node.pool.index() < stored.pools.len()
        && node.spec.device_count() <= MAX_DEVICES_PER_NODE.into()
        && names.all(|name| stored.catalog.find(name).is_some())
}

/// Its current groups were checked when it was compiled.
fn is_valid_job(stored: &Stored, record: &JobRecord) -> bool {
    let job = &*record.job;
    let mut revisions = job.groups.iter().flat_map(|group| &group.revisions);
    let has_owner = |job: &Job| job.owner.index() < stored.owners.len();
    has_owner(job)
        && job
            .stable
            .as_deref()
            .is_none_or(|stable| has_owner(stable) && stable.stable.is_none())
        && job
            .spec
            .groups
            .iter()
            .all(|group| (0..=MAX_COUNT).contains(&group.count))
        && revisions.all(|revision| is_valid_ask(&revision.ask, &stored.catalog))
        && job.group_ids().all(|group| is_valid_group(job, group))
        && record.evaluations.is_sorted_by(|a, b| a.id < b.id)
        && record.deployments.is_sorted_by(|a, b| a.id < b.id)
        && record.replicas.iter().all(|(&(group, index), replica)| {
            has_replica(stored, job, group, index)
                && replica.failed_on.iter().all(|&node| has_node(stored, node))
                && (replica.restarts_as != Some(Version::Stable) || job.falls_back(group))
        })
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

fn is_valid_allocation(stored: &Stored, allocation: &Allocation) -> bool {
    is_valid_origin(stored, allocation.origin)
        && (1..=stored.allocations.last_id().0).contains(&allocation.id.0)
        && has_node(stored, allocation.node)
        && allocation.owner.index() < stored.owners.len()
        && is_valid_ask(&allocation.ask, &stored.catalog)
}

fn is_valid_origin(stored: &Stored, origin: Origin) -> bool {
    match origin {
        Origin::Row(row) => row
            .rules
            .is_none_or(|rules| stored.row_rules.contains_key(&rules)),
        Origin::Replica(replica) => {
            stored.has_job(replica.job) && {
                let job = &stored.job(replica.job).job;
                has_replica(stored, job, replica.group, replica.index)
                    && job
                        .group(replica.group)
                        .revision(replica.revision)
                        .is_some()
            }
        }
    }
}
