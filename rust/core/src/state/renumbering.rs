//! Takes nodes and accounts out of the middle of their tables, or puts them back.

use std::mem::take;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Account, Facts, Node, Origin};
use crate::model::{AccountId, NodeId};

/// The rest keep their order, so ties break as before. Nothing may name what is taken out.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Renumbering {
    pub nodes: Splice<Node>,
    pub accounts: Splice<Account>,
}

/// Places are those of the longer table, in ascending order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Splice<T> {
    Out(Vec<u32>),
    In(Vec<(u32, T)>),
}

impl<T> Splice<T> {
    /// Returns the new place of each old one, and the inverse.
    fn apply(self, table: &mut Vec<T>) -> (Vec<u32>, Self) {
        let (old, mut moves) = (take(table), Vec::new());
        let inverse = match self {
            Self::Out(places) => {
                let mut taken = Vec::with_capacity(places.len());
                for (at, item) in (0..).zip(old) {
                    moves.push(table.len() as u32);
                    match places.get(taken.len()) == Some(&at) {
                        true => taken.push((at, item)),
                        false => table.push(item),
                    }
                }
                Self::In(taken)
            }
            Self::In(items) => {
                let places = items.iter().map(|&(at, _)| at).collect();
                let mut items = items.into_iter().peekable();
                for item in old {
                    while let Some((_, back)) = items.next_if(|(at, _)| *at as usize == table.len())
                    {
                        table.push(back);
                    }
                    moves.push(table.len() as u32);
                    table.push(item);
                }
                table.extend(items.map(|(_, back)| back));
                Self::Out(places)
            }
        };
        (moves, inverse)
    }
}

impl Facts {
    /// Returns the inverse.
    pub(super) fn renumber(&mut self, change: Renumbering) -> Renumbering {
        let (node_moves, nodes) = change.nodes.apply(&mut self.nodes);
        let (account_moves, accounts) = change.accounts.apply(&mut self.accounts);
        let node = |id: &mut NodeId| id.0 = node_moves[id.index()];
        let account = |id: &mut AccountId| id.0 = account_moves[id.index()];

        for hold in self.pools.iter_mut().flat_map(|pool| &mut pool.hold) {
            Arc::make_mut(hold).amounts.iter_mut().for_each(|(id, _)| node(id));
        }
        for record in self.jobs.iter_mut().flatten() {
            if account_moves[record.job.account.index()] != record.job.account.0 {
                account(&mut Arc::make_mut(&mut record.job).account);
            }
            record.seats.values_mut().flat_map(|seat| &mut seat.failed_on).for_each(node);
            if record.job.spec.kind.is_per_node() {
                let seats = take(&mut record.seats).into_iter();
                let seats = seats.map(|((lane, at), seat)| ((lane, node_moves[at as usize]), seat));
                record.seats = seats.collect();
            }
        }
        for allocation in self.allocations.iter_mut() {
            node(&mut allocation.node);
            account(&mut allocation.account);
            if let Origin::Copy(copy) = &mut allocation.origin
                && let Some(record) = &self.jobs[copy.job.index()]
                && record.job.spec.kind.is_per_node()
            {
                copy.seat = node_moves[copy.seat as usize];
            }
        }
        Renumbering { nodes, accounts }
    }
}
