//! Node properties as columns of small numbers, so that rules compare numbers and not strings.

use fixedbitset::FixedBitSet;
use rustc_hash::FxHashMap;

use super::Node;
use crate::model::{Name, NodeId, Target};

pub type ValueId = u32;
pub type ColumnId = usize;

const MISSING: ValueId = ValueId::MAX;

#[derive(Clone)]
pub struct Column {
    pub target: Target,
    /// Ends at the last node that has the property.
    by_node: Vec<ValueId>,
    values: Vec<Name>,
    ids: FxHashMap<Name, ValueId>,
    /// By node: whether it is counted in `open`.
    is_counted: Vec<bool>,
    /// By value: how many nodes take work. One whose addition was undone may linger.
    open: Vec<u32>,
    open_values: usize,
}

impl Column {
    pub fn of(&self, node: NodeId) -> Option<ValueId> {
        self.by_node.get(node.index()).copied().filter(|&value| value != MISSING)
    }

    /// By id. Includes values that no node has any more.
    pub fn values(&self) -> &[Name] {
        &self.values
    }

    /// False only if no node with this value takes work.
    pub fn is_open(&self, value: ValueId) -> bool {
        self.open[value as usize] > 0
    }

    /// How many values are open.
    pub fn open_values(&self) -> usize {
        self.open_values
    }

    pub fn find(&self, value: &str) -> Option<ValueId> {
        self.ids.get(value).copied()
    }

    /// Of the first `nodes`, those whose value has a true verdict.
    pub fn select(&self, nodes: usize, verdicts: &[bool], when_missing: bool) -> FixedBitSet {
        let known = &self.by_node[..self.by_node.len().min(nodes)];
        let verdict =
            |&value: &ValueId| verdicts.get(value as usize).copied().unwrap_or(when_missing);
        let word = |run: &[ValueId]| {
            run.iter().rfold(0, |word, value| word << 1 | usize::from(verdict(value)))
        };
        let mut set = FixedBitSet::with_capacity_and_blocks(
            nodes,
            known.chunks(usize::BITS as usize).map(word),
        );
        set.set_range(known.len().., when_missing);
        set
    }

    /// Of the first `nodes`, those that have this value. Quick when they are few.
    pub fn select_value(&self, nodes: usize, value: ValueId) -> FixedBitSet {
        let word = |run: &[ValueId]| match run.contains(&value) {
            true => run.iter().rfold(0, |word, &other| word << 1 | usize::from(other == value)),
            false => 0,
        };
        let known = &self.by_node[..self.by_node.len().min(nodes)];
        FixedBitSet::with_capacity_and_blocks(nodes, known.chunks(usize::BITS as usize).map(word))
    }

    fn update(&mut self, id: NodeId, node: Option<&Node>) {
        let text = node.and_then(|node| self.target.of_node(&node.spec));
        let value = text.map_or(MISSING, |text| {
            self.ids.get(text).copied().unwrap_or_else(|| {
                let (text, value) = (Name::from(text), self.values.len() as ValueId);
                self.values.push(text.clone());
                self.ids.insert(text, value);
                self.open.push(0);
                value
            })
        });
        if value != MISSING && self.by_node.len() <= id.index() {
            self.by_node.resize(id.index() + 1, MISSING);
            self.is_counted.resize(id.index() + 1, false);
        }
        let Some(slot) = self.by_node.get_mut(id.index()) else { return };
        let old = std::mem::replace(slot, value);
        let counts = value != MISSING && node.is_some_and(Node::takes_work);
        if std::mem::replace(&mut self.is_counted[id.index()], counts) {
            self.open[old as usize] -= 1;
            self.open_values -= usize::from(!self.is_open(old));
        }
        if counts {
            self.open_values += usize::from(!self.is_open(value));
            self.open[value as usize] += 1;
        }
    }
}

/// The columns that have been asked for so far.
#[derive(Clone, Default)]
pub struct Properties {
    pub columns: Vec<Column>,
    by_target: FxHashMap<Target, ColumnId>,
}

impl Properties {
    pub fn column_for(&mut self, target: &Target, nodes: &[Node]) -> ColumnId {
        self.by_target.get(target).copied().unwrap_or_else(|| {
            let (by_node, values, ids, is_counted, open, open_values) = Default::default();
            let mut column = Column {
                target: target.clone(),
                by_node,
                values,
                ids,
                is_counted,
                open,
                open_values,
            };
            for (at, node) in nodes.iter().enumerate() {
                column.update(NodeId::at(at), Some(node));
            }
            self.by_target.insert(target.clone(), self.columns.len());
            self.columns.push(column);
            self.columns.len() - 1
        })
    }

    /// Whether most of some column's values are ones that no node has any more.
    pub fn is_bloated(&self, nodes: usize) -> bool {
        self.columns.iter().any(|column| column.values.len() > 2 * nodes + 1024)
    }

    pub fn update(&mut self, id: NodeId, nodes: &[Node]) {
        self.columns.iter_mut().for_each(|column| column.update(id, nodes.get(id.index())));
    }
}
