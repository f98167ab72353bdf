//! Solves the small linear programme behind `consolidate`, and gives its prices.
//!
//! It is the dual simplex method with bounded variables on a dense tableau. That method has valid prices
//! at every step, so it may be cut short, and rounding cannot make the bound from them wrong.

use crate::model::{Progress, Result};

const TOLERANCE: f64 = 1e-9;
const MAX_PIVOTS_PER_ROW: usize = 16;

/// Maximise the sum of the variables, each from 0 to its `most`, with no row's sum above its limit.
#[derive(Clone)]
pub struct Programme {
    /// No coefficient is negative.
    pub rows: Vec<Vec<f64>>,
    pub most: Vec<f64>,
}

pub struct Solution {
    pub values: Vec<f64>,
    /// For each variable: what one unit uses of all rows, at their prices.
    pub costs: Vec<f64>,
    /// No solution has a higher sum.
    pub bound: f64,
}

/// The variables are followed by a slack for each row.
struct Tableau {
    rows: Vec<Vec<f64>>,
    reduced_gains: Vec<f64>,
    basis: Vec<usize>,
    values: Vec<f64>,
    most: Vec<f64>,
}

impl Programme {
    /// No limit may be negative.
    pub fn solve(&self, limits: &[f64], progress: &mut Progress) -> Result<Solution> {
        let mut tableau = Tableau::new(self, limits);
        for _ in 0..MAX_PIVOTS_PER_ROW * limits.len() {
            let Some((row, excess)) = tableau.most_infeasible() else {
                break;
            };
            let Some(column) = tableau.entering(row, excess) else {
                break;
            };
            tableau.pivot(row, column, progress)?;
        }
        let count = self.most.len();
        let (mut costs, mut bound) = (vec![0.0; count], 0.0);
        for ((row, limit), gain) in self
            .rows
            .iter()
            .zip(limits)
            .zip(&tableau.reduced_gains[count..])
        {
            let price = (-gain).max(0.0);
            bound += price * limit;
            add_times(&mut costs, price, row);
        }
        let profits = costs
            .iter()
            .zip(&self.most)
            .map(|(cost, most)| most * (1.0 - cost).max(0.0));
        tableau.values.truncate(count);
        Ok(Solution {
            bound: bound + profits.sum::<f64>(),
            values: tableau.values,
            costs,
        })
    }
}

impl Tableau {
    /// With every variable at its most.
    fn new(programme: &Programme, limits: &[f64]) -> Self {
        let (count, slacks) = (programme.most.len(), limits.len());
        let mut tableau = Self {
            rows: programme.rows.clone(),
            reduced_gains: [vec![1.0; count], vec![0.0; slacks]].concat(),
            basis: (count..count + slacks).collect(),
            values: programme.most.clone(),
            most: [programme.most.clone(), vec![f64::INFINITY; slacks]].concat(),
        };
        for (position, (row, limit)) in tableau.rows.iter_mut().zip(limits).enumerate() {
            let used: f64 = row
                .iter()
                .zip(&programme.most)
                .map(|(each, most)| each * most)
                .sum();
            tableau.values.push(limit - used);
            row.extend((0..slacks).map(|other| f64::from(other == position)));
        }
        tableau
    }

    /// How far a variable is above its range or, if negative, below it.
    fn excess(&self, variable: usize) -> f64 {
        self.values[variable] - self.values[variable].clamp(0.0, self.most[variable])
    }

    fn most_infeasible(&self) -> Option<(usize, f64)> {
        let excesses = self
            .basis
            .iter()
            .map(|&variable| self.excess(variable))
            .enumerate();
        let infeasible = excesses.filter(|(_, excess)| excess.abs() > 1e3 * TOLERANCE);
        infeasible.max_by(|a, b| a.1.abs().total_cmp(&b.1.abs()))
    }

    /// The ratio test. Variables that cannot mend the row alone go to their other bound on the way.
    /// Of those that tie, the later goes first.
    fn entering(&mut self, row: usize, excess: f64) -> Option<usize> {
        let mut candidates: Vec<_> = (0..self.values.len())
            .rev()
            .filter(|&column| column != self.basis[row])
            .filter_map(|column| {
                let direction = if self.values[column] == 0.0 {
                    1.0
                } else {
                    -1.0
                };
                let rate = self.rows[row][column] * direction * excess.signum();
                (rate > TOLERANCE)
                    .then(|| (self.reduced_gains[column].abs() / rate, column, direction))
            })
            .collect();
        candidates.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (_, column, direction) in candidates {
            let needed = self.excess(self.basis[row]) / self.rows[row][column];
            if needed.abs() <= self.most[column] + TOLERANCE {
                self.change(column, needed);
                let leaving = self.basis[row];
                self.values[leaving] = if excess > 0.0 {
                    self.most[leaving]
                } else {
                    0.0
                };
                return Some(column);
            }
            self.change(column, direction * self.most[column]);
        }
        None
    }

    /// For a variable outside the basis.
    fn change(&mut self, column: usize, by: f64) {
        self.values[column] += by;
        for (row, &basic) in self.rows.iter().zip(&self.basis) {
            self.values[basic] -= by * row[column];
        }
    }

    fn pivot(&mut self, row: usize, column: usize, progress: &mut Progress) -> Result<()> {
        let pivot = self.rows[row][column];
        let scaled: Vec<_> = self.rows[row].iter().map(|each| each / pivot).collect();
        for other in self.rows.iter_mut().chain([&mut self.reduced_gains]) {
            progress.check_interrupt(0)?;
            let times = -other[column];
            add_times(other, times, &scaled);
        }
        self.rows[row] = scaled;
        self.basis[row] = column;
        Ok(())
    }
}

fn add_times(sums: &mut [f64], times: f64, row: &[f64]) {
    for (sum, each) in sums.iter_mut().zip(row) {
        *sum += times * each;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A feasible solution whose sum equals a valid bound is optimal.
    #[test]
    fn solutions_are_feasible_and_meet_their_bound() {
        let mut seed = 1u64;
        let mut draw = |below: u64| {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            ((seed >> 33) % below) as f64
        };
        for case in 0..2000 {
            let (rows, columns) = (1 + case % 7, 1 + case % 23);
            let programme = Programme {
                rows: (0..rows)
                    .map(|_| (0..columns).map(|_| draw(5)).collect())
                    .collect(),
                most: (0..columns).map(|_| 1.0 + draw(6)).collect(),
            };
            let limits: Vec<_> = (0..rows).map(|_| draw(60)).collect();
            let mut go_on = |_| true;
            let solution = programme
                .solve(&limits, &mut Progress::new(&mut go_on))
                .unwrap();
            for (row, limit) in programme.rows.iter().zip(limits) {
                let used: f64 = row.iter().zip(&solution.values).map(|(a, x)| a * x).sum();
                assert!(used <= limit + 1e-5, "case {case}");
            }
            let mut ranges = solution.values.iter().zip(&programme.most);
            assert!(ranges.all(|(value, most)| (-1e-5..most + 1e-5).contains(value)));
            let sum: f64 = solution.values.iter().sum();
            assert!((sum - solution.bound).abs() < 1e-5, "case {case}");
        }
    }
}
