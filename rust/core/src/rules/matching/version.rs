//! Version ranges such as `>= 1.2, < 2`.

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
    clauses: Vec<(&'static str, Version)>,
}

struct Version {
    /// As written, so that `~>` can tell 1.2 from 1.2.0.
    segments: Vec<i64>,
    prerelease: String,
}

impl Range {
    pub fn parse(text: &str, dialect: Dialect) -> Result<Self> {
        let clause = |clause: &str| {
            let signs = [">=", "<=", "!=", "~>", ">", "<", "=", ""];
            let clause = clause.trim_ascii();
            let sign = signs.into_iter().find(|sign| clause.starts_with(sign))?;
            let lenient = dialect == Dialect::Version;
            let version = Version::parse(clause[sign.len()..].trim_ascii(), lenient)?;
            (lenient || sign != "~>").then_some((sign, version))
        };
        let clauses = text
            .split(',')
            .map(clause)
            .collect::<Option<_>>()
            .ok_or_else(|| {
                let hint = if text.contains("~>") {
                    "; only the version operator has ~>"
                } else {
                    ""
                };
                Error::invalid(format_args!(
                    "{text:?} is not a range such as \">= 1.2, < 2\"{hint}"
                ))
            })?;
        Ok(Self { dialect, clauses })
    }

    pub fn contains(&self, text: &str) -> bool {
        Version::parse(text, true).is_some_and(|version| {
            self.clauses
                .iter()
                .all(|(sign, bound)| self.admits(&version, sign, bound))
        })
    }

    fn admits(&self, version: &Version, sign: &str, bound: &Version) -> bool {
        let order = version.compare(bound);
        let same_release =
            || version.width() == bound.width() && version.compare_release(bound).is_eq();
        let gated = self.dialect == Dialect::Version
            && version.is_prerelease()
            && !(bound.is_prerelease() && same_release());
        match sign {
            "" | "=" => order.is_eq(),
            "!=" => order.is_ne(),
            _ if gated => false,
            ">" => order.is_gt(),
            ">=" => order.is_ge(),
            "<" => order.is_lt(),
            "<=" => order.is_le(),
            _ => {
                let written = bound.segments.len();
                order.is_ge()
                    && version.is_prerelease() == bound.is_prerelease()
                    && version.width() >= written
                    && (0..written - 1).all(|at| version.segment(at) == bound.segment(at))
            }
        }
    }
}

impl Version {
    /// `lenient` allows a pre-release with no hyphen before it, as in 1.2beta.
    fn parse(text: &str, lenient: bool) -> Option<Self> {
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
            _ if suffix.is_empty() || lenient && is_label(suffix) => suffix,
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

    fn width(&self) -> usize {
        self.segments.len().max(3)
    }

    fn segment(&self, at: usize) -> i64 {
        self.segments.get(at).copied().unwrap_or(0)
    }

    fn compare_release(&self, other: &Self) -> Ordering {
        let places = 0..self.segments.len().max(other.segments.len());
        places
            .clone()
            .map(|at| self.segment(at))
            .cmp(places.map(|at| other.segment(at)))
    }

    fn compare(&self, other: &Self) -> Ordering {
        self.compare_release(other).then_with(|| {
            match (self.is_prerelease(), other.is_prerelease()) {
                // To Nomad, 1.2.0.0-beta and 1.2.0 are equal.
                _ if self.width() != other.width() => Ordering::Equal,
                (true, true) => compare_labels(&self.prerelease, &other.prerelease),
                (mine, theirs) => theirs.cmp(&mine),
            }
        })
    }
}

fn compare_labels(left: &str, right: &str) -> Ordering {
    // Unlike in SemVer, the end of a label sorts above a word, though still below a number.
    let ended_against = |part: &str| {
        if part.parse::<i64>().is_ok() {
            Ordering::Less
        } else {
            Ordering::Greater
        }
    };
    let (mut left, mut right) = (left.split('.'), right.split('.'));
    loop {
        match (left.next(), right.next()) {
            (None, None) => return Ordering::Equal,
            (None, Some(part)) => return ended_against(part),
            (Some(part), None) => return ended_against(part).reverse(),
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
