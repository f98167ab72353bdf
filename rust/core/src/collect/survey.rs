//! Lists every finished record, with what binds it.

use rustc_hash::{FxHashMap, FxHashSet};

use super::unfinished::why_job_is_unfinished;
use super::{Bond, Owner, Record};
use crate::model::{JobId, JobType, NodeStatus};
use crate::state::{Allocation, DeploymentStatus, Key, Phase, State, Status};

/// Jobs in order of submission, each followed by its records; then rows; then nodes.
pub fn survey(state: &State) -> Vec<Record> {
    let mut survey = Survey { state, records: Vec::new() };
    let mut jobs: Vec<_> = state.job_ids().collect();
    jobs.sort_unstable_by_key(|&id| state.job(id).turn);
    jobs.into_iter().for_each(|id| survey.add_job(id));
    let ended = state.facts().allocations.iter().filter(|a| !a.status.holds_room());
    for row in ended.filter(|allocation| allocation.copy().is_none()) {
        survey.add(survey.of_allocation(row));
    }
    for id in state.node_ids().filter(|&id| state.node(id).status == NodeStatus::Down) {
        let (node, is_used) = (state.node(id), !state.load(id).allocations.is_empty());
        let (name, since) = (&node.spec.id, node.status_since.unwrap_or(state.now()));
        survey.add(Record {
            node: Some(name.clone()),
            bond: is_used.then_some(Bond::LiveWork),
            ..Record::new(Key::Node(name.clone()), "down", since)
        });
    }
    survey.records
}

struct Survey<'a> {
    state: &'a State,
    records: Vec<Record>,
}

impl Record {
    fn new(key: Key, status: &'static str, since: f64) -> Self {
        let (job, user, node, job_row, evaluation_row, bond) = Default::default();
        Self { key, status, since, job, user, node, job_row, evaluation_row, bond }
    }
}

impl Survey<'_> {
    /// Returns its row.
    fn add(&mut self, mut record: Record) -> u32 {
        let pins = &self.state.facts().pins;
        let is_pinned = |job: &Owner| pins.contains(&Key::Job(job.name.clone()));
        if pins.contains(&record.key) {
            record.bond = Some(Bond::Pinned);
        } else if !pins.is_empty() && record.job.as_ref().is_some_and(is_pinned) {
            record.bond = Some(Bond::JobPinned);
        }
        self.records.push(record);
        self.records.len() as u32 - 1
    }

    fn of_allocation(&self, allocation: &Allocation) -> Record {
        let Allocation { id, status, changed_at, account, node, .. } = *allocation;
        Record {
            user: Some(self.state.account(account).user.clone()),
            node: Some(self.state.node(node).spec.id.clone()),
            ..Record::new(Key::Allocation(id), status.word(), changed_at)
        }
    }

    fn add_job(&mut self, id: JobId) {
        let state = self.state;
        let (history, job) = (state.facts().job(id), state.job(id));
        let owned = |record, job_row| Record {
            job: Some(Owner { id, name: job.spec.id.clone(), kind: job.spec.kind }),
            user: Some(job.spec.user.clone()),
            job_row,
            ..record
        };
        let job_row = why_job_is_unfinished(state, id).is_none().then(|| {
            let status = if job.stopped { "stopped" } else { "finished" };
            self.add(owned(
                Record::new(Key::Job(job.spec.id.clone()), status, job.changed_at),
                None,
            ))
        });
        let copies = state.job_tally(id).records.iter().map(|record| state.allocation(record));
        let copies = copies.filter_map(|allocation| Some((allocation, allocation.copy()?)));
        let evaluation_of = |id| history.evaluations.binary_search_by_key(&id, |e| e.id).ok();

        let mut is_live = vec![false; history.evaluations.len()];
        let (mut deployed, mut last_failures) = (FxHashSet::default(), FxHashMap::default());
        for (allocation, copy) in copies.clone() {
            if let Some(at) = evaluation_of(copy.evaluation) {
                is_live[at] |= allocation.status.holds_room();
                deployed.extend(
                    history.evaluations[at].deployment.filter(|_| allocation.status.is_active()),
                );
            }
            match allocation.status {
                Status::Failed => last_failures.insert(copy.place(), allocation.id),
                _ => last_failures.remove(&copy.place()),
            };
        }

        let evaluations = history.evaluations.iter().zip(is_live).map(|(evaluation, is_live)| {
            (!evaluation.open).then(|| {
                let record =
                    Record::new(Key::Evaluation(evaluation.id), "complete", evaluation.changed_at);
                self.add(Record {
                    bond: is_live.then_some(Bond::LiveWork),
                    ..owned(record, job_row)
                })
            })
        });
        let evaluation_rows: Vec<_> = evaluations.collect();
        for deployment in &history.deployments {
            let status = match deployment.status {
                DeploymentStatus::Running => continue,
                DeploymentStatus::Successful => "successful",
                DeploymentStatus::Cancelled => "cancelled",
            };
            let record = Record::new(Key::Deployment(deployment.id), status, deployment.changed_at);
            let bond = deployed.contains(&deployment.id).then_some(Bond::LiveWork);
            self.add(Record { bond, ..owned(record, job_row) });
        }
        let keeps_batch = job.spec.kind == JobType::Batch && !(job.stopped && job_row.is_some());
        for (allocation, copy) in copies.filter(|(allocation, _)| !allocation.status.holds_room()) {
            let at = evaluation_of(copy.evaluation);
            let is_current = at.is_none_or(|at| history.evaluations[at].version == job.version);
            let is_last_failure = last_failures.get(&copy.place()) == Some(&allocation.id);
            let bond = if is_last_failure && job_row.is_none() && will_retry(state, allocation) {
                Some(Bond::Unreplaced)
            } else {
                (keeps_batch && is_current).then_some(Bond::CurrentBatch)
            };
            let evaluation_row = at.and_then(|at| evaluation_rows[at]);
            self.add(Record {
                evaluation_row,
                bond,
                ..owned(self.of_allocation(allocation), job_row)
            });
        }
    }
}

/// Whether the seat of a copy that failed is still to be filled again.
fn will_retry(state: &State, failed: &Allocation) -> bool {
    failed.copy().is_some_and(|copy| {
        let record = state.facts().job(copy.job);
        let has_nowhere_to_go =
            record.job.spec.kind.is_per_node() && !state.node(failed.node).is_present();
        !has_nowhere_to_go
            && record.seats.get(&(copy.lane, copy.seat)).is_some_and(|seat| {
                matches!(seat.phase, Phase::Open | Phase::BackingOff(_))
                    && seat.failed_on.first() == Some(&failed.node)
            })
    })
}
