"""What the model remembers of nodes, jobs, groups and copies.

Where the manual leaves something open, a record holds bounds. A check then uses the bound that
favours the engine, so `surely` and `maybe` come in pairs.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import count
from math import inf

from simulation.rules import FINISHING, PER_NODE, revision_of, seconds, value_of
from simulation.script import Pick

_descriptions = count()


class NodeRecord:
    def __init__(self, spec):
        self.id, self.status, self.mode, self.deadline = spec.id, "ready", "eligible", inf
        self.copies = {}
        self.was_changed = False
        self.describe(spec)

    def describe(self, spec):
        self.spec, self.description = spec, next(_descriptions)
        self.usable = {name: n - spec.reserved.get(name, 0) for name, n in spec.resources.items()}
        self.devices = [
            (entry.model, at not in entry.unhealthy)
            for entry in spec.devices
            for at in range(entry.count)
        ]

    @property
    def takes_work(self):
        return self.status == "ready" and self.mode == "eligible"

    def staying(self):
        return [copy for copy in self.copies.values() if copy.status != "stopping"]


@dataclass(slots=True)
class Slot:
    """The history of one index of a group or, for a per-node job, of one node."""

    last: tuple | None = None  # the revision of its last copy
    last_version: tuple | None = None  # and its version, if that is known
    left_for: str | None = None  # why that copy was told to stop
    was_forced: bool = False
    is_uncertain: bool = False  # whether the engine may have forgotten this history
    is_late: bool = False  # whether it was added after an update's first round
    on_trial: tuple | None = None  # the version that an update started here, until it is healthy
    on_trial_since: float = inf
    maybe_on_trial: bool = False
    was_shared: bool = False  # whether its last copy was one of two with this index
    tried: tuple | None = None  # as `on_trial`, but kept until the next update
    maybe_tried: tuple | None = None  # the same, for a copy whose role is uncertain
    had_new_copy: bool = False  # since the job was last up to date
    failures: int = 0
    trial_failures: int = 0
    failed_on: list = field(default_factory=list)
    retry_from: float = -inf
    retry_by: float = -inf
    was_done: bool = False  # whether a batch copy has ever completed here
    has_timed_out: bool = False  # in the job as it was last submitted
    is_abandoned: bool = False  # under replace=False, likewise
    maybe_abandoned: bool = False
    is_interrupted: bool = False  # whether it has had a copy of the job as it was last submitted


class Copy:
    """An allocation. A row is one without a group."""

    def __init__(self, allocation, node, group):
        self.id, self.node, self.group = allocation.id, node, group
        self.status, self.user = allocation.status, allocation.user
        self.resources, self.payload = allocation.resources, allocation.payload
        self.devices, self.ports, self.after = (
            allocation.devices,
            allocation.ports,
            allocation.after,
        )
        self.started_at = allocation.started_at
        self.job = group and group.job
        self.place = node.id if group is None or group.job.is_per_node else allocation.index
        self.revision = revision_of(allocation, allocation.ports)
        self.placed_as, self.placed_for = group and group.spec, allocation.reason
        self.first_spec = group and len(group.history) - 1
        self.maybe_as = group and group.stable  # the other version as which it may have started
        self.row_labels, self.row_constraints = {}, ()
        # How long it must run to be available without mark_healthy: at least, and at most.
        self.least_trial = self.most_trial = 0
        self.role = "first"
        self.begins_trial = self.is_marked = False
        self.follows_trial = False  # whether it replaces a copy that was never healthy
        self.is_extra = False  # whether it has shared its index with another copy
        self.is_spare = False  # whether its gang already had its minimum, in this version of it
        self.starts_gang = False  # whether its gang must be whole once it is placed
        self.was_forced = False  # whether it replaces one that a drain's deadline stopped
        self.may_be_moving = False  # to another value of its same_property
        self.was_pending_as = None  # the pending copy whose place it took, to start elsewhere
        self.moved_from = getattr(allocation, "moved_from", None)
        self.move = None  # the move that placed it
        self.taken_out = None  # "unhealthy" or "evicted"
        self.is_misfit = self.maybe_misfit = False
        self.reported_at, self.has_burst, self.used_cpu = -inf, False, 0
        self.reason = self.eviction = self.was = None  # why it was told to stop; its status then
        self.was_available = self.maybe_was_available = False  # at that time
        self.surely_counted = False  # as available under a budget, at that time

    def surely_available(self, now):
        if self.status != "running" or self.taken_out:
            return False
        return self.is_marked or self.started_at + self.most_trial <= now

    def maybe_available(self, now):
        if self.status != "running" or self.taken_out:
            return False
        return self.is_marked or self.started_at + self.least_trial <= now

    @property
    def ends(self):
        """Whether it ends by itself."""
        return not self.job or self.job.finishes

    @property
    def is_stopped(self):
        return self.status not in ("running", "pending")

    @property
    def labels(self):
        return self.group.history[-1].labels if self.group else self.row_labels

    @property
    def on_drain(self):
        return self.group.spec.on_drain if self.group and self.group.spec else None

    @property
    def deadline(self):
        """When a drain stops it at the latest."""
        return inf if self.on_drain else self.node.deadline

    @property
    def pool(self):
        return self.job.spec.pool if self.job else "default"

    @property
    def time_limit(self):
        return self.started_at + seconds(getattr(self.job and self.job.spec, "max_runtime", None))

    @property
    def surely_outdated(self):
        spec = self.group.spec
        return self.revision != spec.revision or (self.is_misfit and not spec.suits(self.node))

    @property
    def maybe_outdated(self):
        spec = self.group.spec
        return not spec or self.revision != spec.revision or self.maybe_misfit

    def __repr__(self):
        what = f"{self.group}[{self.place}] {self.payload!r}" if self.group else "row"
        return f"#{self.id} {what} on {self.node.id}"


def pick_of(copy):
    if not copy.group:
        return Pick(copy.status, None, None, copy.place)
    return Pick(copy.status, copy.job.id, copy.group.name, copy.place, copy.payload)


class GroupRecord:
    def __init__(self, job, name):
        self.job, self.name = job, name
        self.spec = None  # None once the group has been removed or its job stopped
        self.stable = None  # its part in the job's stable version
        self.history = []  # every spec that it has had
        self.active = {}  # running and pending copies
        self.stopping = {}
        self.slots = defaultdict(Slot)
        self.has_fallback = False  # whether the stable version served when the update began
        self.awaits_promotion = False
        self.was_worst_first = False
        self.most_extra = 0  # the most surge copies and canaries that this update has allowed
        self.began_at = -inf  # when its part in this update began
        self.earlier = set()  # the ids of the copies that it had then
        self.already_new = set()  # those of them that had the new revision, and so return with it
        self.least_count = 0  # since its job was last up to date
        self.least_minimum = 0  # since its gang last started
        self.most_attempts = None  # the least that any of its versions has allowed

    @property
    def specs(self):
        """The versions as which a copy may be placed."""
        if self.stable is None or self.stable.version == self.spec.version:
            return (self.spec,)
        return self.spec, self.stable

    @property
    def is_going_back(self):
        """One group may return to its stable version while another is updated."""
        is_stable = self.stable is not None and self.stable.version == self.spec.version
        return is_stable or self.job.is_going_back

    @property
    def maybe_unpromoted(self):
        lines = self.job.deployment.groups if self.job.deployment else ()
        return any(line.canaries for line in lines if line.group == self.name)

    @property
    def may_promote_itself(self):
        spec, copies = self.spec, self.active.values()
        healthy = sum(copy.is_marked and copy.revision == spec.revision for copy in copies)
        needed = min(spec.canaries, spec.count, len(copies) - healthy)
        return spec.auto_promote and healthy >= max(1, needed)

    def is_under_way(self):
        """Whether the update surely has something left to do in this group."""
        return any(slot.on_trial for slot in self.slots.values()) or any(
            copy.surely_outdated for copy in self.active.values()
        )

    def places(self):
        return {copy.place for copy in self.active.values()}

    def maybe_gave_up(self, slot):
        has_failed_too_often = self.most_attempts is not None and slot.failures > self.most_attempts
        return has_failed_too_often or self.job.has_timed_out or slot.maybe_abandoned

    def surely_backs_off(self, slot, now):
        return now < slot.retry_from and not self.maybe_gave_up(slot)

    def counted_with(self, limit):
        groups = self.job.groups.values() if limit.on_job else (self,)
        return [copy for group in groups for copy in group.active.values()]

    def tally(self, limit):
        return Counter(value_of(c.node.spec, limit.attribute) for c in self.counted_with(limit))

    def __repr__(self):
        return f"{self.job.id}.{self.name}"


class JobRecord:
    def __init__(self, spec):
        self.id, self.spec, self.is_stopped = spec.id, spec, True
        self.is_per_node, self.finishes = spec.type in PER_NODE, spec.type in FINISHING
        self.groups = {}
        self.versions = {}  # by the number that `deployment` gives
        self.deployment = None  # the last answer, or None from a release without deployments
        self.stable = None
        self.is_read_back = False  # whether `spec` came from the cluster, after a revert
        self.changed_at = -inf
        self.had_round = True  # since its version last changed, or was promoted
        self.is_going_back = self.has_timed_out = False

    def wanted(self):
        return [group for group in self.groups.values() if group.spec]

    def active(self):
        return [copy for group in self.groups.values() for copy in group.active.values()]

    @property
    def is_updating(self):
        if self.deployment is not None:
            return self.deployment.status != "complete"
        return self.stable is not self.spec

    @property
    def may_preempt(self):
        return getattr(self.spec, "may_preempt", True)

    @property
    def has_failed(self):
        return self.deployment is not None and self.deployment.status == "failed"
