//! Makes the next version of a job from its spec, and stores it.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::Submitter;
use super::succession::Succession;
use crate::model::{
    Ask, At, CompiledGroup, FormerPeer, GroupId, GroupSpec, JobId, JobSpec, JobType, JobVersion,
    MAX_GROUPS, Name, Result, RevisionId, SWAP, Shared, Warning, require, restates,
};
use crate::rules::{
    EligibilityCache, Level, RuleSet, check_peers, check_rules, check_topology, compile_group,
    revalidate,
};
use crate::state::{
    CurrentGroup, DeploymentStatus, Effect, EventKind, GroupRecord, Job, Revision, Rollout, State,
};
use crate::tight::profile;

/// Group ids order a job's groups, and which are unused depends on garbage collection. So none is
/// reused until a job has had this many.
const GROUP_IDS_BEFORE_REUSE: usize = 256;

impl Submitter {
    /// `spec` must be normalised. `former` is the job that it updates.
    pub fn store_job(
        &mut self,
        state: &mut State,
        eligibility: &mut EligibilityCache,
        spec: JobSpec,
        former: Option<JobId>,
    ) -> Result<JobId> {
        let mut job = self.next_version(state, spec, former)?;
        let id = former.unwrap_or_else(|| {
            let vacant = state.aggregates().vacant_jobs.first().copied();
            vacant.unwrap_or(JobId::at(state.stored().jobs.len()))
        });
        if former.is_some() && state.job(id).spec.gang && !job.spec.gang {
            state.give_each_member_all_exits(id);
        }
        let succession = former.map(|_| supersede(state, id, &mut job));
        let job = Arc::new(job);
        let former_version = former.map(|id| state.job(id).clone());
        profile::observe_job(state, &job, former_version.as_deref());
        state.apply(Effect::Job(id, Some(job.clone())));
        let event = state.job_event(EventKind::Submitted, id);
        state.note(match &former_version {
            Some(former) => event.because(format!(
                "version {} replaces version {}",
                job.version, former.version
            )),
            None => event,
        });
        if let Some(succession) = succession {
            if !succession.only_restates(&job) {
                revalidate(state, eligibility, id, former_version.as_deref());
            }
            succession.finish(state);
        }
        let has_rolling_updates = job.spec.groups.iter().any(GroupSpec::gates_updates);
        if job.spec.kind == JobType::Service && has_rolling_updates && !job.spec.template {
            state.start_deployment(id);
        }
        state.open_evaluation(id);
        Ok(id)
    }

    fn next_version(
        &mut self,
        state: &mut State,
        mut spec: JobSpec,
        former: Option<JobId>,
    ) -> Result<Job> {
        let warnings = check_rules(&spec.constraints, &spec.affinities, &spec.spreads)?;
        self.warn(&spec.id, warnings);
        check_topology(&spec.topology)?;
        let job_rules = RuleSet::parse(&spec.constraints)?;
        let mut records = GroupRecords::new(
            former.map_or(SmallVec::new(), |id| records_in_use(state, id)),
            &spec,
        );
        let mut compiled = SmallVec::with_capacity(spec.groups.len());
        for (position, group) in spec.groups.iter().enumerate() {
            let record = records.get_or_add(&group.name)?;
            let rules = self
                .compile(state, &spec, &job_rules, group)
                .at(("groups", position))?;
            let revision = revision_for(record, &spec.id, group, &rules.demand.ask);
            record.current = Some(CurrentGroup {
                position: position as u16,
                revision,
                count: group.count as u32,
            });
            compiled.push(rules);
        }
        self.groups.share(&mut spec, &compiled);
        let former = former.map(|id| state.job(id).clone());
        let mut groups = records.finish();
        if let Some(former) = &former {
            remember_dropped_peers(former, &mut groups);
        }
        Ok(Job {
            version: former.as_ref().map_or(JobVersion::MIN, |job| {
                JobVersion(job.version.0.wrapping_add(1))
            }),
            // A job that was stopped goes to the back of the queue.
            submit_seq: match former {
                Some(former) if !former.stopped => former.submit_seq,
                _ => state.next_submit_seq(),
            },
            owner: state.register_owner(&spec.user, &spec.pool),
            changed_at: state.now(),
            stopped: false,
            groups,
            compiled,
            stable: None,
            spec,
        })
    }

    fn compile(
        &mut self,
        state: &mut State,
        job: &JobSpec,
        job_rules: &RuleSet,
        group: &GroupSpec,
    ) -> Result<CompiledGroup> {
        let mut warnings = check_rules(&group.constraints, &group.affinities, &group.spreads)?;
        check_peers(group)?;
        let own_rules = RuleSet::parse(&group.constraints)?;
        let ask = self
            .ask(state, &group.resources, group.dedicated_cpu)
            .at("resources")?;
        require!(
            !(group.avoid_swap && ask.get(SWAP) > 0),
            "avoid_swap",
            "cannot be set on a group that asks for swap"
        );
        let catalog = &state.stored().catalog;
        let compiled = compile_group(
            job,
            group,
            [job_rules, &own_rules],
            ask,
            catalog,
            &mut self.selectors,
        )?;
        if own_rules.is_about_devices && compiled.demand.selector.device_kinds.is_empty() {
            warnings.insert(0, Warning::DeviceRuleWithoutDevices(group.name.clone()));
        }
        self.warn(&job.id, warnings);
        Ok(compiled)
    }

    /// A misspelt level of a stored job's `topology` would otherwise do nothing, silently.
    pub fn warn_of_unknown_levels(&mut self, state: &State, id: JobId) {
        let spec = &state.job(id).spec;
        if spec.topology.is_empty() || state.present_nodes().next().is_none() {
            return;
        }
        let levels = Level::all_for(state, &state.groups(id).collect::<Vec<_>>());
        let unknown = spec
            .topology
            .iter()
            .zip(levels.into_iter().flatten())
            .filter(|(_, level)| !level.is_known(state));
        self.warn(
            &spec.id,
            unknown
                .map(|(name, _)| Warning::UnknownLevel(name.clone()))
                .collect(),
        );
    }

    fn warn(&mut self, job: &Name, warnings: Vec<Warning>) {
        self.warnings.extend(
            warnings
                .into_iter()
                .map(|warning| Warning::InJob(job.clone(), Box::new(warning))),
        );
    }
}

/// The next round tells its allocations to stop.
pub fn stop_job(state: &mut State, id: JobId) {
    let job = state.job(id);
    if job.stopped {
        return;
    }
    let event = state.job_event(EventKind::JobStopped, id);
    let mut stopped = Job {
        stopped: true,
        changed_at: state.now(),
        stable: None,
        ..Job::clone(job)
    };
    for group in &mut stopped.groups {
        group.update = None;
    }
    state.note(event);
    supersede(state, id, &mut stopped);
    state.apply(Effect::Job(id, Some(Arc::new(stopped))));
    state.edit_rollout(id, |rollout| *rollout = Rollout::default());
    state.open_evaluation(id);
}

/// Closes the records of the stored version, before `next` takes its place.
fn supersede(state: &mut State, id: JobId, next: &mut Job) -> Succession {
    let succession = Succession::prepare(state, id, next);
    succession.reset_replicas(state, next);
    state.close_evaluation(id);
    state.end_deployment(id, DeploymentStatus::Cancelled);
    succession
}

/// A job's group records, none of them current, with only the revisions that may be needed: those
/// that allocations refer to, and those of the version that is or may become the stable one.
fn records_in_use(state: &State, id: JobId) -> SmallVec<[GroupRecord; 1]> {
    let origins = state
        .job_status(id)
        .allocations
        .iter()
        .filter_map(|id| state.allocation(id).replica());
    let job = state.job(id);
    let stable = job.stable.as_ref().unwrap_or(job);
    let in_use: FxHashSet<_> = origins
        .map(|origin| (origin.group, origin.revision))
        .chain(
            stable
                .current_groups()
                .map(|group| (group, stable.current(group).revision)),
        )
        .collect();
    let records = job.group_ids().map(|group| {
        let record = job.group(group);
        let revisions = record
            .revisions
            .iter()
            .filter(|revision| in_use.contains(&(group, revision.number)));
        GroupRecord {
            revisions: revisions.cloned().collect(),
            skipped: record.skipped.clone(),
            ..GroupRecord::new(record.name.clone())
        }
    });
    records.collect()
}

/// The replicas of a group that is dropped keep its labels and its `apart_from`.
fn remember_dropped_peers(former: &Job, records: &mut [GroupRecord]) {
    for group in former.current_groups() {
        let (record, spec) = (&mut records[group.index()], former.group_spec(group));
        if record.current.is_some() {
            continue;
        }
        let peer = (!(spec.labels.is_empty() && spec.apart_from.is_empty())).then(|| {
            Arc::new(FormerPeer {
                labels: spec.labels.clone(),
                apart_from: spec.apart_from.clone(),
            })
        });
        for revision in record
            .revisions
            .iter_mut()
            .filter(|it| it.former_peer != peer)
        {
            Arc::make_mut(revision).former_peer.clone_from(&peer);
        }
    }
}

/// Gives each group of a new version the id that its name had before, or a new one.
struct GroupRecords {
    records: SmallVec<[GroupRecord; 1]>,
    ids: FxHashMap<Name, GroupId>,
    /// The lowest is last.
    reusable: Vec<GroupId>,
}

impl GroupRecords {
    fn new(records: SmallVec<[GroupRecord; 1]>, spec: &JobSpec) -> Self {
        let all_ids = GroupId::all(records.len());
        let mut reusable = Vec::new();
        if records.len() >= GROUP_IDS_BEFORE_REUSE {
            let names: FxHashSet<_> = spec.groups.iter().map(|group| &group.name).collect();
            reusable.extend(all_ids.clone().rev().filter(|id| {
                let record = &records[id.index()];
                record.revisions.is_empty() && !names.contains(&record.name)
            }));
        }
        let ids = records
            .iter()
            .map(|record| record.name.clone())
            .zip(all_ids)
            .collect();
        Self {
            records,
            ids,
            reusable,
        }
    }

    /// Each name may be asked for once.
    fn get_or_add(&mut self, name: &Name) -> Result<&mut GroupRecord> {
        if let Some(known) = self.ids.get(name) {
            return Ok(&mut self.records[known.index()]);
        }
        let new = GroupRecord::new(name.clone());
        let id = match self.reusable.pop() {
            Some(id) => {
                self.records[id.index()] = new;
                id
            }
            None => {
                require!(
                    self.records.len() < 4 * MAX_GROUPS,
                    "groups",
                    "too many earlier groups still have records"
                );
                self.records.push(new);
                GroupId::at(self.records.len() - 1)
            }
        };
        Ok(&mut self.records[id.index()])
    }

    fn finish(mut self) -> SmallVec<[GroupRecord; 1]> {
        self.records.shrink_to_fit();
        self.records
    }
}

/// Going back to an earlier revision makes its allocations current again.
fn revision_for(
    record: &mut GroupRecord,
    job: &Name,
    group: &GroupSpec,
    ask: &Shared<Ask>,
) -> RevisionId {
    let revision = Revision {
        number: record
            .revisions
            .last()
            .map_or(RevisionId::MIN, |last| last.number.next()),
        job: job.clone(),
        group: group.name.clone(),
        ask: ask.clone(),
        ports: group.ports.clone(),
        payload: group.payload.clone(),
        former_peer: None,
    };
    if let Some(known) = record
        .revisions
        .iter_mut()
        .find(|known| known.is_like(&revision))
    {
        // The later payload may say more, and the next version is to be compared with all of it.
        if restates(revision.payload.as_ref(), known.payload.as_ref()) {
            Arc::make_mut(known).payload = revision.payload;
        }
        return known.number;
    }
    let number = revision.number;
    record.revisions.push(Arc::new(revision));
    number
}
