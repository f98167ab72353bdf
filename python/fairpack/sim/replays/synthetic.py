"""Made-up clusters and workloads of any size. The same seed gives the same ones."""

import math
from collections.abc import Sequence

import numpy as np

from fairpack.cluster import Cluster
from fairpack.errors import InputError
from fairpack.formats.trace.model import Trace, TraceJob
from fairpack.models import Node
from fairpack.sim.replays.nodes import MAX_NODES, ReplayNodes
from fairpack.sim.replays.scenario import checked_seed

MAX_JOBS = 20_000_000
_NODE_KINDS = ((16, 64), (32, 128), (32, 256), (64, 256))  # cores, GiB
_NODES_PER_RACK = 20
_MEAN_BURST = 4


def synthetic_nodes(count: int, *, seed: int = 0) -> list[Node]:
    """Generate nodes of 16 to 64 cores with 4 or 8 GiB a core, in racks of 20 of one kind.

    Args:
        count: The number of nodes.
        seed: The seed for the choice of each rack's kind.
    """
    _check_count(count, MAX_NODES, "count")
    rng = np.random.default_rng(checked_seed(seed))
    kinds = rng.integers(len(_NODE_KINDS), size=count // _NODES_PER_RACK + 1)
    sizes = [{"cpu": 1000 * cores, "memory": 1024 * gib} for cores, gib in _NODE_KINDS]
    racks = (at // _NODES_PER_RACK for at in range(count))
    return [
        Node(f"n{at + 1}", sizes[kinds[rack]], meta={"rack": f"r{rack + 1}"})
        for at, rack in enumerate(racks)
    ]


def synthetic_trace(
    jobs: int,
    nodes: Sequence[Node] | None = None,
    *,
    users: int = 20,
    load: float = 0.9,
    seed: int = 0,
) -> Trace:
    """Generate a trace of batch jobs.

    A few users submit most of them, in bursts. Core counts are powers of two, run times are
    log-normal around 20 minutes, and users expect up to four times the true run time.

    Args:
        jobs: The number of jobs.
        nodes: The nodes to size the jobs for. None generates some, more for a longer trace.
        users: The number of users from whom the jobs' owners are drawn.
        load: The fraction of the nodes' cores that the jobs ask for, on average.
        seed: The seed for all random choices.
    """
    _check_count(jobs, MAX_JOBS, "jobs")
    _check_count(users, MAX_JOBS, "users")
    if not (isinstance(load, int | float) and 0.001 <= load <= 1000):
        raise InputError(f"must be a number from 0.001 to 1000, not {load!r}", "load")
    nodes = synthetic_nodes(math.isqrt(jobs) // 4 + 1, seed=seed) if nodes is None else list(nodes)
    cores, has_memory = _size_of(nodes)
    rng = np.random.default_rng(checked_seed(seed))

    burst = np.cumsum(rng.random(jobs) < 1 / _MEAN_BURST)
    bursts = burst[-1] + 1
    activity = 1 / np.arange(1, users + 1)
    owners = rng.choice(users, size=bursts, p=activity / activity.sum())[burst]
    widest = int(math.log2(max(cores / 4, 1)))
    widths = 2 ** np.minimum(rng.geometric(0.3, size=bursts) - 1, min(widest, 10))[burst]
    gib_per_core = rng.choice([1, 2, 4, 8], size=bursts, p=[0.3, 0.35, 0.25, 0.1])[burst]
    typical = rng.lognormal(math.log(1200), 1.1, size=bursts)[burst]
    runtimes = np.ceil(np.minimum(typical * rng.lognormal(0, 0.5, size=jobs), 86_400))
    expected = np.ceil(runtimes * rng.uniform(1, 4, size=jobs) / 60) * 60
    span = float(widths @ runtimes) / (cores * load)
    submits = np.floor(np.sort(rng.random(bursts)) * span)[burst]

    asks: dict[tuple[int, int], dict[str, int]] = {}
    made = []
    columns = (submits, runtimes, expected, owners, widths, gib_per_core)
    for at, row in enumerate(zip(*(column.tolist() for column in columns), strict=True)):
        submit, runtime, limit, owner, width, gib = row
        ask = {"cpu": 1000 * width} | ({"memory": 1024 * gib * width} if has_memory else {})
        ask = asks.setdefault((width, gib), ask)
        made.append(TraceJob(f"j{at + 1}", submit, runtime, ask, f"u{owner + 1}", 1, True, limit))
    return Trace(made, f"synthetic:{jobs}", nodes)


def _size_of(nodes: Sequence[Node]) -> tuple[float, bool]:
    """Their cores, and whether they have memory."""
    cluster = Cluster()
    cluster.add_nodes(nodes)
    fleet = ReplayNodes(cluster, nodes)
    if "cpu" not in fleet.resources:
        raise InputError("must have some cpu", "nodes")
    return fleet.capacity[:, fleet.resources.index("cpu")].sum() / 1000, "memory" in fleet.resources


def _check_count(count: object, limit: int, field: str) -> None:
    if not (isinstance(count, int | np.integer) and 0 < count <= limit):
        raise InputError(f"must be a whole number from 1 to {limit:,}, not {count!r}", field)
