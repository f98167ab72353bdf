//! Where and when blocked work would fit, if running work ended as expected and nothing else came.
//!
//! That time is the shadow time of EASY backfill (Lifka, 1995).

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use super::{ExpectedExit, Forecaster, expected_exit};
use crate::model::{
    AllocationId, CPU, Demand, GroupRef, MEMORY, Name, NodeId, PortSpec, Resource, Time, Totals,
};
use crate::rules::{
    CapacityView, EligibilityCache, Level, Query, Request, SimulatedNode, Tentative, Topology,
    available, is_open,
};
use crate::state::{Allocation, State, When};

const PREFETCHED_NODES: usize = 8;

pub struct Forecast {
    pub amounts: Vec<(NodeId, Totals)>,
    /// `None` if it depends on work with no known end.
    pub start: Option<Time>,
    /// False if nothing is in the way.
    pub awaits_exits: bool,
}

/// What stands between a replica and a node. Less is better.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Wait {
    /// When the last of it is expected to have gone; `None` if nothing is in the way.
    until: Option<ExpectedExit>,
    exits: u32,
}

impl Wait {
    fn and(self, other: Self) -> Self {
        Self {
            until: self.until.max(other.until),
            exits: self.exits + other.exits,
        }
    }
}

/// The nodes that have been chosen so far.
#[derive(Default)]
struct Choices {
    amounts: BTreeMap<NodeId, Totals>,
    /// The network of each.
    dynamic_ports: BTreeMap<NodeId, Vec<Name>>,
    replicas: Vec<(GroupRef, NodeId)>,
    tentative: Tentative,
    last_exit: Option<ExpectedExit>,
    exits: u64,
}

impl Forecaster<'_> {
    /// For `members` in the order of placing: at the tightest level of their topology that will have
    /// room, in the domain that will have it first. `None` if work that never ends is in the way.
    pub fn forecast(
        &self,
        eligibility: &mut EligibilityCache,
        members: &[(GroupRef, u32)],
    ) -> Option<Forecast> {
        let state = self.state;
        let groups: Vec<_> = members.iter().map(|&(group, _)| group).collect();
        let levels = if state.job(groups[0].job).spec.gang {
            Level::all_for(state, &groups)
        } else {
            vec![None]
        };
        let choices = levels.into_iter().find_map(|level| match level {
            None => self.choose(eligibility, members, None),
            Some(level) => {
                let domains = level.domains(state);
                let each = domains
                    .iter()
                    .filter_map(|nodes| self.choose(eligibility, members, Some(nodes)));
                each.min_by_key(|choices| (choices.last_exit, choices.exits))
            }
        })?;
        Some(self.summarise(eligibility, choices))
    }

    /// For replicas whose nodes are given, in the order of placing. `None` if one waits for work that
    /// never ends, or for a limit that no reservation helps with.
    pub fn forecast_on(
        &self,
        eligibility: &mut EligibilityCache,
        replicas: &[(GroupRef, NodeId)],
    ) -> Option<Forecast> {
        let state = self.state;
        let mut choices = Choices::new();
        for of_group in replicas.chunk_by(|a, b| a.0 == b.0) {
            let request = Request::for_group(state, state.queued(of_group[0].0));
            let topology = Topology::for_request(state, eligibility, &request, When::Empty);
            let query = Query::new(state, eligibility, request.demand);
            let wait_on = self.waits(&topology, query);
            for &(group, node) in of_group {
                if !choices.tentative.allows(&topology, node) {
                    choices.tentative.raise_least_counts(&topology);
                }
                let wait = wait_on(node, &choices)?;
                if choices.tentative.place(&topology, node, 1) == 0 {
                    return None;
                }
                choices.add(query, group, node, wait);
            }
        }
        Some(self.summarise(eligibility, choices))
    }

    /// Gives each replica the node with the shortest wait. `None` if one has nowhere to go.
    fn choose(
        &self,
        eligibility: &mut EligibilityCache,
        members: &[(GroupRef, u32)],
        within: Option<&[NodeId]>,
    ) -> Option<Choices> {
        let state = self.state;
        let mut choices = Choices::new();
        for &(group, mut unplaced) in members {
            let request = Request {
                within,
                ..Request::for_group(state, state.queued(group))
            };
            let topology = Topology::for_request(state, eligibility, &request, When::Empty);
            let query = Query::new(state, eligibility, request.demand);
            let port_taken = choices.nodes_with_a_port_of(state, request.demand);
            let wait_on = self.waits(&topology, query);
            // For the replica that would be the node's `nth` of this group.
            let candidate = |node: NodeId, nth: u32, chosen: &Choices| {
                if port_taken.contains(&node)
                    || !query.capacity(node, CapacityView::EMPTY).allows(nth)
                {
                    return None;
                }
                Some(Reverse((wait_on(node, chosen)?, node, nth)))
            };
            let first_on = |node| candidate(node, 1, &choices);
            let mut nodes = within.map_or_else(|| query.eligible.iter().collect(), <[_]>::to_vec);
            if let Some(with_exits) = self.nodes_with_exits {
                let now = CapacityView::NOW.with_reserved();
                nodes.retain(|&node| with_exits.contains(node.index()) || query.fits(node, now));
            }
            let firsts = nodes.chunks(PREFETCHED_NODES).flat_map(|nodes| {
                state.prefetch_work_on(nodes);
                nodes.iter().copied().filter_map(first_on)
            });
            let mut candidates: BinaryHeap<_> = firsts.collect();
            let mut refused = Vec::new();
            while unplaced > 0 {
                if candidates.is_empty() && choices.tentative.raise_least_counts(&topology) {
                    candidates.extend(refused.drain(..));
                }
                let next @ Reverse((wait, node, nth)) = candidates.pop()?;
                if choices.tentative.place(&topology, node, 1) == 1 {
                    unplaced -= 1;
                    choices.add(query, group, node, wait);
                    candidates.extend(candidate(node, nth + 1, &choices));
                } else {
                    refused.push(next);
                }
            }
        }
        Some(choices)
    }

    fn summarise(&self, eligibility: &mut EligibilityCache, mut choices: Choices) -> Forecast {
        let state = self.state;
        // A reservation is only amounts. Where just some devices will do, it must keep them all.
        for &(group, node) in &choices.replicas {
            let query = Query::new(state, eligibility, state.demand(state.queued(group)));
            if query.eligible.allowed_devices(node).is_some() {
                let usage = state.usage(node);
                let amounts = choices.amounts.entry(node).or_default();
                for kind in query
                    .demand
                    .ask
                    .resources()
                    .filter(|&kind| usage.has_devices(kind))
                {
                    amounts.add(kind, usage.resource(kind).usable - amounts.get(kind));
                }
            }
        }
        Forecast {
            start: choices
                .last_exit
                .map_or(Some(state.now()), ExpectedExit::time),
            awaits_exits: choices.last_exit.is_some(),
            amounts: choices.amounts.into_iter().collect(),
        }
    }

    /// For each node: when the last peer that a replica must be apart from is expected to have gone.
    pub fn last_exit_of_peers<'t>(
        &'t self,
        topology: &'t Topology,
    ) -> impl Fn(NodeId) -> Option<ExpectedExit> {
        let for_peers = self.waits_for_peers(topology);
        move |node| for_peers(node).until
    }

    fn waits_for_peers<'t>(&'t self, topology: &'t Topology) -> impl Fn(NodeId) -> Wait {
        let by_rule = topology.summarise_peers(self.state, |wait: Wait, peer| {
            wait.and(Wait {
                until: Some(self.exit_of(peer)),
                exits: 1,
            })
        });
        move |node| by_rule(node).into_iter().fold(Wait::default(), Wait::and)
    }

    /// For each node, what a replica waits for: room, and the exit of the peers that it must be apart
    /// from. `None` if it would wait for ever.
    fn waits<'t>(
        &'t self,
        topology: &'t Topology,
        query: Query<'t>,
    ) -> impl Fn(NodeId, &Choices) -> Option<Wait> {
        let for_peers = self.waits_for_peers(topology);
        move |node, chosen| {
            let peers = topology.must_outlast_wait_on(self.state, node, |peer| self.exit_of(peer));
            let for_room = self.wait_for_room(query, node, chosen, &peers)?;
            let wait = for_room.and(for_peers(node));
            (wait.until != Some(ExpectedExit::Never)).then_some(wait)
        }
    }

    /// What must leave a node before a replica fits beside what is already chosen there. The
    /// `peers` must stay.
    fn wait_for_room(
        &self,
        query: Query,
        node: NodeId,
        choices: &Choices,
        peers: &[AllocationId],
    ) -> Option<Wait> {
        let chosen = choices.amounts.get(&node);
        let ports = choices.dynamic_ports.get(&node);
        let has_ports = |simulated: &SimulatedNode| {
            ports.is_none_or(|taken| simulated.has_dynamic_ports_beside(taken))
        };
        let Query { state, demand, .. } = query;
        let mut simulated = SimulatedNode::new(query, node);
        let lacks = |simulated: &SimulatedNode, resource: Resource| {
            let needed = i64::from(demand.ask.get(resource))
                + chosen.map_or(0, |chosen| chosen.get(resource));
            simulated.total_free(resource) < needed
        };
        // A passed cap on CPU or memory shuts out even work that asks for none.
        let asked = || demand.ask.resources().chain([CPU, MEMORY]);
        let has_amounts =
            |simulated: &SimulatedNode| !asked().any(|resource| lacks(simulated, resource));
        let fits = |simulated: &SimulatedNode| {
            has_amounts(simulated)
                && has_ports(simulated)
                && simulated.fits(CapacityView::NOW.with_reserved())
        };
        let mut wait = Wait::default();
        if fits(&simulated) {
            return Some(wait);
        }
        let mut exits: Vec<_> = state
            .allocations_on(node)
            .filter(|allocation| !peers.contains(&allocation.id))
            .map(|allocation| (self.exit_of(allocation), allocation))
            .filter(|&(exit, _)| exit != ExpectedExit::Never)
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
                || (!details.ports.is_empty() && !has_ports(&simulated))
                || !simulated.is_open()
            {
                simulated.remove(allocation);
                wait.until = Some(exit);
                wait.exits += 1;
            }
        }
        fits(&simulated).then_some(wait)
    }
}

/// Whether a node's services, as they are charged and measured now, leave these amounts to come
/// free. Devices are not judged.
pub fn will_come_free(state: &State, node: NodeId, amounts: &Totals) -> bool {
    let ends = |allocation: &&Allocation| expected_exit(state, allocation) != ExpectedExit::Never;
    if state
        .allocations_on(node)
        .all(|allocation| ends(&allocation))
    {
        return true;
    }
    let mut usage = state.usage(node).clone();
    for allocation in state.allocations_on(node).filter(ends) {
        usage.remove(allocation, state.stored().tracks(allocation.id));
    }
    is_open(&usage, When::Now)
        && amounts.iter().all(|(resource, amount)| {
            usage.has_devices(resource)
                || amount <= available(&usage, resource, CapacityView::NOW.with_reserved())
        })
}

impl Choices {
    fn new() -> Self {
        Self {
            tentative: Tentative::once_peers_have_exited(),
            ..Self::default()
        }
    }

    /// Where a replica that has been chosen needs one of the demand's static ports.
    fn nodes_with_a_port_of(&self, state: &State, demand: &Demand) -> BTreeSet<NodeId> {
        let is_wanted = |port: &PortSpec| {
            let mut wanted = demand.selector.ports.iter();
            port.number.is_some()
                && wanted
                    .any(|other| (other.number, &other.network) == (port.number, &port.network))
        };
        let clashes = |group| {
            state
                .demand(state.queued(group))
                .selector
                .ports
                .iter()
                .any(is_wanted)
        };
        let clashing = self.replicas.iter().filter(|&&(group, _)| clashes(group));
        clashing.map(|&(_, node)| node).collect()
    }

    fn add(&mut self, query: Query, group: GroupRef, node: NodeId, wait: Wait) {
        self.amounts
            .entry(node)
            .or_default()
            .add_ask(&query.demand.ask, 1);
        for network in query.demand.selector.dynamic_port_networks() {
            let taken = self.dynamic_ports.entry(node).or_default();
            taken.push(network.clone());
        }
        self.replicas.push((group, node));
        self.last_exit = self.last_exit.max(wait.until);
        self.exits += u64::from(wait.exits);
    }
}
