"""A connection to a state file that survives forks, backups and Ctrl-C.

SQLite forbids carrying a connection across a fork: the child believes that it holds the parent's
locks, and may delete the -wal file. So each is closed before a fork, and opened again after it. One
that could not be opened again stays open, and the child neither uses nor closes it.
"""

import ctypes
import os
import sqlite3
import sys
import threading
import time
import weakref
from contextlib import suppress
from pathlib import Path

from fairpack.errors import StoreError
from fairpack.store import sqlite_locks as locks
from fairpack.store.backend import TOO_LARGE, DamageError, FencedError

FOREIGN = "this is not a fairpack state file"
READ_ONLY = "it cannot be written; check its permissions and its folder's"
FAILURES = (sqlite3.Error, OSError, UnicodeDecodeError)

_CANNOT_OPEN = "it cannot be opened; check its folder and permissions"
_CARRIED = "this process was forked while its parent had it open; open it from a new process"
_CAUSES = {
    sqlite3.SQLITE_BUSY: locks.LOCKED,
    sqlite3.SQLITE_CANTOPEN: _CANNOT_OPEN,
    sqlite3.SQLITE_FULL: "the disk is full",
    sqlite3.SQLITE_IOERR: "the disk is full or failing, or the file is at a limit on its size",
    sqlite3.SQLITE_NOTADB: FOREIGN,
    sqlite3.SQLITE_PROTOCOL: locks.LOCKED,
    sqlite3.SQLITE_READONLY: READ_ONLY,
    sqlite3.SQLITE_TOOBIG: TOO_LARGE,
}
_MODE_AT, _WAL_MODE = 18, b"\2"  # in the header of an SQLite database
_FORK_PATIENCE = 30.0
_FORK_POLL_SECONDS = 0.001

_connections: "weakref.WeakSet[Connection]" = weakref.WeakSet()
_forking = threading.RLock()
_paused: dict["Connection", bool] = {}  # and whether it was open
# The state file and -shm file of each connection that was carried into this process. SQLite would
# give that -shm file to any new connection to the state file.
_carried: list[tuple[os.stat_result, os.stat_result]] = []


def translated(error: BaseException) -> StoreError:
    """One of `FAILURES`, in a user's words."""
    if isinstance(error, FileNotFoundError | PermissionError | NotADirectoryError):
        return StoreError(_CANNOT_OPEN)
    if isinstance(error, OSError):
        return StoreError(error.strerror or str(error))
    code = getattr(error, "sqlite_errorcode", 0)
    if code & 0xFF == sqlite3.SQLITE_CORRUPT or code == sqlite3.SQLITE_IOERR_SHORT_READ:
        return DamageError("SQLite cannot read it")
    cause = _CAUSES.get(code & 0xFF)
    return StoreError(cause) if cause else DamageError(str(error))


def connect(path: Path, mode: str, timeout: float = locks.PATIENCE) -> sqlite3.Connection:
    address = f"{path.as_uri()}?{mode}"
    return sqlite3.connect(
        address, timeout, uri=True, isolation_level=None, check_same_thread=False
    )


class Connection:
    """It holds SQLite's two long-lived locks a second time, where that is possible.

    Attributes:
        lock: Held while using SQLite outside a transaction, and while beginning or ending one.
        state: The state file's descriptor, where there are range locks, once it has been opened.
        turn: Among writers, as SQLite's own lock may have been dropped.
        cursor: While it is open, for statements that return nothing.
    """

    def __init__(self, path: Path, mode: str, settings: tuple[str, ...] = ()) -> None:
        self.lock = threading.RLock()
        self.state: int | None = None
        self.turn = locks.Turn(None)
        self.descriptors = locks.Descriptors(path)
        self._path = path
        self._mode = mode
        self._settings = settings
        self._file: sqlite3.Connection | None = None
        self.cursor: sqlite3.Cursor | None = None
        self._thread = 0
        self._files: tuple[os.stat_result, os.stat_result] | None = None  # as in `_carried`
        with locks.registry_lock:
            _connections.add(self)

    @property
    def is_open(self) -> bool:
        return self.cursor is not None

    def guard(self) -> int | None:
        """Until `close`, no connection takes itself for the last. Returns `state`."""
        if sys.platform == "linux" and locks.HAS_RANGE_LOCKS:
            if self.state is None:
                state = self.descriptors.open(str(self._path))
                self.state, self.turn = state, locks.Turn(state)
            # In any other mode, the lock would keep every connection from writing.
            if os.pread(self.state, 1, _MODE_AT) == _WAL_MODE:
                locks.lock(self.state, locks.CONNECTED, alone=False)
        return self.state

    def file(self) -> sqlite3.Connection:
        """Call it with `lock` held."""
        if self._file is None or self.cursor is None:
            self._disconnect()
            state = self.guard()
            if state is not None and not _is_at(self._path, os.fstat(state)):
                raise FencedError(
                    "it was moved or deleted while open; save() the cluster elsewhere"
                )
            for carried, memory in _carried:
                if _is_at(self._path, carried) and not _is_at(Path(f"{self._path}-shm"), memory):
                    raise StoreError(_CARRIED)
            self._file = connect(self._path, self._mode)
            for setting in self._settings:
                self._file.execute(f"PRAGMA {setting}")
            self._guard_shared_memory()
            self.cursor = self._file.cursor()
        return self._file

    def begin(self, statement: str) -> sqlite3.Connection:
        with self.lock:
            self.roll_back()
            self._thread = threading.get_ident()
            file = self.file()
            file.execute(statement)
            return file

    def commit(self) -> None:
        with self.lock:
            self.file().execute("COMMIT")

    def roll_back(self) -> None:
        with self.lock:
            if self._file is not None and self._file.in_transaction:
                self._file.execute("ROLLBACK")

    def close(self, *, tidy: bool) -> None:
        """With `tidy`, SQLite folds the -wal file into the state file if this is its last user."""
        with self.lock:
            if tidy:
                self.descriptors.unlock()
            self._disconnect()
            self.state, self.turn = None, locks.Turn(None)
            self.descriptors.leave()

    def disconnect(self) -> None:
        """Keeps the locks of `guard`."""
        with self.lock:
            self._disconnect()

    def _disconnect(self) -> None:
        self.cursor = None
        with suppress(sqlite3.Error):
            self.roll_back()  # Closing would put that off while any cursor is still referred to.
        file, self._file = self._file, None
        if file is not None:
            file.close()

    def _can_reopen(self) -> bool:
        """Not once the process has given up its permissions, or the file has been moved."""
        needed = [f"{self._path}{side}" for side in ("", "-wal", "-shm")]
        if self.state is None:  # SQLite then deletes the side files, and makes them again.
            needed.append(str(self._path.parent))
        effective = os.access in os.supports_effective_ids
        if not all(os.access(each, os.R_OK | os.W_OK, effective_ids=effective) for each in needed):
            return False
        return self._files is not None and _is_at(self._path, self._files[0])

    def _guard_shared_memory(self) -> None:
        """Only once SQLite has it open: until then, it must be able to find the file stale."""
        if self._file is None or "immutable" in self._mode:
            return
        self._file.execute("PRAGMA schema_version")
        memory = Path(f"{self._path}-shm")
        with suppress(FileNotFoundError):
            self._files = self._path.stat(), memory.stat()
            if self.state is not None:
                locks.lock(self.descriptors.open(str(memory)), locks.SHM_IN_USE, alone=False)

    def _pause(self) -> bool:
        """Close it and keep its lock, unless another thread is using it."""
        if not self.lock.acquire(timeout=_FORK_POLL_SECONDS):
            return False
        was_open = self.is_open
        if self._file is not None and self._file.in_transaction:
            if self._thread != threading.get_ident():
                self.lock.release()
                return False
        elif not (was_open and self._files) or self._can_reopen():
            self._disconnect()
        _paused[self] = was_open
        return True

    def _resume(self) -> None:
        """At once, while that is known to be possible. If it fails, the next use tries again."""
        with suppress(StoreError, *FAILURES):
            self.file()

    def _abandon(self) -> None:
        if self._file is not None:
            # Closing it, even at exit, might undo a transaction or delete the -wal file.
            ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._file))
            _carried.extend([self._files] if self._files else [])
        self._file = self.cursor = self.state = None
        self.turn = locks.Turn(None)
        self.lock = threading.RLock()


def _is_at(path: Path, file: os.stat_result) -> bool:
    return path.exists() and os.path.samestat(file, path.stat())


def _before_fork() -> None:
    _forking.acquire()
    deadline = time.monotonic() + _FORK_PATIENCE
    while True:
        locks.registry_lock.acquire()
        busy = [each for each in _connections if each not in _paused]
        if not busy or time.monotonic() > deadline:
            return
        locks.registry_lock.release()
        if sum(each._pause() for each in busy) < len(busy):
            time.sleep(_FORK_POLL_SECONDS)


def _after_fork_in_parent() -> None:
    try:
        for connection, was_open in _paused.items():
            if was_open:
                connection._resume()
    finally:
        _release()


def _release() -> None:
    while _paused:
        _paused.popitem()[0].lock.release()
    for lock in (locks.registry_lock, _forking):
        with suppress(RuntimeError):  # Ctrl-C came before it was taken.
            lock.release()


def _after_fork_in_child() -> None:
    locks.close_inherited()
    _release()
    for connection in _connections:
        connection._abandon()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
