"""Takes a trace and a fleet in any of the forms in which they may be given."""

import os
import re
from collections.abc import Iterable
from functools import cached_property
from typing import cast

from fairpack import formats
from fairpack.cluster import Cluster
from fairpack.errors import InputError
from fairpack.formats import files
from fairpack.formats.source import blaming
from fairpack.formats.text import FilePath
from fairpack.formats.trace import Trace, TraceJob
from fairpack.models import Node
from fairpack.sim import fleet
from fairpack.sim.synthetic import synthetic_nodes, synthetic_trace

TraceSource = Trace | FilePath | Iterable[TraceJob]
NodeSource = Iterable[Node] | FilePath | None

_SYNTHETIC = re.compile(r"synthetic:([0-9]{1,12})")


class Workload:
    """A trace that has been read, or the size of a synthetic one, which depends on the seed."""

    def __init__(self, source: TraceSource) -> None:
        self._trace = _synthetic_size(source) or _read_trace(source)

    def on(self, nodes: list[Node] | None, seed: int) -> tuple[Trace, list[Node]]:
        """The trace, and the nodes to replay it on."""
        trace = self._trace
        if isinstance(trace, int):
            trace = synthetic_trace(trace, nodes, seed=seed)
        return trace, list(trace.nodes) or self._assumed if nodes is None else nodes

    @property
    def identity(self) -> object:
        """Plain data that differs between workloads."""
        trace = self._trace
        return trace if isinstance(trace, int) else (trace.jobs, trace.nodes)

    @cached_property
    def _assumed(self) -> list[Node]:
        assert isinstance(self._trace, Trace)
        return fleet.assumed(self._trace)


def read_nodes(source: NodeSource) -> list[Node] | None:
    if not isinstance(source, str | os.PathLike):
        return (
            None if source is None else list(source) if isinstance(source, Iterable) else [source]
        )
    if size := _synthetic_size(source):
        return synthetic_nodes(size)
    if isinstance(source, str) and (nodes := fleet.described(source)):
        return nodes
    loaded = files.read_nodes(source)
    with blaming(loaded):
        Cluster().add_nodes(loaded.items)
    return loaded.items


def _synthetic_size(source: object) -> int | None:
    if not (isinstance(source, str) and source.startswith("synthetic:")):
        return None
    found = _SYNTHETIC.fullmatch(source)
    if not (found and int(found[1])):
        raise InputError(f'must be a size of 1 or more, as in "synthetic:5000", not {source!r}')
    return int(found[1])


def _read_trace(source: TraceSource) -> Trace:
    if isinstance(source, str | os.PathLike):
        return formats.load_trace(source)
    if not isinstance(source, Trace | Iterable):
        raise InputError(f"must be a Trace or a path, not {type(source).__name__}", "trace")
    trace = source if isinstance(source, Trace) else Trace(list(cast(Iterable[TraceJob], source)))
    if not trace.jobs:
        raise InputError("holds no jobs", "trace")
    for row, job in enumerate(trace.jobs):
        if not isinstance(job, TraceJob):
            raise InputError(f"must be a TraceJob, not {type(job).__name__}", f"trace[{row}]")
    return trace
