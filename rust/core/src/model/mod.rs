//! Ids, amounts, specs and errors.

mod error;
mod units;

pub use error::*;
pub use units::*;
