"""A guarantee, a weight, a quota and a threshold each do one thing."""

import warnings
from collections import Counter

import pytest

import fairpack as fp
from support.builders import cluster_of, job, node, run, settle


@pytest.fixture
def cluster():
    """Ana fills the pool with ten copies."""
    cluster = cluster_of(node("n", 10_000, 10_000), preemption=fp.Preemption())
    run(cluster, job("ana", resources={"memory": 500}, count=10, user="ana"))
    return cluster


def by_user(allocations):
    return dict(Counter(allocation.user for allocation in allocations))


def test_raising_a_guarantee_changes_no_dru(cluster):
    before = cluster.dru()["dru"].tolist()
    for copies in (0, 3, 7):
        cluster.set_user("ana", guarantee={"cpu": 1000 * copies})
        assert cluster.dru()["dru"].tolist() == before
        assert cluster.dru()["protected"].tolist() == [True] * copies + [False] * (10 - copies)


def test_changing_a_weight_changes_nobodys_protection(cluster):
    cluster.set_user("ana", guarantee={"cpu": 4000})
    for weight in (0.001, 1000):
        cluster.set_user("ana", weight=weight)
        assert cluster.dru()["protected"].sum() == 4
        assert cluster.dru()["dru"].max() == pytest.approx(1 / weight)


@pytest.mark.parametrize(("threshold", "kept"), [(1, 7), (0.5, 3), (0, 0)])
def test_protected_work_is_never_another_users_victim(cluster, threshold, kept):
    cluster.set_user("ana", guarantee={"cpu": 7000}, safe_threshold=threshold, weight=1e-6)
    run(cluster, job("ben", count=10, user="ben", priority=100))
    settle(cluster)
    assert len(cluster.allocations(job="ana")) == kept


def test_protected_work_is_still_its_owners_victim(cluster):
    cluster.set_user("ana", guarantee={"cpu": 10_000})
    assert len(run(cluster, job("urgent", user="ana", priority=51)).stopped) == 1


def test_work_that_was_safe_when_the_round_began_is_safe_throughout():
    cluster = cluster_of(node("small", 1000), node("big", 2000), preemption=fp.Preemption())
    cluster.set_user("ana", guarantee={"cpu": 2000})
    run(cluster, job("old", 2000, user="ana"))
    cluster.set_user("ben", weight=10)
    plan = run(cluster, job("new", user="ana", priority=60), job("ben", 2000, user="ben"))
    assert ([a.job for a in plan.placed], plan.stopped) == (["new"], [])
    assert [victim.job for victim in run(cluster).stopped] == ["old"]


def test_scores_are_in_order_of_id_however_far_apart_the_ids_are():
    cluster = cluster_of(node("n"))
    first = cluster.place({"cpu": 4000}, user="b", now=0).ids[0]
    cluster.finish(cluster.place({"cpu": [1] * 100}, now=0).ids, now=0)
    last = run(cluster, job("j", 2000, user="a"), job("k", 2000, user="b", priority=60)).placed.ids
    for _ in range(2):
        scores = cluster.dru()
        assert scores["id"].tolist() == [first, *last]
        assert scores["user"].tolist() == ["b", "b", "a"]
        assert scores["dru"].tolist() == [0.75, 0.25, 0.25]
        cluster.gc(now=0, force=True)


def test_a_guarantee_is_met_whatever_the_weights(cluster):
    cluster.set_user("ben", guarantee={"cpu": 8000}, weight=0.001)
    run(cluster, job("ben", count=10, user="ben"))
    settle(cluster)
    assert by_user(cluster.allocations()) == {"ana": 2, "ben": 8}


def test_a_resource_that_a_guarantee_omits_gets_its_largest_fraction(cluster):
    cluster.set_user("ana", guarantee={"memory": 2000}, safe_threshold=0.5)
    [ana] = cluster.shares()["default"].users
    assert ana.guarantee == {"cpu": 2000, "memory": 2000}
    assert ana.protected == {"cpu": 1000, "memory": 1000}
    assert ana.at_risk == {"cpu": 9000, "memory": 4500}


def test_weights_divide_the_pool_with_usage_recharged_after_each_placement():
    cluster = cluster_of(node("n", 8000))
    cluster.set_user("b", weight=3)
    plan = run(cluster, job("a", count=9, user="a"), job("b", count=9, user="b"))
    assert "".join(a.user for a in plan.placed) == "bbabbbab"


def test_a_quota_is_hard_and_blocks_nobody():
    cluster = cluster_of(node("n"))
    cluster.set_user("*", quota={"cpu": 2500})
    jobs = job("huge", 3000), job("gang", count=3, gang=True), job("some", count=5), job("bit", 500)
    assert [a.job for a in run(cluster, *jobs).placed] == ["some", "some", "bit"]
    assert cluster.place({"cpu": 1}, now=0).ids.tolist() == [-1]
    cluster.set_user("default", quota={})
    assert [a.job for a in run(cluster).placed] == ["huge", "some", "some"]


def test_work_that_cannot_run_does_not_count_against_its_owner():
    cluster = cluster_of(node("n", 2000))
    jobs = job("never", 9000, user="a"), job("a", count=2, user="a"), job("b", count=2, user="b")
    assert by_user(run(cluster, *jobs).placed) == {"a": 1, "b": 1}


def test_settings_come_from_a_config_file(tmp_path):
    path = tmp_path / "config.yaml"
    path.write_text("users:\n- {name: '*', weight: 2}\n- {name: ana, guarantee: {memory: 1GiB}}\n")
    cluster = fp.Cluster(fp.formats.load_config(path))
    cluster.add_nodes(node("n"))
    [ana] = cluster.shares()["default"].users
    assert (ana.weight, ana.protected) == (2, {"cpu": 1000, "memory": 1024})


@pytest.mark.parametrize(
    "bad", [{"weight": 0}, {"safe_threshold": -1}, {"share": {"cpu": 0}}, {"quota": {"cpu": -1}}]
)
def test_a_bad_setting_is_refused_by_name(cluster, bad):
    with pytest.raises(fp.FairpackError, match=next(iter(bad))):
        cluster.set_user("ana", **bad)
    assert not cluster.config.users


def test_promises_that_cannot_be_kept_are_warned_of_once(cluster):
    with pytest.warns(fp.FairpackWarning, match="safe_threshold above 1"):
        cluster.set_user("ana", guarantee={"cpu": 6000}, safe_threshold=1.5)
    with pytest.warns(fp.FairpackWarning, match="add up to 12000 cpu, and there is 10000"):
        cluster.set_user("ben", guarantee={"memory": 6000})
    with warnings.catch_warnings(action="error"):
        run(cluster)
    assert len(cluster.shares()["default"].warnings) == 1


def test_a_round_warns_when_the_pool_turns_out_too_small():
    cluster = cluster_of(users=[fp.User("ana", guarantee={"cpu": 12_000})])
    cluster.add_nodes(node("n1"))
    with pytest.warns(fp.FairpackWarning, match="there is 8000"):
        run(cluster)
    cluster.add_nodes(node("n2"))
    run(cluster)
    cluster.set_node_status("n2", "down", now=0)
    with pytest.warns(fp.FairpackWarning, match="there is 8000"):
        run(cluster)


def test_shares_point_out_a_misspelt_resource(cluster):
    with pytest.warns(fp.FairpackWarning, match="cpus"):
        cluster.set_user("ana", quota={"cpus": 1})
    [warning] = cluster.shares()["default"].warnings
    assert warning == 'user "ana": the quota names "cpus", which no node has'
