//! How each user stands.

use serde::Serialize;

use crate::cluster::Cluster;
use crate::fair::{
    DruColumns, DruLayout, OwnerPolicy, Prices, fill_dru_columns, settings_of, users_of,
    warnings_for,
};
use crate::model::{Name, NameMap, PoolId, Quantity, Resource, Totals, Warning};
use crate::state::State;

#[derive(Serialize)]
pub struct PoolShares {
    pub pool: Name,
    pub capacity: NameMap<Quantity>,
    pub prices: NameMap<f64>,
    pub users: Vec<UserShare>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
pub struct UserShare {
    pub user: Name,
    pub weight: f64,
    pub dru: f64,
    pub running: NameMap<Quantity>,
    /// With the resources that the user's setting omits filled in.
    pub guarantee: NameMap<Quantity>,
    /// How much running work would be safe: the guarantee times the threshold.
    pub protected: NameMap<Quantity>,
    /// The running work that is not safe.
    pub at_risk: NameMap<Quantity>,
    pub quota: NameMap<Quantity>,
}

impl Cluster {
    /// For [`Self::dru`]. It holds until the cluster changes.
    pub fn dru_layout(&self) -> DruLayout {
        DruLayout::of(&self.state)
    }

    /// Returns how many rows it filled, and each owner's user.
    pub fn dru(&mut self, layout: DruLayout, columns: DruColumns) -> (usize, Vec<Name>) {
        self.state.ensure_fair_share_index();
        let policies = self.indexes.policies.refresh(&self.state);
        let users = self
            .state
            .stored()
            .owners
            .iter()
            .map(|owner| owner.user.clone());
        (
            fill_dru_columns(&self.state, policies, layout, columns),
            users.collect(),
        )
    }

    /// For each pool, in order of name.
    pub fn shares(&mut self) -> Vec<PoolShares> {
        self.state.ensure_fair_share_index();
        let mut pools: Vec<_> = self
            .state
            .pool_ids()
            .map(|pool| pool_shares(&self.state, pool))
            .collect();
        pools.sort_by(|a, b| a.pool.cmp(&b.pool));
        pools
    }
}

fn pool_shares(state: &State, pool: PoolId) -> PoolShares {
    let catalog = &state.stored().catalog;
    let capacity = state.capacity(pool);
    let prices = Prices::of(state, pool);
    let users = users_of(state, pool).into_iter();
    PoolShares {
        pool: state.pool(pool).name.clone(),
        capacity: catalog.quantities(capacity.iter()),
        prices: capacity
            .iter()
            .map(|(resource, _)| (catalog.name(resource).clone(), prices.get(resource)))
            .collect(),
        users: users
            .map(|user| user_share(state, user, pool, &capacity, &prices))
            .collect(),
        warnings: warnings_for(state, pool)
            .iter()
            .map(Warning::to_string)
            .collect(),
    }
}

fn user_share(
    state: &State,
    user: &Name,
    pool: PoolId,
    capacity: &Totals,
    prices: &Prices,
) -> UserShare {
    let catalog = &state.stored().catalog;
    let policy = OwnerPolicy::new(
        &settings_of(state.stored(), user, &state.pool(pool).name),
        catalog,
        capacity,
    );
    let mut running = Totals::default();
    let mut safe = Totals::default();
    if let Some(&owner) = state.aggregates().owner_ids.get(&(user.clone(), pool)) {
        running.clone_from(state.active_total(owner));
        let work = state.active_work(owner);
        work.add_before(policy.protected_before(work), &mut safe);
    }
    let mut at_risk = running.clone();
    at_risk.add_all(&safe, -1);
    let guarantee_times = |times: f64| {
        let amounts = (0..).map(Resource).zip(policy.guarantee.iter().flatten());
        // Rounded down, but not for a float's last bit.
        let amounts =
            amounts.map(|(resource, amount)| (resource, (times * amount * (1.0 + 1e-12)) as i64));
        catalog.quantities(amounts.filter(|&(_, amount)| amount > 0))
    };
    UserShare {
        user: user.clone(),
        weight: policy.weight,
        dru: policy.dru(&running, prices),
        running: catalog.quantities(running.iter()),
        guarantee: guarantee_times(1.0),
        protected: guarantee_times(policy.safe_threshold),
        at_risk: catalog.quantities(at_risk.iter()),
        quota: catalog.quantities(policy.quota.iter().copied()),
    }
}
