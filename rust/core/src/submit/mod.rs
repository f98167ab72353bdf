//! Turns what callers describe into stored records: amounts into asks, job specs into versions,
//! and a node's resources into entries of the catalog.

mod ask;
mod job;
mod node;
mod succession;
mod update;

pub use ask::{AskBuilder, AskField};
pub use job::stop_job;
pub use update::{Decider, fail_update, finish_completed_updates, promote, revert};

use crate::model::{Ask, Interner, RecentGroups, Selector, Warning};

/// What submissions share from call to call.
#[derive(Default)]
pub struct Submitter {
    /// These make equal asks and selectors share their memory, and so compare quickly.
    pub asks: Interner<Ask>,
    pub selectors: Interner<Selector>,
    groups: RecentGroups,
    /// Those found since they were last taken.
    pub warnings: Vec<Warning>,
}
