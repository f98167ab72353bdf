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
    """The removal of one allocation's directory, or a failed attempt at it.

    Attributes:
        id: The allocation's id.
        reason: The limit that was passed ("disk", "inodes" or "count"), "record" after `forget`, or
            "explicit" after `collect`.
        error: Why the directory could not be removed, or None if it was.
    """

    id: int
    reason: Reason
    error: str | None = None


class Directories:
    """Gives each allocation a directory, and garbage collects those of finished allocations.

    A pass removes finished directories, earliest first, until every limit is met. Nothing happens
    between calls. Calls skip ids that have no directory here, and may come from any thread.

    Args:
        root: The folder that holds the directories. It is created if it is missing.
        max_disk_percent: The limit on the space used on the whole filesystem, as `df` counts it.
        max_inode_percent: The limit on the inodes used on the whole filesystem.
        max_count: The limit on the number of directories, including live ones.
        min_age: A pass keeps directories that finished less than this long ago.
        interval: How long after the last pass `tick` runs another.
        max_parallel: The most directories that are removed at once.

    Raises:
        HostError: The root cannot be used, or the system is not a Unix.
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
        """Where an allocation's directory is, or would be.

        Args:
            id: The allocation's id.
        """
        return self._root / str(checks.whole_number(id, "id"))

    def live(self) -> list[int]:
        """The ids of the directories that have not finished, including those before a restart."""
        with self._lock:
            return sorted(id for id, entry in self._markers.entries.items() if not entry.sequence)

    def finished(self) -> list[int]:
        """The ids of the finished directories that remain, in the order of removal."""
        with self._lock:
            return [entry.id for entry in self._markers.finished()]

    def create(self, id: int, *, now: float | None = None) -> Path:
        """Run a pass, create an allocation's directory and return its path.

        Args:
            id: The allocation's id. If it has a directory already, that becomes live again.
            now: The current time in seconds. The default is the wall clock.

        Raises:
            HostError: The directory cannot be created, or something else is at its path.
        """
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
        """Record that allocations have exited, run a pass and return what it removed.

        Args:
            ids: One allocation id or many, in the order that they exited. If none of them is live,
                there is no pass.
            now: The current time in seconds. The default is the wall clock.
        """
        wanted = _ids(ids)
        now = _time(now)
        with self._lock:
            ended = [entry for entry in self._entries(wanted) if not entry.sequence]
            last = max((entry.sequence for entry in self._markers.entries.values()), default=0)
            for sequence, entry in enumerate(ended, last + 1):
                self._markers.try_write(entry._replace(sequence=sequence, finished_at=now))
            return self._pass(now) if ended else []

    def forget(self, ids: Ids) -> list[Removal]:
        """Remove the directories of allocations whose records are deleted, whatever the limits.

        Args:
            ids: One allocation id or many. A directory that is still live is removed when it
                finishes.
        """
        wanted = _ids(ids)
        with self._lock:
            for entry in self._entries(wanted):
                self._markers.try_write(entry._replace(forgotten=True))
            return self._remove([e for e in self._markers.finished() if e.id in wanted], "record")

    def collect(self, ids: Ids | None = None) -> list[Removal]:
        """Remove finished directories, whatever the limits.

        Args:
            ids: One allocation id or many. None means all that have finished.
        """
        wanted = None if ids is None else _ids(ids)
        with self._lock:
            chosen = [e for e in self._markers.finished() if wanted is None or e.id in wanted]
            return self._remove(chosen, "explicit")

    def tick(self, *, now: float | None = None) -> list[Removal]:
        """Run a pass if `interval` has gone by since the last one, and return what it removed.

        Args:
            now: The current time in seconds. The default is the wall clock.
        """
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
