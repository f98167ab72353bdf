//! Rows of `LANES` values. A row is read in one or more parts, each one SIMD vector of this CPU.
//!
//! Arithmetic is lane by lane and ties go to the first position, so results do not depend on the
//! width of the vectors.

use std::ops::{Index, IndexMut};

use pulp::Simd;

pub const LANES: usize = 16;

#[derive(Clone, Copy, Default)]
#[repr(align(64))]
pub struct Lanes<T>(pub [T; LANES]);

impl<T> Index<usize> for Lanes<T> {
    type Output = T;

    fn index(&self, lane: usize) -> &T {
        &self.0[lane]
    }
}

impl<T> IndexMut<usize> for Lanes<T> {
    fn index_mut(&mut self, lane: usize) -> &mut T {
        &mut self.0[lane]
    }
}

impl Lanes<f32> {
    #[inline(always)]
    pub fn vector<S: Simd>(&self, part: usize) -> S::f32s {
        S::as_simd_f32s(&self.0).0[part]
    }
}

impl Lanes<u32> {
    #[inline(always)]
    pub fn vector<S: Simd>(&self, part: usize) -> S::u32s {
        S::as_simd_u32s(&self.0).0[part]
    }
}

/// How many vectors make a row.
#[inline(always)]
pub fn parts_per_row<S: Simd>() -> usize {
    LANES / S::F32_LANES
}

/// A running minimum and its position. Vectors must be given in order of position.
pub struct ArgMin<S: Simd> {
    simd: S,
    values: S::f32s,
    /// For each lane, the first position of the vector that its value came from.
    starts: S::u32s,
}

impl<S: Simd> ArgMin<S> {
    #[inline(always)]
    pub fn new(simd: S) -> Self {
        Self {
            simd,
            values: simd.splat_f32s(f32::INFINITY),
            starts: simd.splat_u32s(0),
        }
    }

    /// Compares the lanes of `values` for which `allowed` holds.
    #[inline(always)]
    pub fn update(&mut self, block: usize, part: usize, values: S::f32s, allowed: S::m32s) {
        let simd = self.simd;
        let start = simd.splat_u32s((block * LANES + part * S::F32_LANES) as u32);
        let lower = simd.and_m32s(allowed, simd.less_than_f32s(values, self.values));
        self.starts = simd.select_u32s(lower, start, self.starts);
        self.values = simd.select_f32s(lower, values, self.values);
    }

    /// The position and value of the minimum, if any lane was allowed.
    #[inline(always)]
    pub fn finish(self) -> Option<(usize, f32)> {
        let simd = self.simd;
        let lowest = simd.reduce_min_f32s(self.values);
        let is_lowest = simd.equal_f32s(self.values, simd.splat_f32s(lowest));
        let mut starts = [u32::MAX; LANES];
        S::as_mut_simd_u32s(&mut starts).0[0] =
            simd.select_u32s(is_lowest, self.starts, simd.splat_u32s(u32::MAX));
        let positions = (0..S::F32_LANES).map(|lane| starts[lane].saturating_add(lane as u32));
        let first = positions.fold(u32::MAX, u32::min);
        (lowest < f32::INFINITY).then_some((first as usize, lowest))
    }
}
