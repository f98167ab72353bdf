"""What a state file costs, and whether it survives its writer.

    python benches/durable.py speed       the yardstick's first case, stored
    python benches/durable.py reopen      1,000,000 allocations, in NumPy placements
    python benches/durable.py take-over   a standby of those, against opening afresh
    python benches/durable.py kills       a writer killed at 200 random moments

With no argument it runs all four. Exits 1 on a miss.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from statistics import median
from time import perf_counter, process_time

import numpy as np

import fairpack as fp
from peers import RESOURCES, draw_asks, numpy_placement
from yardstick import CHURN, Workload, columns, prepare

SPEED_TARGET = 5
REOPEN_TARGET = 100_000
TAKE_OVER_TARGET = 1 / 20
KILLS = 200


def peer_rate(work: Workload, clock: Callable[[], float]) -> float:
    calls, start = work.peer_calls[:40], clock()
    for nodes, old, new in calls:
        for node, ask in zip(nodes, old, strict=True):
            work.peer.free[:, node] += ask
        for ask in new:
            work.peer.place(ask)
    return sum(len(new) for _, _, new in calls) / (clock() - start)


def ratio(path: Path, seed: int, *, sync: bool) -> float:
    """CPU time leaves out the wait for the disk, and wall time counts it."""
    clock = perf_counter if sync else process_time
    # Five times the yardstick's length, so that the log is compacted on the way.
    spec = CHURN[0]._replace(placements=5 * CHURN[0].placements)
    work = prepare(spec, seed)
    work.cluster.save(path)
    with fp.Cluster.open(path, sync=sync) as cluster:
        start = clock()
        results = work._replace(cluster=cluster).run()
        rate = spec.placements / (clock() - start)
    if sum(int((rows.ids >= 0).sum()) for rows in results) < 0.98 * spec.placements:
        sys.exit("work was left unplaced in a cluster with room")
    return rate / peer_rate(work, clock)


def speed(folder: Path) -> bool:
    lax, synced = (
        median(ratio(folder / f"{sync}{seed}.db", seed, sync=sync) for seed in range(3))
        for sync in (False, True)
    )
    print(f"{CHURN[0].case}: {lax:.1f}x NumPy, of {SPEED_TARGET}x; with fsync {synced:.1f}x")
    return lax >= SPEED_TARGET


def placement_cpu_seconds() -> float:
    """One NumPy placement. A busy machine stretches its wall time, which would flatter us."""
    start = process_time()
    wall = numpy_placement()
    return min(wall, (process_time() - start) / 5000)


def save_large_cluster(location: Path | str, rng: np.random.Generator) -> np.ndarray:
    """Returns the ids of its 1,000,000 allocations."""
    cluster = fp.Cluster()
    size = dict(zip(RESOURCES, (512_000, 2_000_000, 1_000_000), strict=True))
    cluster.add_nodes(fp.Node(f"n{i}", size) for i in range(10_000))
    asks = draw_asks(rng, 64)[rng.integers(64, size=1_000_000)]
    ids = cluster.place(columns(asks), now=0).ids
    if ids.min() < 0:
        sys.exit("work was left unplaced")
    cluster.save(location)
    return ids


def reopen(folder: Path) -> bool:
    """From a snapshot alone, and with about the longest log that can follow it."""
    rng, path = np.random.default_rng(1), folder / "large.db"
    ids = save_large_cluster(path, rng)

    def cost(what: str) -> float:
        start = process_time()
        with fp.Cluster.open(path):
            seconds = process_time() - start
        units, megabytes = seconds / placement_cpu_seconds(), path.stat().st_size / 1e6
        print(
            f"reopening {what} ({megabytes:.0f} MB): {seconds:.2f} s, {units:,.0f} NumPy placements"
        )
        return units

    alone = cost("1,000,000 running allocations")
    with fp.Cluster.open(path, sync=False) as cluster:
        for batch in np.split(rng.permutation(ids)[:550_000], 550):
            cluster.mark_healthy(batch, now=1)
    return max(alone, cost("the same after 550,000 logged changes")) < REOPEN_TARGET


def compare_take_over(location: Path | str) -> bool:
    """In wall time, each up to the new writer's first commit. The old writer is still alive."""
    unmarked = iter(save_large_cluster(location, np.random.default_rng(1)))
    openings, take_overs = [], []
    for _round in range(5):
        start = perf_counter()
        with fp.Cluster.open(location) as writer:
            writer.mark_healthy([next(unmarked)], now=1)
            openings.append(perf_counter() - start)
            with fp.Cluster.follow(location) as standby:
                for _call in range(10):
                    writer.mark_healthy([next(unmarked)], now=1)
                start = perf_counter()
                standby.take_over()
                standby.mark_healthy([next(unmarked)], now=1)
                take_overs.append(perf_counter() - start)
        del writer, standby
    opening, taking = median(openings), median(take_overs)
    print(
        f"1,000,000 allocations: opening takes {opening:.2f} s, and a take-over by a standby that "
        f"is 10 commits behind {taking * 1000:.1f} ms, which is 1/{opening / taking:.0f} of it"
    )
    return taking / opening < TAKE_OVER_TARGET


def take_over(folder: Path) -> bool:
    return compare_take_over(folder / "followed.db")


def kills(folder: Path) -> bool:
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from support.crashes import kill_once

    returned, ahead = np.sum([kill_once(folder, seed) for seed in range(KILLS)], axis=0)
    print(
        f"{KILLS} kills: all {returned:,} calls that had returned were there; the call under way "
        f"was there whole {ahead} times, and otherwise not at all"
    )
    return True  # kill_once raises on a miss


def main() -> int:
    parts = {"speed": speed, "reopen": reopen, "take-over": take_over, "kills": kills}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts)
    chosen = parser.parse_args().part
    with tempfile.TemporaryDirectory() as folder:
        passed = [parts[name](Path(folder)) for name in ([chosen] if chosen else parts)]
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
