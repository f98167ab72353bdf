"""One reading of what a cgroup or a process tree has used."""

from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from fairpack.host import cgroups
from fairpack.host.cgroups import Cgroup
from fairpack.host.errors import HostError, require_psutil


class Counters(NamedTuple):
    """`cpu_seconds` is a running total, comparable only while `identity` stays the same."""

    identity: Hashable
    cpu_seconds: float
    memory_bytes: int
    swap_bytes: int


def of_cgroup(group: Cgroup) -> Counters | None:
    """None if the cgroup is gone."""
    try:
        return Counters(group.folders, _cpu_seconds(group), *_memory_and_swap(group))
    except HostError:
        if group.exists():
            raise
        return None


def _counter(file: Path) -> int:
    return cgroups.number(cgroups.read(file), file)


def _cpu_seconds(group: Cgroup) -> float:
    if file := group.find("cpuacct.usage"):
        return _counter(file) / 1e9
    if (file := group.find("cpu.stat")) and "usage_usec" in (stat := cgroups.table(file)):
        return stat["usage_usec"] / 1e6
    raise HostError(f"{group} does not count CPU time; on cgroup v1, name the cpuacct folder too")


def _memory_and_swap(group: Cgroup) -> tuple[int, int]:
    if file := group.find("memory.current"):
        idle_cache = cgroups.table(file.with_name("memory.stat")).get("inactive_file", 0)
        swap_file = group.find("memory.swap.current")
        memory = _counter(file)
        swap = _counter(swap_file) if swap_file else 0
    elif file := group.find("memory.usage_in_bytes"):
        stat = cgroups.table(file.with_name("memory.stat"))
        idle_cache = stat.get("total_inactive_file", 0)
        memory = _counter(file)
        swap = stat.get("total_swap", 0)
    else:
        raise HostError(f"{group} is not a cgroup with the memory controller")
    # Cache that nobody has touched lately fills any limit, and is given up for free.
    return max(0, memory - idle_cache), swap


class ProcessTable:
    """Who is whose child, listed once for any number of trees."""

    def __init__(self) -> None:
        self._psutil = require_psutil("measuring a process tree")
        self._children: dict[int, list[int]] = defaultdict(list)
        self._pids = set(self._psutil.pids())
        for pid in self._pids:
            with suppress(self._psutil.Error):
                self._children[self._psutil.Process(pid).ppid()].append(pid)

    def of_tree(self, pid: int) -> Counters | None:
        """None if the process has exited."""
        try:
            if pid not in self._pids:
                return None
            root = self._psutil.Process(pid)
            if root.status() == self._psutil.STATUS_ZOMBIE:
                return None
            identity = (pid, root.create_time())
            readings = [self._read(root)]
            for descendant in self._descendants(pid):
                with suppress(self._psutil.NoSuchProcess):
                    readings.append(self._read(self._psutil.Process(descendant)))
        except self._psutil.NoSuchProcess:
            return None
        except self._psutil.AccessDenied as error:
            raise HostError(f"not permitted to measure process {error.pid}") from error
        cpu, memory, swap = zip(*readings, strict=True)
        return Counters(identity, sum(cpu), sum(memory), sum(swap))

    def _descendants(self, pid: int) -> set[int]:
        seen = {pid}
        waiting = [pid]
        while waiting:
            children = set(self._children[waiting.pop()]) - seen
            seen |= children
            waiting += children
        return seen - {pid}

    def _read(self, process: Any) -> tuple[float, int, int]:
        times = process.cpu_times()
        # A child's time passes to the parent that waits for it, so short-lived ones count too.
        cpu = times.user + times.system + times.children_user + times.children_system
        try:
            memory = process.memory_full_info()
        except self._psutil.ZombieProcess:
            return cpu, 0, 0
        except self._psutil.AccessDenied:
            memory = process.memory_info()
        # The proportional size counts a page once, however many forked workers share it.
        return cpu, getattr(memory, "pss", memory.rss), getattr(memory, "swap", 0)
