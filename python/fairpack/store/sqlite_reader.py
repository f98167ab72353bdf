"""Reads a state file with its high-water mark, and leaves every file as it was."""

import os
from contextlib import closing, suppress
from pathlib import Path
from sqlite3 import Connection as Sqlite

from fairpack.errors import StoreError
from fairpack.store import sqlite_locks as locks
from fairpack.store import sqlite_mark as marks
from fairpack.store.backend import DamageError, Head
from fairpack.store.sqlite_connection import FAILURES, FOREIGN, Connection, connect
from fairpack.store.sqlite_mark import Mark
from fairpack.store.sqlite_tables import Tables

OTHER_NAME = "it is already open in another writer, under another name"
_NO_SIDE_FILES = (
    "it was not closed, and its -wal and -mark files are missing (if it was renamed or has another "
    "link, they are beside the name under which it was opened)"
)
_MAX_SHM_BYTES = 64 << 20


class Evidence:
    """What is known of a state file from outside its -wal file.

    It must be gathered before the view that it is compared with begins, or it might be the newer.
    """

    def __init__(self, path: Path) -> None:
        self.mark = marks.read(path)
        self.attribute = marks.read_attribute(path)
        self.has_wal = os.access(f"{path}-wal", os.F_OK)
        self.checkpointed: Head | None = None

    def look_past_wal(self, path: Path) -> None:
        """A stale -wal file hides what the state file itself holds."""
        with suppress(StoreError, *FAILURES), closing(connect(path, "immutable=1")) as file:
            self.checkpointed = Tables(file).head()

    def check(self, head: Head | None) -> None:
        if head is None:
            if self.mark:
                raise DamageError(f"it is empty, but {self.mark.last_commit:,} commits were made")
        elif self._has_lost_side_files(head):
            raise DamageError(_NO_SIDE_FILES)
        elif self.checkpointed and self.checkpointed.cluster_id not in (0, head.cluster_id):
            raise DamageError("its -wal file is that of another cluster")

    def added_to(self, head: Head) -> Head:
        if (inner := self.checkpointed) and inner.cluster_id == head.cluster_id:
            head = _raised(head, inner)
        marks = [mark for mark in (self.mark, self.attribute) if mark]
        for mark in marks:
            if is_about(mark, head):
                is_current = head.may_have_lost or mark.last_commit >= head.last_commit
                head = _raised(head, _head_of(mark))
                return head._replace(may_have_lost=is_current and not mark.is_exact)
        for mark in marks:
            if _is_ahead(mark, head):
                issued = _raised(head, _head_of(mark))
                return head._replace(reserved=issued.highest_ids, may_have_lost=True)
        return head

    def _has_lost_side_files(self, head: Head) -> bool:
        is_alone = not (self.has_wal or is_about(self.mark, head))
        return is_alone and is_about(self.attribute, head)


def is_about(mark: Mark | None, head: Head) -> bool:
    """Not if the file is a backup, which says that it was closed where the mark's file does not."""
    if mark is None or int.from_bytes(mark.cluster) != head.cluster_id:
        return False
    return any(head.reserved) or not mark.is_in_file


def _is_ahead(mark: Mark, head: Head) -> bool:
    """Whether the file that this one has replaced may have issued ids that this one has not."""
    ids = head.highest_ids
    if int.from_bytes(mark.cluster) != head.cluster_id:
        return mark.reserved_allocation_id > ids[0] or mark.reserved_event_number > ids[1]
    # It may be left from a clean close, which could not remove it.
    is_later = mark.last_commit + (not mark.is_exact) > head.last_commit
    return is_later or mark.last_allocation_id > ids[0] or mark.last_event_number > ids[1]


def _head_of(mark: Mark) -> Head:
    return Head(
        version=0,
        cluster_id=int.from_bytes(mark.cluster),
        # With `sync=False`, the mark may have reached the disk before the commit that it names.
        last_commit=mark.last_commit if mark.is_synced or mark.is_exact else 0,
        last_allocation_id=mark.last_allocation_id,
        last_event_number=mark.last_event_number,
        reserved=(mark.reserved_allocation_id, mark.reserved_event_number),
        may_have_lost=not mark.is_exact,
    )


def _raised(head: Head, other: Head) -> Head:
    return head._replace(
        last_commit=max(head.last_commit, other.last_commit),
        last_allocation_id=max(head.last_allocation_id, other.last_allocation_id),
        last_event_number=max(head.last_event_number, other.last_event_number),
        reserved=(
            max(head.reserved[0], other.reserved[0]),
            max(head.reserved[1], other.reserved[1]),
        ),
    )


class MarkedTables(Tables):
    """For a rescue, the head is whatever can be found out, and nothing is checked."""

    def __init__(self, file: Sqlite | None, evidence: Evidence, *, is_rescue: bool = False) -> None:
        super().__init__(file)
        self._evidence = evidence
        self._is_rescue = is_rescue

    def head(self) -> Head | None:
        if self._is_rescue:
            return self._best_head()
        head = super().head()
        self._evidence.check(head)
        return head and self._evidence.added_to(head)

    def _best_head(self) -> Head | None:
        with suppress(DamageError):
            if head := super().head():
                return self._evidence.added_to(head)
        mark = self._evidence.mark or self._evidence.attribute
        return mark and _head_of(mark)


class NoFile(Tables):
    def absence(self) -> str:
        return "there is no such file"


class Reader:
    """One consistent view, through a connection of its own. Making one does no I/O."""

    def __init__(self, path: Path, *, is_rescue: bool = False, use_wal: bool = True) -> None:
        self._path = path
        self._is_rescue = is_rescue
        self._use_wal = use_wal
        self._connection: Connection | None = None
        self._view: Tables | None = None
        self._wal, self._shm = Path(f"{path}-wal"), Path(f"{path}-shm")
        # Whether there was a -wal file, and the -shm file's bytes.
        self._found: tuple[bool, bytes | None] | None = None

    def open(self) -> Tables:
        if not self._path.exists():
            return NoFile(None)
        # SQLite takes a file of one byte for an empty one, and deletes an empty one's -wal file.
        if not self._path.is_file() or self._path.stat().st_size == 1:
            raise StoreError(FOREIGN)
        evidence = Evidence(self._path)
        if not self._path.stat().st_size:
            return MarkedTables(None, evidence, is_rescue=self._is_rescue)
        settings = ("query_only = ON", f"writable_schema = {int(self._is_rescue)}")
        connection = self._connection = Connection(self._path, self._mode(evidence), settings)
        with connection.lock:
            if (state := connection.guard()) is not None:
                if is_open_under_another_name(self._path, state):
                    raise StoreError(OTHER_NAME)
                self._found = self._wal.exists(), self._shared_memory(connection)
            if evidence.has_wal:
                evidence.look_past_wal(self._path)
            try:
                file = connection.begin("BEGIN")
                file.execute("PRAGMA schema_version")
            except FAILURES as error:
                if self._is_rescue:
                    return MarkedTables(None, evidence, is_rescue=True)
                if evidence.mark and getattr(error, "sqlite_errorname", "") == "SQLITE_NOTADB":
                    raise DamageError("its header is altered") from None
                raise
        self._view = MarkedTables(file, evidence, is_rescue=self._is_rescue)
        return self._view

    def close(self) -> None:
        if (connection := self._connection) is None:
            return
        with connection.lock:
            if self._view is not None:
                self._view.end()
            connection.disconnect()
            if self._found and connection.state is not None:
                with suppress(OSError):
                    self._put_back(connection, connection.state, *self._found)
            connection.close(tidy=False)
        self._connection = None

    def _mode(self, evidence: Evidence) -> str:
        is_writable = os.access(self._path, os.W_OK) and os.access(self._path.parent, os.W_OK)
        if not self._use_wal or not (evidence.has_wal or is_writable):
            return "immutable=1"
        if Path(f"{self._path}-journal").exists() and not evidence.has_wal:
            return "mode=rw"  # Its creation was cut short, which SQLite must undo.
        if locks.HAS_RANGE_LOCKS or evidence.has_wal or self._shm.exists():
            return "mode=ro"
        return "mode=rw"  # only so that SQLite clears away the side files that it makes

    def _shared_memory(self, connection: Connection) -> bytes | None:
        try:
            memory = connection.descriptors.open(str(self._shm))
        except FileNotFoundError:
            return None
        with os.fdopen(memory, "rb", closefd=False) as file:
            file.seek(0)
            return file.read(min(os.fstat(memory).st_size, _MAX_SHM_BYTES))

    def _put_back(self, own: Connection, state: int, had_wal: bool, memory: bytes | None) -> None:
        """Even to read, SQLite makes side files, or rebuilds the index that a crash has left."""
        if not locks.try_lock(state, locks.CONNECTED, alone=True):
            return
        if not had_wal and self._wal.exists() and not self._wal.stat().st_size:
            self._wal.unlink()
        if memory is None:
            self._shm.unlink(missing_ok=True)
        elif self._shared_memory(own) not in (memory, None):
            descriptor = own.descriptors.open(str(self._shm))
            marks.write_at(descriptor, memory, 0)
            os.ftruncate(descriptor, len(memory))


def is_open_under_another_name(path: Path, state: int) -> bool:
    """Each name has a -wal file of its own, so the state can be read only under the writer's."""
    return any(locks.is_locked(state, other) for other in locks.name_ranges(path)[1])
