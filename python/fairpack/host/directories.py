"""The collector of finished allocations' directories on one node."""

import logging
import os
import platform
import threading
import time
from collections import deque
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from numbers import Real
from pathlib import Path
from typing import Literal

from fairpack.errors import InputError
from fairpack.host import checks
from fairpack.host.checks import StrPath
from fairpack.host.errors import HostError, attempt
from fairpack.host.markers import Entry, MarkerFiles
from fairpack.host.removal import remove_tree
from fairpack.models import Duration, Model
from fairpack.units import parse_seconds

_log = logging.getLogger("fairpack.host")

Ids = int | Iterable[int]
Reason = Literal["disk", "inodes", "count", "record", "explicit"]


class Removal(Model, frozen=True):
    """An allocation's directory that was removed or, with an `error`, that could not be."""

    id: int
    reason: Reason
    error: str | None = None


class Directories:
    """Gives each allocation a directory under `root`, and removes those of finished ones.

    A pass removes the earliest finished until the filesystem is at most `max_disk_percent` and
    `max_inode_percent` full and there are at most `max_count` directories, live ones included.
    It spares those that finished less than `min_age` ago. Nothing happens between calls. Calls
    skip ids that have no directory here, and may come from any thread.
    """

    def __init__(
        self,
        root: StrPath,
        *,
        max_disk_percent: float = 80,
        max_inode_percent: float = 70,
        max_count: int = 50,
        min_age: Duration = 0,
        interval: Duration = "1m",
        max_parallel: int = 2,
    ) -> None:
        if platform.system() == "Windows":
            raise HostError("collecting directories needs a Unix, and this is Windows")
        self._max_disk_percent = _percent(max_disk_percent, "max_disk_percent")
        self._max_inode_percent = _percent(max_inode_percent, "max_inode_percent")
        self._max_count = checks.whole_number(max_count, "max_count")
        self._min_age = parse_seconds(min_age, "min_age")
        self._interval = parse_seconds(interval, "interval")
        self._max_parallel = checks.whole_number(max_parallel, "max_parallel", least=1)
        self._last_pass: float | None = None
        self._lock = threading.Lock()
        self._root = Path(os.path.realpath(checks.path(root, "root")))
        with attempt(f"keep directories in {self._root}"):
            self._root.mkdir(parents=True, exist_ok=True)
            self._markers = MarkerFiles(self._root / ".fairpack")

    def path(self, id: int) -> Path:
        """Where the allocation's directory is, or would be."""
        return self._root / str(checks.whole_number(id, "id"))

    def live(self) -> list[int]:
        """The allocations that were created and have not finished, even before a restart."""
        with self._lock:
            return sorted(id for id, entry in self._markers.entries.items() if not entry.sequence)

    def finished(self) -> list[int]:
        """The finished allocations that still have a directory, the next to go first."""
        with self._lock:
            return [entry.id for entry in self._markers.finished()]

    def create(self, id: int, *, now: float | None = None) -> Path:
        """Runs a pass, and makes the allocation's directory. One that is there is live again."""
        id = checks.whole_number(id, "id")
        now = _time(now)
        path = self.path(id)
        with self._lock, attempt(f"create {path}"):
            known = id in self._markers.entries
            if path.is_symlink() or (path.exists() and not known):
                raise HostError(f"{path} is in the way: this collector did not make it")
            if known:
                self._markers.write(Entry(id))
            # The pass comes first, because a full disk has no room for a new directory.
            self._pass(now, incoming=0 if known else 1)
            self._markers.write(Entry(id))
            try:
                path.mkdir(exist_ok=True)
            except OSError:
                if not known:
                    self._markers.drop(id)
                raise
        return path

    def finish(self, ids: Ids, *, now: float | None = None) -> list[Removal]:
        """Notes that these allocations have exited, in this order, and runs a pass."""
        wanted = _ids(ids)
        now = _time(now)
        with self._lock:
            ended = [entry for entry in self._entries(wanted) if not entry.sequence]
            last = max((entry.sequence for entry in self._markers.entries.values()), default=0)
            for sequence, entry in enumerate(ended, last + 1):
                self._markers.try_write(entry._replace(sequence=sequence, finished_at=now))
            return self._pass(now) if ended else []

    def forget(self, ids: Ids) -> list[Removal]:
        """These allocations' records are gone: removes their directories, whatever the limits.

        One that is still live goes when it finishes.
        """
        wanted = _ids(ids)
        with self._lock:
            for entry in self._entries(wanted):
                self._markers.try_write(entry._replace(forgotten=True))
            return self._remove([e for e in self._markers.finished() if e.id in wanted], "record")

    def collect(self, ids: Ids | None = None) -> list[Removal]:
        """Removes these finished allocations' directories, or all, whatever the limits."""
        wanted = None if ids is None else _ids(ids)
        with self._lock:
            chosen = [e for e in self._markers.finished() if wanted is None or e.id in wanted]
            return self._remove(chosen, "explicit")

    def tick(self, *, now: float | None = None) -> list[Removal]:
        """Runs a pass if `interval` has gone by since the last. Call it as often as you like."""
        now = _time(now)
        with self._lock:
            if self._last_pass is not None and 0 <= now - self._last_pass < self._interval:
                return []
            return self._pass(now)

    def _entries(self, ids: Iterable[int]) -> list[Entry]:
        return [self._markers.entries[id] for id in ids if id in self._markers.entries]

    def _pass(self, now: float, incoming: int = 0) -> list[Removal]:
        self._last_pass = now
        finished = self._markers.finished()
        removals = self._remove([entry for entry in finished if entry.forgotten], "record")
        queue = deque(e for e in finished if not e.forgotten and self._old_enough(e, now))
        while queue:
            surplus = len(self._markers.entries) + incoming - self._max_count
            reason = self._pressure() or ("count" if surplus > 0 else None)
            if reason is None:
                break
            # The surplus must go in any case. What a directory frees is known only once it has
            # gone, so beyond that they go one at a time, lest one too many be taken.
            batch = [queue.popleft() for _ in range(min(max(surplus, 1), len(queue)))]
            removals += self._remove(batch, "count" if len(batch) > 1 else reason)
        return removals

    def _old_enough(self, entry: Entry, now: float) -> bool:
        return max(0.0, now - entry.finished_at) >= self._min_age

    def _pressure(self) -> Reason | None:
        try:
            disk = os.statvfs(self._root)
        except OSError as error:
            _log.warning("cannot measure the disk at %s: %s", self._root, error)
            return None
        # As df counts: blocks that are reserved for root are neither used nor available.
        blocks = disk.f_blocks - disk.f_bfree
        inodes = disk.f_files - disk.f_ffree
        if blocks * 100 > self._max_disk_percent * (blocks + disk.f_bavail):
            return "disk"
        return "inodes" if inodes * 100 > self._max_inode_percent * disk.f_files else None

    def _remove(self, entries: Sequence[Entry], reason: Reason) -> list[Removal]:
        if len(entries) <= 1 or self._max_parallel == 1:
            return [self._remove_one(entry.id, reason) for entry in entries]
        with ThreadPoolExecutor(self._max_parallel, "fairpack-remove") as pool:
            return list(pool.map(lambda entry: self._remove_one(entry.id, reason), entries))

    def _remove_one(self, id: int, reason: Reason) -> Removal:
        try:
            remove_tree(self.path(id))
            self._markers.drop(id)
        except OSError as error:
            _log.warning("cannot remove %s: %s", self.path(id), error)
            return Removal(id, reason, str(error))
        _log.info("removed %s (%s)", self.path(id), reason)
        return Removal(id, reason)


def _percent(value: float, field: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= value <= 100:
        raise InputError(f"must be a percentage from 0 to 100, not {value!r}", field)
    return value


def _time(now: float | None) -> float:
    return time.time() if now is None else parse_seconds(now, "now")


def _ids(ids: Ids) -> dict[int, None]:
    """An ordered set, checked whole before anything is done with it."""
    several = ids if isinstance(ids, Iterable) and not isinstance(ids, str | bytes) else [ids]
    return dict.fromkeys(checks.whole_number(id, "ids") for id in several)
