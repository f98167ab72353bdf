"""What `tight` chooses where nothing scarcer than CPU and memory is at stake."""

import numpy as np
import pytest

import fairpack as fp
from fairpack import _core
from support.builders import cluster_of, node

SIZES = [(32_000, 65_536), (64_000, 262_144), (128_000, 262_144), (32_000, 262_144)]


def fleet(rng, count, **fields):
    sizes = rng.choice(SIZES, count).tolist()
    return [node(str(at), *size, meta={"rack": at % 9}, **fields) for at, size in enumerate(sizes)]


def asks(rng, count, most=(8000, 24_000)):
    return {"cpu": rng.integers(250, most[0], count), "memory": rng.integers(250, most[1], count)}


@pytest.mark.parametrize(
    ("ask", "expected"), [((6000, 2000), "cpu-rich"), ((2000, 6000), "memory-rich")]
)
def test_an_ask_goes_where_the_room_leans_as_it_does(ask, expected):
    nodes = node("cpu-rich", 96_000, 32_000), node("memory-rich", 32_000, 96_000)
    cluster = cluster_of(*nodes, node("busy", 8000, 8000), strategy="tight")
    cluster.place({"cpu": [4000] * 2, "memory": 4000}, prefer=["busy"], now=0)
    assert cluster.place({"cpu": ask[0], "memory": ask[1]}, now=0).nodes[0] == expected


def chosen_beside_even_work(ask, **rooms):
    """The node that an ask takes, in a pool whose mean ask is 4,000 of each resource."""
    nodes = [node(name, *room) for name, room in rooms.items()]
    cluster = cluster_of(*nodes, node("busy", 400_000, 400_000), strategy="tight")
    cluster.place({"cpu": [4000] * 100, "memory": 4000}, prefer=["busy"], now=0)
    return cluster.place({"cpu": ask[0], "memory": ask[1]}, now=0).nodes[0]


def test_the_shape_of_a_small_gap_counts():
    rooms = {"strands_memory": (4000, 9000), "stays_even": (8000, 8000)}
    assert chosen_beside_even_work((4000, 4000), **rooms) == "stays_even"


def test_a_large_gap_is_kept_though_it_leans_as_the_ask_does():
    rooms = {"large": (120_000, 72_000), "smaller": (40_000, 40_000)}
    assert chosen_beside_even_work((5000, 3000), **rooms) == "smaller"


def test_a_mixed_fleet_is_nearly_full_at_the_first_refusal():
    def percent_full(strategy):
        rng = np.random.default_rng(1)
        nodes, rows = fleet(rng, 100), asks(rng, 3000, (8000, 26_000))
        placed = cluster_of(*nodes, strategy=strategy).place(rows, now=0).ids >= 0
        used = {name: column[: placed.argmin()].sum() for name, column in rows.items()}
        return max(100 * used[name] / sum(it.resources[name] for it in nodes) for name in used)

    assert percent_full("tight") > 97 > 90 > percent_full("binpack")


@pytest.mark.parametrize("memory", [0, 100])
def test_whole_nodes_stay_free_where_memory_abounds(memory):
    cluster = cluster_of(*(node(str(at), 32_000, 65_536) for at in range(20)), strategy="tight")
    rows = cluster.place({"cpu": [1000, 3000, 4000] * 20, "memory": memory}, now=0)
    assert len(set(rows.nodes)) == 5


def test_whole_nodes_are_kept_while_work_runs_that_takes_one():
    def nodes_in_use(large):
        cluster = cluster_of(
            *(node(str(at), 64_000, 180_000) for at in range(40)), strategy="tight"
        )
        cluster.place({"cpu": large, "memory": 3 * large}, now=0)
        return len(set(cluster.place(asks(np.random.default_rng(1), 200), now=0).nodes))

    assert nodes_in_use(60_000) < 18 < nodes_in_use(20_000)


def test_one_pool_does_not_learn_from_another():
    def placed(other_memory):
        rng = np.random.default_rng(2)
        other = node("other", 10**6, 10**6, pool="other")
        cluster = cluster_of(*fleet(rng, 30), other, strategy="tight")
        cluster.place({"cpu": [1000] * 300, "memory": other_memory}, pool="other", now=0)
        return cluster.place(asks(rng, 200), now=0)

    assert placed(1) == placed(3000)


def history(restores=False):
    """Rows that repeat and that do not, and jobs with rules, while the mix drifts."""
    rng = np.random.default_rng(3)
    cluster, chosen = cluster_of(*fleet(rng, 900), strategy="tight"), []
    shapes = asks(rng, 6)
    for step in range(40):
        if step % 8 == 3:
            chosen += cluster.place({"cpu": 55_000 + 200 * step}, now=0).nodes.tolist()
        picks = rng.integers(6, size=100)
        repeated = {name: column[picks] for name, column in shapes.items()}
        for rows in (repeated, asks(rng, 200, (8000, 12_000 + 600 * step))):
            chosen += cluster.place(rows, now=0).nodes.tolist()
        ask = {name: int(column[0]) for name, column in asks(rng, 1).items()}
        group = fp.Group("g", 90, ask, spreads=[fp.Spread("${meta.rack}", 1)])
        cluster.submit(fp.Job(str(step), [group], "batch"), now=0)
        chosen += cluster.schedule(now=0).placed.columns()["node"].tolist()
        cluster.finish(rng.choice(cluster.allocations().ids, 100), now=0)
        if restores:
            cluster = fp.Cluster.restore(cluster.snapshot())
    return chosen


@pytest.mark.parametrize("level", _core.simd_levels())
def test_indexes_vectors_and_restarts_change_no_choice(monkeypatch, level):
    expected = history()
    monkeypatch.setenv("FAIRPACK_SIMD", level)
    assert history(restores=True) == expected
    monkeypatch.setenv("FAIRPACK_INDEXES", "off")
    assert history() == expected


def test_explain_names_the_node_that_the_round_then_takes():
    rng = np.random.default_rng(4)
    cluster = cluster_of(*fleet(rng, 150), strategy="tight")
    for step in range(20):
        cluster.place(asks(rng, 60), now=0)
        ask = {name: int(column[0]) for name, column in asks(rng, 1).items()}
        cluster.submit(fp.Job(str(step), [fp.Group("g", 1, ask)]), now=0)
        best = cluster.explain(str(step)).groups[0].best[0].node
        assert cluster.schedule(now=0).placed[0].node == best
