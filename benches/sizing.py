"""Sizes fleets for seeded workloads, and shows their cost beside the lower bound.

python benches/sizing.py

Exits with 1 if a fleet is not enough, or a run takes longer than the target.
"""

import sys
from time import process_time

import numpy as np

import fairpack as fp
from fairpack.sim import NodeType

SEEDS = 2
TARGET_SECONDS = 10
# By family: GiB and price for each core, and cores for each GPU.
FAMILIES = {"compute": (2, 0.042, 0), "general": (4, 0.048, 0), "memory": (8, 0.063, 0)}
FAMILIES["gpu"] = (8, 0.2, 8)
ONE_PER_NODE = fp.Constraint(operator="distinct_hosts")


def node_types() -> list[NodeType]:
    types = []
    for family, (gib, price, per_gpu) in FAMILIES.items():
        for cores in (8, 32, 64):
            node = fp.Node(
                f"{family}{cores}",
                {"cpu": cores * 1000, "memory": cores * gib * 1024},
                devices=[fp.Device(count=cores // per_gpu)] if per_gpu else [],
                meta={"rack": "r1..r6"},
            )
            types.append(NodeType(node, round(cores * price, 3)))
    return types


def workload(seed: int, jobs: int, copies: int, kind: str) -> list[fp.Job]:
    rng = np.random.default_rng(seed)
    found = [fp.Job("agent", [fp.Group("main", 1, {"cpu": 500, "memory": 512})], "system")]
    for at in range(jobs):
        cpu = int(rng.integers(1, 33)) * 250
        ask = {"cpu": cpu, "memory": int(cpu * rng.lognormal(1.2, 0.7))}
        if rng.random() < 0.05:
            ask["gpu"] = float(rng.choice([0.25, 0.5, 1]))
        rules = [ONE_PER_NODE] if kind == "service" and rng.random() < 0.2 else []
        group = fp.Group("main", int(rng.integers(1, 2 * copies)), ask, rules)
        found.append(fp.Job(f"j{at}", [group], kind))
    return found


CASES = {
    "20 services, about 100 copies": (20, 5, "service", None),
    "500 services, about 5,000 copies": (500, 10, "service", None),
    "the same, to survive one of 6 racks": (500, 10, "service", "meta.rack"),
    "5,000 batch jobs of one copy": (5000, 1, "batch", None),
}


def main() -> int:
    is_missed = False
    print(f"{'workload':<38}{'nodes':>12}{'above the bound':>18}{'slowest, s':>12}")
    for name, (jobs, copies, kind, survive) in CASES.items():
        nodes, gaps, times = [], [], []
        for seed in range(SEEDS):
            work, start = workload(seed, jobs, copies, kind), process_time()
            fleet = fp.sim.size(work, node_types(), survive=survive)
            times.append(process_time() - start)
            nodes.append(len(fleet.nodes))
            gaps.append(fleet.cost / fleet.lower_bound - 1)
            is_missed |= not fleet.ok or times[-1] > TARGET_SECONDS
        spans = f"{min(nodes)} to {max(nodes)}", f"{min(gaps):.1%} to {max(gaps):.1%}"
        print(f"{name:<38}{spans[0]:>12}{spans[1]:>18}{max(times):>12.1f}", flush=True)
    return int(is_missed)


if __name__ == "__main__":
    sys.exit(main())
