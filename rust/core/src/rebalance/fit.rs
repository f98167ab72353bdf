//! Finds few moves after which all of a waiting job can start.
//!
//! A greedy search makes room for one replica after another. Where the cluster is small enough, every
//! shorter series of moves is then tried. The round's own code judges whether the job would start.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::Outcome;
use super::blockers::{Blocker, Cause};
use super::make_room::Reach;
use super::trial::{Mark, PlannedMove, Shape, Trial};
use crate::model::{AllocationId, GroupRef, JobId, Load, NodeId, Result};
use crate::round::{nodes_for_whole_job, replicas_to_start};
use crate::rules::{CapacityView, PlacementRules, Request, Topology, most_replicas};
use crate::state::When;

/// For a job that must be within one domain, so many are tried.
const MAX_DOMAINS: usize = 8;
const NODES_PER_REPLICA: usize = 16;
/// The exhaustive search is for clusters with at most so many pairs of an allocation and a node.
const MAX_PAIRS: usize = 20_000;
const MAX_DEPTH: usize = 4;
const EFFORT_OF_EXHAUSTIVE_SEARCH: u64 = 100_000_000;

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
    /// What the job may use: with held room, if it has the hold.
    view: CapacityView,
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
        let view = CapacityView::NOW.with_reserved();
        Self {
            trial,
            job,
            parts,
            view,
        }
    }

    fn is_within_quota(&self) -> bool {
        let mut request = Load::default();
        for part in &self.parts {
            request.add_ask(&part.shape.rules.demand.ask, part.count.into());
        }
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
        self.trial
            .spend(4 * self.trial.state.stored().nodes.len())?;
        if !self.has_room_in(self.view) {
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

    /// The fewest moves that it finds. They may be a few more than are allowed, so as to say how many.
    fn greedy(&mut self) -> Result<Option<Vec<PlannedMove>>> {
        let mut best = None::<Vec<_>>;
        for domain in self.domains() {
            let max_moves = match &best {
                Some(moves) => moves.len() - 1,
                None => self.trial.max_moves.saturating_mul(2).saturating_add(100),
            };
            let is_placed = self.place_all(domain.as_deref(), max_moves)?;
            let moves = self.trial.moves();
            if is_placed && !moves.is_empty() {
                self.trial.replay(moves)?;
                if self.would_start()? {
                    best = Some(self.trial.moves());
                }
            }
            self.trial.undo_to(Mark::default());
        }
        Ok(best)
    }

    /// The sets of nodes to try, each sorted. `None` is all nodes.
    fn domains(&mut self) -> Vec<Option<Vec<NodeId>>> {
        let state = &*self.trial.state;
        let is_free_to_choose =
            |part: &&Part| Topology::new(state, part.shape.rules.group).has_domain_to_choose();
        let Some(part) = self.parts.iter().find(is_free_to_choose) else {
            return vec![None];
        };
        let topology = Topology::new(state, part.shape.rules.group);
        let query = self
            .trial
            .indexes
            .placer
            .query(state, &part.shape.rules.demand);
        let mut by_domain = BTreeMap::<_, Vec<_>>::new();
        for node in state.present_nodes() {
            by_domain
                .entry(topology.fixed_domains_of(node))
                .or_default()
                .push(node);
        }
        let fitting =
            |nodes: &[NodeId], view| most_replicas(query, &topology, nodes.iter().copied(), view);
        let mut domains: Vec<_> = by_domain.into_values().collect();
        domains.retain(|nodes| fitting(nodes, CapacityView::EMPTY) >= part.count.into());
        domains.sort_by_cached_key(|nodes| {
            let need = self.trial.room.need(&query.demand.ask);
            let mut lacks: Vec<_> = nodes
                .iter()
                .filter_map(|&node| self.trial.room.lack(&need, node))
                .collect();
            lacks.sort_by(f32::total_cmp);
            let lack: f32 = lacks.iter().take(part.count as usize).sum();
            (Reverse(fitting(nodes, self.view)), lack.to_bits(), nodes[0])
        });
        domains.into_iter().take(MAX_DOMAINS).map(Some).collect()
    }

    /// Those of the job's groups that choose a domain do so `within` these nodes.
    fn place_all(&mut self, within: Option<&[NodeId]>, max_moves: usize) -> Result<bool> {
        for position in 0..self.parts.len() {
            let Part {
                group,
                count,
                ref shape,
            } = self.parts[position];
            let shape = shape.clone();
            for _ in 0..count {
                let chooses =
                    Topology::new(self.trial.state, shape.rules.group).has_domain_to_choose();
                let request = Request {
                    group: shape.rules.group,
                    within: within.filter(|_| chooses),
                    may_wait: false,
                    may_use_reservation: self.has_hold(),
                    ..Request::new(&shape.rules.demand)
                };
                self.trial.spend(100)?;
                let mut found = self.trial.indexes.placer.choose(self.trial.state, &request);
                if found.is_none()
                    && let Some(node) = self.make_room(&shape, &request, max_moves)?
                {
                    found = self
                        .trial
                        .indexes
                        .placer
                        .choose_on(self.trial.state, &request, node);
                }
                let Some(assignment) = found else {
                    return Ok(false);
                };
                self.trial.place(group, assignment);
            }
        }
        Ok(true)
    }

    fn has_hold(&self) -> bool {
        let state = &*self.trial.state;
        let reservation = state.reservation(state.pool_of(self.job));
        reservation.is_some_and(|held| held.is_for(state.job(self.job)))
    }

    /// With as few moves as it can.
    fn make_room(
        &mut self,
        shape: &Shape,
        request: &Request,
        max_moves: usize,
    ) -> Result<Option<NodeId>> {
        let made = self.trial.move_count();
        let budgets = [
            (1, 0),
            (2, 0),
            (3, 1),
            (4, 1),
            (8, 1),
            (16, 0),
            (max_moves, 0),
            (max_moves, 1),
        ];
        for (moves, levels) in budgets {
            let reach = Reach {
                nodes: NODES_PER_REPLICA,
                displaced: moves,
                levels,
                max_moves: made.saturating_add(moves).min(max_moves),
            };
            if let Some(node) = self
                .trial
                .make_room(shape, reach, &|node| request.admits(node))?
            {
                return Ok(Some(node));
            }
        }
        Ok(None)
    }

    /// Tries every series of up to so many moves, the shorter first, as far as the effort goes.
    fn exhaustive(&mut self, max_moves: usize) -> Result<bool> {
        let state = &*self.trial.state;
        let nodes: Vec<_> = state.present_nodes().collect();
        let all = nodes
            .iter()
            .flat_map(|&node| &state.usage(node).allocations);
        let movable: Vec<_> = all.copied().filter(|&id| self.trial.may_move(id)).collect();
        if movable.len() * nodes.len() > MAX_PAIRS {
            return Ok(false);
        }
        let space = Space {
            movable,
            nodes,
            max_effort: self.trial.effort + EFFORT_OF_EXHAUSTIVE_SEARCH,
        };
        for depth in 1..=max_moves.min(MAX_DEPTH) {
            if self.try_series(&space, depth, None)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Makes exactly `depth` more moves after which the job would start, or changes nothing.
    fn try_series(&mut self, space: &Space, depth: usize, last: Option<LastMove>) -> Result<bool> {
        if depth == 0 {
            return self.would_start();
        }
        for &id in &space.movable {
            let Some(shape) = self.trial.shape_of_unmoved(id).cloned() else {
                continue;
            };
            let allocation = self.trial.state.allocation(id);
            let (source, job) = (allocation.node, allocation.job());
            if depth == 1 && job != Some(self.job) && !self.is_of_use(source) {
                continue;
            }
            for &target in &space.nodes {
                // Moves that do not depend on each other are tried in one order only.
                let is_out_of_order = last.is_some_and(|last| {
                    id < last.id && target != last.source && !(shape.has_limits && job == last.job)
                });
                if target == source || is_out_of_order || self.trial.effort > space.max_effort {
                    continue;
                }
                for devices in self.device_choices(&shape, target)? {
                    let start = self.trial.mark();
                    if self.trial.try_move(id, target, &devices)
                        && self.try_series(space, depth - 1, Some(LastMove { id, source, job }))?
                    {
                        return Ok(true);
                    }
                    self.trial.undo_to(start);
                }
            }
        }
        Ok(false)
    }

    fn is_of_use(&mut self, node: NodeId) -> bool {
        self.parts.iter().any(|part| {
            let query = self
                .trial
                .indexes
                .placer
                .query(self.trial.state, &part.shape.rules.demand);
            query.fits(node, CapacityView::EMPTY)
        })
    }

    /// None if the shape does not fit.
    fn device_choices(&mut self, shape: &Shape, node: NodeId) -> Result<Vec<Vec<u16>>> {
        self.trial.spend(4)?;
        let query = self
            .trial
            .indexes
            .placer
            .query(self.trial.state, &shape.rules.demand);
        if !query.fits(node, CapacityView::NOW) {
            return Ok(Vec::new());
        }
        let choices = query.device_choices(node, When::Now, |_| ()).into_iter();
        Ok(choices
            .map(|set| set.ones().map(|index| index as u16).collect())
            .collect())
    }
}

struct Space {
    movable: Vec<AllocationId>,
    nodes: Vec<NodeId>,
    max_effort: u64,
}

#[derive(Clone, Copy)]
struct LastMove {
    id: AllocationId,
    source: NodeId,
    job: Option<JobId>,
}
