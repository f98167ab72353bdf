"""What the JSON, YAML and TOML parsers give: dicts, lists and scalars, and a way back to lines."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import Struct

from fairpack.errors import FileError, Steps, dotted
from fairpack.formats.text import line_at

MAX_DEPTH = 64
TOO_DEEP = f"nested more deeply than the limit of {MAX_DEPTH} levels"
TWICE = "is given twice"

_BRACKETS = re.compile(r'"(?:[^"\\\n]|\\.)*+"?|[\[\]{}]')


class RawScalar(Struct, frozen=True):
    """A scalar that keeps its spelling, since 1.10 may be a number or a version."""

    text: str
    value: int | float | bool


class Repeated:
    """Stands in for the values of a key that is given twice."""


class Document(NamedTuple):
    """A file's top-level values. `line` finds steps, or the nearest thing that holds them."""

    path: str
    roots: list[Any]
    line: Callable[[Steps], int]

    def error(self, cause: str, steps: Steps) -> FileError:
        return FileError(cause, self.path, self.line(steps), field=dotted(steps[1:])[:200])


def scalar_value(value: Any) -> Any:
    """What a `RawScalar` stands for. Anything else is returned as it is."""
    return value.value if isinstance(value, RawScalar) else value


def raw_float(text: str) -> RawScalar:
    return RawScalar(text, float(text))


def too_deep(text: str, path: str) -> FileError:
    """The error for JSON or TOML whose brackets exhausted the parser."""
    depth = 0
    for token in _BRACKETS.finditer(text):
        if token[0] in ("[", "{"):
            depth += 1
        elif token[0] in ("]", "}"):
            depth -= 1
        if depth > MAX_DEPTH:
            return FileError(TOO_DEEP, path, line_at(text, token.start()))
    return FileError(TOO_DEEP, path)


def too_many_digits(text: str, path: str) -> FileError:
    """The error for a whole number longer than Python will read."""
    digits = re.search("(?<![0-9_])[0-9_]{600}", text)
    return FileError("a number has too many digits", path, digits and line_at(text, digits.start()))
