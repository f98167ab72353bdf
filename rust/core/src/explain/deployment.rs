//! How a job's latest update stands, and what it waits for.

use serde::Serialize;

use crate::model::{GroupRef, JobId, JobVersion, Name, ReplicaIndex, Seconds, Time};
use crate::queue::{Cause, Missing, Pace, health_deadline};
use crate::state::{Failure, ReplicaState, State};

/// An update that has made no progress for this long is reported as stalled.
const STALLED_AFTER: Seconds = Seconds(300.0);

#[derive(Serialize)]
pub struct Deployment {
    job: Name,
    version: JobVersion,
    stable_version: Option<JobVersion>,
    status: Status,
    waits_for: Option<Wait>,
    deadline: Option<Time>,
    stalled: bool,
    failure: Option<Failure>,
    reverted_from: Option<JobVersion>,
    now: Time,
    groups: Vec<GroupDeployment>,
}

#[derive(Serialize)]
struct GroupDeployment {
    group: Name,
    count: u32,
    min_available: u32,
    available: u32,
    updated: u32,
    outdated: u32,
    awaiting_health: u32,
    canaries: u32,
    healthy_canaries: u32,
    waits_for: Option<Wait>,
    deadline: Option<Time>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Status {
    Running,
    Failed,
    Complete,
}

/// The most serious compares as least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
enum Wait {
    Room,
    Availability,
    Health,
    Promotion,
    Round,
}

/// An update that is not complete, in one word.
#[derive(Clone, Copy)]
pub enum DeploymentState {
    Running,
    AwaitingPromotion,
    Stalled,
    Failed,
}

impl DeploymentState {
    pub const ALL: [Self; 4] = [
        Self::Running,
        Self::AwaitingPromotion,
        Self::Stalled,
        Self::Failed,
    ];

    pub fn of(state: &State, job: JobId) -> Option<Self> {
        if !state.groups(job).any(|group| is_updating(state, group)) {
            return None;
        }
        let deployment = deployment(state, job);
        Some(match (deployment.status, deployment.waits_for) {
            (Status::Failed, _) => Self::Failed,
            _ if deployment.stalled => Self::Stalled,
            (_, Some(Wait::Promotion)) => Self::AwaitingPromotion,
            _ => Self::Running,
        })
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::AwaitingPromotion => "awaiting_promotion",
            Self::Stalled => "stalled",
            Self::Failed => "failed",
        }
    }
}

impl Deployment {
    pub(super) fn is_worth_telling(&self) -> bool {
        self.status != Status::Complete || self.reverted_from.is_some()
    }
}

pub fn deployment(state: &State, id: JobId) -> Deployment {
    let job = state.job(id);
    let rollout = state.rollout(id);
    let mut in_spec_order: Vec<_> = state.groups(id).collect();
    in_spec_order.sort_by_key(|group| job.current(group.group).position);
    let groups: Vec<_> = in_spec_order
        .iter()
        .map(|&group| describe(state, group))
        .collect();
    let wait = groups.iter().filter_map(|group| group.waits_for).min();
    let status = match wait {
        None => Status::Complete,
        Some(_) if rollout.has_failed() => Status::Failed,
        Some(_) => Status::Running,
    };
    let is_slow = |since: Time| since + STALLED_AFTER <= state.now();
    let is_stuck =
        |replica: &ReplicaState| replica.consecutive_failures > 0 || is_slow(replica.awaited_since);
    let stalled = status == Status::Failed
        || match wait {
            Some(Wait::Room) => true,
            Some(Wait::Availability | Wait::Health) => {
                rollout.waiting_since.is_some_and(is_slow)
                    || in_spec_order
                        .iter()
                        .any(|&group| state.awaited_replicas(group).any(is_stuck))
            }
            Some(Wait::Promotion | Wait::Round) | None => false,
        };
    let is_stable = status == Status::Complete || rollout.reverted_from.is_some();
    Deployment {
        job: job.spec.id.clone(),
        version: job.version,
        stable_version: match &job.stable {
            Some(stable) => Some(stable.version),
            None => is_stable.then_some(job.version),
        },
        status,
        waits_for: wait.filter(|_| status == Status::Running),
        deadline: groups.iter().filter_map(|group| group.deadline).min(),
        stalled,
        failure: rollout.failure.clone(),
        reverted_from: rollout.reverted_from,
        now: state.now(),
        groups,
    }
}

fn describe(state: &State, group: GroupRef) -> GroupDeployment {
    let record = state.job_record(group.job);
    let spec = record.job.group_spec(group.group);
    let status = state.group_status(group);
    let pace = Pace::new(state, group, Missing::Unplaceable);
    GroupDeployment {
        group: spec.name.clone(),
        count: pace.count(),
        min_available: pace.floor(Cause::Update),
        available: status.counts.available,
        updated: status.counts.updated,
        outdated: status.counts.outdated,
        awaiting_health: status.sets().awaiting_health.len() as u32,
        canaries: if record.awaits_promotion(group.group) {
            spec.canaries
        } else {
            0
        },
        healthy_canaries: pace.healthy_canaries(),
        waits_for: is_updating(state, group).then(|| wait_of(state, group, pace)),
        deadline: health_deadline(state, group).map(|(time, _)| time),
    }
}

fn is_updating(state: &State, group: GroupRef) -> bool {
    Pace::new(state, group, Missing::Untried).is_updating()
}

fn wait_of(state: &State, group: GroupRef, pace: Pace) -> Wait {
    let record = state.job_record(group.job);
    let status = state.group_status(group);
    let counts = status.counts;
    let is_due = pace.due() > 0;
    let is_kept_for_the_floor = |(index, &id): (&ReplicaIndex, &_)| {
        let extra = state.allocation(id);
        record.job.is_outdated(extra)
            && !pace.may_drop(*index, extra)
            && (status.allocation(index.base()).is_some()
                || !record.job.wants(group.group, index.base()))
    };
    if is_due && record.rollout().blocked.contains(&group.group) {
        Wait::Room
    } else if is_due {
        Wait::Round
    } else if !status.sets().awaiting_health.is_empty() {
        Wait::Health
    } else if record.awaits_promotion(group.group) {
        Wait::Promotion
    } else if counts.outdated > 0 {
        let is_ready = |(&index, &id): (&ReplicaIndex, &_)| {
            let old = status.allocation(index.base());
            let cause = if record.job.is_outdated(state.allocation(id)) {
                Cause::Drain
            } else {
                Cause::Update
            };
            state.allocation(id).is_available()
                && !is_kept_for_the_floor((&index, &id))
                && old.is_none_or(|old| pace.may_replace(state.allocation(old), cause))
        };
        if status.sets().extras.iter().any(is_ready) {
            Wait::Round
        } else {
            Wait::Availability
        }
    } else if status.sets().extras.iter().any(is_kept_for_the_floor) {
        Wait::Availability
    } else if counts.updated > 0 || !record.rollout().has_begun {
        Wait::Round
    } else if counts.active + counts.deferred + counts.given_up > 0 {
        Wait::Availability
    } else {
        Wait::Room
    }
}
