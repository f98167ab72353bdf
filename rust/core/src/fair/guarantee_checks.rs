//! Warns of users' settings that a pool cannot honour.

use std::cmp::Reverse;

use super::{OwnerPolicy, settings_of};
use crate::model::{ANY, AccountId, Name, PoolId, Totals, UserSpec, Warning};
use crate::state::State;

/// Remembers which pools have been warned of, so that each is named once until it is fixed.
#[derive(Default)]
pub struct GuaranteeChecks {
    overcommitted: Vec<PoolId>,
    /// Whether the names of resources in the settings have been checked against some nodes.
    has_checked_names: bool,
    /// The settings' epoch and the number of owners, at the last check.
    checked_at: (u64, usize),
}

impl GuaranteeChecks {
    /// Takes whatever is wrong already as known.
    pub fn of(state: &mut State) -> Self {
        let mut checks = Self::default();
        checks.new_warnings(state);
        checks
    }

    /// For settings that have just been given. Those that came before any node are checked later.
    pub fn check_names(&mut self, state: &State, user: &UserSpec) -> Vec<Warning> {
        if self.has_checked_names {
            return unoffered_resources(state, user);
        }
        self.first_check_of_names(state)
    }

    fn first_check_of_names(&mut self, state: &State) -> Vec<Warning> {
        self.has_checked_names = state.present_nodes().next().is_some();
        let users = state
            .stored()
            .users
            .values()
            .take_while(|_| self.has_checked_names);
        users
            .flat_map(|user| unoffered_resources(state, user))
            .collect()
    }

    pub fn new_warnings(&mut self, state: &mut State) -> Vec<Warning> {
        state.ensure_accounts();
        let stored = state.stored();
        let mut warnings = Vec::new();
        let version = (state.aggregates().settings_epoch, stored.owners.len());
        if self.checked_at == version {
            return warnings;
        }
        self.checked_at = version;
        if !self.has_checked_names {
            warnings = self.first_check_of_names(state);
        }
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
    let users = stored
        .users
        .values()
        .filter(|user| [pool, ANY].contains(&&*user.pool));
    warnings.extend(users.flat_map(|user| unoffered_resources(state, user)));
    warnings
}

/// A warning for each resource that a user's settings name and no node has. None while there are
/// no nodes in the user's pool, since settings often come first.
fn unoffered_resources(state: &State, user: &UserSpec) -> Vec<Warning> {
    let catalog = &state.stored().catalog;
    let mut offered = Totals::default();
    for pool in state.pool_ids() {
        offered.add_all(&state.capacity(pool), 1);
    }
    let mut warnings = Vec::new();
    let has_nodes = |pool| {
        [ANY, &*state.pool(pool).name].contains(&&*user.pool)
            && state.capacity(pool) != Totals::default()
    };
    if !state.pool_ids().any(has_nodes) {
        return warnings;
    }
    for (setting, amounts) in [
        ("guarantee", &user.guarantee),
        ("quota", &user.quota),
        ("share", &user.share),
    ] {
        for (resource, _) in amounts.iter().flat_map(|amounts| amounts.iter()) {
            if catalog
                .find(resource)
                .is_none_or(|known| offered.get(known) == 0)
            {
                warnings.push(Warning::UnknownResource {
                    user: user.name.clone(),
                    setting,
                    resource: resource.clone(),
                });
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
    let accounts = state.accounts();
    // By account, what those below it are guaranteed. The pool comes last.
    let mut below = vec![vec![0.0_f64; catalog.0.len()]; accounts.all().len() + 1];
    let mut is_named = vec![false; catalog.0.len()];
    let mut users = users_of(state, pool);
    users.sort_by_cached_key(|user| Reverse(accounts.find(user, pool).unwrap_or(AccountId::MAX)));
    for user in users {
        let settings = settings_of(state, user, pool);
        let names = settings
            .guarantee
            .iter()
            .flat_map(|guarantee| guarantee.iter());
        for resource in names.filter_map(|(name, _)| catalog.find(name)) {
            is_named[resource.index()] = true;
        }
        let own = OwnerPolicy::new(&settings, None, catalog, &capacity).guarantee;
        let account = accounts.find(user, pool);
        let parent = settings
            .parent()
            .and_then(|parent| accounts.find(parent, pool));
        for resource in 0..catalog.0.len() {
            let own = own.as_ref().map_or(0.0, |own| own[resource]);
            let promised = account.map_or(own, |account| below[account.index()][resource].max(own));
            below[parent.map_or(accounts.all().len(), AccountId::index)][resource] += promised;
        }
    }
    let guaranteed = &below[accounts.all().len()];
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

/// Those with work, settings or children in a pool, in order of name.
pub fn users_of(state: &State, pool: PoolId) -> Vec<&Name> {
    let name = &*state.pool(pool).name;
    let with_settings = state
        .stored()
        .users
        .keys()
        .filter(|(user, in_pool)| &**user != ANY && [name, ANY].contains(&&**in_pool))
        .map(|(user, _)| user);
    let with_work = state.owners_in(pool).map(|owner| &state.owner(owner).user);
    let accounts = state
        .accounts()
        .all()
        .iter()
        .filter(|account| account.pool == pool);
    let with_children = accounts.map(|account| &account.user);
    let mut users: Vec<_> = with_settings
        .chain(with_work)
        .chain(with_children)
        .collect();
    users.sort_unstable();
    users.dedup();
    users
}
