//! How much of some nodes' capacity is requested, charged and used.

use serde::Serialize;

use crate::model::{MEMORY, Name, NodeId, Quantity};
use crate::state::{State, When};

/// One resource over some nodes, in the caller's units.
#[derive(Serialize)]
pub struct Utilisation {
    pub usable: Quantity,
    pub requested: Quantity,
    pub charged: Quantity,
    pub used: Quantity,
    /// What could be used if everything rose to its limit.
    pub limit: Quantity,
}

#[derive(Clone, Copy, Default)]
struct Sums {
    usable: i64,
    requested: i64,
    charged: i64,
    used: i64,
    burst: i64,
}

/// For each resource that the nodes have or are asked for, in the catalog's order.
pub fn utilisation(
    state: &State,
    nodes: impl IntoIterator<Item = NodeId>,
) -> Vec<(Name, Utilisation)> {
    let catalog = &state.stored().catalog;
    let mut by_resource = vec![Sums::default(); catalog.0.len()];
    for node in nodes {
        let usage = state.usage(node);
        for (sums, amounts) in by_resource.iter_mut().zip(&usage.resources) {
            sums.usable += amounts.usable;
            sums.requested += amounts.requested.at(When::Now);
            sums.charged += amounts.charged.at(When::Now);
            sums.used += amounts.used;
        }
        by_resource[MEMORY.index()].burst += usage.memory_burst;
    }
    let in_use = catalog
        .resources()
        .zip(by_resource)
        .filter(|(_, sums)| sums.usable != 0 || sums.requested != 0);
    in_use
        .map(|(resource, sums)| {
            let quantity = |amount| catalog.quantity(resource, amount);
            let utilisation = Utilisation {
                usable: quantity(sums.usable),
                requested: quantity(sums.requested),
                charged: quantity(sums.charged),
                used: quantity(sums.used),
                limit: quantity(sums.requested + sums.burst),
            };
            (catalog.name(resource).clone(), utilisation)
        })
        .collect()
}
