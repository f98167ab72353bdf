"""The interface between a store and its database: only SQL and locking lie below it.

A database holds, for one cluster, a head, a snapshot in parts, spare parts that no reader looks at,
and a log of commits. The head names the one writer by a random fencing token.

Every method raises `StoreError` with the cause alone, and never the driver's own errors. The caller
puts `Backend.name` in front. Any method may be cut short by Ctrl-C, and the next must still work.
Calls come from one thread at a time, though not always the same one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple

from fairpack import _core
from fairpack.errors import StoreError

# Its number, checksum and effects, and the last allocation id and event number issued so far.
NewCommit = tuple[int, int, bytes, int, int]

MAX_COMMIT_BYTES = 999_000_000  # a field holds 1 GB in both databases
MAX_PART_BYTES = 1 << 20
TOO_LARGE = "one commit may hold at most 1 GB of changes"
REPLACED = "another writer has taken over, so this cluster can no longer be changed"


class FencedError(StoreError):
    """This writer may never write again, and what it tried was not stored."""


class NotStoredError(StoreError):
    """A commit was certainly not stored, and may be repeated."""


class DamageError(StoreError):
    """What is stored is not what was written. The caller puts "the state is damaged" in front."""


class CommitId(NamedTuple):
    """Two logs that share one of these are the same up to it, as with Raft's index and term."""

    number: int
    writer: int


class StoredCommit(NamedTuple):
    number: int
    checksum: int
    effects: bytes
    writer: int


class Head(NamedTuple):
    """What a database says of its cluster.

    Attributes:
        version: The format.
        cluster_id: 128 bits. It is 0 in format 1, as are the fields below.
        writer: The token of the only writer that may write, alive or not: 1 to 2**63 - 1.
        snapshot: The last commit that the snapshot includes.
        last_commit: A commit that is known to have been made. A log that ends earlier is damaged.
        last_allocation_id: The highest that the commits up to `last_commit` may have issued.
        last_event_number: The same, for events.
        reserved: An allocation id and an event number that no later commit has gone beyond, in a
            database that may not know its last commit.
        may_have_lost: Whether commits after `last_commit` may have been lost without a trace.
    """

    version: int
    cluster_id: int = 0
    writer: int = 0
    snapshot: CommitId = CommitId(0, 0)
    last_commit: int = 0
    last_allocation_id: int = 0
    last_event_number: int = 0
    reserved: tuple[int, int] = (0, 0)
    may_have_lost: bool = False

    @property
    def is_current(self) -> bool:
        """Whether it needs no upgrade."""
        return self.version == _core.FORMAT_VERSION and self.cluster_id != 0

    @property
    def highest_ids(self) -> tuple[int, int]:
        """The allocation id and the event number beyond which none was ever issued."""
        allocation_id, event_number = self.reserved
        return max(self.last_allocation_id, allocation_id), max(
            self.last_event_number, event_number
        )


class View(ABC):
    """The database at one moment. The caller checks the values and their types."""

    @abstractmethod
    def head(self) -> Head | None:
        """None if there is no cluster. In a newer format, only `version` need be right."""

    def absence(self) -> str:
        """What to say if `head` is None."""
        return "there is no such cluster"

    @abstractmethod
    def snapshot_parts(self) -> Iterator[bytes]:
        """In order."""

    @abstractmethod
    def snapshot_bytes(self) -> int:
        """The parts' total size, without reading them."""

    @abstractmethod
    def commits(self, after: int) -> Iterator[StoredCommit]:
        """Those with a higher number, in order. The caller may stop early."""

    @abstractmethod
    def writer_of(self, number: int) -> int | None:
        """Who made a commit. None if it is not in the log."""


class Change(ABC):
    """One step of a compaction.

    A `budget` is in bytes written, and is at least 1. A method that takes one does some of its
    work, about as much as that pays for, and returns the cost: 0 only if nothing was left to do.
    """

    @abstractmethod
    def add_spare_part(self, number: int, part: bytes) -> None:
        """Parts are read in order of number, which is 0 or more. They may come in any order."""

    @abstractmethod
    def switch_snapshot(self, last: CommitId) -> None:
        """Exchange the spare parts with the snapshot's at little cost, and set `Head.snapshot`."""

    @abstractmethod
    def delete_spare_parts(self, budget: int) -> int: ...

    @abstractmethod
    def delete_commits(self, up_to: int, budget: int) -> int:
        """The oldest first."""

    def shrink(self, live_bytes: int, budget: int) -> int:
        """Give back free space, if there is far more than `live_bytes` of it."""
        return 0


class Backend(ABC):
    """One cluster's place in a database. Making one does no I/O.

    A writer calls `announce`, and then `claim` or `initialise`. If it does not succeed, it calls
    `resign`, and may try again with a new token.

    Attributes:
        name: What messages call it. It has no password.
    """

    name: str

    @abstractmethod
    def reading(self) -> AbstractContextManager[View]:
        """Neither waits for a writer nor blocks one, and creates and writes nothing."""

    def salvaging(self) -> list[Callable[[], AbstractContextManager[View]]]:
        """The ways of reading a damaged database. The last is the surest, and may reach least."""
        return [self.reading]

    @abstractmethod
    def announce(self, token: int, *, sync: bool) -> None:
        """Make `is_alive(token)` true for others, until `resign` or `close` or this process's end.

        `token` is from now on this writer's. `sync` says whether its commits wait for the disk.
        """

    @abstractmethod
    def is_alive(self, writer: int) -> bool:
        """Whether the writer that `Head.writer` names holds its lock. It needs no `announce`."""

    @abstractmethod
    def claim(self, previous: int) -> bool:
        """Durably make this writer `Head.writer`, if that is still `previous`.

        Once this returns True, no other writer's transaction can commit, even one under way.
        """

    @abstractmethod
    def initialise(self, previous: Head | None, head: Head, parts: Iterable[bytes]) -> bool:
        """Create or upgrade the cluster, with an empty log, in one durable transaction.

        Returns False and does nothing if a cluster has appeared, or has another writer than
        `previous` names.
        """

    @abstractmethod
    def append(self, commit: NewCommit) -> None:
        """Store a commit under this writer's token, and raise `Head`'s `last_` fields to match.

        Raises:
            FencedError: `Head.writer` is another, or the log does not end at the commit before.
            NotStoredError: It certainly was not stored.
            StoreError: It may or may not have been stored.
        """

    @abstractmethod
    def confirm(self) -> None:
        """Raise `FencedError` if `Head.writer` is another. It writes nothing."""

    @abstractmethod
    def settle(self) -> None:
        """End any transaction that a failed `append`, or Ctrl-C anywhere, has left in doubt.

        The caller then looks for its commit with `reading`. This raises if it cannot be ensured.
        """

    @abstractmethod
    def changing(self) -> AbstractContextManager[Change]:
        """Its methods raise `FencedError` as `append` does. An exception may undo earlier ones."""

    def vacuum(self, live_bytes: int, *, at_once: bool) -> None:  # noqa: B027
        """Called after a compaction, outside a transaction. `at_once`: the user asked for it."""

    @abstractmethod
    def resign(self) -> None:
        """Undo `announce`, if it was called. `reading` still works. It raises no `StoreError`."""

    @abstractmethod
    def close(self) -> None:
        """Give up everything. It may be called again, and raises no `StoreError`."""

    @abstractmethod
    def abandon(self) -> None:
        """In a forked child, at once: let go of locks and sockets, and leave the parent's whole.

        No other method is called afterwards, but the object may be garbage-collected.
        """
