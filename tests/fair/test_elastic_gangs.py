"""With `min_count`, a gang starts at its minimum, grows, and gives up spare members one by one."""

import pytest

import fairpack as fp
from support.builders import cluster_of, group, job, node, nodes_of, per_rack, racks, run, settle


def elastic(**fields):
    return job("train", **{"count": 6, "min_count": 3, "gang": True, "type": "batch"} | fields)


def small_nodes(count, **config):
    return cluster_of(*(node(f"n{at}", 1000) for at in range(count)), **config)


def members(cluster):
    return len(cluster.allocations(job="train", status="running"))


@pytest.mark.parametrize(("room", "started"), [(2, 0), (3, 3), (4, 4), (9, 6)])
def test_it_starts_with_what_fits_if_that_is_its_minimum(room, started):
    assert len(run(small_nodes(room), elastic()).placed) == started


def test_it_grows_as_room_comes():
    cluster = small_nodes(3)
    run(cluster, elastic())
    cluster.add_nodes(node("more", 2000))
    plan = run(cluster, now=1)
    assert (nodes_of(plan.placed), len(plan.stopped), plan.waiting) == (["more"] * 2, 0, 1)


def test_further_members_take_turns_with_other_users():
    cluster = small_nodes(8)
    run(cluster, elastic(count=8), job("other", count=8, user="b"))
    assert members(cluster) == 4


def test_every_group_needs_its_minimum_before_any_grows():
    groups = [group("worker", count=6, min_count=2), group("server", count=2)]
    plan = run(small_nodes(5), fp.Job("train", groups, "batch", gang=True))
    assert sorted(each.group for each in plan.placed) == ["server"] * 2 + ["worker"] * 3


@pytest.mark.parametrize(("claimed", "left"), [(1, 5), (3, 3), (4, 0)])
def test_preemption_takes_spare_members_before_the_whole(claimed, left):
    cluster = small_nodes(6, preemption=fp.Preemption())
    run(cluster, elastic(priority=10))
    run(cluster, job("urgent", count=claimed, priority=90), now=100)
    settle(cluster, now=100)
    assert members(cluster) == left


@pytest.mark.parametrize("cause", ["fails", "is lost", "is drained", "is evicted"])
@pytest.mark.parametrize(("nodes", "others_go_on"), [(4, True), (3, False)])
def test_it_breaks_only_when_it_falls_below_its_minimum(cause, nodes, others_go_on):
    cluster = small_nodes(nodes)
    first, *others = run(cluster, elastic(type="service")).placed
    match cause:
        case "fails":
            cluster.finish([first.id], "failed", now=1)
        case "is lost":
            cluster.remove_nodes(first.node, now=1)
        case "is drained":
            cluster.set_node_mode(first.node, "draining", now=1)
        case "is evicted":
            cluster.evict([first.id], now=1)
    stopped = {each.id for each in run(cluster, now=1).stopped} - {first.id}
    assert stopped == (set() if others_go_on else {each.id for each in others})


def test_it_does_not_grow_once_a_member_has_completed():
    cluster = small_nodes(4)
    first, *rest = run(cluster, elastic()).placed.ids
    cluster.finish([first], now=1)
    assert not run(cluster, now=1).placed
    cluster.finish(rest, now=2)
    plan = run(cluster, now=2)
    assert (len(plan.placed), plan.waiting) == (0, 0)


def test_it_prefers_a_rack_with_room_for_all_that_it_wants():
    cluster = cluster_of(*racks(1000, a=3, b=6, c=9))
    assert per_rack(run(cluster, elastic(topology=["${meta.rack}"])).placed) == {"b": 6}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"gang": False}, "needs gang"),
        ({"min_count": 0}, "at least 1"),
        ({"count": 2}, "count of 2"),
    ],
)
def test_a_minimum_that_makes_no_sense_is_refused(fields, cause):
    with pytest.raises(fp.InputError, match=f"min_count.*{cause}"):
        cluster_of().submit(elastic(**fields))
