"""Fingerprinters: functions that add resources, attributes and devices to a node."""

from collections.abc import Callable, Iterable, Mapping
from copy import deepcopy
from functools import partial
from importlib.metadata import EntryPoint, entry_points
from typing import Any

import msgspec

from fairpack.errors import InputError
from fairpack.host import checks
from fairpack.models import Node

Plugin = Callable[[Node], Mapping[str, Any] | None]

_ENTRY_POINT_GROUP = "fairpack.fingerprinters"
_ADDITIONS = ("resources", "attributes", "devices")


def installed() -> list[tuple[str, Plugin]]:
    """By name, and not yet imported, so that a broken import fails like a broken call."""
    points = sorted(entry_points(group=_ENTRY_POINT_GROUP), key=lambda point: point.name)
    return [(point.name, partial(_load_and_call, point)) for point in points]


def named(plugins: Iterable[Plugin]) -> list[tuple[str, Plugin]]:
    listed = list(plugins) if isinstance(plugins, Iterable) else None
    if listed is None or not all(map(callable, listed)):
        raise InputError(f"must be a list of functions, not {plugins!r}", "plugins")
    return [(getattr(plugin, "__name__", repr(plugin)), plugin) for plugin in listed]


def run(node: Node, plugins: Iterable[tuple[str, Plugin]]) -> tuple[Node, list[str]]:
    """The node with everything that the plugins add, and a message for each that failed."""
    failures = []
    for name, plugin in plugins:
        try:
            node = _add(node, plugin(deepcopy(node)))
        except (Exception, SystemExit) as error:
            failures.append(f"fingerprinter {name!r} failed: {type(error).__name__}: {error}")
    return node, failures


def amend(node: Node, changes: Mapping[str, Any]) -> Node:
    """`node` with checked changes. Mappings are merged; other fields are replaced."""
    plain = {"id": node.id}
    for field, value in changes.items():
        if field in ("resources", "reserved"):
            value = _amounts(checks.mapping(value, field), field)
        if field in ("resources", "reserved", "attributes", "meta"):
            value = {**getattr(node, field), **checks.mapping(value, field)}
        try:
            # Through JSON, so that the node is sure to make a valid nodes file.
            plain[field] = msgspec.json.decode(msgspec.json.encode(value))
        except (TypeError, ValueError) as error:
            raise InputError(f"must be plain data: {error}", field) from None
    try:
        checked = msgspec.convert(plain, Node)
    except msgspec.ValidationError as error:
        raise InputError(str(error), "node") from None
    return msgspec.structs.replace(node, **{field: getattr(checked, field) for field in changes})


def _amounts(given: Mapping[str, object], field: str) -> dict[str, int]:
    if not all(isinstance(name, str) and name for name in given):
        raise InputError("every resource needs a name", field)
    round_up = field == "reserved"
    return {name: checks.whole_amount(name, given[name], round_up=round_up) for name in given}


def _add(node: Node, found: Mapping[str, Any] | None) -> Node:
    if found is None:
        return node
    for key in checks.mapping(found, "result"):
        if key not in _ADDITIONS:
            raise InputError(f"may hold only {', '.join(_ADDITIONS)}, not {key!r}", "result")
    return amend(node, {**found, "devices": [*node.devices, *found.get("devices", ())]})


def _load_and_call(point: EntryPoint, node: Node) -> Mapping[str, Any] | None:
    plugin: Plugin = point.load()
    return plugin(node)
