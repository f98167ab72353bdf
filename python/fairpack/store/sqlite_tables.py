"""The tables of a state file, and the SQL that reads and compacts them."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from fairpack import _core
from fairpack.errors import StoreError
from fairpack.store.backend import Change, CommitId, DamageError, Head, StoredCommit, View
from fairpack.store.sqlite_connection import FAILURES, FOREIGN, translated

_APPLICATION_ID = int.from_bytes(b"fpak")
_PARTS = "(part INTEGER PRIMARY KEY, bytes BLOB NOT NULL)"
_HEAD_NUMBERS = [
    "writer",
    "snapshot_commit",
    "snapshot_writer",
    "last_commit",
    "last_allocation_id",
    "last_event_number",
    "reserved_allocation_id",
    "reserved_event_number",
]
_HEAD_COLUMNS = ", ".join(f"{name} INTEGER NOT NULL" for name in _HEAD_NUMBERS)
_TABLES = {
    # The numbers from `last_commit` on are exact only after a clean close.
    "head": f"(cluster BLOB NOT NULL, {_HEAD_COLUMNS})",
    "snapshot": _PARTS,
    "spare": _PARTS,
    "log": "(number INTEGER PRIMARY KEY, writer INTEGER NOT NULL, checksum INTEGER NOT NULL, "
    "effects BLOB NOT NULL)",
}
# If this writer is fenced, or the commit before is missing, `writer` is null and so refused.
APPEND = """
    INSERT INTO log (number, checksum, effects, writer) VALUES (?1, ?2, ?3, (
        SELECT writer FROM head WHERE writer = ?4
        AND (snapshot_commit = ?1 - 1 OR EXISTS (SELECT 1 FROM log WHERE number = ?1 - 1))
    ))
"""
SET_MARK = f"UPDATE head SET {' = ?, '.join(_HEAD_NUMBERS[3:])} = ?"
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


def last_in_log(file: sqlite3.Connection) -> int:
    query = "SELECT max(snapshot_commit, ifnull((SELECT max(number) FROM log), 0)) FROM head"
    return int(file.execute(query).fetchone()[0])


def replace_all(file: sqlite3.Connection, head: Head, parts: Iterable[bytes]) -> None:
    file.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
    file.execute(f"PRAGMA user_version = {head.version}")
    for table, columns in _TABLES.items():
        file.execute(f"DROP TABLE IF EXISTS {table}")
        file.execute(f"CREATE TABLE {table} {columns}")
    ids = head.last_allocation_id, head.last_event_number
    row = head.cluster_id.to_bytes(16), head.writer, *head.snapshot, head.last_commit, *ids, 0, 0
    file.execute(f"INSERT INTO head VALUES ({', '.join('?' * len(row))})", row)
    file.executemany("INSERT INTO snapshot VALUES (?, ?)", enumerate(parts))


class Tables(View):
    """What SQLite shows, without regard to the high-water mark. With no `file`, it is empty."""

    def __init__(self, file: sqlite3.Connection | None) -> None:
        self._file = file
        self._cursors: list[sqlite3.Cursor] = []

    def head(self) -> Head | None:
        owner, version = self._one("PRAGMA application_id"), self._one("PRAGMA user_version")
        if not (owner or version or self._one("PRAGMA schema_version")):
            return None
        if owner != _APPLICATION_ID:
            raise StoreError(FOREIGN)
        if version > _core.FORMAT_VERSION or not self._has_head():
            return Head(version)
        rows = self._all(f"SELECT cluster, {', '.join(_HEAD_NUMBERS)} FROM head LIMIT 2")
        if len(rows) != 1 or not _is_head(*rows[0]):
            raise DamageError("its head is missing or altered")
        cluster, writer, number, its_writer, last, allocation_id, event_number, *reserved = rows[0]
        return Head(
            version,
            int.from_bytes(cluster),
            writer,
            CommitId(number, its_writer),
            last,
            allocation_id,
            event_number,
            reserved=(reserved[0], reserved[1]),
            may_have_lost=any(reserved),
        )

    def absence(self) -> str:
        return "it is empty"

    def snapshot_parts(self) -> Iterator[bytes]:
        return (part for (part,) in self._rows("SELECT bytes FROM snapshot ORDER BY part"))

    def snapshot_bytes(self) -> int:
        return int(self._one("SELECT total(length(bytes)) FROM snapshot"))

    def commits(self, after: int) -> Iterator[StoredCommit]:
        has_writers = "writer" in [row[1] for row in self._all("PRAGMA table_info(log)")]
        columns = f"number, checksum, effects, {'writer' if has_writers else 0}"
        rows = self._rows(f"SELECT {columns} FROM log WHERE number > ? ORDER BY number", after)
        return map(StoredCommit._make, rows)

    def writer_of(self, number: int) -> int | None:
        writer: int | None = self._one("SELECT writer FROM log WHERE number = ?", number)
        return writer

    def end(self) -> None:
        """A query that was not read to its end would keep its view of the file."""
        while self._cursors:
            with suppress(sqlite3.ProgrammingError):  # Its connection is closed.
                self._cursors.pop().close()

    def _has_head(self) -> bool:
        return bool(self._one("SELECT count(*) FROM sqlite_master WHERE name = 'head'"))

    def _one(self, query: str, *values: int) -> Any:
        rows = self._all(query, *values)
        return rows[0][0] if rows else None

    def _all(self, query: str, *values: int) -> list[Any]:
        try:
            return [] if self._file is None else self._file.execute(query, values).fetchall()
        except FAILURES as error:
            raise translated(error) from None

    def _rows(self, query: str, *values: int) -> Iterator[Any]:
        """One at a time. Whoever uses this must call `end`."""
        if self._file is None:
            return
        try:
            self._cursors.append(cursor := self._file.cursor())
            for row in cursor.execute(query, values):  # noqa: UP028 (that would close it later)
                yield row
        except FAILURES as error:
            raise translated(error) from None


def _is_head(cluster: object, *numbers: object) -> bool:
    are_numbers = all(isinstance(number, int) and number >= 0 for number in numbers)
    return are_numbers and isinstance(cluster, bytes) and len(cluster) == 16


class TableChange(Change):
    def __init__(self, file: sqlite3.Connection) -> None:
        self._file = file

    def add_spare_part(self, number: int, part: bytes) -> None:
        self._file.execute("INSERT INTO spare VALUES (?, ?)", (number, part))

    def switch_snapshot(self, last: CommitId) -> None:
        for old, new in (("snapshot", "obsolete"), ("spare", "snapshot"), ("obsolete", "spare")):
            self._file.execute(f"ALTER TABLE {old} RENAME TO {new}")
        self._file.execute("UPDATE head SET snapshot_commit = ?, snapshot_writer = ?", last)

    def delete_spare_parts(self, budget: int) -> int:
        return self._delete("spare", "part", "bytes", 2**63 - 1, budget)

    def delete_commits(self, up_to: int, budget: int) -> int:
        return self._delete("log", "number", "effects", up_to, budget)

    def shrink(self, live_bytes: int, budget: int) -> int:
        spent, page_size = 0, pragma(self._file, "page_size")
        if shrinks_in_steps(self._file) and is_mostly_free(self._file, live_bytes):
            while spent < budget and pragma(self._file, "freelist_count"):
                self._file.execute("PRAGMA incremental_vacuum(1)").fetchall()
                spent += page_size
        return spent

    def _delete(self, table: str, key: str, data: str, up_to: int, budget: int) -> int:
        sizes = f"SELECT {key}, length({data}) FROM {table} WHERE {key} <= ? ORDER BY {key} LIMIT ?"
        spent = 0
        for last, size in self._file.execute(sizes, (up_to, _ROWS_AT_A_TIME)).fetchall():  # noqa: B007
            spent += size // _DELETED_PER_WRITTEN + _ROW_BYTES
            if spent >= budget:
                break
        if spent:
            self._file.execute(f"DELETE FROM {table} WHERE {key} <= ?", (last,))
        return spent
