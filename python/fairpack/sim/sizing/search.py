"""Local search for the cheapest node counts on which the scheduler places everything."""

import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from fairpack.errors import InputError
from fairpack.sim.sizing.catalog import Counts
from fairpack.sim.sizing.estimates import Demand
from fairpack.sim.sizing.evaluator import MAX_NODES, FleetEvaluator

# How many nodes of each option.
Mix = NDArray[np.int64]

_RESTARTS = 3
_SWAP_TARGETS = 6
_MAX_STALLS = 16
# When mixes are ranked, each gets this much more than the relaxation needs, and the work that it
# leaves waiting is charged at this multiple of its cost.
_SLACK = 1.05
_PENALTY = 4
# Growth past this multiple of the best cost is unlikely to shrink back below it.
_OVERSHOOT = 1.1


class Search:
    """Grows a guess until all is placed, then drops and swaps nodes for as long as that holds.

    `budget` is in allocations placed. It limits the improvement, not the first answer.
    """

    def __init__(self, evaluator: FleetEvaluator, budget: float, *, with_losses: bool) -> None:
        self._evaluator = evaluator
        self._catalog = evaluator.catalog
        self._with_losses = with_losses
        self._budget = budget
        self._work_limit = evaluator.work_done + budget
        self._no_nodes: Counts = (0,) * len(evaluator.catalog.variants)
        self._known_feasible: dict[Counts, bool] = {}
        self._lower_bound = 0.0

    def first(self, mix: Iterable[float]) -> Counts:
        """A feasible answer, grown from this many nodes of each option."""
        return self._grow(self._add(self._no_nodes, mix))

    def rank(self, demand: Demand, to_beat: float) -> list[Mix]:
        """Simple mixes, best first. Each is scheduled once, as the scheduler wastes some."""
        catalog = self._catalog
        mixes = demand.simple_mixes(pairs=True) if len(demand.counts) else []
        mixes = [mix for mix in mixes if mix.sum() * _OVERSHOOT < MAX_NODES]
        work_limit = self._evaluator.work_done + self._budget / 2
        scores = {}
        for at, mix in enumerate(mixes):
            if mix @ catalog.option_prices >= to_beat or self._evaluator.work_done >= work_limit:
                break
            counts = self._add(self._no_nodes, np.round(mix * _SLACK))
            waiting = catalog.demand(self._evaluator.waiting(counts))
            scores[at] = catalog.cost(counts) + _PENALTY * waiting.rough_cost()
        return [mixes[at] for at in sorted(scores, key=scores.__getitem__)] + mixes[len(scores) :]

    def improve(self, counts: Counts, mixes: Sequence[Mix], lower_bound: float) -> Counts:
        """Restarts from the first few of `mixes`, then swaps nodes until that gains nothing."""
        self._lower_bound = lower_bound
        cost = self._catalog.cost
        best = counts
        for mix in mixes[:_RESTARTS]:
            if self._should_stop(best) or mix.sum() > MAX_NODES:
                break
            if grown := self._grow(self._add(self._no_nodes, mix), _OVERSHOOT * cost(best)):
                best = min(best, self.shrink(grown), key=cost)
        if best is counts or not self._should_stop(best):
            best = min(best, self.shrink(counts), key=cost)
        ranked = [int(option) for mix in mixes for option in np.flatnonzero(mix)]
        by_price = np.argsort(self._catalog.option_prices, kind="stable").tolist()
        targets = list(dict.fromkeys([*ranked, *by_price]))[:_SWAP_TARGETS] + by_price[:2]
        while True:
            improved = self._trim(self._swap(best, targets))
            if improved == best:
                return best
            best = improved

    def shrink(self, counts: Counts) -> Counts:
        """Drops nodes, the most expensive option first, and evenly over each option's places."""
        for option in np.argsort(-self._catalog.option_prices, kind="stable").tolist():
            counts = self._shrink_option(counts, option)
        return counts

    def _shrink_option(self, counts: Counts, option: int) -> Counts:
        """A galloping search: the step doubles until it first fails, and then halves."""
        step = 1
        has_failed = False
        while step := min(step, self._catalog.count(counts, option)):
            fewer = self._catalog.adjust(counts, option, -step)
            if self._is_feasible(fewer):
                counts = fewer
                step = max(step // 2, 1) if has_failed else 2 * step
            else:
                has_failed = True
                step //= 2
        return counts

    def _should_stop(self, best: Counts) -> bool:
        is_optimal = self._catalog.cost(best) <= self._lower_bound * (1 + 1e-9)
        return is_optimal or self._evaluator.work_done > self._work_limit

    def _is_feasible(self, counts: Counts) -> bool:
        if counts not in self._known_feasible:
            is_possible = self._catalog.cost(counts) >= self._lower_bound * (1 - 1e-9)
            self._known_feasible[counts] = (
                is_possible and self._evaluator.shortage(counts, self._with_losses) is None
            )
        return self._known_feasible[counts]

    def _add(self, counts: Counts, mix: Iterable[float]) -> Counts:
        extra = [int(count) for count in mix]
        if sum(counts) + sum(extra) > MAX_NODES:
            raise InputError(f"need more than {MAX_NODES:,} new nodes, which is the limit", "jobs")
        for option in sorted(range(len(extra)), key=lambda at: -self._catalog.option_prices[at]):
            if extra[option]:
                counts = self._catalog.adjust(counts, option, extra[option])
        return counts

    def _grow(self, counts: Counts, max_cost: float = math.inf) -> Counts:
        """Adds the nodes that waiting work is estimated to need or, if no help, those it takes.

        Gives an empty tuple once the cost passes `max_cost`.
        """
        least_waiting: dict[str | None, int] = {}
        stalls: dict[str | None, int] = {}
        while self._catalog.cost(counts) <= max_cost:
            shortage = self._evaluator.shortage(counts, self._with_losses)
            if shortage is None:
                self._known_feasible[counts] = True
                return counts
            loss = shortage.loss
            waiting = sum(work.count for work in shortage.work)
            demand = self._catalog.demand(shortage.work)
            if len(demand.counts) and waiting < least_waiting.get(loss, math.inf):
                least_waiting[loss] = waiting
                counts = self._add(counts, demand.simple_mixes()[0])
                continue
            stalls[loss] = stalls.get(loss, 0) + 1
            needed = self._evaluator.nodes_needed(counts, loss)
            factor = 2 ** (stalls[loss] - 1)
            if stalls[loss] > _MAX_STALLS or sum(counts) + factor * needed.total() > MAX_NODES:
                self._evaluator.give_up(shortage)
            else:
                counts = tuple(count + factor * needed[at] for at, count in enumerate(counts))
        return ()

    def _trim(self, counts: Counts) -> Counts:
        """Drops nodes place by place."""
        for at in np.argsort(-self._catalog.prices, kind="stable").tolist():
            step = 1
            while step and counts[at] and not self._should_stop(counts):
                step = min(step, counts[at])
                fewer = (*counts[:at], counts[at] - step, *counts[at + 1 :])
                if self._is_feasible(fewer):
                    counts = fewer
                    step *= 2
                else:
                    step //= 2
        return counts

    def _swap(self, counts: Counts, targets: list[int]) -> Counts:
        """Swaps nodes, many and then few, for as many of another option as still cost less."""
        catalog = self._catalog
        prices = catalog.option_prices
        sizes = [*(4**power for power in range(sum(counts).bit_length() // 2, 0, -1)), 3, 2, 1]
        for size, old in itertools.product([MAX_NODES, *sizes], range(len(prices))):
            in_use = [option for option in range(len(prices)) if catalog.count(counts, option)]
            if old not in in_use:
                continue
            for new in dict.fromkeys([*in_use, *targets]):
                if self._should_stop(counts):
                    return counts
                dropped = min(size, catalog.count(counts, old))
                added = math.ceil(dropped * prices[old] / prices[new] * (1 - 1e-9)) - 1
                if new != old and 0 < added <= MAX_NODES - sum(counts):
                    swapped = catalog.adjust(catalog.adjust(counts, old, -dropped), new, added)
                    if self._is_feasible(swapped):
                        counts = self.shrink(swapped)
        return counts
