//! How each user stands.

use serde::Serialize;

use super::Cluster;
use super::promises::{overpromised, unknown_resources, users_of};
use crate::fair::{Prices, Scores, Standing, rows_needed, score, settings_of};
use crate::model::{Name, NameMap, PoolId, Quantity, Resource, Totals};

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
    /// How long the columns given to [`Self::dru`] must be.
    pub fn dru_rows(&self) -> usize {
        rows_needed(&self.state)
    }

    /// Returns how many rows it filled, and each account's user.
    pub fn dru(&mut self, scores: Scores) -> (usize, Vec<Name>) {
        self.state.wake_ledgers();
        let users =
            self.state.facts().accounts.iter().map(|account| account.user.clone()).collect();
        (score(&self.state, self.indexes.standings.refresh(&self.state), scores), users)
    }

    /// For each pool, in order of name.
    pub fn shares(&mut self) -> Vec<PoolShares> {
        self.state.wake_ledgers();
        let mut pools: Vec<_> =
            (0..self.state.facts().pools.len()).map(|at| self.shares_of(PoolId::at(at))).collect();
        pools.sort_by(|a, b| a.pool.cmp(&b.pool));
        pools
    }

    fn shares_of(&self, id: PoolId) -> PoolShares {
        let (facts, tallies) = (self.state.facts(), self.state.tallies());
        let (pool, capacity, prices) = (
            &facts.pools[id.index()].name,
            tallies.capacity(facts, id),
            Prices::of(&self.state, id),
        );
        let catalog = &facts.catalog;
        let users = users_of(&self.state, id).into_iter().map(|user| {
            let standing = Standing::new(&settings_of(facts, user, pool), catalog, &capacity);
            let (mut running, mut at_risk) = <(Totals, Totals)>::default();
            if let Some(account) = tallies.account_ids.get(&(user.clone(), id)) {
                let tally = &tallies.accounts[account.index()];
                running.clone_from(&tally.active);
                let mut safe = Totals::default();
                tally.ledger.add_before(standing.shelter(&tally.ledger), &mut safe);
                at_risk.clone_from(&running);
                at_risk.add_all(&safe, -1);
            }
            let guaranteed = |times: f64| {
                let amounts = (0..).map(Resource).zip(standing.guarantee.iter().flatten());
                let amounts = amounts
                    .map(|(resource, amount)| (resource, (times * amount * (1.0 + 1e-12)) as i64));
                catalog.quantities(amounts.filter(|&(_, amount)| amount > 0))
            };
            UserShare {
                user: user.clone(),
                weight: standing.weight,
                dru: standing.dru(&running, &prices),
                running: catalog.quantities(running.iter()),
                guarantee: guaranteed(1.0),
                protected: guaranteed(standing.safe_threshold),
                at_risk: catalog.quantities(at_risk.iter()),
                quota: catalog.quantities(standing.quota.iter().copied()),
            }
        });
        PoolShares {
            pool: pool.clone(),
            capacity: catalog.quantities(capacity.iter()),
            prices: capacity
                .iter()
                .map(|(r, _)| (catalog.name(r).clone(), prices.get(r)))
                .collect(),
            users: users.collect(),
            warnings: overpromised(&self.state, id)
                .into_iter()
                .chain(unknown_resources(&self.state, id))
                .collect(),
        }
    }
}
