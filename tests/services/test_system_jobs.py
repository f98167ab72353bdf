"""A system job has first call on its nodes."""

import pytest

import fairpack as fp
from support.builders import changed, cluster_of, job, node, run, settle


def running(cluster, name):
    return len(cluster.allocations(job=name, status="running"))


@pytest.mark.parametrize("cause", ["lost", "drained", "updated"])
def test_it_goes_before_replacements_on_a_new_node(cause):
    cluster = cluster_of(node("old", 4500))
    run(cluster, job(count=4), job("agent", 500, type="system"))
    cluster.add_nodes(node("new", 4000))
    if cause == "lost":
        cluster.set_node_status("old", "down", now=1)
    elif cause == "drained":
        cluster.set_node_mode("old", "draining", now=1)
    plan = run(cluster, job(cpu=2000 if cause == "updated" else 1000, count=4), now=1)
    assert (plan.placed[0].job, plan.placed[0].node) == ("agent", "new")


@pytest.mark.parametrize("kind", ["system", "sysbatch"])
def test_it_keeps_its_amounts_and_ports_while_it_backs_off(kind):
    cluster = cluster_of(node("n", 2000))
    dns = [fp.Port("dns", 53)]
    run(cluster, job("agent", 1500, type=kind, ports=dns))
    cluster.set_user("ana", guarantee={"cpu": 2000})
    cluster.finish(1, "failed", now=1)
    assert cluster.place({"cpu": 1000}, now=1).nodes[0] is None
    assert not run(cluster, job(user="ana"), job("port", 1, ports=dns), now=1).placed
    assert "reserved for a system job" in str(cluster.explain("web"))
    assert [a.job for a in cluster.schedule(now=31).placed] == ["agent"]


def test_its_room_is_released_when_it_is_stopped():
    cluster = cluster_of(node("n", 2000))
    run(cluster, job("agent", 1500, type="system"), job())
    cluster.finish(1, "failed", now=1)
    cluster.stop("agent", now=2)
    assert [a.job for a in cluster.schedule(now=2).placed] == ["web"]


@pytest.mark.parametrize("how", ["system", "sysbatch", "update"])
def test_a_backlog_of_small_jobs_cannot_keep_it_out(how):
    cluster = cluster_of(node("n", 4000), fair_share=fp.FairShare(hold_after=None))
    agent = job("agent", 3000, type="sysbatch" if how == "sysbatch" else "system")
    if how == "update":
        run(cluster, changed(agent, resources={"cpu": 500}))
    run(cluster, job("backlog", 500, type="batch", count=1000))
    run(cluster, agent)
    for now in range(1, 8):
        cluster.finish(cluster.allocations(job="backlog").ids[:1], now=now)
        settle(cluster, now)
    assert [a.resources["cpu"] for a in cluster.allocations(job="agent")] == [3000]
    assert running(cluster, "backlog") == 2


def test_no_room_is_kept_idle_for_it_behind_services():
    cluster = cluster_of(node("n", 4000))
    run(cluster, job(cpu=3000))
    run(cluster, job("agent", 2000, type="system"))
    assert len(run(cluster, job("small", 1000, type="batch")).placed) == 1


def test_measured_use_does_not_keep_it_out_but_requests_do():
    cluster = cluster_of(node("n", 4000), admission=fp.ADMISSION_PRESETS["reclaim-cpu"])
    cluster.report_usage(cluster.place({"cpu": 1000}, now=0).ids, {"cpu": 4100}, now=60)
    plan = run(cluster, job("agent", 100, type="system"), job("big", 3500, type="system"), now=61)
    assert [a.job for a in plan.placed] == ["agent"]


def test_it_evicts_lower_priorities_of_any_user_and_pool_unless_they_are_protected():
    nodes = [node(name, 1000, pool=name) for name in ("low", "high", "protected")]
    cluster = cluster_of(*nodes, preemption=fp.Preemption())
    cluster.set_user("protected", guarantee={"cpu": 1000}, pool="protected")
    for name, priority in (("low", 10), ("high", 95), ("protected", 10)):
        run(cluster, job(name, user=name, pool=name, priority=priority))
    plan = run(cluster, job("agent", type="system", user="ops", pool="all", priority=90), now=1)
    assert [(a.job, a.eviction.ground) for a in plan.stopped] == [("low", "priority")]


def test_a_node_that_joins_during_a_stalled_update_gets_the_stable_version():
    cluster = cluster_of(node("a"), node("b"))
    agent = job("agent", type="system", max_parallel=1, payload="old")
    run(cluster, agent)
    run(cluster, changed(agent, payload="new"))
    cluster.add_nodes(node("c"))
    assert [a.payload for a in cluster.schedule(now=1).placed] == ["old"]


def test_the_plan_and_explain_count_its_waiting_copies_alike_under_a_limit():
    cluster = cluster_of(*(node(f"n{at}", meta={"zone": "z"}) for at in range(4)))
    limit = [fp.Constraint("${meta.zone}", "distinct_property", "3")]
    plan = run(cluster, job(resources={"gpu": 1}, type="sysbatch", constraints=limit))
    assert plan.waiting == cluster.explain("web").waiting == 3


def test_a_copy_that_gave_up_on_a_node_that_is_down_does_not_lower_the_floor():
    cluster = cluster_of(node("a"), node("b"), node("c"))
    agent = job("agent", type="system", max_parallel=1, reschedule=fp.Reschedule(0))
    run(cluster, agent)
    first = run(cluster, changed(agent, payload="new"), now=1).placed
    cluster.mark_healthy(first.ids, now=2)
    second = cluster.schedule(now=2).placed
    cluster.mark_healthy(second.ids, now=3)
    cluster.finish(first.ids, "failed", now=3)
    cluster.finish(second.ids, "complete", now=3)
    cluster.set_node_status("a", "down", now=3)
    assert not cluster.schedule(now=3).stopped


def test_a_blocked_job_takes_each_node_as_it_comes_free_whatever_dry_runs_have_seen():
    cluster = cluster_of(*(node(f"n{at}", 1000) for at in range(4)))
    tasks = run(cluster, job("tasks", count=4, type="batch")).placed
    assert run(cluster, job("agent", type="system")).waiting == 4
    for task in tasks:
        with cluster.trial():
            cluster.finish(tasks.ids, now=1)
            cluster.schedule(now=1)
        assert not cluster.schedule(now=1).placed
        cluster.finish([task.id], now=1)
        assert [a.node for a in cluster.schedule(now=1, dry_run=True).placed] == [task.node]
        assert [a.node for a in cluster.schedule(now=1).placed] == [task.node]


def test_one_that_backs_off_does_not_keep_another_off_the_device_that_they_share():
    cluster = cluster_of(node("n", devices=[fp.Device()]))
    quick, slow = (
        job(name, resources={"gpu": 0.25}, type="system", reschedule=fp.Reschedule(delay=delay))
        for name, delay in (("quick", 5), ("slow", 100))
    )
    cluster.finish(run(cluster, quick, slow).placed.ids, "failed", now=0)
    assert [a.job for a in cluster.schedule(now=5).placed] == ["quick"]
    assert not run(cluster, job(resources={"gpu": 0.75}), now=6).placed
    assert [a.job for a in cluster.schedule(now=100).placed] == ["slow"]


def test_it_leaves_a_draining_node_in_the_round_in_which_new_rules_stop_the_last_other_work():
    cluster = cluster_of(node("n"))
    sweep = job("sweep", type="sysbatch")
    run(cluster, job("agent", type="system"), sweep)
    cluster.set_node_mode("n", "draining", now=1, deadline=None)
    plan = run(cluster, changed(sweep, constraints=[fp.Constraint("${node.class}", "=", "none")]))
    assert sorted(a.job for a in plan.stopped) == ["agent", "sweep"]


def test_collecting_the_only_node_on_which_a_sysbatch_job_completed_does_not_start_it_again():
    cluster = cluster_of(node("a"), node("b"))
    run(cluster, job("sweep", type="sysbatch"))
    cluster.finish([1], now=1)
    cluster.remove_nodes("a", now=1)
    cluster.gc(now=1, force=True)
    cluster.set_node_status("b", "down", now=2)
    cluster.schedule(now=2)
    cluster.set_node_status("b", "ready", now=3)
    assert not cluster.schedule(now=3).placed


def test_quota_that_its_update_frees_is_used_in_the_same_round():
    cluster = cluster_of(node("a"), node("b"))
    cluster.set_user("default", quota={"cpu": 1000})
    run(cluster, job("agent", 1000, type="system"))
    assert run(cluster, job("agent", 500, type="system"), now=1).waiting == 0


def test_quota_that_a_drain_frees_is_used_in_the_same_round():
    cluster = cluster_of(node("a"))
    cluster.set_user("default", quota={"cpu": 1000})
    run(cluster, job(constraints=[fp.Constraint("${node.unique.id}", "=", "a")]))
    cluster.add_nodes(node("b"))
    cluster.set_node_mode("a", "draining", now=1, deadline=None)
    assert [a.job for a in run(cluster, job("agent", type="system"), now=1).placed] == ["agent"]
