"""`max_runtime` stops work that overruns."""

import pytest

import fairpack as fp
from support.builders import cluster_of, job, node, run, settle


def limited(name="etl", cpu=1000, **fields):
    return job(name, cpu, **{"type": "batch", "max_runtime": 100} | fields)


@pytest.mark.parametrize("fields", [{}, {"count": 3, "gang": True}, {"type": "sysbatch"}])
def test_work_is_stopped_on_time_and_for_good(fields):
    cluster = cluster_of(node("n"))
    started = run(cluster, limited(**fields), now=5)
    assert started.due == 105
    assert not run(cluster, now=104.9).stopped
    stopped = run(cluster, now=105).stopped
    assert stopped.ids.tolist() == started.placed.ids.tolist()
    assert {each.reason for each in stopped} == {"exceeded max_runtime"}
    plan = settle(cluster, now=10_000)
    assert (len(cluster.allocations()), plan.waiting, plan.due) == (0, 0, None)


def test_explain_tells_it_from_a_failure():
    cluster = cluster_of(node("n"))
    run(cluster, limited(count=2))
    settle(cluster, now=100)
    expected = "etl.app (2 timed out): was stopped for exceeding its max_runtime"
    assert str(cluster.explain("etl")) == expected


def test_each_copy_has_its_own_time():
    cluster = cluster_of(node("n", 1000))
    first = run(cluster, limited(count=2)).placed
    cluster.finish(first.ids, now=60)
    assert run(cluster, now=60).due == 160


def test_time_spent_pending_does_not_count():
    cluster = cluster_of(node("n", 1000), preemption=fp.Preemption())
    run(cluster, job("low", priority=1))
    victims = run(cluster, limited(priority=90)).stopped
    cluster.finish(victims.ids, now=50)
    assert not run(cluster, now=149).stopped
    assert [each.job for each in run(cluster, now=150).stopped] == ["etl"]


@pytest.mark.parametrize(("limit", "backfills"), [(900, True), (1000, False)])
def test_backfill_trusts_it(limit, backfills):
    cluster = cluster_of(node("n", 2000), fair_share=fp.FairShare(hold_after=10))
    run(cluster, limited("first", max_runtime=1000))
    run(cluster, job("large", 2000, type="batch", user="b"))
    run(cluster, now=20)
    plan = run(cluster, limited("small", max_runtime=limit, user="c"), now=20)
    assert len(plan.placed) == backfills


@pytest.mark.parametrize(
    ("fields", "cause"),
    [({"type": "service"}, "needs a batch"), ({"max_runtime": 0}, "more than zero")],
)
def test_a_limit_that_makes_no_sense_is_refused(fields, cause):
    with pytest.raises(fp.InputError, match=f"max_runtime.*{cause}"):
        cluster_of().submit(limited(**fields))
