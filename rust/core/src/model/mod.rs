//! Ids, amounts, what callers describe, and errors. Plain data, with no knowledge of a cluster.

mod config;
mod demand;
mod error;
mod ids;
mod job;
mod node;
mod pulse;
mod resources;
mod shared;
mod text;
mod units;

pub use config::*;
pub use demand::*;
pub use error::*;
pub use ids::*;
pub use job::*;
pub use node::*;
pub use pulse::*;
pub use resources::*;
pub use shared::*;
pub use text::*;
pub use units::*;
