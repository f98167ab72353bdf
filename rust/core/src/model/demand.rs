//! A group's rules in the form that the engine evaluates. They are compiled from its spec.

use std::sync::Arc;

use thin_vec::ThinVec;

use super::{
    AffinitySpec, Ask, ConstraintSpec, LabelSelector, Name, NodeSpec, PortSpec, RowRules, Shared,
    Target, Toleration,
};

#[derive(Clone, Debug, PartialEq)]
pub struct CompiledGroup {
    pub demand: Demand,
    pub count_rules: ThinVec<CountRule>,
}

/// What one replica needs of a node, wherever the other replicas are.
///
/// Equal demands fit the same nodes with the same scores, so caches are keyed by them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Demand {
    pub ask: Shared<Ask>,
    pub selector: Shared<Selector>,
}

/// The rules that a node's description alone decides.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Selector {
    pub pool: Name,
    pub datacenters: Arc<[Name]>,
    pub constraints: Vec<ConstraintSpec>,
    pub affinities: Vec<AffinitySpec>,
    /// The kinds of device that are asked for, if there are rules about devices.
    pub device_kinds: Vec<Name>,
    pub ports: ThinVec<PortSpec>,
    pub avoid_swap: bool,
    pub tolerations: ThinVec<Toleration>,
}

impl Selector {
    /// The network of each dynamic port that it asks for.
    pub fn dynamic_port_networks(&self) -> impl Iterator<Item = &Name> {
        let dynamic = self.ports.iter().filter(|port| port.number.is_none());
        dynamic.map(|port| &port.network)
    }

    /// `predicates` are those of the rules' constraints.
    pub fn of_rows(rules: &RowRules, predicates: Vec<ConstraintSpec>) -> Self {
        Self {
            pool: rules.pool.clone(),
            datacenters: (*rules.datacenters).into(),
            constraints: predicates,
            affinities: Vec::new(),
            device_kinds: Vec::new(),
            ports: ThinVec::new(),
            avoid_swap: false,
            tolerations: rules.tolerations.clone(),
        }
    }
}

/// A rule that depends on where other replicas are. `rules::topology` gives it its meaning.
#[derive(Clone, Debug, PartialEq)]
pub struct CountRule {
    pub kind: CountRuleKind,
    pub scope: Scope,
    /// The node property whose values are the topology domains. Without one, each node is a domain.
    pub property: Option<Target>,
    /// Whether replicas that break their job's rules, and are about to move, still count.
    pub counts_misplaced: bool,
    /// The nodes that make up the domains, if not all do.
    pub nodes: Option<NodeSubset>,
}

/// The nodes over which a hard spread is even.
#[derive(Clone, Debug)]
pub struct NodeSubset {
    pub key: Shared<SubsetKey>,
    /// Makes the test of the key's selector. That is for the rules to say, and the state needs it.
    pub compile: fn(&SubsetKey) -> NodeTest,
}

pub type NodeTest = Arc<dyn Fn(&NodeSpec) -> bool + Send + Sync>;

#[derive(Debug, PartialEq, Eq, Hash)]
pub struct SubsetKey {
    pub selector: Selector,
    /// A node must have them all.
    pub properties: Vec<Target>,
    /// Whether a node must also take work.
    pub honors_taints: bool,
}

impl PartialEq for NodeSubset {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

/// Whose replicas a rule counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    Job,
    Group,
    /// All work with matching labels, whoever owns it: the peers.
    Selector(LabelSelector),
}

#[derive(Clone, Debug, PartialEq)]
pub enum CountRuleKind {
    /// `distinct_hosts` and `distinct_property`: so many replicas in each domain.
    AtMost(u32),
    /// `same_property`: all replicas in one domain.
    SameDomain,
    /// One level of a gang's `topology`: all replicas in one domain, if one has room.
    PreferSameDomain,
    /// `targets` are wanted numbers of replicas by value. Without any, the spread is even.
    Spread {
        weight: i32,
        targets: Vec<(Name, f64)>,
    },
    /// A service's replicas would rather not share a node.
    JobAntiAffinity,
    /// A hard spread: no domain gets more than `max_skew` replicas above the one that has fewest.
    MaxSkew { max_skew: u32, min_domains: u32 },
    /// No peer in the domain. It binds the peers too.
    ApartFrom,
    /// A peer in the domain.
    Near,
    /// With a positive weight, a preference to be near. With a negative one, to be apart.
    PreferPeers(i32),
}
