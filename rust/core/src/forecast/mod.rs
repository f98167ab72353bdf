//! When running work is expected to end, and where that lets blocked work start.
//!
//! Backfill reservations and `estimated_start` both go by [`expected_exit`], and in both an
//! allocation that ends frees what it is charged, as it does in a real round.

mod reservation;

pub use reservation::{Forecast, forecast, largest_first};

use crate::model::Time;
use crate::state::{Allocation, State, Status};

/// The sooner compares as less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ExpectedExit {
    At(Time),
    /// A row, or batch work with no `expected_runtime`.
    Unknown,
    /// A service or a system job, whatever its `expected_runtime`.
    Never,
}

impl ExpectedExit {
    pub fn time(self) -> Option<Time> {
        match self {
            Self::At(time) => Some(time),
            Self::Unknown | Self::Never => None,
        }
    }
}

/// For an allocation that has not ended. One that is stopping, or overdue, is expected to exit now.
pub fn expected_exit(state: &State, allocation: &Allocation) -> ExpectedExit {
    if allocation.status == Status::Stopping {
        return ExpectedExit::At(state.now());
    }
    let Some(job) = allocation.job() else {
        return ExpectedExit::Unknown;
    };
    let spec = &state.job(job).spec;
    match spec.time_to_finish() {
        Some(runtime) => ExpectedExit::At(state.now().max(allocation.started_at + runtime)),
        None if spec.kind.finishes() => ExpectedExit::Unknown,
        None => ExpectedExit::Never,
    }
}
