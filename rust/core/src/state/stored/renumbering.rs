//! Takes nodes and owners out of the middle of their tables, or puts them back.

use std::mem::take;
use std::sync::Arc;

use super::{Event, Job, Node, Origin, Owner, ReplicaState, Stored};
use crate::containers::Log;
use crate::model::{NodeId, OwnerId, ReplicaIndex};

/// The rest keep their order, so ties break as before. Nothing may refer to what is taken out.
#[derive(Clone, Debug)]
pub struct Renumbering {
    pub nodes: Splice<Node>,
    pub owners: Splice<Owner>,
    /// Only for undoing one: the events as they were, since some have lost their nodes' ids.
    pub former_events: Option<Log<Event>>,
}

/// Positions are those of the longer table, in ascending order.
#[derive(Clone, Debug)]
pub enum Splice<T> {
    Remove(Vec<u32>),
    Insert(Vec<(u32, T)>),
}

impl<T> Splice<T> {
    /// Returns the new position of each old one, and the inverse.
    fn apply(self, table: &mut Vec<T>) -> (Vec<u32>, Self) {
        let old = take(table);
        let mut new_positions = Vec::with_capacity(old.len());
        let inverse = match self {
            Self::Remove(positions) => {
                let mut removed = Vec::with_capacity(positions.len());
                for (position, item) in (0..).zip(old) {
                    new_positions.push(table.len() as u32);
                    if positions.get(removed.len()) == Some(&position) {
                        removed.push((position, item));
                    } else {
                        table.push(item);
                    }
                }
                Self::Insert(removed)
            }
            Self::Insert(items) => {
                let positions = items.iter().map(|&(position, _)| position).collect();
                let mut items = items.into_iter().peekable();
                for item in old {
                    while let Some((_, inserted)) =
                        items.next_if(|(at, _)| *at as usize == table.len())
                    {
                        table.push(inserted);
                    }
                    new_positions.push(table.len() as u32);
                    table.push(item);
                }
                table.extend(items.map(|(_, inserted)| inserted));
                Self::Remove(positions)
            }
        };
        (new_positions, inverse)
    }
}

impl Stored {
    /// Returns the inverse.
    pub(in crate::state) fn renumber(&mut self, change: Renumbering) -> Renumbering {
        let (node_positions, nodes) = change.nodes.apply(&mut self.nodes);
        let (owner_positions, owners) = change.owners.apply(&mut self.owners);
        let new_node = |old: NodeId| NodeId(node_positions[old.index()]);
        let new_owner = |old: OwnerId| OwnerId(owner_positions[old.index()]);

        for reservation in self.pools.iter_mut().flat_map(|pool| &mut pool.reservation) {
            for (node, _) in &mut Arc::make_mut(reservation).amounts {
                *node = new_node(*node);
            }
        }
        self.moves.renumber(new_node);
        for record in self.jobs.iter_mut().flatten() {
            renumber_owner(&mut record.job, &new_owner);
            let renumbered = record.replicas.iter().map(|(&(group, index), replica)| {
                let mut replica = ReplicaState::clone(replica);
                for node in &mut replica.failed_on {
                    *node = new_node(*node);
                }
                let node = record.job.node_of(index);
                let index = node.map_or(index, |node| ReplicaIndex::on_node(new_node(node)));
                ((group, index), replica.into())
            });
            record.replicas = renumbered.collect();
        }
        for allocation in self.allocations.iter_mut() {
            allocation.node = new_node(allocation.node);
            allocation.owner = new_owner(allocation.owner);
            if let Origin::Replica(replica) = &mut allocation.origin
                && let Some(record) = &self.jobs[replica.job.index()]
                && let Some(node) = record.job.node_of(replica.index)
            {
                replica.index = ReplicaIndex::on_node(new_node(node));
            }
        }
        let former_events = Some(self.events.clone());
        match (change.former_events, &nodes) {
            (Some(events), _) => self.events = events,
            (None, Splice::Insert(deleted)) => renumber_events(&mut self.events, deleted, new_node),
            (None, Splice::Remove(_)) => renumber_events(&mut self.events, &[], new_node),
        }
        Renumbering {
            nodes,
            owners,
            former_events,
        }
    }
}

/// Events outlive the nodes that they name. `deleted` has those with their former positions.
fn renumber_events(
    events: &mut Log<Event>,
    deleted: &[(u32, Node)],
    new_node: impl Fn(NodeId) -> NodeId,
) {
    for event in events.iter_mut() {
        let Some(node) = event.node else { continue };
        match deleted.binary_search_by_key(&node.0, |&(position, _)| position) {
            Ok(at) => event.detach_node(deleted[at].1.spec.id.clone()),
            Err(_) => event.node = Some(new_node(node)),
        }
    }
}

fn renumber_owner(job: &mut Arc<Job>, new_owner: &impl Fn(OwnerId) -> OwnerId) {
    if new_owner(job.owner) != job.owner || job.stable.is_some() {
        let job = Arc::make_mut(job);
        job.owner = new_owner(job.owner);
        if let Some(stable) = &mut job.stable {
            renumber_owner(stable, new_owner);
        }
    }
}
