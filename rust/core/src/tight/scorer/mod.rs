//! Scores one ask on one node, by how much value the node's free resources would lose.
//!
//! This is the definition of the score. It caches nothing that depends on what is running.

mod loss_bound;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::cutting_stock::FractionValues;
use super::demand_model::{DemandModel, DeviceClass, NodeClass};
use super::free_resources::{CPU_COLUMN, DeviceRoom, FreeResources, MEMORY_COLUMN};
use super::usability::Usability;
use crate::model::{Ask, CPU, MEMORY, NodeId, Resource, Strategy, WHOLE_DEVICE};
use crate::rules::{
    CapacityView, EligibilityCache, FitScorer, Query, UNIT, available, is_open, scale_of,
};
use crate::search::SimdLevel;
use crate::state::State;

/// The weight of one device's [`FractionValues`], where its [`Usability`] is about 1. A bad mix of
/// fractions on a device cannot be put right later, so this comes first.
const FRACTION_WEIGHT: f64 = 25.0;
const PER_THOUSANDTH: f64 = FRACTION_WEIGHT / WHOLE_DEVICE as f64;
/// The weight of the whole range of `binpack` scores: enough to settle near ties.
pub const BINPACK_WEIGHT: f64 = 1e-3;
/// The loss that scores half of [`UNIT`]: about that of one device.
const HALF_SCORE_LOSS: f64 = FRACTION_WEIGHT;

/// All that follows from the workload profile and the nodes' descriptions.
pub struct FragmentationScorer {
    columns: Vec<Resource>,
    /// One for each kind of device that the profile asks for.
    fraction_values: Vec<FractionValues>,
    node_classes: Vec<NodeClassModel>,
    /// By node.
    nodes: Vec<ClassifiedNode>,
    /// The nodes that have a scarce resource which the profile could use.
    pub valued_nodes: FixedBitSet,
}

struct NodeClassModel {
    usability: Usability,
    /// Sorted by resource.
    device_classes: Vec<DeviceClassModel>,
}

struct DeviceClassModel {
    resource: Resource,
    /// An index into the scorer's `fraction_values`, if the profile asks for the resource.
    fraction_values: Option<usize>,
}

struct ClassifiedNode {
    class: usize,
    /// By device.
    device_classes: Vec<u16>,
}

/// An ask's fit score on some free resources, and the devices that earn it.
pub struct ScoredFit {
    pub fit: i32,
    /// Positions in [`FreeResources::devices`].
    devices: SmallVec<[usize; 8]>,
}

impl NodeClassModel {
    fn new(
        model: &DemandModel,
        class: &NodeClass,
        scarce_devices: &[Resource],
        simd: SimdLevel,
    ) -> Self {
        let device_model = |&DeviceClass { resource, .. }: &_| DeviceClassModel {
            resource,
            fraction_values: scarce_devices.iter().position(|&kind| kind == resource),
        };
        Self {
            usability: Usability::new(&model.demands_on(class), simd),
            device_classes: class.device_classes.iter().map(device_model).collect(),
        }
    }

    fn has_devices(&self, resource: Resource) -> bool {
        self.device_classes
            .iter()
            .any(|class| class.resource == resource)
    }

    fn class_of(&self, device: DeviceRoom) -> &DeviceClassModel {
        &self.device_classes[usize::from(device.class)]
    }
}

impl FragmentationScorer {
    pub fn new(state: &State, eligibility: &mut EligibilityCache, simd: SimdLevel) -> Self {
        let model = DemandModel::new(state, eligibility);
        let scarce = model.scarce_resources();
        let mut scarce_devices = scarce.clone();
        scarce_devices.retain(|&resource| state.stored().catalog.is_device(resource));

        let node_count = state.stored().nodes.len();
        let mut class_indexes = FxHashMap::default();
        let mut node_classes = Vec::new();
        let mut nodes = Vec::with_capacity(node_count);
        let mut valued_nodes = FixedBitSet::with_capacity(node_count);
        for node in (0..node_count).map(NodeId::at) {
            let (class, device_classes) = model.classify(state, node);
            let class = *class_indexes.entry(class).or_insert_with_key(|class| {
                node_classes.push(NodeClassModel::new(&model, class, &scarce_devices, simd));
                node_classes.len() - 1
            });
            let has = |&resource| state.usage(node).resource(resource).usable > 0;
            if scarce.iter().any(has) && node_classes[class].usability.has_demand() {
                valued_nodes.insert(node.index());
            }
            nodes.push(ClassifiedNode {
                class,
                device_classes,
            });
        }
        let fraction_values = scarce_devices
            .iter()
            .map(|&device| FractionValues::new(&fractions_asked(state, device)))
            .collect();
        Self {
            columns: model.columns,
            fraction_values,
            node_classes,
            nodes,
            valued_nodes,
        }
    }

    /// `None` if the node takes no work.
    pub fn free_resources(
        &self,
        state: &State,
        node: NodeId,
        view: CapacityView,
    ) -> Option<FreeResources> {
        let usage = state.usage(node);
        if !is_open(usage, view.when) {
            return None;
        }
        let room_in = |&resource: &Resource| {
            let room = if usage.has_devices(resource) {
                let devices = usage.free_devices(resource, view.when);
                devices.map(|(_, free)| free.max(0)).sum()
            } else {
                available(usage, resource, view)
            };
            room.clamp(-1, i32::MAX.into()) as i32
        };
        let devices = self.devices_with_room(state, node, view);
        Some(FreeResources {
            node_class: self.nodes[node.index()].class,
            usable: [CPU, MEMORY].map(|resource| usage.resource(resource).usable),
            room: self.columns.iter().map(room_in).collect(),
            devices: devices.iter().map(|&(room, _)| room).collect(),
        })
    }

    /// In the order of [`FreeResources::devices`], each with its index on the node.
    fn devices_with_room(
        &self,
        state: &State,
        node: NodeId,
        view: CapacityView,
    ) -> SmallVec<[(DeviceRoom, usize); 8]> {
        let classified = &self.nodes[node.index()];
        let classes = &self.node_classes[classified.class].device_classes;
        let mut devices = SmallVec::new();
        for same_resource in classes.chunk_by(|a, b| a.resource == b.resource) {
            let resource = same_resource[0].resource;
            for (index, free) in state.usage(node).free_devices(resource, view.when) {
                if free > 0 {
                    let room = DeviceRoom {
                        free: free as i32,
                        class: classified.device_classes[index],
                    };
                    devices.push((room, index));
                }
            }
        }
        devices.sort_unstable();
        devices
    }

    /// How useful these free resources are to the workload in the profile.
    pub fn value(&self, free: &FreeResources) -> f64 {
        self.node_classes[free.node_class].usability.value(free) + self.value_of_fractions(free)
    }

    fn value_of_fractions(&self, free: &FreeResources) -> f64 {
        let node_class = &self.node_classes[free.node_class];
        let values = free.devices.iter();
        let thousandths: i32 = values
            .map(|&device| self.fraction_value(node_class, device))
            .sum();
        f64::from(thousandths) * PER_THOUSANDTH
    }

    /// In thousandths of a device.
    fn fraction_value(&self, node_class: &NodeClassModel, device: DeviceRoom) -> i32 {
        let index = node_class.class_of(device).fraction_values;
        index.map_or(0, |index| self.fraction_values[index].of(device.free))
    }

    /// A demand's fit score on a node, and the devices that earn it. See [`Self::score`].
    pub fn score_node(
        &self,
        query: Query,
        node: NodeId,
        view: CapacityView,
    ) -> Option<(i32, FixedBitSet)> {
        let free = self.free_resources(query.state, node, view)?;
        let devices = self.devices_with_room(query.state, node, view);
        let index_on_node = |position: usize| devices[position].1;
        let allowed = query.eligible.allowed_devices(node);
        let is_allowed = |position| allowed.is_none_or(|set| set.contains(index_on_node(position)));
        let scored = self.score(&free, self.value(&free), &query.demand.ask, is_allowed)?;
        let taken = scored.devices.iter().copied().map(index_on_node).collect();
        Some((scored.fit, taken))
    }

    /// Scores an ask, which may use the devices whose position in `before` `is_allowed`.
    ///
    /// `None` means that the ask does not fit. `Some` does not prove that it fits, because free
    /// resources leave out ports, and any resource that the profile does not ask for.
    pub fn score(
        &self,
        before: &FreeResources,
        value_before: f64,
        ask: &Ask,
        is_allowed: impl Fn(usize) -> bool,
    ) -> Option<ScoredFit> {
        let mut after = self.less_amounts(before, ask)?;
        if after.room[CPU_COLUMN].min(after.room[MEMORY_COLUMN]) < 0 {
            return None;
        }
        let node_class = &self.node_classes[before.node_class];
        let mut devices = SmallVec::new();
        let mut value_after = None;
        for (resource, amount) in ask.iter() {
            if !node_class.has_devices(resource) {
                continue;
            }
            let is_candidate = |position: usize| {
                node_class.class_of(before.devices[position]).resource == resource
                    && is_allowed(position)
            };
            let device_count = (amount / WHOLE_DEVICE).max(1);
            let per_device = amount.min(WHOLE_DEVICE);
            for _ in 0..device_count {
                let (position, value) = self.take_device(&mut after, per_device, is_candidate)?;
                devices.push(position);
                value_after = value;
            }
        }
        let loss = value_before - value_after.unwrap_or_else(|| self.value(&after));
        Some(ScoredFit {
            fit: fit_score(loss, before, ask),
            devices,
        })
    }

    /// With the devices as they were. `None` if there is too little of something that is asked for.
    fn less_amounts(&self, before: &FreeResources, ask: &Ask) -> Option<FreeResources> {
        let mut room = SmallVec::from_slice(&before.room);
        for (room, &resource) in room.iter_mut().zip(&self.columns) {
            let amount = ask.get(resource);
            if amount > 0 && *room < amount {
                return None;
            }
            *room -= amount;
        }
        Some(FreeResources {
            room,
            devices: SmallVec::from_slice(&before.devices),
            ..*before
        })
    }

    /// Takes `amount` from the device that leaves the most value, and of those from the fullest.
    ///
    /// Returns its position, and that value if it had to be computed to make the choice.
    fn take_device(
        &self,
        free: &mut FreeResources,
        amount: i32,
        is_candidate: impl Fn(usize) -> bool,
    ) -> Option<(usize, Option<f64>)> {
        let mut candidates: SmallVec<[usize; 8]> = (0..free.devices.len())
            .filter(|&position| free.devices[position].free >= amount && is_candidate(position))
            .collect();
        candidates.dedup_by_key(|position| free.devices[*position]);
        let mut best = *candidates.first()?;
        let mut best_value = None;
        if candidates.len() > 1 {
            for &position in &candidates {
                free.devices[position].free -= amount;
                let value = self.value(free);
                free.devices[position].free += amount;
                if best_value.is_none_or(|best_value| value > best_value) {
                    best = position;
                    best_value = Some(value);
                }
            }
        }
        free.devices[best].free -= amount;
        Some((best, best_value))
    }
}

/// The fractions of a kind of device that the profile asks for, each with its weight.
fn fractions_asked(state: &State, device: Resource) -> Vec<(i32, f64)> {
    let demands = &state.stored().profile.demands;
    demands
        .iter()
        .map(|shape| (shape.demand.ask.get(device), shape.weight as f64))
        .filter(|(amount, _)| (1..WHOLE_DEVICE).contains(amount))
        .collect()
}

fn fit_score(loss: f64, before: &FreeResources, ask: &Ask) -> i32 {
    let left = |column: usize, resource| {
        (
            before.room[column] - ask.get(resource),
            scale_of(before.usable[column]),
        )
    };
    let binpack =
        FitScorer::new(Strategy::Binpack).score(left(CPU_COLUMN, CPU), left(MEMORY_COLUMN, MEMORY));
    let binpack_loss = 1.0 - f64::from(binpack) / f64::from(UNIT);
    fit_for(loss + BINPACK_WEIGHT * binpack_loss)
}

/// From 0 to [`UNIT`] like any other fit score, so that affinities and spreads keep their weight.
/// It never rises with the loss, which must include the part for `binpack`.
pub fn fit_for(loss: f64) -> i32 {
    (f64::from(UNIT) * HALF_SCORE_LOSS / (HALF_SCORE_LOSS + loss.max(0.0))) as i32
}

/// Any greater loss scores less than `fit`.
pub fn most_loss_for(fit: i32) -> f32 {
    if fit <= 0 {
        return f32::INFINITY;
    }
    let loss = f64::from(UNIT) * HALF_SCORE_LOSS / f64::from(fit) - HALF_SCORE_LOSS;
    ((loss + 1e-9) as f32).next_up()
}
