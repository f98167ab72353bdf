"""The three tables in PostgreSQL, which all clusters of a schema share, and how they are read.

A snapshot, or a commit too large for one statement, is a *series* of parts with a random number. It
is written part by part, and counts only once the cluster's row or a row of the log names it.
"""

from collections.abc import Iterator
from contextlib import suppress

from fairpack import _core
from fairpack.errors import StoreError
from fairpack.store.backend import CommitId, DamageError, Head, StoredCommit, View
from fairpack.store.postgres_session import Session, StatementError

SNAPSHOT = 0  # in place of a commit's number, for the parts of a snapshot

_NAME, _NUMBER, _BYTES = 'text COLLATE "C" NOT NULL', "bigint NOT NULL", "bytea NOT NULL"
_COLUMNS = {
    "fairpack_clusters": {
        "name": _NAME,
        "fairpack_format": _NUMBER,
        "cluster_id": _BYTES,
        "writer": _NUMBER,
        "epoch": _NUMBER,
        "snapshot_series": _NUMBER,
        "snapshot_commit": _NUMBER,
        "snapshot_writer": _NUMBER,
        "last_commit": _NUMBER,
        "last_allocation_id": _NUMBER,
        "last_event_number": _NUMBER,
        "reserved_ids": f"{_NUMBER} DEFAULT 0",
        "reserved_events": f"{_NUMBER} DEFAULT 0",
        "reserved_since": f"{_NUMBER} DEFAULT 0",  # `Session.last_recovery` at the time
    },
    "fairpack_log": {
        "cluster": _NAME,
        "number": _NUMBER,
        "checksum": _NUMBER,
        "writer": _NUMBER,
        "series": _NUMBER,  # 0 if `effects` has it all
        "effects": _BYTES,
    },
    "fairpack_parts": {
        "cluster": _NAME,
        "commit_number": _NUMBER,
        "series": _NUMBER,
        "number": _NUMBER,
        "bytes": _BYTES,
    },
}
_KEYS = {
    "fairpack_clusters": "name",
    "fairpack_log": "cluster, number",
    "fairpack_parts": "cluster, commit_number, series, number",
}
_ALREADY_EXISTS = ("23505", "42710", "42P07")
_COMMITS_AT_A_TIME = 1000
_PARTS_AT_A_TIME = 32


def create_tables(session: Session) -> None:
    """Of two that race, one waits for the other, fails, and finds them made."""
    if has_tables(session):
        return
    statements = []
    for table, columns in _COLUMNS.items():
        definitions = ", ".join(f"{column} {kind}" for column, kind in columns.items())
        statements.append(f"CREATE TABLE {table} ({definitions}, PRIMARY KEY ({_KEYS[table]}))")
    # Compressing takes longer than writing.
    statements.append("ALTER TABLE fairpack_log ALTER effects SET STORAGE EXTERNAL")
    statements.append("ALTER TABLE fairpack_parts ALTER bytes SET STORAGE EXTERNAL")
    try:
        session.execute_script("; ".join(statements))
    except StatementError as error:
        if error.code not in _ALREADY_EXISTS or not has_tables(session):
            raise


def has_tables(session: Session) -> bool:
    """False if there are none, and an error if they are not ones that we can use."""
    found: dict[str, set[str]] = {}
    for table, column in session.execute(
        """
        SELECT relname::text, attname::text
        FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
        WHERE relname = ANY (string_to_array($1, ',')::name[]) AND pg_table_is_visible(pg_class.oid)
        """,
        ",".join(_COLUMNS),
    ):
        found.setdefault(table, set()).add(column)
    foreign = [table for table in found if not found[table] >= _COLUMNS[table].keys()]
    missing = [table for table in _COLUMNS if table not in found]
    if not found or not (foreign or missing):
        return bool(found)
    if "fairpack_format" in found.get("fairpack_clusters", ()):
        _refuse_newer_tables(session)
    if foreign:
        raise StoreError(
            f"the table {foreign[0]} is not fairpack's; use another schema or database"
        )
    raise DamageError(f"the table {missing[0]} is missing")


def _refuse_newer_tables(session: Session) -> None:
    with suppress(StatementError):
        [(version,)] = session.execute("SELECT max(fairpack_format)::bigint FROM fairpack_clusters")
        if version and version > _core.FORMAT_VERSION:
            raise StoreError(
                f"the tables have format version {version}, and this fairpack reads up to "
                f"{_core.FORMAT_VERSION}; upgrade fairpack"
            )


class PostgresView(View):
    """One cluster, in a transaction that the session has begun."""

    def __init__(self, session: Session, cluster: str, *, has_tables: bool) -> None:
        self._session = session
        self._cluster = cluster
        self._has_tables = has_tables

    def head(self) -> Head | None:
        statement = """
            SELECT fairpack_format, cluster_id, writer, snapshot_commit, snapshot_writer,
                last_commit, last_allocation_id, last_event_number,
                reserved_ids, reserved_events, reserved_since
            FROM fairpack_clusters WHERE name = $1
        """
        if not self._has_tables:
            return None
        if not (rows := self._session.execute(statement, self._cluster)):
            logged = "SELECT number FROM fairpack_log WHERE cluster = $1 LIMIT 1"
            if self._session.execute(logged, self._cluster):
                raise DamageError("its row in fairpack_clusters is missing, though its log is not")
            return None
        version, cluster_id, writer, snapshot_commit, snapshot_writer, *rest = rows[0]
        last_commit, last_id, last_event, reserved_ids, reserved_events, reserved_since = rest
        is_reserved = reserved_ids > last_id or reserved_events > last_event
        may_have_lost = is_reserved and reserved_since != self._session.last_recovery
        return Head(
            version,
            int.from_bytes(cluster_id),
            writer,
            CommitId(snapshot_commit, snapshot_writer),
            last_commit,
            last_id,
            last_event,
            reserved=(reserved_ids, reserved_events) if may_have_lost else (0, 0),
            may_have_lost=may_have_lost,
        )

    def snapshot_parts(self) -> Iterator[bytes]:
        statement = "SELECT snapshot_series FROM fairpack_clusters WHERE name = $1"
        for (series,) in self._session.execute(statement, self._cluster):
            yield from self._parts(SNAPSHOT, series)

    def snapshot_bytes(self) -> int:
        statement = f"""
            SELECT coalesce(sum(octet_length(bytes)), 0) FROM fairpack_parts
            WHERE cluster = $1 AND commit_number = {SNAPSHOT}
                AND series = (SELECT snapshot_series FROM fairpack_clusters WHERE name = $1)
        """
        return int(self._session.execute(statement, self._cluster)[0][0])

    def commits(self, after: int) -> Iterator[StoredCommit]:
        statement = f"""
            SELECT number, checksum, effects, writer, series FROM fairpack_log
            WHERE cluster = $1 AND number > $2 ORDER BY number LIMIT {_COMMITS_AT_A_TIME}
        """
        while True:
            rows = self._session.execute(statement, self._cluster, after)
            for number, checksum, effects, writer, series in rows:
                whole = b"".join(self._parts(number, series)) if series else effects
                yield StoredCommit(number, checksum, whole, writer)
            if len(rows) < _COMMITS_AT_A_TIME:
                return
            after = rows[-1][0]

    def writer_of(self, number: int) -> int | None:
        statement = "SELECT writer FROM fairpack_log WHERE cluster = $1 AND number = $2"
        rows = self._has_tables and self._session.execute(statement, self._cluster, number)
        return rows[0][0] if rows else None

    def _parts(self, commit_number: int, series: int) -> Iterator[bytes]:
        statement = f"""
            SELECT number, bytes FROM fairpack_parts
            WHERE cluster = $1 AND commit_number = $2 AND series = $3 AND number > $4
            ORDER BY number LIMIT {_PARTS_AT_A_TIME}
        """
        after = -1
        while rows := self._session.execute(statement, self._cluster, commit_number, series, after):
            yield from (part for _, part in rows)
            after = rows[-1][0]
