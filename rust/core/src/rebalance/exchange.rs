//! Mends stranded room: a node with only CPU left and one with only memory left exchange work.
//!
//! Two allocations cannot trade places on full nodes, unless one of them has yet to arrive there.

use std::cmp::Reverse;

use super::room::CpuAndMemory;
use super::trial::Trial;
use crate::model::{AllocationId, NodeId, Result};

/// In typical asks: the least that a node must strand, and that an exchange must gain.
const LEAST_STRANDED: f32 = 1.0;
const LEAST_GAIN: f32 = 0.1;
/// What an exchange must gain besides if it costs a move.
const PRICE_OF_A_MOVE: f32 = 0.5;
const MAX_EXCHANGES_PER_PAIR: usize = 8;
/// Of one node's allocations.
const MAX_CONSIDERED: usize = 64;

#[derive(Clone, Copy)]
struct Offer {
    id: AllocationId,
    size: CpuAndMemory,
    /// Its move can be planned anew.
    is_arriving: bool,
}

impl Trial<'_, '_> {
    /// Makes at most `spare` further moves. Returns whether it has changed anything.
    pub fn mend_stranded_room(&mut self, spare: usize) -> Result<bool> {
        let surplus = |node| {
            self.room
                .cpu_and_memory(node)
                .map(|[cpu, memory]| (cpu - memory, node))
        };
        let (mut with_cpu, mut with_memory): (Vec<_>, Vec<_>) = (self.state.present_nodes())
            .filter_map(surplus)
            .filter(|(surplus, _)| surplus.abs() >= LEAST_STRANDED)
            .partition(|&(surplus, _)| surplus > 0.0);
        for nodes in [&mut with_cpu, &mut with_memory] {
            nodes.sort_by_key(|(surplus, _)| Reverse(surplus.abs().to_bits()));
        }
        let max_moves = self.move_count() + spare;
        let mut has_changed = false;
        for ((_, one), (_, other)) in with_cpu.into_iter().zip(with_memory) {
            for _ in 0..MAX_EXCHANGES_PER_PAIR {
                let best = self.best_exchange([one, other], self.move_count() < max_moves)?;
                if !best.is_some_and(|offers| self.exchange(offers)) {
                    break;
                }
                has_changed = true;
            }
        }
        Ok(has_changed)
    }

    /// The one after which the two nodes have room for the most typical asks. Its first offer is arriving.
    fn best_exchange(
        &mut self,
        nodes: [NodeId; 2],
        may_cost_a_move: bool,
    ) -> Result<Option<[Offer; 2]>> {
        let [Some(here), Some(there)] = nodes.map(|node| self.room.cpu_and_memory(node)) else {
            return Ok(None);
        };
        let [ours, theirs] = nodes.map(|node| self.offers_on(node));
        self.spend(ours.len() * theirs.len() / 4 + 4 * (ours.len() + theirs.len()))?;
        let room = |free: CpuAndMemory, out: CpuAndMemory, into: CpuAndMemory| {
            (free[0] + out[0] - into[0]).min(free[1] + out[1] - into[1])
        };
        let (mut best, mut most) = (
            None,
            here[0].min(here[1]) + there[0].min(there[1]) + LEAST_GAIN,
        );
        for (&a, &b) in ours.iter().flat_map(|a| theirs.iter().map(move |b| (a, b))) {
            let price = match (a.is_arriving, b.is_arriving) {
                (true, true) => 0.0,
                (true, false) | (false, true) if may_cost_a_move => PRICE_OF_A_MOVE,
                _ => continue,
            };
            let rooms = [room(here, a.size, b.size), room(there, b.size, a.size)];
            if rooms[0].min(rooms[1]) >= -1e-4 && rooms[0] + rooms[1] - price > most {
                most = rooms[0] + rooms[1] - price;
                best = Some(if a.is_arriving { [a, b] } else { [b, a] });
            }
        }
        Ok(best)
    }

    /// Work with preferences stays where they have put it.
    fn offers_on(&self, node: NodeId) -> Vec<Offer> {
        let offer = |id: AllocationId| {
            let shape = self
                .shape_of(id)
                .filter(|shape| !shape.has_preferences && self.may_move(id))?;
            Some(Offer {
                id,
                size: self.room.need(&shape.rules.demand.ask).cpu_and_memory()?,
                is_arriving: self.source_of(id).is_some(),
            })
        };
        let ids = self.state.usage(node).allocations.iter().copied();
        ids.filter_map(offer).take(MAX_CONSIDERED).collect()
    }

    /// False if the rules forbid it, and nothing has changed.
    fn exchange(&mut self, [arriving, other]: [Offer; 2]) -> bool {
        let [here, there] = [arriving, other].map(|offer| self.state.allocation(offer.id).node);
        let start = self.mark();
        self.cancel(arriving.id);
        let is_done = self.try_move(other.id, here, &[]) && self.try_move(arriving.id, there, &[]);
        if !is_done {
            self.undo_to(start);
        }
        is_done
    }
}
