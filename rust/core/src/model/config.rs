//! A cluster's settings.

use serde::{Deserialize, Serialize};

use super::{
    At, DisruptionBudget, MAX_TOTAL, MEMORY_MAX, Name, NameMap, Path, Quantity, Result, Rounding,
    Seconds, Step, check_name, default_name, require,
};

/// The user or pool name under which defaults are kept.
pub const ANY: &str = "*";
/// Clears a `max_running`, as it clears a limit in Slurm.
pub const NO_LIMIT: i64 = -1;
/// How many accounts may lie above a user.
pub const MAX_ACCOUNT_DEPTH: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a Config")]
pub struct Config {
    pub strategy: Strategy,
    pub fair_share: FairShare,
    pub preemption: Option<Preemption>,
    /// Only on the way in and out: a cluster keeps its users apart from its other settings.
    pub users: Vec<UserSpec>,
    pub admission: NameMap<AdmissionPolicy>,
    pub pool_admission: NameMap<NameMap<AdmissionPolicy>>,
    pub stale_after: Seconds,
    pub retention: Retention,
    pub assume_healthy_after: Option<Seconds>,
    /// As `users`, these are kept apart.
    pub disruption_budgets: Vec<DisruptionBudget>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    Binpack,
    Spread,
    Tight,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a FairShare")]
pub struct FairShare {
    pub half_life: Seconds,
    pub min_price: f64,
    pub hold_after: Option<Seconds>,
    pub overtake: bool,
    pub hold_out_of_turn_after: Seconds,
    pub usage_half_life: Option<Seconds>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a Preemption")]
pub struct Preemption {
    pub margin: f64,
    pub min_runtime: Seconds,
    pub max_victims: Option<u32>,
    pub max_lost_work: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a Retention")]
pub struct Retention {
    pub job: Seconds,
    pub evaluation: Seconds,
    pub batch_evaluation: Seconds,
    pub deployment: Seconds,
    pub node: Seconds,
    pub allocation: Seconds,
    pub interval: Option<Seconds>,
    pub event: Seconds,
    pub max_events: u32,
    pub key: Seconds,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a User")]
pub struct UserSpec {
    pub name: Name,
    #[serde(default = "default_name")]
    pub pool: Name,
    pub weight: Option<f64>,
    pub guarantee: Option<NameMap<Quantity>>,
    pub quota: Option<NameMap<Quantity>>,
    pub safe_threshold: Option<f64>,
    pub share: Option<NameMap<Quantity>>,
    /// Empty for none.
    pub parent: Option<Name>,
    /// [`NO_LIMIT`] for none.
    pub max_running: Option<i64>,
}

/// What running work is charged for one resource.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "policy", rename_all = "lowercase", deny_unknown_fields)]
#[serde(expecting = "Reserved, Unchecked, Volatile or Reclaim")]
pub enum AdmissionPolicy {
    #[default]
    Reserved,
    Unchecked(Unchecked),
    Volatile(Volatile),
    Reclaim(Reclaim),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Unchecked {
    pub max_overcommit: Option<f64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Volatile {
    pub factor: f64,
    pub max_overcommit: Option<f64>,
    pub memory_per_disk: Option<f64>,
    pub min_factor: f64,
    pub max_factor: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reclaim {
    pub factor: f64,
    pub window: Seconds,
    pub percentile: f64,
    pub max_overcommit: Option<f64>,
}

const HOUR: f64 = 3600.0;

impl Default for Config {
    fn default() -> Self {
        Self {
            strategy: Strategy::Binpack,
            fair_share: FairShare::default(),
            preemption: None,
            users: Vec::new(),
            disruption_budgets: Vec::new(),
            admission: NameMap::default(),
            pool_admission: NameMap::default(),
            stale_after: Seconds(HOUR),
            retention: Retention::default(),
            assume_healthy_after: Some(Seconds(300.0)),
        }
    }
}

impl Default for FairShare {
    fn default() -> Self {
        let hold_after = Some(Seconds(HOUR / 2.0));
        Self {
            half_life: Seconds(6.0 * HOUR),
            min_price: 0.25,
            hold_after,
            overtake: true,
            hold_out_of_turn_after: Seconds(12.0 * HOUR),
            usage_half_life: None,
        }
    }
}

impl Default for Preemption {
    fn default() -> Self {
        Self {
            margin: 0.05,
            min_runtime: Seconds(0.0),
            max_victims: None,
            max_lost_work: Some(0.03),
        }
    }
}

impl Default for Retention {
    fn default() -> Self {
        Self {
            job: Seconds(4.0 * HOUR),
            evaluation: Seconds(HOUR),
            batch_evaluation: Seconds(24.0 * HOUR),
            deployment: Seconds(HOUR),
            node: Seconds(24.0 * HOUR),
            allocation: Seconds(HOUR),
            interval: Some(Seconds(300.0)),
            event: Seconds(72.0 * HOUR),
            max_events: 100_000,
            key: Seconds(24.0 * HOUR),
        }
    }
}

impl Default for Volatile {
    fn default() -> Self {
        Self {
            factor: 0.8,
            max_overcommit: None,
            memory_per_disk: None,
            min_factor: 0.5,
            max_factor: 1.0,
        }
    }
}

impl Default for Reclaim {
    fn default() -> Self {
        Self {
            factor: 0.8,
            window: Seconds(168.0 * HOUR),
            percentile: 99.0,
            max_overcommit: None,
        }
    }
}

fn check_range(value: f64, low: f64, high: f64, field: impl Path) -> Result<()> {
    require!(
        (low..=high).contains(&value),
        field,
        "must be from {low} to {high}, not {value}"
    );
    Ok(())
}

impl Config {
    pub fn check(&self) -> Result<()> {
        let FairShare {
            half_life,
            min_price,
            usage_half_life,
            ..
        } = self.fair_share;
        require!(
            half_life.0 > 0.0,
            ("fair_share", "half_life"),
            "must be more than zero"
        );
        check_range(min_price, 1e-6, 1.0, ("fair_share", "min_price"))?;
        require!(
            usage_half_life.is_none_or(|length| length.0 >= 1.0),
            ("fair_share", "usage_half_life"),
            "must be at least a second; leave it out to ignore past use"
        );
        if let Some(preemption) = self.preemption {
            check_range(preemption.margin, 0.0, 1e6, ("preemption", "margin"))?;
            check_range(
                preemption.max_lost_work.unwrap_or(1.0),
                1e-6,
                1.0,
                ("preemption", "max_lost_work"),
            )?;
        }
        let max_events = self.retention.max_events.into();
        check_range(max_events, 0.0, 1e8, ("retention", "max_events"))?;
        for setting in self.policies() {
            setting.policy.check().at(setting)?;
        }
        Ok(())
    }

    /// Every admission policy, for all pools and for each.
    pub(crate) fn policies(&self) -> impl Iterator<Item = AdmissionSetting<'_>> {
        let by_pool = self
            .pool_admission
            .iter()
            .map(|(pool, policies)| (Some(pool), policies));
        std::iter::once((None, &self.admission))
            .chain(by_pool)
            .flat_map(|(pool, policies)| {
                policies
                    .iter()
                    .map(move |(resource, policy)| AdmissionSetting {
                        pool,
                        resource,
                        policy,
                    })
            })
    }

    pub(crate) fn has_policy_for(&self, resource: &str) -> bool {
        self.policies()
            .any(|setting| **setting.resource == *resource)
    }
}

/// One entry of `admission` or, with a `pool`, of `pool_admission`.
#[derive(Clone, Copy)]
pub(crate) struct AdmissionSetting<'a> {
    pool: Option<&'a Name>,
    pub resource: &'a Name,
    policy: &'a AdmissionPolicy,
}

impl Path for AdmissionSetting<'_> {
    fn prepend_to(self, steps: &mut Vec<Step>) {
        match self.pool {
            Some(pool) => ("pool_admission", pool, self.resource).prepend_to(steps),
            None => ("admission", self.resource).prepend_to(steps),
        }
    }
}

impl AdmissionPolicy {
    pub fn max_overcommit(&self) -> Option<f64> {
        match self {
            Self::Reserved => None,
            Self::Unchecked(policy) => policy.max_overcommit,
            Self::Volatile(policy) => policy.max_overcommit,
            Self::Reclaim(policy) => policy.max_overcommit,
        }
    }

    fn check(&self) -> Result<()> {
        check_range(
            self.max_overcommit().unwrap_or(1.0),
            1.0,
            1e6,
            "max_overcommit",
        )?;
        match self {
            Self::Reserved | Self::Unchecked(_) => Ok(()),
            Self::Volatile(policy) => {
                check_range(policy.factor, 0.0, 1.0, "factor")?;
                check_range(
                    policy.memory_per_disk.unwrap_or(1.0),
                    1e-9,
                    1e9,
                    "memory_per_disk",
                )?;
                check_range(policy.min_factor, 0.0, 1.0, "min_factor")?;
                check_range(policy.max_factor, policy.min_factor, 1.0, "max_factor")
            }
            Self::Reclaim(policy) => {
                check_range(policy.factor, 0.0, 1.0, "factor")?;
                require!(
                    policy.window.0 >= 1.0,
                    "window",
                    "must be at least a second"
                );
                check_range(policy.percentile, 1.0, 100.0, "percentile")
            }
        }
    }
}

impl UserSpec {
    pub fn normalise(&mut self) -> Result<()> {
        check_name(&self.name, "name")?;
        check_name(&self.pool, "pool")?;
        if let Some(parent) = self.parent() {
            check_name(parent, "parent")?;
            require!(
                &*self.name != ANY,
                "parent",
                "cannot be set for \"*\"; give each user a parent"
            );
            require!(&**parent != ANY, "parent", "must name one user, not \"*\"");
        }
        let max_running = self.max_running.unwrap_or(0);
        require!(
            max_running >= NO_LIMIT,
            "max_running",
            "must be 0 or more, or {NO_LIMIT} for no limit, not {max_running}"
        );
        check_range(self.weight.unwrap_or(1.0), 1e-9, 1e9, "weight")?;
        check_range(
            self.safe_threshold.unwrap_or(1.0),
            0.0,
            1e9,
            "safe_threshold",
        )?;
        let maps = [
            ("guarantee", &mut self.guarantee),
            ("quota", &mut self.quota),
            ("share", &mut self.share),
        ];
        for (field, amounts) in maps {
            for (name, amount) in amounts.iter_mut().flat_map(NameMap::iter_mut) {
                let path = (field, name);
                require!(
                    &**name != MEMORY_MAX,
                    path,
                    "is a limit on an allocation, not a resource"
                );
                let thousandths = amount
                    .thousandths(name, Rounding::Down, MAX_TOTAL)
                    .at(path)?;
                require!(
                    thousandths > 0 || field != "share",
                    path,
                    "must be more than zero"
                );
                *amount = Quantity::from_thousandths(thousandths);
            }
        }
        Ok(())
    }

    pub fn parent(&self) -> Option<&Name> {
        self.parent.as_ref().filter(|parent| !parent.is_empty())
    }

    /// These settings, with `fallback`'s where there are none.
    pub fn or(self, fallback: &Self) -> Self {
        Self {
            weight: self.weight.or(fallback.weight),
            guarantee: self.guarantee.or_else(|| fallback.guarantee.clone()),
            quota: self.quota.or_else(|| fallback.quota.clone()),
            safe_threshold: self.safe_threshold.or(fallback.safe_threshold),
            share: self.share.or_else(|| fallback.share.clone()),
            parent: self.parent.or_else(|| fallback.parent.clone()),
            max_running: self.max_running.or(fallback.max_running),
            ..self
        }
    }
}
