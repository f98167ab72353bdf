//! Who makes room. Finds the node whose lowest victim DRU is highest, and its fewest victims.
//!
//! [`rules`] say who may evict whom, [`hearing`] settles the matter for one node, and [`sieve`]
//! finds the few nodes that are worth a hearing.

mod credit;
mod hearing;
mod rules;
mod sieve;
mod walk;

use rustc_hash::FxHashMap;

use crate::fair::{Prices, Standings};
use crate::model::{AccountId, AllocationId, Demand, NodeId, PoolId, Preemption};
use crate::place::{Placer, Request};
use crate::state::{Allocation, CountRule, Rank, State, When};
pub use credit::Vacancies;
use hearing::Hearing;
pub use hearing::Victim;
pub use rules::Claim;
use rules::Court;

/// The state of preemption during one round.
pub struct Preemptor<'a> {
    settings: Preemption,
    vacancies: &'a mut Vacancies,
    /// By account, once the round has changed it: what ranks before this was safe at the start.
    shelters: Vec<Option<Rank>>,
    /// What the round itself places is not evicted by it.
    first_new: AllocationId,
    /// How many more allocations may be evicted.
    allowance: u32,
    /// When a victim that had to be passed over could be taken.
    pub retry_at: Option<f64>,
    /// No victim in the pool that is being served has a DRU above this.
    top_dru: f64,
    /// Searches that failed, and that a weaker claim need not repeat.
    failures: FxHashMap<(Demand, bool), Claim>,
    /// Each victim's members as they were. May include evictions that were undone.
    pub evicted: Vec<Vec<Allocation>>,
}

/// What a [`Preemptor`] must return to when the state does.
#[derive(Clone, Copy)]
pub struct Mark {
    allowance: u32,
    top_dru: f64,
}

/// What a search looks at and does not change.
#[derive(Clone, Copy)]
pub struct Setting<'a> {
    pub standings: &'a Standings,
    pub prices: &'a Prices,
    pub claim: &'a Claim,
}

impl<'a> Preemptor<'a> {
    pub fn new(state: &State, vacancies: &'a mut Vacancies) -> Option<Self> {
        let settings = state.facts().config.preemption.filter(|s| s.max_victims != Some(0))?;
        Some(Self {
            settings,
            vacancies,
            shelters: vec![None; state.facts().accounts.len()],
            first_new: state.facts().allocations.next_id(),
            allowance: settings.max_victims.unwrap_or(u32::MAX),
            retry_at: None,
            top_dru: f64::INFINITY,
            failures: FxHashMap::default(),
            evicted: Vec::new(),
        })
    }

    pub fn begin_pool(&mut self, state: &State, standings: &Standings, pool: PoolId) {
        let prices = Prices::of(state, pool);
        let exposed = accounts_in(state, pool).filter_map(|account| {
            let active = &state.tallies().accounts[account.index()].active;
            (!standings[account].protects(active)).then(|| standings[account].dru(active, &prices))
        });
        self.top_dru = exposed.fold(f64::NEG_INFINITY, f64::max);
        self.forget_failures();
    }

    pub fn mark(&self) -> Mark {
        Mark { allowance: self.allowance, top_dru: self.top_dru }
    }

    pub fn roll_back(&mut self, to: Mark) {
        (self.allowance, self.top_dru) = (to.allowance, to.top_dru);
    }

    /// To be called before the round starts or stops any of an account's work.
    pub fn note_change(&mut self, state: &State, standings: &Standings, account: AccountId) {
        self.shelters[account.index()].get_or_insert_with(|| {
            standings[account].shelter(&state.tallies().accounts[account.index()].ledger)
        });
    }

    /// New work raises the DRU of what its owner ranks behind it, which may make new victims.
    pub fn note_placed(&mut self, state: &State, standings: &Standings, id: AllocationId) {
        let allocation = state.allocation(id);
        let (account, rank) = (allocation.account, state.facts().rank(allocation));
        let tally = &state.tallies().accounts[account.index()];
        if tally.ledger.last().is_some_and(|last| last.rank > rank) {
            let prices = Prices::of(state, state.account(account).pool);
            self.top_dru = self.top_dru.max(standings[account].dru(&tally.active, &prices));
            self.forget_failures();
        }
    }

    /// To be called when room may have appeared.
    pub fn forget_failures(&mut self) {
        self.failures.clear();
    }

    /// A quick test. If it fails, it also does for all that the claimant has further back.
    pub fn could_help(&self, state: &State, claim: &Claim) -> bool {
        (claim.is_guaranteed && self.top_dru >= 0.0)
            || self.top_dru > (1.0 + self.settings.margin) * claim.dru
            || claim.outranks_own_work(state)
    }

    /// The node and the victims for one copy. With `only`, no other node will do.
    pub fn find(
        &mut self,
        state: &State,
        placer: &mut Placer,
        setting: Setting,
        request: &Request,
        only: Option<NodeId>,
    ) -> Option<(NodeId, Vec<Victim>)> {
        if self.allowance == 0 {
            self.retry_at = Some(state.now());
            return None;
        }
        let Self { settings, first_new, .. } = *self;
        let court = Court { settings, shelters: &self.shelters, first_new, setting };
        let rules = request.group.map_or(&[][..], |(job, lane)| &state.job(job).group(lane).rules);
        let is_plain =
            only.is_none() && !setting.claim.is_gang && !rules.iter().any(CountRule::is_limit);
        let key = (request.demand.clone(), request.may_take_held);
        let is_hopeless = |failed| court.is_no_stronger_than(state, failed);
        if is_plain && self.failures.get(&key).is_some_and(is_hopeless) {
            return None;
        }

        let leaps = placer.tuning().indexes;
        let terms = placer.terms(state, request, When::Empty);
        let query = placer.query(state, request.demand);
        let mut hearing = Hearing::new(&court, query, terms, request.may_take_held, self.allowance);
        let verdict = match only {
            Some(node) => hearing.hear(node, None),
            None => sieve::best_verdict(self.vacancies, &mut hearing, leaps),
        };
        let Some(verdict) = verdict else {
            // The next round has a new allowance, which may be enough if this one has been spent.
            let is_spent = hearing.met_cap && Some(self.allowance) < settings.max_victims;
            let retries = [self.retry_at, hearing.exempt_until, is_spent.then(|| state.now())];
            self.retry_at = retries.into_iter().flatten().reduce(f64::min);
            if is_plain && !hearing.met_cap {
                self.failures.insert(key, *setting.claim);
            }
            return None;
        };
        for victim in &verdict.victims {
            self.allowance -= victim.members.len() as u32;
            self.evicted
                .push(victim.members.iter().map(|&m| state.allocation(m).clone()).collect());
        }
        self.failures.clear();
        Some((verdict.node, verdict.victims))
    }
}

fn accounts_in(state: &State, pool: PoolId) -> impl Iterator<Item = AccountId> {
    let accounts = (0..).map(AccountId).zip(&state.facts().accounts);
    accounts.filter(move |(_, account)| account.pool == pool).map(|(id, _)| id)
}
