//! Lets a goal judge the cluster as it will be, so that it does not repeat what earlier moves will do.

use std::sync::Arc;

use crate::place::Placer;
use crate::rules::{CapacityView, PlacementRules, why_immovable};
use crate::state::{AllocationReason, Effect, MoveStage, State};

/// For a state that will be rolled back. The moves stay under way, so their allocations stay put.
pub fn pretend_done(state: &mut State, placer: &mut Placer) {
    for id in state.aggregates().moves.under_way.clone() {
        let record = state.move_record(id);
        let Some(old) = state.stored().allocations.get(record.allocation) else {
            continue;
        };
        let (old_id, is_active) = (old.id, old.status.is_active());
        if matches!(record.stage, MoveStage::Started(_)) {
            // The new allocation has inherited the use.
            state.apply(Effect::Usage(old_id, None));
            if is_active {
                state.stop(old_id, AllocationReason::Moved);
            }
        } else if is_active && why_immovable(state, old).is_none() {
            let rules = PlacementRules::of(state, old);
            let query = placer.query(state, &rules.demand);
            let to = query.assign_move(old, record.target, &record.devices, CapacityView::EMPTY);
            // A round would drop a move that the rules forbid.
            let is_allowed = rules.topology(state).allows_move(old.node, record.target);
            if let Some(to) = to.filter(|_| is_allowed) {
                state.edit_move(id, |record| {
                    record.stage = MoveStage::Waiting(Arc::default())
                });
                state.pretend_moved(old_id, to);
            }
        }
    }
}
