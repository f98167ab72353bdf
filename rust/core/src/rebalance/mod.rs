//! Finds moves of running work that empty nodes, even load, make room or relieve overload.
//!
//! Each goal tries moves on the real state, through the real rules, in a [`Trial`] that is undone.
//! Effort is counted in steps, so the same state gives the same plan.

mod balance;
mod blockers;
mod consolidate;
mod evacuation;
mod exchange;
mod fit;
mod loads;
mod make_room;
mod relaxation;
mod relieve;
mod room;
mod simplex;
mod targets;
mod trial;
mod under_way;

use fixedbitset::FixedBitSet;
use serde::{Deserialize, Serialize};

use crate::model::{AllocationId, JobId, Name, NodeId, Progress, Result, Seconds};
use crate::round::Indexes;
use crate::state::State;
use blockers::Blocker;
use loads::peak_load;
use trial::{PlannedMove, Trial};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Goal {
    Consolidate,
    Balance,
    Fit,
    Relieve,
}

pub struct Question {
    pub goal: Goal,
    pub max_moves: usize,
    /// The nodes that work may be taken from.
    pub nodes: FixedBitSet,
    /// For [`Goal::Fit`].
    pub job: Option<JobId>,
    pub min_age: Seconds,
}

#[derive(Serialize)]
pub struct RebalancePlan {
    goal: Goal,
    moves: Vec<ProposedMove>,
    gain: u64,
    bound: u64,
    freed: Vec<Name>,
    blockers: Vec<Blocker>,
    peak_load: (f32, f32),
}

#[derive(Serialize)]
struct ProposedMove {
    allocation: AllocationId,
    source: Name,
    target: Name,
    devices: Vec<u16>,
    job: Option<Name>,
    makes_room_for: Option<Name>,
}

/// What a goal has achieved with the moves that it leaves in its trial.
#[derive(Default)]
struct Outcome {
    gain: u64,
    bound: u64,
    blockers: Vec<Blocker>,
}

pub fn plan(
    state: &mut State,
    indexes: &mut Indexes,
    question: &Question,
    progress: &mut Progress,
) -> Result<RebalancePlan> {
    state.with_rollback(|state| {
        if matches!(question.goal, Goal::Balance | Goal::Relieve) {
            under_way::pretend_done(state, &mut indexes.placer);
        }
        // A job's own hold must not keep other work from getting out of its way.
        if let Some(job) = question
            .job
            .filter(|&job| state.reservation_of(job).is_some())
        {
            state.edit_pool(state.pool_of(job), |pool| pool.reservation = None);
        }
        let peak_before = peak_load(state);
        let trial = &mut Trial::new(state, indexes, question, progress)?;
        let outcome = match (question.goal, question.job) {
            (Goal::Consolidate, _) => consolidate::run(trial, &question.nodes)?,
            (Goal::Balance, _) => balance::run(trial, &question.nodes)?,
            (Goal::Relieve, _) => relieve::run(trial, &question.nodes)?,
            (Goal::Fit, job) => fit::run(trial, job.expect("the question has been checked"))?,
        };
        let (state, moves) = (&*trial.state, trial.moves());
        let mut sources: Vec<_> = moves.iter().map(|planned| planned.source).collect();
        // The nodes that are emptied for a job are about to be filled.
        sources.retain(|_| question.job.is_none());
        sources.sort_unstable();
        sources.dedup();
        let freed = sources.into_iter().filter(|&node| !trial.is_in_use(node));
        let propose = |planned| ProposedMove::new(state, planned, question.job);
        Ok(RebalancePlan {
            goal: question.goal,
            moves: moves.into_iter().map(propose).collect(),
            gain: outcome.gain,
            bound: outcome.bound,
            freed: freed.map(|node| node_name(state, node)).collect(),
            blockers: outcome.blockers,
            peak_load: (peak_before, peak_load(state)),
        })
    })
}

impl ProposedMove {
    fn new(state: &State, planned: PlannedMove, claimant: Option<JobId>) -> Self {
        let job = state.allocation(planned.allocation).job();
        Self {
            allocation: planned.allocation,
            source: node_name(state, planned.source),
            target: node_name(state, planned.target),
            devices: planned.devices,
            job: job.map(|job| job_name(state, job)),
            makes_room_for: claimant.map(|job| job_name(state, job)),
        }
    }
}

fn node_name(state: &State, node: NodeId) -> Name {
    state.node(node).spec.id.clone()
}

fn job_name(state: &State, job: JobId) -> Name {
    state.job(job).spec.id.clone()
}
