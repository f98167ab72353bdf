//! When waiting work would start, found by running rounds forward with no new input.
//!
//! Work ends when the forecast expects it to. Prices and measured use stay as they are.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::FxHashMap;

use crate::forecast::expected_exit;
use crate::model::{AllocationId, GroupRef, Name, Progress, Result, Time};
use crate::round::{self, Indexes, Outcome};
use crate::state::{Clock, Effect, State, Status};

const MAX_ROUNDS: usize = 1000;

#[derive(Clone, Copy, Default)]
pub(super) struct StartEstimate {
    /// How many replicas a round would place now.
    pub next_round: u32,
    /// How many allocations it would evict for the job.
    pub evicts: u32,
    /// When the next replica would be placed.
    pub start: Option<Time>,
    /// No exit could help it, so no rounds are run for its sake.
    pub is_hopeless: bool,
}

pub(super) type StartEstimates = FxHashMap<GroupRef, StartEstimate>;

/// Fills in the estimate of each group that is a key.
pub(super) fn estimate_starts(
    state: &mut State,
    indexes: &mut Indexes,
    estimates: &mut StartEstimates,
    progress: &mut Progress,
) -> Result<()> {
    if estimates.is_empty() {
        return Ok(());
    }
    state.with_rollback(|state| {
        let mut exits = Exits::of(state);
        let mut unknown = estimates
            .values()
            .filter(|estimate| !estimate.is_hopeless)
            .count();
        for number in 0..MAX_ROUNDS {
            let outcome = round::run(state, indexes, progress)?;
            if number == 0 {
                record_next_round(state, &outcome, estimates);
            }
            unknown -= record_starts(state, &outcome, estimates);
            exits.add(
                state,
                outcome.placed.iter().chain(&outcome.stopped).copied(),
            );
            let due = outcome.next_event;
            match Time::earliest(exits.next_time(), due) {
                Some(time) if unknown > 0 => exits.advance_to(state, time),
                _ => break,
            }
        }
        Ok(())
    })
}

fn placed_groups<'a>(state: &'a State, outcome: &'a Outcome) -> impl Iterator<Item = GroupRef> {
    outcome
        .placed
        .iter()
        .filter_map(|&id| Some(state.allocation(id).replica()?.group_ref()))
}

fn record_next_round(state: &State, outcome: &Outcome, estimates: &mut StartEstimates) {
    let mut evictions = FxHashMap::<&Name, u32>::default();
    for &id in &outcome.stopped {
        if let Some(eviction) = &state.allocation(id).details().eviction {
            *evictions.entry(&eviction.job).or_default() += 1;
        }
    }
    for group in placed_groups(state, outcome) {
        if let Some(estimate) = estimates.get_mut(&group) {
            estimate.next_round += 1;
            estimate.evicts = evictions
                .get(&state.job(group.job).spec.id)
                .copied()
                .unwrap_or(0);
        }
    }
}

/// Returns how many groups that were not hopeless the round started for the first time.
fn record_starts(state: &State, outcome: &Outcome, estimates: &mut StartEstimates) -> usize {
    let mut started = 0;
    for group in placed_groups(state, outcome) {
        if let Some(estimate) = estimates
            .get_mut(&group)
            .filter(|estimate| estimate.start.is_none())
        {
            estimate.start = Some(state.now());
            started += usize::from(!estimate.is_hopeless);
        }
    }
    started
}

/// The allocations that are expected to exit, by when.
struct Exits(BinaryHeap<Reverse<(Time, AllocationId)>>);

impl Exits {
    fn of(state: &State) -> Self {
        let mut exits = Self(BinaryHeap::new());
        for job in state
            .job_ids()
            .filter(|&job| state.job(job).spec.time_to_finish().is_some())
        {
            exits.add(state, state.job_status(job).active_allocations());
        }
        for node in state
            .node_ids()
            .filter(|&node| state.usage(node).stopping > 0)
        {
            exits.add(state, state.usage(node).allocations.iter().copied());
        }
        exits
    }

    fn add(&mut self, state: &State, ids: impl Iterator<Item = AllocationId>) {
        for allocation in ids.map(|id| state.allocation(id)) {
            if !allocation.status.is_terminal()
                && let Some(time) = expected_exit(state, allocation).time()
            {
                self.0.push(Reverse((time, allocation.id)));
            }
        }
    }

    fn next_time(&self) -> Option<Time> {
        self.0.peek().map(|&Reverse((time, _))| time)
    }

    fn advance_to(&mut self, state: &mut State, now: Time) {
        state.apply(Effect::Clock(Clock {
            now,
            ..state.stored().clock
        }));
        while let Some(&Reverse((time, id))) = self.0.peek()
            && time <= now
        {
            self.0.pop();
            if !state.allocation(id).status.is_terminal() {
                state.end(id, Status::Complete, &mut Vec::new());
            }
        }
    }
}
