"""Constraints that are joined by `any_of` and `all_of`."""

import itertools
import random

import pytest

import fairpack as fp
from support.builders import changed, cluster_of, job, node, nodes_of, racks, run, settle


def equals(key, value):
    return fp.Constraint(f"${{meta.{key}}}", "=", value)


def nested(depth):
    rule = equals("rack", "a")
    for _ in range(depth):
        rule = fp.Constraint(any_of=[rule])
    return rule


def draw(rng, depth):
    """A constraint, and a plain test of a node's meta that means the same."""
    if depth == 0 or rng.random() < 0.2:
        key, value = rng.choice("xyz"), rng.choice("012")
        return equals(key, value), lambda meta: meta[key] == value
    parts, tests = zip(*[draw(rng, depth - 1) for _ in range(rng.randint(1, 3))], strict=True)
    field, join = rng.choice([("any_of", any), ("all_of", all)])
    return fp.Constraint(**{field: parts}), lambda meta: join(test(meta) for test in tests)


@pytest.mark.parametrize("seed", range(30))
def test_the_nodes_that_pass_whether_they_came_before_the_job_or_after(seed):
    rule, passes = draw(random.Random(seed), 3)
    values = itertools.product("012", repeat=3)
    nodes = [node("".join(each), meta=dict(zip("xyz", each, strict=True))) for each in values]
    cluster = cluster_of(*nodes[:24])
    run(cluster, job(type="system", constraints=[rule]))
    for later in nodes[24:]:
        cluster.add_nodes(later)
        cluster.schedule(now=0)
    assert nodes_of(cluster.allocations()) == [each.id for each in nodes if passes(each.meta)]


def test_an_explanation_spells_the_whole_rule():
    both = fp.Constraint(all_of=[equals("rack", "a"), equals("disk", "ssd")])
    cluster = cluster_of(*racks(a=1))
    run(cluster, job(constraints=[fp.Constraint(any_of=[equals("rack", "b"), both])]))
    spelling = "${meta.rack} = b or (${meta.rack} = a and ${meta.disk} = ssd)"
    assert spelling in str(cluster.explain("web"))


def test_changing_the_alternatives_moves_only_the_copies_that_no_longer_pass():
    def within(*names):
        return [fp.Constraint(any_of=[equals("rack", name) for name in names])]

    cluster = cluster_of(*racks(a=1, b=1, c=1))
    web = job(cpu=8000, count=2, constraints=within("a", "b"))
    run(cluster, web)
    cluster = fp.Cluster.restore(cluster.snapshot())
    plan = run(cluster, changed(web, constraints=within("b", "c")), now=1)
    assert (nodes_of(plan.stopped), nodes_of(plan.placed)) == (["a0"], ["c0"])
    settle(cluster, 1)


def test_a_stranded_row_keeps_its_alternatives():
    cluster = cluster_of(*racks(a=1, b=1))
    cluster.place({"cpu": [1, 1]}, [nested(2)], now=0)
    (stranded,) = fp.sim.what_if(cluster, lose=["a0"]).stranded
    assert (stranded.count, len(stranded.constraints[0].any_of)) == (2, 1)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (fp.Constraint("${meta.rack}", any_of=[nested(0)]), "together with any other field"),
        (fp.Constraint(any_of=[nested(0)], all_of=[nested(0)]), "together with any other field"),
        (fp.Constraint(any_of=[fp.Constraint(operator="distinct_hosts")]), "counts copies"),
        (fp.Constraint(any_of=[fp.Constraint("${device.model}", "=", "T4")]), "device"),
        (fp.Constraint(any_of=[fp.Constraint("${meta.a}", "~", "b")]), r"any_of\[0\].operator"),
        (fp.Constraint(any_of=[nested(0)] * 1000), "at most 1000"),
        (fp.Constraint(any_of=[]), "attribute"),
        (nested(9), "at most 8 deep"),
        (nested(400), "deep"),
    ],
    ids=range(9),
)
def test_bad_alternatives_are_refused(rule, message):
    with pytest.raises(fp.InputError, match=message):
        run(cluster_of(), job(constraints=[rule]))


def test_alternatives_in_a_file(tmp_path):
    path = tmp_path / "jobs.yaml"
    path.write_text("""
- id: web
  constraints:
    - any_of:
        - ${meta.rack} = a
        - all_of: ["${meta.rack} = b", {attribute: "${meta.disk}", value: ssd}]
""")
    (rule,) = fp.formats.load_jobs(path)[0].constraints
    assert rule.any_of[0] == equals("rack", "a")
    assert list(rule.any_of[1].all_of) == [equals("rack", "b"), equals("disk", "ssd")]
