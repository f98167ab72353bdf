//! Scores one ask on one node, by how much value the node's free resources would lose.
//!
//! This is the definition of the score. It caches nothing that depends on what is running.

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
use crate::state::State;

/// The weight of one device's [`FractionValues`], where its [`Usability`] is about 1. A bad mix of
/// fractions on a device cannot be put right later, so this comes first.
const FRACTION_WEIGHT: f64 = 25.0;
/// The weight of the whole range of `binpack` scores: enough to settle near ties.
const BINPACK_WEIGHT: f64 = 1e-3;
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

/// No ask with some scarce amounts loses less than this, on some free resources.
pub struct LossBound {
    pub at_least: f32,
    /// And so much more for each unit that it asks of these.
    pub per_cpu: f32,
    pub per_memory: f32,
}

impl LossBound {
    const NONE: Self = Self {
        at_least: 0.0,
        per_cpu: 0.0,
        per_memory: 0.0,
    };
    const UNFIT: Self = Self {
        at_least: f32::INFINITY,
        ..Self::NONE
    };

    /// What holds whichever of the two does.
    fn or(self, other: Self) -> Self {
        if self.at_least.is_infinite() {
            return other;
        }
        Self {
            at_least: self.at_least.min(other.at_least),
            per_cpu: self.per_cpu.min(other.per_cpu),
            per_memory: self.per_memory.min(other.per_memory),
        }
    }
}

impl NodeClassModel {
    fn new(model: &DemandModel, class: &NodeClass, scarce_devices: &[Resource]) -> Self {
        let device_model = |&DeviceClass { resource, .. }: &_| DeviceClassModel {
            resource,
            fraction_values: scarce_devices.iter().position(|&kind| kind == resource),
        };
        Self {
            usability: Usability::new(&model.demands_on(class)),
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
    pub fn new(state: &State, eligibility: &mut EligibilityCache) -> Self {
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
                node_classes.push(NodeClassModel::new(&model, class, &scarce_devices));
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
        let fraction_value = |&device: &DeviceRoom| {
            let index = node_class.class_of(device).fraction_values?;
            Some(self.fraction_values[index].of(device.free))
        };
        let thousandths: i32 = free.devices.iter().filter_map(fraction_value).sum();
        f64::from(thousandths) * (FRACTION_WEIGHT / f64::from(WHOLE_DEVICE))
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
        let mut room = SmallVec::new();
        for (&room_before, &resource) in before.room.iter().zip(&self.columns) {
            let amount = ask.get(resource);
            if room_before < amount && (amount > 0 || resource <= MEMORY) {
                return None;
            }
            room.push(room_before - amount);
        }
        let mut after = FreeResources {
            room,
            devices: SmallVec::from_slice(&before.devices),
            ..*before
        };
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

    /// For every ask that has these `scarce` amounts, whichever devices it may use.
    pub fn loss_bound(&self, before: &FreeResources, value_before: f64, scarce: &Ask) -> LossBound {
        let mut after = before.clone();
        for (room, &resource) in after.room.iter_mut().zip(&self.columns) {
            let amount = scarce.get(resource);
            if amount > 0 && *room < amount {
                return LossBound::UNFIT;
            }
            *room -= amount;
        }
        let node_class = &self.node_classes[before.node_class];
        // More than the rounding of the sums in two values, in the slopes and in the bound itself.
        let margin = (2 * node_class.usability.term_count() + 16) as f64 * f64::from(f32::EPSILON);
        let bound_for = |after: &FreeResources| {
            let usability = node_class.usability.value(after);
            let loss = value_before - usability - self.value_of_fractions(after);
            let [per_cpu, per_memory] = node_class.usability.slopes(after);
            LossBound {
                at_least: (loss - margin * usability - 4.0 * f64::from(f32::EPSILON) * loss.abs())
                    as f32,
                per_cpu,
                per_memory,
            }
        };
        let mut kinds = scarce
            .iter()
            .filter(|&(resource, _)| node_class.has_devices(resource));
        let Some((kind, amount)) = kinds.next() else {
            return bound_for(&after);
        };
        let (count, per_device) = (
            (amount / WHOLE_DEVICE).max(1) as usize,
            amount.min(WHOLE_DEVICE),
        );
        let mut candidates: SmallVec<[usize; 8]> = (0..before.devices.len())
            .filter(|&position| {
                let device = before.devices[position];
                device.free >= per_device && node_class.class_of(device).resource == kind
            })
            .collect();
        if candidates.len() < count {
            return LossBound::UNFIT;
        }
        let are_alike = candidates
            .iter()
            .all(|&at| before.devices[at] == before.devices[candidates[0]]);
        // Devices are taken one after another, and there are too many ways to bound each.
        if kinds.next().is_some() || (count > 1 && !are_alike) {
            return LossBound::NONE;
        }
        for position in candidates.drain(..count - 1) {
            after.devices[position].free -= per_device;
        }
        candidates.dedup_by_key(|position| before.devices[*position]);
        candidates
            .into_iter()
            .fold(LossBound::UNFIT, |bound, position| {
                after.devices[position].free -= per_device;
                let with_this = bound_for(&after);
                after.devices[position].free += per_device;
                bound.or(with_this)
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

/// From 0 to [`UNIT`] like any other fit score, so that affinities and spreads keep their weight.
/// It never rises with the loss.
pub fn fit_score(loss: f64, before: &FreeResources, ask: &Ask) -> i32 {
    let left = |column: usize, resource| {
        (
            before.room[column] - ask.get(resource),
            scale_of(before.usable[column]),
        )
    };
    let binpack =
        FitScorer::new(Strategy::Binpack).score(left(CPU_COLUMN, CPU), left(MEMORY_COLUMN, MEMORY));
    let binpack_loss = 1.0 - f64::from(binpack) / f64::from(UNIT);
    let loss = (loss + BINPACK_WEIGHT * binpack_loss).max(0.0);
    (f64::from(UNIT) * HALF_SCORE_LOSS / (HALF_SCORE_LOSS + loss)) as i32
}

/// Any greater loss scores less than `fit`.
pub fn most_loss_for(fit: i32) -> f32 {
    if fit <= 0 {
        return f32::INFINITY;
    }
    let loss = f64::from(UNIT) * HALF_SCORE_LOSS / f64::from(fit) - HALF_SCORE_LOSS;
    ((loss + 1e-9) as f32).next_up()
}
