"""A replay's figures, as plain data."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from fairpack.formats.trace.model import Skipped
from fairpack.messages.trees import outline
from fairpack.sim.replays.history import Floats, History, Ints
from fairpack.sim.replays.limits import LimitWait, limit_waits
from fairpack.sim.replays.rebalancer import Rebalancer
from fairpack.sim.replays.timeline import Samples, busy_spans, past_use

_MOMENTS = 48
_FRAGMENTATION_ASKS = 32


class Percentiles(Struct, frozen=True):
    """The distribution of a figure over some jobs.

    Attributes:
        mean: The arithmetic mean.
        p50: The median.
        p90: The 90th percentile.
        p99: The 99th percentile.
        max: The largest value.
    """

    mean: float
    p50: float
    p90: float
    p99: float
    max: float


class Cohort(Struct, frozen=True):
    """The figures for some of the jobs that finished in a replay.

    Attributes:
        jobs: The number of these jobs.
        users: The number of users who own them.
        work: Their fraction of all work done, from 0 to 1.
        wait: The seconds between a job's submission and its end in which it was not working.
        slowdown: The time from submission to end, divided by the run time. Run times under 10
            seconds count as 10, and the result is at least 1 (bounded slowdown).
        preemptions: How many times these jobs were preempted.
    """

    jobs: int
    users: int
    work: float
    wait: Percentiles
    slowdown: Percentiles
    preemptions: int


class Span(Struct, frozen=True):
    """How many domains of one level, such as racks, the gangs of a replay ran in.

    Attributes:
        gangs: The number of gangs that finished. Each counts with its last placement.
        in_one: The fraction of them that ran within one domain.
        mean: The mean number of domains of a gang.
        max: The most domains of any.
    """

    gangs: int
    in_one: float
    mean: float
    max: int


class Rebalancing(Struct, frozen=True):
    """What rebalancing at an interval cost in a replay, and how the nodes were used.

    The means stop when the last job would have ended had it never waited or restarted. They
    would otherwise fall when moves draw out the quiet end of a replay.

    Attributes:
        plans: At how many of the intervals there were moves to make.
        moves: How many times a job was restarted by a move.
        dropped: How many more moves were proposed, but never started.
        gain: The sum of the plans' `gain`, such as the nodes that they were to empty.
        work_lost: The part of the summary's `work_lost` that moves caused.
        node_hours: The hours in which a node held work, summed over the nodes.
        nodes_in_use: The mean number of nodes that held work.
        load_deviation: The mean standard deviation of the nodes' loads. A load is the largest
            fraction that is requested of any of a node's resources.
    """

    plans: int
    moves: int
    dropped: int
    gain: int
    work_lost: float
    node_hours: float
    nodes_in_use: float
    load_deviation: float


class Summary(Struct, frozen=True):
    """The figures for a whole replay. Work is a job's dominant share times its run time.

    Attributes:
        nodes: The number of nodes.
        jobs: The number of jobs that were submitted.
        finished: How many of them finished.
        never_fit: How many of them no node or quota could ever accept.
        skipped: The lines of the trace that could not be used, counted by reason.
        duration: The seconds from the first submission to the last exit.
        utilisation: For each resource, the mean fraction of capacity that running work requested.
        fragmentation: For each resource, the mean fraction of capacity that was free on partly used
            nodes where a typical request would not fit.
        preemptions: How many times a job was preempted.
        node_failures: How many times a node failed.
        restarts: How many times a job was interrupted by a node's failure.
        work_lost: The work that had to be done again, as a fraction of all work done.
        overloaded: The fraction of node time in which recorded use exceeded capacity.
        all: The figures for all jobs that finished, or None if none did.
        light: The same for the users who are not heavy, or None if they finished no job.
        heavy: The same for the fewest users who account for half of the work, or None.
        by_size: The same by a job's total cores: "1 core", "2-4 cores", "5-16 cores" and so on.
        by_user: The same for each user, most work first.
        by_account: The same for each account, over all the users below it, in the tree's order.
        parents: The account that each user or account is in, for those that are in one.
        past_use: The highest past use of each user and account, as a dominant share. It is empty
            without a `usage_half_life`.
        limits: Each quota and `max_running` that kept jobs waiting, most waiting first.
        spans: How far gangs were spread, by node property, such as "meta.rack".
        timed_out: How many of the jobs that finished were stopped at their `max_runtime`.
        rebalancing: The moves and the nodes in use, or None without `rebalance_every`.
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
    by_account: dict[str, Cohort] = {}
    parents: dict[str, str] = {}
    past_use: dict[str, float] = {}
    limits: list[LimitWait] = []
    spans: dict[str, Span] = {}
    timed_out: int = 0
    rebalancing: Rebalancing | None = None


def summarise(
    history: History,
    samples: Samples,
    skipped: list[Skipped],
    node_failures: int,
    overloaded: float,
    rebalancer: Rebalancer,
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
    settings = [subtree.settings for subtree in history.subtrees]
    parents = {each.user: each.parent for each in settings if each.parent is not None}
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
        by_account=cohorts.by_account(parents),
        parents=parents,
        past_use={name: float(used.max()) for name, used in past_use(history, samples).items()},
        limits=limit_waits(history),
        spans=_spans(history),
        timed_out=len(history.timed_out),
        rebalancing=_rebalancing(history, rebalancer, float(work.sum()) + lost),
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

    def by_account(self, parents: dict[str, str]) -> dict[str, Cohort]:
        is_done = self._history.is_done
        done = {name: rows[is_done[rows]] for name, rows in self._history.jobs_by_account().items()}
        cohorts = {name: self.of(rows) for name, rows in done.items() if len(rows)}
        heaviest = sorted(cohorts, key=lambda name: -cohorts[name].work)
        return {name: cohorts[name] for name in outline(heaviest, parents)}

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


def _spans(history: History) -> dict[str, Span]:
    is_counted = (history.is_last & (history.copies[history.job] > 1))[history.attempt]
    if not is_counted.any():
        return {}
    spans = {}
    for level, domain in history.domains.items():
        pairs = np.stack([history.attempt, domain[history.node]])[:, is_counted]
        _, counts = np.unique(np.unique(pairs, axis=1)[0], return_counts=True)
        in_one = float(np.mean(counts == 1))
        spans[level] = Span(len(counts), in_one, float(counts.mean()), int(counts.max()))
    return spans


def _rebalancing(history: History, rebalancer: Rebalancer, all_work: float) -> Rebalancing | None:
    if history.scenario.rebalance_every is None:
        return None
    moves = int(history.moves.sum())
    starts, ends = busy_spans(history)
    undisturbed_ends = (history.submit + history.runtime)[history.is_done]
    horizon = float(undisturbed_ends.max(initial=history.start_time))
    before_horizon = np.minimum(ends, horizon) - np.minimum(starts, horizon)
    return Rebalancing(
        plans=rebalancer.plans,
        moves=moves,
        dropped=rebalancer.moves - moves,
        gain=rebalancer.gain,
        work_lost=history.lost_to_moves / (all_work or 1),
        node_hours=float((ends - starts).sum()) / 3600,
        nodes_in_use=float(before_horizon.sum()) / (horizon - history.start_time or 1),
        load_deviation=_load_deviation(history, horizon),
    )


def _load_deviation(history: History, end: float) -> float:
    capacity = history.fleet.capacity
    deviations = []
    for live in _live_at_moments(history, end):
        held = np.zeros_like(capacity)
        np.add.at(held, history.node[live], history.asks[history.ask[live]])
        deviations.append((held / np.where(capacity > 0, capacity, np.inf)).max(axis=1).std())
    return float(np.mean(deviations))


def _live_at_moments(history: History, end: float) -> Iterator[Ints]:
    """The allocations that hold room in the middle of each of some equal steps up to `end`."""
    for time in np.linspace(history.start_time, end, 2 * _MOMENTS + 1)[1::2]:
        yield np.flatnonzero((history.held_from <= time) & (time < history.held_until))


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
    for live in _live_at_moments(history, history.end_time):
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
    parts: Floats = stranded / capacity.sum(axis=0) / _MOMENTS
    return parts
