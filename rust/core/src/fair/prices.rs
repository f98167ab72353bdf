//! Prices follow a pool's dominant resource, slowly.

use crate::model::{PoolId, Resource, Seconds};
use crate::state::{Effect, State};

/// Less time than this is left to add up, so that a busy caller does not reprice on every call.
const MIN_STEP: Seconds = Seconds(1.0);

/// By resource.
#[derive(Clone, Debug, Default)]
pub struct Prices(Vec<f64>);

impl Prices {
    /// Every price at 1.
    pub const FLAT: Self = Self(Vec::new());

    pub fn of(state: &State, pool: PoolId) -> Self {
        let floor = state.stored().config.fair_share.min_price;
        let logs = &state.pool(pool).log_prices;
        Self(logs.iter().map(|&log| libm::exp(log).max(floor)).collect())
    }

    pub fn get(&self, resource: Resource) -> f64 {
        self.0.get(resource.index()).copied().unwrap_or(1.0)
    }
}

/// Moves prices up to the state's time, by what has been allocated since they last moved.
///
/// Each is an exponential moving average, in logarithms, of its resource's utilisation over that of
/// the dominant one.
pub fn update_prices(state: &mut State) {
    let now = state.now();
    for id in state.pool_ids() {
        let elapsed = state.pool(id).priced_at.map(|then| now - then);
        if elapsed.is_some_and(|elapsed| elapsed < MIN_STEP) {
            continue;
        }
        let mut pool = Box::new(state.pool(id).clone());
        pool.priced_at = Some(now);
        if let Some(elapsed) = elapsed {
            move_towards_utilisation(&mut pool.log_prices, state, id, elapsed);
        }
        state.apply(Effect::Pool(id, Some(pool)));
    }
}

fn move_towards_utilisation(
    log_prices: &mut Vec<f64>,
    state: &State,
    pool: PoolId,
    elapsed: Seconds,
) {
    let settings = state.stored().config.fair_share;
    let capacity = state.capacity(pool);
    let active = &state.aggregates().pools[pool.index()].active;
    let utilisations = || {
        capacity
            .iter()
            .map(|(resource, total)| (resource, active.get(resource) as f64 / total as f64))
    };
    let dominant = utilisations()
        .map(|(_, utilisation)| utilisation)
        .fold(0.0, f64::max);
    // An idle pool says nothing about what is scarce.
    if dominant == 0.0 {
        return;
    }
    let step = 1.0 - libm::exp2(-elapsed.0 / settings.half_life.0);
    log_prices.resize(state.stored().catalog.0.len(), 0.0);
    for (resource, utilisation) in utilisations() {
        let target = libm::log((utilisation / dominant).max(settings.min_price));
        let log_price = &mut log_prices[resource.index()];
        *log_price += step * (target - *log_price);
    }
}
