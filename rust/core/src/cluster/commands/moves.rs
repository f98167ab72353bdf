//! Accepts moves for later rounds to carry out, and says how they stand.

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use super::live_allocation;
use crate::cluster::{Cluster, Now};
use crate::model::{
    AllocationId, At, JobId, MoveId, Name, NodeId, Progress, Result, Seconds, require,
};
use crate::round::nodes_for_whole_job;
use crate::rules::{
    CapacityView, PlacementRules, keeps_node_in_use, why_immovable, why_no_new_move,
};
use crate::state::{
    Allocation, Claim, DropReason, Effect, Move, MoveBatch, MoveStage, State, When,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a Move")]
pub struct MoveSpec {
    pub allocation: i64,
    pub source: Name,
    pub target: Name,
    #[serde(default)]
    pub devices: Vec<u16>,
    /// Only for people to read.
    #[serde(default)]
    pub job: Option<Name>,
    #[serde(default)]
    pub makes_room_for: Option<Name>,
}

#[derive(Serialize)]
pub struct MoveStatus {
    allocation: AllocationId,
    source: Name,
    target: Name,
    devices: Vec<u16>,
    status: &'static str,
    reason: Option<String>,
    replacement: Option<AllocationId>,
}

impl Cluster {
    /// Giving a move again while it is under way does nothing.
    pub fn add_moves(
        &mut self,
        specs: &[MoveSpec],
        progress_deadline: Option<Seconds>,
        now: Now,
        progress: &mut Progress,
    ) -> Result<Vec<MoveStatus>> {
        self.at_time(now, |cluster| {
            let moves = resolve(&cluster.state, specs)?;
            let claimant = claimant_of(&cluster.state, specs)?;
            let first = cluster.state.stored().moves.next_id();
            let mut next = first;
            let mut ids = Vec::with_capacity(moves.len());
            let claim = match claimant {
                Some(job) => cluster.claim_after(&moves, job, progress)?,
                None => None,
            };
            let has_hold = (claim.as_ref())
                .is_some_and(|claim| cluster.state.reservation_of(claim.job).is_some());
            for mut record in moves {
                progress.check_interrupt(ids.len() as u64)?;
                if let Some(known) = same_move_under_way(&cluster.state, &record) {
                    ids.push(known);
                    continue;
                }
                record.stage = cluster
                    .accept(&mut record, has_hold)
                    .unwrap_or_else(MoveStage::Dropped);
                cluster
                    .state
                    .apply(Effect::Move(next, Some(Box::new(record))));
                ids.push(next);
                next = next.next();
            }
            let state = &mut cluster.state;
            if next != first {
                state.forget_past_moves();
                let is_over = state.aggregates().moves.under_way.last() < Some(&first);
                let batch = MoveBatch {
                    end: next,
                    progress_deadline,
                    progress_at: state.now(),
                    claim: claim.filter(|_| !is_over),
                    is_over,
                };
                state.apply(Effect::MoveBatch(first, Some(Box::new(batch))));
                close_emptied_nodes(state, first);
            }
            Ok(ids.into_iter().map(|id| status_of(state, id)).collect())
        })
    }

    pub fn cancel_moves(&mut self, now: Now) -> Result<()> {
        self.at_time(now, |Self { state, .. }| {
            for id in state.aggregates().moves.batches_under_way.clone() {
                state.abandon_moves(id, DropReason::Cancelled);
            }
            Ok(())
        })
    }

    pub fn moves(&self) -> Vec<MoveStatus> {
        let ids = self.state.stored().moves.each.keys();
        ids.map(|&id| status_of(&self.state, id)).collect()
    }

    /// Chooses the move's devices if it has none. Whether room will come is for the rounds to judge.
    /// It may use the held room of the job that it makes room for.
    fn accept(
        &mut self,
        record: &mut Move,
        includes_reserved: bool,
    ) -> Result<MoveStage, DropReason> {
        let state = &self.state;
        let old = state.stored().allocations.get(record.allocation);
        let old = (old.filter(|old| old.status.is_active())).ok_or(DropReason::Ended)?;
        let target = state.usage(record.target);
        if old.node != record.source {
            return Err(DropReason::NotOnSource);
        } else if let Some(why) = why_no_new_move(state, old) {
            return Err(DropReason::Immovable(why));
        } else if !target.takes_work || target.is_closed_by_moves() {
            return Err(DropReason::TargetClosed);
        }
        let rules = PlacementRules::of(state, old);
        let query = self.indexes.placer.query(state, &rules.demand);
        let assign = |view| query.assign_move(old, record.target, &record.devices, view);
        let free = [When::Now, When::AfterExits].into_iter().find_map(|when| {
            assign(CapacityView {
                when,
                includes_reserved,
            })
        });
        let awaits_other_moves = || {
            let mut others = target.allocations.iter();
            others.any(|&other| state.move_of(other).is_some())
        };
        let would_take_held_room = free.is_none()
            && target.reservation.is_some()
            && !target.has_incoming_moves()
            && !awaits_other_moves();
        if would_take_held_room {
            return Err(DropReason::NoRoom);
        }
        let assignment = free.or_else(|| assign(CapacityView::EMPTY));
        let assignment = assignment.ok_or(DropReason::TargetUnsuitable)?;
        let reservation = query.reservation_for(old, &assignment);
        record.devices = assignment.devices;
        Ok(MoveStage::Waiting(reservation))
    }

    /// `None` if the job could not start even after the moves.
    fn claim_after(
        &mut self,
        moves: &[Move],
        job: JobId,
        progress: &mut Progress,
    ) -> Result<Option<Claim>> {
        let Self { state, indexes, .. } = self;
        indexes.sync(state);
        let view = CapacityView {
            when: When::Now,
            includes_reserved: state.reservation_of(job).is_some(),
        };
        let nodes = state.with_rollback(|state| {
            for record in moves {
                let old = state.stored().allocations.get(record.allocation);
                let assignment = old
                    .filter(|old| old.status.is_active() && why_immovable(state, old).is_none())
                    .and_then(|old| {
                        let rules = PlacementRules::of(state, old);
                        let query = indexes.placer.query(state, &rules.demand);
                        query.assign_move(old, record.target, &record.devices, view)
                    });
                if let Some(assignment) = assignment {
                    state.pretend_moved(record.allocation, assignment);
                }
            }
            nodes_for_whole_job(state, indexes, job, When::Now, progress)
        })?;
        Ok(nodes.map(|nodes| Claim {
            job,
            submit_seq: state.job(job).submit_seq,
            nodes: nodes.into(),
        }))
    }
}

/// With ids in place of names. Each is dropped until it has been accepted.
fn resolve(state: &State, specs: &[MoveSpec]) -> Result<Vec<Move>> {
    let mut seen = FxHashSet::default();
    let mut resolve_one = |spec: &MoveSpec| {
        live_allocation(state, spec.allocation).at("allocation")?;
        require!(
            seen.insert(spec.allocation),
            "allocation",
            "{} is given twice",
            spec.allocation
        );
        let source = state.node_id(&spec.source).at("source")?;
        let target = state.node_id(&spec.target).at("target")?;
        require!(source != target, "target", "must not be the source");
        let mut devices = spec.devices.clone();
        devices.sort_unstable();
        Ok(Move {
            allocation: AllocationId(spec.allocation.unsigned_abs()),
            source,
            target,
            devices,
            stage: MoveStage::Dropped(DropReason::Ended),
            empties_source: false,
        })
    };
    let each = specs.iter().enumerate();
    each.map(|(row, spec)| resolve_one(spec).at(("moves", row)))
        .collect()
}

/// The job that the moves make room for. One that has been collected is like one that has stopped.
fn claimant_of(state: &State, specs: &[MoveSpec]) -> Result<Option<JobId>> {
    let mut first = None;
    for (row, spec) in specs.iter().enumerate() {
        if let Some(name) = &spec.makes_room_for {
            let first = *first.get_or_insert(name);
            require!(
                first == name,
                ("moves", row, "makes_room_for"),
                "the moves of one call can make room for only one job, not {first:?} and {name:?}"
            );
        }
    }
    Ok(first.and_then(|name| state.find_job(name)))
}

fn same_move_under_way(state: &State, record: &Move) -> Option<MoveId> {
    let id = *state
        .aggregates()
        .moves
        .by_allocation
        .get(&record.allocation)?;
    let known = state.move_record(id);
    (known.source == record.source && known.target == record.target).then_some(id)
}

/// A node is being emptied if all that keeps it in use is to move off it, and nothing onto it.
fn close_emptied_nodes(state: &mut State, batch: MoveId) {
    let ids: Vec<_> = state.moves_under_way(batch).collect();
    let is_emptied = |&node: &NodeId| {
        let is_leaving = |other: &Allocation| {
            !keeps_node_in_use(state, other) || state.move_of(other.id).is_some()
        };
        !state.usage(node).has_incoming_moves() && state.allocations_on(node).all(is_leaving)
    };
    let sources: FxHashSet<_> = ids.iter().map(|&id| state.move_record(id).source).collect();
    let emptied: FxHashSet<_> = sources.into_iter().filter(is_emptied).collect();
    for id in ids {
        if emptied.contains(&state.move_record(id).source) {
            state.edit_move(id, |record| record.empties_source = true);
        }
    }
}

fn status_of(state: &State, id: MoveId) -> MoveStatus {
    let record = state.move_record(id);
    let (status, replacement, reason) = match record.stage {
        MoveStage::Waiting(_) => ("waiting", None, None),
        MoveStage::Started(new) => ("started", Some(new), None),
        MoveStage::Done(new) => ("done", Some(new), None),
        MoveStage::Dropped(reason) => ("dropped", None, Some(reason.describe())),
    };
    MoveStatus {
        allocation: record.allocation,
        source: state.node(record.source).spec.id.clone(),
        target: state.node(record.target).spec.id.clone(),
        devices: record.devices.clone(),
        status,
        reason,
        replacement,
    }
}
