"""Checks on the arguments that several of this package's calls share."""

import os
from collections.abc import Mapping
from numbers import Integral
from pathlib import Path

from fairpack.errors import InputError
from fairpack.models import MAX_AMOUNT
from fairpack.units import parse_amount

StrPath = str | os.PathLike[str]


def whole_amount(resource: str, value: object, *, round_up: bool) -> int:
    amount = parse_amount(resource, value, round_up)
    if not isinstance(amount, int) or amount > MAX_AMOUNT:
        raise InputError(f"must be a whole number up to {MAX_AMOUNT}, not {value!r}", resource)
    return amount


def whole_number(value: object, field: str, least: int = 0) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) < 2**63
    ):
        raise InputError(f"must be a whole number of {least} or more, not {value!r}", field)
    return int(value)


def mapping(value: object, field: str) -> Mapping[str, object]:
    if not isinstance(value, Mapping):
        raise InputError(f"must be a mapping, not {type(value).__name__}", field)
    return value


def path(value: object, field: str) -> Path:
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    # Path("") would quietly mean the working directory.
    if not isinstance(text, str) or not text or "\0" in text:
        raise InputError(f"must be a path, not {value!r}", field)
    return Path(text)
