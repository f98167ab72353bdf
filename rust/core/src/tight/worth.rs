//! How much use the mix could still make of a remainder.
//!
//! Each shape values the scarce amount that it could reach: none if no copy fits, and less if CPU
//! or memory would run out first. Its voice is its demand over the supply that it accepts, which
//! is what keeps rare models for the work that needs them.

use std::collections::BTreeMap;

use smallvec::SmallVec;

use super::remainder::{CPU_COLUMN, MEMORY_COLUMN, Remainder};
use crate::model::WHOLE_DEVICE;

/// The part of a reachable amount's worth that is lost if there is no CPU or memory to fill it.
const FILLING: f32 = 0.25;
/// Like shapes are merged until no more than this many are left, or none are alike.
const MAX_USES: usize = 96;

/// A shape's interest in one scarce resource, on one kind of node.
pub struct Interest<'a> {
    pub column: usize,
    /// The sorts of device that it accepts; `None` if the resource is not a device here.
    pub sorts: Option<Vec<bool>>,
    /// Its ask, by column.
    pub amounts: &'a [i32],
    /// What one unit of the resource is worth to it.
    pub weight: f64,
}

/// The interests in one kind of node.
pub struct Appraiser(Vec<Need>);

/// An amount of a scarce resource, and the shapes that ask for it.
struct Need {
    column: usize,
    sorts: Option<Vec<bool>>,
    amount: i32,
    uses: Vec<Use>,
}

struct Use {
    weight: f32,
    cpu: Limit,
    memory: Limit,
    others: SmallVec<[(usize, Limit); 1]>,
}

/// Something else that each copy takes.
#[derive(Clone, Copy)]
struct Limit {
    amount: i32,
    /// How much of the scarce resource one unit of this lets the shape use.
    reach: f32,
}

impl Appraiser {
    pub fn new(interests: &[Interest]) -> Self {
        let mut merged = merge(interests, 0);
        for coarseness in 1..=4 {
            if merged.len() > MAX_USES {
                merged = merge(interests, coarseness);
            }
        }
        let mut needs: Vec<Need> = Vec::new();
        for ((column, sorts, _), (weight, sums)) in merged {
            let amounts: Vec<_> = sums.iter().map(|sum| (sum / weight + 0.5) as i32).collect();
            let (amount, new) = (amounts[column], Use::new(&amounts, column, weight));
            match needs.last_mut() {
                Some(need)
                    if (need.column, &need.sorts, need.amount) == (column, sorts, amount) =>
                {
                    need.uses.push(new);
                }
                _ => needs.push(Need {
                    column,
                    sorts: sorts.clone(),
                    amount,
                    uses: vec![new],
                }),
            }
        }
        Self(needs)
    }

    pub fn is_indifferent(&self) -> bool {
        self.0.is_empty()
    }

    pub fn worth(&self, left: &Remainder) -> f64 {
        let (room, mut worth) = (left.room.as_slice(), 0.0);
        let (cpu, memory) = (room[CPU_COLUMN], room[MEMORY_COLUMN]);
        for need in &self.0 {
            let reachable = need.reachable(left);
            if reachable < need.amount {
                continue;
            }
            let (reachable, mut sum) = (reachable as f32, 0.0);
            for shape in &need.uses {
                let mut fits = (cpu >= shape.cpu.amount) & (memory >= shape.memory.amount);
                let mut filled = least(reachable, cpu as f32 * shape.cpu.reach);
                filled = least(filled, memory as f32 * shape.memory.reach);
                for &(column, limit) in &shape.others {
                    fits &= room[column] >= limit.amount;
                    filled = least(filled, room[column] as f32 * limit.reach);
                }
                let weight = if fits { shape.weight } else { 0.0 };
                sum += weight * ((1.0 - FILLING) * reachable + FILLING * filled);
            }
            worth += f64::from(sum);
        }
        worth
    }
}

impl Need {
    /// What is free, leaving out the devices that it refuses or does not fit.
    fn reachable(&self, left: &Remainder) -> i32 {
        let Some(sorts) = &self.sorts else {
            return left.room[self.column];
        };
        let each = self.amount.min(WHOLE_DEVICE);
        let gaps = left
            .gaps
            .iter()
            .filter(|gap| gap.free >= each && sorts[usize::from(gap.sort)]);
        gaps.map(|gap| gap.free).sum()
    }
}

impl Use {
    fn new(amounts: &[i32], scarce: usize, weight: f64) -> Self {
        let limit = |column: usize| Limit {
            amount: amounts[column],
            reach: amounts[scarce] as f32 / amounts[column].max(1) as f32,
        };
        let others = (MEMORY_COLUMN + 1..amounts.len()).filter(|&c| c != scarce && amounts[c] > 0);
        Self {
            weight: weight as f32,
            cpu: limit(CPU_COLUMN),
            memory: limit(MEMORY_COLUMN),
            others: others.map(|column| (column, limit(column))).collect(),
        }
    }
}

/// There is no NaN here, so this spares the test that `f32::min` makes.
fn least(a: f32, b: f32) -> f32 {
    if a < b { a } else { b }
}

type Likeness<'a> = (usize, &'a Option<Vec<bool>>, SmallVec<[u32; 6]>);

/// The total weight and the weighted amounts of interests that are alike.
fn merge<'a>(
    interests: &'a [Interest],
    coarseness: u32,
) -> BTreeMap<Likeness<'a>, (f64, Vec<f64>)> {
    let mut merged = BTreeMap::new();
    for Interest {
        column,
        sorts,
        amounts,
        weight,
    } in interests
    {
        let scarce = amounts[*column];
        // A share must never merge with a whole device, nor two devices with three.
        let is_exact = coarseness < 2 || (sorts.is_some() && scarce >= WHOLE_DEVICE);
        let first = if is_exact {
            scarce as u32
        } else {
            half_octaves(scarce)
        };
        let rest = amounts
            .iter()
            .map(|&amount| half_octaves(amount).div_ceil(1 << coarseness));
        let key = (*column, sorts, [first].into_iter().chain(rest).collect());
        let (total, sums) = merged
            .entry(key)
            .or_insert_with(|| (0.0, vec![0.0; amounts.len()]));
        *total += weight;
        sums.iter_mut()
            .zip(*amounts)
            .for_each(|(sum, &amount)| *sum += weight * f64::from(amount));
    }
    merged
}

/// 0 for nothing, and one more each time an amount grows by the square root of 2.
fn half_octaves(amount: i32) -> u32 {
    i64::from(amount)
        .pow(2)
        .checked_ilog2()
        .map_or(0, |log| log + 1)
}
