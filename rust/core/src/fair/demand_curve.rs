//! What a user or an account would run, as a function of the part of the pool that it is given.
//!
//! A user takes its work in its own order. An account's children rise together, each by its weight:
//! this is progressive filling, as in hierarchical DRF (Bhattacharya et al., 2013).

use smallvec::SmallVec;

use crate::model::{Load, Resource, Totals};
use crate::state::Entry;

/// A user's curve has a point each time its dominant share has grown by this factor.
const POINT_SPACING: f64 = 1.25;
/// An account's curve has at most so many points.
const MAX_POINTS: usize = 48;

/// A fraction of each of the pool's resources, in the order of [`Capacity`].
type Shares = SmallVec<[f64; 4]>;

/// The resources that a pool has, and how much of each.
pub(super) struct Capacity(SmallVec<[(Resource, f64); 4]>);

impl Capacity {
    pub fn new(totals: &Totals) -> Self {
        Self(
            totals
                .iter()
                .map(|(resource, total)| (resource, total as f64))
                .collect(),
        )
    }

    fn shares(&self, amount_of: impl Fn(Resource) -> f64) -> impl Iterator<Item = f64> {
        self.0
            .iter()
            .map(move |&(resource, total)| amount_of(resource) / total)
    }

    pub fn dominant_share(&self, amount_of: impl Fn(Resource) -> f64) -> f64 {
        self.shares(amount_of).fold(0.0, f64::max)
    }
}

#[derive(Clone, PartialEq)]
struct Point {
    /// The greatest of `used`.
    part: f64,
    used: Shares,
    /// For an account: the part that a child of weight 1 has.
    level: f64,
}

/// Piecewise linear, from the origin through these points. It is empty if nothing is wanted.
#[derive(Clone, Default, PartialEq)]
pub(super) struct DemandCurve(Vec<Point>);

impl DemandCurve {
    /// For a user's running and waiting work in order, up to what the pool holds and `room` allows.
    /// `room` says how many more replicas of an entry may follow a load.
    ///
    /// It counts whole replicas, so it does not depend on which of them run.
    pub fn of_work<'a>(
        capacity: &Capacity,
        work: impl Iterator<Item = &'a Entry>,
        room: impl Fn(&Load, &Entry) -> u32,
    ) -> Self {
        let part_of =
            |load: &Load| capacity.dominant_share(|resource| load.amounts.get(resource) as f64);
        let mut curve = Self::default();
        let mut load = Load::default();
        let mut next_part = 0.0;
        let mut add_point = |load: &Load| {
            let used = capacity.shares(|resource| load.amounts.get(resource) as f64);
            curve.push(used.collect(), 0.0);
        };
        for entry in work {
            let mut left = room(&load, entry);
            while left > 0 && next_part <= POINT_SPACING {
                let count = replicas_to_pass(next_part, left, |count| {
                    capacity.dominant_share(|resource| {
                        (load.amounts.get(resource)
                            + i64::from(count) * i64::from(entry.ask.get(resource)))
                            as f64
                    })
                });
                load.add_ask(&entry.ask, count.into());
                left -= count;
                if part_of(&load) > next_part {
                    next_part = POINT_SPACING * part_of(&load);
                    add_point(&load);
                }
            }
            if next_part > POINT_SPACING {
                break;
            }
        }
        add_point(&load);
        curve
    }

    /// For an account with these children and their weights, up to `cap` of each resource.
    pub fn of_children(
        capacity: &Capacity,
        children: &[(&Self, f64)],
        cap: impl Fn(Resource) -> f64,
    ) -> Self {
        let caps: Shares = capacity.shares(cap).collect();
        let mut curve = Self::default();
        for level in levels_to_sample(children) {
            let mut used = Shares::from_elem(0.0, caps.len());
            for &(child, weight) in children {
                child.add_use_at(level * weight, &mut used);
            }
            for (used, &cap) in used.iter_mut().zip(&caps) {
                *used = used.min(cap);
            }
            curve.push(used, level);
        }
        curve
    }

    fn push(&mut self, used: Shares, level: f64) {
        let part = used.iter().copied().fold(0.0, f64::max);
        if part > 0.0 && self.0.last().is_none_or(|last| last.used != used) {
            self.0.push(Point { part, used, level });
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The points on either side of a part, and how far it is from the first to the second. The
    /// first is `None` for the origin. `None` past the end.
    fn segment_at(&self, part: f64) -> Option<(Option<&Point>, &Point, f64)> {
        let above = self.0.partition_point(|point| point.part <= part);
        let (low, high) = (self.0[..above].last(), self.0.get(above)?);
        let from = low.map_or(0.0, |low| low.part);
        Some((low, high, (part - from) / (high.part - from)))
    }

    fn add_use_at(&self, part: f64, sum: &mut [f64]) {
        let (low, high, along) = match (self.segment_at(part), self.0.last()) {
            (Some(segment), _) => segment,
            (None, Some(last)) => (None, last, 1.0),
            (None, None) => return,
        };
        for (position, sum) in sum.iter_mut().enumerate() {
            let from = low.map_or(0.0, |low| low.used[position]);
            *sum += from + along * (high.used[position] - from);
        }
    }

    /// The part that an account's child of weight 1 has, if the account has `part`. Where the
    /// children want less than that, it rises in proportion.
    pub fn level_at(&self, part: f64) -> f64 {
        match (self.segment_at(part), self.0.last()) {
            (Some((low, high, along)), _) => {
                let from = low.map_or(0.0, |low| low.level);
                from + along * (high.level - from)
            }
            (None, Some(last)) => last.level * part / last.part,
            (None, None) => part,
        }
    }
}

/// The fewest of `most` replicas with which a part that grows with their number passes `target`.
fn replicas_to_pass(target: f64, most: u32, part_with: impl Fn(u32) -> f64) -> u32 {
    let (mut low, mut high) = (1, most);
    while low < high {
        let middle = low.midpoint(high);
        if part_with(middle) > target {
            high = middle;
        } else {
            low = middle + 1;
        }
    }
    high
}

/// The levels at which some child's curve bends or, if those are many, a geometric series over them.
fn levels_to_sample(children: &[(&DemandCurve, f64)]) -> Vec<f64> {
    let bends = || {
        children
            .iter()
            .flat_map(|&(child, weight)| child.0.iter().map(move |point| point.part / weight))
    };
    if bends().nth(MAX_POINTS).is_none() {
        let mut levels: Vec<_> = bends().collect();
        levels.sort_unstable_by(f64::total_cmp);
        levels.dedup();
        return levels;
    }
    let ends = |point: fn(&DemandCurve) -> Option<&Point>| {
        children
            .iter()
            .filter_map(move |&(child, weight)| Some(point(child)?.part / weight))
    };
    let lowest = ends(|child| child.0.first()).fold(f64::INFINITY, f64::min);
    let highest = ends(|child| child.0.last()).fold(0.0, f64::max);
    let factor = libm::pow(highest / lowest, 1.0 / (MAX_POINTS - 1) as f64);
    let series = std::iter::successors(Some(lowest), |level| Some(level * factor));
    series.take(MAX_POINTS - 1).chain([highest]).collect()
}
