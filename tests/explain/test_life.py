"""Waiting that is not for want of a node: the queue, quotas, failures and updates."""

import fairpack as fp
from support.builders import changed, cluster_of, group, job, node, racks, run


def only(cluster, name="web"):
    (found,) = cluster.explain(name).groups
    return found


def batch(name, runtime=None, **fields):
    return job(name, type="batch", expected_runtime=runtime, **fields)


def test_nothing_waits():
    cluster = cluster_of(node("a"))
    assert cluster.queue() == []
    placed = run(cluster, job(), batch("once"), job("cron", template=True), job("old")).placed
    cluster.finish(placed.ids[1:2], now=1)
    cluster.stop("old", now=1)
    assert cluster.queue() == []
    verdicts = [only(cluster, name).verdict for name in ("web", "once", "cron", "old")]
    assert verdicts == ["placed", "done", "template", "stopped"]


def test_the_queue_is_in_the_order_in_which_it_is_served():
    cluster = cluster_of(node("a", cpu=1000))
    cluster.set_user("cy", guarantee={"cpu": 1000})
    blocker = run(cluster, batch("blocker", user="zed")).placed
    jobs = [
        batch("ana-1", user="ana", cpu=300),
        batch("ana-0", user="ana", cpu=100, priority=60),
        batch("bo-0", user="bo", cpu=200),
        batch("cy-0", user="cy", cpu=400),
        batch("huge", user="bo", cpu=2000, count=3),
    ]
    run(cluster, *jobs)
    queue = cluster.queue()
    assert [(e.job, e.position, e.count, e.status) for e in queue] == [
        ("cy-0", 1, 1, "queued"),
        ("ana-0", 2, 1, "queued"),
        ("bo-0", 3, 1, "queued"),
        ("ana-1", 4, 1, "queued"),
        ("huge", None, 3, "unplaceable"),
    ]
    assert [e.dru for e in queue] == [0.4, 0.1, 0.2, 0.4, None]
    assert "Queue position 3" in str(cluster.explain("bo-0"))
    cluster.finish(blocker.ids, now=0)
    assert [a.job for a in cluster.schedule(now=0).placed] == [e.job for e in queue[:4]]


def test_before_a_round_it_says_what_the_round_would_do():
    cluster = cluster_of(node("a"))
    cluster.submit([job(cpu=3000, count=3), job("late", cpu=3000)], now=0)
    web = only(cluster)
    assert (web.verdict, web.queue.next_round, web.room.count) == ("fits", 2, 2)
    assert "room for 2 of the 3 copies. Limited by cpu" in str(cluster.explain("web"))
    assert only(cluster, "late").verdict == "behind"


def test_preemption_is_foreseen():
    cluster = cluster_of(node("a"), preemption=fp.Preemption())
    run(cluster, job("low", count=8, priority=1))
    cluster.submit(job(cpu=2000), now=0)
    assert "fits by preempting other work" in str(cluster.explain("web"))
    assert only(cluster).queue.evicts == len(cluster.schedule(now=0).stopped) == 2
    assert only(cluster, "low").verdict == "exiting"


def test_quota():
    cluster = cluster_of(node("a"))
    cluster.set_user("ana", quota={"cpu": 2500})
    run(cluster, job(user="ana", count=3), job("big", user="ana", cpu=3000))
    over = only(cluster).queue.quota
    assert (over.resource, over.quota, over.running, over.asked) == ("cpu", 2500, 2000, 1000)
    assert only(cluster).verdict == only(cluster, "big").verdict == "over_quota"
    assert "ana's quota of cpu is 2500" in str(cluster.explain("web"))


def test_estimated_starts_allow_for_the_work_ahead():
    cluster = cluster_of(node("a", cpu=1000))
    names = {"now": 100, "next": 50, "vague": None, "last": 10}
    run(cluster, *(batch(name, runtime) for name, runtime in names.items()))
    starts = {entry.job: entry.estimated_start for entry in cluster.queue()}
    assert starts == {"next": 100, "vague": 150, "last": None}
    assert "Estimated start: in 1m40s" in str(cluster.explain("next"))


def test_work_that_waits_for_its_own_copies_has_an_estimate():
    cluster = cluster_of(node("a"))
    run(cluster, batch("web", 70, count=2, constraints=[fp.Constraint(operator="distinct_hosts")]))
    assert (only(cluster).verdict, only(cluster).queue.estimated_start) == ("limited", 70)


def test_held_room():
    cluster = cluster_of(node("a"), fair_share=fp.FairShare(hold_after=60))
    run(cluster, batch("running", 1000, cpu=6000))
    run(cluster, batch("large", cpu=8000, user="ana"))
    cluster.schedule(now=100)
    run(cluster, batch("small", user="bo"), now=100)
    large, small = only(cluster, "large"), only(cluster, "small")
    assert (large.queue.held, large.queue.estimated_start) == ({"a": {"cpu": 8000}}, 1000)
    assert (small.verdict, small.held_for) == ("held", "large")
    assert [entry.job for entry in cluster.queue()] == ["large", "small"]
    assert cluster.headroom(group()).count == 0


def test_backing_off_and_giving_up():
    cluster = cluster_of(node("a"), node("b"))
    placed = run(cluster, batch("web", reschedule=fp.Reschedule(attempts=1, delay=30))).placed
    cluster.finish(placed.ids, "failed", now=10)
    assert (only(cluster).verdict, only(cluster).retry_at) == ("backing_off", 40)
    assert [(e.status, e.estimated_start) for e in cluster.queue()] == [("deferred", 40)]
    assert [(f.node, f.score.failed_here < 0) for f in only(cluster).best] == [
        ("b", False),
        ("a", True),
    ]
    cluster.finish(cluster.schedule(now=40).placed.ids, "failed", now=50)
    assert (only(cluster).verdict, only(cluster).copies.given_up) == ("gave_up", 1)


def test_an_update_that_waits_for_health():
    cluster, web = cluster_of(node("a")), job(count=3, max_parallel=1)
    cluster.mark_healthy(run(cluster, web).placed.ids, now=0)
    run(cluster, changed(web, payload="v2"))
    found = only(cluster)
    assert (found.verdict, found.copies.outdated, found.copies.gated) == ("gated", 2, 1)
    assert "marked healthy" in str(cluster.explain("web"))


def test_a_blocked_replacement_counts_the_room_of_the_old_copy():
    cluster, web = cluster_of(node("a")), job(cpu=3000)
    run(cluster, web, job("other", cpu=4000))
    assert run(cluster, changed(web, resources={"cpu": 5000})).waiting == 1
    found = only(cluster)
    assert (found.verdict, found.reasons[0].free, found.copies.running) == ("no_room", 4000, 1)
    assert [(entry.count, entry.status) for entry in cluster.queue()] == [(1, "unqueued")]


def test_a_system_job_names_the_nodes_that_lack_it():
    cluster = cluster_of(node("a"), node("b"))
    run(cluster, job("hog", cpu=8000))
    assert run(cluster, job(type="system")).waiting == 1
    found = only(cluster)
    assert (found.verdict, found.copies.waiting, found.reasons[0].nodes) == ("no_room", 1, ["a"])


def test_gangs():
    cluster = cluster_of(*racks(a=2))
    pair = fp.Job("pair", [group("x", 8000), group("y", 8000)], gang=True)
    run(cluster, job("hog", cpu=5000), job(cpu=4000, count=4, gang=True), pair)
    run(cluster, job("vast", cpu=4000, count=5, gang=True))
    assert (only(cluster).verdict, only(cluster).room.count) == ("no_room", 2)
    assert only(cluster, "vast").verdict == "never_fits"
    assert [g.verdict for g in cluster.explain("pair").groups] == ["gang", "gang"]
    assert [entry.position for entry in cluster.queue()] == [1, 2, 2, None]


def test_a_state_file_is_left_alone_and_answers_once_closed(tmp_path):
    with fp.Cluster.open(tmp_path / "state.db") as cluster:
        cluster.add_nodes(node("a"))
        cluster.submit(job(count=9), now=0)
        before, answer = cluster.snapshot(), cluster.explain("web")
        assert cluster.headroom(group()).count == 8
    assert fp.Cluster.load(tmp_path / "state.db").snapshot() == before
    assert cluster.explain("web") == answer
