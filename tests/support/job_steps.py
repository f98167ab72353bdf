"""Draws the steps of the state machine. No draw depends on the cluster, so any step can be cut."""

from typing import NamedTuple

import fairpack as fp
from support.draws import Choices, Part

JOB_TYPES = ["service", "batch", "service", "system", "batch", "sysbatch", "service"]
STRATEGIES = ["binpack", "spread", "tight"]
NODE_RULES = [
    fp.Constraint("${meta.disk}", "=", "ssd"),
    fp.Constraint("${meta.rack}", "!=", "r0"),
    fp.Constraint(operator="distinct_hosts"),
    fp.Constraint("${meta.rack}", "distinct_property"),
    fp.Constraint("${meta.rack}", "distinct_property", "2"),
    fp.Constraint("${node.datacenter}", "distinct_property", "3"),
    fp.Constraint("${meta.rack}", "same_property"),
    fp.Constraint("${node.datacenter}", "same_property"),
]
SPREADS = [fp.Spread("${meta.rack}"), fp.Spread("${node.datacenter}", 80, {"dc1": 70})]
PORTS = [fp.Port("a"), fp.Port("b"), fp.Port("http", 80), fp.Port("inside", 9001)]
# The engine searches a cluster of up to 96 nodes without its indexes.
MOST_NODES_WITHOUT_INDEXES = 96
# They add up to 99, the most that one draw chooses from.
ODDS = {
    "wait": 6,
    "schedule": 24,
    "submit": 18,
    "confirm_exits": 9,
    "exit": 7,
    "mark_healthy": 7,
    "repair_nodes": 5,
    "set_mode": 4,
    "set_status": 3,
    "refuse": 3,
    "stop": 2,
    "add_node": 2,
    "update_node": 2,
    "adopt": 2,
    "place": 2,
    "remove_node": 1,
    "make_twins": 1,
    "reconfigure": 1,
}
METHODS = [method for method, odds in ODDS.items() for _ in range(odds)]


class Scale(NamedTuple):
    """A large cluster has enough nodes for indexes. A crowded one has more work than room."""

    is_large: bool
    is_crowded: bool


class Step(NamedTuple):
    """A method of the machine, and its arguments."""

    method: str
    arguments: tuple


class Setting(NamedTuple):
    """The nodes take turns to be of each of the `shapes`. Job `j0` has the first type."""

    strategy: str
    shapes: list
    nodes: int
    job_types: list


def draw_setting(choose: Choices, scale):
    choose.skip_the_simplest_case()
    shapes = [draw_node(choose, scale) for _ in range(2 + choose.below(8))]
    jobs = 6 + choose.below(4) if scale.is_crowded else 2 + choose.below(8)
    return Setting(
        choose.pick(*STRATEGIES),
        shapes,
        MOST_NODES_WITHOUT_INDEXES + 14 + choose.below(20) if scale.is_large else len(shapes),
        [choose.pick(*JOB_TYPES) for _ in range(jobs)],
    )


def draw_node(choose, scale):
    """The machine gives it an id. A large cluster is one pool, so that all of it is searched."""
    resources = {"cpu": choose.pick(2000, 4000, 8000), "memory": choose.pick(2048, 8192)}
    resources |= dict(choose.some([("swap", 1024), ("licence", 2)], 0.5))
    models = choose.some(["T4", "A10"], 0.5)
    meta = {"rack": choose.pick("r0", "r1", "r2"), "disk": choose.pick("ssd", "ssd", "hdd")}
    missing = choose.some(meta, 0.1)
    return fp.Node(
        "",
        resources,
        reserved=choose.pick({}, {"cpu": 500}),
        devices=[fp.Device("gpu", choose.pick(1, 2), model) for model in models],
        allow_swap=choose.chance(0.7),
        datacenter=choose.pick("dc1", "dc1", "dc2", "eu"),
        pool="other" if not scale.is_large and choose.chance(0.1) else "default",
        meta={key: value for key, value in meta.items() if key not in missing},
        dynamic_ports=(9000, choose.pick(9010, 9002)),
        reserved_ports=choose.some([80, 9000], 0.15),
    )


def draw_resources(choose, scale):
    sizes = (1000, 1500, 2000, 3500) if scale.is_crowded else (250, 500, 1000, 2000)
    resources = {"cpu": choose.pick(*sizes), "memory": choose.pick(128, 512, 1024)}
    resources |= dict(choose.some([("swap", 512), ("licence", 1)], 0.12))
    if choose.chance(0.12):
        resources["gpu"] = choose.pick(1, 0.3, 0.5, 2)
    return resources


def draw_group(choose, name, scale):
    resources = draw_resources(choose, scale)
    constraints = choose.some(NODE_RULES, 0.07)
    if "gpu" in resources and choose.chance(0.4):
        constraints.append(fp.Constraint("${device.model}", "=", "T4"))
    return fp.Group(
        name,
        count=choose.pick(1, 3, 7, 20, 40, 90) if scale.is_large else choose.pick(1, 0, 2, 3, 4, 7),
        resources=resources,
        constraints=constraints,
        spreads=choose.some(SPREADS, 0.15),
        affinities=choose.some([fp.Affinity("${meta.disk}", "=", "hdd", -40)], 0.15),
        ports=choose.some(PORTS, 0.1),
        prefer=choose.some([f"n{at}" for at in range(6)], 0.05),
        max_parallel=choose.pick(0, 0, 1, 2),
        payload=choose.pick(None, "v1", {"image": "v2"}),
        reschedule=fp.Reschedule(choose.pick(None, None, 0, 1), "1000d", 20, "constant"),
    )


def draw_job(choose, scale):
    """The machine gives it an id, a type and a user."""
    names = choose.pick("a", "a", "ab", "ba", "bc")
    return fp.Job(
        "",
        [draw_group(choose, name, scale) for name in names],
        priority=choose.pick(50, 10, 90),
        gang=choose.chance(0.4 if scale.is_large else 0.25),
        constraints=choose.some(NODE_RULES, 0.04),
        datacenters=choose.pick(("*",), ("*",), ("*",), ["dc*"], ["dc1", "eu"]),
        pool=choose.pick(*["default"] * 8, "all", "other"),
    )


def draw_edit(choose):
    """The fields that an update changes, of the job or of its first group."""
    if choose.chance(0.3):
        return [choose.pick("priority", "constraints", "datacenters", "groups", "gang", "pool")], []
    if choose.chance(0.35):
        return [], ["resources", "constraints"]
    return [], choose.pick([], ["count"], ["payload"], ["ports"], ["max_parallel"], ["spreads"])


def draw_step(choose: Choices, scale):
    method = choose.pick(*METHODS)
    return Step(method, draw_arguments(choose, scale, method))


def draw_arguments(choose, scale, method):
    def position():
        return choose.below(72)  # the machine takes it modulo the length of a list

    def part(tenths):
        return Part(tenths, choose.below(10))

    match method:
        case "schedule" | "make_twins":
            return ()
        case "submit":
            return position(), draw_job(choose, scale), *draw_edit(choose)
        case "wait":
            return (choose.pick(1, 10, 20, 100),)
        case "confirm_exits":
            return part(6), choose.pick("complete", "failed")
        case "exit":
            return part(1), choose.pick("complete", "failed"), position()
        case "mark_healthy" | "repair_nodes":
            return (part(6),)
        case "stop":
            return (part(1),)
        case "refuse" | "remove_node":
            return (position(),)
        case "set_status":
            return position(), choose.pick("down", "disconnected", "ready")
        case "set_mode":
            mode = choose.pick("draining", "draining", "ineligible")
            return position(), mode, choose.pick(None, 0, 30, 200)
        case "add_node":
            return (draw_node(choose, scale),)
        case "update_node":
            return position(), draw_node(choose, scale), part(3)
        case "adopt":
            return position(), position(), position(), choose.chance(0.5)
        case "place":
            rows = choose.pick(1, 30, 90) if scale.is_large else 1
            return draw_resources(choose, scale), rows, choose.pick("user0", "rows")
        case "reconfigure":
            return (choose.pick(*STRATEGIES),)
