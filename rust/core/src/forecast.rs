//! Where and when blocked work would fit, if running work ended as expected and nothing else came.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use crate::model::{JobId, JobType, LaneId, NodeId, Totals};
use crate::place::{Limits, Placer, Request, copies_on};
use crate::queue::waiting;
use crate::search::Query;
use crate::state::{Allocation, Room, State, Status, Trial, When};

pub struct Forecast {
    pub amounts: Vec<(NodeId, Totals)>,
    /// `None` if it depends on work with no known run time.
    pub start: Option<f64>,
}

/// What stands between a copy and a node. Less is better.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Wait {
    /// The bits of the time by which all of it is expected to have gone.
    until: u64,
    /// Services do not end by themselves, so they are the last thing to wait for.
    services: u32,
    exits: u32,
}

/// For a group's next copy or, if the job is a gang, for all that it has waiting.
pub fn forecast(state: &State, placer: &mut Placer, id: JobId, lane: LaneId) -> Option<Forecast> {
    let job = state.job(id);
    let (mut amounts, mut until) = (BTreeMap::<NodeId, Totals>::new(), state.now().to_bits());
    let mut chosen = Vec::<(LaneId, NodeId)>::new();
    for lane in if job.spec.gang { largest_first(state, id) } else { vec![lane] } {
        let group = job.group(lane);
        let mut copies = if job.spec.gang { waiting(state, id, lane) } else { 1 };
        let request = Request { group: Some((id, lane)), ..Request::new(&group.demand) };
        let terms = placer.terms(state, &request, When::Empty);
        let (query, mut limits) = (placer.query(state, &group.demand), Limits::new(&terms));
        for (term, rule) in group.rules.iter().enumerate() {
            let counts = |lane| job.group(lane).rules.iter().any(|r| r.counter == rule.counter);
            let counted = chosen.iter().filter(|&&(lane, _)| counts(lane));
            counted.for_each(|&(_, node)| limits.assume(term, node));
        }
        let offer = |node: NodeId, placed: u32, amounts: &BTreeMap<NodeId, Totals>| {
            (placed < copies_on(query, node, Room::EMPTY)).then_some(())?;
            Some(Reverse((wait_for(query, id, node, amounts.get(&node))?, node, placed)))
        };
        let mut offers: BinaryHeap<_> =
            query.eligible.iter().filter_map(|n| offer(n, 0, &amounts)).collect();
        while copies > 0 {
            let Reverse((wait, node, placed)) = offers.pop()?;
            if limits.take(node, 1) == 1 {
                amounts.entry(node).or_default().add_ask(&group.demand.ask, 1);
                chosen.push((lane, node));
                (copies, until) = (copies - 1, until.max(wait.until));
                offers.extend(offer(node, placed + 1, &amounts));
            }
        }
    }
    // A hold is only amounts. Where just some devices will do, it must keep them all.
    for (lane, node) in chosen {
        let (demand, load) = (&job.group(lane).demand, state.load(node));
        if placer.query(state, demand).eligible.mask(node).is_some() {
            let held = amounts.entry(node).or_default();
            for (kind, _) in demand.ask.iter().filter(|&(kind, _)| load.has_devices(kind)) {
                held.add(kind, load.line(kind).usable - held.get(kind));
            }
        }
    }
    let start = Some(f64::from_bits(until)).filter(|start| start.is_finite());
    Some(Forecast { amounts: amounts.into_iter().collect(), start })
}

/// A job's groups in the order in which a gang is placed, while there is most to choose from.
pub fn largest_first(state: &State, id: JobId) -> Vec<LaneId> {
    let job = state.job(id);
    let capacity = state.tallies().capacity(state.facts(), state.account(job.account).pool);
    let mut lanes: Vec<_> = job.groups().map(|(lane, _)| lane).collect();
    lanes.sort_by_key(|&lane| {
        let ask = job.group(lane).demand.ask.iter();
        Reverse(ask.map(|(r, amount)| (f64::from(amount) / capacity.get(r) as f64).to_bits()).max())
    });
    lanes
}

/// What must leave a node before a copy fits beside `taken`.
fn wait_for(query: Query, job: JobId, node: NodeId, taken: Option<&Totals>) -> Option<Wait> {
    let Query { state, demand, eligible } = query;
    let (load, ask) = (state.load(node), &*demand.ask);
    let (mut short, room) = (Totals::of(ask, 1), Room { when: When::Now, ignores_hold: true });
    for (resource, _) in ask.iter() {
        let free = if load.has_devices(resource) {
            load.free(resource, When::Now)
        } else {
            load.room(resource, room)
        };
        short.add(resource, taken.map_or(0, |taken| taken.get(resource)) - free);
    }
    let is_short = |short: &Totals| short.as_slice().iter().any(|&amount| amount > 0);
    let mut wait = Wait::default();
    if !is_short(&short) && query.grant(node, room).is_some() {
        return Some(wait);
    }
    // Sums cannot tell when a port or a particular device comes free.
    let is_particular =
        !demand.selector.ports.is_empty() || ask.iter().any(|(r, _)| load.has_devices(r));
    let mut trial = is_particular.then(|| Trial::new(state, node));
    let lacks_things = |trial: &Trial| !trial.has_things(demand, eligible.mask(node));
    let mut exits: Vec<_> = state
        .allocations_on(node)
        .filter_map(|a| Some((expected_exit(state, job, a)?, a)))
        .collect();
    exits.sort_by_key(|&(exit, _)| exit);
    for ((until, is_service), allocation) in exits {
        let (details, is_stopping) = (allocation.details(), allocation.status == Status::Stopping);
        let has_things = !details.ports.is_empty() || !details.devices.is_empty();
        if allocation.ask.iter().any(|(resource, _)| short.get(resource) > 0)
            || (has_things && trial.as_ref().is_some_and(lacks_things))
        {
            trial.iter_mut().filter(|_| !is_stopping).for_each(|trial| trial.stop(allocation.id));
            short.add_ask(&allocation.ask, -1);
            wait = Wait {
                until,
                services: wait.services + u32::from(is_service),
                exits: wait.exits + 1,
            };
        }
    }
    (!is_short(&short) && !trial.as_ref().is_some_and(lacks_things)).then_some(wait)
}

/// The bits of the time, and whether it is a service. `None` if it is here to stay.
fn expected_exit(state: &State, waiter: JobId, allocation: &Allocation) -> Option<(u64, bool)> {
    if allocation.status == Status::Stopping {
        return Some((state.now().to_bits(), false));
    }
    let Some(copy) = allocation.copy() else { return Some((f64::INFINITY.to_bits(), false)) };
    let spec = &state.job(copy.job).spec;
    let stays =
        spec.kind == JobType::System || (copy.job == waiter && spec.kind == JobType::Service);
    let end =
        spec.expected_runtime.map_or(f64::INFINITY, |runtime| allocation.started_at + runtime.0);
    (!stays).then_some((end.max(state.now()).to_bits(), spec.kind == JobType::Service))
}
