"""Writing limits into a cgroup, in an order that the kernel accepts."""

import logging
import os
from pathlib import Path

from fairpack.errors import InputError
from fairpack.host import cgroups
from fairpack.host.cgroups import SWAP_LIMIT_FILES, Cgroup, CgroupPaths
from fairpack.host.errors import HostError, attempt
from fairpack.host.targets import limits
from fairpack.models import Resources

_log = logging.getLogger("fairpack.host")

_V1_MEMORY = "memory.limit_in_bytes"
_V1_TOTAL = "memory.memsw.limit_in_bytes"
_DEFAULT_SWAPPINESS = "60"


def write_limits(resources: Resources, cgroup: CgroupPaths, *, limit_swap: bool = True) -> None:
    """Write an ask's limits to an existing cgroup. If a write fails, the earlier ones are undone.

    Args:
        resources: The ask. Only `cpu`, `memory`, `memory_max` and `swap` count.
        cgroup: The cgroup's folder. On cgroup v1, where controllers are mounted apart, a list of
            the memory and cpu folders.
        limit_swap: Whether to limit swap too. It must be false on a kernel without swap accounting.

    Raises:
        HostError: The cgroup lacks a controller, or refuses a write.
    """
    group = Cgroup(cgroup)
    if not group.exists():
        raise InputError(f"no such folder: {group}", "cgroup")
    if any(map(group.find, (_V1_MEMORY, "cpu.cfs_quota_us", "tasks"))):
        settings = _v1_settings(resources, group)
    else:
        settings = _v2_settings(resources, group)
    writes = [
        (_control_file(group, name), value)
        for name, value in settings.items()
        if limit_swap or name not in SWAP_LIMIT_FILES
    ]
    _write_all(writes)


def _v2_settings(resources: Resources, group: Cgroup) -> dict[str, str]:
    settings = limits(resources, "cgroup2")
    if "memory.max" in settings and group.find("memory.low"):
        return {"memory.low": "0"} | settings  # an earlier burst limit may have set it
    return settings


def _v1_settings(resources: Resources, group: Cgroup) -> dict[str, str]:
    settings = limits(resources, "cgroup1")
    if _V1_MEMORY not in settings:
        if not group.find("memory.swappiness"):
            del settings["memory.swappiness"]  # only the cpu folder was named
        return settings

    # Lift what an earlier call may have set, or swap that is granted now would go unused.
    if group.find("memory.soft_limit_in_bytes"):
        settings.setdefault("memory.soft_limit_in_bytes", "-1")
    if (swappiness := group.find("memory.swappiness")) and cgroups.read(swappiness) == "0":
        settings.setdefault("memory.swappiness", _DEFAULT_SWAPPINESS)

    # After every single write, memory plus swap must be at least the memory limit.
    file = _control_file(group, _V1_MEMORY)
    current = cgroups.limit(cgroups.read(file), file)
    growing = current is not None and int(settings[_V1_TOTAL]) > current
    order = (_V1_TOTAL, _V1_MEMORY) if growing else (_V1_MEMORY, _V1_TOTAL)
    for name in order:
        settings[name] = settings.pop(name)
    return settings


def _control_file(group: Cgroup, name: str) -> Path:
    if file := group.find(name):
        return file
    if name in SWAP_LIMIT_FILES and (group.find("memory.max") or group.find(_V1_MEMORY)):
        advice = "the kernel does not account for swap; pass limit_swap=False to go without"
    else:
        advice = f"it is not a cgroup with the {name.partition('.')[0]} controller"
    raise HostError(f"{group} has no {name}: {advice}")


def _write_all(writes: list[tuple[Path, str]]) -> None:
    undo: list[tuple[Path, str]] = []
    try:
        for file, value in writes:
            before = cgroups.read(file)
            _write(file, value)
            undo.append((file, before))
    except BaseException:
        for file, before in reversed(undo):
            try:
                _write(file, before)
            except HostError as error:
                _log.error("a limit was left changed: %s", error)
        raise


def _write(file: Path, value: str) -> None:
    with attempt(f"write {value!r} to {file}"):
        descriptor = os.open(file, os.O_WRONLY | os.O_TRUNC | os.O_NOFOLLOW)
        try:
            os.write(descriptor, value.encode())
        finally:
            os.close(descriptor)
