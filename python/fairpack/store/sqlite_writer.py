"""Writes a state file. Each transaction is conditional on the writer's fencing token."""

import os
import sqlite3
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from fairpack.errors import StoreError
from fairpack.store import sqlite_locks as locks
from fairpack.store import sqlite_mark as marks
from fairpack.store import sqlite_tables as tables
from fairpack.store.backend import REPLACED, FencedError, Head, NewCommit
from fairpack.store.sqlite_connection import FAILURES, READ_ONLY, Connection, connect
from fairpack.store.sqlite_mark import Mark
from fairpack.store.sqlite_reader import (
    OTHER_NAME,
    Evidence,
    is_about,
    is_open_under_another_name,
)

_MAX_WAL_BYTES = 8 << 20
_SMALL_BYTES = 1 << 12
_CLOSING_PATIENCE = 1.0  # for readers, which keep the -wal file from being emptied
# Without `sync`, to look for deleted files at every commit would be a large part of its cost.
_CHECK_SECONDS = 0.001
_RETRY_COMMITS = 64  # between tries at a first checkpoint that a reader keeps from happening
_ALTERED = "its log was altered while open; save() the cluster elsewhere"
_DELETED = "it or a side file was deleted or replaced while open; save() the cluster elsewhere"


class Writer:
    """From `announce` until `resign` or `close`. It raises SQLite's errors as they are."""

    def __init__(self, path: Path, token: int, *, sync: bool) -> None:
        self._path = path
        self._token = token
        self._sync = sync
        settings = (
            f"synchronous = {'FULL' if sync else 'NORMAL'}",
            f"fullfsync = {int(sync)}",  # what fsync means on macOS
            f"journal_size_limit = {_MAX_WAL_BYTES}",
            "secure_delete = FAST",
        )
        self.connection = Connection(path, "mode=rw", settings)
        self._token_file = locks.TokenFile(path, token)
        self._old_lock: sqlite3.Connection | None = None
        self._mark_file = marks.MarkFile(path, None)
        self._mark: Mark | None = None  # once it is the writer
        self._reserved = -1, -1  # by this writer
        self._is_in_file = False
        self._last_ids = 0, 0  # of its last commit, which may not have been stored
        self._files: list[int] = []  # the state file, and its -wal and -shm files
        self._next_check = 0.0

    @property
    def has_claimed(self) -> bool:
        return self._mark is not None

    def announce(self, *, is_current: bool) -> None:
        if self._path.exists() and not os.access(self._path, os.W_OK):
            raise StoreError(READ_ONLY)
        if not is_current:
            self._take_old_lock()
            self._create()
        if (state := self.connection.guard()) is None:
            self._token_file.hold()
            return
        self._mark_file = marks.MarkFile(self._path, state)
        locks.lock(state, locks.token_range(self._token), alone=False)
        locks.lock(state, locks.name_ranges(self._path)[0], alone=False)
        if is_open_under_another_name(self._path, state):
            raise StoreError(OTHER_NAME)

    def claim(self, previous: int) -> bool:
        self._use_wal()
        file = self._begin()
        evidence, found = Evidence(self._path), tables.Tables(file).head()
        if found is None or found.writer != previous:
            self.end()
            return False
        head = evidence.added_to(found)
        mark = evidence.mark
        if tables.last_in_log(file) > head.last_commit:  # stored, but not yet noted
            allocation_id, event_number = head.highest_ids
            head = head._replace(last_allocation_id=allocation_id, last_event_number=event_number)
        file.execute("UPDATE head SET writer = ?", (self._token,))
        self.commit()
        self._become_writer(
            head, is_in_file=bool(mark and mark.is_in_file and is_about(mark, found))
        )
        if not locks.HAS_RANGE_LOCKS:
            locks.TokenFile(self._path, previous).remove()
        return True

    def initialise(self, previous: Head | None, head: Head, parts: Iterable[bytes]) -> bool:
        self._use_wal()
        file = self._begin()
        found = tables.Tables(file).head()
        if (found and found.writer) != (previous and previous.writer):
            self.end()
            return False
        tables.replace_all(file, head, parts)
        self.commit()
        self._become_writer(head, is_in_file=False)
        # So that the state file is never taken for an empty or old one if its -wal file is lost.
        with suppress(sqlite3.Error):
            self._empty_wal()
        self._give_up_old_lock()
        return True

    def append(self, commit: NewCommit) -> None:
        number, checksum, effects, allocation_id, event_number = commit
        if (
            allocation_id > self._reserved[0]
            or event_number > self._reserved[1]
            or not (self._is_in_file or number % _RETRY_COMMITS)
        ):
            self._reserve(commit)
        # `sqlite3` binds a bytearray at once, but first looks for adapters of bytes.
        blob = bytearray(effects) if len(effects) < _SMALL_BYTES else effects
        connection = self.connection
        with connection.lock:
            try:
                try:
                    connection.turn.try_take()
                except locks.Turn.TAKEN:
                    connection.turn.take()
                if self._sync or time.monotonic() > self._next_check:
                    self._check_files()
                cursor = connection.cursor or connection.file()
                self._last_ids = allocation_id, event_number
                cursor.execute(tables.APPEND, (number, checksum, blob, self._token))
                self._mark_file.note(number, allocation_id, event_number)
            except sqlite3.IntegrityError:
                self.confirm()
                raise FencedError(_ALTERED) from None
            finally:
                connection.turn.end()
        if len(effects) > _MAX_WAL_BYTES // 2:
            self.limit_wal()

    def confirm(self) -> None:
        with self.connection.lock:
            writers = self.connection.file().execute("SELECT writer FROM head").fetchall()
        if writers != [(self._token,)]:
            raise FencedError(REPLACED)

    def begin(self) -> sqlite3.Connection:
        file = self._begin()
        self.confirm()
        return file

    def commit(self) -> None:
        self.connection.commit()
        self.connection.turn.end()

    def end(self) -> None:
        """Undo the transaction, if there is one."""
        self.connection.roll_back()
        self.connection.turn.end()

    def limit_wal(self) -> None:
        """Whoever opens the file after a crash reads all of the -wal file, so it is kept short."""
        with suppress(StoreError, *FAILURES):
            wal = os.fstat(self._files[1]) if self._files else Path(f"{self._path}-wal").stat()
            if wal.st_size > _MAX_WAL_BYTES:
                self._empty_wal()

    def vacuum(self, live_bytes: int, *, at_once: bool) -> None:
        file = self.begin()
        is_due = at_once or not tables.shrinks_in_steps(file)
        is_due = is_due and tables.is_mostly_free(file, live_bytes)
        with self.connection.lock:
            self.connection.roll_back()
            if is_due:
                file.execute("PRAGMA auto_vacuum = INCREMENTAL")
                file.execute("VACUUM")
            self.connection.turn.end()

    def close(self) -> None:
        """Leave the state file whole by itself, unless another writer has it by now."""
        is_finished = False
        with suppress(StoreError, *FAILURES):
            if self._mark is not None:
                self._finish(self._mark)
                is_finished = True
        self.resign(tidy=is_finished)

    def resign(self, *, tidy: bool = False) -> None:
        self._mark = None
        self._mark_file.close()
        with suppress(*FAILURES):
            self.connection.close(tidy=tidy)
        if not locks.HAS_RANGE_LOCKS:
            self._token_file.remove()
        self._give_up_old_lock()

    def abandon(self) -> None:
        self._mark_file.close()
        self._token_file.close()
        self._give_up_old_lock()

    def _take_old_lock(self) -> None:
        """The lock of writers of format 1. Once the file is upgraded, they refuse it anyway."""
        self._old_lock = connect(Path(f"{self._path}-lock"), "mode=rwc", timeout=0)
        try:
            self._old_lock.execute("PRAGMA journal_mode = OFF")
            self._old_lock.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            raise StoreError("it is already open in another writer") from None

    def _give_up_old_lock(self) -> None:
        lock, self._old_lock = self._old_lock, None
        if lock is not None:
            lock.close()

    def _create(self) -> None:
        if not self._path.exists():
            for side in ("mark", "wal", "shm"):  # of a state file that was deleted
                Path(f"{self._path}-{side}").unlink(missing_ok=True)
            self._path.touch(0o644)

    def _use_wal(self) -> None:
        """A new file does not yet, nor does a backup from `VACUUM INTO`."""
        with self.connection.lock:
            file = self.connection.file()
            if file.execute("PRAGMA journal_mode").fetchall() != [("wal",)]:
                file.execute("PRAGMA auto_vacuum = INCREMENTAL")
                file.execute("PRAGMA journal_mode = WAL")
                self.connection.disconnect()  # The next one finds the -shm file to guard.

    def _become_writer(self, head: Head, *, is_in_file: bool) -> None:
        """The last writer's mark stays until this one's first commit."""
        if (state := self.connection.state) is not None:
            sides = (self.connection.descriptors.open(f"{self._path}-{s}") for s in ("wal", "shm"))
            self._files = [state, *sides]
        with suppress(OSError):  # The first commit tries again, and reports it.
            self._mark_file.open()
        self._mark = Mark(
            head.cluster_id.to_bytes(16),
            marks.UNKNOWN_BOOT if head.may_have_lost else marks.boot_id(),
            self._sync,
            is_in_file,
            head.last_commit,
            head.last_allocation_id,
            head.last_event_number,
            *head.reserved,
        )

    def _reserve(self, commit: NewCommit) -> None:
        assert self._mark is not None
        number, _, _, allocation_id, event_number = commit
        known = self._latest(self._mark)
        mark = known._replace(
            last_commit=number - 1,
            reserved_allocation_id=max(known.reserved_allocation_id, allocation_id + marks.BLOCK),
            reserved_event_number=max(known.reserved_event_number, event_number + marks.BLOCK),
        )
        self._store_mark(mark)
        # The state file alone then knows that it may lack commits, as no backup does.
        if not mark.is_in_file and self._empty_wal():
            self._store_mark(mark._replace(is_in_file=True))

    def _store_mark(self, mark: Mark) -> None:
        try:
            self.begin().execute(tables.SET_MARK, mark[-5:])
            self._mark_file.reserve(mark)
            self.commit()
        finally:
            self.end()
        self._mark, self._reserved, self._is_in_file = mark, mark[-2:], mark.is_in_file

    def _latest(self, mark: Mark) -> Mark:
        return mark._replace(
            last_allocation_id=max(mark.last_allocation_id, self._last_ids[0]),
            last_event_number=max(mark.last_event_number, self._last_ids[1]),
        )

    def _finish(self, mark: Mark) -> None:
        file = self.begin()
        noted, head = marks.read(self._path), tables.Tables(file).head()
        last = max(tables.last_in_log(file), mark.last_commit)
        if noted and head and is_about(noted, head) and noted.is_exact:
            last = max(last, noted.last_commit)
        mark = self._latest(mark)
        file.execute(tables.SET_MARK, (last, mark.last_allocation_id, mark.last_event_number, 0, 0))
        with self.connection.lock:
            self.connection.commit()
            self._checkpoint(file, _CLOSING_PATIENCE)
            self._mark_file.remove()
            self.connection.turn.end()

    def _begin(self) -> sqlite3.Connection:
        with self.connection.lock:
            self._take_turn()
            return self.connection.begin("BEGIN IMMEDIATE")

    def _take_turn(self) -> sqlite3.Connection:
        self.connection.turn.take()
        self._check_files()
        return self.connection.file()

    def _check_files(self) -> None:
        for descriptor in self._files:
            if not os.fstat(descriptor).st_nlink:
                self._save_deleted_wal()
                raise FencedError(_DELETED)
        self._next_check = time.monotonic() + _CHECK_SECONDS

    def _save_deleted_wal(self) -> None:
        if self.connection.is_open and not os.fstat(self._files[1]).st_nlink:
            with suppress(sqlite3.Error):
                self._checkpoint(self.connection.file(), _CLOSING_PATIENCE)

    def _empty_wal(self) -> bool:
        with self.connection.lock:
            try:
                return self._checkpoint(self._take_turn(), patience=0)
            finally:
                self.connection.turn.end()

    @staticmethod
    def _checkpoint(file: sqlite3.Connection, patience: float) -> bool:
        """Returns whether the state file now has every commit."""
        try:
            file.execute(f"PRAGMA busy_timeout = {int(patience * 1000)}")
            [(_, pages, copied)] = file.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        finally:
            file.execute(f"PRAGMA busy_timeout = {int(locks.PATIENCE * 1000)}")
        return bool(copied == pages >= 0)
