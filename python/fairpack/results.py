"""What a cluster answers. Every result owns its data, so later calls do not change it."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain
from typing import Any, Literal, overload

import msgspec
import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from fairpack import _core
from fairpack.wire import decode

Status = Literal["pending", "running", "stopping", "complete", "failed", "lost"]
Amounts = dict[str, int | float]

_ROWS_AT_A_TIME = 512


class Answer(Struct, frozen=True):
    """What the answers to questions have in common."""

    def to_dict(self) -> dict[str, Any]:
        """The same as plain data, ready for JSON."""
        plain: dict[str, Any] = msgspec.to_builtins(self)
        return plain


class Eviction(Struct, frozen=True):
    """For whom an allocation was preempted, and on what ground.

    Attributes:
        job: The id of the claimant's job, for which room was made.
        user: The owner of that job.
        ground: "guarantee" if the claimant was within its owner's guarantee, "dru" if the victim's
            DRU was higher, or "priority" if the same user's job had a higher priority.
        victim_dru: The preempted allocation's DRU at the time.
        claimant_dru: The claimant's DRU at the time.
    """

    job: str
    user: str
    ground: Literal["guarantee", "dru", "priority"]
    victim_dru: float
    claimant_dru: float


_decode_eviction = msgspec.msgpack.Decoder(Eviction).decode


class Allocation(Struct, frozen=True, repr_omit_defaults=True):
    """One run of a job's copy, or of a row from `place`, on one node.

    Attributes:
        id: Its id, which is never reused.
        job: Its job's id, or None for a row.
        group: Its group's name, or None for a row.
        index: Which copy of the group it is, counted from 0. It is 0 for a row.
        node: Its node's id.
        user: Its owner.
        status: "pending", "running" or "stopping" while it occupies room, and then "complete",
            "failed" or "lost".
        reason: Why it was placed or, once it has been told to stop, why it was stopped.
        resources: What it asked for, by resource.
        devices: The numbers of its devices on the node.
        ports: Its port numbers, by label.
        payload: Its group's payload.
        after: If it is pending, the ids of the allocations that must exit before it starts.
        healthy: Whether it has been marked healthy.
        started_at: When it started or, while it is pending, when it was placed, in seconds.
        external_id: The id that it was adopted with, or None.
        eviction: For whom it was preempted, or None if it was not.
        moved_from: If a move placed it, the id of the allocation whose place it takes.
    """

    id: int
    job: str | None
    group: str | None
    index: int
    node: str
    user: str
    status: Status
    reason: str
    resources: Amounts
    devices: list[int] = []
    ports: dict[str, int] = {}
    payload: Any = None
    after: list[int] = []
    healthy: bool = False
    started_at: float = 0.0
    external_id: str | None = None
    eviction: Eviction | None = None
    moved_from: int | None = None


class Allocations(Sequence[Allocation]):
    """Allocations in order of id. They become objects only when iterated or indexed."""

    __slots__ = ("_listing",)

    def __init__(self, listing: _core.Listing) -> None:
        self._listing = listing

    @property
    def ids(self) -> NDArray[np.int64]:
        """The allocations' ids, as an array."""
        return self._listing.ids()

    def columns(self) -> dict[str, NDArray[Any]]:
        """The allocations as arrays, with a column such as `resources.cpu` for each resource."""
        return self._listing.columns(decode)

    def __len__(self) -> int:
        return len(self._listing)

    def __iter__(self) -> Iterator[Allocation]:
        if len(self._listing) <= _ROWS_AT_A_TIME:
            return iter(self._rows(0))
        return chain.from_iterable(map(self._rows, range(0, len(self), _ROWS_AT_A_TIME)))

    @overload
    def __getitem__(self, at: int) -> Allocation: ...
    @overload
    def __getitem__(self, at: slice) -> list[Allocation]: ...
    def __getitem__(self, at: int | slice) -> Allocation | list[Allocation]:
        if isinstance(at, slice):
            return [self[row] for row in range(len(self))[at]]
        return self._rows(range(len(self))[at], 1)[0]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Allocations | list | tuple):
            return NotImplemented
        return len(self) == len(other) and list(self) == list(other)

    def __repr__(self) -> str:
        more = f", ... {len(self) - 3} more" if len(self) > 3 else ""
        return f"Allocations([{', '.join(map(repr, self[:3]))}{more}])"

    def __getstate__(self) -> bytes:
        return self._listing.pack()

    def __setstate__(self, packed: bytes) -> None:
        self._listing = _core.Listing(packed)

    def _rows(self, start: int, count: int = _ROWS_AT_A_TIME) -> list[Allocation]:
        return self._listing.rows(start, count, Allocation, decode, _decode_eviction)


class Plan(Struct, frozen=True):
    """The result of a round: what to start and what to stop.

    Attributes:
        placed: The new allocations. Start those that are "running". `Cluster.finish` returns a
            "pending" one when it may start.
        stopped: The allocations to stop. Report their exits with `Cluster.finish`.
        waiting: The number of copies that should be running and are not.
        due: The time at which a round is next needed even if nothing else changes, or None.
    """

    placed: Allocations
    stopped: Allocations
    waiting: int
    due: float | None

    def __repr__(self) -> str:
        counts = f"{len(self.placed)} placed, {len(self.stopped)} stopped, {self.waiting} waiting"
        return f"<Plan: {counts}>"


class Rows:
    """What became of each row given to `place`."""

    def __init__(self, rows: _core.Rows) -> None:
        self._rows = rows

    @cached_property
    def ids(self) -> NDArray[np.int64]:
        """Each row's allocation id, or -1 if it did not fit."""
        return self._rows.ids()

    @cached_property
    def nodes(self) -> NDArray[np.object_]:
        """Each row's node id, or None if it did not fit."""
        return self._rows.nodes()

    @cached_property
    def devices(self) -> NDArray[np.object_]:
        """For each row, a tuple of the numbers of its devices on the node."""
        return self._rows.devices()

    @cached_property
    def why(self) -> NDArray[np.object_]:
        """For each row, why it was not placed, in words, or None if it was placed."""
        return self._rows.why()

    def __len__(self) -> int:
        return len(self.ids)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Rows):
            return NotImplemented
        pairs = (self.ids, other.ids), (self.nodes, other.nodes), (self.devices, other.devices)
        return all(np.array_equal(ours, theirs) for ours, theirs in pairs)

    def __repr__(self) -> str:
        return f"<Rows: {np.count_nonzero(self.ids >= 0)} of {len(self)} placed>"

    def __getstate__(self) -> dict[str, NDArray[Any]]:
        return {"ids": self.ids, "nodes": self.nodes, "devices": self.devices, "why": self.why}

    def __setstate__(self, columns: dict[str, NDArray[Any]]) -> None:
        # An older release's pickle has no reasons.
        unknown = np.where(columns["ids"] < 0, "it did not fit", np.array(None))
        self.__dict__.update({"why": unknown} | columns)


class Utilisation(Struct, frozen=True):
    """The totals of one resource over some nodes.

    Attributes:
        usable: What the nodes have, minus what is reserved.
        requested: What the work on them asked for.
        charged: What the admission policy counts of that.
        used: The latest measured use. It is 0 if none has been reported.
        limit: What would be used if all work rose to its request or its `memory_max`.
    """

    usable: int | float
    requested: int | float
    charged: int | float
    used: int | float
    limit: int | float


class UserShare(Struct, frozen=True):
    """One user's fair share figures in a pool. Amounts are by resource.

    Attributes:
        user: The user's name.
        weight: The user's relative share of a busy pool.
        dru: The DRU of the user's last running allocation.
        running: What the user's running work asked for.
        guarantee: The amounts up to which the user's work goes first.
        protected: The amounts up to which running work is safe from preemption by other users.
        at_risk: The part of `running` that is not protected.
        quota: The hard cap on what the user runs. It is empty if there is none.
        parent: The account that the user is in, or None.
        is_account: Whether the user has children. Its amounts are then sums over all below it.
        effective_weight: What DRU is divided by: `weight` as accounts and past use leave it.
        past_use: The moving average of `running`. It is empty without a `usage_half_life`.
        copies: How many copies and rows the user runs.
        max_running: The hard cap on `copies`, or None.
    """

    user: str
    weight: float
    dru: float
    running: Amounts
    guarantee: Amounts
    protected: Amounts
    at_risk: Amounts
    quota: Amounts
    parent: str | None = None
    is_account: bool = False
    effective_weight: float = 1.0
    past_use: dict[str, float] = {}
    copies: int = 0
    max_running: int | None = None


class PoolShares(Struct, frozen=True):
    """The fair share figures of one pool.

    Attributes:
        pool: The pool's name.
        capacity: What is usable in the pool, by resource.
        prices: For each resource, the factor of at most 1 by which it counts in DRU.
        users: Each user's figures, in order of name.
        warnings: Problems with the users' settings, such as guarantees that exceed the capacity.
    """

    pool: str
    capacity: Amounts
    prices: dict[str, float]
    users: list[UserShare]
    warnings: list[str]


class BudgetStatus(Answer, frozen=True):
    """How a disruption budget stands.

    Attributes:
        name: The budget's name.
        expected: How many of the copies that it selects should run.
        available: How many do, and do not await health.
        required: How many must stay available.
        allowed: How many more may be disrupted now.
        blocking: The ids of the allocations on draining nodes that it keeps from being stopped.
    """

    name: str
    expected: int
    available: int
    required: int
    allowed: int
    blocking: list[int]
