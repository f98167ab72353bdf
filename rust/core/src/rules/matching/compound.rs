//! Constraints that are joined by `any_of` or `all_of`.

use super::Predicate;
use crate::model::{At, ConstraintSpec, NodeSpec, Result, require};

const MAX_DEPTH: usize = 8;
const LIMITS: [&str; 3] = ["distinct_hosts", "distinct_property", "same_property"];

pub enum Compound {
    One(Predicate),
    AnyOf(Vec<Self>),
    AllOf(Vec<Self>),
}

impl Compound {
    pub fn parse(spec: &ConstraintSpec) -> Result<Self> {
        Self::parse_at(spec, 0)
    }

    fn parse_at(spec: &ConstraintSpec, depth: usize) -> Result<Self> {
        let (field, parts, join): (_, _, fn(_) -> _) = match (&spec.any_of[..], &spec.all_of[..]) {
            ([], []) => return Self::parse_one(spec),
            (parts, []) => ("any_of", parts, Self::AnyOf),
            (_, parts) => ("all_of", parts, Self::AllOf),
        };
        let is_alone = (spec.any_of.is_empty() || spec.all_of.is_empty())
            && [&*spec.attribute, &*spec.value, &*spec.device] == [""; 3]
            && &*spec.operator == "=";
        require!(
            is_alone,
            field,
            "cannot be given together with any other field"
        );
        require!(
            depth < MAX_DEPTH,
            field,
            "must be nested at most {MAX_DEPTH} deep"
        );
        let each = parts.iter().enumerate();
        let parsed = each.map(|(row, part)| Self::parse_at(part, depth + 1).at((field, row)));
        Ok(join(parsed.collect::<Result<_>>()?))
    }

    fn parse_one(spec: &ConstraintSpec) -> Result<Self> {
        require!(
            !LIMITS.contains(&&*spec.operator),
            "operator",
            "a rule that counts copies cannot be part of any_of or all_of"
        );
        let predicate = Predicate::of_constraint(spec)?;
        require!(
            !predicate.is_about_devices(),
            "attribute",
            "a rule on ${{device.*}} cannot be part of any_of or all_of; use set_contains_any"
        );
        Ok(Self::One(predicate))
    }

    pub fn holds_for(&self, node: &NodeSpec) -> bool {
        match self {
            Self::One(predicate) => predicate.holds_for(node),
            Self::AnyOf(parts) => parts.iter().any(|part| part.holds_for(node)),
            Self::AllOf(parts) => parts.iter().all(|part| part.holds_for(node)),
        }
    }

    pub fn predicates(&self) -> Vec<&Predicate> {
        match self {
            Self::One(predicate) => vec![predicate],
            Self::AnyOf(parts) | Self::AllOf(parts) => {
                parts.iter().flat_map(Self::predicates).collect()
            }
        }
    }
}
