"""What a caller knows, from its own calls and their answers. It asserts nothing: checks do."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from math import inf

import fairpack as fp
from simulation.budgets import Budget, surely_counts
from simulation.losses import LostWork, capacity_of, loss
from simulation.moves import MoveCall, MoveRecord, Moves
from simulation.records import Copy, GroupRecord, JobRecord, NodeRecord, Slot
from simulation.row_requests import Keys
from simulation.rules import AS_IN_A_DRAIN, MOVED, STARTS_ELSEWHERE, TIMED_OUT, Spec, seconds
from simulation.trials import judge
from simulation.users import Users


@dataclass
class Change:
    """What one plan did to one group."""

    placed: list = field(default_factory=list)
    stopped: list = field(default_factory=list)


@dataclass
class Round:
    placed: list  # the copies of jobs
    rows: list  # the new rows of moves
    stopped: list
    changes: dict
    waiting: int
    due: float | None
    is_extra: bool  # whether it came with no input, and before `due`


def _work(copy):
    return copy.group, copy.place, copy.revision


class Model:
    def __init__(self, config, situations=None):
        self.config = config
        self.situations = Counter() if situations is None else situations
        self.stale_after = seconds(config.stale_after)
        self.assumed_after = seconds(getattr(config, "assume_healthy_after", "5m"))
        self.now, self.due, self.has_input = 0, None, False
        self.nodes, self.jobs, self.copies = {}, {}, {}
        self.last_round, self.last_placed, self.last_stopped = 0, [], []
        self.users = Users()
        # When the queue was last listed, by job: the room and a quota that were held for it.
        self.holds, self.quota_holds = {}, {}
        # A stopped job, or moves that are over, may keep room until the next round.
        self.may_have_stale_holds = False
        self.lost_work = {}  # by pool, if there is a budget
        self.evictions_since_input = Counter()
        self.moves, self.last_id = Moves(), 0
        self.job_of = {}  # by the id of each allocation that there has been
        self.collected = set()  # the ids of allocations
        self.keys = Keys(seconds(getattr(config.retention, "key", 0)))
        self.last_waiting = 0
        self.budgets = {}
        self.apart_rules = set()  # all that any group has ever required

    def note(self, situation, times=1):
        self.situations[situation] += times

    @property
    def may_have_waiting(self):
        return self.last_waiting > 0

    def groups(self):
        return [group for job in self.jobs.values() for group in job.groups.values() if group.spec]

    def staying(self):
        return [copy for copy in self.copies.values() if copy.status != "stopping"]

    # Disruption budgets

    def set_budget(self, name, spec):
        """None removes it."""
        before = {group: self.is_under_a_budget(group.spec) for group in self.groups()}
        self.budgets.pop(name, None)
        if spec:
            self.budgets[name] = Budget(spec)
        for group, was in before.items():
            if was != self.is_under_a_budget(group.spec) and not group.spec.checks_health:
                self._doubt(group)

    def is_under_a_budget(self, spec):
        return spec.job.type == "service" and any(b.covers(spec) for b in self.budgets.values())

    # Nodes

    def add_node(self, spec):
        self.nodes[spec.id] = NodeRecord(spec)

    def update_node(self, spec):
        node = self.nodes[spec.id]
        node.describe(spec)
        node.was_changed = True
        self._doubt_vacancies(node)
        for copy in node.staying():
            if copy.group and copy.group.spec and not copy.group.spec.suits(node):
                copy.maybe_misfit = True

    def set_mode(self, node, mode, deadline):
        self._doubt_vacancies(node)
        node.mode = mode
        self._doubt_vacancies(node)
        if mode != "draining":
            node.deadline = inf
        elif deadline is not None:
            node.deadline = min(node.deadline, self.now + deadline)

    def _doubt_vacancies(self, node):
        """A per-node job may forget a node that has had no use for a copy."""
        for group in self.groups():
            if node.id in group.slots and node.id not in group.places():
                group.slots[node.id].is_uncertain = True
                if node.mode == "draining":
                    group.slots[node.id].on_trial = None

    def lose(self, node):
        for copy in list(node.copies.values()):
            self.end(copy, "lost")
        for group in self.groups():
            if node.id in group.slots:
                group.slots[node.id].is_uncertain = True
                group.slots[node.id].on_trial, group.slots[node.id].retry_from = None, -inf

    def forget_node(self, name):
        self.lose(self.nodes.pop(name))

    # Jobs

    def submit(self, spec, is_read_back=False):
        if spec.id not in self.jobs:
            self.jobs[spec.id] = JobRecord(spec)
        job = self.jobs[spec.id]
        if job.spec == spec and not job.is_stopped:
            return
        was_updating, job.is_read_back = job.is_updating, is_read_back
        self.moves.excuse_room(None if job.is_per_node else job)
        job.spec, job.is_stopped, job.changed_at = spec, False, self.now
        specs = {group.name: Spec(spec, group) for group in spec.groups}
        for name in specs:
            job.groups.setdefault(name, GroupRecord(job, name))
        before = {group.name: group.spec.version for group in job.wanted()}
        if before != {name: new.version for name, new in specs.items()}:
            job.had_round = False
            stable = {g.name: g.stable.version for g in job.groups.values() if g.stable}
            job.is_going_back = stable == {name: new.version for name, new in specs.items()}
        for name, group in job.groups.items():
            self._respecify(group, specs.get(name), was_updating)
            if group.spec and not group.spec.count:
                group.has_fallback = group.awaits_promotion = False
        for group in job.wanted():
            self._find_misfits(group)
        if job.stable is None and not job.active():
            self.set_stable(job, spec)

    def stop(self, job):
        job.is_stopped = self.may_have_stale_holds = True
        self.moves.excuse_room(job)
        for group in job.groups.values():
            self._respecify(group, None)
        self.set_stable(job, None)

    def set_stable(self, job, spec):
        if spec is not job.stable:
            job.stable = spec
            parts = {group.name: group for group in spec.groups} if spec else {}
            for name, group in job.groups.items():
                group.stable = Spec(spec, parts[name]) if name in parts else None
                if not group.spec or len(group.specs) == 1:
                    group.has_fallback = group.awaits_promotion = False

    def promote(self, job):
        if any(group.maybe_unpromoted for group in job.groups.values()):
            job.had_round = False
            for group in job.groups.values():
                for slot in group.slots.values():
                    slot.is_late = False
        for group in job.groups.values():
            group.awaits_promotion = False

    def _respecify(self, group, new, was_updating=False):
        old, group.spec = group.spec, new
        if new:
            group.history.append(new)
            self.apart_rules |= new.apart
        group.was_worst_first |= bool(new and new.worst_first)
        if new and new.group.reschedule.attempts is not None:
            limits = (group.most_attempts, new.group.reschedule.attempts)
            group.most_attempts = min(limit for limit in limits if limit is not None)
        for slot in group.slots.values():
            slot.retry_from, slot.failed_on = -inf, []
            slot.has_timed_out = slot.is_interrupted = slot.is_abandoned = False
        for copy in group.active.values():
            copy.is_spare = False
        group.least_minimum = min(group.least_minimum, new.minimum if new else 0)
        if new:
            earlier = group.least_count if was_updating else old.count if old else 0
            group.least_count = min(earlier, new.count)
            surge = max(new.max_surge, len(group.active) - len(group.places()))
            group.most_extra = max(group.most_extra * was_updating, surge + new.canaries)
            if not (was_updating and old and old.version == new.version):
                group.began_at = self.now
        if not old or not new:
            group.has_fallback = group.awaits_promotion = False
            self._doubt(group)
            return
        checks = {
            (
                spec.checks_health,
                spec.checks_updates,
                spec.checks_health or self.is_under_a_budget(spec),
            )
            for spec in (old, new)
        }
        if len(checks) > 1:
            self._doubt(group)
        if (new.apart or new.near) and new.version != old.version:
            for copy in group.active.values():
                copy.maybe_misfit = True
        # A scale-down that has yet to stop its copies follows the latest order.
        is_reordered = (
            new.worst_first
            and not old.worst_first
            and any(place >= old.count for place in group.places() if isinstance(place, int))
        )
        if new.count < old.count or is_reordered:
            for place, slot in group.slots.items():
                if (
                    new.worst_first
                    or not new.count
                    or (isinstance(place, int) and place >= new.count)
                ):
                    slot.is_uncertain, slot.on_trial = True, None
        if new.version != old.version:
            self._begin_update(group, old, was_updating)
            return
        group.awaits_promotion &= (new.canaries, new.auto_promote) == (
            old.canaries,
            old.auto_promote,
        )
        job = group.job
        if group.is_under_way() and job.had_round and not job.is_going_back and not job.is_per_node:
            for index in range(old.count, new.count):
                if index not in group.slots and not new.worst_first:
                    group.slots[index].is_late = True

    def _doubt(self, group):
        """The manual does not say what becomes of trials when a group's options change."""
        for slot in group.slots.values():
            slot.is_uncertain, slot.on_trial = True, None
        for copy in group.active.values():
            if copy.role != "first":
                copy.least_trial, copy.most_trial, copy.role = 0, inf, "uncertain"

    def _begin_update(self, group, old, was_updating):
        group.earlier = set(group.active)
        new, stable = group.spec, group.stable
        group.already_new = {c.id for c in group.active.values() if c.revision == new.revision}
        serving = [copy for copy in group.active.values() if copy.surely_available(self.now)]
        group.has_fallback = stable is not None and any(
            copy.revision == stable.revision for copy in serving
        )
        group.awaits_promotion = (
            new.canaries > 0
            and group.has_fallback
            and new.revision not in (old.revision, stable.revision)
            # Healthy canaries of this version may be left from an earlier update.
            and not group.may_promote_itself
        )
        for slot in group.slots.values():
            slot.is_late, slot.tried, slot.maybe_tried = False, None, None
            slot.had_new_copy &= was_updating
        for place in group.slots.keys() - group.places():
            group.slots[place].on_trial = group.slots[place].last_version = None
            group.slots[place].is_uncertain |= group.job.is_per_node

    def _find_misfits(self, group):
        spec = group.spec
        is_crowded = any(
            len(counts) > 1 if limit.most is None else max(counts.values(), default=0) > limit.most
            for limit in spec.limits
            for counts in [group.tally(limit)]
        )
        for copy in group.active.values():
            copy.is_misfit = not spec.suits(copy.node)
            has_bad_device = not set(copy.devices) <= set(spec.devices_on(copy.node))
            copy.maybe_misfit |= copy.is_misfit or is_crowded or has_bad_device

    def infer_stable(self, job):
        """For a release that has no `deployment` to ask."""
        if not job.is_stopped and job.stable is not job.spec and self.is_whole(job):
            self.set_stable(job, job.spec)

    def is_whole(self, job):
        """Whether nothing is known to be left of the job's update."""
        return not any(
            copy.surely_outdated or (copy.role == "update" and not copy.is_marked)
            for group in job.wanted()
            for copy in group.active.values()
            if self.wants(copy)
        )

    def wants(self, copy):
        """Whether the copy surely has a place in its group's count."""
        spec = copy.group.spec
        if copy.job.is_per_node:
            return spec.count > 0 and spec.suits(copy.node) and copy.node.takes_work
        if spec.worst_first:
            return len(copy.group.places()) <= spec.count
        return copy.place < spec.count

    # Copies

    def mark_healthy(self, copy):
        copy.is_marked = True
        if copy.taken_out == "unhealthy":
            copy.taken_out = None
        group = copy.group
        if not group or not group.spec:
            return
        slot = group.slots[copy.place]
        if copy.revision == slot.last:
            slot.on_trial = None
            slot.maybe_on_trial &= copy.taken_out is not None
        if copy.revision == group.spec.revision and group.may_promote_itself:
            self.promote(group.job)

    def take_out(self, copy, why):
        if copy.taken_out != "evicted":
            copy.taken_out = why

    def report_usage(self, copy, share):
        copy.reported_at, copy.used_cpu = self.now, int(copy.resources["cpu"] * share)
        copy.has_burst |= share > 1

    def start(self, copy):
        copy.status, copy.started_at = "running", self.now
        if copy.group:
            slot = copy.group.slots[copy.place]
            if slot.on_trial:
                slot.on_trial_since = min(slot.on_trial_since, self.now)

    def end(self, copy, status):
        was, copy.status = copy.status, status
        del self.copies[copy.id], copy.node.copies[copy.id]
        self.may_have_stale_holds |= any(call.room_for for call in self.moves.calls())
        self.moves.note_exit(copy, self.now)
        if copy.job and copy.reason != MOVED:
            self.moves.excuse_room(None if copy.job.is_per_node else copy.job)
        group = copy.group
        if not group:
            return
        del (group.stopping if was == "stopping" else group.active)[copy.id]
        if copy.eviction and group.spec:
            self._abandon(copy, is_sure=False)  # What counts is `replace` as it is at the exit.
        if was == "stopping" or not group.spec:
            return
        slot = group.slots[copy.place]
        if copy.place in group.places():
            # One of two copies that share an index is gone, and either may stand for it.
            slot.is_uncertain = True
            if copy.role != "update" or status != "failed":
                slot.on_trial = None
        else:
            slot.was_shared = copy.is_extra
        if status == "lost" or copy.taken_out:
            self._abandon(copy, is_sure=status == "lost")
        slot.was_done |= status == "complete" and copy.job.finishes
        if status == "failed":
            policy = group.spec.group.reschedule
            slot.failures += 1
            slot.trial_failures += copy.revision == group.spec.revision
            slot.failed_on.append(copy.node.id)
            slot.retry_by = self.now + seconds(policy.max_delay)
            if not (copy.maybe_outdated or copy.taken_out or slot.is_uncertain):
                slot.retry_from = self.now + seconds(policy.delay)

    def _abandon(self, copy, is_sure):
        """It is lost, drained, evicted or preempted, which is the end under replace=False."""
        group, slot = copy.group, copy.group.slots[copy.place]
        if not all(spec.is_replaced for spec in group.history[copy.first_spec :]):
            slot.maybe_abandoned = True
        is_plain = not (copy.job.is_updating or copy.maybe_outdated)
        if is_sure and is_plain and copy.place not in group.places():
            slot.is_abandoned = not group.spec.is_replaced and not group.was_worst_first

    def add_row(self, row, resources, request):
        fields = (row.id, None, None, 0, row.node, request.user, "running", "placed", resources)
        copy = self._issue(fp.Allocation(*fields, list(row.devices), started_at=self.now), None)
        copy.row_labels, copy.row_constraints = request.labels, request.constraints
        return copy

    def _issue(self, allocation, group):
        copy = Copy(allocation, self.nodes[allocation.node], group)
        self.copies[copy.id] = copy.node.copies[copy.id] = copy
        if group:
            group.active[copy.id] = copy
        self.last_id, self.job_of[copy.id] = max(self.last_id, copy.id), allocation.job
        if old := self.copies.get(copy.moved_from):
            self.moves.start(copy, old, self.now)
            copy.reported_at, copy.has_burst = old.reported_at, old.has_burst
            copy.used_cpu, copy.row_labels = old.used_cpu, old.row_labels
            copy.row_constraints = old.row_constraints
        return copy

    # Moves

    def move(self, answer, listing, deadline, is_fresh):
        call = MoveCall(seconds(deadline), self.last_id, self.now, self.now, is_fresh)
        answer = [told for told in answer if not self.moves.is_repeat(told)]
        call.moves = [MoveRecord(call, self.copies.get(told.allocation), told) for told in answer]
        pairs = zip(call.moves, answer, strict=True)
        accepted = [move for move, told in pairs if told.status == "waiting"]
        leaving, targets = (
            {m.copy for m in accepted},
            {m.target for m in accepted + self.moves.live},
        )
        for name in {move.source for move in accepted} - targets:
            work = [c for c in self.nodes[name].staying() if not (c.job and c.job.is_per_node)]
            if leaving.issuperset(work):
                call.emptied.add(name)
        self.moves.add(call, listing)
        return call

    # Rounds

    def follow(self, placed, stopped, waiting, due):
        is_extra = not self.has_input and (self.due is None or self.now < self.due)
        self.due, self.has_input, self.may_have_stale_holds = due, False, False
        self.moves.note_round(self.now)
        changes = defaultdict(Change)
        self.last_stopped = stopped = [self._stop(allocation) for allocation in stopped]
        withdrawn = {_work(copy): copy for copy in stopped if copy.reason == STARTS_ELSEWHERE}
        for copy in stopped:
            if copy.group:
                changes[copy.group].stopped.append(copy)
        rows = [self._issue(allocation, None) for allocation in placed if allocation.job is None]
        placed = [allocation for allocation in placed if allocation.job is not None]
        replaced = {(a.job, a.group, a.index) for a in placed if a.reason == "replacement"}
        for copy in stopped:
            if not (copy.group and copy.group.spec):
                continue
            had_nowhere_to_go = (
                copy.reason == "drained"
                and copy.deadline > self.now
                and (copy.job.id, copy.group.name, copy.place) not in replaced
            )
            if copy.eviction or had_nowhere_to_go:
                self._hand_over_turns(copy.group, [copy.place])
        self.last_placed = placed = [self._place(allocation, withdrawn) for allocation in placed]
        for copy in placed:
            changes[copy.group].placed.append(copy)
        for group, change in changes.items():
            self._note_new_value(group, change)
        begun = {copy.group for copy in placed if copy.begins_trial}
        for job in self.jobs.values():
            for group in job.wanted() if job.is_updating and not job.is_per_node else ():
                if group in begun or not any(c.surely_outdated for c in group.active.values()):
                    self._hand_over_turns(group, group.slots)
        for job in self.jobs.values():
            job.had_round = True
        self.last_round, self.last_waiting = self.now, waiting
        for copy in stopped:
            if copy.eviction:
                self._count_eviction(copy)
        for copy in placed:
            # A pending member that moves does not start a gang that was running already.
            copy.starts_gang = copy.job.spec.gang and not (
                copy.was_pending_as
                and any(c.status == "running" and c not in placed for c in copy.job.active())
            )
        for job in {copy.job for copy in placed if copy.starts_gang or not copy.job.spec.gang}:
            for group in job.wanted():
                group.least_minimum = group.spec.minimum
        return Round(placed, rows, stopped, dict(changes), waiting, due, is_extra)

    def _note_new_value(self, group, change):
        """A drain that has taken a job to a second value goes on, even if it is called off."""
        for limit in (limit for spec in group.specs for limit in spec.limits) if group.spec else ():
            if limit.most is None and len(group.tally(limit)) > 1:
                earlier = [c for c in group.counted_with(limit) if c not in self.last_placed]
                if any(copy.node.mode == "draining" for copy in earlier + change.stopped):
                    for copy in earlier:
                        copy.may_be_moving = True

    def read_holds(self, queue):
        self.holds = {entry.job: entry.held for entry in queue if entry.held}
        excesses = [entry.quota for entry in queue if getattr(entry.quota, "held_for", None)]
        self.quota_holds = {excess.held_for: excess for excess in excesses}

    def _count_eviction(self, copy):
        if copy.group:
            self.evictions_since_input[copy.group, copy.place] += 1
        budget = getattr(self.config.preemption, "max_lost_work", None)
        if budget and copy.eviction.ground == "dru":
            lost = loss(copy, capacity_of(self, copy.pool), self.now)
            self.lost_work.setdefault(copy.pool, LostWork(budget)).add(lost, self.now)

    def _hand_over_turns(self, group, places):
        """A new copy that is lost and finds no place holds up neither the next one nor the end."""
        for place in set(places) - group.places():
            if not group.slots[place].trial_failures:
                group.slots[place].on_trial = None

    def _stop(self, allocation):
        copy = self.copies[allocation.id]
        copy.reason, copy.eviction, copy.was = allocation.reason, allocation.eviction, copy.status
        copy.was_available = copy.surely_available(self.now)
        copy.maybe_was_available = copy.maybe_available(self.now)
        copy.surely_counted = surely_counts(copy, self.now)
        copy.status = "stopping"
        group = copy.group
        if copy.reason == STARTS_ELSEWHERE:
            del self.copies[copy.id], copy.node.copies[copy.id], group.active[copy.id]
            copy.status = allocation.status
            return copy
        if group:
            group.stopping[copy.id] = group.active.pop(copy.id)
            slot = group.slots[copy.place]
            slot.left_for, slot.was_forced = copy.reason, copy.deadline <= self.now
            # Each step of a drain or a move takes room away, as input does.
            if copy.reason in (TIMED_OUT, *AS_IN_A_DRAIN):
                self.evictions_since_input.clear()
            if copy.reason == TIMED_OUT:
                copy.job.has_timed_out = True
                slot.has_timed_out = copy.placed_as is group.spec and not copy.job.is_per_node
            is_ousted = copy.eviction or copy.reason == "drained" or copy.taken_out == "evicted"
            if is_ousted or copy.taken_out or copy.node.mode == "draining":
                self._abandon(copy, is_sure=is_ousted and copy.was == "running")
            if copy.taken_out:
                slot.failed_on.append(copy.node.id)
            is_shared = copy.place in group.places()
            slot.was_shared = copy.is_extra and not is_shared
            if is_shared:
                slot.left_for = None
                # A copy that had to go has not thereby handed over its index.
                is_succeeded = not (
                    copy.eviction or copy.reason == "scaled down" or slot.was_forced
                )
                for other in group.active.values():
                    if other.place == copy.place and other.surely_available(self.now):
                        other.is_extra = not is_succeeded
                slot.last = next(c.revision for c in group.active.values() if c.place == copy.place)
                slot.is_uncertain |= not copy.is_marked and copy.role != "first"
                if copy.role == "update" and not copy.is_marked:
                    slot.on_trial = None
            leaves_node = copy.job.is_per_node and copy.reason in ("drained", "rules changed")
            if not is_shared and (copy.reason in ("scaled down", "job stopped") or leaves_node):
                group.slots[copy.place] = Slot(
                    is_uncertain=True,
                    failures=slot.failures,
                    was_done=slot.was_done,
                    maybe_abandoned=slot.maybe_abandoned,
                )
        if allocation.status != "stopping":
            self.end(copy, allocation.status)
        return copy

    def _place(self, allocation, withdrawn):
        group = self.jobs[allocation.job].groups[allocation.group]
        beside = list(group.active.values())
        copy = self._issue(allocation, group)
        former = withdrawn.get(_work(copy))
        if former and (copy.job.spec.gang or copy.placed_for in (former.placed_for, "rescheduled")):
            return self._take_over(copy, withdrawn.pop(_work(copy)))
        slot = group.slots[copy.place]
        beside = [other for other in beside if other.place == copy.place]
        for each in (copy, *beside):
            each.is_extra = bool(beside)
        if group.spec and group.spec.canaries and copy.job.is_updating:
            # It may be a canary whose old copy is missing.
            copy.is_extra |= copy.revision == group.spec.revision and group.maybe_unpromoted
        if group.spec and copy.job.is_updating and copy.revision == group.spec.revision:
            # Or a surge copy, whose old copy has failed or has had nowhere to go.
            is_drained = slot.left_for == "drained" and group.spec.max_surge > 0
            copy.is_extra |= slot.was_shared or is_drained
        copy.was_forced = slot.was_forced
        if not group.spec:
            return copy
        copy.is_spare = len(group.active) > group.spec.minimum
        judge(copy, slot, beside, self.assumed_after, self.is_under_a_budget(group.spec))
        slot.last, slot.left_for = copy.revision, None
        slot.last_version = None if copy.maybe_outdated else group.spec.version
        slot.is_uncertain = slot.is_late = slot.was_forced = slot.was_shared = False
        slot.retry_from = slot.retry_by = -inf
        slot.is_interrupted = not copy.is_extra and not copy.job.is_updating
        if copy.status == "running":
            self.start(copy)
        return copy

    def _take_over(self, copy, former):
        """A copy that starts elsewhere is the one that was pending, in all but its node."""
        for name in (
            "role",
            "least_trial",
            "most_trial",
            "follows_trial",
            "is_extra",
            "was_forced",
        ):
            setattr(copy, name, getattr(former, name))
        copy.was_pending_as = former
        copy.is_misfit = not copy.group.spec.suits(copy.node)
        copy.maybe_misfit = copy.is_misfit or former.maybe_misfit
        if copy.status == "running":
            self.start(copy)
        return copy
