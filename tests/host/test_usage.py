import os
import platform
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

import fairpack as fp
from fairpack.host import meter
from support.kernel_files import MIB, write_tree

pytestmark = pytest.mark.skipif(platform.system() != "Linux", reason="reads /proc and cgroups")

# Holds 64 MiB, shares it with a forked child, and on request has a grandchild burn 0.2 s.
WORKER = """
import os, sys, time
held = b"x" * (64 << 20)
if os.fork():
    os.wait()
    sys.exit()
private = b"y" * (32 << 20)
print(flush=True)
for _ in sys.stdin:
    if not os.fork():
        while time.process_time() < 0.2: pass
        os._exit(0)
    os.wait()
    print(flush=True)
"""


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, meanwhile=lambda: None)

    def sleep(seconds):
        clock.now += seconds
        clock.meanwhile()

    monkeypatch.setattr(meter, "time", SimpleNamespace(monotonic=lambda: clock.now, sleep=sleep))
    return clock


def v2(folder, cpu_seconds=0):
    files = {
        "cpu.stat": f"usage_usec {int(cpu_seconds * 1e6)}\nuser_usec 1",
        "memory.current": 300 * MIB,
        "memory.stat": f"anon 1\ninactive_file {100 * MIB}",
        "memory.swap.current": 50 * MIB,
    }
    return write_tree(folder, files)


def test_a_v2_cgroup(tmp_path, clock):
    clock.meanwhile = lambda: v2(tmp_path, cpu_seconds=13)
    used = fp.host.usage(v2(tmp_path, cpu_seconds=10), interval="2s")
    assert used == {"cpu": 1500, "memory": 200, "swap": 50}


def test_a_v1_cgroup(tmp_path, clock):
    stat = f"inactive_file 1\ntotal_inactive_file {100 * MIB}\ntotal_swap {50 * MIB}"
    memory = write_tree(tmp_path / "m", {"memory.usage_in_bytes": 300 * MIB, "memory.stat": stat})
    cpu = write_tree(tmp_path / "c", {"cpuacct.usage": 10**9, "cpu.stat": "nr_periods 0"})
    clock.meanwhile = lambda: write_tree(cpu, {"cpuacct.usage": 2 * 10**9})
    assert fp.host.usage([memory, cpu], interval=4) == {"cpu": 250, "memory": 200, "swap": 50}
    with pytest.raises(fp.host.HostError, match="cpuacct"):
        fp.host.usage(memory)


def test_many_sources_wait_once_and_leave_out_what_has_gone(tmp_path, clock):
    sources = {id: v2(tmp_path / str(id)) for id in (9, 4, 7)}
    clock.meanwhile = lambda: (shutil.rmtree(sources[4]), v2(sources[7], cpu_seconds=1))
    ids, used = fp.host.usage(sources, interval=1)
    assert (clock.now, ids.tolist()) == (1, [9, 7])
    assert {name: column.tolist() for name, column in used.items()} == {
        "cpu": [0, 1000],
        "memory": [200, 200],
        "swap": [50, 50],
    }


def test_a_meter_gives_the_mean_since_its_last_read(tmp_path, clock):
    gauge = fp.host.Meter()

    def cpu_at(now, folder, cpu_seconds):
        clock.now = now
        return gauge.read({1: v2(tmp_path / folder, cpu_seconds)})[1]["cpu"].tolist()

    assert cpu_at(0, "a", 0) == []
    assert cpu_at(300, "a", 150) == [500]
    assert cpu_at(400, "a", 10) == [0]
    assert cpu_at(500, "another", 999) == []


def test_a_process_tree_counts_shared_pages_once_and_children_that_have_exited(clock):
    command, before = [sys.executable, "-S", "-c", WORKER], sum(os.times()[2:4])
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as worker:
        worker.stdout.readline()
        clock.meanwhile = lambda: (os.write(worker.stdin.fileno(), b"\n"), worker.stdout.readline())
        used = fp.host.usage(worker, interval=1)
    whole_life = sum(os.times()[2:4]) - before
    assert 150 <= used["cpu"] <= 1000 * whole_life + 50
    assert 96 <= used["memory"] + used["swap"] < 96 + 64
    with pytest.raises(fp.NotFoundError):
        fp.host.usage(worker.pid)


def test_zombies_and_reused_pids_are_left_out():
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as zombie:
        os.waitid(os.P_PID, zombie.pid, os.WEXITED | os.WNOWAIT)
        reused = SimpleNamespace(pid=os.getpid(), returncode=0)
        ids, used = fp.host.usage({1: zombie, 2: os.getpid(), 3: reused}, interval=0.01)
    assert ids.tolist() == [2]
    assert used["memory"][0] > 0


@pytest.mark.parametrize(
    "arguments",
    [(0,), (-1,), (True,), (1.5,), (None,), ("",), (2**40,), ({"a": 1},), (1, 0), (1, "soon")],
)
def test_bad_input(arguments):
    with pytest.raises(fp.InputError):
        fp.host.usage(*arguments)
