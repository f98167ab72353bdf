//! Finds the records that are finished, and deletes those whose time has come.
//!
//! When that is, is the caller's policy. What must stay whatever the time is decided here.

mod deadline;
mod renumber;
mod survey;
mod unfinished;

use crate::model::{JobId, JobType, Name};
use crate::state::Key;
pub use deadline::deadlines;
pub use renumber::shed_unnamed;
pub use survey::survey;
pub use unfinished::why_unfinished;

/// A finished record. In a survey it comes after the job and the evaluation that it belongs to.
pub struct Record {
    pub key: Key,
    pub status: &'static str,
    /// When it last changed.
    pub since: f64,
    pub job: Option<Owner>,
    pub user: Option<Name>,
    pub node: Option<Name>,
    /// Where its job and its evaluation stand in the survey, if they are finished too.
    pub job_row: Option<u32>,
    pub evaluation_row: Option<u32>,
    pub bond: Option<Bond>,
}

#[derive(Clone)]
pub struct Owner {
    pub id: JobId,
    pub name: Name,
    pub kind: JobType,
}

/// What keeps a finished record, however old it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Bond {
    Pinned,
    JobPinned,
    LiveWork,
    Unreplaced,
    CurrentBatch,
}

impl Bond {
    pub fn words(self) -> &'static str {
        match self {
            Self::Pinned => "it is pinned",
            Self::JobPinned => "its job is pinned",
            Self::LiveWork => "it has allocations that have not ended",
            Self::Unreplaced => "it failed, and its replacement has yet to be placed",
            Self::CurrentBatch => "it is of a batch job's current version, and goes with the job",
        }
    }
}
