//! The learned mix set against the nodes: what is scarce, and who would use which node.

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use super::prices::Prices;
use super::remainder::Sort;
use super::worth::Interest;
use crate::model::{CPU, GPU, MEMORY, NodeId, Resource, WHOLE_DEVICE};
use crate::rules::{EligibilityCache, Eligible};
use crate::state::{State, WeightedDemand, When};

/// So that a finely divided resource does not drown out the devices.
const MOST_UNITS_PER_NODE: f64 = 8.0;

pub struct Market {
    /// CPU, memory, and all else that the mix asks for, sorted.
    pub columns: Vec<Resource>,
    shapes: Vec<Shape>,
    /// By node: the selectors that accept it.
    accepted_by: Vec<FixedBitSet>,
    /// By node and device, where a selector accepts only some of a node's devices.
    refused_by: FxHashMap<(NodeId, usize), Vec<usize>>,
}

struct Shape {
    /// Its place among the mix's distinct selectors.
    selector: usize,
    /// By column.
    amounts: Vec<i32>,
    /// The scarce columns that it asks for, and what a unit of each is worth to it.
    weights: Vec<(usize, f64)>,
}

/// Nodes that the mix does not tell apart, whatever their size.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Appeal {
    accepted_by: FixedBitSet,
    /// Sorted.
    pub sorts: Vec<Sort>,
}

impl Market {
    pub fn new(state: &State, eligibility: &mut EligibilityCache) -> Self {
        let mix = &*state.stored().profile.demands;
        let asked = mix
            .iter()
            .flat_map(|shape| shape.demand.ask.iter().map(|(r, _)| r));
        let mut columns: Vec<_> = asked.chain([CPU, MEMORY]).collect();
        columns.sort_unstable();
        columns.dedup();
        let scarce: Vec<_> = (0..columns.len())
            .filter_map(|column| Some((column, scarce_unit(state, columns[column])?)))
            .collect();
        let nodes = || state.node_ids();
        let in_units =
            |&(column, unit): &(usize, f64)| supply(state, nodes(), columns[column], None) / unit;
        let units: f64 = scarce.iter().map(in_units).sum();
        let copies: f64 = mix.iter().map(|shape| shape.weight as f64).sum();

        let (accepted_by, refused_by) = (
            vec![FixedBitSet::new(); state.stored().nodes.len()],
            FxHashMap::default(),
        );
        let mut market = Self {
            columns,
            shapes: Vec::new(),
            accepted_by,
            refused_by,
        };
        let mut selectors = FxHashMap::default();
        for WeightedDemand { demand, weight } in mix {
            let next = selectors.len();
            let (selector, supplies) = selectors.entry(&demand.selector).or_insert_with(|| {
                let eligible = eligibility.eligible(state, &demand.selector);
                market.note(state, next, eligible);
                let of = |column| {
                    supply(
                        state,
                        eligible.iter(),
                        market.columns[column],
                        Some(eligible),
                    )
                };
                (
                    next,
                    scarce
                        .iter()
                        .map(|&(column, _)| (column, of(column)))
                        .collect::<Vec<_>>(),
                )
            });
            let amounts: Vec<_> = market.columns.iter().map(|&r| demand.ask.get(r)).collect();
            let wanted = supplies
                .iter()
                .filter(|&&(column, supply)| amounts[column] > 0 && supply > 0.0);
            // So scaled that the scarce units of an idle cluster are worth about 1 each.
            let weigh = |&(column, supply)| (column, *weight as f64 / copies * units / supply);
            market.shapes.push(Shape {
                selector: *selector,
                weights: wanted.map(weigh).collect(),
                amounts,
            });
        }
        market
    }

    fn note(&mut self, state: &State, selector: usize, eligible: &Eligible) {
        for node in eligible.iter() {
            self.accepted_by[node.index()].grow_and_insert(selector);
            let Some(mask) = eligible.allowed_devices(node) else {
                continue;
            };
            for device in (0..state.usage(node).devices.len()).filter(|&at| !mask.contains(at)) {
                self.refused_by
                    .entry((node, device))
                    .or_default()
                    .push(selector);
            }
        }
    }

    /// A node's appeal, and the place of each of its devices among the sorts.
    pub fn appeal(&self, state: &State, node: NodeId) -> (Appeal, Vec<u16>) {
        let devices = state.usage(node).devices.iter().enumerate();
        let each: Vec<_> = devices
            .map(|(at, device)| Sort {
                resource: device.kind,
                refused_by: self
                    .refused_by
                    .get(&(node, at))
                    .cloned()
                    .unwrap_or_default(),
            })
            .collect();
        let mut sorts = each.clone();
        sorts.sort_unstable();
        sorts.dedup();
        let places = each
            .iter()
            .map(|own| sorts.partition_point(|s| s < own) as u16)
            .collect();
        (
            Appeal {
                accepted_by: self.accepted_by[node.index()].clone(),
                sorts,
            },
            places,
        )
    }

    pub fn interests(&self, appeal: &Appeal) -> Vec<Interest<'_>> {
        let mut interests = Vec::new();
        for shape in self
            .shapes
            .iter()
            .filter(|shape| appeal.accepted_by.contains(shape.selector))
        {
            for &(column, weight) in &shape.weights {
                let is_asked = |sort: &Sort| sort.resource == self.columns[column];
                let accepts = |sort| is_asked(sort) && !sort.refused_by.contains(&shape.selector);
                let is_device = appeal.sorts.iter().any(is_asked);
                let sorts = is_device.then(|| appeal.sorts.iter().map(accepts).collect());
                interests.push(Interest {
                    column,
                    sorts,
                    amounts: &shape.amounts,
                    weight,
                });
            }
        }
        interests
    }

    /// The resources that some shape values.
    pub fn scarce(&self) -> Vec<Resource> {
        let valued = |column| {
            self.shapes
                .iter()
                .any(|s| s.weights.iter().any(|w| w.0 == column))
        };
        (0..self.columns.len())
            .filter(|&c| valued(c))
            .map(|c| self.columns[c])
            .collect()
    }
}

/// The prices of the free parts of one kind of device.
pub fn prices_for(state: &State, device: Resource) -> Prices {
    let shapes = state.stored().profile.demands.iter();
    let asks = shapes.map(|shape| (shape.demand.ask.get(device), shape.weight as f64));
    Prices::new(
        &asks
            .filter(|(amount, _)| (1..WHOLE_DEVICE).contains(amount))
            .collect::<Vec<_>>(),
    )
}

/// What these nodes would have of a resource if they were idle.
fn supply(
    state: &State,
    nodes: impl Iterator<Item = NodeId>,
    resource: Resource,
    eligible: Option<&Eligible>,
) -> f64 {
    let of = |node| match (
        state.usage(node),
        eligible.and_then(|eligible| eligible.allowed_devices(node)),
    ) {
        (usage, _) if !usage.takes_work => 0,
        (usage, Some(mask)) if usage.has_devices(resource) => usage
            .free_devices(resource, When::Empty)
            .filter(|&(index, _)| mask.contains(index))
            .map(|(_, free)| free)
            .sum(),
        (usage, _) => usage.resource(resource).usable,
    };
    nodes.map(of).sum::<i64>() as f64
}

/// If a resource is scarce, the amount that counts as one: a device, or about one ask.
///
/// Devices always are. A custom resource is if most nodes lack it, or if the work that asks for
/// it uses it up at least half as fast as the CPU and memory of the nodes that have it.
fn scarce_unit(state: &State, resource: Resource) -> Option<f64> {
    if resource < GPU {
        return None;
    }
    if state.stored().catalog.is_device(resource) {
        return Some(WHOLE_DEVICE.into());
    }
    let shapes = || {
        state
            .stored()
            .profile
            .demands
            .iter()
            .filter(|s| s.demand.ask.get(resource) > 0)
    };
    let asked = |r| {
        shapes()
            .map(|s| s.weight as f64 * f64::from(s.demand.ask.get(r)))
            .sum::<f64>()
    };
    let owners = || {
        state
            .present_nodes()
            .filter(|&node| state.usage(node).resource(resource).usable > 0)
    };
    let pace = |r| asked(r) / supply(state, owners(), r, None).max(1.0);
    let is_rare = 2 * owners().count() <= state.present_nodes().count();
    let mean_ask = asked(resource) / shapes().map(|shape| shape.weight as f64).sum::<f64>();
    let mean_stock = supply(state, owners(), resource, None) / owners().count().max(1) as f64;
    (is_rare || 2.0 * pace(resource) >= pace(CPU).max(pace(MEMORY)))
        .then(|| mean_ask.max(mean_stock / MOST_UNITS_PER_NODE))
}
