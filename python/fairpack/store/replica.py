"""A cluster's tie to its store, as a standby or as the one writer."""

import logging
import os
import uuid
import weakref
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from typing import TypeVar

from fairpack import _core
from fairpack.errors import StoreError
from fairpack.store import reading
from fairpack.store.backend import REPLACED, CommitId, FencedError, Head, NewCommit, View
from fairpack.store.committing import CLOSED, INHERITED, Committer, Outcome
from fairpack.store.compaction import Compactor, log_allowance, parts_of
from fairpack.store.following import Follower
from fairpack.store.gate import Gate
from fairpack.store.location import Location, backend_at, is_url

T = TypeVar("T")

_log = logging.getLogger("fairpack.store")

_ALIVE = "it is already open in another writer"
OCCUPIED = "it already holds a cluster"
_STANDBY = "this cluster is a standby, which cannot be changed until its take_over()"

_replicas: "weakref.WeakSet[Replica]" = weakref.WeakSet()


class Replica:
    """Making one does no I/O. Call `open`, `follow` or `create`, after which `engine` is set.

    Opening is following and then taking over, so a store that cannot be read is never written.
    """

    engine: _core.Engine
    _is_released = True  # if the constructor fails

    def __init__(self, location: Location, *, sync: bool) -> None:
        self._backend = backend_at(location)
        self._gate = Gate(self._backend)
        self._location = location if is_url(location) else self._backend.name
        self._sync = sync
        self._follower: Follower | None = None  # of a standby
        self._committer: Committer | None = None  # of a writer, or one that was
        self._compactor: Compactor | None = None
        self._is_closed = self._is_released = False
        _replicas.add(self)

    @property
    def is_writer(self) -> bool:
        """As far as it knows."""
        return self._committer is not None and not self._committer.refusal

    def open(self) -> None:
        """Become the writer. The store is created if it is missing, and upgraded if it is old."""
        self._call(self._open)

    def create(self, engine: _core.Engine) -> None:
        """Become the writer of a new store, which begins with the state of `engine`."""
        self._call(partial(self._create, engine))

    def follow(self) -> None:
        self._call(self._follow)

    def catch_up(self) -> int:
        """Returns how many commits were applied."""
        return self._call(self._catch_up)

    def take_over(self, *, force: bool) -> None:
        self._call(lambda: self._take_over(self._standby(), force=force))

    def take_compaction_step(self) -> None:
        self._compact(Compactor.step)

    def compact(self) -> None:
        """Replace the whole log with a snapshot."""
        self._compact(Compactor.all_at_once)

    def close(self) -> None:
        """From a signal handler, it takes effect when the call that was interrupted ends."""
        if self._is_released:
            return
        self._is_closed = True
        if self._committer:
            self._committer.refusal = self._committer.refusal or CLOSED
        self._follower = None
        try:
            self._gate.close()
        except KeyboardInterrupt:
            self._gate.close()  # The caller's `with` block will not try again.
            raise
        self._is_released = not self._gate.is_closing

    def __del__(self) -> None:
        self.close()

    def _call(self, work: Callable[[], T]) -> T:
        with reading.explained(self._backend):
            return self._gate.run(partial(self._settling, work))

    def _settling(self, work: Callable[[], T]) -> T:
        try:
            return work()
        except BaseException as error:
            # Ctrl-C can fall between a `with` statement and its block, leaving a transaction open.
            if not isinstance(error, StoreError) and (self._follower or self.is_writer):
                with suppress(StoreError):
                    self._backend.settle()
            raise

    def _open(self) -> None:
        head = reading.read(self._backend, reading.head_of)
        if not (head and head.is_current):
            self._refuse_if_alive(head)
            if self._initialise(None):
                return
            head = reading.read(self._backend, reading.head_of)
        self._refuse_if_alive(head)
        self._take_over(self._follow(), force=False)

    def _create(self, engine: _core.Engine) -> None:
        if reading.read(self._backend, reading.head_of) or not self._initialise(engine):
            raise StoreError(OCCUPIED)

    def _catch_up(self) -> int:
        if (follower := self._standby()) is None:
            return 0
        before = follower.last.number
        reading.read(self._backend, follower.catch_up)
        return follower.last.number - before

    def _follow(self) -> Follower:
        found = reading.read(self._backend, reading.contents)
        if not found.head.is_current:
            raise StoreError("it is in an old format; Cluster.open upgrades it, and then follow it")
        self.engine = found.engine
        _core.refuse_changes(self.engine, f"{self._backend.name}: {_STANDBY}")
        self._follower = Follower(found)
        return self._follower

    def _standby(self) -> Follower | None:
        """None for the writer, which has nothing to catch up with."""
        if self._committer and self.is_writer:
            if reading.read(self._backend, reading.required_head).writer == self._committer.token:
                return None
            self._committer.stop(REPLACED)
            self._refuse_if_stopped()
        if self._committer or self._follower is None:
            raise StoreError(self._committer.refusal if self._committer else CLOSED)
        if _core.in_transaction(self.engine):
            raise StoreError("a standby cannot catch up or take over inside a transaction or trial")
        return self._follower

    def _refuse_if_alive(self, head: Head | None) -> None:
        if head is not None and self._backend.is_alive(head.writer):
            raise StoreError(_ALIVE)

    def _take_over(self, follower: Follower | None, *, force: bool) -> None:
        if follower is None:
            return

        def catch_up(view: View) -> int:
            follower.catch_up(view)
            return view.snapshot_bytes()

        reading.read(self._backend, follower.catch_up)
        if not force:
            self._refuse_if_alive(follower.head)
        token = _new_token()
        try:
            self._backend.announce(token, sync=self._sync)
            while not self._backend.claim(follower.head.writer):
                if not force:
                    raise StoreError(_ALIVE)
                reading.read(self._backend, follower.catch_up)
            snapshot_bytes = reading.read(self._backend, catch_up)
            if (head := follower.head).writer != token:
                raise StoreError("another standby took over at the same time")
            allowance = max(log_allowance(snapshot_bytes) - follower.log_bytes, 0)
            self._start_writing(head, follower.last, allowance)
            self._skip_lost_ids(head)
        except BaseException:
            self._committer = self._compactor = None
            _core.refuse_changes(self.engine, f"{self._backend.name}: {_STANDBY}")
            self._backend.resign()
            raise

    def _initialise(self, first: _core.Engine | None) -> bool:
        """Create or upgrade the store, and become its writer. False if another has just done so."""
        token = _new_token()
        self._backend.announce(token, sync=self._sync)
        previous, last = reading.read(self._backend, reading.head_of), 0
        if previous is None:
            self.engine = first or _core.Engine()
        elif first is None and not previous.is_current:
            self.engine, previous, (last, _), _ = reading.read(self._backend, reading.contents)
        else:
            self._backend.resign()
            return False
        cluster_id = (previous and previous.cluster_id) or uuid.uuid4().int
        start = CommitId(last, token)
        ids = _core.last_ids(self.engine)
        head = Head(_core.FORMAT_VERSION, cluster_id, token, start, last, *ids)
        self._start_writing(head, start, 0)
        snapshot = _core.checkpoint(self.engine)
        _core.allow_log(self.engine, log_allowance(len(snapshot)))
        if self._backend.initialise(previous, head, parts_of(snapshot)):
            self._skip_lost_ids(previous)
            return True
        self._committer = self._compactor = None
        self._backend.resign()
        return False

    def _skip_lost_ids(self, head: Head | None) -> None:
        """The last step in becoming the writer, and a commit like any other."""
        if head is not None and head.may_have_lost:
            reading.warn_of_loss(self._backend, "; their ids are skipped")
            self._gate.is_busy = False
            _core.skip_ids(self.engine, *head.highest_ids)

    def _start_writing(self, head: Head, last: CommitId, allowance: int) -> None:
        committer = self._committer = Committer(self._backend, self._gate, head.writer)
        if self._is_closed:
            committer.refusal = CLOSED
        self._compactor = Compactor(
            self._backend, self.engine, head.writer, last, head.snapshot.number
        )
        recover = partial(_recover, committer, weakref.ref(self))
        position = head.cluster_id, last.number
        _core.store_commits(self.engine, position, committer.append, recover, committer.confirm)
        _core.allow_log(self.engine, allowance)

    def _compact(self, work: Callable[[Compactor], None]) -> None:
        """A failure loses nothing, so it is only logged."""

        def attempt() -> None:
            if not (self._committer and self._compactor and self.is_writer):
                return
            try:
                work(self._compactor)
            except FencedError as error:
                self._committer.stop(str(error))
                self._refuse_if_stopped()
            except StoreError as error:
                _log.warning("could not compact %s", reading.explain(self._backend, error))

        if not self._gate.is_busy:
            self._call(attempt)

    def _refuse_if_stopped(self) -> None:
        """The engine then knows it too, and asks for no maintenance."""
        if self._committer and self._committer.is_stopped:
            _core.refuse_changes(self.engine, f"{self._backend.name}: {self._committer.refusal}")

    def _leave_to_parent(self) -> None:
        """In a forked child. A standby goes on by itself, and a writer only answers questions."""
        if self._is_released:
            return
        self._backend.abandon()
        if self._committer:
            self._committer.refusal = self._committer.refusal or INHERITED
            self._is_released = True
        else:
            self._backend = backend_at(self._location)
            self._gate = Gate(self._backend)


def save(location: Location, engine: _core.Engine) -> None:
    """Write a new store. `engine` cannot be changed afterwards."""
    with closing(Replica(location, sync=True)) as replica:
        replica.create(engine)


def _new_token() -> int:
    """Random, so that a database that has gone back in time cannot issue one twice."""
    return int.from_bytes(os.urandom(8)) >> 1 or 1


def _recover(
    committer: Committer, owner: "weakref.ref[Replica]", commit: NewCommit, error: BaseException
) -> Outcome:
    outcome = committer.recover(commit, error)
    if (replica := owner()) is not None:
        replica._refuse_if_stopped()
    return outcome


def _after_fork() -> None:
    for replica in list(_replicas):
        replica._leave_to_parent()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
