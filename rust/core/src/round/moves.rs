//! Carries out moves, in order and within their groups' floors, and drops those that have gone stale.

use rustc_hash::{FxHashMap, FxHashSet};

use super::Round;
use super::placement::PlacementOptions;
use crate::model::{AllocationId, GroupRef, JobId, JobType, MoveId, NodeId, OnDrain, Result};
use crate::queue::{Cause, Missing, Pace, has_waiting};
use crate::rules::{
    CapacityView, MoveTurn, PlacementRules, Tentative, Topology, budgets_let_stop, why_immovable,
};
use crate::state::{
    Allocation, AllocationReason, Assignment, CounterId, DropReason, HealthWait, Immovable, Move,
    MoveStage, MoveTotals, ReplicaOrigin, State, Status, When,
};

/// Holds that were there first were judged when the move was accepted, and later ones come after it.
const VIEW: CapacityView = CapacityView::NOW.with_reserved();

/// What the moves that have started, and the waiting ones looked at so far, are yet to change.
#[derive(Default)]
struct InFlight {
    sources: FxHashSet<NodeId>,
    /// With what the waiting moves will bring.
    targets: FxHashMap<NodeId, MoveTotals>,
    jobs: FxHashSet<JobId>,
    /// The copies that count limits do not count: those that have yet to exit, or to start.
    replicas: Tentative,
    /// The counters of hard spreads and of rules across jobs in which they count.
    counters: FxHashSet<CounterId>,
}

enum Readiness {
    Ready(Assignment),
    /// Another move, or an exit, may yet make room.
    NotYet,
    Stale(DropReason),
}

impl Round<'_, '_> {
    /// Before updates and the queue are served: drops the moves that are stale.
    pub(super) fn review_moves(&mut self) -> Result<()> {
        self.advance_moves(false).map(drop)
    }

    /// After all else, since a move's room is kept and its group's missing replicas go first.
    pub(super) fn start_moves(&mut self) -> Result<()> {
        if self.state.aggregates().moves.batches_under_way.is_empty() || self.needs_another_pass {
            return Ok(());
        }
        self.needs_another_pass |= self.advance_moves(true)? || self.drop_lapsed_moves();
        Ok(())
    }

    /// Places the jobs whose moves are all over, ahead of the queue, and opens their nodes.
    pub(super) fn serve_claims(&mut self) -> Result<()> {
        for id in self.state.aggregates().moves.batches_under_way.clone() {
            if self.state.moves_under_way(id).next().is_some() {
                continue;
            }
            let claimant = waiting_claimant(self.state, id);
            // Replacements and system jobs have been tried while its nodes were closed.
            self.needs_another_pass |= self.state.move_batch(id).claim.is_some();
            self.state.edit_move_batch(id, |batch| batch.claim = None);
            if let Some(job) = claimant {
                self.place_whole_job(job, When::Now)?;
            }
        }
        Ok(())
    }

    /// Notes when moves lapse, and when a copy that holds one up will be assumed healthy.
    pub(super) fn look_ahead_to_moves(&mut self) {
        let state = &*self.state;
        let index = &state.aggregates().moves;
        for &batch in &index.batches_under_way {
            self.outlook.add_event(state.move_batch(batch).lapses_at());
        }
        for &id in &index.under_way {
            let old = state
                .stored()
                .allocations
                .get(state.move_record(id).allocation);
            if let Some(origin) = old.and_then(Allocation::replica) {
                let next = state.next_assumed_healthy(origin.group_ref());
                self.outlook.add_event(next);
            }
        }
    }

    /// Returns whether any move has changed.
    fn advance_moves(&mut self, mut may_start: bool) -> Result<bool> {
        if self.state.aggregates().moves.under_way.is_empty() {
            return Ok(false);
        }
        let start = self.state.savepoint();
        self.drop_unclaimed_moves();
        let ids = Vec::from_iter(self.state.aggregates().moves.under_way.iter().copied());
        let mut in_flight = InFlight::default();
        let mut waiting = Vec::new();
        for id in ids {
            let record = self.state.move_record(id);
            let MoveStage::Started(new) = record.stage else {
                waiting.push(id);
                continue;
            };
            match why_abandoned(self.state, record.allocation, new) {
                Some(reason) => self.state.set_move_stage(id, MoveStage::Dropped(reason)),
                None => in_flight.add(self.state, record),
            }
        }
        // What has come free is offered to the queue first.
        may_start &= !self.state.has_changed_since(start);
        for id in waiting {
            self.check_interrupt()?;
            match self.readiness(id, &in_flight) {
                Readiness::Stale(reason) => {
                    self.state.set_move_stage(id, MoveStage::Dropped(reason));
                    may_start = false;
                    continue;
                }
                Readiness::Ready(assignment) if may_start => self.start_move(id, assignment),
                Readiness::Ready(_) | Readiness::NotYet => {}
            }
            in_flight.add(self.state, self.state.move_record(id));
        }
        Ok(self.state.has_changed_since(start))
    }

    fn readiness(&mut self, id: MoveId, in_flight: &InFlight) -> Readiness {
        let state = &*self.state;
        let record = state.move_record(id);
        let Some(old) = active(state, record.allocation) else {
            let stopped = state.stored().allocations.get(record.allocation);
            return Readiness::Stale(match stopped.map(|old| old.reason) {
                Some(AllocationReason::Preempted) => DropReason::Preempted,
                _ => DropReason::Ended,
            });
        };
        if let Some(why) = why_immovable(state, old) {
            return Readiness::Stale(DropReason::Immovable(why));
        }
        let target = record.target;
        if !state.usage(target).takes_work {
            return Readiness::Stale(DropReason::TargetClosed);
        }
        let rules = PlacementRules::of(state, old);
        let none = MoveTotals::default();
        let turn = MoveTurn {
            id,
            earlier: in_flight.targets.get(&target).unwrap_or(&none),
        };
        let query = self.placer.query(state, &rules.demand).for_move(turn);
        let assign = |view| query.assign_move(old, target, &record.devices, view);
        let stale_unless = |may_change: bool, reason| {
            if may_change {
                Readiness::NotYet
            } else {
                Readiness::Stale(reason)
            }
        };
        let Some(assignment) = assign(VIEW) else {
            if assign(CapacityView::EMPTY).is_none() {
                return Readiness::Stale(DropReason::TargetUnsuitable);
            }
            let usage = state.usage(target);
            // An earlier move keeps its whole request, and may then be charged less.
            let may_cost_less = usage.policies.is_some() && in_flight.targets.contains_key(&target);
            let may_change =
                may_cost_less || in_flight.sources.contains(&target) || usage.stopping > 0;
            return stale_unless(may_change, DropReason::NoRoom);
        };
        // A copy that is in flight can rule a domain out, but cannot make it the job's.
        let topology = rules.topology(state);
        if (topology.balanced_counters()).any(|id| in_flight.counters.contains(&id)) {
            return Readiness::NotYet;
        }
        let is_allowed = topology.allows_move(old.node, target);
        if !(is_allowed && in_flight.replicas.allows_move(&topology, target)) {
            let are_peers_changing = topology.exits_before(target).next().is_some()
                || (topology.awaited_counters()).any(|id| in_flight.counters.contains(&id));
            let may_change =
                are_peers_changing || old.job().is_some_and(|job| in_flight.jobs.contains(&job));
            return stale_unless(may_change, DropReason::CountLimit);
        }
        Readiness::Ready(assignment)
    }

    /// Unless its group's pace or floor makes it wait.
    fn start_move(&mut self, id: MoveId, assignment: Assignment) {
        let old = self
            .state
            .allocation(self.state.move_record(id).allocation)
            .clone();
        let surges = match old.replica() {
            Some(origin) => self.way_to_move(&old, origin.group_ref()),
            None => budgets_let_stop(self.state, &old).then_some(false),
        };
        let Some(surges) = surges else {
            return;
        };
        let new = self.state.next_allocation_id();
        let tracks = self.state.stored().tracks(old.id).into();
        self.state.set_move_stage(id, MoveStage::Started(new));
        if !surges {
            self.stop(old.id, AllocationReason::Moved);
        }
        match old.replica() {
            Some(origin) => self.issue_moved_replica(origin, surges, assignment),
            None => self.issue_moved_row(&old, assignment),
        }
        self.state.edit_allocation(new, |allocation| {
            allocation.details_mut().moved_from = Some(old.id);
        });
        self.state.inherit_usage(new, tracks);
    }

    /// Whether the new copy starts beside the old one. `None` if it may do neither that nor replace it.
    fn way_to_move(&self, old: &Allocation, group: GroupRef) -> Option<bool> {
        if self.state.job(group.job).spec.kind != JobType::Service {
            return budgets_let_stop(self.state, old).then_some(false);
        }
        let pace = Pace::new(self.state, group, Missing::Unplaceable);
        if pace.drain_budget().is_zero() {
            return None;
        }
        let surges = pace.surge_budget() > 0
            && self.state.job(group.job).on_drain(old) != Some(OnDrain::Evict)
            && self.policies[old.owner].is_within_quota(self.state, old.owner, &old.ask);
        (surges || pace.may_replace(old, Cause::Drain)).then_some(surges)
    }

    fn issue_moved_replica(&mut self, origin: ReplicaOrigin, surges: bool, to: Assignment) {
        let group = origin.group_ref();
        let is_gated = self.state.job(group.job).uses_health_checks(group.group);
        let options = PlacementOptions {
            health_wait: is_gated.then_some(HealthWait::Restart),
            ..PlacementOptions::new(group.current())
        };
        let index = origin.index;
        let replica = group.replica(if surges { index.extra() } else { index });
        self.issue(&options, replica, to, AllocationReason::Moved);
    }

    fn issue_moved_row(&mut self, old: &Allocation, to: Assignment) {
        self.issue_allocation(Allocation {
            reason: AllocationReason::Moved,
            ..(self.state).new_allocation(old.owner, old.ask.clone(), old.origin, to)
        });
    }

    /// Drops the waiting moves that were to make room for a job which no longer waits.
    fn drop_unclaimed_moves(&mut self) {
        for id in self.state.aggregates().moves.batches_under_way.clone() {
            if self.state.move_batch(id).claim.is_some()
                && waiting_claimant(self.state, id).is_none()
            {
                self.state.drop_waiting_moves(id, DropReason::JobNotWaiting);
            }
        }
    }

    /// Returns whether there were any.
    fn drop_lapsed_moves(&mut self) -> bool {
        let start = self.state.savepoint();
        for id in self.state.aggregates().moves.batches_under_way.clone() {
            let lapses_at = self.state.move_batch(id).lapses_at();
            if lapses_at.is_some_and(|time| time <= self.state.now()) {
                self.state.abandon_moves(id, DropReason::NoProgress);
            }
        }
        self.state.has_changed_since(start)
    }
}

impl InFlight {
    fn add(&mut self, state: &State, record: &Move) {
        let old = state.allocation(record.allocation);
        let is_waiting = matches!(record.stage, MoveStage::Waiting(_));
        self.sources.insert(record.source);
        if let MoveStage::Waiting(reservation) = &record.stage {
            let totals = self.targets.entry(record.target).or_default();
            totals.add_all(&reservation.totals, 1);
        }
        self.jobs.extend(old.job());
        let uncounted = if is_waiting {
            Some(record.target)
        } else {
            (old.status == Status::Stopping).then_some(record.source)
        };
        let is_live = |it: ReplicaOrigin| state.job(it.job).live_revision(it.group).is_some();
        if !old.replica().is_none_or(is_live) {
            return;
        }
        let topology = Topology::of_allocation(state, old);
        self.counters
            .extend(topology.counted_in().chain(topology.balanced_counters()));
        if let Some(node) = uncounted {
            self.replicas.add(&topology, node, 1);
        }
    }
}

/// Why a move that has started is dropped, if it is.
fn why_abandoned(state: &State, old: AllocationId, new: AllocationId) -> Option<DropReason> {
    let old = active(state, old)?;
    // The new allocation is a surge copy, and has yet to take over.
    let is_updating = old.job().is_some_and(|id| {
        let job = state.job(id);
        job.stable.is_some() || job.is_outdated(old) || job.spec.gang
    });
    if active(state, new).is_none() {
        return Some(DropReason::ReplacementStopped);
    }
    is_updating.then_some(DropReason::Immovable(Immovable::BeingReplaced))
}

fn active(state: &State, id: AllocationId) -> Option<&Allocation> {
    let allocation = state.stored().allocations.get(id);
    allocation.filter(|allocation| allocation.status.is_active())
}

/// The job that a batch makes room for, if it still waits.
fn waiting_claimant(state: &State, batch: MoveId) -> Option<JobId> {
    let claim = state.move_batch(batch).claim.as_ref()?;
    state.live_job(claim.job, claim.submit_seq)?;
    has_waiting(state, claim.job).then_some(claim.job)
}
