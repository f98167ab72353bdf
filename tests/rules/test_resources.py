"""What fits: amounts, devices and ports."""

import pytest
from msgspec.structs import replace

import fairpack as fp
from support.builders import cluster_of, job, node, nodes_of, run

LARGEST = 2**31 - 1


def fits(cluster, **resources):
    with cluster.trial():
        return cluster.place(resources, now=0).ids[0] > 0


def test_reserved_amounts_are_taken_off_once():
    with_reserve, plain = node("r", 10_000, reserved={"cpu": 2000}), node("s", 8000)
    for cluster in map(cluster_of, (with_reserve, plain)):
        assert fits(cluster, cpu=8000) and not fits(cluster, cpu=8001)
    for strategy in ("binpack", "spread"):
        for first, second in [(with_reserve, plain), (plain, with_reserve)]:
            cluster = cluster_of(first, second, strategy=strategy)
            assert nodes_of(run(cluster, job()).placed) == [first.id]


@pytest.mark.parametrize(("strategy", "chosen"), [("binpack", "small"), ("spread", "large")])
def test_the_strategy_takes_the_best_of_all_nodes(strategy, chosen):
    middling = [node(f"n{at}", 4000, 4096) for at in range(200)]
    nodes = [*middling, node("small", 1000, 1024), node("large", 8000, 8192)]
    plan = run(cluster_of(*nodes, strategy=strategy), job(resources={"memory": 512}))
    assert nodes_of(plan.placed) == [chosen]


def test_there_is_no_tolerance_and_no_rounding_down():
    cluster = cluster_of(node("n", memory=4000))
    assert fits(cluster, memory=4000)
    assert not any(fits(cluster, memory=over) for over in (4001, "4096001KiB"))
    with pytest.raises(fp.InputError, match="whole number"):
        cluster.submit(job(resources={"memory": 4000.001}), now=0)


def test_a_huge_request_does_not_wrap():
    cluster = cluster_of(node("n", memory="8GiB"))
    with pytest.raises(fp.InputError, match="memory"):
        cluster.submit(job(resources={"memory": "50000000000GB"}), now=0)
    hogs = cluster.adopt([fp.Adoption("n", resources={"memory": LARGEST})] * 2, now=0)
    assert cluster.free("n")["memory"] == 8192 - 2 * LARGEST
    assert not fits(cluster, memory=1)
    cluster.finish(hogs.ids, now=0)
    assert cluster.free("n")["memory"] == 8192
    assert fits(cluster, memory=8192)


def test_a_burst_limit_plays_no_part_in_fit():
    cluster = cluster_of(node("n", memory="8GiB", reserved={"memory": "2GiB"}))
    plan = run(cluster, job(count=4, resources={"memory": "2GiB", "memory_max": "4GiB"}))
    memory = cluster.utilisation("n")["memory"]
    assert (len(plan.placed), memory.limit, memory.usable) == (3, 12 * 1024, 6 * 1024)


def test_swap_is_usable_only_where_it_is_allowed():
    swap = {"swap": "1GiB"}
    cluster = cluster_of(node("no", resources=swap), node("yes", resources=swap, allow_swap=True))
    plan = run(cluster, job(count=3, resources={"swap": 512}))
    assert (nodes_of(plan.placed), plan.waiting) == (["yes", "yes"], 1)
    assert (cluster.free("no")["swap"], cluster.free("yes")["swap"]) == (0, 0)
    assert nodes_of(run(cluster, job("calm", type="system", avoid_swap=True)).placed) == ["no"]


def test_any_name_is_a_resource_even_before_a_node_has_it():
    cluster = cluster_of(node("plain"))
    assert run(cluster, job(count=3, resources={"licence": 2})).waiting == 3
    cluster.add_nodes(node("licensed", resources={"licence": 5}))
    assert nodes_of(cluster.schedule(now=0).placed) == ["licensed"] * 2
    assert cluster.free("licensed")["licence"] == 1


def test_a_kind_of_device_may_be_asked_for_before_a_node_has_it():
    cluster = cluster_of(node("plain"))
    run(cluster, job(count=3, resources={"fpga": 1}))
    cluster.add_nodes(node("n", devices=[fp.Device("fpga", 2)]))
    assert [a.devices for a in cluster.schedule(now=0).placed] == [[0], [1]]


def test_a_share_comes_from_one_device_and_a_whole_one_is_untouched():
    cluster = cluster_of(node("n", devices=[fp.Device("gpu", 3)]))
    rows = cluster.place({"gpu": [0.6, 0.6, 2, 1, 0.5, 0.4]}, now=0)
    assert [list(devices) for devices in rows.devices] == [[0], [1], [], [2], [], [0]]
    assert cluster.free("n")["gpu"] == 0.4
    with pytest.raises(fp.InputError, match="share of one device or a whole number"):
        cluster.place({"gpu": 1.5}, now=0)


def test_shares_are_exact_thousandths():
    cluster = cluster_of(node("n", resources={"gpu": 1}))
    assert all(cluster.place({"gpu": [0.07] * 14 + [0.02]}, now=0).ids > 0)
    assert not fits(cluster, gpu=0.0001)


def test_the_devices_of_one_ask_are_all_different():
    cluster = cluster_of(node("n", devices=[fp.Device("gpu", 4), fp.Device("nic", 2)]))
    assert run(cluster, job(resources={"gpu": 4, "nic": 1})).placed[0].devices == [0, 1, 2, 3, 4]


@pytest.mark.parametrize(
    ("rule", "devices"),
    [
        (("${device.model}", "=", "T4"), [0]),
        (("${device.model}", "=", "3090"), [2]),
        (("${device.model}", "!=", "T4"), [1, 2]),
        (("${device.model}", "set_contains_any", "T4,A100"), [0, 1]),
        (("${device.attr.memory}", ">=", "20000 MiB"), [1, 2]),
        (("${device.attr.memory}", ">=", "1 W"), []),
    ],
)
def test_a_device_rule_limits_the_devices_that_are_used(rule, devices):
    sizes = {"T4": "16 GiB", "A100": "80 GiB", "3090": "24 GiB"}
    gpus = [fp.Device(model=model, attributes={"memory": size}) for model, size in sizes.items()]
    cluster = cluster_of(node("n", devices=gpus))
    plan = run(cluster, job(count=3, resources={"gpu": 1}, constraints=[fp.Constraint(*rule)]))
    assert [index for a in plan.placed for index in a.devices] == devices


def test_an_unhealthy_device_keeps_its_number_and_its_work():
    cluster = cluster_of(node("n", devices=[fp.Device("gpu", 3)]))
    run(cluster, job("first", resources={"gpu": 0.5}))
    cluster.update_nodes(node("n", devices=[fp.Device("gpu", 3, unhealthy=[0, 1])]))
    plan = run(cluster, job(count=3, resources={"gpu": 0.5}))
    assert ([a.devices for a in plan.placed], plan.stopped) == ([[2], [2]], [])
    with pytest.raises(fp.InputError, match="device 2 is in use"):
        cluster.update_nodes(node("n", devices=[fp.Device("gpu", 2)]))


@pytest.fixture
def three_ports():
    return cluster_of(node("n", dynamic_ports=(9000, 9002), networks=["default", "pub", "priv"]))


def test_dynamic_ports_do_not_collide_with_their_own_group(three_ports):
    assert run(three_ports, job("four", ports=list(map(fp.Port, "abcd")))).waiting == 1
    ports = [fp.Port("a"), fp.Port("b"), fp.Port("fixed", 9000)]
    (placed,) = run(three_ports, job(ports=ports)).placed
    assert placed.ports == {"a": 9001, "b": 9002, "fixed": 9000}


def test_each_network_has_ports_of_its_own(three_ports):
    both = [fp.Port(network, 443, network) for network in ("pub", "priv")]
    plan = run(three_ports, job("both", ports=both), job("again", ports=both[:1]))
    assert ([a.job for a in plan.placed], plan.waiting) == (["both"], 1)
    assert not run(three_ports, job("elsewhere", ports=[fp.Port("a", network="lab")])).placed


def test_reserved_ports_are_never_given():
    cluster = cluster_of(node("n", dynamic_ports=(9000, 9001), reserved_ports=[22, 9000]))
    ssh, web = job("ssh", ports=[fp.Port("ssh", 22)]), job(count=2, ports=[fp.Port("http")])
    assert [a.ports for a in run(cluster, ssh, web).placed] == [{"http": 9001}]


@pytest.mark.parametrize("amount", [-1, float("nan"), float("inf"), LARGEST + 1, "lots", None])
def test_a_bad_row_changes_nothing_and_is_named(amount):
    cluster = cluster_of(node("n"))
    before, good = cluster.snapshot(), job()
    calls = {
        "nodes[1].resources.cpu": lambda: cluster.add_nodes([node("a"), node("b", amount)]),
        "jobs[1].groups[0].resources.cpu": lambda: cluster.submit(
            [good, replace(job(cpu=amount), id="bad")], now=5
        ),
        "resources.cpu[1]": lambda: cluster.place({"cpu": [1, amount]}, now=5),
    }
    for field, call in calls.items():
        with pytest.raises(fp.InputError) as refusal:
            call()
        assert refusal.value.field == field
        assert cluster.snapshot() == before
