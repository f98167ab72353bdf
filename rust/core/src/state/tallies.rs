//! Sums and look-ups over the facts. Each kind of fact is counted in and out by one function.

use std::collections::BTreeSet;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{
    Allocation, Entry, Facts, Feed, JobTally, Ledger, Load, Origin, Phase, Properties, Rank, Seat,
    Status,
};
use crate::model::{
    ALL_POOLS, AccountId, AllocationId, DEFAULT_PRIORITY, JobId, LaneId, Name, NodeId, NodeMode,
    Policy, PoolId, Totals,
};
use crate::usage::Track;

#[derive(Clone, Default)]
pub struct Tallies {
    pub loads: Vec<Load>,
    pub jobs: Vec<JobTally>,
    pub accounts: Vec<AccountTally>,
    pub pools: Vec<PoolTally>,
    /// The properties that jobs count their copies by.
    pub properties: Properties,

    pub node_ids: FxHashMap<Name, NodeId>,
    pub job_ids: FxHashMap<Name, JobId>,
    pub account_ids: FxHashMap<(Name, PoolId), AccountId>,
    pub pool_ids: FxHashMap<Name, PoolId>,
    pub vacant_jobs: BTreeSet<JobId>,

    pub stopping: usize,
    pub draining: BTreeSet<NodeId>,
    /// A stopping allocation, and a pending one that waits for it.
    pub heirs: BTreeSet<(AllocationId, AllocationId)>,
    /// Seats that back off, by the bits of the time at which they open.
    pub timers: BTreeSet<(u64, JobId, LaneId, u32)>,
    /// No measurement that is still fresh is older than this.
    pub oldest_reading: Option<f64>,
    ledgers_awake: bool,

    /// Nodes whose room may have changed.
    pub changed_nodes: Feed<NodeId>,
    /// Nodes whose description, status or mode changed.
    pub described_nodes: Feed<NodeId>,
    pub changed_jobs: Feed<JobId>,
    /// Counts changes to users' settings and to the pools' capacity.
    pub terms_epoch: u64,
}

#[derive(Clone, Default)]
pub struct AccountTally {
    /// Requested by running and pending work.
    pub active: Totals,
    pub ledger: Ledger,
}

#[derive(Clone, Default)]
pub struct PoolTally {
    pub capacity: Totals,
    pub active: Totals,
    policies: Option<Arc<[Policy]>>,
}

impl Tallies {
    /// Counts everything afresh. The followers of `former` will start again.
    pub(super) fn of(facts: &Facts, former: Option<&Self>) -> Self {
        let mut tallies = former.map_or_else(Self::default, |former| Self {
            changed_nodes: former.changed_nodes.successor(),
            described_nodes: former.described_nodes.successor(),
            changed_jobs: former.changed_jobs.successor(),
            terms_epoch: former.terms_epoch + 1,
            ..Self::default()
        });
        (0..facts.pools.len()).for_each(|at| tallies.pool(facts, PoolId::at(at), 1));
        (0..facts.accounts.len()).for_each(|at| tallies.account(facts, AccountId::at(at), 1));
        (0..facts.nodes.len()).for_each(|at| tallies.node(facts, NodeId::at(at), 1));
        (0..facts.pools.len()).for_each(|at| tallies.hold(facts, PoolId::at(at), 1));
        (0..facts.jobs.len()).for_each(|at| tallies.job(facts, JobId::at(at), 1));
        facts.allocations.iter().for_each(|allocation| tallies.allocation(facts, allocation, 1));
        facts.usage.values().flatten().for_each(|track| tallies.note_reading(track));
        tallies
    }

    pub(super) fn pool(&mut self, facts: &Facts, id: PoolId, sign: i64) {
        let name = &facts.pools[id.index()].name;
        if sign < 0 {
            self.pool_ids.remove(name);
            self.pools.pop();
            return;
        }
        let own = facts.config.pool_admission.get(name);
        let policy = |resource| {
            let resource = facts.catalog.name(resource);
            own.and_then(|own| own.get(resource)).or(facts.config.admission.get(resource)).copied()
        };
        let policies: Arc<[_]> =
            facts.catalog.resources().map(|r| policy(r).unwrap_or_default()).collect();
        let policies =
            policies.iter().any(|policy| *policy != Policy::Reserved).then_some(policies);
        self.pools.push(PoolTally { policies, ..PoolTally::default() });
        self.pool_ids.insert(name.clone(), id);
    }

    /// The pool of all nodes has no capacity of its own.
    pub fn capacity(&self, facts: &Facts, pool: PoolId) -> Totals {
        if &*facts.pools[pool.index()].name != ALL_POOLS {
            return self.pools[pool.index()].capacity.clone();
        }
        let mut capacity = Totals::default();
        self.pools.iter().for_each(|pool| capacity.add_all(&pool.capacity, 1));
        capacity
    }

    pub(super) fn hold(&mut self, facts: &Facts, id: PoolId, sign: i64) {
        for (node, amounts) in facts.pools[id.index()].hold.iter().flat_map(|hold| &hold.amounts) {
            let held = &mut self.loads[node.index()].held;
            held.get_or_insert_default().add_all(amounts, sign);
            held.take_if(|held| held.iter().next().is_none());
            self.touch_node(*node);
        }
    }

    pub(super) fn account(&mut self, facts: &Facts, id: AccountId, sign: i64) {
        let account = &facts.accounts[id.index()];
        if sign < 0 {
            self.account_ids.remove(&(account.user.clone(), account.pool));
            self.accounts.pop();
            self.terms_epoch += 1;
        } else {
            self.account_ids.insert((account.user.clone(), account.pool), id);
            self.accounts.push(AccountTally::default());
        }
    }

    /// Counts a node in or out, which must have nothing counted on it.
    pub(super) fn node(&mut self, facts: &Facts, id: NodeId, sign: i64) {
        let node = &facts.nodes[id.index()];
        let pool = &mut self.pools[node.pool.index()];
        if sign > 0 {
            let empty = Load::empty(node, facts, pool.policies.clone());
            match self.loads.get_mut(id.index()) {
                Some(load) => *load = Load { held: load.held.take(), ..empty },
                None => self.loads.push(empty),
            }
            self.properties.update(id, &facts.nodes);
        }
        let load = &self.loads[id.index()];
        for resource in load.resources().filter(|_| node.is_present()) {
            pool.capacity.add(resource, sign * load.line(resource).usable);
        }
        if !node.removed {
            let name = node.spec.id.clone();
            _ = if sign > 0 { self.node_ids.insert(name, id) } else { self.node_ids.remove(&name) };
            set(&mut self.draining, id, sign > 0 && node.mode == NodeMode::Draining);
        }
        self.terms_epoch += 1;
        self.described_nodes.push(id, self.loads.len());
        self.touch_node(id);
    }

    /// Counts a job in or out, with its seats and its hold on its active copies.
    pub(super) fn job(&mut self, facts: &Facts, id: JobId, sign: i64) {
        if self.jobs.len() <= id.index() {
            self.jobs.resize_with(id.index() + 1, JobTally::default);
        }
        self.touch_job(id);
        let record = facts.jobs[id.index()].as_deref();
        set(&mut self.vacant_jobs, id, sign > 0 && record.is_none());
        let Some(record) = record else { return };
        let name = record.job.spec.id.clone();
        _ = if sign > 0 { self.job_ids.insert(name, id) } else { self.job_ids.remove(&name) };
        if sign > 0 {
            self.jobs[id.index()].reset(&record.job, facts, &mut self.properties);
        }
        for (&(lane, number), seat) in &record.seats {
            self.seat(facts, (id, lane, number), seat, sign);
        }
        let records = std::mem::take(&mut self.jobs[id.index()].records);
        records.iter().for_each(|a| self.owner(facts, facts.allocations.expect(a), sign));
        self.jobs[id.index()].records = records;
    }

    pub(super) fn seat(
        &mut self,
        facts: &Facts,
        (job, lane, number): (JobId, LaneId, u32),
        seat: &Seat,
        sign: i64,
    ) {
        self.jobs[job.index()].tally_seat(&facts.job(job).job, lane, number, seat, sign);
        if let Phase::BackingOff(until) = seat.phase {
            set(&mut self.timers, (until.to_bits(), job, lane, number), sign > 0);
        }
        self.touch_job(job);
    }

    pub(super) fn allocation(&mut self, facts: &Facts, allocation: &Allocation, sign: i64) {
        if let Some(copy) = allocation.copy() {
            self.jobs[copy.job.index()].records.set(allocation.id, sign > 0);
            self.touch_job(copy.job);
        }
        if !allocation.status.holds_room() {
            return;
        }
        self.loads[allocation.node.index()].tally(allocation, facts.tracks(allocation.id), sign);
        self.touch_node(allocation.node);
        match allocation.status {
            Status::Stopping => self.stopping = self.stopping.wrapping_add_signed(sign as isize),
            Status::Pending => {
                for &earlier in &allocation.details().after {
                    set(&mut self.heirs, (earlier, allocation.id), sign > 0);
                }
            }
            _ => {}
        }
        self.owner(facts, allocation, sign);
    }

    /// Counts an allocation towards its user and its job, if it is active.
    fn owner(&mut self, facts: &Facts, allocation: &Allocation, sign: i64) {
        if !allocation.status.is_active() {
            return;
        }
        let account = &mut self.accounts[allocation.account.index()];
        account.active.add_ask(&allocation.ask, sign);
        self.pools[facts.pool_of(allocation.account).index()].active.add_ask(&allocation.ask, sign);
        match self.ledgers_awake {
            true if sign > 0 => account.ledger.insert(entry(facts, allocation)),
            true => account.ledger.remove(facts.rank(allocation)),
            false => {}
        }
        if let Some(copy) = allocation.copy() {
            self.jobs[copy.job.index()].tally_copy(facts, &self.properties, allocation, copy, sign);
        }
    }

    /// Counts the part of an allocation that depends on its measurements.
    pub(super) fn usage(&mut self, facts: &Facts, id: AllocationId, sign: i64) {
        for track in facts.tracks(id) {
            self.track(facts.allocations.expect(id), track, sign);
        }
    }

    pub(super) fn track(&mut self, allocation: &Allocation, track: &Track, sign: i64) {
        if allocation.status.holds_room() {
            self.loads[allocation.node.index()].tally_track(allocation, track, sign);
            self.touch_node(allocation.node);
        }
        if sign > 0 {
            self.note_reading(track);
        }
    }

    pub(super) fn note_reading(&mut self, Track { reading, .. }: &Track) {
        if !reading.stale && self.oldest_reading.is_none_or(|oldest| reading.at < oldest) {
            self.oldest_reading = Some(reading.at);
        }
    }

    pub(super) fn wake_ledgers(&mut self, facts: &Facts) {
        if !std::mem::replace(&mut self.ledgers_awake, true) {
            for allocation in facts.allocations.iter().filter(|a| a.status.is_active()) {
                self.accounts[allocation.account.index()].ledger.insert(entry(facts, allocation));
            }
        }
    }

    fn touch_node(&mut self, id: NodeId) {
        self.changed_nodes.push(id, self.loads.len());
    }

    pub(super) fn touch_job(&mut self, id: JobId) {
        self.changed_jobs.push(id, self.jobs.len());
    }

    pub(super) fn compare(&self, facts: &Facts) -> Result<(), String> {
        let mut fresh = Self::of(facts, None);
        if self.ledgers_awake {
            fresh.wake_ledgers(facts);
        }
        let check =
            |same: bool, what: &str| same.then_some(()).ok_or(format!("{what} out of step"));
        let trimmed = |load: &Load| {
            let mut load = load.clone();
            load.lines.resize(facts.catalog.0.len(), Default::default());
            let policies: Vec<_> = facts.catalog.resources().map(|r| *load.policy(r)).collect();
            (policies, Load { policies: None, ..load })
        };
        check(self.loads.iter().map(trimmed).eq(fresh.loads.iter().map(trimmed)), "loads")?;
        for (at, _) in facts.jobs.iter().enumerate().filter(|(_, slot)| slot.is_some()) {
            let (ours, theirs) = (&self.jobs[at], &fresh.jobs[at]);
            check(ours.summary(&self.properties) == theirs.summary(&fresh.properties), "rosters")?;
        }
        for (ours, theirs) in self.accounts.iter().zip(&fresh.accounts) {
            check(
                ours.active == theirs.active && ours.ledger.iter().eq(theirs.ledger.iter()),
                "accounts",
            )?;
        }
        for (ours, theirs) in self.pools.iter().zip(&fresh.pools) {
            check((&ours.capacity, &ours.active) == (&theirs.capacity, &theirs.active), "pools")?;
        }
        check(self.node_ids == fresh.node_ids && self.job_ids == fresh.job_ids, "names")?;
        check(self.account_ids == fresh.account_ids && self.pool_ids == fresh.pool_ids, "names")?;
        check(self.vacant_jobs == fresh.vacant_jobs && self.draining == fresh.draining, "sets")?;
        check((self.stopping, &self.heirs) == (fresh.stopping, &fresh.heirs), "handovers")?;
        let oldest = |tallies: &Self| tallies.oldest_reading.unwrap_or(f64::INFINITY);
        check(oldest(self) <= oldest(&fresh), "readings")?;
        check(self.timers == fresh.timers, "timers")
    }
}

fn set<T: Ord>(set: &mut BTreeSet<T>, item: T, present: bool) {
    _ = if present { set.insert(item) } else { set.remove(&item) };
}

fn entry(facts: &Facts, allocation: &Allocation) -> Entry {
    Entry {
        rank: facts.rank(allocation),
        ask: allocation.ask.clone(),
        copies: 1,
        node: Some(allocation.node),
        in_gang: allocation.copy().is_some_and(|copy| facts.job(copy.job).job.spec.gang),
    }
}

impl Facts {
    /// Where an allocation stands in its owner's order.
    pub fn rank(&self, allocation: &Allocation) -> Rank {
        match allocation.origin {
            Origin::Row { turn } => Rank::new(DEFAULT_PRIORITY, turn, LaneId(0), allocation.id),
            Origin::Copy(copy) => {
                Rank { allocation: allocation.id, ..self.job(copy.job).job.waiting_rank(copy.lane) }
            }
        }
    }
}
