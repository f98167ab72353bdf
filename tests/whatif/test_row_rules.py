"""A row from `place` keeps its rules, and is placed again under them."""

import pickle

import pytest

import fairpack as fp
from support.builders import cluster_of, node

ON_SSD = fp.Constraint("${meta.disk}", "=", "ssd")
SSD, HDD = {"disk": "ssd"}, {"disk": "hdd"}


def with_row_on_a(*others, **rules):
    cluster = cluster_of(node("a", 1000, meta=SSD, datacenter="east"))
    cluster.place({"cpu": 500}, now=0, **rules)
    cluster.add_nodes(others)
    return cluster


def destinations(cluster):
    return [move.target for move in fp.sim.what_if(cluster, lose="a").moved]


@pytest.mark.parametrize(
    "rules", [{"constraints": [ON_SSD]}, {"datacenters": ["ea*"]}, {"prefer": ["right"]}]
)
def test_a_lost_row_goes_where_its_rules_say(rules):
    tighter = node("wrong", 600, meta=HDD, datacenter="west")
    right = node("right", 4000, meta=SSD, datacenter="east")
    assert destinations(with_row_on_a(tighter, right)) == ["wrong"]
    assert destinations(with_row_on_a(tighter, right, **rules)) == ["right"]


def test_a_row_that_no_other_node_suits_is_stranded_and_says_why():
    answer = fp.sim.what_if(with_row_on_a(node("b", meta=HDD), constraints=[ON_SSD]), lose="a")
    (rows,) = answer.stranded
    assert (rows.count, rows.constraints) == (1, (ON_SSD,))
    assert "${meta.disk}" in rows.why


def test_the_rules_are_stored(tmp_path):
    with fp.Cluster.open(path := tmp_path / "state.db", sync=False) as cluster:
        cluster.add_nodes([node("a", meta=SSD), node("b", meta=HDD)])
        cluster.place({"cpu": 500}, [ON_SSD], now=0)
    for same in (fp.Cluster.load(path), pickle.loads(pickle.dumps(cluster)), cluster.fork()):
        assert not fp.sim.what_if(same, lose="a").ok


def test_the_rules_go_with_the_last_row_that_has_them():
    cluster = cluster_of(node("a", meta={"tag": "x"}))
    rule = fp.Constraint("${meta.tag}", "!=", "easy-to-find")
    first, second = (cluster.place({"cpu": 1}, [rule], now=0).ids for _ in range(2))
    for ids in (first, second):
        assert cluster.snapshot().count(b"easy-to-find") == 1
        cluster.finish(ids, now=1)
        cluster.gc(1, force=True)
        cluster._engine.audit()
    assert b"easy-to-find" not in cluster.snapshot()


def test_sizing_buys_a_node_that_the_row_may_use():
    cluster = with_row_on_a(constraints=[ON_SSD])
    types = [
        fp.sim.NodeType(node("cheap", 1000, meta=HDD), price=1),
        fp.sim.NodeType(node("dear", 1000, meta=SSD), price=3),
    ]
    sizing = fp.sim.size([], types, cluster=cluster, survive="node")
    assert [each.meta for each in sizing.nodes] == [SSD]
    assert sizing.ok


def test_sizing_buys_a_node_for_a_row_that_may_go_in_any_pool():
    kind = fp.sim.NodeType(node("new", 1000, pool="other"))
    sizing = fp.sim.size([], kind, cluster=with_row_on_a(pool="all"), survive="node")
    assert (len(sizing.nodes), sizing.ok) == (1, True)


def test_stranded_rows_that_differ_only_in_what_they_prefer_are_counted_together():
    cluster = with_row_on_a(prefer=["a"])
    cluster.place({"cpu": 500}, now=0)
    assert [rows.count for rows in fp.sim.what_if(cluster, lose="a").stranded] == [2]


@pytest.mark.filterwarnings("error")
def test_a_warning_about_the_rules_is_not_repeated():
    with pytest.warns(fp.FairpackWarning):
        cluster = with_row_on_a(node("b"), constraints=[fp.Constraint("meta.disk", "!=", "ssd")])
    assert destinations(cluster) == ["b"]
