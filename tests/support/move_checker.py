"""Checks a `RebalancePlan` step by step, by docs/rebalancing.md."""

from collections import Counter
from typing import NamedTuple

from support.layouts import WHOLE
from support.move_search import can_start

PINS = {"gang", "not_preemptible", "too_young", "unknown_rules", "system_job", "disconnected"}


class Question(NamedTuple):
    goal: str
    max_moves: int
    nodes: list[str] | None = None
    job: str | None = None


class BadPlan(AssertionError):
    pass


def require(is_true, complaint):
    if not is_true:
        raise BadPlan(complaint)


def check(before, question, plan, waiting=()):
    """Returns the layout that the plan leaves. `waiting` are the demands of the job to fit."""
    require(plan.goal == question.goal, "it is for another goal")
    require(len(plan.moves) <= question.max_moves, "it has too many moves")
    require(0 <= plan.gain <= plan.bound, "its gain is beyond its bound")
    may_gain_less = plan.goal in ("balance", "relieve")
    require(plan.gain or not plan.moves or may_gain_less, "it moves for no gain")
    after = before
    for move in plan.moves:
        after = _step(after, question, move)
    freed = set() if plan.goal == "fit" else before.in_use() - after.in_use()
    require(set(plan.freed) == freed, "it frees other nodes")
    for told, layout in zip(plan.peak_load, (before, after), strict=True):
        require(abs(told - _peak_load(layout)) < 1e-6, f"the peak load is {_peak_load(layout)}")
    _check_blockers(before, plan)
    named = set(before.sites if question.nodes is None else question.nodes)
    match plan.goal:
        case "consolidate":
            _check_consolidation(before, after, named, plan)
        case "relieve":
            _check_relief(before, after, named, plan)
        case "fit":
            _check_fit(after, question.job, list(waiting), plan)
    return after


def _step(layout, question, move):
    work = next((work for work in layout.work if work.id == move.allocation), None)
    require(work is not None, f"{move}: there is no such allocation")
    require(not work.pins, f"{move}: it must stay put ({', '.join(sorted(work.pins))})")
    require((move.source, move.job) == (work.node, work.demand.job), f"{move}: it is misdescribed")
    require(move.target != move.source, f"{move}: it goes nowhere")
    # The old copy is still in the layout.
    refusal = layout.refusal(work.demand, move.target, move.devices)
    require(refusal is None, f"{move}: its target {refusal}")
    after = layout.moved(work, move.target, move.devices)
    if question.goal in ("balance", "relieve") and question.nodes is not None:
        require(move.source in question.nodes, f"{move}: its source is not named")
    if question.goal == "relieve":
        require(work.used and layout.is_overloaded(move.source), f"{move}: it relieves nothing")
        require(not after.is_overloaded(move.target), f"{move}: its target will not bear its use")
    if question.goal == "balance" and work.demand.spread:
        is_as_even = _unevenness(after, work.demand) <= _unevenness(layout, work.demand)
        require(is_as_even, f"{move}: it goes against its spread")
    return after


def _unevenness(layout, demand):
    """A node that lacks the property is worse than any that has it."""
    sites = [layout.sites[work.node] for work in layout.work if work.demand == demand]
    counts = Counter(site.value(demand.spread) for site in sites)
    return counts.pop(None, 0), sum(count**2 for count in counts.values())


def _peak_load(layout):
    loads = []
    for node, site in layout.sites.items():
        loads += [1 - left / all for left, all in zip(layout.free(node), site.usable, strict=True)]
        loads.append(sum(work.used for work in layout.on(node)) / site.usable[0])
        if healthy := sum(is_healthy for _, is_healthy in site.devices):
            loads.append(layout.device_loads(node).total() / (healthy * WHOLE))
    return max(loads)


def _check_blockers(layout, plan):
    by_id = {work.id: work for work in layout.work}
    for blocker in plan.blockers:
        if work := by_id.get(blocker.allocation):
            require(blocker.node in (None, work.node), f"{blocker}: it is on another node")
            require(blocker.kind in work.pins or blocker.kind not in PINS, f"{blocker}: untrue")


def _check_consolidation(before, after, named, plan):
    require(plan.gain == len(named & set(plan.freed)), "its gain is not the nodes emptied")
    require(not named & (after.in_use() - before.in_use()), "it fills an empty node")
    explained = {blocker.node for blocker in plan.blockers}
    require(explained == named & after.in_use(), "its blockers are not those of the nodes left")


def _check_relief(before, after, named, plan):
    overloaded = set(filter(before.is_overloaded, named))
    left = set(filter(after.is_overloaded, overloaded))
    require(plan.bound == len(overloaded), "its bound is not the overloaded nodes")
    require(plan.gain == len(overloaded - left), "its gain is not the nodes relieved")
    explained = {blocker.node for blocker in plan.blockers}
    require(explained == left, "its blockers are not those of the nodes left")


def _check_fit(after, job, waiting, plan):
    require(plan.bound == len(waiting), "its bound is not the waiting copies")
    require(plan.gain in (0, plan.bound), "it makes room for only some copies")
    require(all(move.makes_room_for == job for move in plan.moves), "it makes room for another")
    require(not plan.gain or can_start(after, waiting), "the job cannot start")
    require(plan.gain or plan.blockers, "it does not say why no room is made")
