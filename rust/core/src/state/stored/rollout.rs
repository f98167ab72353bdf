//! The progress of a job's latest update. Garbage collection leaves it for as long as the job.

use serde::Serialize;

use crate::model::{GroupId, JobVersion, Name, Time};

/// A job whose rollout is the default has no record of one.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rollout {
    pub promotion: Promotion,
    /// Whether a round has acted on it. Until then, added replicas start as the new version.
    pub has_begun: bool,
    /// The first round since it was submitted or promoted, or one of its replicas was marked healthy.
    pub waiting_since: Option<Time>,
    /// Why it failed or, for a rollback, why the version that was reverted did.
    pub failure: Option<Failure>,
    pub reverted_from: Option<JobVersion>,
    /// The groups that have been scaled since it was submitted. A revert keeps their counts.
    pub scaled: Vec<GroupId>,
    /// The groups for which the last round could not place a replica that was due.
    pub blocked: Vec<GroupId>,
    /// A replica that had the new version has returned as the stable one. From then on the stable
    /// version evicts nothing: the two may rank differently, and could take turns for ever.
    pub has_fallen_back: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Promotion {
    #[default]
    NotNeeded,
    Awaited,
    Given,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Failure {
    pub group: Name,
    pub kind: FailureKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    NotHealthyInTime,
    NoProgress,
    GaveUp,
}

impl Rollout {
    pub fn has_failed(&self) -> bool {
        self.failure.is_some() && self.reverted_from.is_none()
    }
}

impl Serialize for Failure {
    fn serialize<S: serde::Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&self.describe())
    }
}

impl Failure {
    /// As a clause that follows "because".
    pub fn describe(&self) -> String {
        let group = &self.group;
        match self.kind {
            FailureKind::NotHealthyInTime => {
                format!("a copy of {group:?} was not marked healthy within its health_deadline")
            }
            FailureKind::NoProgress => {
                format!("no new copy of {group:?} could start within its health_deadline")
            }
            FailureKind::GaveUp => {
                format!(
                    "a copy of {group:?} used all its reschedule attempts and was never healthy"
                )
            }
        }
    }
}
