"""Reads a cluster from a database, and checks that all of it is there."""

import logging
import shlex
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import NamedTuple, TypeVar

from fairpack import _core
from fairpack.errors import StoreError
from fairpack.store.backend import Backend, CommitId, DamageError, Head, StoredCommit, View
from fairpack.store.location import Location, backend_at, is_url

T = TypeVar("T")

_log = logging.getLogger("fairpack.store")

_DAMAGED = "the state is damaged: "


class Contents(NamedTuple):
    """A cluster, read."""

    engine: _core.Engine
    head: Head
    last: CommitId
    log_bytes: int


def load(location: Location) -> _core.Engine:
    """The state as of the last commit. A writer neither stops this nor waits for it."""
    with closing(backend_at(location)) as backend, explained(backend):
        found = read(backend, contents)
        if found.head.may_have_lost and not backend.is_alive(found.head.writer):
            warn_of_loss(backend)
        return found.engine


def warn_of_loss(backend: Backend, remedy: str = "") -> None:
    cause = "it is a backup, or the machine or a side file failed"
    _log.warning("%s: its last commits may be missing, as %s%s", backend.name, cause, remedy)


def require_state(location: Location) -> None:
    with closing(backend_at(location)) as backend, explained(backend):
        read(backend, required_head)


def read(backend: Backend, look: Callable[[View], T]) -> T:
    """Damage is believed only the second time.

    A reader of a state file sees a torn view if other code in its process drops SQLite's locks.
    """
    with suppress(DamageError), backend.reading() as view:
        return look(view)
    with backend.reading() as view:
        return look(view)


def head_of(view: View) -> Head | None:
    head = view.head()
    if head is not None and head.version > _core.FORMAT_VERSION:
        raise StoreError(
            f"the state has format version {head.version}, and this fairpack reads up to "
            f"{_core.FORMAT_VERSION}; upgrade fairpack"
        )
    return head


def required_head(view: View) -> Head:
    if (head := head_of(view)) is None:
        raise StoreError(view.absence())
    return head


def contents(view: View) -> Contents:
    head = required_head(view)
    snapshot = snapshot_of(view)
    commits = list(checked(view.commits(head.snapshot.number)))
    with engine_checks():
        engine = _core.Engine.restore(snapshot, [commit[:3] for commit in commits])
    last = CommitId(commits[-1].number, commits[-1].writer) if commits else head.snapshot
    if _core.log_position(engine) != ((head.cluster_id, last.number) if head.cluster_id else None):
        raise DamageError("its snapshot is not the one that it names")
    check_end(head, last.number)
    return Contents(engine, head, last, sum(len(commit.effects) for commit in commits))


def snapshot_of(view: View) -> bytes:
    parts = list(view.snapshot_parts())
    if not parts or not all(isinstance(part, bytes) for part in parts):
        raise DamageError("its snapshot is missing")
    return b"".join(parts)


def checked(commits: Iterable[StoredCommit]) -> Iterator[StoredCommit]:
    """The engine checks the values, and this their types."""
    for commit in commits:
        number, checksum, effects, writer = commit
        is_number = isinstance(number, int) and number > 0 and isinstance(writer, int)
        is_checksum = isinstance(checksum, int) and 0 <= checksum < 2**32
        if not (is_number and is_checksum and isinstance(effects, bytes)):
            raise DamageError(f"commit {number} is missing or altered")
        yield commit


def check_end(head: Head, last: int) -> None:
    if last < head.last_commit:
        raise DamageError(f"it ends at commit {last:,}, but {head.last_commit:,} were made")


@contextmanager
def engine_checks() -> Iterator[None]:
    """Tells the damage that the engine finds from its other refusals."""
    try:
        yield
    except StoreError as error:
        if str(error).startswith(_DAMAGED):
            raise DamageError(str(error).removeprefix(_DAMAGED)) from None
        if "not a fairpack snapshot" in str(error):
            raise DamageError("its snapshot's header is altered") from None
        raise


@contextmanager
def explained(backend: Backend) -> Iterator[None]:
    try:
        yield
    except StoreError as error:
        raise explain(backend, error) from None


def explain(backend: Backend, error: BaseException) -> StoreError:
    cause = str(error) or type(error).__name__
    if isinstance(error, DamageError):
        damaged = "URL" if is_url(backend.name) else shlex.quote(backend.name)
        cause = (
            f"{_DAMAGED}{cause}. Nothing was changed; `fairpack rescue {damaged} NEW` saves what "
            "is whole and says what was lost"
        )
    return StoreError(f"{backend.name}: {cause}")
