"""The linear relaxation of sizing: a first mix of nodes, and a lower bound on the cost of any.

Copies may be split into fractions, and the nodes of one option pool their room. The programme's
dual splits each option's price over its dimensions, and a copy's value is what the cheapest option
would charge for it. Any such split gives a true lower bound, whatever the solver's tolerances.
"""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from fairpack.packing import pack
from fairpack.sim.sizing.relaxation import solve_relaxation

Floats = NDArray[np.float64]

_NOISE = 1e-9
_PARTNERS = 6
_MAX_PACKED = 100_000


@dataclass(frozen=True)
class Demand:
    """Groups to be placed, and the options that can be bought for them.

    `copies[group, option]` fit one empty node. Every group fits some option.
    """

    counts: Floats
    asks: Floats
    copies: Floats
    room: Floats
    prices: Floats

    @cached_property
    def _shares(self) -> Floats:
        """By group, option and dimension: the part of a node that a copy takes.

        Beside the plain fractions stand Fekete and Schepers' dual feasible functions of them,
        which know that where only k copies fit, each costs 1/k of the node.
        """
        plain = self.asks[:, None, :] / np.maximum(self.room, _NOISE)
        plain = np.where(self.copies[:, :, None] > 0, plain, 0)[:, :, self.asks.any(axis=0)]
        few = self.copies.astype(np.int64).clip(max=65)
        weights = np.bincount(few.ravel(), (self.counts[:, None] / few.clip(1)).ravel(), 66)[1:65]
        commonest = {1, *(int(k) + 1 for k in np.argsort(-weights, kind="stable")[:3])}
        rounded = [np.floor((k + 1) * plain - _NOISE).clip(0) / k for k in sorted(commonest)]
        return np.concatenate([plain, *rounded, np.zeros((*self.copies.shape, 1))], axis=2)

    def simple_mixes(self, pairs: bool = False) -> list[NDArray[np.int64]]:
        """For each option, the nodes needed if it took all that it can. The cheapest come first.

        What it cannot take goes where it is cheapest or, with `pairs`, to each other option too.
        """
        share = np.maximum(self._shares.max(axis=2), _NOISE)
        fits = self.copies > 0
        cheapest = np.where(fits, share * self.prices, np.inf).argmin(axis=1)
        options = np.flatnonzero(fits.any(axis=0))
        mixes = {}
        for first in options:
            partners = (
                options[fits[~fits[:, first]][:, options].any(axis=0)] if pairs else options[:0]
            )
            partners = partners[np.argsort(self.prices[partners], kind="stable")][:_PARTNERS]
            for rest in (cheapest, *(np.where(fits[:, o], o, cheapest) for o in partners)):
                mix = self._nodes_for(np.where(fits[:, first], first, rest))
                mixes[mix.tobytes()] = mix
        return sorted(mixes.values(), key=lambda mix: float(mix @ self.prices))

    def _nodes_for(self, chosen: NDArray[np.intp]) -> NDArray[np.int64]:
        """By option, if each group goes wholly to the one `chosen` for it."""
        groups = np.arange(len(self.counts))
        nodes = np.zeros(len(self.prices))
        alone = self.counts / self.copies[groups, chosen]
        for option in np.unique(chosen):
            in_option = chosen == option
            nodes[option] = max(
                alone[in_option].max(), *self.counts[in_option] @ self._shares[in_option, option]
            )
        return np.ceil(nodes * (1 - _NOISE)).astype(np.int64)

    def rough_cost(self) -> float:
        """What the work would cost if each group had nodes of its own, in fractions."""
        each = np.where(self.copies > 0, self.prices / self.copies.clip(1), np.inf)
        return float(self.counts @ each.min(axis=1, initial=np.inf))

    def best_mix(self) -> Floats:
        """Nodes of each option, in fractions."""
        return self._solution[1]

    def lower_bound(self, spare: Floats | None = None) -> float:
        """No nodes that cost less can take it all, with the help of `spare` room elsewhere."""
        if not len(self.counts):
            return 0.0
        pure = np.where(self.copies[:, :, None] > 0, self._shares * self.prices[:, None], np.inf)
        values = [self._solution[0], *pure.min(axis=1).T]
        if spare is not None:
            return self.round_up(max(self._value_beyond(spare, value) for value in values))
        each = np.where(self.copies > 0, self.prices / self.copies.clip(1), np.inf).min(axis=1)
        bounds = [
            *(self.counts @ value for value in values),
            *(self.counts * each),
            self.one_node(),
        ]
        return self.round_up(max(*map(float, bounds), self._packing_bound()))

    def one_node(self) -> float:
        """The price of a node for the group whose cheapest node is the most expensive."""
        return float(np.where(self.copies > 0, self.prices, np.inf).min(axis=1).max())

    def round_up(self, cost: float) -> float:
        """Any fleet's cost is a multiple of what divides all prices, and any node has a price."""
        prices = [Fraction(str(price)) for price in self.prices]
        unit = Fraction(1, math.lcm(*(price.denominator for price in prices)))
        unit *= math.gcd(*(int(price / unit) for price in prices))
        steps = math.ceil(cost * (1 - _NOISE) / unit - _NOISE)
        return float(max(steps * unit, min(prices))) if steps > 0 else 0.0

    @cached_property
    def _solution(self) -> tuple[Floats, Floats]:
        """The value of a copy of each group, and the number of nodes of each option."""
        fits = self.copies > 0
        mix, duals = solve_relaxation(self.counts, self._shares, fits, self.prices)
        weights = duals / np.maximum(
            duals.sum(axis=1, keepdims=True), _NOISE * self.prices[:, None]
        )
        charges = np.einsum("god,od->go", self._shares, weights * self.prices[:, None])
        return np.where(fits, charges, np.inf).min(axis=1), mix

    def _value_beyond(self, spare: Floats, value: Floats) -> float:
        """The value left once the spare room takes all it can: a fractional knapsack."""
        is_candidate = (self.asks <= spare).all(axis=1)
        totals = (self.counts * value)[is_candidate]
        most = []
        for asks, room in zip(self.asks[is_candidate].T, spare, strict=True):
            sizes = self.counts[is_candidate] * asks + _NOISE
            order = np.argsort(-totals / sizes, kind="stable")
            taken = np.cumsum([0, *sizes[order]]), np.cumsum([0, *totals[order]])
            most.append(np.interp(room + _NOISE * (len(sizes) + 1), *taken))
        return float(self.counts @ value - min(most, default=totals.sum()))

    def _packing_bound(self) -> float:
        """As if every node had the largest room of any, at the lowest price."""
        room = self.room.max(axis=0)
        if not room.any() or self.counts.sum() > _MAX_PACKED:
            return 0.0
        items = np.repeat(self.asks[:, room > 0], self.counts.astype(np.int64), axis=0)
        return float(pack(items, room[room > 0], budget=0).lower_bound * self.prices.min())
