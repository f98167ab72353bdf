//! Takes work off the nodes whose measured use is past capacity, the most overloaded first.
//!
//! No target is left overloaded, so each move lowers the total excess. The nodes that can be relieved
//! altogether go first, and the others get the moves that are left.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use fixedbitset::FixedBitSet;

use super::Outcome;
use super::blockers::{Blocker, Cause};
use super::loads::{Loads, Search, latest_use};
use super::trial::Trial;
use crate::model::{AllocationId, NodeId, Resource, Result};
use crate::state::{State, Status};

/// Past this effort for each node and move, only the few least loaded nodes are tried as targets.
const EFFORT_PER_NODE_AND_MOVE: u64 = 2000;
const FEW_NODES: usize = 32;

pub fn run(trial: &mut Trial, nodes: &FixedBitSet) -> Result<Outcome> {
    let state = &*trial.state;
    let mut overloaded: Vec<_> = state.present_nodes().collect();
    overloaded.retain(|&node| nodes.contains(node.index()) && excess(state, node).is_some());
    let loads = Loads::new(state);
    overloaded.sort_by_key(|&node| Reverse(loads.of(node).to_bits()));
    let mut relief = Relief {
        trial,
        loads,
        targets: Vec::new(),
    };
    let mut left = Vec::new();
    for &node in &overloaded {
        let start = relief.trial.mark();
        relief.targets.clear();
        if relief.relieve(node)?.is_some() {
            relief.targets.push(node);
            relief.loads.undo_to(relief.trial, start, &relief.targets);
            left.push(node);
        }
    }
    let mut blockers = Vec::new();
    for node in left {
        if let Some(cause) = relief.relieve(node)? {
            blockers.push(Blocker::new(relief.trial, Some(node), cause));
        }
    }
    Ok(Outcome {
        gain: (overloaded.len() - blockers.len()) as u64,
        bound: overloaded.len() as u64,
        blockers,
    })
}

struct Relief<'t, 'a, 'p> {
    trial: &'t mut Trial<'a, 'p>,
    loads: Loads,
    /// Of the latest moves.
    targets: Vec<NodeId>,
}

impl Relief<'_, '_, '_> {
    /// Returns why the node is still overloaded, if it is. It keeps the moves that have helped.
    fn relieve(&mut self, node: NodeId) -> Result<Option<Cause>> {
        while let Some((resource, excess)) = excess(self.trial.state, node) {
            if let Some(cause) = self.shed(node, resource, excess)? {
                return Ok(Some(cause));
            }
        }
        Ok(None)
    }

    /// Moves the least of the users that would end the excess alone, or else the busiest, and so on.
    fn shed(&mut self, node: NodeId, resource: Resource, mut excess: i64) -> Result<Option<Cause>> {
        let (mut movable, pinned): (BTreeSet<_>, BTreeSet<_>) =
            users_of(self.trial.state, node, resource)
                .partition(|&(_, id)| self.trial.may_move(id));
        if movable.iter().map(|&(used, _)| used).sum::<i64>() < excess {
            let &(_, id) = pinned.last().expect("something uses the excess");
            let why = self.trial.why_stays(self.trial.state.allocation(id));
            return Ok(Some(
                why.map_or(Cause::NoRoomFor(id), |why| Cause::Stays(id, why)),
            ));
        }
        let mut busiest_left = None;
        while excess > 0 {
            let enough = movable.range((excess, AllocationId::MIN)..).next();
            let Some(&(used, id)) = enough.or(movable.last()) else {
                let (_, id) = busiest_left.expect("moving all would have been enough");
                return Ok(Some(Cause::NoRoomFor(id)));
            };
            if self.trial.moves_left() == 0 {
                return Ok(Some(Cause::MaxMoves(1)));
            }
            movable.remove(&(used, id));
            if self.move_off(id)? {
                excess -= used;
            } else {
                busiest_left = busiest_left.max(Some((used, id)));
            }
        }
        Ok(None)
    }

    fn move_off(&mut self, id: AllocationId) -> Result<bool> {
        let size = self.trial.room.nodes().len() + self.trial.move_count();
        let has_effort_left = self.trial.effort < EFFORT_PER_NODE_AND_MOVE * size as u64;
        let search = Search::LeastLoaded(if has_effort_left {
            usize::MAX
        } else {
            FEW_NODES
        });
        let targets = self.loads.targets(self.trial, id, search, |_| true)?;
        let best = targets.into_iter().max_by_key(|target| {
            let preferences = target.gain.preferred + target.gain.spread;
            (preferences.min(0), Reverse(target.load.to_bits()))
        });
        let Some(target) = best else {
            return Ok(false);
        };
        self.loads.move_to(self.trial, id, target.node);
        self.targets.push(target.node);
        Ok(true)
    }
}

/// A resource that will be past capacity even when all that is stopping has gone, and by how much.
fn excess(state: &State, node: NodeId) -> Option<(Resource, i64)> {
    let usage = state.usage(node);
    let mut overloaded = usage
        .resource_ids()
        .filter(|&it| usage.resource(it).is_overloaded());
    overloaded.find_map(|resource| {
        let used: i64 = users_of(state, node, resource).map(|(used, _)| used).sum();
        let excess = used - usage.resource(resource).usable;
        (excess > 0).then_some((resource, excess))
    })
}

/// With what each uses. Those that are stopping are left out.
fn users_of(
    state: &State,
    node: NodeId,
    resource: Resource,
) -> impl Iterator<Item = (i64, AllocationId)> {
    let all = state.allocations_on(node);
    all.filter(|it| it.status != Status::Stopping)
        .map(move |it| (latest_use(state, it.id, resource), it.id))
        .filter(|&(used, _)| used > 0)
}
