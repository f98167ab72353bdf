"""A writer in PostgreSQL: its lock, its epoch, and how it renews both when it reconnects.

The cluster's row names the writer by its token, and that writer's one valid session by an epoch.
Every statement that writes checks both, with the row locked. So once a claim or a new epoch has
been committed, nothing that another writer or an earlier session sent can be, whenever it arrives.
Each such statement is a transaction by itself, so a writer that is paused holds no row lock.
"""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from fairpack.errors import StoreError
from fairpack.store.postgres_session import (
    ConnectionLostError,
    Session,
    StatementError,
    Value,
    connect,
)
from fairpack.store.postgres_url import DatabaseUrl

T = TypeVar("T")

# The server needs a moment to end the session of a process that has just been killed.
_GRACE_SECONDS = 0.2
_FIRST_PAUSE, _LONGEST_PAUSE = 0.005, 0.25

_OTHER_SESSIONS = """
    FROM pg_locks
    WHERE locktype = 'advisory' AND objsubid = 1 AND (classid::bigint << 32 | objid::bigint) = $1
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
        AND pid <> pg_backend_pid()
"""
_CLAIM = """
    UPDATE fairpack_clusters SET writer = $2, epoch = $3
    WHERE name = $1 AND (writer = $4 OR writer = $2 AND epoch <= $3)
    RETURNING last_commit
"""
_NOBODY = 0


class Writer:
    """One token's sessions.

    Attributes:
        cluster: The cluster's name.
        session: The latest, which may have failed.
        epoch: That session's.
        last_commit: The last that is known to be stored. None until the token may be in the row.
    """

    def __init__(self, url: DatabaseUrl, token: int, session: Session) -> None:
        self.token = token
        self.session = session
        self.epoch = self._last_epoch = 1
        self.last_commit: int | None = None
        self.cluster = url.cluster
        self._url = url

    def lock(self, session: Session) -> None:
        """The lock is shared, as an earlier session that seems alive may still have it."""
        session.execute("SELECT pg_advisory_lock_shared($1)", self.token)

    def unlock(self) -> bool:
        """Returns whether the session is still of use."""
        with suppress(StoreError):
            if self.session.is_ready():
                self.session.execute("SELECT pg_advisory_unlock_all()")
                return True
        return False

    def claim(self, previous: int) -> bool:
        def attempt(session: Session) -> list[Any]:
            _end_sessions(session, previous)
            return session.execute(_CLAIM, *self.identity(), previous)

        self.last_commit = 0
        if rows := self.repeat(attempt):
            self.last_commit = rows[0][0]
        return bool(rows)

    def identity(self) -> tuple[Value, ...]:
        """What a statement that writes has as $1, $2 and $3."""
        return self.cluster, self.token, self.epoch

    def ready_session(self) -> Session:
        """A session that has no statement under way, and whose forerunners can commit nothing."""
        return self.session if self.session.is_ready() else self.repeat(lambda session: session)

    def repeat(self, attempt: Callable[[Session], T]) -> T:
        """Do what may safely be done twice, on new sessions until the time limit if need be."""
        deadline, pause = math.inf, _FIRST_PAUSE
        while True:
            try:
                if not self.session.is_ready():
                    deadline = min(deadline, time.monotonic() + self._url.timeout)
                    self._reconnect()
                return attempt(self.session)
            except ConnectionLostError:
                if time.monotonic() + pause > deadline:
                    raise
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)

    def _reconnect(self) -> None:
        """The old session is closed last, so that no standby finds the lock free meanwhile."""
        self._last_epoch += 1
        session = connect(self._url, to_write=True)
        try:
            self.lock(session)
            _end_sessions(session, self.token)
            if self.last_commit is not None:
                session.execute(_CLAIM, self.cluster, self.token, self._last_epoch, _NOBODY)
        except BaseException:
            session.close()
            raise
        old, self.session, self.epoch = self.session, session, self._last_epoch
        old.close()


def is_alive(session: Session, token: int) -> bool:
    deadline = time.monotonic() + _GRACE_SECONDS
    while session.execute(f"SELECT pid {_OTHER_SESSIONS}", token):
        if time.monotonic() > deadline:
            return True
        time.sleep(_GRACE_SECONDS / 20)
    return False


def _end_sessions(session: Session, token: int) -> None:
    """Fencing does not depend on this. It frees the row lock of a request that has stalled."""
    with suppress(StatementError):  # another role's sessions need pg_signal_backend
        session.execute(f"SELECT pg_terminate_backend(pid) {_OTHER_SESSIONS}", token)
