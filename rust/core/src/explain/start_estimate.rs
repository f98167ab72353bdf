//! When waiting work would start, found by running rounds forward with no new input.
//!
//! Work ends when the forecast expects it to. Prices and measured use stay as they are.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::forecast::expected_exit;
use crate::model::{AllocationId, GroupRef, Name, Progress, Result, Seconds, Time};
use crate::round::{self, Indexes, Outcome};
use crate::state::{Allocation, Clock, Effect, State, Status};

const MAX_ROUNDS: usize = 1000;
/// With no exit to come, reservations lapse and are granted again for ever. So the rounds also end once
/// this many in a row, over this long, have placed and stopped nothing.
const MAX_EMPTY_ROUNDS: usize = 8;
const MAX_EMPTY_TIME: Seconds = Seconds(7.0 * 86_400.0);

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

/// Remembers the rounds that it has run, so that further questions about the same state need none.
#[derive(Default)]
pub struct StartEstimator {
    /// Each group that those rounds placed, and how many it took to place its first replica.
    starts: FxHashMap<GroupRef, (usize, StartEstimate)>,
    rounds: usize,
    /// No more could be run.
    is_exhausted: bool,
}

impl StartEstimator {
    /// Fills in the estimate of each group that is a key.
    pub(super) fn estimate(
        &mut self,
        state: &mut State,
        indexes: &mut Indexes,
        estimates: &mut StartEstimates,
        progress: &mut Progress,
    ) -> Result<()> {
        if estimates.is_empty() {
            return Ok(());
        }
        let hopeful = estimates.iter().filter(|(_, it)| !it.is_hopeless);
        let awaited: FxHashSet<_> = hopeful.map(|(&group, _)| group).collect();
        let knows_all = self.rounds > 0 && awaited.iter().all(|it| self.starts.contains_key(it));
        if !(knows_all || self.is_exhausted) {
            // At least twice as far, so that questions about ever later work cost little between them.
            let at_least = 2 * self.rounds;
            *self = state.with_rollback(|state| {
                Self::run_rounds(state, indexes, &awaited, at_least, progress)
            })?;
        }
        // No answer may depend on what was asked before.
        let rounds_for = |group| self.starts.get(group).map_or(self.rounds, |start| start.0);
        let rounds = awaited.iter().map(rounds_for).max().unwrap_or(1);
        for (group, estimate) in estimates {
            if let Some(&(_, found)) = self.starts.get(group).filter(|start| start.0 <= rounds) {
                *estimate = found;
            }
        }
        Ok(())
    }

    fn run_rounds(
        state: &mut State,
        indexes: &mut Indexes,
        awaited: &FxHashSet<GroupRef>,
        at_least: usize,
        progress: &mut Progress,
    ) -> Result<Self> {
        let mut found = Self::default();
        let mut exits = Exits::of(state);
        let mut unknown = awaited.len();
        let mut last_active = (0, state.now());
        loop {
            let outcome = round::run(state, indexes, progress)?;
            found.rounds += 1;
            for group in placed_groups(state, &outcome) {
                found.starts.entry(group).or_insert_with(|| {
                    unknown -= usize::from(awaited.contains(&group));
                    let estimate = StartEstimate {
                        start: Some(state.now()),
                        ..StartEstimate::default()
                    };
                    (found.rounds, estimate)
                });
            }
            if found.rounds == 1 {
                found.record_next_round(state, &outcome);
            }
            exits.add(
                state,
                outcome.placed.iter().chain(&outcome.stopped).copied(),
            );
            if exits.next_time().is_some()
                || !outcome.placed.is_empty()
                || !outcome.stopped.is_empty()
            {
                last_active = (found.rounds, state.now());
            }
            let is_stuck = found.rounds >= last_active.0 + MAX_EMPTY_ROUNDS
                && state.now() >= last_active.1 + MAX_EMPTY_TIME;
            let next = Time::earliest(exits.next_time(), outcome.next_event)
                .filter(|_| found.rounds < MAX_ROUNDS && !is_stuck);
            found.is_exhausted = next.is_none();
            match next {
                Some(time) if unknown > 0 || found.rounds < at_least => {
                    exits.advance_to(state, time)
                }
                _ => return Ok(found),
            }
        }
    }

    fn record_next_round(&mut self, state: &State, outcome: &Outcome) {
        let mut evictions = FxHashMap::<&Name, u32>::default();
        for &id in &outcome.stopped {
            if let Some(eviction) = &state.allocation(id).details().eviction {
                *evictions.entry(&eviction.job).or_default() += 1;
            }
        }
        for group in placed_groups(state, outcome) {
            if let Some((_, estimate)) = self.starts.get_mut(&group) {
                estimate.next_round += 1;
                estimate.evicts = evictions
                    .get(&state.job(group.job).spec.id)
                    .copied()
                    .unwrap_or(0);
            }
        }
    }
}

fn placed_groups<'a>(state: &'a State, outcome: &'a Outcome) -> impl Iterator<Item = GroupRef> {
    let placed = outcome.placed.iter().map(|&id| state.allocation(id));
    placed
        .filter(|allocation| allocation.details().moved_from.is_none())
        .filter_map(Allocation::group)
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
