//! The vector kernels. Each is written once, as a loop over lanes, and compiled for every level.

use pulp::Arch;

use crate::score::{Fit, UNFIT};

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
    pub const CLOSED: Self = Self { cpu: -1, memory: -1, cpu_scale: 0.0, memory_scale: 0.0 };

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
    pub fit: Fit,
}

/// An instruction set that this CPU has.
#[derive(Clone, Copy, Debug)]
pub struct Level {
    name: &'static str,
    arch: Arch,
}

impl Level {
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
        levels.into_iter().map(|(name, arch)| Self { name, arch }).collect()
    }

    pub fn best() -> Self {
        Self::available()[0]
    }

    pub fn name(self) -> &'static str {
        self.name
    }

    /// Scores a block, and returns the lanes that reach `floor`, which must not be negative.
    pub fn score(self, block: &Block, probe: &Probe, floor: i32, scores: &mut Lanes<i32>) -> Mask {
        self.arch.dispatch(
            #[inline(always)]
            || {
                let probe = *probe;
                let found = each_lane(|lane| {
                    let cpu = (block.cpu[lane].wrapping_sub(probe.cpu), block.cpu_scale[lane]);
                    let memory =
                        (block.memory[lane].wrapping_sub(probe.memory), block.memory_scale[lane]);
                    probe.fit.score(cpu, memory)
                });
                *scores = found;
                reaching(&found, floor)
            },
        )
    }

    /// As [`Self::score`], for lanes that each stand for many nodes: none scores more than this.
    ///
    /// `corner` is the end of their range that scores best, and `most` their largest room.
    pub fn bound(
        self,
        corner: &Block,
        most: &Block,
        probe: &Probe,
        floor: i32,
        bounds: &mut Lanes<i32>,
    ) -> Mask {
        self.arch.dispatch(
            #[inline(always)]
            || {
                let probe = *probe;
                let found = each_lane(|lane| {
                    let left = |room: i32, ask: i32| room.wrapping_sub(ask).max(0);
                    let cpu = (left(corner.cpu[lane], probe.cpu), corner.cpu_scale[lane]);
                    let memory =
                        (left(corner.memory[lane], probe.memory), corner.memory_scale[lane]);
                    let bound = probe.fit.score(cpu, memory);
                    let may_fit =
                        (most.cpu[lane] >= probe.cpu) & (most.memory[lane] >= probe.memory);
                    if may_fit { bound } else { UNFIT }
                });
                *bounds = found;
                reaching(&found, floor)
            },
        )
    }

    /// The lanes that are at least `floor`.
    pub fn at_least(self, values: &Lanes<i32>, floor: i32) -> Mask {
        self.arch.dispatch(
            #[inline(always)]
            || reaching(values, floor),
        )
    }
}

#[inline(always)]
fn each_lane(value: impl Fn(usize) -> i32) -> Lanes<i32> {
    let mut values = [0; LANES];
    for (lane, slot) in values.iter_mut().enumerate() {
        *slot = value(lane);
    }
    values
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
