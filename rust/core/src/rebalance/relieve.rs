//! Takes work off the nodes whose measured use is past capacity, the most overloaded first.
//!
//! No target is left overloaded, so each move lowers the total excess.

use std::cmp::Reverse;

use fixedbitset::FixedBitSet;

use super::Outcome;
use super::blockers::{Blocker, Cause};
use super::loads::{Loads, Search, latest_use};
use super::trial::Trial;
use crate::model::{AllocationId, NodeId, Resource, Result};
use crate::state::{State, Status};

pub fn run(trial: &mut Trial, nodes: &FixedBitSet) -> Result<Outcome> {
    let state = &*trial.state;
    let named = state
        .present_nodes()
        .filter(|node| nodes.contains(node.index()));
    let mut overloaded: Vec<_> = named
        .filter(|&node| excess(state, node).is_some())
        .collect();
    let mut loads = Loads::new(state);
    overloaded.sort_by_key(|&node| Reverse(loads.of(node).to_bits()));
    let mut blockers = Vec::new();
    for &node in &overloaded {
        if let Some(cause) = relieve(trial, &mut loads, node)? {
            blockers.push(Blocker::new(trial, Some(node), cause));
        }
    }
    Ok(Outcome {
        gain: (overloaded.len() - blockers.len()) as u64,
        bound: overloaded.len() as u64,
        blockers,
    })
}

/// Returns why the node is still overloaded, if it is. It keeps the moves that have helped.
fn relieve(trial: &mut Trial, loads: &mut Loads, node: NodeId) -> Result<Option<Cause>> {
    let mut stuck = Vec::new();
    while let Some((resource, excess)) = excess(trial.state, node) {
        let users = users_of(trial, node, resource, excess);
        let is_candidate = |&&id: &&_| trial.may_move(id) && !stuck.contains(&id);
        let Some(&id) = users.iter().find(is_candidate) else {
            let busiest = users
                .iter()
                .max_by_key(|&&id| latest_use(trial.state, id, resource));
            let id = *busiest.expect("something uses the excess");
            let stays = trial.why_stays(trial.state.allocation(id));
            return Ok(Some(
                stays.map_or(Cause::NoRoomFor(id), |why| Cause::Stays(id, why)),
            ));
        };
        if trial.moves_left() == 0 {
            return Ok(Some(Cause::MaxMoves(1)));
        }
        let targets =
            loads.targets(trial, id, Search::LeastLoadedBelow(f32::INFINITY), |_| true)?;
        let best = targets.into_iter().max_by_key(|target| {
            let preferences = target.gain.preferred + target.gain.spread;
            (preferences.min(0), Reverse(target.load.to_bits()))
        });
        match best {
            Some(target) => loads.move_to(trial, id, target.node),
            None => stuck.push(id),
        }
    }
    Ok(None)
}

/// A resource that will be past capacity even when all that is stopping or moving has gone, and by how much.
fn excess(state: &State, node: NodeId) -> Option<(Resource, i64)> {
    let usage = state.usage(node);
    let mut overloaded = usage
        .resource_ids()
        .filter(|&it| usage.resource(it).is_overloaded());
    overloaded.find_map(|resource| {
        let staying = staying_on(state, node).map(|id| latest_use(state, id, resource));
        let excess = staying.sum::<i64>() - usage.resource(resource).usable;
        (excess > 0).then_some((resource, excess))
    })
}

fn staying_on(state: &State, node: NodeId) -> impl Iterator<Item = AllocationId> {
    let running = state
        .allocations_on(node)
        .filter(|it| it.status != Status::Stopping);
    running
        .map(|it| it.id)
        .filter(|&id| state.move_of(id).is_none())
}

/// Best to move first: the least of those that would end the excess alone, and then the busiest.
fn users_of(trial: &Trial, node: NodeId, resource: Resource, excess: i64) -> Vec<AllocationId> {
    let used = |id| latest_use(trial.state, id, resource);
    let mut users: Vec<_> = staying_on(trial.state, node)
        .filter(|&id| used(id) > 0)
        .collect();
    users.sort_by_key(|&id| (used(id) < excess, (used(id) - excess).abs()));
    users
}
