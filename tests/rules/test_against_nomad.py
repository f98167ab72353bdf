"""Generated constraints and limits get the same answers from fairpack as from a real Nomad."""

import os
import random
import re
import warnings
from collections import Counter

import pytest

import fairpack as fp
from support import awkward
from support.builders import cluster_of, group, node, run

SEED = int(os.environ.get("FAIRPACK_SEED", "0"))
NODES = 48
GROUPS_PER_JOB = 250
TASK = {"Name": "task", "Driver": "exec", "Config": {"command": "true"}}


def as_nomad(rule):
    return {"LTarget": rule.attribute, "Operand": rule.operator, "RTarget": rule.value}


def nomad_group(name, rules, count=1, **task):
    constraints = [as_nomad(rule) for rule in rules]
    return {"Name": name, "Count": count, "Constraints": constraints, "Tasks": [TASK | task]}


def nomad_answers(server, groups):
    """For each group, the classes of the nodes that pass its rules, or None if it is refused.

    Each node has a class of its own, and Nomad lists by class the nodes that pass every filter
    and then lack room. So an impossible disk makes one plan answer for many groups.
    """
    answers = {}
    for start in range(0, len(groups), GROUPS_PER_JOB):
        job = {"ID": "probe", "Type": "batch", "TaskGroups": groups[start:][:GROUPS_PER_JOB]}
        errors = server.request("PUT", "/v1/validate/job", {"Job": job})["Error"]
        refused = set(re.findall(r"Task group (\w+) validation failed", errors))
        job["TaskGroups"] = [
            each | {"EphemeralDisk": {"SizeMB": 2**40}}
            for each in job["TaskGroups"]
            if each["Name"] not in refused
        ]
        for name, metric in server.plan(job).failures.items():
            answers[name] = set(metric["ClassExhausted"] or ())
    return [answers.get(each["Name"]) for each in groups]


def our_answer(cluster, rule, **resources):
    job = fp.Job("probe", [fp.Group("g", resources=resources, constraints=[rule])], type="system")
    with cluster.trial(), warnings.catch_warnings(action="ignore", category=fp.FairpackWarning):
        try:
            cluster.submit(job, now=0)
        except fp.InputError:
            return None
        return set(cluster.schedule(now=0).placed.columns()["node"])


def assert_agreement(rules, ours, theirs, describe):
    differences = [
        (rule, "refused by one") if None in (a, b) else (rule, {n: describe(n) for n in a ^ b})
        for rule, a, b in zip(rules, ours, theirs, strict=True)
        if a != b
    ]
    assert not differences, "\n".join(map(repr, [len(differences), *differences[:30]]))


def nomad_attribute(text):
    """A device's attribute as its plugin would report it."""
    number, _, unit = text.partition(" ")
    if text in ("true", "false"):
        return {"Bool": text == "true"}
    if number.isdigit():
        return {"Int": int(number), "Unit": unit}
    if re.fullmatch(r"\d+\.\d+", number):
        return {"Float": float(number), "Unit": unit}
    return {"String": text}


@pytest.fixture(scope="module")
def nodes(nomad):
    rng, nodes = random.Random(SEED), {}
    for name in (f"n{at}" for at in range(NODES)):
        meta = {key: make(rng) for key, make in awkward.MAKERS.items() if rng.random() < 0.93}
        meta |= {"rack": f"r{rng.randrange(6)}"} if rng.random() < 0.9 else {}
        meta |= {"zone": rng.choice(["a", "a", "b", ""])}
        attributes = {"x": rng.choice(awkward.MEASURES)} if rng.random() < 0.9 else {}
        gpu = fp.Device("gpu", 1, rng.choice(["T4", "A100", "3090"]), "nvidia", attributes)
        nodes[name] = node(
            name,
            10**6,
            datacenter=rng.choice(["dc1", "dc2", "eu-1"]),
            node_class=name,
            attributes={"unique.a.b": awkward.number(rng)},
            meta=meta,
            devices=[gpu],
        )
    nomad.add_nodes(
        {
            "id": each.id,
            "resources": {"cpu": 10**6, "memory": 10**6},
            **{key: getattr(each, key) for key in ("datacenter", "node_class", "meta")},
            "attributes": dict(each.attributes),
            "devices": [
                {"Vendor": gpu.vendor, "Type": "gpu", "Name": gpu.model}
                | {"Instances": [{"ID": each.id, "Healthy": True}]}
                | {"Attributes": {key: nomad_attribute(v) for key, v in gpu.attributes.items()}}
                for gpu in each.devices
            ],
        }
        for each in nodes.values()
    )
    return nodes


def test_constraints_pass_the_same_nodes_and_are_refused_alike(nomad, nodes):
    rng, cluster = random.Random(SEED), cluster_of(*nodes.values())
    rules = set()
    while len(rules) < 3500:
        rules.add(awkward.constraint(rng))
    rules = sorted(rules, key=repr)
    theirs = nomad_answers(nomad, [nomad_group(f"g{at}", [r]) for at, r in enumerate(rules)])
    ours = [our_answer(cluster, rule) for rule in rules]

    def describe(name):
        return nodes[name].meta

    assert_agreement(rules, ours, theirs, describe)
    assert sum(answer is not None for answer in theirs) >= 2000
    assert sum(answer is None for answer in theirs) >= 200
    telling = Counter(r.operator for r, a in zip(rules, theirs, strict=True) if a and a != {*nodes})
    assert min(telling[name] for name in ("regexp", "version", "semver", "<", "set_contains")) > 20


def test_device_attributes_compare_alike(nomad, nodes):
    operators, cluster = ["=", "!=", "<", ">="], cluster_of(*nodes.values())
    values = [*awkward.MEASURES, "16GiB", "16 gib", "1e3", "1", "True", "8B", "${device.attr.y}"]
    rules = [fp.Constraint("${device.attr.x}", op, value) for op in operators for value in values]
    rules += [fp.Constraint("${device.model}", op, "T4") for op in [*operators, "regexp"]]
    rules += [fp.Constraint("${device.attr.x}", op) for op in ("is_set", "is_not_set")]
    asks = [{"Devices": [{"Name": "gpu", "Constraints": [as_nomad(rule)]}]} for rule in rules]
    groups = [nomad_group(f"g{at}", [], Resources=ask) for at, ask in enumerate(asks)]
    ours = [our_answer(cluster, rule, gpu=1) for rule in rules]
    assert_agreement(rules, ours, nomad_answers(nomad, groups), lambda n: nodes[n].devices)


def test_limits_place_the_same_counts(nomad, nodes):
    """One limit at a time: under two that cross, the count depends on the order of choices."""
    rng, cluster = random.Random(SEED), cluster_of(*nodes.values())
    properties = ["${meta.rack}", "${meta.zone}", "${node.datacenter}", "${meta.absent}"]
    limits = ["", "1", "2", "02", "3", "5", "99999999999", "0", "-1", "+2", "2.0", " 2", "many"]
    counts = set()
    for _ in range(150):
        rule = fp.Constraint(rng.choice(properties), "distinct_property", rng.choice(limits))
        only = [fp.Constraint("${meta.zone}", "!=", "b")] * rng.randrange(2)
        shared, own = rng.choice([([rule], only), (only, [rule])])
        kind = rng.choice(["service", "batch", "system", "sysbatch"])
        sizes = [1] if kind.startswith("sys") else rng.choices(range(1, 15), k=rng.randint(1, 3))
        groups = [group(f"g{at}", 1, count=n, constraints=own) for at, n in enumerate(sizes)]
        job = {
            "ID": "limited",
            "Type": kind,
            "Constraints": [as_nomad(each) for each in shared],
            "TaskGroups": [nomad_group(each.name, own, each.count) for each in groups],
        }
        theirs = None
        if not nomad.request("PUT", "/v1/validate/job", {"Job": job})["Error"]:
            theirs = nomad.plan(job).placed
        with cluster.trial():
            try:
                ours = len(run(cluster, fp.Job("limited", groups, kind, constraints=shared)).placed)
            except fp.InputError:
                ours = None
        assert ours == theirs, job
        counts.add(ours)
    assert len(counts) > 15
