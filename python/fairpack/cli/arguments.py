"""Checks on the kinds of argument that several commands take."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import click

Command = Callable[..., Any]


def pairs(_: click.Context, option: click.Parameter, texts: Sequence[str]) -> dict[str, str]:
    """The callback of a repeated NAME=VALUE. Of two with one name the later wins."""
    return dict(_split(option, text, text.partition("=")) for text in texts)


def settings(_: click.Context, option: click.Parameter, texts: Sequence[str]) -> dict[str, str]:
    """As `pairs`, where a name may be written like an option, and may come only once."""
    given = (_split(option, text, text.partition("=")) for text in texts)
    return _once((name if "." in name else name.replace("-", "_"), value) for name, value in given)


def counts(_: click.Context, option: click.Parameter, texts: Sequence[str]) -> dict[str, str]:
    """As `pairs`, where a name may itself hold "=", and may come only once."""
    return _once(_split(option, text, text.rpartition("=")) for text in texts)


def check_output(option: str, path: str | None, inputs: Iterable[str | None]) -> None:
    """Refuses at once what would fail after a long run, or would write over an input."""
    if path is None:
        return
    target = Path(path)
    if target.is_dir() or not target.parent.is_dir():
        raise click.UsageError(f"{option} {path!r} is not a file in a folder that exists")
    if target.exists() and any(
        each and Path(each).exists() and target.samefile(each) for each in inputs
    ):
        raise click.UsageError(f"{option} {path!r} is one of the inputs")


def _split(option: click.Parameter, text: str, parts: tuple[str, str, str]) -> tuple[str, str]:
    name, equals, value = parts
    if not (name.strip() and equals):
        raise click.BadParameter(f"expected {option.metavar}, not {text!r}")
    return name.strip(), value


def _once(given: Iterable[tuple[str, str]]) -> dict[str, str]:
    found = {}
    for name, value in given:
        if name in found:
            raise click.BadParameter(f"{name!r} is given twice")
        found[name] = value.strip()
    return found
