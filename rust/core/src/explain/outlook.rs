//! When waiting work would start, found by playing rounds forward with no new input.
//!
//! Work ends when its `expected_runtime` is up, and what is told to stop exits at once. Prices and
//! charges stay as they are.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::cluster::Cluster;
use crate::model::{AllocationId, JobId, LaneId, Pulse, Result};
use crate::round::{self, Outcome};
use crate::state::{Allocation, Clock, Effect, State, Status};

const MAX_ROUNDS: usize = 1000;

#[derive(Clone, Copy, Default)]
pub struct Outlook {
    /// How many copies a round would place now.
    pub next_round: u32,
    /// How many allocations it would evict for the job.
    pub evicts: u32,
    /// When the next copy would be placed.
    pub start: Option<f64>,
    /// No exit could help it, so no rounds are played for its sake.
    pub is_hopeless: bool,
}

pub type Outlooks = FxHashMap<(JobId, LaneId), Outlook>;

/// The bits of each time at which an allocation is expected to exit.
type Exits = BTreeSet<(u64, AllocationId)>;

impl Cluster {
    /// Fills in the outlook of each group that is a key.
    pub(super) fn look_ahead(&mut self, outlooks: &mut Outlooks, pulse: &mut Pulse) -> Result<()> {
        if outlooks.is_empty() {
            return Ok(());
        }
        self.supposing(|Self { state, indexes, .. }| {
            let mut exits = expected_exits(state);
            let mut unknown = outlooks.values().filter(|outlook| !outlook.is_hopeless).count();
            for turn in 0..MAX_ROUNDS {
                let outcome = round::run(state, indexes, pulse)?;
                unknown -= note(state, &outcome, turn == 0, outlooks);
                let changed = outcome.placed.iter().chain(&outcome.stopped);
                exits.extend(changed.filter_map(|&id| expected_exit(state, state.allocation(id))));
                let exit = exits.first().map(|&(time, _)| f64::from_bits(time));
                let due = outcome.due.filter(|&due| due > state.now());
                match exit.into_iter().chain(due).reduce(f64::min) {
                    Some(time) if unknown > 0 => pass_until(state, time, &mut exits),
                    _ => break,
                }
            }
            Ok(())
        })
    }
}

/// Returns how many groups with hope the round started for the first time.
fn note(state: &State, outcome: &Outcome, is_next: bool, outlooks: &mut Outlooks) -> usize {
    let mut evictions = FxHashMap::<_, u32>::default();
    for &victim in outcome.stopped.iter().filter(|_| is_next) {
        if let Some(eviction) = &state.allocation(victim).details().eviction {
            *evictions.entry(&eviction.job).or_default() += 1;
        }
    }
    let mut started = 0;
    for copy in outcome.placed.iter().filter_map(|&id| state.allocation(id).copy()) {
        let Some(outlook) = outlooks.get_mut(&(copy.job, copy.lane)) else { continue };
        outlook.next_round += u32::from(is_next);
        if outlook.start.is_none() {
            outlook.start = Some(state.now());
            outlook.evicts = evictions.get(&state.job(copy.job).spec.id).copied().unwrap_or(0);
            started += usize::from(!outlook.is_hopeless);
        }
    }
    started
}

fn expected_exits(state: &State) -> Exits {
    let timed = state.job_ids().filter(|&id| state.job(id).spec.expected_runtime.is_some());
    let rosters = timed.flat_map(|id| &state.job_tally(id).rosters);
    let timed = rosters.flat_map(|roster| roster.occupants()).map(|(_, id)| state.allocation(id));
    let emptying = state.node_ids().filter(|&node| state.load(node).stopping > 0);
    let leaving = emptying.flat_map(|node| state.allocations_on(node));
    timed.chain(leaving).filter_map(|allocation| expected_exit(state, allocation)).collect()
}

fn expected_exit(state: &State, allocation: &Allocation) -> Option<(u64, AllocationId)> {
    let time = match allocation.status {
        Status::Stopping => state.now(),
        Status::Pending | Status::Running => {
            let spec = &state.job(allocation.copy()?.job).spec;
            allocation.started_at + spec.expected_runtime.filter(|_| spec.kind.finishes())?.0
        }
        _ => return None,
    };
    Some((time.max(state.now()).to_bits(), allocation.id))
}

fn pass_until(state: &mut State, now: f64, exits: &mut Exits) {
    state.apply(Effect::Clock(Clock { now, ..state.facts().clock }));
    while let Some(&(time, id)) = exits.first()
        && f64::from_bits(time) <= now
    {
        exits.pop_first();
        if state.allocation(id).status.holds_room() {
            state.end(id, Status::Complete, &mut Vec::new());
        }
    }
}
