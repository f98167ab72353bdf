"""`fairpack bench`: how fast this machine places work on a large cluster."""

from time import perf_counter

import click
import numpy as np
from numpy.typing import NDArray

from fairpack.about import simd_level
from fairpack.cli import terminal
from fairpack.cluster import Cluster
from fairpack.models import Node

_RESOURCES = ("cpu", "memory")
_NODE_SIZES = [(32_000, 65_536), (64_000, 262_144), (96_000, 393_216), (128_000, 262_144)]
_FULLNESS = 0.85
_BATCH = 256


@click.command()
@click.option("--nodes", type=click.IntRange(100, 2_000_000), default=100_000, show_default=True)
@click.option(
    "--shapes",
    type=click.IntRange(0, 1_000_000),
    default=64,
    show_default=True,
    help="How many different asks there are; 0 for no two alike.",
)
@click.option("--seed", type=click.IntRange(0), default=1, show_default=True)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def command(nodes: int, shapes: int, seed: int, as_json: bool) -> None:
    """Time placements on a large made-up cluster.

    Fills it to 85% of its CPU, then finishes and places 256 allocations at a time.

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

    figures = {
        "nodes": nodes,
        "allocations": len(ids),
        "placed_per_second": round(len(ids) / filled),
        "replaced_per_second": round(turnover / churned),
    }
    if as_json:
        terminal.show_json({"level": simd_level(), **figures})
        return
    click.echo(f"vector level: {simd_level()}")
    for name, figure in figures.items():
        click.echo(f"{name.replace('_', ' ')}: {figure:,}")


def _columns(asks: NDArray[np.int64]) -> dict[str, NDArray[np.int64]]:
    return dict(zip(_RESOURCES, np.ascontiguousarray(asks.T), strict=True))
