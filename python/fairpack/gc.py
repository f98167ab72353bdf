"""A whole pass of garbage collection, which a caller's policy may steer, and reports."""

from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np
from numpy.typing import NDArray

from fairpack import _core
from fairpack.errors import InputError
from fairpack.messages.wording import duration, ended_ago
from fairpack.records import Collection, Finished, Kept, Kind, Policy

_ALLOCATION = _core.RECORD_KINDS.index("allocation")
_NONE = -1


def report_of(deleted: _core.FinishedRecords, now: float, *, forced: bool = False) -> Collection:
    numbers = deleted.numbers()
    job, evaluation = numbers["job_row"], numbers["evaluation_row"]
    columns = deleted.labels(np.arange(len(deleted), dtype=np.int64)) | {
        "kind": numbers["kind"],
        "age": now - numbers["since"],
        "taker": np.where(job == _NONE, evaluation, job),
    }
    return Collection(columns, forced)


class GcPass:
    """One pass of garbage collection over the finished records.

    It is valid until the cluster next changes.
    """

    def __init__(
        self,
        engine: _core.Engine,
        policy: Policy | None,
        trial: Callable[[], AbstractContextManager[object]],
        *,
        force: bool = False,
    ) -> None:
        self._engine = engine
        self._force = force
        self._now = engine.now() or 0.0
        self._finished = _core.FinishedRecords(engine)
        self._numbers = self._finished.numbers()
        if force or not self._finished:
            self._expiry = np.zeros(len(self._finished))
            return
        self._expiry = self._finished.expiry(engine)
        if policy is not None:
            with trial():  # The policy may call the cluster, and must not invalidate the records.
                self._expiry = _times(policy(self.records()), len(self._finished))

    def records(self) -> Finished:
        return Finished(self._finished, self._numbers, self._expiry)

    def delete(self) -> None:
        self._finished.collect(self._engine, self._expiry, self._force)

    def report(self) -> Collection:
        """What `delete` deletes."""
        return report_of(self._finished.due(self._expiry, self._now), self._now, forced=self._force)

    def why_kept(self, kind: Kind, id: str | int) -> Kept:
        row = self._finished.find(self._engine, kind, id)
        if isinstance(row, str):
            return Kept(row, None)
        deadlines = self._finished.deadlines(self._expiry)
        return Kept(self._reason(row, deadlines), _finite(max(deadlines[row], self._now)))

    def _reason(self, row: int, deadlines: NDArray[np.float64]) -> str:
        label = self._label(row)
        if deadlines[row] <= self._now:
            return "the next garbage collection will delete it"
        if label["kept_because"]:
            return str(label["kept_because"])
        if deadlines[row] > self._expiry[row]:
            is_part = (self._numbers["job_row"] == row) | (self._numbers["evaluation_row"] == row)
            parts = np.flatnonzero(is_part & (deadlines == deadlines[row]))
            part = int(parts[-1])
            kind = _core.RECORD_KINDS[self._numbers["kind"][part]]
            why = self._reason(part, deadlines)
            return f"its {kind} {self._label(part)['id']} is still kept: {why}"
        elapsed = self._now - self._numbers["since"][row]
        age = f"it {ended_ago(str(label['status']), elapsed)}"
        if _finite(deadlines[row]) is None:
            is_open = label["job"] and self._numbers["evaluation_row"][row] == _NONE
            waits = is_open and self._numbers["kind"][row] == _ALLOCATION
            why = "its evaluation is still open" if waits else "the retention policy keeps it"
            return f"{age}, but {why}"
        return f"{age}, and is kept for another {duration(deadlines[row] - self._now)}"

    def _label(self, row: int) -> dict[str, object]:
        columns = self._finished.labels(np.array([row], dtype=np.int64))
        return {name: column[0] for name, column in columns.items()}


def _finite(time: float) -> float | None:
    return float(time) if time < np.inf else None


def _times(answer: object, count: int) -> NDArray[np.float64]:
    try:
        times = np.asarray(answer)
    except ValueError:  # ragged
        times = np.array(None)
    if times.shape not in ((), (count,)) or times.dtype.kind not in "iuf" or np.isnan(times).any():
        raise InputError(f"must return a time for each of the {count} records", "gc_policy")
    return np.full(count, times, dtype=np.float64)
