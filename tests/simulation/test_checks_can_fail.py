"""Each check, run alone, notices a cluster that has been made to break its promise."""

from collections import Counter
from unittest import mock

import pytest
from msgspec.structs import replace

import fairpack as fp
from fairpack.results import Eviction
from fairpack.store.following import Follower
from simulation import checks, twins
from simulation import sabotage as s
from simulation.control_plane import ControlPlane
from simulation.row_requests import RowRequest
from simulation.runner import replay
from simulation.script import Pick, Script, Step

MOST_EPISODES = 300
ASK = {"cpu": 500, "memory": 500}
PLAIN = {"payload": "1 good", "reschedule": fp.Reschedule()}
HUGE = {"cpu": 10**6, "memory": 10**6}
NOWHERE = [fp.Constraint("${node.class}", "=", "none")]
UNPACED = s.groups_with(max_parallel=0, min_available=None, drain_parallel=None)
NO_CANARIES = s.groups_with(canaries=0, auto_promote=False)
NO_DEADLINE = s.groups_with(health_deadline=None, auto_revert=False)
BY_INDEX = s.groups_with(scale_down="highest_index")
PREEMPTING = fp.Config(preemption=fp.Preemption(), fair_share=fp.FairShare(hold_after=None))
NO_HOLDS = s.config_with(fair_share=fp.FairShare(hold_after=None))
SLOW = fp.Reschedule(delay=3600)
LIMITED = "batch time_limits"
FULL_OF_BATCH = "system batch crashes"
MOVING = "rebalancing own_moves"
PEERS = "apart near hard_spreads"
NO_PEERS = s.groups_with(apart_from=[], near=[], spreads=[])
NO_BUDGETS = s.ignoring("set_disruption_budgets")
CLAIMS = "preemption backlog batch users"
NO_KEYS = s.called_with("place", key=None)
CANCELLING = s.doing_too("move", lambda cluster, _: cluster.cancel_moves(cluster.now))


def without_system_jobs(job):
    return replace(job, constraints=NOWHERE) if job.type == "system" else job


def mark_the_even_ids(cluster, _):
    ids = cluster.allocations(status="running").ids
    cluster.mark_healthy(ids[ids % 2 == 0], cluster.now)


def without_replacements(plan):
    return replace(plan, placed=[a for a in plan.placed if a.reason != "replacement"])


def without_moved_copies(plan):
    return replace(plan, placed=[a for a in plan.placed if a.reason != "moved"])


def evicted_by_moves(plan):
    stopped = [
        replace(a, eviction=Eviction(a.job, a.user, "priority", 1, 1)) if a.reason == "moved" else a
        for a in plan.stopped
    ]
    return replace(plan, stopped=stopped)


def for_no_job(moves):
    return [replace(move, makes_room_for=None) for move in moves]


def all_fit(explanation):
    return replace(explanation, groups=[replace(g, verdict="fits") for g in explanation.groups])


def all_hold(queue):
    return [replace(entry, held={"n1": entry.resources}) for entry in queue]


def all_keep(queue):
    """Each entry that is over its quota says that the quota is held for it."""
    return [
        replace(e, quota=e.quota and replace(e.quota, held=e.quota.asked, held_for=e.job))
        for e in queue
    ]


def without_reasons(explanation):
    return replace(explanation, groups=[replace(g, reasons=[]) for g in explanation.groups])


def evicting_unhealthy(budget):
    return replace(budget, evict_unhealthy=True)


def one_more_expected(listing):
    return [replace(budget, expected=budget.expected + 1) for budget in listing]


def with_max_runtime(length):
    return lambda job: replace(job, max_runtime=job.max_runtime and length)


def run_batch_work_again(cluster, _):
    for job in cluster.jobs():
        if job.type == "batch" and not cluster.allocations(job=job.id):
            cluster.stop(job.id, cluster.now)
            cluster.submit(job, cluster.now)


def take_turns(cluster, _):
    """Whoever has nothing running has much the greater weight."""
    running = {allocation.user for allocation in cluster.allocations()}
    for user in ("ana", "ben"):
        cluster.set_user(user, weight=1 if user in running else 10)


def failed_if_running(deployment):
    return replace(deployment, status=deployment.status.replace("running", "failed"))


def complete_after_one_round(deployment):
    return replace(deployment, status="complete") if deployment.waits_for != "round" else deployment


def stable_at_once(deployment):
    return replace(deployment, stable_version=deployment.version)


def without_old_nodes(events, since, job):
    """As if collection had made those that are read again forget their node."""
    return events if since else [replace(event, node=None) for event in events]


def without_a_jobs_first(events, since, job):
    return events[1:] if job else events


# The check, the features that it needs, and the sabotage.
CASES = {
    "plan_names_known_things": ("", s.plans_whose("stopped", status="failed")),
    "dry_run_is_the_round": ("", s.dry_runs_with(waiting=-1)),
    "node_loses_its_work": ("node_faults", s.answering("set_node_status", lambda lost: [])),
    "copy_starts_after_its_exits": ("", s.plans_whose("placed", status="running")),
    "listing_is_what_the_caller_knows": ("", s.answering("allocations", lambda all: all[1:])),
    "promised_room_exists": ("batch", s.nodes_with(resources=HUGE)),
    "processes_fit_their_node": ("ports", s.plans_whose("placed", ports={"p80": 80})),
    "row_fits": ("rows", s.nodes_with(resources=HUGE)),
    "quotas_hold": ("users quotas", s.ignoring("set_user")),
    "nothing_is_held_behind_unending_work": ("holds", s.answering("queue", all_hold)),
    "hold_waits_for_something_that_ends": ("holds", s.answering("queue", all_hold)),
    "no_quota_is_held_behind_unending_work": ("holds users quotas", s.answering("queue", all_keep)),
    "every_hold_lapses": ("holds outages", s.answering("queue", all_hold)),
    "hold_leaves_a_service_its_room": ("holds crashes", s.groups_with(reschedule=SLOW)),
    "large_job_starts_in_a_stream_of_small_ones": ("holds streams", NO_HOLDS),
    "overrunning_work_is_stopped": (LIMITED, s.jobs_with(with_max_runtime(None))),
    "due_covers_time_limits": (LIMITED, s.plans_with(due=None)),
    "only_overrunning_work_times_out": (LIMITED, s.jobs_with(with_max_runtime(5))),
    "timed_out_work_is_not_run_again": (LIMITED, s.doing_too("finish", run_batch_work_again)),
    "gang_never_runs_below_its_minimum": ("gangs elastic crashes", s.groups_with(min_count=1)),
    "gang_member_waits_for_its_last_copy": ("gangs crashes", s.exits_at_once()),
    "copy_starts_elsewhere_only_to_run_at_once": (
        "",
        s.plans_whose("stopped", reason="starts elsewhere"),
    ),
    "placed_copy_is_wanted": ("drains", s.ignoring("set_node_mode")),
    "rules_hold": ("count_limits", s.groups_with(constraints=[])),
    "gang_starts_whole": ("gangs", s.jobs_with(lambda job: replace(job, gang=False))),
    "failing_copy_is_tried_elsewhere": ("bad_nodes", s.plans_whose("placed", node="n1")),
    "stop_has_a_cause": ("", s.plans_whose("stopped", reason="drained")),
    "preemption_keeps_its_limits": ("users batch", s.config_with(preemption=fp.Preemption())),
    "what_must_stop_does": ("health_checks", s.ignoring("evict")),
    "floor_holds": ("", UNPACED),
    "update_stops_only_what_it_replaces": ("", s.answering("schedule", without_replacements)),
    "scale_down_takes_the_worst": ("worst_first crashes", BY_INDEX),
    "update_takes_the_worst": ("crashes", s.doing_too("submit", mark_the_even_ids)),
    "version_spreads_no_further_than_its_trial": ("", UNPACED),
    "old_copies_wait_for_promotion": ("canaries", NO_CANARIES),
    "failed_update_replaces_no_more": ("", s.answering("deployment", failed_if_running)),
    "surge_is_bounded": ("", s.groups_with(max_surge=2)),
    "updates_and_drains_keep_their_pace": ("", UNPACED),
    "stop_first_never_runs_an_index_twice": ("stop_first", s.groups_with(stop_first=False)),
    "available_copies_are_counted": ("", s.deployments_whose_groups_have(available=0)),
    "complete_update_is_whole": ("", s.answering("deployment", complete_after_one_round)),
    "stable_version_was_rolled_out": ("", s.answering("deployment", stable_at_once)),
    "revert_restores_the_stable_version": ("reverts", s.ignoring("revert")),
    "overdue_update_fails": ("deadlines bad_versions", NO_DEADLINE),
    "update_fails_only_for_a_cause": ("bad_versions", s.groups_with(health_deadline=1)),
    "call_with_something_to_act_on_is_accepted": ("reverts", s.refusing("revert")),
    "system_job_comes_first": ("system", s.jobs_with(without_system_jobs)),
    "system_job_keeps_its_room": (FULL_OF_BATCH, s.nodes_with(resources=HUGE)),
    "backlog_does_not_starve_a_system_job": (FULL_OF_BATCH, s.jobs_with(without_system_jobs)),
    "round_before_due_does_nothing": ("crashes", s.plans_with(due=None)),
    "empty_plan_asks_for_no_round_at_once": ("", s.plans_with(due=0)),
    "due_covers_health_deadlines": ("deadlines", s.plans_with(due=None)),
    "verdict_foretells_the_round": ("", s.answering("explain", all_fit)),
    "waiting_agrees_with_explain": ("", s.plans_with(waiting=0)),
    "nothing_stays_pending": ("", s.answering("finish", lambda started: [])),
    "missing_copies_start_where_there_is_room": ("", s.groups_with(constraints=NOWHERE)),
    "drains_finish_where_there_is_room": ("drains", s.ignoring("set_node_mode")),
    "updates_finish_where_there_is_room": ("", s.ignoring_updates()),
    "scale_downs_finish": ("", s.groups_with(count=6)),
    "update_waits_for_a_true_reason": (
        "bad_versions",
        s.deployments_whose_groups_have(waits_for="round"),
    ),
    "question_changes_nothing": (MOVING, s.doing_too("rebalance", fp.Cluster.set_user)),
    "proposal_leaves_pinned_work_alone": (
        f"{MOVING} gangs",
        s.jobs_with(lambda job: replace(job, gang=False)),
    ),
    "proposal_is_safe_at_every_step": (f"{MOVING} count_limits", s.groups_with(constraints=[])),
    "fresh_proposal_is_accepted": (MOVING, CANCELLING),
    "only_an_unknown_node_is_refused": (MOVING, s.refusing("move")),
    "move_starts_as_it_was_asked": (MOVING, s.plans_whose("placed", node="n1")),
    "new_copy_starts_in_the_order_for_its_kind": (
        f"{MOVING} stop_first",
        s.groups_with(stop_first=False),
    ),
    "old_copy_stops_only_for_its_replacement": (
        MOVING,
        s.answering("schedule", without_moved_copies),
    ),
    "move_evicts_nothing": (MOVING, s.answering("schedule", evicted_by_moves)),
    "new_copy_inherits_measured_use": (f"{MOVING} usage", s.ignoring("report_usage")),
    "move_starts_once_it_can": (MOVING, s.groups_with(max_parallel=1)),
    "surge_copy_takes_over_once_available": (f"{MOVING} surge", s.ignoring("mark_healthy")),
    "stale_move_is_dropped": (f"{MOVING} drains", s.ignoring("set_node_mode")),
    "move_is_dropped_only_for_a_cause": (MOVING, s.called_with("move", progress_deadline=1)),
    "dropped_move_leaves_its_copy_running": (
        f"{MOVING} surge",
        s.moves_with(lambda m: replace(m, status=m.status.replace("started", "dropped"))),
    ),
    "moves_are_listed_as_they_stand": (
        MOVING,
        s.moves_with(lambda m: replace(m, replacement=None)),
    ),
    "every_move_comes_to_an_end": (MOVING, s.moves_with(lambda m: replace(m, status="waiting"))),
    "target_keeps_its_room": (f"{MOVING} batch", s.nodes_with(resources=HUGE)),
    "rules_across_jobs_hold": (PEERS, NO_PEERS),
    "row_keeps_away_from_work_that_shuns_it": ("apart rows", NO_PEERS),
    "nothing_starts_beside_a_stopping_peer": ("apart", s.plans_whose("placed", after=[])),
    "nothing_waits_for_peers_that_has_a_place": (PEERS, s.groups_with(labels={})),
    "explain_names_the_rules_in_the_way": (PEERS, s.answering("explain", without_reasons)),
    "proposal_keeps_the_rules_across_jobs": (f"{MOVING} {PEERS}", NO_PEERS),
    "proposal_moves_no_last_peer": (f"{MOVING} near", NO_PEERS),
    "budget_holds": ("budgets drains", NO_BUDGETS),
    "unhealthy_copy_stays_if_its_budget_says_so": (
        "budgets drains",
        s.given("set_disruption_budgets", evicting_unhealthy),
    ),
    "budgets_stand_as_the_model_says": (
        "budgets",
        s.answering("disruption_budgets", one_more_expected),
    ),
    "drain_leaves_what_is_to_stay": ("on_drain drains", s.groups_with(on_drain=None)),
    "copy_that_is_not_to_be_replaced_is_not": (
        "no_replacement node_faults",
        s.groups_with(replace=True),
    ),
    "only_a_job_that_may_preempt_does": (
        f"{CLAIMS} no_claims",
        s.jobs_with(lambda job: replace(job, may_preempt=True)),
    ),
    "victim_for_priority_has_a_lower_one": (
        f"{CLAIMS} negative_priorities",
        s.jobs_with(lambda job: replace(job, priority=max(job.priority, -1 - job.priority))),
    ),
    "events_are_numbered_in_a_row": ("", s.each_event(lambda e: replace(e, number=2 * e.number))),
    "events_have_the_time_of_their_call": ("", s.each_event(lambda e: replace(e, time=0))),
    "events_are_what_the_call_told": ("", s.events_called("stopped", "evicted")),
    "stops_come_before_placements": ("", s.events_with(lambda events, *_: events[::-1])),
    "allocation_has_a_legal_life": ("", s.events_called("stopped", "completed")),
    "deployment_ends_once_after_it_starts": (
        "",
        s.events_called("deployment_cancelled", "deployment_started"),
    ),
    "events_tell_how_an_update_went": (
        "reverts",
        s.events_called("deployment_reverted", "deployment_failed"),
    ),
    "events_tell_how_moves_ended": (MOVING, s.events_called("moved", "move_dropped")),
    "what_is_undone_leaves_no_events": ("trials", s.trials_that_last()),
    "events_stay_as_they_were_first_read": ("", s.events_with(without_old_nodes)),
    "one_job_has_its_own_events": ("", s.events_with(without_a_jobs_first)),
    "events_are_kept_no_longer_than_promised": (
        "brief_events collection",
        s.retention_with(event="72h"),
    ),
    "events_are_kept_as_long_as_promised": ("", s.retention_with(max_events=50)),
    "reader_who_is_behind_is_told": ("few_events", s.never_telling_a_reader_who_is_behind()),
    "repeated_key_gets_the_same_rows": ("keys", NO_KEYS),
    "repeated_key_places_nothing": ("keys", NO_KEYS),
    "key_is_refused_with_another_ask": ("keys", NO_KEYS),
    "new_or_expired_key_gets_new_rows": ("keys", s.retention_with(key="1000h")),
    "row_has_a_reason_exactly_if_it_is_not_placed": ("rows", s.rows_told(lambda why: None)),
    "reason_for_a_row_is_true": (
        "rows",
        s.rows_told(lambda why: why and why.replace("free cpu", "free memory")),
    ),
}


def zoned(name):
    return fp.Node(name, {"cpu": 2000, "memory": 2000}, meta={"zone": name})


def spread_service(count):
    spreads = [fp.Spread("${meta.zone}", 100)]
    group = fp.Group("g", count, ASK, spreads=spreads, scale_down="worst", **PLAIN)
    return fp.Job("web", [group])


def owned_by(user, name, cpu=2000):
    return fp.Job(name, [fp.Group("g", 1, {"cpu": cpu, "memory": 500}, **PLAIN)], user=user)


def claims(times):
    """Ben evicts Ana's service whenever it has had the whole pool for half a day."""
    for day in range(times):
        noon = (day + 0.5) * 86400
        yield Step(day * 86400, "settle", (False, False))
        yield Step(noon, "submit", (owned_by("ben", "visit", 500),))
        yield Step(noon, "settle", (False, False))
        yield Step(noon, "stop", ("visit",))


def moving_web(count, **fields):
    """A service's copies are to move from a to b, one at a time. The first has moved."""
    group = fp.Group("g", count, ASK, max_parallel=1, **PLAIN | fields)
    wishes = [(Pick("running", "web", "g", index), "b") for index in range(count)]
    return [
        Step(0, "add_nodes", ([zoned("a")],)),
        Step(0, "submit", (fp.Job("web", [group]),)),
        Step(0, "schedule"),
        Step(0, "add_nodes", ([zoned("b")],)),
        Step(0, "move_by_hand", (wishes, 100)),
        Step(0, "schedule"),
        Step(0, "finish", ([Pick("stopping", "web", "g", 0)], "failed")),
        Step(0, "schedule"),
    ]


def labelled(name, app, priority, **fields):
    group = fp.Group("g", 1, ASK, labels={"app": app}, **PLAIN | fields)
    return fp.Job(name, [group], priority=priority)


def claim_against_db():
    """There is room for all, but the claimant must be apart from one."""
    return [
        Step(0, "add_nodes", ([zoned("a")],)),
        Step(0, "submit", (labelled("db", "db", 10),)),
        Step(0, "submit", (labelled("web", "web", 10),)),
        Step(0, "schedule"),
        Step(1, "submit", (labelled("claim", "cache", 90, apart_from=[fp.Peers({"app": "db"})]),)),
        Step(1, "settle", (False, False)),
    ]


# Random episodes reach these too seldom for a quick test.
SCRIPTED = {
    "scale_down_evens_the_spread": (
        BY_INDEX,
        [
            Step(0, "add_nodes", ([zoned("a")],)),
            Step(0, "submit", (spread_service(2),)),
            Step(0, "schedule"),
            Step(1, "add_nodes", ([zoned("b")],)),
            Step(1, "submit", (spread_service(4),)),
            Step(1, "schedule"),
            Step(2, "submit", (spread_service(2),)),
            Step(2, "schedule"),
        ],
    ),
    "victims_lose_least": (
        s.jobs_with(lambda job: replace(job, preemptible=job.id != "young")),
        [
            Step(0, "add_nodes", ([zoned("a"), zoned("b")],)),
            Step(0, "set_user", ("ben", {"guarantee": {"cpu": 2000}})),
            Step(0, "submit", (owned_by("ana", "old"),)),
            Step(0, "schedule"),
            Step(90, "submit", (owned_by("ops", "young"),)),
            Step(90, "schedule"),
            Step(100, "submit", (owned_by("ben", "claim"),)),
            Step(100, "schedule"),
        ],
    ),
    "no_victim_is_needless": (s.groups_with(labels={"app": "db"}), claim_against_db()),
    "claimant_evicts_the_peers_in_its_way": (
        s.jobs_with(lambda job: replace(job, may_preempt=False)),
        claim_against_db(),
    ),
    "drain_evicts_as_soon_as_it_may": (
        s.groups_with(on_drain="stay"),
        [
            Step(0, "add_nodes", ([zoned("a")],)),
            Step(0, "submit", (labelled("db", "db", 50, on_drain="evict"),)),
            Step(0, "schedule"),
            Step(1, "set_mode", (["a"], "draining", None)),
            Step(1, "schedule"),
        ],
    ),
    "copy_goes_first_only_once_its_peers_have_exited": (
        s.groups_with(near=[]),
        [
            Step(0, "add_nodes", ([zoned("a"), zoned("b")],)),
            Step(0, "submit", (labelled("db", "db", 50, near=[fp.Peers({"app": "db"})]),)),
            Step(0, "schedule"),
            Step(1, "set_mode", (["a"], "draining", None)),
            Step(1, "schedule"),
        ],
    ),
    "lost_work_stays_within_the_budget": (
        s.config_with(preemption=fp.Preemption(max_lost_work=None)),
        [
            Step(0, "add_nodes", ([zoned("a")],)),
            Step(0, "submit", (owned_by("ana", "web"),)),
            *claims(3),
        ],
    ),
    "preemption_settles": (
        s.doing_too("finish", take_turns),
        [
            Step(0, "add_nodes", ([zoned("a")],)),
            Step(0, "submit", (owned_by("ana", "web"),)),
            Step(0, "schedule"),
            Step(0, "submit", (owned_by("ben", "visit", 500),)),
            Step(0, "settle", (False, False)),
        ],
    ),
    "rows_leave_a_system_job_its_room": (
        s.nodes_with(resources={"cpu": 2500, "memory": 2500}),
        [
            Step(0, "add_nodes", ([zoned("a")],)),
            Step(0, "submit", (fp.Job("agent", [fp.Group("g", 1, ASK, **PLAIN)], "system"),)),
            Step(0, "schedule"),
            Step(1, "finish", ([Pick("running", "agent", "g", "a")], "failed")),
            Step(1, "place", (RowRequest([2000], 500, "default"),)),
        ],
    ),
    "moves_without_progress_are_dropped": (
        s.called_with("move", progress_deadline=None),
        [*moving_web(2), Step(100, "schedule")],
    ),
    "cancelled_moves_are_dropped_at_once": (
        s.ignoring("cancel_moves"),
        [*moving_web(2), Step(1, "cancel_moves")],
    ),
    "node_being_emptied_takes_no_work": (
        s.plans_placing_new_work_on("a"),
        [*moving_web(2), Step(1, "submit", (owned_by("ben", "visit", 500),)), Step(1, "schedule")],
    ),
    # As if the move had spent the copy's one attempt.
    "missing_copies_start_where_there_is_room": (
        s.groups_with(reschedule=fp.Reschedule(attempts=0)),
        [
            *moving_web(1, reschedule=fp.Reschedule(attempts=1)),
            Step(2, "finish", ([Pick("running", "web", "g", 0)], "failed")),
            Step(2, "settle", (False, False)),
        ],
    ),
    "room_goes_to_its_job": (
        s.given("move", for_no_job),
        [
            Step(0, "add_nodes", ([zoned("a")],)),
            Step(0, "place", (RowRequest([1000], 500, "ben"),)),
            Step(0, "add_nodes", ([zoned("b")],)),
            Step(0, "submit", (fp.Job("web", [fp.Group("g", 1, ASK, prefer=["b"], **PLAIN)]),)),
            Step(0, "schedule"),
            Step(0, "submit", (owned_by("ben", "large"),)),
            Step(0, "rebalance", ("fit", 1, None, "large", None)),
            Step(0, "move", (100,)),
            Step(0, "submit", (owned_by("ana", "rival"),)),
            Step(0, "settle", (False, False)),
        ],
    ),
}


@pytest.mark.parametrize("name", SCRIPTED)
def test_check_notices_in_a_script(name):
    sabotage, steps = SCRIPTED[name]
    script = Script(PREEMPTING, (), steps)
    assert replay(script) is None
    with sabotage, only_check(name):
        assert replay(script)[0].name == name


def only_check(name):
    alone = {
        event: [check for check in listed if check.__name__ == name]
        for event, listed in checks.BY_EVENT.items()
    }
    return mock.patch.dict(checks.BY_EVENT, alone)


def only_twin(name):
    return mock.patch("simulation.control_plane.draw_twins", lambda *_: [name])


def is_noticed(name, features):
    for seed in range(MOST_EPISODES):
        failure = ControlPlane(seed, frozenset(features.split()), Counter()).run()
        if failure and failure.name == name:
            return True
    return False


@pytest.mark.parametrize("name", CASES)
def test_check_notices(name):
    features, sabotage = CASES[name]
    with sabotage, only_check(name):
        assert is_noticed(name, features)


def test_every_check_has_a_case():
    names = {
        check.__name__
        for listed in checks.BY_EVENT.values()
        for check in listed
        if check.__module__ != checks.situations.__name__
    }
    assert names == CASES.keys() | SCRIPTED.keys()


@pytest.mark.parametrize("name", twins.TWINS)
def test_twin_that_misses_a_call_is_noticed(name):
    real = twins.Twin.call

    def forgetful(self, method, arguments, keywords):
        return None if method == "mark_healthy" else real(self, method, arguments, keywords)

    with mock.patch.object(twins.Twin, "call", forgetful), only_twin(name):
        assert is_noticed(f"the {name} twin has other events", "")
        with mock.patch("simulation.runner.HAS_EVENTS", False):
            assert is_noticed(f"the {name} twin differs", "")


@pytest.mark.parametrize(
    ("failure", "sabotage"),
    [
        ("the standby differs from its writer", s.ignoring("catch_up")),
        # So it does fall behind by more than a compaction.
        ("the standby differs from its writer", mock.patch.object(Follower, "_reload")),
        ("there are two writers", s.take_overs_that_only_catch_up()),
    ],
)
def test_standby_that_fails_is_noticed(failure, sabotage):
    with sabotage, only_twin("standby"):
        assert is_noticed(failure, "")
