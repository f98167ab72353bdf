//! How well an ask fits a node: Nomad's bin-packing formula, in arithmetic that gives every CPU the
//! same bits.

use crate::model::Strategy;

/// A perfect fit scores this, and the worst 0.
pub const UNIT: i32 = 18 << 18;
/// What a vector lane holds for a node that the ask does not fit. No fit scores below 0.
pub const UNFIT: i32 = -1;

/// What turns an amount into a fraction of `usable`.
pub fn scale_of(usable: i64) -> f32 {
    if usable > 0 { 1.0 / usable as f32 } else { 0.0 }
}

/// A strategy's score as a function of what would be left, without a branch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FitScorer {
    flip: i32,
    offset: i32,
}

impl FitScorer {
    pub fn new(strategy: Strategy) -> Self {
        let bits = |sum: f32| (sum + 32.0).to_bits() as i32;
        match strategy {
            Strategy::Binpack | Strategy::Tight => Self {
                flip: -1,
                offset: bits(20.0) + 1,
            },
            Strategy::Spread => Self {
                flip: 0,
                offset: -bits(2.0),
            },
        }
    }

    /// Whether less left is better.
    pub fn packs(self) -> bool {
        self.flip != 0
    }

    /// Each argument is what would be left, and its scale.
    #[inline(always)]
    pub fn score(self, (cpu, cpu_scale): (i32, f32), (memory, memory_scale): (i32, f32)) -> i32 {
        let score = self.of_fractions(cpu as f32 * cpu_scale, memory as f32 * memory_scale);
        if (cpu | memory) < 0 { UNFIT } else { score }
    }

    /// The score of leaving these fractions of a node.
    #[inline(always)]
    pub fn of_fractions(self, cpu: f32, memory: f32) -> i32 {
        // From 32 to 64 floats are evenly spaced, so their bits are a fixed-point number.
        let bits = (ten_to(cpu) + ten_to(memory) + 32.0).to_bits() as i32;
        (bits ^ self.flip).wrapping_add(self.offset).max(0)
    }
}

/// 10^x for x from 0, capped at 1: a fitted fourth root, squared twice.
///
/// All coefficients are positive, so the result never falls as x rises, even by rounding.
/// The capacity index's bounds rely on that.
#[inline(always)]
fn ten_to(x: f32) -> f32 {
    let x = if x < 1.0 { x } else { 1.0 };
    let root =
        1.0 + x * (0.575_563_9 + x * (0.166_325_84 + x * (0.030_156_981 + x * 0.006_231_981_3)));
    let square_root = root * root;
    square_root * square_root
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scores_follow_the_formula() {
        for (cpu, memory) in (0..=1000).flat_map(|cpu| (0..=40).map(move |m| (cpu, m))) {
            let sum = 10f64.powf(f64::from(cpu) / 1000.0) + 10f64.powf(f64::from(memory) / 40.0);
            for (strategy, exact) in [
                (Strategy::Binpack, 20.0 - sum),
                (Strategy::Spread, sum - 2.0),
            ] {
                let score =
                    FitScorer::new(strategy).score((cpu, scale_of(1000)), (memory, scale_of(40)));
                assert!((f64::from(score) / f64::from(UNIT) - exact / 18.0).abs() < 3e-6);
            }
        }
    }
}
