"""Tries orders of nodes on the real scheduler."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from fairpack.sim.market import Market, Order
from fairpack.sim.rehearsal import Play, Stage
from fairpack.sim.selection import nodes_by
from fairpack.sim.stranded import Stranded, explained, newly_stranded

MAX_NODES = 100_000
# What a node, and a trial, cost beside placing one allocation.
_NODE_WORK, _TRIAL_WORK = 5, 50


class Shortage(NamedTuple):
    """Work that waits as things stand, or when the nodes with the value `loss` are lost."""

    loss: str | None
    work: list[Stranded]


def identity(work: Stranded) -> tuple[object, ...]:
    if work.job is not None:
        return work.job, work.group
    return work.user, work.pool, *work.resources.items()


class Judge:
    """`excused` holds the work that no number of nodes would place, by loss and identity."""

    def __init__(self, stage: Stage, market: Market) -> None:
        self.stage, self.market = stage, market
        self.excused: dict[tuple[str | None, tuple[object, ...]], Stranded] = {}
        self.work_done = 0
        self._hardest: str | None = None

    @contextmanager
    def installed(self, order: Order) -> Iterator[Play]:
        with self.stage.cluster.trial() as cluster:
            cluster.add_nodes([node for _, node in self.market.nodes(order)])
            play = self.stage.play()
            self.work_done += _TRIAL_WORK + _NODE_WORK * sum(order) + play.count_placed()
            yield play

    def waiting(self, order: Order) -> list[Stranded]:
        """What waits on these nodes, with none of them lost."""
        with self.installed(order) as play:
            return self.unexcused(None, newly_stranded(play, {}))

    def shortage(self, order: Order, with_losses: bool) -> Shortage | None:
        """The first thing that goes wrong with these nodes, if anything does."""
        cluster, target = self.stage.cluster, self.market.target
        with self.installed(order) as play:
            if work := self.unexcused(None, newly_stranded(play, {})):
                return Shortage(None, work)
            domains = nodes_by(cluster, target) if with_losses and target else {}
            domains.pop(None, None)
            for value in sorted(domains, key=lambda value: value != self._hardest):
                with cluster.trial():
                    after = self.stage.lose(domains[value])
                self.work_done += _TRIAL_WORK + 2 * after.count_placed()
                if work := self.unexcused(value, newly_stranded(after, play.shortfalls)):
                    self._hardest = value
                    return Shortage(value, work)
        return None

    def remedy(self, order: Order, loss: str | None) -> Counter[int]:
        """Offers empty nodes to what is short, and counts by variant those that it takes.

        What refuses them all is excused from now on.
        """
        cluster, target = self.stage.cluster, self.market.target
        with self.installed(order) as play:
            before, rows = {}, []
            if loss is not None and target is not None:
                before, play = play.shortfalls, self.stage.lose(nodes_by(cluster, target)[loss])
                rows = [work for work in newly_stranded(play, before) if work.job is None]
            taken: Counter[int] = Counter()
            jobs = [work for work in newly_stranded(play, before) if work.job is not None]
            each, turn = 1, 0
            while work := self.unexcused(loss, jobs):
                turn += 1
                play, used = self._offer(work, loss, each, f"+{turn}")
                taken += used
                jobs = newly_stranded(play, before)
                is_plenty = each >= min(self._most_wanted(work), MAX_NODES // max(1, len(order)))
                if is_plenty and not used:
                    self.excuse(loss, [left for left in jobs if left.job is not None])
                    break
                each = each if is_plenty else 2 * each
            self._remedy_rows(loss, rows, taken)
            return taken

    def give_up(self, shortage: Shortage) -> None:
        """Excuses work that takes empty nodes when offered, yet never from a fresh start."""
        for each in shortage.work:
            old = self.excused.get((shortage.loss, identity(each)))
            count = each.count + (old.count if old else 0)
            why = "other work takes the nodes that are added for it"
            self.excused[shortage.loss, identity(each)] = replace(each, count=count, why=why)

    def excuse(self, loss: str | None, work: list[Stranded]) -> None:
        for each in explained(self.stage.cluster, work, self.stage.reasons_afforded):
            self.excused[loss, identity(each)] = replace(
                each, why=self._too_large(each) or each.why
            )

    def _offer(
        self, work: list[Stranded], loss: str | None, each: int, mark: str
    ) -> tuple[Play, Counter[int]]:
        """Adds `each` nodes of every variant that suits the work, and one of every other."""
        market, order = self.market, [1] * len(self.market.variants)
        for offer in np.flatnonzero(market.demand(work).copies.any(axis=0)):
            for at in market.offers[offer]:
                order[at] = each
        allowed = (
            n * (loss is None or v != loss) for n, v in zip(order, market.values, strict=True)
        )
        nodes = market.nodes(tuple(allowed), mark)
        self.stage.cluster.add_nodes([node for _, node in nodes])
        play = self.stage.play()
        hosts = {a.node for listing in play.placed for a in listing if a.job not in market.per_node}
        return play, Counter(at for at, node in nodes if node.id in hosts)

    def _most_wanted(self, work: list[Stranded]) -> int:
        """How many nodes of one variant a job might need at once, as a gang does."""
        nodes: Counter[str | None] = Counter()
        for each in work:
            copies = self.market.copies(each)
            nodes[each.job] += int(np.ceil(each.count / copies[copies > 0].min(initial=np.inf)))
        return max(nodes.values())

    def _remedy_rows(self, loss: str | None, rows: list[Stranded], taken: Counter[int]) -> None:
        market = self.market
        for work in self.unexcused(loss, rows):
            offers = np.flatnonzero(market.copies(work))
            variants = [at for o in offers for at in market.offers[o] if market.values[at] != loss]
            if variants:
                taken[min(variants, key=lambda at: market.prices[at])] |= 1
            else:
                self.excuse(loss, [each for each in rows if identity(each) == identity(work)])

    def _too_large(self, work: Stranded) -> str:
        market = self.market
        if work.job in market.per_node:
            return ""
        if not market.offers:
            return "no node type has room for the system jobs"
        largest = dict(zip(market.resources, market.room.max(axis=0).tolist(), strict=True))
        for name, asked in work.resources.items():
            if name in largest and asked > largest[name]:
                beside = " beside system jobs" * bool(market.per_node)
                most = f"{largest[name]:,.15g}{beside}"
                return f"it asks for {asked:,} of {name}, and no node type has more than {most}"
        return ""

    def unexcused(self, loss: str | None, work: list[Stranded]) -> list[Stranded]:
        if not self.excused:
            return work
        excuses = (self.excused.get((loss, identity(each))) for each in work)
        counts = (excuse.count if excuse else 0 for excuse in excuses)
        pairs = zip(work, counts, strict=True)
        return [replace(each, count=each.count - n) for each, n in pairs if each.count > n]
