"""Parses JSON, and JSON Lines."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

from fairpack.errors import FileError, Steps
from fairpack.formats.documents.tree import Document, Repeated, raw_float, too_deep, too_many_digits
from fairpack.formats.text import line_at

MAX_VALUES = 10_000_000

_SPACE = re.compile(r"[ \t\n]*")
_GAP = re.compile(r"[ \t\n,:]*")
_COMMON_MISTAKES = {
    "//": "JSON has no comments",
    "/*": "JSON has no comments",
    "#": "JSON has no comments",
    "'": "JSON needs double quotes",
    "\u201c": "JSON needs straight quotes",
    "]": "JSON allows no comma after the last item",
    "}": "JSON allows no comma after the last item",
}


def parse(text: str, path: str) -> Document:
    if sum(map(text.count, ",[{")) > MAX_VALUES:
        raise FileError(f"the file holds more than the limit of {MAX_VALUES:,} values", path)
    decoder = json.JSONDecoder(object_pairs_hook=_object, parse_float=raw_float)
    roots = []
    starts = []
    offset = _skip(_SPACE, text, 0)
    try:
        while offset < len(text):
            root, end = decoder.raw_decode(text, offset)
            if not isinstance(root, dict | list):
                raise json.JSONDecodeError("Expecting an object or a list", text, offset)
            roots.append(root)
            starts.append(offset)
            offset = _skip(_SPACE, text, end)
    except json.JSONDecodeError as error:
        raise FileError(_cause(error), path, error.lineno, error.colno) from None
    except ValueError:
        raise too_many_digits(text, path) from None
    except RecursionError:
        raise too_deep(text, path) from None
    return Document(path, roots, lambda steps: _line(text, starts[int(steps[0])], steps[1:]))


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        counts = Counter(key for key, _ in pairs)
        result.update((key, Repeated()) for key, count in counts.items() if count > 1)
    return result


def _cause(error: json.JSONDecodeError) -> str:
    for start, advice in _COMMON_MISTAKES.items():
        if error.doc.startswith(start, error.pos) and (
            start not in "]}" or error.doc[: error.pos].rstrip().endswith(",")
        ):
            return advice
    return f"not valid JSON: {error.msg.removesuffix(' at').removesuffix(' starting')}"


def _skip(pattern: re.Pattern[str], text: str, offset: int) -> int:
    gap = pattern.match(text, offset)
    return gap.end() if gap else offset


def _line(text: str, offset: int, steps: Steps) -> int:
    place = offset
    for step in steps:
        found = [child[1:] for child in _children(text, offset) if child[0] == step]
        if not found:
            break
        place, offset = found[-1]
    return line_at(text, place)


def _children(text: str, offset: int) -> Iterator[tuple[str | int, int, int]]:
    """For each item of the object or list at `offset`: its step, and where it and its value are."""
    opening = text[offset]
    index = 0
    if opening not in "[{":
        return
    read = json.JSONDecoder().raw_decode
    offset += 1
    while True:
        place = _skip(_GAP, text, offset)
        if text[place] in "]}":
            return
        step, offset = read(text, place) if opening == "{" else (index, place)
        offset = _skip(_GAP, text, offset)
        yield step, place, offset
        offset = read(text, offset)[1]
        index = index + 1
