"""What `rebalance` gains, and what it and `move` cost.

    python benches/rebalance.py gain    nodes emptied against the bound, on public traces
    python benches/rebalance.py cost    CPU time of each goal, at two sizes of cluster

Exits 1 if a target is missed.
"""

import argparse
import csv
import gzip
import sys
from collections.abc import Callable, Iterator
from time import process_time
from typing import NamedTuple

import numpy as np
from numpy.random import Generator, default_rng

import fairpack as fp
from peers import Ints
from public_data import data_path

# The part of the bound, by the nodes to empty and by the budget as a percent of the running work.
TARGETS = {"any": {3: 0.99, 15: 0.99, 40: 0.97}, "8-GPU": {3: 0.93, 15: 0.97, 40: 0.95}}
MAX_GROWTH = 15
OFFERED, ENDED = 0.9, 0.3
# Bitbrains names no hosts, so these are assumed.
HOSTS = np.array([(32_000, 65_536, 0), (32_000, 131_072, 0), (64_000, 196_608, 0)])
ZONE = "${meta.zone}"


def columns(name: str, *fields: str) -> Ints:
    path = data_path(name)
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        return np.array([[int(row[field]) for field in fields] for row in csv.DictReader(file)])


def traces() -> Iterator[tuple[str, Ints, Ints]]:
    """Kinds of node and of ask, each as CPU, memory and thousandths of a GPU."""
    folder, amounts = "alibaba-gpu-2023/openb_", ("cpu_milli", "memory_mib")
    nodes = columns(f"{folder}node_list_all_node.csv", *amounts, "gpu") * (1, 1, 1000)
    pods = columns(f"{folder}pod_list_default.csv.gz", *amounts, "num_gpu", "gpu_milli")
    yield "Alibaba", nodes, np.column_stack([pods[:, :2], pods[:, 2] * pods[:, 3]])
    vms = columns("bitbrains/vms.csv", "cores", "memory_mib")
    vms = np.column_stack([vms[:, 0] * 1000, -(-vms[:, 1] // 512) * 512, 0 * vms[:, 0]])
    yield "Bitbrains", HOSTS, vms[vms[:, 1] <= HOSTS[:, 1].max()]


def scattered(nodes: Ints, asks: Ints, size: int, rng: Generator) -> fp.Cluster:
    """Rows are spread over the nodes until one resource is nearly gone, and then some end."""
    nodes, asks = rng.choice(nodes, size), rng.choice(asks, 30 * size)
    asks = asks[(asks.cumsum(axis=0) <= OFFERED * nodes.sum(axis=0)).all(axis=1)]
    cluster = fp.Cluster(fp.Config("spread"))
    cluster.add_nodes(
        fp.Node(
            str(at),
            {"cpu": cpu, "memory": memory},
            devices=[fp.Device("gpu", gpus // 1000)] * (gpus > 0),
        )
        for at, (cpu, memory, gpus) in enumerate(nodes.tolist())
    )
    rows = cluster.place({"cpu": asks[:, 0], "memory": asks[:, 1], "gpu": asks[:, 2] / 1000}, now=0)
    cluster.finish(rows.ids[(rows.ids > 0) & (rng.random(len(rows)) < ENDED)], now=0)
    return cluster


def carry_out(cluster: fp.Cluster, plan: fp.RebalancePlan) -> None:
    """Every stop exits at once, and every start is healthy at once."""
    cluster.move(plan.moves, now=0)
    while (step := cluster.schedule(now=0)).placed or step.stopped:
        cluster.finish(step.stopped.ids, now=0)
        cluster.mark_healthy(step.placed.ids, now=0)
    if any(move.status != "done" for move in cluster.moves()):
        sys.exit("a move was not carried out")
    if any(cluster.allocations(node=node) for node in plan.freed):
        sys.exit("a node that was to be freed is in use")


def gain(options: argparse.Namespace) -> bool:
    is_met = True
    for trace, nodes, asks in traces():
        for size in options.nodes:
            cluster = scattered(nodes, asks, size, default_rng([options.seed, size]))
            largest = [n.id for n in cluster.nodes() if n.devices and n.devices[0].count == 8]
            for kind, named in {"any": None, "8-GPU": largest}.items():
                for percent, target in TARGETS[kind].items() if named != [] else ():
                    budget, began = len(cluster.allocations()) * percent // 100, process_time()
                    plan = cluster.rebalance("consolidate", budget, nodes=named)
                    seconds = process_time() - began
                    carry_out(cluster.fork(), plan)
                    is_enough = plan.gain >= int(target * plan.bound)
                    is_met &= is_enough
                    case = f"{trace}, {size:,} nodes, {kind}, {percent}%"
                    result = f"{plan.gain:,} of {plan.bound:,} ({plan.gain / plan.bound:.1%})"
                    print(f"{case:40} {result:24} {seconds:5.2f} s", "" if is_enough else "missed")
    return is_met


def services(size: int, rng: Generator) -> fp.Cluster:
    """Small services with rules and asks of their own, placed while one zone of three was down."""
    cluster = fp.Cluster(fp.Config("spread"))
    resources = {"cpu": 32_000, "memory": 131_072}
    cluster.add_nodes(fp.Node(str(at), resources, meta={"zone": str(at % 3)}) for at in range(size))
    down = [str(at) for at in range(0, size, 3)]
    cluster.set_node_status(down, "down", now=0)
    rules = {
        "constraints": [fp.Constraint(operator="distinct_hosts")],
        "spreads": [fp.Spread(ZONE)],
    }
    asks = rng.integers((500, 1024), (5000, 20_000), (size, 2)).tolist()
    groups = (fp.Group("app", 6, {"cpu": c, "memory": m}, max_parallel=1, **rules) for c, m in asks)
    cluster.submit((fp.Job(str(at), [group]) for at, group in enumerate(groups)), now=0)
    cluster.schedule(now=0)
    cluster.set_node_status(down, "ready", now=0)
    return cluster


def distinct_rows(size: int, rng: Generator) -> fp.Cluster:
    return scattered(
        HOSTS, rng.integers((250, 256, 0), (12_000, 30_000, 1), (30 * size, 3)), size, rng
    )


def with_a_gang(size: int, rng: Generator) -> fp.Cluster:
    cluster = distinct_rows(size, rng)
    group = fp.Group("worker", size // 100, {"cpu": 64_000})
    cluster.submit(fp.Job("train", [group], "batch", gang=True), now=0)
    return cluster


def with_overload(size: int, rng: Generator) -> fp.Cluster:
    cluster = distinct_rows(size, rng)
    rows = cluster.allocations().columns()
    used = rows["resources.cpu"] * rng.lognormal(-0.3, 0.7, len(rows["id"]))
    cluster.report_usage(rows["id"], {"cpu": used.astype(np.int64)}, now=0)
    return cluster


class Case(NamedTuple):
    name: str
    build: Callable[[int, Generator], fp.Cluster]
    goal: fp.rebalancing.Goal
    job: str | None = None


CASES = [
    Case("consolidate rows, no two alike", distinct_rows, "consolidate"),
    Case("consolidate services with rules", services, "consolidate"),
    Case("balance them after a zone returns", services, "balance"),
    Case("balance rows", distinct_rows, "balance"),
    Case("fit a gang of whole nodes", with_a_gang, "fit", "train"),
    Case("relieve", with_overload, "relieve"),
]


def cost(options: argparse.Namespace) -> bool:
    is_met = True
    for case in CASES:
        times = []
        for size in options.nodes:
            cluster = case.build(size, default_rng(options.seed))
            began = process_time()
            plan = cluster.rebalance(case.goal, 2 * size, job=case.job)
            planned = process_time()
            carry_out(cluster, plan)
            times.append(planned - began)
            seconds = f"{planned - began:6.3f} s, and {process_time() - planned:6.3f} s to move"
            print(f"{case.name:34} {size:7,} nodes {seconds}. {plan.summary}", flush=True)
        is_met &= times[-1] / times[0] <= MAX_GROWTH * options.nodes[-1] / options.nodes[0] / 10
    return is_met


def main() -> int:
    parts = {"gain": gain, "cost": cost}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--nodes", nargs="+", type=int, default=[1000, 10_000])
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    is_met = parts[options.part](options)
    print("Target met" if is_met else "Target missed")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
