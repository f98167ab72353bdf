//! What each operator means. The results are Nomad's, and a test compares them with a real one.

mod order;
mod pattern;
mod target;
mod version;

use std::cmp::Ordering;

use regex::Regex;

use crate::model::{
    AffinitySpec, At, ConstraintSpec, DeviceSpec, Error, NodeSpec, Result, Target, require,
};
pub use pattern::matches_wildcard;
use version::{Dialect, Range};

/// A constraint, understood.
pub enum Rule {
    Test(Test),
    /// `distinct_hosts`; false if it is switched off.
    DistinctHosts(bool),
    DistinctProperty(Target, u32),
    SameProperty(Target),
}

/// A question about one node or one device.
pub struct Test {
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
    /// Holds if the sides compare in one of these two ways.
    Order(Ordering, Ordering),
    IsSet(bool),
    Regexp,
    Version(Dialect),
    ContainsAll,
    ContainsAny,
}

enum Operand {
    Plain,
    Pattern(Regex),
    Range(Range),
}

impl Rule {
    pub fn parse(spec: &ConstraintSpec) -> Result<Self> {
        let value = &*spec.value;
        Ok(match &*spec.operator {
            "distinct_hosts" => Self::DistinctHosts(order::go_bool(value).unwrap_or(true)),
            "distinct_property" => Self::DistinctProperty(
                Target::property(&spec.attribute)?,
                parse_limit(value).at("value")?,
            ),
            "same_property" => {
                require!(value.is_empty(), "value", "same_property takes no value");
                Self::SameProperty(Target::property(&spec.attribute)?)
            }
            operator => {
                let test = Test::parse(&spec.attribute, operator, value)?;
                require!(
                    spec.device.is_empty() || test.is_about_devices(),
                    "device",
                    "applies only to a rule on ${{device.*}}"
                );
                Self::Test(test)
            }
        })
    }
}

fn parse_limit(text: &str) -> Result<u32> {
    let limit = if text.is_empty() { Some(1) } else { text.parse::<u64>().ok() };
    match limit.filter(|limit| *limit > 0 && !text.starts_with('+')) {
        Some(limit) => Ok(limit.try_into().unwrap_or(u32::MAX)),
        None => Err(Error::invalid(format_args!(
            "the limit of distinct_property must be a whole number of 1 or more, not {text:?}"
        ))),
    }
}

impl Test {
    pub fn of_affinity(spec: &AffinitySpec) -> Result<Self> {
        Self::parse(&spec.attribute, &spec.operator, &spec.value)
    }

    fn parse(attribute: &str, name: &str, value: &str) -> Result<Self> {
        let operator = Operator::parse(name).at("operator")?;
        let (left, right) = (Target::subject(attribute)?, Target::parse(value));
        match operator {
            Operator::IsSet(_) => {
                require!(value.is_empty(), "value", "{name} takes no value");
            }
            Operator::Regexp => {}
            _ => {
                require!(!value.is_empty(), "value", "{name} needs a value");
            }
        }
        // As in Nomad, a target must itself pass for a pattern or a range.
        let operand = operator.prepare(value).at("value")?;
        let operand = matches!(right, Target::Literal(_)).then_some(operand);
        Ok(Self { left, right, operator, operand })
    }

    pub fn is_about_devices(&self) -> bool {
        self.left.is_about_devices() || self.right.is_about_devices()
    }

    /// For `=` and `!=`, which give the other answer whenever the two sides differ.
    pub fn answer_if_equal(&self) -> Option<bool> {
        matches!(self.operator, Operator::Equal | Operator::NotEqual)
            .then_some(self.operator == Operator::Equal)
    }

    /// A question about devices holds for a node if it does for any of its devices.
    pub fn holds_for(&self, node: &NodeSpec) -> bool {
        if self.is_about_devices() {
            return node.devices.iter().any(|device| self.holds_for_device(node, device));
        }
        self.holds(self.left.of_node(node), self.right.of_node(node))
    }

    pub fn holds_for_device(&self, node: &NodeSpec, device: &DeviceSpec) -> bool {
        self.holds(self.left.of_device(node, device), self.right.of_device(node, device))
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
        let order = || if typed { order::typed(left, right) } else { order::plain(left, right) };
        match self.operator {
            Operator::Equal if typed => order() == Some(Ordering::Equal),
            Operator::NotEqual if typed => order().is_some_and(Ordering::is_ne),
            Operator::Equal => left == right,
            Operator::NotEqual => left != right,
            Operator::Order(one, other) => {
                order().is_some_and(|found| found == one || found == other)
            }
            Operator::ContainsAll => items(right).all(|item| items(left).any(|has| has == item)),
            Operator::ContainsAny => items(right).any(|item| items(left).any(|has| has == item)),
            Operator::IsSet(_) | Operator::Regexp | Operator::Version(_) => match &self.operand {
                Some(operand) => operand.accepts(left),
                None => self.operator.prepare(right).is_ok_and(|operand| operand.accepts(left)),
            },
        }
    }
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim)
}

impl Operator {
    fn parse(name: &str) -> Result<Self> {
        use Ordering::{Equal, Greater, Less};
        Ok(match name {
            "=" | "==" | "is" => Self::Equal,
            "!=" | "not" => Self::NotEqual,
            "<" => Self::Order(Less, Less),
            "<=" => Self::Order(Less, Equal),
            ">" => Self::Order(Greater, Greater),
            ">=" => Self::Order(Greater, Equal),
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
            Self::Regexp => pattern::compile(right).map(Operand::Pattern),
            Self::Version(dialect) => Range::parse(right, dialect).map(Operand::Range),
            _ => Ok(Operand::Plain),
        }
    }
}

impl Operand {
    fn accepts(&self, left: &str) -> bool {
        match self {
            Self::Plain => false,
            Self::Pattern(pattern) => pattern.is_match(left),
            Self::Range(range) => range.contains(left),
        }
    }
}
