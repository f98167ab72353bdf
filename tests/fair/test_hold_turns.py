"""Who gets a hold and when, and that no hold keeps room idle in vain."""

from collections import Counter
from itertools import count

import pytest

import fairpack as fp
from support.builders import batch, changed, cluster_of, job, node, run, settle

HOUR = 3600


def busy_pool(**settings):
    cluster = cluster_of(node("n", 4000), fair_share=fp.FairShare(**settings))
    cluster.set_user("light", weight=100)
    return cluster


@pytest.mark.parametrize(("setting", "hours"), [({}, 12), ({"hold_out_of_turn_after": "3h"}, 3)])
def test_a_job_whose_turn_never_comes_gets_a_hold_after_the_longer_wait(setting, hours):
    cluster = busy_pool(**setting)
    run(cluster, batch("whole", 4000, user="heavy"), batch("backlog", count=500, user="light"))
    cluster.finish(cluster.allocations().ids[:1], now=hours * HOUR - 1)
    plan = run(cluster, now=hours * HOUR - 1)
    assert ([each.job for each in plan.placed], plan.due) == (["backlog"], hours * HOUR)
    run(cluster, now=hours * HOUR)
    for id in cluster.allocations().ids:
        cluster.finish([id], now=hours * HOUR)
        plan = run(cluster, now=hours * HOUR)
    assert [each.job for each in plan.placed] == ["whole"]


def test_holds_do_not_hand_every_user_a_turn():
    cluster = cluster_of(node("n", 1000))
    cluster.set_user("light", weight=100)
    cluster.submit([batch(user, count=99, user=user) for user in ("light", "heavy")], now=0)
    starts = Counter()
    for hour in range(25):
        cluster.finish(cluster.allocations().ids, now=hour * HOUR)
        starts.update(each.user for each in run(cluster, now=hour * HOUR).placed)
    assert starts == {"light": 23, "heavy": 2}


@pytest.mark.parametrize(("runtime", "hours"), [(None, 12), ("30d", 48)])
def test_the_wait_is_longer_behind_its_owner_s_work_that_is_known_to_end(runtime, hours):
    cluster = busy_pool()
    run(cluster, batch("own", count=3, user="heavy", expected_runtime=runtime))
    run(cluster, batch("more", user="heavy"), batch("backlog", count=500, user="light"))
    for hour in count(1):
        cluster.finish(cluster.allocations(job="backlog").ids, now=hour * HOUR)
        if run(cluster, now=hour * HOUR).placed[0].job == "more":
            break
    assert hour == hours


def test_a_large_job_that_has_waited_takes_room_that_is_free_in_one_piece():
    cluster = busy_pool()
    first = run(cluster, batch("first", 4000, user="a")).placed
    run(cluster, batch("large", 4000, user="b"), now=1)
    run(cluster, batch("small", user="light"), now=1500)
    early, late = cluster.fork(), cluster
    for copy, now, starts in (early, 1800, "small"), (late, 1801, "large"):
        copy.finish(first.ids, now=now)
        assert [each.job for each in run(copy, now=now).placed] == [starts]


@pytest.mark.parametrize(("drain", "waits"), [(1, 1), (9, 7)])
def test_a_series_of_large_jobs_does_not_starve_small_ones(drain, waits):
    """After a long drain, holds that are given in turn pause, so the small job gets none."""
    cluster = busy_pool()
    run(cluster, batch("first", user="a"))
    run(cluster, *(batch(f"large{at}", 4000, user="heavy") for at in range(40)))
    run(cluster, now=HOUR / 2)
    run(cluster, batch("small", user="light"), now=drain * HOUR)
    for hours in count():
        now = (drain + hours) * HOUR
        cluster.finish(cluster.allocations().ids, now=now)
        if run(cluster, now=now).placed[0].job == "small":
            break
    assert waits <= hours <= waits + 1


def test_nothing_is_held_behind_a_service():
    cluster = cluster_of(node("n", 4000))
    run(cluster, job("web"), batch("whole", 4000, user="b"))
    run(cluster, now=100 * HOUR)
    assert len(run(cluster, batch("small", count=3, user="c"), now=100 * HOUR).placed) == 3


def test_a_hold_lapses_if_the_work_that_it_waits_for_never_ends():
    cluster = cluster_of(node("n", 4000))
    run(cluster, batch("stuck"), batch("whole", 4000, user="b"))
    run(cluster, now=HOUR / 2)
    plan, now = run(cluster, batch("small", user="c"), now=HOUR), HOUR
    while not plan.placed:
        plan = run(cluster, now=(now := plan.due))
    assert now == 24.5 * HOUR
    run(cluster, now=100 * HOUR)
    assert len(run(cluster, batch("later", user="c"), now=100 * HOUR).placed) == 1


@pytest.mark.parametrize("event", ["restart", "update"])
def test_a_hold_does_not_keep_a_service_from_its_room(event):
    cluster, web = cluster_of(node("n", 4000)), job("web")
    copies = run(cluster, web, batch("busy", 3000)).placed
    run(cluster, batch("large", 3000, user="b"))
    run(cluster, now=HOUR)
    if event == "restart":
        cluster.finish([each.id for each in copies if each.job == "web"], "failed", now=HOUR)
    else:
        cluster.submit(changed(web, payload=2), now=HOUR)
    settle(cluster, now=HOUR + 60)
    [copy] = cluster.allocations(job="web", status="running")
    assert copy.id not in copies.ids


def test_the_owner_s_more_urgent_work_does_not_give_the_hold_away():
    cluster = cluster_of(node("n", 4000))
    run(cluster, batch("busy", 2000), batch("large", 4000, user="b"))
    run(cluster, now=HOUR)
    urgent = batch("urgent", 3000, user="b", priority=90)
    assert not run(cluster, urgent, batch("small", user="c"), now=HOUR + 1).placed


@pytest.mark.parametrize("limited", ["light", "lab"])
def test_a_large_job_does_not_starve_under_a_quota(limited):
    cluster = cluster_of(node("n", 100_000))
    cluster.set_user("light", parent="lab")
    cluster.set_user(limited, quota={"cpu": 4000})
    run(cluster, batch("backlog", count=99, user="light"))
    run(cluster, batch("large", 4000, user="light", priority=60), now=HOUR)
    started = []
    for hour in range(2, 8):
        cluster.finish(cluster.allocations().ids[:1], now=hour * HOUR)
        plan = run(cluster, now=hour * HOUR)
        started += [each.job for each in plan.placed]
        run(cluster, now=(hour + 0.5) * HOUR)
    assert started.index("large") <= 1


def test_due_covers_young_work_ahead_of_older_work_whose_turn_has_not_come():
    cluster = cluster_of(node("n", 8000, 8000), fair_share=fp.FairShare(hold_after=300))
    cluster.submit(job("web", 1000, {"memory": 1000}, count=6, user="ben"), now=41)
    cluster.submit(batch("old", 500, resources={"memory": 2000}, count=12, priority=10), now=182)
    cluster.schedule(now=455)
    cluster.submit(batch("young", 500, resources={"memory": 1000}, priority=90), now=566)
    assert cluster.schedule(now=809).due == 566 + 300
