"""An episode as data: steps that still make sense when others have been cut out."""

from typing import Any, NamedTuple


class Pick(NamedTuple):
    """Names allocations by what they are, because cutting a step changes every later id.

    `place` is the index or, for a row or a per-node job's copy, the node. None matches any.
    """

    status: str
    job: str | None
    group: str | None = None
    place: int | str | None = None
    payload: Any = None


class Step(NamedTuple):
    """A method of `Runner`, and its arguments. It is skipped if it has nothing to act on."""

    at: float
    call: str
    arguments: tuple = ()


class Script(NamedTuple):
    config: Any
    twins: tuple[str, ...]
    steps: list[Step]


class Failure(AssertionError):
    """A broken promise. `name` stays the same while the script shrinks."""

    def __init__(self, name, detail):
        super().__init__(name, detail)
        self.name, self.detail = name, detail

    def __str__(self):
        return f"{self.name}: {self.detail}"
