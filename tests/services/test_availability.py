"""The floor, surge, stop_first and scale-downs."""

from itertools import product

import pytest

import fairpack as fp
from support.builders import changed, cluster_of, job, node, per_rack, racks, run, settle


def serving(count, nodes=8, **options):
    """One copy fills a node, so copy `i` is on node `n{i}` and has the id `i + 1`."""
    cluster = cluster_of(*(node(f"n{at}", 1000) for at in range(nodes)))
    web = job(count=count, payload="v1", **options)
    cluster.mark_healthy(run(cluster, web).placed.ids, now=0)
    return cluster, web


def healthy(cluster):
    return sum(a.healthy for a in cluster.allocations(status="running"))


def summary(allocations):
    return [(a.index, a.payload) for a in allocations]


@pytest.mark.parametrize(("updates", "drains", "shrinks", "crashes"), [*product([0, 1], repeat=4)])
def test_one_floor_holds_however_many_causes_coincide(updates, drains, shrinks, crashes):
    cluster, web = serving(5, max_parallel=2, min_available=3)
    cluster.finish([1, 2][: 2 * crashes], "failed", now=1)
    cluster.set_node_mode(["n2", "n3"][: 2 * drains], "draining", now=1, deadline=None)
    cluster.submit(changed(web, payload=f"v{1 + updates}", count=5 - shrinks), now=1)
    for now in range(1, 60):
        cluster.finish(cluster.schedule(now=now).stopped.ids, now=now)
        assert healthy(cluster) >= 3
        cluster.mark_healthy(cluster.allocations().ids, now=now)
    left = cluster.allocations()
    assert sorted(summary(left)) == [(at, f"v{1 + updates}") for at in range(5 - shrinks)]
    assert not (drains and {"n2", "n3"} & {a.node for a in left})


def test_a_copy_that_has_given_up_does_not_stall_a_drain():
    cluster, _ = serving(3, max_parallel=1, reschedule=fp.Reschedule(0))
    cluster.finish([1], "failed", now=1)
    cluster.set_node_mode("n1", "draining", now=1, deadline=None)
    plan = cluster.schedule(now=1)
    assert ([a.id for a in plan.stopped], len(plan.placed)) == ([2], 1)


def test_copies_without_a_place_do_not_stall_an_update():
    cluster, web = serving(5, nodes=2, max_parallel=1)
    cluster.submit(changed(web, payload="v2"), now=1)
    settle(cluster, now=1)
    assert [a.payload for a in cluster.allocations()] == ["v2", "v2"]
    assert cluster.deployment("web").status == "complete"


def test_a_replacement_that_is_never_marked_holds_up_a_drain_for_a_stated_time():
    cluster, _ = serving(2, max_parallel=1)
    cluster.set_node_mode(["n0", "n1"], "draining", now=10, deadline=None)
    assert cluster.schedule(now=10).due == 310
    assert not cluster.schedule(now=309).stopped
    assert [a.id for a in cluster.schedule(now=310).stopped] == [2]


def test_a_drain_may_have_its_own_pace():
    cluster, _ = serving(4, max_parallel=1, drain_parallel=3)
    cluster.set_node_mode([f"n{at}" for at in range(4)], "draining", now=1)
    assert len(cluster.schedule(now=1).stopped) == 3


@pytest.mark.parametrize("cause", ["update", "drain"])
def test_one_copy_is_replaced_with_no_gap(cause):
    cluster, web = serving(1, max_surge=1, min_available=1)
    if cause == "drain":
        cluster.set_node_mode("n0", "draining", now=1)
    plan = run(cluster, changed(web, payload="v2") if cause == "update" else web, now=1)
    assert ([a.index for a in plan.placed], plan.stopped) == ([0], [])
    cluster.mark_healthy(plan.placed.ids, now=2)
    assert [a.id for a in cluster.schedule(now=2).stopped] == [1]


def test_a_surge_without_room_falls_back_to_stopping_first_only_above_the_floor():
    for floor, stops in ((1, 1), (2, 0)):
        cluster, web = serving(2, nodes=2, max_surge=1, min_available=floor)
        assert len(run(cluster, changed(web, payload="v2"), now=1).stopped) == stops


@pytest.mark.parametrize("cause", ["update", "drain", "deadline", "evict", "restart"])
def test_a_singleton_never_runs_twice(cause):
    cluster, web = serving(1, stop_first=True)
    if cause in ("drain", "deadline"):
        cluster.set_node_mode("n0", "draining", now=1, deadline=0 if cause == "deadline" else None)
    elif cause == "evict":
        cluster.evict(1, now=1)
    elif cause == "restart":
        cluster.stop("web", now=1)
        cluster.schedule(now=1)
    (new,) = run(cluster, changed(web, payload="v2") if cause == "update" else web, now=1).placed
    assert (new.status, new.after) == ("pending", [1])
    assert list(cluster.finish(1, now=2).ids) == [new.id]


def test_a_replacement_whose_forerunner_is_lost_is_placed_again_for_the_caller_to_see():
    cluster, web = serving(1, stop_first=True)
    (pending,) = run(cluster, changed(web, payload="v2"), now=1).placed
    cluster.set_node_status("n0", "down", now=2)
    plan = cluster.schedule(now=2)
    assert list(plan.stopped.ids) == [pending.id]
    assert [a.status for a in plan.placed] == ["running"]


@pytest.mark.parametrize("options", [{}, {"max_parallel": 1}, {"gang": True}, {"type": "batch"}])
def test_a_misspelt_constraint_stops_nothing(options):
    cluster, web = serving(3, **options)
    typo = changed(web, constraints=[fp.Constraint("${node.class}", "=", "wbe")])
    assert not run(cluster, typo, now=1).stopped
    assert cluster.deployment("web").waits_for == "room"


@pytest.mark.parametrize("drained", [["a0"], ["a0", "a1", "a2"]])
def test_a_job_under_same_property_moves_to_a_rack_that_holds_it(drained):
    cluster = cluster_of(*racks(1000, a=3, b=2, c=3))
    together = [fp.Constraint("${meta.rack}", "same_property")]
    run(cluster, job(count=3, constraints=together, max_parallel=1))
    cluster.set_node_mode(drained, "draining", now=1, deadline=None)
    assert len(cluster.schedule(now=1).stopped) == 1
    settle(cluster, now=1)
    assert per_rack(cluster.allocations()) == {"c": 3}


def test_a_scale_down_keeps_a_high_index_while_the_floor_needs_it():
    cluster, web = serving(3, max_parallel=1)
    cluster.finish([1, 2], "failed", now=1)
    assert not run(cluster, changed(web, count=2), now=1).stopped
    cluster.mark_healthy(cluster.schedule(now=31).placed.ids, now=31)
    assert [(a.id, a.reason) for a in cluster.schedule(now=31).stopped] == [(3, "scaled down")]


def test_the_worst_copies_go_first_and_their_indexes_are_used_again():
    cluster, web = serving(5, scale_down="worst")
    cluster.finish([1], "failed", now=1)
    cluster.mark_unhealthy([2], now=1)
    cluster.set_node_mode("n2", "draining", now=1)
    plan = run(cluster, changed(web, count=2), now=1)
    assert ([a.id for a in plan.stopped], plan.placed, plan.due) == ([2, 3], [], None)
    assert [a.index for a in run(cluster, changed(web, count=4), now=2).placed] == [0, 1]


def test_scaling_down_worst_first_evens_the_spread():
    cluster = cluster_of(*racks(a=2))
    web = job(count=4, spreads=[fp.Spread("${meta.rack}")], scale_down="worst")
    run(cluster, web)
    cluster.add_nodes(racks(b=1, c=1))
    run(cluster, changed(web, count=7))
    run(cluster, changed(web, count=3))
    assert per_rack(cluster.allocations(status="running")) == {"a": 1, "b": 1, "c": 1}


@pytest.mark.parametrize(
    ("options", "field"),
    [
        ({"min_available": 4}, "min_available"),
        ({"min_available": 3}, "min_available"),
        ({"min_available": -1}, "min_available"),
        ({"stop_first": True, "max_surge": 1}, "max_surge"),
        ({"stop_first": True, "canaries": 1}, "canaries"),
        ({"auto_promote": True}, "auto_promote"),
        ({"auto_revert": True}, "auto_revert"),
        ({"health_deadline": 0}, "health_deadline"),
        ({"scale_down": "best"}, "scale_down"),
        ({"type": "batch", "min_available": 1}, "min_available"),
        ({"type": "system", "count": 1, "max_surge": 1}, "max_surge"),
        ({"gang": True, "canaries": 1}, "canaries"),
    ],
)
def test_options_that_cannot_be_met_are_refused(options, field):
    with pytest.raises(fp.InputError) as refusal:
        cluster_of().submit(job(**{"count": 3} | options), now=0)
    assert refusal.value.field == f"jobs[0].groups[0].{field}"


def test_a_service_may_be_scaled_below_its_floor():
    cluster, web = serving(4, min_available=3)
    assert len(run(cluster, changed(web, count=1), now=1).stopped) == 3


def test_a_copy_is_not_stopped_with_nowhere_to_go_if_an_update_makes_room_for_it():
    cluster = cluster_of(node("a", 2000), node("b", 1000))
    web = job(count=3, min_available=2)
    run(cluster, web)
    cluster.set_node_mode("b", "draining", now=1, deadline=None)
    plan = run(cluster, changed(web, resources={"cpu": 500}), now=1)
    assert [a.reason for a in plan.stopped] == ["updated"]
    settle(cluster, now=2)
    assert [a.node for a in cluster.allocations()] == ["a"] * 3


def test_stop_first_waits_for_a_canary_that_an_earlier_update_left():
    cluster, web = serving(1, canaries=1)
    (canary,) = run(cluster, changed(web, payload="v2"), now=1).placed
    cluster.mark_unhealthy([1], now=2)
    plan = run(cluster, changed(web, payload="v3", canaries=0, stop_first=True), now=2)
    assert [(a.payload, a.after) for a in plan.placed] == [("v3", [1, canary.id])]


def test_a_drain_does_not_move_a_job_for_a_same_property_that_its_update_has_dropped():
    cluster = cluster_of(*racks(2000, a=1))
    web = job(count=2, max_parallel=2, constraints=[fp.Constraint("${meta.rack}", "same_property")])
    run(cluster, web)
    cluster.add_nodes([*racks(3000, b=1, c=1), node("d0", 2000, meta={"rack": "d"})])
    first, second = run(cluster, changed(web, resources={"cpu": 3000}, constraints=[])).placed
    cluster.finish([1, 2], now=1)
    cluster.set_node_mode(first.node, "draining", now=1, deadline=None)
    assert cluster.schedule(now=1).stopped.ids.tolist() == [first.id]
    assert [a.id for a in cluster.allocations(status="running")] == [second.id]


def test_an_update_that_fits_nowhere_else_goes_on_where_an_old_copy_leaves_room():
    cluster = cluster_of(node("a", 1000), node("b", 1000), node("c", 1500))
    web = job(count=3, max_parallel=1)
    run(cluster, web)
    plan = run(cluster, changed(web, resources={"cpu": 1500}), now=1)
    assert [a.node for a in plan.stopped] == [a.node for a in plan.placed] == ["c"]


def test_a_missing_copy_that_only_new_rules_have_a_place_for_starts_before_another_is_stopped():
    cluster = cluster_of(node("a"), node("b"))
    web = job(count=3, max_parallel=1, constraints=[fp.Constraint(operator="distinct_hosts")])
    run(cluster, web)
    cluster.finish([2], "failed", now=0)
    cluster.schedule(now=0)
    not_on_a = [fp.Constraint("${node.unique.id}", "!=", "a")]
    plan = run(cluster, changed(web, constraints=not_on_a), now=100)
    assert ([a.index for a in plan.placed], len(plan.stopped)) == ([1], 0)


def test_a_drain_that_waits_for_the_floor_does_not_move_a_job_to_another_rack():
    cluster = cluster_of(*racks(a=3))
    together = [fp.Constraint("${meta.rack}", "same_property")]
    on_a0, _, last = run(cluster, job(count=3, max_parallel=1, constraints=together)).placed
    cluster.finish([last.id], "failed", now=1)
    cluster.set_node_mode(on_a0.node, "draining", now=1, deadline=None)
    before = set(cluster.allocations().ids.tolist())
    settle(cluster, now=1)
    settle(cluster, now=100)
    assert before - set(cluster.allocations().ids.tolist()) == {on_a0.id}


def test_a_drain_that_lacks_quota_does_not_move_a_job_to_another_rack():
    cluster = cluster_of(*racks(a=3, b=3))
    together = [fp.Constraint("${meta.rack}", "same_property")]
    first, *others = run(cluster, job(count=3, constraints=together)).placed
    cluster.set_user("default", quota={"cpu": 2000})
    cluster.set_node_mode(first.node, "draining", now=1, deadline=None)
    settle(cluster, now=1)
    cluster.set_user("default", quota={})
    settle(cluster, now=2)
    assert {each.id for each in others} < set(cluster.allocations().ids.tolist())


def test_a_stopped_job_lends_its_floor_to_no_submission():
    cluster = cluster_of(node("n"))
    run(cluster, job(count=4, min_available=3))
    cluster.stop("web", now=0)
    with pytest.raises(fp.InputError, match="min_available"):
        cluster.submit(job(count=3, min_available=3), now=0)


def test_missing_copies_start_in_the_new_rack_before_the_last_available_one_moves():
    cluster = cluster_of(*racks(3000, a=1, b=1))
    together = [fp.Constraint("${meta.rack}", "same_property")]
    first, *others = run(cluster, job(count=3, max_parallel=1, constraints=together)).placed
    cluster.finish([each.id for each in others], "failed", now=1)
    cluster.set_node_mode(first.node, "draining", now=100, deadline=None)
    plan = run(cluster, now=100)
    assert ([a.index for a in plan.placed], plan.stopped) == ([1, 2], [])
    settle(cluster, now=101)
    assert per_rack(cluster.allocations()) == {"b": 3}


def test_a_surge_copy_whose_index_is_given_up_stops_as_scaled_down_and_not_as_updated():
    cluster, web = serving(2, max_surge=1, canaries=1)
    cluster.set_node_mode("n1", "draining", now=1)
    (surge,) = run(cluster, now=1).placed
    plan = run(cluster, changed(web, count=1, payload="v2"), now=2)
    assert {a.id: a.reason for a in plan.stopped} == {2: "scaled down", surge.id: "scaled down"}
