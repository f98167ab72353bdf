//! What is free on one node, reduced to what its value depends on.

use smallvec::SmallVec;

// Amounts are kept by column: one for each resource that the workload profile asks for, of which
// CPU and memory are always the first.
pub const CPU_COLUMN: usize = 0;
pub const MEMORY_COLUMN: usize = 1;

/// Nodes for which this is equal get the same score for every ask.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FreeResources {
    /// The index of the node's class.
    pub node_class: usize,
    /// Usable CPU and memory.
    pub usable: [i64; 2],
    /// By column.
    pub room: SmallVec<[i32; 4]>,
    /// The healthy devices that have anything free, sorted.
    pub devices: SmallVec<[DeviceRoom; 8]>,
}

/// The free fraction of one device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceRoom {
    /// In thousandths of the device.
    pub free: i32,
    /// The index of the device's class, among those of its node's class.
    pub class: u16,
}
