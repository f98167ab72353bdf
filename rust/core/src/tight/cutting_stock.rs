//! The value of the free fraction of a shared device.
//!
//! Packing the workload profile's fractions onto the fewest devices is a cutting-stock problem. Its
//! linear relaxation is solved by column generation (Gilmore and Gomory, 1961). The dual gives each
//! size of fraction a value in devices: an ask of 0.81 that nothing fits beside has a value of 1.
//! The free fraction of a device has the value of the best set of fractions that fits in it, so a
//! placement loses least when it follows a pattern of the optimal packing.

use std::collections::BTreeMap;

use crate::model::WHOLE_DEVICE;

const WHOLE: usize = WHOLE_DEVICE as usize;
/// Fractions are rounded up until the number of sizes and the knapsack table are within these.
const MAX_SIZES: usize = 32;
const MAX_KNAPSACK_CELLS: usize = 8000;
const MAX_PIVOTS: usize = 8 * MAX_SIZES;
const PIVOT_TOLERANCE: f64 = 1e-9;
const OPTIMALITY_TOLERANCE: f64 = 1e-6;
/// More than any set of fractions, so that a device in use is filled before another is started.
const IDLE_DEVICE_VALUE: i32 = WHOLE_DEVICE + 20;

/// Values in thousandths of a device, indexed by the thousandths that are free.
#[derive(Debug)]
pub struct FractionValues(Vec<i32>);

impl FractionValues {
    /// `fractions` are amounts below a whole device, each with how often it is asked for.
    pub fn new(fractions: &[(i32, f64)]) -> Self {
        let counts_by_size = round_to_few_sizes(fractions);
        let step = common_step(&counts_by_size);
        let sizes: Vec<_> = counts_by_size.keys().map(|size| size / step).collect();
        let counts: Vec<_> = counts_by_size.into_values().collect();
        let knapsack = solve_relaxation(&sizes, &counts, WHOLE / step);
        let value =
            |free: usize| (knapsack[free / step].value.min(1.0) * WHOLE as f64 + 0.5) as i32;
        Self((0..WHOLE).map(value).chain([IDLE_DEVICE_VALUE]).collect())
    }

    pub fn of(&self, free: i32) -> i32 {
        self.0[free as usize]
    }
}

fn round_to_few_sizes(fractions: &[(i32, f64)]) -> BTreeMap<usize, f64> {
    let mut counts = BTreeMap::new();
    for step in [1, 10, 20, 25, 50] {
        counts.clear();
        for &(amount, count) in fractions {
            let size = (amount as usize).next_multiple_of(step);
            *counts.entry(size).or_default() += count;
        }
        let knapsack_cells = counts.len() * WHOLE / common_step(&counts);
        if counts.len() <= MAX_SIZES && knapsack_cells <= MAX_KNAPSACK_CELLS {
            break;
        }
    }
    counts
}

/// The largest number that divides a whole device and every size.
fn common_step(counts_by_size: &BTreeMap<usize, f64>) -> usize {
    counts_by_size.keys().copied().fold(WHOLE, gcd)
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

/// The most valuable set of sizes that fits one capacity.
#[derive(Clone, Copy, Default)]
struct KnapsackCell {
    value: f64,
    /// The index of one size in the set. The rest are in the cell for the capacity that it leaves.
    last_item: Option<usize>,
}

/// The revised simplex method, in which a knapsack finds the pattern to bring into the basis.
///
/// Returns the knapsack table at the final duals.
fn solve_relaxation(sizes: &[usize], counts: &[f64], capacity: usize) -> Vec<KnapsackCell> {
    // Each row of the tableau is a row of the basis's inverse, and then how many devices follow its
    // pattern. At first every size has devices to itself.
    let width = sizes.len();
    let mut tableau = vec![vec![0.0; width + 1]; width];
    for (item, row) in tableau.iter_mut().enumerate() {
        row[item] = 1.0 / (capacity / sizes[item]) as f64;
        row[width] = counts[item] * row[item];
    }
    let mut knapsack = Vec::new();
    for _ in 0..MAX_PIVOTS {
        let duals: Vec<f64> = (0..width)
            .map(|item| tableau.iter().map(|row| row[item]).sum())
            .collect();
        knapsack = unbounded_knapsack(sizes, &duals, capacity);
        // A pattern costs one device, so only one with a value above 1 improves the packing.
        if knapsack[capacity].value < 1.0 + OPTIMALITY_TOLERANCE {
            break;
        }
        let mut direction = vec![0.0; width];
        let mut remaining = capacity;
        while let Some(item) = knapsack[remaining].last_item {
            for (sum, row) in direction.iter_mut().zip(&tableau) {
                *sum += row[item];
            }
            remaining -= sizes[item];
        }
        pivot(&mut tableau, &direction);
    }
    knapsack
}

/// The dynamic programme's table, with a cell for every capacity up to `capacity`.
fn unbounded_knapsack(sizes: &[usize], values: &[f64], capacity: usize) -> Vec<KnapsackCell> {
    let mut cells = vec![KnapsackCell::default(); capacity + 1];
    for (item, (&size, item_value)) in sizes.iter().zip(values).enumerate() {
        for free in size..=capacity {
            let value = cells[free - size].value + item_value;
            if value > cells[free].value {
                cells[free] = KnapsackCell {
                    value,
                    last_item: Some(item),
                };
            }
        }
    }
    cells
}

/// Brings a pattern into the basis. The minimum ratio test chooses the one that leaves.
fn pivot(tableau: &mut [Vec<f64>], direction: &[f64]) {
    let ratio = |row: usize| tableau[row][direction.len()] / direction[row];
    let leaving = (0..tableau.len())
        .filter(|&row| direction[row] > PIVOT_TOLERANCE)
        .min_by(|&a, &b| ratio(a).total_cmp(&ratio(b)));
    let Some(leaving) = leaving else {
        return;
    };
    let pivot_row: Vec<_> = tableau[leaving]
        .iter()
        .map(|cell| cell / direction[leaving])
        .collect();
    for (row, factor) in tableau.iter_mut().zip(direction) {
        for (cell, pivot_cell) in row.iter_mut().zip(&pivot_row) {
            *cell -= factor * pivot_cell;
        }
    }
    tableau[leaving] = pivot_row;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fraction_that_nothing_fits_beside_has_the_value_of_a_whole_device() {
        let values = FractionValues::new(&[(810, 10.0), (470, 10.0)]);
        assert_eq!(
            [190, 469, 470, 809, 810].map(|free| values.of(free)),
            [0, 0, 500, 500, 1000]
        );
    }

    #[test]
    fn a_fraction_has_no_value_while_larger_ones_leave_room_for_it() {
        assert_eq!(FractionValues::new(&[(800, 10.0), (200, 1.0)]).of(200), 0);
        assert_eq!(FractionValues::new(&[(800, 1.0), (200, 10.0)]).of(200), 200);
    }

    #[test]
    fn more_room_never_has_less_value() {
        let mut random = fastrand::Rng::with_seed(1);
        for count in [0, 1, 2, 5, 20, 32, 33, 500] {
            let fractions: Vec<_> = (0..count)
                .map(|_| (random.i32(1..1000), random.f64()))
                .collect();
            let FractionValues(values) = FractionValues::new(&fractions);
            assert!(values.is_sorted() && values[0] == 0, "{count} sizes");
        }
    }
}
