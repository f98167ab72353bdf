//! Where waiting work stands against other users' work, waiting or running.

use std::cmp::Ordering;

use super::{OwnerPolicy, Prices};
use crate::model::{Ask, GroupVersion, JobId, JobType, OwnerId, ResourceSet, Totals};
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
    /// The resources in which it is beyond its owner's guarantee, whether or not it asks for them.
    pub unguaranteed: ResourceSet,
    pub dru: f64,
    /// With every price at 1, and without past use.
    pub flat_dru: f64,
}

impl Claimant {
    /// `cumulative` is its request plus that of all its owner's work that ranks before it.
    pub fn new(
        state: &State,
        group: GroupVersion,
        cumulative: &Totals,
        policy: &OwnerPolicy,
        prices: &Prices,
    ) -> Self {
        let id = group.group.job;
        let job = state.job(id);
        let is_gang = state.starts_whole(id);
        let unguaranteed = policy.unguaranteed(cumulative);
        let asked = || resources_asked(state, is_gang.then_some(id), &state.demand(group).ask);
        Self {
            job: id,
            owner: job.owner,
            rank: Rank::of_waiting(job, group.group.group),
            is_gang,
            is_system: job.spec.kind == JobType::System,
            is_guaranteed: policy.guarantee.is_some() && !unguaranteed.intersects(asked()),
            unguaranteed,
            dru: policy.dru(cumulative, prices),
            flat_dru: policy.flat_dru(cumulative),
        }
    }

    /// Whether its owner runs anything of a lower priority.
    pub fn outranks_own_work(&self, state: &State) -> bool {
        let last = state.active_work(self.owner).last();
        last.is_some_and(|entry| entry.rank.priority > self.rank.priority)
    }
}

/// The resources on which a guarantee is judged: those of an ask, or all that its `gang` asks for.
/// Work that asks for nothing is judged on them all.
pub fn resources_asked(state: &State, gang: Option<JobId>, ask: &Ask) -> ResourceSet {
    let groups = gang.into_iter().flat_map(|gang| &state.job(gang).compiled);
    let asked: ResourceSet = groups
        .flat_map(|group| group.demand.ask.resources())
        .chain(ask.resources())
        .collect();
    if asked.is_empty() {
        ResourceSet::ALL
    } else {
        asked
    }
}
