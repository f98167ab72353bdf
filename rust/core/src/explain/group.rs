//! How one group of a job stands.

use serde::Serialize;

use super::headroom::{Excluded, Headroom, count_headroom};
use super::need::{Need, need, next_version, retry_times};
use super::queue::{QueueEntry, QueueStatus};
use super::reason::Reason;
use super::survey::{NODES_SHOWN, NodeFit, Survey, survey};
use super::utilisation::utilisation;
use super::verdict::{Copies, Evidence, Verdict};
use crate::model::{
    AllocationId, GroupRef, GroupVersion, JobId, JobType, Name, NameMap, NodeId, Quantity, Time,
    Totals,
};
use crate::place::Placer;
use crate::queue::{Missing, Pace, required};
use crate::round::Indexes;
use crate::rules::CapacityView;
use crate::state::{State, Status, When};

#[derive(Serialize)]
pub struct GroupExplanation {
    pub group: Name,
    pub verdict: Verdict,
    pub copies: Copies,
    pub retry_at: Option<Time>,
    pub queue: Option<QueueEntry>,
    /// The job whose reservation this group may not use.
    pub held_for: Option<Name>,
    /// How many nodes were looked at, and how many of them would take a replica.
    pub nodes: u32,
    pub fitting: u32,
    pub reasons: Vec<Reason>,
    pub best: Vec<NodeFit>,
    pub nearest: Vec<NodeFit>,
    pub placements: Vec<NodeFit>,
    /// Given if some replicas fit, but fewer than wait.
    pub room: Option<Headroom>,
    pub charges: NameMap<Charge>,
}

/// One resource, summed over a group's running replicas.
#[derive(Serialize)]
pub struct Charge {
    pub requested: Quantity,
    /// `None` if no replica has a fresh measurement.
    pub used: Option<Quantity>,
    pub charged: Quantity,
}

/// The verdict is always about all nodes. With `only`, the rest is about that one.
pub(super) fn explain_group(
    state: &mut State,
    indexes: &mut Indexes,
    group: GroupRef,
    only: Option<NodeId>,
    queue: Option<QueueEntry>,
) -> GroupExplanation {
    let need = need(state, &mut indexes.placer.eligibility, group);
    let version = next_version(state, group);
    let copies = Copies::of(state, group, need);
    let held_for = queue
        .as_ref()
        .and_then(|entry| reserved_against(state, group.job, entry));
    let view = CapacityView {
        when: When::AfterExits,
        includes_reserved: held_for.is_none(),
    };
    let (mut found, room) = survey_next_replica(state, indexes, version, need, view);
    let evidence = Evidence {
        group,
        copies,
        entry: queue.as_ref(),
        nodes: found.counts,
        fits_only_in_part: room.is_some(),
    };
    let verdict = evidence.verdict(state);
    if only.is_some() {
        found = state.with_rollback(|state| {
            remove_predecessors(state, group, only, need);
            survey(state, &mut indexes.placer, version, view, only)
        });
    }
    let mut placements = explain_placements(state, &mut indexes.placer, group, only, view);
    for fit in found
        .best
        .iter_mut()
        .chain(&mut found.nearest)
        .chain(&mut placements)
    {
        fit.utilisation = utilisation(state, [fit.id]);
    }
    GroupExplanation {
        group: state.job(group.job).group(group.group).name.clone(),
        verdict,
        copies,
        retry_at: retry_times(state, group).min(),
        queue,
        held_for,
        nodes: found.counts.all,
        fitting: found.counts.fitting,
        reasons: found.reasons,
        best: found.best,
        nearest: found.nearest,
        placements,
        room,
        charges: charges(state, group, only),
    }
}

/// Surveys all nodes for the next replica or, if none waits, for the last one again. The headroom is
/// given if it is less than what must be placed.
fn survey_next_replica(
    state: &mut State,
    indexes: &mut Indexes,
    version: GroupVersion,
    need: Need,
    view: CapacityView,
) -> (Survey, Option<Headroom>) {
    let group = version.group;
    state.with_rollback(|state| {
        remove_predecessors(state, group, None, need);
        let found = survey(state, &mut indexes.placer, version, view, None);
        let spec = &state.job(group.job).spec;
        if spec.kind.is_per_node() || found.counts.fitting == 0 || need.total() <= 1 {
            return (found, None);
        }
        let to_place = if state.starts_whole(group.job) {
            required(state, group) + need.replacements
        } else {
            need.missing
        };
        let headroom = count_headroom(state, indexes, version, view, Excluded::Omit);
        (
            found,
            (headroom.count < to_place.into()).then_some(headroom),
        )
    })
}

/// Ends the allocations whose place the replica in question would take.
fn remove_predecessors(state: &mut State, group: GroupRef, only: Option<NodeId>, need: Need) {
    let spec = &state.job(group.job).spec;
    let status = state.group_status(group);
    let predecessors: Vec<_> = if spec.kind.is_per_node() && only.is_some() {
        active(state, group, only).collect()
    } else if spec.kind.is_per_node() {
        status.allocations_to_replace().collect()
    } else if need.total() == 0 {
        active(state, group, only).next_back().into_iter().collect()
    } else if spec.gang && state.job_status(group.job).has_any(|counts| counts.leaving) {
        state.job_status(group.job).active_allocations().collect()
    } else if spec.gang {
        state
            .job_status(group.job)
            .allocations_to_replace()
            .collect()
    } else {
        let pace = Pace::new(state, group, Missing::Unplaceable);
        pace.next_to_stop().into_iter().collect()
    };
    for id in predecessors {
        remove(state, id);
    }
}

fn remove(state: &mut State, id: AllocationId) {
    state.edit_allocation(id, |allocation| allocation.status = Status::Complete);
}

/// The first few running replicas, each scored as if it were placed again now.
fn explain_placements(
    state: &mut State,
    placer: &mut Placer,
    group: GroupRef,
    only: Option<NodeId>,
    view: CapacityView,
) -> Vec<NodeFit> {
    let shown: Vec<_> = active(state, group, only).take(NODES_SHOWN).collect();
    let mut placements = Vec::new();
    for id in shown {
        let node = state.allocation(id).node;
        let found = state.with_rollback(|state| {
            remove(state, id);
            survey(state, placer, group.current(), view, Some(node))
        });
        placements.extend(found.best.into_iter().chain(found.nearest));
    }
    placements
}

/// The job whose reservation this one may not use.
fn reserved_against(state: &State, id: JobId, entry: &QueueEntry) -> Option<Name> {
    let job = state.job(id);
    let reservation = state.reservation(state.pool_of(id))?;
    let is_restart = job.spec.kind == JobType::Service
        && (entry.status == QueueStatus::Unqueued
            || state.job_status(id).has_any(|counts| counts.interrupted));
    if job.spec.kind.is_per_node()
        || is_restart
        || reservation.admits(job, entry.guaranteed, state.now())
    {
        return None;
    }
    let owner = state
        .job_ids()
        .map(|id| state.job(id))
        .find(|job| reservation.is_for(job))?;
    Some(owner.spec.id.clone())
}

fn active(
    state: &State,
    group: GroupRef,
    only: Option<NodeId>,
) -> impl DoubleEndedIterator<Item = AllocationId> {
    let allocations = state.group_status(group).active_allocations();
    allocations.filter(move |&id| only.is_none_or(|node| state.allocation(id).node == node))
}

fn charges(state: &State, group: GroupRef, only: Option<NodeId>) -> NameMap<Charge> {
    let catalog = &state.stored().catalog;
    let mut requested = Totals::default();
    let mut charged = Totals::default();
    let mut used = vec![None; catalog.0.len()];
    for id in active(state, group, only) {
        let allocation = state.allocation(id);
        let tracks = state.stored().tracks(id);
        requested.add_ask(&allocation.ask, 1);
        for (resource, _) in allocation.ask.iter() {
            charged.add(
                resource,
                state
                    .usage(allocation.node)
                    .charge(&allocation.ask, resource, tracks),
            );
        }
        for track in tracks.iter().filter(|track| !track.reading.stale) {
            *used[track.resource.index()].get_or_insert(0) += i64::from(track.reading.latest);
        }
    }
    let charges = requested.iter().map(|(resource, requested)| {
        let quantity = |amount| catalog.quantity(resource, amount);
        let charge = Charge {
            requested: quantity(requested),
            used: used[resource.index()].map(quantity),
            charged: quantity(charged.get(resource)),
        };
        (catalog.name(resource).clone(), charge)
    });
    charges.collect()
}
