"""Whether memory and the state file level off under 10,000,000 allocations, with collection on.

Rows, batch jobs and updated services pass through 1,000 nodes, while nodes and users come and go.
Exits 1 if the peak of either in the last quarter is over 10% above that in the second quarter.
"""

import argparse
import sys
import tempfile
from collections import deque
from collections.abc import Generator
from contextlib import closing
from itertools import count, takewhile
from pathlib import Path
from time import process_time

import numpy as np
import psutil

import fairpack as fp

NODES = 1000
STEP_SECONDS = 120
LIFETIME_STEPS = 5
ALLOWED_GROWTH = 1.10


def make_node(number: int) -> fp.Node:
    resources = {"cpu": 64_000, "memory": 262_144}
    return fp.Node(f"n{number}", resources, meta={"rack": f"r{number // 20}"})


def make_jobs(step: int) -> list[fp.Job]:
    small = {"cpu": 500, "memory": 1024}
    spread = [fp.Spread("${meta.rack}")]
    service = fp.Group("app", 20, small, spreads=spread, max_parallel=20, payload=step)
    batch = [fp.Group("task", 50, small)]
    return [
        fp.Job(f"service{step % 10}", [service]),
        *(fp.Job(f"batch{step}.{i}", batch, "batch", f"user{step}") for i in range(5)),
    ]


def one_step(cluster: fp.Cluster, step: int, rng: np.random.Generator) -> np.ndarray:
    """Return the ids of the new work that will finish by itself."""
    now = step * STEP_SECONDS
    cluster.add_nodes(make_node(NODES + step))
    cluster.set_node_status(f"n{step}", "down", now=now)
    cluster.submit(make_jobs(step), now=now)
    plan = cluster.schedule(now=now)
    cluster.finish(plan.stopped.ids, now=now)
    cluster.mark_healthy(plan.placed.ids, now=now)
    size = rng.integers(1, 9, 2250)
    rows = cluster.place({"cpu": 500 * size, "memory": 1024 * size}, now=now)
    if plan.waiting or rows.ids.min() < 0:
        sys.exit("work was left unplaced")
    placed = plan.placed.columns()
    return np.concatenate([rows.ids, placed["id"][placed["group"] == "task"]])


def soak(folder: Path) -> Generator[tuple[int, int, int], None, None]:
    """After each step: allocations so far, resident bytes, and bytes on disk."""
    rng, process = np.random.default_rng(1), psutil.Process()
    running: deque[np.ndarray] = deque()
    with fp.Cluster.open(folder / "state.db", sync=False) as cluster:
        cluster.add_nodes(map(make_node, range(NODES)))
        cluster.submit(fp.Job("agent", [fp.Group("agent", 1, {"cpu": 100})], "system"), now=0)
        for step in count():
            running.append(one_step(cluster, step, rng))
            if len(running) > LIFETIME_STEPS:
                cluster.finish(running.popleft(), now=cluster.now)
            on_disk = sum(file.stat().st_size for file in folder.iterdir())
            yield int(running[-1].max()), process.memory_info().rss, on_disk


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--allocations", type=int, default=10_000_000)
    total = parser.parse_args().allocations
    peaks = []
    with tempfile.TemporaryDirectory() as folder, closing(soak(Path(folder))) as samples:
        for end in np.linspace(total / 4, total, 4):
            quarter = takewhile(lambda sample, end=end: sample[0] < end, samples)
            peaks.append(np.max(list(quarter), axis=0)[1:] / 1e6)
            memory, disk = peaks[-1]
            print(f"to {end:10,.0f} allocations: {memory:6.1f} MB resident, {disk:5.1f} MB stored")
    print(f"{process_time():.0f} s of CPU")
    return int((peaks[3] > ALLOWED_GROWTH * peaks[1]).any())


if __name__ == "__main__":
    sys.exit(main())
