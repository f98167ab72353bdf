//! The scheduling engine: a pure state machine, with no I/O, clock or randomness.
//!
//! The same calls give the same plans on every CPU, after a fork and after a restore. Start at
//! [`cluster::Cluster`]. `docs/architecture.md` lists the layers, and a test holds the imports to
//! that list.

pub mod cluster;
mod containers;
mod explain;
mod fair;
mod forecast;
mod gc;
pub mod model;
mod place;
mod preemption;
mod queue;
mod rebalance;
mod round;
mod rules;
mod search;
mod state;
pub mod storage;
mod submit;
mod tight;
mod usage;
