"""Preemption takes the victims that lose least, and bounds what a pool loses."""

import pytest

from support.builders import batch, node, preempting, run, settle

HOUR = 3600


def victims(plan):
    return [each.job for each in plan.stopped]


def test_a_lone_copy_goes_before_a_gang_with_a_higher_dru():
    cluster = preempting(*(node(f"n{at}", 1000) for at in range(8)))
    run(cluster, batch("gang", count=6, gang=True, user="a"), batch("lone", count=2, user="b"))
    assert victims(run(cluster, batch("notebook", 250, user="c"), now=HOUR)) == ["lone"]


def test_young_work_goes_before_old_work_with_a_higher_dru():
    cluster = preempting(node("n", 8000))
    run(cluster, batch("old", count=6, user="a"))
    run(cluster, batch("young", count=2, user="b"), now=HOUR)
    assert victims(run(cluster, batch("new", user="c"), now=HOUR + 60)) == ["young"]


def test_an_owner_s_priorities_count_for_more_than_the_loss():
    cluster = preempting(node("n", 4000))
    run(cluster, batch("old", count=2, user="a", priority=10))
    run(cluster, batch("young", count=2, user="a", priority=90), now=HOUR)
    assert victims(run(cluster, batch("new", user="c"), now=HOUR + 60)) == ["old"]


def test_a_calm_pool_evicts_at_once_however_old_the_victim():
    cluster = preempting(node("n", 4000))
    run(cluster, batch("old", 4000, user="a"))
    assert victims(run(cluster, batch("new", user="b"), now=1000 * HOUR)) == ["old"]


def hours_lost(cluster, days):
    """A job fills the pool, and a brief claimant comes every hour."""
    run(cluster, batch("long", 4000, user="a"))
    lost = 0
    for hour in range(1, 24 * days):
        now = hour * HOUR
        plan = run(cluster, batch(f"brief{hour}", user="b"), now=now)
        lost += sum(now - victim.started_at for victim in plan.stopped)
        settle(cluster, now)
        cluster.stop(f"brief{hour}", now=now)
        settle(cluster, now)
    return lost / HOUR


def test_the_work_that_fairness_destroys_is_bounded():
    assert hours_lost(preempting(node("n", 4000), max_lost_work=None), days=10) == 239
    assert 0 < hours_lost(preempting(node("n", 4000)), days=10) <= 0.03 * 240


def spent_budget():
    """The pool has just lost a hundred hours, and a new job of four copies fills it."""
    cluster = preempting(node("n", 4000))
    cluster.set_user("safe", guarantee={"cpu": 1000})
    run(cluster, batch("old", count=4, user="a"))
    run(cluster, batch("first", 2000, user="b"), now=200 * HOUR)
    cluster.stop(["old", "first"], now=200 * HOUR)
    settle(cluster, 200 * HOUR)
    run(cluster, batch("long", count=4, user="a"), now=200 * HOUR)
    return cluster


@pytest.mark.parametrize("claimant", [{"user": "safe"}, {"user": "a", "priority": 90}])
def test_guarantees_and_priorities_need_no_budget(claimant):
    assert victims(run(spent_budget(), batch("new", **claimant), now=205 * HOUR)) == ["long"]


@pytest.mark.parametrize(("minutes", "evicts"), [(20, True), (300, False)])
def test_a_busy_pool_evicts_only_where_that_spares_more_than_it_destroys(minutes, evicts):
    plan = run(spent_budget(), batch("new", user="c"), now=200 * HOUR + 60 * minutes)
    assert bool(plan.stopped) == evicts


def test_borrowing_one_resource_does_not_forfeit_the_guarantee_of_another():
    cluster = preempting(node("n", 8000, resources={"licence": 4}))
    cluster.set_user("ana", guarantee={"licence": 2, "cpu": 1000}, weight=0.01)
    run(cluster, batch("borrowed", count=8, user="ana"))
    licensed = {"cpu": 0, "resources": {"licence": 1}}
    run(cluster, batch("other", count=4, user="ben", **licensed))
    plan = run(cluster, batch("own", count=3, user="ana", **licensed))
    assert [victim.eviction.ground for victim in plan.stopped] == ["guarantee"] * 2
    assert settle(cluster).waiting == 3


@pytest.mark.parametrize("limit", [{"quota": {"cpu": 2000}}, {"max_running": 2}])
def test_urgent_work_evicts_its_owner_s_lesser_work_at_a_limit(limit):
    cluster = preempting(node("n"))
    cluster.set_user("default", **limit)
    run(cluster, batch("lesser", count=2, priority=10))
    plan = run(cluster, batch("urgent", priority=90))
    assert (victims(plan), [each.job for each in plan.placed]) == (["lesser"], ["urgent"])


def test_a_claimant_whose_victim_never_exits_takes_other_room():
    cluster = preempting(node("n", 1000))
    run(cluster, batch("hung", priority=10))
    [pending] = run(cluster, batch("urgent", priority=90)).placed
    cluster.add_nodes(node("other", 1000))
    assert run(cluster, now=1).due == 60
    plan = run(cluster, now=60)
    assert [(each.id, each.reason) for each in plan.stopped] == [(pending.id, "starts elsewhere")]
    assert [(each.node, each.status) for each in plan.placed] == [("other", "running")]
