//! Drops the removed nodes and the idle accounts that nothing names any more.

use crate::model::NodeId;
use crate::state::{Effect, Phase, Renumbering, Splice, State};

/// Renumbering rebuilds every index, so it waits for this many, and for an eighth of their table.
const WORTH_SHEDDING: usize = 32;

/// With `eagerly`, however few they are.
pub fn shed_unnamed(state: &mut State, eagerly: bool) {
    let is_worth =
        |spare: usize, all: usize| spare >= if eagerly { 1 } else { WORTH_SHEDDING.max(all / 8) };
    let facts = state.facts();
    let mut spare_nodes: Vec<_> = facts.nodes.iter().map(|node| node.removed).collect();
    let mut spare_accounts = vec![true; facts.accounts.len()];
    let is_worthwhile = |nodes: &[bool], accounts: &[bool]| {
        [nodes, accounts].iter().any(|spare| is_worth(places(spare).len(), spare.len()))
    };
    if !is_worthwhile(&spare_nodes, &spare_accounts) {
        return;
    }
    for allocation in facts.allocations.iter() {
        spare_nodes[allocation.node.index()] = false;
        spare_accounts[allocation.account.index()] = false;
    }
    let holds = facts.pools.iter().flat_map(|pool| &pool.hold);
    holds.flat_map(|hold| &hold.amounts).for_each(|(node, _)| spare_nodes[node.index()] = false);
    let mut dead_seats = Vec::new();
    for id in state.job_ids() {
        let record = facts.job(id);
        spare_accounts[record.job.account.index()] = false;
        for (&(lane, number), seat) in &record.seats {
            let node = record.job.spec.kind.is_per_node().then_some(NodeId(number));
            let is_idle = matches!(seat.phase, Phase::Open | Phase::Done | Phase::GaveUp);
            if node.is_some_and(|node| state.node(node).removed) && is_idle && !seat.gated {
                dead_seats.push(Effect::Seat(id, lane, number, None));
            } else {
                seat.failed_on.iter().chain(&node).for_each(|n| spare_nodes[n.index()] = false);
            }
        }
    }
    if is_worthwhile(&spare_nodes, &spare_accounts) {
        dead_seats.into_iter().for_each(|effect| state.apply(effect));
        state.apply(Effect::Renumber(Box::new(Renumbering {
            nodes: Splice::Out(places(&spare_nodes)),
            accounts: Splice::Out(places(&spare_accounts)),
        })));
    }
}

fn places(chosen: &[bool]) -> Vec<u32> {
    (0..).zip(chosen).filter_map(|(at, &is_chosen)| is_chosen.then_some(at)).collect()
}
