//! One user's weight, guarantee and limits in one pool, resolved against the pool's capacity.

use std::sync::Arc;

use smallvec::SmallVec;

use super::{Capped, Limit, Prices, resources_asked};
use crate::model::{
    ANY, AccountId, Ask, Catalog, Load, MAX_TOTAL, NO_LIMIT, Name, NameMap, OwnerId, PoolId,
    Quantity, Resource, ResourceSet, Rounding, Totals, UserSpec,
};
use crate::state::{Entry, Leaf, PrefixSumTree, Rank, State};

#[derive(Clone, Debug)]
pub struct OwnerPolicy {
    /// As it was set. It is relative to the weights of the user's siblings.
    pub weight: f64,
    /// What DRU is divided by: the weight as the accounts above and past use leave it.
    pub effective_weight: f64,
    /// The same without past use.
    pub flat_weight: f64,
    pub safe_threshold: f64,
    /// By resource, with those that it omits filled in, and with its part of its accounts' guarantees.
    pub guarantee: Option<Vec<f64>>,
    /// Its own, and then those of the accounts above it.
    pub limits: Vec<Arc<Limit>>,
    /// Only the resources that count.
    divisors: SmallVec<[(Resource, f64); 4]>,
    /// A share is a fixed divisor, which prices leave alone.
    follows_prices: bool,
}

/// For each resource, the rank before which an owner's running work is within what is protected.
#[derive(Clone)]
pub struct Protection(Option<SmallVec<[Rank; 5]>>);

impl Protection {
    /// Whether work at this rank, which asks for these resources, is protected.
    pub fn covers(&self, rank: Rank, asked: ResourceSet) -> bool {
        self.0.as_ref().is_some_and(|ends| {
            let mut ends = (0..).map(Resource).zip(ends);
            ends.all(|(resource, &end)| rank < end || !asked.contains(resource))
        })
    }

    #[inline]
    pub fn covers_entry(&self, state: &State, entry: &Entry) -> bool {
        let gang = || state.allocation(entry.rank.allocation).job();
        self.covers(entry.rank, ResourceSet::ALL)
            || (self.0.is_some()
                && self.covers(
                    entry.rank,
                    resources_asked(state, entry.in_gang.then(gang).flatten(), &entry.ask),
                ))
    }
}

/// The settings of a user or an account, over the defaults for that user, for that pool, and for
/// everyone. The defaults for everyone are meant for single users, so an account takes none.
pub fn settings_of(state: &State, user: &Name, pool: PoolId) -> UserSpec {
    let any = Name::from(ANY);
    if state.accounts().find(user, pool).is_some() {
        merged_settings(state, user, pool, &[user])
    } else {
        merged_settings(state, user, pool, &[user, &any])
    }
}

/// As [`settings_of`]. An account's own work is like that of a child with no settings of its own.
pub(super) fn settings_for_work(state: &State, user: &Name, pool: PoolId) -> UserSpec {
    if state.accounts().find(user, pool).is_some() {
        merged_settings(state, user, pool, &[&Name::from(ANY)])
    } else {
        settings_of(state, user, pool)
    }
}

fn merged_settings(state: &State, user: &Name, pool: PoolId, sources: &[&Name]) -> UserSpec {
    let (users, pool) = (&state.stored().users, &state.pool(pool).name);
    let own = UserSpec {
        name: user.clone(),
        pool: pool.clone(),
        ..UserSpec::default()
    };
    if users.is_empty() {
        return own;
    }
    let pools = [pool.clone(), ANY.into()];
    let keys = sources
        .iter()
        .flat_map(|&user| pools.clone().map(|pool| (user.clone(), pool)));
    keys.filter_map(|key| users.get(&key))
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
    /// With no regard to the tree. `account` is given if these are an account's settings.
    pub fn new(
        settings: &UserSpec,
        account: Option<AccountId>,
        catalog: &Catalog,
        capacity: &Totals,
    ) -> Self {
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
        let limit = Limit {
            user: settings.name.clone(),
            account,
            quota: given(&settings.quota).unwrap_or_default(),
            max_running: settings.max_running.filter(|&most| most != NO_LIMIT),
        };
        let has_limit = limit.caps().next().is_some();
        let weight = settings.weight.unwrap_or(1.0);
        Self {
            weight,
            effective_weight: weight,
            flat_weight: weight,
            safe_threshold: settings.safe_threshold.unwrap_or(1.0),
            guarantee,
            limits: Vec::from_iter(has_limit.then(|| Arc::new(limit))),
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
        self.dominant_share(sum, prices) / self.effective_weight
    }

    /// The DRU with every price at 1 and past use left out. Time does not change it.
    #[inline(always)]
    pub fn flat_dru(&self, sum: &Totals) -> f64 {
        self.dominant_share(sum, &Prices::FLAT) / self.flat_weight
    }

    #[inline(always)]
    fn dominant_share(&self, sum: &Totals, prices: &Prices) -> f64 {
        let shares = self
            .divisors
            .iter()
            .map(|&(r, divisor)| sum.get(r) as f64 / divisor * prices.get(r));
        shares.fold(0.0, |most, share| if share > most { share } else { most })
    }

    /// The DRU of each entry of a leaf, counting no further than that entry.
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
            *dru /= self.effective_weight;
        }
        drus
    }

    pub fn protection(&self, work: &PrefixSumTree) -> Protection {
        let end_for = |(resource, &guaranteed): (Resource, &f64)| {
            let is_within =
                |sum: &Totals| is_within(sum.get(resource), self.safe_threshold * guaranteed);
            match work.first_beyond(is_within) {
                Some(entry) if entry.in_gang => entry.rank.start_of_job(),
                Some(entry) => entry.rank,
                None => Rank::LAST,
            }
        };
        let guarantee = self.guarantee.as_ref();
        Protection(guarantee.map(|amounts| (0..).map(Resource).zip(amounts).map(end_for).collect()))
    }

    /// What the owner's protected work requests.
    pub fn protected_work(&self, state: &State, owner: OwnerId) -> Totals {
        let mut sum = Totals::default();
        if self.guarantee.is_some() {
            let work = state.active_work(owner);
            let protection = self.protection(work);
            for entry in work
                .iter()
                .filter(|entry| protection.covers_entry(state, entry))
            {
                sum.add_ask(&entry.ask, 1);
            }
        }
        sum
    }

    /// The resources in which waiting work with this cumulative request is beyond the guarantee.
    #[inline]
    pub fn unguaranteed(&self, sum: &Totals) -> ResourceSet {
        self.beyond(sum, self.safe_threshold.min(1.0))
    }

    /// The resources in which running work with this cumulative request is not protected.
    #[inline]
    pub fn unprotected(&self, sum: &Totals) -> ResourceSet {
        self.beyond(sum, self.safe_threshold)
    }

    /// Whether all running work up to this cumulative request is protected, whatever it asks for.
    #[inline]
    pub fn protects_all(&self, sum: &Totals) -> bool {
        self.guarantee.is_some() && self.unprotected(sum).is_empty()
    }

    #[inline]
    fn beyond(&self, sum: &Totals, times: f64) -> ResourceSet {
        let Some(guarantee) = &self.guarantee else {
            return ResourceSet::ALL;
        };
        (0..)
            .map(Resource)
            .zip(sum.as_slice().iter().zip(guarantee))
            .filter(|&(_, (&sum, guaranteed))| !is_within(sum, times * guaranteed))
            .map(|(resource, _)| resource)
            .collect()
    }

    /// The limits that `more` work would pass, from the owner's own upwards.
    pub fn exceeded_limits<'a>(
        &'a self,
        state: &State,
        owner: OwnerId,
        more: &Load,
    ) -> impl Iterator<Item = &'a Limit> {
        self.limits
            .iter()
            .map(|limit| &**limit)
            .filter(move |limit| {
                limit
                    .exceeded(limit.active(state, owner), |capped| capped.in_load(more))
                    .is_some()
            })
    }

    /// Whether `more` work stays within all limits.
    #[inline]
    pub fn allows(&self, state: &State, owner: OwnerId, more: impl Fn(Capped) -> i64) -> bool {
        self.limits
            .iter()
            .all(|limit| limit.exceeded(limit.active(state, owner), &more).is_none())
    }

    /// Whether one more allocation with this ask does.
    #[inline]
    pub fn is_within_quota(&self, state: &State, owner: OwnerId, ask: &Ask) -> bool {
        self.allows(state, owner, |capped| capped.in_ask(ask))
    }

    /// Whether some work would stay within all limits if nothing else ran.
    pub fn could_allow(&self, work: &Load) -> bool {
        self.limits.iter().all(|limit| {
            limit
                .exceeded(&Load::default(), |capped| capped.in_load(work))
                .is_none()
        })
    }
}

/// The slack is for a float's last bit: 0.7 of 1000 covers 700.
#[inline]
fn is_within(sum: i64, guaranteed: f64) -> bool {
    sum as f64 <= guaranteed * (1.0 + 1e-12)
}
