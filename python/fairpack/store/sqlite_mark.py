"""A high-water mark beside a state file, which shows if commits are missing from its end.

SQLite takes a -wal file that is damaged for one that ends there. So a writer notes each commit in
the -mark file once it is stored, without waiting for the disk, and removes that file when it
closes. A mark that is stale, torn or missing only knows less. Ids are reserved ahead in blocks, and
only a new block waits for the disk. Where the file system allows, the reservation is also an
extended attribute of the state file, which stays with it if its side files do not.
"""

import os
import struct
import sys
import time
import uuid
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

BLOCK = 1 << 16

# A record is what all notes under one reservation share, a commit and its ids, and a checksum.
_SHARED, _COMMIT = struct.Struct("<16s16s??2Q"), struct.Struct("<3Q")
_CHECKED_BYTES = _SHARED.size + _COMMIT.size
_RECORD_BYTES = _CHECKED_BYTES + 4
_LATEST_AT = 512  # in another sector than the reservation
_ATTRIBUTE = "user.fairpack.mark"
_SHORTEST_LIFE_SECONDS = 10
UNKNOWN_BOOT = bytes(16)


class Mark(NamedTuple):
    """One record.

    Attributes:
        boot: That of the machine when it was written, if it is sure to be exact.
        is_in_file: Whether the state file itself, without its -wal file, says that it is open.
    """

    cluster: bytes
    boot: bytes
    is_synced: bool
    is_in_file: bool
    last_commit: int
    last_allocation_id: int
    last_event_number: int
    reserved_allocation_id: int
    reserved_event_number: int

    @property
    def is_exact(self) -> bool:
        """Whether it names the last commit that returned: the page cache has lost nothing since."""
        return self.boot == boot_id() != UNKNOWN_BOOT


@cache
def boot_id() -> bytes:
    """It changes whenever the machine may have lost its page cache."""
    if sys.platform != "linux":
        # When the machine began, roughly. If that seems to change, ids are merely skipped.
        if sys.platform == "win32":
            running = time.monotonic()
        else:
            running = time.clock_gettime(time.CLOCK_MONOTONIC)  # On macOS, only this counts sleep.
        return (int(time.time() - running) // _SHORTEST_LIFE_SECONDS).to_bytes(16, signed=True)
    try:
        return uuid.UUID(Path("/proc/sys/kernel/random/boot_id").read_text().strip()).bytes
    except (OSError, ValueError):
        return UNKNOWN_BOOT


def read(state: Path) -> Mark | None:
    try:
        with Path(f"{state}-mark").open("rb", buffering=0) as file:
            data = file.read(_LATEST_AT + _RECORD_BYTES)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    reservation, latest = _decode(data), _decode(data[_LATEST_AT:])
    if reservation is None:
        return latest
    is_newer = (
        latest is not None
        and latest.cluster == reservation.cluster
        and latest[-2:] == reservation[-2:]
        and latest.last_commit >= reservation.last_commit
    )
    return latest if is_newer else reservation._replace(boot=UNKNOWN_BOOT)


def read_attribute(state: Path) -> Mark | None:
    """A copy of the file may have the attribute too, but it is not about the copy."""
    if sys.platform == "linux":
        with suppress(OSError):
            data = os.getxattr(state, _ATTRIBUTE)
            if data[_RECORD_BYTES:] == _inode(state) and (mark := _decode(data)):
                return mark._replace(boot=UNKNOWN_BOOT)
    return None


class MarkFile:
    """A writer's. `state` is the state file's descriptor, if there is one.

    It stays open, as the process may give up its permissions, or the folder may be renamed.
    """

    def __init__(self, path: Path, state: int | None) -> None:
        self._path = Path(f"{path}-mark")
        self._state_path = path
        self._state = path if state is None else state
        self._descriptor: int | None = None
        self._is_name_synced = False
        self._shared = b""

    def open(self) -> int:
        """It makes the file if that is missing, or was deleted."""
        if self._descriptor is not None and os.fstat(self._descriptor).st_nlink:
            return self._descriptor
        self.close()
        is_new = not self._path.exists()
        flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
        self._descriptor = os.open(self._path, flags, 0o666)
        self._is_name_synced = bool(os.fstat(self._descriptor).st_size)
        if sys.platform != "win32" and is_new:
            with suppress(OSError):  # Whoever may write the state file may have to write this.
                state = self._state_path.stat()
                os.fchmod(self._descriptor, state.st_mode & 0o666)
                os.fchown(self._descriptor, state.st_uid, state.st_gid)
        return self._descriptor

    def reserve(self, mark: Mark) -> None:
        """Waits for the disk."""
        descriptor = self.open()
        record = _encode(mark)
        data = record.ljust(_LATEST_AT, b"\0") + record
        written = 0
        while written < len(data):
            written += write_at(descriptor, data[written:], written)
        if sys.platform == "linux":
            with suppress(OSError):
                os.setxattr(self._state, _ATTRIBUTE, record + _inode(self._state))
        os.fsync(descriptor)
        if not self._is_name_synced:
            self._sync_folder()
            self._is_name_synced = True
        self._shared = _encode(mark._replace(boot=boot_id()))[: _SHARED.size]

    def note(self, number: int, allocation_id: int, event_number: int) -> None:
        """A commit that is stored, and within the last reservation."""
        fields = self._shared + _COMMIT.pack(number, allocation_id, event_number)
        try:
            if self._descriptor is not None:
                write_at(self._descriptor, fields + zlib.crc32(fields).to_bytes(4), _LATEST_AT)
        except OSError:
            pass  # A stale mark does no harm.

    def remove(self) -> None:
        """If it may not be deleted, it is left empty."""
        if sys.platform == "linux":
            with suppress(OSError):
                os.removexattr(self._state, _ATTRIBUTE)
        if self._descriptor is not None:
            os.ftruncate(self._descriptor, 0)
            own = os.fstat(self._descriptor)
            self.close()
            with suppress(OSError):
                if os.path.samestat(own, self._path.stat()):
                    self._path.unlink()

    def close(self) -> None:
        descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def _sync_folder(self) -> None:
        with suppress(OSError):  # Not every system can.
            folder = os.open(self._path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)


if sys.platform == "win32":

    def write_at(descriptor: int, data: bytes, at: int, /) -> int:
        os.lseek(descriptor, at, os.SEEK_SET)
        return os.write(descriptor, data)

else:
    write_at = os.pwrite


def _inode(file: Path | int) -> bytes:
    return (os.fstat(file) if isinstance(file, int) else file.stat()).st_ino.to_bytes(16)


def _encode(mark: Mark) -> bytes:
    fields = _SHARED.pack(*mark[:4], *mark[7:]) + _COMMIT.pack(*mark[4:7])
    return fields + zlib.crc32(fields).to_bytes(4)


def _decode(data: bytes) -> Mark | None:
    fields, checksum = data[:_CHECKED_BYTES], data[_CHECKED_BYTES:_RECORD_BYTES]
    if len(checksum) < 4 or zlib.crc32(fields) != int.from_bytes(checksum):
        return None
    shared = _SHARED.unpack_from(fields)
    return Mark._make(shared[:4] + _COMMIT.unpack_from(fields, _SHARED.size) + shared[4:])
