//! What one job's placements and stops mean for others that select it by its labels.

use rustc_hash::FxHashSet;

use super::Round;
use crate::model::{AllocationId, GroupRef, JobId};
use crate::queue::{needs_attention, waiting};
use crate::rules::{Topology, budgets_over};
use crate::state::{Allocation, Selection};

impl Round<'_, '_> {
    /// Whether any of a job's groups has labels or a rule across jobs, or is under a budget.
    pub(super) fn is_in_selections(&self, job: JobId) -> bool {
        let aggregates = self.state.aggregates();
        aggregates.labels.has_selectors()
            && self.state.groups(job).any(|group| {
                let labels = aggregates.labels_of_group(group);
                aggregates.membership(group).is_some()
                    || budgets_over(self.state, labels).next().is_some()
            })
    }

    /// Whether what has been placed or stopped since [`Self::changes`] were these may let other work
    /// be placed, or be drained.
    pub(super) fn may_have_woken_peers(&self, (placed, stopped): (u64, usize)) -> bool {
        let (state, aggregates) = (&*self.state, self.state.aggregates());
        if !aggregates.labels.has_selectors() {
            return false;
        }
        let has_rules_on_peers = |&id: &AllocationId| {
            let membership = state
                .allocation(id)
                .group()
                .and_then(|group| aggregates.membership(group));
            membership.is_some_and(|it| !it.rule_holders.is_empty())
        };
        let is_waiting =
            |&group: &GroupRef| waiting(state, group) > 0 || needs_attention(state, group.job);
        let is_disrupting =
            !(aggregates.draining.is_empty() && aggregates.moves.under_way.is_empty());
        let is_awaited = |selection: &Selection| {
            (is_disrupting && !selection.budgets.is_empty())
                || selection.readers.iter().any(is_waiting)
        };
        let stopped = &self.stopped[stopped..];
        let changed = (self.placed_since(AllocationId(self.first_new.0 + placed)))
            .chain(stopped.iter().copied());
        let sets: FxHashSet<_> = changed
            .map(|id| aggregates.labels_of(state.allocation(id)))
            .collect();
        let selectors: FxHashSet<_> = (sets.into_iter())
            .flat_map(|set| &aggregates.labels[set].selectors)
            .collect();
        stopped.iter().any(has_rules_on_peers)
            || selectors
                .into_iter()
                .any(|&id| is_awaited(&aggregates.labels[id]))
    }

    /// Whether an allocation from `first` on may be the first peer in its domain of another group
    /// that waits to be near one.
    pub(super) fn has_brought_a_peer(&self, first: AllocationId) -> bool {
        let (state, aggregates) = (&*self.state, self.state.aggregates());
        if !aggregates.labels.has_selectors() {
            return false;
        }
        let is_together = self.placed_since(first).nth(1).is_some();
        let is_first_peer = |new: &Allocation, reader: GroupRef| {
            let topology = Topology::new(state, Some(state.queued(reader)));
            let mut counters = topology.needed_peers();
            counters.any(|id| {
                let is_alone = |domain| aggregates.counts[id].get(domain) == 1;
                aggregates
                    .peer_counters_of(new)
                    .any(|counted| counted == id)
                    && (is_together || aggregates.domain_for(id, new.node).is_some_and(is_alone))
            })
        };
        self.placed_since(first)
            .map(|id| state.allocation(id))
            .any(|new| {
                let mut groups = new
                    .group()
                    .into_iter()
                    .flat_map(|group| self.groups_awaiting(group));
                groups.any(|reader| is_first_peer(new, reader))
            })
    }

    /// Includes the other groups that wait, and must be near work like a group's. May repeat.
    pub(super) fn groups_awaiting(&self, group: GroupRef) -> impl Iterator<Item = GroupRef> {
        let (state, aggregates) = (&*self.state, self.state.aggregates());
        let selections = aggregates
            .labels
            .selections_of(aggregates.labels_of_group(group));
        (selections.filter(|selection| selection.is_needed()))
            .flat_map(|selection| selection.readers.iter().copied())
            .filter(move |&reader| reader != group && waiting(state, reader) > 0)
    }

    /// Notes when a replica will be assumed healthy under a budget that holds up a drain or a move.
    pub(super) fn look_ahead_to_budgets(&mut self) {
        let (state, aggregates) = (&*self.state, self.state.aggregates());
        if state.stored().budgets.is_empty() || aggregates.to_assume_healthy.is_empty() {
            return;
        }
        let moving = aggregates.moves.under_way.iter().filter_map(|&id| {
            let old = state
                .stored()
                .allocations
                .get(state.move_record(id).allocation);
            old.filter(|old| old.status.is_active())
        });
        let draining = (aggregates.draining.iter())
            .flat_map(|&node| state.allocations_on(node))
            .filter(|it| it.status.is_active() && state.drain_honours_budgets(it));
        let budgets_of = |allocation| budgets_over(state, aggregates.labels_of(allocation));
        let blocking: FxHashSet<_> = (draining.chain(moving))
            .flat_map(|it| budgets_of(it).filter(|standing| !standing.lets_stop(it)))
            .map(|standing| &standing.budget.name)
            .collect();
        let mut awaited =
            (aggregates.to_assume_healthy.iter()).map(|&(_, id)| state.allocation(id));
        let first = awaited.find(|&it| budgets_of(it).any(|it| blocking.contains(&it.budget.name)));
        self.outlook
            .add_event(first.and_then(|it| state.assumed_healthy_at(it)));
    }
}
