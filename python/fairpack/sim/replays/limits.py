"""Whose quota or `max_running` kept the jobs of a replay waiting, and for how long."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from fairpack.sim.replays.accounts import Subtree
from fairpack.sim.replays.history import Floats, History

# Sums of fractions of a device, and of times, are not exact.
_NOISE = 1e-5


class LimitWait(Struct, frozen=True):
    """The waiting that one limit caused in a replay.

    Attributes:
        user: Whose limit it is: a user or an account.
        resource: The resource of the quota, or "max_running".
        jobs: How many of the jobs that finished had to wait while the limit had no room for them.
        wait: The seconds of that waiting, summed over the jobs.
        never_fit: How many jobs ask for more than the whole limit.
    """

    user: str
    resource: str
    jobs: int
    wait: float
    never_fit: int


def limit_waits(history: History) -> list[LimitWait]:
    """The limits that were ever in the way, each summed over its pools, most waiting first."""
    if not history.scenario.has("fair"):
        return []
    totals: defaultdict[tuple[str, str], Floats] = defaultdict(lambda: np.zeros(3))
    for subtree in history.subtrees:
        for resource, cap, asks in _limits(history, subtree):
            waits = _waits(history, subtree, cap, asks)
            too_large = asks[subtree.jobs] > cap + _NOISE
            totals[subtree.settings.user, resource] += len(waits), waits.sum(), too_large.sum()
    found = [
        LimitWait(*key, int(jobs), round(float(wait), 3), int(never_fit))
        for key, (jobs, wait, never_fit) in totals.items()
        if jobs or never_fit
    ]
    return sorted(found, key=lambda limit: -limit.wait)


def _limits(history: History, subtree: Subtree) -> Iterator[tuple[str, float, Floats]]:
    """The name and the cap of each, and what every job of the replay would take of it."""
    resources = history.fleet.resources
    for name, cap in subtree.settings.quota.items():
        if name in resources:
            yield name, cap, history.request[:, resources.index(name)]
    if subtree.settings.max_running is not None:
        yield "max_running", subtree.settings.max_running, history.copies


def _waits(history: History, subtree: Subtree, cap: float, asks: Floats) -> Floats:
    """For each job that was held back, how long it waited while it would have exceeded `cap`."""
    attempts = subtree.attempts[~np.isnan(history.began[subtree.attempts])]
    job, began, ended = history.job[attempts], history.began[attempts], history.ended[attempts]
    times = np.concatenate([began, ended])
    order = np.argsort(times, kind="stable")
    times = times[order]
    free = cap - np.concatenate([asks[job], -asks[job]])[order].cumsum()[:-1]

    waited = np.sort(subtree.jobs[(history.wait[subtree.jobs] > 0) & (asks[subtree.jobs] > 0)])
    found = [np.zeros(0)]
    for ask in np.unique(asks[waited]):
        is_full = free < ask - _NOISE
        if not is_full.any():
            continue
        # A clock that runs only while there is no room for `ask`. A job's own runs are taken out.
        clock = np.concatenate([[0], (np.diff(times) * is_full).cumsum()])
        rows = waited[asks[waited] == ask]
        own = np.isin(job, rows)
        whole = _elapsed(times, clock, history.submit[rows], history.finish[rows])
        running = _elapsed(times, clock, began[own], ended[own])
        found.append(whole - np.bincount(np.searchsorted(rows, job[own]), running, len(rows)))
    waits = np.concatenate(found)
    return waits[waits > _NOISE]


def _elapsed(times: Floats, clock: Floats, starts: Floats, ends: Floats) -> Floats:
    return np.interp(ends, times, clock) - np.interp(starts, times, clock)
