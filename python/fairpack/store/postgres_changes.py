"""What a writer does in PostgreSQL besides a small commit: series of parts, and compaction.

None of these statements waits for the disk. The server's log keeps their order, so a commit that
does wait makes all before it durable, and a series is counted before anything depends on it.
"""

import secrets
from collections.abc import Iterator
from typing import Any

from fairpack.errors import StoreError
from fairpack.store.backend import REPLACED, Change, CommitId, FencedError
from fairpack.store.postgres_session import Value
from fairpack.store.postgres_tables import SNAPSHOT
from fairpack.store.postgres_writer import Writer

# The time limit is for one statement's bytes to arrive, as the kernel hides their progress.
PART_BYTES = 256 << 10
WITHOUT_WAITING = "set_config('synchronous_commit', 'off', true) = 'off'"

# Deleting a row costs about as much as writing this many bytes, and a part of its own.
_ROW_BYTES = 32
_DELETED_PER_WRITTEN = 4
_ROWS_AT_A_TIME = 2048
_PARTS_AT_A_TIME = 32
_PIECES_PER_PART = 1 << 20  # room in the numbers for cutting a part that is too large

# `head` has one row if this session may write, and none if not.
_FENCE = f"""
    head AS (
        SELECT * FROM fairpack_clusters
        WHERE name = $1 AND writer = $2 AND epoch = $3 AND last_commit >= $4 AND {WITHOUT_WAITING}
        FOR NO KEY UPDATE
    )
"""
_ADD_PART = "done AS (INSERT INTO fairpack_parts SELECT $1, $5, $6, $7, $8 FROM head RETURNING 1)"
_SWITCH = f"""
    done AS (
        UPDATE fairpack_clusters
        SET snapshot_series = $5, snapshot_commit = $6, snapshot_writer = $7
        WHERE name = $1 AND $6 <= (SELECT last_commit FROM head) AND $8 = (
            SELECT count(*) FROM fairpack_parts
            WHERE cluster = $1 AND commit_number = {SNAPSHOT} AND series = $5
        )
        RETURNING 1
    )
"""


def _deletion(table: str, data: str, condition: str, order: str, most: int) -> str:
    """Deletes the first rows that meet the condition, until they have cost $5."""
    cost = f"octet_length({data}) / {_DELETED_PER_WRITTEN} + {_ROW_BYTES}"
    return f"""
        old AS (
            SELECT ctid, {cost} AS cost, {order}
            FROM {table} WHERE cluster = $1 AND {condition} ORDER BY {order} LIMIT {most}
        ),
        totals AS (SELECT ctid, sum(cost) OVER (ORDER BY {order}) - cost AS before FROM old),
        done AS (
            DELETE FROM {table} WHERE ctid = ANY (ARRAY(SELECT ctid FROM totals WHERE before < $5))
            RETURNING {cost}
        )
    """


def _deletion_of_parts(condition: str) -> str:
    order = "commit_number, series, number"
    return _deletion("fairpack_parts", "bytes", condition, order, _PARTS_AT_A_TIME)


_IN_SNAPSHOT = "<= (SELECT least(snapshot_commit, $6) FROM head)"
_DELETE_COMMITS = _deletion(
    "fairpack_log", "effects", f"number {_IN_SNAPSHOT}", "number", _ROWS_AT_A_TIME
)
_DELETE_COMMITS_PARTS = _deletion_of_parts(
    f"commit_number > {SNAPSHOT} AND commit_number {_IN_SNAPSHOT}"
)
_DELETE_SPARE_PARTS = _deletion_of_parts(
    f"commit_number = {SNAPSHOT} AND series <> (SELECT snapshot_series FROM head)"
)
_DELETE_UNFINISHED_COMMITS = _deletion_of_parts("commit_number > (SELECT last_commit FROM head)")


def new_series() -> int:
    return 1 + secrets.randbits(62)


def pieces(part: bytes) -> Iterator[bytes]:
    return (part[at : at + PART_BYTES] for at in range(0, len(part), PART_BYTES))


class PostgresChanges(Change):
    """One writer's. Each method is atomic by itself, and leaves the state whole."""

    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._begin_series()

    def add_spare_part(self, number: int, part: bytes) -> None:
        for at, piece in enumerate(pieces(part), number * _PIECES_PER_PART):
            self._spare_count += 1
            self._run(_ADD_PART, SNAPSHOT, self._spare_series, at, piece)

    def switch_snapshot(self, last: CommitId) -> None:
        series, count = self._spare_series, self._spare_count
        self._begin_series()
        if not self._run(_SWITCH, series, last.number, last.writer, count):
            raise StoreError("the database has lost a part of the new snapshot")

    def delete_spare_parts(self, budget: int) -> int:
        self._begin_series()
        return self._run(_DELETE_SPARE_PARTS, budget)

    def delete_commits(self, up_to: int, budget: int) -> int:
        cost = self._run(_DELETE_COMMITS, budget, up_to)
        return cost or self._run(_DELETE_COMMITS_PARTS, budget, up_to)

    def add_commit_parts(self, number: int, effects: bytes) -> int:
        """Returns their series. All are stored, as long as the writer's session is the same."""
        while self._run(_DELETE_UNFINISHED_COMMITS, _PARTS_AT_A_TIME * PART_BYTES):
            pass
        series, session = new_series(), self._writer.session
        for at, piece in enumerate(pieces(effects)):
            self._run(_ADD_PART, number, series, at, piece)
        if self._writer.session is not session:
            raise StoreError("the connection was lost")
        return series

    def _begin_series(self) -> None:
        self._spare_series, self._spare_count = new_series(), 0

    def _run(self, action: str, *values: Value) -> int:
        """Returns the sum of what `done` returns. The values are $5 and those after it."""
        writer = self._writer
        total = "SELECT coalesce(sum(amount), 0) FROM done AS done (amount)"
        rows: list[Any] = writer.ready_session().execute(
            f"WITH {_FENCE}, {action} SELECT ({total}) FROM head",
            *writer.identity(),
            writer.last_commit or 0,
            *values,
        )
        if not rows:
            raise why_fenced(writer)
        return int(rows[0][0])


def why_fenced(writer: Writer) -> FencedError:
    cause = "another writer has taken over, or the database has lost commits"
    try:
        rows = writer.session.execute(
            "SELECT writer, last_commit FROM fairpack_clusters WHERE name = $1",
            writer.cluster,
        )
    except StoreError:
        return FencedError(cause)
    if not rows:
        return FencedError("the cluster has been deleted from the database")
    [(token, last_commit)] = rows
    if last_commit < (writer.last_commit or 0):
        cause = (
            f"the database has lost commits: it ends at {last_commit}, and this writer has "
            f"stored {writer.last_commit}"
        )
    elif token != writer.token:
        cause = REPLACED
    return FencedError(cause)
