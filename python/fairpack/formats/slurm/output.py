"""Splits the tables that Slurm's commands print: delimited, under a row of dashes, or spaced.

Slurm quotes nothing, so free text such as a job's name may hold the delimiter or a line break.
The form of the other fields then shows where it ends.
"""

import csv
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import combinations_with_replacement, islice, pairwise
from typing import NamedTuple

from fairpack.errors import FileError
from fairpack.formats.table_file import TableFile
from fairpack.formats.tables.grid import MAX_LINES
from fairpack.messages.suggestions import quote

MAX_FIELDS = 300
MAX_ROW_LINES = 100
SPACES = " "

# A line with more is no row, even with a list of all hosts in it, and is not split to its end.
_MOST_DELIMITERS = 1 << 18
_HEAD_LINES = 30
_HEAD_CHARACTERS = 1 << 16
# How many ways to share extra cells among several fields are tried.
_ROW_READINGS = 100
_FILE_READINGS = 300_000
_DELIMITERS = "|,;\t"
_FIRST_DELIMITER = re.compile(r'\s*"?\w+"? *([^\w\s"]{1,8})')
_RULE = re.compile(r" *-+(?: +-+)+ *")
_BRACKETED = re.compile(r"\[[0-9,-]*+\]|\([^()]*+\)")
# What is left at the end of output that was copied from a terminal.
_PROMPT = re.compile(r"(?:\(\S+\) )?(?:\[[\w.-]+@[^\]|]+\]|[\w.-]+@[\w.-]+:[^\s|]*)[$#] *")
_TRES_ENTRY = re.compile(r"([a-z][\w/:.@-]*)=[0-9]")

# Where a column begins and ends.
Span = tuple[int, int]


class Layout(NamedTuple):
    """`start` counts the lines above the rows. With `spans`, the columns have fixed widths."""

    titles: list[str]
    start: int
    delimiter: str
    spans: Sequence[Span] = ()


class Forms(NamedTuple):
    """What is known of a command's fields, by their titles in lower case.

    `free` may hold any text, the likeliest first. `patterns` are what others must match. A row
    with two readings that differ in one of `decisive` is given up. `blank` may be missing from the
    end of a spaced row. `check` is a further test that a row was split rightly.
    """

    free: Sequence[str]
    patterns: Mapping[str, re.Pattern[str]]
    decisive: Sequence[str] = ()
    blank: Sequence[str] = ()
    check: Callable[[list[str]], bool] | None = None


def head(text: str) -> list[str]:
    return text[:_HEAD_CHARACTERS].split("\n")[:_HEAD_LINES]


def find_header(text: str, is_known: Callable[[str], bool]) -> Layout | None:
    """The first line that is mostly known titles. A prompt or a date may come before it."""
    lines = head(text)
    for number, (line, below) in enumerate(pairwise([*lines, ""]), 1):
        if _RULE.fullmatch(below):
            layouts = [_under_rule(line, below, number + 1)]
        else:
            first = _FIRST_DELIMITER.match(line)
            delimiters = [*_DELIMITERS, *(first.groups() if first else ()), SPACES]
            layouts = [Layout(_titles(line, each), number, each) for each in delimiters]
        scores = [sum(map(is_known, layout.titles[:MAX_FIELDS])) for layout in layouts]
        best = layouts[scores.index(max(scores))]
        if max(scores) > max(1, len(list(filter(None, best.titles))) / 2):
            return best if len(best.titles) <= MAX_FIELDS else None
    return None


def without_header(text: str, titles: list[str]) -> Layout | None:
    """The layout of rows that have these fields, if they can have."""
    line = next(filter(str.strip, head(text)), "")
    first = _FIRST_DELIMITER.match(line)
    for delimiter in (*(first.groups() if first and "|" in first[1][1:] else ()), *_DELIMITERS):
        if line.count(delimiter) >= max(1, len(titles) - 1):
            has_end = line.rstrip(" ").endswith(delimiter) and line.count(delimiter) >= len(titles)
            return Layout([*titles, ""] if has_end else titles, 0, delimiter)
    # The columns of a fixed-width table end where no row has anything.
    sample = text[:_HEAD_CHARACTERS].encode().split(b"\n")
    filled = {at for row in sample for at, byte in enumerate(row) if byte != ord(" ")}
    mask = "".join("-" if at in filled else " " for at in range(max(filled, default=0) + 1))
    spans = [word.span() for word in re.finditer("-+", mask)]
    if len(spans) != len(titles):
        return None
    starts = [0, *(end + 1 for _, end in spans)]
    return Layout(titles, 0, SPACES, [(a, b) for a, (_, b) in zip(starts, spans, strict=False)])


def check_lines(text: str, path: str) -> None:
    if text.count("\n") > MAX_LINES:
        raise FileError(f"the file has more than the limit of {MAX_LINES:,} lines", path)


def rows(
    text: str, path: str, layout: Layout, forms: Forms
) -> Iterator[tuple[int, list[str] | None]]:
    """The line of each row and its cells, not stripped, or None if they cannot be told apart."""
    check_lines(text, path)
    lines = text.split("\n")
    # The header comes again where files were joined.
    above = {line.rstrip() for line in lines[: layout.start]}
    body = (
        (number, line)
        for number, line in enumerate(islice(lines, layout.start, None), layout.start + 1)
        if line.strip() and line.rstrip() not in above and not _PROMPT.fullmatch(line)
    )
    if layout.spans:
        return ((number, _sliced(line, layout.spans)) for number, line in body)
    return _Splitter(layout, forms).rows(body)


def selection(file: TableFile, titles: Sequence[str]) -> dict[int, set[str]]:
    """The values, in lower case, that `where` allows in each column that it names."""
    keys = [title.lower() for title in titles]
    allowed = {}
    for title, value in (file.where or {}).items():
        if title.strip().lower() in keys:
            file.used.add(("where", title))
            choices = {choice.strip().lower() for choice in value.split("|")}
            allowed[keys.index(title.strip().lower())] = choices
        elif not file.shares:
            raise FileError(f"where: there is no field {quote(title)}", os.fspath(file))
    return allowed


def _titles(line: str, delimiter: str) -> list[str]:
    cells = line.split(None if delimiter == SPACES else delimiter)
    return [cell.strip().strip('"').strip() for cell in cells]


def _under_rule(line: str, rule: str, start: int) -> Layout:
    spans = [dashes.span() for dashes in re.finditer("-+", rule)]
    titles = line.split()
    if len(titles) != len(spans):
        titles = [line[begin:end].strip() for begin, end in spans]
    return Layout(titles, start, SPACES, spans)


def _sliced(line: str, spans: Sequence[Span]) -> list[str]:
    """Widths count bytes. A number or a time that is too long pushes the rest to the right."""
    data = line.encode() + b" "
    cells = []
    shift = 0
    for begin, end in spans:
        stop = max(data.find(b" ", end + shift), end + shift)
        cells.append(data[begin + shift : stop].decode(errors="replace"))
        shift = stop - end
    return cells


class _Splitter:
    def __init__(self, layout: Layout, forms: Forms) -> None:
        titles = [title.lower() for title in layout.titles]
        self._delimiter = layout.delimiter
        self._width = len(titles)
        self._last = self._width - (1 if titles[-1] else 2)
        self._readings_left = _FILE_READINGS
        self._check = forms.check
        self._may_end_blank = titles[-1] in forms.blank
        self._free = [titles.index(title) for title in forms.free if title in titles]
        self._decisive = [at for at, title in enumerate(titles) if title in forms.decisive]
        patterns = {"": re.compile(""), **forms.patterns}
        self._patterns = [(at, patterns[t]) for at, t in enumerate(titles) if t in patterns]

    def rows(self, lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, list[str] | None]]:
        pieces: list[tuple[int, list[str]]] = []  # lines that are no row by themselves
        begun: list[str] = []
        has_row = False
        for number, line in lines:
            if not pieces and (line.startswith("# ") or not line.strip(f" {self._delimiter}")):
                continue
            cells = self._split(line)
            row = self._fitted(cells)
            if pieces and (
                row is not None
                or len(cells) == len(pieces[-1][1]) == self._width
                or len(pieces) == MAX_ROW_LINES
            ):
                yield from self._given_up(pieces)
                pieces = []
            if row is not None:
                yield number, row
                has_row = True
            elif pieces:
                pieces.append((number, cells))
                begun[-1:] = f"{begun[-1]}\n{cells[0]}", *cells[1:]
                if joined := self._fitted(begun):
                    yield pieces[0][0], joined
                    pieces, has_row = [], True
            elif not (has_row and self._is_text_of(self._last, cells)):
                pieces, begun = [(number, cells)], list(cells)
        yield from self._given_up(pieces)

    def _given_up(
        self, pieces: list[tuple[int, list[str]]]
    ) -> Iterator[tuple[int, list[str] | None]]:
        """A line of the right width is a row, though one with odd values."""
        for number, cells in pieces:
            if not self._is_text_of(0, cells) and any(map(str.strip, cells)):
                yield number, cells if len(cells) == self._width else None

    def _split(self, line: str) -> list[str]:
        if self._delimiter == SPACES:
            words = line.split(None, self._width + MAX_FIELDS)
            is_open = self._may_end_blank and len(words) == self._width - 1
            return [*words, ""] if is_open else words
        if line.count(self._delimiter) > _MOST_DELIMITERS:
            return line.split(self._delimiter, self._width + MAX_FIELDS)
        if '"' in line and self._delimiter in _DELIMITERS:
            # As a spreadsheet saves it.
            with suppress(csv.Error):
                reader = csv.reader(
                    [line], delimiter=self._delimiter, skipinitialspace=True, strict=True
                )
                if len(cells := next(reader)) == self._width:
                    return cells
        cells = line.split(self._delimiter)
        if self._delimiter == "," and len(cells) != self._width:
            hidden = _BRACKETED.sub(lambda inside: inside[0].replace(",", "\0"), line)
            return _with_whole_tres([cell.replace("\0", ",") for cell in hidden.split(",")])
        return cells

    def _is_text_of(self, edge: int, cells: list[str]) -> bool:
        """Whether this line may be part of the first or the last field, and not a broken row."""
        if edge not in self._free or len(cells) == self._width or self._delimiter == SPACES:
            return False
        return not any(
            cells[at].strip()[:1].isdigit() and pattern.fullmatch(cells[at].strip())
            for at, pattern in self._patterns
            if at < len(cells) - 1
        )

    def _fitted(self, cells: list[str]) -> list[str] | None:
        """Gives the cells that are too many to the fields of free text."""
        extra = len(cells) - self._width
        if not 0 < extra <= MAX_FIELDS:
            return cells if extra == 0 and self._is_sound(cells) else None
        sound = self._sound(cells, ({at: extra} for at in self._free))
        if not sound and len(self._free) > 1 and extra > 1 and self._readings_left > 0:
            ways = list(islice(combinations_with_replacement(self._free, extra), _ROW_READINGS))
            self._readings_left -= len(ways)
            sound = self._sound(cells, map(Counter, ways))
        if len({tuple(row[at] for at in self._decisive) for row in sound}) != 1:
            return None
        return sound[0]

    def _sound(self, cells: list[str], ways: Iterable[Mapping[int, int]]) -> list[list[str]]:
        """Each way says how many extra cells some fields take."""
        return list(filter(self._is_sound, (self._joined(cells, takers) for takers in ways)))

    def _joined(self, cells: list[str], takers: Mapping[int, int]) -> list[str]:
        row = list(cells)
        for at in sorted(takers):
            end = at + takers[at] + 1
            row[at:end] = [self._delimiter.join(row[at:end])]
        return row

    def _is_sound(self, row: list[str]) -> bool:
        if self._check and not self._check(row):
            return False
        return all(pattern.fullmatch(row[at].strip()) for at, pattern in self._patterns)


def _with_whole_tres(cells: list[str]) -> list[str]:
    """Joins "cpu=8" and "mem=4G" again. Each list begins with "billing" or "cpu"."""
    lists: list[list[str]] = []
    names: set[str] = set()
    for cell in cells:
        entry = _TRES_ENTRY.match(cell)
        name = entry[1] if entry else ""
        if name and names and name not in names and not (name == "billing" and "node" in names):
            lists[-1].append(cell)
            names.add(name)
        else:
            lists.append([cell])
            names = {name} - {""}
    return [",".join(entries) for entries in lists]
