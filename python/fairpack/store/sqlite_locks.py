"""The locks that fairpack takes on a state file, besides SQLite's own.

SQLite's are POSIX locks, all of which a process loses when any of its code closes the file, as a
backup does. Open file description locks, which Linux has, belong to one descriptor instead. They
are taken on the state file itself, so they hold whatever becomes of its name and its side files.
Elsewhere a writer locks a side file of its own.
"""

import errno
import os
import struct
import sys
import threading
import time
import weakref
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from fairpack.errors import StoreError

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

PATIENCE = 5.0
LOCKED = "another program has it locked"

Range = tuple[int, int]  # its start and length

# SQLite's own, as in sqlite.org/walformat.html: whoever can lock one alone takes it that no other
# connection is open, and deletes the -wal file or resets the -shm file.
CONNECTED: Range = (0x40000002, 510)
SHM_IN_USE: Range = (128, 1)
# Ours, which SQLite never uses.
_WRITING: Range = (1 << 40, 1)
_NAMES = 1 << 41
_NAME_COUNT = 1 << 32
_TOKENS = 1 << 61

_FLOCK = struct.Struct("hhqqi4x")
_GET_LOCK, _SET_LOCK = 36, 37  # F_OFD_GETLK and F_OFD_SETLK, which not every Python names
_POLL_SECONDS = 0.0002
if sys.platform == "linux":
    _SHARED, _ALONE, _UNLOCKED = fcntl.F_RDLCK, fcntl.F_WRLCK, fcntl.F_UNLCK
    _control = fcntl.fcntl
else:
    _SHARED = _ALONE = _UNLOCKED = 0

    def _control(descriptor: int, command: int, request: bytes, /) -> bytes:
        raise NotImplementedError


# Held while descriptors change hands, and across a fork.
registry_lock = threading.RLock()
# For each state file, the open descriptors and who uses each.
_users: dict[str, dict[int, Callable[[], "Descriptors | None"]]] = {}


def token_range(token: int) -> Range:
    return _TOKENS + token % _TOKENS, 1


def name_ranges(path: Path) -> tuple[Range, list[Range]]:
    """What stands for this name of a file, and for all its other names."""
    folder = path.parent.stat().st_ino
    at = zlib.crc32(os.fsencode(f"{folder}/{path.name}")) % (_NAME_COUNT - 2) + 1
    return (_NAMES + at, 1), [(_NAMES, at), (_NAMES + at + 1, _NAME_COUNT - at - 1)]


class Descriptors:
    """Opens the files of one state, and keeps them open while this process has other users of it.

    Closing one sooner would drop the POSIX locks of those users' SQLite connections.
    """

    def __init__(self, path: Path) -> None:
        self._key = str(path)

    def open(self, path: str) -> int:
        """For writing too, if that is permitted. The same file gives the same descriptor."""
        with registry_lock:
            self._unlock_orphans()
            wanted = Path(path).stat()
            for descriptor in (*self._of(self), *self._of(None)):
                if os.path.samestat(os.fstat(descriptor), wanted):
                    break
            else:
                descriptor = os.open(path, os.O_RDWR if os.access(path, os.W_OK) else os.O_RDONLY)
            _users.setdefault(self._key, {})[descriptor] = weakref.ref(self)
            return descriptor

    def unlock(self) -> None:
        with registry_lock:
            for descriptor in self._of(self):
                unlock(descriptor, (0, 0))

    def leave(self) -> None:
        with registry_lock:
            self.unlock()
            users = _users.get(self._key, {})
            users.update(dict.fromkeys(self._of(self), _nobody))
            is_last = len(idle := self._of(None)) == len(users)
            for descriptor in idle:
                if is_last or not os.fstat(descriptor).st_nlink:
                    del users[descriptor]
                    os.close(descriptor)
            if not users:
                _users.pop(self._key, None)

    def _unlock_orphans(self) -> None:
        """Their user was freed before it left, as Ctrl-C cut its finaliser short."""
        users = _users.get(self._key, {})
        for descriptor in self._of(None):
            if users[descriptor] is not _nobody:
                unlock(descriptor, (0, 0))
                users[descriptor] = _nobody

    def _of(self, user: "Descriptors | None") -> list[int]:
        return [each for each, its in _users.get(self._key, {}).copy().items() if its() is user]


def _nobody() -> None:
    return None


def close_inherited() -> None:
    """In a forked child. The parent keeps its locks, and the child cannot make them outlive it."""
    while _users:
        for descriptor in _users.popitem()[1]:
            os.close(descriptor)


def try_lock(descriptor: int, where: Range, *, alone: bool) -> bool:
    try:
        _control(descriptor, _SET_LOCK, _request(_ALONE if alone else _SHARED, where))
    except OSError as error:
        if error.errno in (errno.EAGAIN, errno.EACCES):
            return False
        raise
    return True


def lock(descriptor: int, where: Range, *, alone: bool) -> None:
    deadline = None
    while not try_lock(descriptor, where, alone=alone):
        deadline = deadline or time.monotonic() + PATIENCE
        if time.monotonic() > deadline:
            raise StoreError(LOCKED)
        time.sleep(_POLL_SECONDS)


def unlock(descriptor: int, where: Range) -> None:
    _control(descriptor, _SET_LOCK, _request(_UNLOCKED, where))


class Turn:
    """The lock that a writer holds during a transaction. It does nothing without a descriptor.

    Attributes:
        try_take: Raises one of `TAKEN` if another has it. Like `end`, it runs no Python code, as
            that would be a large part of a small commit's cost.
    """

    TAKEN = BlockingIOError, PermissionError

    def __init__(self, descriptor: int | None) -> None:
        self._descriptor = descriptor
        self.try_take: Callable[[], object] = lambda: None
        self.end: Callable[[], object] = lambda: None
        if descriptor is not None:
            self.try_take = partial(_control, descriptor, _SET_LOCK, _request(_ALONE, _WRITING))
            self.end = partial(_control, descriptor, _SET_LOCK, _request(_UNLOCKED, _WRITING))

    def take(self) -> None:
        if self._descriptor is not None:
            lock(self._descriptor, _WRITING, alone=True)


def is_locked(descriptor: int, where: Range) -> bool:
    """By another descriptor."""
    found: int = _FLOCK.unpack(_control(descriptor, _GET_LOCK, _request(_ALONE, where)))[0]
    return found != _UNLOCKED


def _request(kind: int, where: Range) -> bytes:
    return _FLOCK.pack(kind, os.SEEK_SET, *where, 0)


def _has_range_locks() -> bool:
    """Some emulations of Linux lack them."""
    try:
        with Path(os.devnull).open("rb") as file:
            is_locked(file.fileno(), _WRITING)
    except (OSError, NotImplementedError):
        return False
    return True


HAS_RANGE_LOCKS = _has_range_locks()


class TokenFile:
    """Where there are no range locks: a side file that one writer keeps locked while it lives."""

    def __init__(self, state: Path, token: int) -> None:
        self._path = Path(f"{state}-lock-{token:x}")
        self._descriptor: int | None = None

    def hold(self) -> None:
        self._try_lock(os.O_RDWR | os.O_CREAT)

    def is_held(self) -> bool:
        try:
            return not self._try_lock(os.O_RDONLY)
        except FileNotFoundError:
            return False
        finally:
            self.close()

    def remove(self) -> None:
        self.close()
        with suppress(OSError):
            self._path.unlink()

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def _try_lock(self, flags: int) -> bool:
        self._descriptor = os.open(self._path, flags, 0o666)
        try:
            if sys.platform == "win32":
                msvcrt.locking(self._descriptor, msvcrt.LK_NBLCK, 1)
            else:
                kind = fcntl.LOCK_EX if flags & os.O_RDWR else fcntl.LOCK_SH
                fcntl.flock(self._descriptor, kind | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            return False
        return True
