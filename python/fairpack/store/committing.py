"""Stores an engine's commits, and finds out what became of one that failed."""

from fairpack.errors import StoreError
from fairpack.store import reading
from fairpack.store.backend import (
    MAX_COMMIT_BYTES,
    REPLACED,
    TOO_LARGE,
    Backend,
    CommitId,
    DamageError,
    FencedError,
    NewCommit,
    NotStoredError,
    View,
)
from fairpack.store.gate import BUSY, Gate

CLOSED = "the cluster has been closed"
INHERITED = "the stored state belongs to the process that opened it, not to its children"

Outcome = tuple[bool, BaseException | None]


class Committer:
    """What the engine calls. It does not refer to the engine, which would then never be freed.

    Attributes:
        refusal: Why no commit will ever be stored again, once that is so.
    """

    def __init__(self, backend: Backend, gate: Gate, token: int) -> None:
        self.refusal: str | None = None
        self.token = token
        self._backend = backend
        self._gate = gate
        self._begun = 0  # the commit that the backend was last given, unless it is settled

    def append(self, commit: NewCommit) -> None:
        gate = self._gate
        if len(commit[2]) > MAX_COMMIT_BYTES:
            raise NotStoredError(TOO_LARGE)
        if self.refusal or gate.is_busy:
            raise NotStoredError(self.refusal or BUSY)
        try:  # As `Gate.run`, but after a failure the backend stays open for `recover`.
            gate.is_busy, self._begun = True, commit[0]
            self._backend.append(commit)
        finally:
            gate.is_busy = False
        if gate.is_closing:
            gate.close()

    def recover(self, commit: NewCommit, error: BaseException) -> Outcome:
        """Whether the commit was stored, and what to raise."""
        if self._gate.is_busy:  # so `append` did not begin
            return self._outcome(commit, error, is_stored=False)
        return self._gate.run(lambda: self._outcome(commit, error, self._is_stored(commit, error)))

    def confirm(self) -> None:
        """For a call that changed nothing here, which a later writer may have undone."""
        if not self._gate.is_busy:
            with reading.explained(self._backend):
                self._gate.run(self._check)

    def _check(self) -> None:
        """Raises if this writer was replaced, or cannot find out."""
        try:
            if not self.refusal:
                self._backend.confirm()
        except FencedError as error:
            self.stop(str(error))
        if self.is_stopped:
            raise StoreError(self.refusal)

    @property
    def is_stopped(self) -> bool:
        """Closing, or being inherited, refuses only the calls that have something to store."""
        return self.refusal not in (None, CLOSED, INHERITED)

    def _is_stored(self, commit: NewCommit, error: BaseException) -> bool:
        has_begun, self._begun = commit[0] == self._begun, 0
        if isinstance(error, FencedError):
            self.stop(str(error))
        if not has_begun or isinstance(error, FencedError | NotStoredError):
            return False
        return self._settle(commit[0], error)

    def _outcome(self, commit: NewCommit, error: BaseException, is_stored: bool) -> Outcome:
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
