"""Everything that fairpack raises or warns of."""

from collections.abc import Sequence

# The keys and indexes that lead to a value.
Steps = tuple[str | int, ...]


def dotted(steps: Sequence[str | int]) -> str:
    """`("jobs", 2, "id")` as `jobs[2].id`."""
    parts = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in steps)
    return "".join(parts).removeprefix(".")


class FairpackError(Exception):
    """The base of every error in this package."""


class InputError(FairpackError, ValueError):
    """Bad input. The call that raised it changed nothing.

    Args:
        cause: What is wrong with the value.
        field: Where the value is: a name, or the keys and indexes that lead to it.

    Attributes:
        cause: The message without the path.
        field: The path to the value, such as `jobs[2].groups[0].count`. It may be empty.
        steps: The same path as keys and indexes, such as `("jobs", 2, "groups", 0, "count")`.
    """

    def __init__(self, cause: str, field: str | Sequence[str | int] = "") -> None:
        self.cause = cause
        self.steps: Steps = tuple([field] if field and isinstance(field, str) else field)
        self.field = dotted(self.steps)
        super().__init__(cause, self.field)

    def __str__(self) -> str:
        return f"{self.field}: {self.cause}" if self.field else self.cause


class NotFoundError(InputError, LookupError):
    """An id that the cluster does not know."""


class EventsExpiredError(NotFoundError):
    """Events that a reader has yet to see are no longer kept. `since=0` gives those that are."""


class FileError(InputError):
    """Bad input in a file.

    Args:
        cause: What is wrong.
        path: The file's name.
        line: The line, if known.
        column: The column, if known.
        field: Where the value is in the file's data, as for `InputError`.

    Attributes:
        path: The file's name, as it was given.
        line: The line, counted from 1, or None if it is unknown.
        column: The column, counted from 1, or None if it is unknown.
    """

    def __init__(
        self,
        cause: str,
        path: str,
        line: int | None = None,
        column: int | None = None,
        field: str | Sequence[str | int] = "",
    ) -> None:
        super().__init__(cause, field)
        self.args = (cause, path, line, column, self.field)
        self.path = path
        self.line = line
        self.column = column

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.path, self.line, self.column) if part)
        return f"{place}: {super().__str__()}"


class StoreError(FairpackError):
    """A state file, database or snapshot that cannot be read or written."""


class InternalError(FairpackError):
    """A bug in fairpack. That cluster refuses further calls, and its stored state is unchanged."""


class FairpackWarning(UserWarning):
    """Input that is accepted but probably does not mean what its author intended."""


class GuaranteeWarning(FairpackWarning):
    """The guarantees in a pool add up to more than the pool has."""
