//! The work that tends to arrive. The `tight` strategy learns it and places by it.

use std::sync::Arc;

use crate::model::Demand;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WorkloadProfile {
    /// Heaviest first.
    pub demands: Arc<[WeightedDemand]>,
    /// Observed since they were last merged into `demands`, oldest first.
    pub observations: Vec<WeightedDemand>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WeightedDemand {
    pub demand: Demand,
    pub weight: u64,
}
