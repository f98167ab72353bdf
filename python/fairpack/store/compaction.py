"""Replaces a state file's log with a new snapshot, in steps between which commits go on.

The new snapshot is written to the table `spare`, which no reader looks at. One step then exchanges
that with `snapshot`, and later ones delete what it has made obsolete. So the file is whole after
any step, and a compaction that is cut short is simply begun again.
"""

import sqlite3
from collections.abc import Generator, Iterator

from fairpack import _core

_MAX_PART_BYTES = 1 << 20
_ROWS_AT_A_TIME = 512
# Deleting a row costs about as much as writing this many bytes, and a part of its own.
_ROW_BYTES = 16
_DELETED_PER_WRITTEN = 4
_INCREMENTAL = 2  # a value of auto_vacuum


def pragma(file: sqlite3.Connection, name: str) -> int:
    return int(file.execute(f"PRAGMA {name}").fetchone()[0])


def is_mostly_free(file: sqlite3.Connection, live_bytes: int) -> bool:
    """Whether the file is worth shrinking. The next log and snapshot will reuse some of it."""
    return pragma(file, "freelist_count") * pragma(file, "page_size") > 4 * live_bytes


def shrinks_in_steps(file: sqlite3.Connection) -> bool:
    return pragma(file, "auto_vacuum") == _INCREMENTAL


class Compaction:
    """One compaction. No step may be taken inside a transaction of the cluster, or after one fails.

    Attributes:
        snapshot_bytes: The size of the new snapshot, as far as it has been written.
    """

    def __init__(self, file: sqlite3.Connection, engine: _core.Engine, least_live: int) -> None:
        self.snapshot_bytes = 0
        self._file = file
        self._engine = engine
        self._least_live = least_live
        self._budget = 0
        self._work = self._all_work()

    def step(self, budget: int) -> bool:
        """Write or delete about so many bytes, in one transaction. Return whether it is over."""
        self._budget = budget
        with self._file as file:
            file.execute("BEGIN IMMEDIATE")
            for spent in self._work:
                self._budget -= spent
                if self._budget <= 0:
                    return False
        return True

    def _all_work(self) -> Iterator[int]:
        """Yields how many bytes each piece of work took."""
        self._file.execute(
            "CREATE TABLE IF NOT EXISTS spare (part INTEGER PRIMARY KEY, bytes BLOB NOT NULL)"
        )
        yield from self._delete("spare", "part", "bytes")
        while (last_commit := (yield from self._write_spare())) is None:
            yield from self._delete("spare", "part", "bytes")
        for old, new in (("snapshot", "obsolete"), ("spare", "snapshot"), ("obsolete", "spare")):
            self._file.execute(f"ALTER TABLE {old} RENAME TO {new}")
        yield from self._delete("log", "number", "effects", up_to=last_commit)
        yield from self._delete("spare", "part", "bytes")
        live_bytes = max(self.snapshot_bytes, self._least_live)
        if shrinks_in_steps(self._file) and is_mostly_free(self._file, live_bytes):
            yield from self._shrink()

    def _write_spare(self) -> Generator[int, None, int | None]:
        """Returns the last commit that the snapshot includes, or None if it must be begun again."""
        writer = _core.SnapshotWriter(self._engine)
        _, last_commit = _core.log_position(self._engine) or (0, 0)
        self.snapshot_bytes = 0
        number = 0
        while (header := writer.header()) is None:
            part = writer.next_part(self._engine, min(self._budget, _MAX_PART_BYTES))
            if part is None:
                return None
            number += 1
            self._file.execute("INSERT INTO spare VALUES (?, ?)", (number, part))
            self.snapshot_bytes += len(part)
            yield len(part)
        _core.end_snapshot(self._engine)
        self._file.execute("INSERT INTO spare VALUES (0, ?)", (header,))
        return last_commit

    def _delete(self, table: str, key: str, data: str, up_to: int = 2**63 - 1) -> Iterator[int]:
        sizes = f"SELECT {key}, length({data}) FROM {table} WHERE {key} <= ? ORDER BY {key} LIMIT ?"
        while rows := self._file.execute(sizes, (up_to, _ROWS_AT_A_TIME)).fetchall():
            spent = 0
            for last, size in rows:  # noqa: B007
                spent += size // _DELETED_PER_WRITTEN + _ROW_BYTES
                if spent >= self._budget:
                    break
            self._file.execute(f"DELETE FROM {table} WHERE {key} <= ?", (last,))
            yield spent

    def _shrink(self) -> Iterator[int]:
        page_size = pragma(self._file, "page_size")
        while pragma(self._file, "freelist_count"):
            self._file.execute("PRAGMA incremental_vacuum(1)").fetchall()
            yield page_size
