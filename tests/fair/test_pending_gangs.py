"""A pending gang starts when all the exits in its plan have come, even if its job changes."""

import pytest

from support.builders import job, node, preempting, run


def gang(**fields):
    return job("gang", 4000, **({"count": 3, "gang": True, "priority": 90} | fields))


@pytest.fixture
def cluster():
    """One member has free room, and two wait for a victim each: allocations 1 and 2."""
    cluster = preempting(*(node(name, 4000) for name in "abc"))
    run(cluster, job("low", 4000, count=2, priority=10))
    assert [member.after for member in run(cluster, gang()).placed] == [[1, 2]] * 3
    return cluster


@pytest.mark.parametrize("exits", [(1, 2), (2, 1)])
@pytest.mark.parametrize(("change", "members"), [({"gang": False}, 3), ({"count": 2}, 2)])
def test_members_start_at_the_last_exit(cluster, change, members, exits):
    run(cluster, gang(**change))
    assert not cluster.finish(exits[0], now=0)
    assert len(cluster.finish(exits[1], now=0)) == members
    cluster._engine.audit()


@pytest.mark.parametrize("left", [1, 7])
def test_those_left_of_a_large_gang_still_wait_for_every_exit(left):
    cluster = preempting(*(node(str(at), 4000) for at in range(40)))
    run(cluster, job("low", 4000, count=40, priority=10))
    *others, last = run(cluster, gang(count=40)).stopped.ids
    run(cluster, gang(count=left))
    assert not cluster.finish(others, now=0)
    assert len(cluster.finish(last, now=0)) == left
