//! The open rows, sorted so that neighbours have like room, under tiers of boxes.
//!
//! A B-tree along a space-filling curve. Leaves and shelves split when full and never merge.

use std::collections::BTreeMap;
use std::iter::successors;
use std::mem::replace;
use std::ops::{Range, RangeInclusive};

use super::boxes::{Boxes, Extent};
use super::kernel::{Block, LANES, Row, SimdLevel};
use super::table::{Listing, Table};
use crate::model::NodeId;

const NOWHERE: u32 = u32::MAX;
/// Where something full may be split.
const MIDDLE: RangeInclusive<usize> = LANES / 4..=LANES * 3 / 4;

/// A point on the curve and then, to tell equal rows apart, the node.
type Address = u128;
/// A lane of a leaf or a shelf: its number times [`LANES`], plus the lane.
type Slot = u32;

pub struct Tree {
    level: SimdLevel,
    /// Within a leaf there is no order, and any lane may be closed.
    pub leaves: Listing,
    /// From the leaves up. The last has one shelf.
    pub tiers: Vec<Tier>,
    /// Each leaf, by the least address that belongs in it.
    directory: BTreeMap<Address, usize>,
    /// By node.
    homes: Vec<Slot>,
}

#[derive(Default)]
pub struct Tier {
    pub shelves: Vec<Shelf>,
    /// By leaf, or by shelf of the tier below.
    slots: Vec<Slot>,
    /// Likewise: the least address that belongs in it.
    borders: Vec<Address>,
}

#[derive(Clone)]
pub struct Shelf {
    pub boxes: Boxes,
    /// What each box holds, in the order of the curve.
    pub children: Vec<u32>,
}

impl Tree {
    pub fn new(table: &Table, level: SimdLevel) -> Self {
        let (leaves, tiers, directory) = Default::default();
        let mut tree = Self {
            level,
            leaves,
            tiers,
            directory,
            homes: vec![NOWHERE; table.len()],
        };
        let rows = (0..table.len())
            .map(NodeId::at)
            .map(|node| (node, table.row(node)));
        let mut order: Vec<_> = rows
            .filter(|(_, row)| row.is_open())
            .map(|(node, row)| address(node, row))
            .collect();
        order.sort_unstable();
        let border_at = |at: usize| {
            if at == 0 {
                0
            } else {
                border(order[at - 1], order[at])
            }
        };
        let mut borders = Vec::new();
        for leaf in stretches(order.len(), border_at) {
            borders.push(border_at(leaf.start));
            let members = order[leaf.clone()]
                .iter()
                .map(|&address| NodeId(address as u32));
            tree.add_leaf(
                border_at(leaf.start),
                members.map(|node| (node, table.row(node))),
            );
        }
        while borders.len() > 1 || tree.tiers.is_empty() {
            let (height, shelves) = (tree.tiers.len(), stretches(borders.len(), |at| borders[at]));
            let above = shelves.iter().map(|shelf| borders[shelf.start]).collect();
            let mut tier = Tier {
                borders: replace(&mut borders, above),
                ..Tier::default()
            };
            for (at, shelf) in shelves.into_iter().enumerate() {
                tier.shelve(
                    at,
                    &shelf
                        .map(|c| (c, tree.extent(height, c)))
                        .collect::<Vec<_>>(),
                );
            }
            tree.tiers.push(tier);
        }
        tree
    }

    /// Whether most leaves have been left empty by rows that moved on.
    pub fn is_sparse(&self) -> bool {
        self.leaves.nodes.len() > 4 * self.homes.len() + LANES
    }

    /// Moves these nodes to where their rows now belong.
    pub fn mend(&mut self, table: &Table, nodes: &[NodeId]) {
        self.homes.resize(table.len(), NOWHERE);
        let mut changed = Vec::with_capacity(2 * nodes.len());
        // Each step is a loop of its own, in which the waits for memory can overlap.
        let homes = nodes
            .iter()
            .map(|node| replace(&mut self.homes[node.index()], NOWHERE));
        for home in homes
            .collect::<Vec<_>>()
            .into_iter()
            .filter(|&home| home != NOWHERE)
        {
            self.leaves.blocks[home as usize / LANES].close(home as usize % LANES);
            changed.push(home as usize / LANES);
        }
        let mut rows: Vec<_> = nodes.iter().map(|&node| (node, table.row(node))).collect();
        rows.retain(|(_, row)| row.is_open());
        for (node, row) in rows {
            let leaf = self.insert(node, row, &mut changed);
            changed.push(leaf);
        }
        for height in 0..self.tiers.len() {
            changed.sort_unstable();
            changed.dedup();
            for at in &mut changed {
                let (extent, tier) = (self.extent(height, *at), &mut self.tiers[height]);
                let slot = tier.slots[*at] as usize;
                tier.shelves[slot / LANES].boxes.set(slot % LANES, extent);
                *at = slot / LANES;
            }
        }
    }

    /// Returns the leaf, whose box is not yet widened. Adds any that split to `changed`.
    fn insert(&mut self, node: NodeId, row: Row, changed: &mut Vec<usize>) -> usize {
        loop {
            let mut before = self.directory.range(..=address(node, row));
            let leaf = *before.next_back().expect("the first leaf starts at zero").1;
            match (0..LANES).find(|&lane| !self.leaves.blocks[leaf].row(lane).is_open()) {
                Some(lane) => {
                    self.put(leaf, lane, node, row);
                    return leaf;
                }
                None => changed.extend([leaf, self.split(leaf)]),
            }
        }
    }

    /// Moves the later part of a full leaf to a new one.
    fn split(&mut self, leaf: usize) -> usize {
        let rows = self.leaves.blocks[leaf];
        let mut members: [_; LANES] = std::array::from_fn(|lane| {
            (
                address(self.leaves.nodes[leaf * LANES + lane], rows.row(lane)),
                lane,
            )
        });
        members.sort_unstable();
        let border_at = |at: usize| border(members[at - 1].0, members[at].0);
        let cut = best_cut(MIDDLE, border_at);
        members[cut..]
            .iter()
            .for_each(|&(_, lane)| self.leaves.blocks[leaf].close(lane));
        let moved = members[cut..]
            .iter()
            .map(|&(at, lane)| (NodeId(at as u32), rows.row(lane)));
        let sibling = self.add_leaf(border_at(cut), moved);
        self.shelve_after(0, leaf, sibling, border_at(cut));
        sibling
    }

    fn add_leaf(&mut self, from: Address, members: impl Iterator<Item = (NodeId, Row)>) -> usize {
        let leaf = self.leaves.blocks.len();
        self.leaves.blocks.push(Block::CLOSED);
        self.leaves.nodes.extend([NodeId(0); LANES]);
        self.directory.insert(from, leaf);
        members
            .enumerate()
            .for_each(|(lane, (node, row))| self.put(leaf, lane, node, row));
        leaf
    }

    fn put(&mut self, leaf: usize, lane: usize, node: NodeId, row: Row) {
        self.leaves.blocks[leaf].set(lane, row);
        self.leaves.nodes[leaf * LANES + lane] = node;
        self.homes[node.index()] = (leaf * LANES + lane) as Slot;
    }

    /// Gives the new part of something that has split a box next to the old part's.
    fn shelve_after(&mut self, height: usize, old: usize, new: usize, border: Address) {
        let parts = [old, new].map(|at| (at, self.extent(height, at)));
        let Some(tier) = self.tiers.get_mut(height) else {
            let mut top = Tier {
                borders: vec![0, border],
                ..Tier::default()
            };
            top.shelve(0, &parts);
            return self.tiers.push(top);
        };
        tier.borders.push(border);
        let (at, lane) = (
            tier.slots[old] as usize / LANES,
            tier.slots[old] as usize % LANES,
        );
        let Shelf { boxes, children } = &tier.shelves[at];
        let mut children: Vec<_> = (0..)
            .zip(children)
            .map(|(lane, &child)| (child as usize, boxes.get(lane)))
            .collect();
        children.splice(lane..=lane, parts);
        if children.len() <= LANES {
            return tier.shelve(at, &children);
        }
        let cut = best_cut(MIDDLE, |at| tier.borders[children[at].0]);
        let (sibling, border) = (tier.shelves.len(), tier.borders[children[cut].0]);
        tier.shelve(at, &children[..cut]);
        tier.shelve(sibling, &children[cut..]);
        self.shelve_after(height + 1, at, sibling, border);
    }

    /// The box that a leaf, or a shelf of the tier below, needs at this height.
    fn extent(&self, height: usize, at: usize) -> Extent {
        let Listing { blocks, nodes } = &self.leaves;
        match height.checked_sub(1) {
            None => Extent::of_rows(&blocks[at], &nodes.as_chunks().0[at], self.level),
            Some(below) => self.tiers[below].shelves[at].boxes.extent(self.level),
        }
    }
}

impl Tier {
    /// Overwrites a shelf, or adds the next.
    fn shelve(&mut self, at: usize, children: &[(usize, Extent)]) {
        let mut shelf = Shelf {
            boxes: Boxes::EMPTY,
            children: Vec::with_capacity(children.len()),
        };
        for (lane, &(child, extent)) in children.iter().enumerate() {
            shelf.boxes.set(lane, extent);
            shelf.children.push(child as u32);
            self.slots.resize(self.slots.len().max(child + 1), NOWHERE);
            self.slots[child] = (at * LANES + lane) as Slot;
        }
        match self.shelves.get_mut(at) {
            Some(old) => *old = shelf,
            None => self.shelves.push(shelf),
        }
    }
}

/// Sorts by the size of the node, then along a Z-order curve through the logarithms of its room.
fn address(node: NodeId, row: Row) -> Address {
    // A float's leading bits are a rough logarithm.
    let octave = |scale: f32| u64::from((scale * 1.1).to_bits() >> 23 & 0x3f);
    let log = |room: i32| u64::from(((room as f32 + 1.0).to_bits() - 1f32.to_bits()) >> 2);
    let spaced = |bits: u64| {
        [16, 8, 4, 2, 1].iter().fold(bits, |bits, shift| {
            (bits | bits << shift) & (u64::MAX / ((1 << shift) + 1))
        })
    };
    let size = octave(row.cpu_scale) << 6 | octave(row.memory_scale);
    let point = size << 52 | spaced(log(row.cpu)) << 1 | spaced(log(row.memory));
    Address::from(point) << u32::BITS | Address::from(node.0)
}

/// The roundest address above `before`, up to `after`.
fn border(before: Address, after: Address) -> Address {
    after >> (before ^ after).ilog2() << (before ^ after).ilog2()
}

/// Where within `range` to cut. The rounder the border, the less the parts' boxes overlap.
fn best_cut(range: RangeInclusive<usize>, border_at: impl Fn(usize) -> Address) -> usize {
    range
        .max_by_key(|&at| border_at(at).trailing_zeros())
        .expect("the range is not empty")
}

/// Cuts `count` things into stretches that each fit a leaf or a shelf.
fn stretches(count: usize, border_at: impl Fn(usize) -> Address) -> Vec<Range<usize>> {
    let stretch_from = |start: usize| match count - start {
        ..=LANES => start..count,
        _ => start..best_cut(start + LANES * 3 / 8..=start + LANES, &border_at),
    };
    let next = |last: &Range<usize>| (last.end < count).then(|| stretch_from(last.end));
    successors(Some(stretch_from(0)), next).collect()
}
