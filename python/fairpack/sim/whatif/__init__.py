"""What-if questions: makes a change in a trial, runs it to convergence, and reports."""

import re
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from numbers import Integral

from msgspec import Struct
from msgspec.structs import replace

from fairpack.cluster import Cluster
from fairpack.errors import FairpackWarning, InputError
from fairpack.internals import nodes_by
from fairpack.models import Job, Node
from fairpack.results import Allocation, Utilisation
from fairpack.sim.whatif.converge import Changes, Converger, Shortfalls
from fairpack.sim.whatif.selection import property_target, select_group, select_nodes, texts
from fairpack.sim.whatif.stranded import Stranded, explained, newly_stranded, split_shrunk

_NOT_WANTED = ("job stopped", "scaled down")


class Move(Struct, frozen=True, gc=False):
    """Where one copy or row ran before a change, and where it runs after it.

    Attributes:
        job: Its job's id, or None for a row.
        group: Its group's name, or None for a row.
        index: Which copy of the group it is. For a row, the id of its old allocation.
        source: The id of its old node, or None if it was not running.
        target: The id of its new node, or None if it is not meant to come back.
        reason: Why it left its old node or, if it had none, why it was placed.
    """

    job: str | None
    group: str | None
    index: int
    source: str | None
    target: str | None
    reason: str


class Loss(Struct, frozen=True):
    """The result of losing all the nodes that have one value of a property.

    Attributes:
        value: The property's value, such as a rack's name.
        nodes: The number of nodes that are lost.
        placed: The number of placements that follow from the loss.
        stranded: The work that is left with no node to run on.
        after: The utilisation of the remaining nodes, by resource.
        shrunk: The copies that elastic gangs would run without.
    """

    value: str
    nodes: int
    placed: int
    stranded: list[Stranded]
    after: dict[str, Utilisation]
    shrunk: list[Stranded] = []


class Outcome(Struct, frozen=True):
    """The answer to a what-if question.

    Attributes:
        moved: The copies and rows that were placed again.
        started: The copies that were not running before.
        stopped: The copies that are not meant to come back, such as a lost node's system jobs.
        stranded: The work that the change leaves with no node to run on, most copies first.
        waiting_before: The number of copies that were waiting before the change.
        waiting_after: The number that wait after it, whatever the cause.
        before: The utilisation before the change, by resource.
        after: The utilisation after it, without the nodes that were lost or drained.
        losses: The result for each value that `lose_any` tried.
        shrunk: The copies that elastic gangs would run without. They do not count as stranded.
    """

    moved: list[Move]
    started: list[Move]
    stopped: list[Move]
    stranded: list[Stranded]
    waiting_before: int
    waiting_after: int
    before: dict[str, Utilisation]
    after: dict[str, Utilisation]
    losses: list[Loss]
    shrunk: list[Stranded] = []

    @property
    def hurt(self) -> list[Loss]:
        """Those of `losses` that strand work."""
        return [loss for loss in self.losses if loss.stranded]

    @property
    def ok(self) -> bool:
        """Whether neither the change nor any of `losses` strands work."""
        return not self.stranded and not self.hurt

    def __repr__(self) -> str:
        counts = (
            f"{len(self.moved)} moved, {len(self.started)} started, {len(self.stopped)} stopped"
        )
        losses = (
            f"; {len(self.hurt)} of {len(self.losses)} losses strand work" if self.losses else ""
        )
        return f"<Outcome: {counts}, {sum(each.count for each in self.stranded)} stranded{losses}>"


def what_if(
    cluster: Cluster,
    *,
    lose: str | Iterable[str] = (),
    drain: str | Iterable[str] = (),
    add: Node | Iterable[Node] = (),
    submit: Job | Iterable[Job] = (),
    scale: Mapping[str, int | str] | None = None,
    stop: str | Iterable[str] = (),
    lose_any: str | None = None,
) -> Outcome:
    """Work out what would follow if all these changes were made at once.

    Args:
        cluster: The cluster to ask about. It is left as it was.
        lose: Nodes that go down: one or many ids, names, or selectors such as "meta.rack=r3".
        drain: Nodes that are drained, given as for `lose`.
        add: One new node or many.
        submit: One job or many, to add or update.
        scale: For each "job" or "job.group", a new count, or a change such as "+2" or "-2".
        stop: The ids of one job or many, to stop.
        lose_any: A property, such as "meta.rack". After the other changes, the loss of the nodes
            with each of its values is tried by itself.
    """
    if not isinstance(cluster, Cluster):
        raise InputError(f"must be a fairpack.Cluster, not {type(cluster).__name__}", "cluster")
    with cluster.trial():
        converger = Converger(cluster)
        waiting = converger.catch_up().shortfalls
        before = cluster.utilisation()

        cluster.add_nodes(add)
        cluster.submit(submit, now=converger.now)
        _scale(converger, {} if scale is None else scale)
        cluster.stop(texts(stop, "stop"), now=converger.now)
        drained = select_nodes(cluster, drain, "drain")
        cluster.set_node_mode(drained, "draining", now=converger.now, deadline=None)
        changes = converger.lose(select_nodes(cluster, lose, "lose"))

        stranded, shrunk = (
            explained(cluster, work, converger.max_explained)
            for work in split_shrunk(cluster, newly_stranded(changes, waiting))
        )
        moves = list(_moves(cluster, changes))
        # They are empty by now, and their room must not count as usable.
        cluster.set_node_status(drained, "down", now=converger.now)
        losses = []
        if lose_any is not None:
            target = property_target(cluster, lose_any, "lose_any")
            losses = _explained_losses(converger, target, changes.shortfalls)
        return Outcome(
            moved=[move for move in moves if move.source and move.target],
            started=[move for move in moves if not move.source],
            stopped=[move for move in moves if not move.target],
            stranded=stranded,
            waiting_before=_count(waiting),
            waiting_after=_count(changes.shortfalls),
            before=before,
            after=cluster.utilisation(),
            losses=losses,
            shrunk=shrunk,
        )


def _count(shortfalls: Shortfalls) -> int:
    return sum(each.missing + each.outdated for each in shortfalls.values())


def _scale(converger: Converger, counts: Mapping[str, int | str]) -> None:
    if not isinstance(counts, Mapping):
        raise InputError(f'must be a mapping such as {{"web": 10}}, not {counts!r:.60}', "scale")
    for name in texts(list(counts), "scale"):
        job, group = select_group(converger.cluster, name, "scale")
        try:
            scaled = replace(group, count=_new_count(group.count, counts[name]))
            groups = [scaled if other is group else other for other in job.groups]
            converger.cluster.submit(replace(job, groups=groups), now=converger.now)
        except InputError as error:
            # The new count may contradict another field, such as `min_count`.
            other = "".join(f"{step} " for step in error.steps[-1:] if step != "count")
            raise InputError(other + error.cause, f"scale[{name!r}]") from None


def _new_count(old: int, wanted: int | str) -> int:
    if isinstance(wanted, Integral) and not isinstance(wanted, bool):
        return int(wanted)
    if isinstance(wanted, str) and (found := re.fullmatch(r"\s*([+-]?)[0-9]{1,10}\s*", wanted)):
        return int(wanted) + (old if found[1] else 0)
    raise InputError(f'must be a count such as 10, "+2" or "-2", not {wanted!r:.60}')


def try_losses(converger: Converger, target: str, waiting: Shortfalls) -> list[Loss]:
    cluster = converger.cluster
    losses = []
    for value, nodes in nodes_by(cluster, target).items():
        if value is None:
            cause = f"{target} is not set on {len(nodes):,} of the nodes, such as {nodes[0]!r}"
            warnings.warn(f"{cause}; their loss is not tried", FairpackWarning, stacklevel=4)
            continue
        with cluster.trial():
            changes = converger.lose(nodes)
            placed = changes.count_placed()
            stranded, shrunk = split_shrunk(cluster, newly_stranded(changes, waiting))
            losses.append(Loss(value, len(nodes), placed, stranded, cluster.utilisation(), shrunk))
    return losses


def _explained_losses(converger: Converger, target: str, waiting: Shortfalls) -> list[Loss]:
    """The worst losses are run again, to say why their largest group is stranded."""
    losses = {loss.value: loss for loss in try_losses(converger, target, waiting)}
    hurt = [loss for loss in losses.values() if loss.stranded]
    hurt.sort(key=lambda loss: -sum(each.count for each in loss.stranded))
    domains = nodes_by(converger.cluster, target) if hurt else {}
    for loss in hurt[: converger.max_explained]:
        with converger.cluster.trial() as cluster:
            converger.lose(domains[loss.value])
            losses[loss.value] = replace(loss, stranded=explained(cluster, loss.stranded, 1))
    return list(losses.values())


def _moves(cluster: Cluster, changes: Changes) -> Iterator[Move]:
    """From where each copy began to where it ended. Stranded ones are left out."""
    is_per_node = cache(lambda job: cluster.job(job).type in ("system", "sysbatch"))
    removed = {a.id: a for listing in changes.removed for a in listing if a.job is not None}
    placed = {a.id: a for listing in changes.placed for a in listing}
    sources = {_replica_key(a, is_per_node): a for a in removed.values() if a.id not in placed}
    for new in placed.values():
        if new.id in removed:
            continue
        old = sources.pop(_replica_key(new, is_per_node), None)
        source, reason = (old.node, old.reason) if old else (None, new.reason)
        yield Move(new.job, new.group, new.index, source, new.node, reason)
    for old in sources.values():
        if old.reason in _NOT_WANTED or is_per_node(old.job):
            yield Move(old.job, old.group, old.index, old.node, None, old.reason)
    for retry in changes.retries:
        for row, node in retry.pairs():
            if node is not None:
                yield Move(None, None, row.id, row.node, node, row.reason)


def _replica_key(copy: Allocation, is_per_node: Callable[[str | None], bool]) -> tuple[object, ...]:
    return copy.job, copy.group, copy.node if is_per_node(copy.job) else copy.index
