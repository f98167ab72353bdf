"""`Cluster`: the public interface to the engine, with one lock around each call."""

import logging
import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from numbers import Integral
from typing import Any, Literal, Self, TypeVar, TypeVarTuple

import msgspec
from numpy.typing import ArrayLike, NDArray

from fairpack import _core, store
from fairpack.config import Config, User
from fairpack.deployments import Deployment
from fairpack.errors import InputError, StoreError
from fairpack.events import Events, read_events
from fairpack.explanations import Explanation, Headroom, QueueEntry
from fairpack.gc import GcPass, report_of
from fairpack.models import (
    Adoption,
    Constraint,
    DisruptionBudget,
    Duration,
    Group,
    Job,
    Node,
    NodeMode,
    NodeStatus,
    Resources,
    Toleration,
)
from fairpack.rebalancing import Goal, Move, MoveStatus, RebalancePlan
from fairpack.records import Collection, Finished, Kept, Kind, Policy
from fairpack.results import (
    Allocations,
    Amounts,
    BudgetStatus,
    Plan,
    PoolShares,
    Rows,
    Status,
    Utilisation,
)
from fairpack.wire import decode, decode_as, encode, encode_each, prepare_decoding

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")
Ids = ArrayLike | Iterable[int]
Names = str | Iterable[str]


_NO_ALLOCATIONS = Allocations(_core.Listing())
_log = logging.getLogger("fairpack.cluster")
# The last hook to be registered runs first: calls must end before a store closes for a fork.
_core.register_fork_hooks()
prepare_decoding(Config, Job, Node, BudgetStatus, PoolShares, Utilisation, MoveStatus)
prepare_decoding(Deployment, Explanation, Headroom, QueueEntry, RebalancePlan)


def _whole_number(value: object, field: str) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < 0:
        raise InputError(f"must be a whole number, 0 or more, not {value!r:.80}", field)
    return min(int(value), sys.maxsize)


class Cluster:
    """Nodes, jobs and their allocations. It decides, and the caller runs the processes.

    A call that raises has changed nothing. Bad input raises `InputError`, and an unknown id
    `NotFoundError`. Threads may share a cluster: their calls run one at a time.

    Once you have advanced the cluster's time with your own `now`, every call that takes `now` needs
    it. An earlier `now` counts as the latest one seen. A duration is seconds, a `timedelta`, or
    text such as "1h30m".

    `on_collect` and `gc_policy` can also be set later, as attributes. They are not stored, forked
    or pickled.

    Args:
        config: The settings. None means `Config()`.
        on_collect: Called with a `Collection` after each pass of garbage collection, or step of
            an automatic one, that deleted something, once the deletion is final.
        gc_policy: Given the `Finished` records, returns the time from which each may be deleted.
            None means the times that `Config.retention` gives.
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
        self._lock = _core.Lock(engine)
        self._store: store.Replica | None = None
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
        """Takes a step of garbage collection and of log compaction, if they are due.

        It follows a change that is already committed, so it logs its failures and raises none.
        """
        with self._lock:
            if _core.in_transaction(self._engine):
                return
            try:
                self._collect()
            except Exception:
                _log.exception("garbage collection failed, and waits for the next interval")
            if self._store and _core.log_bytes_left(self._engine) < 0:
                self._store.take_compaction_step()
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
        """The current settings, including every user and disruption budget that has been set."""
        return decode_as(Config, self._query(self._engine.config))

    def configure(self, config: Config) -> None:
        """Replace the settings.

        Args:
            config: The new settings. Its `users` and `disruption_budgets` are set one by one, and
                others stay as they were.
        """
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
        parent: str | None = None,
        max_running: int | None = None,
    ) -> None:
        """Change a user's settings in a pool.

        A setting that is None stays as it was, and `{}` clears an amount.

        Args:
            user: The user's name, or "*" to set the defaults for all users.
            weight: The user's relative share of a busy pool. It is 1 if never set.
            guarantee: The amounts up to which the user's work goes first and is protected.
            quota: A hard cap on what the user runs, in the resources that it names.
            safe_threshold: The multiple of the guarantee that is protected. It is 1 if never set.
            share: Amounts that replace the pool's capacity as the divisor in the user's DRU.
            pool: The pool's name, or "*" to set the defaults for all pools.
            parent: The account that the user is in, or "" for none. An account is a user with
                children, and its settings apply to all below it together.
            max_running: The most copies and rows that the user may run at once, or -1 for no limit.

        Raises:
            InputError: A setting is invalid, or `parent` would make a cycle or too deep a tree.
        """
        settings = User(
            user, pool, weight, guarantee, quota, safe_threshold, share, parent, max_running
        )
        self._change(self._engine.set_user, encode(settings))

    def set_disruption_budgets(
        self, budgets: DisruptionBudget | Iterable[DisruptionBudget]
    ) -> None:
        """Add disruption budgets, or replace those whose names are known.

        Args:
            budgets: One budget or many.
        """
        encoded = encode_each(budgets, DisruptionBudget, "budgets")
        self._change(_core.set_disruption_budgets, self._engine, encoded)

    def remove_disruption_budgets(self, names: Names) -> None:
        """Remove disruption budgets.

        Args:
            names: One name or many.
        """
        self._change(_core.remove_disruption_budgets, self._engine, names)

    def disruption_budgets(self) -> list[BudgetStatus]:
        """How each disruption budget stands, in order of name."""
        encoded = self._query(_core.disruption_budgets, self._engine)
        return msgspec.msgpack.decode(encoded, type=list[BudgetStatus])

    # Nodes

    def add_nodes(self, nodes: Node | Iterable[Node]) -> None:
        """Add nodes. Adding an unchanged node again does nothing.

        Args:
            nodes: One node or many.

        Raises:
            InputError: A node is invalid, or its id is in use with another description.
        """
        self._change(self._engine.add_nodes, encode_each(nodes, Node, "nodes"))

    def update_nodes(self, nodes: Node | Iterable[Node]) -> None:
        """Replace the descriptions of nodes. Their status and mode stay as they are.

        The next plan evicts the work that does not tolerate a new "NoExecute" taint.

        Args:
            nodes: One node or many, each with the id of a node in the cluster.
        """
        self._change(self._engine.update_nodes, encode_each(nodes, Node, "nodes"))

    def remove_nodes(self, nodes: Names, now: float | None = None) -> Allocations:
        """Remove nodes from the cluster.

        Args:
            nodes: One node id or many.
            now: The current time in seconds. The default is the wall clock.

        Returns:
            The allocations that were lost with the nodes.
        """
        return Allocations(self._change(self._engine.remove_nodes, nodes, now))

    def set_node_status(
        self, node: Names, status: NodeStatus, now: float | None = None
    ) -> Allocations:
        """Record whether nodes are up.

        Args:
            node: One node id or many.
            status: "ready", "down" or "disconnected". A node that is down loses its work. One that
                is disconnected keeps its work, and takes no more.
            now: The current time in seconds. The default is the wall clock.

        Returns:
            The allocations that were lost.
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
        """Make nodes eligible for new work, make them ineligible, or drain them.

        Args:
            node: One node id or many.
            mode: "eligible", "ineligible" or "draining". A drain moves services, lets batch work
                finish, and stops system jobs last.
            now: The current time in seconds. The default is the wall clock.
            deadline: How long a drain lets work run before it stops it. None means for ever.
        """
        seconds = None if deadline is None else _core.seconds(deadline, "deadline")
        self._change(self._engine.set_node_mode, node, mode, seconds, now)

    # Work

    def submit(self, jobs: Job | Iterable[Job], now: float | None = None) -> None:
        """Add jobs, or update those whose ids are known. The next round acts on them.

        Args:
            jobs: One job or many. Submitting an unchanged job again does nothing.
            now: The current time in seconds. The default is the wall clock.
        """
        self._change(self._engine.submit, encode_each(jobs, Job, "jobs"), now)

    def stop(self, job: Names, now: float | None = None) -> None:
        """Stop jobs. The next plan lists their allocations as stopped.

        Args:
            job: One job id or many.
            now: The current time in seconds. The default is the wall clock.
        """
        self._change(self._engine.stop, job, now)

    def promote(self, job: str, now: float | None = None) -> None:
        """Let an update that has canaries go on to replace the old copies.

        Args:
            job: The job's id.
            now: The current time in seconds. The default is the wall clock.

        Raises:
            InputError: No update waits for promotion, and the last one was not promoted.
        """
        self._change(_core.promote, self._engine, job, now)

    def revert(self, job: str, now: float | None = None) -> None:
        """Give up an update that is under way or has failed, and submit the stable version again.

        Args:
            job: The job's id.
            now: The current time in seconds. The default is the wall clock.

        Raises:
            InputError: No update is under way, and the last one was not reverted.
        """
        self._change(_core.revert, self._engine, job, now)

    def schedule(
        self,
        now: float | None = None,
        dry_run: bool = False,
        *,
        progress: Callable[[int], object] | None = None,
    ) -> Plan:
        """Run one scheduling round.

        Args:
            now: The current time in seconds. The default is the wall clock.
            dry_run: Whether to return the plan without applying it.
            progress: Called now and then with the number of copies placed so far.

        Returns:
            The allocations to start and to stop.
        """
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
        tolerations: Sequence[Toleration] = (),
        labels: Mapping[str, str] | None = None,
        key: str | None = None,
    ) -> Rows:
        """Place rows (allocations without a job) at once and in order, without the queue.

        A row that does not fit is not placed. The others keep their rules, under which
        `sim.what_if` places them again and `rebalance` moves them.

        Args:
            resources: For each resource, an array with one amount per row, or one amount for all.
            constraints: Rules that each row's node must satisfy.
            user: The owner of the rows, whose quota applies.
            now: The current time in seconds. The default is the wall clock.
            pool: The pool to place them in. "all" means every node.
            datacenters: The datacenters that they may use. `*` matches any characters.
            prefer: The ids of nodes to prefer.
            tolerations: The taints that they tolerate.
            labels: Their labels, by which other work's rules and disruption budgets select them.
            key: An idempotency key. For as long as `Retention.key` says, a call that repeats it
                places nothing, and gets the rows that the first call got.

        Returns:
            Each row's allocation id, node and devices, or why it was not placed.

        Raises:
            InputError: An argument is invalid, or `key` was used with other arguments.
        """
        rules: dict[str, object] = {
            "constraints": constraints,
            "user": user,
            "pool": pool,
            "datacenters": datacenters,
            "prefer": prefer,
            "tolerations": tolerations,
        }
        if labels is not None:
            rules["labels"] = labels
        return Rows(self._change(self._engine.place, resources, encode(rules), key, now))

    def adopt(self, work: Adoption | Iterable[Adoption], now: float | None = None) -> Allocations:
        """Register work that is already running, even where there is no room for it.

        Args:
            work: One `Adoption` or many.
            now: The current time in seconds. The default is the wall clock.

        Returns:
            The allocations of the adopted work.
        """
        encoded = encode_each(work, Adoption, "work")
        return Allocations(self._change(self._engine.adopt, encoded, now))

    def finish(
        self,
        ids: Ids,
        status: Literal["complete", "failed"] = "complete",
        now: float | None = None,
    ) -> Allocations:
        """Record that allocations have exited, which frees their room.

        Args:
            ids: One allocation id or many. Those that have already ended are skipped.
            status: "complete" or "failed". A failed copy is placed again as its `Reschedule` says.
            now: The current time in seconds. The default is the wall clock.

        Returns:
            The allocations that were pending and may now start.
        """
        ready = self._change(self._engine.finish, ids, status, now)
        return _NO_ALLOCATIONS if ready is None else Allocations(ready)

    def mark_healthy(self, ids: Ids, now: float | None = None) -> None:
        """Record that allocations are healthy, which lets an update or a drain continue.

        Args:
            ids: One allocation id or many.
            now: The current time in seconds. The default is the wall clock.
        """
        self._change(self._engine.mark_healthy, ids, now)

    def mark_unhealthy(self, ids: Ids, now: float | None = None) -> None:
        """Record that allocations fail their health check. The next plan stops and replaces them.

        Args:
            ids: One allocation id or many. Those that are stopping or have ended are skipped.
            now: The current time in seconds. The default is the wall clock.
        """
        self._change(self._engine.mark_unhealthy, ids, now)

    def evict(self, ids: Ids, now: float | None = None) -> None:
        """Take allocations off their nodes. The next plan stops them and replaces jobs' copies.

        Args:
            ids: One allocation id or many. Those that are stopping or have ended are skipped.
            now: The current time in seconds. The default is the wall clock.
        """
        self._change(self._engine.evict, ids, now)

    def report_usage(
        self, ids: Ids, used: Mapping[str, ArrayLike], now: float | None = None
    ) -> None:
        """Record measured use, from which admission policies work out charges.

        Args:
            ids: One allocation id or many.
            used: For each resource, one amount per id, in the same units as requests.
            now: The current time in seconds. The default is the wall clock.
        """
        self._change(self._engine.report_usage, ids, used, now)

    # Moves

    def rebalance(
        self,
        goal: Goal,
        max_moves: int = 100,
        *,
        nodes: Names | None = None,
        job: str | None = None,
        min_age: Duration | None = None,
    ) -> RebalancePlan:
        """Find moves of running work that would serve a goal. It changes nothing.

        Args:
            goal: "consolidate" empties nodes, "balance" restores spreads and evens load, "fit"
                makes room for a waiting job, and "relieve" takes work off overloaded nodes.
            max_moves: The most moves that the plan may have.
            nodes: The ids of the nodes to empty, relieve or take work from. None means all.
            job: For "fit", the id of the waiting job.
            min_age: Work that has run for less than this stays put. None means
                `Preemption.min_runtime`, or 0 without preemption.

        Returns:
            The moves, for `move`, and what they gain.
        """
        budget = _whole_number(max_moves, "max_moves")
        age = None if min_age is None else _core.seconds(min_age, "min_age")
        encoded = self._query(_core.rebalance, self._engine, goal, budget, nodes, job, age)
        return msgspec.msgpack.decode(encoded, type=RebalancePlan)

    def move(
        self,
        moves: Move | Iterable[Move],
        now: float | None = None,
        *,
        progress_deadline: Duration | None = "1h",
    ) -> list[MoveStatus]:
        """Have later rounds carry out moves. Each target's room is kept until then.

        Args:
            moves: One move or many, in a safe order, as `rebalance` gives them.
            now: The current time in seconds. The default is the wall clock.
            progress_deadline: If none of them starts or finishes for this long, the rest are
                dropped. None means never.

        Returns:
            How each stands. One that is already stale has been dropped.
        """
        encoded = encode_each(moves, Move, "moves")
        given = progress_deadline
        seconds = None if given is None else _core.seconds(given, "progress_deadline")
        statuses = self._change(_core.add_moves, self._engine, encoded, seconds, now)
        return msgspec.msgpack.decode(statuses, type=list[MoveStatus])

    def cancel_moves(self, now: float | None = None) -> None:
        """Drop every move whose old allocation has yet to be stopped.

        Args:
            now: The current time in seconds. The default is the wall clock.
        """
        self._change(_core.cancel_moves, self._engine, now)

    def moves(self) -> list[MoveStatus]:
        """How the moves stand: those of the last `move`, and of calls that were then under way."""
        return msgspec.msgpack.decode(self._query(_core.moves, self._engine), type=list[MoveStatus])

    # Queries

    @property
    def now(self) -> float | None:
        """The latest time that the cluster has seen, in seconds, or None if it has seen none."""
        return self._query(self._engine.now)

    def allocations(
        self,
        node: str | None = None,
        job: str | None = None,
        status: Status | Iterable[Status] | None = None,
    ) -> Allocations:
        """List allocations, in order of id.

        Args:
            node: Only those on the node with this id.
            job: Only those of the job with this id.
            status: Only those with this status, or with one of these. None means pending, running
                or stopping.
        """
        return Allocations(self._query(self._engine.allocations, node, job, status))

    def nodes(self) -> list[Node]:
        """All nodes in the order that they were added, each with its current status and mode."""
        return decode_as(list[Node], self._query(self._engine.nodes))

    def node(self, node: str) -> Node:
        """One node, with its current status and mode.

        Args:
            node: The node's id.
        """
        return decode_as(Node, self._query(self._engine.node, node))

    def jobs(self, *, stopped: bool = False) -> list[Job]:
        """List jobs, in order of submission.

        Args:
            stopped: Whether to list the jobs that have been stopped, instead of the others.
        """
        return decode_as(list[Job], self._query(self._engine.jobs, bool(stopped)))

    def job(self, job: str) -> Job:
        """One job as it was last submitted, with amounts and durations as numbers.

        Args:
            job: The job's id.
        """
        return decode_as(Job, self._query(self._engine.job, job))

    def free(self, node: str) -> Amounts:
        """For each resource of a node, what is usable minus what is charged. It may be negative.

        Args:
            node: The node's id.
        """
        free: Amounts = decode(self._query(self._engine.free, node))
        return free

    def explain(self, job: str, node: str | None = None) -> Explanation:
        """Explain why a job waits, or why it runs where it does.

        Args:
            job: The job's id.
            node: The id of the one node to give reasons and scores for. None means all nodes. The
                verdict is for the whole cluster either way.
        """
        encoded = self._query(_core.explain, self._engine, job, node)
        return msgspec.msgpack.decode(encoded, type=Explanation)

    def deployment(self, job: str) -> Deployment:
        """How a job's latest update stands: its versions, its counts and what it waits for.

        Args:
            job: The job's id.
        """
        encoded = self._query(_core.deployment, self._engine, job)
        return msgspec.msgpack.decode(encoded, type=Deployment)

    def events(self, since: int = 0, job: str | None = None) -> Events:
        """What has happened and why, oldest first, as far back as `Retention` keeps it.

        Args:
            since: Only the events after the one with this number. 0 means all that are kept.
            job: Only those of the job with this id, which may have been garbage collected.

        Raises:
            EventsExpiredError: Some events after `since` are no longer kept.
        """
        after = _whole_number(since, "since")
        return read_events(self._query(_core.events, self._engine, after, job), after)

    def headroom(
        self,
        group: Group,
        *,
        user: str = "default",
        pool: str = "default",
        datacenters: Sequence[str] = ("*",),
    ) -> Headroom:
        """How many copies of a group a new job could place, and what would run out first.

        Waiting work is ignored. Held room, and room that preemption could free, are not counted.

        Args:
            group: The ask and the rules of each copy. Its `count` is ignored.
            user: The new job's owner, whose quota applies.
            pool: The new job's pool.
            datacenters: The datacenters that the new job may use. `*` matches any characters.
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
        """An entry for each group that has waiting copies, in queue order."""
        return msgspec.msgpack.decode(self._query(_core.queue, self._engine), type=list[QueueEntry])

    def utilisation(
        self, node: str | None = None, pool: str | None = None
    ) -> dict[str, Utilisation]:
        """Totals by resource, over the nodes that are not down or over one node.

        Args:
            node: Only the node with this id.
            pool: Only the nodes of this pool.
        """
        encoded = self._query(self._engine.utilisation, node, pool)
        return dict(msgspec.msgpack.decode(encoded, type=list[tuple[str, Utilisation]]))

    def overloaded(self) -> list[str]:
        """The ids of the nodes whose measured use exceeds their capacity. They take no new work."""
        nodes: list[str] = decode(self._query(self._engine.overloaded))
        return nodes

    def dru(self) -> dict[str, NDArray[Any]]:
        """The dominant resource usage (DRU) of each running or pending allocation.

        Returns:
            The arrays "id", "user", "dru" and "protected", with an item for each allocation.
        """
        return self._query(self._engine.dru)

    def shares(self) -> dict[str, PoolShares]:
        """For each pool, its prices and each user's fair share figures."""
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
                pool.pool: {u.user: getattr(u, field) for u in pool.users if not u.is_account}
                for pool in shares
            }
        counters = {name: value for name, value in values.items() if name.endswith("_total")}
        return counters | values

    # Garbage collection

    def gc(
        self, now: float | None = None, force: bool = False, dry_run: bool = False
    ) -> Collection:
        """Run a garbage collection pass, which deletes the finished records that are old enough.

        Args:
            now: The current time in seconds. The default is the wall clock.
            force: Whether to delete records of any age, ignoring `gc_policy`. Pinned ones stay.
            dry_run: Whether only to report what would be deleted.

        Returns:
            What was deleted, or would be.
        """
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
        """The finished records that garbage collection considers, as columns."""
        with self._lock:
            return self._gc_pass().records()

    def why_kept(self, kind: Kind, id: str | int) -> Kept:
        """Why garbage collection has not deleted a record, and until when it will stay.

        Args:
            kind: "job", "evaluation", "deployment", "allocation" or "node".
            id: The record's id: text for a job or a node, and otherwise a number.
        """
        with self._lock:
            return self._gc_pass().why_kept(kind, id)

    def pin(self, kind: Kind, ids: Names | Ids) -> None:
        """Keep records from garbage collection, even from a forced pass.

        Args:
            kind: "job", "evaluation", "deployment", "allocation" or "node". A pinned job keeps all
                of its records.
            ids: One id or many, of records that need not have finished.
        """
        self._change(_core.set_pins, self._engine, kind, ids, True)

    def unpin(self, kind: Kind, ids: Names | Ids) -> None:
        """Remove pins, so that garbage collection may delete the records.

        Args:
            kind: "job", "evaluation", "deployment", "allocation" or "node".
            ids: One id or many. Those that are not pinned are skipped.
        """
        self._change(_core.set_pins, self._engine, kind, ids, False)

    def pins(self) -> list[tuple[Kind, str | int]]:
        """The kind and id of every pinned record."""
        return self._query(_core.pins, self._engine)

    def _collect(self) -> None:
        if self.gc_policy is None:
            deleted = _core.collect_step(self._engine)
            if deleted and self.on_collect is not None:
                self._pending_gc.append(report_of(deleted, self._engine.now() or 0.0))
        elif _core.take_due_gc(self._engine):  # A caller's policy is shown all records at once.
            self._delete(self._gc_pass())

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
        """Open a stored cluster as its only writer. Each change is stored before its call returns.

        Args:
            path: A state file, or a `postgresql://` URL. The cluster is created if it is missing,
                and upgraded if its format is old.
            config: Settings to apply as by `configure`. None keeps the stored ones.
            sync: Whether each change waits for the disk. If not, the last changes survive a crash
                of the process, but perhaps not of the machine.
            on_collect: Called with what each garbage collection pass deleted, as for `Cluster`.
            gc_policy: Returns the time from which each record may be deleted, as for `Cluster`.

        Raises:
            StoreError: The store cannot be read or written, is damaged, or has a live writer.
        """
        replica = store.Replica(path, sync=bool(sync))
        try:
            replica.open()
            cluster = cls._of_replica(replica, on_collect, gc_policy)
            if config is not None:
                cluster.configure(config)
        except BaseException:
            replica.close()
            raise
        return cluster

    @classmethod
    def follow(
        cls,
        path: str | os.PathLike[str],
        *,
        sync: bool = True,
        on_collect: Callable[[Collection], object] | None = None,
        gc_policy: Policy | None = None,
    ) -> Self:
        """Open a stored cluster as a standby, which answers questions and writes nothing.

        It moves on only in `catch_up`, and refuses changes until `take_over`.

        Args:
            path: A state file, or a `postgresql://` URL. It may be open for writing elsewhere.
            sync: As for `open`, once it has taken over.
            on_collect: As for `open`. It is told only of this cluster's own passes.
            gc_policy: As for `open`.

        Raises:
            StoreError: The store cannot be read, is damaged, or has an old format.
        """
        replica = store.Replica(path, sync=bool(sync))
        try:
            replica.follow()
            return cls._of_replica(replica, on_collect, gc_policy)
        except BaseException:
            replica.close()
            raise

    @classmethod
    def _of_replica(
        cls,
        replica: store.Replica,
        listener: Callable[[Collection], object] | None,
        policy: Policy | None,
    ) -> Self:
        cluster = object.__new__(cls)._attach(replica.engine)
        cluster._store = replica
        cluster._set_callbacks(listener, policy)
        return cluster

    def catch_up(self) -> int:
        """Apply to a standby what has been committed since it last looked.

        Returns:
            The number of commits by which it has moved on. For the writer, that is always 0.

        Raises:
            StoreError: The store cannot be read, is damaged, holds another cluster or has gone back
                in time. Or this cluster has no store, is closed, or is a writer that was replaced.
        """
        with self._lock:
            return self._replica().catch_up()

    def take_over(self, *, force: bool = True) -> None:
        """Make a standby the writer, with every commit that the old writer made.

        The old writer's changes then raise `StoreError` for ever. For the writer, it does nothing.

        Args:
            force: Whether to replace a writer that is alive. If not, several standbys can keep
                trying, and exactly one succeeds when the writer is gone.

        Raises:
            StoreError: As for `catch_up`, or without `force` a writer is alive. A standby stays
                one, and may try again.
        """
        with self._lock:
            self._replica().take_over(force=bool(force))

    def _replica(self) -> store.Replica:
        if self._store is None:
            raise StoreError("this cluster is only in memory; Cluster.follow makes a standby")
        return self._store

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a stored cluster into one in memory, without changing the store.

        Args:
            path: A state file, or a `postgresql://` URL. It may be open for writing elsewhere.

        Raises:
            StoreError: The store cannot be read, or is damaged.
        """
        return object.__new__(cls)._attach(store.load(path))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Store the cluster in a new place, for `open`, `follow` or `load`.

        Args:
            path: The state file to create, or a `postgresql://` URL.

        Raises:
            StoreError: The place already holds a cluster, or cannot be written.
        """
        store.save(path, self._query(self._engine.fork))

    def close(self) -> None:
        """Release the store, if there is one. Queries then work, and changes are refused."""
        with self._lock:
            if self._store:
                self._store.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def transaction(self) -> AbstractContextManager[Self]:
        """Make the calls in a `with` block one atomic commit. An exception undoes them all."""
        return self._transaction(self._run_maintenance)

    def trial(self) -> AbstractContextManager[Self]:
        """Undo the calls in a `with` block when it ends. The cost depends on what they changed."""
        return self._transaction(None)

    def _transaction(self, after: Callable[[], None] | None) -> AbstractContextManager[Self]:
        return _core.Transaction(self, self._lock, self._pending_gc, after)

    def fork(self) -> Self:
        """An independent clone in memory, without the store and the callbacks."""
        return object.__new__(type(self))._attach(self._query(self._engine.fork))

    def snapshot(self) -> bytes:
        """The whole state as bytes, for `restore`."""
        return self._query(self._engine.snapshot)

    @classmethod
    def restore(cls, snapshot: bytes) -> Self:
        """Create a cluster in memory that makes the same plans as the one that gave a snapshot.

        Args:
            snapshot: What `Cluster.snapshot` returned, in this release or an earlier one.

        Raises:
            StoreError: The snapshot is damaged, or has a newer format.
        """
        if not isinstance(snapshot, bytes | bytearray | memoryview):
            raise InputError(f"must be bytes, not {type(snapshot).__name__}", "snapshot")
        return object.__new__(cls)._attach(_core.Engine.restore(bytes(snapshot), []))

    def __reduce__(self) -> tuple[Callable[[bytes], Self], tuple[bytes]]:
        return type(self).restore, (self.snapshot(),)
