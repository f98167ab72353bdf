//! The calls that change a cluster.

mod adopt;
mod amounts;
mod budgets;
mod gc;
mod jobs;
mod keyed_rows;
mod moves;
mod nodes;
mod rows;
mod settings;
mod usage;

use rustc_hash::FxHashSet;

pub use adopt::AdoptionSpec;
pub use amounts::{Amounts, MAX_ROWS};
pub use moves::{MoveSpec, MoveStatus};
pub use rows::{CompiledRowRules, RowNodes, Rows};

use super::{Cluster, IdleRound, Listing, Now};
use crate::model::{AllocationId, At, Name, Problem, Progress, RecordKey, Result, Time, require};
use crate::round::{self, Outcome};
use crate::state::State;

pub struct Plan {
    pub placed: Listing,
    pub stopped: Listing,
    pub waiting: u64,
    pub due: Option<Time>,
}

impl Cluster {
    /// Runs one round.
    pub fn schedule(&mut self, now: Now, dry_run: bool, progress: &mut Progress) -> Result<Plan> {
        self.atomically(|cluster| {
            let start = cluster.state.savepoint();
            cluster.advance_clock(now)?;
            cluster.check_guarantees();
            let known = cluster
                .idle_round
                .and_then(|idle| idle.plan(&cluster.state));
            let plan = known.map_or_else(|| cluster.run_round(progress), Ok)?;
            if dry_run {
                cluster.state.roll_back(start);
            }
            Ok(plan)
        })
    }

    fn run_round(&mut self, progress: &mut Progress) -> Result<Plan> {
        let Self { state, indexes, .. } = self;
        let start = state.savepoint();
        let outcome = round::run(state, indexes, progress)?;
        let due = round::exact_due(state, indexes, &outcome, progress)?;
        let Outcome {
            placed,
            stopped,
            waiting,
            ..
        } = outcome;
        let is_idle = !state.has_changed_since(start) && indexes.placer.tuning().indexes;
        self.idle_round = is_idle.then(|| IdleRound {
            effect_count: state.effect_count(),
            waiting,
            due,
        });
        Ok(Plan {
            placed: Listing::of(state, placed),
            stopped: Listing::of(state, stopped),
            waiting,
            due,
        })
    }
}

/// The id as a caller gave it, if its allocation has not ended. One that was never issued is an error.
fn live_allocation(state: &State, id: i64) -> Result<Option<AllocationId>> {
    let issued = u64::try_from(id)
        .map(AllocationId)
        .ok()
        .filter(|&id| id.0 > 0 && id < state.next_allocation_id());
    let id = issued.ok_or(Problem::NeverIssued {
        kind: "allocation",
        id,
    })?;
    let allocation = state.stored().allocations.get(id);
    Ok(allocation
        .is_some_and(|allocation| !allocation.status.is_terminal())
        .then_some(id))
}

/// A call's list of jobs or of nodes.
struct Batch<T> {
    specs: Vec<T>,
    /// The argument's name.
    field: &'static str,
    id_of: fn(&T) -> &Name,
    key_of: fn(Name) -> RecordKey,
}

impl<T> Batch<T> {
    /// Refuses an id that is given twice, and says in any error which spec it is about.
    fn try_each(
        self,
        progress: &mut Progress,
        mut take: impl FnMut(T) -> Result<()>,
    ) -> Result<()> {
        let Self {
            specs,
            field,
            id_of,
            key_of,
        } = self;
        let mut seen = FxHashSet::default();
        for (row, spec) in specs.into_iter().enumerate() {
            progress.check_interrupt(row as u64)?;
            let id = id_of(&spec).clone();
            require!(
                seen.insert(id.clone()),
                (field, row, "id"),
                "{id:?} is given twice"
            );
            take(spec)
                .map_err(|error| error.within(key_of(id)))
                .at((field, row))?;
        }
        Ok(())
    }
}
