"""An allocation's resources, in the words of each thing that can enforce them."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from fairpack.errors import InputError
from fairpack.host import checks
from fairpack.models import Resources
from fairpack.units import MIB

Target = Literal["docker", "oci", "lxc", "cgroup1", "cgroup2", "systemd"]

_PERIOD_MICROSECONDS = 100_000
_LEAST_CPU = 10  # the kernel refuses a quota under 1 ms per period
_LEAST_DOCKER_MEMORY = 6 * MIB


def limits(resources: Resources, target: Target) -> dict[str, Any]:
    """Convert an ask into the resource limits of a container runtime or a cgroup.

    CPU or memory that is not asked for is not limited. Swap that is not asked for is forbidden,
    which on "docker", "oci" and "cgroup1" needs a memory limit.

    Args:
        resources: The ask. Only `cpu`, `memory`, `memory_max` and `swap` count.
        target: "docker", "oci", "lxc", "cgroup1", "cgroup2" or "systemd".

    Returns:
        The settings, with the target's own names and units.
    """
    if not isinstance(target, str) or target not in _TARGETS:
        raise InputError(f"must be one of {', '.join(_TARGETS)}, not {target!r}", "target")
    return _TARGETS[target](_read(resources))


class _Ask(NamedTuple):
    """Sizes are in bytes. Zero means "not set", except for swap, where it means none."""

    cpu: int
    hard_memory: int
    soft_memory: int
    swap: int

    @property
    def quota_microseconds(self) -> int:
        return self.cpu * _PERIOD_MICROSECONDS // 1000

    def memory_plus_swap(self) -> int:
        if self.swap and not self.hard_memory:
            cause = "needs `memory` too, as this target limits only the sum of the two"
            raise InputError(cause, "swap")
        return self.hard_memory + self.swap


def _read(resources: Resources) -> _Ask:
    given = checks.mapping(resources, "resources")
    cpu, memory, burst, swap = (
        checks.whole_amount(name, given.get(name, 0), round_up=True)
        for name in ("cpu", "memory", "memory_max", "swap")
    )
    if 0 < burst < memory:
        raise InputError(f"must be at least `memory` ({memory} MiB), not {burst}", "memory_max")
    return _Ask(
        cpu=max(cpu, _LEAST_CPU) if cpu else 0,
        hard_memory=max(memory, burst) * MIB,
        soft_memory=memory * MIB if burst > memory else 0,
        swap=swap * MIB,
    )


def _nonzero(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if value}


def _as_text(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: str(value) for name, value in settings.items()}


def _docker(ask: _Ask) -> dict[str, Any]:
    if 0 < ask.hard_memory < _LEAST_DOCKER_MEMORY:
        raise InputError(f"Docker needs at least 6 MiB, not {ask.hard_memory // MIB}", "memory")
    settings = _nonzero(
        {
            "NanoCpus": ask.cpu * 1_000_000,
            "Memory": ask.hard_memory,
            # Always given: left out, Docker grants as much swap as memory.
            "MemorySwap": ask.memory_plus_swap(),
            "MemoryReservation": ask.soft_memory and max(ask.soft_memory, _LEAST_DOCKER_MEMORY),
        }
    )
    return settings if ask.swap else settings | {"MemorySwappiness": 0}


def _oci(ask: _Ask) -> dict[str, Any]:
    # No swappiness: crun refuses to start a container that sets it on cgroup v2.
    memory = {
        "limit": ask.hard_memory,
        "swap": ask.memory_plus_swap(),
        "reservation": ask.soft_memory,
    }
    cpu = ask.cpu and {"quota": ask.quota_microseconds, "period": _PERIOD_MICROSECONDS}
    return _nonzero({"cpu": cpu, "memory": _nonzero(memory)})


def _cgroup1(ask: _Ask) -> dict[str, Any]:
    files = _nonzero(
        {
            "cpu.cfs_period_us": ask.cpu and _PERIOD_MICROSECONDS,
            "cpu.cfs_quota_us": ask.quota_microseconds,
            "memory.soft_limit_in_bytes": ask.soft_memory,
            "memory.limit_in_bytes": ask.hard_memory,
            "memory.memsw.limit_in_bytes": ask.memory_plus_swap(),
        }
    )
    return _as_text(files if ask.swap else files | {"memory.swappiness": 0})


def _cgroup2(ask: _Ask) -> dict[str, Any]:
    # memory.max comes last: lowering it can kill, which no later failure could undo.
    return _nonzero(
        {
            "cpu.max": ask.cpu and f"{ask.quota_microseconds} {_PERIOD_MICROSECONDS}",
            "memory.low": ask.soft_memory and str(ask.soft_memory),
            "memory.swap.max": str(ask.swap),
            "memory.max": ask.hard_memory and str(ask.hard_memory),
        }
    )


def _lxc(ask: _Ask) -> dict[str, Any]:
    return {f"lxc.cgroup2.{name}": value for name, value in _cgroup2(ask).items()}


def _systemd(ask: _Ask) -> dict[str, Any]:
    percent = f"{ask.cpu // 10}.{ask.cpu % 10}".removesuffix(".0")
    properties = {
        "CPUQuota": ask.cpu and f"{percent}%",
        "MemoryLow": ask.soft_memory,
        "MemoryMax": ask.hard_memory,
    }
    return _as_text(_nonzero(properties) | {"MemorySwapMax": ask.swap})


_TARGETS: dict[str, Callable[[_Ask], dict[str, Any]]] = {
    "docker": _docker,
    "oci": _oci,
    "lxc": _lxc,
    "cgroup1": _cgroup1,
    "cgroup2": _cgroup2,
    "systemd": _systemd,
}
