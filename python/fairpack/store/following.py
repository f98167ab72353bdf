"""Keeps an engine up with the commits that another process stores."""

from collections.abc import Iterable, Iterator

from fairpack import _core
from fairpack.errors import StoreError
from fairpack.store import reading
from fairpack.store.backend import CommitId, Head, StoredCommit, View

_BATCH_BYTES = 4 << 20


class Follower:
    """An engine, and where it stands in a stored log. Ctrl-C leaves it at some whole commit.

    Attributes:
        head: What the database said at the last look.
        log_bytes: About how much has been logged since the stored snapshot.
    """

    def __init__(self, found: reading.Contents) -> None:
        self.engine = found.engine
        self.head = found.head
        self.log_bytes = found.log_bytes
        # Who made the commits at which the engine may stand. It is set before the engine moves.
        self._writers = {found.last.number: found.last.writer}

    @property
    def last(self) -> CommitId:
        _, number = _core.log_position(self.engine) or (0, 0)
        return CommitId(number, self._writers[number])

    def catch_up(self, view: View) -> None:
        head = reading.required_head(view)
        if head.cluster_id != self.head.cluster_id:
            raise StoreError("it now holds another cluster; follow it again")
        if not self._is_continued(view, head):
            self._reload(view)
            return
        if head.snapshot != self.head.snapshot:
            self.log_bytes = 0
        self.head = head
        for batch in _batches(reading.checked(view.commits(self.last.number))):
            self._expect((commit.number, commit.writer) for commit in batch)
            with reading.engine_checks():
                _core.apply_commits(self.engine, [commit[:3] for commit in batch])
            self.log_bytes += sum(len(commit.effects) for commit in batch)
        reading.check_end(head, self.last.number)

    def _is_continued(self, view: View, head: Head) -> bool:
        """Whether the log goes on from the engine's last commit, and not only from a later one."""
        last = self.last
        in_snapshot = head.snapshot.number
        writer = head.snapshot.writer if last.number == in_snapshot else view.writer_of(last.number)
        if writer == last.writer:
            return True
        if writer is None and last.number < in_snapshot:
            following = view.writer_of(last.number + 1)
            return following is not None and (following == last.writer or last.number == 0)
        raise StoreError(
            f"it has gone back in time, and no longer has this standby's commit {last.number:,}; "
            "follow it again, or keep the standby's state with save()"
        )

    def _reload(self, view: View) -> None:
        found = reading.contents(view)
        self._expect([found.last])
        _core.replace_state(self.engine, found.engine)
        self.head, self.log_bytes = found.head, found.log_bytes

    def _expect(self, commits: Iterable[tuple[int, int]]) -> None:
        self._writers = dict([self.last, *commits])


def _batches(commits: Iterable[StoredCommit]) -> Iterator[list[StoredCommit]]:
    batch, size = [], 0
    for commit in commits:
        batch.append(commit)
        size += len(commit.effects)
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch
