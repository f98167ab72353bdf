"""Makes the processes on this machine match the cluster's allocations."""

import logging
import time
from collections.abc import Container
from pathlib import Path

from health import has_check
from task import Task
from term import Term

import fairpack as fp

log = logging.getLogger("agent")


class Agent:
    """Acts on the stored allocations and never on a plan, so a crash cannot lose an order."""

    def __init__(self, cluster: fp.Cluster, root: Path, term: Term, sample_seconds: float) -> None:
        self.term = term
        self._cluster = cluster
        self._root = root
        self._directories = self._read_directories()
        self._meter = fp.host.Meter()
        self._sample_seconds = sample_seconds
        self._next_sample = 0.0
        cluster.on_collect = lambda gone: self._directories.forget(gone.allocations)

    def task(self, id: int) -> Task:
        return Task(self._directories.path(id))

    def decide(self) -> None:
        """Tell the cluster what has happened, and run a round."""
        pids = self._observe()
        if time.monotonic() >= self._next_sample:
            self._next_sample = time.monotonic() + self._sample_seconds
            self._measure(pids)
        self._cluster.schedule()

    def act(self, in_use: Container[int]) -> None:
        """Start and stop processes, but signal none of the allocations `in_use`."""
        self._start_and_stop(in_use)
        self._tidy()

    def _read_directories(self) -> fp.host.Directories:
        # Even on a crowded disk, output stays long enough to be read.
        return fp.host.Directories(self._root, min_age="10m")

    def _observe(self) -> dict[int, int]:
        """Tell the cluster what has exited, and return the process ids of what has not."""
        pids = {}
        with self._cluster.transaction() as cluster:
            for work in cluster.allocations(status=["running", "stopping"]):
                task = self.task(work.id)
                state = task.state()
                if state == "running":
                    if pid := task.pid():
                        pids[work.id] = pid
                        if not has_check(work) and not work.healthy:
                            cluster.mark_healthy(work.id)
                    continue
                if work.status == "stopping":
                    state = "complete"  # even if the signal killed it, or it never began
                if state != "new":
                    cluster.finish(work.id, state)
                    log.info("allocation %d of %r: %s", work.id, work.job, state)
        return pids

    def _measure(self, pids: dict[int, int]) -> None:
        try:
            self._cluster.report_usage(*self._meter.read(pids))
        except fp.host.HostError as error:
            log.warning("cannot measure: %s", error)

    def _start_and_stop(self, in_use: Container[int]) -> None:
        for work in self._cluster.allocations(status=["running", "stopping"]):
            task = self.task(work.id)
            try:
                match work.status, task.state():
                    case "running", "new":
                        self.term.check()
                        self._create_directory(work.id)
                        task.start(work.payload["command"], environment(work), self.term)
                    case "stopping", "running" if work.id not in in_use:
                        task.stop(self.term)
            except (OSError, fp.host.HostError) as error:
                log.warning("allocation %d: %s; will try again", work.id, error)

    def _create_directory(self, id: int) -> None:
        try:
            self._directories.create(id)
        except fp.host.HostError:  # The last active may have made it after this one looked.
            self._directories = self._read_directories()
            self._directories.create(id)

    def _tidy(self) -> None:
        self.term.check()
        # Only once an exit is stored may the directory that proves it go.
        holding = set(self._cluster.allocations().ids.tolist())
        self._directories.finish(id for id in self._directories.live() if id not in holding)
        self._directories.tick()


def environment(work: fp.Allocation) -> dict[str, str]:
    facts = {"ALLOCATION": work.id, "JOB": work.job, "GROUP": work.group, "INDEX": work.index}
    facts |= {f"PORT_{label.upper()}": number for label, number in work.ports.items()}
    return {f"FAIRPACK_{name}": str(value) for name, value in facts.items()}
