//! What waits, in the order in which a round would try it.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::need::{need, next_version};
use super::start_estimate::{StartEstimate, StartEstimates, StartEstimator};
use crate::fair::{Capped, Claimant, Limit, Prices};
use crate::model::{GroupRef, JobId, Load, Name, NameMap, Progress, Quantity, Result, Time};
use crate::queue::{
    Missing, Pace, QueueOrder, QueuedWork, has_waiting, members_of, quota_reserved_against,
    required, waiting,
};
use crate::round::Indexes;
use crate::state::State;

/// The waiting replicas of one group.
#[derive(Serialize)]
pub struct QueueEntry {
    pub job: Name,
    pub group: Name,
    pub user: Name,
    pub pool: Name,
    pub priority: i32,
    pub count: u32,
    pub resources: NameMap<Quantity>,
    pub status: QueueStatus,
    /// From 1, in its pool. A gang's groups share one.
    pub position: Option<u32>,
    pub dru: Option<f64>,
    pub guaranteed: bool,
    pub quota: Option<Excess>,
    pub blocked_since: Option<Time>,
    /// Its reservation, by node.
    pub held: NameMap<NameMap<Quantity>>,
    pub next_round: u32,
    pub evicts: u32,
    pub estimated_start: Option<Time>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum QueueStatus {
    Queued,
    OverQuota,
    /// Its replicas back off, or wait for evicted allocations to exit.
    Deferred,
    /// It would not fit even if the nodes that take work were empty.
    Unplaceable,
    /// A system job's replicas and replacements are placed before the queue is served.
    Unqueued,
}

/// The first cap that the next replica, or the gang, would pass.
#[derive(Clone, Serialize)]
pub struct Excess {
    pub resource: Name,
    pub quota: Quantity,
    pub running: Quantity,
    pub asked: Quantity,
    /// Whose limit it is: the owner's, or an account's above it.
    pub user: Name,
    /// What is reserved of it for another job, and which.
    pub held: Quantity,
    pub held_for: Option<Name>,
}

/// An entry without its names, as few are wanted when one job is explained.
#[derive(Clone, Copy)]
struct Waiter {
    group: GroupRef,
    status: QueueStatus,
    /// These two are `None` if a round would not try it from the queue.
    claimant: Option<Claimant>,
    position: Option<u32>,
}

/// Everything that waits: pool by pool, and last what has no position.
pub fn queue(
    state: &mut State,
    indexes: &mut Indexes,
    estimator: &mut StartEstimator,
    progress: &mut Progress,
) -> Result<Vec<QueueEntry>> {
    Ok(entries(state, indexes, None, estimator, progress)?
        .into_iter()
        .map(|(_, entry)| entry)
        .collect())
}

pub(super) fn entries_of(
    state: &mut State,
    indexes: &mut Indexes,
    job: JobId,
    estimator: &mut StartEstimator,
    progress: &mut Progress,
) -> Result<FxHashMap<GroupRef, QueueEntry>> {
    Ok(entries(state, indexes, Some(job), estimator, progress)?
        .into_iter()
        .collect())
}

fn entries(
    state: &mut State,
    indexes: &mut Indexes,
    only: Option<JobId>,
    estimator: &mut StartEstimator,
    progress: &mut Progress,
) -> Result<Vec<(GroupRef, QueueEntry)>> {
    state.ensure_fair_share_index();
    indexes.sync(state);
    let mut counted = Vec::new();
    let mut estimates = StartEstimates::default();
    for waiter in waiters(state, indexes, only) {
        let count = need(state, &mut indexes.placer.eligibility, waiter.group).total();
        if count > 0 {
            // Its own replicas may be what keeps it out.
            let has_running = state
                .job_status(waiter.group.job)
                .has_any(|counts| counts.active);
            let is_hopeless = waiter.status == QueueStatus::Unplaceable && !has_running;
            estimates.insert(
                waiter.group,
                StartEstimate {
                    is_hopeless,
                    ..StartEstimate::default()
                },
            );
            counted.push((waiter, count));
        }
    }
    estimator.estimate(state, indexes, &mut estimates, progress)?;
    indexes.sync(state);
    let entries = counted.into_iter().map(|(waiter, count)| {
        (
            waiter.group,
            describe(state, indexes, waiter, count, estimates[&waiter.group]),
        )
    });
    Ok(entries.collect())
}

/// The groups in the queue, and then those that may need a replica outside it.
fn waiters(state: &State, indexes: &Indexes, only: Option<JobId>) -> Vec<Waiter> {
    let is_wanted = |job: JobId| only.is_none_or(|only| only == job);
    let mut waiters = Vec::new();
    if only.is_none_or(|job| has_waiting(state, job)) {
        for waiter in in_queue_order(state, indexes) {
            let job = waiter.group.job;
            if !is_wanted(job) {
                continue;
            }
            if state.starts_whole(job) {
                let groups = state.groups(job).filter(|&group| waiting(state, group) > 0);
                waiters.extend(groups.map(|group| Waiter { group, ..waiter }));
            } else {
                waiters.push(waiter);
            }
        }
    }
    for job in indexes.queue.attention.jobs().filter(|&job| is_wanted(job)) {
        for group in state
            .groups(job)
            .filter(|&group| waiting(state, group) == 0)
        {
            waiters.push(Waiter {
                group,
                status: QueueStatus::Unqueued,
                claimant: None,
                position: None,
            });
        }
    }
    waiters
}

/// One for each entry of the queue.
fn in_queue_order(state: &State, indexes: &Indexes) -> Vec<Waiter> {
    let mut ranked = Vec::new();
    for owner in state.owner_ids() {
        let prices = Prices::of(state, state.owner(owner).pool);
        for (work, is_placeable) in indexes.queue.entries(owner) {
            ranked.push((
                waiter_for(state, indexes, work, is_placeable, &prices),
                work.rank,
            ));
        }
    }
    let pool_of = |waiter: &Waiter| &state.job(waiter.group.job).spec.pool;
    ranked.sort_by_cached_key(|(waiter, rank)| {
        let has_reservation = state.reservation_of(waiter.group.job).is_some();
        let order = waiter.claimant.as_ref().map(QueueOrder::of);
        let order = order.map(|order| {
            if has_reservation {
                order.with_reservation()
            } else {
                order
            }
        });
        (
            order.is_none(),
            pool_of(waiter),
            order,
            !has_reservation,
            *rank,
        )
    });
    let mut waiters: Vec<_> = ranked.into_iter().map(|(waiter, _)| waiter).collect();
    for in_pool in waiters.chunk_by_mut(|a, b| pool_of(a) == pool_of(b)) {
        for (position, waiter) in (1..).zip(
            in_pool
                .iter_mut()
                .filter(|waiter| waiter.claimant.is_some()),
        ) {
            waiter.position = Some(position);
        }
    }
    waiters
}

fn waiter_for(
    state: &State,
    indexes: &Indexes,
    work: QueuedWork,
    is_placeable: bool,
    prices: &Prices,
) -> Waiter {
    let Indexes {
        queue, policies, ..
    } = indexes;
    let claimant = is_placeable.then(|| {
        let group = state.queued(work.group());
        let cumulative = queue.cumulative_request(state, group);
        Claimant::new(
            state,
            group,
            &cumulative,
            &policies[state.job(work.job).owner],
            prices,
        )
    });
    let shape = &queue.shapes[work.shape];
    let is_kept_from_quota = claimant.is_some_and(|claimant| {
        quota_reserved_against(state, policies, &claimant, &shape.request).is_some()
    });
    let status = if !shape.could_fit {
        QueueStatus::Unplaceable
    } else if is_kept_from_quota || queue.is_over_quota(state, policies, work) {
        QueueStatus::OverQuota
    } else if is_placeable {
        QueueStatus::Queued
    } else {
        QueueStatus::Deferred
    };
    Waiter {
        group: work.group(),
        status,
        claimant,
        position: None,
    }
}

fn describe(
    state: &State,
    indexes: &Indexes,
    waiter: Waiter,
    count: u32,
    estimate: StartEstimate,
) -> QueueEntry {
    let Waiter {
        group,
        status,
        claimant,
        position,
    } = waiter;
    let catalog = &state.stored().catalog;
    let job = state.job(group.job);
    let held = state
        .reservation_of(group.job)
        .into_iter()
        .flat_map(|reservation| &reservation.amounts)
        .map(|(node, amounts)| {
            (
                state.node(*node).spec.id.clone(),
                catalog.quantities(amounts.iter()),
            )
        });
    let blocked = state
        .owner(job.owner)
        .blocked
        .as_ref()
        .filter(|blocked| blocked.submit_seq == job.submit_seq);
    let is_replacement =
        status == QueueStatus::Unqueued && !state.group_status(group).sets().to_replace.is_empty();
    QueueEntry {
        job: job.spec.id.clone(),
        group: job.group(group.group).name.clone(),
        user: job.spec.user.clone(),
        pool: job.spec.pool.clone(),
        priority: job.spec.priority,
        count,
        resources: catalog.quantities_of(&state.demand(next_version(state, group)).ask),
        status,
        position,
        dru: claimant.map(|claimant| claimant.dru),
        guaranteed: claimant.is_some_and(|claimant| claimant.is_guaranteed),
        quota: excess(state, indexes, group, is_replacement, claimant),
        blocked_since: blocked.map(|blocked| blocked.since),
        held: held.collect(),
        next_round: estimate.next_round,
        evicts: estimate.evicts,
        estimated_start: estimate.start,
    }
}

/// A replacement gets back the quota of what it replaces.
fn excess(
    state: &State,
    indexes: &Indexes,
    group: GroupRef,
    is_replacement: bool,
    claimant: Option<Claimant>,
) -> Option<Excess> {
    let job = state.job(group.job);
    let (mut replaced, mut asked) = (Load::default(), Load::default());
    let mut add = |group: GroupRef, new: u32, stopped: usize| {
        for id in state
            .group_status(group)
            .allocations_to_replace()
            .take(stopped)
        {
            replaced.add_ask(&state.allocation(id).ask, 1);
        }
        asked.add_ask(&state.demand(next_version(state, group)).ask, new.into());
    };
    if job.spec.gang && is_replacement {
        for group in state.groups(group.job) {
            let stopped = state.group_status(group).sets().to_replace.len();
            add(group, required(state, group) + stopped as u32, stopped);
        }
    } else if job.spec.gang {
        for (group, count) in members_of(state, group) {
            add(group, count, 0);
        }
    } else {
        let stops = Pace::new(state, group, Missing::Unplaceable).next_to_stop();
        add(group, 1, usize::from(is_replacement && stops.is_some()));
    }
    let excess_in = |limit: &Limit, held: &Load| {
        let mut running = limit.active(state, job.owner).clone();
        running.add_all(&replaced, -1);
        let mut taken = running.clone();
        taken.add_all(held, 1);
        let (capped, cap) = limit.exceeded(&taken, |capped| capped.in_load(&asked))?;
        let quantity = |amount| match capped {
            Capped::Amount(resource) => state.stored().catalog.quantity(resource, amount),
            Capped::Allocations => Quantity::Whole(amount),
        };
        Some(Excess {
            resource: capped.name(state),
            quota: quantity(cap),
            running: quantity(capped.in_load(&running)),
            asked: quantity(capped.in_load(&asked)),
            user: limit.user.clone(),
            held: quantity(capped.in_load(held)),
            held_for: None,
        })
    };
    let mut limits = indexes.policies[job.owner].limits.iter();
    limits
        .find_map(|limit| excess_in(limit, &Load::default()))
        .or_else(|| {
            let (limit, grant, reservation) =
                quota_reserved_against(state, &indexes.policies, &claimant?, &asked)?;
            let held_for = state
                .granted_job(grant)
                .map(|holder| holder.spec.id.clone());
            Some(Excess {
                held_for,
                ..excess_in(limit, &reservation.request)?
            })
        })
}
