"""Swap as something to schedule, and a real machine's measurements fed to a cluster."""

import os

import pytest

import fairpack as fp
from support.builders import cluster_of, job, node, nodes_of, run

SWAP = {"swap": "4GiB"}


def test_swap_is_off_until_the_node_opts_in():
    cluster = cluster_of(node("n", resources=SWAP))
    assert cluster.free("n")["swap"] == 0
    assert run(cluster, job(count=3, resources={"swap": "2GiB"})).waiting == 3
    cluster.update_nodes(node("n", resources=SWAP, allow_swap=True))
    plan = cluster.schedule(now=0)
    assert (len(plan.placed), plan.waiting, cluster.free("n")["swap"]) == (2, 1, 0)


def test_no_policy_stands_in_for_the_opt_in():
    cluster = cluster_of(node("n", resources=SWAP), admission={"swap": fp.Unchecked()})
    assert cluster.place({"swap": 1}, now=0).nodes.tolist() == [None]


def test_swap_and_memory_never_stand_in_for_each_other():
    cluster = cluster_of(node("n", resources=SWAP, reserved={"swap": 96}, allow_swap=True))
    rows = cluster.place({"memory": [8193, 0, 8192], "swap": [0, 4001, 4000]}, now=0)
    assert rows.nodes.tolist() == [None, None, "n"]


def test_a_group_can_insist_on_a_node_where_nobody_swaps():
    cluster = cluster_of(node("loud", resources=SWAP, allow_swap=True), node("quiet"))
    assert nodes_of(run(cluster, job(count=9, avoid_swap=True)).placed) == ["quiet"] * 8
    with pytest.raises(fp.InputError, match="avoid_swap"):
        cluster.submit(job("both", resources=SWAP, avoid_swap=True), now=0)


def test_this_machine_from_fingerprint_to_limits():
    cluster = cluster_of(fp.host.fingerprint("here"), admission={"memory": fp.Volatile(0)})
    (work,) = run(cluster, job(cpu=100, resources={"memory": 8, "memory_max": 16})).placed
    assert fp.host.limits(work.resources, "cgroup2")["memory.max"] == str(16 * 2**20)
    ids, used = fp.host.usage({work.id: os.getpid()}, interval="10ms")
    cluster.report_usage(ids, used, now=1)
    memory = cluster.utilisation()["memory"]
    assert memory.charged == memory.used == used["memory"][0] > memory.requested
