"""fairpack's speed as ratios, each measured beside its peer in the same run.

    python benches/yardstick.py churn     against a tuned NumPy placer that makes the same choices
    python benches/yardstick.py nomad     against the node-selection time of a real Nomad server

Exits 1 if a ratio is under its target. fairpack is timed through its public Python interface.
"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

import fairpack as fp
from nomad_workloads import TUNING, Json, make_jobs, make_nodes
from peers import RESOURCES, Floats, Ints, NumpyPlacer, draw_asks, draw_capacity


class Row(NamedTuple):
    case: str
    ours: float
    peer: float
    target: float


class Churn(NamedTuple):
    case: str
    nodes: int
    shapes: int  # 0: every ask is different
    batch: int
    placements: int
    target: float


CHURN = [
    Churn("10k nodes, 64 shapes", 10_000, 64, 256, 25_600, 20),
    Churn("10k nodes, no two asks alike", 10_000, 0, 256, 25_600, 8),
    Churn("10k nodes, one ask a call", 10_000, 64, 1, 5_000, 5),
    Churn("100k nodes, 64 shapes", 100_000, 64, 256, 25_600, 100),
]
NOMAD_TARGETS = {"service": 400, "batch": 60, "distinct": 350, "spread": 1500}


def columns(asks: Ints) -> dict[str, Any]:
    if len(asks) == 1:
        return dict(zip(RESOURCES, asks[0].tolist(), strict=True))
    return dict(zip(RESOURCES, np.ascontiguousarray(asks.T), strict=True))


def chooses_best(cluster: fp.Cluster, capacity: Ints, free: Ints, asks: Ints) -> bool:
    """Place `asks`, take them off `free`, and say whether each went to the best of all nodes."""
    for ask, node in zip(asks, cluster.place(columns(asks), now=0).nodes, strict=True):
        left = free - ask
        score = (20 - (10 ** (left[:, :2] / capacity[:, :2])).sum(axis=1)) / 18
        score[left.min(axis=1) < 0] = -1
        if (-1 if node is None else score[int(node)]) < score.max() - 2e-4:
            return False
        if node is not None:
            free[int(node)] -= ask
    return True


class Workload(NamedTuple):
    cluster: fp.Cluster
    calls: list[tuple[Ints, dict[str, Any]]]
    peer: NumpyPlacer
    peer_calls: list[tuple[Ints, Floats, Floats]]

    def run(self) -> list[fp.Rows]:
        results = []
        for ids, ask in self.calls:
            self.cluster.finish(ids, now=1)
            results.append(self.cluster.place(ask, now=1))
        return results


def prepare(spec: Churn, seed: int, config: fp.Config | None = None) -> Workload:
    """Offer a cluster 85% of its CPU, and list the calls that finish old work and place new."""
    rng = np.random.default_rng(seed)
    capacity = draw_capacity(rng, spec.nodes)
    shapes = draw_asks(rng, spec.shapes)

    def asks(count: int) -> Ints:
        return (
            shapes[rng.integers(len(shapes), size=count)] if spec.shapes else draw_asks(rng, count)
        )

    cluster = fp.Cluster(config)
    cluster.add_nodes(
        fp.Node(str(i), resources=dict(zip(RESOURCES, row, strict=True)))
        for i, row in enumerate(capacity.tolist())
    )
    fill = asks(spec.nodes * 30)
    fill = fill[np.cumsum(fill[:, 0]) < 0.85 * capacity[:, 0].sum()]
    rows = cluster.place(columns(fill), now=0)
    live = rng.permutation(np.flatnonzero(rows.ids >= 0))
    old_ids, old_asks, old_nodes = rows.ids[live], fill[live], rows.nodes[live].astype(np.int64)
    free = capacity.copy()
    np.subtract.at(free, old_nodes, old_asks)
    if free.min() < 0:
        sys.exit(f"{spec.case}: a node is over its capacity")

    new = asks(spec.placements)
    if not chooses_best(cluster, capacity, free, new[:40]):
        sys.exit(f"{spec.case}: a placement missed the best node")
    steps = [slice(i, i + spec.batch) for i in range(0, spec.placements, spec.batch)]
    calls = [(old_ids[step], columns(new[step])) for step in steps]
    old_floats, new_floats = old_asks.astype(np.float32), new.astype(np.float32)
    peer_calls = [(old_nodes[step], old_floats[step], new_floats[step]) for step in steps]
    return Workload(cluster, calls, NumpyPlacer(capacity, free), peer_calls)


def churn(spec: Churn, seed: int, config: fp.Config | None = None) -> Row:
    work = prepare(spec, seed, config)
    start = perf_counter()
    results = work.run()
    ours = spec.placements / (perf_counter() - start)
    if sum(int((result.ids >= 0).sum()) for result in results) < 0.98 * spec.placements:
        sys.exit(f"{spec.case}: work was left unplaced in a cluster with room")

    peer, done = work.peer, 0
    start = perf_counter()
    for nodes, old, new in work.peer_calls:
        for node, ask in zip(nodes, old, strict=True):
            peer.free[:, node] += ask
        for ask in new:
            peer.place(ask)
        done += spec.batch
        if perf_counter() - start > 1:
            break
    return Row(spec.case, ours, done / (perf_counter() - start), spec.target)


def against_numpy(seed: int) -> Iterator[Row]:
    for spec in CHURN:
        runs = sorted((churn(spec, seed + i) for i in range(3)), key=lambda r: r.ours / r.peer)
        yield runs[1]


def prepare_jobs(
    nodes: list[Json], workload: str, jobs: list[Json]
) -> tuple[fp.Cluster, list[fp.Job]]:
    """A fresh cluster, and the jobs that Nomad is given as fairpack's, each of another user."""
    rack = "${meta.rack}"
    rules: dict[str, dict[str, Any]] = {
        "distinct": {"constraints": [fp.Constraint(rack, "distinct_property", "2")]},
        "spread": {"spreads": [fp.Spread(rack, weight=100)]},
    }
    ours = []
    for job in jobs:
        group = job["TaskGroups"][0]
        size = group["Tasks"][0]["Resources"]
        ask = {"cpu": size["CPU"], "memory": size["MemoryMB"], "disk": 300}
        same = fp.Group("g", count=group["Count"], resources=ask, **rules.get(workload, {}))
        ours.append(fp.Job(job["ID"], type=job["Type"], groups=[same], user=job["ID"]))
    cluster = fp.Cluster()
    cluster.add_nodes(fp.Node(n["id"], resources=n["resources"], meta=n["meta"]) for n in nodes)
    return cluster, ours


def place_jobs(cluster: fp.Cluster, jobs: list[fp.Job]) -> int:
    cluster.submit(jobs, now=0)
    return len(cluster.schedule(now=0).placed.columns()["node"])


def time_jobs(nodes: list[Json], workload: str, jobs: list[Json]) -> float:
    """Placements per second from `submit` to the plan's columns."""
    cluster, ours = prepare_jobs(nodes, workload, jobs)
    start = perf_counter()
    placed = place_jobs(cluster, ours)
    elapsed = perf_counter() - start
    asked = sum(job.groups[0].count for job in ours)
    if placed != asked:
        sys.exit(f"{workload}: placed {placed} of {asked}")
    return placed / elapsed


def against_nomad(workloads: list[str]) -> Iterator[Row]:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support.nomad_peer import NomadServer

    nodes = make_nodes(10_000)
    for workload in workloads:
        jobs = make_jobs(workload, jobs=40, count=100)
        ours = sorted(time_jobs(nodes, workload, jobs) for _ in range(5))[2]
        with NomadServer(TUNING, env={"GOGC": "400"}) as nomad:
            nomad.add_nodes(nodes)
            nomad.run(jobs, submitters=8)
            seconds = [allocation.seconds for allocation in nomad.allocations()]
        yield Row(
            f"10k nodes, {workload}", ours, len(seconds) / sum(seconds), NOMAD_TARGETS[workload]
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=["churn", "nomad"])
    parser.add_argument(
        "--workloads", nargs="+", choices=NOMAD_TARGETS, default=list(NOMAD_TARGETS)
    )
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    rows = []
    for row in against_numpy(args.seed) if args.peer == "churn" else against_nomad(args.workloads):
        rows.append(row)
        print(f"{row.case:30} fairpack {row.ours:11,.0f}/s   peer {row.peer:8,.0f}/s", flush=True)
    print("; ".join(f"{r.case}: {r.ours / r.peer:.1f}x of {r.target}x" for r in rows))
    return any(row.ours < row.target * row.peer for row in rows)


if __name__ == "__main__":
    sys.exit(main())
