"""Suggestions for "did you mean": the known name closest to an unknown one."""

from collections.abc import Collection
from difflib import get_close_matches

_SYNONYMS = {
    "class": "node_class",
    "copies": "count",
    "cores": "cpu",
    "dc": "datacenter",
    "instances": "count",
    "labels": "meta",
    "mem": "memory",
    "name": "id",
    "node_pool": "pool",
    "owner": "user",
    "prio": "priority",
    "ram": "memory",
    "replicas": "count",
    "storage": "disk",
    "vcpus": "cpu",
}


def closest(name: str, known: Collection[str]) -> str | None:
    """The known name that `name` is probably a typo or a synonym of."""
    name = name[:64].lower()
    if _SYNONYMS.get(name) in known:
        return _SYNONYMS[name]
    # Swapped letters change too much of a short word for it to count as close.
    shuffled = [other for other in known if sorted(other) == sorted(name)]
    return next(iter(shuffled or get_close_matches(name, known, n=1, cutoff=0.8)), None)


def suggest(name: str, known: Collection[str]) -> str:
    """The end of a message about an unknown name: the likely one, or else all of them."""
    meant = closest(name, known)
    return f"did you mean {quote(meant)}?" if meant else f"expected one of {', '.join(known)}"


def quote(text: str) -> str:
    """`text` in quotes, cut to a length that suits a message."""
    return f'"{text}"' if len(text) <= 60 else f'"{text[:57]}..."'
