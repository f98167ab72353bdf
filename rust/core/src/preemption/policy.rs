//! Who may evict whom.
//!
//! Order all work by (outside its guarantee, DRU at prices of 1 and without past use, its owner's
//! rank). Only input changes that order, and these rules put every victim behind its claimant in it.
//! So with no new input, preemption comes to an end. A system job may claim out of that order, since
//! only a system job of a higher priority can evict it.

use crate::fair::{Claimant, Dru, OwnerPolicies, Prices, Protection};
use crate::model::{AllocationId, OwnerId, Preemption, ResourceSet, Time, Totals};
use crate::state::{Allocation, Ground, Rank, State};

/// One DRU must exceed another by this factor, so that two that differ only by rounding are equal.
const ROUNDING_MARGIN: f64 = 1.0 + 1e-12;

/// The order in which running work is evicted, greatest first: by DRU, then the later in rank.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct VictimKey {
    pub dru: Dru,
    pub rank: Rank,
}

/// For how long an allocation must be left alone. The longer compares as greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Exemption {
    Until(Time),
    /// This round placed it.
    ThisRound,
}

/// What a search for victims looks at and does not change.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub policies: &'a OwnerPolicies,
    pub prices: &'a Prices,
    pub claimant: &'a Claimant,
}

/// The rules, for one claimant.
#[derive(Clone, Copy)]
pub(super) struct EvictionPolicy<'a> {
    pub settings: Preemption,
    /// By owner, once the round has changed it: what was protected at the start.
    pub protections: &'a [Option<Protection>],
    /// Cleared where the pool cannot afford it.
    pub may_evict_for_dru: bool,
    pub first_new: AllocationId,
    pub context: Context<'a>,
}

impl EvictionPolicy<'_> {
    /// The ground on which running work with this cumulative request may be evicted, unless
    /// [`Self::is_protected`], and its DRU.
    ///
    /// If there is none, there is none for anything that its owner ranks earlier.
    #[inline(always)]
    pub fn ground_for(
        &self,
        owner: OwnerId,
        rank: Rank,
        cumulative: &Totals,
    ) -> Option<(Ground, f64)> {
        let Context {
            policies,
            prices,
            claimant,
        } = self.context;
        let policy = &policies[owner];
        let dru = policy.dru(cumulative, prices);
        let has_lower_priority = rank.priority > claimant.rank.priority;
        if owner == claimant.owner {
            return has_lower_priority.then_some((Ground::Priority, dru));
        }
        if policy.protects_all(cumulative) || self.was_protected(owner, rank, ResourceSet::ALL) {
            return None;
        }
        if claimant.is_system && has_lower_priority {
            return Some((Ground::Priority, dru));
        }
        if claimant.is_guaranteed {
            return Some((Ground::Guarantee, dru));
        }
        let uses_more = self.may_evict_for_dru
            && dru > ROUNDING_MARGIN * (1.0 + self.settings.margin) * claimant.dru
            && policy.flat_dru(cumulative) > ROUNDING_MARGIN * claimant.flat_dru;
        uses_more.then_some((Ground::Dru, dru))
    }

    /// Whether its owner's guarantee keeps running work from this claimant, judged on the resources
    /// that the work has `asked` for.
    pub fn is_protected(
        &self,
        owner: OwnerId,
        rank: Rank,
        cumulative: &Totals,
        asked: impl Fn() -> ResourceSet,
    ) -> bool {
        let claimant = self.context.claimant;
        let policy = &self.context.policies[owner];
        if policy.guarantee.is_none() {
            return false;
        }
        if owner != claimant.owner {
            return !policy.unprotected(cumulative).intersects(asked())
                || self.was_protected(owner, rank, asked());
        }
        // It ranks behind the claimant, so it is beyond the guarantee wherever the claimant is.
        let is_guaranteed = !claimant.unguaranteed.intersects(asked())
            && !policy.unguaranteed(cumulative).intersects(asked());
        is_guaranteed && !claimant.is_guaranteed && !claimant.is_system
    }

    #[inline]
    fn was_protected(&self, owner: OwnerId, rank: Rank, asked: ResourceSet) -> bool {
        let at_start = self.protections[owner.index()].as_ref();
        at_start.is_some_and(|protection| protection.covers(rank, asked))
    }

    /// Whether an allocation could be this claimant's victim at some DRU and at some time.
    pub fn is_evictable(&self, state: &State, allocation: &Allocation) -> bool {
        let pool_of = |owner| state.owner(owner).pool;
        let job = allocation.job().map(|job| &state.job(job).spec);
        let claimant = self.context.claimant;
        let outranks = || {
            claimant.is_system
                && Rank::of_allocation(state.stored(), allocation).priority > claimant.rank.priority
        };
        // A system job's replica can go nowhere else, so it would only claim its node back. And DRUs
        // cannot be compared between pools.
        let is_peer = pool_of(allocation.owner) == pool_of(claimant.owner)
            && job.is_none_or(|job| !job.kind.is_per_node());
        allocation.status.is_active()
            && allocation.id < self.first_new
            && job.is_none_or(|job| job.preemptible)
            && (is_peer || outranks())
    }

    pub fn exemption(&self, allocation: &Allocation, ground: Ground) -> Exemption {
        if allocation.id >= self.first_new {
            return Exemption::ThisRound;
        }
        let old_enough_at = allocation.started_at + self.settings.min_runtime;
        match allocation.details().exempt_until {
            Some(until) if ground == Ground::Dru => Exemption::Until(until.max(old_enough_at)),
            _ => Exemption::Until(old_enough_at),
        }
    }

    /// Whether everything that this claimant could evict, `failed` could have too.
    pub fn is_no_stronger_than(&self, state: &State, failed: &Claimant) -> bool {
        let claimant = self.context.claimant;
        let is_weaker = failed.is_guaranteed
            || (!claimant.is_guaranteed
                && claimant.dru >= failed.dru
                && claimant.flat_dru >= failed.flat_dru);
        let could_evict_its_owner = state.active_work(failed.owner).last().is_some_and(|last| {
            self.ground_for(failed.owner, last.rank, state.active_total(failed.owner))
                .is_some()
        });
        is_weaker && !could_evict_its_owner && !claimant.outranks_own_work(state)
    }
}
