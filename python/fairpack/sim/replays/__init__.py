"""Replays a trace through the real engine."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from fairpack.config import Config
from fairpack.errors import InputError
from fairpack.formats.files import collector_paused
from fairpack.formats.trace.model import MAX_SECONDS, SkipCounts, Trace, TraceJob, fault_in_times
from fairpack.models import Duration, Node
from fairpack.sim.replays.history import Columns, History
from fairpack.sim.replays.inputs import NodeSource, TraceSource, Workload, read_nodes
from fairpack.sim.replays.scenario import Scenario
from fairpack.sim.replays.simulator import Simulator
from fairpack.sim.replays.summary import Summary, summarise
from fairpack.sim.replays.timeline import Timeline, timeline


class Replay:
    """What would have happened. `name` is what a report calls it, and may be changed."""

    def __init__(self, name: str, trace: Trace, simulator: Simulator) -> None:
        self.name = name
        self.trace = trace.name
        self._history = History(simulator)
        self._samples = simulator.samples
        skipped = [*trace.skipped, *simulator.skips.values()]
        self.summary: Summary = summarise(
            self._history, skipped, simulator.failures, simulator.overloaded
        )

    @cached_property
    def timeline(self) -> Timeline:
        return timeline(self._history, self._samples)

    @cached_property
    def jobs(self) -> Columns:
        """Arrays in order of submission. `start` is the first start; what never came is NaN."""
        return self._history.job_columns()

    @cached_property
    def allocations(self) -> Columns:
        """Arrays of who held what, where and when. "job" is a row of `jobs`."""
        return self._history.allocation_columns()

    def __repr__(self) -> str:
        return (
            f"<Replay {self.name!r}: {self.summary.finished} of {self.summary.jobs} jobs finished>"
        )


def history_of(replayed: Replay) -> History:
    """The full record behind a replay, for the report."""
    return replayed._history  # noqa: SLF001 (the class is this module's own)


def replay(
    trace: TraceSource,
    nodes: NodeSource = None,
    config: Config | None = None,
    *,
    policy: str | None = None,
    load: float = 1.0,
    start_delay: Duration = 0,
    stop_delay: Duration = 0,
    mtbf: Duration | None = None,
    repair: Duration = "1h",
    checkpoint: Duration | None = None,
    seed: int = 0,
    name: str | None = None,
    progress: Callable[[int], object] | None = None,
) -> Replay:
    """Runs a trace (or a file, or "synthetic:5000") on nodes (or a file, or "250x8").

    `policy` is "fcfs", or any of "fair", "backfill" and "preempt" joined by "+"; without it,
    `config` holds as it is. `load` speeds up arrivals. Each node fails every `mtbf` on average,
    and is down for `repair`. Interrupted work starts over, or from its last `checkpoint`.
    `progress` hears how many jobs have finished since it last heard.
    """
    settings = {
        "config": config,
        "policy": policy,
        "load": load,
        "start_delay": start_delay,
        "stop_delay": stop_delay,
        "mtbf": mtbf,
        "repair": repair,
        "checkpoint": checkpoint,
        "seed": seed,
    }
    scenario = Scenario().changed(settings)
    loaded, fleet = Workload(trace).on(read_nodes(nodes), scenario.seed)
    return run(loaded, fleet, scenario, name, progress)


@collector_paused()
def run(
    trace: Trace,
    nodes: list[Node],
    scenario: Scenario,
    name: str | None = None,
    progress: Callable[[int], object] | None = None,
) -> Replay:
    skips = SkipCounts()
    jobs, submits = _arrivals(trace, scenario.load, skips)
    if jobs:
        simulator = Simulator(jobs, submits, nodes, scenario, skips)
        simulator.run(progress)
    if not jobs or len(simulator.refused) == len(jobs):
        raise InputError(f"no job can be used: {'; '.join(map(str, skips.values()))}", "trace")
    return Replay(name or scenario.policy or "default", trace, simulator)


def _arrivals(trace: Trace, load: float, skips: SkipCounts) -> tuple[list[TraceJob], list[float]]:
    """The jobs in order of submission, and their times once `load` has drawn them together."""
    try:
        submits = np.array([job.submit for job in trace.jobs], dtype=float)
        runtimes = np.array([job.runtime for job in trace.jobs], dtype=float)
    except (TypeError, ValueError):
        raise InputError("submit and run times must be seconds, as numbers", "trace") from None
    is_sound = (submits >= 0) & (runtimes > 0) & (np.maximum(submits, runtimes) <= MAX_SECONDS)
    for row in np.flatnonzero(~is_sound).tolist():
        skips.skip(str(fault_in_times(submits[row], runtimes[row])), f"job {trace.jobs[row].id}")
    rows = np.flatnonzero(is_sound)
    rows = rows[np.argsort(submits[rows], kind="stable")]
    times = submits[rows]
    if load != 1 and len(times):
        times = times[0] + (times - times[0]) / load
    return [trace.jobs[row] for row in rows.tolist()], times.tolist()
