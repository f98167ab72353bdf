"""What every call promises: about the clock, retries, and answers."""

import time
from datetime import timedelta

import numpy as np
import pytest

import fairpack as fp
from support.builders import cluster_of, job, node, nodes_of, run


@pytest.fixture
def cluster():
    return cluster_of(node("a"), node("b", 64_000))


def test_time_defaults_to_the_wall_clock_which_an_earlier_now_does_not_displace(cluster):
    before = time.time()
    cluster.submit(job())
    cluster.schedule(now=0)
    cluster.stop("web")
    assert before <= cluster.now <= time.time()


@pytest.mark.parametrize(
    "call",
    [
        lambda c: c.submit(job()),
        lambda c: c.schedule(),
        lambda c: c.schedule(dry_run=True),
        lambda c: c.place({"cpu": 1}),
        lambda c: c.finish([]),
        lambda c: c.stop("web"),
        lambda c: c.mark_healthy([1]),
        lambda c: c.set_node_status("a", "down"),
        lambda c: c.set_node_mode("a", "draining"),
    ],
)
def test_the_two_clocks_cannot_mix(cluster, call):
    run(cluster, job(), now=0)
    for copy in (cluster, cluster.fork(), fp.Cluster.restore(cluster.snapshot())):
        with pytest.raises(fp.InputError, match="now: must be given"):
            call(copy)


def test_calls_without_a_now_read_no_clock(cluster):
    cluster.configure(fp.Config(strategy="spread"))
    cluster.set_user("ana", weight=2)
    cluster.schedule(now=5, dry_run=True)
    assert cluster.now is None


def test_an_earlier_now_counts_as_the_latest_seen(cluster):
    cluster.finish(run(cluster, job(), now=100).placed.ids, "failed", now=1)
    assert (cluster.schedule(now=2).due, cluster.now) == (130, 100)


@pytest.mark.parametrize("now", [float("nan"), float("inf"), -1, [1]])
def test_a_time_that_is_none_is_refused(cluster, now):
    with pytest.raises(fp.InputError, match="now"):
        cluster.schedule(now=now)


@pytest.mark.parametrize("delay", [5400, 5400.0, "1h30m", timedelta(minutes=90)])
def test_durations(cluster, delay):
    policy = fp.Reschedule(delay=delay)
    cluster.finish(run(cluster, job(reschedule=policy)).placed.ids, "failed", now=0)
    assert cluster.schedule(now=0).due == 5400


def test_repeating_a_call_changes_nothing(cluster):
    web = job(count=3, resources={"memory": "1GiB"}, payload={"image": ("a", 1)})
    first, second, third = run(cluster, web).placed.ids
    for call in [
        lambda: cluster.submit(web, now=0),
        lambda: cluster.submit(cluster.job("web"), now=0),
        lambda: cluster.add_nodes(cluster.nodes()),
        lambda: cluster.finish([first, first], "failed", now=0),
        lambda: cluster.mark_healthy([first, second], now=0),
        lambda: cluster.set_node_mode("a", "draining", now=0),
        lambda: cluster.stop("web", now=0),
        lambda: cluster.set_node_status("b", "down", now=0),
        lambda: cluster.finish([first, third], now=0),
        lambda: cluster.schedule(now=0),
    ]:
        call()
        before = cluster.snapshot()
        call()
        assert cluster.snapshot() == before
    assert list(cluster.allocations(status="failed").ids) == [first]


@pytest.mark.parametrize("call", ["finish", "mark_healthy"])
def test_an_id_that_was_never_issued_is_an_error_and_no_ids_are_fine(cluster, call):
    before = run(cluster, job()).placed
    for ids in ([1, 2], [1, 0], [1, -1], [1, 2**70], [1, 1.5], [1, "1"]):
        with pytest.raises(fp.InputError):
            getattr(cluster, call)(ids, now=0)
    for ids in ([], (), np.array([]), set()):
        getattr(cluster, call)(ids, now=0)
    assert cluster.allocations() == before


@pytest.mark.parametrize("ids", [1, [1], {1}, range(1, 2), np.array([1], np.uint8), [np.int64(1)]])
def test_ids_come_in_any_container(cluster, ids):
    run(cluster, job())
    cluster.finish(ids, now=0)
    assert not cluster.allocations()


def test_ids_are_never_reused_but_a_dry_run_spends_none(cluster):
    cluster.finish(cluster.place({"cpu": 1}, now=0).ids, now=0)
    cluster.submit(job(count=2), now=0)
    rehearsal = cluster.schedule(now=0, dry_run=True)
    assert rehearsal == cluster.schedule(now=0)
    assert list(rehearsal.placed.ids) == [2, 3]


def test_a_caller_can_carry_on_after_losing_a_plan(cluster):
    run(cluster, job(cpu=8000, payload={"command": ["sleep", 1]}, prefer=["a"]))
    cluster.set_node_mode("b", "ineligible", now=0)
    lost = run(cluster, job(cpu=8000, payload=b"\xff"))
    assert cluster.allocations(status="pending") == lost.placed
    assert cluster.allocations(node="a", job="web", status="stopping") == lost.stopped
    assert [a.payload for a in cluster.allocations()] == [{"command": ["sleep", 1]}, b"\xff"]
    assert cluster.allocations(node="b") == []


def test_an_answer_does_not_change_with_the_cluster(cluster):
    plan = run(cluster, job(payload={"list": [1]}))
    plan.placed[0].payload["list"].append(2)
    assert cluster.allocations()[0].payload == {"list": [1]}
    cluster.remove_nodes("a", now=1)
    assert (plan.placed[0].status, list(plan.placed.columns()["node"])) == ("running", ["a"])


def test_new_settings_govern_only_what_follows(cluster):
    run(cluster, job("packed"))
    cluster.configure(fp.Config(strategy="spread"))
    plan = run(cluster, job("spread"))
    assert (nodes_of(plan.placed), plan.stopped) == (["b"], [])
