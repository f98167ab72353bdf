"""Taints and tolerations, alone and with the features that ask where work may go."""

import random

import pytest
from msgspec.structs import replace

import fairpack as fp
from support.builders import changed, cluster_of, job, node, nodes_of, preempting, run, settle

ML = fp.Taint("dedicated", "ml")
FOR_ML = [fp.Toleration("dedicated", "ml")]


def taint(cluster, name, *taints):
    cluster.update_nodes(node(name, taints=taints))


@pytest.mark.parametrize(
    ("toleration", "matches"),
    [
        (fp.Toleration(), True),
        (fp.Toleration("dedicated"), True),
        (fp.Toleration("dedicated", "ml", "NoSchedule"), True),
        (fp.Toleration(effect="NoSchedule"), True),
        (fp.Toleration("other"), False),
        (fp.Toleration("dedicated", ""), False),
        (fp.Toleration("dedicated", "ml", "NoExecute"), False),
    ],
)
def test_a_toleration_matches_on_the_fields_that_it_has(toleration, matches):
    cluster = cluster_of(node("a", taints=[ML]))
    assert len(run(cluster, job(tolerations=[toleration])).placed) == matches
    assert (cluster.place({"cpu": 1}, tolerations=[toleration], now=0).nodes[0] == "a") == matches


def test_work_waits_until_the_taint_is_taken_off_and_the_explanation_names_it():
    cluster = cluster_of(node("a", taints=[ML, fp.Taint("old", effect="NoExecute")]))
    assert run(cluster, job(tolerations=[fp.Toleration("old")])).waiting == 1
    assert "untolerated taint dedicated=ml:NoSchedule" in str(cluster.explain("web"))
    assert "old" not in str(cluster.explain("web"))
    taint(cluster, "a")
    assert nodes_of(cluster.schedule(now=1).placed) == ["a"]


@pytest.mark.parametrize("strategy", ["binpack", "spread", "tight"])
def test_a_soft_taint_makes_a_node_the_last_resort(strategy):
    soft = fp.Taint("spot", effect="PreferNoSchedule")
    cluster = cluster_of(node("a", taints=[soft]), node("b"), strategy=strategy)
    placed = run(cluster, job(cpu=4000, count=3)).placed
    assert [each.node for each in placed] == ["b", "b", "a"]


@pytest.mark.parametrize("kind", ["service", "batch", "system"])
def test_only_no_execute_displaces_running_work(kind):
    cluster = cluster_of(node("a"))
    stays = job("stays", type=kind, tolerations=[fp.Toleration("broken")])
    goes = job("goes", type=kind)
    run(cluster, stays, goes)
    taint(cluster, "a", ML)
    cluster.submit([replace(stays, priority=60), goes], now=1)
    assert not cluster.schedule(now=1).stopped
    taint(cluster, "a", ML, fp.Taint("broken", effect="NoExecute"))
    assert [each.job for each in cluster.schedule(now=2).stopped] == ["goes"]
    cluster.add_nodes(node("b"))
    settle(cluster, 3)
    assert nodes_of(cluster.allocations(job="goes", status="running")) == ["b"]


def test_no_execute_evicts_the_rows_that_are_known_not_to_tolerate_it():
    cluster = cluster_of(node("a"))
    goes = cluster.place({"cpu": 1}, now=0).ids.tolist()
    cluster.place({"cpu": 1}, tolerations=[fp.Toleration()], now=0)
    cluster.adopt(fp.Adoption("a", resources={"cpu": 1}), now=0)
    taint(cluster, "a", fp.Taint("broken", effect="NoExecute"))
    assert cluster.schedule(now=1).stopped.ids.tolist() == goes


@pytest.mark.parametrize(("effect", "ends_on"), [("NoSchedule", "a"), ("NoExecute", "b")])
def test_dropping_a_toleration_moves_work_only_for_no_execute(effect, ends_on):
    cluster = cluster_of(node("a", taints=[fp.Taint("k", effect=effect)]))
    web = job(tolerations=[fp.Toleration("k")])
    run(cluster, web)
    cluster.add_nodes(node("b"))
    cluster.submit(changed(web, tolerations=[]), now=1)
    settle(cluster, 1)
    assert nodes_of(cluster.allocations(status="running")) == [ends_on]


@pytest.mark.parametrize("kind", ["service", "system"])
def test_an_update_with_no_other_node_leaves_the_old_copy_on_a_tainted_one(kind):
    cluster = cluster_of(node("a"))
    web = job(type=kind, max_parallel=1)
    run(cluster, web)
    taint(cluster, "a", ML)
    assert not run(cluster, changed(web, payload="new"), now=1).stopped
    taint(cluster, "a")
    assert len(cluster.schedule(now=2).placed) == 1


def test_nothing_is_preempted_for_work_that_a_taint_keeps_off():
    cluster = preempting(node("a", taints=[ML]))
    run(cluster, job("low", 8000, priority=10, tolerations=FOR_ML))
    assert not run(cluster, job("high", 8000, priority=90), now=1).stopped
    assert len(run(cluster, job("ml", 8000, priority=80, tolerations=FOR_ML), now=2).stopped) == 1


def test_rebalancing_and_what_if_respect_taints_and_the_tolerations_of_rows():
    cluster = cluster_of(node("a"))
    cluster.place({"cpu": 1000}, now=0)
    welcome = cluster.place({"cpu": 1000}, tolerations=FOR_ML, now=0).ids.tolist()
    cluster.add_nodes(node("b", taints=[ML]))
    cluster = fp.Cluster.restore(cluster.snapshot())
    assert [move.allocation for move in cluster.rebalance("balance").moves] == welcome
    (stranded,) = fp.sim.what_if(cluster, lose=["a"]).stranded
    assert (stranded.count, stranded.tolerations) == (1, ())
    assert "dedicated=ml" in stranded.why


@pytest.mark.parametrize(
    ("taints", "message"),
    [
        ([fp.Taint("")], r"taints\[0\].key"),
        ([ML, fp.Taint("dedicated", "db")], "given twice"),
        ([fp.Taint("k", effect="Never")], "NoSchedule"),
        ([fp.Taint(f"k{at}") for at in range(1001)], "at most 1000"),
    ],
)
def test_bad_taints_are_refused(taints, message):
    with pytest.raises(fp.InputError, match=message):
        cluster_of(node("a", taints=taints))


def test_a_tolerations_value_needs_a_key():
    with pytest.raises(fp.InputError, match=r"tolerations\[0\].value: needs a key"):
        run(cluster_of(), job(tolerations=[fp.Toleration(value="ml")]))


@pytest.mark.parametrize("seed", range(6))
def test_each_row_goes_to_a_node_with_the_fewest_soft_taints_of_those_that_it_may_use(seed):
    rng = random.Random(seed)
    effects = ["NoSchedule", "PreferNoSchedule", "PreferNoSchedule", "NoExecute"]

    def draw(name):
        keys = rng.sample("pqr", rng.choice([0, 1, 1, 2, 3]))
        return node(name, 2000, taints=[fp.Taint(key, "", rng.choice(effects)) for key in keys])

    nodes = {f"n{at}": draw(f"n{at}") for at in range(300)}
    cluster = cluster_of(*nodes.values(), strategy=["binpack", "spread", "tight"][seed % 3])
    free = dict.fromkeys(nodes, 2)
    for _ in range(40):
        name = rng.choice(list(nodes))
        nodes[name] = draw(name)
        cluster.update_nodes(nodes[name])
        keys = rng.sample("pqr", rng.randint(0, 1))
        left = {
            name: [it.effect for it in each.taints if it.key not in keys]
            for name, each in nodes.items()
        }
        allowed = {name: len(it) for name, it in left.items() if set(it) <= {"PreferNoSchedule"}}
        tolerations = [fp.Toleration(key) for key in keys]
        for chosen in cluster.place({"cpu": [1000] * 12}, tolerations=tolerations, now=0).nodes:
            least = min((soft for name, soft in allowed.items() if free[name]), default=None)
            assert (None if chosen is None else allowed[chosen]) == least
            if chosen is not None:
                free[chosen] -= 1


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("n.csv", "id,cpu,Taints\na,1,dedicated=ml | spot:prefernoschedule\n"),
        ("n.yaml", "- {id: a, cpu: 1, taints: [dedicated=ml, 'spot:PreferNoSchedule']}"),
        (
            "n.yaml",
            "- {id: a, cpu: 1, taints: [{key: dedicated, value: ml}, "
            "{key: spot, effect: preferNoSchedule}]}",
        ),
    ],
)
def test_taints_in_files(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    (loaded,) = fp.formats.load_nodes(tmp_path / name)
    assert list(loaded.taints) == [ML, fp.Taint("spot", effect="PreferNoSchedule")]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("j.csv", "id,cpu,tolerations\nj,1,dedicated=ml;*:NoExecute\n"),
        ("j.yaml", "- {id: j, cpu: 1, tolerations: [dedicated=ml, {effect: NoExecute}]}"),
    ],
)
def test_tolerations_in_files(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    (loaded,) = fp.formats.load_jobs(tmp_path / name)
    assert list(loaded.groups[0].tolerations) == [*FOR_ML, fp.Toleration(effect="NoExecute")]


@pytest.mark.parametrize(
    ("cell", "message"),
    [("<none>", "write nothing"), ("a b", "written like"), ("a:NoShedule", "NoSchedule")],
)
def test_a_cell_that_is_no_taint_is_refused(tmp_path, cell, message):
    (tmp_path / "n.csv").write_text(f"id,cpu,taints\na,1,{cell}\n")
    with pytest.raises(fp.InputError, match=message):
        fp.formats.load_nodes(tmp_path / "n.csv")
