"""Appends a writer's commits to the log in PostgreSQL.

A crash of the server can lose commits that did not wait for the disk. So that their ids are not
issued again, a writer with `sync=False` reserves ids ahead, in a commit that does wait.
"""

from contextlib import suppress

from fairpack.errors import StoreError
from fairpack.store import postgres_changes
from fairpack.store.backend import FencedError, NewCommit, NotStoredError
from fairpack.store.postgres_changes import WITHOUT_WAITING, PostgresChanges, why_fenced
from fairpack.store.postgres_session import StatementError
from fairpack.store.postgres_writer import Writer

_RESERVE = 100_000
_FENCE = "name = $1 AND writer = $2 AND epoch = $3"


def _appending(changes: str = "", condition: str = "") -> str:
    return f"""
        WITH head AS (
            UPDATE fairpack_clusters SET last_commit = $4,
                last_allocation_id = greatest(last_allocation_id, $6),
                last_event_number = greatest(last_event_number, $7) {changes}
            WHERE {_FENCE} AND last_commit = $4::bigint - 1 {condition}
            RETURNING name
        )
        INSERT INTO fairpack_log SELECT name, $4, $5::bigint, $2, $8::bigint, $9::bytea FROM head
    """


_NO_RESERVE = "reserved_ids = 0, reserved_events = 0"
_APPEND = _appending(f", {_NO_RESERVE}")
_APPEND_WITHOUT_WAITING = _appending(condition=f"AND {WITHOUT_WAITING}")
_APPEND_AND_RESERVE = _appending(
    ", reserved_ids = $10, reserved_events = $11, reserved_since = $12"
)
_FORMATS = [0] * 8 + [1]  # text, but for the effects


class PostgresLog:
    def __init__(self, writer: Writer, changes: PostgresChanges, *, sync: bool) -> None:
        self._writer = writer
        self._changes = changes
        self._sync = sync
        self._cluster = writer.cluster.encode()
        # The epoch in which ids were last reserved, the highest id, and the highest event number.
        self._reserved = (0, 0, 0)

    def append(self, commit: NewCommit) -> None:
        number, checksum, effects, last_id, last_event = commit
        writer, series = self._writer, 0
        writer.last_commit = number - 1
        try:
            writer.ready_session()
            if len(effects) > postgres_changes.PART_BYTES:
                series, effects = self._changes.add_commit_parts(number, effects), b""
            statement, reserve = (
                (_APPEND, ()) if self._sync else self._unsynced(last_id, last_event)
            )
            name = writer.session.prepare(statement)
        except FencedError:
            raise
        except StoreError as error:
            raise NotStoredError(str(error)) from None
        numbers = (writer.token, writer.epoch, number, checksum, last_id, last_event, series)
        fields = [self._cluster, *(b"%d %d %d %d %d %d %d" % numbers).split(), effects]
        formats = _FORMATS
        if reserve:
            fields += [b"%d" % each for each in reserve]
            formats = _FORMATS + [0] * len(reserve)
        try:
            is_stored = writer.session.execute_prepared(name, fields, formats)
        except StatementError as error:
            raise NotStoredError(str(error)) from None
        if not is_stored:
            raise why_fenced(writer)
        writer.last_commit = number
        if reserve:
            self._reserved = (writer.epoch, reserve[0], reserve[1])

    def finish(self) -> None:
        """Wait for the disk, and give up the reserved ids, unless commits have been lost."""
        writer = self._writer
        statement = (
            f"UPDATE fairpack_clusters SET {_NO_RESERVE} WHERE {_FENCE} AND last_commit >= $4"
        )
        if self._reserved[0] and writer.session.is_ready():
            with suppress(StoreError):
                writer.session.execute(statement, *writer.identity(), writer.last_commit or 0)

    def _unsynced(self, last_id: int, last_event: int) -> tuple[str, tuple[int, ...]]:
        """The statement for a commit that need not wait, and its values from $10 on."""
        epoch, highest_id, highest_event = self._reserved
        if epoch == self._writer.epoch and last_id <= highest_id and last_event <= highest_event:
            return _APPEND_WITHOUT_WAITING, ()
        reserve = (min(last + _RESERVE, 2**63 - 1) for last in (last_id, last_event))
        return _APPEND_AND_RESERVE, (*reserve, self._writer.session.last_recovery)
