//! Whether records agree with each other. In the middle of a commit they need not.

use super::records::depth_of;
use super::{Checked, check};
use crate::model::{
    AllocationId, JobId, MAX_ACCOUNT_DEPTH, MoveId, Name, NodeId, OwnerId, ReplicaRef, Version,
};
use crate::state::{Phase, State};

pub fn check_all(state: &State) -> Checked {
    let (stored, aggregates) = (state.stored(), state.aggregates());
    check("a hold", aggregates.pool_ids.len() == stored.pools.len())?;
    check(
        "a user",
        aggregates.owner_ids.len() == stored.owners.len()
            && state.owner_ids().all(|id| owner_agrees(state, id)),
    )?;
    check(
        "a node",
        aggregates.node_ids.len() == state.node_ids().count()
            && NodeId::all(stored.nodes.len()).all(|id| node_agrees(state, id)),
    )?;
    check(
        "a row's rules",
        aggregates.row_rules_ids.len() == stored.row_rules.len(),
    )?;
    let has_own_name = |id| state.find_job(&state.job(id).spec.id) == Some(id);
    let mut submissions: Vec<_> = state.job_ids().map(|id| state.job(id).submit_seq).collect();
    submissions.sort_unstable();
    check(
        "a job",
        submissions.is_sorted_by(|a, b| a < b)
            && (state.job_ids()).all(|id| has_own_name(id) && job_agrees(state, id)),
    )?;
    let mut measured = stored.usage.keys();
    check(
        "a measurement",
        measured.all(|&id| allocation_agrees(state, id)),
    )?;
    let moves = &stored.moves;
    check(
        "a move",
        moves.each.keys().all(|&id| move_agrees(state, id))
            && moves.batches.keys().all(|&id| batch_agrees(state, id)),
    )
}

/// Nothing occupies one that is down or removed.
pub fn node_agrees(state: &State, id: NodeId) -> bool {
    state.node(id).is_present() || state.allocations_on(id).next().is_none()
}

pub fn job_agrees(state: &State, id: JobId) -> bool {
    let mut groups = state.job_status(id).groups.iter();
    let mut replicas = state.job_record(id).replicas.keys();
    // Otherwise two allocations run one replica.
    groups.all(|status| status.active_allocations().count() == status.counts.active as usize)
        && replicas.all(|&(group, index)| replica_agrees(state, id.group(group).replica(index)))
}

/// A replica is filled by an allocation or by its record, and never by both.
pub fn replica_agrees(state: &State, id: ReplicaRef) -> bool {
    let (job, status) = (state.job(id.job), state.group_status(id.group_ref()));
    let (phase, restarts_as) = (state.replica_state(id))
        .map_or((Phase::Schedulable, None), |it| (it.phase, it.restarts_as));
    let is_running = status.allocation(id.index).is_some();
    let is_withheld = phase != Phase::Schedulable;
    // It is counted as empty if it was filled twice in the middle of a commit.
    let is_miscounted = (is_running || is_withheld)
        && !id.index.is_extra()
        && !status.filled.contains(id.index.index());
    let is_filled_twice =
        is_running && (is_withheld || restarts_as.is_some()) && job.wants(id.group, id.index);
    !is_miscounted
        && !is_filled_twice
        && (restarts_as != Some(Version::Stable) || job.falls_back(id.group))
}

/// Whether its reservations are its own, and for a group that the job has.
pub fn owner_agrees(state: &State, id: OwnerId) -> bool {
    let owner = state.owner(id);
    let holders = &state.aggregates().quota_reservations;
    owner.grant().is_none_or(|grant| {
        let mut quotas = grant.quotas.iter();
        (state.granted_job(grant)).is_none_or(|job| grant.group.index() < job.groups.len())
            && quotas.all(|quota| holders.get(&(quota.user.clone(), owner.pool)) == Some(&id))
    })
}

/// Whether it exists exactly if a batch covers it. One that has started needs its old allocation.
pub fn move_agrees(state: &State, id: MoveId) -> bool {
    let moves = &state.stored().moves;
    let batch = moves.batches.range(..=id).next_back();
    match (moves.each.get(&id), batch.filter(|(_, it)| id < it.end)) {
        (None, None) => true,
        (Some(record), Some(_)) if record.stage.is_over() => true,
        (Some(record), Some((_, batch))) => {
            let by_allocation = &state.aggregates().moves.by_allocation;
            !batch.is_over
                && by_allocation.get(&record.allocation) == Some(&id)
                && allocation_agrees(state, record.allocation)
        }
        _ => false,
    }
}

/// One that has ended has no measurements, and no move that has started waits for it.
pub fn allocation_agrees(state: &State, id: AllocationId) -> bool {
    let is_in_use = state.moved_to(id).is_some() || state.stored().usage.contains_key(&id);
    !(is_in_use && state.has_exited(id))
}

pub fn batch_agrees(state: &State, id: MoveId) -> bool {
    let batch = state.stored().moves.batches.get(&id);
    batch.is_none_or(|batch| !batch.is_over || state.moves_under_way(id).next().is_none())
}

/// Whether the trees are still shallow and without a cycle, once these users' parents have changed.
pub fn accounts_agree(state: &State, users: &[Name]) -> bool {
    let (stored, links) = (state.stored(), &state.aggregates().parent_links);
    let each = || (links.pools()).flat_map(|pool| users.iter().map(move |user| (user, pool)));
    // A height can be measured only once there is known to be no cycle.
    each().all(|(user, pool)| depth_of(stored, user, pool) <= MAX_ACCOUNT_DEPTH)
        && each().all(|(user, pool)| {
            depth_of(stored, user, pool) + links.height(stored, user, pool) <= MAX_ACCOUNT_DEPTH
        })
}
