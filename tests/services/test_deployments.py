"""Stalled updates, canaries, deadlines and rollback."""

import json

import pytest

import fairpack as fp
from support.builders import changed, cluster_of, group, job, node, run, settle
from support.commands import fairpack


def updating(count=3, then=None, **options):
    """Version 0 is healthy, and version 1 has had its first round, at time 10."""
    cluster = cluster_of(*(node(f"n{at}", 1000) for at in range(9)))
    web = job(count=count, payload="old", **{"max_parallel": 1} | options)
    cluster.mark_healthy(run(cluster, web).placed.ids, now=0)
    new = changed(web, payload="new", count=then or count)
    plan = run(cluster, new, now=10)
    cluster.finish(plan.stopped.ids, now=10)
    return cluster, new, plan


def payloads(cluster):
    return sorted(a.payload for a in cluster.allocations(status="running"))


def test_while_an_update_stalls_old_copies_and_added_ones_start_as_the_stable_version():
    cluster, new, first = updating()
    cluster.finish([2, *first.placed.ids], "failed", now=20)
    cluster.set_node_status("n2", "down", now=20)
    run(cluster, changed(new, count=5), now=100)
    assert payloads(cluster) == ["new"] + ["old"] * 4


def test_a_lost_copy_returns_under_the_stable_rules_if_the_new_ones_match_no_node():
    cluster = cluster_of(node("a"), node("b"))
    web = job(count=2, max_parallel=1)
    run(cluster, web)
    run(cluster, changed(web, constraints=[fp.Constraint("${node.class}", "=", "wbe")]))
    cluster.set_node_status("a", "down", now=1)
    assert [a.node for a in cluster.schedule(now=1).placed] == ["b"]


def test_a_new_copy_that_gives_up_does_not_hand_its_turn_to_the_next():
    cluster, _, first = updating(reschedule=fp.Reschedule(0))
    cluster.finish(first.placed.ids, "failed", now=20)
    assert not cluster.schedule(now=100_000).stopped
    assert cluster.deployment("web").stalled


def test_the_fix_for_a_crash_loop_starts_everywhere_at_once():
    cluster = cluster_of(node("a"))
    web = job(count=3, max_parallel=1, payload="crashes")
    for now in (0, 100):
        cluster.finish(run(cluster, web, now=now).placed.ids, "failed", now=now)
    run(cluster, changed(web, payload="fix"), now=101)
    assert payloads(cluster) == ["fix"] * 3


def test_canaries_stop_nothing_until_they_are_promoted():
    cluster, _, first = updating(4, then=5, canaries=2)
    assert ([a.index for a in first.placed], first.stopped) == ([0, 1], [])
    cluster.mark_healthy(first.placed.ids, now=20)
    assert not cluster.schedule(now=100_000).stopped
    assert cluster.deployment("web").waits_for == "promotion"
    cluster.promote("web", now=100_000)
    settle(cluster, now=100_000)
    assert payloads(cluster) == ["new"] * 5
    assert set(first.placed.ids) < set(cluster.allocations().ids)
    cluster.promote("web", now=100_001)


def test_auto_promotion_waits_for_every_canary():
    cluster, _, first = updating(canaries=2, auto_promote=True)
    stops = []
    for canary in first.placed.ids:
        cluster.mark_healthy(canary, now=20)
        stops.append(len(cluster.schedule(now=20).stopped))
    assert stops == [0, 3]


def test_an_update_fails_at_its_deadline_however_often_its_copy_restarts():
    cluster, new, first = updating(health_deadline=100)
    cluster.finish(first.placed.ids, "failed", now=20)
    plan = cluster.schedule(now=50)
    assert (plan.due, cluster.deployment("web").deadline) == (110, 110)
    cluster.schedule(now=110)
    cluster.mark_healthy(plan.placed.ids, now=120)
    assert not cluster.schedule(now=120).stopped
    assert cluster.deployment("web").status == "failed"
    assert len(run(cluster, changed(new, health_deadline=500), now=130).stopped) == 1


def test_an_update_that_finds_no_place_is_reverted_at_its_deadline():
    cluster = cluster_of(node("a"))
    web = job(count=2, health_deadline=60, auto_revert=True)
    run(cluster, web)
    assert run(cluster, changed(web, resources={"cpu": 9000}), now=10).due == 70
    plan = cluster.schedule(now=70)
    assert (plan.stopped, plan.waiting, cluster.job("web")) == ([], 0, web)
    assert "could start" in cluster.deployment("web").failure


@pytest.mark.parametrize("options", [{}, {"canaries": 1}, {"max_surge": 1}])
def test_revert_replaces_only_the_new_copies_and_keeps_a_later_scale_up(options):
    cluster, new, _ = updating(**options)
    run(cluster, changed(new, count=4), now=20)
    kept = {a.id for a in cluster.allocations() if a.payload == "old"}
    for _ in range(2):
        cluster.revert("web", now=30)
    settle(cluster, now=30)
    assert payloads(cluster) == ["old"] * 4
    assert kept <= set(cluster.allocations().ids)


def test_a_third_version_goes_back_to_the_last_that_was_rolled_out_whole():
    for finished, stable in ((False, "old"), (True, "new")):
        cluster, new, first = updating(1)
        cluster.mark_healthy(first.placed.ids if finished else [], now=20)
        run(cluster, changed(new, payload="third"), now=20)
        cluster.revert("web", now=30)
        assert cluster.job("web").groups[0].payload == stable


@pytest.mark.parametrize("call", ["promote", "revert"])
def test_a_call_with_nothing_to_act_on_is_refused(call):
    cluster, _, _ = updating()
    settle(cluster, now=20)
    with pytest.raises(fp.InputError, match="has no update"):
        getattr(cluster, call)("web", now=30)
    with pytest.raises(fp.NotFoundError):
        getattr(cluster, call)("unknown", now=30)


def test_an_update_survives_a_restart_a_fork_and_a_forced_collection(tmp_path):
    cluster, _, _ = updating(health_deadline=100, auto_revert=True)
    cluster.finish([2, 3], "failed", now=20)
    cluster.save(tmp_path / "state.db")
    collected = cluster.fork()
    collected.gc(now=20, force=True)
    with fp.Cluster.open(tmp_path / "state.db") as reopened:
        for twin in (reopened, collected, cluster.fork()):
            assert twin.deployment("web") == cluster.deployment("web")
            twin.schedule(now=110)
            assert payloads(twin) == ["old"] * 3


def test_explain_status_and_the_metrics_show_a_stalled_update(tmp_path):
    cluster, _, _ = updating()
    assert cluster.metrics()["deployments"]["running"] == 1
    cluster.schedule(now=400)
    words = "the update from version 0 to 1 has stalled"
    assert cluster.metrics()["deployments"]["stalled"] == 1
    assert words in str(cluster.explain("web"))
    cluster.save(tmp_path / "state.db")
    assert words in fairpack("status", tmp_path / "state.db").output
    status = json.loads(fairpack("status", tmp_path / "state.db", "--json").stdout)
    assert [each["waits_for"] for each in status["deployments"]] == ["health"]


def test_what_if_carries_an_update_through_its_canaries():
    cluster = cluster_of(node("a", 4000))
    web = job(count=2, max_parallel=1, canaries=1)
    run(cluster, web)
    assert fp.sim.what_if(cluster, submit=[changed(web, payload="v2")]).ok
    assert not fp.sim.what_if(cluster, submit=[changed(web, resources={"cpu": 1900}, count=3)]).ok


def test_an_update_that_ends_without_a_lost_copy_does_not_fail_for_it_later():
    cluster, _, first = updating(2, max_parallel=2, health_deadline=60)
    kept, lost = first.placed
    cluster.mark_healthy([kept.id], now=20)
    cluster.set_node_mode([each.id for each in cluster.nodes()], "ineligible", now=20)
    cluster.set_node_status(lost.node, "down", now=20)
    cluster.schedule(now=20)
    cluster.schedule(now=1000)
    deployment = cluster.deployment("web")
    assert (deployment.status, deployment.deadline, deployment.failure) == ("complete", None, None)


def test_a_revert_takes_back_the_stop_that_a_superseded_update_asked_for():
    cluster, new, _ = updating(1)
    cluster.revert("web", now=20)
    (back,) = cluster.schedule(now=20).placed
    cluster.submit(changed(new, payload="newer", canaries=1), now=30)
    cluster.revert("web", now=30)
    assert not cluster.schedule(now=30).stopped
    assert cluster.deployment("web").waits_for == "health"
    cluster.mark_healthy([back.id], now=40)
    assert cluster.deployment("web").status == "complete"


def test_a_copy_that_was_never_healthy_returns_as_stable_while_canaries_try_new_rules():
    cluster, new, first = updating()
    elsewhere = [fp.Constraint("${node.unique.id}", "!=", first.placed[0].node)]
    run(cluster, changed(new, constraints=elsewhere, canaries=1), now=20)
    assert payloads(cluster) == ["new"] + ["old"] * 3


def test_fewer_canaries_stop_those_that_are_too_many_and_restart_none_of_them():
    cluster, new, first = updating(canaries=3)
    cluster.finish(first.placed.ids[-1:], "failed", now=20)
    assert not run(cluster, changed(new, canaries=1), now=100).placed
    assert payloads(cluster) == ["new"] + ["old"] * 3


def test_a_submission_that_takes_one_group_back_and_changes_another_is_no_rollback():
    def web(first, second):
        payloads = {"first": first, "second": second}
        return fp.Job("web", [group(k, payload=v, max_parallel=1) for k, v in payloads.items()])

    cluster = cluster_of(node("n"))
    run(cluster, web("old", "crashes"))
    for now in (0, 100):
        cluster.schedule(now=now)
        crashing = [a.id for a in cluster.allocations() if a.group == "second"]
        cluster.finish(crashing, "failed", now=now)
    run(cluster, web("new", "crashes"), now=101)
    cluster.submit(web("old", "fix"), now=102)
    deployment = cluster.deployment("web")
    assert (deployment.reverted_from, deployment.stable_version) == (None, None)


def test_a_rollback_that_keeps_a_canary_for_the_floor_waits_for_availability():
    cluster, _, first = updating(canaries=1)
    cluster.mark_healthy(first.placed.ids, now=20)
    cluster.finish([2, 3], "failed", now=20)
    cluster.revert("web", now=20)
    assert not cluster.schedule(now=20).stopped
    assert cluster.deployment("web").waits_for == "availability"


def test_a_copy_on_a_draining_node_waits_for_the_health_of_its_surge_copy_and_not_for_room():
    cluster, _, _ = updating(1, max_parallel=0, max_surge=2, min_available=1)
    cluster.set_node_mode("n0", "draining", now=20, deadline=None)
    assert cluster.schedule(now=20).waiting == 0
    assert cluster.deployment("web").waits_for == "health"


def test_copies_with_no_place_do_not_keep_an_old_canary_in_the_way_of_an_update():
    cluster = cluster_of(node("a", 1000), node("b", 1000))
    web = job(count=1, max_parallel=1, canaries=1)
    run(cluster, web)
    cluster.mark_healthy(run(cluster, changed(web, payload="dropped")).placed.ids, now=0)
    run(cluster, changed(web, payload="new", count=5, canaries=0), now=1)
    settle(cluster, now=2)
    assert payloads(cluster) == ["new"] * 2


def test_a_lost_copy_of_a_rollback_keeps_its_turn_if_it_has_a_place():
    cluster, _, first = updating(min_available=0)
    cluster.mark_healthy(first.placed.ids, now=20)
    cluster.finish(cluster.schedule(now=20).stopped.ids, now=20)
    cluster.revert("web", now=30)
    (back,) = cluster.schedule(now=30).placed
    cluster.set_node_status(back.node, "down", now=40)
    plan = cluster.schedule(now=40)
    assert ([a.index for a in plan.placed], len(plan.stopped)) == ([back.index], 0)


def test_an_unhealthy_copy_of_a_superseded_update_stops_although_nothing_can_replace_it():
    cluster, new, first = updating()
    cluster.set_node_mode([each.id for each in cluster.nodes()], "ineligible", now=20)
    assert not run(cluster, changed(new, payload="newer", canaries=1), now=20).stopped
    cluster.mark_unhealthy(first.placed.ids, now=30)
    assert [a.reason for a in cluster.schedule(now=30).stopped] == ["unhealthy"]


def test_a_restart_that_was_pending_does_not_put_off_the_deadline():
    cluster, _, first = updating(1, health_deadline=100, stop_first=True)
    cluster.set_node_mode(first.placed[0].node, "draining", now=50, deadline=0)
    cluster.finish(run(cluster, now=50).stopped.ids, now=60)
    assert run(cluster, now=60).due == 110


def test_a_drain_keeps_a_canary_that_its_floor_needs():
    cluster = cluster_of(node("a", 1000))
    web = job(canaries=1, count=2, drain_parallel=1)
    old = run(cluster, web).placed
    cluster.add_nodes(node("b", 1000))
    cluster.mark_healthy(run(cluster, changed(web, payload=2)).placed.ids, now=0)
    cluster.remove_nodes(old[0].node, now=1)
    cluster.set_node_mode("b", "draining", now=1, deadline=None)
    assert not run(cluster, now=1).stopped


def test_a_new_submission_does_not_put_off_the_stop_of_an_unhealthy_copy():
    cluster, new, first = updating(1)
    cluster.mark_unhealthy(first.placed.ids, now=20)
    cluster.set_node_mode([each.id for each in cluster.nodes()], "ineligible", now=20)
    plan = run(cluster, changed(new, payload="newer", canaries=1), now=20)
    assert [each.reason for each in plan.stopped] == ["unhealthy"]
