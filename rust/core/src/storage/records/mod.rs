//! The layout of every stored record, in every format. `docs/contributing.md` says how to add to it.

mod by_hand;

use std::collections::BTreeMap;

use thin_vec::ThinVec;

use super::LogPosition;
use super::codec::{as_declared, record, variants};
use crate::containers::Log;
use crate::model::{
    AffinitySpec, AllocationId, Ask, Backoff, CommitNumber, Config, ConstraintSpec, Demand,
    DeploymentId, DeviceSpec, DisruptionBudget, EvaluationId, EventNumber, FairShare, FormerPeer,
    GroupId, GroupSpec, JobId, JobSpec, JobType, JobVersion, LabelSelector, Labels, Load, MoveId,
    NodeId, NodeMode, NodeSpec, NodeStatus, OnDrain, OwnerId, Payload, PeersSpec, PoolId, PortSpec,
    Portion, Preemption, Quantity, RecordKey, ReplicaIndex, Reschedule, Resource, ResourceKind,
    Retention, RevisionId, RowRules, RowRulesId, ScaleDown, Seconds, Selector, SpreadSpec,
    Strategy, SubmitSeq, Taint, TaintEffect, Text, Time, Toleration, UserSpec, Version,
};
use crate::state::{
    Allocation, AllocationReason, Blocked, BoundPort, Claim, Clock, ClockSource, Debts, Deployment,
    DeploymentStatus, Details, DropReason, Evaluation, Event, EventDetails, EventKind, Eviction,
    Failure, FailureKind, Grant, Ground, GroupRecord, GroupUpdate, HealthWait, Immovable,
    JobRecord, KeyedRows, LostWork, Move, MoveBatch, MoveReservation, MoveStage, MoveTotals, Moves,
    Node, Origin, Owner, PastUse, Phase, Pool, Promotion, QuotaReservation, Refusals,
    ReplicaOrigin, ReplicaState, Reservation, Revision, Rollout, RowOrigin, RowsRequest, Sequences,
    Status, Stored, SystemReservation, TerminalCounts, WeightedDemand, WorkloadProfile,
};
use crate::usage::{Reading, Rewind, Track};

as_declared!(
    bool,
    u16,
    u32,
    u64,
    usize,
    i32,
    i64,
    f64,
    Text,
    Quantity,
    Seconds,
    Payload,
    LabelSelector,
    Portion
);
as_declared!(
    OwnerId,
    AllocationId,
    CommitNumber,
    DeploymentId,
    EvaluationId,
    EventNumber,
    GroupId,
    JobId
);
as_declared!(
    JobVersion,
    MoveId,
    NodeId,
    PoolId,
    ReplicaIndex,
    Resource,
    RevisionId,
    RowRulesId,
    SubmitSeq
);
as_declared!(Track, Reading, Rewind);

// The cluster

record!(LogPosition { cluster, commit });
// The catalog must come before the jobs.
record!(Stored {
    config, clock, sequences, catalog, nodes, pools, owners, users, pins, jobs, allocations, usage,
    profile, terminal_counts,
    row_rules since 2 else BTreeMap::new(),
    moves since 2 else Moves::default(),
    budgets since 2 else BTreeMap::new(),
    events since 2 else Log::default(),
    keyed_rows since 2 else Log::default(),
    skipped_ids since 2 else 0,
});
record!(Clock { now, source });
variants!(ClockSource { "Unset" => Unset, "Wall" => Wall, "Caller" => Caller });
record!(Sequences { submission, record, event since 2 else EventNumber::MIN });
record!(TerminalCounts {
    complete,
    failed,
    lost,
    preempted
});
record!(ResourceKind { name, is_device });
variants!(RecordKey {
    "Job" => Job(name),
    "Evaluation" => Evaluation(id),
    "Deployment" => Deployment(id),
    "Allocation" => Allocation(id),
    "Node" => Node(name),
});

// Settings

record!(Config {
    strategy,
    fair_share,
    preemption,
    users,
    admission,
    pool_admission,
    stale_after,
    retention,
    assume_healthy_after since 2 else Config::default().assume_healthy_after,
    disruption_budgets since 2 else Vec::new(),
});
record!(DisruptionBudget {
    name,
    selector,
    min_available,
    max_unavailable,
    evict_unhealthy
});
variants!(Strategy { "binpack" => Binpack, "spread" => Spread, "tight" => Tight });
record!(FairShare {
    half_life,
    min_price,
    hold_after,
    overtake,
    hold_out_of_turn_after since 2 else FairShare::default().hold_out_of_turn_after,
    usage_half_life since 2 else None,
});
record!(Preemption {
    margin,
    min_runtime,
    max_victims,
    max_lost_work since 2 else Preemption::default().max_lost_work,
});
record!(Retention {
    job,
    evaluation,
    batch_evaluation,
    deployment,
    node,
    allocation,
    interval,
    event since 2 else Retention::default().event,
    max_events since 2 else Retention::default().max_events,
    key since 2 else Retention::default().key,
});
record!(UserSpec {
    name,
    pool,
    weight,
    guarantee,
    quota,
    safe_threshold,
    share,
    parent since 2 else None,
    max_running since 2 else None,
});

// Nodes, pools and owners

record!(Node {
    spec,
    pool,
    status,
    status_since,
    mode,
    drain_deadline,
    removed
});
record!(NodeSpec {
    id,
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
    status,
    mode,
    taints since 2 else ThinVec::new(),
});
record!(Taint { key, value, effect });
record!(Toleration { key, value, effect });
variants!(TaintEffect {
    "NoSchedule" => NoSchedule,
    "PreferNoSchedule" => PreferNoSchedule,
    "NoExecute" => NoExecute,
});
record!(DeviceSpec {
    kind,
    count,
    model,
    vendor,
    attributes,
    unhealthy
});
variants!(NodeStatus { "ready" => Ready, "down" => Down, "disconnected" => Disconnected });
variants!(NodeMode { "eligible" => Eligible, "ineligible" => Ineligible, "draining" => Draining });
record!(Pool {
    name,
    log_prices,
    priced_at,
    reservation,
    lost_work since 2 else LostWork::default(),
    reservations_repaid_at since 2 else Time::default(),
});
record!(LostWork {
    lost_at,
    before,
    after
});
record!(Debts { worthwhile, other });
record!(Reservation {
    submit_seq,
    version,
    made_at,
    start,
    amounts,
    made_before since 2 else AllocationId::MIN,
    exits_before since 2 else 0,
});
record!(Owner {
    user,
    pool,
    blocked,
    past_use since 2 else None,
});
record!(Blocked {
    submit_seq,
    since,
    job since 2 else None,
    retry_at since 2 else None,
    lapses since 2 else 0,
    lapsed_from since 2 else None,
    grant since 2 else None,
});
record!(Grant {
    job,
    submit_seq,
    group,
    granted_at,
    lapses_at,
    quotas
});
record!(QuotaReservation {
    user,
    request,
    made_at,
    start
});
record!(Load {
    amounts,
    allocations
});
record!(PastUse {
    changed_at,
    requested,
    at_change,
    at_step
});

// Jobs as they were submitted

record!(JobSpec {
    id,
    groups,
    kind,
    user,
    priority,
    gang,
    constraints,
    spreads,
    affinities,
    datacenters,
    pool,
    preemptible,
    expected_runtime,
    template,
    max_runtime since 2 else None,
    topology since 2 else ThinVec::new(),
    may_preempt since 2 else true,
});
variants!(JobType {
    "service" => Service,
    "batch" => Batch,
    "system" => System,
    "sysbatch" => Sysbatch,
});
record!(GroupSpec {
    name,
    count,
    resources,
    constraints,
    spreads,
    affinities,
    ports,
    prefer,
    max_parallel,
    payload,
    reschedule,
    dedicated_cpu,
    avoid_swap,
    max_surge since 2 else 0,
    min_available since 2 else None,
    stop_first since 2 else false,
    scale_down since 2 else ScaleDown::HighestIndex,
    canaries since 2 else 0,
    health_deadline since 2 else None,
    auto_revert since 2 else false,
    auto_promote since 2 else false,
    drain_parallel since 2 else None,
    min_count since 2 else None,
    tolerations since 2 else ThinVec::new(),
    labels since 2 else Labels::default(),
    apart_from since 2 else ThinVec::new(),
    near since 2 else ThinVec::new(),
    on_drain since 2 else None,
    replace since 2 else true,
});
record!(PeersSpec {
    selector,
    within,
    weight
});
variants!(OnDrain { "evict" => Evict, "stay" => Stay });
variants!(ScaleDown { "highest_index" => HighestIndex, "worst" => Worst });
record!(ConstraintSpec {
    attribute,
    operator,
    value,
    device,
    any_of since 2 else ThinVec::new(),
    all_of since 2 else ThinVec::new(),
    narrows_spreads since 2 else true,
});
record!(AffinitySpec {
    attribute,
    operator,
    value,
    weight
});
record!(SpreadSpec {
    attribute,
    weight,
    targets,
    max_skew since 2 else None,
    selector since 2 else None,
    min_domains since 2 else 1,
    honor_constraints since 2 else true,
    honor_taints since 2 else false,
});
record!(PortSpec {
    label,
    number,
    network
});
record!(Reschedule {
    attempts,
    interval,
    delay,
    backoff,
    max_delay
});
variants!(Backoff { "constant" => Constant, "exponential" => Exponential, "fibonacci" => Fibonacci });

// What has become of them

record!(JobRecord {
    job,
    gang_broken,
    replicas,
    evaluations,
    deployments,
    rollout since 2 else None,
});
record!(Rollout {
    promotion,
    has_begun,
    waiting_since,
    failure,
    reverted_from,
    scaled,
    blocked,
    has_fallen_back
});
variants!(Promotion { "NotNeeded" => NotNeeded, "Awaited" => Awaited, "Given" => Given });
record!(Failure { group, kind });
variants!(FailureKind {
    "NotHealthyInTime" => NotHealthyInTime,
    "NoProgress" => NoProgress,
    "GaveUp" => GaveUp,
});
record!(GroupRecord {
    name,
    current,
    revisions,
    skipped since 2 else ThinVec::new(),
    update since 2 else None,
});
record!(GroupUpdate {
    count_until_promoted
});
record!(Revision {
    number,
    job,
    group,
    ask,
    ports,
    payload,
    former_peer since 2 else None,
});
record!(FormerPeer { labels, apart_from });
record!(ReplicaState {
    phase,
    awaiting_health,
    consecutive_failures,
    attempts,
    failed_on,
    awaited_since since 2 else Time::default(),
    restarts_as since 2 else None,
    avoids_failed_nodes since 2 else false,
    reservation since 2 else None,
    is_interrupted since 2 else false,
    has_timed_out since 2 else false,
    failed_at since 2 else Time::default(),
});
variants!(Version { "Current" => Current, "Stable" => Stable });
record!(SystemReservation {
    amounts,
    ports,
    is_for_restart
});
variants!(Phase {
    "Open" => Schedulable,
    "BackingOff" => BackingOff(until),
    "Exiting" => Exiting(allocation),
    "Done" => Done,
    "GaveUp" => GaveUp,
});
record!(Evaluation {
    id,
    version,
    open,
    changed_at,
    deployment
});
record!(Deployment {
    id,
    version,
    status,
    changed_at
});
variants!(DeploymentStatus {
    "running" => Running,
    "successful" => Successful,
    "cancelled" => Cancelled,
    "failed" => Failed,
});

// Allocations

record!(Allocation {
    id,
    node,
    owner,
    ask,
    origin,
    status,
    reason,
    healthy,
    misplaced,
    started_at,
    changed_at,
    details,
    relocating since 2 else false,
    health_wait since 2 else None,
    must_stop since 2 else None,
});
variants!(HealthWait { "Update" => Update, "Restart" => Restart });
record!(Ask {
    amounts,
    memory_max,
    dedicated_cpu
});
variants!(Origin { "Row" => Row(row), "Copy" => Replica(replica) });
record!(RowOrigin { submit_seq, rules since 2 else None });
record!(RowRules {
    constraints,
    pool,
    datacenters,
    prefer,
    tolerations,
    labels
});
record!(ReplicaOrigin packed {
    job,
    group,
    index,
    revision,
    evaluation
});
variants!(Status {
    "pending" => Pending,
    "running" => Running,
    "stopping" => Stopping,
    "complete" => Complete,
    "failed" => Failed,
    "lost" => Lost,
});
variants!(AllocationReason {
    "Placed" => Placed,
    "Adopted" => Adopted,
    "Rescheduled" => Rescheduled,
    "Replacement" => Replacement,
    "JobStopped" => JobStopped,
    "ScaledDown" => ScaledDown,
    "Updated" => Updated,
    "BrokeRules" => BrokeRules,
    "Drained" => Drained,
    "NodeLost" => NodeLost,
    "GangBroken" => GangBroken,
    "Preempted" => Preempted,
    "Unhealthy" => Unhealthy,
    "Evicted" => Evicted,
    "TimedOut" => TimedOut,
    "StartsElsewhere" => StartsElsewhere,
    "Moved" => Moved,
});
record!(Details {
    devices,
    ports,
    after,
    external_id,
    exempt_until,
    eviction,
    moved_from since 2 else None,
});
record!(BoundPort {
    label,
    network,
    number
});
record!(Eviction {
    job,
    user,
    ground,
    victim_dru,
    claimant_dru
});
variants!(Ground { "guarantee" => Guarantee, "dru" => Dru, "priority" => Priority });

// Moves

record!(Moves { each, batches });
record!(Move {
    allocation,
    source,
    target,
    devices,
    stage,
    empties_source
});
variants!(MoveStage {
    "Waiting" => Waiting(reservation),
    "Started" => Started(allocation),
    "Done" => Done(allocation),
    "Dropped" => Dropped(reason),
});
record!(MoveTotals { charged, used });
record!(MoveReservation {
    totals,
    devices,
    ports
});
variants!(DropReason {
    "Ended" => Ended,
    "Preempted" => Preempted,
    "NotOnSource" => NotOnSource,
    "Immovable" => Immovable(why),
    "TargetClosed" => TargetClosed,
    "TargetUnsuitable" => TargetUnsuitable,
    "NoRoom" => NoRoom,
    "CountLimit" => CountLimit,
    "ReplacementStopped" => ReplacementStopped,
    "JobNotWaiting" => JobNotWaiting,
    "NoProgress" => NoProgress,
    "Cancelled" => Cancelled,
});
variants!(Immovable {
    "Gang" => Gang,
    "NotPreemptible" => NotPreemptible,
    "NotReplaced" => NotReplaced,
    "UnknownRules" => UnknownRules,
    "Adopted" => Adopted,
    "SystemJob" => SystemJob,
    "NotAvailable" => NotAvailable,
    "BeingReplaced" => BeingReplaced,
    "Disconnected" => Disconnected,
    "Moving" => Moving,
});
record!(MoveBatch {
    end,
    progress_deadline,
    progress_at,
    claim,
    is_over
});
record!(Claim {
    job,
    submit_seq,
    nodes
});

// Events and idempotency keys

record!(Event {
    number,
    time,
    kind,
    cause,
    job,
    allocation,
    node,
    details
});
record!(EventDetails {
    reason,
    deleted_node
});
variants!(EventKind {
    "Submitted" => Submitted,
    "JobStopped" => JobStopped,
    "Placed" => Placed,
    "Started" => Started,
    "Healthy" => Healthy,
    "Unhealthy" => Unhealthy,
    "EvictionRequested" => EvictionRequested,
    "Stopped" => Stopped,
    "Evicted" => Evicted,
    "Completed" => Completed,
    "Failed" => Failed,
    "Lost" => Lost,
    "DeploymentStarted" => DeploymentStarted,
    "DeploymentPromoted" => DeploymentPromoted,
    "DeploymentSuccessful" => DeploymentSuccessful,
    "DeploymentFailed" => DeploymentFailed,
    "DeploymentReverted" => DeploymentReverted,
    "DeploymentCancelled" => DeploymentCancelled,
    "MoveRequested" => MoveRequested,
    "Moved" => Moved,
    "MoveDropped" => MoveDropped,
    "NodeAdded" => NodeAdded,
    "NodeUpdated" => NodeUpdated,
    "NodeRemoved" => NodeRemoved,
    "NodeStatus" => NodeStatus,
    "NodeMode" => NodeMode,
    "Rescued" => Rescued,
});
record!(KeyedRows {
    key,
    expires_at,
    request,
    first_id,
    nodes,
    devices,
    refusals
});
record!(RowsRequest {
    user,
    rules,
    count,
    amounts
});
record!(Refusals { reasons, of_rows });

// What `tight` has learned. Its demands outlive the jobs that had them, so they are data here.

record!(WorkloadProfile {
    demands,
    observations
});
record!(WeightedDemand { demand, weight });
record!(Demand { ask, selector });
record!(Selector {
    pool,
    datacenters,
    constraints,
    affinities,
    device_kinds,
    ports,
    avoid_swap,
    tolerations since 2 else ThinVec::new(),
});
