"""A state file as a backend."""

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import partial
from pathlib import Path

from fairpack.errors import StoreError
from fairpack.store import sqlite_locks as locks
from fairpack.store.backend import Backend, Change, Head, NewCommit, View
from fairpack.store.sqlite_connection import FAILURES, translated
from fairpack.store.sqlite_reader import Evidence, MarkedTables, Reader
from fairpack.store.sqlite_tables import TableChange, Tables
from fairpack.store.sqlite_writer import Writer


class SqliteBackend(Backend):
    """Between its calls, only a writer keeps the file open."""

    def __init__(self, path: Path) -> None:
        self.name = str(path)
        self._path = path
        self._writer: Writer | None = None
        self._reader: Reader | None = None
        self._view: Tables | None = None  # through the writer's connection
        self._sync_failed = False

    def reading(self) -> AbstractContextManager[View]:
        return self._reading(Reader(self._path))

    def salvaging(self) -> list[Callable[[], AbstractContextManager[View]]]:
        readers = (Reader(self._path, is_rescue=True, use_wal=each) for each in (True, False))
        return [partial(self._reading, reader) for reader in readers]

    def announce(self, token: int, *, sync: bool) -> None:
        self.resign()
        with self.reading() as view:
            head = view.head()
        with self._using():
            self._writer = Writer(self._path, token, sync=sync)
            self._writer.announce(is_current=head is not None and head.is_current)

    def is_alive(self, writer: int) -> bool:
        if not locks.HAS_RANGE_LOCKS:
            with self._using():
                return locks.TokenFile(self._path, writer).is_held()
        descriptors = locks.Descriptors(self._path)
        try:
            with self._using():
                return locks.is_locked(descriptors.open(self.name), locks.token_range(writer))
        finally:
            descriptors.leave()

    def claim(self, previous: int) -> bool:
        with self._using():
            return self._announced().claim(previous)

    def initialise(self, previous: Head | None, head: Head, parts: Iterable[bytes]) -> bool:
        with self._using():
            return self._announced().initialise(previous, head, parts)

    def append(self, commit: NewCommit) -> None:
        assert self._writer is not None
        try:
            self._writer.append(commit)
        except FAILURES as error:
            code = getattr(error, "sqlite_errorcode", None)
            self._sync_failed = code == sqlite3.SQLITE_IOERR_FSYNC
            raise translated(error) from None

    def confirm(self) -> None:
        with self._using():
            self._announced().confirm()

    def settle(self) -> None:
        self._end()
        if self._sync_failed:  # The commit is not visible now, and yet may be after a crash.
            raise StoreError("the disk failed to confirm a write")

    @contextmanager
    def changing(self) -> Iterator[Change]:
        with self._using():
            writer = self._announced()
            yield TableChange(writer.begin())
            writer.commit()
            writer.limit_wal()

    def vacuum(self, live_bytes: int, *, at_once: bool) -> None:
        with self._using():
            self._announced().vacuum(live_bytes, at_once=at_once)

    def resign(self) -> None:
        self._end()
        if self._writer is not None:
            self._writer.resign()
        self._writer = None

    def close(self) -> None:
        self._end()
        if self._writer is not None:
            self._writer.close()
        self._writer = None

    def abandon(self) -> None:
        if self._writer is not None:
            self._writer.abandon()

    def _announced(self) -> Writer:
        assert self._writer is not None
        return self._writer

    @contextmanager
    def _reading(self, reader: Reader) -> Iterator[View]:
        with self._using():
            if self._writer is not None and self._writer.has_claimed:
                evidence = Evidence(self._path)
                self._view = MarkedTables(self._writer.connection.begin("BEGIN"), evidence)
                yield self._view
            else:
                self._reader = reader
                yield reader.open()

    @contextmanager
    def _using(self) -> Iterator[None]:
        """Translates errors, and leaves no transaction open, nor finds one that Ctrl-C has left."""
        self._end()
        try:
            yield
        except GeneratorExit:
            raise  # It is being freed long after Ctrl-C, perhaps during another transaction.
        except BaseException as error:
            self._end()
            if isinstance(error, FAILURES):
                raise translated(error) from None
            raise
        self._end()

    def _end(self) -> None:
        with suppress(*FAILURES):
            if self._reader is not None:
                self._reader.close()
            if self._view is not None:
                self._view.end()
            self._reader = self._view = None
            if self._writer is not None:
                self._writer.end()
