"""Checks plans for Alibaba's GPU trace by arithmetic of its own, straight from the CSV files."""

import csv
import gzip
import json
import subprocess
import sys

import pytest


def rows(path, key):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        return {row[key]: row for row in csv.DictReader(file)}


def ask_of(pod):
    models = frozenset(filter(None, pod["gpu_spec"].split("|")))
    return *(int(pod[key]) for key in ("cpu_milli", "memory_mib", "num_gpu", "gpu_milli")), models


class Machine:
    def __init__(self, row):
        self.cpu, self.memory = int(row["cpu_milli"]), int(row["memory_mib"])
        self.gpus, self.model = [1000] * int(row["gpu"]), row["model"]

    def has_room(self, cpu, memory, gpus, share, models):
        return (
            cpu <= self.cpu
            and memory <= self.memory
            and sum(free >= share for free in self.gpus) >= gpus
            and (not models or self.model in models)
        )

    def take(self, ask, devices):
        cpu, memory, gpus, share, _ = ask
        assert self.has_room(*ask)
        assert len(set(devices)) == len(devices) == gpus
        self.cpu -= cpu
        self.memory -= memory
        for device in devices:
            assert device >= 0
            self.gpus[device] -= share
            assert self.gpus[device] >= 0


@pytest.mark.parametrize("pod_list", ["default", "gpuspec33"])
def test_nothing_is_overfull_and_nothing_that_waits_would_fit(data, pod_list):
    nodes = data / "alibaba-gpu-2023/openb_node_list_gpu_node.csv"
    pods = data / f"alibaba-gpu-2023/openb_pod_list_{pod_list}.csv.gz"
    command = [sys.executable, "-m", "fairpack", "plan", "--nodes", nodes, pods, "--json"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert result.stderr == ""
    plan = json.loads(result.stdout)
    machines = {name: Machine(row) for name, row in rows(nodes, "sn").items()}
    waiting = {name: ask_of(row) for name, row in rows(pods, "name").items()}
    assert (len(machines), len(waiting)) == (1213, 8152)
    assert any(ask[-1] for ask in waiting.values()) == (pod_list == "gpuspec33")

    for placed in plan["placed"]:
        machines[placed["node"]].take(waiting.pop(placed["job"]), placed["devices"])

    assert (plan["waiting"], result.returncode) == (len(waiting), 1 if waiting else 0)
    for ask in set(waiting.values()):
        assert not any(machine.has_room(*ask) for machine in machines.values())
