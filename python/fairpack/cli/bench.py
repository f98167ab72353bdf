"""`fairpack bench`: how fast this machine places work on a large cluster."""

from itertools import count
from time import perf_counter

import click
import numpy as np
from numpy.typing import NDArray

from fairpack.about import simd_level
from fairpack.cli import terminal
from fairpack.cluster import Cluster
from fairpack.models import Group, Job, Node

_RESOURCES = ("cpu", "memory")
_NODE_SIZES = [(32_000, 65_536), (64_000, 262_144), (96_000, 393_216), (128_000, 262_144)]
_FULLNESS = 0.85
_BATCH = 256
_ROUNDS = 1000
_JOBS_A_ROUND = 32
_MAX_COPIES = 4


@click.command()
@click.option("--nodes", type=click.IntRange(100, 2_000_000), default=100_000, show_default=True)
@click.option(
    "--shapes",
    type=click.IntRange(0, 1_000_000),
    default=64,
    show_default=True,
    help="How many different asks there are; 0 for no two alike.",
)
@click.option(
    "--users",
    type=click.IntRange(1, 1_000_000),
    default=200,
    show_default=True,
    help="How many users submit jobs.",
)
@click.option("--seed", type=click.IntRange(0), default=1, show_default=True)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def command(nodes: int, shapes: int, users: int, seed: int, as_json: bool) -> None:
    """Time placements on a large made-up cluster.

    Fills it to 85% of its CPU, then finishes and places 256 allocations at a time. Then it runs
    1,000 rounds as a service would: each reports exits, submits 32 small jobs and reads the plan.

    \b
    Example:
      fairpack bench --nodes 1000000
    """
    rng = np.random.default_rng(seed)
    sizes = rng.choice(_NODE_SIZES, nodes) - rng.integers(2000, size=(nodes, 2))
    cluster = Cluster()
    cluster.add_nodes(
        Node(str(at), dict(zip(_RESOURCES, size, strict=True)))
        for at, size in enumerate(sizes.tolist())
    )
    asks = rng.integers([250, 256], [8000, 24_000], size=(shapes or 30 * nodes, 2))
    asks = rng.choice(asks, 30 * nodes) if shapes else asks
    filling = int(np.searchsorted(np.cumsum(asks[:, 0]), _FULLNESS * sizes[:, 0].sum()))

    start = perf_counter()
    ids = cluster.place(_columns(asks[:filling]), now=0).ids
    filled = perf_counter() - start
    ids = rng.permutation(ids[ids >= 0])
    turnover = min(len(ids) // 4, 100_000)
    start = perf_counter()
    for at in range(0, turnover, _BATCH):
        batch = slice(at, min(at + _BATCH, turnover))
        cluster.finish(ids[batch], now=0)
        cluster.place(_columns(asks[::-1][batch]), now=0)
    churned = perf_counter() - start
    copies, rounds = _drive_jobs(cluster, asks, users, rng)

    figures = {
        "nodes": nodes,
        "allocations": len(ids),
        "placed_per_second": round(len(ids) / filled),
        "replaced_per_second": round(turnover / churned),
        "copies_of_jobs_per_second": round(copies / rounds.sum()),
        "median_round_ms": round(1000 * float(np.median(rounds)), 3),
        "99th_percentile_round_ms": round(1000 * float(np.percentile(rounds, 99)), 3),
        "slowest_round_ms": round(1000 * float(rounds.max()), 3),
    }
    if as_json:
        terminal.show_json({"level": simd_level(), **figures})
        return
    click.echo(f"vector level: {simd_level()}")
    for name, figure in figures.items():
        click.echo(f"{name.replace('_', ' ')}: {figure:,}")


def _drive_jobs(
    cluster: Cluster, asks: NDArray[np.int64], users: int, rng: np.random.Generator
) -> tuple[int, NDArray[np.float64]]:
    """Return how many copies were placed, and the seconds that each round took."""
    running = cluster.allocations().ids.tolist()
    numbers, placed, seconds = count(), 0, []
    for now in range(_ROUNDS):
        counts = rng.integers(1, _MAX_COPIES + 1, _JOBS_A_ROUND).tolist()
        jobs = [
            Job(
                f"job-{next(numbers)}",
                [Group("main", copies, dict(zip(_RESOURCES, ask, strict=True)))],
                type="batch",
                user=f"user-{rng.integers(users)}",
            )
            for copies, ask in zip(counts, rng.choice(asks, _JOBS_A_ROUND).tolist(), strict=True)
        ]
        exits = [_pop_any(running, rng) for _ in range(min(sum(counts), len(running)))]
        start = perf_counter()
        cluster.finish(exits, now=now)
        cluster.submit(jobs, now=now)
        started = [allocation.id for allocation in cluster.schedule(now=now).placed]
        seconds.append(perf_counter() - start)
        running += started
        placed += len(started)
    return placed, np.array(seconds)


def _pop_any(ids: list[int], rng: np.random.Generator) -> int:
    at = rng.integers(len(ids))
    ids[at], ids[-1] = ids[-1], ids[at]
    return ids.pop()


def _columns(asks: NDArray[np.int64]) -> dict[str, NDArray[np.int64]]:
    return dict(zip(_RESOURCES, np.ascontiguousarray(asks.T), strict=True))
