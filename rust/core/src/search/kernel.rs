//! The vector kernels. Each is written once, as a loop over lanes, and compiled for every level.

use pulp::{Arch, Simd, WithSimd};

use crate::rules::FitScorer;

pub const LANES: usize = 32;
/// One bit for each lane.
pub type Mask = u32;
pub type Lanes<T> = [T; LANES];

/// The scored columns of [`LANES`] nodes.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Block {
    cpu: Lanes<i32>,
    memory: Lanes<i32>,
    cpu_scale: Lanes<f32>,
    memory_scale: Lanes<f32>,
}

/// One lane of a block: a node's room, and what makes that a fraction of the node.
#[derive(Clone, Copy)]
pub struct Row {
    pub cpu: i32,
    pub memory: i32,
    pub cpu_scale: f32,
    pub memory_scale: f32,
}

impl Row {
    /// Nothing fits here.
    pub const CLOSED: Self = Self {
        cpu: -1,
        memory: -1,
        cpu_scale: 0.0,
        memory_scale: 0.0,
    };

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        (self.cpu | self.memory) >= 0
    }
}

impl Block {
    pub const CLOSED: Self = Self {
        cpu: [-1; LANES],
        memory: [-1; LANES],
        cpu_scale: [0.0; LANES],
        memory_scale: [0.0; LANES],
    };

    #[inline(always)]
    pub fn row(&self, lane: usize) -> Row {
        Row {
            cpu: self.cpu[lane],
            memory: self.memory[lane],
            cpu_scale: self.cpu_scale[lane],
            memory_scale: self.memory_scale[lane],
        }
    }

    pub fn set(&mut self, lane: usize, row: Row) {
        self.cpu[lane] = row.cpu;
        self.memory[lane] = row.memory;
        self.cpu_scale[lane] = row.cpu_scale;
        self.memory_scale[lane] = row.memory_scale;
    }

    pub fn close(&mut self, lane: usize) {
        self.cpu[lane] = -1;
    }
}

/// The scored part of an ask.
#[derive(Clone, Copy)]
pub struct Probe {
    pub cpu: i32,
    pub memory: i32,
    pub fit: FitScorer,
}

impl Probe {
    #[inline(always)]
    pub fn score(&self, row: Row) -> i32 {
        self.fit.score(
            (row.cpu.wrapping_sub(self.cpu), row.cpu_scale),
            (row.memory.wrapping_sub(self.memory), row.memory_scale),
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

    pub(super) fn run<K: WithSimd>(self, kernel: K) -> K::Output {
        self.arch.dispatch(kernel)
    }

    /// Scores a block, and returns the lanes that reach `floor`, which must not be negative.
    pub fn score(self, block: &Block, probe: &Probe, floor: i32, scores: &mut Lanes<i32>) -> Mask {
        self.run(Sift {
            lanes: Scores {
                block,
                probe: *probe,
            },
            floor,
            out: scores,
        })
    }

    /// The lanes that are at least `floor`.
    pub fn at_least(self, values: &Lanes<i32>, floor: i32) -> Mask {
        self.run(AtLeast { values, floor })
    }
}

// Structs and not closures: a kernel gets its instruction set only by being inlined into the
// dispatch, and nothing can force that on a closure.

pub trait PerLane {
    fn value(&self, lane: usize) -> i32;
}

struct Scores<'a> {
    block: &'a Block,
    probe: Probe,
}

impl PerLane for Scores<'_> {
    #[inline(always)]
    fn value(&self, lane: usize) -> i32 {
        self.probe.score(self.block.row(lane))
    }
}

/// Gives each lane's value, and the lanes that reach `floor`.
pub struct Sift<'a, L> {
    pub lanes: L,
    pub floor: i32,
    pub out: &'a mut Lanes<i32>,
}

impl<L: PerLane> WithSimd for Sift<'_, L> {
    type Output = Mask;

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> Mask {
        let mut values = [0; LANES];
        for (lane, value) in values.iter_mut().enumerate() {
            *value = self.lanes.value(lane);
        }
        *self.out = values;
        reaching(&values, self.floor)
    }
}

struct AtLeast<'a> {
    values: &'a Lanes<i32>,
    floor: i32,
}

impl WithSimd for AtLeast<'_> {
    type Output = Mask;

    #[inline(always)]
    fn with_simd<S: Simd>(self, _: S) -> Mask {
        reaching(self.values, self.floor)
    }
}

#[inline(always)]
fn reaching(values: &Lanes<i32>, floor: i32) -> Mask {
    let mut mask = 0;
    for (lane, &value) in values.iter().enumerate() {
        mask |= Mask::from(value >= floor) << lane;
    }
    mask
}

/// The lanes of a mask, lowest first.
pub fn lanes_of(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then_some(mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Strategy;
    use crate::rules::scale_of;

    /// Pinned, so that another architecture must get the same bits too.
    #[test]
    fn every_level_gets_the_same_bits() {
        for level in SimdLevel::available() {
            let (mut random, mut digest) = (fastrand::Rng::with_seed(1), crc32fast::Hasher::new());
            for strategy in [Strategy::Binpack, Strategy::Spread].repeat(500) {
                let mut amount = || random.i32(0..i32::MAX) >> random.u32(0..31);
                let probe = Probe {
                    cpu: amount(),
                    memory: amount(),
                    fit: FitScorer::new(strategy),
                };
                let (mut block, mut scores) = (Block::CLOSED, [0; LANES]);
                for lane in 0..LANES {
                    let [cpu_scale, memory_scale] = [(); 2].map(|()| scale_of(amount().into()));
                    block.set(
                        lane,
                        Row {
                            cpu: amount(),
                            memory: amount(),
                            cpu_scale,
                            memory_scale,
                        },
                    );
                }
                let plain: Lanes<_> = std::array::from_fn(|lane| probe.score(block.row(lane)));
                let reached = level.score(&block, &probe, 1 << 20, &mut scores);
                assert_eq!(scores, plain);
                assert!(lanes_of(reached).eq((0..LANES).filter(|&lane| plain[lane] >= 1 << 20)));
                scores
                    .iter()
                    .for_each(|score| digest.update(&score.to_le_bytes()));
            }
            assert_eq!(digest.finalize(), 4_232_862_592, "{}", level.name());
        }
    }
}
