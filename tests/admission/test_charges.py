"""What each policy charges, and what then fits."""

import numpy as np
import pytest

import fairpack as fp
from support.builders import cluster_of, job, node, run

HOUR, DAY, WEEK = 3600, 86_400, 604_800


def one(policy, request=1000, **config):
    """A cluster with one allocation, and its id."""
    cluster = cluster_of(node("n", cpu=100_000), admission={"cpu": policy}, **config)
    return cluster, cluster.place({"cpu": request}, now=0).ids


def charged(cluster, resource="cpu", name="n"):
    cluster._engine.audit()
    return cluster.utilisation(name)[resource].usable - cluster.free(name)[resource]


def report(cluster, ids, start, end, **used):
    for now in range(start, end + 1, HOUR):
        cluster.report_usage(ids, used, now=now)


def placed(cluster, count, now, **ask):
    rows = cluster.place({name: np.full(count, amount) for name, amount in ask.items()}, now=now)
    return rows.ids[rows.ids >= 0]


@pytest.mark.parametrize(
    ("policy", "used", "charge"),
    [
        (fp.Reserved(), 100, 1000),
        (fp.Reserved(), 1500, 1000),
        (fp.Unchecked(), 1500, 0),
        (fp.Volatile(0.8), 500, 800),
        (fp.Volatile(0.8), 900, 900),
        (fp.Volatile(0.8), 1500, 1500),
        (fp.Volatile(0), 0, 0),
        (fp.Reclaim(0.8), 0, 200),
        (fp.Reclaim(0.8), 250, 400),
        (fp.Reclaim(0.8), 251, 401),
        (fp.Reclaim(0.8), 1234, 1234),
        (fp.Reclaim(0.8), 5000, 5000),
        (fp.Reclaim(1), 333, 333),
        (fp.Reclaim(0), 333, 1000),
    ],
)
def test_steady_use(policy, used, charge):
    cluster, ids = one(policy)
    assert charged(cluster) == (0 if policy == fp.Unchecked() else 1000)
    report(cluster, ids, 0, WEEK, cpu=used)
    assert charged(cluster) == charge
    cluster.finish(ids, now=WEEK)
    assert charged(cluster) == 0


@pytest.mark.parametrize(
    ("policy", "bursts", "height", "charge"),
    [
        (fp.Reclaim(), 0, 0, 360),
        (fp.Reclaim(), 2, 800, 360),  # too rare
        (fp.Reclaim(), 3, 800, 800),
        (fp.Reclaim(), 20, 800, 800),
        (fp.Reclaim(), 21, 800, 840),  # so frequent that they are the use
        (fp.Reclaim(), 10, 360, 360),  # within the margin
        (fp.Reclaim(), 10, 361, 361),
        (fp.Reclaim(), 10, 5000, 1000),
        (fp.Reclaim(), 21, 5000, 5000),
        (fp.Reclaim(percentile=95), 10, 800, 360),
        (fp.Reclaim(percentile=95), 11, 800, 800),
        (fp.Reclaim(percentile=100), 1, 800, 840),
        (fp.Reclaim(0), 10, 5000, 1000),
        (fp.Reclaim(0.5), 10, 777, 777),
        (fp.Reclaim(0.9), 10, 800, 600),  # five times the margin of 80
        (fp.Reclaim(1), 10, 800, 200),
    ],
)
def test_bursts_in_a_week_of_five_minute_samples(policy, bursts, height, charge):
    cluster, ids = one(policy)
    for slot in range(WEEK // 300 + 1):
        is_burst = slot % 90 == 0 and slot // 90 < bursts
        cluster.report_usage(ids, {"cpu": height if is_burst else 200}, now=300 * slot)
    assert charged(cluster) == charge


def test_bursts_are_forgotten_with_the_window_and_follow_a_new_factor():
    cluster, ids = one(fp.Reclaim(0.8, "1d", percentile=90))
    cluster.report_usage(ids, {"cpu": 800}, now=0)
    report(cluster, ids, HOUR, DAY, cpu=200)
    for factor, charge in [(1, 200), (0.9, 600), (0.1, 920), (0.8, 800)]:
        cluster.configure(fp.Config(admission={"cpu": fp.Reclaim(factor, "1d", percentile=90)}))
        assert charged(cluster) == charge
    report(cluster, ids, DAY + HOUR, DAY + 4 * HOUR, cpu=200)
    assert charged(cluster) == 360


def test_work_that_bursts_together_leaves_room_for_its_bursts():
    cluster = cluster_of(node("n", cpu=4000), admission={"cpu": fp.Reclaim(0.8, "1d")})
    for day in range(5):
        placed(cluster, 20, day * DAY, cpu=1000)
        ids = cluster.allocations().ids
        for second in range(0, DAY + 1, 300):
            cluster.report_usage(ids, {"cpu": 600 if second == HOUR else 0}, day * DAY + second)
            assert cluster.overloaded() == []
    assert len(cluster.allocations()) == 6


def test_sizes_and_floats_are_read_as_elsewhere():
    cluster = cluster_of(node("n"), admission={"memory": fp.Volatile(0.8)})
    ids = cluster.place({"memory": "4GiB"}, now=0).ids
    cluster.report_usage(ids, {"memory": ["2GiB"]}, now=0)
    assert charged(cluster, "memory") == 3277
    cluster.report_usage(ids, {"memory": np.array([4000.25], np.float32)}, now=1)
    assert charged(cluster, "memory") == 4001


def test_reclaim_waits_for_a_full_window_from_the_first_sample():
    cluster, ids = one(fp.Reclaim(1, "1d"))
    report(cluster, ids, WEEK, WEEK + DAY - HOUR, cpu=100)
    assert charged(cluster) == 1000
    cluster.report_usage(ids, {"cpu": 100}, now=WEEK + DAY)
    assert charged(cluster) == 100


@pytest.mark.parametrize(("silence", "charge"), [(DAY, 100), (4 * DAY, 1000), (30 * DAY, 1000)])
def test_a_long_silence_starts_the_window_again(silence, charge):
    cluster, ids = one(fp.Reclaim(1))
    report(cluster, ids, 0, WEEK, cpu=100)
    cluster.report_usage(ids, {"cpu": 100}, now=WEEK + silence)
    assert charged(cluster) == charge


def test_two_samples_a_week_apart_are_not_a_window():
    cluster, ids = one(fp.Reclaim(1))
    for now in (0, WEEK):
        cluster.report_usage(ids, {"cpu": 100}, now=now)
    assert charged(cluster) == 1000


def test_a_window_may_be_shorter_than_the_time_between_reports():
    cluster, ids = one(fp.Reclaim(1, "1m"))
    for now, used in [(0, 900), (300, 100)]:
        cluster.report_usage(ids, {"cpu": used}, now=now)
    assert charged(cluster) == 100


@pytest.mark.parametrize("policy", [fp.Volatile(0.1), fp.Reclaim(1, "1d")])
def test_stale_work_is_charged_its_request_until_it_reports_again(policy):
    cluster, ids = one(policy, stale_after="2h")
    report(cluster, ids, 0, DAY, cpu=100)
    cluster.schedule(now=DAY + 2 * HOUR)
    assert charged(cluster) == 100
    cluster.schedule(now=DAY + 2 * HOUR + 1)
    assert (charged(cluster), cluster.utilisation()["cpu"].used) == (1000, 0)
    cluster.report_usage(ids, {"cpu": 100}, now=DAY + 3 * HOUR)
    assert charged(cluster) == 100


def test_place_sees_staleness_at_once():
    cluster = cluster_of(node("n", cpu=1000), admission={"cpu": fp.Volatile(0.1)})
    cluster.report_usage(placed(cluster, 1, 0, cpu=1000), {"cpu": 0}, now=0)
    assert len(placed(cluster.fork(), 1, HOUR, cpu=900)) == 1
    assert len(placed(cluster, 1, HOUR + 1, cpu=900)) == 0


def test_a_burst_between_reports_is_spread():
    cluster = cluster_of(
        node("a", cpu=100_000),
        node("b", cpu=100_000),
        strategy="spread",
        admission={"cpu": fp.Volatile(0)},
    )
    ids = placed(cluster, 2, 0, cpu=50_000)
    cluster.report_usage(ids, {"cpu": [10_000, 11_000]}, now=0)
    nodes = cluster.place({"cpu": np.full(20, 1000)}, now=1).nodes.tolist()
    assert nodes.count("a") in (10, 11)


@pytest.mark.parametrize(
    ("policy", "count"), [(fp.Reserved(), 4), (fp.Unchecked(), 16), (fp.Reclaim(0.8), 16)]
)
def test_a_weak_cpu_need_not_strand_memory(policy, count):
    cluster = cluster_of(node("n", cpu=4000, memory="64GiB"), admission={"cpu": policy})
    for week in range(9):
        placed(cluster, 20, week * WEEK, cpu=1000, memory=4096)
        report(cluster, cluster.allocations().ids, week * WEEK, (week + 1) * WEEK, cpu=0)
    assert len(cluster.allocations()) == count
    assert cluster.free("n")["memory"] == 65_536 - 4096 * count


@pytest.mark.parametrize("admission", [*fp.ADMISSION_PRESETS.values(), {"disk": fp.Volatile(0.5)}])
def test_disk_is_overcommitted_only_when_asked(admission):
    cluster = cluster_of(node("n", resources={"disk": 1000}), admission=admission)
    ids = placed(cluster, 5, 0, cpu=1, disk=500)
    report(cluster, ids, 0, WEEK, cpu=0, disk=0)
    assert (len(ids), len(placed(cluster, 5, WEEK, cpu=1, disk=500))) == (2, "disk" in admission)


@pytest.mark.parametrize(
    "policy",
    [fp.Unchecked(2.5), fp.Volatile(0, max_overcommit=2.5), fp.Reclaim(1, 1, max_overcommit=2.5)],
)
def test_the_cap_bounds_the_requests(policy):
    cluster = cluster_of(node("n", cpu=4000), admission={"cpu": policy})
    for hour in range(0, 6 * HOUR, HOUR):
        placed(cluster, 20, hour, cpu=1000)
        report(cluster, cluster.allocations().ids, hour, hour + HOUR, cpu=0)
    assert cluster.utilisation()["cpu"].requested == 10_000


@pytest.mark.parametrize("policy", [fp.Unchecked(), fp.Volatile(0), fp.Reclaim(1)])
def test_dedicated_cpu_is_charged_in_full_and_never_overcommitted(policy):
    cluster = cluster_of(node("n", cpu=4000), admission={"cpu": policy})
    plan = run(cluster, job(count=6, dedicated_cpu=True))
    report(cluster, plan.placed.ids, 0, WEEK, cpu=10)
    assert (len(plan.placed), charged(cluster), cluster.schedule(now=WEEK).waiting) == (4, 4000, 2)


def test_unchecked_does_not_conjure_a_resource():
    cluster = cluster_of(node("n"), admission={"licences": fp.Unchecked()})
    assert len(placed(cluster, 1, 0, licences=1)) == 0


@pytest.mark.parametrize("policy", [fp.Reserved(), fp.Unchecked(), fp.Volatile(), fp.Reclaim()])
def test_a_node_past_capacity_takes_nothing(policy):
    cluster = cluster_of(node("n", cpu=4000), admission={"cpu": policy})
    ids = placed(cluster, 2, 0, cpu=1000)
    cluster.report_usage(ids, {"cpu": 2000}, now=0)
    assert cluster.overloaded() == []
    cluster.report_usage(ids, {"cpu": [2000, 2001]}, now=1)
    assert cluster.overloaded() == ["n"]
    assert len(placed(cluster, 1, 1, memory=1)) == 0
    assert run(cluster, job(cpu=1), now=1).waiting == 1
    report(cluster, ids, HOUR, 2 * HOUR, cpu=10)
    assert (cluster.overloaded(), len(cluster.schedule(now=2 * HOUR).placed)) == ([], 1)


def test_use_that_was_never_requested_is_charged():
    policies = {"cpu": fp.Volatile(), "swap": fp.Volatile()}
    cluster = cluster_of(node("n"), admission=policies)
    cluster.report_usage(placed(cluster, 1, 0, memory=10), {"cpu": 700, "swap": 5}, now=0)
    assert charged(cluster) == 700
    # The node has no swap to schedule, so stray swapping does not close it.
    assert len(placed(cluster, 1, 0, cpu=7300)) == 1


def test_an_heir_waits_for_use_that_was_never_requested():
    cluster = cluster_of(node("n"), admission={"memory": fp.Volatile()})
    ids = run(cluster, job("old")).placed.ids
    cluster.report_usage(ids, {"memory": 8000}, now=0)
    cluster.stop("old", now=0)
    (heir,) = run(cluster, job("new", resources={"memory": 8000})).placed
    assert heir.after == ids.tolist()


def test_preemption_frees_the_charge_not_the_request():
    cluster = cluster_of(
        node("n", cpu=4000), admission={"cpu": fp.Volatile(0.5)}, preemption=fp.Preemption()
    )
    ids = run(cluster, job("low", count=4, priority=10)).placed.ids
    cluster.report_usage(ids, {"cpu": 0}, now=0)
    plan = run(cluster, job("high", cpu=3000, priority=90))
    assert (len(plan.placed), len(plan.stopped)) == (1, 2)


@pytest.mark.parametrize(
    ("disk", "charge"), [(40_000, 800), (50_000, 640), (10**6, 500), (0, 1000)]
)
def test_the_factor_may_follow_memory_per_disk(disk, charge):
    policy = fp.Volatile(0.8, memory_per_disk=0.1)
    cluster = cluster_of(
        node("n", memory=4000, resources={"disk": disk}), admission={"memory": policy}
    )
    cluster.report_usage(placed(cluster, 1, 0, memory=1000), {"memory": 0}, now=0)
    assert charged(cluster, "memory") == charge


def test_a_pool_overrides_resource_by_resource():
    cluster = cluster_of(
        node("n"),
        node("p", pool="batch"),
        admission={"cpu": fp.Volatile(0.5), "memory": fp.Volatile(0.5)},
        pool_admission={"batch": {"cpu": fp.Reserved()}},
    )
    for pool in ("default", "batch"):
        ids = cluster.place({"cpu": 1000, "memory": 1000}, pool=pool, now=0).ids
        cluster.report_usage(ids, {"cpu": 0, "memory": 0}, now=0)
    charges = [charged(cluster, resource, name) for name in "np" for resource in ("cpu", "memory")]
    assert charges == [500, 500, 1000, 500]


def test_what_one_policy_learned_does_not_follow_a_node_into_another_pool():
    cluster, ids = one(fp.Volatile(0.5), pool_admission={"slow": {"cpu": fp.Reclaim(1)}})
    cluster.report_usage(ids, {"cpu": 10}, now=0)
    cluster.update_nodes(node("n", cpu=100_000, pool="slow"))
    assert charged(cluster) == 1000


def test_configure_keeps_the_history_that_still_applies():
    cluster, ids = one(fp.Reclaim(0, "1d"))
    for hour in range(25):
        cluster.report_usage(ids, {"cpu": 800 if hour == 12 else 200}, now=hour * HOUR)
    for policy, charge in [
        (fp.Reclaim(1, "1d", percentile=50), 200),
        (fp.Reclaim(0.5, "1d", percentile=100), 900),
        (fp.Reclaim(1, "2d"), 1000),
        (fp.Volatile(0), 1000),
        (fp.Unchecked(), 0),
        (fp.Reclaim(1, "1d", percentile=50), 200),
    ]:
        cluster.configure(fp.Config(admission={"cpu": policy}))
        assert charged(cluster) == charge


@pytest.mark.parametrize(
    ("ids", "used", "message"),
    [
        ([1, 9], {"cpu": 1}, r"ids\[1\].*never issued"),
        ([1, 2], {"cpu": [1]}, "used.cpu: has 1 rows where 2"),
        ([1, 2], {"cpu": [1, -1]}, r"used.cpu\[1\].*zero or more"),
        ([1, 2], {"cpu": np.array([1, np.nan])}, r"used.cpu\[1\].*finite"),
        ([1, 2], {"cpu": [1, 2**31]}, r"used.cpu\[1\].*at most"),
        ([1, 2], {"cpus": 1}, "used.cpus: is not a resource"),
        ([1, 2], {"gpu": 1}, "devices are always charged in full"),
        ([1, 2], [1, 1], "used: must be a mapping"),
    ],
)
def test_a_bad_report_changes_nothing(ids, used, message):
    cluster, _ = one(fp.Volatile())
    cluster.place({"cpu": 1}, now=0)
    before = cluster.snapshot()
    with pytest.raises(fp.InputError, match=message):
        cluster.report_usage(ids, used, now=5)
    assert cluster.snapshot() == before


@pytest.mark.parametrize(
    ("admission", "field"),
    [
        ({"cpu": fp.Volatile(1.1)}, "cpu.factor"),
        ({"cpu": fp.Volatile(min_factor=0.9, max_factor=0.8)}, "cpu.max_factor"),
        ({"cpu": fp.Reclaim(float("nan"))}, "cpu.factor"),
        ({"cpu": fp.Reclaim(window=0)}, "cpu.window"),
        ({"cpu": fp.Reclaim(percentile=0.95)}, "cpu.percentile"),
        ({"cpu": fp.Unchecked(0.5)}, "cpu.max_overcommit"),
        ({"gpu": fp.Unchecked()}, "gpu"),
        ({"memory_max": fp.Unchecked()}, "memory_max"),
    ],
)
def test_bad_policies(admission, field):
    with pytest.raises(fp.InputError) as error:
        fp.Cluster(fp.Config(admission=admission))
    assert error.value.field == f"admission.{field}"


def test_presets_in_a_file(tmp_path):
    file = tmp_path / "config.toml"
    file.write_text('admission = "dense"\npool_admission.batch = "shared-cpu"\n')
    config = fp.formats.load_config(file)
    assert config.admission == fp.ADMISSION_PRESETS["dense"]
    assert config.pool_admission == {"batch": fp.ADMISSION_PRESETS["shared-cpu"]}
    assert fp.Cluster(config).config == config
    file.write_text('\nadmission = "dens"\n')
    with pytest.raises(fp.FileError, match=r":2.*dense"):
        fp.formats.load_config(file)
