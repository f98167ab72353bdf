//! Lists the candidates for garbage collection: every finished record, with what keeps it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::unfinished::why_job_is_unfinished;
use super::{FinishedRecord, KeepReason, Owner};
use crate::model::{
    AllocationId, DeploymentId, JobId, JobType, NodeId, NodeStatus, RecordKey, ReplicaRef, Time,
};
use crate::state::{Allocation, DeploymentStatus, JobRecord, Phase, ReplicaOrigin, State, Status};

/// Jobs in order of submission, each followed by its records; then rows; then nodes.
pub fn finished_records(state: &State) -> Vec<FinishedRecord> {
    let mut list = RecordList::new(state);
    let mut jobs: Vec<_> = state.job_ids().collect();
    jobs.sort_unstable_by_key(|&id| state.job(id).submit_seq);
    for job in jobs {
        list.add_job(job);
    }
    list.add_rows(state.stored().allocations.iter());
    for id in state.node_ids() {
        list.add_node(id);
    }
    list.records
}

impl FinishedRecord {
    fn new(key: RecordKey, status: &'static str, since: Time) -> Self {
        Self {
            key,
            status,
            since,
            job: None,
            user: None,
            node: None,
            job_row: None,
            evaluation_row: None,
            kept_because: None,
        }
    }
}

fn allocation_record(state: &State, allocation: &Allocation) -> FinishedRecord {
    FinishedRecord {
        user: Some(state.owner(allocation.owner).user.clone()),
        node: Some(state.node(allocation.node).spec.id.clone()),
        ..FinishedRecord::new(
            RecordKey::Allocation(allocation.id),
            allocation.status.as_str(),
            allocation.changed_at,
        )
    }
}

pub(super) struct RecordList<'a> {
    state: &'a State,
    pub records: Vec<FinishedRecord>,
}

/// The job whose records are being listed.
#[derive(Clone, Copy)]
struct Parent<'a> {
    id: JobId,
    record: &'a JobRecord,
    /// `None` if it is not finished.
    row: Option<u32>,
}

/// What a job's allocations say about its other records.
struct AllocationSummary {
    /// By position among the job's evaluations.
    has_live_allocation: Vec<bool>,
    live_deployments: FxHashSet<DeploymentId>,
    /// For each replica whose latest allocation failed.
    last_failures: FxHashMap<ReplicaRef, AllocationId>,
}

impl<'a> RecordList<'a> {
    pub fn new(state: &'a State) -> Self {
        Self {
            state,
            records: Vec::new(),
        }
    }

    /// Those of these allocations that are rows, and have ended.
    pub fn add_rows(&mut self, allocations: impl Iterator<Item = &'a Allocation>) {
        for allocation in allocations {
            if allocation.status.is_terminal() && allocation.job().is_none() {
                self.add(allocation_record(self.state, allocation));
            }
        }
    }

    /// If it is down.
    pub fn add_node(&mut self, id: NodeId) {
        let (state, node) = (self.state, self.state.node(id));
        if node.removed || node.status != NodeStatus::Down {
            return;
        }
        let since = node.status_since.unwrap_or(state.now());
        self.add(FinishedRecord {
            node: Some(node.spec.id.clone()),
            kept_because: (!state.usage(id).allocations.is_empty()).then_some(KeepReason::LiveWork),
            ..FinishedRecord::new(RecordKey::Node(node.spec.id.clone()), "down", since)
        });
    }

    /// Returns its row.
    fn add(&mut self, mut record: FinishedRecord) -> u32 {
        let pins = &self.state.stored().pins;
        let is_pinned = |job: &Owner| pins.contains(&RecordKey::Job(job.name.clone()));
        if pins.contains(&record.key) {
            record.kept_because = Some(KeepReason::Pinned);
        } else if !pins.is_empty() && record.job.as_ref().is_some_and(is_pinned) {
            record.kept_because = Some(KeepReason::JobPinned);
        }
        self.records.push(record);
        self.records.len() as u32 - 1
    }

    fn add_child(
        &mut self,
        parent: Parent,
        record: FinishedRecord,
        kept_because: Option<KeepReason>,
    ) -> u32 {
        let spec = &parent.record.job.spec;
        self.add(FinishedRecord {
            job: Some(Owner {
                id: parent.id,
                name: spec.id.clone(),
                kind: spec.kind,
            }),
            user: Some(spec.user.clone()),
            job_row: parent.row,
            kept_because,
            ..record
        })
    }

    pub fn add_job(&mut self, id: JobId) {
        let state = self.state;
        let job = state.job(id);
        let mut parent = Parent {
            id,
            record: state.job_record(id),
            row: None,
        };
        if why_job_is_unfinished(state, id).is_none() {
            let status = if job.stopped { "stopped" } else { "finished" };
            let record =
                FinishedRecord::new(RecordKey::Job(job.spec.id.clone()), status, job.changed_at);
            parent.row = Some(self.add_child(parent, record, None));
        }
        let summary = AllocationSummary::of(state, parent);
        let mut evaluation_rows = Vec::with_capacity(parent.record.evaluations.len());
        for (evaluation, &is_live) in parent
            .record
            .evaluations
            .iter()
            .zip(&summary.has_live_allocation)
        {
            evaluation_rows.push((!evaluation.open).then(|| {
                let record = FinishedRecord::new(
                    RecordKey::Evaluation(evaluation.id),
                    "complete",
                    evaluation.changed_at,
                );
                self.add_child(parent, record, is_live.then_some(KeepReason::LiveWork))
            }));
        }
        for deployment in &parent.record.deployments {
            let status = match deployment.status {
                DeploymentStatus::Running => continue,
                DeploymentStatus::Successful => "successful",
                DeploymentStatus::Cancelled => "cancelled",
                DeploymentStatus::Failed => "failed",
            };
            let record = FinishedRecord::new(
                RecordKey::Deployment(deployment.id),
                status,
                deployment.changed_at,
            );
            let is_live = summary.live_deployments.contains(&deployment.id);
            self.add_child(parent, record, is_live.then_some(KeepReason::LiveWork));
        }
        self.add_allocations(parent, &summary, &evaluation_rows);
    }

    fn add_allocations(
        &mut self,
        parent: Parent,
        summary: &AllocationSummary,
        evaluation_rows: &[Option<u32>],
    ) {
        let state = self.state;
        let job = &parent.record.job;
        let is_job_finished = parent.row.is_some();
        let keeps_current_version =
            job.spec.kind == JobType::Batch && !(job.stopped && is_job_finished);
        for (allocation, origin) in
            allocations_of(state, parent.id).filter(|(ended, _)| ended.status.is_terminal())
        {
            let evaluation = evaluation_position(parent.record, origin);
            let is_current =
                evaluation.is_none_or(|at| parent.record.evaluations[at].version == job.version);
            let is_last_failure =
                summary.last_failures.get(&origin.replica_ref()) == Some(&allocation.id);
            let kept_because = if is_last_failure
                && !is_job_finished
                && will_be_retried(state, allocation, origin)
            {
                Some(KeepReason::Unreplaced)
            } else {
                (keeps_current_version && is_current).then_some(KeepReason::CurrentBatch)
            };
            let evaluation_row = evaluation.and_then(|at| evaluation_rows[at]);
            self.add_child(
                parent,
                FinishedRecord {
                    evaluation_row,
                    ..allocation_record(state, allocation)
                },
                kept_because,
            );
        }
    }
}

impl AllocationSummary {
    fn of(state: &State, parent: Parent) -> Self {
        let evaluations = &parent.record.evaluations;
        let mut summary = Self {
            has_live_allocation: vec![false; evaluations.len()],
            live_deployments: FxHashSet::default(),
            last_failures: FxHashMap::default(),
        };
        for (allocation, origin) in allocations_of(state, parent.id) {
            if let Some(position) = evaluation_position(parent.record, origin) {
                summary.has_live_allocation[position] |= !allocation.status.is_terminal();
                if allocation.status.is_active() {
                    summary
                        .live_deployments
                        .extend(evaluations[position].deployment);
                }
            }
            if allocation.status == Status::Failed {
                summary
                    .last_failures
                    .insert(origin.replica_ref(), allocation.id);
            } else {
                summary.last_failures.remove(&origin.replica_ref());
            }
        }
        summary
    }
}

/// In order of id.
fn allocations_of(state: &State, job: JobId) -> impl Iterator<Item = (&Allocation, ReplicaOrigin)> {
    let allocations = state
        .job_status(job)
        .allocations
        .iter()
        .map(|id| state.allocation(id));
    allocations.filter_map(|allocation| Some((allocation, allocation.replica()?)))
}

/// `None` if the allocation's evaluation has been collected.
fn evaluation_position(record: &JobRecord, origin: ReplicaOrigin) -> Option<usize> {
    record
        .evaluations
        .binary_search_by_key(&{ origin.evaluation }, |evaluation| evaluation.id)
        .ok()
}

/// Whether the replica of a failed allocation is still to be given another.
fn will_be_retried(state: &State, failed: &Allocation, origin: ReplicaOrigin) -> bool {
    let has_lost_its_node =
        state.job(origin.job).spec.kind.is_per_node() && !state.node(failed.node).is_present();
    !has_lost_its_node
        && state
            .replica_state(origin.replica_ref())
            .is_some_and(|replica| {
                matches!(replica.phase, Phase::Schedulable | Phase::BackingOff(_))
                    && replica.failed_on.first() == Some(&failed.node)
            })
}
