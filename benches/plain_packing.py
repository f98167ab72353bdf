"""How full `tight` and `binpack` get a cluster whose work asks only for CPU and memory.

Reads Bitbrains and Alibaba's pods from `$FAIRPACK_DATA`. Exits 1 if `tight` is ever more than a
point behind, or takes over five times as long.
"""

import argparse
import csv
import gzip
import sys
from collections import defaultdict
from collections.abc import Iterator
from time import process_time

import numpy as np
from numpy.random import Generator, default_rng

import fairpack as fp
from peers import Ints
from public_data import data_path

STRATEGIES = ("tight", "binpack")
NODES = 300
RUNS = 5
MAX_POINTS_BEHIND = 1
MAX_TIME_RATIO = 5
CORES_AND_GIB = (1000, 1024)
FOUR_SIZES = np.array([(32, 64), (64, 256), (96, 384), (128, 256)]) * CORES_AND_GIB


def amounts_in(name: str, cpu: str, memory: str) -> Ints:
    path = data_path(name)
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        return np.array([(int(row[cpu]), int(row[memory])) for row in csv.DictReader(file)])


def nodes_for(asks: Ints, cores: int, times_the_memory: float = 1) -> Ints:
    memory_per_cpu = times_the_memory * asks[:, 1].sum() / asks[:, 0].sum()
    return np.full((NODES, 2), (1000 * cores, int(1000 * cores * memory_per_cpu)))


def random_asks(rng: Generator, count: int) -> Ints:
    return rng.integers((250, 256), (8000, 24_000), (count, 2))


def workloads(rng: Generator) -> Iterator[tuple[str, Ints, Ints]]:
    """Each with its nodes, and the asks that it draws from."""
    mixed = rng.choice(FOUR_SIZES, NODES)
    yield "64 shapes, on four sizes of node", mixed, random_asks(rng, 64)
    yield "No two alike, on four sizes of node", mixed, random_asks(rng, 50_000)
    some_large = np.vstack([random_asks(rng, 1900), np.full((100, 2), (60_000, 170_000))])
    yield "One in twenty takes a whole node", nodes_for(some_large, 64), some_large
    cores = np.repeat([1, 2, 4, 8, 16, 32], [8, 8, 6, 4, 2, 1])
    cloud = np.array([(n, n * gib) for n in cores for gib in (1, 2, 2, 4, 4, 8)]) * CORES_AND_GIB
    yield "Cloud VM sizes, on nodes that suit them", nodes_for(cloud, 96), cloud
    yield "The same, on nodes with twice the memory that they need", nodes_for(cloud, 96, 2), cloud
    yield "The same, on nodes with two thirds of it", nodes_for(cloud, 128, 2 / 3), cloud
    vms = amounts_in("bitbrains/vms.csv", "cores", "memory_mib") * (1000, 1)
    vms = vms[(vms.min(axis=1) > 0) & (vms[:, 1] <= 128 * 1024)]
    yield "Bitbrains VMs, on nodes that suit them", nodes_for(vms, 64), vms
    pods, nodes = (
        amounts_in(f"alibaba-gpu-2023/openb_{name}", "cpu_milli", "memory_mib")
        for name in ("pod_list_default.csv.gz", "node_list_all_node.csv")
    )
    nodes = rng.choice(nodes, NODES, replace=False) // (1, 2)
    yield "Alibaba's pods, without their GPUs", nodes, pods[pods[:, 0] <= 32_000]


def cluster_with(nodes: Ints, strategy: str) -> fp.Cluster:
    cluster = fp.Cluster(fp.Config(strategy))
    cluster.add_nodes(
        fp.Node(str(at), {"cpu": cpu, "memory": memory})
        for at, (cpu, memory) in enumerate(nodes.tolist())
    )
    return cluster


def percent_full(strategy: str, nodes: Ints, asks: Ints, seed: int) -> tuple[float, float]:
    """At the first refusal, and in the mean at the refusals of the last third of the arrivals."""
    cluster, capacity, exits = cluster_with(nodes, strategy), nodes.sum(axis=0), default_rng(seed)
    at_once = int(min(capacity / asks.mean(axis=0)))
    running, used, refusals = [], np.zeros(2), []
    for arrival, ask in enumerate(default_rng(seed + 1).choice(asks, 3 * at_once)):
        resources = {"cpu": int(ask[0]), "memory": int(ask[1])}
        while (placed := cluster.place(resources, now=0).ids[0]) < 0:
            refusals.append((arrival, 100 * max(used / capacity)))
            ended, freed = running.pop(exits.integers(len(running)))
            cluster.finish(ended, now=0)
            used -= freed
        running.append((placed, ask))
        used += ask
    late = [percent for arrival, percent in refusals if arrival >= 2 * at_once]
    return refusals[0][1], float(np.mean(late))


def seconds_per_row(strategy: str, shapes: int, seed: int) -> tuple[float, float]:
    """On 10,000 nodes: to fill them to about 80%, and then to replace rows 250 at a time."""
    rng = default_rng(seed)
    cluster = cluster_with(
        rng.choice(FOUR_SIZES, 10_000) - rng.integers(999, size=(10_000, 2)), strategy
    )
    cpu, memory = rng.choice(random_asks(rng, shapes), 150_000).T.copy()
    start = process_time()
    ids = cluster.place({"cpu": cpu, "memory": memory}, now=0).ids
    filled = process_time()
    batches = rng.choice(np.flatnonzero(ids >= 0), (100, 250), replace=False)
    for old, new in zip(batches, batches[::-1], strict=True):
        cluster.finish(ids[old], now=0)
        cluster.place({"cpu": cpu[new], "memory": memory[new]}, now=0)
    return (filled - start) / len(ids), (process_time() - filled) / batches.size


def packs_as_tightly(seeds: range) -> bool:
    runs = defaultdict(list)
    for seed in seeds:
        for name, nodes, asks in workloads(default_rng(seed)):
            runs[name].append([percent_full(it, nodes, asks, 2 * seed) for it in STRATEGIES])
    print("| Percent full | First refusal: tight | binpack | Under churn: tight | binpack |")
    means = np.mean(list(runs.values()), axis=1)
    for name, mean in zip(runs, means, strict=True):
        print(f"| {name} | {' | '.join(f'{percent:.1f}' for percent in mean.T.ravel())} |")
    return bool((means[:, 1] - means[:, 0]).max() <= MAX_POINTS_BEHIND)


def is_fast_enough(seeds: range) -> bool:
    print("| µs a row | Fill: tight | binpack | Replace: tight | binpack |")
    ratios = []
    for shapes in (64, 150_000):
        runs = [[seconds_per_row(it, shapes, seed) for it in STRATEGIES] for seed in seeds]
        median = np.median(runs, axis=0)
        print(f"| {shapes:,} shapes | {' | '.join(f'{it * 1e6:.1f}' for it in median.T.ravel())} |")
        ratios.extend(median[0] / median[1])
    return bool(max(ratios) <= MAX_TIME_RATIO)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help=f"the first of {RUNS} seeds")
    first = parser.parse_args().seed
    seeds = range(first, first + RUNS)
    return not all([packs_as_tightly(seeds), is_fast_enough(seeds)])


if __name__ == "__main__":
    sys.exit(main())
