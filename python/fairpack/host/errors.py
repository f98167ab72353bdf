"""What this machine refuses or lacks."""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from fairpack.errors import FairpackError


class HostError(FairpackError):
    """The operating system refused a request, or lacks what it needs."""


@contextmanager
def attempt(action: str) -> Iterator[None]:
    """Turns the operating system's refusal into a `HostError` that says what was being done."""
    try:
        yield
    except OSError as error:
        raise HostError(f"cannot {action}: {error.strerror or error}") from error


def require_linux(feature: str) -> None:
    if platform.system() != "Linux":
        raise HostError(f"{feature} needs Linux, and this is {platform.system()}")


def require_psutil(feature: str) -> ModuleType:
    try:
        import psutil
    except ImportError:
        raise HostError(f"{feature} needs psutil: install fairpack's `host` extra") from None
    return psutil
