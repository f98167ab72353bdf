//! After garbage collection, drops the removed nodes, idle owners and row rules that are unused.

use std::collections::BTreeSet;

use fixedbitset::FixedBitSet;

use crate::fair::History;
use crate::model::ReplicaRef;
use crate::state::{Effect, Phase, Renumbering, Splice, State};

/// Finding them takes a pass over all allocations, so fewer than this are left alone.
const WORTH_A_PASS: usize = 32;

/// Renumbering rebuilds every index, so unless it is `thorough` it also waits for an eighth of a
/// table to be unused.
pub(super) fn compact_ids(state: &mut State, thorough: bool) {
    let is_worthwhile = |unused: &Unused| {
        [&unused.nodes, &unused.owners].into_iter().any(|table| {
            let enough = if thorough {
                1
            } else {
                WORTH_A_PASS.max(table.len() / 8)
            };
            table.count_ones(..) >= enough
        })
    };
    let mut unused = Unused::at_most(state);
    if !is_worthwhile(&unused) {
        return;
    }
    unused.remove_those_in_use(state);
    if !is_worthwhile(&unused) {
        return;
    }
    for replica in unused.replicas {
        state.apply(Effect::Replica(replica, None));
    }
    let positions = |table: &FixedBitSet| table.ones().map(|position| position as u32).collect();
    state.apply(Effect::Renumber(Box::new(Renumbering {
        nodes: Splice::Remove(positions(&unused.nodes)),
        owners: Splice::Remove(positions(&unused.owners)),
    })));
}

struct Unused {
    nodes: FixedBitSet,
    owners: FixedBitSet,
    /// Those of system jobs on removed nodes.
    replicas: Vec<ReplicaRef>,
}

impl Unused {
    /// Every removed node, and every owner.
    fn at_most(state: &State) -> Self {
        let stored = state.stored();
        let mut nodes = FixedBitSet::with_capacity(stored.nodes.len());
        nodes.extend((0..stored.nodes.len()).filter(|&index| stored.nodes[index].removed));
        let mut owners = FixedBitSet::with_capacity(stored.owners.len());
        owners.insert_range(..);
        Self {
            nodes,
            owners,
            replicas: Vec::new(),
        }
    }

    fn remove_those_in_use(&mut self, state: &State) {
        for allocation in state.stored().allocations.iter() {
            self.nodes.remove(allocation.node.index());
            self.owners.remove(allocation.owner.index());
        }
        if let Some(history) = History::of(state) {
            for id in state.owner_ids() {
                let past_use = state.owner(id).past_use.as_deref();
                if past_use.is_some_and(|past_use| !history.has_forgotten(past_use)) {
                    self.owners.remove(id.index());
                }
            }
        }
        for node in state.reserved_nodes() {
            self.nodes.remove(node.index());
        }
        for id in state.job_ids() {
            let record = state.job_record(id);
            for version in [Some(&record.job), record.job.stable.as_ref()]
                .into_iter()
                .flatten()
            {
                self.owners.remove(version.owner.index());
            }
            let mut last_ended = None;
            for (&(group, index), replica) in &record.replicas {
                // A sysbatch group that has ended nowhere looks for nodes, so one such record stays.
                let is_first_ended = record.job.spec.kind.finishes()
                    && matches!(replica.phase, Phase::Done | Phase::GaveUp)
                    && last_ended.replace(group) != Some(group);
                let own_node = record.job.node_of(index);
                let is_idle =
                    !replica.phase.is_deferred() && !replica.awaiting_health && !is_first_ended;
                if is_idle && own_node.is_some_and(|node| state.node(node).removed) {
                    self.replicas.push(id.group(group).replica(index));
                    continue;
                }
                for node in replica.failed_on.iter().chain(&own_node) {
                    self.nodes.remove(node.index());
                }
            }
        }
    }
}

pub(super) fn drop_unused_row_rules(state: &mut State, thorough: bool) {
    let stored = state.stored();
    if stored.row_rules.len() < if thorough { 1 } else { WORTH_A_PASS } {
        return;
    }
    let mut unused: BTreeSet<_> = stored.row_rules.keys().copied().collect();
    for id in stored
        .allocations
        .iter()
        .filter_map(|allocation| allocation.row_rules())
    {
        unused.remove(&id);
        if unused.is_empty() {
            return;
        }
    }
    for id in unused {
        state.apply(Effect::RowRules(id, None));
    }
}
