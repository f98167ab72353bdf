import pytest

import fairpack as fp
from support.builders import cluster_of, job, node, nodes_of, run, settle


@pytest.fixture
def cluster():
    """Everything goes to `a` while it can."""
    return cluster_of(node("a"), node("b", 64_000))


@pytest.mark.parametrize("kind", ["service", "batch"])
@pytest.mark.parametrize("removed", [False, True])
def test_lost_work_is_replaced_at_once_and_spends_no_attempt(cluster, kind, removed):
    run(cluster, job(type=kind, reschedule=fp.Reschedule(attempts=0)))
    lost = cluster.remove_nodes("a", 1) if removed else cluster.set_node_status("a", "down", 1)
    assert [(a.status, a.reason) for a in lost] == [("lost", "node lost")]
    assert nodes_of(cluster.schedule(now=1).placed) == ["b"]
    cluster.finish(lost.ids, now=2)
    assert cluster.allocations(status="lost") == lost


def test_a_disconnected_or_ineligible_node_keeps_its_work_and_takes_no_more(cluster):
    run(cluster, job("old"))
    for change, state in [("set_node_status", "disconnected"), ("set_node_mode", "ineligible")]:
        with cluster.trial():
            getattr(cluster, change)("a", state, now=1)
            plan = run(cluster, job("new"), now=10**6)
            assert (nodes_of(plan.placed), plan.stopped) == (["b"], [])


def test_a_node_that_flaps_or_is_described_again_stays_drained(cluster):
    cluster.set_node_mode("a", "draining", now=0)
    cluster.set_node_status("a", "down", now=1)
    cluster.set_node_status("a", "ready", now=2)
    cluster.add_nodes(node("a"))
    cluster.update_nodes(node("a", 7000))
    assert nodes_of(run(cluster, job(), now=2).placed) == ["b"]
    assert cluster.node("a") == node("a", 7000, mode="draining")


@pytest.mark.parametrize("kind", ["batch", "sysbatch"])
def test_a_drain_moves_services_lets_batch_finish_and_stops_system_jobs_last(cluster, kind):
    run(cluster, job(), job("finite", type=kind), job("agent", type="system"))
    cluster.set_node_mode("a", "draining", now=0, deadline="10m")
    plan = cluster.schedule(now=0)
    assert ([a.job for a in plan.stopped], nodes_of(plan.placed), plan.due) == (["web"], ["b"], 600)
    with cluster.trial():
        cluster.finish(cluster.allocations(node="a", job="finite").ids, now=1)
        plan = cluster.schedule(now=1)
        assert ([a.job for a in plan.stopped], plan.due) == (["agent"], None)
    cluster.set_node_mode("a", "draining", now=500, deadline="10m")
    assert {a.job for a in cluster.schedule(now=600).stopped} == {"finite", "agent"}


def test_a_drain_keeps_to_max_parallel():
    cluster = cluster_of(node("a"))
    run(cluster, job(count=3, max_parallel=1))
    cluster.set_node_mode("a", "draining", now=0, deadline=None)
    assert len(cluster.schedule(now=0).stopped) == 1
    assert settle(cluster).waiting == 1
    cluster.add_nodes(node("b"))
    settle(cluster)
    assert nodes_of(cluster.allocations()) == ["b"] * 3


def test_a_system_job_follows_the_nodes(cluster):
    agent = job(type="system", constraints=[fp.Constraint("${meta.skip}", "is_not_set")])
    assert nodes_of(run(cluster, agent).placed) == ["a", "b"]
    cluster.add_nodes([node("c"), node("tiny", 1)])
    cluster.update_nodes(node("a", meta={"skip": "yes"}))
    cluster.set_node_status("b", "down", now=1)
    plan = cluster.schedule(now=1)
    assert (nodes_of(plan.placed), nodes_of(plan.stopped), plan.waiting) == (["c"], ["a"], 1)
    cluster.set_node_status("b", "ready", now=2)
    assert nodes_of(cluster.schedule(now=2).placed) == ["b"]


def test_a_node_that_shrinks_keeps_its_work_and_takes_no_more(cluster):
    run(cluster, job())
    cluster.update_nodes(node("a", 500))
    plan = run(cluster, job("no cpu", cpu=0))
    assert (nodes_of(plan.placed), plan.stopped, cluster.free("a")["cpu"]) == (["b"], [], -500)


def test_a_removed_node_comes_back_as_a_new_one(cluster):
    cluster.set_node_mode("a", "draining", now=0)
    cluster.remove_nodes("a", now=0)
    with pytest.raises(fp.NotFoundError):
        cluster.free("a")
    cluster.add_nodes(node("a"))
    assert cluster.nodes() == [node("b", 64_000), node("a")]


def test_adopted_copies_count_even_on_an_overfull_node(cluster):
    cluster.submit(job(cpu=5000, count=3), now=0)
    adopted = cluster.adopt([fp.Adoption("a", "web", index=at) for at in (2, 2)], now=0)
    plan = cluster.schedule(now=0)
    assert ([a.index for a in adopted], cluster.free("a")["cpu"]) == ([2, 0], -2000)
    assert ([(a.index, a.node) for a in plan.placed], plan.stopped) == ([(1, "b")], [])


def test_adopted_work_holds_its_devices_and_ports():
    cluster = cluster_of(node("n", resources={"gpu": 2}))
    cluster.adopt(fp.Adoption("n", resources={"gpu": 1}, devices=[0], ports={"x": 20_000}), now=0)
    (placed,) = run(cluster, job(resources={"gpu": 1}, ports=[fp.Port("http")])).placed
    assert (placed.devices, placed.ports) == ([1], {"http": 20_001})


def test_an_external_id_makes_adoption_safe_to_retry(cluster):
    cluster.submit(job(type="system"), now=0)
    work = [fp.Adoption("a", "web", external_id="x"), fp.Adoption("b", "web", external_id="y")]
    cluster.adopt(work[0], now=0)
    assert cluster.adopt(work, now=0) == cluster.adopt(work, now=0) == cluster.allocations()
