"""Where work runs on a small cluster, and what the manual says may be added to it.

It shares no code with the engine. Amounts of a device are in thousandths.
"""

from collections import Counter
from itertools import combinations
from typing import NamedTuple

RESOURCES = ("cpu", "memory")
MODEL = "${device.model}"
COUNTING = ("distinct_hosts", "distinct_property", "same_property")
WHOLE = 1000


class Limit(NamedTuple):
    operator: str
    attribute: str
    most: int
    on_job: bool


class Demand(NamedTuple):
    """What each copy of a group needs, or a row."""

    job: str | None
    group: str | None
    amounts: tuple[int, ...]  # of `RESOURCES`
    gpu: int = 0
    static_ports: frozenset = frozenset()
    dynamic_ports: int = 0
    filters: tuple = ()  # (attribute, operator, value)
    limits: tuple[Limit, ...] = ()
    spread: str | None = None


class Work(NamedTuple):
    id: int
    demand: Demand
    node: str
    devices: tuple[int, ...] = ()
    pins: frozenset = frozenset()  # the kinds of blocker that are true of it
    used: int = 0  # its measured CPU

    @property
    def keeps_node_in_use(self):
        return "system_job" not in self.pins


def demand_of(job, group):
    rules = [(rule, True) for rule in job.constraints] + [(r, False) for r in group.constraints]
    limits = [
        Limit(rule.operator, rule.attribute, int(rule.value or 1), on_job)
        for rule, on_job in rules
        if rule.operator in COUNTING
    ]
    return row_demand(
        group.resources, [r for r, _ in rules if r.operator not in COUNTING]
    )._replace(
        job=job.id,
        group=group.name,
        static_ports=frozenset(port.static for port in group.ports if port.static),
        dynamic_ports=sum(not port.static for port in group.ports),
        limits=tuple(limits),
        spread=group.spreads[0].attribute if group.spreads else None,
    )


def row_demand(resources, rules=()):
    return Demand(
        None,
        None,
        tuple(resources.get(name, 0) for name in RESOURCES),
        round(resources.get("gpu", 0) * WHOLE),
        filters=tuple((rule.attribute, rule.operator, rule.value) for rule in rules),
    )


class Site:
    """A node."""

    def __init__(self, node):
        self.id, self.meta = node.id, node.meta
        self.usable = tuple(node.resources[name] - node.reserved.get(name, 0) for name in RESOURCES)
        self.is_open = (node.status, node.mode) == ("ready", "eligible")
        self.reserved_ports = set(node.reserved_ports)
        self.dynamic_ports = node.dynamic_ports[1] - node.dynamic_ports[0] + 1
        self.devices = [
            (entry.model, at not in entry.unhealthy)
            for entry in node.devices
            for at in range(entry.count)
        ]

    def value(self, attribute):
        return self.meta.get(attribute[len("${meta.") : -1]) if attribute else self.id

    def suits(self, demand):
        return all(
            (self.value(attribute) == value) == (operator == "=")
            for attribute, operator, value in demand.filters
            if attribute != MODEL
        )

    def device_choices(self, demand):
        models = {value for attribute, _, value in demand.filters if attribute == MODEL}
        usable = [
            at for at, (model, is_well) in enumerate(self.devices) if is_well and models <= {model}
        ]
        return combinations(usable, -(-demand.gpu // WHOLE))


class Layout(NamedTuple):
    sites: dict[str, Site]
    work: tuple[Work, ...]

    def on(self, node):
        return [work for work in self.work if work.node == node]

    def free(self, node):
        here = self.on(node)
        usable = enumerate(self.sites[node].usable)
        return [total - sum(work.demand.amounts[at] for work in here) for at, total in usable]

    def device_loads(self, node):
        loads = Counter()
        for work in self.work:
            for number in work.devices if work.node == node else ():
                loads[number] += min(work.demand.gpu, WHOLE)
        return loads

    def is_overloaded(self, node):
        return (
            sum(work.used for work in self.work if work.node == node) > self.sites[node].usable[0]
        )

    def in_use(self):
        return {work.node for work in self.work if work.keeps_node_in_use}

    def added(self, work):
        return Layout(self.sites, (*self.work, work))

    def moved(self, work, node, devices):
        """No allocation moves twice."""
        new = work._replace(node=node, devices=tuple(devices), pins=frozenset({"moving"}))
        return Layout(self.sites, tuple(new if each is work else each for each in self.work))

    def refusal(self, demand, node, devices):
        """Why one more copy may not run there beside all the work, or None if it may."""
        if tuple(sorted(devices)) not in self.sites[node].device_choices(demand):
            return "has no such devices"
        return self._node_refusal(demand, node) or self._device_refusal(demand, node, devices)

    def places(self, demand, nodes):
        """Each of these nodes that would take one more copy, with each choice of devices."""
        for node in nodes:
            if not self._node_refusal(demand, node):
                for devices in self.sites[node].device_choices(demand):
                    if not (devices and self._device_refusal(demand, node, devices)):
                        yield node, devices

    def _device_refusal(self, demand, node, devices):
        loads = self.device_loads(node)
        if any(loads[number] + min(demand.gpu, WHOLE) > WHOLE for number in devices):
            return "has too little left of a device"
        return None

    def _node_refusal(self, demand, node):
        site = self.sites[node]
        if not site.is_open:
            return "is closed"
        if not site.suits(demand):
            return "breaks a constraint"
        if any(asked > left for asked, left in zip(demand.amounts, self.free(node), strict=True)):
            return "has no room"
        if self.is_overloaded(node):
            return "is overloaded"
        if demand.static_ports or demand.dynamic_ports:
            here = [work.demand for work in self.on(node)]
            if demand.static_ports & site.reserved_ports.union(*(d.static_ports for d in here)):
                return "has the static port taken"
            if sum(d.dynamic_ports for d in (demand, *here)) > site.dynamic_ports:
                return "has too few dynamic ports"
        for limit in demand.limits:
            if not self._allows(limit, demand, site):
                return f"breaks {limit.operator}"
        return None

    def _allows(self, limit, demand, site):
        value = site.value(limit.attribute)
        others = [
            self.sites[work.node].value(limit.attribute)
            for work in self.work
            if work.demand.job == demand.job and (limit.on_job or work.demand.group == demand.group)
        ]
        if value is None:
            return False
        if limit.operator == "same_property":
            return set(others) <= {value}
        return others.count(value) < limit.most
