"""The shorter ways to write the models that documents and tables share."""

import re
from typing import get_args

from fairpack.errors import InputError
from fairpack.formats import values
from fairpack.messages.suggestions import quote
from fairpack.models import Constraint, TaintEffect

GROUP_NAME = "main"
CAPACITIES = ("cpu", "memory", "swap", "disk")
RESOURCES = (*CAPACITIES, "memory_max", "gpu")

_NODE_FIELDS = {
    "node": "node.unique.id",
    "id": "node.unique.id",
    "name": "node.unique.name",
    "datacenter": "node.datacenter",
    "dc": "node.datacenter",
    "class": "node.class",
    "node_class": "node.class",
    "pool": "node.pool",
}


def constraint(text: str) -> dict[str, str]:
    """The fields of "${meta.rack} != r1", or of "distinct_hosts"."""
    parts = text.split(maxsplit=2)
    if parts == ["distinct_hosts"]:
        return {"operator": parts[0]}
    if len(parts) < 2:
        example = '"${meta.rack} = r1"'
        raise InputError(f"must be written with spaces, like {example}, not {quote(text)}")
    return dict(zip(Constraint.__struct_fields__, parts, strict=False))


def taint(text: str) -> dict[str, str]:
    """The fields of "key=value:Effect", as `kubectl taint` takes it. Only the key is needed."""
    found = re.fullmatch(r"\s*([^\s=:]+)\s*(?:=\s*([^\s=:]*)\s*)?(?::\s*(\w+)\s*)?", text)
    if text.strip().lower() in ("<none>", "none", "n/a", "-"):
        raise InputError(f"{quote(text)} would be taken for a key; for none, write nothing")
    if found is None:
        raise InputError(f'must be written like "dedicated=ml:NoSchedule", not {quote(text)}')
    key, value, effect = found.groups()
    fields = {"key": key, "value": value}
    fields["effect"] = effect and values.choice(effect, get_args(TaintEffect))
    return {name: field for name, field in fields.items() if field is not None}


def toleration(text: str) -> dict[str, str]:
    """As `taint`. What is left out matches any, and so does the key "*"."""
    return {name: field for name, field in taint(text).items() if (name, field) != ("key", "*")}


def property_path(name: str) -> str | None:
    """What goes in `${...}` for "meta.rack" or "datacenter". None for a bare key like "rack"."""
    path = _NODE_FIELDS.get(name) or re.sub(r"^attributes\.", "attr.", name)
    return path if path.startswith(("meta.", "attr.")) or path in _NODE_FIELDS.values() else None


def topology(text: str) -> list[str]:
    """The levels of "meta.rack, meta.block". The engine refuses what is no property."""
    levels = filter(None, map(str.strip, re.split("[|,;]", text)))
    return [_level(level) for level in levels]


def _level(name: str) -> str:
    path = property_path(name)
    if len(name.split()) > 1 and name.count(".") > 1:
        raise InputError(f"must have commas between its levels, not {quote(name)}")
    return name if path is None else f"${{{path}}}"
