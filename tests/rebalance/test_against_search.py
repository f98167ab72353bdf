"""Plans for small random clusters, against a step-by-step checker and exhaustive search.

benches/rebalance_search.py is the long run.
"""

from collections import Counter

import pytest
from msgspec.structs import replace

import fairpack as fp
from fairpack.rebalancing import Blocker
from support import rebalance_trials as trials
from support.layouts import Layout, Site, Work, demand_of
from support.move_checker import BadPlan, Question, check
from support.move_search import by_moves, fewest_moves_to_start, most_emptied
from support.scattered_clusters import RACK, ZONE, Scattered


@pytest.mark.parametrize("goal", ["consolidate", "balance", "relieve"])
def test_plans_are_safe_are_carried_out_and_come_to_an_end(goal):
    plans = [plan for seed in range(150) for plan in trials.repeat(seed, goal)]
    moves = [move for plan in plans for move in plan.moves]
    assert len(plans) >= 30
    assert any(move.devices for move in moves)
    assert any(move.job is None for move in moves)


def test_bound_is_never_below_the_optimum():
    outcomes = [trials.consolidate(seed) for seed in range(100)]
    assert all(outcome.bound >= outcome.optimum for outcome in outcomes)
    assert sum(outcome.optimum > 0 for outcome in outcomes) >= 30


def test_fit_succeeds_where_three_moves_would_do():
    outcomes = [trials.fit(seed) for seed in range(250)]
    possible = [outcome for outcome in outcomes if outcome and outcome.fewest]
    kinds = Counter((outcome.is_gang, outcome.fewest) for outcome in possible)
    assert len(kinds) == 6
    assert min(kinds.values()) >= 5
    assert sum(outcome.moves is not None for outcome in possible) >= 0.99 * len(possible)
    assert sum(outcome.is_found_within_few for outcome in possible) >= 0.99 * len(possible)


# The searches


def test_search_for_empty_nodes_agrees_with_trying_every_sequence():
    optima = []
    for seed in range(40):
        layout = Scattered(seed).layout()
        fewest_in_use = min(len(each.in_use()) for _, each in by_moves(layout, 3))
        optima.append(most_emptied(layout, list(layout.sites), 3, may_fill=True))
        assert optima[-1] == len(layout.in_use()) - fewest_in_use, seed
    assert {0, 1, 2} <= set(optima)


def site(name, cpu=10, **fields):
    fields = {"meta": {"zone": "x", "rack": "a"}, "devices": [fp.Device("gpu", 2)]} | fields
    return Site(fp.Node(name, {"cpu": cpu, "memory": 10}, **fields))


def demand(cpu=1, gpu=0, **fields):
    return demand_of(fp.Job("web"), fp.Group("g", 1, {"cpu": cpu, "gpu": gpu}, **fields))


def test_search_finds_a_chain_and_makes_no_trade():
    work = (Work(1, demand(4), "a"), Work(2, demand(2), "b"), Work(3, demand(3), "b"))
    sites = {"a": site("a", 9), "b": site("b", 6)}
    assert fewest_moves_to_start(Layout(sites, work), [demand(9)], 3) is None
    sites["c"] = site("c", 3)
    assert fewest_moves_to_start(Layout(sites, work), [demand(9)], 3) == 2


# The checker


def emptying_a(layout, devices=()):
    """A plan that says only true things of the move of allocation 1 from a to b."""
    after = layout.moved(layout.work[0], "b", devices)
    loads = [
        max(
            *(1 - each.free(name)[0] / site.usable[0] for name, site in each.sites.items()),
            *(each.device_loads(name).total() / 2000 for name in each.sites),
        )
        for each in (layout, after)
    ]
    move, blocker = fp.Move(1, "a", "b", devices, "web"), Blocker("b", "needed", "is needed")
    return fp.RebalancePlan("consolidate", [move], 1, 1, ["a"], [blocker], tuple(loads))


def two_nodes(mover, other=None, target=None, **fields):
    other = Work(2, other or demand()._replace(job="other"), "b", **fields)
    return Layout({"a": site("a"), "b": target or site("b")}, (Work(1, mover, "a"), other))


def limited(*rule):
    return demand(constraints=[fp.Constraint(*rule)])


HTTP, ANY = demand(ports=[fp.Port("http", 80)]), demand(ports=[fp.Port("any")])
APART = limited("", "distinct_hosts")
OTHER_ZONE = site("b", meta={"zone": "y", "rack": "b"})
QUESTION = Question("consolidate", 1)
UNSAFE = {
    "has no room": (two_nodes(demand(6), demand(5)), ()),
    "is closed": (two_nodes(demand(), target=site("b", mode="ineligible")), ()),
    "is overloaded": (two_nodes(demand(), used=11), ()),
    "breaks a constraint": (two_nodes(limited(ZONE, "=", "x"), target=OTHER_ZONE), ()),
    "breaks distinct_hosts": (two_nodes(APART, APART), ()),
    # Only the old copy is in the way of these two.
    "breaks distinct_property": (two_nodes(limited(RACK, "distinct_property", "1")), ()),
    "breaks same_property": (two_nodes(limited(ZONE, "same_property"), target=OTHER_ZONE), ()),
    "has the static port taken": (two_nodes(HTTP, HTTP), ()),
    "has too few dynamic ports": (two_nodes(ANY, ANY, site("b", dynamic_ports=(1, 1))), ()),
    "has no such devices": (two_nodes(demand(gpu=2)), (1, 1)),
    "has too little left of a device": (
        two_nodes(demand(gpu=0.5), demand(gpu=0.7), devices=(0,)),
        (0,),
    ),
}


@pytest.mark.parametrize("complaint", UNSAFE)
def test_checker_refuses_an_unsafe_move(complaint):
    layout, devices = UNSAFE[complaint]
    with pytest.raises(BadPlan, match=complaint):
        check(layout, QUESTION, emptying_a(layout, devices))


@pytest.mark.parametrize(
    ("complaint", "fields"),
    [
        ("too many moves", {"moves": [fp.Move(1, "a", "b", job="web")] * 2}),
        ("beyond its bound", {"bound": 0}),
        ("for no gain", {"gain": 0}),
        ("not the nodes emptied", {"gain": 2, "bound": 2}),
        ("frees other nodes", {"freed": ["b"]}),
        ("peak load", {"peak_load": (0.1, 0.1)}),
        ("blockers", {"blockers": []}),
        ("untrue", {"blockers": [Blocker("b", "gang", "is in a gang", 2, "other")]}),
        ("misdescribed", {"moves": [fp.Move(2, "a", "b", job="other")]}),
    ],
)
def test_checker_refuses_a_false_claim(complaint, fields):
    layout = two_nodes(demand())
    plan = emptying_a(layout)
    assert check(layout, QUESTION, plan).in_use() == {"b"}
    with pytest.raises(BadPlan, match=complaint):
        check(layout, QUESTION, replace(plan, **fields))


def test_checker_refuses_to_move_pinned_work_or_any_twice():
    layout = two_nodes(demand())
    plan = emptying_a(layout)
    pinned = layout._replace(work=(layout.work[0]._replace(pins={"gang"}), layout.work[1]))
    with pytest.raises(BadPlan, match="must stay put"):
        check(pinned, QUESTION, plan)
    there_and_back = replace(plan, moves=[*plan.moves, fp.Move(1, "b", "a", job="web")])
    with pytest.raises(BadPlan, match="must stay put"):
        check(layout, Question("consolidate", 2), there_and_back)


def test_checker_refuses_moves_in_an_unsafe_order():
    """The engine's own plans, backwards. Some have a move that makes room for the next."""
    complaints = []
    for seed in range(100):
        case = Scattered(seed)
        if job := case.add_waiting_job():
            question = Question("fit", 100, job=job)
            plan, _ = trials.ask(case, question)
            backwards = replace(plan, moves=plan.moves[::-1])
            try:
                check(case.layout(), question, backwards, case.waiting(job))
            except BadPlan as error:
                complaints.append(str(error))
                break
    assert complaints
    assert "its target" in complaints[0]
