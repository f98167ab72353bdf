//! Warns of users' settings that a pool cannot honour.

use super::{OwnerPolicy, settings_of};
use crate::model::{ANY, Name, PoolId, Warning};
use crate::state::State;

/// Remembers which pools have been warned of, so that each is named once until it is fixed.
#[derive(Default)]
pub struct GuaranteeChecks {
    overcommitted: Vec<PoolId>,
    /// The settings' epoch and the number of owners, at the last check.
    checked_at: (u64, usize),
}

impl GuaranteeChecks {
    /// Takes whatever is wrong already as known.
    pub fn of(state: &State) -> Self {
        let mut checks = Self::default();
        checks.new_warnings(state);
        checks
    }

    pub fn new_warnings(&mut self, state: &State) -> Vec<Warning> {
        let stored = state.stored();
        let mut warnings = Vec::new();
        let version = (state.aggregates().settings_epoch, stored.owners.len());
        if self.checked_at == version {
            return warnings;
        }
        self.checked_at = version;
        let known = std::mem::take(&mut self.overcommitted);
        if stored.users.values().all(|user| user.guarantee.is_none()) {
            return warnings;
        }
        for pool in state.pool_ids() {
            let Some(warning) = check_guarantees(state, pool) else {
                continue;
            };
            self.overcommitted.push(pool);
            if !known.contains(&pool) {
                warnings.push(warning);
            }
        }
        warnings
    }
}

/// All that is wrong with a pool's settings now.
pub fn warnings_for(state: &State, pool: PoolId) -> Vec<Warning> {
    let stored = state.stored();
    let mut warnings = Vec::from_iter(check_guarantees(state, pool));
    let pool = &*state.pool(pool).name;
    for user in stored
        .users
        .values()
        .filter(|user| [pool, ANY].contains(&&*user.pool))
    {
        for (setting, amounts) in [
            ("guarantee", &user.guarantee),
            ("quota", &user.quota),
            ("share", &user.share),
        ] {
            for (resource, _) in amounts.iter().flat_map(|amounts| amounts.iter()) {
                if stored.catalog.find(resource).is_none() {
                    let resource = resource.clone();
                    warnings.push(Warning::UnknownResource {
                        user: user.name.clone(),
                        setting,
                        resource,
                    });
                }
            }
        }
    }
    warnings
}

/// A warning if guarantees add up to more than the pool has of a resource that one of them names.
fn check_guarantees(state: &State, pool: PoolId) -> Option<Warning> {
    let stored = state.stored();
    let catalog = &stored.catalog;
    let pool_name = &state.pool(pool).name;
    let capacity = state.capacity(pool);
    let mut guaranteed = vec![0.0; catalog.0.len()];
    let mut is_named = vec![false; catalog.0.len()];
    for user in users_of(state, pool) {
        let settings = settings_of(stored, user, pool_name);
        let names = settings
            .guarantee
            .iter()
            .flat_map(|guarantee| guarantee.iter());
        for resource in names.filter_map(|(name, _)| catalog.find(name)) {
            is_named[resource.index()] = true;
        }
        let guarantee = OwnerPolicy::new(&settings, catalog, &capacity).guarantee;
        for (sum, amount) in guaranteed.iter_mut().zip(guarantee.iter().flatten()) {
            *sum += amount;
        }
    }
    let (resource, total) = capacity.iter().find(|&(resource, total)| {
        is_named[resource.index()] && guaranteed[resource.index()].round() > total as f64
    })?;
    let unit = catalog.unit(resource) as f64;
    Some(Warning::GuaranteesExceedCapacity {
        pool: pool_name.clone(),
        resource: catalog.name(resource).clone(),
        guaranteed: guaranteed[resource.index()].round() / unit,
        capacity: total as f64 / unit,
    })
}

/// Those with work or with settings in a pool, in order of name.
pub fn users_of(state: &State, pool: PoolId) -> Vec<&Name> {
    let name = &*state.pool(pool).name;
    let with_settings = state
        .stored()
        .users
        .keys()
        .filter(|(user, in_pool)| &**user != ANY && [name, ANY].contains(&&**in_pool))
        .map(|(user, _)| user);
    let with_work = state.owners_in(pool).map(|owner| &state.owner(owner).user);
    let mut users: Vec<_> = with_settings.chain(with_work).collect();
    users.sort_unstable();
    users.dedup();
    users
}
