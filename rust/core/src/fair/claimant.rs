//! Where waiting work stands against other users' work, waiting or running.

use std::cmp::Ordering;

use super::{OwnerPolicy, Prices};
use crate::model::{JobId, JobType, OwnerId, Totals};
use crate::state::{Rank, State};

/// Dominant resource usage, as a sort key. It is never negative and never NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Dru(pub f64);

impl Eq for Dru {}

impl Ord for Dru {
    fn cmp(&self, other: &Self) -> Ordering {
        // For floats that are not negative, the order of the bits is the order of the values.
        self.0.to_bits().cmp(&other.0.to_bits())
    }
}

impl PartialOrd for Dru {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// The next replica of a waiting group, or a whole waiting gang.
#[derive(Clone, Copy, Debug)]
pub struct Claimant {
    pub job: JobId,
    pub owner: OwnerId,
    pub rank: Rank,
    pub is_gang: bool,
    /// A system job outranks work of a lower priority, whoever owns it.
    pub is_system: bool,
    pub is_guaranteed: bool,
    pub dru: f64,
    /// With every price at 1.
    pub flat_dru: f64,
}

impl Claimant {
    /// `cumulative` is its request plus that of all its owner's work that ranks before it.
    pub fn new(
        state: &State,
        id: JobId,
        rank: Rank,
        cumulative: &Totals,
        policy: &OwnerPolicy,
        prices: &Prices,
    ) -> Self {
        let job = state.job(id);
        Self {
            job: id,
            owner: job.owner,
            rank,
            is_gang: job.spec.gang,
            is_system: job.spec.kind == JobType::System,
            is_guaranteed: policy.guarantees(cumulative),
            dru: policy.dru(cumulative, prices),
            flat_dru: policy.dru(cumulative, &Prices::FLAT),
        }
    }

    /// Whether its owner runs anything of a lower priority.
    pub fn outranks_own_work(&self, state: &State) -> bool {
        let last = state.active_work(self.owner).last();
        last.is_some_and(|entry| entry.rank.priority > self.rank.priority)
    }
}
