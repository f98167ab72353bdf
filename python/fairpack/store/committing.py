"""Stores an engine's commits, and finds out what became of one that failed."""

from fairpack.errors import StoreError
from fairpack.store import reading
from fairpack.store.backend import (
    MAX_COMMIT_BYTES,
    REPLACED,
    Backend,
    CommitId,
    DamageError,
    FencedError,
    NewCommit,
    NotStoredError,
    View,
)

_TOO_LARGE = "one commit may hold at most 1 GB of changes"


class Committer:
    """What the engine calls. It does not refer to the engine, which would then never be freed.

    Attributes:
        refusal: Why no commit will ever be stored again, once that is so.
    """

    def __init__(self, backend: Backend, token: int) -> None:
        self.refusal: str | None = None
        self.token = token
        self._backend = backend

    def append(self, commit: NewCommit) -> None:
        if self.refusal:
            raise StoreError(self.refusal)
        if len(commit[2]) > MAX_COMMIT_BYTES:
            raise NotStoredError(_TOO_LARGE)
        self._backend.append(commit)

    def recover(self, commit: NewCommit, error: BaseException) -> tuple[bool, BaseException | None]:
        """Whether the commit was stored, and what to raise."""
        is_stored = False
        if isinstance(error, FencedError):
            self.stop(str(error))
        elif not (self.refusal or isinstance(error, NotStoredError)):
            is_stored = self._settle(commit[0], error)
        if not isinstance(error, StoreError):
            return is_stored, error
        if is_stored:
            return True, None
        if self.refusal:
            cause = f"{self.refusal}; the call was not stored"
        elif len(commit[2]) > MAX_COMMIT_BYTES or isinstance(error, DamageError):
            return False, reading.explain(self._backend, error)
        else:
            cause = f"{error}; the call was not stored, and may be repeated"
        return False, reading.explain(self._backend, StoreError(cause))

    def stop(self, why: str) -> None:
        """Refuse all later commits, and let a standby see that this writer is gone."""
        if not self.refusal:
            self.refusal = why
            self._backend.resign()

    def _settle(self, number: int, error: BaseException) -> bool:
        try:
            self._backend.settle()
            is_stored, writer = reading.read(self._backend, lambda view: self._find(view, number))
        except BaseException as failure:
            unknown = "whether its last call was stored is unknown, so open the cluster again"
            self.stop(unknown)
            if not isinstance(failure, StoreError):
                raise
            if not isinstance(error, Exception):
                raise error from None
            raise StoreError(f"{self._backend.name}: {failure}; {unknown}") from None
        if writer != self.token:
            self.stop(REPLACED)
        return is_stored

    def _find(self, view: View, number: int) -> tuple[bool, int]:
        """Whether this writer's commit is there, and who the writer is now."""
        head = reading.required_head(view)
        writer = view.writer_of(number)
        if writer is None and number < head.snapshot.number:
            raise StoreError("another writer has taken over and compacted the log")
        return writer == self.token or head.snapshot == CommitId(number, self.token), head.writer
