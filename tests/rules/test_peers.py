"""`apart_from` and `near`, alone and with the features that ask where work may go."""

import pytest

import fairpack as fp
from support.builders import (
    batch,
    changed,
    cluster_of,
    group,
    job,
    node,
    nodes_of,
    per_rack,
    preempting,
    racks,
    run,
    settle,
)

RACK = "${meta.rack}"
DB = {"app": "db"}
BY_NODE, BY_RACK = [fp.Peers(DB)], [fp.Peers(DB, RACK)]


def nodes_by_job(allocations):
    return {each.job: each.node for each in allocations}


@pytest.mark.parametrize(
    ("selector", "matches"),
    [
        ({}, True),
        ("", True),
        ({"app": "db", "tier": ""}, True),
        ({"app": "db", "tier": "1"}, False),
        ("app==db", True),
        ("app != db", False),
        ("other!=db", True),
        ("tier=", True),
        ("app in (web, db), tier", True),
        ("app in (web),tier", False),
        ("app notin (web,db)", False),
        ("other notin (db)", True),
        ("!tier", False),
        ("!other", True),
        ("app,!app", False),
    ],
)
def test_what_a_selector_matches(selector, matches):
    cluster = cluster_of(node("n"))
    run(cluster, job("db", labels={"app": "db", "tier": ""}))
    assert run(cluster, job(apart_from=[fp.Peers(selector)])).waiting == matches
    again = fp.Cluster.restore(cluster.snapshot())
    assert again.job("web") == cluster.job("web")
    assert again.schedule(now=0).waiting == matches


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"near": [fp.Peers("app in db")]}, r"near\[0\].selector: .*not one of key=value"),
        ({"near": [fp.Peers("app in (a")]}, "not one of key=value"),
        ({"near": [fp.Peers("=db")]}, "not one of key=value"),
        ({"near": [fp.Peers({"app": "a,b"})]}, "cannot be in a label"),
        ({"near": [fp.Peers(["app"])]}, "a mapping of labels"),
        ({"near": [fp.Peers(DB, "rack")]}, r"within: .*did you mean \"\$\{meta.rack\}\""),
        ({"apart_from": [fp.Peers(DB, weight=0)]}, r"apart_from\[0\].weight: must be from 1"),
        ({"labels": {"a b": "c"}}, "cannot be in a label"),
        ({"labels": {"": "c"}}, "must not be empty"),
        ({"replace": False, "canaries": 1}, "canaries: .*needs replace=True"),
        ({"replace": False, "health_deadline": 60}, "health_deadline: .*needs replace=True"),
        ({"replace": False, "max_surge": 1}, "max_surge: .*needs replace=True"),
    ],
)
def test_bad_rules_are_refused(fields, message):
    with pytest.raises(fp.InputError, match=message):
        fp.Cluster().submit(job(**fields), now=0)


def test_anti_affinity_binds_both_sides():
    cluster = cluster_of(*racks(a=2, b=1))
    run(cluster, job("shy", apart_from=BY_RACK))
    assert nodes_of(run(cluster, job("db", count=3, labels=DB)).placed) == ["b0"] * 3
    assert set(cluster.place({"cpu": [1, 1]}, labels=DB, now=0).nodes) == {"b0"}
    assert cluster.place({"cpu": 1}, prefer=["a0"], now=0).nodes[0] == "a0"
    [why] = cluster.explain("db", node="a1").groups[0].reasons
    assert str(why) == (
        'anti-affinity to app=db within ${meta.rack}: the node has "a"; '
        "work there must be apart from it"
    )


def test_an_empty_selector_keeps_a_node_to_one_copy():
    cluster = cluster_of(node("a"), node("b"), node("c"))
    cluster.place({"cpu": 1}, now=0)
    plan = run(cluster, job(count=3, apart_from=[fp.Peers({})]))
    assert (nodes_of(plan.placed), plan.waiting) == (["b", "c"], 1)
    assert set(cluster.place({"cpu": [1, 1]}, now=0).nodes) == {"a"}


def test_a_node_without_the_property_is_apart_from_all_and_near_none():
    cluster = cluster_of(node("bare"))
    run(cluster, job("db", labels=DB))
    plan = run(cluster, job("apart", apart_from=BY_RACK), job("near", near=BY_RACK))
    assert [each.job for each in plan.placed] == ["apart"]
    assert cluster.explain("near").groups[0].verdict == "never_fits"


def test_a_copy_starts_beside_a_stopping_peer_only_once_it_has_exited():
    cluster = cluster_of(*racks(a=2, b=1))
    [db] = run(cluster, job("db", labels=DB)).placed
    cluster.stop("db", now=0)
    plan = run(cluster, job(count=2, labels=DB, apart_from=BY_RACK))
    assert [(each.node[0], each.status) for each in plan.placed] == [
        ("b", "running"),
        ("a", "pending"),
    ]
    assert list(cluster.finish(db.id, now=1).ids) == [plan.placed[1].id]


def test_the_first_of_its_kind_goes_anywhere_and_the_rest_follow():
    cluster = cluster_of(*racks(cpu=2000, a=2, b=2))
    plan = run(cluster, job(count=5, labels=DB, near=BY_RACK))
    assert (per_rack(plan.placed), plan.waiting) == ({"a": 4}, 1)


@pytest.mark.parametrize("overtake", [True, False])
def test_a_placement_wakes_what_waited_for_it_ahead_of_later_work(overtake):
    cluster = cluster_of(node("n", cpu=2000), fair_share=fp.FairShare(overtake=overtake))
    assert run(cluster, job("cache", near=BY_NODE)).waiting == 1
    assert "is blocked by affinity to app=db" in str(cluster.explain("cache"))
    plan = run(cluster, job("db", labels=DB), job("other"))
    assert [each.job for each in plan.placed] == ["db", "cache"]


@pytest.mark.parametrize("change", ["exit", "labels", "row"])
def test_a_change_elsewhere_in_the_domain_wakes_waiting_work(change):
    cluster = cluster_of(node("tiny", cpu=100, meta={"rack": "a"}), *racks(a=1))
    db = batch("db", 100, labels=DB)
    [peer] = run(cluster, db).placed
    near_a_row = [fp.Peers("row", RACK)]
    waiting = job(near=near_a_row) if change == "row" else job(apart_from=BY_RACK)
    assert (peer.node, run(cluster, waiting).waiting, run(cluster).waiting) == ("tiny", 1, 1)
    if change == "exit":
        cluster.finish(peer.id, now=0)
    elif change == "labels":
        cluster.submit(changed(db, labels={}), now=0)
    else:
        cluster.place({"memory": 1}, labels={"row": ""}, now=0)
    plan = run(cluster)
    assert (nodes_of(plan.placed), list(plan.stopped)) == (["a0"], [])


def test_preferences_score_and_never_block():
    cluster = cluster_of(*racks(a=1, b=1))
    run(cluster, job("db", labels=DB, prefer=["b0"]))
    near, apart = [fp.Peers(DB, RACK, 50)], [fp.Peers(DB, weight=50)]
    plan = run(cluster, job("near", near=near), job("apart", apart_from=apart))
    assert nodes_by_job(plan.placed) == {"near": "b0", "apart": "a0"}
    assert cluster.explain("near").groups[0].best[0].score.peers == pytest.approx(2, abs=0.01)
    assert run(cluster, job("many", count=12, apart_from=apart)).waiting == 0


def test_only_a_new_rule_replaces_the_copies_that_break_it():
    cluster = cluster_of(node("a"))
    web = job(count=2, labels=DB)
    run(cluster, web)
    cluster.add_nodes([node("b"), node("c")])
    plan = run(cluster, changed(web, apart_from=BY_NODE))
    assert [(each.index, each.reason) for each in plan.stopped] == [(1, "rules changed")]
    settle(cluster)
    cluster.adopt(fp.Adoption("a", "web"), now=0)
    plan = run(cluster, changed(web, apart_from=BY_NODE, count=3))
    assert not plan.placed and not plan.stopped


def test_a_new_rule_spares_a_copy_that_is_near_a_stopping_peer():
    cluster = cluster_of(node("a"))
    run(cluster, job("db", labels=DB), web := job())
    cluster.stop("db", now=0)
    cluster.schedule(now=0)
    assert not run(cluster, changed(web, near=BY_NODE)).stopped


def test_a_claimant_evicts_the_peer_that_is_in_its_way_and_that_settles():
    cluster = preempting(node("n"))
    run(cluster, job("db", labels=DB, priority=-5), job("bystander", priority=-9))
    plan = run(cluster, job(apart_from=BY_NODE, priority=0))
    assert ([each.job for each in plan.stopped], plan.placed[0].status) == (["db"], "pending")
    assert settle(cluster).waiting == 1
    assert {each.job for each in cluster.allocations()} == {"web", "bystander"}


def test_a_claimant_spares_the_peer_that_it_must_be_near():
    cluster = preempting(node("n", cpu=2000))
    run(cluster, job("db", labels=DB, priority=1), job("other", priority=2))
    assert [each.job for each in run(cluster, job(near=BY_NODE)).stopped] == ["other"]


def test_a_job_that_may_not_preempt_does_not_hold_up_one_that_may():
    cluster = preempting(node("n", cpu=1000))
    run(cluster, job("low", priority=-(2**31)))
    plan = run(cluster, job("meek", priority=2**31 - 1, may_preempt=False), job("bold"))
    assert [each.job for each in plan.placed] == ["bold"]


def test_a_gang_places_a_group_after_those_that_it_must_be_near():
    cluster = cluster_of(*racks(cpu=3000, a=2, b=2))
    groups = [
        group("last", 2000, near=[fp.Peers("middle", RACK)]),
        group("middle", labels={"middle": ""}, near=BY_NODE),
        group("first", 500, labels=DB),
    ]
    placed = run(cluster, fp.Job("gang", groups, gang=True)).placed
    assert [each.group for each in placed] == ["first", "middle", "last"]
    assert len(per_rack(placed)) == 1


@pytest.mark.parametrize(
    ("fields", "count"),
    [
        ({"apart_from": BY_RACK}, 16),
        ({"apart_from": BY_RACK, "labels": DB}, 2),
        ({"apart_from": BY_NODE, "labels": DB}, 3),
        ({"near": BY_NODE}, 7),
        ({"near": BY_RACK}, 15),
    ],
)
def test_headroom_is_what_can_be_placed(fields, count):
    cluster = cluster_of(*racks(a=2, b=1, c=1))
    run(cluster, job("db", labels=DB))
    assert cluster.headroom(group(**fields)).count == count
    assert len(run(cluster, job(count=99, **fields)).placed) == count


def test_rebalancing_keeps_peers_apart_and_leaves_none_alone():
    cluster = cluster_of(*(node(name) for name in "abcd"))
    jobs = [
        job("db", labels=DB, prefer=["a"]),
        job("cache", near=BY_NODE, preemptible=False),
        job("shy", apart_from=BY_NODE, prefer=["b"]),
        job("large", 5000, prefer=["c"], preemptible=False),
    ]
    run(cluster, *jobs)
    cluster.place({"cpu": 500}, labels=DB, prefer=["d"], now=0)
    plan = cluster.rebalance("consolidate")
    assert {(move.source, move.target) for move in plan.moves} == {("b", "c"), ("d", "a")}
    cluster.move(plan.moves, now=0)
    settle(cluster)
    assert {status.status for status in cluster.moves()} == {"done"}


@pytest.mark.parametrize("rule", [BY_NODE, BY_RACK])
def test_a_stream_of_peers_does_not_starve_a_job_that_must_be_apart_from_them(rule):
    cluster = cluster_of(*racks(a=2, b=2))
    spread = {"labels": DB, "constraints": [fp.Constraint(operator="distinct_hosts")]}
    running = [run(cluster, batch("db", count=4, **spread)).placed]
    assert run(cluster, job(apart_from=rule)).waiting == 1
    for now in (600, 1200, 1800, 2400):
        running.append(run(cluster, batch(f"db{now}", count=4, **spread), now=now).placed)
        cluster.finish([each.id for each in running.pop(0) if each.job != "web"], now=now)
        cluster.schedule(now=now)
    assert len(cluster.allocations(job="web")) == 1


def test_a_hold_ends_once_a_peer_that_never_exits_has_come_between():
    cluster = cluster_of(node("large", meta={"rack": "a"}), node("small", 100, meta={"rack": "a"}))
    run(cluster, batch("first", 4000))
    run(cluster, batch("shy", 8000, apart_from=BY_RACK))
    cluster.schedule(now=3600)
    assert list(cluster.queue()[0].held) == ["large"]
    on_small = [fp.Constraint("${node.unique.id}", "=", "small")]
    daemon = job("daemon", 100, type="system", labels=DB, constraints=on_small)
    assert len(run(cluster, daemon, now=3601).placed) == 1
    assert not cluster.queue()[0].held


def test_no_room_is_held_for_a_gang_that_only_waits_to_be_the_first_of_its_kind():
    cluster = cluster_of(node("here"), node("there", pool="other"))
    [db] = run(cluster, batch("db", labels=DB, pool="other")).placed
    run(cluster, batch("gang", 4000, count=2, gang=True, labels=DB, near=BY_NODE))
    cluster.schedule(now=3600)
    [small] = run(cluster, batch("small"), now=3600).placed
    cluster.finish([db.id, small.id], now=3601)
    assert nodes_of(cluster.schedule(now=3601).placed) == ["here", "here"]


@pytest.mark.parametrize("strategy", ["binpack", "tight"])
def test_a_copy_waits_on_one_node_for_a_peer_to_exit_from_another(strategy):
    cluster = cluster_of(node("tiny", 100, meta={"rack": "a"}), *racks(a=1), strategy=strategy)
    [db] = run(cluster, job("db", 100, labels=DB, prefer=["tiny"])).placed
    cluster.stop("db", now=0)
    [copy] = run(cluster, job(apart_from=BY_RACK)).placed
    assert (copy.node, copy.after) == ("a0", [db.id])


def test_a_copy_goes_first_elsewhere_only_once_its_last_peer_has_exited():
    cluster = cluster_of(node("old"), node("new"))
    [old] = run(cluster, job(labels=DB, near=BY_NODE)).placed
    cluster.set_node_mode("old", "draining", now=0)
    [new] = run(cluster).placed
    assert (new.node, new.after) == ("new", [old.id])


@pytest.mark.parametrize("fields", [{"labels": DB}, {"apart_from": [fp.Peers("new")]}])
def test_the_copies_of_a_dropped_group_are_peers_until_they_exit(fields):
    cluster = cluster_of(node("n"))
    [old] = run(cluster, job(**fields)).placed
    renamed = group("renamed", labels={"new": ""}, apart_from=BY_NODE)
    cluster.submit(fp.Job("web", [renamed]), now=0)
    for each in (fp.Cluster.restore(cluster.snapshot()), cluster):
        assert run(each).placed[0].after == [old.id]


def test_the_end_of_an_update_wakes_what_the_old_rule_kept_out():
    cluster = cluster_of(node("n"))
    web = job(apart_from=BY_NODE, max_parallel=1)
    run(cluster, web)
    settle(cluster)
    assert run(cluster, job("db", labels=DB)).waiting == 1
    plan = run(cluster, changed(web, apart_from=[], payload="new"))
    cluster.finish(plan.stopped.ids, now=0)
    cluster.mark_healthy(plan.placed.ids, now=0)
    assert run(cluster).waiting == 0
