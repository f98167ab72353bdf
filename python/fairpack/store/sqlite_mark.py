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

_FIELDS = struct.Struct("<16s16s?5Q")
_RECORD_BYTES = _FIELDS.size + 4
_LATEST_AT = 512  # in another sector than the reservation
_ATTRIBUTE = "user.fairpack.mark"
_SHORTEST_LIFE_SECONDS = 10
UNKNOWN_BOOT = bytes(16)


class Mark(NamedTuple):
    """One record. `boot` is that of the machine when it was written, if it is sure to be exact."""

    cluster: bytes
    boot: bytes
    is_synced: bool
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
        clock = getattr(time, "CLOCK_MONOTONIC", None)  # Unlike time.monotonic, it counts sleep.
        running = time.monotonic() if clock is None else time.clock_gettime(clock)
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
    """A writer's. `state` is the state file's descriptor, if there is one."""

    def __init__(self, path: Path, state: int | None) -> None:
        self._path = Path(f"{path}-mark")
        self._state_path = path
        self._state = path if state is None else state
        self._descriptor: int | None = None

    def reserve(self, mark: Mark) -> None:
        """Waits for the disk. It makes the file again if that was deleted."""
        self.close()
        is_new = not self._path.exists()
        flags = os.O_RDWR | os.O_CREAT | getattr(os, "O_BINARY", 0)
        self._descriptor = os.open(self._path, flags, 0o666)
        if is_new and sys.platform != "win32":
            with suppress(OSError):  # Whoever may write the state file may have to write this.
                state = self._state_path.stat()
                os.fchmod(self._descriptor, state.st_mode & 0o666)
                os.fchown(self._descriptor, state.st_uid, state.st_gid)
        record = _encode(mark)
        data = record.ljust(_LATEST_AT, b"\0") + record
        while data:
            data = data[os.write(self._descriptor, data) :]
        if sys.platform == "linux":
            with suppress(OSError):
                os.setxattr(self._state, _ATTRIBUTE, record + _inode(self._state))
        os.fsync(self._descriptor)
        if is_new:
            self._sync_folder()

    def note(self, mark: tuple[bytes, bytes, bool, int, int, int, int, int]) -> None:
        if self._descriptor is None:
            return
        try:
            if sys.platform == "win32":
                os.lseek(self._descriptor, _LATEST_AT, os.SEEK_SET)
                os.write(self._descriptor, _encode(mark))
            else:
                os.pwrite(self._descriptor, _encode(mark), _LATEST_AT)
        except OSError:
            pass  # The commit is stored, and a stale mark does no harm.

    def remove(self) -> None:
        self.close()
        if sys.platform == "linux":
            with suppress(OSError):
                os.removexattr(self._state, _ATTRIBUTE)
        self._path.unlink(missing_ok=True)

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


def _inode(file: Path | int) -> bytes:
    return (os.fstat(file) if isinstance(file, int) else file.stat()).st_ino.to_bytes(16)


def _encode(mark: tuple[bytes, bytes, bool, int, int, int, int, int]) -> bytes:
    fields = _FIELDS.pack(*mark)
    return fields + zlib.crc32(fields).to_bytes(4)


def _decode(data: bytes) -> Mark | None:
    fields, checksum = data[: _FIELDS.size], data[_FIELDS.size : _RECORD_BYTES]
    if len(checksum) < 4 or zlib.crc32(fields) != int.from_bytes(checksum):
        return None
    return Mark(*_FIELDS.unpack(fields))
