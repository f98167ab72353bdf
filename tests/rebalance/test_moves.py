"""How rounds carry moves out, and what becomes of those that go stale."""

import pickle

import pytest

import fairpack as fp
from support.builders import batch, changed, cluster_of, job, node, racks, run, settle

GPUS = [fp.Device("gpu", 2)]


def on_a(*jobs, **fields):
    """A cluster whose jobs all run on "a", with an empty "b" beside it."""
    cluster = cluster_of(node("a", **fields))
    run(cluster, *jobs)
    cluster.add_nodes(node("b", **fields))
    return cluster


def to_b(cluster, *ids, **options):
    return cluster.move([fp.Move(each, "a", "b") for each in ids], now=0, **options)


def statuses(cluster):
    cluster._engine.audit()
    return [move.status for move in cluster.moves()]


def test_a_service_moves_at_its_pace_and_keeps_its_floor():
    cluster = on_a(job(count=3, max_parallel=1))
    to_b(cluster, 1, 2, 3)
    plan = cluster.schedule(now=0)
    assert (plan.stopped.ids.tolist(), plan.placed[0].moved_from, plan.due) == ([1], 1, 300)
    cluster.finish(plan.stopped.ids, now=1)
    assert not cluster.schedule(now=1).placed
    assert statuses(cluster) == ["done", "waiting", "waiting"]
    cluster.mark_healthy(plan.placed.ids, now=2)
    assert cluster.schedule(now=2).stopped.ids.tolist() == [2]
    assert cluster.schedule(now=302).stopped.ids.tolist() == [3]


def test_with_surge_the_old_copy_stops_once_the_new_one_is_healthy():
    cluster = on_a(job(max_surge=1, min_available=1))
    to_b(cluster, 1)
    plan = cluster.schedule(now=0)
    assert ([each.node for each in plan.placed], list(plan.stopped)) == (["b"], [])
    cluster.mark_healthy(plan.placed.ids, now=1)
    assert [(each.id, each.reason) for each in cluster.schedule(now=1).stopped] == [(1, "moved")]
    cluster.finish(1, now=2)
    assert statuses(cluster) == ["done"]


def test_a_surge_copy_that_fails_leaves_the_old_one_running():
    cluster = on_a(job(max_surge=1, min_available=1))
    to_b(cluster, 1)
    cluster.finish(cluster.schedule(now=0).placed.ids, "failed", now=1)
    assert settle(cluster, 1).waiting == settle(cluster, 10_000).waiting == 0
    assert cluster.allocations().ids.tolist() == [1]
    assert "new copy stopped" in cluster.moves()[0].reason


@pytest.mark.parametrize("moved", [batch("b"), job(stop_first=True)])
def test_what_must_not_run_twice_waits_for_the_exit(moved):
    cluster = on_a(changed(moved, reschedule=fp.Reschedule(0)))
    to_b(cluster, 1)
    (new,) = cluster.schedule(now=0).placed
    assert (new.status, new.after) == ("pending", [1])
    assert cluster.finish(1, "failed", now=1).ids.tolist() == [new.id]


def test_a_move_needs_no_spare_quota():
    cluster = on_a(job(max_surge=1))
    cluster.set_user("default", quota={"cpu": 500})
    to_b(cluster, 1)
    settle(cluster)
    assert [each.node for each in cluster.allocations()] == ["b"]


def test_a_row_keeps_its_rules_and_its_measured_use():
    cluster = cluster_of(*racks(a=2, b=1), admission={"cpu": fp.Volatile(0.5)})
    cluster.place({"cpu": 1000}, [fp.Constraint("${meta.rack}", "=", "a")], "ann", now=0)
    cluster.report_usage(1, {"cpu": 600}, now=0)
    cluster.move(fp.Move(1, "a0", "a1"), now=0)
    (new,) = cluster.schedule(now=0).placed
    assert (new.user, new.reason, cluster.free("a1")["cpu"]) == ("ann", "moved", 7400)
    assert "do not suit" in cluster.move(fp.Move(new.id, "a1", "b0"), now=0)[0].reason


@pytest.mark.parametrize(
    ("kept", "rival"),
    [
        ({"cpu": 5000}, {"cpu": 4000}),
        ({"resources": {"gpu": 2}}, {"resources": {"gpu": 0.1}}),
        ({"ports": [fp.Port("http", 80)]}, {"ports": [fp.Port("web", 80)]}),
    ],
)
def test_the_targets_room_is_kept(kept, rival):
    cluster = on_a(job(**kept), devices=GPUS)
    to_b(cluster, 1)
    assert cluster.headroom(job(**rival).groups[0]).count == 0
    plan = run(cluster, job("rival", priority=100, **rival))
    assert [(each.job, each.node) for each in plan.placed] == [("web", "b")]


def test_other_work_gets_the_devices_that_are_not_kept():
    cluster = on_a(job(resources={"gpu": 1}), devices=GPUS)
    cluster.move(fp.Move(1, "a", "b", (0,)), now=0)
    assert cluster.place({"gpu": [1, 1]}, now=0).devices.tolist() == [(1,), ()]
    assert cluster.schedule(now=0).placed[0].devices == [0]


def test_a_system_job_may_take_kept_room():
    cluster = on_a(job(cpu=6000))
    to_b(cluster, 1)
    only_b = [fp.Constraint("${node.unique.id}", "=", "b")]
    plan = run(cluster, job("agent", 3000, type="system", constraints=only_b))
    assert ([each.job for each in plan.placed], statuses(cluster)) == (["agent"], ["dropped"])


def test_a_node_takes_no_work_until_it_has_been_emptied():
    cluster = on_a(job(cpu=6000))
    to_b(cluster, 1)
    assert run(cluster, job("late", 3000)).waiting == 1
    assert "closed for moves" in str(cluster.explain("late"))
    cluster.finish(1, now=1)
    assert [each.node for each in cluster.schedule(now=1).placed] == ["a"]


def test_a_move_waits_for_the_room_that_an_earlier_one_frees():
    cluster = cluster_of(node("a"), node("b"))
    run(cluster, job(cpu=5000, count=2))
    cluster.add_nodes(node("c"))
    cluster.move([fp.Move(2, "b", "c"), fp.Move(1, "a", "b")], now=0)
    assert run(cluster, job("rival", 5000)).stopped.ids.tolist() == [2]
    cluster.finish(2, now=1)
    assert [(each.job, each.node) for each in cluster.schedule(now=1).placed] == [("web", "b")]


def test_a_copy_enters_a_rack_only_once_the_last_has_exited():
    cluster = cluster_of(*racks(a=1, b=2, c=1))
    run(cluster, job(count=2, constraints=[fp.Constraint("${meta.rack}", "distinct_property")]))
    cluster.move([fp.Move(2, "b0", "c0"), fp.Move(1, "a0", "b1")], now=0)
    assert cluster.schedule(now=0).stopped.ids.tolist() == [2]
    cluster.finish(2, now=1)
    assert cluster.schedule(now=1).stopped.ids.tolist() == [1]


def test_room_that_is_made_for_a_job_goes_to_that_job():
    cluster = cluster_of(node("a"), node("b"))
    run(cluster, job(cpu=2000, count=4))
    run(cluster, batch("big", 8000, priority=1))
    cluster.move(cluster.rebalance("fit", job="big").moves, now=0)
    run(cluster, batch("small", 1000, count=8, priority=100))
    assert settle(cluster).waiting == 8
    assert len(cluster.allocations(job="big", status="running")) == 1


def test_a_replacement_is_offered_the_nodes_that_dropped_moves_had_closed():
    cluster = cluster_of(node("a"), node("b"))
    run(cluster, job(cpu=2000, count=2))
    run(cluster, batch("big", 8000))
    [move] = cluster.rebalance("fit", job="big").moves
    cluster.move([move], now=0)
    only_source = [fp.Constraint("${node.unique.id}", "=", move.source)]
    plan = run(cluster, job(cpu=2000, count=2, constraints=only_source))
    assert [each.node for each in plan.placed if each.job == "web"] == [move.source]


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        (lambda cluster: cluster.finish(1, now=0), "has ended"),
        (lambda cluster: cluster.stop("web", now=0), "has ended"),
        (lambda cluster: cluster.set_node_status("a", "down", now=0), "has ended"),
        (lambda cluster: cluster.remove_nodes("b", now=0), "takes no new work"),
        (lambda cluster: cluster.set_node_mode("b", "ineligible", now=0), "takes no new work"),
        (lambda cluster: cluster.update_nodes(node("b", 500)), "do not suit"),
        (lambda it: it.adopt(fp.Adoption("b", resources={"cpu": 7500}), now=0), "no room"),
        (lambda cluster: cluster.submit(job(payload=2), now=0), "update"),
        (lambda cluster: cluster.submit(job(preemptible=False), now=0), "not preemptible"),
        (lambda cluster: cluster.cancel_moves(now=0), "cancelled"),
    ],
)
def test_a_stale_move_is_dropped_and_keeps_nothing(event, reason):
    cluster = on_a(job())
    untouched = cluster.fork()
    to_b(cluster, 1)
    for each in (cluster, untouched):
        event(each)
        settle(each)
        each.gc(now=0, force=True)
    assert statuses(cluster) == ["dropped"]
    assert reason in cluster.moves()[0].reason
    assert cluster.allocations() == untouched.allocations()
    assert cluster.headroom(job().groups[0]) == untouched.headroom(job().groups[0])


def test_moves_that_make_no_progress_lapse():
    cluster = on_a(job(count=2, max_parallel=1))
    cluster.configure(fp.Config(assume_healthy_after=None))
    to_b(cluster, 1, 2, progress_deadline=100)
    assert cluster.schedule(now=50).due == 150
    assert cluster.schedule(now=150).due is None
    assert statuses(cluster) == ["started", "dropped"]
    assert cluster.place({"cpu": 6000}, now=150, prefer=["a"]).nodes[0] == "a"


def test_moves_survive_a_restart(tmp_path):
    on_a(job(count=2, max_parallel=1)).save(tmp_path / "state.db")
    with fp.Cluster.open(tmp_path / "state.db") as cluster:
        to_b(cluster, 1, 2)
        plan = cluster.schedule(now=0)
    assert pickle.loads(pickle.dumps(plan)).placed[0].moved_from == 1
    with fp.Cluster.open(tmp_path / "state.db") as cluster:
        assert statuses(cluster) == ["started", "waiting"]
        settle(cluster)
        assert [each.node for each in cluster.allocations()] == ["b", "b"]


def test_moves_follow_their_nodes_when_removed_ones_are_collected():
    cluster = cluster_of(node("gone", 1), node("a"))
    run(cluster, job())
    cluster.add_nodes(node("b"))
    to_b(cluster, 1)
    cluster.remove_nodes("gone", now=0)
    cluster.gc(now=0, force=True)
    assert [each.node for each in cluster.schedule(now=0).placed] == ["b"]


def test_giving_moves_again_is_harmless_and_old_records_go():
    cluster = on_a(job(count=2))
    assert to_b(cluster, 1) == to_b(cluster, 1) == cluster.moves()
    settle(cluster)
    to_b(cluster, 2)
    assert [move.allocation for move in cluster.moves()] == [2]


@pytest.mark.parametrize(
    ("bad", "error", "message"),
    [
        (fp.Move(99, "a", "b"), fp.InputError, r"moves\[1\].allocation: .*99 was never issued"),
        (fp.Move(2, "x", "b"), fp.NotFoundError, r"moves\[1\].source: there is no node"),
        (fp.Move(2, "a", "x"), fp.NotFoundError, r"moves\[1\].target: there is no node"),
        (fp.Move(2, "a", "a"), fp.InputError, "must not be the source"),
        (fp.Move(1, "a", "b"), fp.InputError, "given twice"),
        (fp.Move(2, "a", "b", (-1,)), fp.InputError, "devices"),
        ((2, "a", "b"), fp.InputError, "must be a fairpack.Move"),
    ],
)
def test_a_bad_move_names_its_fault_and_nothing_is_applied(bad, error, message):
    cluster = on_a(job(count=2))
    before = cluster.snapshot()
    with pytest.raises(error, match=message):
        cluster.move([fp.Move(1, "a", "b"), bad], now=5)
    assert cluster.snapshot() == before


def test_a_move_that_cannot_fit_keeps_no_room_from_a_copy_that_restarts():
    cluster = cluster_of(node("a", 4000), node("b", 2000))
    cluster.submit([job("large", count=2), job("small", 500, count=2, max_parallel=1)], now=0)
    work = [fp.Adoption(name, each, "app") for each in ("large", "small") for name in "ab"]
    cluster.adopt(work, now=0)
    cluster.schedule(now=0)
    cluster.finish([4], "failed", now=0)
    to_b(cluster, 3, 1)
    plan = cluster.schedule(now=30)
    assert ([each.reason for each in plan.placed], len(plan.stopped)) == (["rescheduled"], 0)
    assert statuses(cluster) == ["waiting", "dropped"]


def test_the_move_of_a_victim_is_dropped():
    cluster = cluster_of(node("a"), preemption=fp.Preemption())
    run(cluster, job(cpu=2000, priority=10), job("stays", 100, preemptible=False))
    cluster.add_nodes(node("b", 2000))
    to_b(cluster, *cluster.allocations(job="web").ids.tolist())
    run(cluster, job("urgent", 7000, priority=90))
    assert [move.reason for move in cluster.moves()] == ["the allocation was chosen for preemption"]
