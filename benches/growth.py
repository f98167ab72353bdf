"""How time and memory grow with the cluster, and what the slow corners cost.

Each case runs in a process of its own. Exits 1 if a million allocations on 100,000 nodes take
400 MB, or if ten times the work takes more than twice the time or memory for each item. Linux only.
"""

import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from itertools import pairwise
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np

import fairpack as fp
from peers import RESOURCES, draw_asks, draw_capacity

NODES = 10_000
BATCH = 250
ASK = {"cpu": 2000, "memory": 4096}


def cluster_of(count: int, custom: int = 0) -> fp.Cluster:
    cluster, more = fp.Cluster(), {f"r{i}": 1000 for i in range(custom)}
    cluster.add_nodes(
        fp.Node(
            str(at),
            dict(zip(RESOURCES, row, strict=True)) | more,
            meta={"rack": f"r{at % 100}", "serial": f"s{at}"},
        )
        for at, row in enumerate(draw_capacity(np.random.default_rng(1), count).tolist())
    )
    return cluster


def asks_of(count: int, shapes: int) -> dict[str, Any]:
    rng = np.random.default_rng(2)
    asks = rng.choice(draw_asks(rng, shapes), count) if shapes else draw_asks(rng, count)
    return dict(zip(RESOURCES, np.ascontiguousarray(asks.T), strict=True))


def timed(work: Callable[[], object]) -> float:
    start = process_time()
    work()
    return process_time() - start


def resident_megabytes(field: str = "VmHWM") -> float:
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return int(status[field].split()[0]) * 1024 / 1e6


def grow(nodes: int, shapes: int) -> tuple[float, float, float]:
    """Seconds to place ten allocations a node, then to replace a tenth; the MB of it all."""
    asks, ids, before = asks_of(10 * nodes, shapes), [], resident_megabytes("VmRSS")
    cluster = cluster_of(nodes)
    fill = timed(lambda: ids.append(cluster.place(asks, now=0).ids))
    batches = (nodes // BATCH, BATCH)
    old = np.random.default_rng(3).choice(ids[0][ids[0] >= 0], batches, replace=False)

    def churn() -> None:
        for at, batch in enumerate(old):
            cluster.finish(batch, now=0)
            cluster.place({name: c[at * BATCH :][:BATCH] for name, c in asks.items()}, now=0)

    replace = timed(churn) / old.size
    return fill / (10 * nodes), replace, resident_megabytes() - before


def scheduled(jobs: list[fp.Job], cluster: fp.Cluster | None = None) -> tuple[float, int]:
    cluster, plans = cluster or cluster_of(NODES), []
    seconds = timed(lambda: (cluster.submit(jobs, now=0), plans.append(cluster.schedule(now=0))))
    return seconds, len(plans[0].placed)


def job(number: int, count: int = 1, **group: Any) -> fp.Job:
    return fp.Job(str(number), [fp.Group("g", count, **({"resources": ASK} | group))])


def megabytes_for_jobs() -> float:
    before, cluster = resident_megabytes("VmRSS"), cluster_of(100_000)
    assert scheduled([job(i, 1000) for i in range(1000)], cluster)[1] == 1_000_000
    return resident_megabytes() - before


def distinct_constraints() -> tuple[float, int]:
    """5,000 jobs, each with a constraint of its own"""
    rules = [[fp.Constraint("${meta.rack}", "!=", f"r{i}")] for i in range(5000)]
    return scheduled([job(i, constraints=rule) for i, rule in enumerate(rules)])


def pinned_to_nodes() -> tuple[float, int]:
    """5,000 jobs, each pinned to one node's unique value"""
    rules = [[fp.Constraint("${meta.serial}", "=", f"s{i}")] for i in range(5000)]
    return scheduled([job(i, constraints=rule) for i, rule in enumerate(rules)])


def unique_values() -> tuple[float, int]:
    """One job spread over a value that is unique to each node"""
    return scheduled([job(0, 20_000, spreads=[fp.Spread("${meta.serial}")])])


def custom_resources() -> tuple[float, int]:
    """Rows that ask for 20 custom resources"""
    cluster = cluster_of(NODES, custom=20)
    asks = asks_of(100_000, 64) | {f"r{i}": 40 + i for i in range(20)}
    return timed(lambda: cluster.place(asks, now=0)), len(cluster.allocations())


def one_large_job() -> tuple[float, int]:
    """One service of 100,000"""
    return scheduled([job(0, 100_000)])


def many_small_jobs() -> tuple[float, int]:
    """100,000 jobs of one"""
    return scheduled([job(i) for i in range(100_000)])


def long_queue() -> tuple[float, int]:
    """A full cluster with 100,000 jobs waiting: a round after each finish"""
    cluster = cluster_of(NODES)
    ids = cluster.place({"cpu": np.full(40 * NODES, 2000), "memory": 4096}, now=0).ids
    scheduled([job(i) for i in range(100_000)], cluster)
    placed = []

    def rounds() -> None:
        for id in ids[:2000].tolist():
            cluster.finish(id, now=0)
            placed.append(len(cluster.schedule(now=0).placed))

    return timed(rounds), sum(placed)


def nodes_lost() -> tuple[float, int]:
    """A thousand nodes lost at once"""
    cluster, plans = cluster_of(NODES), []
    scheduled([job(i, 100) for i in range(1500)], cluster)
    lost = list(dict.fromkeys(cluster.allocations().columns()["node"]))[:1000]
    seconds = timed(
        lambda: (cluster.set_node_status(lost, "down", 0), plans.append(cluster.schedule(now=0)))
    )
    return seconds, len(plans[0].placed)


def blocked_gang() -> tuple[float, int]:
    """A gang of 1,000 that holds room and is one node short: a round"""
    cluster = fp.Cluster(fp.Config(fair_share=fp.FairShare(hold_after=1)))
    cluster.add_nodes(fp.Node(str(at), ASK) for at in range(NODES))
    cluster.place({"cpu": np.full(NODES - 999, 2000)}, now=0)
    scheduled([fp.Job("gang", [fp.Group("g", 1000, ASK)], "batch", gang=True)], cluster)
    cluster.schedule(now=2)
    return timed(lambda: [cluster.schedule(now=3) for _ in range(20)]), 20


CORNERS = [
    distinct_constraints,
    pinned_to_nodes,
    unique_values,
    custom_resources,
    one_large_job,
    many_small_jobs,
    long_queue,
    nodes_lost,
    blocked_gang,
]


def alone(case: Callable[..., Any], *arguments: int) -> Any:
    with ProcessPoolExecutor(1) as process:
        return process.submit(case, *arguments).result()


def growth() -> bool:
    print("* with no two asks alike")
    print("| Nodes | Allocations | Fill, µs | Replace | Fill* | Replace* | MB | MB* |")
    rows = []
    for nodes in (1000, 10_000, 100_000, 1_000_000):
        (fill, replace, megabytes), unlike = alone(grow, nodes, 64), alone(grow, nodes, 0)
        times = (fill, replace, *unlike[:2])
        cells = " | ".join(f"{seconds * 1e6:.2f}" for seconds in times)
        print(
            f"| {nodes:,} | {10 * nodes:,} | {cells} | {megabytes:,.0f} | {unlike[2]:,.0f} |",
            flush=True,
        )
        rows.append((*times, max(megabytes, unlike[2]) / nodes))
    steps = [after / before for pair in pairwise(rows) for before, after in zip(*pair, strict=True)]
    print(f"The worst step of ten times the work cost {10 * max(steps):.0f} times as much.")
    as_jobs = alone(megabytes_for_jobs)
    print(f"1,000,000 allocations of 1,000 services on 100,000 nodes: {as_jobs:.0f} MB")
    return max(steps) <= 2 and max(rows[2][-1] * 100_000, as_jobs) < 400


def corners() -> None:
    print(f"| On {NODES:,} nodes | Count | µs each |")
    for corner in CORNERS:
        seconds, placed = alone(corner)
        print(f"| {corner.__doc__} | {placed:,} | {seconds / placed * 1e6:.1f} |", flush=True)


if __name__ == "__main__":
    corners()
    sys.exit("--corners" not in sys.argv and not growth())
