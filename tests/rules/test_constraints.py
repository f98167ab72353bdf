import random
import warnings

import pytest

import fairpack as fp
from support import awkward
from support.builders import cluster_of, job, node, nodes_of, run


def passing(operator, value, values):
    """Which of these values of an attribute pass. None stands for a node without it."""
    metas = [{} if each is None else {"x": each} for each in values]
    cluster = cluster_of(*(node(str(at), meta=meta) for at, meta in enumerate(metas)))
    plan = run(
        cluster, job(type="system", constraints=[fp.Constraint("${meta.x}", operator, value)])
    )
    return [values[int(a.node)] for a in plan.placed]


@pytest.mark.parametrize(
    ("operator", "value", "passes", "fails"),
    [
        ("=", "1", ["1"], ["1.0", "01", "", None]),
        ("!=", "a", ["b", "", None], ["a"]),
        ("is_set", "", ["", "a"], [None]),
        ("is_not_set", "", [None], [""]),
        (">", 10, ["16", "1e2", "0x1p4", "abc"], ["8", "10", "NaN", "0x1p-99999999999", None]),
        ("<=", "1.9", ["1.10", "1.9"], ["2", None]),
        ("regexp", r"\d{2}", ["a12b"], ["1", "\u0663\u0663", None]),
        ("regexp", r"(?i)\Qa.\E[x&&]{,1}", ["A.&{,1}"], ["ab&{,1}", "a.x"]),
        ("set_contains", "a, b", ["b ,c,a"], ["a", "a b", None]),
        ("set_contains_any", "a,b", ["c, b"], ["c", None]),
        ("version", ">= 1.2.0", ["1.4.0", "1.10.0", "v1.2"], ["1.4.0-beta1", "0.9.0", "junk"]),
        ("semver", ">= 1.2.0", ["1.4.0-beta1", "1.4.0", "1.10.0", "1.4.0-a1b2c3"], ["0.9.0"]),
        ("semver", ">= 1.4.0", ["1.4.0+ent"], ["1.4.0-beta1"]),
        ("version", "~> 1.2.3", ["1.2.9"], ["1.3.0", "1.2.2"]),
        ("version", "= 1.2.0", ["1.2", "1.2.0.0-beta"], ["1.2.0-beta"]),
        ("=", "${meta.absent}", [], ["", None]),
    ],
)
def test_operators(operator, value, passes, fails):
    assert passing(operator, value, passes + fails) == passes


@pytest.mark.parametrize(
    ("attribute", "operator", "value", "message"),
    [
        ("${meta.x}", "contains", "a", "operator: .*not one of"),
        ("${meta.x}", "=", "", "value: = needs a value"),
        ("${meta.x}", "is_set", "a", "takes no value"),
        ("${meta.x}", "regexp", "(?=a)", "not a valid regexp"),
        ("${meta.x}", "regexp", "(" * 30_000, "nested"),
        ("${meta.x}", "regexp", "a" + "*(?i)" * 10_000, "too large"),
        ("${meta.x}", "regexp", "a" * 70_000, "at most"),
        ("${meta.x}", "regexp", "(?i)" + r"\p{Any}" * 5000, "1000 classes"),
        ("${meta.x}", "semver", "~> 1.2", "only the version operator"),
        ("${meta.x}", "version", "${meta.y}", "not a range"),
        ("${node.region}", "=", "a", "attribute: .*not one of"),
        ("${meta.x", "=", "a", "attribute: .*not one of"),
        ("${device.model}", "distinct_property", "", "not of a device"),
        ("${meta.x}", "same_property", "1", "takes no value"),
        *[("${meta.x}", "distinct_property", bad, "1 or more") for bad in (0, -1, "abc", "2.0")],
    ],
    ids=lambda part: str(part)[:20],
)
def test_a_bad_rule_is_refused_with_the_reason(attribute, operator, value, message):
    with pytest.raises(fp.InputError, match=message) as refusal:
        cluster_of().submit(job(constraints=[fp.Constraint(attribute, operator, value)]), now=0)
    assert refusal.value.field.startswith("jobs[0].groups[0].constraints[0]")


@pytest.mark.parametrize(
    "rules",
    [
        {"constraints": [fp.Constraint("meta.rack", "!=", "a")]},
        {"constraints": [fp.Constraint("rack", "distinct_property", "2")]},
        {"spreads": [fp.Spread("meta.rack")]},
        {"affinities": [fp.Affinity("meta.rack", "=", "a")]},
    ],
)
def test_a_target_without_its_braces_draws_a_warning(rules):
    with pytest.warns(fp.FairpackWarning, match=r"did you mean \"\$\{meta.rack\}\""):
        cluster_of().submit(job(**rules), now=0)


@pytest.mark.parametrize(
    ("attribute", "value"),
    [
        ("${node.unique.id}", "this"),
        ("${node.unique.name}", "named"),
        ("${node.datacenter}", "eu"),
        ("${node.class}", "big"),
        ("${attr.kernel.name}", "linux"),
        ("${meta.a}", "${meta.b}"),
    ],
)
def test_targets(attribute, value):
    fields = {"name": "named", "datacenter": "eu", "node_class": "big"}
    this = node("this", attributes={"kernel.name": "linux"}, meta={"a": "1", "b": "1"}, **fields)
    cluster = cluster_of(node("other", meta={"a": "1", "b": "2"}), this)
    plan = run(cluster, job(type="system", constraints=[fp.Constraint(attribute, "=", value)]))
    assert nodes_of(plan.placed) == ["this"]


def test_the_constraints_of_job_and_group_both_apply():
    cluster = cluster_of(*map(node, "abc"))
    not_a, not_b = ([fp.Constraint("${node.unique.id}", "!=", name)] for name in "ab")
    groups = [fp.Group("g", constraints=not_b)]
    assert nodes_of(run(cluster, fp.Job("j", groups, "system", constraints=not_a)).placed) == ["c"]


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, ["eu-1", "eu-2", "us-1"]),
        ({"datacenters": ["eu-*"]}, ["eu-1", "eu-2"]),
        ({"datacenters": ["*-2", "us-1"]}, ["eu-2", "us-1"]),
        ({"datacenters": ["eu", "EU-1", "eu-?"]}, []),
        ({"pool": "gpu"}, ["apart"]),
        ({"pool": "all"}, ["apart", "eu-1", "eu-2", "us-1"]),
    ],
)
def test_datacenters_and_pools(fields, expected):
    nodes = [node(name, datacenter=name) for name in ("eu-1", "eu-2", "us-1")]
    cluster = cluster_of(*nodes, node("apart", pool="gpu"))
    assert nodes_of(run(cluster, job(type="system", **fields)).placed) == expected


def test_no_pattern_or_version_makes_the_engine_panic():
    rng, refused = random.Random(1), 0

    def garbled(text):
        at = rng.randint(0, len(text))
        return text[:at] + rng.choice(["", "", *"\\[]{}()-.+é\0"]) + text[at + rng.randrange(2) :]

    metas = [{"x": garbled(make(rng))} for make in [awkward.version, awkward.number] * 10]
    cluster = cluster_of(*(node(str(at), meta=meta) for at, meta in enumerate(metas)))
    for _ in range(1000):
        rule = awkward.constraint(rng)
        rule = fp.Constraint("${meta.x}", rule.operator, garbled(rule.value))
        try:
            with warnings.catch_warnings(action="ignore", category=fp.FairpackWarning):
                cluster.place({}, [rule], now=0)
        except fp.InputError:
            refused += 1
    assert 100 < refused < 900
