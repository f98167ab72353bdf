"""Writes to the terminal. Text is never read as markup; style it with `text`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import msgspec
from rich.console import Console, RenderableType
from rich.table import Column, Table
from rich.text import Text

from fairpack.cli import passwords
from fairpack.messages.wording import UNSAFE, visible

_STYLES = {"error": "bold red", "warning": "yellow"}
# A line goes through the console that shows a bar, or the bar would be left behind above it.
_showing_progress: list[Console] = []


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # Rich would exit with 1, which means that something waits.


def console(*, stderr: bool = False) -> Console:
    """A console whose colour follows the terminal and NO_COLOR. Piped output is not wrapped."""
    stream = sys.stderr if stderr else sys.stdout
    if reconfigure := getattr(stream, "reconfigure", None):
        reconfigure(errors="backslashreplace")
    width = None if stream.isatty() else 10_000
    return _Console(stderr=stderr, width=width, markup=False, emoji=False, highlight=False)


def clean(value: object) -> str:
    return visible(passwords.hide(str(value)))


def text(value: object, style: str = "") -> Text:
    """`value`, cleaned, in a rich style such as "bold red"."""
    return Text(clean(value), style)


def show(*parts: RenderableType) -> None:
    """Prints a line, or a table, on standard output. Strings are cleaned."""
    cleaned = (text(part) if isinstance(part, str) else part for part in parts)
    console().print(*cleaned, soft_wrap=all(isinstance(part, str | Text) for part in parts))


def show_json(value: object) -> None:
    """Prints one line of JSON, in UTF-8, on standard output."""
    encoded = passwords.hide(msgspec.json.encode(value).decode())
    escaped = UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", encoded)
    sys.stdout.flush()
    sys.stdout.buffer.write(f"{escaped}\n".encode())


def tell(kind: str, message: object) -> None:
    """Prints a line such as "warning: ..." on standard error."""
    label = text(f"{kind}:", _STYLES.get(kind, "bold"))
    (_showing_progress or [console(stderr=True)])[-1].print(label, text(message), soft_wrap=True)


def table(headers: list[str], rows: list[list[object]], *, right: tuple[int, ...] = ()) -> Table:
    """A table without rules, whose cells are cleaned. `right` lists columns to align right."""
    columns = (
        Column(text(header), justify="right" if index in right else "left", overflow="fold")
        for index, header in enumerate(headers)
    )
    result = Table(*columns, box=None, pad_edge=False, show_header=any(headers))
    for row in rows:
        result.add_row(*(cell if isinstance(cell, Text) else text(cell) for cell in row))
    return result


def bar(fraction: float, width: int = 24, style: str = "green") -> Text:
    """A bar that is `fraction` full, legible without colour."""
    full, empty = "#." if console().options.ascii_only else "█░"
    filled = round(min(1.0, max(0.0, fraction)) * width)
    return Text.assemble((full * filled, style), (empty * (width - filled), "dim"))


@contextmanager
def progress(description: str, total: float | None = None) -> Iterator[Callable[[float], None]]:
    """Shows progress on standard error, if that is a terminal. Yields `advance(steps)`."""
    if not sys.stderr.isatty():
        yield lambda steps: None
        return
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    errors = console(stderr=True)
    with Progress(*columns, console=errors, transient=True, redirect_stdout=False) as display:
        task = display.add_task(clean(description), total=total)
        _showing_progress.append(errors)
        try:
            yield lambda steps: display.advance(task, steps)
        finally:
            _showing_progress.pop()
