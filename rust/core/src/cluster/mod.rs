//! The engine's interface. [`commands`] change a cluster, each wholly or not at all, and [`queries`]
//! leave it as it was.

mod commands;
mod idle;
mod listing;
mod queries;

pub use commands::{
    AdoptionSpec, Amounts, CompiledRowRules, MAX_ROWS, MoveSpec, MoveStatus, Plan, RowNodes, Rows,
};
pub use listing::{ListedAllocation, Listing};
pub use queries::RebalanceSpec;

pub use crate::fair::{DruColumns, DruLayout};
use crate::gc::Collector;
pub use crate::gc::{FinishedRecord, KeepReason, deadlines, select};
pub use crate::search::{SimdLevel, Tuning};
pub use crate::state::{Details, Status};

use crate::containers::Cursor;
use crate::explain::{RowExplainer, StartEstimator};
use crate::fair::{GuaranteeChecks, record_use, update_prices};
use crate::model::{
    AllocationId, EventNumber, MAX_SECONDS, Result, StorageError, Time, Warning, require,
};
use crate::round::Indexes;
use crate::state::{
    Clock, ClockSource, Effect, Event, EventKind, Savepoint, Sequences, State, Stored,
};
use crate::storage::{self, Commit, LogPosition, SnapshotWriter};
use crate::submit::Submitter;
use idle::IdleRound;

/// The time of a call in seconds, and whose clock it comes from.
#[derive(Clone, Copy, Debug)]
pub enum Now {
    Wall(f64),
    Caller(f64),
}

/// Time never goes back: an earlier [`Now`] counts as the latest seen. Once a caller's clock has
/// moved it, the wall clock is refused.
pub struct Cluster {
    state: State,
    indexes: Indexes,
    submitter: Submitter,
    guarantee_checks: GuaranteeChecks,
    /// How far past use has been recorded, in the feed of changed owners.
    past_use_cursor: Cursor,
    /// Where each open transaction began, outermost first.
    transactions: Vec<Savepoint>,
    /// Commands call each other, and only the outermost records events.
    is_in_command: bool,
    /// The last commit, if the cluster was read from a store or commits to one.
    position: Option<LogPosition>,
    /// Not stored: passes fall on multiples of the interval, so any time since the last will do.
    last_gc_at: Time,
    collector: Collector,
    /// Of the last outermost transaction.
    effects_in_last_call: usize,
    idle_round: Option<IdleRound>,
    start_estimator: StartEstimator,
    /// The count of effects of the state that `start_estimator` is for.
    estimated_at: u64,
    row_explainer: RowExplainer,
}

impl Cluster {
    pub fn new(tuning: Tuning) -> Self {
        Self::from_state(State::new(Stored::default()), tuning)
    }

    fn from_state(mut state: State, tuning: Tuning) -> Self {
        Self {
            indexes: Indexes::new(tuning),
            submitter: Submitter::default(),
            guarantee_checks: GuaranteeChecks::of(&mut state),
            past_use_cursor: Cursor::default(),
            transactions: Vec::new(),
            is_in_command: false,
            position: None,
            last_gc_at: state.now(),
            collector: Collector::default(),
            effects_in_last_call: 0,
            idle_round: None,
            start_estimator: StartEstimator::default(),
            estimated_at: 0,
            row_explainer: RowExplainer::default(),
            state,
        }
    }

    /// An independent cluster, which belongs to no store.
    pub fn fork(&self) -> Self {
        Self::from_state(self.state.fork(), self.indexes.placer.tuning())
    }

    // Storage

    /// A snapshot, and the commits that followed it.
    pub fn restore(snapshot: &[u8], commits: &[Commit], tuning: Tuning) -> Result<Self> {
        let (state, position) = storage::load(snapshot, commits)?;
        Ok(Self {
            position,
            ..Self::from_state(state, tuning)
        })
    }

    /// Follows another cluster's log. Commits that it has are skipped, and each of the others is
    /// applied whole or not at all.
    pub fn apply_commits(&mut self, commits: &[Commit]) -> Result<()> {
        self.check_can_catch_up()?;
        let position = self.position.as_mut().ok_or(StorageError::NoLogPosition)?;
        let followed = storage::follow(&mut self.state, position, commits);
        self.mark_gc_done();
        followed
    }

    /// For catching up with a log that no longer reaches back far enough.
    pub fn swap(&mut self, newer: &mut Self) -> Result<()> {
        self.check_can_catch_up()?;
        std::mem::swap(self, newer);
        Ok(())
    }

    fn check_can_catch_up(&self) -> Result<()> {
        require!(
            !self.is_in_transaction(),
            "",
            "a cluster cannot catch up inside a transaction or trial"
        );
        Ok(())
    }

    pub fn last_ids(&self) -> (AllocationId, EventNumber) {
        let stored = self.state.stored();
        (stored.allocations.last_id(), stored.sequences.event)
    }

    /// After commits were lost: makes sure that no id up to these is issued.
    pub fn skip_ids(&mut self, allocation: AllocationId, event: EventNumber) -> Result<()> {
        require!(
            allocation.0.max(event.0) <= storage::MAX_SEQUENCE / 2,
            "",
            "an id is too large"
        );
        self.atomically(|Self { state, .. }| {
            let Stored {
                allocations,
                sequences,
                ..
            } = state.stored();
            let allocation = allocation.max(allocations.last_id());
            state.apply(Effect::Sequences(Sequences {
                event: event.max(sequences.event),
                ..*sequences
            }));
            state.apply(Effect::LastAllocation(allocation));
            let reason =
                "commits after the last event may have been lost, so their ids were skipped";
            state.note(Event::new(EventKind::Rescued).because(reason));
            Ok(())
        })
    }

    /// The state alone, so that equal clusters give equal bytes.
    pub fn snapshot(&self) -> Vec<u8> {
        storage::write_snapshot(self.state.stored(), None)
    }

    /// With the cluster's id and commit number, for its own store.
    pub fn checkpoint(&self) -> Vec<u8> {
        storage::write_snapshot(self.state.stored(), self.position)
    }

    /// Begins to write what [`Self::checkpoint`] would give now. Not inside a transaction.
    pub fn begin_snapshot(&mut self) -> SnapshotWriter {
        SnapshotWriter::begin(&mut self.state, self.position)
    }

    /// Its next part, of about this size. `None` if it must be begun again.
    pub fn continue_snapshot(&self, writer: &mut SnapshotWriter, bytes: usize) -> Option<Vec<u8>> {
        writer.next_part(&self.state, bytes)
    }

    /// Frees what has been kept for that snapshot, whether or not it is complete.
    pub fn end_snapshot(&mut self) {
        self.state.thaw();
    }

    pub fn position(&self) -> Option<LogPosition> {
        self.position
    }

    /// From now on, each commit follows `position` and is offered by [`Self::pending_commit`].
    pub fn start_log(&mut self, position: LogPosition) {
        self.position = Some(position);
        self.state.start_redo_log(storage::write_effect);
    }

    /// What a store must keep before [`Self::commit`] is called. `None` if that would not be final,
    /// or if there is nothing to keep.
    pub fn pending_commit(&self) -> Option<Commit<'_>> {
        let effects = self.state.redo_log();
        if !self.is_commit_final() || effects.is_empty() {
            return None;
        }
        Some(Commit::after(self.position?, effects))
    }

    // Transactions

    /// Opens a transaction. They nest, and only the outermost commit is final.
    pub fn begin(&mut self) {
        self.transactions.push(self.state.savepoint());
    }

    pub fn is_in_transaction(&self) -> bool {
        !self.transactions.is_empty()
    }

    /// Whether just one transaction is open.
    pub fn is_commit_final(&self) -> bool {
        self.transactions.len() == 1
    }

    pub fn commit(&mut self) {
        self.transactions.pop();
        if self.is_in_transaction() {
            return;
        }
        if !self.state.redo_log().is_empty() {
            self.position = self.position.map(LogPosition::next);
        }
        self.effects_in_last_call = self.state.uncommitted_effects();
        self.state.commit();
    }

    pub fn roll_back(&mut self) {
        if let Some(&start) = self.transactions.last() {
            self.state.roll_back(start);
        }
        self.commit();
    }

    /// Those that calls have found since this was last asked.
    pub fn take_warnings(&mut self) -> Vec<Warning> {
        std::mem::take(&mut self.submitter.warnings)
    }

    fn atomically<T>(&mut self, call: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.begin();
        let start = self.state.savepoint();
        let is_outermost = !std::mem::replace(&mut self.is_in_command, true);
        let result = call(self);
        if is_outermost {
            self.is_in_command = false;
            self.state.forget_resources_of_call();
            if result.is_ok() {
                self.state.record_events(start);
            }
        }
        if result.is_ok() {
            self.commit();
        } else {
            self.roll_back();
            self.submitter.warnings.clear();
        }
        result
    }

    // Time

    /// As [`Self::atomically`], after moving the clock.
    fn at_time<T>(&mut self, now: Now, call: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.atomically(|cluster| {
            cluster.advance_clock(now)?;
            call(cluster)
        })
    }

    /// Moves the clock, if `now` is later than it, and all that depends on time alone.
    fn advance_clock(&mut self, now: Now) -> Result<()> {
        let (seconds, source) = match now {
            Now::Wall(seconds) => (seconds, ClockSource::Wall),
            Now::Caller(seconds) => (seconds, ClockSource::Caller),
        };
        require!(
            (0.0..=MAX_SECONDS).contains(&seconds),
            "now",
            "must be seconds from 0 to {MAX_SECONDS:e}, not {seconds}"
        );
        require!(
            source == ClockSource::Caller || self.accepts_wall_clock(),
            "now",
            "must be given, because this cluster's time was set with now= and is not the wall clock's"
        );
        // The absolute value only turns -0 into 0.
        let now = Time(seconds.abs());
        let is_first = self.state.now_if_set().is_none();
        if is_first || now > self.state.now() {
            if !is_first {
                record_use(&mut self.state, &mut self.past_use_cursor);
            }
            let effects_before = self.state.effect_count();
            self.state.apply(Effect::Clock(Clock { now, source }));
            if is_first {
                self.date_down_nodes();
            }
            update_prices(&mut self.state);
            // Where the time or the prices decide anything, `due` says so.
            self.keep_idle_round(effects_before);
            self.expire_readings();
            self.state.assume_healthy();
        }
        Ok(())
    }

    /// For when the effects since there were so many have no bearing on it.
    fn keep_idle_round(&mut self, effects_before: u64) {
        if let Some(idle) = &mut self.idle_round
            && idle.effect_count == effects_before
        {
            idle.effect_count = self.state.effect_count();
        }
    }

    fn check_guarantees(&mut self) {
        self.submitter
            .warnings
            .extend(self.guarantee_checks.new_warnings(&mut self.state));
    }
}
