"""A pool whose dominant resource flips from CPU to memory, under fixed, slow and jumping prices.

    python benches/price_flip.py [--chart docs/images/price-flip.svg]

Prints what each user gets and how much is preempted. Exits 1 if slow prices give the user of the
plentiful resource no more than fixed ones do.
"""

import argparse
import random
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import fairpack as fp

HOUR, STEP = 3600, 600
FLIP, END = 48, 96
CPU_HEAVY = {"cpu": 2000, "memory": 2048}
MEMORY_HEAVY = {"cpu": 500, "memory": 8192}
CROWD = [f"crowd{at}" for at in range(6)]
PRICING = {
    "fixed prices": fp.FairShare(min_price=1),
    "half-life 6 h (default)": fp.FairShare(),
    "half-life 1 s": fp.FairShare(half_life=1),
}

Series = dict[str, NDArray[np.float64]]


def backlog(user: str, resources: dict[str, int], name: str = "") -> fp.Job:
    return fp.Job(name or user, [fp.Group("g", 100_000, resources)], "batch", user)


def simulate(fair_share: fp.FairShare) -> Series:
    """Two steady users, and a crowd that changes its kind of work. Nobody runs out of work."""
    rng, ends = random.Random(1), defaultdict(list)
    cluster = fp.Cluster(fp.Config(fair_share=fair_share, preemption=fp.Preemption()))
    cluster.add_nodes(fp.Node(f"n{at}", {"cpu": 32_000, "memory": "128GiB"}) for at in range(20))
    cluster.submit([backlog("cpu", CPU_HEAVY), backlog("memory", MEMORY_HEAVY)], now=0)
    cluster.submit([backlog(user, CPU_HEAVY) for user in CROWD], now=0)
    series = defaultdict(list)
    for now in range(0, END * HOUR, STEP):
        cluster.finish(ends.pop(now, []), now=now)
        if now == FLIP * HOUR:
            # What the crowd is running goes on to its end; only what it has queued changes.
            for user in CROWD:
                started = cluster.allocations(job=user).columns()["index"].max() + 1
                shrunk = fp.Job(user, [fp.Group("g", int(started), CPU_HEAVY)], "batch", user)
                cluster.submit([shrunk, backlog(user, MEMORY_HEAVY, f"{user}-next")], now=now)
        plan = cluster.schedule(now=now)
        cluster.finish(plan.stopped.ids, now=now)
        for id in plan.placed.ids:
            ends[now + STEP * rng.randint(6, 30)].append(id)
        pool = cluster.shares()["default"]
        series["preemptions"].append(len(plan.stopped))
        for resource, total in pool.capacity.items():
            [user] = (user for user in pool.users if user.user == resource)
            series[f"{resource} price"].append(pool.prices[resource])
            series[f"{resource} share"].append(100 * user.running.get(resource, 0) / total)
    by_hour = {name: np.reshape(values, (END, -1)) for name, values in series.items()}
    return {
        name: (np.sum if name == "preemptions" else np.mean)(values, axis=1)
        for name, values in by_hour.items()
    }


def draw(runs: dict[str, Series], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 6), layout="constrained")
    grid, hours = figure.subplots(3, len(runs), sharex=True, sharey="row"), np.arange(END) + 0.5
    for (prices, shares, preemptions), (title, run) in zip(grid.T, runs.items(), strict=True):
        for resource, name in [("cpu", "CPU"), ("memory", "memory")]:
            prices.plot(hours, run[f"{resource} price"], label=name)
            shares.plot(hours, run[f"{resource} share"], label=f"{name}-heavy user")
        preemptions.stairs(run["preemptions"], fill=True, color="dimgrey")
        prices.set(title=title, ylim=(0, 1.05))
        preemptions.set(xlabel="hours", xticks=range(0, END + 1, 24))
    labels = "price", "% of the user's\nmain resource", "preemptions\nper hour"
    for axes, label in zip(grid[:, 0], labels, strict=True):
        axes.set_ylabel(label)
        axes.set_ylim(bottom=0)
    for axes in grid.flat:
        axes.axvline(FLIP, color="grey", linestyle=":")
        axes.spines[["top", "right"]].set_visible(False)
    for axes in grid[:2, 0]:
        axes.legend(frameon=False, loc="lower left")
    with rc_context({"svg.hashsalt": "fairpack", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw a chart")
    chart = parser.parse_args().chart
    runs = {name: simulate(fair_share) for name, fair_share in PRICING.items()}
    gets = {}
    for name, run in runs.items():
        gets[name], after = run["memory share"][FLIP - 12 : FLIP].mean(), run["preemptions"][FLIP:]
        print(
            f"{name}: the memory-heavy user has {gets[name]:.1f}% of memory before the flip;"
            f" {run['preemptions'][:FLIP].sum()} preemptions before it and {after.sum()} after,"
            f" at most {after.max()} in an hour"
        )
    if chart:
        draw(runs, chart)
    fixed, slow, _ = gets.values()
    return int(slow <= fixed)


if __name__ == "__main__":
    sys.exit(main())
