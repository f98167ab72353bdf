"""The tree of accounts as an indented list."""

from collections import defaultdict
from collections.abc import Iterable, Mapping


def outline(names: Iterable[str], parents: Mapping[str, str]) -> dict[str, int]:
    """Each name's depth, with an account ahead of all below it. Siblings keep their order."""
    listed = dict.fromkeys(names)
    children: defaultdict[str | None, list[str]] = defaultdict(list)
    for name in listed:
        parent = parents.get(name)
        children[parent if parent in listed else None].append(name)
    depths: dict[str, int] = {}

    def visit(name: str, depth: int) -> None:
        if name not in depths:
            depths[name] = depth
            for child in children[name]:
                visit(child, depth + 1)

    # The trees of several pools, taken together, may have a cycle and so no root.
    for name in (*children[None], *listed):
        visit(name, 0)
    return depths


def indented(name: str, depth: int) -> str:
    return "  " * depth + name
