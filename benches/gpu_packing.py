"""Repeat the GPU packing experiment of Weng et al. (USENIX ATC 2023) with `strategy="tight"`.

Reads `$FAIRPACK_DATA/alibaba-gpu-2023`. Prints its figures and exits 1 if a target is missed.
"""

import argparse
import csv
import gzip
import sys
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

import fairpack as fp
from peers import draw_asks, draw_capacity, numpy_placement
from public_data import data_path

LISTS = (
    "default",
    "cpu050",
    "cpu250",
    "gpushare40",
    "gpushare100",
    "gpuspec10",
    "gpuspec33",
    "multigpu20",
    "multigpu50",
)
ARRIVED = (100, 130)
LEAST_ON_DEFAULT = 95.9
MOST_NUMPY_PLACEMENTS = 3
# CP-SAT's model has a variable for each pod and device, so it is tried on a part of the cluster.
CP_SAT_NODES = 20

Strategy = Literal["binpack", "tight"]


@dataclass(frozen=True)
class Machine:
    name: str
    cpu: int
    memory: int
    gpus: int
    model: str


@dataclass(frozen=True)
class Pod:
    cpu: int
    memory: int
    gpus: int
    each: int  # thousandths of each of its GPUs
    models: tuple[str, ...]

    @property
    def demand(self) -> int:
        return self.gpus * self.each


@dataclass
class Run:
    allocated: list[float]  # percent, at each of ARRIVED
    seconds: float
    pods: int


def read(path: Path) -> list[dict[str, str]]:
    with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as file:
        return list(csv.DictReader(file))


def read_machines(folder: Path) -> list[Machine]:
    return [
        Machine(r["sn"], int(r["cpu_milli"]), int(r["memory_mib"]), int(r["gpu"]), r["model"])
        for r in read(folder / "openb_node_list_gpu_node.csv")
    ]


def read_pods(folder: Path, name: str) -> list[Pod]:
    def pod(row: dict[str, str]) -> Pod:
        cpu, memory, gpus, each = (
            int(row[key]) for key in ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")
        )
        return Pod(cpu, memory, gpus, each, tuple(filter(None, row.get("gpu_spec", "").split("|"))))

    return [pod(row) for row in read(folder / f"openb_pod_list_{name}.csv.gz")]


def read_published(folder: Path, name: str, policy: str) -> NDArray[np.float64]:
    """The mean percent allocated at each of ARRIVED."""
    rows = read(folder / "published_allocation.csv.gz")
    rows = [r for r in rows if r["workload"].endswith(name) and r["sc_policy"].endswith(policy)]
    return np.array([np.mean([float(row[str(at)]) for row in rows]) for at in ARRIVED])


def capacity_of(machines: list[Machine]) -> int:
    return 1000 * sum(machine.gpus for machine in machines)


def arrivals(pods: list[Pod], capacity: int, rng: np.random.Generator) -> list[Pod]:
    """The list shuffled, then padded or thinned until it asks for 130% of the GPUs."""
    drawn = [pods[at] for at in rng.permutation(len(pods))]
    total, limit = sum(pod.demand for pod in drawn), 1.3 * capacity
    if total < limit:
        while total + (pod := pods[rng.integers(len(pods))]).each <= limit:
            drawn.append(pod)
            total += pod.demand
        return drawn
    while total > limit:
        total -= drawn.pop(rng.integers(len(drawn))).demand
    return drawn


def draw_case(
    machines: list[Machine], pods: list[Pod], seed: int, nodes: int | None = None
) -> tuple[list[Machine], list[Pod]]:
    rng = np.random.default_rng(seed)
    machines = [machines[at] for at in rng.permutation(len(machines))][:nodes]
    return machines, arrivals(pods, capacity_of(machines), rng)


def offer(machines: list[Machine], pods: list[Pod], strategy: Strategy) -> tuple[list[int], float]:
    """Place the pods one call at a time. Returns each one's allocated demand, and the CPU time."""
    cluster = fp.Cluster(fp.Config(strategy=strategy))
    cluster.add_nodes(
        fp.Node(
            m.name, {"cpu": m.cpu, "memory": m.memory}, devices=[fp.Device("gpu", m.gpus, m.model)]
        )
        for m in machines
    )
    calls = [
        (
            {"cpu": pod.cpu, "memory": pod.memory, "gpu": pod.demand / 1000},
            [fp.Constraint("${device.model}", "set_contains_any", ",".join(pod.models))]
            if pod.models
            else [],
        )
        for pod in pods
    ]
    start = time.process_time()
    rows = [cluster.place(ask, constraints=rules, now=0) for ask, rules in calls]
    seconds = time.process_time() - start
    verify(machines, pods, rows)
    return [
        pod.demand * (row.nodes[0] is not None) for pod, row in zip(pods, rows, strict=True)
    ], seconds


def verify(machines: list[Machine], pods: list[Pod], rows: list[fp.Rows]) -> None:
    """Check every placement against the lists alone."""
    by_name = {machine.name: machine for machine in machines}
    used: dict[str, Counter[str | int]] = defaultdict(Counter)
    for pod, row in zip(pods, rows, strict=True):
        if (name := row.nodes[0]) is None:
            continue
        machine, devices, load = by_name[name], set(row.devices[0]), used[name]
        load.update({"cpu": pod.cpu, "memory": pod.memory} | dict.fromkeys(devices, pod.each))
        assert load["cpu"] <= machine.cpu and load["memory"] <= machine.memory
        assert len(devices) == pod.gpus
        assert all(device < machine.gpus and load[device] <= 1000 for device in devices)
        assert not pod.models or machine.model in pod.models


def run(machines: list[Machine], pods: list[Pod], strategy: Strategy) -> Run:
    placed, seconds = offer(machines, pods, strategy)
    percent = 100 / capacity_of(machines)
    arrived = np.round(np.cumsum([pod.demand for pod in pods]) * percent)
    allocated = np.cumsum(placed) * percent
    return Run([float(allocated[arrived == at].mean()) for at in ARRIVED], seconds, len(pods))


def cpu_and_memory_placed(strategy: Strategy) -> int:
    """How many rows are placed when more are offered than fit, and none asks for a device."""
    rng = np.random.default_rng(0)
    cluster = fp.Cluster(fp.Config(strategy=strategy))
    sizes = draw_capacity(rng, 1000).tolist()
    cluster.add_nodes(
        fp.Node(f"n{at}", {"cpu": s[0], "memory": s[1]}) for at, s in enumerate(sizes)
    )
    asks = draw_asks(rng, 25_000)
    return int((cluster.place({"cpu": asks[:, 0], "memory": asks[:, 1]}, now=0).ids >= 0).sum())


def cp_sat(machines: list[Machine], pods: list[Pod], seconds: float) -> tuple[int, float]:
    """The most demand that CP-SAT allocates, seeing all pods, and the CPU time of its search."""
    from ortools.sat.python import cp_model

    model, chosen = cp_model.CpModel(), defaultdict(list)
    for machine in machines:
        shared = [model.new_bool_var("") for _ in range(machine.gpus)]
        here, on_device = [], defaultdict(list)
        for at, pod in enumerate(pods):
            for device in range(machine.gpus) if 0 < pod.each < 1000 else [None]:
                chosen[at].append(taken := model.new_bool_var(""))
                here.append((pod, taken))
                on_device[device].append(taken * (pod.gpus if device is None else pod.each))
        model.add(sum(pod.cpu * taken for pod, taken in here) <= machine.cpu)
        model.add(sum(pod.memory * taken for pod, taken in here) <= machine.memory)
        model.add(sum(on_device[None]) + sum(shared) <= machine.gpus)
        for device, is_shared in enumerate(shared):
            model.add(sum(on_device[device]) <= 1000 * is_shared)
    for options in chosen.values():
        model.add_at_most_one(options)
    model.maximize(sum(pod.demand * sum(chosen[at]) for at, pod in enumerate(pods)))
    solver = cp_model.CpSolver()
    # Its own clock, which counts work, so that a busy machine does not hold it back.
    solver.parameters.max_deterministic_time = seconds
    solver.parameters.num_workers = 1
    start = time.process_time()
    is_solved = solver.solve(model) in (cp_model.OPTIMAL, cp_model.FEASIBLE)
    return round(solver.objective_value) if is_solved else 0, time.process_time() - start


def beside_cp_sat(machines: list[Machine], pods: list[Pod]) -> None:
    print(f"Beside CP-SAT, on {CP_SAT_NODES} nodes and the pods up to 100% arrived:")
    for seed in range(3):
        part, offered = draw_case(machines, pods, seed, CP_SAT_NODES)
        capacity = capacity_of(part)
        offered = offered[: (np.cumsum([pod.demand for pod in offered]) <= capacity).sum()]
        placed, seconds = offer(part, offered, "tight")
        results = [("tight", sum(placed), seconds)]
        results += [("CP-SAT", *cp_sat(part, offered, limit)) for limit in (seconds, 1)]
        each = (f"{name} {demand / capacity:.1%} in {took:.3f} s" for name, demand, took in results)
        print(f"  {len(offered)} pods:", ", ".join(each), flush=True)


def draw(path: Path, allocated: dict[str, dict[str, float]]) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.4), layout="constrained")
    axes = figure.subplots()
    colours = {"best fit, published": "#d3d9df", "FGD, published": "#9aa5b1", "tight": "#1769aa"}
    for offset, (method, colour) in zip((-0.29, 0, 0.29), colours.items(), strict=True):
        idle = [100 - each[method] for each in allocated.values()]
        bars = axes.bar(np.arange(len(idle)) + offset, idle, 0.28, color=colour, label=method)
        axes.bar_label(bars, fmt="%.1f", padding=2, fontsize=8)
    axes.set_xticks(range(len(allocated)), list(allocated), fontsize=9)
    axes.set_yticks([])
    axes.set_title("Percent of GPUs left idle when demand equals capacity", loc="left", fontsize=11)
    axes.legend(frameon=False, loc="upper left")
    axes.spines[["top", "right", "left"]].set_visible(False)
    with rc_context({"svg.hashsalt": "fairpack"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lists", nargs="+", choices=LISTS, default=LISTS, metavar="LIST")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--cp-sat", action="store_true", help="also run CP-SAT on a few nodes")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw a chart")
    options = parser.parse_args()
    folder = data_path("alibaba-gpu-2023")

    machines, unit, missed, allocated = read_machines(folder), numpy_placement(), [], {}
    print(f"One NumPy placement: {unit * 1e6:.1f} us. GPUs allocated at 100% / 130% arrived:")
    for name in options.lists:
        pods = read_pods(folder, name)
        cases = [draw_case(machines, pods, seed) for seed in range(42, 42 + options.seeds)]
        tight = [run(*case, "tight") for case in cases]
        each = np.array([r.allocated for r in tight])
        ours, binpack = each.mean(0), np.mean([run(*c, "binpack").allocated for c in cases], 0)
        fgd, best_fit = (read_published(folder, name, policy) for policy in ("FGD", "BestFit"))
        cost = sum(r.seconds for r in tight) / sum(r.pods for r in tight)
        columns = {"best fit": best_fit, "FGD": fgd, "binpack": binpack, "tight": ours}
        print(
            f"  {name:12}",
            *(f"{method} {at[0]:.2f} / {at[1]:.2f} " for method, at in columns.items()),
            f"(sd {each[:, 0].std():.2f})  {cost * 1e6:.0f} us = {cost / unit:.2f} a pod",
            flush=True,
        )
        allocated[name] = {
            "best fit, published": best_fit[0],
            "FGD, published": fgd[0],
            "tight": ours[0],
        }
        if ours[0] <= fgd[0] or (name == "default" and ours[0] < LEAST_ON_DEFAULT):
            missed.append(name)
        if cost > MOST_NUMPY_PLACEMENTS * unit:
            missed.append(f"time on {name}")
    ours, theirs = cpu_and_memory_placed("tight"), cpu_and_memory_placed("binpack")
    print(f"CPU and memory only: tight places {ours} rows, binpack {theirs}")
    if ours < theirs:
        missed.append("CPU and memory")
    if options.chart:
        draw(options.chart, allocated)
    if options.cp_sat:
        beside_cp_sat(machines, read_pods(folder, "default"))
    if missed:
        print("Missed:", ", ".join(missed))
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
