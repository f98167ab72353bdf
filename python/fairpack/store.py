"""The state file: a snapshot, and the effects of every commit since, in SQLite."""

import logging
import os
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from fairpack import _core
from fairpack.compaction import Compaction, is_mostly_free, pragma, shrinks_in_steps
from fairpack.errors import InputError, StoreError

_log = logging.getLogger(__name__)

_APPLICATION_ID = int.from_bytes(b"fpak")
_TABLES = (
    "CREATE TABLE snapshot (part INTEGER PRIMARY KEY, bytes BLOB NOT NULL)",
    "CREATE TABLE log (number INTEGER PRIMARY KEY, checksum INTEGER NOT NULL, effects BLOB NOT NULL)",  # noqa: E501
)
_APPEND = "INSERT INTO log (number, checksum, effects) VALUES (?, ?, ?)"
_PART_BYTES = 1 << 20
_MAX_WAL_BYTES = 8 << 20
# The log may grow to the snapshot's size, so that writing snapshots at most doubles the work.
_MIN_LOG_BYTES = 1 << 20
# A step of compaction writes this much, and more for each byte logged, so that it keeps up.
_STEP_BYTES = 256 << 10
_STEP_BYTES_PER_LOGGED = 4

_FOREIGN = "this is not a fairpack state file"
_CAUSES = {
    sqlite3.SQLITE_BUSY: "another program has it locked",
    sqlite3.SQLITE_CANTOPEN: "it cannot be opened; check its folder and permissions",
    sqlite3.SQLITE_CORRUPT: "the state is damaged: SQLite cannot read it",
    sqlite3.SQLITE_FULL: "the disk is full",
    sqlite3.SQLITE_IOERR: "the disk is full or failing, or the file is at a limit on its size",
    sqlite3.SQLITE_NOTADB: _FOREIGN,
    sqlite3.SQLITE_READONLY: "it cannot be written; check its permissions and its folder's",
    sqlite3.SQLITE_TOOBIG: "one commit may hold at most 1 GB of changes",
}


class _Contents(NamedTuple):
    """A state file, read."""

    engine: _core.Engine
    last_commit: int = 0  # in the log, which may be empty
    log_bytes_left: int = 0


class Store:
    """A state file's one writer. `engine` holds its state, and commits to it."""

    def __init__(self, path: Path, *, sync: bool, first: bytes | None = None) -> None:
        """Open the file and upgrade it if its format is old, or else create it.

        With `first`, a snapshot, the file must be new.
        """
        self._path = path
        self._compaction: Compaction | None = None
        self._logged = 0  # since that began
        with _explained(path), ExitStack() as resources:
            if _has_state(path) and first is not None:  # and leave no lock beside a foreign file
                raise StoreError("it already holds a cluster")
            resources.enter_context(_writer_lock(path))
            if is_new := not _has_state(path):
                found = _Contents(_core.Engine.restore(first, []) if first else _core.Engine())
            elif first is None:
                found = _read(path)
            else:
                raise StoreError("it already holds a cluster")
            self.engine = found.engine
            self._file = resources.enter_context(closing(_connect(path, "mode=rwc")))
            self._file.execute("PRAGMA auto_vacuum = INCREMENTAL")  # if new, or once vacuumed
            self._file.execute("PRAGMA journal_mode = WAL")
            self._file.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            self._file.execute(f"PRAGMA fullfsync = {int(sync)}")  # what fsync means on macOS
            self._file.execute(f"PRAGMA journal_size_limit = {_MAX_WAL_BYTES}")
            self._file.execute("PRAGMA secure_delete = FAST")
            # Neither a new file nor one in format 1 has a cluster id yet.
            stored_position = _core.log_position(self.engine)
            position = stored_position or (uuid.uuid4().int, found.last_commit)
            _core.store_commits(self.engine, position, self._append, self._recover)
            allowance = found.log_bytes_left
            if not stored_position or pragma(self._file, "user_version") < _core.FORMAT_VERSION:
                allowance = self._write_snapshot(create=is_new)
            _core.allow_log(self.engine, allowance)
            self._resources = resources.pop_all()

    def _append(self, commit: tuple[int, int, bytes, int, int]) -> None:
        self._file.execute(_APPEND, commit[:3])

    def _recover(
        self, commit: tuple[int, int, bytes, int, int], error: BaseException
    ) -> tuple[bool, BaseException]:
        if isinstance(error, sqlite3.Error):
            return False, _explain(self._path, error)
        found = self._file.execute("SELECT 1 FROM log WHERE number = ?", commit[:1]).fetchall()
        return bool(found), error

    def take_compaction_step(self) -> None:
        """Begin or go on with a compaction. A failure loses nothing, so it is only logged."""
        logged = -_core.log_bytes_left(self.engine)
        compaction, self._compaction = self._compaction, None
        if compaction is None:
            compaction = Compaction(self._file, self.engine, _MIN_LOG_BYTES)
            self._logged = 0
        self._logged += logged
        with self._compacting():
            if compaction.step(_STEP_BYTES + _STEP_BYTES_PER_LOGGED * logged):
                allowance = max(compaction.snapshot_bytes, _MIN_LOG_BYTES)
                _core.allow_log(self.engine, max(allowance - self._logged, _MIN_LOG_BYTES))
                if not shrinks_in_steps(self._file):
                    self._vacuum(allowance)
            else:
                self._compaction = compaction
                _core.allow_log(self.engine, 0)

    def compact(self) -> None:
        """Replace the log with a snapshot, all at once."""
        self._compaction = None
        with self._compacting():
            allowance = self._write_snapshot()
            _core.allow_log(self.engine, allowance)
            self._vacuum(allowance)

    @contextmanager
    def _compacting(self) -> Iterator[None]:
        _core.allow_log(self.engine, _MIN_LOG_BYTES)
        try:
            yield
        except sqlite3.Error as error:
            _log.warning("could not compact %s", _explain(self._path, error))
        finally:
            if self._compaction is None:
                _core.end_snapshot(self.engine)

    def _vacuum(self, live_bytes: int) -> None:
        if is_mostly_free(self._file, live_bytes):
            self._file.execute("VACUUM")

    def close(self) -> None:
        self._resources.close()

    def _write_snapshot(self, *, create: bool = False) -> int:
        """Replace the file's contents in one transaction. Return how much log may follow."""
        snapshot = memoryview(_core.checkpoint(self.engine))
        parts = ((snapshot[at : at + _PART_BYTES],) for at in range(0, len(snapshot), _PART_BYTES))
        with self._file as file:
            file.execute("BEGIN IMMEDIATE")
            if create:
                file.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
                for table in _TABLES:
                    file.execute(table)
            file.execute(f"PRAGMA user_version = {_core.FORMAT_VERSION}")
            file.execute("DROP TABLE IF EXISTS spare")
            file.execute("DELETE FROM log")
            file.execute("DELETE FROM snapshot")
            file.executemany("INSERT INTO snapshot (bytes) VALUES (?)", parts)
        return max(len(snapshot), _MIN_LOG_BYTES)


def locate(path: str | os.PathLike[str]) -> Path:
    """Links are followed, so that every name of a file leads to the same lock."""
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(name, str) or not name or "\0" in name:
        raise InputError(f"must be the name of a file, not {path!r:.80}", "path")
    return Path(os.path.realpath(name))


def load(path: Path) -> _core.Engine:
    """The state as of the last commit. A writer neither stops this nor waits for it."""
    require_state(path)
    with _explained(path):
        return _read(path).engine


def require_state(path: Path) -> None:
    with _explained(path):
        if not _has_state(path):
            raise StoreError("it is empty" if path.exists() else "there is no such file")


def _has_state(path: Path) -> bool:
    """False if the file is missing or empty, and an error if it is not one that we can read."""
    if not path.exists():
        return False
    if not path.is_file():
        raise StoreError(_FOREIGN)
    with _reader(path) as file:
        owner, version = pragma(file, "application_id"), pragma(file, "user_version")
        # SQLite takes a file of one byte for an empty one.
        if not (owner or version or pragma(file, "schema_version") or path.stat().st_size == 1):
            return False
    if owner != _APPLICATION_ID:
        raise StoreError(_FOREIGN)
    if version > _core.FORMAT_VERSION:
        raise StoreError(
            f"the state has format version {version}, and this fairpack reads up to "
            f"{_core.FORMAT_VERSION}; upgrade fairpack"
        )
    return True


def _read(path: Path) -> _Contents:
    with _reader(path) as file:
        parts = [part for (part,) in file.execute("SELECT bytes FROM snapshot ORDER BY part")]
        rows = file.execute("SELECT number, checksum, effects FROM log ORDER BY number").fetchall()
    if not parts or not all(isinstance(part, bytes) for part in parts):
        raise StoreError("the state is damaged: its snapshot is missing")
    for number, checksum, effects in rows:
        # The engine checks the values. SQLite lets a column hold any type.
        is_number = isinstance(number, int) and number > 0
        is_checksum = isinstance(checksum, int) and 0 <= checksum < 2**32
        if not (is_number and is_checksum and isinstance(effects, bytes)):
            raise StoreError(f"the state is damaged: commit {number} is missing or altered")
    snapshot = b"".join(parts)
    log_bytes = sum(len(effects) for _, _, effects in rows)
    return _Contents(
        _core.Engine.restore(snapshot, rows),
        last_commit=rows[-1][0] if rows else 0,
        log_bytes_left=max(max(len(snapshot), _MIN_LOG_BYTES) - log_bytes, 0),
    )


@contextmanager
def _reader(path: Path) -> Iterator[sqlite3.Connection]:
    """One consistent view, which leaves the file and its folder as they are."""
    if Path(f"{path}-wal").exists():
        mode = "mode=ro"
    elif os.access(path, os.W_OK) and os.access(path.parent, os.W_OK):
        mode = "mode=rw"  # only so that SQLite clears away the side files that it makes
    else:
        mode = "immutable=1"
    with closing(_connect(path, mode)) as file:
        file.execute("PRAGMA query_only = ON")
        file.execute("BEGIN")
        yield file


@contextmanager
def _writer_lock(path: Path) -> Iterator[None]:
    """SQLite's lock on an empty side file: portable, and given up when the process dies."""
    with closing(_connect(Path(f"{path}-lock"), "mode=rwc", timeout=0)) as lock:
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN IMMEDIATE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
                raise
            raise StoreError("it is already open in another writer") from None
        yield


def _connect(path: Path, mode: str, timeout: float = 5) -> sqlite3.Connection:
    address = f"{path.as_uri()}?{mode}"
    return sqlite3.connect(
        address, timeout, uri=True, isolation_level=None, check_same_thread=False
    )


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError, StoreError, UnicodeDecodeError) as error:
        raise _explain(path, error) from None


def _explain(path: Path, error: BaseException) -> StoreError:
    if isinstance(error, sqlite3.ProgrammingError):
        cause = "the cluster has been closed"
    elif isinstance(error, sqlite3.Error | UnicodeDecodeError):
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        cause = _CAUSES.get(code, f"the state is damaged: {error}")
    else:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return StoreError(f"{path}: {cause}")
