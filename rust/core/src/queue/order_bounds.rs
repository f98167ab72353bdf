//! Lower bounds on where the heads of one shape stand in the order, of which a pass wants the least.

use std::cell::Cell;

use smallvec::SmallVec;

/// So many bounds are compared at once, with vector instructions.
const LANES: usize = 32;

/// At most a head's [`QueueOrder::without_rank`](super::QueueOrder::without_rank).
pub(super) type OrderBound = u32;

#[derive(Default)]
pub(super) struct OrderBounds {
    by_head: SmallVec<[OrderBound; 4]>,
    /// None of them is less. Reading them makes it exact.
    least: Cell<OrderBound>,
}

impl OrderBounds {
    pub fn push_unknown(&mut self) {
        self.by_head.push(OrderBound::MIN);
        self.least.set(OrderBound::MIN);
    }

    pub fn swap_remove(&mut self, position: usize) {
        self.by_head.swap_remove(position);
    }

    pub fn set(&mut self, position: usize, bound: OrderBound) {
        self.by_head[position] = bound;
        self.least.set(self.least.get().min(bound));
    }

    /// Visits each position whose bound is below `limit`, which the visitor may lower.
    pub fn visit_below(
        &self,
        limit: &mut OrderBound,
        mut visit: impl FnMut(usize, OrderBound, &mut OrderBound),
    ) {
        if self.least.get() >= *limit {
            return;
        }
        let mut least = OrderBound::MAX;
        for (chunk, bounds) in self.by_head.chunks(LANES).enumerate() {
            let least_here = bounds.iter().fold(OrderBound::MAX, |a, &b| a.min(b));
            least = least.min(least_here);
            if least_here >= *limit {
                continue;
            }
            for (lane, &bound) in bounds.iter().enumerate() {
                if bound < *limit {
                    visit(chunk * LANES + lane, bound, limit);
                }
            }
        }
        self.least.set(least);
    }
}
