"""On random clusters, every answer must be what placing really does."""

import random
from collections import Counter

import pytest
from msgspec.structs import replace

import fairpack as fp
from support.builders import cluster_of, run

RULES = [
    fp.Constraint("${meta.rack}", "!=", "r0"),
    fp.Constraint("${meta.rack}", "distinct_property", 3),
    fp.Constraint("${meta.zone}", "distinct_property", 4),
    fp.Constraint("${meta.rack}", "same_property"),
    fp.Constraint(operator="distinct_hosts"),
]
POLICIES = [fp.Reserved(), fp.Unchecked(), fp.Unchecked(1.5), fp.Volatile(0.5, max_overcommit=2)]


def some_node(rng, name):
    devices = [fp.Device("gpu", 2, model, unhealthy=[0] * (rng.random() < 0.2)) for model in "AB"]
    return fp.Node(
        name,
        {"cpu": rng.choice([2000, 8000]), "memory": rng.choice([2048, 8192]), "swap": 2048},
        devices=rng.sample(devices, rng.randrange(3)),
        allow_swap=rng.random() < 0.6,
        meta={key: f"{key[0]}{rng.randrange(3)}" for key in ("rack", "zone") if rng.random() < 0.9},
        dynamic_ports=(100, 100 + rng.randrange(8)),
    )


def some_group(rng):
    resources = {"cpu": rng.choice([0, 300, 1100, 3000]), "memory": rng.choice([200, 900, 2500])}
    resources |= rng.choice([{}, {}, {"swap": 700}, {"gpu": 0.3}, {"gpu": 1}, {"gpu": 2}])
    rules = rng.sample(RULES, rng.choice([0, 0, 1, 1, 2, 3]))
    if "gpu" in resources and rng.random() < 0.5:
        rules.append(fp.Constraint("${device.model}", "=", "A"))
    ports = [fp.Port("a"), fp.Port("b"), fp.Port("c", 80), fp.Port("d", 101)]
    return fp.Group(
        "g",
        rng.randrange(1, 5),
        resources,
        rules,
        spreads=[fp.Spread("${meta.zone}")] * (rng.random() < 0.2),
        ports=rng.sample(ports, rng.choice([0, 0, 0, 1, 2])),
        dedicated_cpu=rng.random() < 0.2,
    )


def some_cluster(rng):
    names = [f"n{at}" for at in range(rng.randrange(2, 9))]
    cluster = cluster_of(
        *(some_node(rng, name) for name in names),
        strategy=rng.choice(["binpack", "spread", "tight"]),
        admission={"cpu": rng.choice(POLICIES)},
    )
    jobs = [fp.Job(f"j{at}", [some_group(rng)], gang=rng.random() < 0.2) for at in range(6)]
    placed = run(cluster, *jobs).placed
    cluster.report_usage(placed.ids, {"cpu": [rng.randrange(1500) for _ in placed]}, now=1)
    cluster.set_node_mode(rng.sample(names, rng.randrange(2)), "ineligible", now=1)
    cluster.stop("j0", now=1)
    return cluster, cluster.schedule(now=1)


@pytest.mark.parametrize("seed", range(4))
def test_headroom_is_what_gets_placed(seed):
    rng = random.Random(seed)
    for _ in range(30):
        cluster, _ = some_cluster(rng)
        group, before = some_group(rng), cluster.snapshot()
        room = cluster.headroom(group)
        assert cluster.snapshot() == before
        is_ordered = sum(rule in RULES[1:] for rule in group.constraints) > 1
        for count in [room.count] if is_ordered else [room.count, room.count + 3]:
            plan = run(
                cluster.fork(), fp.Job("new", [replace(group, count=count)], priority=99), now=1
            )
            assert sum(a.job == "new" for a in plan.placed) == room.count
        assert room.runs_out


@pytest.mark.parametrize("seed", range(4))
def test_a_node_has_reasons_exactly_when_it_would_not_take_a_copy(seed):
    rng = random.Random(seed)
    for _ in range(15):
        cluster, plan = some_cluster(rng)
        assert sum(entry.count for entry in cluster.queue()) == plan.waiting
        group = replace(some_group(rng), count=1)
        trial = cluster.fork()
        trial.submit(fp.Job("new", [group], priority=99), now=1)
        before = trial.snapshot()
        texts = [str(trial.explain(job.id)) for job in trial.jobs()]
        (answer,) = trial.explain("new").groups
        assert all(texts)
        assert trial.snapshot() == before
        refused = {node for why in answer.reasons for node in why.nodes}
        for node in cluster.nodes():
            pin = fp.Constraint("${node.unique.id}", "=", node.id)
            pinned = fp.Job("new", [group], priority=99, constraints=[pin])
            is_placed = any(a.job == "new" for a in run(cluster.fork(), pinned, now=1).placed)
            assert is_placed == (node.id not in refused)
        chosen = [a.node for a in run(trial, now=1).placed if a.job == "new"]
        assert bool(chosen) == (answer.verdict == "fits")
        assert chosen == [fit.node for fit in answer.best[:1]]


def test_scores_are_those_of_the_tight_strategy():
    rng, differences = random.Random(0), 0
    gpus = [fp.Device("gpu", 4)]
    nodes = [fp.Node(f"n{n}", {"cpu": 8000 * (1 + n % 3)}, devices=gpus) for n in range(24)]
    cluster = cluster_of(*nodes, strategy="tight")
    for at in range(80):
        ask = {"cpu": rng.choice([1000, 4000]), "gpu": rng.choice([0.3, 0.6, 1, 2])}
        cluster.submit(fp.Job(f"j{at}", [fp.Group("g", 1, ask)]), now=0)
        packing = cluster.fork()
        packing.configure(fp.Config())
        best, packed = (
            each.explain(f"j{at}").groups[0].best[0].node for each in (cluster, packing)
        )
        assert [a.node for a in cluster.schedule(now=0).placed] == [best]
        differences += best != packed
    assert differences


def some_job(rng, at):
    kind = ["service", "batch", "batch", "system"][at % 4]
    groups = [replace(some_group(rng), name=name, max_parallel=rng.randrange(2)) for name in "ab"]
    if kind == "system":
        groups = [fp.Group("a", 1, groups[0].resources, RULES[: rng.randrange(2)])]
    return fp.Job(
        f"j{at}",
        groups[: rng.randrange(1, 3)],
        kind,
        user=f"u{at % 3}",
        priority=rng.randrange(3),
        gang=at % 4 == 2,
        expected_runtime=rng.choice([None, 50, 200]),
    )


@pytest.mark.parametrize("seed", [0, 1, 12, 16])
def test_questions_foresee_the_next_round_and_change_no_later_one(seed):
    rng = random.Random(seed)
    asked = cluster_of(
        *(some_node(rng, f"n{at}") for at in range(5)),
        preemption=rng.choice([None, fp.Preemption()]),
        fair_share=fp.FairShare(hold_after=30),
        users=[fp.User("u0", quota={"cpu": 6000}), fp.User("u1", guarantee={"cpu": 3000})],
    )
    twin = asked.fork()
    for now in range(0, 600, 20):
        job, status = some_job(rng, rng.randrange(8)), rng.choice(["complete", "failed"])
        ended = [a.id for a in asked.allocations() if rng.random() < 0.15]
        healthy = [a.id for a in asked.allocations() if rng.random() < 0.5]
        for cluster in asked, twin:
            cluster.finish(ended, status, now=now)
            cluster.mark_healthy(healthy, now=now)
            cluster.submit(job, now=now)
        queue = asked.queue()
        asked.headroom(some_group(rng))
        for known in asked.jobs():
            assert str(asked.explain(known.id, rng.choice([None, "n0"])))
        plan = asked.schedule(now=now)
        assert plan == twin.schedule(now=now)
        placed = Counter((a.job, a.group) for a in plan.placed)
        assert [e.next_round for e in queue] == [placed[e.job, e.group] for e in queue]
        assert sum(e.count for e in asked.queue()) == plan.waiting
    assert asked.snapshot() == twin.snapshot()


def test_the_best_node_under_same_property_is_where_the_whole_group_fits():
    nodes = [fp.Node(rack, {"cpu": cpu}, meta={"rack": rack}) for rack, cpu in (("a", 1), ("b", 8))]
    cluster = cluster_of(*nodes)
    together = fp.Constraint("${meta.rack}", "same_property")
    cluster.submit(fp.Job("new", [fp.Group("g", 4, {"cpu": 1}, [together])], "batch"), now=0)
    assert cluster.explain("new").groups[0].best[0].node == "b"
    assert {each.node for each in run(cluster).placed} == {"b"}


def test_an_overfull_node_is_refused_even_in_a_resource_that_is_unchecked():
    cluster = cluster_of(fp.Node("n", {"cpu": 4000}), admission={"cpu": fp.Unchecked()})
    run(cluster, fp.Job("old", [fp.Group("g", 1, {"cpu": 3000}, dedicated_cpu=True)]))
    cluster.update_nodes(fp.Node("n", {"cpu": 2000}))
    group = fp.Group("g", 1, {"cpu": 100})
    assert cluster.headroom(group).nodes == 0
    cluster.submit(fp.Job("new", [group]), now=0)
    answer = cluster.explain("new").groups[0]
    assert (answer.verdict, [reason.kind for reason in answer.reasons]) == ("no_room", ["overfull"])
    assert not run(cluster).placed
