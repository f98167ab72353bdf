//! Each node's room as columns: a filter in front of the rules, and a common scale for all resources.

use fixedbitset::FixedBitSet;
use smallvec::SmallVec;

use crate::model::{Ask, CPU, JobId, NodeId, Resource, Totals};
use crate::rules::{CapacityView, available, is_open};
use crate::state::{State, When};

const BLOCK: usize = 32;
const CLOSED: i32 = -1;
/// A resource is typical if at least one allocation in so many asks for it.
const TYPICAL: usize = 10;

pub struct Room {
    /// Those that are present. Columns follow this list and not ids, which garbage collection changes.
    nodes: Vec<NodeId>,
    /// By id: a node's position in that list.
    positions: Vec<u32>,
    /// For each resource that is asked for, and always for CPU.
    columns: Vec<Column>,
    /// For each node, the lesser of its scaled CPU and memory, and the most of that in each block. In a
    /// full cluster many nodes have one of the two, and few have both.
    least: Vec<[f32; BLOCK]>,
    least_in_block: Vec<f32>,
    /// The nodes that the plan is to move nothing to.
    closed: FixedBitSet,
    /// Those on which room is being made.
    being_cleared: FixedBitSet,
}

struct Column {
    resource: Resource,
    /// The inverse of the mean request, which is the unit of all sizes.
    scale: f32,
    is_typical: bool,
    /// The largest ask that each node could take.
    largest: Vec<[i32; BLOCK]>,
    largest_in_block: Vec<i32>,
    /// All that is free, scaled. That is more where it is split over devices.
    free: Vec<f32>,
}

/// An ask's amount for each column, as it is and scaled.
pub struct Need(SmallVec<[(i32, f32); 4]>);

/// Scaled amounts of the two resources that nearly all work needs, and that strand each other.
pub type CpuAndMemory = [f32; 2];

impl Need {
    pub fn cpu_and_memory(&self) -> Option<CpuAndMemory> {
        Some([self.0[0].1, self.0.get(1)?.1])
    }
}

impl Room {
    /// The columns also cover what a waiting `job` asks for.
    pub fn new(state: &State, job: Option<JobId>) -> Self {
        let active = state
            .stored()
            .allocations
            .iter()
            .filter(|it| it.status.is_active());
        let groups = job.into_iter().flat_map(|job| state.groups(job));
        let waiting = groups.map(|group| &*state.demand(state.queued(group)).ask);
        let (mut requested, mut asks, mut count) = (Totals::default(), Totals::default(), 0);
        for ask in active.map(|allocation| &*allocation.ask).chain(waiting) {
            requested.add_ask(ask, 1);
            ask.resources().for_each(|resource| asks.add(resource, 1));
            count += 1;
        }
        let nodes: Vec<_> = state.present_nodes().collect();
        let (node_count, id_count) = (nodes.len(), state.stored().nodes.len());
        let mut positions = vec![u32::MAX; id_count];
        for (position, node) in (0..).zip(&nodes) {
            positions[node.index()] = position;
        }
        let column = |resource| Column {
            resource,
            scale: match requested.get(resource) {
                0 => 0.0,
                total => asks.get(resource) as f32 / total as f32,
            },
            is_typical: asks.get(resource) as usize * TYPICAL >= count.max(1),
            largest: vec![[CLOSED; BLOCK]; node_count.div_ceil(BLOCK)],
            largest_in_block: vec![CLOSED; node_count.div_ceil(BLOCK)],
            free: vec![0.0; node_count],
        };
        let resources = state.stored().catalog.resources();
        let asked = resources.filter(|&resource| resource == CPU || asks.get(resource) > 0);
        let mut room = Self {
            nodes,
            positions,
            columns: asked.map(column).collect(),
            least: vec![[-1.0; BLOCK]; node_count.div_ceil(BLOCK)],
            least_in_block: vec![-1.0; node_count.div_ceil(BLOCK)],
            closed: FixedBitSet::with_capacity(id_count),
            being_cleared: FixedBitSet::with_capacity(id_count),
        };
        for node in state.present_nodes() {
            room.update(state, node);
        }
        room
    }

    pub fn update(&mut self, state: &State, node: NodeId) {
        let usage = state.usage(node);
        let takes_work = !self.is_closed(node)
            && !self.being_cleared.contains(node.index())
            && is_open(usage, When::Now);
        let position = self.position(node);
        let (block, lane) = (position / BLOCK, position % BLOCK);
        for column in &mut self.columns {
            let largest = available(usage, column.resource, CapacityView::NOW);
            let free = if usage.has_devices(column.resource) {
                usage.free(column.resource, When::Now)
            } else {
                largest.min(usage.resource(column.resource).usable)
            };
            column.free[position] = free as f32 * column.scale;
            column.largest[block][lane] = if takes_work {
                largest.clamp(0, i32::MAX.into()) as i32
            } else {
                CLOSED
            };
            column.largest_in_block[block] =
                column.largest[block].into_iter().fold(CLOSED, i32::max);
        }
        let sizes = self
            .columns
            .iter()
            .map(|column| column.largest[block][lane] as f32 * column.scale);
        self.least[block][lane] = least_of(sizes);
        self.least_in_block[block] = self.least[block].into_iter().fold(-1.0, f32::max);
    }

    fn position(&self, node: NodeId) -> usize {
        self.positions[node.index()] as usize
    }

    pub fn nodes(&self) -> &[NodeId] {
        &self.nodes
    }

    pub fn is_closed(&self, node: NodeId) -> bool {
        self.closed.contains(node.index())
    }

    pub fn set_closed(&mut self, state: &State, node: NodeId, is_closed: bool) {
        self.closed.set(node.index(), is_closed);
        self.update(state, node);
    }

    pub fn set_being_cleared(&mut self, state: &State, node: NodeId, is_so: bool) {
        self.being_cleared.set(node.index(), is_so);
        self.update(state, node);
    }

    pub fn resources(&self) -> impl Iterator<Item = Resource> {
        self.columns.iter().map(|column| column.resource)
    }

    pub fn need(&self, ask: &Ask) -> Need {
        let each = self.columns.iter().map(|column| {
            let amount = ask.get(column.resource);
            (amount, amount as f32 * column.scale)
        });
        Need(each.collect())
    }

    /// In its dominant resource.
    pub fn size_of(&self, ask: &Ask) -> f32 {
        self.need(ask)
            .0
            .iter()
            .map(|&(_, size)| size)
            .fold(0.0, f32::max)
    }

    /// Summed over the resources.
    pub fn scaled(&self, amounts: &Totals) -> f32 {
        let each = self.columns.iter();
        each.map(|column| amounts.get(column.resource) as f32 * column.scale)
            .sum()
    }

    /// The effort of a search that finds little.
    pub fn effort_of_scan(&self) -> usize {
        self.least_in_block.len() / 4 + 1
    }

    /// The nodes that are open and have the amounts. They begin at a place that `turn` picks, so that
    /// searches which end early do not all look at the same nodes.
    pub fn nodes_with(&self, need: &Need, turn: u64) -> impl Iterator<Item = NodeId> {
        let blocks = self.least_in_block.len();
        let first = turn.checked_rem(blocks as u64).unwrap_or(0) as usize;
        let least = least_of(need.0.iter().map(|&(_, size)| size));
        let order = (first..blocks).chain(0..first);
        let promising = order.filter(move |&block| self.least_in_block[block] >= least);
        promising.flat_map(move |block| {
            let mut lanes = self.lanes_with(need, block);
            std::iter::from_fn(move || {
                let lane = (lanes != 0).then(|| lanes.trailing_zeros() as usize)?;
                lanes &= lanes - 1;
                Some(self.nodes[block * BLOCK + lane])
            })
        })
    }

    fn lanes_with(&self, need: &Need, block: usize) -> u32 {
        let mut lanes = u32::MAX;
        for (column, &(amount, _)) in self.columns.iter().zip(&need.0).rev() {
            if lanes == 0 || column.largest_in_block[block] < amount {
                return 0;
            }
            let each = column.largest[block].iter().enumerate();
            lanes &= each.fold(0, |bits, (lane, &has)| {
                bits | u32::from(has >= amount) << lane
            });
        }
        lanes
    }

    /// What is free. `None` if the node is not open.
    pub fn cpu_and_memory(&self, node: NodeId) -> Option<CpuAndMemory> {
        let is_open = self.columns[0].largest.as_flattened()[self.position(node)] != CLOSED;
        Some([
            self.columns[0].free[self.position(node)],
            self.columns.get(1)?.free[self.position(node)],
        ])
        .filter(|_| is_open)
    }

    pub fn has(&self, need: &Need, node: NodeId) -> bool {
        let mut pairs = self.columns.iter().zip(&need.0);
        pairs.all(|(column, &(amount, _))| {
            column.largest.as_flattened()[self.position(node)] >= amount
        })
    }

    /// About how much is lacking, summed over the resources. `None` if the node is not open.
    pub fn lack(&self, need: &Need, node: NodeId) -> Option<f32> {
        let mut lack = 0.0;
        for (column, &(amount, _)) in self.columns.iter().zip(&need.0) {
            let largest = column.largest.as_flattened()[self.position(node)];
            if largest == CLOSED {
                return None;
            }
            lack += (amount - largest).max(0) as f32 * column.scale;
        }
        Some(lack)
    }

    /// Lower is better: how many typical asks the node would lose room for, and then how much it would
    /// have left. The first keeps one resource from being stranded when another runs out.
    #[inline]
    pub fn packing_cost(&self, need: &Need, node: NodeId) -> f32 {
        let (mut before, mut after, mut left) = (f32::MAX, f32::MAX, 0.0);
        for (column, &(_, size)) in self.columns.iter().zip(&need.0) {
            let free = column.free[self.position(node)];
            left += free - size;
            if column.is_typical {
                before = before.min(free);
                after = after.min(free - size);
            }
        }
        before - after + 0.1 * f32::max(left, 0.0).sqrt()
    }
}

/// Of the first two columns, which are CPU and, usually, memory.
fn least_of(sizes: impl Iterator<Item = f32>) -> f32 {
    sizes.take(2).fold(f32::MAX, f32::min)
}
