//! Makes the next version of a job from its spec.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Intake, Rules};
use crate::model::{
    At, Demand, GroupSpec, JobId, JobSpec, JobType, LaneId, MAX_GROUPS, Name, Result, SWAP,
    Selector, SpreadSpec, Target, require,
};
use crate::state::{CountRule, CountRuleKind, Counter, Group, Job, Lane, Revision, State};

/// Lanes order a job's groups, and which are spare depends on collection. So reuse waits till this.
const KEPT_LANES: usize = 256;

impl Intake {
    /// `spec` must be normalised. `former` is the job that it updates.
    pub fn job(&mut self, state: &mut State, spec: JobSpec, former: Option<JobId>) -> Result<Job> {
        let mut lanes = former.map_or(Vec::new(), |id| lanes_in_use(state, id));
        let mut by_name: FxHashMap<_, _> =
            (0..).map(LaneId).zip(&lanes).map(|(id, l)| (l.name.clone(), id)).collect();
        let names: FxHashSet<_> = spec.groups.iter().map(|group| &group.name).collect();
        let reuses = lanes.len() >= KEPT_LANES;
        let is_spare =
            |lane: &Lane| reuses && lane.revisions.is_empty() && !names.contains(&lane.name);
        let mut spare: Vec<_> = (0..lanes.len()).rev().filter(|&at| is_spare(&lanes[at])).collect();

        let shared = Rules::parse(&spec.constraints, &spec.affinities, &spec.spreads)?;
        self.warn(&spec.id, &shared.warnings);
        let mut counters = Vec::new();
        let shared_limits: Vec<_> = shared
            .limits
            .iter()
            .map(|(by, kind)| add_rule(&mut counters, None, by.clone(), kind.clone()))
            .collect();
        for (position, group) in spec.groups.iter().enumerate() {
            let lane = *by_name.entry(group.name.clone()).or_insert_with(|| {
                let at = spare.pop().unwrap_or(lanes.len());
                let fresh = Lane { name: group.name.clone(), group: None, revisions: Vec::new() };
                lanes.splice(at..lanes.len().min(at + 1), [fresh]);
                LaneId::at(at)
            });
            require!(
                lanes.len() <= 4 * MAX_GROUPS,
                "groups",
                "too many earlier groups still have records"
            );
            let own = Rules::parse(&group.constraints, &group.affinities, &group.spreads)
                .at_row("groups", position)?;
            let demand =
                self.demand(state, &spec, group, [&shared, &own]).at_row("groups", position)?;
            self.warn(&spec.id, &own.warnings);

            let spreads = spec
                .spreads
                .iter()
                .chain(&group.spreads)
                .zip(shared.spread_by.iter().chain(&own.spread_by));
            let spreads =
                spreads.map(|(spread, by)| (Some(by.clone()), spread_rule(spread, group.count)));
            let apart = (spec.kind == JobType::Service && group.count > 1)
                .then_some((None, CountRuleKind::Apart));
            let own_rules = own.limits.iter().cloned().chain(spreads).chain(apart);
            let own_rules =
                own_rules.map(|(by, kind)| add_rule(&mut counters, Some(lane), by, kind));
            let rules = shared_limits.iter().cloned().chain(own_rules).collect();
            let lane = &mut lanes[lane.index()];
            let revision = revision_for(lane, &spec.id, group, &demand);
            lane.group = Some(Group { position, revision, demand, rules });
        }
        lanes.shrink_to_fit();
        let former = former.map(|id| state.facts().job(id).job.clone());
        Ok(Job {
            version: former.as_ref().map_or(0, |job| job.version.wrapping_add(1)),
            turn: former
                .filter(|job| !job.stopped)
                .map_or_else(|| state.next_turn(), |job| job.turn),
            account: state.account_for(&spec.user, &spec.pool),
            changed_at: state.now(),
            stopped: false,
            spec,
            lanes,
            counters,
        })
    }

    fn demand(
        &mut self,
        state: &mut State,
        job: &JobSpec,
        group: &GroupSpec,
        rules: [&Rules; 2],
    ) -> Result<Demand> {
        let ask = self.ask(state, &group.resources, group.dedicated_cpu).at("resources")?;
        require!(
            !(group.avoid_swap && ask.get(SWAP) > 0),
            "avoid_swap",
            "cannot be set on a group that asks for swap"
        );
        let is_about_devices = rules.iter().any(|rules| rules.is_about_devices);
        let device_kinds = if is_about_devices { state.device_kinds(&ask) } else { Vec::new() };
        if rules[1].is_about_devices && device_kinds.is_empty() {
            self.warn(
                &job.id,
                &[format!("group {:?} has a rule about devices, but asks for none", group.name)],
            );
        }
        let selector = Selector {
            pool: job.pool.clone(),
            datacenters: job.datacenters.clone(),
            constraints: rules.iter().flat_map(|rules| &rules.tests).cloned().collect(),
            affinities: job.affinities.iter().chain(&group.affinities).cloned().collect(),
            device_kinds,
            ports: group.ports.clone(),
            avoid_swap: group.avoid_swap,
        };
        Ok(Demand { ask, selector: self.selectors.intern(&selector) })
    }

    fn warn(&mut self, job: &str, warnings: &[String]) {
        self.warnings.extend(warnings.iter().map(|warning| format!("job {job:?}: {warning}")));
    }
}

/// A job's lanes with no groups, and with only the revisions that records refer to.
fn lanes_in_use(state: &State, id: JobId) -> Vec<Lane> {
    let copies =
        state.job_tally(id).records.iter().filter_map(|record| state.allocation(record).copy());
    let in_use: FxHashSet<_> = copies.map(|copy| (copy.lane, copy.revision)).collect();
    let lanes = (0..).map(LaneId).zip(&state.job(id).lanes).map(|(id, lane)| {
        let revisions =
            lane.revisions.iter().filter(|revision| in_use.contains(&(id, revision.number)));
        Lane { name: lane.name.clone(), group: None, revisions: revisions.cloned().collect() }
    });
    lanes.collect()
}

/// Going back to an earlier revision makes its copies current again.
fn revision_for(lane: &mut Lane, job: &Name, group: &GroupSpec, demand: &Demand) -> u32 {
    let revision = Revision {
        number: lane.revisions.last().map_or(0, |last| last.number + 1),
        job: job.clone(),
        group: group.name.clone(),
        ask: demand.ask.clone(),
        ports: group.ports.clone(),
        payload: group.payload.clone(),
    };
    let known =
        lane.revisions.iter().find(|known| known.is_like(&revision)).map(|known| known.number);
    known.unwrap_or_else(|| {
        let number = revision.number;
        lane.revisions.reserve_exact(1);
        lane.revisions.push(Arc::new(revision));
        number
    })
}

fn add_rule(
    counters: &mut Vec<Counter>,
    lane: Option<LaneId>,
    property: Option<Target>,
    kind: CountRuleKind,
) -> CountRule {
    counters.push(Counter { lane, property, skips_misplaced: kind == CountRuleKind::Same });
    CountRule { counter: counters.len() - 1, kind }
}

fn spread_rule(spread: &SpreadSpec, count: i64) -> CountRuleKind {
    // The values that are not named share what is left, so "*" says nothing new.
    let named = spread.targets.iter().filter(|(value, _)| &***value != "*");
    let targets = named.map(|(value, percent)| (value.clone(), percent * count as f64 / 100.0));
    CountRuleKind::Spread { weight: spread.weight, targets: targets.collect() }
}
