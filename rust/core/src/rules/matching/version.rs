//! Version ranges such as `>= 1.2, < 2`, for the `version` and `semver` operators.

use std::cmp::Ordering;

use crate::model::{Error, Result};

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// Has `~>`, and keeps pre-releases out of a range that does not mention them.
    Version,
    Semver,
}

pub struct Range {
    dialect: Dialect,
    /// A version must satisfy them all.
    clauses: Vec<Clause>,
}

struct Clause {
    comparator: Comparator,
    bound: Version,
}

#[derive(Clone, Copy, PartialEq)]
enum Comparator {
    Equal,
    NotEqual,
    Greater,
    GreaterOrEqual,
    Less,
    LessOrEqual,
    /// `~>`: at least the bound, and the same in all but the bound's last segment.
    Pessimistic,
}

/// A symbol comes before any that is a prefix of it.
const COMPARATORS: [(&str, Comparator); 7] = [
    (">=", Comparator::GreaterOrEqual),
    ("<=", Comparator::LessOrEqual),
    ("!=", Comparator::NotEqual),
    ("~>", Comparator::Pessimistic),
    (">", Comparator::Greater),
    ("<", Comparator::Less),
    ("=", Comparator::Equal),
];

struct Version {
    /// As written, so that `~>` can tell 1.2 from 1.2.0.
    segments: Vec<i64>,
    prerelease: String,
}

impl Range {
    pub fn parse(text: &str, dialect: Dialect) -> Result<Self> {
        let clauses = text
            .split(',')
            .map(|clause| Clause::parse(clause, dialect))
            .collect();
        let Some(clauses) = clauses else {
            let hint = if text.contains("~>") {
                "; only the version operator has ~>"
            } else {
                ""
            };
            return Err(Error::invalid(format_args!(
                "{text:?} is not a range such as \">= 1.2, < 2\"{hint}"
            )));
        };
        Ok(Self { dialect, clauses })
    }

    pub fn contains(&self, text: &str) -> bool {
        // A node's version is read in the more lenient dialect, whichever the range is in.
        let Some(version) = Version::parse(text, Dialect::Version) else {
            return false;
        };
        self.clauses
            .iter()
            .all(|clause| clause.accepts(&version, self.dialect))
    }
}

impl Clause {
    fn parse(text: &str, dialect: Dialect) -> Option<Self> {
        let text = text.trim_ascii();
        let (comparator, bound) = COMPARATORS
            .into_iter()
            .find_map(|(symbol, comparator)| Some((comparator, text.strip_prefix(symbol)?)))
            .unwrap_or((Comparator::Equal, text));
        if comparator == Comparator::Pessimistic && dialect == Dialect::Semver {
            return None;
        }
        let bound = Version::parse(bound.trim_ascii(), dialect)?;
        Some(Self { comparator, bound })
    }

    fn accepts(&self, version: &Version, dialect: Dialect) -> bool {
        let bound = &self.bound;
        let order = version.compare(bound);
        let same_release =
            || version.width() == bound.width() && version.compare_release(bound).is_eq();
        let is_excluded_prerelease = dialect == Dialect::Version
            && version.is_prerelease()
            && !(bound.is_prerelease() && same_release());
        match self.comparator {
            Comparator::Equal => order.is_eq(),
            Comparator::NotEqual => order.is_ne(),
            _ if is_excluded_prerelease => false,
            Comparator::Greater => order.is_gt(),
            Comparator::GreaterOrEqual => order.is_ge(),
            Comparator::Less => order.is_lt(),
            Comparator::LessOrEqual => order.is_le(),
            Comparator::Pessimistic => {
                let written = bound.segments.len();
                order.is_ge()
                    && version.is_prerelease() == bound.is_prerelease()
                    && version.width() >= written
                    && (0..written - 1).all(|index| version.segment(index) == bound.segment(index))
            }
        }
    }
}

impl Version {
    /// [`Dialect::Version`] allows a pre-release with no hyphen before it, as in 1.2beta.
    fn parse(text: &str, dialect: Dialect) -> Option<Self> {
        let is_label = |label: &str| {
            let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-~".contains(&byte);
            label
                .split('.')
                .all(|part| !part.is_empty() && part.bytes().all(allowed))
        };
        let text = text.strip_prefix('v').unwrap_or(text);
        let (text, build) = text.split_once('+').unwrap_or((text, "0"));
        let end = text
            .find(|c: char| !c.is_ascii_digit() && c != '.')
            .unwrap_or(text.len());
        let (release, suffix) = text.split_at(end);
        let segments = release
            .split('.')
            .map(|part| part.parse().ok())
            .collect::<Option<_>>()?;
        let prerelease = match suffix.strip_prefix('-') {
            Some(label) if is_label(label) => label,
            _ if suffix.is_empty() || (dialect == Dialect::Version && is_label(suffix)) => suffix,
            _ => return None,
        };
        is_label(build).then(|| Self {
            segments,
            prerelease: prerelease.into(),
        })
    }

    fn is_prerelease(&self) -> bool {
        !self.prerelease.is_empty()
    }

    /// The number of segments, with a short version padded to three.
    fn width(&self) -> usize {
        self.segments.len().max(3)
    }

    fn segment(&self, index: usize) -> i64 {
        self.segments.get(index).copied().unwrap_or(0)
    }

    fn compare_release(&self, other: &Self) -> Ordering {
        let count = self.segments.len().max(other.segments.len());
        let own = (0..count).map(|index| self.segment(index));
        own.cmp((0..count).map(|index| other.segment(index)))
    }

    fn compare(&self, other: &Self) -> Ordering {
        self.compare_release(other)
            .then_with(|| self.compare_prerelease(other))
    }

    fn compare_prerelease(&self, other: &Self) -> Ordering {
        // To Nomad, 1.2.0.0-beta and 1.2.0 are equal.
        if self.width() != other.width() {
            return Ordering::Equal;
        }
        match (self.is_prerelease(), other.is_prerelease()) {
            (true, true) => compare_labels(&self.prerelease, &other.prerelease),
            (true, false) => Ordering::Less,
            (false, true) => Ordering::Greater,
            (false, false) => Ordering::Equal,
        }
    }
}

fn compare_labels(left: &str, right: &str) -> Ordering {
    // Unlike in SemVer, the end of a label sorts above a word, though still below a number.
    let compare_end_with = |part: &str| {
        if part.parse::<i64>().is_ok() {
            Ordering::Less
        } else {
            Ordering::Greater
        }
    };
    let mut left = left.split('.');
    let mut right = right.split('.');
    loop {
        match (left.next(), right.next()) {
            (None, None) => return Ordering::Equal,
            (None, Some(part)) => return compare_end_with(part),
            (Some(part), None) => return compare_end_with(part).reverse(),
            (Some(a), Some(b)) if a == b => {}
            (Some(a), Some(b)) => {
                return match (a.parse::<i64>(), b.parse::<i64>()) {
                    (Ok(a), Ok(b)) => a.cmp(&b).then(Ordering::Less),
                    (Ok(_), Err(_)) => Ordering::Less,
                    (Err(_), Ok(_)) => Ordering::Greater,
                    (Err(_), Err(_)) => a.cmp(b),
                };
            }
        }
    }
}
