//! What waits, in the order in which a round would try it.

use rustc_hash::FxHashMap;
use serde::Serialize;

use super::need::outdated;
use super::outlook::{Outlook, Outlooks};
use crate::cluster::Cluster;
use crate::fair::Prices;
use crate::model::{AccountId, JobId, LaneId, Name, NameMap, Pulse, Quantity, Result, Totals};
use crate::queue::{Head, waiting};
use crate::state::{Hold, Job, Rank, State};

/// The waiting copies of one group.
#[derive(Serialize)]
pub struct QueueEntry {
    pub job: Name,
    pub group: Name,
    pub user: Name,
    pub pool: Name,
    pub priority: i32,
    pub count: u32,
    pub resources: NameMap<Quantity>,
    pub status: Standing,
    /// From 1, in its pool. A gang's groups share one.
    pub position: Option<u32>,
    pub dru: Option<f64>,
    pub guaranteed: bool,
    pub quota: Option<Excess>,
    pub blocked_since: Option<f64>,
    pub held: NameMap<NameMap<Quantity>>,
    pub next_round: u32,
    pub evicts: u32,
    pub estimated_start: Option<f64>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Standing {
    Queued,
    OverQuota,
    /// Its copies back off, or wait for evicted ones to exit.
    Deferred,
    /// It would not fit even if the nodes that take work were empty.
    Unplaceable,
    /// A system job's copies and replacements are placed before the queue is served.
    Unqueued,
}

/// The first resource in which the next copy, or the gang, would pass its owner's quota.
#[derive(Clone, Serialize)]
pub struct Excess {
    pub resource: Name,
    pub quota: Quantity,
    pub running: Quantity,
    pub asked: Quantity,
}

/// An entry without its names, as few are wanted when one job is explained.
#[derive(Clone, Copy)]
struct Place {
    job: JobId,
    rank: Rank,
    standing: Standing,
    position: Option<u32>,
    dru: Option<f64>,
    guaranteed: bool,
}

impl Cluster {
    /// Everything that waits: pool by pool, and last what has no position.
    pub fn queue(&mut self, pulse: &mut Pulse) -> Result<Vec<QueueEntry>> {
        Ok(self.entries(None, pulse)?.into_iter().map(|(_, entry)| entry).collect())
    }

    pub(super) fn queue_of(
        &mut self,
        job: JobId,
        pulse: &mut Pulse,
    ) -> Result<FxHashMap<LaneId, QueueEntry>> {
        Ok(self.entries(Some(job), pulse)?.into_iter().collect())
    }

    fn entries(
        &mut self,
        only: Option<JobId>,
        pulse: &mut Pulse,
    ) -> Result<Vec<(LaneId, QueueEntry)>> {
        self.state.wake_ledgers();
        self.indexes.sync(&self.state);
        let is_wanted = |job: JobId| only.is_none_or(|only| only == job);
        let mut groups = Vec::new();
        let is_queued =
            |job| self.state.job(job).lane_ids().any(|l| waiting(&self.state, job, l) > 0);
        for place in if only.is_none_or(is_queued) { self.places() } else { Vec::new() } {
            if is_wanted(place.job) {
                let job = self.state.job(place.job);
                let members = job.lane_ids().filter(|_| job.spec.gang);
                let lanes = members.chain((!job.spec.gang).then_some(place.rank.lane));
                let lanes = lanes.filter(|&lane| waiting(&self.state, place.job, lane) > 0);
                groups.extend(lanes.map(|lane| (place, lane)));
            }
        }
        for &id in self.indexes.queue.attention.values().filter(|&&id| is_wanted(id)) {
            let job = self.state.job(id);
            for lane in job.lane_ids().filter(|&lane| waiting(&self.state, id, lane) == 0) {
                let (rank, standing) = (job.waiting_rank(lane), Standing::Unqueued);
                let (position, dru, guaranteed) = Default::default();
                groups.push((Place { job: id, rank, standing, position, dru, guaranteed }, lane));
            }
        }
        let counted = groups.into_iter().map(|(p, lane)| (p, lane, self.need(p.job, lane).total()));
        let counted: Vec<_> = counted.filter(|&(.., count)| count > 0).collect();
        let outlooks = counted.iter().map(|&(place, lane, _)| {
            // Its own copies may be what keeps it out.
            let is_alone = self.state.job_tally(place.job).rosters.iter().all(|r| r.active == 0);
            let is_hopeless = place.standing == Standing::Unplaceable && is_alone;
            ((place.job, lane), Outlook { is_hopeless, ..Outlook::default() })
        });
        let mut outlooks: Outlooks = outlooks.collect();
        self.look_ahead(&mut outlooks, pulse)?;
        self.indexes.sync(&self.state);
        let entries = counted.into_iter().map(|(place, lane, count)| {
            let outlook = outlooks[&(place.job, lane)];
            (lane, self.entry(place, lane, count, outlook))
        });
        Ok(entries.collect())
    }

    /// Work within its guarantee, then the holder, then all by rising DRU.
    fn places(&self) -> Vec<Place> {
        let state = &self.state;
        let mut places = Vec::new();
        for (id, account) in (0..).map(AccountId).zip(&state.facts().accounts) {
            let prices = Prices::of(state, account.pool);
            let entries = self.indexes.queue.entries(id);
            places.extend(entries.map(|(head, is_live)| self.place_of(head, is_live, &prices)));
        }
        let pool = |place: &Place| &state.job(place.job).spec.pool;
        places.sort_by_cached_key(|place| {
            let holds = hold_for(state, state.job(place.job)).is_some();
            let dru = place.dru.map(f64::to_bits);
            (
                dru.is_none(),
                pool(place),
                !place.guaranteed,
                !holds || place.guaranteed,
                dru,
                place.rank,
            )
        });
        for in_pool in places.chunk_by_mut(|a, b| pool(a) == pool(b)) {
            let ordered = in_pool.iter_mut().filter(|place| place.dru.is_some());
            (1..).zip(ordered).for_each(|(position, place)| place.position = Some(position));
        }
        places
    }

    fn place_of(&self, head: Head, is_live: bool, prices: &Prices) -> Place {
        let (state, queue) = (&self.state, &self.indexes.queue);
        let (account, shape) = (state.job(head.job).account, &queue.shapes[head.shape]);
        let terms = &self.indexes.standings[account];
        let active = &state.tallies().accounts[account.index()].active;
        let standing = match () {
            _ if !shape.could_fit => Standing::Unplaceable,
            _ if terms.over_quota(active, |r| shape.request.get(r)).is_some() => {
                Standing::OverQuota
            }
            _ if !is_live => Standing::Deferred,
            _ => Standing::Queued,
        };
        let sum = is_live.then(|| queue.sum_through(state, head));
        Place {
            job: head.job,
            rank: head.rank,
            standing,
            position: None,
            dru: sum.as_ref().map(|sum| terms.dru(sum, prices)),
            guaranteed: sum.is_some_and(|sum| terms.guarantees(&sum)),
        }
    }

    fn entry(&self, place: Place, lane: LaneId, count: u32, outlook: Outlook) -> QueueEntry {
        let (state, catalog) = (&self.state, &self.state.facts().catalog);
        let job = state.job(place.job);
        let held = hold_for(state, job).into_iter().flat_map(|hold| &hold.amounts);
        let held =
            held.map(|(n, sum)| (state.node(*n).spec.id.clone(), catalog.quantities(sum.iter())));
        let clock = state.account(job.account).blocked.filter(|clock| clock.turn == job.turn);
        let ask = job.group(lane).demand.ask.iter();
        let is_replacement = place.standing == Standing::Unqueued
            && !state.roster(place.job, lane).moving.is_empty();
        QueueEntry {
            job: job.spec.id.clone(),
            group: job.lanes[lane.index()].name.clone(),
            user: job.spec.user.clone(),
            pool: job.spec.pool.clone(),
            priority: job.spec.priority,
            count,
            resources: catalog.quantities(ask.map(|(resource, amount)| (resource, amount.into()))),
            status: place.standing,
            position: place.position,
            dru: place.dru,
            guaranteed: place.guaranteed,
            quota: self.excess(place.job, lane, is_replacement),
            blocked_since: clock.map(|clock| clock.since),
            held: held.collect(),
            next_round: outlook.next_round,
            evicts: outlook.evicts,
            estimated_start: outlook.start,
        }
    }

    fn excess(&self, id: JobId, lane: LaneId, is_replacement: bool) -> Option<Excess> {
        let (state, catalog) = (&self.state, &self.state.facts().catalog);
        let job = state.job(id);
        let mut running = state.tallies().accounts[job.account.index()].active.clone();
        let mut asked = Totals::default();
        for (lane, group) in job.groups().filter(|&(other, _)| job.spec.gang || other == lane) {
            let old = outdated(state, id, lane).filter(|_| is_replacement);
            let mut copies = if job.spec.gang { waiting(state, id, lane) } else { 1 };
            for old in old.take(if job.spec.gang { usize::MAX } else { 1 }) {
                running.add_ask(&state.allocation(old).ask, -1);
                copies += u32::from(job.spec.gang);
            }
            asked.add_ask(&group.demand.ask, copies.into());
        }
        let terms = &self.indexes.standings[job.account];
        let resource = terms.over_quota(&running, |resource| asked.get(resource))?;
        let &(_, quota) = terms.quota.iter().find(|(limited, _)| *limited == resource)?;
        let [quota, running, asked] = [quota, running.get(resource), asked.get(resource)]
            .map(|amount| catalog.quantity(resource, amount));
        Some(Excess { resource: catalog.name(resource).clone(), quota, running, asked })
    }
}

/// The hold in a job's pool, whoever it is for.
pub fn hold_in<'a>(state: &'a State, job: &Job) -> Option<&'a Hold> {
    state.facts().pools[state.account(job.account).pool.index()].hold.as_deref()
}

fn hold_for<'a>(state: &'a State, job: &Job) -> Option<&'a Hold> {
    hold_in(state, job).filter(|hold| hold.turn == job.turn)
}
