"""What `sim` and `cli` need of a cluster beyond its public methods. It is not public itself.

This is the only module besides `cluster` that uses a cluster's private attributes.
"""

from collections.abc import Sequence

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from fairpack import _core
from fairpack.cluster import Cluster
from fairpack.config import FairShare
from fairpack.models import Constraint, Job, Peers, Toleration
from fairpack.results import Allocations, Amounts
from fairpack.wire import decode, encode


class Shortfall(Struct, frozen=True):
    """A group's copies that do not run, and those that run but should have been replaced."""

    job: str
    group: str
    missing: int
    outdated: int
    resources: Amounts


class RowRules(Struct, frozen=True):
    """The arguments of `place` that decide where its rows may go."""

    pool: str
    constraints: tuple[Constraint, ...] = ()
    datacenters: tuple[str, ...] = ("*",)
    prefer: tuple[str, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    labels: dict[str, str] = {}

    def __hash__(self) -> int:
        return hash((self.pool, self.constraints, self.prefer, *self.labels.items()))


class GroupOutline(Struct, gc=False):
    name: str
    count: int = 1
    min_count: int | None = None
    stop_first: bool = False
    apart_from: tuple[Peers, ...] = ()
    on_drain: str | None = None
    replace: bool = True


class JobOutline(Struct, gc=False):
    """The few fields of a job that a question needs of all jobs."""

    id: str
    type: str
    groups: list[GroupOutline]
    template: bool = False


class _HoldSettings(Struct):
    fair_share: FairShare = FairShare()


class _RulesOfRows(Struct):
    distinct: list[RowRules]
    positions: list[int | None]


def job_outlines(cluster: Cluster) -> list[JobOutline]:
    """Many times cheaper than `Cluster.jobs`."""
    encoded = cluster._query(cluster._engine.jobs, False)
    return msgspec.msgpack.decode(encoded, type=list[JobOutline])


def job_outline(cluster: Cluster, job: str) -> JobOutline:
    return msgspec.msgpack.decode(cluster._query(cluster._engine.job, job), type=JobOutline)


def shortfalls(cluster: Cluster) -> list[Shortfall]:
    encoded = cluster._query(_core.shortfalls, cluster._engine)
    return msgspec.msgpack.decode(encoded, type=list[Shortfall])


def nodes_by(cluster: Cluster, target: str) -> dict[str | None, list[str]]:
    """The nodes that are not down, by their value of `${...}`. Those with none are under None."""
    return dict(decode(cluster._query(_core.nodes_by, cluster._engine, target)))


def draining_nodes(cluster: Cluster) -> list[str]:
    nodes: list[str] = decode(cluster._query(_core.draining_nodes, cluster._engine))
    return nodes


def awaited(cluster: Cluster) -> tuple[list[int], list[int], list[str]]:
    """The allocations that have yet to exit, those that await health, and the jobs to promote."""
    return cluster._query(_core.awaited, cluster._engine)


def rows_among(cluster: Cluster, allocations: Allocations) -> Allocations:
    """Those of `allocations` that have no job."""
    return Allocations(cluster._query(_core.rows_among, cluster._engine, allocations._listing))


def rules_of_rows(cluster: Cluster, rows: Allocations) -> list[RowRules | None]:
    """What each row was placed under. None for one that was adopted, or stored in format 1."""
    encoded = cluster._query(_core.rules_of_rows, cluster._engine, rows._listing)
    rules = msgspec.msgpack.decode(encoded, type=_RulesOfRows)
    return [None if at is None else rules.distinct[at] for at in rules.positions]


def grants_holds(cluster: Cluster) -> bool:
    """Cheaper than `Cluster.config`, which builds every user and budget."""
    encoded = cluster._query(cluster._engine.config)
    return msgspec.msgpack.decode(encoded, type=_HoldSettings).fair_share.hold_after is not None


def accepts_wall_clock(cluster: Cluster) -> bool:
    """Whether a call may leave out `now`."""
    return cluster._query(cluster._engine.accepts_wall_clock)


def copies_by_node(cluster: Cluster, jobs: Sequence[str]) -> NDArray[np.uint32]:
    """How many copies of each group of `jobs` each node could take: group by group, flattened."""
    return cluster._query(_core.copies_by_node, cluster._engine, jobs)


def compact(cluster: Cluster) -> None:
    """Replaces the log of the cluster's store, if it has one, with a snapshot."""
    with cluster._lock:
        if cluster._store:
            cluster._store.compact()


class UnlockedCalls:
    """The three calls that a replay makes for every job, without `Cluster`'s overhead.

    They take no lock and run no periodic garbage collection, so the cluster must be in memory and
    belong to one thread.
    """

    __slots__ = ("_engine",)

    def __init__(self, cluster: Cluster) -> None:
        self._engine = cluster._engine

    def submit(self, jobs: list[Job], now: float) -> None:
        self._engine.submit(encode(jobs, "jobs"), now)

    def schedule(
        self, now: float
    ) -> tuple[Allocations | None, Allocations | None, int, float | None]:
        """The fields of a `Plan`, with None where nothing is placed or nothing is stopped."""
        placed, stopped, waiting, due = self._engine.schedule(now, False, None)
        return (
            Allocations(placed) if placed else None,
            Allocations(stopped) if stopped else None,
            waiting,
            due,
        )

    def complete(self, ids: list[int], now: float) -> None:
        """For allocations that were not told to stop, and so have none waiting for their exit."""
        self._engine.finish(ids, "complete", now)
