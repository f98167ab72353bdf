//! One user's weight, guarantee and quota in one pool, resolved against the pool's capacity.

use std::ops::Index;

use smallvec::SmallVec;

use super::Prices;
use crate::model::{
    ANY, Allowance, Ask, Catalog, MAX_TOTAL, Name, NameMap, OwnerId, Quantity, Resource, Rounding,
    Totals, UserSpec,
};
use crate::state::{Leaf, PrefixSumTree, Rank, State, Stored};

#[derive(Clone, Debug)]
pub struct OwnerPolicy {
    pub weight: f64,
    pub safe_threshold: f64,
    /// By resource, with those that it omits filled in.
    pub guarantee: Option<Vec<f64>>,
    pub quota: Vec<(Resource, i64)>,
    /// Only the resources that count.
    divisors: SmallVec<[(Resource, f64); 4]>,
    /// A share is a fixed divisor, which prices leave alone.
    follows_prices: bool,
}

/// A user's own settings, over the defaults for that user, for that pool, and for everyone.
pub fn settings_of(stored: &Stored, user: &Name, pool: &Name) -> UserSpec {
    let own = UserSpec {
        name: user.clone(),
        pool: pool.clone(),
        ..UserSpec::default()
    };
    if stored.users.is_empty() {
        return own;
    }
    let any = &Name::from(ANY);
    let keys = [(user, pool), (user, any), (any, pool), (any, any)];
    keys.iter()
        .filter_map(|&(user, pool)| stored.users.get(&(user.clone(), pool.clone())))
        .fold(own, UserSpec::or)
}

fn amounts(catalog: &Catalog, named: &NameMap<Quantity>) -> Vec<(Resource, i64)> {
    let known = named.iter().filter_map(|(name, amount)| {
        let resource = catalog.find(name)?;
        let thousandths = amount.thousandths(name, Rounding::Down, MAX_TOTAL).ok()?;
        Some((resource, thousandths / (1000 / catalog.unit(resource))))
    });
    known.collect()
}

impl OwnerPolicy {
    pub fn new(settings: &UserSpec, catalog: &Catalog, capacity: &Totals) -> Self {
        let given = |named: &Option<NameMap<Quantity>>| {
            named
                .as_ref()
                .filter(|named| !named.is_empty())
                .map(|named| amounts(catalog, named))
        };
        let guarantee = given(&settings.guarantee).map(|named| {
            let present = named
                .iter()
                .filter(|&&(resource, _)| capacity.get(resource) > 0);
            let fraction = present
                .map(|&(r, amount)| amount as f64 / capacity.get(r) as f64)
                .fold(0.0, f64::max);
            let mut all: Vec<_> = catalog
                .resources()
                .map(|r| fraction * capacity.get(r) as f64)
                .collect();
            for &(resource, amount) in &named {
                all[resource.index()] = amount as f64;
            }
            all
        });
        let share = given(&settings.share);
        let follows_prices = share.is_none();
        let divisors = share.unwrap_or_else(|| capacity.iter().collect());
        Self {
            weight: settings.weight.unwrap_or(1.0),
            safe_threshold: settings.safe_threshold.unwrap_or(1.0),
            guarantee,
            quota: given(&settings.quota).unwrap_or_default(),
            divisors: divisors
                .into_iter()
                .map(|(r, amount)| (r, amount.max(1) as f64))
                .collect(),
            follows_prices,
        }
    }

    /// The dominant resource usage of a cumulative request, as in Dominant Resource Fairness
    /// (Ghodsi et al., 2011) and the Cook scheduler.
    #[inline(always)]
    pub fn dru(&self, sum: &Totals, prices: &Prices) -> f64 {
        let prices = if self.follows_prices {
            prices
        } else {
            &Prices::FLAT
        };
        let shares = self
            .divisors
            .iter()
            .map(|&(r, divisor)| sum.get(r) as f64 / divisor * prices.get(r));
        shares.fold(0.0, |most, share| if share > most { share } else { most }) / self.weight
    }

    /// The same for each entry of a leaf, counting no further than that entry.
    pub fn drus(&self, leaf: &Leaf, prices: &Prices) -> [f64; Leaf::CAPACITY] {
        let prices = if self.follows_prices {
            prices
        } else {
            &Prices::FLAT
        };
        let mut sums = [0.0; Leaf::CAPACITY];
        let mut drus = [0.0; Leaf::CAPACITY];
        for &(resource, divisor) in &self.divisors {
            let price = prices.get(resource);
            let mut sum = leaf.before.get(resource);
            for (so_far, entry) in sums.iter_mut().zip(leaf.entries) {
                sum += i64::from(entry.ask.get(resource));
                *so_far = sum as f64;
            }
            // In a loop of its own, to be done in vectors.
            for (most, sum) in drus.iter_mut().zip(&sums[..leaf.entries.len()]) {
                let share = sum / divisor * price;
                *most = if share > *most { share } else { *most };
            }
        }
        for dru in &mut drus[..leaf.entries.len()] {
            *dru /= self.weight;
        }
        drus
    }

    /// The rank before which the user's running work is protected.
    pub fn protected_before(&self, work: &PrefixSumTree) -> Rank {
        if self.guarantee.is_none() {
            return Rank::FIRST;
        }
        match work.first_beyond(|sum| self.protects(sum)) {
            Some(entry) if entry.in_gang => entry.rank.start_of_job(),
            Some(entry) => entry.rank,
            None => Rank::LAST,
        }
    }

    /// Whether waiting work with this cumulative request is within the guarantee.
    pub fn guarantees(&self, sum: &Totals) -> bool {
        self.covers(sum, self.safe_threshold.min(1.0))
    }

    /// Whether running work with this cumulative request is safe from other users.
    #[inline]
    pub fn protects(&self, sum: &Totals) -> bool {
        self.covers(sum, self.safe_threshold)
    }

    #[inline]
    fn covers(&self, sum: &Totals, times: f64) -> bool {
        // The slack is for a float's last bit: 0.7 of 1000 covers 700.
        let within =
            |(&sum, guaranteed): (&i64, &f64)| sum as f64 <= times * guaranteed * (1.0 + 1e-12);
        self.guarantee
            .as_ref()
            .is_some_and(|guarantee| sum.as_slice().iter().zip(guarantee).all(within))
    }

    /// The first resource in which adding `more` to `active` would pass the quota, and that quota.
    pub fn exceeded_quota(
        &self,
        active: &Totals,
        more: impl Fn(Resource) -> i64,
    ) -> Option<(Resource, i64)> {
        let mut quotas = self.quota.iter().copied();
        quotas.find(|&(resource, quota)| {
            quota_allows(quota - active.get(resource), more(resource)).is_zero()
        })
    }

    /// Whether one more allocation with this ask stays within the quota.
    pub fn is_within_quota(&self, active: &Totals, ask: &Ask) -> bool {
        self.exceeded_quota(active, |resource| ask.get(resource).into())
            .is_none()
    }

    /// How many more such allocations the quota allows, and in which resource it would be reached.
    pub fn quota_headroom(&self, active: &Totals, ask: &Ask) -> Option<(Allowance, Resource)> {
        let each = self.quota.iter().map(|&(resource, quota)| {
            (
                quota_allows(quota - active.get(resource), ask.get(resource).into()),
                resource,
            )
        });
        each.min()
    }
}

/// How many times `asked` goes into what is `left` of a quota.
fn quota_allows(left: i64, asked: i64) -> Allowance {
    if asked > 0 {
        Allowance::of(left / asked)
    } else {
        Allowance::Unlimited
    }
}

/// Every owner's policy.
#[derive(Default)]
pub struct OwnerPolicies {
    by_owner: Vec<OwnerPolicy>,
    settings_epoch: u64,
}

impl OwnerPolicies {
    pub fn refresh(&mut self, state: &State) -> &Self {
        let stored = state.stored();
        if self.settings_epoch != state.aggregates().settings_epoch {
            self.settings_epoch = state.aggregates().settings_epoch;
            self.by_owner.clear();
        }
        for owner in &stored.owners[self.by_owner.len()..] {
            let settings = settings_of(stored, &owner.user, &state.pool(owner.pool).name);
            self.by_owner.push(OwnerPolicy::new(
                &settings,
                &stored.catalog,
                &state.capacity(owner.pool),
            ));
        }
        self
    }
}

impl Index<OwnerId> for OwnerPolicies {
    type Output = OwnerPolicy;

    fn index(&self, owner: OwnerId) -> &OwnerPolicy {
        &self.by_owner[owner.index()]
    }
}
