"""Measured use, in the units and the shape that `Cluster.report_usage` takes."""

import math
import time
from collections.abc import Mapping
from functools import cache
from numbers import Number
from typing import Protocol, overload

import numpy as np
from numpy.typing import NDArray

from fairpack.errors import InputError, NotFoundError
from fairpack.host import checks, counters
from fairpack.host.cgroups import Cgroup, CgroupPaths
from fairpack.host.counters import Counters, ProcessTable
from fairpack.models import Duration
from fairpack.units import MIB, parse_seconds


class _Process(Protocol):
    @property
    def pid(self) -> int | None: ...


Source = int | _Process | CgroupPaths
Report = tuple[NDArray[np.int64], dict[str, NDArray[np.int64]]]

_RESOURCES = ("cpu", "memory", "swap")
_LONGEST_WAIT_SECONDS = 3600


class Meter:
    """Measures resource use without waiting. CPU is the mean since the previous `read`."""

    def __init__(self) -> None:
        self._previous: dict[int, tuple[float, Counters]] = {}

    def read(self, sources: Mapping[int, Source]) -> Report:
        """Measure allocations, as in `cluster.report_usage(*meter.read(sources))`.

        Args:
            sources: For each allocation id, a cgroup's folder (a list of them on cgroup v1), a
                process id, or an object with a `pid`. A process counts with its descendants.

        Returns:
            An array of ids, and an array for each of `cpu`, `memory` and `swap`. Work that has
            exited is left out, and so is work that is read for the first time.
        """
        processes = cache(ProcessTable)
        latest = {}
        for key, source in checks.mapping(sources, "sources").items():
            id = checks.whole_number(key, "id")
            pid = getattr(source, "pid", source)
            if getattr(source, "returncode", None) is not None:
                continue  # its pid may be another process's by now
            if isinstance(pid, Number):
                reading = processes().of_tree(checks.whole_number(pid, "pid", least=1))
            else:
                reading = counters.of_cgroup(Cgroup(source))  # type: ignore[arg-type]
            if reading:
                latest[id] = (time.monotonic(), reading)

        rows = {}
        for id in filter(self._previous.__contains__, latest):
            began, before = self._previous[id]
            ended, after = latest[id]
            if before.identity == after.identity and ended > began:
                rows[id] = _amounts(before, after, ended - began)
        self._previous = latest
        columns = np.array(list(rows.values()), np.int64).reshape(-1, len(_RESOURCES)).T.copy()
        return np.array(list(rows), np.int64), dict(zip(_RESOURCES, columns, strict=True))


def _amounts(before: Counters, after: Counters, seconds: float) -> tuple[int, int, int]:
    # The total falls when a process leaves its tree and takes its time along.
    cores = max(0.0, after.cpu_seconds - before.cpu_seconds) / seconds
    memory = math.ceil(after.memory_bytes / MIB)
    swap = math.ceil(after.swap_bytes / MIB)
    return round(cores * 1000), memory, swap


@overload
def usage(source: Mapping[int, Source], interval: Duration = ...) -> Report: ...
@overload
def usage(source: Source, interval: Duration = ...) -> dict[str, int]: ...
def usage(
    source: Mapping[int, Source] | Source, interval: Duration = 0.25
) -> Report | dict[str, int]:
    """Measure the use of a cgroup or a process tree, waiting while its CPU time adds up.

    Args:
        source: A cgroup's folder (a list of them on cgroup v1), a process id, or an object with a
            `pid`. A mapping from allocation ids to sources measures them all in one wait.
        interval: How long to measure, in seconds or as a duration of at most an hour.

    Returns:
        `cpu` in thousandths of a core, and `memory` and `swap` in MiB. For a mapping, the ids and
        arrays that `Meter.read` returns.

    Raises:
        NotFoundError: A single source does not exist.
    """
    seconds = parse_seconds(interval, "interval")
    if not 0 < seconds <= _LONGEST_WAIT_SECONDS:
        raise InputError(f"must be above zero and at most an hour, not {interval!r}", "interval")
    sources = source if isinstance(source, Mapping) else {0: source}
    meter = Meter()
    meter.read(sources)
    if meter._previous:
        time.sleep(seconds)
    ids, used = meter.read(sources)
    if isinstance(source, Mapping):
        return ids, used
    if not len(ids):
        raise NotFoundError(f"no such process or cgroup: {source!r}", "source")
    return {resource: int(column[0]) for resource, column in used.items()}
