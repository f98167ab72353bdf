//! Hard caps on what a user, or all below an account, may run: `quota` and `max_running`.

use crate::model::{AccountId, Allowance, Ask, Load, Name, OwnerId, Resource};
use crate::state::{QuotaReservation, State};

#[derive(Clone, Debug, PartialEq)]
pub struct Limit {
    /// Whose setting it is.
    pub user: Name,
    /// `None` if it caps the user's own work alone.
    pub account: Option<AccountId>,
    pub quota: Vec<(Resource, i64)>,
    pub max_running: Option<i64>,
}

/// One of the things that a limit caps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Capped {
    Amount(Resource),
    Allocations,
}

impl Capped {
    pub fn in_load(self, load: &Load) -> i64 {
        match self {
            Self::Amount(resource) => load.amounts.get(resource),
            Self::Allocations => load.allocations,
        }
    }

    pub fn in_ask(self, ask: &Ask) -> i64 {
        match self {
            Self::Amount(resource) => ask.get(resource).into(),
            Self::Allocations => 1,
        }
    }

    /// As callers know it.
    pub fn name(self, state: &State) -> Name {
        match self {
            Self::Amount(resource) => state.stored().catalog.name(resource).clone(),
            Self::Allocations => "max_running".into(),
        }
    }
}

impl Limit {
    pub fn caps(&self) -> impl Iterator<Item = (Capped, i64)> {
        let amounts = self
            .quota
            .iter()
            .map(|&(resource, cap)| (Capped::Amount(resource), cap));
        amounts.chain(self.max_running.map(|cap| (Capped::Allocations, cap)))
    }

    /// The work that counts against it, as one of the limits on `owner`.
    pub fn active<'s>(&self, state: &'s State, owner: OwnerId) -> &'s Load {
        match self.account {
            Some(account) => &state.accounts().all()[account.index()].active,
            None => state.active_load(owner),
        }
    }

    /// Whether `request` would be within it once all the work that ends by itself had ended.
    pub fn will_allow(&self, state: &State, owner: OwnerId, request: &Load) -> bool {
        let unending = match self.account {
            Some(account) => &state.accounts().all()[account.index()].unending,
            None => &state.aggregates().owners[owner.index()].unending,
        };
        self.exceeded(unending, |capped| capped.in_load(request))
            .is_none()
    }

    /// As [`Self::active`], with what is reserved for a blocked job.
    pub fn taken(&self, state: &State, owner: OwnerId) -> Load {
        let mut taken = self.active(state, owner).clone();
        if let Some((_, reservation)) = self.reservation(state, owner) {
            taken.add_all(&reservation.request, 1);
        }
        taken
    }

    /// What is reserved of it for a job that still waits, and whose job that is.
    pub fn reservation<'s>(
        &self,
        state: &'s State,
        owner: OwnerId,
    ) -> Option<(OwnerId, &'s QuotaReservation)> {
        let key = (self.user.clone(), state.owner(owner).pool);
        let holder = *state.aggregates().quota_reservations.get(&key)?;
        let grant = state
            .owner(holder)
            .grant()
            .filter(|grant| state.granted_job(grant).is_some())?;
        Some((
            holder,
            grant.quotas.iter().find(|quota| quota.user == self.user)?,
        ))
    }

    /// The first cap that adding `more` to `active` would pass. One that `more` asks nothing of is
    /// not passed, however much is active.
    pub fn exceeded(&self, active: &Load, more: impl Fn(Capped) -> i64) -> Option<(Capped, i64)> {
        self.caps().find(|&(capped, cap)| {
            let asked = more(capped);
            asked > 0 && asked > cap - capped.in_load(active)
        })
    }

    /// How many more such allocations it allows, and which cap they would reach.
    pub fn headroom(&self, active: &Load, ask: &Ask) -> Option<(Allowance, Capped)> {
        let asked_for = self.caps().filter(|&(capped, _)| capped.in_ask(ask) > 0);
        asked_for
            .map(|(capped, cap)| {
                (
                    Allowance::of((cap - capped.in_load(active)) / capped.in_ask(ask)),
                    capped,
                )
            })
            .min()
    }

    /// Whether it also caps the work of another owner.
    pub fn covers(&self, state: &State, of: OwnerId, other: OwnerId) -> bool {
        let accounts = state.accounts();
        self.account.map_or(of == other, |account| {
            accounts
                .path_from(accounts.of_owner(other))
                .any(|above| above == account)
        })
    }
}
