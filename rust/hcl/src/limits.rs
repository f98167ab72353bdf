//! Bounds on the time, memory and stack that one file may take.

use crate::error::{ValueError, ValueResult};

/// Levels of blocks and brackets in a file, and of lists and maps in a value.
pub const MAX_NESTING: usize = 64;
/// Expressions under evaluation at once, which grows along a chain of locals.
pub const MAX_DEPTH: usize = 1024;
/// The stack that evaluation needs at `MAX_DEPTH`.
pub const STACK_BYTES: usize = 32 << 20;

/// Work is counted in bytes: text costs its length, and other things these fixed amounts.
pub const BUDGET: usize = 64 << 20;
pub const VALUE_COST: usize = 32;
pub const ATTRIBUTE_COST: usize = 256;
pub const BLOCK_COST: usize = 1024;
pub const EXTERNAL_CALL_COST: usize = 4096;

/// Fails if `cost` is over the budget. Call it before building something that may be large.
pub fn check_budget(cost: usize) -> ValueResult<()> {
    if cost <= BUDGET {
        Ok(())
    } else {
        Err(ValueError::OverBudget { budget: BUDGET })
    }
}
