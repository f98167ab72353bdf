"""Past use orders the queue and spares victims, and never evicts by itself."""

from collections import Counter

import pytest

import fairpack as fp
from support.builders import cluster_of, job, node, run

DAY = 86_400
WEEKLY = fp.FairShare(usage_half_life="7d", hold_after=None)


def batch(name, user, count=100):
    return job(name, 1, count=count, user=user, type="batch")


def after_a_week_of_ana(cluster=None, **config):
    """She has had the whole pool, and it is now empty."""
    cluster = cluster or cluster_of(node("n", 100), **{"fair_share": WEEKLY} | config)
    cluster.finish(run(cluster, batch("old", "ana")).placed.ids, now=7 * DAY)
    return cluster


def split(cluster, now, users=("ana", "ben")):
    plan = run(cluster, *(batch(f"{user}-new", user) for user in users), now=now)
    return Counter(allocation.user for allocation in plan.placed)


def past_use(cluster, user="ana"):
    users = cluster.shares()["default"].users
    return next(each.past_use for each in users if each.user == user).get("cpu", 0)


def test_it_is_off_by_default():
    cluster = after_a_week_of_ana(fair_share=fp.FairShare())
    assert split(cluster, 7 * DAY) == {"ana": 50, "ben": 50}


def test_twice_one_s_due_in_the_past_quarters_one_s_weight():
    assert split(after_a_week_of_ana(), 7 * DAY) == {"ana": 20, "ben": 80}


@pytest.mark.parametrize(("days", "expected"), [(7, 50), (14, 25), (21, 12.5)])
def test_past_use_halves_with_each_half_life(days, expected):
    cluster = after_a_week_of_ana()
    run(cluster, now=days * DAY)
    assert past_use(cluster) == pytest.approx(expected)


def test_it_does_not_depend_on_how_often_the_cluster_is_called():
    rarely, often = after_a_week_of_ana(), after_a_week_of_ana()
    for hour in range(1, 25):
        run(often, now=7 * DAY + hour * 3599)
    for cluster in rarely, often:
        run(cluster, now=9 * DAY)
    assert past_use(rarely) == past_use(often)


def test_it_survives_collection_and_a_restart(tmp_path):
    with fp.Cluster.open(tmp_path / "state", fp.Config(fair_share=WEEKLY)) as cluster:
        cluster.add_nodes(node("n", 100))
        after_a_week_of_ana(cluster).gc(force=True, now=7 * DAY)
        assert not cluster.jobs()
    with fp.Cluster.open(tmp_path / "state") as cluster:
        assert split(cluster, 7 * DAY) == {"ana": 20, "ben": 80}


def test_an_account_answers_for_its_members():
    cluster = after_a_week_of_ana(users=[fp.User(name, parent="lab") for name in ("ana", "cy")])
    assert split(cluster, 7 * DAY, ["cy", "ben"]) == pytest.approx({"cy": 20, "ben": 80}, abs=1)


def test_it_never_evicts_by_itself():
    cluster = after_a_week_of_ana(preemption=fp.Preemption())
    run(cluster, batch("half", "ana", 50), now=7 * DAY)
    plan = run(cluster, batch("all", "ben"), now=7 * DAY)
    assert (len(plan.placed), len(plan.stopped)) == (50, 0)


def test_it_spares_the_work_of_a_user_who_has_had_less():
    cluster = after_a_week_of_ana(preemption=fp.Preemption(margin=0))
    run(cluster, batch("all", "ben"), now=7 * DAY)
    assert len(run(cluster, batch("more", "ana"), now=7 * DAY).stopped) == 20


def test_a_round_is_due_when_it_may_have_changed_the_order():
    cluster = after_a_week_of_ana(preemption=fp.Preemption(margin=0, max_lost_work=None))
    run(cluster, batch("all", "ben"), now=7 * DAY)
    plan, now = run(cluster, batch("more", "ana"), now=7 * DAY), 7 * DAY
    cluster.finish(plan.stopped.ids, now=now)
    plan = run(cluster, now=now)
    while not plan.stopped:
        assert now < plan.due < 8 * DAY
        plan = cluster.schedule(now=(now := plan.due))
    assert [victim.user for victim in plan.stopped] == ["ben"]
