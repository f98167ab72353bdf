"""A plain model of what a caller may believe, built only from its calls and their answers.

It does not choose nodes. It knows what must hold of any choice, and asserts that.
"""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import groupby

from msgspec.structs import replace

PER_NODE = ("system", "sysbatch")
FINISHING = ("batch", "sysbatch")
COUNTING = ("distinct_hosts", "distinct_property", "same_property")


@dataclass
class Seat:
    done: bool = False
    gave_up: bool = False
    retry_at: float | None = None
    attempts: int = 0
    exiting: int | None = None
    on_trial: bool = False


@dataclass
class Work:
    """A job, and the history of its copies."""

    spec: object
    stopped: bool = False
    broken: bool = False
    # Adoption and changes to nodes are not held to a job's rules until its next update.
    excused: bool = False
    # The groups of which a copy ended for good, on a node that has since been removed.
    ended_on_removed_node: set = field(default_factory=set)
    seats: dict = field(default_factory=lambda: defaultdict(Seat))

    def group(self, name):
        groups = () if self.stopped else self.spec.groups
        return next((group for group in groups if group.name == name), None)

    def seat_of(self, a):
        return a.group, a.node if self.spec.type in PER_NODE else a.index

    def wants(self, a):
        return self.group(a.group) is not None and a.index < self.group(a.group).count


def revision(group):
    return group and (group.resources, list(group.ports), group.payload)


def value_of(node, attribute):
    if attribute == "${node.datacenter}":
        return node.datacenter
    return node.meta.get(attribute.removeprefix("${meta.")[:-1]) if attribute else node.id


def devices_of(node):
    """The model and health of each."""
    return [(d.model, at not in d.unhealthy) for d in node.devices for at in range(d.count)]


def usable(node):
    amounts = {name: total - node.reserved.get(name, 0) for name, total in node.resources.items()}
    return amounts if node.allow_swap else amounts | {"swap": 0}


def footprint(allocations):
    """What is taken of each plain resource, each device (in thousandths) and each port."""
    taken = defaultdict(int)
    for a in allocations:
        for name in a.resources.keys() - {"gpu"}:
            taken[name] += a.resources[name]
        for at in a.devices:
            taken["gpu", at] += round(min(a.resources["gpu"], 1) * 1000)
        for number in a.ports.values():
            taken["port", number] += 1
    return taken


def capacity(node, what):
    return usable(node).get(what, 0) if isinstance(what, str) else {"gpu": 1000, "port": 1}[what[0]]


def fits(allocations, node):
    return all(taken <= capacity(node, what) for what, taken in footprint(allocations).items())


class Model:
    def __init__(self, preempts):
        self.preempts = preempts
        self.now = 0
        self.nodes = {}
        self.deadlines = {}
        self.jobs = {}
        self.live = {}
        self.ids_by_node = defaultdict(list)
        self.revisions = {}
        self.suspects = set()
        self.last_id = 0

    # What the caller does

    def submit(self, spec):
        work = self.jobs.setdefault(spec.id, Work(spec, stopped=True))
        if work.spec == spec and not work.stopped:
            return
        before = {group.name: revision(work.group(group.name)) for group in spec.groups}
        work.spec, work.stopped, work.excused = spec, False, False
        work.ended_on_removed_node &= {g.name for g in spec.groups if revision(g) == before[g.name]}
        for (name, at), seat in work.seats.items():
            group = work.group(name)
            is_wanted = bool(group) and (at if isinstance(at, int) else 0) < group.count
            if not group or revision(group) != before[name] or not (is_wanted or seat.done):
                work.seats[name, at] = Seat(
                    exiting=seat.exiting, on_trial=seat.on_trial and is_wanted
                )

    def stop(self, name):
        work = self.jobs[name]
        work.stopped = True
        work.seats.update({at: Seat(exiting=seat.exiting) for at, seat in work.seats.items()})

    def update_node(self, node):
        old = self.nodes[node.id]
        self.nodes[node.id] = replace(node, status=old.status, mode=old.mode)
        for a in self.on(node.id):
            if a.job:
                self.jobs[a.job].excused = True

    def set_mode(self, name, mode, deadline):
        self.nodes[name] = replace(self.nodes[name], mode=mode)
        if mode != "draining":
            self.deadlines.pop(name, None)
        elif deadline is not None:
            self.deadlines[name] = min(self.now + deadline, self.deadlines.get(name, 1e18))

    def lose(self, name, lost):
        assert [(a.id, a.status) for a in lost] == [(a.id, "lost") for a in self.on(name)]
        for a in sorted(self.on(name), key=lambda a: a.status != "pending"):
            for heir in self.live.values():
                if heir.status == "pending" and a.id in heir.after:
                    self.jobs[heir.job].broken = True
            self._end(a, "lost")

    def mark_healthy(self, ids):
        for a in map(self.live.get, ids):
            if a.status != "stopping" and not a.healthy:
                self.live[a.id] = replace(a, healthy=True)
                if a.job:
                    self.jobs[a.job].seats[self.jobs[a.job].seat_of(a)].on_trial = False

    def forget_node(self, name):
        del self.nodes[name]
        self.deadlines.pop(name, None)
        for work in self.jobs.values():
            for place in [place for place in work.seats if place[1] == name]:
                seat = work.seats.pop(place)
                if seat.done or seat.gave_up:
                    work.ended_on_removed_node.add(place[0])

    def finish(self, ids, status, started):
        ready = set()
        for each in ids:
            if each in self.live:
                self._end(self.live[each], status)
                ready |= self._promote(lambda a: each in a.after)  # noqa: B023
        assert [a.id for a in started] == sorted(ready & self.live.keys())

    def adopt(self, a):
        self._issue(a)
        if a.job:
            work = self.jobs[a.job]
            work.excused = True
            self.revisions[a.id] = revision(next(g for g in work.spec.groups if g.name == a.group))
            if a.status == "running":
                work.seats[work.seat_of(a)] = Seat(attempts=work.seats[work.seat_of(a)].attempts)

    def place_row(self, a):
        node = self.nodes[a.node]
        assert self.takes_work(node)
        assert a.status == "running"
        self._issue(a)
        self._check_room_of(a)

    def _issue(self, a):
        assert a.id == self.last_id + 1
        self.last_id, self.live[a.id] = a.id, a
        self.ids_by_node[a.node].append(a.id)

    def _promote(self, is_due):
        ready = {
            a.id
            for a in self.live.values()
            if a.status == "pending" and is_due(a) and not self.live.keys() & set(a.after)
            if not self.jobs[a.job].broken
        }
        self.live.update({each: replace(self.live[each], status="running") for each in ready})
        return ready

    def _end(self, a, status):
        del self.live[a.id]
        if not a.job:
            return
        work = self.jobs[a.job]
        group, seat = work.group(a.group), work.seats[work.seat_of(a)]
        if a.status == "stopping":
            seat.exiting = None if seat.exiting == a.id else seat.exiting
            return
        is_done = status == "complete" and work.spec.type in FINISHING
        work.broken |= work.spec.gang and not is_done
        if status == "lost" and work.spec.type in PER_NODE:
            work.seats[work.seat_of(a)] = Seat()
        if revision(group) != self.revisions[a.id]:
            return
        if is_done:
            work.seats[work.seat_of(a)] = Seat(done=True)
        elif status == "failed" and work.wants(a):
            policy = group.reschedule
            seat.gave_up = policy.attempts is not None and seat.attempts >= policy.attempts
            seat.attempts += policy.attempts is not None and not seat.gave_up
            seat.retry_at = None if seat.gave_up else self.now + policy.delay

    # What a plan may say

    def follow(self, plan):
        """Check a plan against the state before it and after it."""
        plan = replace(plan, placed=list(plan.placed), stopped=list(plan.stopped))
        for work in self.jobs.values():
            for seat in work.seats.values():
                if seat.retry_at is not None and seat.retry_at <= self.now:
                    seat.retry_at = None
        for a in plan.stopped:
            assert self._may_stop(self.live[a.id], a.reason), a
        for a in plan.stopped:
            self._stop(a, is_replaced=any(new.job == a.job for new in plan.placed))
        for work in self.jobs.values():
            assert not (work.broken and self.active(work)), "a broken gang runs on"
            work.broken = False
        for a in plan.placed:
            self._issue(a)
            self.revisions[a.id] = revision(self.jobs[a.job].group(a.group))
        for (job, name), new in groupby(plan.placed, lambda a: (a.job, a.group)):
            limits = self._limits(self.jobs[job], self.jobs[job].group(name))
            for a in new:
                self._check_placement(a, limits)
        for work in self.jobs.values():
            self._check_job(work, plan)
        self._check_waiting(plan)
        self._check_due(plan)

    def _may_stop(self, a, reason):
        node, work = self.nodes[a.node], self.jobs.get(a.job)
        assert a.status != "stopping"
        if reason == "drained":
            is_late = self.deadlines.get(a.node, 1e18) <= self.now
            may_finish = work is None or work.spec.type in FINISHING
            follows_its_job = not may_finish and self._keeps_together(work)
            return follows_its_job or (node.mode == "draining" and (is_late or not may_finish))
        if reason.startswith("preempted"):
            return self.preempts
        return {
            "job stopped": lambda: work.stopped,
            "starts elsewhere": lambda: a.status == "pending" and a.started_at + 60 <= self.now,
            "scaled down": lambda: not work.wants(a),
            "updated": lambda: self.is_outdated(a),
            "rules changed": lambda: a.id in self.suspects,
            "gang broken": lambda: work.broken or (work.spec.gang and self._must_move(work)),
        }[reason]()

    @staticmethod
    def _keeps_together(work):
        owners = (work.spec, *work.spec.groups)
        return any(rule.operator == "same_property" for o in owners for rule in o.constraints)

    def _must_move(self, work):
        members = self.active(work)
        return any(self.nodes[a.node].mode == "draining" or a.id in self.suspects for a in members)

    def note_suspects(self, jobs):
        """Copies that have, at some time, been party to a breach of their job's rules."""
        self.suspects.update(a.id for job in jobs for a in self._breaches(self.jobs[job]))

    def _stop(self, a, is_replaced):
        was = self.live.pop(a.id)
        assert a.status == ("stopping" if was.status == "running" else "complete")
        if a.status == "stopping":
            self.live[a.id] = a
        work = self.jobs.get(a.job)
        awaits_exit = a.reason.startswith("preempted") or (
            a.reason == "gang broken" and not is_replaced
        )
        if work and a.status == "stopping" and awaits_exit:
            work.seats[work.seat_of(a)].exiting = a.id
        elif work and work.spec.type in PER_NODE and a.reason in ("drained", "rules changed"):
            work.seats[work.seat_of(a)] = Seat()

    def _check_placement(self, a, limits):
        work, node = self.jobs[a.job], self.nodes[a.node]
        group = work.group(a.group)
        assert work.wants(a), a
        assert self.is_open(work.seats[work.seat_of(a)]), a
        assert self.takes_work(node), a
        assert self.suits(work, group, node), a
        assert (a.resources, a.payload, a.user) == (group.resources, group.payload, work.spec.user)
        assert a.status == ("pending" if a.after else "running")
        assert all(self.live[each].status == "stopping" for each in a.after), a
        assert set(a.devices) <= set(self._allowed_devices(work, group, node)), a
        assert list(a.ports) == [port.label for port in group.ports]
        for port in group.ports:
            low, high = (port.static,) * 2 if port.static else node.dynamic_ports
            assert low <= a.ports[port.label] <= high
            assert a.ports[port.label] not in node.reserved_ports
        for rule, _, counts in limits:
            value = value_of(node, rule.attribute)
            assert value is not None, a
            if rule.operator != "same_property":
                assert counts[value] <= int(rule.value or 1), a
        self._check_room_of(a)

    def _check_room_of(self, a):
        node = self.nodes[a.node]
        assert len(set(a.devices)) == -(-a.resources.get("gpu", 0) // 1), a
        assert all(devices_of(node)[at][1] for at in a.devices), a
        staying = [b for b in self.on(a.node) if b.status != "stopping"]
        taken, own = footprint(staying), footprint([a])
        # Adoption may have doubled up a device or a port that this one does not use.
        relevant = [what for what in taken if isinstance(what, str) or what in own]
        assert all(taken[what] <= capacity(node, what) for what in relevant), a

    def _check_job(self, work, plan):
        active, spec = self.active(work), work.spec
        seats = [work.seat_of(a) for a in active]
        assert len(set(seats)) == len(seats), f"{spec.id} has two copies in a seat"
        assert all(work.wants(a) for a in active), spec.id
        if not (work.excused or any(g.max_parallel for g in spec.groups)):
            assert plan.waiting or not self._breaches(work), f"{spec.id} breaks its rules"
        for a in active:
            assert self.deadlines.get(a.node, 1e18) > self.now, a
            if spec.type == "service" and not work.group(a.group).max_parallel:
                assert self.nodes[a.node].mode != "draining", a
        new = [a for a in plan.placed if a.job == spec.id]
        if spec.gang and new:
            assert not self._vacancies(work), f"only part of gang {spec.id} was placed"
            assert len({tuple(a.after) for a in new}) == 1
        for group in () if spec.gang else spec.groups:
            self._check_pace(work, group, [a for a in new if a.group == group.name])
        has_ended = any(seat.done or seat.gave_up for seat in work.seats.values())
        has_ended |= bool(work.ended_on_removed_node)
        may_be_over = spec.type == "sysbatch" and has_ended and not active
        if not (self.preempts or spec.gang or may_be_over):
            self._check_that_nothing_more_fits(work)

    def _check_that_nothing_more_fits(self, work):
        for group, vacancies in groupby(self._vacancies(work), lambda vacancy: vacancy[0]):
            if places := [at for _, at, seat in vacancies if self.is_open(seat)]:
                names = places if work.spec.type in PER_NODE else self.nodes
                names = set(names) - self._awaited_by_system_jobs(
                    besides=(work.spec.id, group.name)
                )
                limits = self._limits(work, group)
                missed = [n for n in names if self._would_take(work, group, self.nodes[n], limits)]
                assert not missed, f"{work.spec.id} waits, but fits {missed}"

    def _awaited_by_system_jobs(self, besides):
        """The nodes on which room may be reserved."""
        nodes = set()
        for work in (work for work in self.jobs.values() if work.spec.type in PER_NODE):
            for group, name, _ in self._vacancies(work):
                if (work.spec.id, group.name) != besides and self.suits(
                    work, group, self.nodes[name]
                ):
                    nodes.add(name)
            nodes |= {a.node for a in self.active(work) if self._needs_replacing(a)}
        return nodes

    def _needs_replacing(self, a):
        return self.is_outdated(a) or a.id in self.suspects

    def _check_pace(self, work, group, new):
        """No seat goes on trial while `max_parallel` others are."""
        rolled = [work.seats[work.seat_of(a)] for a in new if a.reason == "replacement"]
        is_growing = not all(seat.on_trial for seat in rolled)
        for seat in rolled:
            seat.on_trial |= group.max_parallel > 0
        if group.max_parallel and is_growing:
            own = [a for a in self.active(work) if a.group == group.name]
            on_trial = [a for a in own if work.seats[work.seat_of(a)].on_trial and not a.healthy]
            placed_so = [a for a in on_trial if a.reason == "replacement"]
            assert len(placed_so) <= group.max_parallel, placed_so

    def _check_waiting(self, plan):
        least = most = 0
        for work in self.jobs.values():
            is_over = work.spec.gang and self._has_given_up(work)
            vacancies = 0 if is_over else len(self._vacancies(work))
            least += 0 if work.spec.type in PER_NODE else vacancies
            most += vacancies + sum(map(self._needs_replacing, self.active(work)))
        assert least <= plan.waiting <= most

    def _check_due(self, plan):
        times = [
            seat.retry_at
            for work in self.jobs.values()
            for _, _, seat in self._vacancies(work)
            if seat.retry_at is not None
        ]
        for name, deadline in self.deadlines.items():
            times += [deadline for a in self.on(name) if a.status != "stopping"]
        assert plan.due is None or plan.due > self.now or plan.placed or plan.stopped
        assert not times or plan.due <= min(times)

    # What follows from the state

    def on(self, name):
        return [self.live[each] for each in self.ids_by_node[name] if each in self.live]

    def active(self, work):
        return [a for a in self.live.values() if a.job == work.spec.id and a.status != "stopping"]

    def is_outdated(self, a):
        return self.revisions[a.id] != revision(self.jobs[a.job].group(a.group))

    @staticmethod
    def is_open(seat):
        return not (seat.done or seat.gave_up or seat.exiting) and seat.retry_at is None

    @staticmethod
    def takes_work(node):
        return (node.status, node.mode) == ("ready", "eligible")

    def is_sound(self, name):
        """Whether what runs on a node fits it, in whatever order the stopping ones exit."""
        here, node = self.on(name), self.nodes[name]
        # The fullest moments are when some pending ones have only just been let in.
        stopping = {a.id for a in here if a.status == "stopping"}
        moments = {frozenset()}
        for a in (a for a in here if a.status == "pending"):
            moments |= {gone | (stopping & set(a.after)) for gone in moments}
        return all(
            fits([a for a in here if a.id not in gone and stopping & set(a.after) <= gone], node)
            for gone in moments
        )

    def free(self, name):
        node = self.nodes[name]
        taken = footprint(self.on(name))
        free = {what: amount - taken[what] for what, amount in usable(node).items()}
        healthy = [at for at, (_, is_healthy) in enumerate(devices_of(node)) if is_healthy]
        return free | {"gpu": sum(1000 - taken["gpu", at] for at in healthy) / 1000}

    def suits(self, work, group, node):
        spec = work.spec
        if spec.pool not in ("all", node.pool):
            return False
        if not any(fnmatchcase(node.datacenter, pattern) for pattern in spec.datacenters):
            return False
        rules = [*spec.constraints, *group.constraints]
        return all(
            (value_of(node, rule.attribute) == rule.value) == (rule.operator == "=")
            for rule in rules
            if rule.operator not in COUNTING and rule.attribute != "${device.model}"
        )

    @staticmethod
    def _allowed_devices(work, group, node):
        rules = [*work.spec.constraints, *group.constraints]
        models = [rule.value for rule in rules if rule.attribute == "${device.model}"]
        return [at for at, (m, _) in enumerate(devices_of(node)) if all(m == w for w in models)]

    def _limits(self, work, group):
        """Each counting rule on a group, the copies that it counts, and their number by value."""
        limits = []
        for owner in (work.spec, group):
            for rule in (rule for rule in owner.constraints if rule.operator in COUNTING):
                active = filter(work.wants, self.active(work))
                peers = [a for a in active if owner is work.spec or a.group == group.name]
                counts = Counter(value_of(self.nodes[a.node], rule.attribute) for a in peers)
                limits.append((rule, peers, counts))
        return limits

    def _breaches(self, work):
        breaches = []
        for group in () if work.stopped else work.spec.groups:
            limits = self._limits(work, group)
            own = [a for a in self.active(work) if a.group == group.name and a.index < group.count]
            breaches += [a for a in own if not self._keeps_rules(a, work, group, limits)]
        return breaches

    def _keeps_rules(self, a, work, group, limits):
        node = self.nodes[a.node]
        is_sound = self.suits(work, group, node)
        if "gpu" in group.resources:
            allowed = self._allowed_devices(work, group, node)
            is_sound &= set(a.devices) <= set(allowed) and bool(allowed or not node.devices)
        for rule, peers, counts in limits:
            value = value_of(node, rule.attribute)
            alike, is_same = counts[value], rule.operator == "same_property"
            is_sound &= value is not None
            is_sound &= alike == len(peers) if is_same else alike <= int(rule.value or 1)
        return is_sound

    def _has_given_up(self, work):
        return any(
            seat.gave_up and work.group(name) and at < work.group(name).count
            for (name, at), seat in work.seats.items()
        )

    def _vacancies(self, work):
        """The seats that should have a copy and do not."""
        taken, vacancies = {work.seat_of(a) for a in self.active(work)}, []
        for group in () if work.stopped else work.spec.groups:
            per_node = list(self.nodes) * group.count
            for at in per_node if work.spec.type in PER_NODE else range(group.count):
                seat = work.seats[group.name, at]
                if (group.name, at) not in taken and not (seat.done or seat.gave_up):
                    vacancies.append((group, at, seat))
        return vacancies

    def _would_take(self, work, group, node, limits):
        """Whether one more copy surely may go on a node, once what is stopping has exited."""
        staying = [a for a in self.on(node.id) if a.status != "stopping"]
        if not (self.takes_work(node) and self.suits(work, group, node) and fits(staying, node)):
            return False
        for rule, peers, counts in limits:
            value = value_of(node, rule.attribute)
            alike = counts[value]
            if rule.operator == "same_property":
                is_allowed = alike == len(peers) and not {b.id for b in peers} & self.suspects
            else:
                is_allowed = alike < int(rule.value or 1)
            if value is None or not is_allowed:
                return False
        taken, gpus = footprint(staying), group.resources.get("gpu", 0)
        devices = [
            at
            for at in self._allowed_devices(work, group, node)
            if devices_of(node)[at][1] and taken["gpu", at] + min(gpus, 1) * 1000 <= 1000
        ]
        statics = {port.static for port in group.ports if port.static}
        dynamic = set(range(node.dynamic_ports[0], node.dynamic_ports[1] + 1)) - statics
        bound = {what[1] for what in taken if what[0] == "port"} | set(node.reserved_ports)
        plain = {name: amount for name, amount in group.resources.items() if name != "gpu"}
        return (
            all(taken[name] + amount <= usable(node).get(name, 0) for name, amount in plain.items())
            and len(devices) >= gpus
            and not statics & bound
            and len(dynamic - bound) >= len(group.ports) - len(statics)
        )
