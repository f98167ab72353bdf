//! Which resources are scarce, and how much of one a set of nodes supplies.

use crate::model::{CPU, GPU, MEMORY, NodeId, Resource, WHOLE_DEVICE};
use crate::rules::Eligible;
use crate::state::{State, WeightedDemand, When};

/// Keeps a finely divided resource from outweighing the devices.
const MAX_UNITS_PER_NODE: f64 = 8.0;

/// If a resource is scarce, the amount of it that counts as one unit: a device, or about one ask.
///
/// Devices are always scarce. A custom resource is scarce if at most half of the nodes have it, or
/// if the work that asks for it uses it up at least half as fast as those nodes' CPU and memory.
pub fn scarce_unit(state: &State, resource: Resource) -> Option<f64> {
    if resource < GPU {
        return None;
    }
    if state.stored().catalog.is_device(resource) {
        return Some(WHOLE_DEVICE.into());
    }
    let asks_for_it = |shape: &&WeightedDemand| shape.demand.ask.get(resource) > 0;
    let shapes = || state.stored().profile.demands.iter().filter(asks_for_it);
    let has_it = |&node: &NodeId| state.usage(node).resource(resource).usable > 0;
    let nodes = || state.present_nodes().filter(has_it);

    let demand_for = |asked: Resource| -> f64 {
        shapes()
            .map(|shape| shape.weight as f64 * f64::from(shape.demand.ask.get(asked)))
            .sum()
    };
    let pressure_on = |asked| demand_for(asked) / supply(state, nodes(), asked).max(1.0);
    let is_rare = 2 * nodes().count() <= state.present_nodes().count();
    let is_scarce =
        is_rare || 2.0 * pressure_on(resource) >= pressure_on(CPU).max(pressure_on(MEMORY));

    let total_weight: f64 = shapes().map(|shape| shape.weight as f64).sum();
    let mean_ask = demand_for(resource) / total_weight;
    let mean_per_node = supply(state, nodes(), resource) / nodes().count().max(1) as f64;
    is_scarce.then(|| mean_ask.max(mean_per_node / MAX_UNITS_PER_NODE))
}

/// How much of a resource these nodes would have if they were idle.
pub fn supply(state: &State, nodes: impl Iterator<Item = NodeId>, resource: Resource) -> f64 {
    nodes
        .map(|node| state.usage(node))
        .filter(|usage| usage.takes_work)
        .map(|usage| usage.resource(resource).usable)
        .sum::<i64>() as f64
}

/// As [`supply`], for the nodes and devices that a selector accepts.
pub fn eligible_supply(state: &State, eligible: &Eligible, resource: Resource) -> f64 {
    let on_node = |node| {
        let usage = state.usage(node);
        if !usage.takes_work {
            return 0;
        }
        match eligible.allowed_devices(node) {
            Some(allowed) if usage.has_devices(resource) => usage
                .free_devices(resource, When::Empty)
                .filter(|&(device, _)| allowed.contains(device))
                .map(|(_, free)| free)
                .sum(),
            _ => usage.resource(resource).usable,
        }
    };
    eligible.iter().map(on_node).sum::<i64>() as f64
}
