//! The moves that are not over, and what they keep from other work on each node.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Aggregates, Change};
use crate::model::{AllocationId, MoveId, NodeId};
use crate::state::{Move, MoveBatch, MoveReservation, MoveStage, MoveTotals};

#[derive(Clone, Default, PartialEq)]
pub struct MoveIndex {
    pub under_way: BTreeSet<MoveId>,
    /// Of those, by the old allocation.
    pub by_allocation: FxHashMap<AllocationId, MoveId>,
    pub batches_under_way: BTreeSet<MoveId>,
    pub batches_over: BTreeSet<MoveId>,
}

/// What moves keep on one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeMoves {
    pub incoming: BTreeMap<MoveId, Arc<MoveReservation>>,
    /// Of those.
    pub totals: MoveTotals,
    /// How many moves and claims keep new work off the node.
    pub closures: u32,
}

impl Aggregates {
    pub(in crate::state) fn count_move(&mut self, id: MoveId, record: &Move, change: Change) {
        if record.stage.is_over() {
            return;
        }
        change.update_set(&mut self.moves.under_way, id);
        match change {
            Change::Add => self.moves.by_allocation.insert(record.allocation, id),
            Change::Remove => self.moves.by_allocation.remove(&record.allocation),
        };
        if let MoveStage::Waiting(reservation) = &record.stage {
            self.edit_node_moves(record.target, change, |moves| {
                moves.totals.add_all(&reservation.totals, change.sign());
                match change {
                    Change::Add => moves.incoming.insert(id, reservation.clone()),
                    Change::Remove => moves.incoming.remove(&id),
                };
            });
        }
        if record.empties_source {
            self.count_closure(record.source, change);
        }
    }

    pub(in crate::state) fn count_move_batch(
        &mut self,
        id: MoveId,
        batch: &MoveBatch,
        change: Change,
    ) {
        if batch.is_over {
            return change.update_set(&mut self.moves.batches_over, id);
        }
        change.update_set(&mut self.moves.batches_under_way, id);
        for &node in batch.claim.iter().flat_map(|claim| &*claim.nodes) {
            self.count_closure(node, change);
        }
    }

    fn count_closure(&mut self, node: NodeId, change: Change) {
        self.edit_node_moves(node, change, |moves| change.count(&mut moves.closures));
    }

    fn edit_node_moves(&mut self, node: NodeId, change: Change, edit: impl FnOnce(&mut NodeMoves)) {
        let moves = &mut self.nodes[node.index()].moves;
        edit(moves.get_or_insert_default());
        moves.take_if(|moves| moves.incoming.is_empty() && moves.closures == 0);
        self.touch_node(node, change);
    }
}
