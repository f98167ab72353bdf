//! The scheduling engine.

pub mod model;
