//! What is left of one node, reduced to what its worth depends on.

use smallvec::SmallVec;

use crate::model::Resource;

/// CPU and memory are the first columns of every remainder.
pub const CPU_COLUMN: usize = 0;
pub const MEMORY_COLUMN: usize = 1;

/// Nodes with equal remainders score alike for every ask.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Remainder {
    /// Its place among the outlook's kinds of node.
    pub kind: usize,
    /// Usable CPU and memory.
    pub size: [i64; 2],
    /// By column.
    pub room: SmallVec<[i32; 4]>,
    /// The healthy devices that have anything free, sorted.
    pub gaps: SmallVec<[Gap; 8]>,
}

/// The free part of one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Gap {
    pub free: i32,
    /// Its place among the sorts of its kind of node.
    pub sort: u16,
}

/// Devices that the mix does not tell apart.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Sort {
    pub resource: Resource,
    /// The selectors, by their place in the mix, that accept the node but not these devices.
    pub refused_by: Vec<usize>,
}
