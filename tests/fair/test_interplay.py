"""Holds, quotas, gangs and preemption where they meet. The simulation found each of these cases."""

from support.builders import cluster_of, job, node, run

import fairpack as fp


def batch(name, cpu=1000, **fields):
    return job(name, cpu, type="batch", **fields)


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
