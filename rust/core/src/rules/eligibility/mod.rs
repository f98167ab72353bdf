//! Which nodes pass a selector, kept as a bitset that follows changes to the nodes.

mod filter;
mod sets;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;
use thin_vec::ThinVec;

use super::DeviceMask;
use super::diagnosis::Diagnosis;
use super::matching::Predicate;
use super::score::PER_WEIGHT;
use crate::containers::Cursor;
use crate::model::{NodeId, NodeSpec, Selector, Shared, TaintEffect, Toleration};
use crate::state::State;
pub(super) use filter::node_test;
use filter::{DeviceRules, Filter};
use sets::NodeSets;

/// For each `PreferNoSchedule` taint that is not tolerated, up to so many.
const TAINT_WEIGHT: i32 = -100;
const MAX_TAINTS_SCORED: usize = 4;
const MAX_SELECTORS: usize = 4096;
/// Selectors times nodes, so that fewer selectors are kept for a large cluster.
const MAX_CACHED_BITS: usize = 1 << 27;

#[derive(Default)]
pub struct EligibilityCache {
    sets: NodeSets,
    entries: Vec<Eligible>,
    positions: FxHashMap<Shared<Selector>, usize>,
}

/// The nodes that pass a selector, whatever their status and whatever is on them.
pub struct Eligible {
    pub nodes: FixedBitSet,
    pub count: usize,
    /// No node's affinity score is above this.
    pub max_affinity: i32,
    /// By node; empty if there are no affinities, and no taint has lowered a score.
    affinity_scores: Vec<i32>,
    /// Only for nodes where some devices will do and others will not.
    device_masks: FxHashMap<NodeId, FixedBitSet>,
    filters: Vec<Filter>,
    /// Each with what it adds to the score of a node that matches.
    affinities: Vec<(Predicate, i32)>,
    tolerations: ThinVec<Toleration>,
    cursor: Cursor,
}

impl EligibilityCache {
    pub fn eligible(&mut self, state: &State, selector: &Shared<Selector>) -> &Eligible {
        let node_count = state.stored().nodes.len();
        let position = match self.positions.get(selector) {
            Some(&position) => position,
            None => self.insert(selector, node_count),
        };
        let eligible = &mut self.entries[position];
        match state
            .aggregates()
            .updated_nodes
            .follow(&mut eligible.cursor)
        {
            Some(updated) if updated.len() <= node_count / 4 => {
                for &node in updated {
                    eligible.update(state, node);
                }
            }
            Some(_) | None => eligible.rebuild(state, self.sets.catch_up(state)),
        }
        eligible
    }

    /// For a selector that no node passes: why the last nodes that are left fail, as its filters
    /// are applied in turn. `None` if there are no nodes.
    pub fn why_none(&mut self, state: &State, selector: &Selector) -> Option<Diagnosis> {
        let sets = self.sets.catch_up(state);
        let mut nodes = FixedBitSet::with_capacity(state.stored().nodes.len());
        nodes.insert_range(..);
        for filter in Filter::all_of(selector) {
            let mut left = nodes.ones().map(|index| state.node(NodeId::at(index)));
            let example = left.find(|node| !node.removed)?;
            filter.narrow(&mut nodes, state, sets);
            if nodes.is_clear() {
                let mut found = Vec::new();
                filter.diagnose(&example.spec, &mut found);
                return found.into_iter().next();
            }
        }
        None
    }

    fn insert(&mut self, selector: &Shared<Selector>, node_count: usize) -> usize {
        if self.entries.len() >= MAX_SELECTORS || self.entries.len() * node_count > MAX_CACHED_BITS
        {
            self.entries.clear();
            self.positions.clear();
        }
        self.positions.insert(selector.clone(), self.entries.len());
        self.entries.push(Eligible::new(selector));
        self.entries.len() - 1
    }
}

impl Eligible {
    fn new(selector: &Selector) -> Self {
        let affinities: Vec<_> = selector
            .affinities
            .iter()
            .filter_map(|spec| Some((Predicate::of_affinity(spec).ok()?, spec.weight * PER_WEIGHT)))
            .collect();
        Self {
            nodes: FixedBitSet::new(),
            count: 0,
            max_affinity: affinities.iter().map(|&(_, score)| score.max(0)).sum(),
            affinity_scores: Vec::new(),
            device_masks: FxHashMap::default(),
            filters: Filter::all_of(selector),
            affinities,
            tolerations: selector.tolerations.clone(),
            cursor: Cursor::default(),
        }
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.nodes.contains(node.index())
    }

    /// Whether an allocation may be on a node, with these of its devices.
    pub fn allows(&self, node: NodeId, devices: &[u16]) -> bool {
        self.contains(node) && are_allowed(devices, self.allowed_devices(node))
    }

    /// As [`Self::allows`], for one that is already there. Some taints keep only new work away.
    pub fn lets_stay(&self, state: &State, node: NodeId, devices: &[u16]) -> bool {
        let spec = &state.node(node).spec;
        if self.contains(node) || spec.taints.is_empty() {
            return self.allows(node, devices);
        }
        let mut binding = self
            .filters
            .iter()
            .filter(|filter| filter.binds_running_work());
        binding.all(|filter| filter.passes(spec))
            && are_allowed(devices, self.device_mask(spec).as_ref())
    }

    /// Whether [`Self::affinity`] may differ between nodes.
    pub fn has_affinities(&self) -> bool {
        !self.affinity_scores.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.ones().map(NodeId::at)
    }

    /// What the affinities add to a node's score, less what its taints take.
    pub fn affinity(&self, node: NodeId) -> i32 {
        self.affinity_scores.get(node.index()).copied().unwrap_or(0)
    }

    /// Adds that to the scores of the nodes from `first` on.
    pub fn add_affinities(&self, first: NodeId, scores: &mut [i32]) {
        let affinities = self
            .affinity_scores
            .get(first.index()..)
            .unwrap_or_default();
        for (score, affinity) in scores.iter_mut().zip(affinities) {
            *score += affinity;
        }
    }

    /// Whether on any node some devices will do, and others will not.
    pub fn has_device_masks(&self) -> bool {
        !self.device_masks.is_empty()
    }

    /// For an eligible node.
    pub fn allowed_devices(&self, node: NodeId) -> DeviceMask<'_> {
        if self.device_masks.is_empty() {
            None
        } else {
            self.device_masks.get(&node)
        }
    }

    /// As [`Self::allowed_devices`], for any node.
    pub(super) fn device_mask(&self, node: &NodeSpec) -> Option<FixedBitSet> {
        self.device_rules()?.mask(node)
    }

    /// Adds why a node is not eligible.
    pub(super) fn diagnose(&self, node: &NodeSpec, found: &mut Vec<Diagnosis>) {
        for filter in self.filters.iter().filter(|filter| !filter.passes(node)) {
            filter.diagnose(node, found);
        }
    }

    fn device_rules(&self) -> Option<&DeviceRules> {
        self.filters.iter().find_map(Filter::device_rules)
    }

    /// Decides every node.
    fn rebuild(&mut self, state: &State, sets: &mut NodeSets) {
        self.nodes = FixedBitSet::with_capacity(state.stored().nodes.len());
        self.nodes.insert_range(..);
        for filter in &self.filters {
            filter.narrow(&mut self.nodes, state, sets);
        }
        self.count = self.nodes.count_ones(..);
        if let Some(rules) = self.device_rules() {
            let masks = self
                .iter()
                .filter_map(|node| Some((node, rules.mask(&state.node(node).spec)?)));
            self.device_masks = masks.collect();
        }
        self.affinity_scores.clear();
        if !self.affinities.is_empty() {
            self.affinity_scores.resize(self.nodes.len(), 0);
        }
        for &node in &state.aggregates().tainted {
            let score = self.score_of_taints(&state.node(node).spec);
            if score != 0 {
                self.affinity_scores.resize(self.nodes.len(), 0);
                self.affinity_scores[node.index()] = score;
            }
        }
        for (predicate, score) in &self.affinities {
            for index in sets.passing(state, predicate).ones() {
                self.affinity_scores[index] += score;
            }
        }
    }

    /// Decides one node, which may have been removed, or added and taken back.
    fn update(&mut self, state: &State, id: NodeId) {
        self.nodes.grow(id.index() + 1);
        if self.contains(id) {
            self.nodes.remove(id.index());
            self.device_masks.remove(&id);
            self.count -= 1;
        }
        let Some(node) = state.stored().nodes.get(id.index()) else {
            return;
        };
        if node.removed || !self.filters.iter().all(|filter| filter.passes(&node.spec)) {
            return;
        }
        self.nodes.insert(id.index());
        self.count += 1;
        if let Some(mask) = self.device_mask(&node.spec) {
            self.device_masks.insert(id, mask);
        }
        let of_taints = self.score_of_taints(&node.spec);
        if !self.affinities.is_empty() || self.has_affinities() || of_taints != 0 {
            let matched = self
                .affinities
                .iter()
                .filter(|(predicate, _)| predicate.holds_for(&node.spec));
            self.affinity_scores.resize(self.nodes.len(), 0);
            self.affinity_scores[id.index()] =
                of_taints + matched.map(|(_, score)| score).sum::<i32>();
        }
    }

    fn score_of_taints(&self, node: &NodeSpec) -> i32 {
        let untolerated = node.untolerated(TaintEffect::PreferNoSchedule, &self.tolerations);
        untolerated.take(MAX_TAINTS_SCORED).count() as i32 * TAINT_WEIGHT * PER_WEIGHT
    }
}

fn are_allowed(devices: &[u16], mask: DeviceMask) -> bool {
    mask.is_none_or(|allowed| devices.iter().all(|&index| allowed.contains(index.into())))
}
