"""Replays a grid of settings and seeds."""

import hashlib
import itertools
import math
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from typing import Any

from msgspec import Struct

from fairpack.about import __version__
from fairpack.config import Config
from fairpack.errors import InputError
from fairpack.formats.text import FilePath
from fairpack.sim.replays.inputs import NodeSource, TraceSource, Workload, read_nodes
from fairpack.sim.replays.scenario import Scenario, checked_seed
from fairpack.sim.replays.summary import Summary
from fairpack.sim.sweeps import runners
from fairpack.sim.sweeps.journal import Journal
from fairpack.wire import encode

MAX_RUNS = 100_000


class Run(Struct, frozen=True):
    """One replay of a sweep.

    Attributes:
        settings: Its value for each key of the grid.
        seed: The seed that it ran with.
        summary: Its figures, or None if it failed.
        error: Why it failed, or None if it did not.
    """

    settings: dict[str, Any]
    seed: int
    summary: Summary | None
    error: str | None


def sweep(
    trace: TraceSource,
    grid: Mapping[str, Iterable[Any]],
    nodes: NodeSource = None,
    config: Config | None = None,
    *,
    seeds: Iterable[int] = (0,),
    workers: int | None = None,
    scheduler: str | None = None,
    journal: FilePath | None = None,
    progress: Callable[[int], object] | None = None,
    **fixed: Any,
) -> list[Run]:
    """Replay a trace under every combination of some settings, once with each seed.

    Args:
        trace: The jobs, in any form that `replay` takes.
        grid: The values to try for each setting. A key is an argument of `replay`, such as "policy"
            or "nodes", or a path in the config, such as "preemption.margin".
        nodes: The nodes, in any form that `replay` takes, unless the grid has "nodes".
        config: The settings that the grid's values change. None means `Config()`.
        seeds: The seeds to run each combination with.
        workers: The number of local processes. None means one for each core.
        scheduler: The address of a Dask scheduler, to run there instead of locally.
        journal: A file to which each result is added. Runs that it already has are not repeated.
        progress: Called with the number of runs that have ended since its last call.
        **fixed: Arguments of `replay` for all runs.

    Returns:
        The runs in the order of the grid. One that fails has an `error`, and does not stop the
        rest.
    """
    if workers is not None and not (isinstance(workers, int) and workers > 0):
        raise InputError(f"must be a whole number, 1 or more, not {workers!r}", "workers")
    points = _points(grid, seeds)
    base = Scenario().changed({"config": config, **fixed})
    scenarios = [base.changed(_without_nodes(point) | {"seed": seed}) for point, seed in points]
    sources = {id(source): source for source in (point.get("nodes", nodes) for point, _ in points)}
    fleets = {key: read_nodes(source) for key, source in sources.items()}
    workload = Workload(trace)
    if None in fleets.values():
        workload.assume_nodes()

    digests = {key: _digest(workload.digest, fleet) for key, fleet in fleets.items()}
    keys = []
    tasks = {}
    for (point, _), scenario in zip(points, scenarios, strict=True):
        fleet = id(point.get("nodes", nodes))
        keys.append(_digest(__version__, digests[fleet], scenario))
        tasks[keys[-1]] = runners.RunInputs(fleets[fleet], scenario)

    results: dict[str, runners.RunResult] = {}
    with closing(Journal(journal)) as saved:
        results |= {key: saved.summaries[key] for key in tasks if key in saved.summaries}
        left = {key: task for key, task in tasks.items() if key not in results}
        report = progress or (lambda ended: None)
        report(len(keys) - len(left))
        if scheduler is None:
            ended = runners.locally(workload, left, workers or os.cpu_count() or 1)
        else:
            ended = runners.on_dask(workload, left, scheduler)
        with closing(ended):
            for key, result in ended:
                results[key] = result
                if isinstance(result, Summary):
                    saved.add(key, result)
                report(1)
    return [_run(*point, results[key]) for point, key in zip(points, keys, strict=True)]


def _points(
    grid: Mapping[str, Iterable[Any]], seeds: Iterable[int]
) -> list[tuple[dict[str, Any], int]]:
    if not isinstance(grid, Mapping):
        raise InputError(
            f"must map settings to their values, not be a {type(grid).__name__}", "grid"
        )
    if "seed" in grid:
        raise InputError("is not part of the grid; give seeds", "seed")
    axes = [_axis(values, str(key)) for key, values in (*grid.items(), ("seeds", seeds))]
    if math.prod(map(len, axes)) > MAX_RUNS:
        raise InputError(f"has more than the limit of {MAX_RUNS:,} runs", "grid")
    return [
        (dict(zip(map(str, grid), values, strict=True)), checked_seed(seed))
        for *values, seed in itertools.product(*axes)
    ]


def _axis(values: object, field: str) -> list[Any]:
    if isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"must be a list of values, not {values!r}", field)
    if not (axis := list(itertools.islice(values, MAX_RUNS + 1))):
        raise InputError("has no values", field)
    return axis


def _without_nodes(point: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in point.items() if key != "nodes"}


def _digest(*parts: object) -> str:
    return hashlib.sha256(encode(parts)).hexdigest()


def _run(settings: dict[str, Any], seed: int, result: runners.RunResult) -> Run:
    if isinstance(result, str):
        return Run(settings, seed, None, result)
    return Run(settings, seed, result, None)
