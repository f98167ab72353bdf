//! The operators of constraints and affinities. They give Nomad's results, which a test checks
//! against a real Nomad.

mod comparison;
mod compound;
mod go_literals;
mod go_regexp;
mod version;
mod wildcard;

use std::cmp::Ordering;

use regex::Regex;

use crate::model::{
    AffinitySpec, At, ConstraintSpec, DeviceSpec, Error, NodeSpec, Result, Target, require,
};
use comparison::{compare_typed, compare_untyped};
pub use compound::Compound;
pub use go_literals::go_bool;
use version::{Dialect, Range};
pub use wildcard::matches_wildcard;

/// The test that a constraint or an affinity makes of one node or one device.
pub struct Predicate {
    pub left: Target,
    pub right: Target,
    operator: Operator,
    /// The right side, prepared once if it is a literal.
    operand: Option<Operand>,
}

#[derive(Clone, Copy, PartialEq)]
enum Operator {
    Equal,
    NotEqual,
    /// Holds if the sides are in this order, or if they are equal and `or_equal` is set.
    Order {
        order: Ordering,
        or_equal: bool,
    },
    IsSet(bool),
    Regexp,
    Version(Dialect),
    ContainsAll,
    ContainsAny,
}

enum Operand {
    /// The operator needs nothing prepared.
    Plain,
    Regexp(Regex),
    Range(Range),
}

impl Predicate {
    pub fn of_constraint(spec: &ConstraintSpec) -> Result<Self> {
        let predicate = Self::parse(&spec.attribute, &spec.operator, &spec.value)?;
        require!(
            spec.device.is_empty() || predicate.is_about_devices(),
            "device",
            "applies only to a rule on ${{device.*}}"
        );
        Ok(predicate)
    }

    pub fn of_affinity(spec: &AffinitySpec) -> Result<Self> {
        Self::parse(&spec.attribute, &spec.operator, &spec.value)
    }

    fn parse(attribute: &str, name: &str, value: &str) -> Result<Self> {
        let operator = Operator::parse(name).at("operator")?;
        let left = Target::subject(attribute)?;
        let right = Target::parse(value);
        match operator {
            Operator::IsSet(_) => {
                require!(value.is_empty(), "value", "{name} takes no value");
            }
            Operator::Regexp => {}
            Operator::Equal
            | Operator::NotEqual
            | Operator::Order { .. }
            | Operator::Version(_)
            | Operator::ContainsAll
            | Operator::ContainsAny => {
                require!(!value.is_empty(), "value", "{name} needs a value");
            }
        }
        // As in Nomad, even a `${...}` on the right must be a valid regexp or range as written.
        let operand = operator.prepare(value).at("value")?;
        let operand = matches!(right, Target::Literal(_)).then_some(operand);
        Ok(Self {
            left,
            right,
            operator,
            operand,
        })
    }

    pub fn is_about_devices(&self) -> bool {
        self.left.is_about_devices() || self.right.is_about_devices()
    }

    /// For `=` and `!=`, which give the other answer whenever the two sides differ.
    pub fn answer_if_equal(&self) -> Option<bool> {
        matches!(self.operator, Operator::Equal | Operator::NotEqual)
            .then_some(self.operator == Operator::Equal)
    }

    /// A predicate about devices holds for a node if it does for any of its devices.
    pub fn holds_for(&self, node: &NodeSpec) -> bool {
        if self.is_about_devices() {
            return node
                .devices
                .iter()
                .any(|device| self.holds_for_device(node, device));
        }
        self.holds(self.left.of_node(node), self.right.of_node(node))
    }

    pub fn holds_for_device(&self, node: &NodeSpec, device: &DeviceSpec) -> bool {
        self.holds(
            self.left.of_device(node, device),
            self.right.of_device(node, device),
        )
    }

    /// The answer for these values of the two sides, where `None` is a missing one.
    pub fn holds(&self, left: Option<&str>, right: Option<&str>) -> bool {
        let is_typed = |side: &Target| matches!(side, Target::DeviceAttribute(_));
        let typed = is_typed(&self.left) || is_typed(&self.right);
        let (left, right) = match (self.operator, left, right) {
            (Operator::IsSet(wanted), ..) => return left.is_some() == wanted,
            (_, Some(left), Some(right)) => (left, right),
            (Operator::NotEqual, ..) if typed => return left.is_some() != right.is_some(),
            (Operator::NotEqual, ..) => return left.unwrap_or("") != right.unwrap_or(""),
            _ => return false,
        };
        let compare = || {
            if typed {
                compare_typed(left, right)
            } else {
                compare_untyped(left, right)
            }
        };
        let left_contains = |wanted: &str| items(left).any(|item| item == wanted);
        match self.operator {
            Operator::Equal if typed => compare() == Some(Ordering::Equal),
            Operator::NotEqual if typed => compare().is_some_and(Ordering::is_ne),
            Operator::Equal => left == right,
            Operator::NotEqual => left != right,
            Operator::Order { order, or_equal } => {
                compare().is_some_and(|found| found == order || (or_equal && found.is_eq()))
            }
            Operator::ContainsAll => items(right).all(left_contains),
            Operator::ContainsAny => items(right).any(left_contains),
            Operator::IsSet(_) | Operator::Regexp | Operator::Version(_) => match &self.operand {
                Some(operand) => operand.accepts(left),
                None => self
                    .operator
                    .prepare(right)
                    .is_ok_and(|operand| operand.accepts(left)),
            },
        }
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim)
}

impl Operator {
    fn parse(name: &str) -> Result<Self> {
        let order = |order, or_equal| Self::Order { order, or_equal };
        Ok(match name {
            "=" | "==" | "is" => Self::Equal,
            "!=" | "not" => Self::NotEqual,
            "<" => order(Ordering::Less, false),
            "<=" => order(Ordering::Less, true),
            ">" => order(Ordering::Greater, false),
            ">=" => order(Ordering::Greater, true),
            "is_set" => Self::IsSet(true),
            "is_not_set" => Self::IsSet(false),
            "regexp" => Self::Regexp,
            "version" => Self::Version(Dialect::Version),
            "semver" => Self::Version(Dialect::Semver),
            "set_contains" | "set_contains_all" => Self::ContainsAll,
            "set_contains_any" => Self::ContainsAny,
            _ => {
                return Err(Error::invalid(format_args!(
                    "{name:?} is not one of =, !=, <, <=, >, >=, regexp, version, semver, \
                     set_contains, set_contains_any, is_set, is_not_set or, for a constraint, \
                     distinct_hosts, distinct_property and same_property"
                )));
            }
        })
    }

    fn prepare(self, right: &str) -> Result<Operand> {
        match self {
            Self::Regexp => go_regexp::compile(right).map(Operand::Regexp),
            Self::Version(dialect) => Range::parse(right, dialect).map(Operand::Range),
            Self::Equal
            | Self::NotEqual
            | Self::Order { .. }
            | Self::IsSet(_)
            | Self::ContainsAll
            | Self::ContainsAny => Ok(Operand::Plain),
        }
    }
}

impl Operand {
    fn accepts(&self, left: &str) -> bool {
        match self {
            Self::Plain => false,
            Self::Regexp(regexp) => regexp.is_match(left),
            Self::Range(range) => range.contains(left),
        }
    }
}
