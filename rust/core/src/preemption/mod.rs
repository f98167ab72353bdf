//! Preemption: which running work is evicted so that waiting work fits.
//!
//! It takes the node whose lowest victim DRU is highest, as the Cook scheduler does, and the fewest
//! victims there. [`policy`] says who may evict whom, [`victims`] selects the victims on one node,
//! and [`candidates`] finds the few nodes on which that is worth trying.

mod candidates;
mod freeable;
mod policy;
mod user_cursor;
mod victims;

use rustc_hash::FxHashMap;

pub use freeable::FreeAfterExits;
pub use policy::Context;
pub use victims::Candidate;

use crate::fair::{Claimant, OwnerPolicies, Prices};
use crate::model::{AllocationId, Allowance, Demand, NodeId, OwnerId, PoolId, Preemption, Time};
use crate::place::Placer;
use crate::rules::{Request, Topology, has_limits};
use crate::state::{Allocation, Rank, State, When};
use policy::EvictionPolicy;
use victims::VictimSelector;

/// The state of preemption during one round.
pub struct Preemptor<'a> {
    settings: Preemption,
    free_after_exits: &'a mut FreeAfterExits,
    /// By owner, once the round has changed it: what ranks before this was protected at the start.
    protected_before: Vec<Option<Rank>>,
    /// What the round itself places is not evicted by it.
    first_new: AllocationId,
    budget: Budget,
    /// When a victim that had to be passed over could be taken.
    pub retry_at: Option<Time>,
    /// It may have been undone since.
    pub has_evicted: bool,
    /// A placement has raised the DRU of work that was already running.
    pub has_raised_drus: bool,
    /// Searches that failed, and that a weaker claimant need not repeat.
    failures: FxHashMap<SearchKey, Claimant>,
    /// Each victim's allocations as they were. May include evictions that were undone.
    pub evicted: Vec<Vec<Allocation>>,
}

/// The part of a [`Preemptor`] that must be rolled back when the state is.
#[derive(Clone, Copy)]
pub struct Budget {
    /// How many more allocations may be evicted.
    victims: Allowance,
    /// No victim in the pool that is being served has a higher DRU. `None` if there is no victim.
    max_victim_dru: Option<f64>,
}

#[derive(PartialEq, Eq, Hash)]
struct SearchKey {
    demand: Demand,
    may_use_reservation: bool,
}

impl<'a> Preemptor<'a> {
    /// `None` if preemption is off.
    pub fn new(state: &State, free_after_exits: &'a mut FreeAfterExits) -> Option<Self> {
        let settings = state.stored().config.preemption?;
        let victims = max_victims(settings);
        (!victims.is_zero()).then(|| Self {
            settings,
            free_after_exits,
            protected_before: vec![None; state.stored().owners.len()],
            first_new: state.next_allocation_id(),
            budget: Budget {
                victims,
                max_victim_dru: None,
            },
            retry_at: None,
            has_evicted: false,
            has_raised_drus: false,
            failures: FxHashMap::default(),
            evicted: Vec::new(),
        })
    }

    /// To be called before a pool's queue is served.
    pub fn begin_pool(&mut self, state: &State, policies: &OwnerPolicies, pool: PoolId) {
        let prices = Prices::of(state, pool);
        self.budget.max_victim_dru = state
            .owners_in(pool)
            .map(|owner| (&policies[owner], state.active_total(owner)))
            .filter(|(policy, active)| !policy.protects(active))
            .map(|(policy, active)| policy.dru(active, &prices))
            .reduce(f64::max);
        self.forget_failures();
    }

    pub fn budget(&self) -> Budget {
        self.budget
    }

    pub fn roll_back(&mut self, to: Budget) {
        self.budget = to;
    }

    /// To be called before the round starts or stops any of an owner's work.
    pub fn before_change(&mut self, state: &State, policies: &OwnerPolicies, owner: OwnerId) {
        self.protected_before[owner.index()]
            .get_or_insert_with(|| policies[owner].protected_before(state.active_work(owner)));
    }

    /// New work raises the DRU of what its owner ranks behind it, which may make new victims.
    pub fn after_placement(&mut self, state: &State, policies: &OwnerPolicies, id: AllocationId) {
        let allocation = state.allocation(id);
        let owner = allocation.owner;
        let rank = Rank::of_allocation(state.stored(), allocation);
        if state
            .active_work(owner)
            .last()
            .is_some_and(|last| last.rank > rank)
        {
            let prices = Prices::of(state, state.owner(owner).pool);
            let dru = policies[owner].dru(state.active_total(owner), &prices);
            self.budget.max_victim_dru =
                Some(self.budget.max_victim_dru.map_or(dru, |max| max.max(dru)));
            self.has_raised_drus = true;
            self.forget_failures();
        }
    }

    /// To be called when capacity may have come free.
    pub fn forget_failures(&mut self) {
        self.failures.clear();
    }

    /// A quick test. If it fails, it also does for all that the claimant's owner has further back.
    pub fn could_help(&self, state: &State, claimant: &Claimant) -> bool {
        let is_evictable =
            |dru| claimant.is_guaranteed || dru > (1.0 + self.settings.margin) * claimant.dru;
        self.budget.max_victim_dru.is_some_and(is_evictable) || claimant.outranks_own_work(state)
    }

    /// The node and the victims for one replica. With `only`, no other node will do.
    pub fn find_victims(
        &mut self,
        state: &State,
        placer: &mut Placer,
        context: Context,
        request: &Request,
        only: Option<NodeId>,
    ) -> Option<Candidate> {
        if self.budget.victims.is_zero() {
            return None;
        }
        let policy = EvictionPolicy {
            settings: self.settings,
            protected_before: &self.protected_before,
            first_new: self.first_new,
            context,
        };
        // Whether any claimant with the same demand would have the same nodes to choose from.
        let is_generic = only.is_none()
            && !context.claimant.is_gang
            && request.excluded.is_empty()
            && !request.group.is_some_and(|group| has_limits(state, group));
        let key = SearchKey {
            demand: request.demand.clone(),
            may_use_reservation: request.may_use_reservation,
        };
        if is_generic
            && self
                .failures
                .get(&key)
                .is_some_and(|failed| policy.is_no_stronger_than(state, failed))
        {
            return None;
        }

        let may_skip = placer.tuning().indexes;
        let topology = Topology::for_request(state, &mut placer.eligibility, request, When::Empty);
        let query = placer.query(state, request.demand).for_group(request.group);
        let mut selector =
            VictimSelector::new(&policy, query, topology, request, self.budget.victims);
        let candidate = match only {
            Some(node) => selector.select_on_node(node, None),
            None => candidates::best_candidate(self.free_after_exits, &mut selector, may_skip),
        };
        let Some(candidate) = candidate else {
            self.retry_at = Time::earliest(self.retry_at, selector.next_evictable_at);
            if is_generic && !selector.needed_too_many {
                self.failures.insert(key, *context.claimant);
            }
            return None;
        };
        for victim in &candidate.victims {
            self.budget.victims = self.budget.victims.minus(victim.allocations.len() as u32);
            self.evicted.push(
                victim
                    .allocations
                    .iter()
                    .map(|&id| state.allocation(id).clone())
                    .collect(),
            );
        }
        self.has_evicted = true;
        self.failures.clear();
        Some(candidate)
    }
}

fn max_victims(settings: Preemption) -> Allowance {
    settings
        .max_victims
        .map_or(Allowance::Unlimited, Allowance::AtMost)
}
