//! What a placement needs of a node, in a form that equal needs share.

use serde::{Deserialize, Serialize};

use super::{AffinitySpec, Ask, ConstraintSpec, Name, PortSpec, Shared};

/// The rules that a node's description alone decides.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Selector {
    pub pool: Name,
    pub datacenters: Box<[Name]>,
    pub constraints: Vec<ConstraintSpec>,
    pub affinities: Vec<AffinitySpec>,
    /// The kinds of device that are asked for, if there are rules about devices.
    pub device_kinds: Vec<Name>,
    pub ports: Box<[PortSpec]>,
    pub avoid_swap: bool,
}

/// Equal demands fit the same nodes with the same scores, so caches are keyed by them.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Demand {
    pub ask: Shared<Ask>,
    pub selector: Shared<Selector>,
}

/// What one side of a rule stands for.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Target {
    Literal(Name),
    NodeId,
    NodeName,
    Datacenter,
    Class,
    Pool,
    Attribute(Name),
    Meta(Name),
    DeviceKind,
    DeviceModel,
    DeviceVendor,
    DeviceAttribute(Name),
    /// Looks like a target but is none, so no node has it.
    Unknown,
}
