//! Warns of users' settings that a pool cannot honour.

use super::Cluster;
use crate::fair::{Standing, settings_of};
use crate::model::{ANY, Name, PoolId, Totals};
use crate::state::State;

/// The pools that have been warned of, so that each hears once until it is sound again.
#[derive(Default)]
pub(super) struct Promises {
    overpromised: Vec<PoolId>,
    /// The epoch of settings and capacity, and the number of accounts, at the last review.
    reviewed: (u64, usize),
}

impl Promises {
    /// Takes what is so already as known.
    pub fn of(state: &State) -> Self {
        let mut promises = Self::default();
        promises.review(state);
        promises
    }

    /// Returns the new warnings.
    fn review(&mut self, state: &State) -> Vec<String> {
        let facts = state.facts();
        let version = (state.tallies().terms_epoch, facts.accounts.len());
        if std::mem::replace(&mut self.reviewed, version) == version {
            return Vec::new();
        }
        let known = std::mem::take(&mut self.overpromised);
        if facts.users.values().all(|user| user.guarantee.is_none()) {
            return Vec::new();
        }
        let warnings = (0..facts.pools.len()).map(PoolId::at).filter_map(|pool| {
            let warning = overpromised(state, pool)?;
            self.overpromised.push(pool);
            (!known.contains(&pool)).then_some(warning)
        });
        warnings.collect()
    }
}

impl Cluster {
    pub(super) fn review_promises(&mut self) {
        self.intake.warnings.extend(self.promises.review(&self.state));
    }
}

/// A warning if guarantees add up to more than the pool has of a resource that one of them names.
pub(super) fn overpromised(state: &State, pool: PoolId) -> Option<String> {
    let facts = state.facts();
    let (name, capacity) = (&facts.pools[pool.index()].name, state.tallies().capacity(facts, pool));
    let (mut promised, mut named) = (vec![0.0; facts.catalog.0.len()], Totals::default());
    for settings in users_of(state, pool).into_iter().map(|user| settings_of(facts, user, name)) {
        let names = settings.guarantee.iter().flat_map(|guarantee| guarantee.iter());
        names.filter_map(|(name, _)| facts.catalog.find(name)).for_each(|r| named.add(r, 1));
        let guarantee = Standing::new(&settings, &facts.catalog, &capacity).guarantee;
        promised.iter_mut().zip(guarantee.iter().flatten()).for_each(|(sum, one)| *sum += one);
    }
    let (resource, total) = capacity.iter().find(|&(resource, total)| {
        named.get(resource) > 0 && promised[resource.index()].round() > total as f64
    })?;
    let unit = facts.catalog.unit(resource) as f64;
    let (promised, total) = (promised[resource.index()].round() / unit, total as f64 / unit);
    let resource = facts.catalog.name(resource);
    Some(format!(
        "pool {name:?}: guarantees add up to {promised} {resource}, and there is {total}, so some may go unmet"
    ))
}

/// A warning for each setting that names a resource which the cluster has never heard of.
pub(super) fn unknown_resources(state: &State, pool: PoolId) -> Vec<String> {
    let (facts, mut warnings) = (state.facts(), Vec::new());
    let pool = &*facts.pools[pool.index()].name;
    for user in facts.users.values().filter(|user| [pool, ANY].contains(&&*user.pool)) {
        let maps = [("guarantee", &user.guarantee), ("quota", &user.quota), ("share", &user.share)];
        for (field, amounts) in maps {
            let names = amounts.iter().flat_map(|amounts| amounts.iter().map(|(name, _)| name));
            warnings.extend(names.filter(|name| facts.catalog.find(name).is_none()).map(|name| {
                format!("user {:?}: the {field} names {name:?}, which no node has", user.name)
            }));
        }
    }
    warnings
}

/// Those with work or with settings in a pool, in order of name.
pub(super) fn users_of(state: &State, pool: PoolId) -> Vec<&Name> {
    let facts = state.facts();
    let name = &*facts.pools[pool.index()].name;
    let named =
        facts.users.keys().filter(|(user, of)| &**user != ANY && [name, ANY].contains(&&**of));
    let active = facts.accounts.iter().filter(|account| account.pool == pool);
    let mut users: Vec<_> = named.map(|(user, _)| user).chain(active.map(|a| &a.user)).collect();
    users.sort_unstable();
    users.dedup();
    users
}
