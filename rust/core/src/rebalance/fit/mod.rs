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
use super::trial::{Shape, Trial};
use crate::model::{GroupRef, JobId, Load, Result};
use crate::round::{nodes_for_whole_job, replicas_to_start};
use crate::rules::{CapacityView, PlacementRules, Topology, most_replicas};
use crate::state::When;

/// With held room, since the hold may be the job's own.
const ANY_ROOM: CapacityView = CapacityView::NOW.with_reserved();

pub fn run(trial: &mut Trial, job: JobId) -> Result<Outcome> {
    let replicas = replicas_to_start(trial.state, job);
    let count = replicas.iter().map(|&(_, count)| u64::from(count)).sum();
    let mut search = Search::new(trial, job, replicas);
    let cause = if count == 0 {
        Some(Cause::NotWaiting)
    } else if !search.is_within_quota() {
        Some(Cause::Quota)
    } else {
        search.run()?
    };
    Ok(Outcome {
        gain: if cause.is_none() { count } else { 0 },
        bound: count,
        blockers: Vec::from_iter(cause.map(|cause| Blocker::new(trial, None, cause))),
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
            shape: trial.shape(PlacementRules::of_group(state, state.queued(group))),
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
        if self.would_start()? {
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
            None => Some(Cause::NoRoom(
                "no moves were found that make room for the job",
            )),
        })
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
        if !self.has_room_in(ANY_ROOM) {
            return Ok(false);
        }
        self.trial.spend(1000)?;
        let Trial {
            state,
            indexes,
            progress,
            ..
        } = self.trial;
        Ok(nodes_for_whole_job(state, indexes, self.job, progress)?.is_some())
    }
}
