//! The things that a rule can refer to, such as `${meta.rack}`.

use std::fmt;

use super::{DeviceSpec, Name, NodeSpec, Result, require};

/// What one side of a rule stands for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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

impl fmt::Display for Target {
    /// As a job's author would write it.
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Literal(text) => out.write_str(text),
            Self::NodeId => out.write_str("${node.unique.id}"),
            Self::NodeName => out.write_str("${node.unique.name}"),
            Self::Datacenter => out.write_str("${node.datacenter}"),
            Self::Class => out.write_str("${node.class}"),
            Self::Pool => out.write_str("${node.pool}"),
            Self::Attribute(key) => write!(out, "${{attr.{key}}}"),
            Self::Meta(key) => write!(out, "${{meta.{key}}}"),
            Self::DeviceKind => out.write_str("${device.type}"),
            Self::DeviceModel => out.write_str("${device.model}"),
            Self::DeviceVendor => out.write_str("${device.vendor}"),
            Self::DeviceAttribute(key) => write!(out, "${{device.attr.{key}}}"),
            Self::Unknown => out.write_str("${...}"),
        }
    }
}

impl Target {
    /// Text that does not begin with `${` is a literal.
    pub fn parse(text: &str) -> Self {
        let Some(inner) = text.strip_prefix("${") else {
            return Self::Literal(text.into());
        };
        let key = |prefix| {
            inner
                .strip_prefix(prefix)
                .map(|k| k.strip_suffix('}').unwrap_or(k).into())
        };
        match inner {
            "node.unique.id}" => Self::NodeId,
            "node.unique.name}" => Self::NodeName,
            "node.datacenter}" => Self::Datacenter,
            "node.class}" => Self::Class,
            "node.pool}" => Self::Pool,
            "device.type}" => Self::DeviceKind,
            "device.model}" => Self::DeviceModel,
            "device.vendor}" => Self::DeviceVendor,
            _ => (key("attr.").map(Self::Attribute))
                .or_else(|| key("meta.").map(Self::Meta))
                .or_else(|| key("device.attr.").map(Self::DeviceAttribute))
                .unwrap_or(Self::Unknown),
        }
    }

    /// The left side of a rule, where a misspelt target is refused.
    pub fn subject(text: &str) -> Result<Self> {
        require!(!text.is_empty(), "attribute", "must not be empty");
        let target = Self::parse(text);
        let well_formed = text.starts_with("${") && text.ends_with('}') && target != Self::Unknown;
        require!(
            well_formed || !text.starts_with('$'),
            "attribute",
            "{text:?} is not one of ${{attr.KEY}}, ${{meta.KEY}}, ${{node.unique.id}}, \
             ${{node.unique.name}}, ${{node.datacenter}}, ${{node.class}}, ${{node.pool}}, \
             ${{device.model}}, ${{device.vendor}}, ${{device.type}} and ${{device.attr.KEY}}"
        );
        Ok(target)
    }

    /// Something that replicas can be counted by.
    pub fn property(text: &str) -> Result<Self> {
        let target = Self::subject(text)?;
        require!(
            !target.is_about_devices(),
            "attribute",
            "must be a property of a node, not of a device"
        );
        Ok(target)
    }

    /// Whether text stands for a property of a device.
    pub fn names_a_device(text: &str) -> bool {
        text.starts_with("${device.") && Self::parse(text).is_about_devices()
    }

    pub fn is_about_devices(&self) -> bool {
        matches!(
            self,
            Self::DeviceKind | Self::DeviceModel | Self::DeviceVendor | Self::DeviceAttribute(_)
        )
    }

    pub fn of_node<'a>(&'a self, node: &'a NodeSpec) -> Option<&'a str> {
        match self {
            Self::Literal(text) => Some(text),
            Self::NodeName if !node.name.is_empty() => Some(&node.name),
            Self::NodeId | Self::NodeName => Some(&node.id),
            Self::Datacenter => Some(&node.datacenter),
            Self::Class => Some(&node.node_class),
            Self::Pool => Some(&node.pool),
            Self::Attribute(key) => node.attributes.get(key).map(|value| &**value),
            Self::Meta(key) => node.meta.get(key).map(|value| &**value),
            Self::DeviceKind
            | Self::DeviceModel
            | Self::DeviceVendor
            | Self::DeviceAttribute(_)
            | Self::Unknown => None,
        }
    }

    pub fn of_device<'a>(&'a self, node: &'a NodeSpec, device: &'a DeviceSpec) -> Option<&'a str> {
        match self {
            Self::DeviceKind => Some(&device.kind),
            Self::DeviceModel => Some(&device.model),
            Self::DeviceVendor => Some(&device.vendor),
            Self::DeviceAttribute(key) => device.attributes.get(key).map(|value| &**value),
            _ => self.of_node(node),
        }
    }
}
