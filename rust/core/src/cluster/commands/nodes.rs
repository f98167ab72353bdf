//! Nodes come, change and go.

use std::mem::take;
use std::sync::Arc;

use super::Batch;
use crate::cluster::{Cluster, Listing, Now};
use crate::model::{
    AllocationId, At, Error, MAX_NODES, MAX_SECONDS, Name, NodeId, NodeMode, NodeSpec, NodeStatus,
    Problem, Progress, RecordKey, Result, Seconds, TaintEffect, Time, require,
};
use crate::rules::revalidate;
use crate::state::{
    Allocation, AllocationReason, ClockSource, Effect, Event, EventKind, Node, Origin, State,
    Status,
};

impl Cluster {
    /// Adding a node again, just as it is, does nothing. `wall_clock` only dates the events, and only
    /// if the cluster goes by that clock.
    pub fn add_nodes(
        &mut self,
        specs: Vec<Arc<NodeSpec>>,
        wall_clock: Now,
        progress: &mut Progress,
    ) -> Result<()> {
        self.state.reserve_nodes(specs.len());
        self.for_each_spec(specs, wall_clock, progress, add_node)
    }

    /// Replaces descriptions. Status, mode and running work stay, except system jobs that no longer
    /// suit their node, and work that does not tolerate a new `NoExecute` taint.
    pub fn update_nodes(
        &mut self,
        specs: Vec<Arc<NodeSpec>>,
        wall_clock: Now,
        progress: &mut Progress,
    ) -> Result<()> {
        self.atomically(|cluster| {
            let mut system_jobs = Vec::new();
            let mut has_changed_pool = false;
            cluster.for_each_spec(specs, wall_clock, progress, |state, mut spec| {
                take_condition(Arc::make_mut(&mut spec));
                let id = state.node_id(&spec.id).at("id")?;
                check_devices_in_use(state, id, &spec)?;
                if state.node(id).spec == spec {
                    return Ok(());
                }
                let jobs = state.allocations_on(id).filter_map(Allocation::job);
                system_jobs.extend(jobs.filter(|&job| state.job(job).spec.kind.is_per_node()));
                let changes = describe_changes(&state.node(id).spec, &spec);
                state.note(Event::of_node(EventKind::NodeUpdated, id).because(changes));
                evict_for_new_taints(state, id, &spec);
                let pool = state.register_pool(&spec.pool);
                has_changed_pool |= pool != state.node(id).pool;
                state.edit_node(id, |node| {
                    node.spec = spec;
                    node.pool = pool;
                });
                Ok(())
            })?;
            if has_changed_pool {
                cluster.revise_estimates();
            }
            system_jobs.sort_unstable();
            system_jobs.dedup();
            for job in system_jobs {
                revalidate(
                    &mut cluster.state,
                    &mut cluster.indexes.placer.eligibility,
                    job,
                    None,
                );
            }
            Ok(())
        })
    }

    /// Returns the allocations that were lost with them.
    pub fn remove_nodes(&mut self, names: &[Name], now: Now) -> Result<Listing> {
        self.at_time(now, |Self { state, .. }| {
            let mut lost = Vec::new();
            for id in node_ids(state, names)? {
                lose_allocations(state, id, &mut lost);
                state.remove_node(id);
                state.note(Event::of_node(EventKind::NodeRemoved, id));
            }
            lost.sort_unstable();
            Ok(Listing::of(state, lost))
        })
    }

    /// Returns the allocations that were lost.
    pub fn set_node_status(
        &mut self,
        names: &[Name],
        status: NodeStatus,
        now: Now,
    ) -> Result<Listing> {
        self.at_time(now, |Self { state, .. }| {
            let now = state.now();
            let mut lost = Vec::new();
            for id in node_ids(state, names)? {
                if status == NodeStatus::Down {
                    lose_allocations(state, id, &mut lost);
                }
                if state.node(id).status != status {
                    state.edit_node(id, |node| {
                        node.status = status;
                        node.status_since = Some(now);
                    });
                    let reason = match status {
                        NodeStatus::Ready => "marked ready",
                        NodeStatus::Down => "marked down",
                        NodeStatus::Disconnected => "marked disconnected",
                    };
                    state.note(Event::of_node(EventKind::NodeStatus, id).because(reason));
                }
            }
            lost.sort_unstable();
            Ok(Listing::of(state, lost))
        })
    }

    /// A drain stops what is left after `deadline`. Repeating it never puts that off.
    pub fn set_node_mode(
        &mut self,
        names: &[Name],
        mode: NodeMode,
        deadline: Option<Seconds>,
        now: Now,
    ) -> Result<()> {
        self.at_time(now, |Self { state, .. }| {
            let asked = deadline.map(|length| state.now() + length);
            for id in node_ids(state, names)? {
                let node = state.node(id);
                let deadline = Time::earliest(asked, node.drain_deadline)
                    .filter(|_| mode == NodeMode::Draining);
                if node.mode != mode || node.drain_deadline != deadline {
                    state.edit_node(id, |node| {
                        node.mode = mode;
                        node.drain_deadline = deadline;
                    });
                    let reason = match (mode, deadline.map(|time| time - state.now())) {
                        (NodeMode::Eligible, _) => "made eligible".into(),
                        (NodeMode::Ineligible, _) => "made ineligible".into(),
                        (NodeMode::Draining, None) => "draining, with no deadline".into(),
                        (NodeMode::Draining, Some(left)) => {
                            format!("draining, with a deadline in {left}")
                        }
                    };
                    state.note(Event::of_node(EventKind::NodeMode, id).because(reason));
                }
            }
            Ok(())
        })
    }

    /// Nodes that were down before the cluster had a time have been so since its first.
    pub(in crate::cluster) fn date_down_nodes(&mut self) {
        let now = self.state.now();
        for id in NodeId::all(self.state.stored().nodes.len()) {
            if self.state.node(id).status == NodeStatus::Down {
                self.state
                    .edit_node(id, |node| node.status_since = Some(now));
            }
        }
    }

    /// `put` is given each spec once its resources are in the catalog.
    fn for_each_spec(
        &mut self,
        specs: Vec<Arc<NodeSpec>>,
        wall_clock: Now,
        progress: &mut Progress,
        mut put: impl FnMut(&mut State, Arc<NodeSpec>) -> Result<()>,
    ) -> Result<()> {
        self.atomically(
            |Self {
                 state,
                 indexes,
                 submitter,
                 ..
             }| {
                let batch = Batch {
                    specs,
                    field: "nodes",
                    id_of: |spec| &spec.id,
                    key_of: RecordKey::Node,
                };
                batch.try_each(progress, |mut spec| {
                    submitter.prepare_node(
                        state,
                        &mut indexes.placer.eligibility,
                        Arc::make_mut(&mut spec),
                    )?;
                    put(state, spec)
                })?;
                if let (Now::Wall(seconds), ClockSource::Wall) =
                    (wall_clock, state.stored().clock.source)
                    && (0.0..=MAX_SECONDS).contains(&seconds)
                {
                    state.date_notes(Time(seconds));
                }
                Ok(())
            },
        )?;
        self.indexes.placer.warm_up(&self.state);
        Ok(())
    }
}

/// A node's status and mode are kept apart from its description.
fn take_condition(spec: &mut NodeSpec) -> (NodeStatus, NodeMode) {
    (take(&mut spec.status), take(&mut spec.mode))
}

fn add_node(state: &mut State, mut spec: Arc<NodeSpec>) -> Result<()> {
    let (status, mode) = take_condition(Arc::make_mut(&mut spec));
    if let Some(&known) = state.aggregates().node_ids.get(&spec.id) {
        if state.node(known).spec == spec {
            return Ok(());
        }
        return Err(Error::from(Problem::NodeExists(spec.id.clone())).at("id"));
    }
    let id = NodeId::at(state.stored().nodes.len());
    require!(
        id.index() < MAX_NODES,
        "",
        "a cluster may have at most {MAX_NODES} nodes"
    );
    let node = Node {
        pool: state.register_pool(&spec.pool),
        spec,
        status,
        status_since: state.now_if_set(),
        mode,
        drain_deadline: None,
        removed: false,
    };
    state.apply(Effect::Node(id, Some(Box::new(node))));
    state.note(Event::of_node(EventKind::NodeAdded, id));
    Ok(())
}

fn describe_changes(old: &NodeSpec, new: &NodeSpec) -> String {
    macro_rules! changed {
        ($($field:ident),+) => {{
            // So that a new field does not compile until it is listed.
            let NodeSpec { id: _, status: _, mode: _, $($field),+ } = old;
            [$((*$field != new.$field).then_some(stringify!($field))),+]
        }};
    }
    let fields = changed!(
        resources,
        reserved,
        devices,
        allow_swap,
        datacenter,
        pool,
        node_class,
        attributes,
        meta,
        name,
        networks,
        reserved_ports,
        dynamic_ports,
        taints
    );
    let fields: Vec<_> = fields.into_iter().flatten().collect();
    let added = new
        .taints
        .iter()
        .filter(|taint| !old.taints.contains(taint));
    let added: String = added.map(|taint| format!("; new taint {taint}")).collect();
    format!("changed: {}{added}", fields.join(", "))
}

/// System jobs are checked against their whole node. A row whose rules are unknown may tolerate anything.
fn evict_for_new_taints(state: &mut State, id: NodeId, new: &NodeSpec) {
    if new.taints.is_empty() {
        return;
    }
    let former = &state.node(id).spec.taints;
    let with_taint = |allocation: &Allocation| {
        let tolerations = match allocation.origin {
            Origin::Row(row) => row
                .rules
                .map(|rules| &state.stored().row_rules[&rules].tolerations),
            Origin::Replica(origin) => {
                let job = state.job(origin.job);
                let is_judged =
                    job.live_revision(origin.group).is_some() && !job.spec.kind.is_per_node();
                is_judged.then(|| &job.group_spec(origin.group).tolerations)
            }
        };
        let mut untolerated = new.untolerated(TaintEffect::NoExecute, tolerations?);
        let taint = untolerated.find(|taint| !former.contains(taint))?;
        Some((allocation.id, taint.to_string()))
    };
    let leaving: Vec<_> = state.allocations_on(id).filter_map(with_taint).collect();
    for (id, taint) in leaving {
        let reason = format!("it does not tolerate its node's new taint {taint}");
        state.request_eviction(id, Some(reason));
    }
}

fn check_devices_in_use(state: &State, id: NodeId, new: &NodeSpec) -> Result<()> {
    let old = &state.node(id).spec;
    for &index in state
        .allocations_on(id)
        .flat_map(|allocation| &allocation.details().devices)
    {
        let kind_in = |spec: &NodeSpec| {
            spec.each_device()
                .nth(index.into())
                .map(|(device, _)| device.kind.clone())
        };
        require!(
            kind_in(old) == kind_in(new),
            "devices",
            "device {index} is in use; mark it unhealthy rather than remove it"
        );
    }
    Ok(())
}

/// In order of id, and each once.
fn node_ids(state: &State, names: &[Name]) -> Result<Vec<NodeId>> {
    let mut ids = names
        .iter()
        .map(|name| state.node_id(name))
        .collect::<Result<Vec<_>>>()?;
    ids.sort_unstable();
    ids.dedup();
    Ok(ids)
}

/// Nothing is started by a loss, as the caller would not hear of it. So pending work goes first,
/// and what waits elsewhere for an exit here is placed afresh.
fn lose_allocations(state: &mut State, node: NodeId, lost: &mut Vec<AllocationId>) {
    let mut allocations = state.usage(node).allocations.clone();
    allocations.sort_by_key(|&id| state.allocation(id).status != Status::Pending);
    for &id in &allocations {
        for waiting in state.dependents_of(id).collect::<Vec<_>>() {
            let job = state.allocation(waiting).job();
            match job.filter(|&job| state.job(job).spec.gang) {
                Some(gang) => state.break_gang(gang),
                None => state.request_stop(waiting, AllocationReason::NodeLost),
            }
        }
        state.end(id, Status::Lost, &mut Vec::new());
    }
    lost.extend(allocations);
}
