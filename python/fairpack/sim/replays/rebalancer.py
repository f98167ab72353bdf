"""Asks a replay's cluster for moves at an interval, and has it carry them out."""

import math
from collections.abc import Hashable
from itertools import islice

from fairpack.cluster import Cluster
from fairpack.rebalancing import RebalancePlan
from fairpack.sim.replays.scenario import Scenario

_JOBS_TRIED = 8
_MAX_PLANS_WITHOUT_PROGRESS = 100


class Rebalancer:
    """`due` is when to `ask` next. `plans`, `moves` and `gain` sum up what was proposed."""

    def __init__(self, cluster: Cluster, scenario: Scenario, start: float) -> None:
        self.plans = 0
        self.moves = 0
        self.gain = 0
        self._cluster = cluster
        self._scenario = scenario
        self._start = start
        self._interval = scenario.rebalance_every or math.inf
        self._intervals = 1
        self._progress = 0
        self._plans_without_progress = 0

    @property
    def due(self) -> float:
        return self._start + self._intervals * self._interval

    def ask(self, progress: int) -> bool:
        """Whether there are new moves. `progress` counts the jobs submitted and those finished.

        Moves restart work, so plans without end could keep every job from finishing.
        """
        now = self.due
        self._intervals += 1
        if progress != self._progress:
            self._progress, self._plans_without_progress = progress, 0
        if self._plans_without_progress == _MAX_PLANS_WITHOUT_PROGRESS:
            return False
        self._cluster.submit([], now)  # Sets the clock, by which ages are told.
        plan = next((plan for plan in map(self._plan, self._jobs()) if plan.moves), None)
        if plan is None:
            return False
        self._cluster.move(plan.moves, now)
        self.plans += 1
        self.moves += len(plan.moves)
        self.gain += plan.gain
        self._plans_without_progress += 1
        return True

    def _jobs(self) -> list[str | None]:
        """The `job` of each question to try: for "fit", the first queued job of each size."""
        if self._scenario.rebalance_goal != "fit":
            return [None]
        firsts: dict[Hashable, str] = {}
        for entry in self._cluster.queue():
            if entry.status == "queued":
                firsts.setdefault((entry.pool, entry.count, *entry.resources.items()), entry.job)
        return list(islice(dict.fromkeys(firsts.values()), _JOBS_TRIED))

    def _plan(self, job: str | None) -> RebalancePlan:
        scenario = self._scenario
        return self._cluster.rebalance(
            scenario.rebalance_goal, scenario.max_moves, job=job, min_age=scenario.min_age
        )
