"""The history behind the samples of the stored format, and what is read back from one.

Each scenario has a pool of its own, and leaves some kinds of record behind. Neighbouring fields
get different values, so that reading one for the other shows.
"""

from msgspec.structs import astuple, replace

import fairpack as fp
from fairpack import _core
from plain_data import TYPE_KEY, plain

STATUSES = ("pending", "running", "stopping", "complete", "failed", "lost")
RACK = "${meta.rack}"
KEYED_ASK = {"cpu": [100, 9000, 200], "gpu": 0.6}


class SampleHistory:
    """Runs every scenario. Histories with different numbers can follow each other on a cluster."""

    def __init__(self, cluster, number):
        self.cluster = cluster
        self.number = number
        self.now = cluster.now or 1000.5
        self.pool = ""

    def run(self):
        for scenario in (
            self.settings,
            self.lapses,
            self.garbage,
            self.every_field,
            self.events,
            self.taints,
            self.peers,
            self.usage,
            self.holds,
            self.updates,
            self.services,
            self.failures,
            self.node_states,
            self.adoption,
            self.moves,
            self.evictions,
            self.sharing,
            self.gangs,
            self.pins,
            self.keys,
            self.rescue,
        ):
            self.pool = f"{scenario.__name__}{self.number}"
            scenario()

    def call(self, method, *arguments, **options):
        """Each call has a time of its own."""
        self.now += 1.25
        return getattr(self.cluster, method)(*arguments, now=self.now, **options)

    def name(self, name):
        return f"{self.pool}-{name}"

    def add_node(self, name, cpu=4000, **fields):
        resources = {"cpu": cpu, "memory": 8192, "disk": 50_000}
        self.cluster.add_nodes(fp.Node(self.name(name), resources, pool=self.pool, **fields))
        return self.name(name)

    def job(self, name, count=1, cpu=1000, group=None, **fields):
        app = fp.Group("app", count, {"cpu": cpu, "memory": 300}, **(group or {}))
        return fp.Job(self.name(name), [app], pool=self.pool, **fields)

    def start(self, job):
        """Submit and schedule, and return the ids of the job's new allocations."""
        self.call("submit", job)
        return [a.id for a in self.call("schedule").placed if a.job == job.id]

    def confirm_exits(self, job):
        self.call("finish", self.cluster.allocations(job=job.id, status="stopping").ids)

    # Scenarios

    def settings(self):
        overcommit = {
            "cpu": fp.Reclaim(0.75, window=900, percentile=90, max_overcommit=3.5),
            "memory": fp.Volatile(0.7, 2.5, memory_per_disk=0.15, min_factor=0.4, max_factor=0.95),
            "disk": fp.Unchecked(max_overcommit=1.5),
        }
        self.cluster.configure(
            fp.Config(
                "tight",
                fp.FairShare(900 + self.number, 0.3, 110, True, 41_000, usage_half_life=5000),
                fp.Preemption(margin=0.07, min_runtime=2, max_victims=9, max_lost_work=0.04),
                users=[fp.User("*", "*", weight=1.5)],
                admission={"swap": fp.Reserved()},
                pool_admission={f"usage{n}": overcommit for n in range(1, self.number + 1)},
                stale_after=700,
                retention=fp.Retention(7100, 7200, 7300, 7400, 7500, 7600, 50_000, 7700, 777, 7800),
                assume_healthy_after=23_000,
            )
        )
        self.cluster.set_user(
            "ann",
            weight=2.5,
            guarantee={"cpu": 1100},
            quota={"cpu": 90_000, "gpu": 7.5},
            safe_threshold=0.35,
            share={"cpu": 13_000, "memory": 17_000},
            pool=f"every_field{self.number}",
        )

    def garbage(self):
        """Deletes a record of each kind, and renumbers the nodes and owners that follow."""
        gone, lost = self.add_node("gone"), self.add_node("down")
        self.add_node("stays", 500)
        job = self.job("old", 2, group={"max_parallel": 1}, user=self.name("leaver"))
        self.call("mark_healthy", self.start(job))
        self.call("place", {"cpu": 450}, user="stayer", pool=self.pool)
        self.call("stop", job.id)
        self.call("schedule")
        self.confirm_exits(job)
        self.call("remove_nodes", gone)
        self.call("set_node_status", lost, "down")
        self.call("gc", force=True)

    def every_field(self):
        nodes = [
            fp.Node(
                self.name(f"n{at}"),
                {"cpu": 16_000 + at, "memory": 32_000, "disk": 70_000, "swap": 2048, "licence": 6},
                reserved={"cpu": 250, "memory": 512},
                devices=[
                    fp.Device("gpu", 4, "T4", "nvidia", {"memory": "16 GiB"}, unhealthy=[1]),
                    fp.Device(f"fpga{self.number}", 2, "U250", "xilinx"),
                ],
                allow_swap=at != 0,
                datacenter=f"dc{at % 2}",
                pool=self.pool,
                node_class="large",
                attributes={"kernel": "6.1.0", "zone": "z"},
                meta={"rack": f"r{at}"},
                name=f"host{at}",
                networks=["default", "private"],
                reserved_ports=[22, 9001],
                dynamic_ports=(9000, 9050),
            )
            for at in range(4)
        ]
        self.cluster.add_nodes(nodes)
        properties = ["unique.id", "unique.name", "datacenter", "class", "pool"]
        limits = [
            fp.Constraint(f"${{node.{name}}}", "distinct_property", str(limit))
            for limit, name in enumerate(properties, 4)
        ]
        server = fp.Group(
            "server",
            count=3,
            resources={"cpu": 700, "memory": 900, "memory_max": 1300, "swap": 64, "gpu": 0.25},
            constraints=[
                fp.Constraint("${device.model}", "=", "T4", device="gpu"),
                fp.Constraint(operator="distinct_hosts"),
                *limits,
            ],
            spreads=[fp.Spread("${node.datacenter}", 35, {"dc0": 30, "dc1": 70})],
            affinities=[fp.Affinity(RACK, "!=", "r1", -45)],
            ports=[fp.Port("http", 8080), fp.Port("peer", network="private")],
            prefer=[nodes[2].id],
            max_parallel=2,
            payload={"text": "é", "bytes": b"\xff", "numbers": [2**64 - 1, -1, 0.5], "no": None},
            reschedule=fp.Reschedule(5, interval=4000, delay=17, backoff="fibonacci", max_delay=99),
            dedicated_cpu=True,
        )
        asks = {"cpu": 300, "disk": 1700, "licence": 2, f"fpga{self.number}": 1}
        job = fp.Job(
            self.name("service"),
            [server, fp.Group("helper", 1, asks, avoid_swap=True)],
            user="ann",
            priority=61,
            constraints=[
                fp.Constraint("${attr.kernel}", "version", ">= 5"),
                fp.Constraint("${attr.zone}", "same_property"),
            ],
            spreads=[fp.Spread(RACK, 15)],
            affinities=[fp.Affinity("${node.class}", "=", "large", 25)],
            datacenters=["dc*", "eu"],
            pool=self.pool,
            preemptible=False,
        )
        self.call("mark_healthy", self.start(job)[:2])
        self.start(self.job("template", type="batch", template=True, expected_runtime=333))
        self.call("place", {"cpu": [10] * 6, "gpu": 0.3}, user="bob", pool=self.pool)
        self.call("place", {"cpu": 10, "gpu": 0.3}, user="bob", pool=self.pool)
        rules = {"datacenters": ["dc*", "eu"], "pool": self.pool}
        self.call("place", {"cpu": 11}, [fp.Constraint(RACK, "!=", "r9")], **rules)

    def usage(self):
        self.add_node("n")
        stale, ended, *fresh = self.start(self.job("measured", 4, 900, type="batch"))
        self.call("report_usage", [stale, ended], {"cpu": [111, 112], "memory": [55, 56]})
        self.call("finish", [ended])
        self.now += 5
        for report in range(12):
            self.now += 79
            used = {"cpu": [200 + 9 * report, 420 - report], "memory": [280 - report, 90 + report]}
            self.call("report_usage", fresh, used | {"disk": [31, 32]})

    def holds(self):
        """One job has waited for its room and has it. Room is held for the next."""
        self.add_node("n", 6000)
        batch = {"type": "batch", "user": "cy"}
        first = self.start(self.job("first", 1, 4000, expected_runtime=150, **batch))
        self.start(self.job("waited", 1, 3000, expected_runtime=9000, **batch))
        self.now += 150
        self.call("schedule")
        self.call("finish", first)
        self.call("schedule")
        self.start(self.job("holder", 1, 5000, expected_runtime=800, **batch))
        self.now += 120
        self.call("schedule")

    def updates(self):
        for name, rack in (("n0", "r0"), ("n1", "r1")):
            self.add_node(name, 20_000, meta={"rack": rack})
        for version in range(3):
            rolling = self.job("rolling", 3, group={"max_parallel": 1, "payload": f"v{version}"})
            new = self.start(rolling)
            self.call("mark_healthy", [] if version else new)
            self.call("schedule")
        shrinking = self.job("shrinking", 3, 200)
        self.start(replace(shrinking, groups=[*shrinking.groups, fp.Group("dropped")]))
        self.start(self.job("shrinking", 2, 200))
        for rack in ("r0", "r1"):
            rules = {"max_parallel": 1, "constraints": [fp.Constraint(RACK, "=", rack)]}
            self.start(self.job("moving", 3, 100, group=rules))
        self.start(self.job("stopped", 1, 150))
        self.call("stop", self.name("stopped"))

    def services(self):
        """Updates at each stage, and the records that health checks and system jobs leave."""
        nodes = [self.add_node(f"n{at}", 30_000, meta={"rack": f"r{at // 2}"}) for at in range(4)]

        def update(name, count=2, then=None, **options):
            self.start(self.job(name, count, 100, {"payload": 1}))
            return self.start(self.job(name, then or count, 100, options | {"payload": 2}))

        every_option = {"max_surge": 2, "min_available": 1, "drain_parallel": 4, "canaries": 3}
        every_option |= {"health_deadline": 40_000, "auto_revert": True, "auto_promote": True}
        update("canaries", 4, 5, **every_option)
        update("promoted", canaries=1)
        self.call("promote", self.name("promoted"))
        self.start(self.job("promoted", 3, 100, {"canaries": 1, "payload": 2}))
        update("late", health_deadline=1)
        update("reverted", health_deadline=1, auto_revert=True)
        update("blocked", health_deadline=1, constraints=[fp.Constraint(RACK, "=", "typo")])
        idle = fp.Group("idle", 0)
        for constraints in ([], [fp.Constraint(RACK, "=", "typo")]):
            job = self.job("no-room", 1, 100, {"constraints": constraints, "prefer": nodes[3:]})
            self.start(replace(job, groups=[idle, *job.groups]))
        once = {"reschedule": fp.Reschedule(0), "max_parallel": 1, "health_deadline": 50_000}
        self.call("finish", update("gave-up", **once), "failed")
        self.call("finish", self.cluster.allocations(job=self.name("gave-up")).ids, "failed")

        scenario, self.pool = self.pool, f"{self.pool}-fallen-back"
        lost, _ = (self.add_node(f"n{at}", 100) for at in range(2))
        update("fallen-back", max_parallel=1)
        self.call("set_node_status", lost, "down")
        self.call("schedule")
        self.call("set_node_status", lost, "ready")
        self.call("schedule")
        self.pool = scenario

        worst = {"scale_down": "worst", "stop_first": True, "max_parallel": 2}
        first, *others = self.start(self.job("worst", 4, 100, worst))
        self.call("finish", [first], "failed")
        self.call("submit", self.job("worst", 3, 100, worst))
        self.call("schedule")
        self.call("mark_unhealthy", others[:1])
        self.call("evict", others[1:2])

        daemon = self.job("daemon", 1, 60, {"ports": [fp.Port("dns", 53)]}, type="system")
        slow = replace(daemon.groups[0], reschedule=fp.Reschedule(delay=60_000))
        self.call("finish", self.start(replace(daemon, groups=[slow]))[-1:], "failed")

        together = {"max_parallel": 1, "constraints": [fp.Constraint(RACK, "same_property")]}
        self.start(self.job("relocating", 2, 100, together | {"prefer": nodes[:2]}))
        self.call("set_node_mode", nodes[:2], "draining", deadline=None)
        self.call("schedule")

    def failures(self):
        self.add_node("n0")
        self.add_node("n1")
        retries = fp.Reschedule(3, interval=90_000, delay=3, backoff="exponential", max_delay=80)
        flaky = self.start(self.job("flaky", group={"reschedule": retries}))
        for _ in range(2):
            self.call("finish", flaky, "failed")
            self.now += 10
            flaky = [a.id for a in self.call("schedule").placed if a.job == self.name("flaky")]
        slow = fp.Reschedule(delay=2500, backoff="constant")
        self.call("finish", self.start(self.job("slow", group={"reschedule": slow})), "failed")
        never = {"reschedule": fp.Reschedule(0)}
        *done, failed, _ = self.start(self.job("batch", 4, 500, never, type="batch"))
        self.call("finish", done)
        self.call("finish", [failed], "failed")
        self.call("finish", self.start(self.job("sysbatch", 1, 50, type="sysbatch"))[:1])

    def node_states(self):
        names = ("down", "removed", "disconnected", "ineligible", "draining", "spare")
        down, removed, disconnected, ineligible, draining, _ = map(self.add_node, names)
        self.start(self.job("system", 1, 100, type="system"))
        self.start(self.job("drained", 1, 400, {"prefer": [draining]}))
        self.call("place", {"cpu": 350}, pool=self.pool, prefer=[draining])
        self.call("set_node_status", down, "down")
        self.call("remove_nodes", removed)
        self.call("set_node_status", disconnected, "disconnected")
        self.call("set_node_mode", ineligible, "ineligible")
        self.call("set_node_mode", draining, "draining", deadline=3000)
        self.call("schedule")

    def adoption(self):
        node = self.add_node("n", devices=[fp.Device("gpu", 3)])
        job = self.job("adopted", 3, group={"ports": [fp.Port("web")]}, type="batch")
        self.call("submit", job)
        copy = fp.Adoption(node, job.id, "app", 2, ports={"web": 25_000}, external_id="copy")
        row = fp.Adoption(node, resources={"gpu": 1}, devices=[2], user="dee", external_id="row")
        self.call("adopt", [copy, row])

    def evictions(self):
        """One on each ground. The victims are still stopping, so what replaces them is pending."""
        scenario = self.pool
        for claimant in ("guaranteed", "light", "heavy"):
            self.pool = f"{scenario}-{claimant}"
            self.add_node("n")
            self.cluster.set_user("guaranteed", guarantee={"cpu": 1000}, pool=self.pool)
            self.start(self.job("victim", 4, type="batch", user="heavy", priority=20))
            self.start(self.job("claimant", 1, 900, type="batch", user=claimant, priority=80))

    def sharing(self):
        """Accounts, held quota, a hold that is of no use, and work that is stopped or moved."""
        scenario = self.pool
        self.add_node("n", meta={"rack": "r0"})
        elastic = {"gang": True, "topology": [RACK], "type": "batch", "max_runtime": 2}
        self.start(self.job("overrunning", 3, 100, {"min_count": 2}, **elastic))

        self.pool = f"{scenario}-quota"
        self.add_node("n", 9000)
        self.cluster.set_user("lab", quota={"cpu": 3000}, max_running=7, pool=self.pool)
        self.cluster.set_user("eve", parent="lab", pool=self.pool)
        self.start(self.job("small", type="batch", user="eve", expected_runtime=400_000))
        self.start(self.job("large", 1, 3000, type="batch", user="eve"))

        self.pool = f"{scenario}-in-vain"
        self.add_node("n")
        self.start(self.job("service"))
        self.start(self.job("whole", 1, 4000, type="batch"))

        self.pool = f"{scenario}-hung"
        self.add_node("n", 1000)
        self.start(self.job("victim", type="batch", priority=20))
        self.now += 3
        self.start(self.job("claimant", type="batch", priority=80))
        self.add_node("spare", 1000)
        self.now += 120
        self.call("schedule")

    def moves(self):
        """One at each stage, and a job that is to have the room."""
        nodes = [self.add_node(f"n{at}", devices=[fp.Device("gpu", 2)]) for at in range(4)]
        options = {"max_parallel": 1, "ports": [fp.Port("http", 80)], "prefer": nodes[:2]}
        paced = fp.Group("app", 2, {"cpu": 2500, "gpu": 0.5}, **options)
        copies = self.start(fp.Job(self.name("paced"), [paced], pool=self.pool))
        done, fixed = self.call("place", {"cpu": [7, 8]}, pool=self.pool, prefer=nodes[:1]).ids
        self.call("place", {"cpu": [900]}, pool=self.pool, prefer=nodes[2:3])
        self.call("place", {"cpu": [900]}, pool=self.pool, prefer=nodes[3:])
        self.call("report_usage", copies, {"cpu": 600})
        self.start(self.job("whole", 1, 3900))
        room_for = self.name("whole")
        moves = [fp.Move(int(done), nodes[0], nodes[2]), fp.Move(int(fixed), nodes[1], nodes[2])]
        for copy, source, target in zip(copies, nodes[:2], nodes[2:], strict=True):
            moves.append(fp.Move(copy, source, target, (1,), makes_room_for=room_for))
        self.call("move", moves, progress_deadline=90_000)
        self.call("schedule")
        self.call("finish", [done])

    def lapses(self):
        """It comes first, as it takes a day."""
        self.add_node("n")
        self.start(self.job("stuck", type="batch", user="cy"))
        self.start(self.job("waiting", 1, 4000, type="batch", user="cy"))
        for wait in (120, 86_400, 120):
            self.now += wait
            self.call("schedule")

    def gangs(self):
        """The second gang breaks after the last round, so its other members still run."""
        self.add_node("n")
        for name in ("stopping", "broken"):
            members = self.start(self.job(name, 2, 500, type="batch", gang=True))
            self.call("finish", members[:1], "failed")
        # An ask that `tight` has yet to learn.
        self.call("place", {"cpu": 10, "gpu": 0.3}, pool=f"every_field{self.number}")

    def taints(self):
        effects = ["NoSchedule", "PreferNoSchedule", "NoExecute"]
        taints = [fp.Taint(f"key{at}", f"value{at}", effect) for at, effect in enumerate(effects)]
        self.add_node("n", taints=taints, meta={"rack": "r1"})
        tolerations = [fp.Toleration("key0", "value0", "NoSchedule"), fp.Toleration("key2")]
        both = fp.Constraint(all_of=[fp.Constraint(RACK, "is_set"), fp.Constraint(RACK, "!=", "x")])
        either = [fp.Constraint(any_of=[fp.Constraint(RACK, "=", "r2"), both])]
        self.start(self.job("tolerant", group={"tolerations": tolerations}, constraints=either))
        self.call("place", {"cpu": 12}, either, pool=self.pool, tolerations=tolerations)

    def peers(self):
        for rack in ("r1", "r2"):
            self.add_node(rack, meta={"rack": rack})
        labels = {"app": f"db{self.number}"}
        selector = f"app in (db{self.number},other),!canary"
        even = fp.Spread(RACK, 9, {}, 2, selector, 2, honor_constraints=False, honor_taints=True)
        rules = {
            "labels": labels,
            "spreads": [even],
            "apart_from": [fp.Peers(labels)],
            "near": [fp.Peers(selector, RACK, 30)],
            "on_drain": "evict",
            "replace": False,
        }
        self.cluster.set_disruption_budgets(
            [
                fp.DisruptionBudget(self.pool, labels, "50%", evict_unhealthy=False),
                fp.DisruptionBudget(f"{self.pool}-most", selector, max_unavailable=1),
            ]
        )
        self.start(self.job("db", 3, group=rules, priority=-7, may_preempt=False))
        self.start(self.job("dropped", group={"apart_from": [fp.Peers("x")], "labels": {"y": ""}}))
        renamed = fp.Group(
            "renamed", constraints=[fp.Constraint(RACK, "is_set", narrows_spreads=False)]
        )
        self.start(replace(self.job("dropped"), groups=[renamed]))
        self.start(self.job("daemon", type="system", group={"on_drain": "stay"}))
        self.call("place", {"cpu": 12}, pool=self.pool, labels={"row": "labelled"})

    def pins(self):
        finished = self.cluster.finished()
        for kind in ("evaluation", "deployment", "allocation"):
            self.cluster.pin(kind, [finished.id[finished.kind == kind][-1]])
        self.cluster.pin("job", f"updates{self.number}-stopped")
        self.cluster.pin("node", [f"node_states{self.number}-{end}" for end in ("down", "spare")])
        self.cluster.unpin("node", f"node_states{self.number}-spare")

    def events(self):
        """The kinds that no other scenario has."""
        name = self.add_node("n", 1000)
        self.call("evict", self.start(self.job("restarted")))
        self.call("schedule")
        self.confirm_exits(self.job("restarted"))
        self.cluster.update_nodes(replace(self.cluster.node(name), meta={"rack": "new"}))

    def keys(self):
        self.add_node("n", devices=[fp.Device("gpu", 2)])
        self.call("place", KEYED_ASK, pool=self.pool, key=self.pool)

    def rescue(self):
        """What `fairpack rescue` does to the state that it saves."""
        allocation_id, event_number = _core.last_ids(self.cluster._engine)
        _core.skip_ids(self.cluster._engine, allocation_id + 3, event_number + 5)


def read_back(cluster):
    """All that the cluster says of itself, and then what it does next. This changes it.

    The samples hold these answers, so entries may be added here but not altered.
    """
    answers = {TYPE_KEY: "sample", **present(cluster), "later": list(future(cluster))}
    return plain(answers, prose=[])


def present(cluster):
    metrics = cluster.metrics()
    counters = ("allocations_created_total", "allocations_ended_total", "preemptions_total")
    return {
        "now": cluster.now,
        "config": cluster.config,
        "nodes": cluster.nodes(),
        "jobs": cluster.jobs(),
        "stopped jobs": cluster.jobs(stopped=True),
        "allocations": cluster.allocations(status=STATUSES),
        "utilisation": [cluster.utilisation(node.id) for node in cluster.nodes()],
        "pins": cluster.pins(),
        "moves": cluster.moves(),
        "events": [astuple(event)[:-1] for event in cluster.events()],  # without their wording
        "keyed rows": cluster.fork().place(KEYED_ASK, now=cluster.now, pool="keys2", key="keys2"),
        "finished": cluster.finished(),
        "queue": cluster.queue(),
        "shares": list(cluster.shares().values()),
        "dru": cluster.dru(),
        "deployments": [cluster.deployment(job.id) for job in cluster.jobs()],
        "counters": {name: metrics[name] for name in counters},
        "groups": [
            [job.id, group.group, group.copies, group.retry_at, group.charges]
            for job in cluster.jobs()
            for group in cluster.explain(job.id).groups
        ],
    }


def future(cluster):
    """Rounds that depend on what no question shows: retry counts, usage histories and the like."""
    now = cluster.now
    gpus = fp.Group("app", 3, {"cpu": 100, "gpu": 0.4})
    backfill = fp.Group("app", 1, {"cpu": 500})
    rival = fp.Group("app", 1, {"cpu": 3500})
    newcomers = [
        fp.Job("gpus", [gpus], "batch", pool="every_field2"),
        fp.Job("backfill", [backfill], "batch", "cy", pool="holds2", expected_runtime=50),
        fp.Job("too-long", [backfill], "batch", "cy", pool="holds2", expected_runtime=50_000),
        fp.Job("rival", [rival], "batch", "dee", pool="holds2"),
    ]
    cluster.submit(newcomers, now=now)
    for wait in (1, 20, 40, 200, 3000, 2000, 2000):
        now += wait
        plan = cluster.schedule(now=now)
        yield [[a.id, a.job, a.index, a.node, a.status, a.devices, a.ports] for a in plan.placed]
        yield [[a.id, a.reason] for a in plan.stopped]
        yield [plan.waiting, plan.due]
        yield cluster.finish(cluster.allocations(status="stopping").ids, now=now).ids
        cluster.mark_healthy(cluster.allocations(status="running").ids, now=now)
        cluster.finish(cluster.allocations(job="failures2-flaky").ids, "failed", now=now)
        cluster.finish(cluster.allocations(job="every_field2-service").ids[:1], "failed", now=now)
        measured = cluster.allocations(job="usage2-measured").ids
        cluster.report_usage(measured, {"cpu": 100, "memory": 70}, now=now)
        yield cluster.free("usage2-n")
        yield [[gone.kind, gone.id] for gone in cluster.gc(now=now)]
