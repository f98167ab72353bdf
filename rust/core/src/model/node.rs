//! A node as its owner describes it.

use std::sync::{Arc, LazyLock};

use serde::{Deserialize, Serialize};
use thin_vec::ThinVec;

use super::{
    At, MAX_AMOUNT, MEMORY_MAX, Name, NameMap, Quantity, Result, Rounding, Taint, TaintEffect,
    Text, Toleration, check_name, require, shared_name, unique_name,
};

pub const MAX_NODES: usize = 10_000_000;
pub const MAX_DEVICES_PER_NODE: u32 = 4096;
/// The pool that a job names to run on any node.
pub const ALL_POOLS: &str = "all";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeStatus {
    #[default]
    Ready,
    Down,
    Disconnected,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeMode {
    #[default]
    Eligible,
    Ineligible,
    Draining,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a Node")]
pub struct NodeSpec {
    #[serde(deserialize_with = "unique_name")]
    pub id: Name,
    pub resources: NameMap<Quantity>,
    pub reserved: NameMap<Quantity>,
    pub devices: Box<[DeviceSpec]>,
    pub allow_swap: bool,
    #[serde(deserialize_with = "shared_name")]
    pub datacenter: Name,
    #[serde(deserialize_with = "shared_name")]
    pub pool: Name,
    #[serde(deserialize_with = "shared_name")]
    pub node_class: Name,
    pub attributes: NameMap<Text>,
    pub meta: NameMap<Text>,
    pub name: Name,
    pub networks: Arc<[Name]>,
    pub reserved_ports: Box<[u16]>,
    pub dynamic_ports: (u16, u16),
    pub status: NodeStatus,
    pub mode: NodeMode,
    pub taints: ThinVec<Taint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a Device")]
pub struct DeviceSpec {
    #[serde(deserialize_with = "shared_name")]
    pub kind: Name,
    pub count: u32,
    #[serde(deserialize_with = "shared_name")]
    pub model: Name,
    #[serde(deserialize_with = "shared_name")]
    pub vendor: Name,
    pub attributes: NameMap<Text>,
    pub unhealthy: Vec<u32>,
}

/// The name that users, pools and networks have unless told otherwise, allocated once.
pub fn default_name() -> Name {
    static DEFAULT: LazyLock<Name> = LazyLock::new(|| "default".into());
    DEFAULT.clone()
}

static DEFAULT_NETWORKS: LazyLock<Arc<[Name]>> = LazyLock::new(|| [default_name()].into());

impl Default for NodeSpec {
    fn default() -> Self {
        Self {
            id: Name::default(),
            resources: NameMap::default(),
            reserved: NameMap::default(),
            devices: Box::default(),
            allow_swap: false,
            datacenter: super::text::shared("dc1"),
            pool: default_name(),
            node_class: Name::default(),
            attributes: NameMap::default(),
            meta: NameMap::default(),
            name: Name::default(),
            networks: DEFAULT_NETWORKS.clone(),
            reserved_ports: Box::default(),
            dynamic_ports: (20_000, 32_000),
            status: NodeStatus::Ready,
            mode: NodeMode::Eligible,
            taints: ThinVec::new(),
        }
    }
}

impl Default for DeviceSpec {
    fn default() -> Self {
        Self {
            kind: "gpu".into(),
            count: 1,
            model: Name::default(),
            vendor: Name::default(),
            attributes: NameMap::default(),
            unhealthy: Vec::new(),
        }
    }
}

impl NodeSpec {
    /// Checks what can be checked without a cluster, and makes every amount a whole number.
    pub fn normalise(&mut self) -> Result<()> {
        check_name(&self.id, "id")?;
        check_name(&self.datacenter, "datacenter")?;
        check_name(&self.pool, "pool")?;
        require!(
            &*self.pool != ALL_POOLS,
            "pool",
            "{ALL_POOLS:?} means every node, for jobs"
        );
        make_whole(&mut self.resources, Rounding::Down).at("resources")?;
        make_whole(&mut self.reserved, Rounding::Up).at("reserved")?;
        for (name, reserved) in self.reserved.iter() {
            let total = self.resources.get(name).map_or(0, Quantity::as_whole);
            let field = ("reserved", name);
            require!(
                reserved.as_whole() <= total,
                field,
                "{reserved} is more than the {total} there is"
            );
        }
        let (low, high) = self.dynamic_ports;
        require!(
            0 < low && low <= high,
            "dynamic_ports",
            "must be a range within 1 to 65535"
        );
        self.reserved_ports.sort_unstable();
        for (row, device) in self.devices.iter().enumerate() {
            device.check().at(("devices", row))?;
        }
        Taint::check_all(&self.taints)
    }

    /// Its taints with this effect that keep off work with these tolerations.
    pub fn untolerated(
        &self,
        effect: TaintEffect,
        tolerations: &[Toleration],
    ) -> impl Iterator<Item = &Taint> {
        (self.taints.iter())
            .filter(move |taint| taint.effect == effect && !taint.is_tolerated(tolerations))
    }

    /// How many devices it has, of all kinds.
    pub fn device_count(&self) -> u64 {
        self.devices
            .iter()
            .map(|device| u64::from(device.count))
            .sum()
    }

    /// What it has of a resource, less what is reserved for the system. It must be normalised.
    pub fn unreserved(&self, resource: &str) -> i64 {
        let amount =
            |amounts: &NameMap<Quantity>| amounts.get(resource).map_or(0, Quantity::as_whole);
        amount(&self.resources) - amount(&self.reserved)
    }

    /// Each device in the order of its index: its entry, and whether it is healthy.
    pub fn each_device(&self) -> impl Iterator<Item = (&DeviceSpec, bool)> {
        let entries = self.devices.iter();
        entries
            .flat_map(|entry| (0..entry.count).map(move |i| (entry, !entry.unhealthy.contains(&i))))
    }
}

fn make_whole(amounts: &mut NameMap<Quantity>, round: Rounding) -> Result<()> {
    for (name, amount) in amounts.iter_mut() {
        require!(
            &**name != MEMORY_MAX,
            name,
            "is a limit on an allocation, not a resource"
        );
        *amount = Quantity::Whole(amount.whole(name, round, MAX_AMOUNT).at(name)?);
    }
    Ok(())
}

impl DeviceSpec {
    fn check(&self) -> Result<()> {
        check_name(&self.kind, "kind")?;
        let count = self.count;
        require!(
            count <= MAX_DEVICES_PER_NODE,
            "count",
            "must be at most {MAX_DEVICES_PER_NODE}"
        );
        let known = self.unhealthy.iter().all(|&index| index < count);
        require!(
            known,
            "unhealthy",
            "must count from 0 and stay below the entry's count, {count}"
        );
        Ok(())
    }
}
