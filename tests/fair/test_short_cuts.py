"""A backlog gets the same plans from a cluster that remembers as from one that starts afresh."""

import random

import pytest
from msgspec.structs import replace

import fairpack as fp
from support.builders import batch, cluster_of, node


def draw_job(rng, name, users=12):
    zone = [fp.Constraint("${meta.zone}", rng.choice(["=", "!="]), "z0")]
    return batch(
        name,
        rng.choice([500, 2000, 3000, rng.randrange(500, 7000)]),
        resources={"memory": rng.randrange(4000)},
        count=rng.randint(1, 4),
        constraints=zone * (rng.random() < 0.5),
        user=f"u{rng.randrange(users)}",
        priority=rng.choice([50, 50, 50, 70]),
        preemptible=rng.random() < 0.7,
        gang=rng.random() < 0.1,
    )


def described(plan):
    placed = [(each.id, each.job, each.index, each.node) for each in plan.placed]
    return placed, plan.stopped.ids.tolist(), plan.waiting


@pytest.mark.parametrize("preemption", [None, fp.Preemption(min_runtime=0)])
@pytest.mark.parametrize("seed", range(3))
def test_what_is_remembered_between_rounds_changes_no_plan(seed, preemption, monkeypatch):
    rng, stopped, waiting = random.Random(seed), 0, 0
    nodes = [node(f"n{at}", meta={"zone": f"z{at % 3}"}) for at in range(110)]
    cluster = cluster_of(*nodes, preemption=preemption)
    monkeypatch.setenv("FAIRPACK_INDEXES", "off")
    for now in range(0, 6000, 150):
        if rng.random() < 0.7:
            running = cluster.allocations().ids.tolist()
            cluster.finish(rng.sample(running, min(len(running), rng.choice([1, 20]))), now=now)
            cluster.finish(cluster.allocations(status="stopping").ids, now=now)
            cluster.submit([draw_job(rng, f"j{now}-{at}") for at in range(20)], now=now)
        fresh = fp.Cluster.restore(cluster.snapshot())
        plan = cluster.schedule(now=now)
        assert described(plan) == described(fresh.schedule(now=now))
        stopped, waiting = stopped + len(plan.stopped), plan.waiting
    cluster._engine.audit()
    assert waiting > 100
    assert bool(stopped) == bool(preemption)


def draw_job_of_many_users(rng, name):
    job = draw_job(rng, name, users=120)
    spreads = [fp.Spread("${meta.zone}", max_skew=1)] * (rng.random() < 0.1)
    ask = {"cpu": rng.choice([500, 1000, 2000, 3000]), "memory": rng.choice([500, 3000])}
    group = replace(job.groups[0], resources=ask, spreads=spreads)
    return replace(job, groups=[group], pool=rng.choice(["default"] * 5 + ["all"]))


def draw_user_settings(rng):
    return rng.choice(
        [
            {"weight": rng.choice([0.3, 3])},
            {"guarantee": {"cpu": 1000}},
            {"quota": {"cpu": 4000}},
        ]
    )


@pytest.mark.filterwarnings("ignore::fairpack.FairpackWarning")
@pytest.mark.parametrize("seed", range(6))
def test_a_shortlist_of_many_waiting_users_changes_no_plan(seed, monkeypatch):
    rng, now = random.Random(seed), 0
    settings = fp.FairShare(half_life="1h", usage_half_life="1h" if seed % 3 == 2 else None)
    nodes = [node(f"n{at}", meta={"zone": f"z{at % 3}"}) for at in range(45)]
    cluster = cluster_of(*nodes, fair_share=settings)
    if seed % 3 == 1:
        for user in range(40):
            cluster.set_user(f"u{user}", parent=f"account{user % 4}")
    cluster.submit([draw_job_of_many_users(rng, f"j{at}") for at in range(500)], now=0)
    monkeypatch.setenv("FAIRPACK_INDEXES", "off")
    plain = fp.Cluster.restore(cluster.snapshot())
    for step in range(200):
        now += rng.choice([0, 1, 1, 2, 60])
        running = cluster.allocations().ids.tolist()
        ended = rng.sample(running, min(len(running), rng.choice([1, 1, 1, 1, 2, 3, 12])))
        job, user = draw_job_of_many_users(rng, f"new{step}"), f"u{rng.randrange(120)}"
        change = draw_user_settings(rng) if rng.random() < 0.05 else None
        if rng.random() < 0.1:
            with cluster.trial():
                cluster.finish(running[:1], now=now)
                cluster.schedule(now=now + rng.choice([0, 100]))
        for each in (cluster, plain):
            each.finish(ended, now=now)
            each.submit(job, now=now)
            if change:
                each.set_user(user, **change)
        assert described(cluster.schedule(now=now)) == described(plain.schedule(now=now))
    assert cluster.schedule(now=now).waiting > 500


def test_a_strict_queue_stops_at_work_that_is_already_known_to_be_blocked():
    """The first job stops nothing, being at its limit, but shows that the second has no room."""
    cluster = fp.Cluster(fp.Config(fair_share=fp.FairShare(overtake=False)))
    cluster.add_nodes(node("a", 3000))
    apart = [fp.Constraint(operator="distinct_hosts")]
    jobs = [batch("first", 2000, count=2, constraints=apart), batch("second", 2000)]
    cluster.submit([*jobs, batch("third", 500)], now=0)
    assert [placed.job for placed in cluster.schedule(now=0).placed] == ["first"]


def test_no_round_is_due_for_a_young_victim_that_would_free_too_little():
    """It would free enough only together with the claimant's own work, which is no victim."""
    cluster = cluster_of(node("a", 4000), node("b", 3000), preemption=fp.Preemption(min_runtime=90))
    cluster.submit(batch("fixed", 3000, user="ops", preemptible=False, prefer=["b"]), now=0)
    cluster.schedule(now=0)
    cluster.submit([batch("young", 1000, user="ops"), batch("own", 1000, user="ben")], now=0)
    assert len(cluster.schedule(now=0).placed) == 2
    cluster.set_user("ben", weight=10)
    cluster.submit(batch("large", 4000, user="ben"), now=1)
    assert cluster.schedule(now=1).due != 90
