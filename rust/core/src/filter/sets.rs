//! The nodes that pass one rule, as a bitset.

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use crate::matching::Test;
use crate::model::{ALL_POOLS, Name, Target};
use crate::state::{Column, Cursor, Node, Properties, State};

const MAX_KEPT: usize = 128;

/// The columns and pools that rules have asked about.
#[derive(Default)]
pub struct Sets {
    properties: Properties,
    pools: FxHashMap<Name, FixedBitSet>,
    cursor: Cursor,
}

impl Sets {
    pub fn catch_up(&mut self, state: &State) -> &mut Self {
        let is_small = self.properties.columns.len() + self.pools.len() <= MAX_KEPT;
        match state.tallies().described_nodes.follow(&mut self.cursor).filter(|_| is_small) {
            Some([]) => return self,
            Some(changed) if !self.properties.is_bloated(state.facts().nodes.len()) => {
                changed.iter().for_each(|&id| self.properties.update(id, &state.facts().nodes))
            }
            _ => self.properties = Properties::default(),
        }
        self.pools.clear();
        self
    }

    pub fn pool(&mut self, state: &State, name: &Name) -> &FixedBitSet {
        self.pools.entry(name.clone()).or_insert_with(|| {
            let (id, is_all) = (state.tallies().pool_ids.get(name).copied(), &**name == ALL_POOLS);
            each_node(state, |node| !node.removed && (is_all || Some(node.pool) == id))
        })
    }

    pub fn column(&mut self, state: &State, target: &Target) -> &Column {
        let id = self.properties.column_for(target, &state.facts().nodes);
        &self.properties.columns[id]
    }

    pub fn passing(&mut self, state: &State, test: &Test) -> FixedBitSet {
        let (Target::Literal(right), false) = (&test.right, test.is_about_devices()) else {
            return each_node(state, |node| test.holds_for(&node.spec));
        };
        let (column, nodes) = (self.column(state, &test.left), state.facts().nodes.len());
        // Pinning work to a node must not compare a string for every other node.
        if let Some(answer) = test.answer_if_equal() {
            let equal = column.find(right).map(|value| column.select_value(nodes, value));
            let mut set = equal.unwrap_or_else(|| FixedBitSet::with_capacity(nodes));
            if !answer {
                set.toggle_range(..);
            }
            return set;
        }
        let verdicts = column.values().iter().map(|left| test.holds(Some(left), Some(right)));
        column.select(nodes, &verdicts.collect::<Vec<_>>(), test.holds(None, Some(right)))
    }
}

fn each_node(state: &State, holds: impl Fn(&Node) -> bool) -> FixedBitSet {
    let nodes = &state.facts().nodes;
    let word =
        |run: &[Node]| run.iter().rfold(0, |word, node| word << 1 | usize::from(holds(node)));
    FixedBitSet::with_capacity_and_blocks(nodes.len(), nodes.chunks(usize::BITS as usize).map(word))
}
