"""The scheduler's face."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, Literal, Self, TypeVar, TypeVarTuple

import msgspec
from numpy.typing import ArrayLike, NDArray

from fairpack import _core, store
from fairpack.config import Config, User
from fairpack.errors import InputError
from fairpack.explanations import Explanation, Headroom, QueueEntry
from fairpack.gc import Review
from fairpack.models import (
    Adoption,
    Constraint,
    Duration,
    Group,
    Job,
    Node,
    NodeMode,
    NodeStatus,
    Resources,
)
from fairpack.records import Collection, Finished, Kept, Kind, Policy
from fairpack.results import Allocations, Amounts, Plan, PoolShares, Rows, Status, Utilisation
from fairpack.wire import build, pack, pack_each, unpack

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
Ids = ArrayLike | Iterable[int]
Names = str | Iterable[str]


_NO_ALLOCATIONS = Allocations(_core.Listing())
_log = logging.getLogger("fairpack.cluster")


class Cluster:
    """Nodes, jobs and their allocations. It decides; the caller runs the processes.

    A call that raises has changed nothing. Threads may share a cluster, and take turns.

    `now` is seconds, and defaults to the wall clock. Once it has moved the cluster's time, it
    must always be given. An earlier `now` counts as the latest seen.

    `on_collect` hears of each deletion once it is final, and `gc_policy` has the last word on when
    records may go. Both can be set later as attributes. They are not stored, forked or pickled.
    """

    def __init__(
        self,
        config: Config | None = None,
        *,
        on_collect: Callable[[Collection], object] | None = None,
        gc_policy: Policy | None = None,
    ) -> None:
        self._hold(_core.Engine())
        self._hook(on_collect, gc_policy)
        if config is not None:
            self.configure(config)

    def _hold(self, engine: _core.Engine) -> Self:
        self._engine = engine
        self._lock = threading.RLock()
        self._store: store.Store | None = None
        self._rounds = (0, 0.0)
        self._news: list[Collection] = []
        self.on_collect: Callable[[Collection], object] | None = None
        self.gc_policy: Policy | None = None
        return self

    def _hook(self, listener: Callable[[Collection], object] | None, policy: Policy | None) -> None:
        for field, hook in (("on_collect", listener), ("gc_policy", policy)):
            if hook is not None and not callable(hook):
                raise InputError(f"must be a function, not {type(hook).__name__}", field)
        self.on_collect, self.gc_policy = listener, policy

    def _change(self, call: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        with self._lock:
            result = call(*arguments)
            if not self._engine.has_chores():
                return result
        self._do_chores()
        return result

    def _do_chores(self) -> None:
        """Follows a change that is already final, so it logs its failures and raises none."""
        with self._lock:
            if _core.in_transaction(self._engine):
                return
            if _core.take_due_collection(self._engine):
                try:
                    self._sweep(self._review())
                except Exception:
                    _log.exception("garbage collection failed, and waits for the next interval")
            if self._store and _core.wants_snapshot(self._engine):
                self._store.compact()
            news, self._news[:] = self._news[:], []
        # Without the lock, so that the listener may wait for other threads that use the cluster.
        for collection in news:
            try:
                if self.on_collect is not None:
                    self.on_collect(collection)
            except Exception:
                _log.exception("on_collect failed")

    def _ask(self, call: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        with self._lock:
            return call(*arguments)

    # Settings

    @property
    def config(self) -> Config:
        """The settings in force, with every user that has been set."""
        return build(Config, unpack(self._ask(self._engine.config)))

    def configure(self, config: Config) -> None:
        """Replace the settings. `config.users` are set as by `set_user`; other users stay."""
        if not isinstance(config, Config):
            raise InputError(f"must be a fairpack.Config, not {type(config).__name__}", "config")
        self._change(self._engine.configure, pack(config))

    def set_user(
        self,
        user: str,
        *,
        weight: float | None = None,
        guarantee: Resources | None = None,
        quota: Resources | None = None,
        safe_threshold: float | None = None,
        share: Resources | None = None,
        pool: str = "default",
    ) -> None:
        """Change a user's settings in a pool. What is omitted stays as it was; `{}` clears it.

        "*", for the user or the pool, sets defaults.
        """
        settings = User(user, pool, weight, guarantee, quota, safe_threshold, share)
        self._change(self._engine.set_user, pack(settings))

    # Nodes

    def add_nodes(self, nodes: Node | Iterable[Node]) -> None:
        """Add nodes. Adding one again, just as it is, does nothing."""
        self._change(self._engine.add_nodes, pack_each(nodes, Node, "nodes"))

    def update_nodes(self, nodes: Node | Iterable[Node]) -> None:
        """Replace the descriptions of nodes. Their status and mode stay as they are."""
        self._change(self._engine.update_nodes, pack_each(nodes, Node, "nodes"))

    def remove_nodes(self, nodes: Names, now: float | None = None) -> Allocations:
        """Forget nodes, and return the allocations that were lost with them."""
        return Allocations(self._change(self._engine.remove_nodes, nodes, now))

    def set_node_status(
        self, node: Names, status: NodeStatus, now: float | None = None
    ) -> Allocations:
        """Record what was observed of one node or many, and return the allocations lost.

        A node that is down loses its work. One that is disconnected keeps it, and takes no more.
        """
        lost = Allocations(self._change(self._engine.set_node_status, node, status, now))
        if lost:
            _log.info("%d allocations were lost with nodes that went down", len(lost))
        return lost

    def set_node_mode(
        self,
        node: Names,
        mode: NodeMode,
        now: float | None = None,
        *,
        deadline: Duration | None = "1h",
    ) -> None:
        """Record what the operator wants of one node or many.

        A drain moves services, lets other work finish until `deadline` (None: for ever), and
        stops system jobs last.
        """
        seconds = None if deadline is None else _core.seconds(deadline, "deadline")
        self._change(self._engine.set_node_mode, node, mode, seconds, now)

    # Work

    def submit(self, jobs: Job | Iterable[Job], now: float | None = None) -> None:
        """Add jobs or, where an id is known, update them. `schedule` acts on it."""
        self._change(self._engine.submit, pack_each(jobs, Job, "jobs"), now)

    def stop(self, job: Names, now: float | None = None) -> None:
        """Stop one job or many. The next plan lists their allocations as stopped."""
        self._change(self._engine.stop, job, now)

    def schedule(
        self,
        now: float | None = None,
        dry_run: bool = False,
        *,
        progress: Callable[[int], object] | None = None,
    ) -> Plan:
        """Run one round. `progress` hears, now and then, how many have been placed so far."""
        began = time.perf_counter()
        answer = self._change(self._engine.schedule, now, bool(dry_run), progress)
        with self._lock:
            self._rounds = (self._rounds[0] + 1, self._rounds[1] + time.perf_counter() - began)
        placed, stopped, waiting, due = answer
        plan = Plan(Allocations(placed), Allocations(stopped), waiting, due)
        _log.debug("%s: %r", "dry run" if dry_run else "round", plan)
        return plan

    def place(
        self,
        resources: Mapping[str, ArrayLike],
        constraints: Sequence[Constraint] = (),
        user: str = "default",
        now: float | None = None,
        *,
        pool: str = "default",
        datacenters: Sequence[str] = ("*",),
        prefer: Sequence[str] = (),
    ) -> Rows:
        """Place rows without the queue: each now, in order, or not at all.

        Each resource has an array of amounts, or one amount for all rows.
        """
        rules = {
            "constraints": constraints,
            "user": user,
            "pool": pool,
            "datacenters": datacenters,
            "prefer": prefer,
        }
        return Rows(self._change(self._engine.place, resources, pack(rules), now))

    def adopt(self, work: Adoption | Iterable[Adoption], now: float | None = None) -> Allocations:
        """Take over work that already runs, even where there is no room for it."""
        packed = pack_each(work, Adoption, "work")
        return Allocations(self._change(self._engine.adopt, packed, now))

    def finish(
        self,
        ids: Ids,
        status: Literal["complete", "failed"] = "complete",
        now: float | None = None,
    ) -> Allocations:
        """Record that allocations have exited, and return the pending ones that may now start."""
        ready = self._change(self._engine.finish, ids, status, now)
        return _NO_ALLOCATIONS if ready is None else Allocations(ready)

    def mark_healthy(self, ids: Ids, now: float | None = None) -> None:
        """Record that allocations work, which lets a rolling update go on."""
        self._change(self._engine.mark_healthy, ids, now)

    def report_usage(
        self, ids: Ids, used: Mapping[str, ArrayLike], now: float | None = None
    ) -> None:
        """Record measured use: for each resource, one amount per id."""
        self._change(self._engine.report_usage, ids, used, now)

    # Questions

    @property
    def now(self) -> float | None:
        """The latest time that the cluster has seen."""
        return self._ask(self._engine.now)

    def allocations(
        self,
        node: str | None = None,
        job: str | None = None,
        status: Status | Iterable[Status] | None = None,
    ) -> Allocations:
        """By default, all that hold room: pending, running or stopping."""
        return Allocations(self._ask(self._engine.allocations, node, job, status))

    def nodes(self) -> list[Node]:
        """In order of addition, each with its present status and mode."""
        return [build(Node, node) for node in unpack(self._ask(self._engine.nodes))]

    def node(self, node: str) -> Node:
        return build(Node, unpack(self._ask(self._engine.node, node)))

    def jobs(self, *, stopped: bool = False) -> list[Job]:
        """The jobs that have not been stopped, or those that have, in order of submission."""
        return [build(Job, job) for job in unpack(self._ask(self._engine.jobs, bool(stopped)))]

    def job(self, job: str) -> Job:
        """As last submitted, with amounts and durations as numbers."""
        return build(Job, unpack(self._ask(self._engine.job, job)))

    def free(self, node: str) -> Amounts:
        """Usable less charged, which may be negative."""
        free: Amounts = unpack(self._ask(self._engine.free, node))
        return free

    def explain(self, job: str, node: str | None = None) -> Explanation:
        """Why a job waits, or why it runs where it does: over all nodes, or on one."""
        packed = self._ask(_core.explain, self._engine, job, node)
        return msgspec.msgpack.decode(packed, type=Explanation)

    def headroom(
        self,
        group: Group,
        *,
        user: str = "default",
        pool: str = "default",
        datacenters: Sequence[str] = ("*",),
    ) -> Headroom:
        """How many copies of `group` a new job could place without evicting, and what runs out.

        The group's own `count` is not used, and work that waits is not considered.
        """
        if not isinstance(group, Group):
            raise InputError(f"must be a fairpack.Group, not {type(group).__name__}", "group")
        job = Job("headroom", [group], user=user, pool=pool, datacenters=datacenters)
        try:
            packed = self._ask(_core.headroom, self._engine, pack(job))
        except InputError as error:
            raise InputError(error.cause, error.field.replace("groups[0]", "group", 1)) from None
        return msgspec.msgpack.decode(packed, type=Headroom)

    def queue(self) -> list[QueueEntry]:
        """An entry for each group that has copies waiting, in the order that a round tries them."""
        return msgspec.msgpack.decode(self._ask(_core.queue, self._engine), type=list[QueueEntry])

    def utilisation(
        self, node: str | None = None, pool: str | None = None
    ) -> dict[str, Utilisation]:
        """By resource: over one node, or over all that are not down (in one pool, if given)."""
        packed = self._ask(self._engine.utilisation, node, pool)
        return dict(msgspec.msgpack.decode(packed, type=list[tuple[str, Utilisation]]))

    def overloaded(self) -> list[str]:
        """The nodes whose measured use is past their capacity. They take nothing more."""
        nodes: list[str] = unpack(self._ask(self._engine.overloaded))
        return nodes

    def dru(self) -> dict[str, NDArray[Any]]:
        """Running and pending allocations as arrays: "id", "user", "dru" and "protected"."""
        return self._ask(self._engine.dru)

    def shares(self) -> dict[str, PoolShares]:
        """By pool: its prices, and how each user stands."""
        pools = msgspec.msgpack.decode(self._ask(self._engine.shares), type=list[PoolShares])
        return {pool.pool: pool for pool in pools}

    def metrics(self) -> dict[str, Any]:
        """Counters and gauges as nested dicts. `fp.metrics.SERIES` describes each."""
        from fairpack.metrics import read

        return self._ask(read, self)

    # Garbage collection

    def gc(
        self, now: float | None = None, force: bool = False, dry_run: bool = False
    ) -> Collection:
        """Delete the finished records that are old enough or, with `force`, whatever their age."""
        with self._lock:
            with self._block(None if dry_run else lambda: None):
                _core.pass_time(self._engine, now)
                review = self._review(force=bool(force))
                gone = review.report()
                if not dry_run:
                    self._sweep(review, gone)
            if dry_run:
                return gone
            _core.take_due_collection(self._engine)  # this was it
        self._do_chores()
        return gone

    def finished(self) -> Finished:
        """The records that collection looks at."""
        with self._lock:
            return self._review().records()

    def why_kept(self, kind: Kind, id: str | int) -> Kept:
        """Why a record has not been collected, and until when."""
        with self._lock:
            return self._review().why_kept(kind, id)

    def pin(self, kind: Kind, ids: Names | Ids) -> None:
        """Keep records, even from a forced collection. A job's pin covers all of its records."""
        self._change(_core.set_pins, self._engine, kind, ids, True)

    def unpin(self, kind: Kind, ids: Names | Ids) -> None:
        self._change(_core.set_pins, self._engine, kind, ids, False)

    def pins(self) -> list[tuple[Kind, str | int]]:
        return self._ask(_core.pins, self._engine)

    def _review(self, *, force: bool = False) -> Review:
        return Review(self._engine, self.gc_policy, self.trial, force=force)

    def _sweep(self, review: Review, gone: Collection | None = None) -> None:
        if gone is None and self.on_collect is not None:
            gone = review.report()
        review.sweep()
        if gone:
            self._news.append(gone)

    # State

    @classmethod
    def open(
        cls,
        path: str | os.PathLike[str],
        config: Config | None = None,
        *,
        sync: bool = True,
        on_collect: Callable[[Collection], object] | None = None,
        gc_policy: Policy | None = None,
    ) -> Self:
        """A cluster that lives in a state file, which is created if need be.

        Each call is stored before it returns. Without `sync` it does not wait for the disk, so
        the last calls survive a crash of the process but perhaps not of the machine.
        """
        file = store.Store(store.locate(path), sync=bool(sync))
        cluster = object.__new__(cls)._hold(file.engine)
        cluster._store = file
        try:
            cluster._hook(on_collect, gc_policy)
            if config is not None:
                cluster.configure(config)
        except BaseException:
            cluster.close()
            raise
        return cluster

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """A copy in memory of a state file, which may be open elsewhere and is not changed."""
        return object.__new__(cls)._hold(store.load(store.locate(path)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this cluster to a new state file, for `open` or `load`."""
        store.Store(store.locate(path), sync=True, first=self.snapshot()).close()

    def close(self) -> None:
        """Give up the state file, if there is one. Questions still work, and changes do not."""
        with self._lock:
            if self._store:
                self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def transaction(self) -> AbstractContextManager[Self]:
        """Make the block's calls one change, stored at its end. An exception undoes them all."""
        return self._block(self._do_chores)

    def trial(self) -> AbstractContextManager[Self]:
        """Undo the block's calls at its end. The cost follows what they changed."""
        return self._block(None)

    def _block(self, after: Callable[[], None] | None) -> AbstractContextManager[Self]:
        return _core.Block(self, self._engine, self._lock, self._news, after)

    def fork(self) -> Self:
        """An independent copy, in memory."""
        return object.__new__(type(self))._hold(self._ask(self._engine.fork))

    def snapshot(self) -> bytes:
        return self._ask(self._engine.snapshot)

    @classmethod
    def restore(cls, snapshot: bytes) -> Self:
        """A cluster that makes the same plans as the one that gave `snapshot`."""
        if not isinstance(snapshot, bytes | bytearray | memoryview):
            raise InputError(f"must be bytes, not {type(snapshot).__name__}", "snapshot")
        return object.__new__(cls)._hold(_core.Engine.restore(bytes(snapshot), []))

    def __reduce__(self) -> tuple[Callable[[bytes], Self], tuple[bytes]]:
        return type(self).restore, (self.snapshot(),)
