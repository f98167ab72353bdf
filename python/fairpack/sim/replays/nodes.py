"""The nodes of a replay: from a description such as "250x8", or guessed from the jobs."""

import math
import re
import warnings
from collections.abc import Sequence

import numpy as np

from fairpack.cluster import Cluster
from fairpack.errors import FairpackWarning, InputError
from fairpack.formats.trace.model import Trace
from fairpack.models import MAX_AMOUNT, Device, Node
from fairpack.units import parse_amount

MAX_NODES = 2_000_000
_UNIFORM = re.compile(r"([0-9]{1,9})x([0-9]{1,9})(?:x([0-9.]{1,12}[a-z]{1,3}))?", re.IGNORECASE)


class ReplayNodes:
    """The nodes that can take work, and a row of `capacity` for each, by `resources`."""

    def __init__(self, cluster: Cluster, nodes: Sequence[Node]) -> None:
        usable = (node for node in nodes if (node.status, node.mode) == ("ready", "eligible"))
        self.ids = list(dict.fromkeys(node.id for node in usable))
        rooms = [cluster.free(node) for node in self.ids]
        names = (name for room in rooms for name, amount in room.items() if amount > 0)
        self.resources = list(dict.fromkeys(names))
        if not self.resources:
            raise InputError("no node is ready and has resources", "nodes")
        rows = [[room.get(name, 0) for name in self.resources] for room in rooms]
        self.capacity = np.array(rows, dtype=float)


def uniform_nodes(text: str) -> list[Node] | None:
    """Nodes from "250x8" or "250x8x32GiB": how many, their cores and their memory."""
    if not (found := _UNIFORM.fullmatch(text.strip())):
        return None
    count = int(found[1])
    resources = {"cpu": 1000 * int(found[2])}
    if not 0 < count <= MAX_NODES:
        raise InputError(f"must be from 1 to {MAX_NODES:,} nodes, not {count:,}", "nodes")
    if found[3]:
        resources["memory"] = int(parse_amount("memory", found[3], False))
    return [Node(f"n{at + 1}", resources) for at in range(count)]


def assumed_nodes(trace: Trace) -> list[Node]:
    """Nodes as large as the largest asks, and enough of them for the peak of demand."""
    jobs = trace.jobs
    size: dict[str, int] = {}
    times = np.array([job.submit + job.runtime for job in jobs] + [job.submit for job in jobs])
    order = np.argsort(times, kind="stable")
    count = 1
    for name in dict.fromkeys(name for job in jobs for name in job.resources):
        asks = np.array([job.resources.get(name, 0) for job in jobs], dtype=float)
        if name != "memory_max" and asks.max() > 0:
            size[name] = min(math.ceil(asks.max()), 4096 if name == "gpu" else MAX_AMOUNT)
            totals = asks * [job.count for job in jobs]
            peak = np.concatenate([-totals, totals])[order].cumsum().max()
            count = max(count, min(math.ceil(peak / size[name]), MAX_NODES))
    each = ", ".join(f"{name} {amount:,}" for name, amount in size.items())
    cause = f"the trace does not describe its machine, so assuming {count:,} nodes with {each}"
    warnings.warn(f"{cause}; give nodes to choose", FairpackWarning, stacklevel=2)
    resources = {name: amount for name, amount in size.items() if name != "gpu"}
    devices = [Device("gpu", size["gpu"])] if "gpu" in size else []
    return [Node(f"n{at + 1}", resources, devices=devices) for at in range(count)]
