import math

import pytest

import fairpack as fp
from support.builders import cluster_of, job, node, run, settle

HOUR = 3600


def prices(cluster):
    return cluster.shares()["default"].prices


def test_prices_follow_the_formula_however_the_time_is_cut():
    for steps in (1, 7, 360):
        cluster = cluster_of(node("n", 1000, 1000))
        cluster.place({"cpu": 800, "memory": 400}, now=0)
        for step in range(1, steps + 1):
            cluster.schedule(now=6 * HOUR * step / steps)
        assert prices(cluster) == pytest.approx({"cpu": 1, "memory": math.sqrt(0.5)})


def test_queued_demand_moves_no_price_and_none_falls_below_the_floor():
    cluster = cluster_of(node("n", 1000, 1000))
    run(cluster, job("runs", 1000), job("waits", 1, {"memory": 900}, count=1000))
    cluster.schedule(now=1000 * HOUR)
    assert prices(cluster) == pytest.approx({"cpu": 1, "memory": 0.25})


def memory_heavy_copies(min_price):
    config = {"fair_share": fp.FairShare(min_price=min_price), "preemption": fp.Preemption()}
    cluster = cluster_of(node("n", 100, 100), **config)
    jobs = [job(user, 1, count=100, user=user) for user in "abc"]
    run(cluster, *jobs, job("heavy", 1, {"memory": 3}, count=100, user="heavy"))
    for now in range(0, 48 * HOUR, 4 * HOUR):
        cluster.finish(cluster.allocations().ids, now=now)  # services, so they queue again
        settle(cluster, now)
    return len(cluster.allocations(job="heavy"))


def test_a_memory_heavy_user_gets_more_of_a_cpu_bound_pool():
    assert memory_heavy_copies(min_price=1) == 10
    assert memory_heavy_copies(min_price=0.25) >= 16


def test_when_the_dominant_resource_flips_no_score_outruns_the_half_life():
    cluster = cluster_of(node("n", 1000, 1000))
    cluster.place({"cpu": 50}, user="a", now=0)
    cluster.place({"memory": 50}, user="b", now=0)
    bulk = cluster.place({"cpu": 900}, user="bulk", now=0).ids
    cluster.finish(bulk, now=100 * HOUR)
    cluster.place({"memory": 900}, user="bulk", now=100 * HOUR)
    first = last = cluster.dru()["dru"][:2]
    most = (1 / 0.25) ** (1 - 2 ** (-1 / 6))
    for hour in range(101, 200):
        cluster.schedule(now=hour * HOUR)
        scores = cluster.dru()["dru"][:2]
        assert max(*(scores / last), *(last / scores)) <= most * (1 + 1e-9)
        last = scores
    assert (first / last).tolist() == pytest.approx([4, 0.25], rel=1e-3)


def test_prices_alone_evict_nobody():
    cluster = cluster_of(node("n", 1000, 1000), preemption=fp.Preemption())
    run(cluster, job("a", 500, user="a"), job("wall", 500, user="c", preemptible=False))
    assert not run(cluster, job("b", 1, {"memory": 600}, user="b")).stopped
    plan = run(cluster, now=100 * HOUR)
    assert 600 * prices(cluster)["memory"] < 500 / 2
    assert not plan.stopped
