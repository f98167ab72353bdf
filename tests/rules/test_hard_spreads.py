"""`Spread(max_skew=)`."""

import pytest

import fairpack as fp
from support.builders import cluster_of, group, job, node, per_rack, preempting, racks, run, settle

RACK = "${meta.rack}"
WEB = {"app": "web"}


def even(max_skew=1, **fields):
    return [fp.Spread(RACK, max_skew=max_skew, **fields)]


@pytest.mark.parametrize("gang", [False, True])
@pytest.mark.parametrize("selector", [None, WEB])
@pytest.mark.parametrize(("max_skew", "expected"), [(1, (2, 3, 3)), (3, (2, 5, 5))])
def test_the_rack_with_least_room_limits_the_others(max_skew, expected, selector, gang):
    cluster = cluster_of(*racks(cpu=2000, a=1, b=3, c=4), node("bare"))
    fields = {"labels": WEB, "spreads": even(max_skew, selector=selector)}
    total = sum(expected)
    assert cluster.headroom(group(**fields)).count == total
    with cluster.trial():
        assert len(run(cluster, job(count=total + 1, gang=gang, **fields)).placed) == (
            0 if gang else total
        )
        assert gang or cluster.explain("web").groups[0].verdict in ("limited", "no_room")
    plan = run(cluster, job(count=total, gang=gang, **fields))
    assert per_rack(plan.placed) == dict(zip("abc", expected, strict=True))


def test_a_dead_rack_holds_the_others_back_until_it_is_removed():
    cluster = cluster_of(*racks(a=1, b=1, c=1))
    run(cluster, job(count=6, spreads=even()))
    cluster.set_node_status("c0", "down", now=0)
    assert run(cluster).waiting == 2
    assert "the fewest are where no node takes work" in str(cluster.explain("web"))
    cluster.remove_nodes("c0", now=0)
    assert per_rack(run(cluster).placed) == {"a": 1, "b": 1}


def test_removing_a_full_rack_wakes_what_it_held_back():
    cluster = cluster_of(*racks(a=1), node("small", cpu=1000, meta={"rack": "s"}))
    run(cluster, job("other", prefer=["small"], type="batch"))
    assert run(cluster, job(count=3, labels=WEB, spreads=even(selector=WEB))).waiting == 2
    cluster.remove_nodes("small", now=0)
    assert run(cluster).waiting == 0


@pytest.mark.parametrize(
    ("options", "placed"),
    [
        ({}, 1),
        ({"honor_taints": True}, 5),
        ({"honor_taints": True, "honor_constraints": False}, 1),
        ({"honor_taints": True, "min_domains": 2}, 1),
    ],
)
def test_which_nodes_make_up_the_domains(options, placed):
    cluster = cluster_of(
        *racks(a=1, b=1),
        node("tainted", meta={"rack": "t"}, taints=[fp.Taint("x")]),
        node("other-pool", meta={"rack": "p"}, pool="p"),
    )
    not_b = [fp.Constraint(RACK, "!=", "b")]
    plan = run(cluster, job(count=5, constraints=not_b, spreads=even(**options)))
    assert per_rack(plan.placed) == {"a": placed}


def test_jobs_that_share_a_selector_take_turns_until_all_are_placed():
    cluster = cluster_of(*racks(a=1, b=1))
    spreads = even(selector=WEB, honor_constraints=False)
    jobs = [
        job(
            rack, count=5, labels=WEB, spreads=spreads, constraints=[fp.Constraint(RACK, "=", rack)]
        )
        for rack in "ab"
    ]
    assert per_rack(run(cluster, *jobs).placed) == {"a": 5, "b": 5}


def test_a_claimant_evicts_the_copies_that_make_the_skew():
    cluster = preempting(*racks(a=1), node("full", cpu=0, meta={"rack": "f"}))
    run(cluster, job("old", count=2, labels=WEB, priority=1))
    plan = run(cluster, job(labels=WEB, spreads=even(2, selector=WEB)))
    assert (len(plan.placed), [each.job for each in plan.stopped]) == (1, ["old"])


def test_a_move_never_widens_the_skew():
    cluster = cluster_of(*racks(a=2, b=1, c=1))
    run(cluster, job(count=3, spreads=even()))
    assert not cluster.rebalance("consolidate").moves
    first = cluster.allocations(node="a0")[0]
    cluster.move([fp.Move(first.id, "a0", "b0")], now=0)
    settle(cluster)
    assert cluster.moves()[0].status == "dropped"
    cluster.move([fp.Move(first.id, "a0", "a1")], now=0)
    settle(cluster)
    assert cluster.moves()[-1].status == "done"


@pytest.mark.parametrize(
    ("spread", "message"),
    [
        (fp.Spread(RACK, max_skew=0), "max_skew: must be at least 1"),
        (fp.Spread(RACK, min_domains=2), "min_domains: needs a max_skew"),
        (fp.Spread(RACK, targets={"a": 50}, max_skew=1), "targets: cannot be set with"),
    ],
)
def test_bad_spreads_are_refused(spread, message):
    with pytest.raises(fp.InputError, match=message):
        fp.Cluster().submit(job(spreads=[spread]), now=0)


@pytest.mark.parametrize(("narrows", "placed"), [(True, 3), (False, 1)])
def test_a_constraint_may_leave_the_domains_as_they_are(narrows, placed):
    in_a = [fp.Constraint(RACK, "=", "a", narrows_spreads=narrows)]
    plan = run(cluster_of(*racks(a=1, b=1)), job(count=3, constraints=in_a, spreads=even()))
    assert per_rack(plan.placed) == {"a": placed}


def test_a_victim_is_not_reprieved_against_the_hard_spread_of_a_stable_version():
    cluster = preempting(node("n", meta={"zone": "a"}))
    spread = fp.Spread("${meta.zone}", max_skew=1, selector="peer", min_domains=2)
    fields = {"spreads": [spread], "max_surge": 1}
    run(cluster, job(**fields), job("peers", count=2, labels={"peer": ""}, priority=1))
    nowhere = [fp.Constraint("${meta.disk}", "=", "none")]
    plan = run(cluster, job(count=2, payload="new", constraints=nowhere, **fields))
    assert [each.job for each in plan.placed] == ["web"]
    assert [each.job for each in plan.stopped] == ["peers"]


def test_a_victim_is_not_reprieved_against_its_own_hard_spread():
    cluster = preempting(node("n", 4000, meta={"rack": "a"}), node("tiny", 1, meta={"rack": "b"}))
    web = job(cpu=500, count=2, user="ann", spreads=[fp.Spread(RACK, max_skew=1)])
    run(cluster, web, job("large", 3500, user="bob"))
    plan = run(cluster, job("new", 100, user="ann", priority=90), now=100)
    assert [each.job for each in plan.placed] == ["new", "web"]
    assert [each.job for each in plan.stopped] == ["web", "large"]
