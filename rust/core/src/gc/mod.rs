//! Garbage collection: finds the records that are finished, and deletes those whose time has come.
//!
//! When that is, is for [`retention`] or the caller's own policy to say. What must stay whatever the
//! time is decided here.

mod collector;
mod compact;
mod deadline;
mod finished;
mod retention;
mod unfinished;

pub use collector::Collector;
pub use deadline::deadlines;
pub use finished::finished_records;
pub use retention::expiry;
pub use unfinished::why_unfinished;

use crate::model::{JobId, JobType, Name, Progress, RecordKey, Result, Time};
use crate::state::{Effect, Event, EventKind, Rollout, State};

/// In a list of them, it comes after the job and the evaluation that it belongs to.
#[derive(Clone)]
pub struct FinishedRecord {
    pub key: RecordKey,
    pub status: &'static str,
    /// When it last changed.
    pub since: Time,
    pub job: Option<Owner>,
    pub user: Option<Name>,
    pub node: Option<Name>,
    /// The positions in the list of its job and its evaluation, if they are finished too.
    pub job_row: Option<u32>,
    pub evaluation_row: Option<u32>,
    pub kept_because: Option<KeepReason>,
}

impl FinishedRecord {
    /// For another list, in which each row of this one has `moved`, or is left out.
    fn with_rows(self, moved: impl Fn(u32) -> Option<u32>) -> Self {
        Self {
            job_row: self.job_row.and_then(&moved),
            evaluation_row: self.evaluation_row.and_then(&moved),
            ..self
        }
    }
}

/// The records in some rows, as a list of their own.
pub fn select(
    records: impl IntoIterator<Item = FinishedRecord>,
    is_selected: impl Fn(usize) -> bool,
) -> Vec<FinishedRecord> {
    let (mut selected, mut moved) = (Vec::new(), Vec::new());
    for (row, record) in records.into_iter().enumerate() {
        moved.push(is_selected(row).then_some(selected.len() as u32));
        if is_selected(row) {
            selected.push(record.with_rows(|row| moved[row as usize]));
        }
    }
    selected
}

/// The job that a record belongs to.
#[derive(Clone)]
pub struct Owner {
    id: JobId,
    pub name: Name,
    pub kind: JobType,
}

/// What keeps a finished record, however old it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeepReason {
    Pinned,
    JobPinned,
    LiveWork,
    Unreplaced,
    CurrentBatch,
}

impl KeepReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Pinned => "it is pinned",
            Self::JobPinned => "its job is pinned",
            Self::LiveWork => "it has allocations that have not ended",
            Self::Unreplaced => "it failed, and its replacement has yet to be placed",
            Self::CurrentBatch => {
                "it belongs to a batch job's current version, and is deleted with the job"
            }
        }
    }
}

/// Deletes what is past its deadline, and then what nothing refers to any more.
///
/// `records` must be those of the state as it is, with an `expiry` for each. Unless it is
/// `thorough`, a few unused nodes and owners may be left for a later pass.
pub fn collect(
    state: &mut State,
    records: &[FinishedRecord],
    expiry: &[f64],
    thorough: bool,
    progress: &mut Progress,
) -> Result<()> {
    let Time(now) = state.now();
    // Backwards, so that each record goes before the one that it belongs to.
    let due = records
        .iter()
        .zip(deadlines(records, expiry))
        .rev()
        .filter(|&(_, deadline)| deadline <= now);
    for (done, (record, _)) in (0..).zip(due) {
        progress.check_interrupt(done)?;
        delete(state, record)?;
    }
    state.trim_unreviewed();
    tidy(state, thorough);
    Ok(())
}

/// Drops what nothing refers to any more.
fn tidy(state: &mut State, thorough: bool) {
    compact::compact_ids(state, thorough);
    compact::drop_unused_row_rules(state);
    state.drop_stale_properties();
    state.expire_old_events();
    state.delete_expired_keys(usize::MAX);
}

fn delete(state: &mut State, record: &FinishedRecord) -> Result<()> {
    let job = || {
        record
            .job
            .as_ref()
            .expect("these kinds of record belong to a job")
            .id
    };
    match &record.key {
        RecordKey::Allocation(id) => state.apply(Effect::Allocation(*id, None)),
        RecordKey::Evaluation(id) => state.apply(Effect::Evaluation(job(), *id, None)),
        RecordKey::Deployment(id) => state.apply(Effect::Deployment(job(), *id, None)),
        RecordKey::Node(name) => {
            // The same call may go on to renumber the nodes.
            let mut event =
                Event::new(EventKind::NodeRemoved).because("down, and garbage collected");
            event.detach_node(name.clone());
            state.note(event);
            state.remove_node(state.node_id(name)?);
        }
        RecordKey::Job(_) => {
            let replicas: Vec<_> = state.job_record(job()).replicas.keys().copied().collect();
            for (group, index) in replicas {
                state.apply(Effect::Replica(job().group(group).replica(index), None));
            }
            state.edit_rollout(job(), |rollout| *rollout = Rollout::default());
            state.apply(Effect::Job(job(), None));
        }
    }
    Ok(())
}
