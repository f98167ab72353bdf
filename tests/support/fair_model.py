"""Fair share done the plain way: every entry scored afresh, every node tried, nothing remembered.

It knows CPU, memory and one kind of constraint, and leaves the choice among nodes with free room
to the engine, whose search has a reference of its own.
"""

from dataclasses import dataclass, replace
from fractions import Fraction
from itertools import compress, product

import numpy as np

RESOURCES = ("cpu", "memory")


def vector(amounts):
    return np.array([amounts.get(name, 0) for name in RESOURCES])


def members_of(victims):
    return [member for victim in victims for member in victim]


@dataclass(eq=False)
class Work:
    """One copy: running if it has a node."""

    job: object
    turn: int
    group: int
    ask: np.ndarray
    node: str | None = None
    id: float = float("inf")
    started_at: float = 0
    is_new: bool = False
    is_exiting: bool = False

    @property
    def user(self):
        return self.job.user

    @property
    def order(self):
        return (-self.job.priority, self.turn, self.group, self.id, not self.is_exiting)


class Model:
    """A cluster's one pool, at a moment when nothing is stopping."""

    def __init__(self, cluster, now=0):
        config, self.now = cluster.config, now
        self.nodes = {node.id: node for node in cluster.nodes()}
        self.capacity = sum(vector(node.resources) for node in self.nodes.values())
        prices = cluster.shares()["default"].prices
        self.prices = np.array([prices[name] for name in RESOURCES])
        self.users = {user.name: user for user in config.users}
        self.margin = config.preemption.margin if config.preemption else None
        self.work = []
        for turn, job in enumerate(cluster.jobs()):
            copies = list(cluster.allocations(job=job.id))
            done = list(cluster.allocations(job=job.id, status="complete"))
            for at, group in enumerate(job.groups):
                ask = vector(group.resources)
                live = [a for a in copies if a.group == group.name]
                over = [a for a in done if a.group == group.name and a.eviction is None]
                self.work += [Work(job, turn, at, ask, a.node, a.id, a.started_at) for a in live]
                self.work += [
                    Work(job, turn, at, ask) for _ in range(group.count - len(live) - len(over))
                ]
        self.sheltered = [w for w in self.work if w.node and self.is_protected(w)]

    def setting(self, user, name, default=None):
        value = getattr(self.users.get(user), name, None)
        return default if value is None else value

    def unit(self, work):
        """What stands or falls with it."""
        if not work.job.gang:
            return [work]
        return [w for w in self.work if w.turn == work.turn and bool(w.node) == bool(work.node)]

    def allows(self, work, node):
        rules = work.job.groups[work.group].constraints
        return all(self.nodes[node].meta["zone"] == rule.value for rule in rules)

    def free(self, node, without=()):
        here = [w.ask for w in self.work if w.node == node and w not in without]
        return vector(self.nodes[node].resources) - sum(here)

    def fits(self, work, node, without=()):
        return self.allows(work, node) and (self.free(node, without) >= work.ask).all()

    def is_over_quota(self, user, more, running=True):
        used = sum(w.ask for w in self.work if w.user == user and w.node and running) + more
        quota = self.setting(user, "quota", {})
        return any(used[RESOURCES.index(name)] > most for name, most in quota.items())

    def is_left_out(self, work):
        sizes = [vector(n.resources) for n in self.nodes.values() if self.allows(work, n.id)]
        room = sum(min(size // work.ask) for size in sizes)
        copies = len(self.unit(work))
        return room < copies or self.is_over_quota(work.user, work.ask * copies, running=False)

    def cumulative(self, work):
        def counts(other):
            if other.node is None and (work.node or self.is_left_out(other)):
                return False
            is_same_gang = work.job.gang and other.turn == work.turn
            return other is work or is_same_gang or other.order < work.order

        return sum(other.ask for other in self.work if other.user == work.user and counts(other))

    def dru(self, work, prices=None):
        used, weight = self.cumulative(work), self.setting(work.user, "weight", 1)
        if share := self.setting(work.user, "share"):
            return max(used[RESOURCES.index(name)] / part for name, part in share.items()) / weight
        return max(used / self.capacity * (self.prices if prices is None else prices)) / weight

    def is_covered(self, work, times):
        named = self.setting(work.user, "guarantee")
        if not named:
            return False
        totals = dict(zip(RESOURCES, self.capacity.tolist(), strict=True))
        fraction = max(Fraction(amount, totals[name]) for name, amount in named.items())
        guarantee = [named.get(name, fraction * total) for name, total in totals.items()]
        pairs = zip(self.cumulative(work).tolist(), guarantee, strict=True)
        return all(used <= Fraction(times) * amount for used, amount in pairs)

    def is_protected(self, work):
        return self.is_covered(work, self.setting(work.user, "safe_threshold", 1))

    def is_guaranteed(self, work):
        return self.is_covered(work, min(1, self.setting(work.user, "safe_threshold", 1)))

    def victims_in_order(self, claimant):
        """Each with its DRU, from the highest down."""
        is_guaranteed = self.is_guaranteed(claimant)
        dru, flat_dru = self.dru(claimant), self.dru(claimant, prices=1)

        def may_evict(work):
            if work.is_new or not work.job.preemptible:
                return False
            if work.user == claimant.user:
                return work.job.priority < claimant.job.priority
            if work in self.sheltered or self.is_protected(work):
                return False
            return is_guaranteed or (
                self.dru(work) > (1 + self.margin) * dru + 1e-11
                and self.dru(work, prices=1) > flat_dru + 1e-11
            )

        running = [w for w in self.work if w.node and w is self.unit(w)[0] and may_evict(w)]
        scored = sorted(running, key=lambda w: (self.dru(w), w.order), reverse=True)
        return [self.unit(work) for work in scored]

    def cost(self, victims):
        """The work lost, in the engine's integers so that ties are the same, and the bystanders."""
        members = members_of(victims)
        sizes = [int(max(2**52 // self.capacity * member.ask)) for member in members]
        ages = [int(self.now - member.started_at) for member in members]
        lost = sum(size * age for size, age in zip(sizes, ages, strict=True))
        return lost, len(members) - len(victims)

    def choices(self, victims, places, is_enough):
        """(Place, victims) for each choice that ties. A place is a node, or None for a quota."""
        for count in range(1, len(victims) + 1):
            if tied := [place for place in places if is_enough(place, victims[:count])]:
                break
        else:
            return
        for place in tied:
            by_dru = victims[:count]
            for victim in sorted(by_dru, key=len)[::-1]:
                rest = [other for other in by_dru if other is not victim]
                by_dru = rest if is_enough(place, rest) else by_dru
            offered = [victim for victim in victims if self.is_offered(victim[0], by_dru)]
            others = [(at, self.cheapest(offered, at, is_enough)) for at in places]
            others = [(at, chosen) for at, chosen in others if chosen]
            least = min(self.cost(chosen) for at, chosen in others)
            if least < self.cost(by_dru):
                yield from ((at, chosen) for at, chosen in others if self.cost(chosen) == least)
            else:
                yield place, by_dru

    def is_offered(self, work, by_dru):
        """An owner's lowest priority is, and any that the choice by DRU needs."""
        needed = [victim[0].job.priority for victim in by_dru if victim[0].user == work.user]
        running = [w.job.priority for w in self.work if w.user == work.user and w.node]
        return work.job.priority <= max(needed, default=min(running))

    def cheapest(self, victims, place, is_enough):
        """Tries every subset. Of equals, the one that spares the costliest, then the lowest DRU."""
        here = [v for v in victims[::-1] if place is None or any(m.node == place for m in v)]
        here.sort(key=lambda victim: self.cost([victim]), reverse=True)
        subsets = (list(compress(here, taken)) for taken in product([0, 1], repeat=len(here)))
        enough = (subset for subset in subsets if is_enough(place, subset))
        return min(enough, key=self.cost, default=None)

    def options(self, work):
        """(Node, victims) for each way in which it may be placed."""
        if not self.is_over_quota(work.user, work.ask):
            return self.options_within_quota(work)
        if self.margin is None:
            return []

        def is_enough(_, victims):
            freed = sum(member.ask for member in members_of(victims))
            return not self.is_over_quota(work.user, work.ask - freed)

        own = [victim for victim in self.victims_in_order(work) if victim[0].user == work.user]
        for _, victims in self.choices(own, [None], is_enough):
            gone, as_it_was = members_of(victims), self.work
            self.work = [
                replace(w, node=None, is_exiting=True) if w in gone else w for w in as_it_was
            ]
            options = [(node, gone + more) for node, more in self.options_within_quota(work)]
            self.work = as_it_was
            return options
        return []

    def options_within_quota(self, work):
        options = [(node, []) for node in self.nodes if self.fits(work, node)]
        if options or self.margin is None:
            return options
        choices = self.choices(
            self.victims_in_order(work),
            self.nodes,
            lambda node, victims: self.fits(work, node, members_of(victims)),
        )
        return [(node, members_of(victims)) for node, victims in choices]

    def next_entry(self, tried):
        """The waiting copy whose turn it is."""
        waiting = [w for w in self.work if not w.node and not w.is_exiting]
        waiting = [w for w in waiting if (w.turn, w.group) not in tried]
        firsts = {}
        for work in sorted(waiting, key=lambda w: w.order):
            if work.user not in firsts and not self.is_left_out(work):
                firsts[work.user] = work
        return min(
            firsts.values(),
            key=lambda w: (not self.is_guaranteed(w), self.dru(w), w.order),
            default=None,
        )

    def check(self, plan):
        """Assert that the plan is the one that the rules give. A waiting gang is not modelled."""
        placed, evicted, tried = list(plan.placed), [], set()
        passed_over = set()
        while work := self.next_entry(tried):
            entry, options = (work.turn, work.group), dict(self.options(work))
            if entry in passed_over:
                # Blocked work may take what victims left over, but has had its turn to preempt.
                name = (work.job.id, work.job.groups[work.group].name)
                is_next = placed and (placed[0].job, placed[0].group) == name
                options = {node: [] for node, gone in options.items() if is_next and not gone}
            if not options:
                tried.add(entry)
                continue
            assert placed, f"{work.job.id} should have been placed on one of {list(options)}"
            actual = placed.pop(0)
            assert (actual.job, actual.group) == (work.job.id, work.job.groups[work.group].name)
            assert actual.node in options
            if options[actual.node]:
                passed_over, tried = passed_over | tried, set()
            for victim in options[actual.node]:
                evicted.append((victim, victim.id, victim.node))
                victim.node, victim.id, victim.is_exiting = None, float("inf"), True
            work.node, work.id, work.is_new = actual.node, actual.id, True
        assert not placed
        stopped = set(plan.stopped.ids.tolist())
        assert stopped <= {id for _, id, _ in evicted}
        for victim, id, node in evicted:
            if id not in stopped:  # spared at the end of the round
                assert self.fits(victim, node)
                victim.node = node
