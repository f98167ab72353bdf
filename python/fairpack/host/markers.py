"""Which allocations have a directory, and in what order they finished.

Each has an empty marker file whose name holds its state. A change is then one rename, which a
crash cannot leave half done and which needs no room on a full disk.
"""

import logging
import re
from pathlib import Path
from typing import NamedTuple

from fairpack.host.errors import HostError

_log = logging.getLogger("fairpack.host")

_NAME = re.compile(r"(\d+)_(\d+)_(-?\d+(?:\.\d+)?(?:e[-+]\d+)?)_(kept|forgotten)", re.ASCII)


class Entry(NamedTuple):
    """`sequence` counts terminations from 1, and is 0 for live work."""

    id: int
    sequence: int = 0
    finished_at: float = 0.0
    forgotten: bool = False

    @property
    def file_name(self) -> str:
        record = "forgotten" if self.forgotten else "kept"
        return f"{self.id}_{self.sequence}_{self.finished_at!r}_{record}"


class MarkerFiles:
    def __init__(self, folder: Path) -> None:
        if folder.is_symlink():
            raise HostError(f"{folder} must be a folder, not a link")
        folder.mkdir(mode=0o700, exist_ok=True)
        self.entries: dict[int, Entry] = {}
        self._folder = folder
        self._files: dict[int, Path] = {}
        for file in folder.iterdir():
            if match := _NAME.fullmatch(file.name):
                entry = Entry(int(match[1]), int(match[2]), float(match[3]), match[4] != "kept")
                self.entries[entry.id] = entry
                self._files[entry.id] = file

    def write(self, entry: Entry) -> None:
        file = self._folder / entry.file_name
        if entry.id in self._files:
            self._files[entry.id].rename(file)
        else:
            file.touch(exist_ok=False)
        self.entries[entry.id] = entry
        self._files[entry.id] = file

    def try_write(self, entry: Entry) -> None:
        """Like `write`, but a failing disk must not stop the removals that might cure it."""
        try:
            self.write(entry)
        except OSError as error:
            self.entries[entry.id] = entry
            _log.warning("a restart will not know that allocation %d ended: %s", entry.id, error)

    def drop(self, id: int) -> None:
        self._files[id].unlink(missing_ok=True)
        del self.entries[id], self._files[id]

    def finished(self) -> list[Entry]:
        """In order of termination."""
        ended = (entry for entry in self.entries.values() if entry.sequence)
        return sorted(ended, key=lambda entry: entry.sequence)
