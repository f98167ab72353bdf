"""What garbage collection looks at, and what it reports."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, Literal

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray

from fairpack import _core
from fairpack.messages.wording import counted, ended_ago

Kind = Literal["job", "evaluation", "deployment", "allocation", "node"]
Columns = dict[str, NDArray[Any]]

_KINDS = np.array(_core.RECORD_KINDS, dtype=object)


class Finished:
    """The finished records that garbage collection considers, as arrays with an item for each.

    Attributes:
        kind: "job", "evaluation", "deployment", "allocation" or "node".
        since: The time from which the record's age is counted, in seconds.
        expiry: The time from which the cluster's `Retention` would let it be deleted.
    """

    def __init__(
        self, finished: _core.FinishedRecords, numbers: Columns, expiry: NDArray[np.float64]
    ) -> None:
        self._finished = finished
        self.kind: NDArray[np.object_] = _KINDS[numbers["kind"]]
        self.since: NDArray[np.float64] = numbers["since"].copy()
        self.expiry = expiry

    @cached_property
    def _labels(self) -> Columns:
        return self._finished.labels(np.arange(len(self), dtype=np.int64))

    @property
    def id(self) -> NDArray[np.object_]:
        """Each record's id: text for a job or a node, and otherwise a number."""
        return self._labels["id"]

    @property
    def status(self) -> NDArray[np.object_]:
        """Each record's status, such as "complete", "failed" or "stopped"."""
        return self._labels["status"]

    @property
    def job(self) -> NDArray[np.object_]:
        """The id of each record's job, or None if it has none."""
        return self._labels["job"]

    @property
    def user(self) -> NDArray[np.object_]:
        """Each record's owner, or None if it has none."""
        return self._labels["user"]

    @property
    def node(self) -> NDArray[np.object_]:
        """The id of each record's node, or None if it has none."""
        return self._labels["node"]

    def __len__(self) -> int:
        return len(self._finished)

    def __repr__(self) -> str:
        return f"<Finished: {len(self)} records>"


# Gives each record the time from which it may go.
Policy = Callable[[Finished], ArrayLike]


class Gone(Struct, frozen=True, repr_omit_defaults=True):
    """One record that garbage collection deleted.

    Attributes:
        kind: "job", "evaluation", "deployment", "allocation" or "node".
        id: Its id: text for a job or a node, and otherwise a number.
        reason: Its status and age, as text. The wording may change between releases.
        taken_by: The kind and id of the record whose deletion cascaded to it, or None.
        job: The id of its job, or None if it had none.
        node: The id of its node, or None if it had none.
    """

    kind: Kind
    id: str | int
    reason: str
    taken_by: tuple[Kind, str | int] | None = None
    job: str | None = None
    node: str | None = None


class Kept(Struct, frozen=True):
    """Why garbage collection has not deleted a record.

    Attributes:
        reason: The cause, as text. The wording may change between releases.
        until: The time from which it can be deleted, or None if the passing of time is not enough.
    """

    reason: str
    until: float | None


class Collection:
    """What a garbage collection pass deleted, or would. Iterating gives a `Gone` for each record.

    Attributes:
        forced: Whether the pass ignored the records' ages.
    """

    def __init__(self, columns: Columns, forced: bool) -> None:
        self._columns = columns
        self.forced = forced

    @property
    def jobs(self) -> list[str]:
        """The ids of the deleted jobs, sorted."""
        return self._ids("job")

    @property
    def evaluations(self) -> list[int]:
        """The ids of the deleted evaluations, sorted."""
        return self._ids("evaluation")

    @property
    def deployments(self) -> list[int]:
        """The ids of the deleted deployments, sorted."""
        return self._ids("deployment")

    @property
    def allocations(self) -> list[int]:
        """The ids of the deleted allocations, sorted."""
        return self._ids("allocation")

    @property
    def nodes(self) -> list[str]:
        """The ids of the deleted nodes, sorted."""
        return self._ids("node")

    def by_node(self) -> dict[str, list[int]]:
        """The ids of the deleted allocations, by the id of the node that each was on."""
        groups: dict[str, list[int]] = {}
        chosen = self._is("allocation")
        for node, id in zip(*(self._columns[name][chosen] for name in ("node", "id")), strict=True):
            groups.setdefault(node, []).append(id)
        return groups

    def __iter__(self) -> Iterator[Gone]:
        kinds = _KINDS[self._columns["kind"]]
        ids = self._columns["id"]
        rest = (self._columns[name].tolist() for name in ("status", "age", "taker", "job", "node"))
        for kind, id, status, age, taker, job, node in zip(kinds, ids, *rest, strict=True):
            reason = ended_ago(status, age) + (", forced" if self.forced else "")
            taken_by = None if taker < 0 else (kinds[taker], ids[taker])
            yield Gone(kind, id, reason, taken_by, job, node)

    def __len__(self) -> int:
        return len(self._columns["id"])

    def __eq__(self, other: object) -> bool:
        return list(self) == list(other) if isinstance(other, Collection) else NotImplemented

    def __str__(self) -> str:
        counts = ((kind, np.count_nonzero(self._is(kind))) for kind in _KINDS)
        parts = [counted(int(count), kind) for kind, count in counts if count]
        return ", ".join(parts) or "nothing"

    def __repr__(self) -> str:
        return f"<Collection: {self}>"

    def _is(self, kind: Kind) -> NDArray[np.bool_]:
        return np.asarray(self._columns["kind"] == _core.RECORD_KINDS.index(kind))

    def _ids(self, kind: Kind) -> list[Any]:
        return sorted(self._columns["id"][self._is(kind)].tolist())
