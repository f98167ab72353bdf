//! Where and when blocked work would fit, if running work ended as expected and nothing else came.
//!
//! That time is the shadow time of EASY backfill (Lifka, 1995).

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use super::{ExpectedExit, expected_exit};
use crate::model::{GroupRef, JobId, JobType, NodeId, Resource, Time, Totals};
use crate::queue::waiting;
use crate::rules::{
    CapacityView, EligibilityCache, Query, Request, SimulatedNode, Tentative, Topology,
};
use crate::state::{Allocation, State, When};

pub struct Forecast {
    pub amounts: Vec<(NodeId, Totals)>,
    /// `None` if it depends on work with no known end.
    pub start: Option<Time>,
}

/// What stands between a replica and a node. Less is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Wait {
    /// When the last of it is expected to have gone; `None` if nothing is in the way.
    until: Option<ExpectedExit>,
    /// Services do not end by themselves, so they are the last thing to wait for.
    services: u32,
    exits: u32,
}

/// The nodes that have been chosen so far.
#[derive(Default)]
struct Choices {
    amounts: BTreeMap<NodeId, Totals>,
    replicas: Vec<(GroupRef, NodeId)>,
    tentative: Tentative,
    last_exit: Option<ExpectedExit>,
}

/// For a group's next replica or, if the job is a gang, for all that it has waiting.
pub fn forecast(
    state: &State,
    eligibility: &mut EligibilityCache,
    group: GroupRef,
) -> Option<Forecast> {
    let mut choices = Choices::default();
    if state.job(group.job).spec.gang {
        for group in largest_first(state, group.job) {
            choices.add(state, eligibility, group, waiting(state, group))?;
        }
    } else {
        choices.add(state, eligibility, group, 1)?;
    }
    // A reservation is only amounts. Where just some devices will do, it must keep them all.
    for &(group, node) in &choices.replicas {
        let query = Query::new(state, eligibility, state.demand(state.queued(group)));
        if query.eligible.allowed_devices(node).is_some() {
            let usage = state.usage(node);
            let amounts = choices.amounts.entry(node).or_default();
            for (kind, _) in query
                .demand
                .ask
                .iter()
                .filter(|&(kind, _)| usage.has_devices(kind))
            {
                amounts.add(kind, usage.resource(kind).usable - amounts.get(kind));
            }
        }
    }
    let start = choices
        .last_exit
        .map_or(Some(state.now()), ExpectedExit::time);
    Some(Forecast {
        amounts: choices.amounts.into_iter().collect(),
        start,
    })
}

/// A job's groups by falling dominant share: the order in which a gang is placed, so that the
/// largest have the most nodes to choose from.
pub fn largest_first(state: &State, job: JobId) -> Vec<GroupRef> {
    let capacity = state.capacity(state.pool_of(job));
    let dominant_share = |&group: &GroupRef| {
        let amounts = state.demand(group.current()).ask.iter();
        amounts
            .map(|(resource, amount)| f64::from(amount) / capacity.get(resource) as f64)
            .fold(0.0, f64::max)
    };
    let mut groups: Vec<_> = state.groups(job).collect();
    groups.sort_by(|a, b| dominant_share(b).total_cmp(&dominant_share(a)));
    groups
}

impl Choices {
    /// Gives each replica the node with the shortest wait. `None` if one has nowhere to go.
    fn add(
        &mut self,
        state: &State,
        eligibility: &mut EligibilityCache,
        group: GroupRef,
        replicas: u32,
    ) -> Option<()> {
        let request = Request::for_group(state, state.queued(group));
        let topology = Topology::for_request(state, eligibility, &request, When::Empty);
        let query = Query::new(state, eligibility, request.demand);
        // For the replica that would be the node's `nth` of this group.
        let candidate = |node: NodeId, nth: u32, amounts: &BTreeMap<NodeId, Totals>| {
            if !query.capacity(node, CapacityView::EMPTY).allows(nth) {
                return None;
            }
            Some(Reverse((
                wait_for(query, group.job, node, amounts.get(&node))?,
                node,
                nth,
            )))
        };
        let mut candidates: BinaryHeap<_> = query
            .eligible
            .iter()
            .filter_map(|node| candidate(node, 1, &self.amounts))
            .collect();
        let mut unplaced = replicas;
        while unplaced > 0 {
            let Reverse((wait, node, nth)) = candidates.pop()?;
            if self.tentative.place(&topology, node, 1) == 1 {
                unplaced -= 1;
                self.amounts
                    .entry(node)
                    .or_default()
                    .add_ask(&query.demand.ask, 1);
                self.replicas.push((group, node));
                self.last_exit = self.last_exit.max(wait.until);
                candidates.extend(candidate(node, nth + 1, &self.amounts));
            }
        }
        Some(())
    }
}

/// What must leave a node before a replica of `job` fits beside what is already `chosen` there.
fn wait_for(query: Query, job: JobId, node: NodeId, chosen: Option<&Totals>) -> Option<Wait> {
    let Query { state, demand, .. } = query;
    let mut simulated = SimulatedNode::new(query, node);
    let lacks = |simulated: &SimulatedNode, resource: Resource| {
        let needed =
            i64::from(demand.ask.get(resource)) + chosen.map_or(0, |chosen| chosen.get(resource));
        simulated.total_free(resource) < needed
    };
    let asked = || demand.ask.iter().map(|(resource, _)| resource);
    let has_amounts =
        |simulated: &SimulatedNode| !asked().any(|resource| lacks(simulated, resource));
    let mut wait = Wait {
        until: None,
        services: 0,
        exits: 0,
    };
    if has_amounts(&simulated) && simulated.fits(CapacityView::NOW.with_reserved()) {
        return Some(wait);
    }
    let mut exits: Vec<_> = state
        .allocations_on(node)
        .map(|allocation| (expected_exit(state, allocation), allocation))
        .filter(|&(exit, allocation)| {
            exit != ExpectedExit::Never || may_be_stopped(state, allocation, job)
        })
        .collect();
    exits.sort_by_key(|&(exit, _)| exit);
    for (exit, allocation) in exits {
        let frees = |resource| {
            let tracks = state.stored().tracks(allocation.id);
            allocation.ask.get(resource) > 0
                || state.usage(node).charge(&allocation.ask, resource, tracks) > 0
        };
        let details = allocation.details();
        let has_devices_or_ports = !details.ports.is_empty() || !details.devices.is_empty();
        if asked().any(|resource| frees(resource) && lacks(&simulated, resource))
            || (has_devices_or_ports && !simulated.has_devices_and_ports())
        {
            simulated.remove(allocation);
            // No time can be promised either way, so the count of services tells them apart.
            wait.until = Some(exit.min(ExpectedExit::Unknown));
            wait.services += u32::from(exit == ExpectedExit::Never);
            wait.exits += 1;
        }
    }
    (has_amounts(&simulated) && simulated.has_devices_and_ports()).then_some(wait)
}

/// Another job's service may yet be stopped or scaled down. A system job is on its node to stay.
fn may_be_stopped(state: &State, allocation: &Allocation, waiter: JobId) -> bool {
    allocation
        .job()
        .is_some_and(|job| job != waiter && state.job(job).spec.kind == JobType::Service)
}
