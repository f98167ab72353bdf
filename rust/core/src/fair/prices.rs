//! Prices follow a pool's dominant resource, slowly.

use crate::model::{PoolId, Resource};
use crate::state::{Effect, Pool, State};

/// Less time than this is left to add up, so that a busy caller does not reprice on every call.
const MIN_STEP: f64 = 1.0;

/// By resource.
#[derive(Clone, Debug, Default)]
pub struct Prices(Vec<f64>);

impl Prices {
    /// Every price at 1.
    pub const FLAT: Self = Self(Vec::new());

    pub fn of(state: &State, pool: PoolId) -> Self {
        let floor = state.facts().config.fair_share.min_price;
        let logs = &state.facts().pools[pool.index()].log_prices;
        Self(logs.iter().map(|&log| libm::exp(log).max(floor)).collect())
    }

    pub fn get(&self, resource: Resource) -> f64 {
        self.0.get(resource.index()).copied().unwrap_or(1.0)
    }
}

/// Moves prices up to the state's time, by what has been allocated since they last moved.
pub fn move_prices(state: &mut State) {
    for id in (0..state.facts().pools.len()).map(PoolId::at) {
        let (facts, now) = (state.facts(), state.now());
        let (pool, settings) = (&facts.pools[id.index()], facts.config.fair_share);
        let elapsed = pool.priced_at.map(|then| now - then);
        if elapsed.is_some_and(|elapsed| elapsed < MIN_STEP) {
            continue;
        }
        let (capacity, active) =
            (state.tallies().capacity(facts, id), &state.tallies().pools[id.index()].active);
        let fractions =
            || capacity.iter().map(|(r, total)| (r, active.get(r) as f64 / total as f64));
        let dominant = fractions().map(|(_, fraction)| fraction).fold(0.0, f64::max);
        let mut log_prices = pool.log_prices.clone();
        // An idle pool says nothing about what is scarce.
        if let Some(elapsed) = elapsed.filter(|_| dominant > 0.0) {
            let step = 1.0 - libm::exp2(-elapsed / settings.half_life.0);
            log_prices.resize(facts.catalog.0.len(), 0.0);
            for (resource, fraction) in fractions() {
                let target = libm::log((fraction / dominant).max(settings.min_price));
                let log = &mut log_prices[resource.index()];
                *log += step * (target - *log);
            }
        }
        let pool = Pool { log_prices, priced_at: Some(now), ..pool.clone() };
        state.apply(Effect::Pool(id, Some(Box::new(pool))));
    }
}
