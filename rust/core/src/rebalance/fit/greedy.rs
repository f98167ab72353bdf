//! Makes room for one of a job's waiting replicas after another.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Part, Search};
use crate::model::{NodeId, Result};
use crate::rebalance::make_room::Reach;
use crate::rebalance::trial::{Mark, PlannedMove, Shape};
use crate::rules::{CapacityView, Request, Topology, most_replicas};

/// For a job that must be within one domain, so many are tried.
const MAX_DOMAINS: usize = 8;
const NODES_PER_REPLICA: usize = 16;
const MAX_NODES_KEPT: usize = 256;
/// For making room for one replica.
const MAX_EFFORT: u64 = 30_000_000;
/// The moves allowed for one replica in each try, with the levels of its [`Reach`].
const MOVES_AND_LEVELS: [(usize, usize); 6] = [(1, 0), (2, 0), (3, 1), (4, 1), (8, 1), (16, 0)];

impl Search<'_, '_, '_> {
    /// The fewest moves that it finds. They may be a few more than are allowed, so as to say how many.
    pub(super) fn greedy(&mut self) -> Result<Option<Vec<PlannedMove>>> {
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
            (
                Reverse(fitting(nodes, CapacityView::NOW)),
                lack.to_bits(),
                nodes[0],
            )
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
            let mut nearest = Vec::new();
            for left in (1..=count).rev() {
                let chooses =
                    Topology::new(self.trial.state, shape.rules.group).has_domain_to_choose();
                let request = Request {
                    group: shape.rules.group,
                    within: within.filter(|_| chooses),
                    may_wait: false,
                    ..Request::new(&shape.rules.demand)
                };
                self.trial.spend(100)?;
                let mut found = self.trial.indexes.placer.choose(self.trial.state, &request);
                if found.is_none()
                    && let Some(node) =
                        self.make_room(&shape, &request, max_moves, &mut nearest, left)?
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

    /// Finding the `nearest` nodes reads all nodes, so they are kept for the replicas that are `left`.
    fn make_room(
        &mut self,
        shape: &Shape,
        request: &Request,
        max_moves: usize,
        nearest: &mut Vec<NodeId>,
        left: u32,
    ) -> Result<Option<NodeId>> {
        if nearest.len() >= NODES_PER_REPLICA
            && let Some(node) = self.make_room_among(shape, nearest, max_moves)?
        {
            return Ok(Some(node));
        }
        let count = NODES_PER_REPLICA + (left as usize).min(MAX_NODES_KEPT);
        *nearest = self
            .trial
            .nearest_to_fitting(shape, usize::MAX, count, &|node| request.admits(node))?;
        self.make_room_among(shape, nearest, max_moves)
    }

    /// On one of the first few nodes, which it takes out of the list, with as few moves as it can.
    fn make_room_among(
        &mut self,
        shape: &Shape,
        nodes: &mut Vec<NodeId>,
        max_moves: usize,
    ) -> Result<Option<NodeId>> {
        let made = self.trial.move_count();
        let max_effort = self.trial.effort + MAX_EFFORT;
        let any = [(max_moves, 0), (max_moves, 1)];
        for (moves, levels) in MOVES_AND_LEVELS.into_iter().chain(any) {
            let reach = Reach {
                displaced: moves,
                levels,
                max_moves: made.saturating_add(moves).min(max_moves),
                max_effort,
            };
            for position in 0..nodes.len().min(NODES_PER_REPLICA) {
                if self.trial.make_room_on(shape, nodes[position], reach)? {
                    return Ok(Some(nodes.remove(position)));
                }
            }
        }
        Ok(None)
    }
}
