"""Expands lists of hosts such as "gpu[01-04,07],login"."""

import math
import re
from itertools import product

from fairpack.errors import InputError
from fairpack.messages.suggestions import quote

MAX_HOSTS = 200_000
MAX_EXPANDED = 5_000_000
_LONGEST_NAME = 255

_ITEM = re.compile(r"(?:[^\s,\[\]]++|\[[^\[\]]*+\])++")
_BRACKETS = re.compile(r"\[([^\[\]]*+)\]")
_RANGE = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")

# The numbers, and the digits that each is padded to.
_Numbers = list[tuple[range, int]]


class Expander:
    """Expands the lists of one file, up to a limit for them all."""

    def __init__(self) -> None:
        self._total = 0

    def __call__(self, hosts: str) -> list[str]:
        size = count(hosts)
        if size > MAX_HOSTS:
            raise _too_many(hosts)
        self.spend(size)
        return [name for item in _items(hosts) for name in _names(item)]

    def spend(self, names: int) -> None:
        self._total += names
        if self._total > MAX_EXPANDED:
            raise InputError(f"the host lists hold more than the limit of {MAX_EXPANDED:,} names")


def count(hosts: str) -> int:
    """How many names there are, without making them."""
    return sum(
        math.prod(sum(len(span) for span, _ in _numbers(part)) for part in _BRACKETS.findall(item))
        for item in _items(hosts)
    )


def _too_many(hosts: str) -> InputError:
    return InputError(f"{quote(hosts)} names more than the limit of {MAX_HOSTS:,} nodes")


def _items(hosts: str) -> list[str]:
    if max(map(hosts.count, ", \t")) >= MAX_HOSTS:
        raise _too_many(hosts)
    if _ITEM.sub("", hosts).strip(", \t"):
        raise InputError(f"the brackets of {quote(hosts)} do not pair up; it may be cut short")
    items: list[str] = _ITEM.findall(hosts)
    for item in items:
        if len(_BRACKETS.sub("0" * 18, item)) > _LONGEST_NAME:
            raise InputError(f"{quote(item)} is too long for the name of a node")
    return items


def _numbers(ranges: str) -> _Numbers:
    found = []
    for part in ranges.split(","):
        ends = _RANGE.fullmatch(part.strip())
        if not ends or int(ends[2] or ends[1]) < int(ends[1]):
            raise InputError(f'{quote(part)} is not a number or a rising range such as "01-20"')
        found.append((range(int(ends[1]), int(ends[2] or ends[1]) + 1), len(ends[1])))
    return found


def _names(item: str) -> list[str]:
    choices = [
        [f"{n:0{digits}}" for span, digits in _numbers(part) for n in span] if at % 2 else [part]
        for at, part in enumerate(_BRACKETS.split(item))
    ]
    return ["".join(parts) for parts in product(*choices)]
