//! What a node must pass, apart from CPU and memory, to be of use to some similar demands.

use smallvec::SmallVec;

use super::scanner::Scanner;
use crate::model::{NodeId, Resource, Selector, Shared};

/// Amounts are rounded down to this many significant bits, so that similar ones share a filter.
const SIGNIFICANT_BITS: u32 = 3;

/// Whether a node passes changes only with an entry in the log of changed nodes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Filter {
    /// `None` if it makes no difference between nodes.
    selector: Option<Shared<Selector>>,
    at_least: SmallVec<[(Resource, i32); 2]>,
}

impl Filter {
    /// For the scanner's demand, and those of its resources that are `limiting`. `None` if all pass.
    #[inline]
    pub fn of(scanner: &Scanner, limiting: &[Resource]) -> Option<Self> {
        let demand = scanner.query.demand;
        let is_selective = scanner.query.eligible.count < scanner.table.len()
            || !demand.selector.ports.is_empty()
            || scanner.query.eligible.has_affinities();
        let at_least: SmallVec<_> = (limiting.iter())
            .map(|&resource| (resource, round_down(demand.ask.get(resource))))
            .filter(|&(_, amount)| amount > 0)
            .collect();
        (is_selective || !at_least.is_empty()).then(|| Self {
            selector: is_selective.then(|| demand.selector.clone()),
            at_least,
        })
    }

    /// The scanner must be one that gives this filter.
    pub fn passes(&self, scanner: &Scanner, node: NodeId) -> bool {
        let has_room = |&(resource, amount): &(Resource, i32)| {
            let column = scanner.table.column(resource);
            column.is_some_and(|rooms| rooms.as_flattened()[node.index()] >= amount)
        };
        let query = scanner.query;
        let suits =
            || query.eligible.contains(node) && query.has_ports(node, scanner.table.view.when);
        (self.selector.is_none() || suits()) && self.at_least.iter().all(has_room)
    }
}

fn round_down(amount: i32) -> i32 {
    let dropped = (i32::BITS - amount.leading_zeros()).saturating_sub(SIGNIFICANT_BITS);
    amount >> dropped << dropped
}
