"""Garbage collection policy: when finished records expire.

The engine lists the records, deletes them, and protects those that must stay.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager

import msgspec
import numpy as np
from numpy.typing import NDArray

from fairpack import _core
from fairpack.errors import InputError
from fairpack.messages.wording import duration, ended_ago
from fairpack.records import Collection, Columns, Finished, Kept, Kind, Policy

_EVALUATION, _DEPLOYMENT, _ALLOCATION = map(
    _core.RECORD_KINDS.index, ("evaluation", "deployment", "allocation")
)
_NONE = -1


class _Settings(msgspec.Struct):
    """The part of the configuration that is needed here, in seconds."""

    retention: dict[str, float | None]


def by_age(ages: dict[str, float], records: Columns) -> NDArray[np.float64]:
    """The policy that `Retention` describes."""
    kind = records["kind"]
    since = records["since"]
    batch = records["batch"]
    expiry: NDArray[np.float64] = since + np.array([ages[k] for k in _core.RECORD_KINDS])[kind]
    evaluation_age = np.where(batch, ages["batch_evaluation"], ages["evaluation"])
    np.copyto(expiry, since + evaluation_age, where=kind == _EVALUATION)
    expiry[(kind == _ALLOCATION) & (batch | records["sysbatch"])] = np.inf

    # Cascade: an expired evaluation is deleted with those of its allocations that are as old.
    (rows,) = np.nonzero(records["evaluation_row"] != _NONE)
    with_evaluation = np.maximum(
        expiry[records["evaluation_row"][rows]], (since + evaluation_age)[rows]
    )
    expiry[rows] = np.minimum(expiry[rows], with_evaluation)

    # Cascade: a job is deleted with all its records, once each is older than the job's retention.
    (rows,) = np.nonzero(records["job_row"] != _NONE)
    jobs = records["job_row"][rows]
    old_at = np.minimum(expiry[rows], since[rows] + ages["job"])
    delays_job = kind[rows] != _DEPLOYMENT
    np.maximum.at(expiry, jobs[delays_job], old_at[delays_job])
    expiry[rows] = np.minimum(expiry[rows], expiry[jobs])
    return expiry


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
        settings = msgspec.msgpack.decode(engine.config(), type=_Settings).retention
        self._expiry = by_age({name: age or 0.0 for name, age in settings.items()}, self._numbers)
        if policy is not None:
            with trial():  # The policy may call the cluster, and must not invalidate the records.
                self._expiry = _times(policy(self.records()), len(self._finished))

    def records(self) -> Finished:
        return Finished(self._finished, self._numbers, self._expiry)

    def delete(self) -> None:
        self._finished.collect(self._engine, self._expiry, self._force)

    def report(self) -> Collection:
        """What `delete` deletes."""
        goes = self._finished.deadlines(self._expiry) <= self._now
        rows = np.flatnonzero(goes).astype(np.int64)
        # Each row's position in the report. The extra last entry maps _NONE (-1) to itself.
        positions = np.append(np.where(goes, np.cumsum(goes) - 1, _NONE), _NONE)
        job = positions[self._numbers["job_row"][rows]]
        evaluation = positions[self._numbers["evaluation_row"][rows]]
        columns = self._finished.labels(rows) | {
            "kind": self._numbers["kind"][rows],
            "age": self._now - self._numbers["since"][rows],
            "taker": np.where(job == _NONE, evaluation, job),
        }
        return Collection(columns, self._force)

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
