"""One connection to PostgreSQL, on which every wait has a time limit.

It drives libpq through `psycopg.pq`, because psycopg's own connections wait for a silent server
for as long as TCP does, and a server that is merely stopped keeps TCP content for ever.
"""

import math
import os
import select
import sys
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import suppress
from functools import cached_property
from typing import Any

import psycopg
from psycopg import pq
from psycopg.conninfo import conninfo_attempts
from psycopg.pq.abc import PGresult

from fairpack.errors import StoreError
from fairpack.store.postgres_url import DatabaseUrl

Value = int | str | bytes

_BYTEA, _BIGINT, _TEXT = 17, 20, 25
_TYPES: dict[type, int] = {bytes: _BYTEA, int: _BIGINT, str: _TEXT}
_ENCODERS: dict[type, Callable[[Any], bytes]] = {
    bytes: bytes,
    int: lambda number: number.to_bytes(8, signed=True),
    str: str.encode,
}
_DECODERS: dict[int, Callable[[bytes], Value]] = {
    _BIGINT: lambda field: int.from_bytes(field, signed=True),
    _TEXT: lambda field: field.decode(errors="replace"),
}
_BINARY = pq.Format.BINARY
_IDLE = pq.TransactionStatus.IDLE
_FAILED = pq.ExecStatus.FATAL_ERROR

_REPLICATION_WAIT = b"SyncRepWaitForLSN"  # its warning has no SQLSTATE of its own
_CONNECTION_ERRORS = "08"
_POOLER = "a pooler in transaction mode cannot be used"
_HINTS = {
    "25006": "the server is read-only",
    "26000": _POOLER,
    "3F000": "the role needs a schema in its search_path in which it may create tables",
    "42501": "the role lacks a privilege",
    "42P05": _POOLER,
    "53100": "the server's disk is full",
    "55P03": "another program has the tables locked",
}


class ConnectionLostError(StoreError):
    """The server cannot be heard. A statement that was sent may have run, or may run yet."""


class StatementError(StoreError):
    """The server refused a statement, which has changed nothing. `code` is its SQLSTATE."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class Session:
    """A connection. After any exception but a `StatementError`, ask `is_ready` before using it."""

    def __init__(self, parameters: dict[str, Any], timeout: float) -> None:
        self._timeout = timeout
        self._prepared: dict[str, bytes] = {}
        self._is_spoiled = False
        warnings: list[bytes | None] = []  # the server's functions that gave them
        self._warnings = warnings
        with _forking:
            self._connection = pq.PGconn.connect_start(_conninfo(parameters))
            _sessions.add(self)
        self._connection.notice_handler = lambda notice: warnings.append(
            notice.error_field(pq.DiagnosticField.SOURCE_FUNCTION)
        )
        try:
            self._finish_connecting()
            self.execute(*_settings(timeout))
        except BaseException:
            self.close()
            raise

    def is_ready(self) -> bool:
        """Whether it is outside any transaction, and the server is not known to have hung up."""
        connection = self._connection
        if self._is_spoiled or connection.transaction_status != _IDLE:
            return False
        try:
            while _is_usable(connection.socket, 0):
                connection.consume_input()
        except psycopg.OperationalError:
            return False
        return True

    def is_read_only(self) -> bool:
        return self.execute("SHOW transaction_read_only") == [("on",)]

    @cached_property
    def last_recovery(self) -> int:
        """A time that changes when the server recovers from a crash, or a replica takes its place.

        The server then discards its statistics. Its own start time would miss a session's crash.
        """
        time = "coalesce(stats_reset, pg_postmaster_start_time())"
        statement = f"SELECT (extract(epoch FROM {time}) * 1e6)::bigint FROM pg_stat_archiver"
        return int(self.execute(statement)[0][0])

    def execute(self, statement: str, *values: Value) -> list[Any]:
        """Run one statement in one round trip, and return its rows."""
        fields = [_ENCODERS[type(value)](value) for value in values]
        types = [_TYPES[type(value)] for value in values]
        send, formats = self._connection.send_query_params, [_BINARY] * len(values)
        return _rows(self._request(send, statement.encode(), fields, types, formats, _BINARY))

    def execute_script(self, statements: str) -> None:
        """Run several statements as one transaction."""
        self._request(self._connection.send_query, statements.encode())

    def prepare(self, statement: str) -> bytes:
        """Returns the name for `execute_prepared`. Only the first time costs a round trip."""
        if (name := self._prepared.get(statement)) is None:
            name = b"fairpack_prepared_" + os.urandom(4).hex().encode()
            self._request(self._connection.send_prepare, name, statement.encode())
            self._prepared[statement] = name
        return name

    def execute_prepared(self, name: bytes, fields: Sequence[bytes], formats: Sequence[int]) -> int:
        """Returns the number of rows that it changed."""
        result = self._request(self._connection.send_query_prepared, name, fields, formats)
        return result.command_tuples or 0

    def roll_back(self) -> None:
        """End a transaction, if there is one and no statement is under way."""
        waiting = (pq.TransactionStatus.INTRANS, pq.TransactionStatus.INERROR)
        if not self._is_spoiled and self._connection.transaction_status in waiting:
            with suppress(StoreError):
                self.execute_script("ROLLBACK")

    def close(self) -> None:
        self._connection.finish()

    def abandon(self) -> None:
        """In a forked child: let go of the socket without a word to the server."""
        with suppress(psycopg.OperationalError), open(os.devnull, "wb") as nothing:  # noqa: PTH123
            # libpq still owns the number, so it must not be freed for another file.
            os.dup2(nothing.fileno(), self._connection.socket, inheritable=False)

    def _finish_connecting(self) -> None:
        connection = self._connection
        status: int = pq.PollingStatus.WRITING
        while status != pq.PollingStatus.OK:
            if status == pq.PollingStatus.FAILED or connection.status == pq.ConnStatus.BAD:
                raise ConnectionLostError(_one_line(connection.error_message))
            self._wait(to_write=status == pq.PollingStatus.WRITING)
            status = connection.connect_poll()
        connection.nonblocking = 1

    def _request(self, send: Callable[..., None], *arguments: object) -> PGresult:
        """The last statement's result. The time limit starts anew whenever any bytes move."""
        connection = self._connection
        results = []
        self._is_spoiled = True  # until the whole answer has been read
        try:
            send(*arguments)
            while connection.flush():
                self._wait(to_write=True)
                connection.consume_input()
            while True:
                while connection.is_busy():
                    self._wait()
                    connection.consume_input()
                if (result := connection.get_result()) is None:
                    break
                results.append(result)
                if result.status == _FAILED:
                    _raise_if_fatal(result)
        except psycopg.OperationalError as error:
            cause = _one_line(str(error).encode()).removeprefix("consuming input failed: ")
            raise ConnectionLostError(f"the connection was lost: {cause}") from None
        if self._warnings:
            self._check_warnings()
        self._is_spoiled = False
        if results[-1].status == _FAILED:
            raise _refusal(results[-1])
        return results[-1]

    def _check_warnings(self) -> None:
        """A commit whose wait for a synchronous replica is cancelled succeeds, with a warning."""
        if _REPLICATION_WAIT in self._warnings:
            raise ConnectionLostError("the wait for the server's replica was cancelled")
        self._warnings.clear()

    def _wait(self, *, to_write: bool = False) -> None:
        if not _is_usable(self._connection.socket, self._timeout, to_write=to_write):
            raise ConnectionLostError(f"the server did not answer within {self._timeout:g} s")


def connect(url: DatabaseUrl, *, to_write: bool) -> Session:
    """A session with the first of the URL's servers that answers, and is a primary if need be."""
    causes = []
    for parameters in _find_servers(url):
        try:
            session = Session(parameters, url.timeout)
            if not (to_write and session.is_read_only()):
                return session
            session.close()
            causes.append("the server is a replica or is read-only, and a writer needs the primary")
        except StoreError as error:
            causes.append(str(error))
    raise ConnectionLostError(f"cannot connect: {'; '.join(dict.fromkeys(causes))}")


def _find_servers(url: DatabaseUrl) -> list[dict[str, Any]]:
    """The parameters for each address. Only a thread can put a limit on looking up a name."""
    defaults = {"fallback_application_name": "fairpack", "keepalives_idle": math.ceil(url.timeout)}
    parameters: dict[str, Any] = defaults | url.parameters | {"client_encoding": "UTF8"}
    servers: Future[list[dict[str, Any]] | str] = Future()

    def look_up() -> None:
        try:
            servers.set_result(conninfo_attempts(parameters))
        except (psycopg.Error, ValueError) as error:
            servers.set_result(str(error))

    try:
        threading.Thread(target=look_up, daemon=True).start()
    except RuntimeError:  # the interpreter is shutting down
        look_up()
    if not wait([servers], url.timeout).done:
        raise ConnectionLostError(f"cannot connect: no address was found in {url.timeout:g} s")
    if isinstance(found := servers.result(), str):
        raise ConnectionLostError(f"cannot connect: {found}")
    return found


def _settings(timeout: float) -> tuple[str, ...]:
    """A statement with its values, which overrides whatever defaults would break a promise."""
    seconds, milliseconds = math.ceil(timeout), math.ceil(timeout * 1000)
    settings = {
        "default_transaction_isolation": "read committed",
        "client_min_messages": "warning",
        "statement_timeout": 0,
        "transaction_timeout": 0,
        "idle_session_timeout": 0,
        "lock_timeout": math.ceil(milliseconds / 2),
        # A reader that is paused must not hold back VACUUM for ever.
        "idle_in_transaction_session_timeout": 60_000 + milliseconds,
        # So that the server ends the session, and frees the lock, of a machine that has vanished.
        "tcp_keepalives_idle": seconds,
        "tcp_keepalives_interval": math.ceil(seconds / 3),
        "tcp_keepalives_count": 3,
        "tcp_user_timeout": 2000 * seconds,
        # Every statement follows a primary key, whatever size its table had when it was planned.
        "enable_seqscan": "off",
        "enable_bitmapscan": "off",
        "plan_cache_mode": "force_generic_plan",
        "jit": "off",
    }
    statement = """
        SELECT set_config(name, value, false)
        FROM unnest(string_to_array($1, ','), string_to_array($2, ',')) AS wanted (name, value)
        WHERE current_setting(name, true) IS NOT NULL
        UNION ALL
        SELECT set_config('synchronous_commit', CASE current_setting('synchronous_commit')
            WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false)
    """
    return statement, ",".join(settings), ",".join(map(str, settings.values()))


def _conninfo(parameters: dict[str, Any]) -> bytes:
    def quoted(value: object) -> str:
        return "'" + str(value).replace("\\", "\\\\").replace("'", "\\'") + "'"

    pairs = (f"{key}={quoted(value)}" for key, value in parameters.items())
    return " ".join(pairs).encode(errors="surrogateescape")


def _is_usable(socket: int, seconds: float, *, to_write: bool = False) -> bool:
    """Waits until the socket can be read, or written if that is asked, or has failed."""
    if sys.platform != "win32" and hasattr(select, "poll"):
        poll = select.poll()
        poll.register(socket, select.POLLIN | select.POLLOUT if to_write else select.POLLIN)
        return bool(poll.poll(seconds * 1000))
    return any(select.select([socket], [socket] if to_write else [], [socket], seconds))


def _rows(result: PGresult) -> list[Any]:
    """Columns of types other than bigint and text are left as bytes."""
    columns = []
    for column in range(result.nfields):
        decode = _DECODERS.get(result.ftype(column), bytes)
        fields = (result.get_value(row, column) for row in range(result.ntuples))
        columns.append([None if field is None else decode(field) for field in fields])
    return list(zip(*columns, strict=True))


def _field(result: PGresult, field: int) -> str:
    return _one_line(result.error_field(field) or b"")


def _raise_if_fatal(result: PGresult) -> None:
    """Only a plain ERROR from the server itself shows that a statement has changed nothing."""
    severity = _field(result, pq.DiagnosticField.SEVERITY_NONLOCALIZED)
    code = _field(result, pq.DiagnosticField.SQLSTATE)
    if severity != "ERROR" or code.startswith(_CONNECTION_ERRORS):
        raise ConnectionLostError(f"the connection was lost: {_one_line(result.error_message)}")


def _refusal(result: PGresult) -> StatementError:
    code = _field(result, pq.DiagnosticField.SQLSTATE)
    message = _field(result, pq.DiagnosticField.MESSAGE_PRIMARY)
    return StatementError(f"{_HINTS.get(code, 'the server refused')}: {message}", code)


def _one_line(message: bytes) -> str:
    """The first line, which has the cause. Later ones only guess."""
    line = message.decode(errors="replace").strip().partition("\n")[0]
    return " ".join("".join(c if c.isprintable() else " " for c in line).split())


def _abandon_all() -> None:
    """Even a session that another thread is still opening may later hold a writer's lock."""
    global _forking
    _forking = threading.RLock()
    for session in list(_sessions):
        session.abandon()
    _sessions.clear()


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()
_forking = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=lambda: _forking.acquire(),
        after_in_parent=lambda: _forking.release(),
        after_in_child=_abandon_all,
    )
