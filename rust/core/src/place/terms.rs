//! The limits and the soft terms that depend on where a job's other copies are.

use smallvec::SmallVec;

use crate::model::{JobId, LaneId, Name, NodeId};
use crate::score::{FAILED_HERE, PER_WEIGHT, UNIT};
use crate::state::{Census, Column, CountRuleKind, State, ValueId};

/// One group's rules against the state as it is now.
#[derive(Default)]
pub struct Terms<'a> {
    pub each: SmallVec<[Term<'a>; 2]>,
    failed_on: &'a [NodeId],
    count: u32,
    settled: u32,
}

pub struct Term<'a> {
    pub census: &'a Census,
    /// `None` if it counts by node.
    pub column: Option<&'a Column>,
    pub rule: &'a CountRuleKind,
    /// For a `same_property` with no copy yet: the values where the first may go, sorted.
    pub anchors: Option<Vec<ValueId>>,
    /// For a spread with targets: how many more copies each named value wants, and all the rest.
    deficits: Vec<(ValueId, f64)>,
    rest_deficit: f64,
}

impl<'a> Terms<'a> {
    #[inline]
    pub fn new(state: &'a State, group: Option<(JobId, LaneId)>, failed_on: &'a [NodeId]) -> Self {
        let Some((id, lane)) = group else { return Self::default() };
        let (job, tally) = (state.job(id), state.job_tally(id));
        let count = job.wanted(lane);
        let settled = tally.rosters[lane.index()].settled;
        let mut terms = Self { each: SmallVec::new(), failed_on, count, settled };
        for rule in &job.group(lane).rules {
            let census = &tally.censuses[rule.counter];
            let column = census.column.map(|column| &state.tallies().properties.columns[column]);
            let (anchors, deficits, rest_deficit) = Default::default();
            let mut term =
                Term { census, column, rule: &rule.kind, anchors, deficits, rest_deficit };
            if let (CountRuleKind::Spread { targets, .. }, Some(column)) = (&rule.kind, column) {
                term.aim(targets, column, count);
            }
            terms.each.push(term);
        }
        terms
    }

    /// What to add to a node's score, or `None` if a limit rules it out.
    pub fn extra(&self, node: NodeId) -> Option<i64> {
        let failed = if self.failed_on.contains(&node) { FAILED_HERE.into() } else { 0 };
        self.each.iter().try_fold(failed, |sum, term| Some(sum + term.score(node, self.count)?))
    }

    /// The part of [`Self::extra`] that is counted by node, or the part counted by property.
    pub fn part(&self, node: NodeId, by_property: bool) -> Option<i64> {
        let terms = self.each.iter().filter(|term| term.column.is_some() == by_property);
        terms.map(|term| term.score(node, self.count)).sum()
    }

    /// No node that takes work has an extra above this.
    pub fn ceiling(&self) -> i64 {
        self.each.iter().map(Term::ceiling).sum()
    }

    /// Whether the terms change only for the values of nodes that gain or lose a copy.
    pub fn suit_a_run(&self) -> bool {
        !self.each.is_empty()
            && self.failed_on.is_empty()
            && !self.each.iter().any(Term::needs_anchor)
    }

    /// How many values the counted properties have between them.
    pub fn values(&self) -> usize {
        self.each.iter().filter_map(|term| term.column).map(|column| column.values().len()).sum()
    }

    pub fn copies_to_come(&self) -> u32 {
        self.count.saturating_sub(self.settled)
    }
}

impl Term<'_> {
    /// The node's value, or the node itself. `None` if it lacks the property.
    pub fn key(&self, node: NodeId) -> Option<u32> {
        self.column.map_or(Some(node.0), |column| column.of(node))
    }

    /// `None` rules the node out. `count` is the size of the group.
    pub fn score(&self, node: NodeId, count: u32) -> Option<i64> {
        let key = self.key(node);
        let copies = key.map(|key| self.census.count(key));
        match self.rule {
            CountRuleKind::AtMost(limit) => (copies? < *limit).then_some(0),
            CountRuleKind::Same => {
                let anchored =
                    |key| self.anchors.as_ref().is_none_or(|a| a.binary_search(&key).is_ok());
                (copies? > 0 || (self.census.total == 0 && anchored(key?))).then_some(0)
            }
            CountRuleKind::Apart => Some(match copies? {
                0 => 0,
                copies => {
                    -i64::from(UNIT) * i64::from(copies.min(count) + 1) / i64::from(count.max(1))
                }
            }),
            CountRuleKind::Spread { weight, targets } => {
                let deficit = match key {
                    // Below any value that a node could have.
                    None => -2.0 * f64::from(count) - 1.0,
                    Some(_) if targets.is_empty() => -f64::from(copies?),
                    Some(key) => {
                        self.deficits.iter().find(|d| d.0 == key).map_or(self.rest_deficit, |d| d.1)
                    }
                };
                Some(weigh(*weight, deficit))
            }
        }
    }

    /// Whether it is a `same_property` with no copy yet.
    pub fn needs_anchor(&self) -> bool {
        matches!(self.rule, CountRuleKind::Same) && self.census.total == 0
    }

    /// Whether one copy can change the standing of values other than its own.
    pub fn pools_values(&self) -> bool {
        matches!(self.rule, CountRuleKind::Spread { targets, .. } if !targets.is_empty())
    }

    fn aim(&mut self, targets: &[(Name, f64)], column: &Column, count: u32) {
        self.rest_deficit = f64::from(count) - f64::from(self.census.total);
        for (name, wanted) in targets {
            let value = column.find(name);
            let deficit = wanted - f64::from(value.map_or(0, |value| self.census.count(value)));
            self.deficits.extend(value.map(|value| (value, deficit)));
            self.rest_deficit -= deficit;
        }
    }

    fn ceiling(&self) -> i64 {
        let (CountRuleKind::Spread { weight, targets }, Some(column)) = (self.rule, self.column)
        else {
            return 0;
        };
        // A lost rack is the one most short of copies. Counting it would rule no node out.
        let deficit = if targets.is_empty() {
            let open = self.census.counts.iter().filter(|(value, _)| column.is_open(**value));
            let (used, fewest) =
                open.fold((0, u32::MAX), |(used, fewest), (_, &n)| (used + 1, fewest.min(n)));
            if used == 0 || used < column.open_values() { 0.0 } else { -f64::from(fewest) }
        } else {
            let open = self.deficits.iter().filter(|d| column.is_open(d.0));
            open.map(|d| d.1).fold(self.rest_deficit, f64::max)
        };
        weigh(*weight, deficit)
    }
}

/// A spread is worth its whole weight for each copy that a value is short.
fn weigh(weight: i32, deficit: f64) -> i64 {
    (f64::from(weight * PER_WEIGHT) * deficit) as i64
}
