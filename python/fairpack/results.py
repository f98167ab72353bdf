"""What a cluster answers. Every result owns its data, so later calls do not change it."""

from collections.abc import Iterator, Sequence
from functools import cached_property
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


class Eviction(Struct, frozen=True):
    """For whom an allocation was preempted, and on what ground."""

    job: str
    user: str
    ground: Literal["guarantee", "dru", "priority"]
    victim_dru: float
    claimant_dru: float


class Allocation(Struct, frozen=True, repr_omit_defaults=True):
    """One copy of a group, or one row from `place` (which has no `job` or `group`), on a node.

    `reason` says why it was placed or, once it has been told to stop, why that was. A pending
    allocation may start when those in `after` have exited. `devices` are indexes on the node.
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


class Allocations(Sequence[Allocation]):
    """Allocations in order of id. They become objects only when iterated or indexed."""

    __slots__ = ("_listing",)

    def __init__(self, listing: _core.Listing) -> None:
        self._listing = listing

    @property
    def ids(self) -> NDArray[np.int64]:
        return self._listing.ids()

    def columns(self) -> dict[str, NDArray[Any]]:
        """The same as arrays, with a column such as `resources.cpu` for each resource."""
        return self._listing.columns(decode)

    def __len__(self) -> int:
        return len(self._listing)

    def __iter__(self) -> Iterator[Allocation]:
        for start in range(0, len(self), _ROWS_AT_A_TIME):
            yield from self._rows(start, _ROWS_AT_A_TIME)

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

    def _rows(self, start: int, count: int) -> list[Allocation]:
        rows = self._listing.rows(start, count, decode)
        return [Allocation(*row) if row[-1] is None else _evicted(row) for row in rows]


def _evicted(row: tuple[Any, ...]) -> Allocation:
    eviction = msgspec.msgpack.decode(row[-1], type=Eviction)
    return msgspec.structs.replace(Allocation(*row), eviction=eviction)


class Plan(Struct, frozen=True):
    """What to start and what to stop.

    `waiting` counts the allocations that should run and do not. `due` is when the next round
    would have something to do even if nothing else happened, or None.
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
        """Allocation ids; -1 where nothing fits."""
        return self._rows.ids()

    @cached_property
    def nodes(self) -> NDArray[np.object_]:
        """Node ids; None where nothing fits."""
        return self._rows.nodes()

    @cached_property
    def devices(self) -> NDArray[np.object_]:
        """For each row, a tuple of the indexes of the devices that it was given."""
        return self._rows.devices()

    def __len__(self) -> int:
        return len(self.ids)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Rows):
            return NotImplemented
        pairs = zip(self.__getstate__().values(), other.__getstate__().values(), strict=True)
        return all(np.array_equal(ours, theirs) for ours, theirs in pairs)

    def __repr__(self) -> str:
        return f"<Rows: {np.count_nonzero(self.ids >= 0)} of {len(self)} placed>"

    def __getstate__(self) -> dict[str, NDArray[Any]]:
        return {"ids": self.ids, "nodes": self.nodes, "devices": self.devices}


class Utilisation(Struct, frozen=True):
    """One resource over some nodes.

    `charged` is what admission counts of `requested`, `used` the latest measured use, and `limit`
    what would be used if everything rose to its request or its `memory_max`.
    """

    usable: int | float
    requested: int | float
    charged: int | float
    used: int | float
    limit: int | float


class UserShare(Struct, frozen=True):
    """How one user stands in a pool, in plain units.

    `protected` is how much running work is safe from other users, and `at_risk` the part of
    `running` that is not. `dru` is that of the user's last running allocation.
    """

    user: str
    weight: float
    dru: float
    running: Amounts
    guarantee: Amounts
    protected: Amounts
    at_risk: Amounts
    quota: Amounts


class PoolShares(Struct, frozen=True):
    """A pool's current prices, and its users in order of name."""

    pool: str
    capacity: Amounts
    prices: dict[str, float]
    users: list[UserShare]
    warnings: list[str]
