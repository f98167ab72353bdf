//! A job as its owner describes it.

use std::fmt;
use std::sync::{Arc, LazyLock};

use rmpv::Value;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use thin_vec::ThinVec;

use super::preferences::check_soft_rules;
use super::{
    AffinitySpec, At, Labels, MAX_AMOUNT, Name, NameMap, OnDrain, PeersSpec, Quantity, Result,
    Rounding, ScaleDown, Seconds, SpreadSpec, Text, Toleration, check_labels, check_name,
    default_name, require, shared_name, unique_name, yes,
};

pub const MAX_COUNT: i64 = 10_000_000;
pub const MAX_GROUPS: usize = 10_000;
/// Constraints, affinities, spreads or ports, each, on one job or group.
pub const MAX_RULES: usize = 1000;
const MAX_TOPOLOGY_LEVELS: usize = 16;

/// The limit on the length of a field with this name, in whichever model has one.
pub fn most_items(field: &str) -> Option<usize> {
    match field {
        "groups" => Some(MAX_GROUPS),
        "topology" => Some(MAX_TOPOLOGY_LEVELS),
        "constraints" | "any_of" | "all_of" | "spreads" | "ports" | "tolerations" | "labels"
        | "apart_from" | "near" | "taints" => Some(MAX_RULES),
        _ => None,
    }
}
pub const DEFAULT_PRIORITY: i32 = 50;

static ANY_DATACENTER: LazyLock<Arc<[Name]>> = LazyLock::new(|| ["*".into()].into());

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum JobType {
    Service,
    Batch,
    System,
    Sysbatch,
}

impl JobType {
    /// Whether it runs one replica on every node, rather than a count.
    pub fn is_per_node(self) -> bool {
        matches!(self, Self::System | Self::Sysbatch)
    }

    /// Whether a replica that completes is done for good.
    pub fn finishes(self) -> bool {
        matches!(self, Self::Batch | Self::Sysbatch)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a Job")]
pub struct JobSpec {
    #[serde(deserialize_with = "unique_name")]
    pub id: Name,
    /// Equal ones may share their memory.
    pub groups: Arc<[GroupSpec]>,
    #[serde(rename = "type")]
    pub kind: JobType,
    #[serde(deserialize_with = "shared_name")]
    pub user: Name,
    pub priority: i32,
    pub gang: bool,
    pub constraints: ThinVec<ConstraintSpec>,
    pub spreads: ThinVec<SpreadSpec>,
    pub affinities: ThinVec<AffinitySpec>,
    pub datacenters: Arc<[Name]>,
    #[serde(deserialize_with = "shared_name")]
    pub pool: Name,
    pub preemptible: bool,
    pub expected_runtime: Option<Seconds>,
    pub template: bool,
    /// Boxed, as few jobs have one and every byte of a job counts.
    pub max_runtime: Option<Box<Seconds>>,
    pub topology: ThinVec<Name>,
    pub may_preempt: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a Group")]
pub struct GroupSpec {
    #[serde(deserialize_with = "shared_name")]
    pub name: Name,
    #[serde(default = "one")]
    pub count: i64,
    #[serde(default)]
    pub resources: NameMap<Quantity>,
    #[serde(default)]
    pub constraints: ThinVec<ConstraintSpec>,
    #[serde(default)]
    pub spreads: ThinVec<SpreadSpec>,
    #[serde(default)]
    pub affinities: ThinVec<AffinitySpec>,
    #[serde(default)]
    pub ports: ThinVec<PortSpec>,
    #[serde(default)]
    pub prefer: ThinVec<Name>,
    #[serde(default)]
    pub max_parallel: u32,
    #[serde(default)]
    pub payload: Option<Payload>,
    #[serde(default)]
    pub reschedule: Option<Box<Reschedule>>,
    #[serde(default)]
    pub dedicated_cpu: bool,
    #[serde(default)]
    pub avoid_swap: bool,
    #[serde(default)]
    pub max_surge: u32,
    #[serde(default)]
    pub min_available: Option<u32>,
    #[serde(default)]
    pub stop_first: bool,
    #[serde(default)]
    pub scale_down: ScaleDown,
    #[serde(default)]
    pub canaries: u32,
    #[serde(default)]
    pub health_deadline: Option<Seconds>,
    #[serde(default)]
    pub auto_revert: bool,
    #[serde(default)]
    pub auto_promote: bool,
    #[serde(default)]
    pub drain_parallel: Option<u32>,
    #[serde(default)]
    pub min_count: Option<u32>,
    #[serde(default)]
    pub tolerations: ThinVec<Toleration>,
    #[serde(default)]
    pub labels: Labels,
    #[serde(default)]
    pub apart_from: ThinVec<PeersSpec>,
    #[serde(default)]
    pub near: ThinVec<PeersSpec>,
    #[serde(default)]
    pub on_drain: Option<OnDrain>,
    #[serde(default = "yes")]
    pub replace: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a Constraint")]
pub struct ConstraintSpec {
    pub attribute: Name,
    pub operator: Name,
    pub value: Text,
    pub device: Name,
    /// With either of these, the fields above are unused.
    pub any_of: ThinVec<Self>,
    pub all_of: ThinVec<Self>,
    pub narrows_spreads: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a Port")]
pub struct PortSpec {
    pub label: Name,
    #[serde(default, rename = "static")]
    pub number: Option<u16>,
    #[serde(default = "default_name")]
    pub network: Name,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a Reschedule")]
pub struct Reschedule {
    pub attempts: Option<u16>,
    pub interval: Seconds,
    pub delay: Seconds,
    pub backoff: Backoff,
    pub max_delay: Seconds,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Backoff {
    Constant,
    Exponential,
    Fibonacci,
}

/// The caller's own data. Two are equal whatever the order of their maps' keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Payload(pub Arc<Value>);

impl PartialEq for Payload {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || canonical(&self.0) == canonical(&other.0)
    }
}

/// The key under which a payload may list those that described the same work before.
const FORMERLY: &str = "fairpack.formerly";

impl Payload {
    /// Whether it names `earlier` as a former description of the same work.
    pub fn restates(&self, earlier: &Self) -> bool {
        self.0[FORMERLY].as_array().is_some_and(|former| {
            let earlier = canonical(&earlier.0);
            former.iter().any(|it| canonical(it) == earlier)
        })
    }

    /// Whether both describe the same work.
    pub fn is_like(&self, other: &Self) -> bool {
        self == other
            || self.restates(other)
            || other.restates(self)
            || (self.without_former()).is_some_and(|own| Some(own) == other.without_former())
    }

    /// `None` if it names no former payload.
    fn without_former(&self) -> Option<Self> {
        let pairs = self.0.as_map().filter(|_| self.0[FORMERLY].is_array())?;
        let rest = pairs
            .iter()
            .filter(|(key, _)| key.as_str() != Some(FORMERLY));
        Some(Self(Arc::new(Value::Map(rest.cloned().collect()))))
    }
}

/// Whether `later` names `earlier` as a former payload.
pub fn restates(later: Option<&Payload>, earlier: Option<&Payload>) -> bool {
    later
        .zip(earlier)
        .is_some_and(|(later, earlier)| later.restates(earlier))
}

fn canonical(value: &Value) -> String {
    match value {
        Value::Array(items) => {
            format!(
                "[{}]",
                items.iter().map(canonical).collect::<Vec<_>>().join(",")
            )
        }
        Value::Map(pairs) => {
            let mut pairs: Vec<_> = pairs
                .iter()
                .map(|(k, v)| canonical(k) + &canonical(v))
                .collect();
            pairs.sort_unstable();
            format!("{{{}}}", pairs.join(","))
        }
        scalar => format!("{scalar:?}"),
    }
}

fn one() -> i64 {
    1
}

pub(super) fn equals() -> Name {
    "=".into()
}

impl Default for JobSpec {
    fn default() -> Self {
        Self {
            id: Name::default(),
            groups: Arc::default(),
            kind: JobType::Service,
            user: default_name(),
            priority: DEFAULT_PRIORITY,
            gang: false,
            constraints: ThinVec::new(),
            spreads: ThinVec::new(),
            affinities: ThinVec::new(),
            datacenters: ANY_DATACENTER.clone(),
            pool: default_name(),
            preemptible: true,
            expected_runtime: None,
            template: false,
            max_runtime: None,
            topology: ThinVec::new(),
            may_preempt: true,
        }
    }
}

impl PortSpec {
    /// Its network and number, unless it is dynamic.
    pub fn as_static(&self) -> Option<(Name, u16)> {
        Some((self.network.clone(), self.number?))
    }
}

impl ConstraintSpec {
    /// The constraints that it joins, if it does.
    pub fn parts(&self) -> impl Iterator<Item = &Self> {
        self.any_of.iter().chain(&self.all_of)
    }

    pub fn is_compound(&self) -> bool {
        self.parts().next().is_some()
    }

    /// Itself, and all that it joins at any depth.
    pub fn size(&self) -> usize {
        1 + self.parts().map(Self::size).sum::<usize>()
    }
}

impl fmt::Display for ConstraintSpec {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if !self.is_compound() {
            let spelling = format!("{} {} {}", self.attribute, self.operator, &*self.value);
            return out.write_str(spelling.trim());
        }
        let word = if self.any_of.is_empty() {
            " and "
        } else {
            " or "
        };
        for (position, part) in self.parts().enumerate() {
            let (open, close) = if part.is_compound() {
                ("(", ")")
            } else {
                ("", "")
            };
            write!(
                out,
                "{}{open}{part}{close}",
                if position == 0 { "" } else { word }
            )?;
        }
        Ok(())
    }
}

impl Default for ConstraintSpec {
    fn default() -> Self {
        Self {
            attribute: Name::default(),
            operator: equals(),
            value: Text::default(),
            device: Name::default(),
            any_of: ThinVec::new(),
            all_of: ThinVec::new(),
            narrows_spreads: true,
        }
    }
}

impl Default for Reschedule {
    fn default() -> Self {
        Self {
            attempts: None,
            interval: Seconds(86_400.0),
            delay: Seconds(30.0),
            backoff: Backoff::Exponential,
            max_delay: Seconds(3600.0),
        }
    }
}

impl Reschedule {
    pub fn default_for(kind: JobType) -> Self {
        let once = Self {
            attempts: Some(1),
            delay: Seconds(5.0),
            backoff: Backoff::Constant,
            ..Self::default()
        };
        if kind.finishes() {
            once
        } else {
            Self::default()
        }
    }

    /// The wait after a failure that follows so many others in a row.
    pub fn delay_after(&self, earlier_failures: u32) -> Seconds {
        let steps = 0..earlier_failures.min(64);
        let factor = match self.backoff {
            Backoff::Constant => return self.delay,
            Backoff::Exponential => steps.fold(1.0, |factor, _| factor * 2.0),
            Backoff::Fibonacci => steps.fold((1.0, 1.0), |(a, b), _| (b, a + b)).0,
        };
        Seconds((self.delay.0 * factor).min(self.max_delay.0.max(self.delay.0)))
    }
}

impl JobSpec {
    pub fn max_runtime(&self) -> Option<Seconds> {
        self.max_runtime.as_deref().copied()
    }

    /// How long a replica is expected to run. A service never ends by itself, whatever it says.
    pub fn time_to_finish(&self) -> Option<Seconds> {
        match (self.expected_runtime, self.max_runtime()) {
            (Some(expected), Some(most)) if most < expected => Some(most),
            (expected, most) => expected.or(most).filter(|_| self.kind.finishes()),
        }
    }

    fn check_max_runtime(&self) -> Result<()> {
        if let Some(length) = self.max_runtime() {
            require!(
                self.kind.finishes(),
                "max_runtime",
                "needs a batch or sysbatch job, as others run until they are stopped"
            );
            require!(
                length.0 > 0.0,
                "max_runtime",
                "must be more than zero; leave it out for no limit"
            );
        }
        Ok(())
    }

    fn check_topology(&self) -> Result<()> {
        require!(
            self.gang || self.topology.is_empty(),
            "topology",
            "keeps a gang together, so it needs gang=True"
        );
        require!(
            self.topology.len() <= MAX_TOPOLOGY_LEVELS,
            "topology",
            "must have at most {MAX_TOPOLOGY_LEVELS} levels"
        );
        for (row, level) in self.topology.iter().enumerate() {
            require!(
                !self.topology[..row].contains(level),
                ("topology", row),
                "{level:?} is given twice"
            );
        }
        Ok(())
    }

    /// Whether it is a gang that can run with fewer than all its replicas.
    pub fn is_elastic(&self) -> bool {
        self.gang
            && self.groups.iter().any(|group| {
                group
                    .min_count
                    .is_some_and(|least| i64::from(least) < group.count)
            })
    }

    /// The part of [`Self::normalise`] that every stored job passes too, whatever its counts.
    pub(crate) fn check_options(&self) -> Result<()> {
        check_soft_rules(&self.spreads, &self.affinities)?;
        self.groups.iter().try_for_each(|group| {
            check_soft_rules(&group.spreads, &group.affinities)?;
            group.check_update_options(self.kind, self.gang)
        })
    }

    /// Checks all but the operators, and writes every amount as a plain number.
    pub fn normalise(&mut self) -> Result<()> {
        check_name(&self.id, "id")?;
        check_name(&self.user, "user")?;
        check_name(&self.pool, "pool")?;
        require!(
            !(self.gang && self.kind.is_per_node()),
            "gang",
            "a system job cannot be a gang"
        );
        check_datacenters(&self.datacenters)?;
        self.check_max_runtime()?;
        self.check_topology()?;
        check_soft_rules(&self.spreads, &self.affinities)?;
        require!(
            (1..=MAX_GROUPS).contains(&self.groups.len()),
            "groups",
            "a job needs from 1 to {MAX_GROUPS} groups"
        );
        let mut names = FxHashSet::default();
        let is_only_group = self.groups.len() == 1;
        for (row, group) in Arc::make_mut(&mut self.groups).iter_mut().enumerate() {
            group.normalise(self.kind).at(("groups", row))?;
            group.check_min_count(self.gang).at(("groups", row))?;
            group
                .check_update_options(self.kind, self.gang)
                .at(("groups", row))?;
            let name = &group.name;
            require!(
                is_only_group || names.insert(name.clone()),
                ("groups", row, "name"),
                "{name:?} is used twice"
            );
        }
        Ok(())
    }
}

impl GroupSpec {
    fn check_min_count(&self, is_gang: bool) -> Result<()> {
        let (Some(least), count) = (self.min_count, self.count) else {
            return Ok(());
        };
        require!(
            is_gang,
            "min_count",
            "needs gang=True, as other jobs start copy by copy anyway"
        );
        require!(least > 0, "min_count", "must be at least 1");
        require!(
            i64::from(least) <= count || count == 0,
            "min_count",
            "is {least}, which is more than the count of {count}"
        );
        Ok(())
    }

    pub fn normalise(&mut self, kind: JobType) -> Result<()> {
        check_name(&self.name, "name")?;
        let count = self.count;
        require!(
            (0..=MAX_COUNT).contains(&count),
            "count",
            "must be from 0 to {MAX_COUNT}, not {count}"
        );
        require!(
            count <= 1 || !kind.is_per_node(),
            "count",
            "must be 0 or 1, as a system job runs once on each node"
        );
        for (name, amount) in self.resources.iter_mut() {
            let thousandths = amount
                .thousandths(name, Rounding::Up, MAX_AMOUNT)
                .at(name)
                .at("resources")?;
            *amount = Quantity::from_thousandths(thousandths);
        }
        require!(
            self.ports.len() <= MAX_RULES,
            "ports",
            "must be at most {MAX_RULES}"
        );
        for (row, port) in self.ports.iter().enumerate() {
            port.check(&self.ports[..row]).at(("ports", row))?;
        }
        Toleration::check_all(&self.tolerations)?;
        check_labels(&self.labels)?;
        PeersSpec::check_all(&self.apart_from).at("apart_from")?;
        PeersSpec::check_all(&self.near).at("near")?;
        check_soft_rules(&self.spreads, &self.affinities)
    }
}

pub fn check_datacenters(patterns: &[Name]) -> Result<()> {
    require!(
        !patterns.is_empty(),
        "datacenters",
        "must name at least one; \"*\" is any"
    );
    patterns
        .iter()
        .try_for_each(|pattern| check_name(pattern, "datacenters"))
}

impl PortSpec {
    fn check(&self, earlier: &[Self]) -> Result<()> {
        let Self {
            label,
            number,
            network,
        } = self;
        check_name(label, "label")?;
        check_name(network, "network")?;
        require!(
            *number != Some(0),
            "static",
            "must be from 1 to 65535; leave it out for a dynamic port"
        );
        for other in earlier {
            require!(other.label != *label, "label", "{label:?} is used twice");
            let clash = number.is_some() && other.number == *number && other.network == *network;
            require!(
                !clash,
                "static",
                "is also the number of port {:?}",
                other.label
            );
        }
        Ok(())
    }
}
