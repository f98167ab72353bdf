//! What an eviction destroys: the victim's size times its run time.

use std::iter::Sum;
use std::ops::Add;

use smallvec::SmallVec;

use crate::model::{Ask, PoolId, Resource, Seconds, Time};
use crate::state::{Allocation, State, Status};

/// The whole pool, as a size.
const WHOLE_POOL: u128 = 1 << 52;

/// Work, as a dominant share of the pool times whole seconds. It is an integer, so that equal
/// victims tie and a bound can be met exactly.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Loss(u128);

/// What a set of victims costs. Less is better.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost {
    pub loss: Loss,
    /// The members of gangs that stop only because another does. It decides between equal losses.
    pub bystanders: u32,
}

/// Measures losses in one pool at one time.
pub struct LossMeter {
    /// By resource: the size of one unit.
    unit_sizes: SmallVec<[u64; 5]>,
    now: Time,
}

impl Loss {
    /// For how long the whole pool would have to run to do this much work.
    pub fn pool_time(self) -> Seconds {
        Seconds(self.0 as f64 / WHOLE_POOL as f64)
    }

    pub fn per_unit(self, amount: i32) -> f64 {
        self.0 as f64 / f64::from(amount)
    }

    /// Rounded down.
    pub fn fraction(self, part: i32, whole: i32) -> Self {
        Self(self.0 / whole as u128 * part as u128)
    }
}

impl Add for Loss {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }
}

impl Sum for Loss {
    fn sum<I: Iterator<Item = Self>>(losses: I) -> Self {
        losses.fold(Self::default(), Add::add)
    }
}

impl From<Loss> for Cost {
    fn from(loss: Loss) -> Self {
        Self {
            loss,
            bystanders: 0,
        }
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            loss: self.loss + other.loss,
            bystanders: self.bystanders.saturating_add(other.bystanders),
        }
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), Add::add)
    }
}

impl LossMeter {
    pub fn new(state: &State, pool: PoolId) -> Self {
        let capacity = state.capacity(pool);
        let unit_size = |&total: &i64| {
            (WHOLE_POOL as u64)
                .checked_div(total.max(0) as u64)
                .unwrap_or(0)
        };
        Self {
            unit_sizes: capacity.as_slice().iter().map(unit_size).collect(),
            now: state.now(),
        }
    }

    /// Of work that has requested these amounts since `started_at`.
    #[inline]
    pub fn of_amounts(
        &self,
        amounts: impl Iterator<Item = (Resource, i64)>,
        started_at: Time,
    ) -> Loss {
        let sizes = amounts.map(|(resource, amount)| {
            u128::from(self.unit_sizes.get(resource.index()).copied().unwrap_or(0)) * amount as u128
        });
        let seconds = (self.now - started_at).0 as u64;
        Loss(sizes.max().unwrap_or(0).saturating_mul(seconds.into()))
    }

    #[inline]
    pub fn of_ask(&self, ask: &Ask, started_at: Time) -> Loss {
        self.of_amounts(
            ask.iter()
                .map(|(resource, amount)| (resource, amount.into())),
            started_at,
        )
    }

    /// One that is pending has done nothing yet.
    pub fn of(&self, allocation: &Allocation) -> Loss {
        match allocation.status {
            Status::Running => self.of_ask(&allocation.ask, allocation.started_at),
            _ => Loss::default(),
        }
    }
}
