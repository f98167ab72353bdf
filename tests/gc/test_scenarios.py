"""What goes and when, at the default ages. The scenarios for directories are in tests/host."""

import pytest

import fairpack as fp
from support.builders import changed, cluster_of, job, node, run, settle

MINUTE, HOUR, DAY = 60, 3600, 86400
ENDED = ("complete", "failed", "lost")


def manual(*nodes, **ages):
    return cluster_of(*nodes or [node("n")], retention=fp.Retention(interval=None, **ages))


def summary(gone):
    return {(record.kind, record.id) for record in gone}


@pytest.mark.parametrize(("ago", "goes"), [(90 * MINUTE, True), (10 * MINUTE, False)])
def test_an_old_evaluation_loses_its_old_allocations_and_stays_for_the_running_one(ago, goes):
    cluster = manual(allocation="30d")
    _, done = run(cluster, job(count=2)).placed.ids.tolist()
    cluster.finish(done, now=2 * HOUR - ago)
    assert summary(cluster.gc(now=2 * HOUR)) == ({("allocation", done)} if goes else set())


def test_a_stopped_service_loses_its_records_after_an_hour_and_goes_after_four():
    cluster = manual()
    run(cluster, job(count=2))
    cluster.stop("web", now=DAY)
    settle(cluster, now=DAY)
    assert not cluster.gc(now=DAY + HOUR - 1)
    gone = cluster.gc(now=DAY + HOUR)
    assert (gone.allocations, len(gone.evaluations), gone.jobs) == ([1, 2], 2, [])
    assert not cluster.gc(now=DAY + 4 * HOUR - 1)
    assert summary(cluster.gc(now=DAY + 4 * HOUR)) == {("job", "web")}
    with pytest.raises(fp.NotFoundError):
        cluster.job("web")


def test_a_finished_batch_job_goes_whole_four_hours_after_its_last_allocation():
    cluster = manual()
    first, last = run(cluster, job(type="batch", count=2)).placed.ids
    cluster.finish(first, now=HOUR)
    cluster.finish(last, now=3 * DAY)
    assert not cluster.gc(now=3 * DAY + 4 * HOUR - 1)
    gone = cluster.gc(now=3 * DAY + 4 * HOUR)
    assert [(record.kind, record.taken_by) for record in gone] == [
        ("job", None),
        ("evaluation", ("job", "web")),
        ("allocation", ("job", "web")),
        ("allocation", ("job", "web")),
    ]
    assert not cluster.schedule(now=4 * DAY).placed


def test_a_running_batch_job_keeps_its_current_results_even_when_forced():
    cluster = manual()
    done, _ = run(cluster, job(type="batch", count=2)).placed.ids
    cluster.finish(done, now=0)
    assert not cluster.gc(now=3 * DAY, force=True)
    assert "current version" in cluster.why_kept("allocation", done).reason


@pytest.mark.parametrize(("hours", "goes"), [(25, True), (23, False)])
def test_an_earlier_version_of_a_batch_job_goes_after_a_day(hours, goes):
    cluster, batch = manual(), job(type="batch")
    (old,) = run(cluster, batch).placed.ids.tolist()
    run(cluster, changed(batch, payload="v2"))
    settle(cluster)
    gone = cluster.gc(now=hours * HOUR)
    assert (gone.allocations, len(gone.evaluations)) == (([old], 1) if goes else ([], 0))


@pytest.mark.parametrize("release", ["replace", "stop"])
def test_a_failure_is_kept_until_it_is_replaced_or_its_job_stopped(release):
    cluster = manual()
    (failed,) = run(cluster, job()).placed.ids.tolist()
    cluster.finish(failed, "failed", now=0)
    assert not cluster.gc(now=5 * HOUR, force=True)
    assert cluster.why_kept("allocation", failed).until is None
    if release == "stop":
        cluster.stop("web", now=5 * HOUR)
    assert len(cluster.schedule(now=5 * HOUR).placed) == (release == "replace")
    assert cluster.gc(now=5 * HOUR).allocations == [failed]


def test_an_allocation_that_has_not_exited_keeps_its_evaluation_and_its_job():
    cluster = manual()
    run(cluster, job())
    (placing,) = cluster.finished().id
    cluster.stop("web", now=0)
    cluster.schedule(now=0)
    gone = cluster.gc(now=10 * HOUR, force=True)
    assert not gone.jobs and not gone.allocations and placing not in gone.evaluations


def test_a_job_that_is_held_on_to_stays_while_its_records_go():
    # What a tagged version does in Nomad.
    cluster = manual()
    cluster.gc_policy = lambda records: records.expiry + 1e9 * (records.kind == "job")
    run(cluster, job())
    cluster.stop("web", now=0)
    settle(cluster)
    gone = cluster.gc(now=7 * DAY)
    assert (gone.jobs, len(gone.evaluations), gone.allocations) == ([], 2, [1])


def test_only_a_node_that_is_down_and_empty_goes():
    cluster = manual(*map(node, ["down", "drained", "disconnected"]), allocation="30d")
    cluster.place({"cpu": [8000] * 3}, now=0)
    cluster.set_node_status("down", "down", now=0)
    cluster.set_node_mode("drained", "draining", now=0)
    cluster.set_node_status("disconnected", "disconnected", now=0)
    assert not cluster.gc(now=DAY - 1)
    assert summary(cluster.gc(now=25 * HOUR)) == {("node", "down")}
    assert [a.node for a in cluster.allocations(status="lost")] == ["down"]


def test_a_node_that_was_down_from_the_start_is_aged_from_the_first_time():
    cluster = manual(node("n", status="down"))
    cluster.schedule(now=100 * DAY)
    assert not cluster.gc(now=101 * DAY - 1)
    assert cluster.gc(now=101 * DAY).nodes == ["n"]


def test_a_deployment_stays_while_one_of_its_allocations_runs():
    cluster, web = manual(), job(max_parallel=1)
    run(cluster, web)
    settle(cluster)
    assert not cluster.gc(now=3 * HOUR)
    run(cluster, changed(web, payload="v2"), now=3 * HOUR)
    assert len(cluster.gc(now=3 * HOUR).deployments) == 1


def test_long_ages_are_honoured():
    cluster = manual(job="5d", batch_evaluation="5d")
    cluster.finish(run(cluster, job(type="batch")).placed.ids, now=0)
    assert not cluster.gc(now=4 * DAY)
    assert cluster.gc(now=6 * DAY).jobs == ["web"]


def test_a_batch_job_that_is_changed_every_hour_does_not_pile_up():
    retention = fp.Retention(job="1h", batch_evaluation="1h", event="1h")
    cluster = cluster_of(node("n"), retention=retention)
    sizes = []
    for hour in range(100):
        run(cluster, job(type="batch", payload=hour), now=hour * HOUR)
        settle(cluster, now=hour * HOUR)
        assert len(cluster.allocations(status=ENDED)) <= 2
        sizes.append(len(cluster.snapshot()))
    assert sizes[-1] < sizes[5] + 50


def test_a_replaced_failure_keeps_its_record_for_its_age():
    cluster = manual(allocation="24h", evaluation="24h")
    (failed,) = run(cluster, job()).placed.ids.tolist()
    cluster.finish(failed, "failed", now=10)
    assert [a.node for a in cluster.schedule(now=MINUTE).placed] == ["n"]
    assert not cluster.gc(now=DAY + 9)
    assert cluster.gc(now=DAY + 10).allocations == [failed]


def test_a_service_loses_ended_allocations_by_their_own_age_while_its_evaluation_is_open():
    cluster = manual(allocation="10m")
    (first,) = run(cluster, job(cpu=8000, count=2)).placed.ids.tolist()
    cluster.finish(first, now=0)
    assert summary(cluster.gc(now=10 * MINUTE)) == {("allocation", first)}


@pytest.mark.parametrize("kind", ["batch", "sysbatch"])
def test_finished_work_whose_records_have_gone_does_not_run_again(kind):
    cluster = manual(node("a"), node("b"))
    batch = job(type=kind, count=2 if kind == "batch" else 1)
    done, _ = run(cluster, batch).placed.ids.tolist()
    cluster.finish(done, now=0)
    run(cluster, changed(batch, prefer=["b"]))
    assert cluster.gc(now=2 * DAY).allocations == [done]
    assert not cluster.schedule(now=2 * DAY).placed


def test_jobs_that_are_not_over_stay():
    cluster = manual()
    waiting, retrying = job("waiting", cpu=9000, type="batch"), job("retrying", type="batch")
    plan = run(cluster, job("idle", count=0), job("periodic", type="batch", template=True), waiting)
    assert not plan.placed
    cluster.finish(run(cluster, retrying).placed.ids, "failed", now=0)
    assert not cluster.gc(now=DAY, force=True).jobs
