"""A cluster's place in a PostgreSQL database."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial

from fairpack.errors import StoreError
from fairpack.store.backend import (
    Backend,
    Change,
    Head,
    NewCommit,
    NotStoredError,
    View,
)
from fairpack.store.postgres_changes import (
    WITHOUT_WAITING,
    PostgresChanges,
    new_series,
    pieces,
    why_fenced,
)
from fairpack.store.postgres_log import PostgresLog
from fairpack.store.postgres_session import ConnectionLostError, Session, connect
from fairpack.store.postgres_tables import SNAPSHOT, PostgresView, create_tables, has_tables
from fairpack.store.postgres_url import read_url
from fairpack.store.postgres_writer import Writer, is_alive

_ADD_FIRST_PART = f"""
    INSERT INTO fairpack_parts SELECT $1, {SNAPSHOT}, $2, $3, $4 WHERE {WITHOUT_WAITING}
    ON CONFLICT DO NOTHING
"""
_INITIALISE = f"""
    WITH head AS (
        INSERT INTO fairpack_clusters AS old
        SELECT $1, $4, $5, $2, $3, $6, $7, $8, $9, $10, $11 WHERE $13 = (
            SELECT count(*) FROM fairpack_parts
            WHERE cluster = $1 AND commit_number = {SNAPSHOT} AND series = $6
        )
        ON CONFLICT (name) DO UPDATE SET
            (fairpack_format, cluster_id, writer, epoch, snapshot_series, snapshot_commit,
                snapshot_writer, last_commit, last_allocation_id, last_event_number)
            = ($4, $5, $2, $3, $6, $7, $8, $9, $10, $11)
        WHERE old.writer = $12 OR old.writer = $2 AND old.epoch <= $3 AND old.snapshot_series = $6
        RETURNING name
    ),
    log AS (DELETE FROM fairpack_log WHERE cluster = (SELECT name FROM head))
    SELECT name FROM head
"""


class PostgresBackend(Backend):
    """It has one session, which is the writer's from `announce` to `resign`."""

    def __init__(self, url: str) -> None:
        self._url = read_url(url)
        self.name = self._url.name
        self._reader: Session | None = None
        self._writer: Writer | None = None
        self._has_tables = False

    @contextmanager
    def reading(self) -> Iterator[View]:
        session = self._writer.repeat(self._begin) if self._writer else self._begin_as_reader()
        try:
            yield PostgresView(session, self._url.cluster, has_tables=self._has_tables)
        except GeneratorExit:  # collected after Ctrl-C, when the session may be in other use
            raise
        except BaseException:
            session.roll_back()
            raise
        session.roll_back()

    def announce(self, token: int, *, sync: bool) -> None:
        writer = Writer(self._url, token, self._primary())
        self._changes = PostgresChanges(writer)
        self._log = PostgresLog(writer, self._changes, sync=sync)
        self._writer, self._reader = writer, None
        writer.repeat(writer.lock)

    def is_alive(self, writer: int) -> bool:
        """Only the primary knows, as locks are not replicated."""
        return is_alive(self._writer.ready_session() if self._writer else self._primary(), writer)

    def claim(self, previous: int) -> bool:
        return self._announced().claim(previous)

    def initialise(self, previous: Head | None, head: Head, parts: Iterable[bytes]) -> bool:
        writer = self._announced()
        writer.repeat(create_tables)
        series, count = new_series(), 0
        for count, piece in enumerate((p for part in parts for p in pieces(part)), 1):
            writer.repeat(partial(self._add_first_part, series, count, piece))
        values = (
            *(head.version, head.cluster_id.to_bytes(16), series, *head.snapshot),
            *(head.last_commit, head.last_allocation_id, head.last_event_number),
            *(previous.writer if previous else 0, count),
        )
        writer.last_commit = head.last_commit
        if writer.repeat(lambda session: session.execute(_INITIALISE, *writer.identity(), *values)):
            return True
        if not writer.repeat(self._has_cluster):
            raise StoreError("the database has lost a part of the snapshot; try again")
        return False

    def append(self, commit: NewCommit) -> None:
        self._announced()
        self._log.append(commit)

    def confirm(self) -> None:
        writer = self._announced()
        statement = "SELECT 1 FROM fairpack_clusters WHERE name = $1 AND writer = $2"
        if not writer.repeat(lambda session: session.execute(statement, *writer.identity()[:2])):
            raise why_fenced(writer)

    def settle(self) -> None:
        if self._writer:
            self._writer.session.roll_back()
            self._writer.ready_session()
        elif self._reader:
            self._reader.roll_back()

    def changing(self) -> AbstractContextManager[Change]:
        self._announced()
        return nullcontext(self._changes)

    def resign(self) -> None:
        if (writer := self._writer) is None:
            return
        is_unlocked = False
        try:
            self._log.finish()
            is_unlocked = writer.unlock()
        finally:
            if not is_unlocked:
                writer.session.close()
            self._reader, self._writer = writer.session, None

    def close(self) -> None:
        self.resign()
        if self._reader:
            self._reader.close()

    def abandon(self) -> None:
        if session := self._writer.session if self._writer else self._reader:
            session.abandon()

    def _primary(self) -> Session:
        """A reader's session, which from now on is with the primary."""
        with suppress(ConnectionLostError):
            if self._reader and self._reader.is_ready() and not self._reader.is_read_only():
                return self._reader
        self.close()
        self._reader = connect(self._url, to_write=True)
        return self._reader

    def _announced(self) -> Writer:
        if self._writer is None:
            raise NotStoredError("the cluster has been closed")
        return self._writer

    def _begin_as_reader(self) -> Session:
        """A reader tries only one new connection, as its caller can simply ask again."""
        if self._reader:
            with suppress(ConnectionLostError):
                if self._reader.is_ready():
                    return self._begin(self._reader)
            self._reader.close()
        self._reader = connect(self._url, to_write=False)
        return self._begin(self._reader)

    def _begin(self, session: Session) -> Session:
        self._has_tables = self._has_tables or has_tables(session)
        session.execute_script("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY")
        return session

    def _add_first_part(self, series: int, number: int, piece: bytes, session: Session) -> None:
        session.execute(_ADD_FIRST_PART, self._url.cluster, series, number, piece)

    def _has_cluster(self, session: Session) -> bool:
        return PostgresView(session, self._url.cluster, has_tables=True).head() is not None
