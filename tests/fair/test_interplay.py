"""Holds, quotas, gangs and preemption where they meet. The simulation found each of these cases."""

import pytest

import fairpack as fp
from support.builders import batch, changed, cluster_of, group, job, node, racks, run, settle


def test_turn_passes_on_in_the_round_that_finds_a_hold_useless():
    cluster = cluster_of(node("n1"), fair_share=fp.FairShare(hold_after=60, overtake=False))
    port = [fp.Port("https", 443)]
    run(cluster, job("proxy", ports=port, user="ben"))
    run(cluster, job("web", 500, count=3, user="ana"), batch("probe", ports=port, user="ops"))
    assert len(cluster.allocations(job="web")) == 2

    assert [copy.job for copy in cluster.schedule(now=60).placed] == ["web"]


def holding_the_labs_quota():
    """Ana's large job waits for the quota, and Ben's small one is kept from the rest of it."""
    cluster = cluster_of(node("n1"), fair_share=fp.FairShare(hold_after=600))
    cluster.set_user("lab", quota={"cpu": 4000})
    for user in ("ana", "ben"):
        cluster.set_user(user, parent="lab")
    run(cluster, batch("first", user="ana"))
    run(cluster, batch("large", 4000, user="ana"))
    cluster.schedule(now=600)
    assert not run(cluster, batch("small", user="ben"), now=601).placed
    return cluster


def test_quota_is_not_held_behind_a_system_job_that_has_taken_part_of_it():
    cluster = holding_the_labs_quota()
    plan = run(cluster, job("agent", type="system", user="ben"), now=602)
    assert [copy.job for copy in plan.placed] == ["agent", "small"]


def test_quota_is_not_held_for_a_job_that_has_left_the_account():
    cluster = holding_the_labs_quota()
    cluster.set_user("ana", parent="", max_running=1)
    assert [copy.job for copy in cluster.schedule(now=602).placed] == ["small"]


def test_nothing_is_held_on_a_node_that_a_service_overloads():
    cluster = cluster_of(node("n1"), admission={"cpu": fp.Unchecked()}, stale_after="1d")
    web = run(cluster, job("web")).placed
    cluster.report_usage(web.ids, {"cpu": [9000]}, now=0)
    run(cluster, batch("train"))
    cluster.schedule(now=3600)
    assert [entry.held for entry in cluster.queue()] == [{}]


def test_a_guarantee_gives_no_right_to_held_max_running():
    fair_share = fp.FairShare(hold_after=600, hold_out_of_turn_after=600)
    cluster = cluster_of(node("n1"), fair_share=fair_share)
    cluster.set_user("lab", guarantee={"cpu": 8000}, max_running=1)
    for user in ("ana", "ben"):
        cluster.set_user(user, parent="lab")
    first = run(cluster, batch("small", 250, count=4, user="ben")).placed
    run(cluster, batch("large", 3000, user="ana"), now=1)

    started = []
    for now in (1000, 2000, 3000):
        cluster.schedule(now=now)
        cluster.finish(first.ids, now=now)
        first = cluster.schedule(now=now).placed
        started += [copy.job for copy in first]
    assert "large" in started


def elastic_gang_with_a_pending_member():
    """Two members run, which is its minimum. The third waits for an exit."""
    cluster = cluster_of(node("n1", 3000), preemption=fp.Preemption())
    run(cluster, batch("old"))
    cluster.stop("old", now=0)
    cluster.schedule(now=0)
    members = run(cluster, batch("train", count=3, min_count=2, gang=True)).placed
    assert [member.status for member in members] == ["running", "running", "pending"]
    return cluster, members.ids.tolist()


@pytest.mark.parametrize("call", ["finish", "evict"])
def test_a_pending_member_does_not_stand_in_for_one_that_ran(call):
    cluster, (first, second, third) = elastic_gang_with_a_pending_member()
    getattr(cluster, call)([first], *["failed"] * (call == "finish"), now=1)
    assert {second, third} <= set(cluster.schedule(now=1).stopped.ids)


def test_a_member_that_a_deadline_stops_exits_before_its_index_runs_again():
    cluster = cluster_of(node("n1", 1000), node("n2", 1000))
    run(cluster, batch("train", count=2, min_count=1, gang=True))
    cluster.add_nodes(node("n3"))
    cluster.set_node_mode("n1", "draining", now=1, deadline=0)
    plan = cluster.schedule(now=1)
    assert (len(plan.stopped), len(plan.placed)) == (1, 0)

    cluster.finish(plan.stopped.ids, now=2)
    assert [member.node for member in cluster.schedule(now=2).placed] == ["n3"]


def test_a_gang_that_a_scale_down_leaves_below_its_minimum_restarts_whole():
    cluster = cluster_of(node("n1"))
    train = batch("train", count=4, min_count=2, gang=True)
    members = run(cluster, train).placed
    cluster.evict(members.ids[:1], now=1)
    cluster.schedule(now=1)

    run(cluster, changed(train, count=2), now=2)
    assert not cluster.allocations(status="running")


def test_nothing_is_held_while_guaranteed_work_stops_the_queue():
    cluster = cluster_of(node("n1"), fair_share=fp.FairShare(hold_after=60, overtake=False))
    cluster.set_user("ops", guarantee={"cpu": 8000})
    run(cluster, batch("first", 5000))
    run(cluster, batch("large", 8000, user="ana"))
    cluster.schedule(now=60)
    assert cluster.queue()[0].held

    run(cluster, job("web", 2000, count=2, user="ops"), now=61)
    assert not any(entry.held for entry in cluster.queue())


def test_no_round_is_due_after_the_last_time_that_a_clock_can_show():
    cluster = cluster_of(
        node("n1"),
        fair_share=fp.FairShare(hold_after=None, min_price=1),
        preemption=fp.Preemption(max_lost_work=1e-6),
    )
    run(cluster, job("web", 8000, user="ana"))
    for now in (1e7, 2e7):
        run(cluster, batch("visit", user="ben"), now=now)
        cluster.stop("visit", now=now)
        settle(cluster, now)
    plan = run(cluster, batch("visit", user="ben"), now=3e7)
    assert (plan.waiting, plan.due) == (1, None)


@pytest.mark.parametrize("change", ["overloaded", "shrunk", "relabelled"])
def test_a_hold_moves_at_once_if_its_node_will_no_longer_do(change):
    nodes = [node(name, meta={"disk": "ssd"}) for name in ("n1", "n2")]
    cluster = cluster_of(*nodes)
    apart = [fp.Constraint(operator="distinct_hosts")]
    web = run(cluster, job("web", 3000, count=2, constraints=apart)).placed
    run(cluster, batch("first", 5000, count=2))
    run(cluster, batch("next", 4000, constraints=[fp.Constraint("${meta.disk}", "=", "ssd")]))
    cluster.schedule(now=1800)
    assert list(cluster.queue()[0].held) == ["n1"]

    if change == "overloaded":
        cluster.report_usage([copy.id for copy in web if copy.node == "n1"], {"cpu": [9000]}, 1801)
    elif change == "shrunk":
        cluster.update_nodes(node("n1", 6000, meta={"disk": "ssd"}))
    else:
        cluster.update_nodes(node("n1", meta={"disk": "hdd"}))
    cluster.schedule(now=1801)
    assert list(cluster.queue()[0].held) == ["n2"]


def test_a_gang_starts_elsewhere_only_once_all_its_members_have_waited():
    cluster = cluster_of(node("n1", 2000))
    run(cluster, batch("old", 2000))
    cluster.stop("old", now=0)
    run(cluster, fp.Job("train", [group("ps"), group("worker")], gang=True))
    updated = fp.Job("train", [group("ps"), group("worker", payload="new")], gang=True)
    run(cluster, updated, now=30)

    cluster.add_nodes(node("n2", 2000))
    assert not cluster.schedule(now=60).placed
    assert [member.node for member in cluster.schedule(now=90).placed] == ["n2", "n2"]


def test_a_hold_follows_a_job_that_must_stay_in_one_rack():
    cluster = cluster_of(*racks(4000, a=1, b=1))
    run(
        cluster,
        batch("first", 2000, count=2, constraints=[fp.Constraint(operator="distinct_hosts")]),
    )
    together = [fp.Constraint("${meta.rack}", "same_property")]
    placed = run(cluster, batch("train", 2000, count=2, constraints=together)).placed
    cluster.schedule(now=1800)
    assert list(cluster.queue()[0].held) == [placed[0].node]

    cluster.evict(placed.ids, now=1801)
    moved = cluster.schedule(now=1801).placed[0]
    assert list(cluster.queue()[0].held) == [moved.node] != [placed[0].node]


@pytest.mark.parametrize(
    ("ports", "work"),
    [([fp.Port("http", 80)], [batch("first")]), ([fp.Port("a"), fp.Port("b")], [])],
)
def test_nothing_is_held_for_a_gang_whose_groups_cannot_share_the_ports(ports, work):
    cluster = cluster_of(node("n1", 2000, dynamic_ports=(20000, 20002)))
    groups = [group(name, ports=ports) for name in ("ps", "worker")]
    run(cluster, *work, fp.Job("train", groups, gang=True))
    cluster.schedule(now=1800)
    assert [entry.held for entry in cluster.queue()] == [{}, {}]
