//! The order in which a pool's waiting work is tried.

use crate::fair::{Claimant, Dru};
use crate::state::Rank;

/// The least goes first. A round serves by it, and `queue` lists by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct QueueOrder {
    tier: Tier,
    dru: Dru,
    rank: Rank,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Tier {
    Guaranteed,
    HasReservation,
    Other,
}

impl QueueOrder {
    pub fn of(claimant: &Claimant) -> Self {
        Self::new(claimant.is_guaranteed, claimant.dru, claimant.rank)
    }

    pub fn new(is_guaranteed: bool, dru: f64, rank: Rank) -> Self {
        Self {
            tier: if is_guaranteed {
                Tier::Guaranteed
            } else {
                Tier::Other
            },
            dru: Dru(dru),
            rank,
        }
    }

    /// A number that never falls as the order rises.
    pub fn without_rank(self) -> u32 {
        u32::from(self.tier > Tier::Guaranteed) << 31 | (self.dru.0.to_bits() >> 32) as u32
    }

    pub fn rank(self) -> Rank {
        self.rank
    }

    /// As it would be with every price at 1 and no past use, which time does not change.
    pub fn flat(claimant: &Claimant) -> Self {
        Self {
            dru: Dru(claimant.flat_dru),
            ..Self::of(claimant)
        }
    }

    /// For the job that the pool's reservation is for, which a round tries in a step of its own.
    pub fn with_reservation(self) -> Self {
        Self {
            tier: self.tier.min(Tier::HasReservation),
            ..self
        }
    }
}
