//! How `tight` scores a node by CPU and memory, where nothing scarcer is at stake.
//!
//! Amounts are counted in mean asks of the work that runs in the pool. A node's cost has three terms:
//!
//! - *Misalignment* is what the ask adds to `(cpu - memory)² / (cpu + memory + SOFTENING)` of the free
//!   room, beyond the least that it could add on any node. It is nothing where the room leans to CPU or
//!   to memory as the ask does. So neither is stranded for lack of the other.
//! - *Best fit* takes off `1 / √(room left + SOFTENING)`, so that small gaps are closed and large ones
//!   kept. The root falls slowly enough to tell a large gap from a larger one.
//! - If some work takes nearly a whole node, a fixed cost falls on leaving a node too little for it.
//!
//! The more one resource abounds, the less it matters that some is stranded. Then misalignment fades,
//! and the score becomes best fit in the other.
//!
//! Every step rounds monotonically, so [`Alignment::bound`] needs no margin.

use super::{UNFIT, UNIT};
use crate::model::{CPU, Demand, MEMORY, Strategy};
use crate::state::State;

/// Added to the room, so that no room at all has a finite cost. It is small because most nodes of a
/// full pool have room for only a few asks, and the shape of that room matters.
const SOFTENING: f32 = 0.25;
/// The weight of best fit, for an ask of the mean size.
const BEST_FIT_WEIGHT: f32 = 0.6;
/// Room is kept for asks of more than this part of the pool's mean node. For smaller ones it does harm.
const NEARLY_A_NODE: f32 = 0.8;
const SPOILING_COST: f32 = 0.3;
/// The costs that score [`UNIT`] and nothing.
const LEAST_COST: f32 = -4.0;
const MOST_COST: f32 = 4.0;
/// The mean keeps so many bits after its first, so that scores seldom change as work comes and goes.
const PRECISION: u32 = 4;

/// For one ask. Each pair has a factor for the CPU that would be left, and one for the memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Alignment {
    to_mean_asks: [f32; 2],
    /// With `gap_offset`: how far the room leans from the ask.
    to_gap: [f32; 2],
    gap_offset: f32,
    to_scarce_room: [f32; 2],
    ask_size: f32,
    misalignment_weight: f32,
    best_fit_weight: f32,
    /// Leaving from the first amount up to the second takes the room that the largest ask would need.
    spoils_from: [f32; 2],
    spoils_below: [f32; 2],
}

impl Alignment {
    /// `None` under another strategy, and if there is next to no use or supply of CPU or of memory.
    #[inline]
    pub fn for_demand(state: &State, demand: &Demand) -> Option<Self> {
        if state.stored().config.strategy != Strategy::Tight {
            return None;
        }
        let pool = *state.aggregates().pool_ids.get(&demand.selector.pool)?;
        let (usage, capacity) = (
            &state.aggregates().pools[pool.index()],
            state.capacity(pool),
        );
        let ask = [CPU, MEMORY].map(|resource| demand.ask.get(resource) as f32);
        let mean = match usage.allocations {
            0 => ask,
            count => [CPU, MEMORY].map(|it| usage.active.get(it) as f32 / count as f32),
        };
        let capacity = [CPU, MEMORY].map(|it| capacity.get(it) as f32);
        let nodes = state.aggregates().node_count(state.stored(), pool) as f32;
        let largest = usage.large_asks.largest().map(|amount| amount as f32);
        let is_kept_for = |at: usize| largest[at] * nodes > NEARLY_A_NODE * capacity[at];
        let kept = [0, 1].map(|at| if is_kept_for(at) { largest[at] } else { 0.0 });
        Self::new(ask, mean, capacity, kept)
    }

    /// `kept` is the room worth keeping on a node, or 0.
    fn new(ask: [f32; 2], mean: [f32; 2], capacity: [f32; 2], kept: [f32; 2]) -> Option<Self> {
        if mean.iter().chain(&capacity).any(|&amount| amount < 1.0) {
            return None;
        }
        let dropped = f32::MANTISSA_DIGITS - 1 - PRECISION;
        let units = mean.map(|mean| 1.0 / f32::from_bits(mean.to_bits() >> dropped << dropped));
        let [cpu, memory] = [0, 1].map(|at| ask[at] * units[at]);
        let ask_size = cpu + memory;
        let lean = (cpu - memory) / ask_size.max(f32::MIN_POSITIVE);
        let supply = [0, 1].map(|at| capacity[at] * units[at]);
        // 1 for the resource that runs out first.
        let scarcity = supply.map(|own| supply[0].min(supply[1]) / own);
        Some(Self {
            to_mean_asks: units,
            to_gap: [(1.0 - lean) * units[0], (1.0 + lean) * units[1]],
            gap_offset: lean * SOFTENING,
            to_scarce_room: [0, 1].map(|at| fourth_power(fourth_power(scarcity[at])) * units[at]),
            ask_size,
            misalignment_weight: fourth_power(scarcity[0] * scarcity[1]),
            best_fit_weight: BEST_FIT_WEIGHT * (ask_size / 2.0).sqrt(),
            spoils_from: [0, 1].map(|at| kept[at] - ask[at]),
            spoils_below: kept,
        })
    }

    /// For what would be left. From 0 to [`UNIT`], or [`UNFIT`].
    #[inline(always)]
    pub fn score(&self, cpu: i32, memory: i32) -> i32 {
        let left = [cpu as f32, memory as f32];
        let score = self.of_parts(self.gap(left), left, left);
        if (cpu | memory) < 0 { UNFIT } else { score }
    }

    /// Nothing from `least` to `most` scores more. Neither may be negative.
    #[inline(always)]
    pub fn bound(&self, least: [i32; 2], most: [i32; 2]) -> i32 {
        let least = [least[0] as f32, least[1] as f32];
        let most = [most[0] as f32, most[1] as f32];
        let gap = max(
            self.gap([least[0], most[1]]),
            -self.gap([most[0], least[1]]),
        );
        self.of_parts(max(gap, 0.0), least, most)
    }

    #[inline(always)]
    fn gap(&self, [cpu, memory]: [f32; 2]) -> f32 {
        cpu * self.to_gap[0] - memory * self.to_gap[1] - self.gap_offset
    }

    /// For what is left from `least` to `most`, with each term at its best.
    #[inline(always)]
    fn of_parts(&self, gap: f32, least: [f32; 2], most: [f32; 2]) -> i32 {
        let room = dot(most, self.to_mean_asks) + SOFTENING;
        let misalignment = gap * gap / (room * (room + self.ask_size));
        let best_fit = self.best_fit_weight / (dot(least, self.to_scarce_room) + SOFTENING).sqrt();
        let spoils = ((least[0] >= self.spoils_from[0]) & (most[0] < self.spoils_below[0]))
            | ((least[1] >= self.spoils_from[1]) & (most[1] < self.spoils_below[1]));
        let spoiling = if spoils { SPOILING_COST } else { 0.0 };
        let cost = self.misalignment_weight * misalignment - best_fit + spoiling;
        // From 32 to 64 floats are evenly spaced, so their bits are a fixed-point number.
        const RANGE: f32 = (UNIT >> 18) as f32;
        let scaled = max((MOST_COST - cost) * (RANGE / (MOST_COST - LEAST_COST)), 0.0);
        let bits = (scaled + 32.0).to_bits() as i32;
        bits.wrapping_sub(32f32.to_bits() as i32).min(UNIT)
    }
}

#[inline(always)]
fn dot(a: [f32; 2], b: [f32; 2]) -> f32 {
    a[0] * b[0] + a[1] * b[1]
}

/// One vector instruction, unlike `f32::max`.
#[inline(always)]
fn max(a: f32, b: f32) -> f32 {
    if a > b { a } else { b }
}

fn fourth_power(x: f32) -> f32 {
    (x * x) * (x * x)
}

#[cfg(test)]
mod tests {
    use std::array::from_fn;

    use super::*;

    #[test]
    fn nothing_in_a_box_scores_more_than_its_bound() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let bits = random.u32(1..31);
            let mut amounts = || from_fn(|_| random.i32(0..1 << bits) >> random.u32(0..3));
            let [ask, mean, kept, a, b, c]: [[i32; 2]; 6] = from_fn(|_| amounts());
            let [ask, mean, kept] = [ask, mean, kept].map(|pair| pair.map(|amount| amount as f32));
            let Some(alignment) = Alignment::new(ask, mean, [mean[0] * 90.0, mean[1] * 99.0], kept)
            else {
                continue;
            };
            let least = from_fn(|at| a[at].min(b[at]).min(c[at]));
            let most = from_fn(|at| a[at].max(b[at]).max(c[at]));
            for left @ [cpu, memory] in [a, b, c] {
                let score = alignment.score(cpu, memory);
                assert!((0..=alignment.bound(least, most)).contains(&score));
                assert_eq!(score, alignment.bound(left, left));
            }
        }
    }
}
