"""How many machines, of which types, some jobs need."""

import warnings
from collections import Counter
from collections.abc import Iterable
from fractions import Fraction
from numbers import Real

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from fairpack.cluster import Cluster
from fairpack.errors import FairpackWarning, InputError
from fairpack.models import Job, Node
from fairpack.results import Utilisation
from fairpack.sim.bargain import Search
from fairpack.sim.estimates import Demand, Floats
from fairpack.sim.judge import Judge, identity
from fairpack.sim.market import Market, Order
from fairpack.sim.node_types import NodeType
from fairpack.sim.questions import Loss, try_losses
from fairpack.sim.rehearsal import Play, Shortfalls, Stage
from fairpack.sim.selection import nodes_by
from fairpack.sim.stranded import Stranded, newly_stranded

# The default search places about this many allocations in all.
_ALLOWANCE = 1_500_000


class Purchase(Struct, frozen=True):
    """`count` nodes of one type at `price` each, and how many have each choice of its labels."""

    type: str
    count: int
    price: float
    places: dict[str, dict[str, int]]


class Fleet(Struct, frozen=True):
    """The `nodes` to add, on which the scheduler really placed the jobs.

    No fleet that does as much can cost less than `lower_bound`. `unplaced` is work that no number
    of these types would place, and `hurt` the losses that no number of them would make up for.
    """

    purchases: list[Purchase]
    cost: float
    lower_bound: float
    unplaced: list[Stranded]
    hurt: list[Loss]
    utilisation: dict[str, Utilisation]
    nodes: list[Node]

    @property
    def counts(self) -> dict[str, int]:
        """New nodes by type."""
        return dict(sum((Counter({p.type: p.count}) for p in self.purchases), Counter[str]()))

    @property
    def ok(self) -> bool:
        return not self.unplaced and not self.hurt

    def __repr__(self) -> str:
        bought = ", ".join(f"{count} {name}" for name, count in self.counts.items()) or "nothing"
        costs = f"cost {self.cost:g}, lower bound {self.lower_bound:g}"
        return f"<Fleet: {bought}; {costs}{'' if self.ok else '; not enough'}>"


def size(
    jobs: Job | Iterable[Job],
    node_types: NodeType | Iterable[NodeType],
    *,
    cluster: Cluster | None = None,
    survive: str | None = None,
    budget: float = 1,
) -> Fleet:
    """A cheap set of nodes on which the scheduler places all of `jobs`.

    `cluster` gives the settings, and any nodes and work that are there already; it is left as it
    was. With `survive`, such as "meta.rack", the loss of any one value must strand nothing.
    `budget` scales the effort spent on making the first answer cheaper.
    """
    if cluster is not None and not isinstance(cluster, Cluster):
        raise InputError(f"must be a fairpack.Cluster, not {type(cluster).__name__}", "cluster")
    stage = Stage(Cluster() if cluster is None else cluster.fork())
    known = stage.catch_up().shortfalls
    stage.cluster.submit(jobs, now=stage.now)
    return size_for(stage, known, node_types, survive, budget)


def size_for(
    stage: Stage,
    known: Shortfalls,
    node_types: NodeType | Iterable[NodeType],
    survive: str | None,
    budget: float,
) -> Fleet:
    """`known` is what waited before the jobs were submitted to the stage."""
    if isinstance(budget, bool) or not isinstance(budget, Real) or not 0 <= budget <= 1e6:
        raise InputError(f"must be a number from 0 to 1e6, not {budget!r:.60}", "budget")
    market = Market(stage.cluster, _listed(node_types), survive)
    for name, job in market.too_small.items():
        cause = f"nodes of type {name!r} have no room for the system job {job!r}"
        warnings.warn(f"{cause}, and so are not bought", FairpackWarning, stacklevel=3)
    judge = Judge(stage, market)
    order, lower_bound = _search(judge, budget * _ALLOWANCE)
    old = {key: each for key, each in known.items() if each.job in market.per_node}
    return _describe(judge, order, lower_bound, old)


def _search(judge: Judge, allowance: float) -> tuple[Order, float]:
    """Losses are dear to try, so the mix of types is first settled without them."""
    market = judge.market
    search = Search(judge, allowance, with_losses=False)
    waiting = judge.waiting((0,) * len(market.variants))
    demand = market.demand(waiting)
    order = search.first(np.round(demand.best_mix()) if len(demand.counts) else ())
    if judge.excused:
        demand = market.demand(judge.unexcused(None, waiting))
    floor = _lower_bound(judge, demand, with_losses=False)
    mixes = search.rank(demand, market.cost(order) if market.cost(order) > floor else 0)
    order = search.improve(order, mixes, floor)
    if market.target is None:
        return order, floor

    search, margin = Search(judge, allowance / 2, with_losses=True), _margin(market)
    counts = (market.count(order, offer) for offer in range(len(market.offers)))
    order = search.first(round(count * margin) for count in counts)
    floor = max(floor, _lower_bound(judge, demand, with_losses=True))
    mixes = [np.ceil(mix * margin).astype(np.int64) for mix in mixes]
    return search.improve(search.shrink(order), mixes, floor), floor


def _listed(given: NodeType | Iterable[NodeType]) -> list[NodeType]:
    types = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    for at, kind in enumerate(types):
        if not isinstance(kind, NodeType) or not isinstance(kind.node, Node):
            cause = f"must be a fairpack.sim.NodeType that holds a Node, not {kind!r:.60}"
            raise InputError(cause, f"node_types[{at}]")
    if not types:
        raise InputError("must have at least one type", "node_types")
    return [kind for kind in types if isinstance(kind, NodeType)]


def _margin(market: Market) -> float:
    """Of k domains, the dearest is at least a kth of the fleet."""
    domains = len(set(market.values))
    is_fixed = market.target is not None and "node.unique." not in market.target
    return domains / (domains - 1) if is_fixed and domains > 1 else 1.0


def _lower_bound(judge: Judge, demand: Demand, *, with_losses: bool) -> float:
    market, cluster = judge.market, judge.stage.cluster
    must_survive = with_losses and all(loss is None for loss, _ in judge.excused)
    if not market.offers:
        return 0.0
    if not nodes_by(cluster, "${node.pool}"):
        bound = demand.lower_bound()
        if must_survive and bound:
            # What is left must do, even after the loss of the dearest domain or the dearest node.
            bound = demand.round_up(max(bound * _margin(market), bound + demand.one_node()))
        return bound
    with cluster.trial():
        if must_survive and market.target is not None:
            domains = nodes_by(cluster, market.target)
            largest = max((n for v, n in domains.items() if v is not None), key=len, default=[])
            lost = cluster.set_node_status(largest, "down", now=judge.stage.now)
            kinds = Counter((a.job, a.group) for a in lost if a.job is not None)
            asks = {(a.job, a.group): a.resources for a in lost}
            displaced = [Stranded(*key, count, asks[key]) for key, count in kinds.items()]
        else:
            displaced = []
        play = Play()
        play.shortfalls = judge.stage.shortfalls()
        new = [replace(w, count=w.count - w.outdated) for w in newly_stranded(play, {})]
        work = judge.unexcused(None, new) + displaced
        return market.demand(work).lower_bound(_spare_room(judge))


def _spare_room(judge: Judge) -> Floats:
    """What is free, or may be freed by the next round."""
    cluster, vector = judge.stage.cluster, judge.market.vector
    nodes = [node for each in nodes_by(cluster, "${node.pool}").values() for node in each]
    stopped = cluster.schedule(now=judge.stage.now, dry_run=True).stopped
    outdated = {key[0] for key, each in judge.stage.shortfalls().items() if each.outdated}
    leaving = [*stopped, *(a for job in outdated for a in cluster.allocations(job=job))]
    rooms = [*map(cluster.free, nodes), *(a.resources for a in leaving)]
    return sum((vector(room).clip(0) for room in rooms), np.zeros(len(judge.market.resources)))


def _describe(judge: Judge, order: Order, lower_bound: float, known: Shortfalls) -> Fleet:
    market, stage = judge.market, judge.stage

    def with_reasons(loss: str | None, work: list[Stranded]) -> list[Stranded]:
        return [replace(each, why=judge.excused[loss, identity(each)].why) for each in work]

    with judge.installed(order) as play:
        unplaced = with_reasons(None, newly_stranded(play, known))
        losses = [] if market.target is None else try_losses(stage, market.target, play.shortfalls)
        utilisation = stage.cluster.utilisation()
    hurt = [replace(x, stranded=with_reasons(x.value, x.stranded)) for x in losses if x.stranded]
    nodes = market.nodes(order)
    bought: dict[int, list[Node]] = {}
    for at, node in nodes:
        bought.setdefault(id(market.types[at]), []).append(node)
    kinds = {id(kind): kind for kind in market.types}
    purchases = [_purchase(kinds[key], each) for key, each in bought.items()]
    cost = float(sum(Fraction(str(each.price)) * each.count for each in purchases))
    return Fleet(purchases, cost, lower_bound, unplaced, hurt, utilisation, [n for _, n in nodes])


def _purchase(kind: NodeType, nodes: list[Node]) -> Purchase:
    def labels(node: Node) -> dict[str, str]:
        meta = {f"meta.{key}": value for key, value in node.meta.items()}
        attributes = {f"attr.{key}": value for key, value in node.attributes.items()}
        return {"datacenter": node.datacenter, **meta, **attributes}

    each = [labels(node) for node in nodes]
    listed = [name for name, text in labels(kind.node).items() if text != each[0][name]]
    places = {name: dict(Counter(chosen[name] for chosen in each)) for name in listed}
    return Purchase(kind.node.id, len(nodes), float(kind.price), places)
