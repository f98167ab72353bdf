//! Turns the rules that a node's description decides into a cached set of nodes.

mod sets;

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use crate::matching::{Rule, Test, matches_wildcard};
use crate::model::{ALL_POOLS, DeviceSpec, Name, NodeId, NodeSpec, Selector, Shared, Target};
use crate::score::PER_WEIGHT;
use crate::state::{Cursor, DeviceMask, State};
use sets::Sets;

const MAX_SELECTORS: usize = 4096;
/// Fewer selectors are kept for a large cluster.
const MAX_CACHED_NODES: usize = 1 << 27;

#[derive(Default)]
pub struct Filters {
    sets: Sets,
    cache: Vec<Eligible>,
    places: FxHashMap<Shared<Selector>, usize>,
}

/// The nodes that pass a selector, whatever their status and whatever is on them.
pub struct Eligible {
    pub nodes: FixedBitSet,
    pub count: usize,
    /// No node's bonus is above this.
    pub top_bonus: i32,
    /// By node; empty if there are no affinities.
    bonuses: Vec<i32>,
    /// Only for nodes where some devices will do and others will not.
    masks: FxHashMap<NodeId, FixedBitSet>,
    tests: Tests,
    cursor: Cursor,
}

/// A selector's rules, parsed.
pub struct Tests {
    selector: Shared<Selector>,
    /// Each with its place among the selector's constraints.
    pub on_nodes: Vec<(usize, Test)>,
    pub on_devices: Vec<(usize, Test)>,
    pub affinities: Vec<(Test, i32)>,
}

impl Filters {
    pub fn eligible(&mut self, state: &State, selector: &Shared<Selector>) -> &Eligible {
        let (nodes, feed) = (&state.facts().nodes, &state.tallies().described_nodes);
        let at = self.places.get(selector).copied().unwrap_or_else(|| {
            if self.cache.len() >= MAX_SELECTORS
                || self.cache.len() * nodes.len() > MAX_CACHED_NODES
            {
                (self.cache, self.places) = Default::default();
            }
            self.places.insert(selector.clone(), self.cache.len());
            self.cache.push(Eligible::new(selector));
            self.cache.len() - 1
        });
        let eligible = &mut self.cache[at];
        match feed.follow(&mut eligible.cursor) {
            Some([]) => {}
            Some(changed) if changed.len() <= nodes.len() / 4 => {
                changed.iter().for_each(|&node| eligible.repair(state, node));
            }
            _ => eligible.build(state, self.sets.catch_up(state)),
        }
        eligible
    }
}

impl Eligible {
    fn new(selector: &Shared<Selector>) -> Self {
        let tests = Tests::new(selector);
        let top_bonus =
            tests.affinities.iter().map(|(_, weight)| weight.max(&0) * PER_WEIGHT).sum();
        let (nodes, count, bonuses, masks, cursor) = Default::default();
        Self { nodes, count, top_bonus, bonuses, masks, tests, cursor }
    }

    pub fn contains(&self, node: NodeId) -> bool {
        self.nodes.contains(node.index())
    }

    pub fn iter(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.ones().map(NodeId::at)
    }

    /// What the affinities add to a node's score.
    pub fn bonus(&self, node: NodeId) -> i32 {
        self.bonuses.get(node.index()).copied().unwrap_or(0)
    }

    /// The same for the scores of the nodes from `first` on.
    pub fn add_bonuses(&self, first: NodeId, scores: &mut [i32]) {
        let bonuses = self.bonuses.get(first.index()..).unwrap_or_default();
        scores.iter_mut().zip(bonuses).for_each(|(score, bonus)| *score += bonus);
    }

    pub fn mask(&self, node: NodeId) -> DeviceMask<'_> {
        if self.masks.is_empty() { None } else { self.masks.get(&node) }
    }

    pub fn tests(&self) -> &Tests {
        &self.tests
    }

    /// Decides every node, asking each question once per distinct value.
    fn build(&mut self, state: &State, sets: &mut Sets) {
        let selector = self.tests.selector.clone();
        let mut left = sets.pool(state, &selector.pool).clone();
        if !selector.datacenters.iter().any(|pattern| &**pattern == "*") {
            let column = sets.column(state, &Target::Datacenter);
            let allowed: Vec<_> =
                column.values().iter().map(|name| self.tests.allows_datacenter(name)).collect();
            left.intersect_with(&column.select(left.len(), &allowed, false));
        }
        self.tests
            .on_nodes
            .iter()
            .for_each(|(_, test)| left.intersect_with(&sets.passing(state, test)));
        self.masks.clear();
        if selector.avoid_swap || !self.tests.on_devices.is_empty() {
            let admits = |at: &usize| {
                self.admits_hardware(NodeId::at(*at), &state.node(NodeId::at(*at)).spec)
            };
            let admitted: FixedBitSet = left.ones().filter(admits).collect();
            left.intersect_with(&admitted);
        }
        self.bonuses = vec![0; if self.tests.affinities.is_empty() { 0 } else { left.len() }];
        for (test, weight) in &self.tests.affinities {
            sets.passing(state, test).ones().for_each(|at| self.bonuses[at] += weight * PER_WEIGHT);
        }
        (self.count, self.nodes) = (left.count_ones(..), left);
    }

    /// Decides one node from its description.
    fn repair(&mut self, state: &State, id: NodeId) {
        self.masks.remove(&id);
        let node = state.facts().nodes.get(id.index()).filter(|node| !node.removed);
        let spec = node.map(|node| &*node.spec).filter(|spec| {
            self.tests.allows_pool(&spec.pool)
                && self.tests.allows_datacenter(&spec.datacenter)
                && self.tests.on_nodes.iter().all(|(_, test)| test.holds_for(spec))
        });
        let spec = spec.filter(|spec| self.admits_hardware(id, spec));
        self.count = self.count + usize::from(spec.is_some()) - usize::from(self.contains(id));
        self.nodes.grow(id.index() + 1);
        self.nodes.set(id.index(), spec.is_some());
        if let Some(spec) = spec.filter(|_| !self.tests.affinities.is_empty()) {
            let matched = self.tests.affinities.iter().filter(|(test, _)| test.holds_for(spec));
            self.bonuses.resize(self.nodes.len(), 0);
            self.bonuses[id.index()] = matched.map(|(_, weight)| weight * PER_WEIGHT).sum();
        }
    }

    /// Applies the rules on swap and devices, and keeps a mask if the node needs one.
    fn admits_hardware(&mut self, id: NodeId, spec: &NodeSpec) -> bool {
        let (tests, selector) = (&self.tests, &self.tests.selector);
        if selector.avoid_swap && spec.allow_swap {
            return false;
        }
        let accepts = |device: &DeviceSpec| tests.refusals(spec, device).next().is_none();
        if spec.devices.iter().all(accepts) {
            return true;
        }
        let mask = spec.each_device().enumerate().filter(|(_, (device, _))| accepts(device));
        let has_kind = |kind: &Name| {
            let mut entries = spec.devices.iter().filter(|device| device.kind == *kind).peekable();
            entries.peek().is_none() || entries.any(accepts)
        };
        let admitted = selector.device_kinds.iter().all(has_kind);
        if admitted {
            self.masks.insert(id, mask.map(|(index, _)| index).collect());
        }
        admitted
    }
}

impl Tests {
    fn new(selector: &Shared<Selector>) -> Self {
        let constraints = selector.constraints.iter().map(Rule::parse).enumerate();
        let tests = constraints.filter_map(|(at, rule)| match rule {
            Ok(Rule::Test(test)) => Some((at, test)),
            _ => None,
        });
        let (on_devices, on_nodes) = tests.partition(|(_, test)| test.is_about_devices());
        let affinities = selector.affinities.iter();
        let affinities =
            affinities.filter_map(|a| Some((Test::of_affinity(a).ok()?, a.weight))).collect();
        Self { selector: selector.clone(), on_nodes, on_devices, affinities }
    }

    pub fn allows_pool(&self, pool: &str) -> bool {
        [ALL_POOLS, pool].contains(&&*self.selector.pool)
    }

    pub fn allows_datacenter(&self, name: &str) -> bool {
        self.selector.datacenters.iter().any(|pattern| matches_wildcard(pattern, name))
    }

    /// The constraints, by their place in the selector, that keep the ask from a device.
    pub fn refusals(&self, node: &NodeSpec, device: &DeviceSpec) -> impl Iterator<Item = usize> {
        let is_asked = self.selector.device_kinds.contains(&device.kind);
        let refuses = move |(at, test): &&(usize, Test)| {
            let kind = &self.selector.constraints[*at].device;
            is_asked
                && (kind.is_empty() || *kind == device.kind)
                && !test.holds_for_device(node, device)
        };
        self.on_devices.iter().filter(refuses).map(|(at, _)| *at)
    }
}
