//! Finds the best node for a claim while hearing only a few.
//!
//! Each user's running work is walked from its end, where the DRU is highest, and its amounts are
//! credited to its nodes. A node is heard once its credit covers the ask. The users advance
//! together through falling bands of DRU, and nobody walks below the best verdict so far.

use std::cmp::Reverse;

use fixedbitset::FixedBitSet;

use super::accounts_in;
use super::hearing::{Hearing, Verdict};
use super::rules::{Court, Exposure};
use crate::model::{AccountId, Ask, NodeId, Policy, Resource, Totals};
use crate::state::{Cursor, Entry, Ledger, Load, Rank, State, When};

/// The first band is this fraction of the highest DRU deep, and each is deeper than the last.
const FIRST_BAND: f64 = 1.0 / 64.0;
const BAND_GROWTH: f64 = 1.3;

/// What each node will have free once all that is stopping has exited, by resource. Derived.
#[derive(Default)]
pub struct Vacancies {
    /// Only for the resources that have been asked about.
    columns: Vec<(Resource, Vec<i32>)>,
    cursor: Cursor,
}

impl Vacancies {
    fn column(&mut self, state: &State, resource: Resource) -> &[i32] {
        let loads = &state.tallies().loads;
        match state.tallies().changed_nodes.follow(&mut self.cursor) {
            Some(changed) if changed.len() <= loads.len() => {
                for (resource, column) in &mut self.columns {
                    column.resize(loads.len(), 0);
                    for at in changed.iter().map(|node| node.index()).filter(|&at| at < loads.len())
                    {
                        column[at] = vacancy(&loads[at], *resource);
                    }
                }
            }
            _ => self.columns.clear(),
        }
        let known = self.columns.iter().position(|&(other, _)| other == resource);
        let at = known.unwrap_or_else(|| {
            self.columns.push((resource, loads.iter().map(|l| vacancy(l, resource)).collect()));
            self.columns.len() - 1
        });
        &self.columns[at].1
    }
}

/// Where charges are not requests, only a hearing can tell what an eviction frees.
fn vacancy(load: &Load, resource: Resource) -> i32 {
    match load.policy(resource) {
        Policy::Reserved => {
            load.free(resource, When::AfterExits).clamp(i32::MIN.into(), i32::MAX.into()) as i32
        }
        _ => i32::MAX,
    }
}

/// For each resource of the ask: its amount, and what each node could free at best.
struct Credit(Vec<(Resource, i32, Vec<i32>)>);

impl Credit {
    /// Returns whether the node's credit now covers the ask.
    fn add(&mut self, node: NodeId, freed: &Ask) -> bool {
        self.0.iter_mut().fold(true, |covers, (resource, wanted, column)| {
            let credit = &mut column[node.index()];
            *credit = credit.saturating_add(freed.get(*resource));
            covers & (*credit >= *wanted)
        })
    }
}

/// One user's evictable work, from its end.
struct Walk<'a> {
    account: AccountId,
    ledger: &'a Ledger,
    /// The entries still to come in the ledger's current leaf; empty before the first look.
    leaf: &'a [Entry],
    /// Up to and including the next entry.
    sum: Totals,
    /// Of the next entry; negative once nothing evictable is left.
    dru: f64,
    passed: usize,
}

impl<'a> Walk<'a> {
    /// Most users are never reached, so this does not look into the ledger.
    fn new(state: &'a State, court: &Court, account: AccountId) -> Option<Self> {
        let tally = &state.tallies().accounts[account.index()];
        let (_, dru) = court.judge(account, Rank::LAST, &tally.active)?;
        let (ledger, sum) = (&tally.ledger, tally.active.clone());
        Some(Self { account, ledger, leaf: &[], sum, dru, passed: 0 })
    }

    fn leaf(&mut self) -> &'a [Entry] {
        if self.leaf.is_empty() {
            self.leaf = self.ledger.last_leaf();
        }
        self.leaf
    }

    /// The entries that the next band may reach.
    fn ahead(&mut self) -> &'a [Entry] {
        let leaf = self.leaf();
        &leaf[leaf.len().saturating_sub(2 + self.passed / 2)..]
    }

    fn peek(&mut self) -> Option<(Exposure, &'a Entry)> {
        let entry = self.leaf().last()?;
        let rank = if entry.in_gang { entry.rank.end_of_turn() } else { entry.rank };
        Some((Exposure::new(self.dru, rank), entry))
    }

    fn pass(&mut self, entry: &Entry, court: &Court) {
        self.sum.add_ask(&entry.ask, -1);
        self.passed += 1;
        self.leaf = &self.leaf[..self.leaf.len() - 1];
        if self.leaf.is_empty() {
            self.leaf = self.ledger.leaf_before(entry.rank);
        }
        self.dru = match self.leaf.last() {
            Some(next) if next.in_gang && next.rank.turn == entry.rank.turn => self.dru,
            Some(next) => court.judge(self.account, next.rank, &self.sum).map_or(-1.0, |(_, d)| d),
            None => -1.0,
        };
    }
}

pub(super) fn best_verdict(vacancies: &mut Vacancies, hearing: &mut Hearing) -> Option<Verdict> {
    let (state, court) = (hearing.query.state, hearing.court);
    let accounts = accounts_in(state, state.account(court.setting.claim.account).pool);
    let mut walks: Vec<_> = accounts.filter_map(|id| Walk::new(state, court, id)).collect();
    let mut top = walks.iter().map(|walk| walk.dru).reduce(f64::max)?;
    let ask = hearing.query.demand.ask.iter();
    let mut credit =
        Credit(ask.map(|(r, wanted)| (r, wanted, vacancies.column(state, r).to_vec())).collect());
    let mut heard = FixedBitSet::with_capacity(state.tallies().loads.len());
    let (mut best, mut depth) = (None::<Verdict>, FIRST_BAND);

    // The most exposed go first, so that one victim often settles it even among equal users.
    let leads = |walk: &mut Walk| (walk.dru == top).then(|| walk.peek().map(|(e, _)| e)).flatten();
    let exposures = walks.iter_mut().map(leads).enumerate();
    let first = exposures.min_by_key(|&(_, exposure)| Reverse(exposure))?.0;
    walks.swap(0, first);

    while top >= 0.0 && best.as_ref().is_none_or(|best| best.exposure.dru() <= top) {
        let floor = (top * (1.0 - depth)).max(0.0);
        let in_band = walks.iter_mut().filter(|walk| walk.dru >= floor);
        // Many users' ledgers do not stay in the cache.
        Entry::prefetch(in_band.map(Walk::ahead));
        for walk in &mut walks {
            while walk.dru >= floor {
                let bar = best.as_ref().map(|best| best.exposure);
                let Some((_, entry)) = walk.peek().filter(|&(exposure, _)| Some(exposure) > bar)
                else {
                    walk.dru = -1.0;
                    break;
                };
                walk.pass(entry, court);
                let node = entry.node.expect("running work has a node");
                if credit.add(node, &entry.ask) && !heard.put(node.index()) {
                    best = hearing.hear(node, bar).or(best);
                }
            }
        }
        top = walks.iter().map(|walk| walk.dru).fold(-1.0, f64::max);
        depth *= BAND_GROWTH;
    }
    best
}
