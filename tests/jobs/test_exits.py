"""Stops, exits, failures, and the room that they leave."""

import pytest

import fairpack as fp
from support.builders import (
    batch,
    changed,
    cluster_of,
    group,
    job,
    node,
    nodes_of,
    preempting,
    run,
    settle,
)


def statuses(cluster):
    return {a.id: a.status for a in cluster.allocations()}


def test_a_stopped_allocation_keeps_its_room_until_it_has_exited():
    cluster = cluster_of(node("n", 1000))
    run(cluster, job())
    cluster.stop("web", now=1)
    (old,) = cluster.schedule(now=1).stopped
    assert (old.status, old.reason, cluster.free("n")["cpu"]) == ("stopping", "job stopped", 0)
    assert not cluster.schedule(now=1).stopped
    assert list(cluster.place({"cpu": 1}, now=1).ids) == [-1]
    cluster.finish([old.id], now=2)
    assert (cluster.free("n")["cpu"], cluster.allocations()) == (1000, [])


@pytest.mark.parametrize(
    "needs",
    [{"cpu": 8000}, {"resources": {"gpu": 0.6}}, {"ports": [fp.Port("http", 80)]}],
    ids=["cpu", "device", "port"],
)
def test_an_heir_is_pending_until_the_exit(needs):
    cluster = cluster_of(node("n", resources={"gpu": 1}))
    (old,) = run(cluster, job("old", **needs)).placed
    cluster.stop("old", now=1)
    (heir,) = run(cluster, job("new", **needs), now=1).placed
    assert (heir.status, heir.after) == ("pending", [old.id])
    assert [(a.id, a.status) for a in cluster.finish([old.id], now=2)] == [(heir.id, "running")]
    assert not cluster.schedule(now=2).placed


def test_free_room_comes_before_room_that_is_being_vacated():
    cluster = cluster_of(node("snug", 1000), node("roomy"))
    run(cluster, job("old"))
    cluster.stop("old", now=1)
    (new,) = run(cluster, job("new"), now=1).placed
    assert (new.node, new.status, new.after) == ("roomy", "running", [])


def test_an_heir_waits_for_all_the_exits_that_it_needs_and_no_others():
    cluster = cluster_of(node("n", 4000))
    run(cluster, job("old", count=4))
    cluster.stop("old", now=1)
    one, two = run(cluster, job("new", 2000, count=2), now=1).placed
    assert (one.after, two.after) == ([1, 2], [3, 4])
    assert not cluster.finish([4, 1], now=2)
    assert list(cluster.finish([3], now=2).ids) == [two.id]


def test_a_pending_allocation_that_is_stopped_ends_at_once():
    cluster = cluster_of(node("n", 1000))
    run(cluster, job())
    run(cluster, job(payload=2))
    plan = run(cluster, job(payload=3))
    assert [(a.id, a.status) for a in plan.stopped] == [(2, "complete")]
    assert (statuses(cluster), plan.placed[0].after) == ({1: "stopping", 3: "pending"}, [1])


def test_finished_batch_work_never_runs_again():
    cluster, batch = cluster_of(node("n")), job(type="batch", count=3)
    cluster.finish(run(cluster, batch).placed.ids, now=1)
    cluster.set_node_status("n", "down", now=2)
    cluster.set_node_status("n", "ready", now=2)
    for again in (batch, changed(batch, count=1), job(type="batch", count=3, priority=9)):
        plan = run(cluster, again, now=3)
        assert (plan.placed, plan.waiting) == ([], 0)
    assert [a.index for a in run(cluster, changed(batch, count=4), now=3).placed] == [3]


def test_batch_work_that_finishes_as_it_is_scaled_away_is_done():
    cluster, batch = cluster_of(node("n")), job(type="batch")
    placed = run(cluster, batch).placed
    cluster.submit(changed(batch, count=0), now=1)
    cluster.finish(placed.ids, now=1)
    assert not run(cluster, batch, now=1).placed


def test_a_new_payload_or_a_stop_makes_new_batch_work():
    cluster, batch = cluster_of(node("n")), job(type="batch", payload=2)
    cluster.finish(run(cluster, job(type="batch")).placed.ids, now=0)
    cluster.finish(run(cluster, batch).placed.ids, now=0)
    cluster.stop("web", now=0)
    assert list(run(cluster, batch).placed.ids) == [3]


def test_a_service_that_completes_is_replaced_at_once():
    cluster = cluster_of(node("n"))
    cluster.finish(run(cluster, job()).placed.ids, now=1)
    assert len(cluster.schedule(now=1).placed) == 1


@pytest.mark.parametrize(
    ("kind", "policy", "delays"),
    [
        ("service", None, [30, 60, 120, 240, 480, 960, 1920, 3600, 3600]),
        ("system", None, [30, 60]),
        ("batch", None, [5, None]),
        ("sysbatch", None, [5, None]),
        ("batch", fp.Reschedule(attempts=0), [None]),
        ("batch", fp.Reschedule(4, delay=10, backoff="fibonacci"), [10, 10, 20, 30, None]),
        ("batch", fp.Reschedule(1, interval=10, delay=10, backoff="constant"), [10, 10, 10]),
    ],
)
def test_failures_back_off_until_the_attempts_are_spent(kind, policy, delays):
    cluster, now = cluster_of(node("n")), 0
    plan = run(cluster, job(type=kind, reschedule=policy))
    for delay in delays:
        cluster.finish(plan.placed.ids, "failed", now=now)
        early = cluster.schedule(now=now + (delay or 10**6) - 1, dry_run=True)
        assert (early.placed, early.waiting) == ([], 1 if delay else 0)
        assert early.due == (delay and now + delay)
        if delay:
            plan = cluster.schedule(now=(now := now + delay))
            assert [a.reason for a in plan.placed] == ["rescheduled"]


def test_a_long_run_resets_the_back_off():
    cluster = cluster_of(node("n"))
    cluster.finish(run(cluster, job()).placed.ids, "failed", now=0)
    cluster.finish(cluster.schedule(now=30).placed.ids, "failed", now=10_000)
    assert cluster.schedule(now=10_000).due == 10_030


def test_failed_work_would_rather_run_elsewhere():
    cluster = cluster_of(node("snug", 1000), node("roomy"))
    cluster.finish(run(cluster, job()).placed.ids, "failed", now=0)
    assert nodes_of(cluster.schedule(now=30).placed) == ["roomy"]


def test_sysbatch_runs_once_on_each_node_that_joins_before_it_ends():
    cluster = cluster_of()
    run(cluster, job(type="sysbatch"))
    cluster.add_nodes([node("a"), node("b")])
    cluster.finish(cluster.schedule(now=1).placed.ids[:1], now=1)
    cluster.add_nodes(node("c"))
    assert nodes_of(cluster.schedule(now=2).placed) == ["c"]
    cluster.finish(cluster.allocations().ids, now=3)
    cluster.add_nodes(node("d"))
    assert not cluster.schedule(now=4).placed


def test_a_gang_is_placed_whole_or_not_at_all():
    cluster = cluster_of(node("a", 2000))
    plan = run(cluster, fp.Job("gang", [group("x", count=2), group("y", 2000)], gang=True))
    assert (plan.placed, plan.waiting) == ([], 3)
    cluster.add_nodes(node("b", 2000))
    assert len(cluster.schedule(now=1).placed) == 3


def test_a_gang_that_loses_a_member_starts_again_together():
    cluster = cluster_of(node("n"))
    done, failed, other = run(cluster, job(type="batch", count=3, gang=True)).placed.ids
    cluster.finish([done], now=0)
    cluster.finish([failed], "failed", now=0)
    assert [(a.id, a.reason) for a in cluster.schedule(now=0).stopped] == [(other, "gang broken")]
    assert not cluster.schedule(now=100).placed
    cluster.finish([other], "failed", now=100)
    assert [a.index for a in cluster.schedule(now=100).placed] == [1, 2]


def test_a_gang_does_not_start_once_a_pending_member_is_lost():
    cluster = cluster_of(node("a", 1000), node("b", 1000))
    run(cluster, job("old"))
    cluster.stop("old", now=0)
    assert [a.after for a in run(cluster, job(count=2, gang=True)).placed] == [[1], [1]]
    cluster.set_node_status("a", "down", now=1)
    assert list(statuses(cluster).values()) == ["pending"]
    assert (settle(cluster, now=1).waiting, statuses(cluster)) == (2, {})


@pytest.mark.parametrize("is_updated_first", [False, True])
def test_a_new_version_replaces_a_preempted_copy_that_is_otherwise_not_replaced(is_updated_first):
    cluster = preempting(node("n", 1000))
    run(cluster, job(replace=False))
    (victim,) = run(cluster, batch("urgent", priority=90), now=1).stopped
    cluster.add_nodes(node("spare"))
    steps = [
        lambda: cluster.finish(victim.id, now=2),
        lambda: cluster.submit(job(replace=False, payload=2), now=2),
    ]
    for step in steps[:: -1 if is_updated_first else 1]:
        step()
    assert [each.payload for each in cluster.schedule(now=3).placed] == [2]
