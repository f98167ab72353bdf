"""The one place where errors, warnings and interruptions become messages and exit codes."""

import os
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import click

from fairpack.cli import passwords
from fairpack.errors import FairpackError, FairpackWarning

BAD_INPUT = 2
CRASHED = 70  # Python's own 1 would read as "something waits".
INTERRUPTED = 130
PIPE_CLOSED = 141

# The warnings of the running command, for its answer to repeat.
warned: list[str] = []


@contextmanager
def reported() -> Iterator[None]:
    """Shows warnings as plain lines, and ends the program in good order on any failure."""
    warned.clear()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("always", FairpackWarning)
            warnings.showwarning = lambda message, *_, **__: _warn(message)
            try:
                yield
            finally:
                sys.stdout.flush()
    except click.ClickException as error:
        error.message = passwords.hide(error.message)  # type: ignore[misc]
        raise
    except (click.Abort, click.exceptions.Exit):
        raise
    except KeyboardInterrupt:
        _tell("error", "interrupted")
        sys.exit(INTERRUPTED)
    except BrokenPipeError:
        _discard_output()
        sys.exit(PIPE_CLOSED)
    except FairpackError as error:
        _tell("error", error)
        sys.exit(BAD_INPUT)
    except OSError as error:
        _tell("error", f"{error.filename}: {error.strerror}" if error.filename else error)
        _discard_output()
        sys.exit(BAD_INPUT)
    except MemoryError:
        _tell("error", "out of memory")
        sys.exit(BAD_INPUT)
    except Exception:
        traceback.print_exc()
        sys.exit(CRASHED)


def _warn(message: Warning | str) -> None:
    if isinstance(message, FairpackWarning):
        warned.append(passwords.hide(str(message)))
    _tell("warning", message)


def _tell(kind: str, message: object) -> None:
    from fairpack.cli import terminal  # Only now: rich is slow to load.

    terminal.tell(kind, message)


def _discard_output() -> None:
    """Keeps Python from trying once more, at exit, to write what could not be written."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
