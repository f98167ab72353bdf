"""Searches for the cheapest order that the evaluator accepts."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from fairpack.errors import InputError
from fairpack.sim.sizing.catalog import Counts
from fairpack.sim.sizing.estimates import Demand
from fairpack.sim.sizing.evaluator import MAX_NODES, FleetEvaluator

Mix = NDArray[np.int64]

_STARTS = 3
_RIVALS = 6
_MAX_STALLS = 16
# In a race, a mix gets this much more than a fluid would need, and pays this many times over for
# what it leaves waiting.
_SLACK, _PENALTY = 1.05, 4
# Growth past this multiple of the best cost is unlikely to shrink back below it.
_OVERSHOOT = 1.1


class Search:
    """Grows a guess until all is placed, then drops and trades nodes for as long as that holds.

    `allowance` is in allocations placed. It bounds the trading, not the first answer.
    """

    def __init__(self, evaluator: FleetEvaluator, allowance: float, *, with_losses: bool) -> None:
        self._evaluator, self._catalog, self._with_losses = (
            evaluator,
            evaluator.catalog,
            with_losses,
        )
        self._allowance, self._end = allowance, evaluator.work_done + allowance
        self._nothing: Counts = (0,) * len(evaluator.catalog.variants)
        self._verdicts: dict[Counts, bool] = {}
        self._floor = 0.0

    def first(self, mix: Iterable[float]) -> Counts:
        """Some order that will do, grown from so many nodes of each option."""
        return self._grow(self._with(self._nothing, mix))

    def rank(self, demand: Demand, to_beat: float) -> list[Mix]:
        """Simple mixes, by one trial each: some that look cheap are ones the scheduler wastes."""
        catalog, scores = self._catalog, {}
        mixes = demand.simple_mixes(pairs=True) if len(demand.counts) else []
        mixes = [mix for mix in mixes if mix.sum() * _OVERSHOOT < MAX_NODES]
        until = self._evaluator.work_done + self._allowance / 2
        for at, mix in enumerate(mixes):
            if mix @ catalog.option_prices >= to_beat or self._evaluator.work_done >= until:
                break
            order = self._with(self._nothing, np.round(mix * _SLACK))
            rest = catalog.demand(self._evaluator.waiting(order))
            scores[at] = catalog.cost(order) + _PENALTY * rest.rough_cost()
        return [mixes[at] for at in sorted(scores, key=scores.__getitem__)] + mixes[len(scores) :]

    def improve(self, order: Counts, mixes: Sequence[Mix], floor: float) -> Counts:
        """`mixes` are other starts, best first. No order can cost less than `floor`."""
        cost, self._floor, best = self._catalog.cost, floor, order
        for mix in mixes[:_STARTS]:
            if self._is_over(best) or mix.sum() > MAX_NODES:
                break
            if grown := self._grow(self._with(self._nothing, mix), _OVERSHOOT * cost(best)):
                best = min(best, self.shrink(grown), key=cost)
        if best is order or not self._is_over(best):
            best = min(best, self.shrink(order), key=cost)
        ranked = [int(option) for mix in mixes for option in np.flatnonzero(mix)]
        by_price = np.argsort(self._catalog.option_prices, kind="stable").tolist()
        rivals = list(dict.fromkeys([*ranked, *by_price]))[:_RIVALS] + by_price[:2]
        while (traded := self._trim(self._trade(best, rivals))) != best:
            best = traded
        return best

    def _is_over(self, best: Counts) -> bool:
        is_optimal = self._catalog.cost(best) <= self._floor * (1 + 1e-9)
        return is_optimal or self._evaluator.work_done > self._end

    def _accepts(self, order: Counts) -> bool:
        if order not in self._verdicts:
            is_possible = self._catalog.cost(order) >= self._floor * (1 - 1e-9)
            self._verdicts[order] = (
                is_possible and self._evaluator.shortage(order, self._with_losses) is None
            )
        return self._verdicts[order]

    def _with(self, order: Counts, mix: Iterable[float]) -> Counts:
        extra = [int(count) for count in mix]
        if sum(order) + sum(extra) > MAX_NODES:
            raise InputError(f"need more than {MAX_NODES:,} new nodes, which is the limit", "jobs")
        for option in sorted(range(len(extra)), key=lambda at: -self._catalog.option_prices[at]):
            if extra[option]:
                order = self._catalog.adjust(order, option, extra[option])
        return order

    def _grow(self, order: Counts, limit: float = math.inf) -> Counts:
        """Adds what the waiting work seems to need or, if that was no help, what it takes.

        Gives an empty tuple once the cost passes `limit`.
        """
        least: dict[str | None, int] = {}
        stalls: dict[str | None, int] = {}
        while self._catalog.cost(order) <= limit:
            if (shortage := self._evaluator.shortage(order, self._with_losses)) is None:
                self._verdicts[order] = True
                return order
            loss, waiting = shortage.loss, sum(work.count for work in shortage.work)
            demand = self._catalog.demand(shortage.work)
            if len(demand.counts) and waiting < least.get(loss, math.inf):
                least[loss] = waiting
                order = self._with(order, demand.simple_mixes()[0])
                continue
            stalls[loss] = stalls.get(loss, 0) + 1
            taken, factor = self._evaluator.nodes_needed(order, loss), 2 ** (stalls[loss] - 1)
            if stalls[loss] > _MAX_STALLS or sum(order) + factor * taken.total() > MAX_NODES:
                self._evaluator.give_up(shortage)
            else:
                order = tuple(count + factor * taken[at] for at, count in enumerate(order))
        return ()

    def shrink(self, order: Counts) -> Counts:
        """Drops nodes, dearest first, and evenly over each option's places."""
        catalog = self._catalog
        for option in np.argsort(-catalog.option_prices, kind="stable").tolist():
            step, is_rising = 1, True
            while step := min(step, catalog.count(order, option)):
                if self._accepts(fewer := catalog.adjust(order, option, -step)):
                    order = fewer
                else:
                    is_rising = False
                step = 2 * step if is_rising else step // 2 or int(order is fewer)
        return order

    def _trim(self, order: Counts) -> Counts:
        """Drops nodes place by place."""
        for at in np.argsort(-self._catalog.prices, kind="stable").tolist():
            step = 1
            while (step := min(step, order[at])) and not self._is_over(order):
                fewer = (*order[:at], order[at] - step, *order[at + 1 :])
                order, step = (fewer, 2 * step) if self._accepts(fewer) else (order, step // 2)
        return order

    def _trade(self, order: Counts, rivals: list[int]) -> Counts:
        """Swaps nodes, many and then few, for as many of another option as still cost less."""
        catalog, prices = self._catalog, self._catalog.option_prices
        sizes = [*(4**power for power in range(sum(order).bit_length() // 2, 0, -1)), 3, 2, 1]
        for size, old in itertools.product([MAX_NODES, *sizes], range(len(prices))):
            held = [option for option in range(len(prices)) if catalog.count(order, option)]
            for new in dict.fromkeys([*held, *rivals]) if old in held else ():
                sold = min(size, catalog.count(order, old))
                bought = math.ceil(sold * prices[old] / prices[new] * (1 - 1e-9)) - 1
                if self._is_over(order):
                    return order
                if new != old and 0 < bought <= MAX_NODES - sum(order):
                    traded = catalog.adjust(catalog.adjust(order, old, -sold), new, bought)
                    order = self.shrink(traded) if self._accepts(traded) else order
        return order
