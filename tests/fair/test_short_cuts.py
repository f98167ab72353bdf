"""A backlog gets the same plans from a cluster that remembers as from one that starts afresh."""

import random

import pytest

import fairpack as fp
from support.builders import batch, cluster_of, node


def draw_job(rng, name):
    zone = [fp.Constraint("${meta.zone}", rng.choice(["=", "!="]), "z0")]
    return batch(
        name,
        rng.choice([500, 2000, 3000, rng.randrange(500, 7000)]),
        resources={"memory": rng.randrange(4000)},
        count=rng.randint(1, 4),
        constraints=zone * (rng.random() < 0.5),
        user=f"u{rng.randrange(12)}",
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
