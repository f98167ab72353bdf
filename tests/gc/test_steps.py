"""An automatic pass goes in bounded steps, and ends where a whole pass would."""

import pytest

import fairpack as fp
from support.builders import batch, cluster_of, node
from support.history import History, config

DAY = 86_400
TASKS = 20_000


def with_finished_work(work, **config):
    cluster = cluster_of(node("n", cpu=TASKS), **config)
    if work == "rows":
        ids = cluster.place({"cpu": [1] * TASKS}, now=0).ids
    else:
        size = TASKS if work == "one job" else 2
        cluster.submit([batch(f"j{at}", 1, count=size) for at in range(TASKS // size)], now=0)
        ids = cluster.schedule(now=0).placed.ids
    cluster.finish(ids, now=0)
    cluster.schedule(now=0)
    return cluster


def records(cluster):
    finished = cluster.finished()
    return set(zip(finished.kind.tolist(), finished.id.tolist(), strict=True))


def take_steps(cluster, now):
    for _ in range(30):
        cluster.schedule(now=now)
    cluster._engine.audit()


@pytest.mark.parametrize("work", ["rows", "one job", "small jobs"])
def test_each_call_deletes_a_part_and_together_they_delete_all(work):
    cluster, reports = with_finished_work(work), []
    cluster.on_collect = reports.append
    expected = cluster.gc(now=2 * DAY, dry_run=True)
    take_steps(cluster, 2 * DAY)
    assert max(map(len, reports)) < 5000
    assert sorted(id for each in reports for id in each.allocations) == sorted(expected.allocations)
    assert len(expected.allocations) == TASKS
    assert sum(map(len, reports)) == len(expected)
    assert not records(cluster)


@pytest.mark.parametrize("work", ["rows", "one job", "small jobs"])
def test_a_pin_that_is_set_between_steps_holds(work):
    cluster = with_finished_work(work)
    cluster.schedule(now=2 * DAY)
    left = sorted(cluster.allocations(status="complete").ids.tolist())
    assert 0 < len(left) < TASKS
    pinned = left[len(left) // 2]
    cluster.pin("allocation", pinned)
    whole = fp.Cluster.restore(cluster.snapshot())
    whole.gc(now=2 * DAY)
    take_steps(cluster, 2 * DAY)
    assert pinned in cluster.allocations(status="complete").ids
    assert records(cluster) == records(whole)
    cluster.unpin("allocation", pinned)
    take_steps(cluster, 3 * DAY)
    assert not records(cluster)


def test_a_job_that_is_submitted_again_between_steps_runs():
    cluster = with_finished_work("one job")
    cluster.schedule(now=2 * DAY)
    cluster.submit(batch("j0", 2, count=TASKS + 3), now=2 * DAY)
    take_steps(cluster, 2 * DAY)
    assert [job.id for job in cluster.jobs()] == ["j0"]
    assert len(cluster.allocations()) >= 3


def test_an_explicit_pass_between_steps_deletes_the_rest():
    cluster = with_finished_work("one job")
    cluster.schedule(now=2 * DAY)
    assert cluster.gc(now=2 * DAY).jobs == ["j0"]
    take_steps(cluster, 3 * DAY)
    assert not records(cluster)


@pytest.mark.parametrize("work", ["rows", "one job", "small jobs"])
def test_a_cluster_that_is_restored_between_steps_deletes_the_rest_in_its_next_pass(work):
    cluster = with_finished_work(work)
    cluster.schedule(now=2 * DAY)
    restored = fp.Cluster.restore(cluster.snapshot())
    assert records(restored)
    take_steps(restored, 2 * DAY + 300)
    assert not records(restored)


@pytest.mark.parametrize("seed", range(12))
def test_an_automatic_pass_leaves_nothing_that_a_whole_pass_would_delete(seed):
    ages = {"job": 200, "evaluation": 60, "batch_evaluation": 30, "node": 100, "allocation": 90}
    reports, history = [], History(seed)
    cluster = fp.Cluster(config(**ages, interval=1), on_collect=reports.append)
    for _ in range(200):
        history.step(cluster)
        history.now += 2
        cluster.mark_healthy([], now=history.now)
        assert not list(cluster.gc(now=history.now, dry_run=True))
    assert reports


def test_a_stopped_batch_job_loses_an_old_evaluation_while_its_work_has_yet_to_exit():
    cluster = cluster_of(node("n"))
    cluster.submit(batch("j"), now=0)
    cluster.schedule(now=0)
    cluster.stop("j", now=0)
    cluster.schedule(now=0)
    assert cluster.gc(now=2 * DAY, dry_run=True).evaluations == [2]
    take_steps(cluster, 2 * DAY)
    assert records(cluster) == {("evaluation", 1)}


def test_nodes_that_go_in_one_pass_go_in_the_same_order_in_a_copy():
    cluster = cluster_of(node("a"), node("b"), retention=fp.Retention(node=600, interval=60))
    for now, name in enumerate("ba"):
        cluster.set_node_status(name, "down", now=100 * now)
    cluster.schedule(now=200)
    copy = fp.Cluster.restore(cluster.snapshot())
    for each in (cluster, copy):
        each.schedule(now=1000)
        assert [event.node for event in each.events() if event.kind == "node_removed"] == ["a", "b"]
