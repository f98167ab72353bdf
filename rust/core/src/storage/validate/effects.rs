//! Whether the effects of a commit fit the state. This costs no more than applying them does.

use super::agreement::*;
use super::records::*;
use super::{Checked, check};
use crate::containers::LogEdit;
use crate::model::{
    AllocationId, Catalog, JobId, MoveId, Name, NodeId, OwnerId, PoolId, ReplicaRef, Resource,
    ResourceKind, RowRules, RowRulesId, Shared, SubmitSeq,
};
use crate::state::{
    Allocation, Effect, Job, JobRecord, Move, MoveBatch, Node, Owner, Pool, Renumbering, Splice,
    State, resources_in_use,
};

/// Applies the effects of one commit. After an error, the caller rolls the commit back.
pub struct CommitChecker {
    /// A job that is new must have a later one.
    last_submission: SubmitSeq,
    /// What must agree with the rest once the commit is whole.
    changed: Vec<Changed>,
    users_with_new_parents: Vec<Name>,
    is_renumbered: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Changed {
    Node(NodeId),
    Job(JobId),
    Replica(ReplicaRef),
    Owner(OwnerId),
    Allocation(AllocationId),
    Move(MoveId),
    MoveBatch(MoveId),
}

impl CommitChecker {
    pub fn new(state: &State) -> Self {
        Self {
            last_submission: state.stored().sequences.submission,
            changed: Vec::new(),
            users_with_new_parents: Vec::new(),
            is_renumbered: false,
        }
    }

    pub fn apply(&mut self, state: &mut State, effect: Effect) -> Checked {
        self.admit(state, &effect)?;
        state.apply(effect);
        Ok(())
    }

    /// To be called after the last effect.
    pub fn finish(mut self, state: &State) -> Checked {
        check(
            "its tree of accounts",
            accounts_agree(state, &self.users_with_new_parents),
        )?;
        // The ids that were noted may since have changed, and everything has been rebuilt anyway.
        if self.is_renumbered {
            return check_all(state);
        }
        self.changed.sort_unstable();
        self.changed.dedup();
        let is_gone = |job| !state.stored().has_job(job);
        self.changed.into_iter().try_for_each(|it| match it {
            Changed::Node(id) => check("a node", node_agrees(state, id)),
            Changed::Job(id) => check("a job", is_gone(id) || job_agrees(state, id)),
            Changed::Replica(id) => check("a job", is_gone(id.job) || replica_agrees(state, id)),
            Changed::Owner(id) => check("a user", owner_agrees(state, id)),
            Changed::Allocation(id) => check("an allocation", allocation_agrees(state, id)),
            Changed::Move(id) => check("a move", move_agrees(state, id)),
            Changed::MoveBatch(id) => check("a move", batch_agrees(state, id)),
        })
    }

    fn admit(&mut self, state: &State, effect: &Effect) -> Checked {
        let stored = state.stored();
        let job = |id| stored.has_job(id).then(|| &**state.job(id));
        let (what, fits) = match effect {
            Effect::Clock(clock) => (
                "its clock",
                is_moment(clock.now) && clock.now.0 >= state.now().0,
            ),
            Effect::Sequences(new) => {
                let old = stored.sequences;
                let goes_on = new.submission >= old.submission
                    && new.record >= old.record
                    && new.event >= old.event;
                ("a counter", goes_on && is_valid_sequences(*new))
            }
            Effect::Config(config) => ("its configuration", is_valid_config(stored, config)),
            Effect::Catalog(catalog) => ("its list of resources", fits_catalog(state, catalog)),
            Effect::User(key, Some(user)) => {
                if stored.users.get(key).and_then(|old| old.parent.as_ref()) != user.parent.as_ref()
                {
                    self.users_with_new_parents.push(key.0.clone());
                }
                ("a user", is_valid_user(key, user))
            }
            Effect::Budget(name, new) => {
                let fits = new.as_ref().is_none_or(|it| is_valid_budget(name, it));
                ("a disruption budget", fits)
            }
            Effect::Pool(id, Some(pool)) => ("a hold", fits_pool(state, *id, pool)),
            Effect::Owner(id, Some(owner)) => {
                self.changed.push(Changed::Owner(*id));
                ("a user", fits_owner(state, *id, owner))
            }
            Effect::Node(id, Some(node)) => {
                self.changed.push(Changed::Node(*id));
                ("a node", fits_node(state, *id, node))
            }
            Effect::Renumber(change) => {
                self.is_renumbered = true;
                ("a deletion", removes_only_unused(state, change))
            }
            Effect::Pin(..) => ("a pin", true),
            Effect::Job(id, Some(new)) => ("a job", self.admit_job(state, *id, new)),
            Effect::Job(id, None) => ("a deletion", is_unused_job(state, *id)),
            Effect::GangBroken(id, _) => ("a job", stored.has_job(*id)),
            Effect::Rollout(id, new) => {
                let fits = |job| new.as_ref().is_none_or(|it| is_valid_rollout(job, it));
                ("a job", job(*id).is_some_and(fits))
            }
            Effect::Replica(id, new) => {
                self.changed.push(Changed::Replica(*id));
                let fits = job(id.job)
                    .is_some_and(|it| has_replica(stored, it, id.group, id.index))
                    && new.as_ref().is_none_or(|it| is_valid_replica(stored, it));
                ("a job", fits)
            }
            Effect::Evaluation(job, id, new) => {
                let fits = is_record_number(stored, id.0) && new.iter().all(|it| it.id == *id);
                ("an evaluation", fits && stored.has_job(*job))
            }
            Effect::Deployment(job, id, new) => {
                let fits = is_record_number(stored, id.0) && new.iter().all(|it| it.id == *id);
                ("a deployment", fits && stored.has_job(*job))
            }
            Effect::Issue(new) => {
                let is_next = new.id == state.next_allocation_id() && new.id.0 < MAX_SEQUENCE;
                (
                    "an allocation",
                    is_next && self.admit_allocation(state, new),
                )
            }
            Effect::Allocation(id, Some(new)) => {
                let exists = new.id == *id && stored.allocations.get(*id).is_some();
                ("an allocation", exists && self.admit_allocation(state, new))
            }
            Effect::Allocation(id, None) => {
                let is_unused = state.has_exited(*id) && !stored.usage.contains_key(id);
                ("a deletion", is_unused)
            }
            Effect::RowRules(id, new) => ("a row's rules", fits_row_rules(state, *id, new)),
            Effect::Usage(id, new) => {
                let fits = |tracks| !state.has_exited(*id) && are_valid_tracks(stored, *id, tracks);
                ("a measurement", new.as_deref().is_none_or(fits))
            }
            Effect::Reading(id, resource, reading) => {
                let is_tracked = stored.tracks(*id).iter().any(|it| it.resource == *resource);
                ("a measurement", is_tracked && is_valid_reading(reading))
            }
            Effect::Sample(id, resource, used) => {
                let fits = has_resource(&stored.catalog, *resource) && *used >= 0;
                ("a measurement", fits && !state.has_exited(*id))
            }
            Effect::Observation(Some(new)) => {
                ("its profile of work", is_valid_observation(stored, new))
            }
            Effect::Profile(new) => ("its profile of work", is_valid_profile(stored, new)),
            Effect::Move(id, new) => {
                self.changed.push(Changed::Move(*id));
                ("a move", new.iter().all(|it| fits_move(state, *id, it)))
            }
            Effect::MoveBatch(id, new) => ("a move", self.admit_batch(state, *id, new.as_deref())),
            Effect::Events(LogEdit::Append(new)) => {
                let newest = stored.events.iter().next_back();
                (
                    "an event",
                    are_valid_events(stored, newest.into_iter().chain(new)),
                )
            }
            Effect::Events(LogEdit::Expire(count)) => ("an event", *count <= stored.events.len()),
            Effect::KeyedRows(LogEdit::Append(new)) => {
                ("a key", new.iter().all(|it| is_valid_keyed_rows(it)))
            }
            Effect::KeyedRows(LogEdit::Expire(count)) => {
                ("a key", *count <= stored.keyed_rows.len())
            }
            Effect::LastAllocation(id) => {
                let allowed = stored.allocations.last_id().0..MAX_SEQUENCE;
                ("a counter", allowed.contains(&id.0))
            }
            // These only undo others, and what is undone is never logged.
            Effect::Retract
            | Effect::Unsample(..)
            | Effect::Events(LogEdit::Retract(_) | LogEdit::Revive(_))
            | Effect::KeyedRows(LogEdit::Retract(_) | LogEdit::Revive(_))
            | Effect::Observation(None)
            | Effect::User(_, None)
            | Effect::Pool(_, None)
            | Effect::Owner(_, None)
            | Effect::Node(_, None) => ("a deletion", false),
        };
        check(what, fits)
    }

    fn admit_job(&mut self, state: &State, id: JobId, new: &Job) -> bool {
        let stored = state.stored();
        self.changed.push(Changed::Job(id));
        let former = stored.has_job(id).then(|| state.job_record(id));
        if former.is_none_or(|former| former.job.submit_seq != new.submit_seq) {
            if new.submit_seq <= self.last_submission {
                return false;
            }
            self.last_submission = new.submit_seq;
        }
        let keeps_its_records = |former: &JobRecord| {
            let mut allocations = state.job_status(id).allocations.iter();
            new.groups.len() >= former.job.groups.len()
                && has_valid_replicas(stored, new, former)
                && allocations.all(|it| suits_job(stored, state.allocation(it), new))
        };
        id.index() <= stored.jobs.len()
            && is_valid_job(stored, new)
            && state.find_job(&new.spec.id) == former.map(|_| id)
            && former.is_none_or(keeps_its_records)
    }

    fn admit_allocation(&mut self, state: &State, new: &Allocation) -> bool {
        if !is_valid_allocation(state.stored(), new) {
            return false;
        }
        if !state.node(new.node).is_present() {
            self.changed.push(Changed::Node(new.node));
        }
        if state.move_of(new.id).is_some() || !state.stored().tracks(new.id).is_empty() {
            self.changed.push(Changed::Allocation(new.id));
        }
        let Some(origin) = new.replica() else {
            return true;
        };
        if state.replica_state(origin.replica_ref()).is_some() {
            self.changed.push(Changed::Replica(origin.replica_ref()));
        }
        let running = state
            .group_status(origin.group_ref())
            .allocation(origin.index);
        !new.status.is_active() || running.is_none_or(|id| id == new.id)
    }

    /// A batch is added after its moves and deleted after them, and never changes its range.
    fn admit_batch(&mut self, state: &State, id: MoveId, new: Option<&MoveBatch>) -> bool {
        let moves = &state.stored().moves;
        self.changed.push(Changed::MoveBatch(id));
        let held = |batch: &MoveBatch| moves.each.range(id..batch.end).count() as u64;
        match (moves.batches.get(&id), new) {
            (_, Some(new)) if !is_valid_batch(state.stored(), id, new) => false,
            (Some(old), Some(new)) => old.end == new.end,
            (None, Some(new)) => id >= moves.next_id() && held(new) == new.end.0 - id.0,
            (old, None) => old.is_some_and(|old| held(old) == 0),
        }
    }
}

/// Resources are added, turn out to be devices, or take the place of one that is unused.
fn fits_catalog(state: &State, new: &Catalog) -> bool {
    let stored = state.stored();
    let is_plain = |name: &str| {
        stored.config.has_policy_for(name)
            || (stored.nodes.iter()).any(|node| node.spec.resources.get(name).is_some())
    };
    let may_become = |resource: Resource, new: &ResourceKind| {
        let old = &stored.catalog.0[resource.index()];
        if old.name == new.name {
            old == new || (new.is_device && !is_plain(&new.name))
        } else {
            !resources_in_use(stored).contains(resource)
        }
    };
    is_valid_catalog(new)
        && new.0.len() >= stored.catalog.0.len()
        && (stored.catalog.resources().zip(&*new.0)).all(|(id, kind)| may_become(id, kind))
}

fn fits_pool(state: &State, id: PoolId, new: &Pool) -> bool {
    let known = state.aggregates().pool_ids.get(&new.name);
    id == (known.copied()).unwrap_or(PoolId::at(state.stored().pools.len()))
        && is_valid_pool(state.stored(), new)
}

fn fits_owner(state: &State, id: OwnerId, new: &Owner) -> bool {
    let aggregates = state.aggregates();
    let known = aggregates.owner_ids.get(&(new.user.clone(), new.pool));
    let is_free = |user: &Name| {
        let holder = aggregates.quota_reservations.get(&(user.clone(), new.pool));
        holder.is_none_or(|&holder| holder == id)
    };
    id == (known.copied()).unwrap_or(OwnerId::at(state.stored().owners.len()))
        && is_valid_owner(state.stored(), new)
        && new.quota_reservations().iter().all(|it| is_free(&it.user))
}

fn fits_node(state: &State, id: NodeId, new: &Node) -> bool {
    let count = state.stored().nodes.len();
    let namesake = state.aggregates().node_ids.get(&new.spec.id);
    let keeps_its_work = || state.allocations_on(id).all(|it| suits_node(it, new));
    (id.index() == count || (id.index() < count && keeps_its_work()))
        && (new.removed || namesake.is_none_or(|&other| other == id))
        && is_valid_node(state.stored(), new)
}

fn fits_row_rules(state: &State, id: RowRulesId, new: &Option<Shared<RowRules>>) -> bool {
    let aggregates = state.aggregates();
    !aggregates.rows_by_rules.contains_key(&id)
        && id < RowRulesId::MAX
        && (new.iter()).all(|rules| !aggregates.row_rules_ids.contains_key(rules))
}

fn fits_move(state: &State, id: MoveId, new: &Move) -> bool {
    let under_way = state.aggregates().moves.by_allocation.get(&new.allocation);
    is_valid_move(state.stored(), new)
        && (new.stage.is_over() || under_way.is_none_or(|&other| other == id))
}

fn is_unused_job(state: &State, id: JobId) -> bool {
    state.stored().has_job(id) && {
        let record = state.job_record(id);
        state.job_status(id).allocations.iter().next().is_none() && record.replicas.is_empty()
    }
}

fn removes_only_unused(state: &State, change: &Renumbering) -> bool {
    let (Splice::Remove(nodes), Splice::Remove(owners)) = (&change.nodes, &change.owners) else {
        return false;
    };
    let (stored, aggregates) = (state.stored(), state.aggregates());
    let has_no_records =
        |&id: &u32| aggregates.nodes.get(id as usize).map(|it| it.records) == Some(0);
    let is_idle = |&id: &u32| aggregates.owners.get(id as usize).map(|it| it.records) == Some(0);
    let stays = |node: NodeId| nodes.binary_search(&node.0).is_err();
    let names_only_those_that_stay = |record: &JobRecord| {
        let stable = record.job.stable.as_ref();
        stable.is_none_or(|stable| owners.binary_search(&stable.owner.0).is_err())
            && record.replicas.iter().all(|(&(_, index), replica)| {
                let own = record.job.node_of(index);
                replica.failed_on.iter().copied().chain(own).all(stays)
            })
    };
    [nodes, owners]
        .iter()
        .all(|ids| ids.is_sorted_by(|a, b| a < b))
        && nodes.iter().all(has_no_records)
        && owners.iter().all(is_idle)
        && state
            .reserved_nodes()
            .chain(stored.moves.nodes())
            .all(stays)
        && stored.jobs.iter().flatten().all(names_only_those_that_stay)
}
