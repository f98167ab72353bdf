//! The jobs that a round must look at, besides placing their waiting replicas.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::needs_attention;
use crate::model::{GroupId, JobId};
use crate::state::{Rank, State};

/// Judging a job reads all its groups, so that is put off until the list is read.
#[derive(Default)]
pub struct Attention {
    by_rank: BTreeMap<Rank, JobId>,
    ranks: FxHashMap<JobId, Rank>,
    changed: Vec<JobId>,
}

impl Attention {
    pub(super) fn note_change(&mut self, job: JobId) {
        if self.changed.last() != Some(&job) {
            self.changed.push(job);
        }
    }

    /// The queue must be up to date.
    pub fn catch_up(&mut self, state: &State) {
        self.changed.sort_unstable();
        self.changed.dedup();
        // A job may have come back in another slot, with the rank that it had.
        for rank in self.changed.iter().filter_map(|job| self.ranks.remove(job)) {
            self.by_rank.remove(&rank);
        }
        for job in self.changed.drain(..) {
            if state.stored().has_job(job) && needs_attention(state, job) {
                let rank = Rank::of_waiting(state.job(job), GroupId::MIN);
                self.ranks.insert(job, rank);
                self.by_rank.insert(rank, job);
            }
        }
    }

    /// In order of rank, as of the last [`Self::catch_up`].
    pub fn jobs(&self) -> impl Iterator<Item = JobId> {
        self.by_rank.values().copied()
    }
}
