"""Small random clusters whose work is scattered, and jobs that wait for room on them."""

from random import Random

from msgspec.structs import replace

import fairpack as fp
from support.layouts import MODEL, RESOURCES, WHOLE, Layout, Site, Work, demand_of, row_demand
from support.move_search import can_start, fewest_moves_to_start, successors

ZONE, RACK = "${meta.zone}", "${meta.rack}"
MIN_AGE = 100
MOST_MOVABLE = 11
LIMITS = (
    fp.Constraint(operator="distinct_hosts"),
    fp.Constraint(RACK, "distinct_property", "1"),
    fp.Constraint(ZONE, "distinct_property", "2"),
    fp.Constraint(ZONE, "same_property"),
)
FILTERS = (*(fp.Constraint(ZONE, "=", zone) for zone in "xy"), fp.Constraint(RACK, "!=", "a"))
PORTS = (fp.Port("http", 80), fp.Port("https", 443), fp.Port("any"), fp.Port("other"))
PACES = ({}, {}, {"max_parallel": 1}, {"max_parallel": 1, "max_surge": 1}, {"stop_first": True})


class Scattered:
    """A cluster on which nothing waits, and what its caller knows."""

    def __init__(self, seed):
        self.random = random = Random(seed)
        self.cluster = fp.Cluster(fp.Config(random.choice(["binpack", "spread", "tight"])))
        self.now = 0
        self.jobs = {}
        self.rows = {}  # the demand of each row, by id
        self.adopted_rows = set()
        self.used = {}
        # Most clusters leave some kinds of rule out, so that the others decide more often.
        self.has_gpus, self.has_ports = random.random() < 0.5, random.random() < 0.5
        self.rule_chance = random.choice([0, 0.15, 0.3])
        self.pin_chance = random.choice([0, 0.1, 0.3])

        nodes = [self._node(f"n{at}") for at in range(random.randint(3, 6))]
        self.cluster.add_nodes(nodes)
        if random.random() < 0.4:
            self._add_system_job()
        self._fill(random.randint(len(nodes) + 1, MOST_MOVABLE))
        self.now += MIN_AGE
        if random.random() < self.pin_chance:
            self._add_job(1)
        if random.random() < 0.2:
            self.cluster.set_node_mode(random.choice(nodes).id, "ineligible", now=self.now)
        if random.random() < 0.05:
            self.cluster.set_node_status(random.choice(nodes).id, "disconnected", now=self.now)
        plan = self.cluster.schedule(self.now)
        assert not (plan.placed or plan.stopped or plan.waiting), seed

    def layout(self):
        nodes = {node.id: node for node in self.cluster.nodes()}
        work = [self._work(each, nodes[each.node]) for each in self.cluster.allocations()]
        return Layout({name: Site(node) for name, node in nodes.items()}, tuple(work))

    def waiting(self, name):
        """The demand of each copy that the job lacks."""
        job, present = self.jobs[name], [a.group for a in self.cluster.allocations(job=name)]
        return [
            demand_of(job, group)
            for group in job.groups
            for _ in range(group.count - present.count(group.name))
        ]

    def inherit(self, allocation):
        """What a moved allocation has of the old one."""
        for known in (self.rows, self.used):
            if allocation.moved_from in known:
                known[allocation.id] = known[allocation.moved_from]

    def _work(self, allocation, node):
        job = self.jobs.get(allocation.job)
        pins = {
            "too_young": self.now < allocation.started_at + MIN_AGE,
            "disconnected": node.status == "disconnected",
            "unknown_rules": allocation.id in self.adopted_rows,
            "gang": job and job.gang,
            "not_preemptible": job and not job.preemptible,
            "system_job": job and job.type in ("system", "sysbatch"),
        }
        if job:
            demand = demand_of(job, next(g for g in job.groups if g.name == allocation.group))
        else:
            demand = self.rows[allocation.id]
        pins = frozenset(kind for kind, is_true in pins.items() if is_true)
        used = self.used.get(allocation.id, 0)
        return Work(allocation.id, demand, node.id, tuple(allocation.devices), pins, used)

    # Running work

    def _node(self, name):
        random, pick = self.random, self.random.choice
        meta = {"zone": pick("xy")} | ({"rack": pick("abcd")} if random.random() < 0.95 else {})
        devices = [
            fp.Device("gpu", pick([1, 2, 2]), model, unhealthy=[0] * (random.random() < 0.1))
            for model in "AB"
            if self.has_gpus and random.random() < 0.6
        ]
        return fp.Node(
            name,
            {"cpu": pick([8, 10, 12, 16]), "memory": pick([10, 12, 16])},
            reserved={"cpu": 1} if random.random() < 0.1 else {},
            devices=devices,
            meta=meta,
            reserved_ports=[443] * (random.random() < 0.1),
            dynamic_ports=(20000, 20000 + pick([0, 1, 2])),
        )

    def _some(self, choices, chance):
        return [self.random.choice(choices)] * (self.random.random() < chance)

    def _ask(self):
        random = self.random
        resources = {"cpu": random.randint(1, 6), "memory": random.randint(1, 6)}
        rules = self._some(FILTERS, self.rule_chance)
        if self.has_gpus and random.random() < 0.5:
            resources["gpu"] = random.choice([0.25, 0.3, 0.5, 0.7, 1, 1, 2])
            rules += self._some([fp.Constraint(MODEL, "=", model) for model in "AB"], 0.2)
        return resources, rules

    def _group(self, name, count):
        resources, rules = self._ask()
        has_ports = self.has_ports and self.random.random() < 0.4
        return fp.Group(
            name,
            count,
            resources,
            constraints=rules + self._some(LIMITS, 2 * self.rule_chance),
            spreads=self._some([fp.Spread(ZONE), fp.Spread(RACK)], 0.4),
            ports=self.random.sample(PORTS, self.random.choice([1, 1, 2])) if has_ports else [],
        )

    def _submit(self, job):
        self.jobs[job.id] = job
        self.cluster.submit(job, self.now)

    def _add_system_job(self):
        group = fp.Group("g", 1, {"cpu": 1, "memory": 1}, self._some(FILTERS, 0.3))
        self._submit(fp.Job("agent", [group], self.random.choice(["system", "sysbatch"])))
        self.cluster.schedule(self.now)

    def _fill(self, copies):
        for _ in range(3 * copies):
            left = copies - sum(work.keeps_node_in_use for work in self.layout().work)
            if left <= 0:
                return
            if self.random.random() < 0.25:
                self._add_row()
            else:
                self._add_job(min(left, self.random.choice([1, 1, 2, 2, 3, 4])))

    def _somewhere(self, layout, demand):
        places = list(layout.places(demand, layout.sites))
        nodes = list(dict(places))
        node = nodes and self.random.choice(nodes)
        return self._some([place for place in places if place[0] == node], 1) if nodes else []

    def _add_row(self):
        resources, rules = self._ask()
        demand = row_demand(resources, rules)
        for node, devices in self._somewhere(self.layout(), demand):
            if self.random.random() < self.pin_chance:
                adoption = fp.Adoption(node, resources=resources, devices=devices)
                (row,) = self.cluster.adopt(adoption, self.now).ids.tolist()
                self.adopted_rows.add(row)
            else:
                # A row would keep a `prefer`, which "balance" never goes against.
                others = [other.id for other in self.cluster.nodes() if other.id != node]
                self.cluster.set_node_mode(others, "ineligible", now=self.now)
                (row,) = self.cluster.place(resources, rules, now=self.now).ids.tolist()
                self.cluster.set_node_mode(others, "eligible", now=self.now)
            self.rows[row] = demand

    def _add_job(self, copies):
        """Its copies go to random nodes that take them, and it has no more than find a place."""
        random, layout = self.random, self.layout()
        job = fp.Job(
            f"job{len(self.jobs)}",
            type=random.choice(["service", "service", "batch"]),
            gang=random.random() < self.pin_chance / 2,
            preemptible=random.random() >= self.pin_chance / 2,
            constraints=self._some(LIMITS, self.rule_chance),
        )
        counts = [1, copies - 1] if copies > 1 and random.random() < 0.3 else [copies]
        groups, adoptions = [], []
        for name, count in zip("gh", counts, strict=False):
            group = self._group(name, count)
            if job.type == "service" and not job.gang:
                group = replace(group, **random.choice(PACES))
            demand, index = demand_of(job, group), 0
            while index < count and (places := self._somewhere(layout, demand)):
                ((node, devices),) = places
                layout = layout.added(Work(-1, demand, node, devices))
                adoptions.append(fp.Adoption(node, job.id, name, index, devices=devices))
                index += 1
            groups += [replace(group, count=index)] * (index > 0)
        if groups:
            self._submit(replace(job, groups=groups))
            for adoption in adoptions:
                self._adopt(adoption, next(g for g in groups if g.name == adoption.group))

    def _adopt(self, adoption, group):
        taken = {p for a in self.cluster.allocations(node=adoption.node) for p in a.ports.values()}
        free = (port for port in range(20000, 20010) if port not in taken)
        ports = {port.label: port.static or next(free) for port in group.ports}
        self.cluster.adopt(replace(adoption, ports=ports), self.now)

    def measure(self):
        """Reports the use of CPU, which is far above the request for some work."""
        for work in self.layout().work:
            share = self.random.choice([0, 0.5, 1, 1, 2, 3])
            self.used[work.id] = round(share * work.demand.amounts[0])
        self.report_again()

    def report_again(self):
        self.cluster.report_usage(list(self.used), {"cpu": list(self.used.values())}, self.now)

    # Waiting work

    def add_waiting_job(self):
        """Submits a job that does not fit whole, and returns its id, or None if none was found."""
        layout = self.layout()
        is_gang = self.random.random() < 0.5
        draw = self.random.choice([self._random_job, *[self._job_for_other_layout] * 3])
        too_few = self.random.choice([0, 1, 1, 2])
        for _ in range(40):
            job = replace(draw(layout, is_gang), gang=is_gang)
            demands = [demand_of(job, group) for group in job.groups for _ in range(group.count)]
            if not _is_within_totals(layout, demands):
                continue
            if fewest_moves_to_start(layout, demands, too_few) is None:
                self._submit(job)
                self.cluster.schedule(self.now)
                return job.id
        return None

    def _new_job(self, groups):
        kind = self.random.choice(["service", "batch"])
        return fp.Job("new", groups, kind, constraints=self._some(LIMITS, self.rule_chance))

    def _random_job(self, layout, is_gang):
        pick, groups = self.random.choice, []
        for name in "gh"[: pick([1, 1, 2])]:
            group = self._group(name, pick([1, 2, 2, 3] if is_gang else [1, 1, 2]))
            larger = {pick(RESOURCES): self.random.randint(4, 12)}
            groups.append(replace(group, resources=group.resources | larger))
        return self._new_job(groups)

    def _job_for_other_layout(self, layout, is_gang):
        """Its copies fill the nodes on which three random moves leave more room."""
        random, after = self.random, layout
        for _ in range(3):
            after = random.choice(list(successors(after, after.sites)) or [after])
        groups = []
        for node in layout.sites:
            room = dict(zip(RESOURCES, after.free(node), strict=True))
            if sum(room.values()) > sum(layout.free(node)) and min(room.values()) > 0:
                group = self._group(f"g{len(groups)}", 1)
                groups.append(replace(group, resources=group.resources | room))
        return self._new_job(groups)


def _is_within_totals(layout, demands):
    """Whether each copy would fit some empty node, and the cluster has enough free in all."""
    pinned = Layout(layout.sites, tuple(work for work in layout.work if work.pins))
    open_nodes = [node for node, site in layout.sites.items() if site.is_open]
    gpus = sum(len(site.devices) for site in layout.sites.values()) * WHOLE
    return (
        all(
            sum(d.amounts[at] for d in demands) <= sum(layout.free(node)[at] for node in open_nodes)
            for at in range(len(RESOURCES))
        )
        and sum(d.gpu for d in demands) + sum(work.demand.gpu for work in layout.work) <= gpus
        and can_start(pinned, demands)
    )
