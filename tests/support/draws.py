"""Helpers for Hypothesis: choices with given odds, and settings that make each test repeatable.

A choice is a draw from at most 100 values. Into a wider range Hypothesis mixes constants from the
source, and then an edit anywhere would change which cases are tried.
"""

import math
from functools import cache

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


@cache
def below(limit):
    assert limit <= 100
    return st.integers(0, limit - 1)


class Choices:
    """Wraps the `draw` of a composite strategy. Each choice shrinks to its first or least value."""

    def __init__(self, draw):
        self.draw = draw

    def below(self, limit):
        return self.draw(below(limit))

    def pick(self, *options):
        return options[self.below(len(options))]

    def chance(self, odds):
        return self.below(100) >= round(100 * (1 - odds))

    def skip_the_simplest_case(self):
        """Hypothesis begins with it, whatever the seed."""
        assume(self.below(100))

    def some(self, options, odds):
        """Each option with these odds. Choosing none takes only one draw."""
        left = list(options)
        count = binomial_quantile(len(left), odds, (self.below(100) + 0.5) / 100)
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
