"""Reads Slurm's amounts: counts and sizes with binary suffixes, and lists of TRES and GRES."""

import re
from typing import NamedTuple

from fairpack.errors import InputError
from fairpack.formats import values
from fairpack.messages.suggestions import quote

MAX_GRES = 100

_AMOUNT = re.compile(
    r"([0-9]{1,20}(?:\.[0-9]{1,20})?(?:E\+[0-9]{1,2})?) ?(?:([KMGTP])(?:i?B)?)?", re.IGNORECASE
)
_POWERS: dict[str, int] = {suffix: 1024**power for power, suffix in enumerate("KMGTP", 1)}
# Sockets and indexes, as in "gpu:4(S:0,1)".
_DETAIL = re.compile(r"\([^()]*+\)?")
_NONE = ("", "(null)", "n/a", "none")


class Gres(NamedTuple):
    """A generic resource. `type` is "" if it has none."""

    name: str
    type: str
    amount: int


def is_unset(text: str) -> bool:
    return text.lower() in _NONE


def count(text: str) -> int:
    """A number, in which "2K" is 2048."""
    number, suffix = _parts(text)
    return round(number * _POWERS.get(suffix, 1))


def mebibytes(text: str) -> int:
    """A size such as "62.50G". Without a suffix it is in MiB."""
    number, suffix = _parts(text)
    return round(number * _POWERS[suffix or "M"] / _POWERS["M"])


def tres(text: str) -> dict[str, int]:
    """The entries of "cpu=8,mem=32G,gres/gpu:a100=2", with "mem" in MiB."""
    found = {}
    for entry in filter(None, text.split(",")):
        name, equals, value = entry.strip().lower().partition("=")
        if not equals:
            raise InputError(f'{quote(text)} is not a list such as "cpu=8,mem=32G"')
        if value != "-1":
            found[name] = mebibytes(value) if name == "mem" else count(value)
    return found


def generic(entries: dict[str, int]) -> dict[str, int]:
    """The GRES among TRES, by name. A site may list one both with and without its type."""
    typed: dict[str, int] = {}
    untyped = {}
    for key, amount in entries.items():
        name, colon, _ = key.removeprefix("gres/").partition(":")
        # These two are measurements.
        if not key.startswith("gres/") or name in ("gpumem", "gpuutil"):
            continue
        if colon:
            typed[name] = typed.get(name, 0) + amount
        else:
            untyped[name] = amount
    return {name: amount for name, amount in (typed | untyped).items() if amount}


def gres(text: str) -> list[Gres]:
    """The entries of "gpu:a100:4(S:0-1),shard:32" that jobs use up."""
    found = []
    entries = [] if is_unset(text) else _DETAIL.sub("", text).split(",", MAX_GRES)
    if len(entries) > MAX_GRES:
        raise InputError(f"the list has more than the limit of {MAX_GRES} GRES")
    for entry in entries:
        name, *rest = re.sub("^gres[:/]", "", entry.strip()).split(":")
        if "no_consume" in rest or not name:
            continue
        amount = count(rest.pop()) if rest and _AMOUNT.fullmatch(rest[-1]) else 1
        if len(rest) > 1 or "" in rest or "=" in entry:
            raise InputError(f'{quote(entry)} is not a GRES such as "gpu:a100:4"')
        if amount:
            found.append(Gres(name.lower(), "".join(rest).lower(), amount))
    return found


def _parts(text: str) -> tuple[float, str]:
    found = _AMOUNT.fullmatch(values.normalise_number(text, None))
    if not found:
        raise InputError(f'{quote(text)} is not an amount such as "64" or "1.5G"')
    return float(found[1]), (found[2] or "").upper()
