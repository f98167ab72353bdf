//! The asks in one pool that take most of their node, which other work must leave room for.

use std::collections::BTreeMap;

use super::{Change, NodeUsage};
use crate::model::{Ask, CPU, MEMORY};

/// For CPU and for memory: how many active allocations ask for each amount that is over half of what
/// their node has.
#[derive(Clone, Default, PartialEq)]
pub struct LargeAsks([BTreeMap<i32, u32>; 2]);

impl LargeAsks {
    /// Of CPU and of memory. 0 where there is none.
    pub fn largest(&self) -> [i32; 2] {
        [0, 1].map(|at| self.0[at].last_key_value().map_or(0, |(&amount, _)| amount))
    }

    #[inline]
    pub(super) fn count(&mut self, ask: &Ask, node: &NodeUsage, change: Change) {
        for (counts, resource) in self.0.iter_mut().zip([CPU, MEMORY]) {
            let amount = ask.get(resource);
            if 2 * i64::from(amount) > node.resource(resource).usable {
                change.count_in(counts, amount);
            }
        }
    }
}
