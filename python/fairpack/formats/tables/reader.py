"""Finds the table in a CSV file: its delimiter, its header and its rows."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

from fairpack.errors import FileError
from fairpack.formats.source import warn
from fairpack.formats.tables.grid import MAX_COLUMNS, MAX_LINES, Grid, check_size
from fairpack.messages.suggestions import quote

__all__ = ["MAX_LINES", "Cells", "read_cells"]

_DELIMITERS = ",;\t|"
_HEAD_LINES = 50
_HEAD_CHARACTERS = 1 << 18
_LONG_LINE = 1 << 18
_QUOTED = re.compile(r'"(?:[^"]++|"")*+"')
_NUMBER = re.compile(r"\s*+[-+]?[0-9][0-9.,]*+\s*+")
_MARKDOWN_RULE = re.compile(r"(?:\|? *+:?--++:? *+(?=\||$))++\|? *+")
_TOTALS = {"total", "totals", "grand total", "subtotal", "sum", "summe", "gesamt"}


class Cells(NamedTuple):
    """Rows that are all as wide as the header, and the line on which each begins.

    `uneven` has an error for each of the rows that were of another width, and so were left out.
    """

    delimiter: str
    header: list[str]
    header_line: int
    rows: list[list[str]]
    lines: list[int]
    uneven: list[FileError]


def read_cells(text: str, path: str, is_known: Callable[[str], bool], lenient: bool) -> Cells:
    """Splits `text` into cells. `is_known` tells a column's title from other text."""
    check_size(path, rows=text.count("\n"))
    delimiter, header_line = _find_header(text, path, is_known)
    check_size(path, cells=text.count(delimiter))
    is_grid = isinstance(text, Grid)
    lines = text.split("\n")
    _check_long_lines(lines, delimiter, path)
    try:
        table = _read(lines, delimiter, header_line, path, lenient, is_grid)
    except FileError:
        # The csv module can tell an unclosed quote or allow spaces after a closed one, not both.
        padding = re.compile(f'" ++(?={re.escape(delimiter)}|$)')
        trimmed = [padding.sub('"', line) for line in lines]
        table = _read(trimmed, delimiter, header_line, path, lenient, is_grid)
    if is_grid:
        _drop_footnotes(table, path)
    _check_edges(table, lines[: header_line - 1], path)
    return table


def _check_long_lines(lines: list[str], delimiter: str, path: str) -> None:
    """The csv module makes all the cells of a row before their number can be known."""
    long = (line for line in lines if len(line) > _LONG_LINE)
    for line in long:
        quoted = (line.count(delimiter, *cell.span()) for cell in _QUOTED.finditer(line))
        check_size(path, columns=line.count(delimiter) - sum(islice(quoted, MAX_COLUMNS)))


def _find_header(text: str, path: str, is_known: Callable[[str], bool]) -> tuple[str, int]:
    """The first line that is mostly known titles or, failing that, the one with the most.

    A table with no known title has its header returned too, so that an error can show it.
    """
    head = text[:_HEAD_CHARACTERS].split("\n", _HEAD_LINES)[:_HEAD_LINES]
    best = widest = (0, ",", 0)
    # A comment may be the header, as NumPy writes it, but may also just list the columns.
    for number, line in sorted(enumerate(head, 1), key=lambda entry: entry[1].startswith("#")):
        for delimiter in _DELIMITERS:
            cells = _filled(line, delimiter)
            known = sum(map(is_known, cells[:MAX_COLUMNS]))
            if known > max(1, len(cells) / 2, best[0] if line.startswith("#") else 0):
                return delimiter, number
            if known > best[0]:
                best = (known, delimiter, number)
            if len(cells) > widest[0] and not any(map(_NUMBER.fullmatch, cells)):
                widest = (len(cells), delimiter, number)
    if best[0]:
        # A row of data may happen to hold a word such as "gpu".
        cells = _filled(head[best[2] - 1], best[1])
        is_data = widest[0] >= len(cells) and any(map(_NUMBER.fullmatch, cells))
        return widest[1:] if is_data and widest[2] < best[2] else best[1:]
    if widest[0] < 2 or not _begins_table(head, *widest[1:]):
        cause = "found no header: no line at the top names a known column"
        raise FileError(f"{cause} between commas, semicolons or tabs", path, 1)
    return widest[1:]


def _begins_table(head: list[str], delimiter: str, number: int) -> bool:
    """Whether the next line is as wide as this one, and the one before is no row of data."""
    width = len(_split(head[number - 1], delimiter))
    below = next((line for line in head[number:] if line.strip()), "")
    above = head[number - 2] if number > 1 else ""
    is_data = len(_split(above, delimiter)) == width and 2 * len(_filled(above, delimiter)) > width
    return len(_split(below, delimiter)) == width and not is_data


def _filled(line: str, delimiter: str) -> list[str]:
    return [cell for cell in _split(line, delimiter) if cell.strip()]


def _split(line: str, delimiter: str) -> list[str]:
    with suppress(csv.Error):
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return []


def _records(
    lines: list[str], delimiter: str, first: int, path: str
) -> Iterator[tuple[int, list[str]]]:
    source = (f"{line}\n" for line in islice(lines, first - 1, None))
    reader = csv.reader(source, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = first
    try:
        for row in reader:
            yield line, row
            line = first + reader.line_num
    except csv.Error as error:
        cause = f"a quote is misplaced or not closed, or a cell is too long ({error})"
        raise FileError(cause, path, line) from None


def _read(
    lines: list[str], delimiter: str, header_line: int, path: str, lenient: bool, is_grid: bool
) -> Cells:
    records = _records(lines, delimiter, header_line, path)
    _, titles = next(records)
    width = len(titles)
    if width > MAX_COLUMNS:
        cause = f"the table has more than the limit of {MAX_COLUMNS:,} columns"
        raise FileError(cause, path, header_line)
    header = [title.strip() for title in titles]
    while header and not header[-1] and not is_grid:
        header.pop()
    width = len(header)
    table = Cells(delimiter, header, header_line, [], [], [])
    for line, row in records:
        # A header comes again where files were joined.
        if not "".join(row).strip() or row == titles or _is_comment(row, width):
            continue
        if line == header_line + 1 and delimiter == "|" and _MARKDOWN_RULE.fullmatch("|".join(row)):
            continue
        if len(row) != width:
            if len(row) < width or "".join(row[width:]).strip():
                table.uneven.append(FileError(_uneven(row, width, delimiter), path, line))
                if not lenient:
                    raise table.uneven[0]
                continue
            del row[width:]
        table.rows.append(row)
        table.lines.append(line)
    return table


def _drop_footnotes(table: Cells, path: str) -> None:
    """Leaves out a sheet's last rows, if they follow an empty one and have only one cell each."""
    end = len(table.rows)
    while end and sum(map(bool, table.rows[end - 1])) == 1:
        end -= 1
    for row in range(end or len(table.rows), len(table.rows)):
        if table.lines[row] > table.lines[row - 1] + 1:
            cause = "this row and any below it are left out, as notes under the table"
            warn(FileError(cause, path, table.lines[row]))
            del table.rows[row:], table.lines[row:]
            return


def _is_comment(row: list[str], width: int) -> bool:
    return row[0].startswith("#") and (len(row) < width or row[0][1:2] in ("", " ", "#"))


def _uneven(row: list[str], width: int, delimiter: str) -> str:
    cause = f"the header has {width} columns, but the row that begins {quote(row[0])}"
    if len(row) < width:
        return f"{cause} has only {len(row)}"
    return f"{cause} has {len(row)}; put quotes around any cell that holds {quote(delimiter)}"


def _check_edges(table: Cells, above: list[str], path: str) -> None:
    """Looks for data that would pass for a title, and for other rows that would pass for data."""
    for number, line in enumerate(above, 1):
        is_full = len(_filled(line, table.delimiter)) >= max(2, len(table.header))
        if is_full and not line.startswith("#"):
            cause = f"this row is left out, as it is above the header on line {table.header_line}"
            warn(FileError(cause, path, number))
    for row, number in zip(table.rows, table.lines, strict=True):
        if row[0].startswith("#"):
            cause = f'{quote(row[0])} is read as data; a comment begins with "# "'
            warn(FileError(cause, path, number))
            break
    if len(table.rows) > 1:
        label = next(cell.strip() for cell in table.rows[-1] if cell.strip())
        if label.lower().rstrip(":") in _TOTALS:
            cause = f"{quote(label)} looks like a row of totals; delete it or, if not, move it up"
            raise FileError(cause, path, table.lines[-1])
