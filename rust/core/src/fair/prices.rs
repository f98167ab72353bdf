//! Prices follow a pool's dominant resource, slowly.

use crate::model::{PoolId, Resource, Seconds, Time};
use crate::state::{Effect, State};

/// Prices move in steps on a fixed grid of times, so that they are the same however often the
/// cluster is called, and so that a plan can say when they will next change.
const STEPS_PER_HALF_LIFE: f64 = 360.0;
const MIN_STEP: Seconds = Seconds(1.0);
/// A logarithm that is this close to its target takes it, so that prices come to rest.
const CLOSE_ENOUGH: f64 = 1e-6;

/// By resource.
#[derive(Clone, Debug, Default, PartialEq)]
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

/// Takes the steps that have fallen due, by what is allocated now.
///
/// Each price is an exponential moving average, in logarithms, of its resource's utilisation over
/// that of the dominant one.
pub fn update_prices(state: &mut State) {
    let now = state.now();
    let step = step_length(state).0;
    let half_life = state.stored().config.fair_share.half_life.0;
    for id in state.pool_ids() {
        let steps = state
            .pool(id)
            .priced_at
            .map(|then| step_number(now, step) - step_number(then, step));
        if steps == Some(0) {
            continue;
        }
        let mut pool = Box::new(state.pool(id).clone());
        pool.priced_at = Some(now);
        let kept = libm::exp2(-step / half_life);
        for (resource, target) in targets(state, id) {
            pool.log_prices.resize(state.stored().catalog.0.len(), 0.0);
            let log_price = &mut pool.log_prices[resource.index()];
            *log_price = approach(*log_price, target, kept, steps.unwrap_or(0));
        }
        state.apply(Effect::Pool(id, Some(pool)));
    }
}

/// When a price next changes, of the resources that are allocated in a pool or are `awaited`.
pub fn next_price_change(state: &State, awaited: impl Fn(Resource) -> bool) -> Option<Time> {
    let is_moving = |pool: PoolId| {
        let active = &state.aggregates().pools[pool.index()].active;
        targets(state, pool).into_iter().any(|(resource, target)| {
            let log_price = state.pool(pool).log_prices.get(resource.index());
            log_price.copied().unwrap_or(0.0) != target
                && (active.get(resource) > 0 || awaited(resource))
        })
    };
    let step = step_length(state).0;
    state
        .pool_ids()
        .any(is_moving)
        .then(|| Time((step_number(state.now(), step) + 1) as f64 * step))
}

/// In whole seconds, so that the grid's times are exact.
fn step_length(state: &State) -> Seconds {
    let half_life = state.stored().config.fair_share.half_life;
    Seconds((half_life.0 / STEPS_PER_HALF_LIFE).floor().max(MIN_STEP.0))
}

fn step_number(time: Time, step: f64) -> u64 {
    time.0 as u64 / step as u64
}

/// One step at a time, since a power would round differently. Some 20 half-lives end the loop.
fn approach(mut log_price: f64, target: f64, kept: f64, steps: u64) -> f64 {
    for _ in 0..steps {
        log_price = target + (log_price - target) * kept;
        if (log_price - target).abs() < CLOSE_ENOUGH {
            return target;
        }
    }
    log_price
}

/// The logarithm of the price that each resource moves towards. An idle pool has none, as it says
/// nothing about what is scarce.
fn targets(state: &State, pool: PoolId) -> Vec<(Resource, f64)> {
    let min_price = state.stored().config.fair_share.min_price;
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
    if dominant == 0.0 {
        return Vec::new();
    }
    let target = |utilisation: f64| libm::log((utilisation / dominant).max(min_price));
    utilisations()
        .map(|(resource, utilisation)| (resource, target(utilisation)))
        .collect()
}
