"""Parses TOML. The standard library keeps no positions, so errors find theirs by a second scan."""

import re
import tomllib
from collections.abc import Iterator
from functools import cache

from fairpack.errors import FileError, Steps
from fairpack.formats.documents.tree import (
    MAX_DEPTH,
    TOO_DEEP,
    Document,
    raw_float,
    too_deep,
    too_many_digits,
)
from fairpack.formats.text import line_at

_STRING = r""""(?:[^"\\\n]|\\.)*+"|'[^'\n]*+'"""
_LONG_STRING = r'"""(?:[^\\]|\\[\s\S])*?"{3,5}' r"|'''[\s\S]*?'{3,5}"
_TOKEN = re.compile(rf"{_LONG_STRING}|{_STRING}|#.*|[\[\]{{}}=,\n]|[^\s\[\]{{}}=,.#\"']+")
# The parser takes time and memory quadratic in the number of parts in a key.
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+(?:[\w-]++|{_STRING})[ \t]*+){{{MAX_DEPTH}}}")
_POSITION = re.compile(r" \(at (?:line (\d+), column (\d+)|end of document)\)$")


def parse(text: str, path: str) -> Document:
    if deep := _DEEP_KEY.search(text):
        raise FileError(TOO_DEEP, path, line_at(text, deep.start()))
    try:
        root = tomllib.loads(text, parse_float=raw_float)
    except tomllib.TOMLDecodeError as error:
        raise _syntax_error(str(error), text, path) from None
    except ValueError:
        raise too_many_digits(text, path) from None
    except RecursionError:
        raise too_deep(text, path) from None
    offsets = cache(lambda: _offsets(text))

    def line(steps: Steps) -> int:
        holders = (steps[1:end] for end in range(len(steps), 1, -1))
        return line_at(text, next((offsets()[at] for at in holders if at in offsets()), 0))

    return Document(path, [root], line)


def _syntax_error(message: str, text: str, path: str) -> FileError:
    cause = f"not valid TOML: {_POSITION.sub('', message)[:200]}"
    position = _POSITION.search(message)
    if not (position and position[1]):
        return FileError(cause, path, line_at(text, len(text.rstrip())))
    line = int(position[1])
    column = int(position[2])
    if "\xa0" in text.split("\n", line)[line - 1]:
        cause += "; the line holds a no-break space"
    return FileError(cause, path, line, column)


def _offsets(text: str) -> dict[Steps, int]:
    """Where each table, key and list item of valid TOML first appears."""
    offsets: dict[Steps, int] = {}
    for steps, offset in _outline(text):
        for end in range(1, min(len(steps), MAX_DEPTH) + 1):
            offsets.setdefault(steps[:end], offset)
    return offsets


def _outline(text: str) -> Iterator[tuple[Steps, int]]:
    tokens = (token for token in _TOKEN.finditer(text + "\n") if token[0][0] != "#")
    table: Steps = ()
    lengths: dict[Steps, int] = {}
    for token in tokens:
        if token[0] == "[":
            first = next(tokens)
            is_list = first[0] == "["
            keys = _keys(next(tokens) if is_list else first, tokens)
            table = ()
            for count, key in enumerate(keys, 1):
                table += (key,)
                if is_list and count == len(keys):
                    lengths[table] = lengths.get(table, 0) + 1
                if table in lengths:
                    table += (lengths[table] - 1,)
            yield table, token.start()
        elif token[0] not in ("\n", "]"):
            yield from _value(table + _keys(token, tokens), next(tokens), tokens)
            while next(tokens, "\n")[0] != "\n":
                pass


def _keys(token: re.Match[str], tokens: Iterator[re.Match[str]]) -> Steps:
    keys = []
    while token[0] not in ("=", "]"):
        is_quoted = token[0][0] in "\"'"
        keys.append(tomllib.loads(f"key={token[0]}")["key"] if is_quoted else token[0])
        token = next(tokens)
    return tuple(keys)


def _value(
    steps: Steps, first: re.Match[str], tokens: Iterator[re.Match[str]]
) -> Iterator[tuple[Steps, int]]:
    yield steps, first.start()
    if first[0] not in ("[", "{"):
        return
    index = 0
    expecting = True
    while (token := next(tokens))[0] not in ("]", "}"):
        if token[0] == ",":
            index = index + 1
            expecting = True
        elif expecting and token[0] != "\n":
            expecting = False
            if first[0] == "[":
                yield from _value((*steps, index), token, tokens)
            else:
                yield from _value(steps + _keys(token, tokens), next(tokens), tokens)
