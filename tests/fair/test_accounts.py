"""Trees of accounts: how they divide a pool, and what they cap and guarantee."""

import random
from collections import Counter

import pytest

import fairpack as fp
from support.builders import cluster_of, job, node, run, settle


def pool(**config):
    """100 of each of two resources."""
    return cluster_of(fp.Node("n", {"cpu": 100, "licence": 100}), **config)


def asking(user, resource="cpu", count=100, **fields):
    groups = [fp.Group("work", count, {resource: 1})]
    return fp.Job(f"{user}-{resource}", groups, "batch", user, **fields)


def copies(cluster):
    return Counter(allocation.user for allocation in cluster.allocations())


def share(cluster, user):
    return next(each for each in cluster.shares()["default"].users if each.user == user)


def under(cluster, account, *users):
    for user in users:
        cluster.set_user(user, parent=account)


@pytest.mark.parametrize("arrive_in_turn", [False, True])
def test_departments_get_equal_parts_however_many_teams_they_have(arrive_in_turn):
    cluster = cluster_of(node("n", 120), preemption=fp.Preemption(margin=0))
    teams = {"a": ["a1"], "b": ["b1", "b2"], "c": [f"c{at}" for at in range(5)]}
    for department, members in teams.items():
        under(cluster, department, *members)
        for team in members:
            cluster.submit(asking(team, count=120), now=0)
            if arrive_in_turn:
                settle(cluster)
    settle(cluster)
    assert [share(cluster, name).running for name in teams] == [{"cpu": 40}] * 3
    assert sorted(copies(cluster).values()) == [8, 8, 8, 8, 8, 20, 20, 40]


# For each user: its account, the resource and how much it wants, and what it is due.
TREES = [
    [(None, "licence", 100, 50), ("x", "cpu", 100, 100), ("x", "licence", 100, 50)],
    [
        (None, "cpu", 100, 33),
        (None, "cpu", 100, 33),
        ("x", "cpu", 100, 33),
        ("x", "licence", 100, 50),
        (None, "licence", 100, 50),
    ],
    [(None, "cpu", 100, 50), ("x", "cpu", 100, 45), ("x", "cpu", 5, 5)],
]


@pytest.mark.parametrize("arrival", ["together", "in order", "in reverse"])
@pytest.mark.parametrize("tree", TREES)
def test_siblings_that_want_different_resources_get_their_due(tree, arrival):
    cluster = pool(preemption=fp.Preemption())
    members = list(enumerate(tree))
    for at, (account, resource, wanted, _) in members[:: -1 if arrival == "in reverse" else 1]:
        cluster.set_user(f"u{at}", parent=account)
        cluster.submit(asking(f"u{at}", resource, wanted), now=0)
        if arrival != "together":
            settle(cluster)
    settle(cluster)
    got = [copies(cluster)[f"u{at}"] for at, _ in members]
    assert got == pytest.approx([due for *_, due in tree], abs=3)


def test_weights_count_at_each_level():
    cluster = pool()
    cluster.set_user("big", weight=3)
    cluster.set_user("ana", parent="big", weight=2)
    under(cluster, "big", "ben")
    run(cluster, *map(asking, ["ana", "ben", "cy"]))
    assert copies(cluster) == pytest.approx({"ana": 50, "ben": 25, "cy": 25}, abs=1)


def test_an_idle_sibling_leaves_its_part_to_its_account():
    cluster = pool()
    under(cluster, "lab", "ana", "idle")
    run(cluster, asking("ana"), asking("cy"))
    assert copies(cluster) == {"ana": 50, "cy": 50}


def test_an_account_s_own_work_is_one_more_child():
    cluster = pool()
    under(cluster, "lab", "ana")
    run(cluster, *map(asking, ["lab", "ana", "cy"]))
    assert copies(cluster) == pytest.approx({"lab": 25, "ana": 25, "cy": 50}, abs=1)


@pytest.mark.parametrize("seed", range(8))
def test_accounts_and_history_that_were_taken_away_change_no_plan(seed):
    rng = random.Random(seed)
    plain, other = (pool(preemption=fp.Preemption()) for _ in range(2))
    config = other.config
    other.configure(fp.Config(fair_share=fp.FairShare(usage_half_life="1h")))
    under(other, "lab", "u0", "u1")
    other.configure(config)
    under(other, "", "u0", "u1")
    for step in range(12):
        user, cpu, count = f"u{rng.randrange(4)}", rng.randint(1, 20), rng.randint(1, 9)
        outcomes = []
        for cluster in plain, other:
            plan = run(cluster, job(f"j{step}", cpu, count=count, user=user), now=step * 900)
            cluster.finish(plan.stopped.ids, now=step * 900)
            outcomes.append((list(plan.placed), list(plan.stopped), plan.due))
        assert outcomes[0] == outcomes[1]


@pytest.mark.parametrize(
    ("limit", "resource"), [({"quota": {"cpu": 30}}, "cpu"), ({"max_running": 30}, "max_running")]
)
def test_an_account_s_limit_caps_all_below_it(limit, resource):
    cluster = pool()
    cluster.set_user("org", **limit)
    under(cluster, "org", "lab", "ben")
    under(cluster, "lab", "ana")
    run(cluster, *map(asking, ["ana", "ben", "cy"]))
    assert copies(cluster) == {"ana": 15, "ben": 15, "cy": 70}
    explanation = cluster.explain("ana-cpu")
    over = explanation.groups[0].queue.quota
    assert (over.user, over.resource, over.quota, over.running) == ("org", resource, 30, 30)
    assert "Account org's" in str(explanation)
    cluster.stop("cy-cpu", now=0)
    settle(cluster)
    assert cluster.place({"cpu": 1}, user="ana", now=0).ids.tolist() == [-1]


def test_max_running_caps_a_user_until_it_is_cleared():
    cluster = pool()
    cluster.set_user("ana", max_running=3)
    assert len(run(cluster, asking("ana", count=5)).placed) == 3
    cluster.set_user("ana", max_running=-1)
    assert len(run(cluster).placed) == 2


def test_defaults_are_for_users_and_not_for_accounts():
    cluster = pool()
    cluster.set_user("*", quota={"cpu": 10})
    under(cluster, "lab", "ana", "ben")
    run(cluster, asking("ana"), asking("ben"))
    assert copies(cluster) == {"ana": 10, "ben": 10}


def test_an_account_s_guarantee_goes_to_the_children_that_want_it():
    cluster = pool(preemption=fp.Preemption())
    cluster.set_user("hog", weight=1000)
    cluster.set_user("lab", guarantee={"cpu": 40})
    under(cluster, "lab", "ana", "ben", "idle")
    run(cluster, asking("hog"))
    plan = run(cluster, asking("ana"), asking("ben", count=10))
    assert {victim.eviction.ground for victim in plan.stopped} == {"guarantee"}
    settle(cluster)
    assert copies(cluster) == {"hog": 60, "ana": 30, "ben": 10}


def test_shares_show_the_tree():
    cluster = pool()
    under(cluster, "lab", "ana", "ben")
    run(cluster, asking("ana"), asking("ben"), asking("cy"))
    lab, ana, cy = (share(cluster, name) for name in ("lab", "ana", "cy"))
    assert (lab.is_account, lab.parent, lab.copies) == (True, None, 50)
    assert (ana.is_account, ana.parent, ana.copies) == (False, "lab", 25)
    assert ana.effective_weight == pytest.approx(cy.effective_weight / 2)


def test_metrics_count_an_account_s_work_once():
    cluster = pool()
    under(cluster, "lab", "ana")
    run(cluster, asking("ana"))
    assert cluster.metrics()["user_running"] == {"default": {"ana": {"cpu": 100}}}


@pytest.mark.parametrize(
    ("user", "parent", "cause"),
    [
        ("org", "ana", '"org" is under "ana" is under "lab" is under "org"'),
        ("ana", "ana", "cycle"),
        ("*", "org", "cannot be set"),
        ("ana", "*", "must name one user"),
    ],
)
def test_a_bad_parent_is_refused_and_changes_nothing(user, parent, cause):
    cluster = pool()
    under(cluster, "org", "lab")
    under(cluster, "lab", "ana")
    before = cluster.snapshot()
    with pytest.raises(fp.InputError, match=cause):
        cluster.set_user(user, parent=parent, weight=2)
    assert cluster.snapshot() == before


def test_a_cycle_through_the_defaults_for_all_pools_is_refused():
    cluster = pool()
    cluster.set_user("ana", parent="lab", pool="gpu")
    with pytest.raises(fp.InputError, match="cycle"):
        cluster.set_user("lab", parent="ana", pool="*")


@pytest.mark.parametrize(("user", "parent"), [("leaf", "u16"), ("u0", "top")])
def test_a_tree_may_not_grow_too_deep_at_either_end(user, parent):
    cluster = pool()
    for at in range(16):
        under(cluster, f"u{at}", f"u{at + 1}")
    with pytest.raises(fp.InputError, match="more than 16 accounts"):
        cluster.set_user(user, parent=parent)


def test_a_config_may_turn_a_tree_upside_down():
    cluster = pool(users=[fp.User("ana", parent="lab")])
    cluster.configure(fp.Config(users=[fp.User("lab", parent="ana"), fp.User("ana", parent="")]))
    assert (share(cluster, "lab").parent, share(cluster, "ana").parent) == ("ana", None)


def test_a_quota_on_a_resource_that_nothing_offers_gives_a_warning():
    with pytest.warns(fp.FairpackWarning, match="gpus"):
        pool().set_user("ana", quota={"gpus": 1})
