"""Splits slurm.conf, and the files that it includes, into lines of settings."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from fairpack.errors import FileError
from fairpack.formats.slurm.output import check_lines
from fairpack.formats.text import read_text
from fairpack.messages.suggestions import quote
from fairpack.units import MIB

MAX_CHARACTERS = 32 * MIB
MAX_FILES = 1000
MAX_DEPTH = 16

_COMMENT = re.compile(r"(?<!\\)#.*")
_INCLUDE = re.compile(r"\s*include\s+(\S.*)", re.IGNORECASE)
# In "Nodes= State=UP", the first value is empty.
_SETTING = re.compile(r'\s*+(\w++)\s*+[-+*/]?=(?:\s++(?!\w++=))?("[^"]*+"|\S*+)')


class Line(NamedTuple):
    """`settings` has keys in lower case. `rest` is what follows them and is not a setting."""

    path: str
    number: int
    settings: dict[str, str]
    rest: str

    def error(self, cause: str, field: str = "") -> FileError:
        return FileError(cause, self.path, self.number, field=field)


def lines(text: str, path: str) -> Iterator[Line]:
    return _Reader(path).lines(text, path, 0)


class _Reader:
    def __init__(self, path: str) -> None:
        self._folder = Path(path).parent
        self._cluster = ""
        self._files = 0
        self._characters = 0

    def lines(self, text: str, path: str, depth: int) -> Iterator[Line]:
        self._files += 1
        self._characters += len(text)
        if self._files > MAX_FILES or self._characters > MAX_CHARACTERS:
            limit = f"{MAX_FILES:,} files or {MAX_CHARACTERS // MIB} MiB"
            raise FileError(f"the configuration has more than the limit of {limit}", path)
        check_lines(text, path)
        for number, content in _joined(text):
            if include := _INCLUDE.match(content):
                if depth == MAX_DEPTH:
                    cause = f"files include each other, or nest more than {MAX_DEPTH} deep"
                    raise FileError(cause, path, number)
                file = self._find(include[1].strip().strip('"'), path, number)
                yield from self.lines(read_text(file, MAX_CHARACTERS), file, depth + 1)
                continue
            settings = {}
            at = 0
            while setting := _SETTING.match(content, at):
                settings[setting[1].lower()] = setting[2].strip('"')
                at = setting.end()
            self._cluster = settings.get("clustername", self._cluster).lower()
            yield Line(path, number, settings, content[at:].strip())

    def _find(self, name: str, path: str, number: int) -> str:
        """Where Slurm would look, and then beside slurm.conf, which may have been copied."""
        named = Path(name.replace("%c", self._cluster))
        tails = (Path(*named.parts[at:]) for at in range(min(len(named.parts), MAX_DEPTH)))
        for tail in tails:
            if os.path.isfile(self._folder / tail):  # noqa: PTH113 (it never raises)
                return str(self._folder / tail)
        cause = f"cannot find the included file {quote(name)}; put it beside this one"
        raise FileError(f"{cause} or, if it defines no nodes, delete the line", path, number)


def _joined(text: str) -> Iterator[tuple[int, str]]:
    """Without comments. A backslash at the end of a line continues it."""
    parts: list[str] = []
    for number, line in enumerate([*text.split("\n"), ""], 1):
        content = _COMMENT.sub("", line).rstrip().replace("\\#", "#")
        parts.append(content.removesuffix("\\"))
        if not content.endswith("\\"):
            if (whole := "".join(parts)).strip():
                yield number - len(parts) + 1, whole
            parts = []
