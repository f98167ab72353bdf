import pytest

import fairpack as fp
from support.builders import cluster_of, group, job, node, racks, run

PER_RACK = fp.Constraint("${meta.rack}", "distinct_property", 3)
ONE_RACK = fp.Constraint("${meta.rack}", "same_property")
APART = fp.Constraint(operator="distinct_hosts")
IN_WORDS = {
    None: "Nothing runs out",
    "${meta.rack} distinct_property 3": "distinct_property (at most 3 copies per meta.rack)",
    "${meta.rack} same_property": "same_property (all copies in one meta.rack)",
}


@pytest.mark.parametrize(
    ("asked", "count", "runs_out"),
    [
        (group(cpu=3000), 6, "cpu"),
        (group(resources={"memory": "5GiB"}), 3, "memory"),
        (group(ports=[fp.Port("http", 80)]), 3, "port 80"),
        (group(cpu=0, ports=[fp.Port("a"), fp.Port("b")]), 3 * 6000, "dynamic ports"),
        (group(constraints=[APART]), 3, "distinct_hosts"),
        (group(constraints=[PER_RACK]), 6, "${meta.rack} distinct_property 3"),
        (group(constraints=[PER_RACK, APART]), 3, "distinct_hosts"),
        (group(constraints=[ONE_RACK]), 16, "${meta.rack} same_property"),
        (group(cpu=9000), 0, "cpu"),
        (group(constraints=[fp.Constraint("${meta.rack}", "=", "z")]), 0, "${meta.rack} = z"),
        (group(resources={"licence": 1}), 0, "licence"),
        (group(cpu=0), 10_000_000, None),
    ],
)
def test_how_many_and_what_runs_out(asked, count, runs_out):
    room = cluster_of(*racks(b=1, a=2)).headroom(asked)
    assert (room.count, room.runs_out) == (count, runs_out)
    assert IN_WORDS.get(runs_out, runs_out) in str(room)


def test_shares_of_devices_do_not_span_them():
    cluster = cluster_of(node("a", devices=[fp.Device("gpu", 2)]), node("b"))
    room = cluster.headroom(group(resources={"gpu": 0.4}))
    assert (room.count, room.runs_out, room.nodes) == (4, "gpu", 1)
    assert [why.nodes for why in room.excluded] == [["b"]]


def test_a_full_cluster_says_what_ran_out():
    cluster = cluster_of(node("a"))
    run(cluster, job(resources={"memory": 8000}))
    room = cluster.headroom(group(resources={"memory": 200}))
    assert (room.count, room.runs_out) == (0, "memory")


def test_admission():
    unchecked = cluster_of(node("a"), admission={"cpu": fp.Unchecked()})
    assert unchecked.headroom(group()).runs_out is None
    assert unchecked.headroom(group(dedicated_cpu=True)).count == 8
    capped = cluster_of(node("a"), admission={"cpu": fp.Unchecked(3)}).headroom(group())
    assert (capped.count, capped.bottlenecks[0].kind) == (24, "overcommit")


def test_the_owner_s_quota_and_pool():
    cluster = cluster_of(node("a"), node("b", cpu=2000, pool="small"))
    cluster.set_user("ana", quota={"cpu": 3500})
    run(cluster, job("headroom", user="ana"))
    room = cluster.headroom(group(), user="ana")
    assert (room.count, room.bottlenecks[0].kind) == (2, "quota")
    assert cluster.headroom(group(), pool="small").count == 2
    assert cluster.headroom(group(), pool="all").count == 9


def test_bad_input_is_named():
    with pytest.raises(fp.InputError, match=r"^group\.resources\.cpu"):
        fp.Cluster().headroom(group(cpu=-1))
    with pytest.raises(fp.InputError, match=r"must be a fairpack\.Group"):
        fp.Cluster().headroom(job())
    with pytest.warns(fp.FairpackWarning, match="did you mean"):
        fp.Cluster().headroom(group(constraints=[fp.Constraint("meta.rack", "=", "a")]))
