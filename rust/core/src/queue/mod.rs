//! What waits, filed so that a round need not look at most of it. All of it is derived.
//!
//! Entries that are alike share a [`Shape`], and when one is blocked so are the rest. A round
//! therefore sees only each user's first entry of each shape: its heads.

mod need;
pub mod pace;
mod shape;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use smallvec::SmallVec;

use crate::fair::Standings;
use crate::model::{AccountId, JobId, LaneId, PoolId, Resource, Totals};
use crate::place::Placer;
use crate::state::{Cursor, Entry, Ledger, Rank, State};
pub use need::{has_yet_to_run, is_rolled_out, needs_attention, placeable, waiting};
pub use shape::{Shape, ShapeId, Shapes};

#[derive(Default)]
pub struct Queue {
    pub shapes: Shapes,
    /// By account.
    lines: Vec<Line>,
    /// The accounts that have a head.
    contenders: BTreeSet<(PoolId, AccountId)>,
    /// By job.
    filings: Vec<Filing>,
    /// Jobs that a round must look at, besides placing their waiting copies.
    pub attention: BTreeMap<Rank, JobId>,
    /// Waiting copies, leaving out those of system jobs.
    pub waiting: u64,
    jobs_cursor: Cursor,
    nodes_cursor: Cursor,
    terms_epoch: u64,
}

/// One user's waiting work in one pool.
#[derive(Default)]
struct Line {
    /// Without what is left out: work that is over the quota by itself, or could never fit.
    ledger: Ledger,
    /// All entries, and whether each can be placed.
    by_shape: BTreeMap<(ShapeId, bool, Rank), JobId>,
    heads: BTreeMap<Rank, (ShapeId, JobId)>,
    /// The quota that the entries were filed under.
    quota: Vec<(Resource, i64)>,
}

/// A group's waiting copies or a gang's, where it is its owner's first of its shape.
#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub rank: Rank,
    pub job: JobId,
    pub shape: ShapeId,
}

/// Where a job was filed, so that it can be taken out again.
#[derive(Default)]
struct Filing {
    owner: Option<(PoolId, AccountId)>,
    entries: SmallVec<[(ShapeId, bool, Rank); 1]>,
    counted: SmallVec<[Rank; 1]>,
    attention: Option<Rank>,
    waiting: u64,
}

impl Queue {
    /// Files again the jobs that have changed, and those whose prospects have.
    pub fn sync(&mut self, state: &State, placer: &mut Placer, standings: &Standings) {
        let (facts, tallies) = (state.facts(), state.tallies());
        let mut changed = match tallies.changed_jobs.follow(&mut self.jobs_cursor) {
            Some(changed) => changed.to_vec(),
            None => {
                *self = Self { jobs_cursor: self.jobs_cursor, ..Self::default() };
                state.job_ids().collect()
            }
        };
        changed.dedup();
        changed.iter().for_each(|&job| self.unfile(job));
        let already = changed.len();
        if tallies.described_nodes.follow(&mut self.nodes_cursor) != Some(&[]) {
            for shape in self.shapes.review(state, placer) {
                let entries = (shape, false, Rank::FIRST)..=(shape, true, Rank::LAST);
                changed.extend(
                    self.lines
                        .iter()
                        .flat_map(|line| line.by_shape.range(entries.clone()).map(|e| e.1)),
                );
            }
        }
        let unchecked = if self.terms_epoch == tallies.terms_epoch { self.lines.len() } else { 0 };
        self.terms_epoch = tallies.terms_epoch;
        self.lines.resize_with(facts.accounts.len(), Line::default);
        for (at, line) in self.lines.iter_mut().enumerate().skip(unchecked) {
            if line.quota != standings[AccountId::at(at)].quota {
                line.quota.clone_from(&standings[AccountId::at(at)].quota);
                changed.extend(line.by_shape.values());
            }
        }
        changed[already..].iter().for_each(|&job| self.unfile(job));
        changed.sort_unstable();
        changed.dedup();
        for job in changed.into_iter().filter(|&job| facts.has_job(job)) {
            self.file(state, placer, standings, job);
        }
    }

    pub fn contenders(&self, pool: PoolId) -> impl Iterator<Item = AccountId> {
        self.contenders
            .range((pool, AccountId(0))..=(pool, AccountId(u32::MAX)))
            .map(|&(_, account)| account)
    }

    /// An account's heads in order, from the first or from just behind `after`.
    pub fn heads(&self, account: AccountId, after: Option<Rank>) -> impl Iterator<Item = Head> {
        let from = after.map_or(Bound::Unbounded, Bound::Excluded);
        let heads = self.lines[account.index()].heads.range((from, Bound::Unbounded));
        heads.map(|(&rank, &(shape, job))| Head { rank, job, shape })
    }

    /// The shape of the entry at `rank`, if it can still be placed.
    pub fn shape_at(&self, job: JobId, rank: Rank) -> Option<ShapeId> {
        let entries = &self.filings[job.index()].entries;
        let at = entries.binary_search_by_key(&rank, |&(_, _, rank)| rank).ok()?;
        entries[at].1.then_some(entries[at].0)
    }

    /// Every entry of an account in no particular order, and whether a round would try it.
    pub fn entries(&self, account: AccountId) -> impl Iterator<Item = (Head, bool)> {
        let entries = self.lines[account.index()].by_shape.iter();
        entries.map(|(&(shape, is_live, rank), &job)| (Head { rank, job, shape }, is_live))
    }

    /// All of an account's work, running and waiting, that ranks before `rank`.
    ///
    /// What runs is left out while the ledgers sleep, which they do only if it decides nothing.
    pub fn sum_before(&self, state: &State, account: AccountId, rank: Rank) -> Totals {
        let mut sum = Totals::default();
        state.tallies().accounts[account.index()].ledger.add_before(rank, &mut sum);
        self.lines[account.index()].ledger.add_before(rank, &mut sum);
        sum
    }

    /// The cumulative request of an entry's next copy, or of a whole gang.
    pub fn sum_through(&self, state: &State, head: Head) -> Totals {
        self.sum_at(state, head.job, head.rank)
    }

    /// As [`Self::sum_through`], for the group that waits at `rank`.
    pub fn sum_at(&self, state: &State, id: JobId, rank: Rank) -> Totals {
        let job = state.job(id);
        if job.spec.gang {
            return self.sum_before(state, job.account, rank.end_of_turn());
        }
        let mut sum = self.sum_before(state, job.account, rank);
        // Copies that have yet to exit, or that back off, keep their place ahead of it.
        let ahead = state.roster(id, rank.lane).deferred;
        sum.add_ask(&job.group(rank.lane).demand.ask, i64::from(ahead) + 1);
        sum
    }

    fn unfile(&mut self, job: JobId) {
        let Some(filing) = self.filings.get_mut(job.index()).map(std::mem::take) else { return };
        let Some(owner) = filing.owner else { return };
        filing.attention.inspect(|rank| _ = self.attention.remove(rank));
        self.waiting -= filing.waiting;
        let line = &mut self.lines[owner.1.index()];
        filing.counted.iter().for_each(|&rank| line.ledger.remove(rank));
        for entry @ (shape, _, rank) in filing.entries {
            line.by_shape.remove(&entry);
            if line.heads.remove(&rank).is_some() {
                match line.first_of(shape) {
                    Some((rank, job)) => _ = line.heads.insert(rank, (shape, job)),
                    None => self.shapes.count_head(shape, -1),
                }
            }
            self.shapes.release(shape);
        }
        if line.heads.is_empty() {
            self.contenders.remove(&owner);
        }
    }

    fn file(&mut self, state: &State, placer: &mut Placer, standings: &Standings, id: JobId) {
        let job = state.job(id);
        let owner = (state.account(job.account).pool, job.account);
        let mut filing = Filing { owner: Some(owner), ..Filing::default() };
        let line = &mut self.lines[job.account.index()];
        let lanes = job.groups().map(|(lane, _)| lane).filter(|&lane| waiting(state, id, lane) > 0);
        let lanes: SmallVec<[_; 4]> = lanes.collect();
        for lanes in lanes.chunks(if job.spec.gang { usize::MAX } else { 1 }) {
            let (shape, rank) =
                (self.shapes.acquire(state, placer, id, lanes), job.waiting_rank(lanes[0]));
            let Shape { could_fit, request, .. } = &self.shapes[shape];
            let counts = *could_fit
                && standings[job.account]
                    .over_quota(&Totals::default(), |r| request.get(r))
                    .is_none();
            for &lane in lanes {
                let copies = waiting(state, id, lane);
                filing.waiting += u64::from(copies);
                if counts {
                    let (rank, ask) = (job.waiting_rank(lane), job.group(lane).demand.ask.clone());
                    line.ledger.insert(Entry {
                        rank,
                        ask,
                        copies,
                        node: None,
                        in_gang: job.spec.gang,
                    });
                    filing.counted.push(rank);
                }
            }
            let is_live = counts && lanes.iter().all(|&lane| placeable(state, id, lane) > 0);
            let first = line.first_of(shape).map(|(first, _)| first);
            if is_live && first.is_none_or(|first| rank < first) {
                match first {
                    Some(first) => _ = line.heads.remove(&first),
                    None => self.shapes.count_head(shape, 1),
                }
                line.heads.insert(rank, (shape, id));
                self.contenders.insert(owner);
            }
            line.by_shape.insert((shape, is_live, rank), id);
            filing.entries.push((shape, is_live, rank));
        }
        if needs_attention(state, id) {
            let rank = job.waiting_rank(LaneId(0));
            self.attention.insert(rank, id);
            filing.attention = Some(rank);
        }
        self.waiting += filing.waiting;
        if self.filings.len() <= id.index() {
            self.filings.resize_with(id.index() + 1, Filing::default);
        }
        self.filings[id.index()] = filing;
    }
}

impl Line {
    fn first_of(&self, shape: ShapeId) -> Option<(Rank, JobId)> {
        let mut live = self.by_shape.range((shape, true, Rank::FIRST)..=(shape, true, Rank::LAST));
        live.next().map(|(&(_, _, rank), &job)| (rank, job))
    }
}
