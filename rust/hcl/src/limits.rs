//! Bounds on the time, memory and stack that one file may take.

use crate::error::Unplaced;

/// Levels of blocks and brackets in a file, and of lists and maps in a value.
pub const MAX_NESTING: usize = 64;
/// Expressions under evaluation at once, which grows along a chain of locals.
pub const MAX_DEPTH: usize = 1024;
pub const STACK_BYTES: usize = 32 << 20;

/// Work is counted in bytes: text costs its length, and other things these fixed amounts.
pub const BUDGET: usize = 64 << 20;
pub const VALUE_COST: usize = 32;
pub const ATTRIBUTE_COST: usize = 256;
pub const BLOCK_COST: usize = 1024;

/// Refuses something of this cost before it is built.
pub fn affordable(cost: usize) -> Unplaced<()> {
    if cost <= BUDGET {
        Ok(())
    } else {
        Err(too_costly())
    }
}

pub fn too_costly() -> String {
    format!("the file expands past the limit of {} MiB", BUDGET >> 20)
}
