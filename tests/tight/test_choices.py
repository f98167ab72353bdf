"""What `tight` chooses, in cases small enough to reason about."""

import pytest

import fairpack as fp
from support.builders import cluster_of, job, node, nodes_of, run


def tight(*nodes, **config):
    return cluster_of(*nodes, strategy="tight", **config)


def gpus(name, count=1, model="T4", cpu=8000, kind="gpu", **fields):
    return node(name, cpu, devices=[fp.Device(kind, count, model)], **fields)


def model_is(model):
    return [fp.Constraint("${device.model}", "=", model)]


def place(cluster, constraints=(), **resources):
    rows = cluster.place(resources, constraints, now=0)
    return rows.nodes[0], rows.devices[0]


def teach(cluster, constraints=(), times=10, **resources):
    for _ in range(times):
        cluster.finish(cluster.place(resources, constraints, now=0).ids, now=0)


@pytest.mark.parametrize("kind", ["gpu", "fpga"])
@pytest.mark.parametrize("resource", ["cpu", "memory"])
def test_plain_work_does_not_strand_a_device(kind, resource):
    nodes = gpus("device", kind=kind), node("plain", 64_000, 65_536)
    for strategy, expected in [("binpack", "device"), ("tight", "plain")]:
        cluster = cluster_of(*nodes, strategy=strategy)
        teach(cluster, cpu=4000, memory=4000, **{kind: 1})
        assert place(cluster, **{resource: 6000})[0] == expected


def test_plain_work_uses_the_cpu_that_devices_do_not_need():
    cluster = tight(gpus("lean", 2), gpus("rich", 1, cpu=64_000))
    teach(cluster, cpu=4000, gpu=1)
    assert place(cluster, cpu=4000)[0] == "rich"


def test_a_scarce_custom_resource_is_not_stranded():
    cluster = tight(node("licensed", resources={"licence": 2}), node("plain", 64_000))
    teach(cluster, cpu=4000, licence=1)
    assert place(cluster, cpu=6000)[0] == "plain"


def test_a_plentiful_custom_resource_is_not_valued():
    nodes = [node(f"n{at}", 8000 + 1000 * at, resources={"mbits": 10**6}) for at in range(6)]
    asks = {"cpu": [700, 2100, 3300, 1200] * 8, "mbits": 10}
    without = {"cpu": asks["cpu"]}
    assert tight(*nodes).place(asks, now=0) == tight(*nodes).place(without, now=0)


def test_a_rare_model_is_kept_for_the_work_that_needs_it():
    cluster = tight(gpus("rare", 1, "A100"), gpus("common", 8, cpu=64_000))
    assert place(cluster.fork(), cpu=1000, gpu=1)[0] == "rare"
    teach(cluster, model_is("A100"), cpu=1000, gpu=1)
    assert place(cluster, cpu=1000, gpu=1)[0] == "common"


def test_a_new_need_counts_at_once():
    cluster = tight(gpus("rare", 1, "A100"), gpus("common", 64, cpu=640_000))
    teach(cluster, times=100, cpu=1000, gpu=1)
    assert place(cluster.fork(), cpu=1000, gpu=1)[0] == "rare"
    teach(cluster, model_is("A100"), times=1, cpu=1000, gpu=1)
    assert place(cluster, cpu=1000, gpu=1)[0] == "common"


def test_a_rare_model_is_kept_within_one_node():
    cluster = tight(node("mixed", devices=[fp.Device(model="A100"), fp.Device("gpu", 3, "T4")]))
    teach(cluster, model_is("A100"), gpu=1)
    assert place(cluster, gpu=2) == ("mixed", (1, 2))
    assert place(cluster, gpu=0.5) == ("mixed", (3,))
    assert place(cluster, model_is("A100"), gpu=0.25) == ("mixed", (0,))


def test_a_share_does_not_spoil_a_gap_that_another_fills_exactly():
    cluster = tight(gpus("n", 2))
    for share in (0.5, 0.7, 0.3) * 10:
        teach(cluster, times=1, gpu=share)
    asks = (0.5, 0.3, 0.5, 0.7)
    assert [place(cluster, gpu=share)[1] for share in asks] == [(0,), (1,), (0,), (1,)]


@pytest.mark.parametrize("share", [0.1, 0.25, 0.3, 0.34, 0.5])
def test_like_shares_fill_one_device_before_the_next(share):
    each = int(1 / share)
    rows = tight(gpus("a", 2), gpus("b", 2)).place({"cpu": 10, "gpu": [share] * 4 * each}, now=0)
    places = list(zip(rows.nodes, rows.devices, strict=True))
    assert places == [(name, (device,)) for name in "ab" for device in (0, 1) for _ in range(each)]


def test_a_whole_node_is_kept_for_work_that_needs_one():
    cluster = tight(gpus("eight", 8), gpus("two", 2, cpu=64_000))
    teach(cluster, cpu=1000, gpu=8)
    assert place(cluster, cpu=1000, gpu=1)[0] == "two"


def test_work_that_was_refused_is_learned():
    cluster = tight(gpus("device"), node("plain", 64_000))
    cluster.set_user("default", quota={"gpu": 0})
    assert place(cluster, cpu=4000, gpu=1)[0] is None
    assert place(cluster, cpu=6000)[0] == "plain"


def test_a_round_knows_the_jobs_that_come_later_in_it():
    jobs = job("first", 6000), job("second", 4000, {"gpu": 1})
    assert not run(tight(gpus("device"), node("plain", 64_000)), *jobs).waiting


def test_a_change_of_strategy_learns_from_the_jobs_there_are():
    cluster = cluster_of(gpus("device"), node("plain", 64_000))
    cluster.submit([job("first", 6000), job("second", 4000, {"gpu": 1})], now=0)
    assert cluster.schedule(now=0, dry_run=True).waiting
    cluster.configure(fp.Config(strategy="tight"))
    assert not cluster.schedule(now=0).waiting


def test_old_work_is_forgotten():
    cluster = tight(gpus("a", 1, "A"), gpus("b", 1, "B"))
    for model, count, spare in [("A", 16_000, "b"), ("B", 10_000, "a")]:
        ids = cluster.place({"gpu": [1] * count}, model_is(model), now=0).ids
        cluster.finish(ids[ids >= 0], now=0)
        assert place(cluster.fork(), gpu=1)[0] == spare


def test_what_is_learned_is_bounded():
    cluster = tight(gpus("n"))
    cluster.place({"cpu": range(10_000, 15_000), "gpu": 1}, now=0)
    assert len(cluster.snapshot()) < 100_000


def test_other_strategies_learn_nothing():
    cluster = cluster_of(gpus("n"))
    place(cluster, cpu=9000, gpu=1)
    size = len(cluster.snapshot())
    cluster.place({"cpu": range(9000, 9100), "gpu": 1}, now=0)
    assert len(cluster.snapshot()) == size


@pytest.mark.parametrize(
    "wish",
    [{"prefer": ["device"]}, {"affinities": [fp.Affinity("${meta.disk}", "=", "ssd", 25)]}],
)
def test_a_wish_outweighs_fit(wish):
    cluster = tight(gpus("device", 8, meta={"disk": "ssd"}), node("plain", 64_000))
    teach(cluster, cpu=1000, gpu=1)
    assert nodes_of(run(cluster, job(cpu=8000, **wish)).placed) == ["device"]


def test_limits_and_spreads_hold():
    nodes = [gpus(f"{rack}{at}", 4, meta={"rack": rack}) for rack in "abc" for at in range(2)]
    limit = fp.Constraint("${meta.rack}", "distinct_property", "2")
    plan = run(
        tight(*nodes), job("x", 10, {"gpu": 0.25}, type="batch", count=8, constraints=[limit])
    )
    assert [name[0] for name in nodes_of(plan.placed)] == list("aabbcc")
    spread = fp.Spread("${meta.rack}", 100)
    plan = run(tight(*nodes), job("x", 10, {"gpu": 0.25}, type="batch", count=3, spreads=[spread]))
    assert [name[0] for name in nodes_of(plan.placed)] == list("abc")


def test_a_port_that_is_taken_rules_a_node_out():
    ports = [fp.Port("http", 80)]
    one = job("x", 10, {"gpu": 0.25}, type="batch", count=3, ports=ports)
    assert nodes_of(run(tight(gpus("a"), gpus("b")), one).placed) == ["a", "b"]


def test_vacated_room_is_a_second_choice():
    cluster = tight(gpus("a"), gpus("b"))
    [old] = run(cluster, job("old", 10, {"gpu": 1})).placed
    cluster.stop("old", now=0)
    cluster.schedule(now=0)
    free, vacated = run(cluster, job("new", 10, {"gpu": 1}, type="batch", count=2)).placed
    assert (free.node, free.status) == ("b", "running")
    assert (vacated.node, vacated.status, list(vacated.after)) == ("a", "pending", [old.id])


def test_held_room_is_kept_for_the_blocked_job():
    cluster = tight(gpus("n", 4))
    [old] = run(cluster, job("old", 10, {"gpu": 2}, type="batch")).placed
    run(cluster, job("big", 10, {"gpu": 4}, type="batch", user="ana"))
    assert place(cluster.fork(), gpu=0.5)[0] == "n"
    cluster.schedule(now=3600)
    assert place(cluster, gpu=0.5)[0] is None
    cluster.finish([old.id], now=3600)
    [big] = cluster.schedule(now=3600).placed
    assert (big.job, list(big.devices)) == ("big", [0, 1, 2, 3])


def test_an_unhealthy_device_is_passed_over():
    cluster = tight(node("n", devices=[fp.Device("gpu", 3, unhealthy=[0])]))
    assert [place(cluster, gpu=1) for _ in range(3)] == [("n", (1,)), ("n", (2,)), (None, ())]
