"""Small random gangs, and an exhaustive search that shares no code with the engine."""

import itertools
import random
from collections import Counter

import fairpack as fp

ZONE, RACK, MODEL = "${meta.zone}", "${meta.rack}", "${device.model}"


def random_nodes(rng):
    for at in range(rng.randint(2, 5)):
        devices = [fp.Device(count=rng.randint(1, 2), model=m) for m in "AB" if rng.random() < 0.5]
        resources = {"cpu": rng.choice([4, 6, 8, 10]), "memory": rng.choice([6, 8, 12])}
        meta = {"zone": rng.choice("xy"), "rack": rng.choice("abc")}
        yield fp.Node(f"n{at}", resources, devices=devices, meta=meta)


def random_gang(rng):
    def random_group(at):
        gpu = rng.choice([0, 0, 0, 0.3, 0.4, 0.6, 0.7, 1, 2])
        rules = [
            fp.Constraint(ZONE, "=", rng.choice("xy")),
            fp.Constraint(operator="distinct_hosts"),
            fp.Constraint(RACK, "distinct_property", str(rng.randint(1, 2))),
            fp.Constraint(ZONE, "same_property"),
            *[fp.Constraint(MODEL, "=", rng.choice("AB"))] * (gpu > 0),
        ]
        return fp.Group(
            f"g{at}",
            rng.randint(1, 3),
            {"cpu": rng.randint(1, 5), "memory": rng.randint(1, 6), "gpu": gpu},
            constraints=[rule for rule in rules if rng.random() < 0.15],
            ports=[fp.Port("http", 80)] * (rng.random() < 0.1),
        )

    rules = [fp.Constraint(RACK, "same_property"), fp.Constraint(RACK, "distinct_property", "3")]
    return fp.Job(
        "gang",
        [random_group(at) for at in range(rng.randint(2, 4))],
        "batch",
        gang=True,
        constraints=[rule for rule in rules if rng.random() < 0.1],
    )


def obeys(rule, nodes):
    """Whether the nodes of the members that a rule covers, one for each, obey it."""
    if rule.operator == "distinct_hosts":
        return len({node.id for node in nodes}) == len(nodes)
    if rule.attribute == MODEL:
        return True
    values = Counter(node.meta["zone" if rule.attribute == ZONE else "rack"] for node in nodes)
    if rule.operator == "distinct_property":
        return max(values.values()) <= int(rule.value)
    return len(values) == 1 and (rule.operator == "same_property" or rule.value in values)


def device_choices(group, node):
    gpu = group.resources["gpu"]
    wanted = {rule.value for rule in group.constraints if rule.attribute == MODEL}
    models = [device.model for device in node.devices for _ in range(device.count)]
    suitable = [at for at, model in enumerate(models) if wanted <= {model}]
    return itertools.combinations(suitable, 1 if 0 < gpu < 1 else gpu)


def is_valid(gang, placed):
    """`placed` is (group, node, devices) for some members. Only the last can be at fault."""
    group, node, devices = placed[-1]
    here = [(other, used) for other, at, used in placed if at is node]
    return (
        all(sum(g.resources[r] for g, _ in here) <= node.resources[r] for r in ("cpu", "memory"))
        and all(sum(min(g.resources["gpu"], 1) for g, u in here if d in u) < 1.001 for d in devices)
        and sum(len(other.ports) for other, _ in here) <= 1
        and all(obeys(r, [at for g, at, _ in placed if g is group]) for r in group.constraints)
        and all(obeys(rule, [at for _, at, _ in placed]) for rule in gang.constraints)
    )


def has_arrangement(gang, nodes):
    members = [group for group in gang.groups for _ in range(group.count)]

    def extend(placed):
        if len(placed) == len(members):
            return True
        group = members[len(placed)]
        # Members of a group are alike, so it is enough to try them in order of node.
        first = nodes.index(placed[-1][1]) if placed and placed[-1][0] is group else 0
        choices = ((n, devices) for n in nodes[first:] for devices in device_choices(group, n))
        longer = ([*placed, (group, *choice)] for choice in choices)
        return any(is_valid(gang, each) and extend(each) for each in longer)

    return extend([])


def compare(seed):
    """Whether the search and the engine place one random gang. The engine must say no falsehood."""
    rng = random.Random(seed)
    nodes, gang = list(random_nodes(rng)), random_gang(rng)
    is_possible = has_arrangement(gang, nodes)
    cluster = fp.Cluster()
    cluster.add_nodes(nodes)
    cluster.submit(gang, now=0)
    verdicts = {group.verdict for group in cluster.explain("gang").groups}
    assert not (is_possible and "never_fits" in verdicts), seed
    groups, by_id, placed = {g.name: g for g in gang.groups}, {n.id: n for n in nodes}, []
    for member in cluster.schedule(now=0).placed:
        group, node, devices = groups[member.group], by_id[member.node], tuple(member.devices)
        placed.append((group, node, devices))
        assert devices in device_choices(group, node), seed
        assert is_valid(gang, placed), seed
    assert len(placed) in (0, sum(group.count for group in gang.groups)), seed
    return is_possible, bool(placed)
