//! The layout that the SIMD kernels read: blocks of nodes, with one array for each field.
//!
//! A lane is *open* if it holds a node that can take work, and *closed* otherwise. A closed lane
//! has negative room, so that no ask fits it and the kernels need no branch to skip it.

use crate::model::NodeId;

pub const LANES: usize = 32;
/// One bit for each lane.
pub type Mask = u32;
pub type Lanes<T> = [T; LANES];

/// The lanes of a mask, lowest first.
pub fn lanes_of(mut mask: Mask) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (mask != 0).then_some(mask.trailing_zeros() as usize);
        mask &= mask.wrapping_sub(1);
        lane
    })
}

/// One node's free CPU and memory, and the factors that turn them into fractions of the node.
#[derive(Clone, Copy)]
pub struct NodeRoom {
    pub cpu: i32,
    pub memory: i32,
    pub cpu_scale: f32,
    pub memory_scale: f32,
}

impl NodeRoom {
    pub const CLOSED: Self = Self {
        cpu: -1,
        memory: -1,
        cpu_scale: 0.0,
        memory_scale: 0.0,
    };

    #[inline(always)]
    pub fn is_open(&self) -> bool {
        (self.cpu | self.memory) >= 0
    }
}

/// A [`NodeRoom`] in each lane.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Block {
    cpu: Lanes<i32>,
    memory: Lanes<i32>,
    cpu_scale: Lanes<f32>,
    memory_scale: Lanes<f32>,
}

impl Block {
    pub const CLOSED: Self = Self {
        cpu: [-1; LANES],
        memory: [-1; LANES],
        cpu_scale: [0.0; LANES],
        memory_scale: [0.0; LANES],
    };

    #[inline(always)]
    pub fn get(&self, lane: usize) -> NodeRoom {
        NodeRoom {
            cpu: self.cpu[lane],
            memory: self.memory[lane],
            cpu_scale: self.cpu_scale[lane],
            memory_scale: self.memory_scale[lane],
        }
    }

    pub fn set(&mut self, lane: usize, room: NodeRoom) {
        self.cpu[lane] = room.cpu;
        self.memory[lane] = room.memory;
        self.cpu_scale[lane] = room.cpu_scale;
        self.memory_scale[lane] = room.memory_scale;
    }

    pub fn close(&mut self, lane: usize) {
        self.cpu[lane] = -1;
    }
}

/// Blocks that hold nodes in any order, with the id of the node in each lane.
#[derive(Default)]
pub struct BlockList {
    pub blocks: Vec<Block>,
    pub nodes: Vec<NodeId>,
}

impl BlockList {
    pub fn push(&mut self, node: NodeId, room: NodeRoom) {
        let position = self.nodes.len();
        if position / LANES == self.blocks.len() {
            self.blocks.push(Block::CLOSED);
        }
        self.blocks[position / LANES].set(position % LANES, room);
        self.nodes.push(node);
    }
}
