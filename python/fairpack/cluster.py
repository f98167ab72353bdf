"""`Cluster`: the public interface to the engine, with one lock around each call."""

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
from fairpack.gc import GcPass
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
from fairpack.wire import decode, decode_as, encode, encode_each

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
        self._attach(_core.Engine())
        self._set_callbacks(on_collect, gc_policy)
        if config is not None:
            self.configure(config)

    def _attach(self, engine: _core.Engine) -> Self:
        self._engine = engine
        self._lock = threading.RLock()
        self._store: store.Store | None = None
        self._round_count = 0
        self._round_seconds = 0.0
        self._pending_gc: list[Collection] = []  # deletions that `on_collect` has yet to be told of
        self.on_collect: Callable[[Collection], object] | None = None
        self.gc_policy: Policy | None = None
        return self

    def _set_callbacks(
        self, listener: Callable[[Collection], object] | None, policy: Policy | None
    ) -> None:
        for field, hook in (("on_collect", listener), ("gc_policy", policy)):
            if hook is not None and not callable(hook):
                raise InputError(f"must be a function, not {type(hook).__name__}", field)
        self.on_collect = listener
        self.gc_policy = policy

    def _change(self, call: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        with self._lock:
            result = call(*arguments)
            if not self._engine.needs_maintenance():
                return result
        self._run_maintenance()
        return result

    def _run_maintenance(self) -> None:
        """Runs garbage collection and log compaction if they are due.

        It follows a change that is already committed, so it logs its failures and raises none.
        """
        with self._lock:
            if _core.in_transaction(self._engine):
                return
            if _core.take_due_gc(self._engine):
                try:
                    self._delete(self._gc_pass())
                except Exception:
                    _log.exception("garbage collection failed, and waits for the next interval")
            if self._store and _core.wants_snapshot(self._engine):
                self._store.compact()
            deleted = self._pending_gc.copy()
            self._pending_gc.clear()
        # Without the lock, so that the listener may wait for other threads that use the cluster.
        for collection in deleted:
            try:
                if self.on_collect is not None:
                    self.on_collect(collection)
            except Exception:
                _log.exception("on_collect failed")

    def _query(self, call: Callable[[*Arguments], T], *arguments: *Arguments) -> T:
        with self._lock:
            return call(*arguments)

    # Settings

    @property
    def config(self) -> Config:
        """The settings in force, with every user that has been set."""
        return decode_as(Config, self._query(self._engine.config))

    def configure(self, config: Config) -> None:
        """Replace the settings. `config.users` are set as by `set_user`; other users stay."""
        if not isinstance(config, Config):
            raise InputError(f"must be a fairpack.Config, not {type(config).__name__}", "config")
        self._change(self._engine.configure, encode(config))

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
        self._change(self._engine.set_user, encode(settings))

    # Nodes

    def add_nodes(self, nodes: Node | Iterable[Node]) -> None:
        """Add nodes. Adding one again, just as it is, does nothing."""
        self._change(self._engine.add_nodes, encode_each(nodes, Node, "nodes"))

    def update_nodes(self, nodes: Node | Iterable[Node]) -> None:
        """Replace the descriptions of nodes. Their status and mode stay as they are."""
        self._change(self._engine.update_nodes, encode_each(nodes, Node, "nodes"))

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
        self._change(self._engine.submit, encode_each(jobs, Job, "jobs"), now)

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
            self._round_count += 1
            self._round_seconds += time.perf_counter() - began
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
        return Rows(self._change(self._engine.place, resources, encode(rules), now))

    def adopt(self, work: Adoption | Iterable[Adoption], now: float | None = None) -> Allocations:
        """Take over work that already runs, even where there is no room for it."""
        encoded = encode_each(work, Adoption, "work")
        return Allocations(self._change(self._engine.adopt, encoded, now))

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

    # Queries

    @property
    def now(self) -> float | None:
        """The latest time that the cluster has seen."""
        return self._query(self._engine.now)

    def allocations(
        self,
        node: str | None = None,
        job: str | None = None,
        status: Status | Iterable[Status] | None = None,
    ) -> Allocations:
        """By default, all that hold room: pending, running or stopping."""
        return Allocations(self._query(self._engine.allocations, node, job, status))

    def nodes(self) -> list[Node]:
        """In order of addition, each with its present status and mode."""
        return decode_as(list[Node], self._query(self._engine.nodes))

    def node(self, node: str) -> Node:
        return decode_as(Node, self._query(self._engine.node, node))

    def jobs(self, *, stopped: bool = False) -> list[Job]:
        """The jobs that have not been stopped, or those that have, in order of submission."""
        return decode_as(list[Job], self._query(self._engine.jobs, bool(stopped)))

    def job(self, job: str) -> Job:
        """As last submitted, with amounts and durations as numbers."""
        return decode_as(Job, self._query(self._engine.job, job))

    def free(self, node: str) -> Amounts:
        """Usable less charged, which may be negative."""
        free: Amounts = decode(self._query(self._engine.free, node))
        return free

    def explain(self, job: str, node: str | None = None) -> Explanation:
        """Why a job waits, or why it runs where it does: over all nodes, or on one."""
        encoded = self._query(_core.explain, self._engine, job, node)
        return msgspec.msgpack.decode(encoded, type=Explanation)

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
            encoded = self._query(_core.headroom, self._engine, encode(job))
        except InputError as error:
            if error.steps[:2] == ("groups", 0):
                raise InputError(error.cause, ("group", *error.steps[2:])) from None
            raise
        return msgspec.msgpack.decode(encoded, type=Headroom)

    def queue(self) -> list[QueueEntry]:
        """An entry for each group that has copies waiting, in the order that a round tries them."""
        return msgspec.msgpack.decode(self._query(_core.queue, self._engine), type=list[QueueEntry])

    def utilisation(
        self, node: str | None = None, pool: str | None = None
    ) -> dict[str, Utilisation]:
        """By resource: over one node, or over all that are not down (in one pool, if given)."""
        encoded = self._query(self._engine.utilisation, node, pool)
        return dict(msgspec.msgpack.decode(encoded, type=list[tuple[str, Utilisation]]))

    def overloaded(self) -> list[str]:
        """The nodes whose measured use is past their capacity. They take nothing more."""
        nodes: list[str] = decode(self._query(self._engine.overloaded))
        return nodes

    def dru(self) -> dict[str, NDArray[Any]]:
        """Running and pending allocations as arrays: "id", "user", "dru" and "protected"."""
        return self._query(self._engine.dru)

    def shares(self) -> dict[str, PoolShares]:
        """By pool: its prices, and how each user stands."""
        pools = msgspec.msgpack.decode(self._query(self._engine.shares), type=list[PoolShares])
        return {pool.pool: pool for pool in pools}

    def metrics(self) -> dict[str, Any]:
        """Counters and gauges as nested dicts. `fp.metrics.SERIES` describes each."""
        with self._lock:  # so that all figures are of one moment
            values: dict[str, Any] = decode(_core.metrics(self._engine))
            values["rounds_total"] = self._round_count
            values["round_seconds_total"] = self._round_seconds
            pools = {pool: self.utilisation(pool=pool) for pool in values["nodes"]}
            shares = self.shares().values()
        for amount in ("usable", "requested", "charged", "used"):
            values[f"resource_{amount}"] = {
                pool: {resource: getattr(line, amount) for resource, line in lines.items()}
                for pool, lines in pools.items()
            }
        values["resource_price"] = {pool.pool: pool.prices for pool in shares}
        for field in ("dru", "running"):
            values[f"user_{field}"] = {
                pool.pool: {user.user: getattr(user, field) for user in pool.users}
                for pool in shares
            }
        counters = {name: value for name, value in values.items() if name.endswith("_total")}
        return counters | values

    # Garbage collection

    def gc(
        self, now: float | None = None, force: bool = False, dry_run: bool = False
    ) -> Collection:
        """Delete the finished records that are old enough or, with `force`, whatever their age."""
        with self._lock:
            with self._transaction(None if dry_run else lambda: None):
                _core.pass_time(self._engine, now)
                gc_pass = self._gc_pass(force=bool(force))
                gone = gc_pass.report()
                if not dry_run:
                    self._delete(gc_pass, gone)
            if dry_run:
                return gone
            _core.take_due_gc(self._engine)  # This pass counts as the periodic one.
        self._run_maintenance()
        return gone

    def finished(self) -> Finished:
        """The records that collection looks at."""
        with self._lock:
            return self._gc_pass().records()

    def why_kept(self, kind: Kind, id: str | int) -> Kept:
        """Why a record has not been collected, and until when."""
        with self._lock:
            return self._gc_pass().why_kept(kind, id)

    def pin(self, kind: Kind, ids: Names | Ids) -> None:
        """Keep records, even from a forced collection. A job's pin covers all of its records."""
        self._change(_core.set_pins, self._engine, kind, ids, True)

    def unpin(self, kind: Kind, ids: Names | Ids) -> None:
        self._change(_core.set_pins, self._engine, kind, ids, False)

    def pins(self) -> list[tuple[Kind, str | int]]:
        return self._query(_core.pins, self._engine)

    def _gc_pass(self, *, force: bool = False) -> GcPass:
        return GcPass(self._engine, self.gc_policy, self.trial, force=force)

    def _delete(self, gc_pass: GcPass, gone: Collection | None = None) -> None:
        if gone is None and self.on_collect is not None:
            gone = gc_pass.report()
        gc_pass.delete()
        if gone:
            self._pending_gc.append(gone)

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
        cluster = object.__new__(cls)._attach(file.engine)
        cluster._store = file
        try:
            cluster._set_callbacks(on_collect, gc_policy)
            if config is not None:
                cluster.configure(config)
        except BaseException:
            cluster.close()
            raise
        return cluster

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """A copy in memory of a state file, which may be open elsewhere and is not changed."""
        return object.__new__(cls)._attach(store.load(store.locate(path)))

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
        return self._transaction(self._run_maintenance)

    def trial(self) -> AbstractContextManager[Self]:
        """Undo the block's calls at its end. The cost follows what they changed."""
        return self._transaction(None)

    def _transaction(self, after: Callable[[], None] | None) -> AbstractContextManager[Self]:
        return _core.Transaction(self, self._engine, self._lock, self._pending_gc, after)

    def fork(self) -> Self:
        """An independent copy, in memory."""
        return object.__new__(type(self))._attach(self._query(self._engine.fork))

    def snapshot(self) -> bytes:
        return self._query(self._engine.snapshot)

    @classmethod
    def restore(cls, snapshot: bytes) -> Self:
        """A cluster that makes the same plans as the one that gave `snapshot`."""
        if not isinstance(snapshot, bytes | bytearray | memoryview):
            raise InputError(f"must be bytes, not {type(snapshot).__name__}", "snapshot")
        return object.__new__(cls)._attach(_core.Engine.restore(bytes(snapshot), []))

    def __reduce__(self) -> tuple[Callable[[bytes], Self], tuple[bytes]]:
        return type(self).restore, (self.snapshot(),)
