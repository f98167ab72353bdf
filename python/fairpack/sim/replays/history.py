"""What a simulation did, as columns: one table of jobs and one of allocations."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairpack.sim.replays.accounts import Subtree, subtrees
from fairpack.sim.replays.simulator import Simulator
from fairpack.sim.replays.topology import domains

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Columns = dict[str, NDArray[Any]]

# So that a job of a second or two cannot decide the mean.
SHORTEST_FOR_SLOWDOWN = 10.0


class History:
    """Jobs are the rows that the scheduler accepted. What never happened is NaN."""

    # For a history that an earlier release pickled.
    subtrees: Sequence[Subtree] = ()
    domains: Mapping[str, Ints] = {}

    def __init__(self, simulator: Simulator) -> None:
        self.fleet = simulator.fleet
        self.scenario = simulator.scenario
        asks = simulator.submitter.asks
        resources = self.fleet.resources
        amounts = [[min(ask.get(name, 0), 2**53) for name in resources] for ask in asks]
        self.asks = np.array(amounts, dtype=float).reshape(len(asks), len(resources))
        self._read_jobs(simulator)
        self._read_attempts(simulator)
        self._read_allocations(simulator)
        jobs = [simulator.jobs[row] for row in self._rows.tolist()]
        self.subtrees = subtrees(simulator.cluster, self.scenario, jobs, self.job)
        if (self.copies > 1).any():
            self.domains = domains(simulator.cluster, self.fleet.ids, simulator.topology)
        self.work: Floats = self.share * self.runtime * self.is_done
        self.start_time = float(self.submit.min())
        self.end_time = float(np.nanmax(np.concatenate([self.submit, self.ended])))

    def _read_jobs(self, simulator: Simulator) -> None:
        self._rows = np.delete(np.arange(len(simulator.jobs)), simulator.refused)
        rows = self._rows.tolist()
        jobs = [simulator.jobs[row] for row in rows]
        self.ids = np.array([job.id for job in jobs], dtype=object)
        self.submit: Floats = np.array(simulator.submits)[self._rows]
        self.runtime: Floats = np.array([job.runtime for job in jobs], dtype=float)
        numbers: dict[str, int] = {}
        self.user: Ints = np.array([numbers.setdefault(job.user, len(numbers)) for job in jobs])
        self.users = list(numbers)
        # A shape is known by its first group, whose name is its place among the asks.
        shapes = [simulator.submitter.groups_of[row] for row in rows]
        totals = np.zeros_like(self.asks)
        copies = np.zeros(len(self.asks))
        for first, groups in {shape[0].name: shape for shape in shapes}.items():
            totals[int(first)] = sum(group.count * self.asks[int(group.name)] for group in groups)
            copies[int(first)] = sum(group.count for group in groups)
        shape_of = np.array([int(shape[0].name) for shape in shapes])
        self.request: Floats = totals[shape_of]
        self.copies: Floats = copies[shape_of]
        self.share: Floats = (self.request / self.fleet.capacity.sum(axis=0)).max(axis=1)

    def _read_attempts(self, simulator: Simulator) -> None:
        attempts = simulator.attempts
        size = len(self.ids)
        self.job: Ints = np.searchsorted(self._rows, [attempt.row for attempt in attempts])
        self.began: Floats = np.array([attempt.began for attempt in attempts], dtype=float)
        self.ended: Floats = np.array([attempt.ended for attempt in attempts], dtype=float)
        self.outcome = np.array([attempt.outcome for attempt in attempts], dtype=object)
        self.started: Floats = np.minimum(self.began + self.scenario.start_delay, self.ended)
        worked = np.nan_to_num(self.ended - self.started)
        is_timed_out = self.outcome == "timed out"
        self.is_last = is_timed_out | (self.outcome == "complete") & ~np.isnan(self.ended)
        lost = np.where(self.is_last, 0.0, worked - [attempt.kept for attempt in attempts])

        self.start: Floats = np.full(size, np.nan)
        np.fmin.at(self.start, self.job, self.started)
        self.finish: Floats = np.full(size, np.nan)
        self.finish[self.job[self.is_last]] = self.ended[self.is_last]
        self.is_done = ~np.isnan(self.finish)
        self.lost: Floats = np.bincount(self.job, lost, size).astype(float)
        is_moved = self.outcome == "moved"
        self.moves: Ints = np.bincount(self.job[is_moved], minlength=size)
        self.lost_to_moves = float(lost[is_moved] @ self.share[self.job[is_moved]])
        self.timed_out: Ints = self.job[is_timed_out]
        self.runtime[self.timed_out] = np.bincount(self.job, worked - lost, size)[self.timed_out]
        self.preemptions, self.restarts = (
            np.bincount(self.job[(self.outcome == outcome) & ~np.isnan(self.began)], minlength=size)
            for outcome in ("preempted", "lost")
        )
        response = self.finish - self.submit
        self.wait: Floats = np.maximum(response - np.bincount(self.job, worked, size), 0).round(6)
        self.slowdown: Floats = np.maximum(
            response / np.maximum(self.runtime, SHORTEST_FOR_SLOWDOWN), 1
        )

    def _read_allocations(self, simulator: Simulator) -> None:
        """Those of attempts that began."""
        places = {node: at for at, node in enumerate(self.fleet.ids)}
        placements = simulator.placements.values()
        attempt = np.array([placement[0] for placement in placements], dtype=np.int64)
        node = np.array([places[placement[1]] for placement in placements], dtype=np.int64)
        ask = np.array([int(placement[2]) for placement in placements], dtype=np.int64)
        until = self.ended[attempt]
        ids = np.fromiter(simulator.placements, np.int64, len(attempt))
        until[np.searchsorted(ids, list(simulator.released))] = list(simulator.released.values())
        began = ~np.isnan(self.began[attempt])
        self.attempt = attempt[began]
        self.node = node[began]
        self.ask = ask[began]
        self.held_from = self.began[self.attempt]
        self.held_until = until[began]

    def jobs_by_account(self) -> dict[str, Ints]:
        """The rows of all the jobs below each account, in all pools."""
        parts = defaultdict(list)
        for subtree in self.subtrees:
            if subtree.settings.is_account:
                parts[subtree.settings.user].append(subtree.jobs)
        return {name: np.concatenate(rows) for name, rows in parts.items()}

    def job_columns(self) -> Columns:
        return {
            "id": self.ids,
            "user": np.array(self.users, dtype=object)[self.user],
            "submit": self.submit,
            "start": self.start,
            "finish": self.finish,
            "runtime": self.runtime,
            "wait": self.wait,
            "slowdown": self.slowdown,
            "preemptions": self.preemptions,
            "restarts": self.restarts,
            "lost": self.lost,
            **({"moves": self.moves} if self.scenario.rebalance_every else {}),
            **self._amounts(self.request),
        }

    def allocation_columns(self) -> Columns:
        return {
            "job": self.job[self.attempt],
            "node": np.array(self.fleet.ids, dtype=object)[self.node],
            "start": self.held_from,
            "end": self.held_until,
            "outcome": self.outcome[self.attempt],
            **self._amounts(self.asks[self.ask]),
        }

    def _amounts(self, rows: Floats) -> Columns:
        return {f"resources.{name}": rows[:, at] for at, name in enumerate(self.fleet.resources)}
