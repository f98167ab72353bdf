//! Judges nodes for one more copy: which fit and how well, and which only just miss.

use serde::{Serialize, Serializer};

use super::judge::Judge;
use super::reason::{Kind, Obstacle, Reason, Reasons};
use crate::cluster::Utilisation;
use crate::model::{Name, NodeId};
use crate::place::Request;
use crate::score::{FAILED_HERE, PREFERRED, UNIT};
use crate::state::{CountRuleKind, Room, When};

pub const NODES_SHOWN: usize = 3;

/// How one node suits one copy.
#[derive(Serialize)]
pub struct NodeFit {
    pub node: Name,
    pub reasons: Vec<Reason>,
    /// `None` if the copy does not fit.
    pub score: Option<Score>,
    /// It fits only once what is stopping there has exited.
    pub after_exits: bool,
    #[serde(serialize_with = "as_map")]
    pub utilisation: Vec<(Name, Utilisation)>,
}

fn as_map<S: Serializer>(pairs: &[(Name, Utilisation)], out: S) -> Result<S::Ok, S::Error> {
    out.collect_map(pairs.iter().map(|(name, value)| (name, value)))
}

/// On a scale where the strategy's fit runs from 0 to 1.
#[derive(Clone, Copy, Serialize)]
pub struct Score {
    pub total: f64,
    pub fit: f64,
    pub affinity: f64,
    pub preferred: f64,
    pub spread: f64,
    pub own_copies: f64,
    pub failed_here: f64,
}

#[derive(Default)]
pub struct Survey {
    pub nodes: u32,
    pub fitting: u32,
    /// Nodes that it would fit if they were ready and empty.
    pub suitable: u32,
    /// Of those, the ones where a limit is reached, that are not open, and that only a hold keeps.
    pub limited: u32,
    pub closed: u32,
    pub held: u32,
    pub reasons: Vec<Reason>,
    pub best: Vec<NodeFit>,
    pub nearest: Vec<NodeFit>,
}

impl Survey {
    pub fn of(judge: &Judge, request: &Request, nodes: impl Iterator<Item = NodeId>) -> Self {
        let state = judge.query.state;
        let (mut survey, mut reasons) = (Self::default(), Reasons::default());
        let (mut best, mut nearest) = (Vec::new(), Vec::new());
        for node in nodes {
            let obstacles = judge.obstacles(node);
            reasons.add(state, node, &obstacles);
            survey.count(&obstacles);
            match judge.score(node, request) {
                Some((score, after_exits)) => {
                    keep_least(&mut best, (after_exits, -score.total), node)
                }
                None => keep_least(&mut nearest, distance(&obstacles), node),
            }
        }
        let fit = |node| judge.node_fit(node, request);
        survey.best = best.into_iter().map(|(_, node)| fit(node)).collect();
        survey.nearest = nearest.into_iter().map(|(_, node)| fit(node)).collect();
        Self { reasons: reasons.finish(state), ..survey }
    }

    fn count(&mut self, obstacles: &[Obstacle]) {
        let has = |kind| u32::from(obstacles.iter().any(|obstacle| obstacle.kind == kind));
        self.nodes += 1;
        if obstacles.iter().all(|obstacle| !obstacle.permanent) {
            self.suitable += 1;
            self.fitting += u32::from(obstacles.is_empty());
            self.limited += has(Kind::Limit);
            self.closed += has(Kind::Status);
            self.held +=
                has(Kind::Held) * u32::from(obstacles.iter().all(|o| o.kind == Kind::Held));
        }
    }
}

/// A node that only lacks room is nearer than any that could never do.
fn distance(obstacles: &[Obstacle]) -> (bool, f64) {
    let is_permanent = obstacles.iter().any(|obstacle| obstacle.permanent);
    (is_permanent, obstacles.iter().map(Obstacle::severity).sum())
}

/// Among equals, the earlier stay.
fn keep_least(kept: &mut Vec<((bool, f64), NodeId)>, key: (bool, f64), node: NodeId) {
    kept.insert(kept.partition_point(|(other, _)| *other <= key), (key, node));
    kept.truncate(NODES_SHOWN);
}

impl Judge<'_, '_> {
    pub fn node_fit(&self, node: NodeId, request: &Request) -> NodeFit {
        let (state, mut reasons) = (self.query.state, Reasons::default());
        reasons.add(state, node, &self.obstacles(node));
        let scored = self.score(node, request);
        NodeFit {
            node: state.node(node).spec.id.clone(),
            reasons: reasons.finish(state),
            score: scored.map(|(score, _)| score),
            after_exits: scored.is_some_and(|(_, after_exits)| after_exits),
            utilisation: Vec::new(),
        }
    }

    /// What placing would score the node, and whether the copy would have to wait for exits.
    fn score(&self, node: NodeId, request: &Request) -> Option<(Score, bool)> {
        let extra = self.terms.extra(node)?;
        let key_in = |room| match self.tight {
            Some(tight) => tight.key(self.query, node, room),
            None => self.query.key(node, room),
        };
        let keyed = |room: Room| Some((key_in(room)?, room.when != When::Now));
        let (key, after_exits) = request.rooms(self.query.state).find_map(keyed)?;
        let affinity = self.query.eligible.bonus(node);
        let preferred = if request.prefer.binary_search(&node).is_ok() { PREFERRED } else { 0 };
        let failed_here = if request.failed_on.contains(&node) { FAILED_HERE } else { 0 };
        let count = request.group.map_or(0, |(job, lane)| self.query.state.job(job).wanted(lane));
        let apart = self.terms.each.iter().filter(|term| *term.rule == CountRuleKind::Apart);
        let own_copies: i64 = apart.filter_map(|term| term.score(node, count)).sum();
        let scaled = |points: i64| points as f64 / f64::from(UNIT);
        let score = Score {
            total: scaled(i64::from(key.score()) + i64::from(preferred) + extra),
            fit: scaled((key.score() - affinity).into()),
            affinity: scaled(affinity.into()),
            preferred: scaled(preferred.into()),
            spread: scaled(extra - own_copies - i64::from(failed_here)),
            own_copies: scaled(own_copies),
            failed_here: scaled(failed_here.into()),
        };
        Some((score, after_exits))
    }
}
