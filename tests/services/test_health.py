"""mark_unhealthy, evict, and keeping away from nodes on which a copy fails."""

import pytest

import fairpack as fp
from support.builders import cluster_of, job, node, nodes_of, racks, run

AT_ONCE = fp.Reschedule(delay=0)


@pytest.mark.parametrize(
    ("call", "reason"), [("mark_unhealthy", "unhealthy"), ("evict", "evicted")]
)
def test_the_next_plan_replaces_the_copy_elsewhere_whatever_the_floor(call, reason):
    cluster = cluster_of(node("a"), node("b"))
    run(cluster, job(min_available=1, max_surge=1, reschedule=fp.Reschedule(0)))
    getattr(cluster, call)([1, 1], now=1)
    plan = cluster.schedule(now=1)
    assert ([a.reason for a in plan.stopped], nodes_of(plan.placed)) == ([reason], ["b"])


def test_an_evicted_copy_leaves_a_node_that_it_strongly_prefers_unless_there_is_no_other():
    cluster = cluster_of(*racks(a=1, b=1))
    run(cluster, job(affinities=[fp.Affinity("${meta.rack}", "=", "a", 100)] * 3))
    cluster.evict(1, now=1)
    assert nodes_of(cluster.schedule(now=1).placed) == ["b0"]
    cluster.remove_nodes("b0", now=2)
    assert nodes_of(cluster.schedule(now=2).placed) == ["a0"]


def test_health_that_returns_before_the_next_round_keeps_the_copy():
    cluster = cluster_of(node("a"))
    run(cluster, job())
    cluster.mark_unhealthy(1, now=1)
    cluster.mark_healthy(1, now=2)
    assert not cluster.schedule(now=2).stopped


def test_a_row_is_only_stopped_a_batch_copy_waits_for_its_exit_and_a_gang_restarts_whole():
    cluster = cluster_of(node("a"), node("b"))
    cluster.place({"cpu": 10}, now=0)
    run(cluster, job("batch", type="batch"), job("gang", count=2, gang=True))
    cluster.evict([1, 2, 3], now=1)
    plan = cluster.schedule(now=1)
    assert [a.reason for a in plan.stopped] == ["evicted"] * 3 + ["gang broken"]
    assert [(a.job, a.after) for a in plan.placed] == [("batch", [2])]
    cluster.finish(plan.stopped.ids, now=2)
    assert [a.job for a in cluster.schedule(now=2).placed] == ["gang"] * 2


@pytest.mark.parametrize("gang", [False, True])
@pytest.mark.parametrize("bad_nodes", [1, 8])
def test_work_that_keeps_failing_leaves_the_rack_that_it_prefers(gang, bad_nodes):
    cluster = cluster_of(*racks(a=bad_nodes, b=1))
    likes_a = [fp.Affinity("${meta.rack}", "=", "a", 100)] * 2
    run(cluster, job(count=2, gang=gang, affinities=likes_a, reschedule=AT_ONCE))
    for now in range(1, 40):
        on_bad_nodes = [a.id for a in cluster.allocations() if a.node != "b0"]
        cluster.finish(on_bad_nodes[:1], "failed", now=now)
        cluster.finish(cluster.schedule(now=now).stopped.ids, now=now)
        cluster.schedule(now=now)
    assert nodes_of(cluster.allocations()) == ["b0", "b0"]


def test_if_it_has_failed_everywhere_it_tries_each_node_in_turn_and_explain_agrees():
    cluster = cluster_of(node("a"), node("b"), node("c"))
    (copy,) = run(cluster, job(reschedule=AT_ONCE)).placed
    tried = []
    for now in range(1, 7):
        cluster.finish(copy.id, "failed", now=now)
        foreseen = cluster.explain("web").groups[0].best[0].node
        (copy,) = cluster.schedule(now=now).placed
        tried.append((foreseen, copy.node))
    assert tried == [(name, name) for name in "bcabca"]
