"""Typed access to data in the shape of Nomad's API, with errors that say where."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from fairpack.errors import FairpackError, InputError, Steps
from fairpack.messages.suggestions import quote
from fairpack.models import MAX_AMOUNT
from fairpack.units import parse_amount, parse_seconds

_NUMBER = re.compile(r"[-+]?[0-9]{1,18}(\.0*)?")
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


class Origin(NamedTuple):
    """Where data came from: how to word a fault in it, and where warnings go."""

    error: Callable[[str, Steps], FairpackError]
    warn: Callable[[str, Steps], None]


def as_text(value: object) -> str | None:
    """A scalar as HCL would spell it."""
    if isinstance(value, bool):
        return str(value).lower()
    return str(value) if isinstance(value, str | int | float) else None


class Fields:
    """One object. Keys match in any letter case, as in Nomad, and null is the same as absent."""

    def __init__(self, data: object, origin: Origin, steps: Steps = ()) -> None:
        if not isinstance(data, dict | None):
            raise origin.error(f"expected an object, not {_describe(data)}", steps)
        self.data: dict[str, Any] = data or {}
        self.present = data is not None
        self._origin = origin
        self._steps = steps
        self._keys = {key.lower(): key for key in self.data}

    def get(self, key: str) -> Any:
        return self.data.get(self._spelling(key))

    def error(self, cause: str, key: str = "") -> FairpackError:
        return self._origin.error(cause, self._to(key))

    def warn(self, cause: str, key: str = "") -> None:
        self._origin.warn(cause, self._to(key))

    def child(self, key: str) -> "Fields":
        return Fields(self.get(key), self._origin, self._to(key))

    def children(self, key: str) -> list["Fields"]:
        steps = self._to(key)
        return [Fields(item, self._origin, (*steps, i)) for i, item in enumerate(self._list(key))]

    def named(self, key: str) -> dict[str, "Fields"]:
        parent = self.child(key)
        return {name: parent.child(name) for name in parent.data}

    def text(self, key: str, default: str = "") -> str:
        return self._text(self.get(key), key) or default

    def texts(self, key: str) -> list[str]:
        return [self._text(item, key) for item in self._list(key)]

    def text_map(self, key: str) -> dict[str, str]:
        return {name: self._text(item, key) for name, item in self.child(key).data.items()}

    def whole(self, key: str, default: int = 0, least: int = 0, most: int = MAX_AMOUNT) -> int:
        value = self.get(key)
        if value is None:
            return default
        if isinstance(value, str) and _NUMBER.fullmatch(value):
            value = int(value.partition(".")[0])
        if isinstance(value, bool) or not isinstance(value, int | float) or value % 1 != 0:
            raise self._mismatch("a whole number", value, key)
        if not least <= value <= most:
            raise self.error(f"must be from {least} to {most}, not {_describe(value)}", key)
        return int(value)

    def mebibytes(self, key: str, default: int = 0, least: int = 0) -> int:
        value = self.get(key)
        if not isinstance(value, str) or not value.endswith(("B", "i")):
            return self.whole(key, default, least)
        with self._reading(key):
            return math.ceil(parse_amount("memory", value))

    def truth(self, key: str, default: bool = False) -> bool:
        value = self.get(key)
        truth = default if value is None else _TRUTHS.get(as_text(value) or "")
        if truth is None:
            raise self._mismatch("true or false", value, key)
        return truth

    def seconds(self, key: str, default: float) -> float:
        """A duration, given in nanoseconds or as text such as "1h30m"."""
        value = self.get(key)
        if isinstance(value, str):
            with self._reading(key):
                seconds = parse_seconds(value)
            if seconds and value[-1].isdigit():
                self.warn("Nomad refuses a duration in quotes with no unit; read as seconds", key)
            return seconds
        return default if value is None else self.whole(key, most=2**63) / 1e9

    def _spelling(self, key: str) -> str:
        return key if key in self.data else self._keys.get(key.lower(), key)

    def _to(self, key: str) -> Steps:
        return (*self._steps, self._spelling(key)) if key else self._steps

    def _list(self, key: str) -> list[Any]:
        value = self.get(key)
        if not isinstance(value, list | None):
            raise self._mismatch("a list", value, key)
        return value or []

    def _text(self, value: object, key: str) -> str:
        text = "" if value is None else as_text(value)
        if text is None:
            raise self._mismatch("a string", value, key)
        return text

    def _mismatch(self, wanted: str, value: object, key: str) -> FairpackError:
        return self.error(f"expected {wanted}, not {_describe(value)}", key)

    @contextmanager
    def _reading(self, key: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            raise self.error(error.cause, key) from None


def first_to_set(key: str, *blocks: Fields) -> Fields:
    """The first of the blocks that sets `key`: a group overrides its job field by field."""
    return next((block for block in blocks if block.get(key) is not None), blocks[0])


def _describe(value: object) -> str:
    if isinstance(value, str):
        return quote(value)
    return (as_text(value) or ("a list" if isinstance(value, list) else "an object"))[:40]
