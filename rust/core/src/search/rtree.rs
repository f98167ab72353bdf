//! An R-tree of the nodes that can take work, by their room.
//!
//! Like a Hilbert R-tree (Kamel and Faloutsos, 1994), it is a B+ tree along a space-filling curve,
//! here the [Z-order curve](super::z_order), with a bounding box for each child. A leaf is one
//! SIMD block. Leaves and branches split when they are full, and never merge.

use std::array::from_fn;
use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;

use super::block::{Block, BlockList, LANES, Lanes, NodeRoom};
use super::bounding_box::{BoundingBox, BoundingBoxes};
use super::kernel::SimdLevel;
use super::z_order::{ZKey, best_split, split_into_ranges};
use crate::model::NodeId;

/// Where a full leaf or branch may be split.
const SPLIT_POSITIONS: RangeInclusive<usize> = LANES / 4..=LANES * 3 / 4;

pub struct RTree {
    simd: SimdLevel,
    /// Within a leaf there is no order, and any lane may be closed.
    pub leaves: BlockList,
    /// The levels of branches, from the one above the leaves up. The last holds only the root.
    pub levels: Vec<Level>,
    /// Each leaf, by the least key that belongs in it.
    leaf_by_key: BTreeMap<ZKey, usize>,
    /// By node: where it is in the leaves.
    node_slots: Vec<Option<Slot>>,
}

/// The branches at one height. Their children are the leaves, or the branches of the level below.
pub struct Level {
    pub branches: Vec<Branch>,
    /// By child: where it is in `branches`.
    child_slots: Vec<Slot>,
    /// By child: the least key that belongs in it.
    child_min_keys: Vec<ZKey>,
}

pub struct Branch {
    /// The box around each child.
    pub boxes: BoundingBoxes,
    /// In key order.
    pub children: Vec<u32>,
}

/// One lane of a leaf or a branch. It counts from 1, so that an `Option` of it takes no more space.
#[derive(Clone, Copy)]
struct Slot(NonZeroU32);

impl Slot {
    fn new(parent: usize, lane: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add((parent * LANES + lane) as u32))
    }

    fn parent(self) -> usize {
        (self.0.get() - 1) as usize / LANES
    }

    fn lane(self) -> usize {
        (self.0.get() - 1) as usize % LANES
    }
}

impl RTree {
    /// Bulk-loads the tree from the bottom up.
    pub fn build(node_count: usize, room_of: impl Fn(NodeId) -> NodeRoom, simd: SimdLevel) -> Self {
        let mut tree = Self {
            simd,
            leaves: BlockList::default(),
            levels: Vec::new(),
            leaf_by_key: BTreeMap::new(),
            node_slots: vec![None; node_count],
        };
        let mut min_keys = tree.build_leaves(room_of);
        while min_keys.len() > 1 || tree.levels.is_empty() {
            min_keys = tree.build_level(min_keys);
        }
        tree
    }

    /// Returns the least key that belongs in each leaf.
    fn build_leaves(&mut self, room_of: impl Fn(NodeId) -> NodeRoom) -> Vec<ZKey> {
        let with_room = |node| (node, room_of(node));
        let mut keys: Vec<_> = (0..self.node_slots.len())
            .map(NodeId::at)
            .map(with_room)
            .filter(|(_, room)| room.is_open())
            .map(|(node, room)| ZKey::new(node, room))
            .collect();
        keys.sort_unstable();
        let separator_at = |position: usize| match position {
            0 => ZKey::MIN,
            _ => ZKey::separator(keys[position - 1], keys[position]),
        };
        let mut min_keys = Vec::new();
        for range in split_into_ranges(keys.len(), separator_at) {
            let min_key = separator_at(range.start);
            self.add_leaf(min_key, keys[range].iter().map(|key| with_room(key.node())));
            min_keys.push(min_key);
        }
        min_keys
    }

    /// Adds a level on top. Returns the least key that belongs in each of its branches.
    fn build_level(&mut self, child_min_keys: Vec<ZKey>) -> Vec<ZKey> {
        let height = self.levels.len();
        let ranges = split_into_ranges(child_min_keys.len(), |child| child_min_keys[child]);
        let mut level = Level::new(child_min_keys);
        let mut min_keys = Vec::with_capacity(ranges.len());
        for (branch, range) in ranges.into_iter().enumerate() {
            min_keys.push(level.child_min_keys[range.start]);
            let children: Vec<_> = range
                .map(|child| (child, self.box_around(height, child)))
                .collect();
            level.set_branch(branch, &children);
        }
        self.levels.push(level);
        min_keys
    }

    /// Whether updates have left most of the leaves' lanes empty.
    pub fn is_sparse(&self) -> bool {
        self.leaves.nodes.len() > 4 * self.node_slots.len() + LANES
    }

    /// Moves these nodes to where their room now puts them.
    pub fn update(
        &mut self,
        node_count: usize,
        room_of: impl Fn(NodeId) -> NodeRoom,
        nodes: &[NodeId],
    ) {
        self.node_slots.resize(node_count, None);
        let mut changed_leaves = Vec::with_capacity(2 * nodes.len());
        // Each step is a loop of its own, so that its cache misses can overlap.
        let old_slots: Vec<_> = nodes
            .iter()
            .map(|node| self.node_slots[node.index()].take())
            .collect();
        for slot in old_slots.into_iter().flatten() {
            self.leaves.blocks[slot.parent()].close(slot.lane());
            changed_leaves.push(slot.parent());
        }
        let mut rooms: Vec<_> = nodes.iter().map(|&node| (node, room_of(node))).collect();
        rooms.retain(|(_, room)| room.is_open());
        for (node, room) in rooms {
            self.insert(node, room, &mut changed_leaves);
        }
        self.recompute_boxes(changed_leaves);
    }

    /// Recomputes the boxes around some leaves, and around all their ancestors.
    fn recompute_boxes(&mut self, mut changed: Vec<usize>) {
        for height in 0..self.levels.len() {
            changed.sort_unstable();
            changed.dedup();
            for child in &mut changed {
                let bounding_box = self.box_around(height, *child);
                let level = &mut self.levels[height];
                let slot = level.child_slots[*child];
                let boxes = &mut level.branches[slot.parent()].boxes;
                boxes.set(slot.lane(), bounding_box);
                *child = slot.parent();
            }
        }
    }

    /// Adds the leaves whose boxes must be recomputed to `changed_leaves`.
    fn insert(&mut self, node: NodeId, room: NodeRoom, changed_leaves: &mut Vec<usize>) {
        let key = ZKey::new(node, room);
        loop {
            let last_before = self.leaf_by_key.range(..=key).next_back();
            let (_, &leaf) = last_before.expect("the first leaf starts at the least key");
            changed_leaves.push(leaf);
            let block = &self.leaves.blocks[leaf];
            if let Some(lane) = (0..LANES).find(|&lane| !block.get(lane).is_open()) {
                self.put(leaf, lane, node, room);
                return;
            }
            changed_leaves.push(self.split_leaf(leaf));
        }
    }

    /// Moves the higher keys of a full leaf to a new one, which it returns.
    fn split_leaf(&mut self, leaf: usize) -> usize {
        let block = self.leaves.blocks[leaf];
        let key_of = |lane| ZKey::new(self.leaves.nodes[leaf * LANES + lane], block.get(lane));
        let mut sorted: Lanes<_> = from_fn(|lane| (key_of(lane), lane));
        sorted.sort_unstable();
        let separator_at =
            |position: usize| ZKey::separator(sorted[position - 1].0, sorted[position].0);
        let split = best_split(SPLIT_POSITIONS, separator_at);
        for &(_, lane) in &sorted[split..] {
            self.leaves.blocks[leaf].close(lane);
        }
        let moved = sorted[split..]
            .iter()
            .map(|&(key, lane)| (key.node(), block.get(lane)));
        let min_key = separator_at(split);
        let sibling = self.add_leaf(min_key, moved);
        self.link_sibling(0, leaf, sibling, min_key);
        sibling
    }

    fn add_leaf(
        &mut self,
        min_key: ZKey,
        nodes: impl Iterator<Item = (NodeId, NodeRoom)>,
    ) -> usize {
        let leaf = self.leaves.blocks.len();
        self.leaves.blocks.push(Block::CLOSED);
        // The id in a closed lane is padding.
        self.leaves.nodes.extend([NodeId(0); LANES]);
        self.leaf_by_key.insert(min_key, leaf);
        for (lane, (node, room)) in nodes.enumerate() {
            self.put(leaf, lane, node, room);
        }
        leaf
    }

    fn put(&mut self, leaf: usize, lane: usize, node: NodeId, room: NodeRoom) {
        self.leaves.blocks[leaf].set(lane, room);
        self.leaves.nodes[leaf * LANES + lane] = node;
        self.node_slots[node.index()] = Some(Slot::new(leaf, lane));
    }

    /// After `child` has split, puts its new `sibling` next to it in the parent, which may split
    /// in turn. `height` is the parent's, and `min_key` the sibling's.
    fn link_sibling(&mut self, height: usize, child: usize, sibling: usize, min_key: ZKey) {
        let halves = [child, sibling].map(|half| (half, self.box_around(height, half)));
        let Some(level) = self.levels.get_mut(height) else {
            let mut root_level = Level::new(vec![ZKey::MIN, min_key]);
            root_level.set_branch(0, &halves);
            self.levels.push(root_level);
            return;
        };
        level.child_min_keys.push(min_key);
        let slot = level.child_slots[child];
        let parent = slot.parent();
        let mut children = level.branches[parent].children_with_boxes();
        children.splice(slot.lane()..=slot.lane(), halves);
        if children.len() <= LANES {
            level.set_branch(parent, &children);
            return;
        }
        let separator_at = |position: usize| level.child_min_keys[children[position].0];
        let split = best_split(SPLIT_POSITIONS, separator_at);
        let separator = separator_at(split);
        let new_branch = level.branches.len();
        level.set_branch(parent, &children[..split]);
        level.set_branch(new_branch, &children[split..]);
        self.link_sibling(height + 1, parent, new_branch, separator);
    }

    /// The box around a child of the level at `height`.
    fn box_around(&self, height: usize, child: usize) -> BoundingBox {
        match height.checked_sub(1) {
            Some(below) => self.levels[below].branches[child].boxes.union(self.simd),
            None => {
                let (nodes, _) = self.leaves.nodes.as_chunks();
                BoundingBox::around_block(&self.leaves.blocks[child], &nodes[child], self.simd)
            }
        }
    }
}

impl Level {
    fn new(child_min_keys: Vec<ZKey>) -> Self {
        Self {
            branches: Vec::new(),
            child_slots: Vec::new(),
            child_min_keys,
        }
    }

    /// Overwrites a branch, or adds the next one.
    fn set_branch(&mut self, index: usize, children: &[(usize, BoundingBox)]) {
        let mut branch = Branch {
            boxes: BoundingBoxes::EMPTY,
            children: Vec::with_capacity(children.len()),
        };
        for (lane, &(child, bounding_box)) in children.iter().enumerate() {
            branch.boxes.set(lane, bounding_box);
            branch.children.push(child as u32);
            set_or_push(&mut self.child_slots, child, Slot::new(index, lane));
        }
        set_or_push(&mut self.branches, index, branch);
    }
}

impl Branch {
    fn children_with_boxes(&self) -> Vec<(usize, BoundingBox)> {
        self.children
            .iter()
            .enumerate()
            .map(|(lane, &child)| (child as usize, self.boxes.get(lane)))
            .collect()
    }
}

fn set_or_push<T>(items: &mut Vec<T>, index: usize, item: T) {
    if index == items.len() {
        items.push(item);
    } else {
        items[index] = item;
    }
}
