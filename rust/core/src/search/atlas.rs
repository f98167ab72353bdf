//! The index for demands that do not repeat: the nodes, sorted so that neighbours have like room.
//!
//! A tree of boxes over the sorted rows bounds the best score in each, so a search opens only the
//! few that could win. It is never repaired. Rows that have changed are read from the log, and
//! once that has cost as much as a new atlas would, a new one is drawn.

use super::kernel::{Block, LANES, Lanes, Mask, Row, lanes_of};
use super::seeker::{Seeker, Sink};
use super::table::{Listing, Stamp, Table};
use crate::model::NodeId;

/// What drawing costs per node, where scoring a block costs 1.
const DRAWING_COST: usize = 2;

#[derive(Default)]
pub struct Atlas {
    leaves: Listing,
    /// Lane `l` of shelf `s` covers shelf or leaf `s * LANES + l` of the tier before.
    tiers: Vec<Vec<Shelf>>,
    as_of: Option<Stamp>,
    /// The work since then that a fresh atlas would have saved.
    waste: usize,
}

#[derive(Clone)]
struct Shelf {
    /// The end of each box that scores best.
    corner: Block,
    most: Block,
    first: Lanes<NodeId>,
}

/// The range of some rows.
#[derive(Clone, Copy)]
struct Extent {
    least: Row,
    most: Row,
    first: NodeId,
}

impl Atlas {
    /// Offers `sink` every node that could pass its bar, by the atlas if that pays.
    pub fn explore(&mut self, seeker: &Seeker, sink: &mut impl Sink) {
        let (table, scan_cost) = (seeker.table, seeker.table.blocks.len());
        if seeker.query.eligible.count < table.len() / 8 {
            return seeker.scan(sink);
        }
        if self.waste > DRAWING_COST * table.len() {
            self.draw(table, seeker.probe.fit.packs());
        }
        let age = |then: Stamp| (table.now() - then) as usize / LANES;
        let as_of = self
            .as_of
            .filter(|&then| table.log_offset(then).is_some() && age(then) <= scan_cost / 2);
        if let Some(as_of) = as_of {
            seeker.scan_log(as_of, sink);
            // The boxes know only CPU and memory. If something else binds, give up in good time.
            let budget = scan_cost + LANES;
            let mut descent = Descent { atlas: self, seeker, as_of, in_vain: 0, budget };
            let finished =
                self.tiers.len().checked_sub(1).is_none_or(|top| descent.visit(top, 0, sink));
            self.waste += age(as_of) + descent.in_vain / 2;
            if finished {
                return;
            }
            sink.restart();
        } else {
            self.waste += scan_cost;
        }
        seeker.scan(sink);
    }

    fn draw(&mut self, table: &Table, packs: bool) {
        let rows = (0..table.len()).map(|at| (at as u64, table.row(NodeId::at(at))));
        let open = rows.filter(|(_, row)| row.is_open());
        let mut order: Vec<u64> =
            open.map(|(at, row)| u64::from(locality(row)) << 32 | at).collect();
        order.sort_unstable();
        *self = Self { as_of: Some(table.now()), ..Self::default() };
        let mut extents = Vec::new();
        for leaf in order.chunks(LANES) {
            let points = leaf.iter().map(|&key| {
                let (node, row) = (NodeId(key as u32), table.row(NodeId(key as u32)));
                self.leaves.push(node, row);
                Extent { least: row, most: row, first: node }
            });
            extents.extend(points.reduce(Extent::union));
        }
        while !extents.is_empty() && self.tiers.last().is_none_or(|tier| tier.len() > 1) {
            self.tiers.push(extents.chunks(LANES).map(|boxes| Shelf::new(boxes, packs)).collect());
            extents = extents
                .chunks(LANES)
                .filter_map(|c| c.iter().copied().reduce(Extent::union))
                .collect();
        }
    }
}

struct Descent<'a, 'q> {
    atlas: &'a Atlas,
    seeker: &'a Seeker<'q>,
    as_of: Stamp,
    in_vain: usize,
    budget: usize,
}

impl Descent<'_, '_> {
    /// Opens a shelf's boxes, most promising first. Returns false if the budget ran out.
    fn visit(&mut self, tier: usize, at: usize, sink: &mut impl Sink) -> bool {
        let (seeker, shelf) = (self.seeker, &self.atlas.tiers[tier][at]);
        let mut bounds = [0; LANES];
        let floor = seeker.floor(sink.bar(), NodeId(0));
        let mut open =
            seeker.level.bound(&shelf.corner, &shelf.most, &seeker.probe, floor, &mut bounds);
        // A bound and its lane in one number, so that the earliest of equals comes first.
        let promise = |lane: usize| bounds[lane] as usize * LANES + (LANES - 1 - lane);
        while let Some(top) = lanes_of(open).map(promise).max() {
            let lane = LANES - 1 - top % LANES;
            open &= !(1 << lane);
            if bounds[lane] < seeker.floor(sink.bar(), shelf.first[lane]) {
                continue;
            }
            let child = at * LANES + lane;
            if tier == 0 {
                self.in_vain +=
                    seeker.scan_listed(&self.atlas.leaves, child, Mask::MAX, self.as_of, sink);
            }
            if self.in_vain > self.budget || (tier > 0 && !self.visit(tier - 1, child, sink)) {
                return false;
            }
            open &= seeker.level.at_least(&bounds, seeker.floor(sink.bar(), NodeId(0)));
        }
        true
    }
}

impl Shelf {
    fn new(boxes: &[Extent], packs: bool) -> Self {
        let mut shelf =
            Self { corner: Block::CLOSED, most: Block::CLOSED, first: [NodeId(0); LANES] };
        for (lane, extent) in boxes.iter().enumerate() {
            shelf.corner.set(lane, if packs { extent.least } else { extent.most });
            shelf.most.set(lane, extent.most);
            shelf.first[lane] = extent.first;
        }
        shelf
    }
}

impl Extent {
    fn union(self, other: Self) -> Self {
        let join = |a: Row, b: Row, whole: fn(i32, i32) -> i32, real: fn(f32, f32) -> f32| Row {
            cpu: whole(a.cpu, b.cpu),
            memory: whole(a.memory, b.memory),
            cpu_scale: real(a.cpu_scale, b.cpu_scale),
            memory_scale: real(a.memory_scale, b.memory_scale),
        };
        Self {
            least: join(self.least, other.least, i32::min, f32::min),
            most: join(self.most, other.most, i32::max, f32::max),
            first: self.first.min(other.first),
        }
    }
}

/// Sorts by the size of the node, then along a Z-order curve through the logarithms of its room.
fn locality(row: Row) -> u32 {
    // A float's leading bits are a rough logarithm.
    let octave = |scale: f32| (scale * 1.1).to_bits() >> 23 & 0x3f;
    let log = |room: i32| ((room as f32 + 1.0).to_bits() - 1f32.to_bits()) >> 18;
    let spaced = |bits: u32| {
        let steps = [(8, 0x00ff_00ff), (4, 0x0f0f_0f0f), (2, 0x3333_3333), (1, 0x5555_5555)];
        steps.iter().fold(bits, |bits, (shift, mask)| (bits | bits << shift) & mask)
    };
    octave(row.cpu_scale) << 26
        | octave(row.memory_scale) << 20
        | spaced(log(row.cpu)) << 1
        | spaced(log(row.memory))
}
