//! The engine's face. Each call that changes anything does so wholly or not at all.

mod adopt;
mod batch;
mod catalogue;
mod jobs;
mod measure;
mod metrics;
mod nodes;
mod promises;
mod rehearsal;
mod rows;
mod settings;
mod shares;
mod sweep;
mod views;

use crate::fair::move_prices;
use crate::intake::{Intake, Warning};
use crate::model::{AllocationId, Error, JobId, MAX_SECONDS, NodeId, Pulse, Result, require};
use crate::place::Placer;
use crate::round::{self, Indexes};
use crate::search::Tuning;
use crate::snapshot;
use crate::state::{Allocation, Clock, ClockSource, Effect, Facts, Savepoint, State};
pub use adopt::AdoptionSpec;
pub use metrics::Metrics;
pub use rows::{Amounts, RowRules, Rows};
pub use shares::{PoolShares, UserShare};
pub use views::{Listing, Placement, Plan, Utilisation};

/// The time of a call, and whose clock it comes from.
#[derive(Clone, Copy, Debug)]
pub enum Time {
    Wall(f64),
    Caller(f64),
}

pub struct Cluster {
    pub(crate) state: State,
    pub(crate) indexes: Indexes,
    pub(crate) intake: Intake,
    row_rules: Option<rows::ParsedRules>,
    promises: promises::Promises,
    /// Where each open transaction began, outermost first.
    transactions: Vec<Savepoint>,
    /// Not a fact: passes fall on multiples of the interval, so any time since the last will do.
    collected_at: f64,
}

impl Cluster {
    pub fn new(tuning: Tuning) -> Self {
        Self::of(State::new(Facts::default()), tuning)
    }

    fn of(state: State, tuning: Tuning) -> Self {
        let indexes = Indexes {
            placer: Placer::new(tuning),
            standings: Default::default(),
            queue: Default::default(),
            vacancies: Default::default(),
        };
        let promises = promises::Promises::of(&state);
        Self {
            collected_at: state.now(),
            state,
            indexes,
            intake: Intake::default(),
            row_rules: None,
            promises,
            transactions: Vec::new(),
        }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn fork(&self) -> Self {
        Self::of(self.state.fork(), self.indexes.placer.tuning())
    }

    pub fn snapshot(&self) -> Vec<u8> {
        snapshot::write(self.state.facts())
    }

    pub fn restore(bytes: &[u8], tuning: Tuning) -> Result<Self> {
        Ok(Self::of(State::new(snapshot::read(bytes)?), tuning))
    }

    /// Applies what [`Self::log`] gave for one commit.
    pub fn replay(&mut self, log: &[u8]) -> Result<()> {
        snapshot::replay(&mut self.state, log).map(|()| self.note_collection())
    }

    /// From now on, keeps the effects of the open transaction for a store.
    pub fn start_logging(&mut self) {
        self.state.start_logging();
    }

    pub fn log(&self) -> &[u8] {
        self.state.log()
    }

    /// Opens a transaction. They nest, and only the outermost commit is final.
    pub fn begin(&mut self) {
        self.transactions.push(self.state.savepoint());
    }

    pub fn open_transactions(&self) -> usize {
        self.transactions.len()
    }

    pub fn commit(&mut self) {
        self.transactions.pop();
        if self.transactions.is_empty() {
            self.state.commit();
        }
    }

    pub fn roll_back(&mut self) {
        if let Some(&start) = self.transactions.last() {
            self.state.roll_back(start);
        }
        self.commit();
    }

    /// The slips that calls have found since this was last asked.
    pub fn take_warnings(&mut self) -> Vec<Warning> {
        std::mem::take(&mut self.intake.warnings)
    }

    pub(crate) fn atomically<T>(&mut self, call: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.begin();
        let result = call(self);
        if result.is_ok() {
            self.commit();
        } else {
            self.roll_back();
            self.intake.warnings.clear();
        }
        result
    }

    pub(crate) fn at_time<T>(
        &mut self,
        now: Time,
        call: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        self.atomically(|cluster| cluster.advance(now).and_then(|()| call(cluster)))
    }

    /// Moves the clock, if `time` is later than it, and all that depends on time alone.
    fn advance(&mut self, time: Time) -> Result<()> {
        let (now, source) = match time {
            Time::Wall(now) => (now, ClockSource::Wall),
            Time::Caller(now) => (now, ClockSource::Caller),
        };
        let clock = self.state.facts().clock;
        require!(
            (0.0..=MAX_SECONDS).contains(&now),
            "now",
            "must be seconds from 0 to {MAX_SECONDS:e}, not {now}"
        );
        let is_mixed = source == ClockSource::Wall && clock.source == ClockSource::Caller;
        require!(
            !is_mixed,
            "now",
            "must be given, because this cluster's time was set with now= and is not the wall clock's"
        );
        if now > clock.now || clock.source == ClockSource::Unset {
            self.state.apply(Effect::Clock(Clock { now: now.abs(), source }));
            if clock.source == ClockSource::Unset {
                self.date_down_nodes();
            }
            move_prices(&mut self.state);
            self.expire_readings();
        }
        Ok(())
    }

    pub fn schedule(&mut self, now: Time, dry_run: bool, pulse: &mut Pulse) -> Result<Plan> {
        self.atomically(|cluster| {
            let start = cluster.state.savepoint();
            cluster.advance(now)?;
            cluster.review_promises();
            let outcome = round::run(&mut cluster.state, &mut cluster.indexes, pulse)?;
            let plan = cluster.plan(outcome);
            if dry_run {
                cluster.state.roll_back(start);
            }
            Ok(plan)
        })
    }

    pub(crate) fn node_id(&self, name: &str) -> Result<NodeId> {
        let id = self.state.tallies().node_ids.get(name).copied();
        id.ok_or_else(|| Error::not_found(format_args!("there is no node {name:?}")))
    }

    pub(crate) fn job_id(&self, name: &str) -> Result<JobId> {
        let id = self.state.tallies().job_ids.get(name).copied();
        id.ok_or_else(|| Error::not_found(format_args!("there is no job {name:?}")))
    }

    /// The allocation if it still holds room. An id that was never issued is an error.
    pub(crate) fn live_allocation(&self, id: i64) -> Result<Option<&Allocation>> {
        let allocations = &self.state.facts().allocations;
        match u64::try_from(id).map(AllocationId) {
            Ok(id) if id.0 > 0 && id < allocations.next_id() => {
                Ok(allocations.get(id).filter(|a| a.status.holds_room()))
            }
            _ => Err(Error::not_found(format_args!("allocation {id} was never issued"))),
        }
    }
}
