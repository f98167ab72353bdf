"""A gang takes the tightest domain that holds it, and holds and victims go by domain."""

import pytest

import fairpack as fp
from support.builders import cluster_of, job, node, per_rack, racks, run, settle

RACK, BLOCK = "${meta.rack}", "${meta.block}"
PREFERRED = {"topology": [RACK]}
REQUIRED = {"constraints": [fp.Constraint(RACK, "same_property")]}


def gang(count, name="gang", **fields):
    return job(name, 8000, count=count, gang=True, type="batch", **fields)


def pinned(name, where, cpu=8000, **fields):
    on = [fp.Constraint("${node.unique.id}", "=", where)]
    return job(name, cpu, constraints=on, **{"type": "batch"} | fields)


@pytest.mark.parametrize("rule", [PREFERRED, REQUIRED])
@pytest.mark.parametrize(("count", "rack"), [(2, "b"), (3, "c"), (4, "a")])
def test_it_takes_the_smallest_rack_that_holds_it(rule, count, rack):
    cluster = cluster_of(*racks(a=5, b=2, c=3))
    assert per_rack(run(cluster, gang(count, **rule)).placed) == {rack: count}


@pytest.mark.parametrize(
    ("count", "expected"), [(3, {"c"}), (4, {"a", "b"}), (5, {"c", "d"}), (9, set("abcd"))]
)
def test_it_widens_level_by_level(count, expected):
    layout = {"a": ("x", 2), "b": ("x", 2), "c": ("y", 3), "d": ("y", 2)}
    cluster = cluster_of(
        *(
            node(f"{rack}{at}", meta={"rack": rack, "block": block})
            for rack, (block, size) in layout.items()
            for at in range(size)
        )
    )
    assert set(per_rack(run(cluster, gang(count, topology=[RACK, BLOCK])).placed)) == expected


def test_nodes_without_the_property_are_a_last_resort():
    cluster = cluster_of(node("x0"), node("x1"), node("x2"), *racks(a=2))
    assert per_rack(run(cluster, gang(2, **PREFERRED)).placed) == {"a": 2}
    assert per_rack(run(cluster, gang(3, "next", **PREFERRED)).placed) == {"x": 3}


def many_racks(**config):
    """More than a search could try by luck. Node "r7.1" is in rack "r7"."""
    nodes = [node(f"r{r}.{at}", meta={"rack": f"r{r}"}) for r in range(40) for at in range(2)]
    return cluster_of(*nodes, **config)


@pytest.mark.parametrize("rule", [PREFERRED, REQUIRED])
def test_it_evicts_in_the_rack_that_loses_least(rule):
    cluster = many_racks(preemption=fp.Preemption())
    for rack in [*range(31), *range(32, 40), 31]:
        pair = (pinned(f"low{rack}.{at}", f"r{rack}.{at}", priority=10) for at in range(2))
        run(cluster, *pair, now=900 if rack == 31 else 0)
    plan = run(cluster, gang(2, priority=90, **rule), now=1000)
    assert sorted(victim.node for victim in plan.stopped) == ["r31.0", "r31.1"]


def test_room_is_held_in_the_rack_that_comes_free_first():
    cluster = many_racks()
    for rack in range(40):
        runtime = "1h" if rack == 31 else "9h"
        run(cluster, pinned(f"busy{rack}", f"r{rack}.0", expected_runtime=runtime))
    run(cluster, gang(2, user="b", **REQUIRED))
    run(cluster, now=1800)
    plan = run(cluster, job("filler", 8000, count=40, type="batch", user="c"), now=1800)
    assert {f"r{rack}.1" for rack in range(40)} - {each.node for each in plan.placed} == {"r31.1"}
    cluster.finish(cluster.allocations(job="busy31").ids, now=3600)
    settle(cluster, now=3600)
    assert len(cluster.allocations(job="gang")) == 2


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"topology": [RACK]}, "needs gang=True"),
        ({"topology": [RACK, RACK], "gang": True}, "given twice"),
        ({"topology": ["rack"], "gang": True}, "topology"),
    ],
)
def test_a_topology_that_makes_no_sense_is_refused(fields, cause):
    with pytest.raises(fp.InputError, match=cause):
        cluster_of().submit(job(**fields))


def test_a_level_that_no_node_has_gives_a_warning():
    with pytest.warns(fp.FairpackWarning, match=r'"gang": its topology names "\$\{meta.rak\}"'):
        cluster_of(*racks(a=1)).submit(gang(1, topology=[RACK, "${meta.rak}"]))
