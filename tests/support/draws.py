"""Helpers for Hypothesis: choices with given odds, and settings that make each test repeatable.

A choice is a draw from at most 99 values. Into a wider range Hypothesis mixes constants from the
source, and then an edit anywhere would change which cases are tried.
"""

import math
from functools import cache
from typing import NamedTuple

from hypothesis import HealthCheck, assume, settings
from hypothesis import strategies as st

# Later cases are often near copies of earlier ones, and these cases are too slow to waste. So a
# test has many seeds, and one case for each.
ONE_RANDOM_CASE = settings(
    max_examples=1,
    database=None,
    deadline=None,
    report_multiple_bugs=False,
    suppress_health_check=list(HealthCheck),
    phases=["generate", "shrink"],
)
# Before anything else, shrinking goes through the draws from 0 to at most 10, in order.
IS_KEPT = st.integers(0, 10)


@cache
def from_one_to(limit):
    """Not from 0, so that shrinking leaves these draws until after those of `IS_KEPT`."""
    assert limit <= 99
    return st.integers(1, limit)


class Part(NamedTuple):
    """So many tenths of any list, chosen by position."""

    tenths: int
    offset: int

    def of(self, items):
        ranked = sorted(((7 * at + self.offset) % 10, at, item) for at, item in enumerate(items))
        return [item for rank, _, item in ranked if rank < self.tenths]


class Choices:
    """Wraps the `draw` of a composite strategy. Each choice shrinks to its first or least value."""

    def __init__(self, draw):
        self.draw = draw

    def below(self, limit):
        return self.draw(from_one_to(limit)) - 1

    def pick(self, *options):
        return options[self.below(len(options))]

    def chance(self, odds):
        return self.below(99) >= round(99 * (1 - odds))

    def skip_the_simplest_case(self):
        """Hypothesis begins with it, whatever the seed."""
        assume(self.below(99))

    def some(self, options, odds):
        """Each option with these odds. Choosing none takes only one draw."""
        left = list(options)
        count = binomial_quantile(len(left), odds, (self.below(99) + 0.5) / 99)
        return [left.pop(self.below(len(left))) for _ in range(count)]


@cache
def binomial_quantile(trials, odds, quantile):
    for count in range(trials):
        quantile -= math.comb(trials, count) * odds**count * (1 - odds) ** (trials - count)
        if quantile < 0:
            return count
    return trials


@st.composite
def made_by(draw, build, *arguments):
    """A strategy for what `build(choices, *arguments)` returns."""
    return build(Choices(draw), *arguments)


def draw_script(choose, step, length):
    """A list of up to `length` values of the strategy `step`: about three quarters of a long one.

    It is drawn as a tree, in which the simplest branch is an empty one. So shrinking cuts long
    stretches first and single steps last, as delta debugging does.
    """
    sizes = [size for at in range(8) if (size := (length + at) // 8)]
    return [each for size in sizes for each in choose.draw(branches(step, size))]


@cache
def branches(step, length):
    def draw_branch(choose):
        if not choose.draw(IS_KEPT):
            return []
        return [choose.draw(step)] if length == 1 else draw_script(choose, step, length)

    return made_by(draw_branch)
