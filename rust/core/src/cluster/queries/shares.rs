//! How each user stands.

use serde::Serialize;

use crate::cluster::Cluster;
use crate::fair::{
    DruColumns, DruLayout, History, OwnerPolicies, OwnerPolicy, Prices, add_past_use,
    fill_dru_columns, settings_of, users_of, warnings_for,
};
use crate::model::{Load, Name, NameMap, PoolId, Quantity, Resource, Totals, Warning};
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
    pub parent: Option<Name>,
    /// An account's amounts are sums over all below it.
    pub is_account: bool,
    /// What DRU is divided by.
    pub effective_weight: f64,
    pub past_use: NameMap<f64>,
    pub copies: i64,
    pub max_running: Option<i64>,
}

impl Cluster {
    /// For [`Self::dru`]. It holds until the cluster changes.
    pub fn dru_layout(&self) -> DruLayout {
        DruLayout::of(&self.state)
    }

    /// Returns how many rows it filled, and each owner's user.
    pub fn dru(&mut self, layout: DruLayout, columns: DruColumns) -> (usize, Vec<Name>) {
        self.state.ensure_fair_share_index();
        self.indexes.sync(&mut self.state);
        let policies = &self.indexes.policies;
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
        self.indexes.sync(&mut self.state);
        let sums = Sums::of(&self.state, &self.indexes.policies);
        let mut pools: Vec<_> = self
            .state
            .pool_ids()
            .map(|pool| pool_shares(&self.state, &self.indexes.policies, &sums, pool))
            .collect();
        pools.sort_by(|a, b| a.pool.cmp(&b.pool));
        pools
    }
}

/// What is not kept as an aggregate, for one owner or for all below an account.
#[derive(Clone, Default)]
struct Sum {
    protected: Totals,
    past_use: Vec<f64>,
}

struct Sums {
    by_owner: Vec<Sum>,
    by_account: Vec<Sum>,
}

impl Sums {
    fn of(state: &State, policies: &OwnerPolicies) -> Self {
        let history = History::of(state);
        let of_owner = |owner| Sum {
            protected: policies[owner].protected_work(state, owner),
            past_use: history.map_or(Vec::new(), |history| history.past_use(state, owner)),
        };
        let by_owner: Vec<_> = state.owner_ids().map(of_owner).collect();
        let accounts = state.accounts();
        let mut by_account = vec![Sum::default(); accounts.all().len()];
        for (owner, own) in state.owner_ids().zip(&by_owner) {
            for account in accounts.path_from(accounts.of_owner(owner)) {
                let sum = &mut by_account[account.index()];
                sum.protected.add_all(&own.protected, 1);
                add_past_use(&mut sum.past_use, &own.past_use);
            }
        }
        Self {
            by_owner,
            by_account,
        }
    }
}

fn pool_shares(state: &State, policies: &OwnerPolicies, sums: &Sums, pool: PoolId) -> PoolShares {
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
            .map(|user| user_share(state, policies, sums, user, pool, &capacity, &prices))
            .collect(),
        warnings: warnings_for(state, pool)
            .iter()
            .map(Warning::to_string)
            .collect(),
    }
}

fn user_share(
    state: &State,
    policies: &OwnerPolicies,
    sums: &Sums,
    user: &Name,
    pool: PoolId,
    capacity: &Totals,
    prices: &Prices,
) -> UserShare {
    let catalog = &state.stored().catalog;
    let settings = settings_of(state, user, pool);
    let account = state.accounts().find(user, pool);
    let owner = state.aggregates().owner_ids.get(&(user.clone(), pool));
    let (policy, load, sum) = match (account, owner) {
        (Some(id), _) => (
            policies.of_account(id),
            &state.accounts().all()[id.index()].active,
            &sums.by_account[id.index()],
        ),
        (None, Some(&id)) => (
            policies[id].clone(),
            state.active_load(id),
            &sums.by_owner[id.index()],
        ),
        (None, None) => (
            OwnerPolicy::new(&settings, None, catalog, capacity),
            &Load::default(),
            &Sum::default(),
        ),
    };
    let own_limit = policy.limits.first().filter(|limit| limit.user == *user);
    let running = &load.amounts;
    let mut at_risk = running.clone();
    at_risk.add_all(&sum.protected, -1);
    let past_use = catalog
        .resources()
        .zip(&sum.past_use)
        .filter(|&(_, &used)| used > 0.0);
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
        dru: policy.dru(running, prices),
        running: catalog.quantities(running.iter()),
        guarantee: guarantee_times(1.0),
        protected: guarantee_times(policy.safe_threshold),
        at_risk: catalog.quantities(at_risk.iter()),
        quota: catalog.quantities(
            own_limit
                .into_iter()
                .flat_map(|limit| limit.quota.iter().copied()),
        ),
        parent: settings.parent().cloned(),
        is_account: account.is_some(),
        effective_weight: policy.effective_weight,
        past_use: past_use
            .map(|(resource, used)| {
                (
                    catalog.name(resource).clone(),
                    used / catalog.unit(resource) as f64,
                )
            })
            .collect(),
        copies: load.allocations,
        max_running: own_limit.and_then(|limit| limit.max_running),
    }
}
