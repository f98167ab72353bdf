"""The shorter ways to write the models that documents and tables share."""

from fairpack.errors import InputError
from fairpack.messages.suggestions import quote
from fairpack.models import Constraint

GROUP_NAME = "main"
CAPACITIES = ("cpu", "memory", "swap", "disk")
RESOURCES = (*CAPACITIES, "memory_max", "gpu")


def constraint(text: str) -> dict[str, str]:
    """The fields of "${meta.rack} != r1", or of "distinct_hosts"."""
    parts = text.split(maxsplit=2)
    if parts == ["distinct_hosts"]:
        return {"operator": parts[0]}
    if len(parts) < 2:
        example = '"${meta.rack} = r1"'
        raise InputError(f"must be written with spaces, like {example}, not {quote(text)}")
    return dict(zip(Constraint.__struct_fields__, parts, strict=False))
