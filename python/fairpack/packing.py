"""Offline packing: the fewest identical bins that hold a known set of items."""

import math
import reprlib
import time
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fairpack import _core
from fairpack.errors import InputError
from fairpack.models import MAX_AMOUNT, Duration

# Floats this close, relatively, are one number: 0.1 + 0.2 is 0.3.
_FLOAT_NOISE = 1e-14

_Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Packing:
    """An assignment of items to identical bins.

    Attributes:
        bins: The number of bins used.
        lower_bound: No packing can use fewer bins than this.
        assignment: Each item's bin. Bins are numbered from 0, in the order of their first items.
    """

    bins: int
    lower_bound: int
    assignment: NDArray[np.int64]

    def __post_init__(self) -> None:
        assignment = np.array(self.assignment, dtype=np.int64)
        assignment.flags.writeable = False
        object.__setattr__(self, "assignment", assignment)

    def __repr__(self) -> str:
        shown = np.array2string(
            self.assignment, separator=", ", threshold=12, formatter={"int": str}
        )
        return f"Packing(bins={self.bins}, lower_bound={self.lower_bound}, assignment={shown})"

    def __eq__(self, other: object) -> bool:
        return self._key() == other._key() if isinstance(other, Packing) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._key())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.bins, self.lower_bound, self.assignment)

    def _key(self) -> tuple[int, int, bytes]:
        return self.bins, self.lower_bound, self.assignment.tobytes()


def pack(
    items: ArrayLike,
    capacity: ArrayLike,
    *,
    budget: float | None = None,
    time_limit: Duration | None = None,
    seed: int = 0,
) -> Packing:
    """Pack items into as few identical bins as the search can (vector bin packing).

    The search ends when it meets its lower bound, its budget or its time limit. Without a time
    limit, the same input, budget and seed give the same packing on every CPU.

    Args:
        items: The sizes of n items in d dimensions, with shape (n, d), or (n,) if d is 1.
        capacity: The d amounts that each bin holds.
        budget: How much work to do, as a multiple of the default. None means 1, or no limit if
            there is a time limit.
        time_limit: The longest time to search, in seconds or as a duration. None means no limit.
        seed: The seed of the search's random choices.

    Raises:
        InputError: A size is negative, or an item is larger than a bin. The error names it.
    """
    seconds = math.inf if time_limit is None else _core.seconds(time_limit, "time_limit")
    if budget is None:
        budget = 1.0 if time_limit is None else math.inf
    elif isinstance(budget, bool) or not isinstance(budget, Real) or not 0 <= budget <= 1e12:
        raise InputError(f"must be a number from 0 to 1e12, not {budget!r}", "budget")
    if isinstance(seed, bool) or not isinstance(seed, Integral) or not 0 <= seed < 2**64:
        raise InputError(f"must be a whole number from 0 to 2**64 - 1, not {seed!r}", "seed")

    sizes, room = _on_grid(*_read(items, capacity))
    # Rounding against the items keeps the packing valid; rounding for them keeps the bound true.
    lower_bound = None
    if (sizes != np.floor(sizes)).any() or (room != np.floor(room)).any():
        started = time.monotonic()
        lower_bound = _core.pack_lower_bound(_flat(np.floor(sizes)), _flat(np.ceil(room)), seconds)
        seconds -= time.monotonic() - started
        room = np.floor(room)
        sizes = np.minimum(np.ceil(sizes), room)
    bins, bound, assignment = _core.pack(_flat(sizes), _flat(room), budget, seconds, seed)
    return Packing(bins, bound if lower_bound is None else lower_bound, assignment)


def _read(items: ArrayLike, capacity: ArrayLike) -> tuple[_Floats, _Floats]:
    """Checked sizes of shape (n, d), and capacities of shape (d,)."""
    given = _amounts(items, "items")
    room = np.atleast_1d(_amounts(capacity, "capacity"))
    if room.ndim != 1 or room.size == 0:
        raise InputError(f"needs one amount for each dimension, not shape {room.shape}", "capacity")
    is_flat = given.ndim == 1 and (room.size == 1 or given.size == 0)
    sizes = given.reshape(-1, room.size) if is_flat else given
    if sizes.ndim != 2 or sizes.shape[1] != room.size:
        cause = f"needs shape (n, {room.size}) to match the capacity, not {given.shape}"
        raise InputError(cause, "items")
    too_large = sizes > room * (1 + _FLOAT_NOISE)
    if too_large.any():
        item, d = np.argwhere(too_large)[0]
        cause = f"{sizes[item, d]:.15g} is more than a bin's capacity of {room[d]:.15g}"
        raise InputError(cause, _path("items", (item,) if is_flat else (item, d)))
    return np.minimum(sizes, room), room


def _amounts(value: ArrayLike, name: str) -> _Floats:
    if np.ma.is_masked(value):
        raise InputError("has masked amounts", name)
    try:
        array = np.asarray(value)
    except (TypeError, ValueError):
        raise InputError("must be an array of numbers, with rows of one length", name) from None
    if array.dtype.kind not in "iuf":
        # As objects, so that one string among numbers does not turn them all into strings.
        for index, amount in np.ndenumerate(np.asarray(value, dtype=object)):
            if isinstance(amount, bool) or not isinstance(amount, Real | Decimal):
                raise InputError(
                    f"must be a number, not {reprlib.repr(amount)}", _path(name, index)
                )
    elif array.dtype.kind == "f" and array.itemsize < 8 and (array != np.floor(array)).any():
        # Through text, so that a float32 0.1 is 0.1 and not 0.100000001.
        array = np.where(array == np.floor(array), array, array.astype(str).astype(np.float64))
    try:
        amounts = array.astype(np.float64)
    except (OverflowError, ValueError):
        raise InputError(f"amounts must be from 0 to {MAX_AMOUNT}", name) from None
    bad = ~((amounts >= 0) & (amounts <= MAX_AMOUNT))
    if bad.any():
        index = np.unravel_index(bad.argmax(), bad.shape)
        amount = amounts[index]
        if amount < 0:
            cause = f"must not be negative, but is {amount:.15g}"
        elif math.isfinite(amount):
            cause = f"{amount:.15g} is over the limit of {MAX_AMOUNT}; use a larger unit"
        else:
            cause = f"must be finite, not {amount}"
        raise InputError(cause, _path(name, index))
    return amounts


def _on_grid(sizes: _Floats, room: _Floats) -> tuple[_Floats, _Floats]:
    """Scale each dimension with fractions by the largest power of ten that stays in range."""
    fractional = (sizes != np.floor(sizes)).any(axis=0) | (room != np.floor(room))
    if not fractional.any():
        return sizes, room
    # In two factors, since the scale of a tiny capacity is too large for one float.
    first, second = np.ones((2, room.size))
    for d in np.flatnonzero(fractional):
        digits = len(str(MAX_AMOUNT // Fraction(room[d]))) - 1
        first[d] = float(10 ** min(digits, 300))
        second[d] = float(10 ** max(digits - 300, 0))
    return _snap(sizes * first * second), _snap(room * first * second)


def _snap(amounts: _Floats) -> _Floats:
    whole = np.rint(amounts)
    return np.where(np.abs(amounts - whole) <= whole * _FLOAT_NOISE, whole, amounts)


def _flat(amounts: _Floats) -> NDArray[np.uint32]:
    return amounts.astype(np.uint32, order="C").ravel()


def _path(name: str, index: tuple[Any, ...]) -> str:
    return name + "".join(f"[{position}]" for position in index)
