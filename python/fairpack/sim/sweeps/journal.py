"""The file in which a sweep keeps its results, so that it can carry on after an interruption."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from fairpack.errors import FileError
from fairpack.formats.text import FilePath
from fairpack.sim.replays.summary import Summary

_HEADER = b'{"fairpack_sweep":1}'


class _Entry(Struct):
    key: str
    summary: Summary


class Journal:
    """JSON Lines, only ever added to. Without a path it keeps nothing."""

    def __init__(self, path: FilePath | None) -> None:
        self.summaries: dict[str, Summary] = {}
        self._file = None
        if path is None:
            return
        try:
            self._file = Path(path).open("a+b")  # noqa: SIM115 (see `close`)
        except OSError as error:
            raise FileError(f"cannot write the file: {error.strerror}", os.fspath(path)) from None
        self._file.seek(0)
        head = self._file.read(len(_HEADER))
        if not _HEADER.startswith(head):
            self.close()
            raise FileError("the file is not a sweep's journal; name another", os.fspath(path))
        for line in self._file:
            # A line that was cut short is only a run to do again.
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                entry = msgspec.json.decode(line, type=_Entry)
                self.summaries[entry.key] = entry.summary
        self._write(_HEADER[len(head) :])

    def add(self, key: str, summary: Summary) -> None:
        # The line break comes first, to end whatever an interrupted write left.
        self._write(b"\n" + msgspec.json.encode(_Entry(key, summary)))

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _write(self, data: bytes) -> None:
        if self._file:
            self._file.write(data)
            self._file.flush()
