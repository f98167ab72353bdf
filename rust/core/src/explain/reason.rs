//! What keeps work from a node, and the same gathered over many nodes.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::model::{Name, NodeId, Quantity, Resource};
use crate::state::State;

const VALUES_SHOWN: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Quota,
    Limit,
    Resource,
    Overcommit,
    Held,
    Port,
    Swap,
    Device,
    Constraint,
    Datacenter,
    Pool,
    Overfull,
    Overloaded,
    Status,
}

/// One thing that keeps one copy from one node.
#[derive(Clone)]
pub struct Obstacle {
    pub kind: Kind,
    pub subject: Name,
    /// It would be there even if the node were ready and empty.
    pub permanent: bool,
    pub shortage: Option<Shortage>,
    pub found: Option<Name>,
    pub note: Option<&'static str>,
}

/// In the engine's units or, without a resource, as a plain count.
#[derive(Clone, Copy)]
pub struct Shortage {
    pub resource: Option<Resource>,
    pub asked: i64,
    pub free: i64,
    pub usable: i64,
}

impl Obstacle {
    pub fn passing(kind: Kind, subject: impl Into<Name>) -> Self {
        let (shortage, found, note) = Default::default();
        Self { kind, subject: subject.into(), permanent: false, shortage, found, note }
    }

    pub fn permanent(kind: Kind, subject: impl Into<Name>) -> Self {
        Self { permanent: true, ..Self::passing(kind, subject) }
    }

    pub fn finding(self, found: Option<&str>) -> Self {
        Self { found: found.map(Name::from), ..self }
    }

    pub fn noting(self, note: Option<&'static str>) -> Self {
        Self { note, ..self }
    }

    /// From 0, for all but fitting, to 1.
    pub fn severity(&self) -> f64 {
        let missing = |s: Shortage| (s.asked - s.free) as f64 / s.asked.max(1) as f64;
        self.shortage.map_or(1.0, missing).clamp(0.0, 1.0)
    }
}

/// One kind of obstacle, and the nodes that have it.
#[derive(Serialize)]
pub struct Reason {
    pub kind: Kind,
    pub subject: Name,
    pub permanent: bool,
    /// It would pass, but a permanent reason rules these nodes out anyway.
    pub moot: bool,
    pub nodes: Vec<Name>,
    /// On how many of them nothing else is in the way.
    pub alone: u32,
    pub asked: Option<Quantity>,
    /// The most on any of the nodes.
    pub free: Option<Quantity>,
    pub usable: Option<Quantity>,
    /// The first few distinct values that the nodes have.
    pub found: Vec<Name>,
    pub note: Option<&'static str>,
}

/// Kind, subject, whether permanent and whether moot, and note.
type Likeness = (Kind, Name, [bool; 2], Option<&'static str>);

#[derive(Default)]
pub struct Reasons {
    each: Vec<(Reason, Option<Shortage>)>,
    places: FxHashMap<Likeness, usize>,
}

impl Reasons {
    /// `obstacles` must be all that the node has.
    pub fn add(&mut self, state: &State, node: NodeId, obstacles: &[Obstacle]) {
        let is_ruled_out = obstacles.iter().any(|obstacle| obstacle.permanent);
        for obstacle in obstacles {
            let (reason, most) = self.entry(obstacle, is_ruled_out && !obstacle.permanent);
            reason.nodes.push(state.node(node).spec.id.clone());
            reason.alone += u32::from(obstacles.len() == 1);
            if let (Some(most), Some(here)) = (most, obstacle.shortage) {
                (most.free, most.usable) = (most.free.max(here.free), most.usable.max(here.usable));
            }
            let is_news =
                |found: &Name| reason.found.len() < VALUES_SHOWN && !reason.found.contains(found);
            let news = obstacle.found.clone().filter(is_news);
            reason.found.extend(news);
        }
    }

    fn entry(&mut self, obstacle: &Obstacle, moot: bool) -> &mut (Reason, Option<Shortage>) {
        let Obstacle { kind, ref subject, permanent, shortage, note, .. } = *obstacle;
        let at = *self
            .places
            .entry((kind, subject.clone(), [permanent, moot], note))
            .or_insert_with(|| {
                let (nodes, alone, asked, free, usable, found) = Default::default();
                let subject = subject.clone();
                let reason = Reason {
                    kind,
                    subject,
                    permanent,
                    moot,
                    nodes,
                    alone,
                    asked,
                    free,
                    usable,
                    found,
                    note,
                };
                self.each.push((reason, shortage));
                self.each.len() - 1
            });
        &mut self.each[at]
    }

    /// What may pass comes first, and then what is in the way on the most nodes.
    pub fn finish(self, state: &State) -> Vec<Reason> {
        let filled = self.each.into_iter().map(|(reason, most)| {
            let Some(Shortage { resource, asked, free, usable }) = most else { return reason };
            let [asked, free, usable] = [asked, free, usable].map(|amount| match resource {
                Some(resource) => Some(state.facts().catalog.quantity(resource, amount)),
                None => Some(Quantity::Whole(amount)),
            });
            Reason { asked, free, usable, ..reason }
        });
        let mut reasons: Vec<_> = filled.collect();
        reasons.sort_by_key(|r| {
            (r.moot, r.permanent, Reverse(r.alone), Reverse(r.nodes.len()), r.kind)
        });
        reasons
    }
}
