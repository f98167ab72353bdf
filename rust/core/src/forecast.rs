//! Where and when blocked work would fit, if running work ended as expected and nothing else came.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use crate::model::{Ask, JobId, JobType, LaneId, NodeId, Totals};
use crate::place::{Limits, Placer, Request, copies_on};
use crate::queue::waiting;
use crate::state::{Allocation, Room, State, Status, When};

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
    for (lane, group) in job.groups().filter(|&(other, _)| job.spec.gang || other == lane) {
        let mut copies = if job.spec.gang { waiting(state, id, lane) } else { 1 };
        let request = Request { group: Some((id, lane)), ..Request::new(&group.demand) };
        let terms = placer.terms(state, &request, When::Empty);
        let (query, mut limits) = (placer.query(state, &group.demand), Limits::new(&terms));
        let offer = |node: NodeId, placed: u32, amounts: &BTreeMap<NodeId, Totals>| {
            (placed < copies_on(query, node, Room::EMPTY)).then_some(())?;
            Some(Reverse((
                wait_for(state, id, node, &group.demand.ask, amounts.get(&node))?,
                node,
                placed,
            )))
        };
        let mut offers: BinaryHeap<_> =
            query.eligible.iter().filter_map(|n| offer(n, 0, &amounts)).collect();
        while copies > 0 {
            let Reverse((wait, node, placed)) = offers.pop()?;
            if limits.take(node, 1) == 1 {
                amounts.entry(node).or_default().add_ask(&group.demand.ask, 1);
                (copies, until) = (copies - 1, until.max(wait.until));
                offers.extend(offer(node, placed + 1, &amounts));
            }
        }
    }
    let start = Some(f64::from_bits(until)).filter(|start| start.is_finite());
    Some(Forecast { amounts: amounts.into_iter().collect(), start })
}

/// What must leave a node before `ask` fits beside `taken`, counting amounts only.
fn wait_for(
    state: &State,
    job: JobId,
    node: NodeId,
    ask: &Ask,
    taken: Option<&Totals>,
) -> Option<Wait> {
    let (load, mut short) = (state.load(node), Totals::of(ask, 1));
    for (resource, _) in ask.iter() {
        let room = Room { when: When::Now, ignores_hold: true };
        let free = if load.has_devices(resource) {
            load.free(resource, When::Now)
        } else {
            load.room(resource, room)
        };
        short.add(resource, taken.map_or(0, |taken| taken.get(resource)) - free);
    }
    let is_short = |short: &Totals| short.as_slice().iter().any(|&amount| amount > 0);
    let mut wait = Wait::default();
    if !is_short(&short) {
        return Some(wait);
    }
    let mut exits: Vec<_> = state
        .allocations_on(node)
        .filter_map(|a| Some((expected_exit(state, job, a)?, a)))
        .collect();
    exits.sort_by_key(|&(exit, _)| exit);
    for ((until, is_service), allocation) in exits {
        if allocation.ask.iter().any(|(resource, _)| short.get(resource) > 0) {
            short.add_ask(&allocation.ask, -1);
            wait = Wait {
                until,
                services: wait.services + u32::from(is_service),
                exits: wait.exits + 1,
            };
        }
    }
    (!is_short(&short)).then_some(wait)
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
