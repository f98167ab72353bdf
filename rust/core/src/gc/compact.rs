//! After garbage collection, drops the removed nodes, idle owners and row rules that are unused.

use fixedbitset::FixedBitSet;

use crate::fair::History;
use crate::model::{NodeId, OwnerId, ReplicaRef};
use crate::state::{Effect, Phase, Renumbering, Splice, State};

/// Renumbering rebuilds every index. Up to this many records, that takes no longer than a few steps.
const FEW_RECORDS: usize = 8192;

/// Unless it is `thorough`, it waits for an eighth of a table to be unused or, in a large state, half.
pub(super) fn compact_ids(state: &mut State, thorough: bool) {
    let stored = state.stored();
    let is_small = stored.nodes.len() + stored.jobs.len() + stored.allocations.len() <= FEW_RECORDS;
    let is_worthwhile = |unused: &Unused| {
        [&unused.nodes, &unused.owners].into_iter().any(|table| {
            let enough = match (thorough, is_small) {
                (true, _) => 1,
                (false, true) => (table.len() / 8).max(32),
                (false, false) => (table.len() / 2).max(1024),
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
        former_events: None,
    })));
}

struct Unused {
    nodes: FixedBitSet,
    owners: FixedBitSet,
    /// Those of system jobs on removed nodes.
    replicas: Vec<ReplicaRef>,
}

impl Unused {
    /// The removed nodes and the owners that no job or allocation names, and whose use is forgotten.
    fn at_most(state: &State) -> Self {
        let stored = state.stored();
        let history = History::of(state);
        let is_unused_node = |&id: &NodeId| state.node(id).removed && state.usage(id).records == 0;
        let is_unused_owner = |&id: &OwnerId| {
            let past_use = history.zip(state.owner(id).past_use.as_deref());
            state.aggregates().owners[id.index()].records == 0
                && past_use.is_none_or(|(history, past_use)| history.has_forgotten(past_use))
        };
        let mut nodes = FixedBitSet::with_capacity(stored.nodes.len());
        nodes.extend(
            NodeId::all(stored.nodes.len())
                .filter(is_unused_node)
                .map(NodeId::index),
        );
        let mut owners = FixedBitSet::with_capacity(stored.owners.len());
        owners.extend(
            state
                .owner_ids()
                .filter(is_unused_owner)
                .map(OwnerId::index),
        );
        Self {
            nodes,
            owners,
            replicas: Vec::new(),
        }
    }

    fn remove_those_in_use(&mut self, state: &State) {
        for node in state.reserved_nodes().chain(state.stored().moves.nodes()) {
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
            for (&(group, index), replica) in record.replicas.iter() {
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

pub(super) fn drop_unused_row_rules(state: &mut State) {
    let is_unused = |id: &_| !state.aggregates().rows_by_rules.contains_key(id);
    let unused: Vec<_> = state
        .stored()
        .row_rules
        .keys()
        .copied()
        .filter(is_unused)
        .collect();
    for id in unused {
        state.apply(Effect::RowRules(id, None));
    }
}
