//! Rules as their author would write them.

use crate::model::{ConstraintSpec, Name, PortSpec, Target};
use crate::place::Term;
use crate::state::CountRuleKind;

pub fn spell_constraint(spec: &ConstraintSpec) -> Name {
    format!("{} {} {}", spec.attribute, spec.operator, &*spec.value).trim().into()
}

pub fn spell_port(port: &PortSpec) -> Name {
    let what = port.number.map_or("dynamic ports".into(), |number| format!("port {number}"));
    if &*port.network == "default" { what } else { format!("{what} on {}", port.network) }.into()
}

pub fn spell_limit(term: &Term) -> Name {
    let Some(column) = term.column else { return "distinct_hosts".into() };
    let property = match &column.target {
        Target::NodeId => "${node.unique.id}".into(),
        Target::NodeName => "${node.unique.name}".into(),
        Target::Datacenter => "${node.datacenter}".into(),
        Target::Class => "${node.class}".into(),
        Target::Pool => "${node.pool}".into(),
        Target::Attribute(key) => format!("${{attr.{key}}}"),
        Target::Meta(key) => format!("${{meta.{key}}}"),
        Target::Literal(text) => text.to_string(),
        _ => unreachable!("copies are counted only by a node's properties"),
    };
    match term.rule {
        CountRuleKind::AtMost(limit) => format!("{property} distinct_property {limit}"),
        CountRuleKind::Same => format!("{property} same_property"),
        _ => property,
    }
    .into()
}
