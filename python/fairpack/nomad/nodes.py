"""Turns a node from Nomad's API into a `Node`."""

import re
from collections.abc import Iterable

from fairpack.models import Device, Node, NodeMode, NodeStatus
from fairpack.nomad import rules
from fairpack.nomad.fields import Fields

# Marked as missing even if no node or job of the cluster names them, for jobs yet to come.
COMMON_DRIVERS = {
    *["docker", "exec", "java", "qemu", "raw_exec"],
    *["containerd-driver", "exec2", "lxc", "podman", "virt"],
}

_STATUSES: dict[str, NodeStatus] = {"ready": "ready", "disconnected": "disconnected"}
_PORT_RANGE = re.compile(r"\s*([0-9]{1,5})\s*(?:-\s*([0-9]{1,5})\s*)?")
_INDEX = re.compile(r"\[[0-9]+\]$")


def to_node(node: Fields, drivers: Iterable[str]) -> Node:
    """`drivers` are those to mark as missing if this node lacks them."""
    total = node.child("NodeResources")
    reserved = node.child("ReservedResources")
    networks = total.children("NodeNetworks")
    addresses = [address for network in networks for address in network.children("Addresses")]
    held = _ports(reserved.child("Networks"), "ReservedHostPorts")
    for address in addresses:
        held |= _ports(address, "ReservedPorts")
    if node.whole("NodeMaxAllocs"):
        node.warn("node_max_allocs is not modelled")
    attributes = node.text_map("Attributes")
    size = _amounts(total)
    return Node(
        node.text("ID"),
        resources=size,
        reserved={name: min(n, size[name]) for name, n in _amounts(reserved).items() if n},
        devices=[_device(device) for device in _device_groups(node)],
        datacenter=node.text("Datacenter"),
        pool=node.text("NodePool", "default"),
        node_class=node.text("NodeClass"),
        attributes=attributes | _drivers(node, attributes, drivers) | _volumes(node),
        meta=node.text_map("Meta"),
        name=node.text("Name"),
        networks=tuple(sorted({"default", *(a.text("Alias", "default") for a in addresses)})),
        reserved_ports=sorted(held),
        dynamic_ports=(
            total.whole("MinDynamicPort") or 20000,
            total.whole("MaxDynamicPort") or 32000,
        ),
        status=_STATUSES.get(node.text("Status"), "down"),
        mode=_mode(node),
    )


def device_numbers(node: Fields) -> dict[tuple[str, str], int]:
    """The number that `to_node` gives each device, by its kind and Nomad's id for it."""
    groups = _device_groups(node)
    ids = [(g.text("Type"), one.text("ID")) for g in groups for one in g.children("Instances")]
    return {key: number for number, key in enumerate(ids)}


def core_mhz(node: Fields) -> int:
    cpu = node.child("NodeResources").child("Cpu")
    return cpu.whole("CpuShares") // (cpu.whole("TotalCpuCores") or 1)


def _amounts(resources: Fields) -> dict[str, int]:
    return {
        "cpu": resources.child("Cpu").whole("CpuShares"),
        "memory": resources.child("Memory").whole("MemoryMB"),
        "disk": resources.child("Disk").whole("DiskMB"),
    }


def _mode(node: Fields) -> NodeMode:
    if node.child("DrainStrategy").present:
        return "draining"
    return "ineligible" if node.text("SchedulingEligibility") == "ineligible" else "eligible"


def _ports(owner: Fields, key: str) -> set[int]:
    ports: set[int] = set()
    for part in filter(str.strip, owner.text(key).split(",")):
        if not (match := _PORT_RANGE.fullmatch(part)):
            raise owner.error("expected ports such as 22,8000-8100", key)
        ports.update(range(int(match[1]), int(match[2] or match[1]) + 1))
    return ports - {0}


def _drivers(node: Fields, attributes: dict[str, str], names: Iterable[str]) -> dict[str, str]:
    table = node.named("Drivers")
    marks = {}
    for name in sorted({*names, *table}):
        key = rules.DRIVER.format(name)
        works = attributes.get(key, "").lower() in ("1", "t", "true")
        if name in table:
            works = table[name].truth("Detected") and table[name].truth("Healthy")
        marks[key] = attributes.get(key, "1") if works else rules.NO_DRIVER
    return marks


def _volumes(node: Fields) -> dict[str, str]:
    marks = {}
    for name, volume in node.named("HostVolumes").items():
        for known_as in (name, _INDEX.sub(rules.ANY_INDEX, name)):
            access = rules.READ_ONLY if volume.truth("ReadOnly") else rules.WRITABLE
            marks[rules.HOST_VOLUME.format(known_as)] = access
    return marks


def _device_groups(node: Fields) -> list[Fields]:
    return [g for g in node.child("NodeResources").children("Devices") if g.children("Instances")]


def _device(group: Fields) -> Device:
    instances = group.children("Instances")
    attributes = {
        name: f"{''.join(map(typed.text, ('Int', 'Float', 'String', 'Bool')))} {typed.text('Unit')}"
        for name, typed in group.named("Attributes").items()
    }
    return Device(
        group.text("Type"),
        len(instances),
        model=group.text("Name"),
        vendor=group.text("Vendor"),
        attributes={name: text.strip() for name, text in attributes.items()},
        unhealthy=[i for i, instance in enumerate(instances) if not instance.truth("Healthy")],
    )
