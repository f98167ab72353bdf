"""Estimates are kept from one question to the next, which must change no answer."""

from random import Random

import pytest

import fairpack as fp
from support.builders import job, node


def backlog(random):
    cluster = fp.Cluster()
    cluster.add_nodes(node(str(at), 4000) for at in range(3))
    for at in range(40):
        runtime = None if at % 13 == 12 else random.randrange(60, 3000)
        cpu = 5000 if at == 20 else random.randrange(500, 3500)
        fields = {"type": "batch", "user": f"u{at % 3}", "expected_runtime": runtime}
        cluster.submit(job(str(at), cpu, **fields), now=0)
    cluster.schedule(now=0)
    return cluster


@pytest.mark.parametrize("seed", range(4))
def test_each_answer_is_that_of_a_cluster_that_was_asked_nothing_else(seed):
    random = Random(seed)
    cluster, starts = backlog(random), set()
    for step in range(60):
        asked = str(random.randrange(40))
        assert cluster.explain(asked) == cluster.fork().explain(asked)
        if step % 7 == 0:
            with cluster.trial():
                cluster.add_nodes(node("extra", 64_000))
                assert cluster.queue() == cluster.fork().queue()
        if step % 9 == 0:
            queue = cluster.queue()
            assert queue == cluster.fork().queue()
            starts |= {entry.estimated_start for entry in queue}
        if step % 20 == 19:
            cluster.finish(cluster.allocations().ids[0], now=step)
    assert len(starts) > 20


def test_a_start_after_weeks_without_a_change_is_still_found():
    cluster = fp.Cluster()
    cluster.add_nodes(node("a", 4000))
    cluster.submit(job("long", 4000, type="batch", expected_runtime="90d"), now=0)
    cluster.schedule(now=0)
    for at in range(20):
        cluster.submit(job(str(at), 4000, type="batch", user=str(at)), now=at)
        cluster.schedule(now=at)
    assert cluster.explain("0").groups[0].queue.estimated_start == 90 * 86_400
