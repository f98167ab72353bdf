"""A replay's figures, as plain data."""

import numpy as np
from msgspec import Struct

from fairpack.formats.trace.model import Skipped
from fairpack.sim.replays.history import Floats, History, Ints

_FRAGMENTATION_SAMPLES = 48
_FRAGMENTATION_ASKS = 32


class Percentiles(Struct, frozen=True):
    mean: float
    p50: float
    p90: float
    p99: float
    max: float


class Cohort(Struct, frozen=True):
    """Some of the jobs that finished. `work` is their part of all work done, from 0 to 1."""

    jobs: int
    users: int
    work: float
    wait: Percentiles
    slowdown: Percentiles
    preemptions: int


class Summary(Struct, frozen=True):
    """Times are seconds. Work is a job's dominant share of the fleet times its run time.

    `work_lost` is work that had to be done again, as a part of all that was done. `heavy` are the
    fewest users who account for half of the work, and `light` the rest. A cohort with no jobs is
    None. `overloaded` is the part of node time in which use was past capacity.
    """

    nodes: int
    jobs: int
    finished: int
    never_fit: int
    skipped: list[Skipped]
    duration: float
    utilisation: dict[str, float]
    fragmentation: dict[str, float]
    preemptions: int
    node_failures: int
    restarts: int
    work_lost: float
    overloaded: float
    all: Cohort | None
    light: Cohort | None
    heavy: Cohort | None
    by_size: dict[str, Cohort]
    by_user: dict[str, Cohort]


def summarise(
    history: History, skipped: list[Skipped], node_failures: int, overloaded: float
) -> Summary:
    duration = history.end_time - history.start_time
    nodes = len(history.fleet.ids)
    done = np.flatnonzero(history.is_done)
    work = history.work
    seconds = np.minimum(history.held_until, history.end_time) - history.held_from
    held = seconds @ history.asks[history.ask]
    utilisation = held / history.fleet.capacity.sum(axis=0) / (duration or 1)
    lost = float(history.lost @ history.share)
    cohorts = _Cohorts(history, work / (work.sum() or 1))
    by_weight = cohorts.by(is_heavy(history).astype(np.int64))
    by_user = sorted(cohorts.by(history.user).items(), key=lambda item: -item[1].work)
    return Summary(
        nodes=nodes,
        jobs=len(history.ids),
        finished=len(done),
        never_fit=len(history.ids) - len(done),
        skipped=skipped,
        duration=duration,
        utilisation=dict(zip(history.fleet.resources, utilisation.tolist(), strict=True)),
        fragmentation=dict(
            zip(history.fleet.resources, _fragmentation(history).tolist(), strict=True)
        ),
        preemptions=int(history.preemptions.sum()),
        node_failures=node_failures,
        restarts=int(history.restarts.sum()),
        work_lost=lost / (float(work.sum()) + lost) if lost else 0.0,
        overloaded=overloaded / (nodes * duration) if overloaded else 0.0,
        all=cohorts.of(done) if len(done) else None,
        light=by_weight.get(0),
        heavy=by_weight.get(1),
        by_size={_size_name(size): cohort for size, cohort in cohorts.by(_sizes(history)).items()},
        by_user={history.users[user]: cohort for user, cohort in by_user},
    )


def is_heavy(history: History) -> np.typing.NDArray[np.bool_]:
    """For each job, whether its user is among the fewest who account for half of the work."""
    work = np.bincount(history.user, history.work)
    order = np.argsort(-work, kind="stable")
    heavy = order[: np.searchsorted(work[order].cumsum(), work.sum() / 2) + 1]
    return np.isin(history.user, heavy)


class _Cohorts:
    def __init__(self, history: History, work: Floats) -> None:
        self._history = history
        self._work = work

    def by(self, keys: Ints) -> dict[int, Cohort]:
        rows = np.flatnonzero(self._history.is_done)
        rows = rows[np.argsort(keys[rows], kind="stable")]
        distinct, firsts = np.unique(keys[rows], return_index=True)
        parts = np.split(rows, firsts[1:])
        return {key: self.of(part) for key, part in zip(distinct.tolist(), parts, strict=False)}

    def of(self, rows: Ints) -> Cohort:
        history = self._history
        return Cohort(
            len(rows),
            len(np.unique(history.user[rows])),
            float(self._work[rows].sum()),
            _percentiles(history.wait[rows]),
            _percentiles(history.slowdown[rows]),
            int(history.preemptions[rows].sum()),
        )


def _percentiles(values: Floats) -> Percentiles:
    """By nearest rank, so that each is a value that some job met."""
    ranks = [(len(values) * percent + 99) // 100 - 1 for percent in (50, 90, 99, 100)]
    return Percentiles(float(values.mean()), *np.sort(values)[ranks].tolist())


def _sizes(history: History) -> Ints:
    """0 for up to one core, 1 for up to 4, 2 for up to 16, and so on."""
    resources = history.fleet.resources
    if "cpu" not in resources:
        return np.zeros(len(history.ids), dtype=np.int64)
    cores = history.request[:, resources.index("cpu")] / 1000
    sizes: Ints = np.searchsorted(4 ** np.arange(32), cores).astype(np.int64)
    return sizes


def _size_name(size: int) -> str:
    return f"{4 ** (size - 1) + 1}-{4**size} cores" if size else "1 core"


def _fragmentation(history: History) -> Floats:
    """The part of each resource that is free on nodes where a typical allocation does not fit.

    Typical means drawn from the commonest asks. Nodes too small for it when empty do not count.
    """
    capacity = history.fleet.capacity
    stranded = np.zeros(capacity.shape[1])
    if not len(history.ask):
        return stranded
    distinct, same = np.unique(history.asks, axis=0, return_inverse=True)
    counts = np.bincount(same.ravel()[history.ask])
    typical = np.argsort(-counts, kind="stable")[:_FRAGMENTATION_ASKS]
    asks = distinct[typical]
    weights = counts[typical] / counts[typical].sum()
    marks = np.linspace(history.start_time, history.end_time, 2 * _FRAGMENTATION_SAMPLES + 1)
    middles = marks[1::2]
    for time in middles:
        live = np.flatnonzero((history.held_from <= time) & (time < history.held_until))
        nodes, place = np.unique(history.node[live], return_inverse=True)
        free = capacity[nodes]
        np.subtract.at(free, place, history.asks[history.ask[live]])
        free = np.maximum(free.round(6), 0)
        is_short = np.zeros((len(asks), len(nodes)), dtype=bool)
        could_fit = np.ones_like(is_short)
        for resource, wanted in enumerate(asks.T[:, :, None]):
            is_short |= wanted > free[:, resource]
            could_fit &= wanted <= capacity[nodes, resource]
        stranded += weights @ (is_short & could_fit) @ free
    parts: Floats = stranded / capacity.sum(axis=0) / len(middles)
    return parts
