//! What the free part of a shared device is worth.
//!
//! Packing the mix's shares onto the fewest devices is a cutting-stock problem. Its linear
//! relaxation, solved by column generation, gives each share a price in devices: a share of 0.81
//! that nothing can sit beside costs a whole one. A free part is worth the dearest shares that fit
//! it, so a placement loses least when it follows a pattern of the best packing.

use std::collections::BTreeMap;

use crate::model::WHOLE_DEVICE;

const WHOLE: usize = WHOLE_DEVICE as usize;
/// Shares are rounded up until there are no more sizes than this, and no larger a knapsack.
const MAX_SIZES: usize = 32;
const MAX_CELLS: usize = 8000;
const MAX_PIVOTS: usize = 8 * MAX_SIZES;
const EPSILON: f64 = 1e-9;
/// Above any set of shares, so that a device in use is filled before another is begun.
const UNTOUCHED: i32 = WHOLE_DEVICE + 20;

/// In thousandths of a device, by the thousandths that are free.
#[derive(Debug)]
pub struct Prices(Vec<i32>);

impl Prices {
    /// `shares` are sizes below a whole device, each with how often it is asked for.
    pub fn new(shares: &[(i32, f64)]) -> Self {
        let sizes = few_sizes(shares);
        let step = common_step(&sizes);
        let (sizes, counts): (Vec<_>, Vec<_>) = sizes.iter().map(|(s, n)| (s / step, *n)).unzip();
        let fills = solve(&sizes, &counts, WHOLE / step);
        let price = |free: usize| (fills[free / step].worth.min(1.0) * WHOLE as f64 + 0.5) as i32;
        Self((0..WHOLE).map(price).chain([UNTOUCHED]).collect())
    }

    pub fn of(&self, free: i32) -> i32 {
        self.0[free as usize]
    }
}

fn few_sizes(shares: &[(i32, f64)]) -> BTreeMap<usize, f64> {
    let mut sizes = BTreeMap::new();
    for step in [1, 10, 20, 25, 50] {
        sizes.clear();
        for &(size, count) in shares {
            *sizes
                .entry((size as usize).next_multiple_of(step))
                .or_default() += count;
        }
        if sizes.len() <= MAX_SIZES && sizes.len() * WHOLE / common_step(&sizes) <= MAX_CELLS {
            break;
        }
    }
    sizes
}

fn common_step(sizes: &BTreeMap<usize, f64>) -> usize {
    sizes.keys().fold(WHOLE, |step, &size| gcd(step, size))
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The dearest way to fill some room: its worth, and one of the sizes in it.
#[derive(Clone, Copy, Default)]
struct Fill {
    worth: f64,
    last: Option<usize>,
}

/// The revised simplex method. Returns the fills at the final prices.
fn solve(sizes: &[usize], counts: &[f64], room: usize) -> Vec<Fill> {
    // Each row is a row of the basis's inverse, and then how many devices follow its pattern.
    // At first every size has devices to itself.
    let width = sizes.len();
    let mut rows = vec![vec![0.0; width + 1]; width];
    for (at, row) in rows.iter_mut().enumerate() {
        row[at] = 1.0 / (room / sizes[at]) as f64;
        row[width] = counts[at] * row[at];
    }
    let mut fills = Vec::new();
    for _ in 0..MAX_PIVOTS {
        let prices: Vec<f64> = (0..width)
            .map(|at| rows.iter().map(|row| row[at]).sum())
            .collect();
        fills = dearest_fills(sizes, &prices, room);
        if fills[room].worth < 1.0 + 1e-6 {
            break;
        }
        let mut direction = vec![0.0; width];
        let mut left = room;
        while let Some(at) = fills[left].last {
            direction
                .iter_mut()
                .zip(&rows)
                .for_each(|(sum, row)| *sum += row[at]);
            left -= sizes[at];
        }
        pivot(&mut rows, &direction);
    }
    fills
}

/// An unbounded knapsack, for every amount of room up to `room`.
fn dearest_fills(sizes: &[usize], prices: &[f64], room: usize) -> Vec<Fill> {
    let mut fills = vec![Fill::default(); room + 1];
    for (at, (&size, price)) in sizes.iter().zip(prices).enumerate() {
        for free in size..=room {
            let worth = fills[free - size].worth + price;
            if worth > fills[free].worth {
                fills[free] = Fill {
                    worth,
                    last: Some(at),
                };
            }
        }
    }
    fills
}

/// Brings a pattern in, in place of the one that it uses up first.
fn pivot(rows: &mut [Vec<f64>], direction: &[f64]) {
    let ratio = |at: usize| rows[at][direction.len()] / direction[at];
    let shrinking = (0..rows.len()).filter(|&at| direction[at] > EPSILON);
    let Some(leaving) = shrinking.min_by(|&a, &b| ratio(a).total_cmp(&ratio(b))) else {
        return;
    };
    let entering: Vec<_> = rows[leaving]
        .iter()
        .map(|cell| cell / direction[leaving])
        .collect();
    for (row, times) in rows.iter_mut().zip(direction) {
        row.iter_mut()
            .zip(&entering)
            .for_each(|(cell, by)| *cell -= times * by);
    }
    rows[leaving] = entering;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_share_that_nothing_fits_beside_costs_a_whole_device() {
        let prices = Prices::new(&[(810, 10.0), (470, 10.0)]);
        assert_eq!(
            [190, 469, 470, 809, 810].map(|free| prices.of(free)),
            [0, 0, 500, 500, 1000]
        );
    }

    #[test]
    fn a_share_is_free_while_there_are_gaps_to_spare() {
        assert_eq!(Prices::new(&[(800, 10.0), (200, 1.0)]).of(200), 0);
        assert_eq!(Prices::new(&[(800, 1.0), (200, 10.0)]).of(200), 200);
    }

    #[test]
    fn more_room_is_never_worth_less() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in [0, 1, 2, 5, 20, 32, 33, 500] {
            let shares: Vec<_> = (0..count)
                .map(|_| (random.i32(1..1000), random.f64()))
                .collect();
            let Prices(prices) = Prices::new(&shares);
            assert!(prices.is_sorted() && prices[0] == 0, "{count} sizes");
        }
    }
}
