"""Replaces the log with a new snapshot, in steps between which commits go on.

The new snapshot is written as spare parts, which no reader looks at. One step then exchanges them
with the old snapshot, and later ones delete what is obsolete. So the store is whole after any step,
and a compaction that is cut short is simply begun again.

Only the commits that the old snapshot included are deleted. A standby that needs those has missed
a snapshot's worth of log, so reading the new snapshot costs it no more.
"""

from collections.abc import Callable, Generator, Iterator
from functools import partial

from fairpack import _core
from fairpack.store.backend import MAX_PART_BYTES, Backend, Change, CommitId

# The log may grow to the snapshot's size, so that writing snapshots at most doubles the work.
_MIN_LOG_BYTES = 1 << 20
# A step writes this much, and more for each byte logged, so that it keeps up.
_STEP_BYTES = 256 << 10
_STEP_BYTES_PER_LOGGED = 4
_UNLIMITED = 1 << 62


def parts_of(snapshot: bytes) -> Iterator[bytes]:
    return (snapshot[at : at + MAX_PART_BYTES] for at in range(0, len(snapshot), MAX_PART_BYTES))


def log_allowance(snapshot_bytes: int) -> int:
    return max(snapshot_bytes, _MIN_LOG_BYTES)


class Compactor:
    """A writer's compactions. No step may be taken inside a transaction of the cluster.

    Args:
        start: The last commit before this writer's first.
        in_snapshot: The number of the last commit that the stored snapshot includes.
    """

    def __init__(
        self, backend: Backend, engine: _core.Engine, token: int, start: CommitId, in_snapshot: int
    ) -> None:
        self._backend = backend
        self._engine = engine
        self._token = token
        self._start = start
        self._in_snapshot = in_snapshot
        self._compaction: _Compaction | None = None
        self._logged = 0  # since that began

    def step(self) -> None:
        """Begin or go on with a compaction. After a failure, the next begins again."""
        logged = -_core.log_bytes_left(self._engine)
        if logged < 0:  # A signal handler's call has just taken the step.
            return
        compaction, self._compaction = self._compaction, None
        if compaction is None:
            compaction = _Compaction(self._engine, self._token, self._start, self._in_snapshot)
            self._logged = 0
        self._logged += logged
        try:
            _core.allow_log(self._engine, _MIN_LOG_BYTES)
            with self._backend.changing() as change:
                is_over = compaction.step(change, _STEP_BYTES + _STEP_BYTES_PER_LOGGED * logged)
            self._in_snapshot = compaction.in_snapshot
            if is_over:
                allowance = log_allowance(compaction.snapshot_bytes)
                _core.allow_log(self._engine, max(allowance - self._logged, _MIN_LOG_BYTES))
                self._backend.vacuum(allowance, at_once=False)
            else:
                self._compaction = compaction
                _core.allow_log(self._engine, 0)
        finally:
            if self._compaction is None:
                _core.end_snapshot(self._engine)

    def all_at_once(self) -> None:
        """Replace the whole log with a snapshot."""
        self._compaction = None
        _core.end_snapshot(self._engine)
        _core.allow_log(self._engine, _MIN_LOG_BYTES)
        snapshot = _core.checkpoint(self._engine)
        last = _last_commit(self._engine, self._token, self._start)
        with self._backend.changing() as change:
            _finish(change.delete_spare_parts)
            for number, part in enumerate(parts_of(snapshot)):
                change.add_spare_part(number, part)
            change.switch_snapshot(last)
            _finish(change.delete_spare_parts)
            _finish(partial(change.delete_commits, last.number))
        self._in_snapshot = last.number
        _core.allow_log(self._engine, log_allowance(len(snapshot)))
        self._backend.vacuum(log_allowance(len(snapshot)), at_once=True)


def _last_commit(engine: _core.Engine, token: int, start: CommitId) -> CommitId:
    _, number = _core.log_position(engine) or (0, 0)
    return start if number == start.number else CommitId(number, token)


def _finish(work: Callable[[int], int]) -> None:
    while work(_UNLIMITED):
        pass


class _Compaction:
    """One compaction.

    Attributes:
        in_snapshot: The number of the last commit in the snapshot that readers see.
        snapshot_bytes: The size of the new snapshot, as far as it has been written.
    """

    _change: Change

    def __init__(self, engine: _core.Engine, token: int, start: CommitId, in_snapshot: int) -> None:
        self.in_snapshot = in_snapshot
        self.snapshot_bytes = 0
        self._engine = engine
        self._last_commit = partial(_last_commit, engine, token, start)
        self._budget = 0
        self._work = self._all_work()

    def step(self, change: Change, budget: int) -> bool:
        """Write or delete about so many bytes. Return whether it is over."""
        self._change, self._budget = change, budget
        for spent in self._work:
            self._budget -= spent
            if self._budget <= 0:
                return False
        return True

    def _all_work(self) -> Iterator[int]:
        """Yields how many bytes each piece of work took."""
        last = None
        while last is None:
            yield from self._delete_spare_parts()
            last = yield from self._write_spare_parts()
        self._change.switch_snapshot(last)
        # The old snapshot's own last commit stays, for a standby to compare with its own.
        obsolete, self.in_snapshot = self.in_snapshot - 1, last.number
        while spent := self._change.delete_commits(obsolete, self._budget):
            yield spent
        yield from self._delete_spare_parts()
        live_bytes = log_allowance(self.snapshot_bytes)
        while spent := self._change.shrink(live_bytes, self._budget):
            live_bytes = 0  # Once it is worth beginning, all free space is given back.
            yield spent

    def _delete_spare_parts(self) -> Iterator[int]:
        while spent := self._change.delete_spare_parts(self._budget):
            yield spent

    def _write_spare_parts(self) -> Generator[int, None, CommitId | None]:
        """Returns the last commit that the snapshot includes, or None if it must be begun again."""
        writer = _core.SnapshotWriter(self._engine)
        last = self._last_commit()
        self.snapshot_bytes = 0
        number = 0
        while (header := writer.header()) is None:
            part = writer.next_part(self._engine, min(self._budget, MAX_PART_BYTES))
            if part is None:
                return None
            for piece in parts_of(part):
                number += 1
                self._change.add_spare_part(number, piece)
            self.snapshot_bytes += len(part)
            yield len(part)
        _core.end_snapshot(self._engine)
        self._change.add_spare_part(0, header)
        return last
