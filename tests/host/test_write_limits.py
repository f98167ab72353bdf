import itertools
import platform

import pytest

import fairpack as fp
from fairpack.host import enforce
from support.kernel_files import MIB, V1_UNLIMITED, read_tree, write_tree

pytestmark = pytest.mark.skipif(platform.system() != "Linux", reason="cgroups are Linux's")

V2 = {"cpu.max": "max 100000", "memory.max": "max", "memory.low": "0", "memory.swap.max": "max"}
V1_CPU = {"cpu.cfs_quota_us": "-1", "cpu.cfs_period_us": "100000"}
V1_MEMORY = {
    "memory.limit_in_bytes": str(V1_UNLIMITED),
    "memory.memsw.limit_in_bytes": str(V1_UNLIMITED),
    "memory.soft_limit_in_bytes": str(V1_UNLIMITED),
    "memory.swappiness": "60",
}


@pytest.fixture
def after_each_write(monkeypatch):
    def install(check):
        write = enforce._write
        monkeypatch.setattr(enforce, "_write", lambda file, value: check(file, write(file, value)))

    return install


def test_v2_gets_the_limits_and_loses_an_earlier_burst(tmp_path):
    burst = {"cpu": 500, "memory": 256, "memory_max": 512, "swap": 64}
    fp.host.write_limits(burst, write_tree(tmp_path, V2))
    assert read_tree(tmp_path) == fp.host.limits(burst, "cgroup2")

    fp.host.write_limits({"memory": 128}, str(tmp_path))
    assert read_tree(tmp_path) == {
        "cpu.max": "50000 100000",
        "memory.low": "0",
        "memory.max": str(128 * MIB),
        "memory.swap.max": "0",
    }


def test_v2_writes_the_limit_that_can_kill_last(tmp_path, after_each_write):
    order = []
    after_each_write(lambda file, _: order.append(file.name))
    fp.host.write_limits({"cpu": 500, "memory": 256}, write_tree(tmp_path, V2))
    assert order[-1] == "memory.max"


def test_v1_takes_a_folder_for_each_controller(tmp_path):
    cpu, memory = write_tree(tmp_path / "cpu", V1_CPU), write_tree(tmp_path / "mem", V1_MEMORY)
    ask = {"cpu": 500, "memory": 256, "memory_max": 512}
    fp.host.write_limits(ask, [memory, cpu])
    assert read_tree(cpu) | read_tree(memory) == fp.host.limits(ask, "cgroup1")

    fp.host.write_limits({"cpu": 250}, cpu)
    assert read_tree(cpu)["cpu.cfs_quota_us"] == "25000"


def test_v1_never_holds_memory_above_memory_plus_swap(tmp_path, after_each_write):
    def kernel_rule(*_):
        files = read_tree(tmp_path)
        assert int(files["memory.limit_in_bytes"]) <= int(files["memory.memsw.limit_in_bytes"])

    write_tree(tmp_path, V1_MEMORY)
    after_each_write(kernel_rule)
    asks = [{"memory": memory, "swap": swap} for memory in (100, 200, 400) for swap in (0, 100)]
    for ask in itertools.chain.from_iterable(itertools.product(asks, repeat=2)):
        fp.host.write_limits(ask, tmp_path)
        files = read_tree(tmp_path)
        assert files.items() >= fp.host.limits(ask, "cgroup1").items()
        assert (files["memory.swappiness"] == "0") == (ask["swap"] == 0)


def test_a_refused_write_undoes_the_earlier_ones(tmp_path, monkeypatch):
    def write(file, value, real=enforce._write):
        if file.name == "memory.max":
            raise fp.host.HostError("Device or resource busy")
        real(file, value)

    monkeypatch.setattr(enforce, "_write", write)
    with pytest.raises(fp.host.HostError, match="busy"):
        fp.host.write_limits({"cpu": 500, "memory": 256}, write_tree(tmp_path, V2))
    assert read_tree(tmp_path) == V2


@pytest.mark.parametrize(
    ("missing", "advice"), [("cpu.max", "cpu controller"), ("memory.swap.max", "limit_swap=False")]
)
def test_a_missing_control_file_changes_nothing(tmp_path, missing, advice):
    files = {name: value for name, value in V2.items() if name != missing}
    with pytest.raises(fp.host.HostError, match=advice):
        fp.host.write_limits({"cpu": 500, "memory": 256}, write_tree(tmp_path, files))
    assert read_tree(tmp_path) == files


def test_the_caller_may_go_without_a_swap_limit(tmp_path):
    write_tree(tmp_path, {"memory.max": "max"})
    fp.host.write_limits({"memory": 1}, tmp_path, limit_swap=False)
    assert read_tree(tmp_path) == {"memory.max": str(MIB)}


def test_what_is_no_cgroup_is_refused(tmp_path):
    with pytest.raises(fp.host.HostError, match="not a cgroup"):
        fp.host.write_limits({"memory": 1}, tmp_path)
    for bad in (tmp_path / "missing", "", [], 7):
        with pytest.raises(fp.InputError, match="cgroup"):
            fp.host.write_limits({"memory": 1}, bad)
    assert not list(tmp_path.iterdir())


def test_other_systems_are_told_that_cgroups_need_linux(tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: "Darwin")
    with pytest.raises(fp.host.HostError, match="needs Linux, and this is Darwin"):
        fp.host.write_limits({"memory": 1}, write_tree(tmp_path, V2))
