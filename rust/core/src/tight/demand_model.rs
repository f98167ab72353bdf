//! Sets the workload profile against the nodes: which shapes could use which nodes and devices,
//! and how much each shape counts for.
//!
//! A shape's weight is its demand divided by the supply that its constraints accept. That is what
//! keeps rare device models for the work that needs them.

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use super::merging::ShapeDemand;
use super::scarcity::{eligible_supply, scarce_unit, supply};
use crate::model::{CPU, MEMORY, NodeId, Resource};
use crate::rules::{EligibilityCache, Eligible};
use crate::state::{State, WeightedDemand};

/// The number of one of the profile's distinct selectors.
type SelectorIndex = usize;

pub struct DemandModel {
    /// CPU, memory, and every other resource that the profile asks for, sorted.
    pub columns: Vec<Resource>,
    shapes: Vec<ProfileShape>,
    /// By node: the selectors that accept it.
    accepted_by: Vec<FixedBitSet>,
    /// By node and device: the selectors that accept the node but not that device.
    refused_by: FxHashMap<(NodeId, usize), Vec<SelectorIndex>>,
}

struct ProfileShape {
    selector: SelectorIndex,
    /// By column.
    amounts: Vec<i32>,
    /// The scarce columns that it asks for, each with the shape's weight there.
    weights: Vec<(usize, f64)>,
}

/// Nodes that the profile does not tell apart, whatever their size.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct NodeClass {
    accepted_by: FixedBitSet,
    /// Sorted.
    pub device_classes: Vec<DeviceClass>,
}

/// Devices that the profile does not tell apart.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceClass {
    pub resource: Resource,
    /// The selectors that accept the node but not these devices.
    refused_by: Vec<SelectorIndex>,
}

impl DemandModel {
    pub fn new(state: &State, eligibility: &mut EligibilityCache) -> Self {
        let demands = &*state.stored().profile.demands;
        let mut model = Self {
            columns: columns_of(demands),
            shapes: Vec::new(),
            accepted_by: vec![FixedBitSet::new(); state.stored().nodes.len()],
            refused_by: FxHashMap::default(),
        };
        let mut scarce_columns = Vec::new();
        let mut total_units = 0.0;
        for (column, &resource) in model.columns.iter().enumerate() {
            if let Some(unit) = scarce_unit(state, resource) {
                scarce_columns.push((column, resource));
                total_units += supply(state, state.node_ids(), resource) / unit;
            }
        }
        let total_weight: f64 = demands.iter().map(|shape| shape.weight as f64).sum();

        // For each selector: its index, and the supply that it accepts in each scarce column.
        let mut selectors = FxHashMap::default();
        for WeightedDemand { demand, weight } in demands {
            let next_index = selectors.len();
            let (selector, supplies) = selectors.entry(&demand.selector).or_insert_with(|| {
                let eligible = eligibility.eligible(state, &demand.selector);
                model.add_selector(state, next_index, eligible);
                let supplies: Vec<_> = scarce_columns
                    .iter()
                    .map(|&(column, resource)| (column, eligible_supply(state, eligible, resource)))
                    .collect();
                (next_index, supplies)
            });
            let amount_of = |&resource| demand.ask.get(resource);
            let amounts: Vec<_> = model.columns.iter().map(amount_of).collect();
            // Scaled so that the scarce units of an idle cluster have a value of about 1 each.
            let units_wanted = *weight as f64 / total_weight * total_units;
            let weights = supplies
                .iter()
                .filter(|&&(column, supply)| amounts[column] > 0 && supply > 0.0)
                .map(|&(column, supply)| (column, units_wanted / supply))
                .collect();
            model.shapes.push(ProfileShape {
                selector: *selector,
                amounts,
                weights,
            });
        }
        model
    }

    fn add_selector(&mut self, state: &State, selector: SelectorIndex, eligible: &Eligible) {
        for node in eligible.iter() {
            self.accepted_by[node.index()].grow_and_insert(selector);
            let Some(allowed) = eligible.allowed_devices(node) else {
                continue;
            };
            for device in 0..state.usage(node).devices.len() {
                if !allowed.contains(device) {
                    let refused_by = self.refused_by.entry((node, device)).or_default();
                    refused_by.push(selector);
                }
            }
        }
    }

    /// A node's class, and for each of its devices an index into that class's device classes.
    pub fn classify(&self, state: &State, node: NodeId) -> (NodeClass, Vec<u16>) {
        let devices = &state.usage(node).devices;
        let class_of = |device: usize| {
            let refused_by = self.refused_by.get(&(node, device));
            DeviceClass {
                resource: devices[device].kind,
                refused_by: refused_by.cloned().unwrap_or_default(),
            }
        };
        let by_device: Vec<_> = (0..devices.len()).map(class_of).collect();
        let mut device_classes = by_device.clone();
        device_classes.sort_unstable();
        device_classes.dedup();
        let indexes = by_device
            .iter()
            .map(|class| device_classes.partition_point(|other| other < class) as u16)
            .collect();
        let class = NodeClass {
            accepted_by: self.accepted_by[node.index()].clone(),
            device_classes,
        };
        (class, indexes)
    }

    /// The demand of each shape that accepts this class of node, for each scarce resource.
    pub fn demands_on(&self, node_class: &NodeClass) -> Vec<ShapeDemand<'_>> {
        let device_classes = &node_class.device_classes;
        let mut demands = Vec::new();
        for shape in &self.shapes {
            if !node_class.accepted_by.contains(shape.selector) {
                continue;
            }
            for &(column, weight) in &shape.weights {
                let is_asked = |class: &DeviceClass| class.resource == self.columns[column];
                let accepts =
                    |class| is_asked(class) && !class.refused_by.contains(&shape.selector);
                let is_device = device_classes.iter().any(is_asked);
                demands.push(ShapeDemand {
                    column,
                    accepted: is_device.then(|| device_classes.iter().map(accepts).collect()),
                    amounts: &shape.amounts,
                    weight,
                });
            }
        }
        demands
    }

    /// The scarce resources that some shape could use.
    pub fn scarce_resources(&self) -> Vec<Resource> {
        let is_weighted = |&column: &usize| {
            let mut weights = self.shapes.iter().flat_map(|shape| &shape.weights);
            weights.any(|&(weighted, _)| weighted == column)
        };
        (0..self.columns.len())
            .filter(is_weighted)
            .map(|column| self.columns[column])
            .collect()
    }
}

fn columns_of(demands: &[WeightedDemand]) -> Vec<Resource> {
    let mut columns: Vec<_> = demands
        .iter()
        .flat_map(|shape| shape.demand.ask.iter())
        .map(|(resource, _)| resource)
        .chain([CPU, MEMORY])
        .collect();
    columns.sort_unstable();
    columns.dedup();
    columns
}
