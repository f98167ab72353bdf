//! Finds few moves after which all of a waiting job can start.
//!
//! A greedy search makes room for one replica after another. Where the cluster is small enough, every
//! shorter series of moves is then tried. The round's own code judges whether the job would start.

mod exhaustive;
mod greedy;

use std::cmp::Reverse;
use std::rc::Rc;

use super::Outcome;
use super::blockers::{Blocker, Cause};
use super::trial::{Shape, ShapeKey, Trial};
use crate::model::{GroupRef, JobId, Load, Result};
use crate::round::{nodes_for_whole_job, replicas_to_start};
use crate::rules::{CapacityView, PlacementRules, Topology, most_replicas};
use crate::state::When;

/// So many nodes are named on which work that must stay is in the job's way.
const MAX_NODES_NAMED: usize = 10;

pub fn run(trial: &mut Trial, job: JobId) -> Result<Outcome> {
    let replicas = replicas_to_start(trial.state, job);
    let count = replicas.iter().map(|&(_, count)| u64::from(count)).sum();
    let mut search = Search::new(trial, job, replicas);
    let cause = if count == 0 {
        Some(Cause::NotWaiting)
    } else if search.trial.state.has_claim(job) {
        Some(Cause::HasClaim)
    } else if !search.is_within_quota() {
        Some(Cause::Quota)
    } else {
        search.run()?
    };
    let in_the_way = match cause {
        Some(Cause::NoMovesFound) => search.pinned_in_the_way()?,
        _ => Vec::new(),
    };
    let of_job = cause.map(|cause| Blocker::new(trial, None, cause));
    Ok(Outcome {
        gain: if of_job.is_none() { count } else { 0 },
        bound: count,
        blockers: of_job.into_iter().chain(in_the_way).collect(),
    })
}

struct Part {
    group: GroupRef,
    count: u32,
    shape: Rc<Shape>,
}

struct Search<'t, 'a, 'p> {
    trial: &'t mut Trial<'a, 'p>,
    job: JobId,
    /// The largest first.
    parts: Vec<Part>,
}

impl<'t, 'a, 'p> Search<'t, 'a, 'p> {
    fn new(trial: &'t mut Trial<'a, 'p>, job: JobId, replicas: Vec<(GroupRef, u32)>) -> Self {
        let state = &*trial.state;
        let part = |(group, count)| Part {
            group,
            count,
            shape: trial.shape(
                ShapeKey::Group(group),
                PlacementRules::of_group(state, state.queued(group)),
            ),
        };
        let mut parts: Vec<_> = replicas.into_iter().map(part).collect();
        parts.sort_by_key(|part| Reverse(part.shape.size.to_bits()));
        Self { trial, job, parts }
    }

    fn request(&self) -> Load {
        let mut request = Load::default();
        for part in &self.parts {
            request.add_ask(&part.shape.rules.demand.ask, part.count.into());
        }
        request
    }

    fn is_within_quota(&self) -> bool {
        let request = self.request();
        let owner = self.trial.state.job(self.job).owner;
        let policy = &self.trial.indexes.policies[owner];
        policy.allows(self.trial.state, owner, |capped| capped.in_load(&request))
    }

    /// Leaves the moves in the trial, or says why there are none.
    fn run(&mut self) -> Result<Option<Cause>> {
        if self.starts(When::AfterExits)? {
            return Ok(None);
        }
        if !self.has_room_in(CapacityView::EMPTY) && !self.may_be_in_its_own_way() {
            return Ok(Some(Cause::NoRoom(
                "the job would not fit even on empty nodes",
            )));
        }
        if !self.is_enough_free() {
            return Ok(Some(Cause::NoRoom(
                "the job asks for more than is free on all nodes together",
            )));
        }
        let greedy = self.greedy()?;
        let longest = greedy.as_ref().map_or(usize::MAX, |moves| moves.len() - 1);
        if self.exhaustive(longest.min(self.trial.max_moves))? {
            return Ok(None);
        }
        Ok(match greedy {
            Some(moves) if moves.len() > self.trial.max_moves => {
                Some(Cause::TooManyMoves(moves.len()))
            }
            Some(moves) => self.trial.replay(moves).map(|()| None)?,
            None => Some(Cause::NoMovesFound),
        })
    }

    /// For the first few nodes that would do for some group, but for work that must stay: the largest of it.
    fn pinned_in_the_way(&mut self) -> Result<Vec<Blocker>> {
        let trial = &mut *self.trial;
        let mut blockers = Vec::new();
        for node in trial.room.nodes().to_vec() {
            let stays = trial
                .work_on(node)
                .filter_map(|it| Some((trial.room.size_of(&it.ask), it.id, trial.why_stays(it)?)));
            let Some((_, id, why)) = stays.max_by(|a, b| a.0.total_cmp(&b.0)) else {
                continue;
            };
            for Part { shape, .. } in &self.parts {
                let query = trial.indexes.placer.query(trial.state, &shape.rules.demand);
                if query.fits(node, CapacityView::EMPTY) && !trial.could_host(shape, node)? {
                    blockers.push(Blocker::new(trial, Some(node), Cause::Stays(id, why)));
                    break;
                }
            }
            if blockers.len() == MAX_NODES_NAMED {
                break;
            }
        }
        Ok(blockers)
    }

    /// Moves gather room, and make none, unless charges differ from requests.
    fn is_enough_free(&self) -> bool {
        let state = &*self.trial.state;
        let nodes = || state.present_nodes().map(|node| state.usage(node));
        let free = |resource| -> i64 {
            let open = nodes().filter(|usage| usage.takes_work);
            open.map(|usage| usage.free(resource, When::Now).max(0))
                .sum()
        };
        nodes().any(|usage| usage.policies.is_some())
            || self
                .request()
                .amounts
                .iter()
                .all(|(resource, asked)| asked <= free(resource))
    }

    /// Whether moving its running replicas could let more of the waiting ones in.
    fn may_be_in_its_own_way(&self) -> bool {
        self.parts.iter().any(|part| part.shape.has_limits)
            && self
                .trial
                .state
                .job_status(self.job)
                .has_any(|counts| counts.active)
    }

    /// False only if some group cannot fit, even alone.
    fn has_room_in(&mut self, view: CapacityView) -> bool {
        let state = &*self.trial.state;
        self.parts.iter().all(|part| {
            let query = self
                .trial
                .indexes
                .placer
                .query(state, &part.shape.rules.demand);
            let topology = Topology::new(state, part.shape.rules.group);
            most_replicas(query, &topology, query.eligible.iter(), view) >= part.count.into()
        })
    }

    fn would_start(&mut self) -> Result<bool> {
        self.trial.spend(4 * self.trial.room.nodes().len())?;
        Ok(self.has_room_in(CapacityView::NOW) && self.starts(When::Now)?)
    }

    fn starts(&mut self, when: When) -> Result<bool> {
        self.trial.spend(1000)?;
        let Trial {
            state,
            indexes,
            progress,
            ..
        } = self.trial;
        Ok(nodes_for_whole_job(state, indexes, self.job, when, progress)?.is_some())
    }
}
