"""`plan.due` is the first time at which a round would do anything."""

import pytest

import fairpack as fp
from support.builders import batch, cluster_of, job, node, run


def first_action(cluster, plan):
    """Runs rounds only at `due`. Returns the first plan that is not empty, and its time."""
    for _ in range(5000):
        now = plan.due
        plan = cluster.schedule(now=now)
        if plan.placed or plan.stopped:
            return plan, now
        assert plan.due > now
    raise AssertionError("nothing happens")


def test_a_gang_that_needs_too_many_victims_does_not_ask_for_rounds_at_once():
    cluster = cluster_of(node("a", 2000), node("b", 2000), preemption=fp.Preemption(max_victims=3))
    cluster.set_user("ben", guarantee={"cpu": 4000})
    run(cluster, job("small", count=4, user="ana"))
    plan = run(cluster, job("gang", 2000, count=2, gang=True, user="ben"), now=1)
    assert (plan.stopped, plan.due) == ([], 1801)


def test_a_spent_budget_of_victims_asks_for_another_round_only_if_that_will_use_it():
    cluster = cluster_of(node("a", 4000), preemption=fp.Preemption(max_victims=1))
    run(cluster, job("small", count=4, user="ana"))
    assert run(cluster, job(count=4, user="ben"), now=1).due == 1
    assert cluster.schedule(now=1).due > 1


def test_room_that_a_hold_gives_up_is_used_in_the_same_round():
    cluster = cluster_of(node("n", 4000))
    run(cluster, job("batch", 3000, type="batch"), job("big", 3900, type="batch", user="ml"))
    cluster.schedule(now=1800)
    assert not run(cluster, job(cpu=200), now=1900).placed
    cluster.stop("big", now=2000)
    assert [a.job for a in cluster.schedule(now=2000).placed] == ["web"]


def test_it_covers_a_usage_report_that_goes_stale():
    cluster = cluster_of(node("n", 4000))
    cluster.report_usage(cluster.place({"cpu": 1000}, now=0).ids, {"cpu": 5000}, now=10)
    plan, now = first_action(cluster, run(cluster, job(), now=20))
    assert (len(plan.placed), round(now)) == (1, 3610)


def test_it_covers_prices_that_stop_sparing_a_victim():
    def spared():
        cluster = cluster_of(node("n", 1000, 1000), preemption=fp.Preemption())
        bulk = cluster.place({"cpu": 990}, user="bulk", now=0).ids
        cluster.finish(bulk, now=200_000)
        run(cluster, job("victim", 1, {"memory": 900}, user="ana"), now=200_000)
        return cluster, run(cluster, job("claimant", 500, {"memory": 200}, user="ben"), now=200_000)

    cluster, plan = spared()
    assert not plan.stopped
    _, now = first_action(cluster, plan)
    busy, _ = spared()
    assert next(t for t in range(200_001, 300_000) if busy.schedule(now=t).stopped) == now


def test_a_hold_that_is_made_beside_another_pools_leaves_nothing_to_the_next_round():
    fair_share = fp.FairShare(hold_after=0)
    cluster = cluster_of(node("n", 2000), fair_share=fair_share)
    web = job(count=2, pool="all", reschedule=fp.Reschedule(delay=5))
    run(cluster, web)
    run(cluster, job("large", 2000))
    cluster.finish([1], "failed", now=1)
    cluster.schedule(now=10)
    assert not cluster.schedule(now=10).placed


def test_it_covers_a_stale_report_that_gives_pending_work_room_elsewhere():
    cluster = cluster_of(node("busy", 4000))
    cluster.report_usage(cluster.place({"cpu": 1000}, now=0).ids, {"cpu": 5000}, now=0)
    cluster.add_nodes(node("small", 1000))
    run(cluster, job("old"))
    cluster.stop("old", now=0)
    plan, now = first_action(cluster, run(cluster, job()))
    assert ([each.node for each in plan.placed], round(now)) == (["busy"], 3600)


@pytest.mark.parametrize("freed", [0, 1])
def test_due_covers_whichever_pending_copy_has_room_on_its_own_node(freed):
    cluster = cluster_of(node("a", 2000), node("b", 2000))
    apart = [fp.Constraint(operator="distinct_hosts")]
    ending = run(cluster, batch("ending", count=2, constraints=apart)).placed
    run(cluster, job("slow", count=2))
    cluster.stop("slow", now=10)
    assert [a.status for a in run(cluster, job(count=2), now=10).placed] == ["pending"] * 2
    cluster.finish(ending[freed].id, now=20)
    assert run(cluster, now=20).due == 70
    assert [(a.node, a.status) for a in run(cluster, now=70).placed] == [
        (ending[freed].node, "running")
    ]


def test_copies_that_fall_back_to_the_stable_version_may_preempt_what_the_round_placed():
    cluster = cluster_of(node("n", 4000), preemption=fp.Preemption())
    run(cluster, job("web", 1000, user="ann"))
    update = job("web", 3500, count=3, max_parallel=1, user="ann")
    assert run(cluster, job("other", 3000, user="bob"), update, now=2).due == 2
    assert [each.job for each in cluster.schedule(now=2).stopped] == ["other"]


@pytest.mark.parametrize("interval", [0, 60, 7200])
def test_due_comes_for_a_hard_spread_that_waits_for_a_down_node_to_be_collected(interval):
    nodes = node("a", meta={"zone": "a"}), node("b", meta={"zone": "b"})
    cluster = cluster_of(*nodes, retention=fp.Retention(interval=interval))
    cluster.set_node_status("b", "down", now=0)
    plan = run(cluster, job(count=3, spreads=[fp.Spread("${meta.zone}", max_skew=1)]))
    assert plan.waiting == 2
    for _ in range(2):
        plan = cluster.schedule(now=plan.due)
    assert (plan.waiting, plan.due) == (0, None)


def test_due_moves_on_while_a_pinned_down_node_holds_a_hard_spread_back():
    nodes = node("a", meta={"zone": "a"}), node("b", meta={"zone": "b"})
    cluster = cluster_of(*nodes, retention=fp.Retention(node=0, interval=1.1))
    cluster.set_node_status("b", "down", now=0)
    cluster.pin("node", "b")
    plan = run(cluster, job(count=3, spreads=[fp.Spread("${meta.zone}", max_skew=1)]))
    for _ in range(100):
        now, plan = plan.due, cluster.schedule(now=plan.due)
        assert plan.due > now
