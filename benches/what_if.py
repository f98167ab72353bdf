"""Times "can we lose any one of 100 racks?" on 10,000 nodes with 100,000 allocations.

    python benches/what_if.py

Prints the cost in NumPy placements for several kinds of cluster, and exits with 1 if any is over
the target.
"""

import sys
from collections.abc import Callable
from time import process_time

import numpy as np

import fairpack as fp
from peers import RESOURCES, draw_asks, draw_capacity, numpy_placement

NODES, RACKS, ALLOCATIONS = 10_000, 100, 100_000
TARGET = 25_000
REPEATS = 3


def empty(rng: np.random.Generator) -> fp.Cluster:
    cluster = fp.Cluster()
    cluster.add_nodes(
        fp.Node(f"n{at}", dict(zip(RESOURCES, size, strict=True)), meta={"rack": f"r{at % RACKS}"})
        for at, size in enumerate(draw_capacity(rng, NODES).tolist())
    )
    return cluster


def with_jobs(count: int, kind: str, **rules: object) -> Callable[[], fp.Cluster]:
    def build() -> fp.Cluster:
        rng = np.random.default_rng(0)
        cluster, copies = empty(rng), ALLOCATIONS // count
        asks = (dict(zip(RESOURCES, ask, strict=True)) for ask in draw_asks(rng, count).tolist())
        groups = (fp.Group("main", copies, ask, **rules) for ask in asks)
        cluster.submit((fp.Job(f"j{at}", [g], kind) for at, g in enumerate(groups)), now=0)
        cluster.schedule(now=0)
        return cluster

    return build


def with_rows() -> fp.Cluster:
    rng = np.random.default_rng(0)
    cluster = empty(rng)
    cluster.place(dict(zip(RESOURCES, draw_asks(rng, ALLOCATIONS).T, strict=True)), now=0)
    return cluster


CLUSTERS = {
    "100 batch jobs": with_jobs(100, "batch"),
    "1,000 services": with_jobs(1000, "service"),
    "10,000 services": with_jobs(10_000, "service"),
    "1,000 services spread over racks": with_jobs(
        1000, "service", spreads=[fp.Spread("${meta.rack}")]
    ),
    "rows from place": with_rows,
}


def main() -> int:
    worst = 0.0
    print(f"{'cluster':<34}{'seconds':>8}{'NumPy placements':>18}{'moved':>9}{'hurt':>6}")
    for name, build in CLUSTERS.items():
        cluster, runs = build(), []
        assert len(cluster.allocations()) == ALLOCATIONS
        for _ in range(REPEATS):
            unit, start = numpy_placement(process_time), process_time()
            outcome = fp.sim.what_if(cluster, lose_any="meta.rack")
            seconds = process_time() - start
            runs.append((seconds / unit, seconds))
        cost, seconds = sorted(runs)[REPEATS // 2]
        moved = sum(loss.placed for loss in outcome.losses)
        print(f"{name:<34}{seconds:>8.2f}{cost:>18,.0f}{moved:>9,}{len(outcome.hurt):>6}")
        worst = max(worst, cost)
    print(f"target: under {TARGET:,}")
    return int(worst >= TARGET)


if __name__ == "__main__":
    sys.exit(main())
