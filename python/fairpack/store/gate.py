"""Keeps a signal handler out of the call to a backend that it has interrupted."""

from collections.abc import Callable
from typing import TypeVar

from fairpack.store.backend import Backend, NotStoredError

T = TypeVar("T")

BUSY = "a signal handler cannot use it in the middle of another call"


class Gate:
    """The cluster's lock lets a handler in, as it runs on the thread that holds that lock.

    Attributes:
        is_busy: Whether a call is under way.
        is_closing: Whether the backend is to be closed when that ends.
    """

    def __init__(self, backend: Backend) -> None:
        self.is_busy = False
        self.is_closing = False
        self._backend = backend

    def run(self, work: Callable[[], T]) -> T:
        """Not a context manager, as Ctrl-C could fall between that and its block."""
        if self.is_busy:
            raise NotStoredError(BUSY)
        try:
            self.is_busy = True
            return work()
        finally:
            self.is_busy = False
            if self.is_closing:
                self.close()

    def close(self) -> None:
        self.is_closing = True
        if self.is_busy:
            return
        try:
            self.is_busy = True
            self._backend.close()
        finally:
            self.is_busy = self.is_closing = False
