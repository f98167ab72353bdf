//! Who may evict whom.
//!
//! Rank all work by (outside its guarantee, DRU at prices of 1, its owner's order). Only input
//! changes that rank, and these rules give every victim a lower one than its claimant. So with no
//! new input, preemption comes to an end.

use super::Setting;
use crate::fair::{Prices, Standing};
use crate::model::{AccountId, AllocationId, JobId, Preemption, Totals};
use crate::state::{Allocation, Ground, Rank, State};

/// Two DRUs that differ only by rounding are equal.
const CLEARLY: f64 = 1.0 + 1e-12;

/// The order in which running work is taken, greatest first: by DRU, then the later in rank.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Exposure(u64, Rank);

impl Exposure {
    pub fn new(dru: f64, rank: Rank) -> Self {
        Self(dru.to_bits(), rank)
    }

    pub fn dru(self) -> f64 {
        f64::from_bits(self.0)
    }
}

/// Waiting work, as it stands against running work.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub job: JobId,
    pub account: AccountId,
    pub rank: Rank,
    pub is_gang: bool,
    pub is_guaranteed: bool,
    pub dru: f64,
    /// With every price at 1.
    pub flat_dru: f64,
}

impl Claim {
    /// `sum` is its cumulative request.
    pub fn new(
        state: &State,
        job: JobId,
        rank: Rank,
        sum: &Totals,
        standing: &Standing,
        prices: &Prices,
    ) -> Self {
        Self {
            job,
            account: state.job(job).account,
            rank,
            is_gang: state.job(job).spec.gang,
            is_guaranteed: standing.guarantees(sum),
            dru: standing.dru(sum, prices),
            flat_dru: standing.dru(sum, &Prices::FLAT),
        }
    }

    pub(super) fn outranks_own_work(&self, state: &State) -> bool {
        let last = state.tallies().accounts[self.account.index()].ledger.last();
        last.is_some_and(|entry| entry.rank.priority > self.rank.priority)
    }
}

/// The rules, for one claim.
pub(super) struct Court<'a> {
    pub settings: Preemption,
    pub shelters: &'a [Option<Rank>],
    pub first_new: AllocationId,
    pub setting: Setting<'a>,
}

impl Court<'_> {
    /// The ground on which running work with this cumulative request may be evicted, and its DRU.
    ///
    /// If there is none, there is none for anything that its owner ranks earlier.
    #[inline(always)]
    pub fn judge(&self, account: AccountId, rank: Rank, sum: &Totals) -> Option<(Ground, f64)> {
        let Setting { standings, prices, claim } = self.setting;
        let standing = &standings[account];
        let dru = standing.dru(sum, prices);
        let ground = if account == claim.account {
            (rank.priority > claim.rank.priority).then_some(Ground::Priority)
        } else if Some(rank) < self.shelters[account.index()] || standing.protects(sum) {
            None
        } else if claim.is_guaranteed {
            Some(Ground::Guarantee)
        } else {
            // No price is above 1, so the second score is seldom needed.
            let flat_bar = CLEARLY * claim.flat_dru;
            let is_behind = dru > CLEARLY * (1.0 + self.settings.margin) * claim.dru
                && (dru > flat_bar || standing.dru(sum, &Prices::FLAT) > flat_bar);
            is_behind.then_some(Ground::Dru)
        };
        Some((ground?, dru))
    }

    /// Whether an allocation could be this claim's victim at some DRU and at some time.
    pub fn may_try(&self, state: &State, allocation: &Allocation) -> bool {
        let pool = |account| state.account(account).pool;
        let spec = allocation.copy().map(|copy| &state.job(copy.job).spec);
        // A system job's copy can go nowhere else, so evicting it would only start a fight.
        allocation.status.is_active()
            && allocation.id < self.first_new
            && pool(allocation.account) == pool(self.setting.claim.account)
            && spec.is_none_or(|spec| spec.preemptible && !spec.kind.is_per_node())
    }

    /// Until when an allocation must be left alone.
    pub fn exempt_until(&self, allocation: &Allocation, ground: Ground) -> f64 {
        if allocation.id >= self.first_new {
            return f64::INFINITY;
        }
        let shield = allocation.details().shielded_until.filter(|_| ground == Ground::Dru);
        (allocation.started_at + self.settings.min_runtime.0).max(shield.unwrap_or(0.0))
    }

    /// Whether everything that this claim could evict, `failed` could have too.
    pub fn is_no_stronger_than(&self, state: &State, failed: &Claim) -> bool {
        let claim = self.setting.claim;
        let is_weaker = failed.is_guaranteed
            || (!claim.is_guaranteed
                && claim.dru >= failed.dru
                && claim.flat_dru >= failed.flat_dru);
        let theirs = &state.tallies().accounts[failed.account.index()];
        let could_evict_them = theirs
            .ledger
            .last()
            .is_some_and(|last| self.judge(failed.account, last.rank, &theirs.active).is_some());
        is_weaker && !could_evict_them && !claim.outranks_own_work(state)
    }
}
