//! The order of nodes in the R-tree: along a Z-order (Morton) curve through their room.
//!
//! Keys that share a long prefix lie in one small cell of the curve. So the tree splits where
//! neighbouring keys share the shortest prefix, which keeps its boxes from overlapping.

use std::iter::successors;
use std::ops::{Range, RangeInclusive};

use super::block::{LANES, NodeRoom};
use crate::model::NodeId;

/// The node's size class, then its point on the curve, then its id to tell equal nodes apart.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ZKey(u128);

impl ZKey {
    pub const MIN: Self = Self(0);

    pub fn new(node: NodeId, room: NodeRoom) -> Self {
        let size = size_class(room.cpu_scale) << 6 | size_class(room.memory_scale);
        let point = spread_bits(rough_log(room.cpu)) << 1 | spread_bits(rough_log(room.memory));
        Self(u128::from(size << 52 | point) << u32::BITS | u128::from(node.0))
    }

    pub fn node(self) -> NodeId {
        NodeId(self.0 as u32)
    }

    /// The key with the most trailing zeros that is above `before` and no more than `after`.
    pub fn separator(before: Self, after: Self) -> Self {
        let highest_difference = (before.0 ^ after.0).ilog2();
        Self(after.0 >> highest_difference << highest_difference)
    }
}

/// Six bits of the float's exponent. The factor keeps sizes near a power of two in one class.
fn size_class(scale: f32) -> u64 {
    u64::from((scale * 1.1).to_bits() >> 23 & 0x3f)
}

/// A float's bits are roughly its logarithm, in fixed point.
fn rough_log(room: i32) -> u64 {
    u64::from(((room as f32 + 1.0).to_bits() - 1f32.to_bits()) >> 2)
}

/// Moves bit `n` to bit `2 * n`, so that two numbers can be interleaved.
fn spread_bits(mut bits: u64) -> u64 {
    bits = (bits | bits << 16) & 0x0000_ffff_0000_ffff;
    bits = (bits | bits << 8) & 0x00ff_00ff_00ff_00ff;
    bits = (bits | bits << 4) & 0x0f0f_0f0f_0f0f_0f0f;
    bits = (bits | bits << 2) & 0x3333_3333_3333_3333;
    (bits | bits << 1) & 0x5555_5555_5555_5555
}

/// The position within `positions` at which to split a sorted list.
///
/// `separator_at` gives the separator between the item at a position and the one before it.
pub fn best_split(positions: RangeInclusive<usize>, separator_at: impl Fn(usize) -> ZKey) -> usize {
    positions
        .max_by_key(|&position| separator_at(position).0.trailing_zeros())
        .expect("the range is not empty")
}

/// Splits a sorted list of `len` items into ranges of at most [`LANES`]. There is always one.
pub fn split_into_ranges(len: usize, separator_at: impl Fn(usize) -> ZKey) -> Vec<Range<usize>> {
    let range_from = |start: usize| {
        if len - start <= LANES {
            start..len
        } else {
            start..best_split(start + LANES * 3 / 8..=start + LANES, &separator_at)
        }
    };
    let next = |last: &Range<usize>| (last.end < len).then(|| range_from(last.end));
    successors(Some(range_from(0)), next).collect()
}
