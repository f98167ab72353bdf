"""What the model remembers of the calls to `move`."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from simulation.rules import MOVED


class Proposal(NamedTuple):
    """A question to `rebalance`, and its answer."""

    max_moves: int
    nodes: list[str] | None
    job: str | None
    min_age: float | None
    plan: Any
    calls: int  # how many had been made by then


@dataclass(eq=False)
class MoveCall:
    deadline: float
    last_id: int  # of any allocation at the time
    # When one of its moves last started or finished: no earlier, and no later.
    least_progress: float
    most_progress: float
    is_fresh: bool  # whether it came straight after its proposal
    is_cancelled: bool = False
    may_be_overdue: bool = False  # in the last round
    may_have_lapsed: bool = False  # in any round
    has_news: bool = False  # whether an old copy has exited, which the next round may count
    moves: list = field(default_factory=list)
    emptied: set = field(default_factory=set)  # the nodes that its moves leave with no work
    room_for: Any = None  # the job for which its moves make room
    copies_owed: int = 0  # to that job, unless something has happened that excuses it


class MoveRecord:
    """It has `resources`, `devices` and `ports` as a copy does, for the room that is kept."""

    def __init__(self, call, copy, told):
        """`copy` is None if the allocation has ended."""
        self.call, self.copy = call, copy
        self.allocation, self.source, self.target = told.allocation, told.source, told.target
        self.devices, self.status, self.reason = told.devices, "waiting", None
        self.resources = copy.resources if copy else {}
        ports = copy.placed_as.ports if copy and copy.group else ()
        self.ports = {port.label: port.static for port in ports if port.static}
        self.replacement = None
        self.may_be_stale = False  # at some time since the last round

    @property
    def is_live(self):
        return self.status in ("waiting", "started")

    @property
    def has_stopped_its_copy(self):
        return self.copy is not None and self.copy.reason == MOVED

    def __repr__(self):
        return f"the move of {self.copy or f'#{self.allocation}'} to {self.target}"


class Moves:
    def __init__(self):
        self.listed = []  # as `moves` lists them
        self.live = []
        self.undone = []  # those dropped since the last round, of which both copies ran

    def waiting(self):
        return [move for move in self.live if move.status == "waiting"]

    def of(self, copy):
        return next((move for move in self.live if move.copy is copy), None)

    def is_repeat(self, told):
        """A move that is given again stays part of its first call."""
        key = told.allocation, told.target, told.status
        known = ((move.allocation, move.target, move.status) for move in self.listed)
        return told.status != "dropped" and key in known

    def kept_on(self, node):
        return [move for move in self.waiting() if move.target == node.id]

    def calls(self):
        return list({move.call: None for move in self.live})

    def may_close(self, node):
        """The caller is not told on which nodes a job will have the room that is made for it."""
        return any(
            move.call.room_for or move.source == node.id
            for call in self.calls()
            if not call.is_cancelled
            for move in call.moves
        )

    def add(self, call, listing):
        """`listing` may leave out earlier moves that are over."""
        earlier, self.listed = self.listed, []
        for move in earlier:
            told = listing[len(self.listed)] if len(self.listed) < len(listing) else None
            is_listed = told and (told.allocation, told.status) == (move.allocation, move.status)
            is_listed = is_listed and len(self.listed) < len(listing) - len(call.moves)
            if move.is_live or (
                is_listed and (told.target, told.reason) == (move.target, move.reason)
            ):
                self.listed.append(move)
        self.listed += call.moves
        self.live += call.moves

    def start(self, copy, old, now):
        if (move := self.of(old)) and move.status == "waiting":
            copy.move, move.replacement, move.status = move, copy, "started"
            move.call.least_progress = move.call.most_progress = now

    def note_exit(self, copy, now):
        if (move := self.of(copy)) and move.replacement:
            move.call.most_progress, move.call.has_news = now, True
            if move.has_stopped_its_copy:
                move.call.least_progress = now

    def note_round(self, now):
        for call in self.calls():
            call.may_be_overdue = call.least_progress + call.deadline <= now
            call.may_have_lapsed |= call.may_be_overdue
            if call.has_news:
                call.most_progress, call.has_news = now, False

    def learn(self, listing, now):
        """Returns the moves that have ended since the last listing."""
        for move, told in zip(self.listed, listing, strict=False):
            if move.is_live and told.status in ("done", "dropped"):
                move.status, move.reason, move.call.most_progress = told.status, told.reason, now
        ended = [move for move in self.live if not move.is_live]
        self.live = [move for move in self.live if move.is_live]
        self.undone += [
            move for move in ended if move.replacement and not move.has_stopped_its_copy
        ]
        return ended

    def excuse_room(self, job=None):
        """Something has happened that may take the room that was made, for this job or for any."""
        for move in self.listed:
            if job in (None, move.call.room_for):
                move.call.copies_owed = 0
