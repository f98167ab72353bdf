//! The layout of the log's effects.

use std::sync::Arc;

use super::codec::variants;
use crate::containers::LogEdit;
use crate::model::ReplicaRef;
use crate::state::{Effect, Event, KeyedRows, Node, Owner, Splice};

variants!(Effect {
    "Clock" => Clock(clock),
    "Counters" => Sequences(sequences),
    "Config" => Config(config),
    "Catalog" => Catalog(catalog),
    "User" => User(key, user),
    "Budget" => Budget(name, budget),
    "Pool" => Pool(id, pool),
    "Account" => Owner(id, owner),
    "Node" => Node(id, node),
    "Renumber" => Renumber(renumbering),
    "Pin" => Pin(key, is_pinned),
    "Job" => Job(id, job),
    "GangBroken" => GangBroken(job, is_broken),
    "Rollout" => Rollout(job, rollout),
    "Seat" => Replica(ReplicaRef { job, group, index }, state) as (job, group, index, state),
    "Evaluation" => Evaluation(job, id, evaluation),
    "Deployment" => Deployment(job, id, deployment),
    "Issue" => Issue(allocation),
    "Retract" => Retract,
    "Allocation" => Allocation(id, allocation),
    "RowRules" => RowRules(id, rules),
    "Usage" => Usage(id, tracks),
    "Reading" => Reading(id, resource, reading),
    "Sample" => Sample(id, resource, used),
    "Unsample" => Unsample(id, resource, rewind),
    "Offer" => Observation(observation),
    "Mix" => Profile(profile),
    "Move" => Move(id, record),
    "MoveBatch" => MoveBatch(id, batch),
    "Events" => Events(edit),
    "KeyedRows" => KeyedRows(edit),
    "LastAllocation" => LastAllocation(id),
});

variants!(LogEdit<Event> {
    "Append" => Append(events),
    "Retract" => Retract(count),
    "Expire" => Expire(count),
    "Revive" => Revive(count),
});
variants!(LogEdit<Arc<KeyedRows>> {
    "Append" => Append(rows),
    "Retract" => Retract(count),
    "Expire" => Expire(count),
    "Revive" => Revive(count),
});
variants!(Splice<Node> { "Out" => Remove(positions), "In" => Insert(nodes) });
variants!(Splice<Owner> { "Out" => Remove(positions), "In" => Insert(owners) });
