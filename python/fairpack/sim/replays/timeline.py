"""A replay over time: means over equal steps, so that no burst falls between two samples."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from fairpack.results import PoolShares
from fairpack.sim.replays.history import Floats, History, Ints

STEPS = 240
MAX_USERS = 1000
MAX_NODE_ROWS = 64

Samples = Sequence[tuple[float, dict[str, PoolShares]]]


class Timeline(Struct, frozen=True):
    """A replay's figures over time. Each series has a value for each of its equal steps.

    Attributes:
        times: The middle of each step, in seconds.
        utilisation: For each resource, the fraction of capacity that running work requested.
        waiting: The mean number of waiting jobs, leaving out those that never finish.
        shares: For each user, heaviest first, the dominant share of the whole fleet.
        guarantees: Each user's and account's guarantee, as one dominant share for the whole replay.
            Of one that changes, as a part of an account's does, it is the last.
        prices: The fair share prices by resource, or by "pool/resource" outside the default pool.
        account_shares: For each account, the dominant share of all the users below it.
        past_use: For each of those users and accounts, past use as a dominant share. It is empty
            without a `usage_half_life`.
        nodes_in_use: The mean number of nodes that hold work. It is empty without
            `rebalance_every`.
    """

    times: list[float]
    utilisation: dict[str, list[float]]
    waiting: list[float]
    shares: dict[str, list[float]]
    guarantees: dict[str, float]
    prices: dict[str, list[float]]
    account_shares: dict[str, list[float]] = {}
    past_use: dict[str, list[float]] = {}
    nodes_in_use: list[float] = []


def timeline(history: History, samples: Samples) -> Timeline:
    edges = _edges(history, STEPS)
    capacity = history.fleet.capacity.sum(axis=0)
    work = np.bincount(history.user, history.work)
    heaviest = np.argsort(-work, kind="stable")[:MAX_USERS]
    rank = np.full(len(work), len(heaviest))
    rank[heaviest] = np.arange(len(heaviest))
    held = _held(
        history, edges, rank[history.user[history.job[history.attempt]]], len(heaviest) + 1
    )
    held /= capacity[:, None, None]
    times = (edges[:-1] + edges[1:]) / 2
    users = [history.users[user] for user in heaviest]
    account_shares = _account_shares(history, edges)
    sampled = past_use(history, samples)
    sampled_at = [time for time, _ in samples]
    return Timeline(
        times.tolist(),
        dict(zip(history.fleet.resources, _plain(held.sum(axis=1)), strict=True)),
        _plain(_waiting(history, edges))[0],
        dict(zip(users, _plain(held.max(axis=0)[:-1]), strict=True)),
        _guarantees(samples, dict(zip(history.fleet.resources, capacity, strict=True))),
        _prices(samples, times, history.fleet.resources),
        account_shares,
        {
            name: np.interp(times, sampled_at, sampled[name]).round(5).tolist()
            for name in (*account_shares, *users)
            if name in sampled
        },
        nodes_in_use(history).round(5).tolist() if history.scenario.rebalance_every else [],
    )


def nodes_in_use(history: History) -> Floats:
    """For each step, the mean number of nodes that hold an allocation."""
    starts, ends = busy_spans(history)
    weights, groups = np.ones(len(starts)), np.zeros(len(starts), dtype=np.int64)
    return step_means(_edges(history, STEPS), starts, ends, weights, groups, 1).ravel()


def busy_spans(history: History) -> tuple[Floats, Floats]:
    """The starts and ends of the times in which a node holds work. One node's never overlap."""
    times = np.concatenate([history.held_from, history.held_until])
    order = np.lexsort((times, np.tile(history.node, 2)))
    # Each node's changes add up to 0, so one running sum serves all the nodes.
    held = np.repeat([1, -1], len(history.node))[order].cumsum()
    busy = np.flatnonzero(held > 0)
    return times[order[busy]], times[order[busy + 1]]


def past_use(history: History, samples: Samples) -> dict[str, Floats]:
    """For each user and account that has any: its dominant share of the fleet in each sample."""
    if history.scenario.config.fair_share.usage_half_life is None or not history.scenario.has(
        "fair"
    ):
        return {}
    resources = history.fleet.resources
    used: defaultdict[str, Floats] = defaultdict(lambda: np.zeros((len(samples), len(resources))))
    for at, (_, pools) in enumerate(samples):
        for user in (user for pool in pools.values() for user in pool.users if user.past_use):
            used[user.user][at] += [user.past_use.get(name, 0) for name in resources]
    capacity = history.fleet.capacity.sum(axis=0)
    return {name: (amounts / capacity).max(axis=1) for name, amounts in used.items()}


def node_map(history: History) -> Floats:
    """How full the fullest resource is, for each band of neighbouring nodes and each step."""
    nodes, resources = history.fleet.capacity.shape
    rows = min(nodes, MAX_NODE_ROWS)
    band = np.arange(nodes) * rows // nodes
    capacity = np.zeros((rows, resources))
    np.add.at(capacity, band, history.fleet.capacity)
    held = _held(history, _edges(history, STEPS // 2), band[history.node], rows)
    full: Floats = (held / np.where(capacity > 0, capacity, np.inf).T[:, :, None]).max(axis=0)
    return full


def step_means(
    edges: Floats, starts: Floats, ends: Floats, weights: Floats, groups: Ints, size: int
) -> Floats:
    """For each group and step, the mean over time of the weights whose intervals are open."""
    steps = len(edges) - 1
    width = edges[1] - edges[0]
    points = np.clip((np.concatenate([starts, ends]) - edges[0]) / width, 0, steps)
    changes = np.concatenate([weights, -weights])
    step = np.minimum(points.astype(np.int64), steps - 1)
    cells = np.concatenate([groups, groups]) * steps + step
    # A change counts in full from its own step on, less the part of that step before it.
    whole = np.bincount(cells, changes, size * steps).reshape(size, steps).cumsum(axis=1)
    early = np.bincount(cells, changes * (points - step), size * steps).reshape(size, steps)
    means: Floats = np.maximum(whole - early, 0.0)
    return means


def _edges(history: History, steps: int) -> Floats:
    end = max(history.end_time, history.start_time + 1)
    return np.linspace(history.start_time, end, steps + 1)


def _held(history: History, edges: Floats, groups: Ints, size: int) -> Floats:
    """Mean amounts by resource, group and step. `groups` has an entry for each allocation."""
    starts = history.held_from
    ends = history.held_until
    asks = history.asks[history.ask].T
    return np.stack([step_means(edges, starts, ends, ask, groups, size) for ask in asks])


def _account_shares(history: History, edges: Floats) -> dict[str, list[float]]:
    """Of the heaviest accounts, heaviest first."""
    accounts = sorted(history.jobs_by_account().items(), key=lambda a: -history.work[a[1]].sum())
    job = history.job[history.attempt]
    parts = history.asks / history.fleet.capacity.sum(axis=0)
    shares = {}
    for name, jobs in accounts[:MAX_USERS]:
        rows = np.flatnonzero(np.isin(job, jobs))
        spans = history.held_from[rows], history.held_until[rows]
        means = [
            step_means(edges, *spans, part, np.zeros_like(rows), 1)
            for part in parts[history.ask[rows]].T
        ]
        shares[name] = _plain(np.max(means, axis=0))[0]
    return shares


def _waiting(history: History, edges: Floats) -> Floats:
    """Jobs that are in the system, less those at work. Those that never finish are left out."""
    done = history.is_done
    worked = done[history.job] & ~np.isnan(history.started)
    starts = np.concatenate([history.submit[done], history.started[worked]])
    ends = np.concatenate([history.finish[done], history.ended[worked]])
    weights = np.repeat([1.0, -1.0], [done.sum(), worked.sum()])
    return step_means(edges, starts, ends, weights, np.zeros(len(starts), dtype=np.int64), 1)


def _guarantees(samples: Samples, capacity: dict[str, float]) -> dict[str, float]:
    in_pools = {
        (user.user, pool.pool): max(
            (
                amount / capacity[name]
                for name, amount in user.guarantee.items()
                if name in capacity
            ),
            default=0.0,
        )
        for _, pools in samples
        for pool in pools.values()
        for user in pool.users
        if user.guarantee
    }
    guarantees: dict[str, float] = {}
    for (user, _), part in in_pools.items():
        guarantees[user] = guarantees.get(user, 0.0) + float(part)
    return guarantees


def _prices(samples: Samples, times: Floats, resources: list[str]) -> dict[str, list[float]]:
    seen: dict[str, list[tuple[float, float]]] = {}
    for time, pools in samples:
        for pool in pools.values():
            prefix = "" if pool.pool == "default" else f"{pool.pool}/"
            for name in resources:
                if name in pool.prices:
                    seen.setdefault(prefix + name, []).append((time, pool.prices[name]))
    return {
        name: np.interp(times, *np.transpose(points)).round(4).tolist()
        for name, points in seen.items()
    }


def _plain(rows: Floats) -> list[list[float]]:
    plain: list[list[float]] = rows.round(5).tolist()
    return plain
