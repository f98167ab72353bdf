"""Random histories: caches change nothing, and `tight` fits exactly what `binpack` fits."""

import random

import pytest
from msgspec.structs import replace

import fairpack as fp
from support.builders import cluster_of, job, node

MODELS = ["T4", "A10", "H100"]


def random_node(rng, name):
    devices = [
        fp.Device(
            rng.choice(["gpu", "gpu", "gpu", "fpga"]),
            rng.choice([1, 2, 4]),
            rng.choice(MODELS),
            unhealthy=[0] * (rng.random() < 0.1),
        )
        for _ in range(rng.choice([0, 1, 1, 1, 2]))
    ]
    resources = {"licence": rng.choice([0, 0, 3]), "disk": 1000}
    meta = {"rack": rng.choice("abc")}
    return node(name, rng.choice([8000, 32_000]), 32_768, resources, devices=devices, meta=meta)


def random_ask(rng):
    ask = {"memory": rng.choice([0, 1024, rng.randrange(9000)]), "disk": rng.choice([0, 0, 300])}
    ask["gpu"] = rng.choice([0, 0.2, 0.3, 0.5, 0.7, rng.randrange(1, 1000) / 1000, 1, 1, 2])
    ask |= rng.choice([{}, {}, {}, {}, {"licence": 1}, {"fpga": 1}])
    rules = [fp.Constraint("${meta.rack}", "!=", "a")] * (rng.random() < 0.2)
    if ask["gpu"] and rng.random() < 0.3:
        rules.append(fp.Constraint("${device.model}", "!=", rng.choice(MODELS)))
    return {"cpu": rng.choice([500, 2000, 6000]), **ask}, rules


def random_job(rng, name):
    ask, rules = random_ask(rng)
    extra = rng.choice(
        [
            {},
            {"gang": True},
            {"prefer": ["n3"]},
            {"ports": [fp.Port("http", 80)]},
            {"spreads": [fp.Spread("${meta.rack}", 5)]},
            {"affinities": [fp.Affinity("${meta.rack}", "=", "b", rng.choice([-3, 1, 40]))]},
        ]
    )
    fields = {"user": rng.choice("xy"), "priority": rng.choice([20, 80]), **extra}
    return job(name, 0, ask, type="batch", count=rng.randint(1, 5), constraints=rules, **fields)


def start(rng):
    nodes = [random_node(rng, f"n{at}") for at in range(24)]
    nodes.append(node("spare", devices=[fp.Device("fpga")]))
    return cluster_of(*nodes, strategy="tight", preemption=fp.Preemption())


def step(cluster, rng, now):
    """One random call, and what came of it."""
    roll = rng.random()
    if roll < 0.5:
        rows = cluster.place(*random_ask(rng), now=now)
        return rows.nodes[0], rows.devices[0]
    if roll < 0.65:
        cluster.submit(random_job(rng, f"j{now}"), now=now)
    elif roll < 0.85:
        ids = [id for id in cluster.allocations().ids if rng.random() < 0.1]
        cluster.finish(ids, rng.choice(["complete", "failed"]), now=now)
    elif roll < 0.9:
        cluster.stop([each.id for each in cluster.jobs() if rng.random() < 0.3], now=now)
    elif roll < 0.97:
        mode = rng.choice(["eligible", "eligible", "ineligible"])
        cluster.set_node_mode(f"n{rng.randrange(24)}", mode, now=now)
    else:
        cluster.add_nodes(random_node(rng, f"added{now}"))
    return [(a.job, a.node, a.devices, a.after) for a in cluster.schedule(now=now).placed]


def history(seed, disturb=lambda cluster, now: cluster):
    rng = random.Random(seed)
    cluster, outcomes = start(rng), []
    for at in range(150):
        cluster = disturb(cluster, 600 * at) if at % 7 == 0 else cluster
        outcomes.append(step(cluster, rng, 600 * at))
    cluster._engine.audit()
    return outcomes


def restore(cluster, now):
    return fp.Cluster.restore(cluster.snapshot())


def fork(cluster, now):
    return cluster.fork()


def try_and_undo(cluster, now):
    before, rng = cluster.snapshot(), random.Random(now)
    with cluster.trial():
        for extra in range(3):
            step(cluster, rng, now + 1 + extra)
    assert cluster.snapshot() == before
    return cluster


@pytest.mark.parametrize("seed", range(5))
def test_remembered_scores_equal_fresh_ones(seed, monkeypatch):
    expected = history(seed)
    monkeypatch.setenv("FAIRPACK_INDEXES", "off")
    assert history(seed) == expected


@pytest.mark.parametrize("disturb", [restore, fork, try_and_undo])
@pytest.mark.parametrize("seed", range(2))
def test_the_same_facts_give_the_same_plans(seed, disturb):
    assert history(seed, disturb) == history(seed)


def test_a_store_keeps_what_was_learned(tmp_path):
    rng, path = random.Random(0), tmp_path / "state.db"
    with fp.Cluster.open(path, config=fp.Config(strategy="tight")) as cluster:
        cluster.add_nodes(random_node(rng, f"n{at}") for at in range(10))
        for _ in range(40):
            cluster.place(*random_ask(rng), now=0)
        expected = cluster.snapshot()
    with fp.Cluster.open(path) as cluster:
        assert cluster.snapshot() == expected


@pytest.mark.parametrize("seed", range(2))
def test_a_row_is_placed_whenever_binpack_could_place_it(seed):
    rng, answers = random.Random(seed), set()
    cluster = start(rng)
    for at in range(150):
        step(cluster, rng, 600 * at)
        if at % 3:
            continue
        ours, theirs, ask = cluster.fork(), cluster.fork(), random_ask(rng)
        theirs.configure(replace(cluster.config, strategy="binpack"))
        fits = [each.place(*ask, now=600 * at).nodes[0] is not None for each in (ours, theirs)]
        assert fits[0] == fits[1]
        answers.add(fits[0])
    assert answers == {True, False}
