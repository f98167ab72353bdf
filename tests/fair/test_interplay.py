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
