//! Every change to the facts. Applying an effect returns the effect that undoes it.

use std::mem::replace;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{
    Account, Allocation, Clock, Counters, Deployment, Evaluation, Job, JobRecord, Key, Mix, Node,
    Pool, Renumbering, Seat, State, Tallies, Weighted,
};
use crate::model::{
    AccountId, AllocationId, Catalog, Config, JobId, LaneId, Name, NodeId, PoolId, RecordId,
    Resource, UserSpec,
};
use crate::usage::{Reading, Rewind, Track};

/// Most set one fact, where `None` deletes it. Nodes, pools and accounts come and go at the end of
/// their tables, unless renumbered. Large values are boxed: a call may hold millions of effects.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Effect {
    Clock(Clock),
    Counters(Counters),
    Config(Box<Config>),
    Catalog(Box<Catalog>),
    User(Box<(Name, Name)>, Option<Box<UserSpec>>),
    Pool(PoolId, Option<Box<Pool>>),
    Account(AccountId, Option<Box<Account>>),
    Node(NodeId, Option<Box<Node>>),
    Renumber(Box<Renumbering>),
    Pin(Box<Key>, bool),
    /// A job can be deleted only after its seats, evaluations, deployments and allocations.
    Job(JobId, Option<Arc<Job>>),
    GangBroken(JobId, bool),
    Seat(JobId, LaneId, u32, Option<Box<Seat>>),
    Evaluation(JobId, RecordId, Option<Box<Evaluation>>),
    Deployment(JobId, RecordId, Option<Box<Deployment>>),
    /// Adds an allocation, which must have the next id.
    Issue(Box<Allocation>),
    /// Takes the last allocation back, and its id with it.
    Retract,
    Allocation(AllocationId, Option<Box<Allocation>>),
    Usage(AllocationId, Option<Box<[Track]>>),
    Reading(AllocationId, Resource, Box<Reading>),
    /// Adds a sample, taken now. The first begins a track.
    Sample(AllocationId, Resource, i32),
    /// `None` takes back the first sample, and the track with it.
    Unsample(AllocationId, Resource, Option<Box<Rewind>>),
    /// Adds to the mix's recent offers, or takes the last one back.
    Offer(Option<Box<Weighted>>),
    Mix(Box<Mix>),
}

const _: () = assert!(size_of::<Effect>() <= 32);

impl State {
    /// Makes the change, and returns its inverse.
    pub(super) fn perform(&mut self, effect: Effect) -> Effect {
        let Self { facts, tallies, .. } = self;
        match effect {
            Effect::Clock(clock) => Effect::Clock(replace(&mut facts.clock, clock)),
            Effect::Counters(counters) => Effect::Counters(replace(&mut facts.counters, counters)),
            Effect::Config(config) => {
                let old = replace(&mut facts.config, *config);
                *tallies = Tallies::of(facts, Some(tallies));
                Effect::Config(Box::new(old))
            }
            Effect::Catalog(catalog) => {
                tallies.terms_epoch += 1;
                Effect::Catalog(Box::new(replace(&mut facts.catalog, *catalog)))
            }
            Effect::User(key, user) => {
                tallies.terms_epoch += 1;
                let old = match user {
                    Some(user) => facts.users.insert((*key).clone(), *user),
                    None => facts.users.remove(&key),
                };
                Effect::User(key, old.map(Box::new))
            }
            Effect::Pool(id, pool) => Effect::Pool(id, self.put_pool(id, pool)),
            Effect::Account(id, account) => Effect::Account(id, self.put_account(id, account)),
            Effect::Node(id, node) => Effect::Node(id, self.put_node(id, node)),
            Effect::Renumber(change) => {
                let inverse = facts.renumber(*change);
                *tallies = Tallies::of(facts, Some(tallies));
                Effect::Renumber(Box::new(inverse))
            }
            Effect::Pin(key, pinned) => {
                let was = facts.pins.remove(&key);
                facts.pins.extend(pinned.then(|| (*key).clone()));
                Effect::Pin(key, was)
            }
            Effect::Job(id, job) => Effect::Job(id, self.put_job(id, job)),
            Effect::GangBroken(id, broken) => {
                tallies.touch_job(id);
                Effect::GangBroken(id, replace(&mut facts.job_mut(id).broken, broken))
            }
            Effect::Seat(job, lane, number, seat) => {
                Effect::Seat(job, lane, number, self.put_seat((job, lane, number), seat))
            }
            Effect::Evaluation(job, id, new) => {
                tallies.touch_job(job);
                let records = &mut facts.job_mut(job).evaluations;
                Effect::Evaluation(job, id, put_sorted(records, id, |record| record.id, new))
            }
            Effect::Deployment(job, id, new) => {
                tallies.touch_job(job);
                let records = &mut facts.job_mut(job).deployments;
                Effect::Deployment(job, id, put_sorted(records, id, |record| record.id, new))
            }
            Effect::Issue(allocation) => {
                self.put_next_allocation(*allocation);
                Effect::Retract
            }
            Effect::Retract => {
                let id = AllocationId(facts.allocations.last_id);
                facts.allocations.last_id -= 1;
                Effect::Issue(self.put_allocation(id, None).expect("undone in reverse order"))
            }
            Effect::Allocation(id, new) => Effect::Allocation(id, self.put_allocation(id, new)),
            Effect::Usage(id, tracks) => {
                tallies.usage(facts, id, -1);
                let old = match tracks {
                    Some(tracks) => facts.usage.insert(id, tracks.into()),
                    None => facts.usage.remove(&id),
                };
                tallies.usage(facts, id, 1);
                Effect::Usage(id, old.map(Vec::into_boxed_slice))
            }
            Effect::Reading(id, resource, reading) => self.put_reading(id, resource, reading),
            Effect::Sample(id, resource, used) => self.put_sample(id, resource, used),
            Effect::Unsample(id, resource, rewind) => self.take_sample(id, resource, rewind),
            Effect::Offer(offer) => {
                let end = facts.mix.recent.len();
                Effect::Offer(put_last(&mut facts.mix.recent, end, offer))
            }
            Effect::Mix(mix) => Effect::Mix(Box::new(replace(&mut facts.mix, *mix))),
        }
    }

    fn put_pool(&mut self, id: PoolId, new: Option<Box<Pool>>) -> Option<Box<Pool>> {
        let Self { facts, tallies, .. } = self;
        let (Some(old), Some(pool)) = (facts.pools.get(id.index()), &new) else {
            if new.is_none() {
                tallies.pool(facts, id, -1);
                return put_last(&mut facts.pools, id.index(), None);
            }
            put_last(&mut facts.pools, id.index(), new);
            tallies.pool(facts, id, 1);
            return None;
        };
        if old.hold.as_ref().map(Arc::as_ptr) == pool.hold.as_ref().map(Arc::as_ptr) {
            return put_last(&mut facts.pools, id.index(), new);
        }
        tallies.hold(facts, id, -1);
        let old = put_last(&mut facts.pools, id.index(), new);
        tallies.hold(facts, id, 1);
        old
    }

    fn put_account(&mut self, id: AccountId, new: Option<Box<Account>>) -> Option<Box<Account>> {
        let Self { facts, tallies, .. } = self;
        if new.is_none() {
            tallies.account(facts, id, -1);
        }
        let old = put_last(&mut facts.accounts, id.index(), new);
        if old.is_none() {
            tallies.account(facts, id, 1);
        }
        old
    }

    fn put_node(&mut self, id: NodeId, new: Option<Box<Node>>) -> Option<Box<Node>> {
        let Self { facts, tallies, .. } = self;
        let residents = tallies.loads.get(id.index()).map(|load| load.allocations.clone());
        if let Some(residents) = &residents {
            residents
                .iter()
                .for_each(|&a| tallies.allocation(facts, facts.allocations.expect(a), -1));
            tallies.node(facts, id, -1);
        }
        let old = put_last(&mut facts.nodes, id.index(), new);
        tallies.loads.truncate(facts.nodes.len());
        if id.index() < facts.nodes.len() {
            tallies.node(facts, id, 1);
            residents
                .iter()
                .flatten()
                .for_each(|&a| tallies.allocation(facts, facts.allocations.expect(a), 1));
        }
        old
    }

    fn put_job(&mut self, id: JobId, new: Option<Arc<Job>>) -> Option<Arc<Job>> {
        let Self { facts, tallies, .. } = self;
        while facts.jobs.len() <= id.index() {
            tallies.vacant_jobs.insert(JobId::at(facts.jobs.len()));
            facts.jobs.push(None);
        }
        tallies.job(facts, id, -1);
        let old = match (&mut facts.jobs[id.index()], new) {
            (Some(record), Some(job)) => Some(replace(&mut record.job, job)),
            (slot, job) => {
                let record = job.map(|job| {
                    let (broken, seats, evaluations, deployments) = Default::default();
                    Box::new(JobRecord { job, broken, seats, evaluations, deployments })
                });
                replace(slot, record).map(|record| record.job)
            }
        };
        tallies.job(facts, id, 1);
        // So that a job that came and went leaves no trace in the facts.
        while facts.jobs.pop_if(|slot| slot.is_none()).is_some() {
            tallies.vacant_jobs.pop_last();
        }
        old
    }

    fn put_seat(
        &mut self,
        place: (JobId, LaneId, u32),
        new: Option<Box<Seat>>,
    ) -> Option<Box<Seat>> {
        let (Self { facts, tallies, .. }, (job, lane, number)) = (self, place);
        let old = facts.job_mut(job).seats.remove(&(lane, number));
        old.iter().for_each(|seat| tallies.seat(facts, place, seat, -1));
        if let Some(seat) = new {
            tallies.seat(facts, place, &seat, 1);
            facts.job_mut(job).seats.insert((lane, number), *seat);
        }
        old.map(Box::new)
    }

    pub(super) fn put_next_allocation(&mut self, allocation: Allocation) {
        self.facts.allocations.last_id += 1;
        self.tallies.allocation(&self.facts, &allocation, 1);
        self.facts.allocations.replace(allocation.id, Some(allocation));
    }

    fn put_allocation(
        &mut self,
        id: AllocationId,
        new: Option<Box<Allocation>>,
    ) -> Option<Box<Allocation>> {
        let Self { facts, tallies, .. } = self;
        if let Some(old) = facts.allocations.get(id) {
            tallies.allocation(facts, old, -1);
            new.iter().for_each(|new| facts.fates.follow(old, new));
        }
        new.iter().for_each(|new| tallies.allocation(facts, new, 1));
        facts.allocations.replace(id, new.map(|new| *new)).map(Box::new)
    }
}

/// Overwrites an item, or adds or deletes the last one.
fn put_last<T>(table: &mut Vec<T>, at: usize, new: Option<Box<T>>) -> Option<Box<T>> {
    match new {
        Some(new) if at < table.len() => Some(replace(&mut table[at], *new)),
        Some(new) => {
            table.push(*new);
            None
        }
        None => table.pop(),
    }
    .map(Box::new)
}

fn put_sorted<T>(
    records: &mut Vec<T>,
    id: RecordId,
    key: fn(&T) -> RecordId,
    new: Option<Box<T>>,
) -> Option<Box<T>> {
    let found = records.binary_search_by_key(&id, key);
    let old = found.ok().map(|at| Box::new(records.remove(at)));
    if let Some(new) = new {
        records.reserve_exact(usize::from(records.is_empty()));
        records.insert(found.unwrap_or_else(|at| at), *new);
    }
    old
}
