from typing import Annotated

import msgspec
import pytest
from docker.types import HostConfig

import fairpack as fp
from support.kernel_files import GIB, MIB

TARGETS = ["docker", "oci", "lxc", "cgroup1", "cgroup2", "systemd"]
ASKS = {
    "swap": {"cpu": 1500, "memory": "2GiB", "swap": 2048},
    "no swap": {"memory": 256, "disk": 300, "gpu": 0.5},
    "burst": {"memory": 256, "memory_max": 512},
    "burst and swap": {"memory": 256, "memory_max": 512, "swap": 128},
    "cpu alone": {"cpu": 125},
}
CGROUP2 = {
    "swap": {
        "cpu.max": "150000 100000",
        "memory.max": "2147483648",
        "memory.swap.max": "2147483648",
    },
    "no swap": {"memory.max": "268435456", "memory.swap.max": "0"},
    "burst": {"memory.low": "268435456", "memory.max": "536870912", "memory.swap.max": "0"},
    "burst and swap": {
        "memory.low": "268435456",
        "memory.max": "536870912",
        "memory.swap.max": "134217728",
    },
    "cpu alone": {"cpu.max": "12500 100000", "memory.swap.max": "0"},
}
EXPECTED = {
    "docker": {
        "swap": {"NanoCpus": 1_500_000_000, "Memory": 2 * GIB, "MemorySwap": 4 * GIB},
        "no swap": {"Memory": 256 * MIB, "MemorySwap": 256 * MIB, "MemorySwappiness": 0},
        "burst": {
            "Memory": 512 * MIB,
            "MemoryReservation": 256 * MIB,
            "MemorySwap": 512 * MIB,
            "MemorySwappiness": 0,
        },
        "burst and swap": {
            "Memory": 512 * MIB,
            "MemoryReservation": 256 * MIB,
            "MemorySwap": 640 * MIB,
        },
        "cpu alone": {"NanoCpus": 125_000_000, "MemorySwappiness": 0},
    },
    "oci": {
        "swap": {
            "cpu": {"quota": 150_000, "period": 100_000},
            "memory": {"limit": 2 * GIB, "swap": 4 * GIB},
        },
        "no swap": {"memory": {"limit": 256 * MIB, "swap": 256 * MIB}},
        "burst": {"memory": {"limit": 512 * MIB, "reservation": 256 * MIB, "swap": 512 * MIB}},
        "burst and swap": {
            "memory": {"limit": 512 * MIB, "reservation": 256 * MIB, "swap": 640 * MIB}
        },
        "cpu alone": {"cpu": {"quota": 12_500, "period": 100_000}},
    },
    "cgroup1": {
        "swap": {
            "cpu.cfs_period_us": "100000",
            "cpu.cfs_quota_us": "150000",
            "memory.limit_in_bytes": "2147483648",
            "memory.memsw.limit_in_bytes": "4294967296",
        },
        "no swap": {
            "memory.limit_in_bytes": "268435456",
            "memory.memsw.limit_in_bytes": "268435456",
            "memory.swappiness": "0",
        },
        "burst": {
            "memory.soft_limit_in_bytes": "268435456",
            "memory.limit_in_bytes": "536870912",
            "memory.memsw.limit_in_bytes": "536870912",
            "memory.swappiness": "0",
        },
        "burst and swap": {
            "memory.soft_limit_in_bytes": "268435456",
            "memory.limit_in_bytes": "536870912",
            "memory.memsw.limit_in_bytes": "671088640",
        },
        "cpu alone": {
            "cpu.cfs_period_us": "100000",
            "cpu.cfs_quota_us": "12500",
            "memory.swappiness": "0",
        },
    },
    "cgroup2": CGROUP2,
    "lxc": {
        case: {f"lxc.cgroup2.{name}": value for name, value in files.items()}
        for case, files in CGROUP2.items()
    },
    "systemd": {
        "swap": {"CPUQuota": "150%", "MemoryMax": "2147483648", "MemorySwapMax": "2147483648"},
        "no swap": {"MemoryMax": "268435456", "MemorySwapMax": "0"},
        "burst": {"MemoryLow": "268435456", "MemoryMax": "536870912", "MemorySwapMax": "0"},
        "burst and swap": {
            "MemoryLow": "268435456",
            "MemoryMax": "536870912",
            "MemorySwapMax": "134217728",
        },
        "cpu alone": {"CPUQuota": "12.5%", "MemorySwapMax": "0"},
    },
}


@pytest.mark.parametrize("case", ASKS)
@pytest.mark.parametrize("target", TARGETS)
def test_every_target(target, case):
    assert fp.host.limits(ASKS[case], target) == EXPECTED[target][case]


@pytest.mark.parametrize(
    ("case", "arguments"),
    [
        ("swap", {"nano_cpus": 1_500_000_000, "mem_limit": "2g", "memswap_limit": "4g"}),
        ("no swap", {"mem_limit": "256m", "memswap_limit": "256m", "mem_swappiness": 0}),
        (
            "burst",
            {
                "mem_limit": "512m",
                "mem_reservation": "256m",
                "memswap_limit": "512m",
                "mem_swappiness": 0,
            },
        ),
        (
            "burst and swap",
            {"mem_limit": "512m", "mem_reservation": "256m", "memswap_limit": "640m"},
        ),
        ("cpu alone", {"nano_cpus": 125_000_000, "mem_swappiness": 0}),
    ],
)
def test_docker_settings_equal_those_of_the_official_client(case, arguments):
    defaults = HostConfig(version="1.44")
    assert defaults | fp.host.limits(ASKS[case], "docker") == HostConfig("1.44", **arguments)


Int64 = Annotated[int, msgspec.Meta(gt=0, le=2**63 - 1)]


class OciMemory(msgspec.Struct, forbid_unknown_fields=True):
    limit: Int64
    swap: Int64
    reservation: Int64 = 1


class OciCpu(msgspec.Struct, forbid_unknown_fields=True):
    quota: Int64
    period: Int64


class OciResources(msgspec.Struct, forbid_unknown_fields=True):
    """The names and types of `linux.resources` in the runtime specification's config-linux.md."""

    memory: OciMemory | None = None
    cpu: OciCpu | None = None


@pytest.mark.parametrize(
    "ask", [*ASKS.values(), dict.fromkeys(["cpu", "memory", "swap"], 2**31 - 1)]
)
def test_oci_settings_follow_the_specification(ask):
    settings = msgspec.json.encode(fp.host.limits(ask, "oci"))
    memory = msgspec.json.decode(settings, type=OciResources).memory
    assert memory is None or memory.reservation <= memory.limit <= memory.swap


def test_a_tiny_cpu_ask_gets_the_least_quota_that_the_kernel_takes():
    assert fp.host.limits({"cpu": 1}, "cgroup2")["cpu.max"] == "1000 100000"
    assert fp.host.limits({"cpu": 1}, "docker")["NanoCpus"] == 10_000_000


def test_sizes_round_up_and_zero_means_not_asked_for():
    ask = {"cpu": 0, "memory": "1MB", "memory_max": 0, "swap": 0}
    assert fp.host.limits(ask, "cgroup2") == {"memory.max": str(MIB), "memory.swap.max": "0"}


def test_swap_without_memory_works_where_swap_is_limited_by_itself():
    assert fp.host.limits({"swap": 1}, "systemd") == {"MemorySwapMax": str(MIB)}


@pytest.mark.parametrize(
    ("ask", "target", "field"),
    [
        ({"memory": 512, "memory_max": 256}, "cgroup2", "memory_max"),
        *[({"swap": 512}, target, "swap") for target in ("docker", "oci", "cgroup1")],
        ({"memory": 5}, "docker", "memory"),
        ({"memory": -1}, "oci", "memory"),
        ({"memory": "lots"}, "oci", "memory"),
        ({"memory": 2**31}, "oci", "memory"),
        ({"memory": None}, "oci", "memory"),
        ({"cpu": 0.5}, "lxc", "cpu"),
        ({"cpu": float("nan")}, "lxc", "cpu"),
        ([], "lxc", "resources"),
        ({}, "podman", "target"),
        ({}, [], "target"),
    ],
)
def test_bad_input_names_its_field(ask, target, field):
    with pytest.raises(fp.InputError) as refusal:
        fp.host.limits(ask, target)
    assert refusal.value.field == field
