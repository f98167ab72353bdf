//! The SIMD kernels. Each is written once, as a loop over lanes, and compiled for every level.

use pulp::{Arch, Simd, WithSimd};

use super::block::{Block, LANES, Lanes, Mask, NodeRoom};
use crate::rules::{Alignment, FitScorer};

/// An ask, with a way to score it on a node's room.
pub trait RoomScorer: Copy {
    /// The fit score, or [`UNFIT`](crate::rules::UNFIT).
    fn fit(&self, room: NodeRoom) -> i32;
}

/// The part of an ask that is scored, and the strategy that scores it.
#[derive(Clone, Copy)]
pub struct ScoredAsk {
    pub cpu: i32,
    pub memory: i32,
    pub scorer: FitScorer,
}

impl RoomScorer for ScoredAsk {
    #[inline(always)]
    fn fit(&self, room: NodeRoom) -> i32 {
        self.scorer.score(
            (room.cpu.wrapping_sub(self.cpu), room.cpu_scale),
            (room.memory.wrapping_sub(self.memory), room.memory_scale),
        )
    }
}

/// An ask that `tight` scores by its [`Alignment`].
#[derive(Clone, Copy)]
pub struct AlignedAsk {
    pub cpu: i32,
    pub memory: i32,
    pub alignment: Alignment,
}

impl RoomScorer for AlignedAsk {
    #[inline(always)]
    fn fit(&self, room: NodeRoom) -> i32 {
        self.alignment.score(
            room.cpu.wrapping_sub(self.cpu),
            room.memory.wrapping_sub(self.memory),
        )
    }
}

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug)]
pub struct SimdLevel {
    name: &'static str,
    arch: Arch,
}

impl SimdLevel {
    /// Best first.
    pub fn available() -> Vec<Self> {
        let mut levels = Vec::new();
        #[cfg(target_arch = "x86_64")]
        {
            levels.extend(pulp::x86::V4::try_new().map(|simd| ("avx512", Arch::V4(simd))));
            levels.extend(pulp::x86::V3::try_new().map(|simd| ("avx2", Arch::V3(simd))));
        }
        #[cfg(target_arch = "aarch64")]
        levels.extend(pulp::aarch64::Neon::try_new().map(|simd| ("neon", Arch::Neon(simd))));
        levels.push(("portable", Arch::Scalar));
        levels
            .into_iter()
            .map(|(name, arch)| Self { name, arch })
            .collect()
    }

    pub fn best() -> Self {
        Self::available()[0]
    }

    pub fn name(self) -> &'static str {
        self.name
    }

    pub(crate) fn run<K: WithSimd>(self, kernel: K) -> K::Output {
        self.arch.dispatch(kernel)
    }

    /// Writes each lane's fit score to `fits`, and returns the lanes that reach `min_fit`, which
    /// must not be negative.
    pub(super) fn score_block(
        self,
        block: &Block,
        ask: &impl RoomScorer,
        min_fit: i32,
        fits: &mut Lanes<i32>,
    ) -> Mask {
        self.map_and_filter(BlockFits { block, ask: *ask }, min_fit, fits)
    }

    /// Writes each lane's value to `out`, and returns the lanes whose value is at least `min`.
    #[inline]
    pub(super) fn map_and_filter(
        self,
        function: impl LaneFunction,
        min: i32,
        out: &mut Lanes<i32>,
    ) -> Mask {
        self.run(MapAndFilter { function, min, out })
    }

    /// The lanes whose value is at least `min`.
    pub(crate) fn at_least(self, values: &Lanes<i32>, min: i32) -> Mask {
        self.run(AtLeast { values, min })
    }
}

/// Gives a value for each lane.
///
/// This is a trait and not a closure because a kernel gets its instruction set only by being
/// inlined into the dispatch, and a closure cannot be forced inline.
pub trait LaneFunction {
    fn value(&self, lane: usize) -> i32;
}

struct BlockFits<'a, A> {
    block: &'a Block,
    ask: A,
}

impl<A: RoomScorer> LaneFunction for BlockFits<'_, A> {
    #[inline(always)]
    fn value(&self, lane: usize) -> i32 {
        self.ask.fit(self.block.get(lane))
    }
}

struct MapAndFilter<'a, F> {
    function: F,
    min: i32,
    out: &'a mut Lanes<i32>,
}

impl<F: LaneFunction> WithSimd for MapAndFilter<'_, F> {
    type Output = Mask;

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> Mask {
        let mut values = [0; LANES];
        for (lane, value) in values.iter_mut().enumerate() {
            *value = self.function.value(lane);
        }
        *self.out = values;
        mask_at_least(&values, self.min)
    }
}

struct AtLeast<'a> {
    values: &'a Lanes<i32>,
    min: i32,
}

impl WithSimd for AtLeast<'_> {
    type Output = Mask;

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> Mask {
        mask_at_least(self.values, self.min)
    }
}

#[inline(always)]
fn mask_at_least(values: &Lanes<i32>, min: i32) -> Mask {
    let mut mask = 0;
    for (lane, &value) in values.iter().enumerate() {
        mask |= Mask::from(value >= min) << lane;
    }
    mask
}

#[cfg(test)]
mod tests {
    use super::super::block::lanes_of;
    use super::*;
    use crate::model::Strategy;
    use crate::rules::scale_of;

    /// The digest is pinned, so that another architecture must get the same bits too.
    #[test]
    fn every_level_gets_the_same_bits() {
        const MIN_FIT: i32 = 1 << 20;
        for simd in SimdLevel::available() {
            let mut random = fastrand::Rng::with_seed(1);
            let mut digest = crc32fast::Hasher::new();
            for strategy in [Strategy::Binpack, Strategy::Spread].repeat(500) {
                let mut amount = || random.i32(0..i32::MAX) >> random.u32(0..31);
                let ask = ScoredAsk {
                    cpu: amount(),
                    memory: amount(),
                    scorer: FitScorer::new(strategy),
                };
                let mut block = Block::CLOSED;
                for lane in 0..LANES {
                    let room = NodeRoom {
                        cpu_scale: scale_of(amount().into()),
                        memory_scale: scale_of(amount().into()),
                        cpu: amount(),
                        memory: amount(),
                    };
                    block.set(lane, room);
                }
                let expected: Lanes<_> = std::array::from_fn(|lane| ask.fit(block.get(lane)));
                let mut fits = [0; LANES];
                let passed = simd.score_block(&block, &ask, MIN_FIT, &mut fits);
                assert_eq!(fits, expected);
                assert!(lanes_of(passed).eq((0..LANES).filter(|&lane| expected[lane] >= MIN_FIT)));
                for fit in fits {
                    digest.update(&fit.to_le_bytes());
                }
            }
            assert_eq!(digest.finalize(), 4_232_862_592, "{}", simd.name());
        }
    }
}
