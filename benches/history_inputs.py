"""Random nodes, jobs and settings that use every feature, for `same_plans.py`."""

import random
from dataclasses import dataclass

import fairpack as fp

USERS = ["ann", "bob", "cy", "dee"]
JOB_TYPES = ["batch", "service", "batch", "service", "batch", "system", "sysbatch"]
RACK = "${meta.rack}"
DATACENTER = "${node.datacenter}"
NODE_CONSTRAINTS = [
    fp.Constraint("${meta.disk}", "=", "ssd"),
    fp.Constraint(RACK, "!=", "r0"),
    fp.Constraint("${attr.generation}", ">=", 9),
    fp.Constraint("${attr.generation}", ">", 8),
    fp.Constraint("${attr.generation}", "<", 11),
    fp.Constraint("${attr.generation}", "<=", 9),
    fp.Constraint("${node.unique.id}", "regexp", "[0-6]$"),
    fp.Constraint("${attr.kernel}", "version", ">= 5.0, < 7"),
    fp.Constraint("${attr.kernel}", "semver", ">= 5.10.0"),
    fp.Constraint("${attr.flags}", "set_contains", "avx,sse"),
    fp.Constraint("${attr.flags}", "set_contains_any", "neon,avx"),
    fp.Constraint("${meta.disk}", "is_set"),
    fp.Constraint("${meta.spare}", "is_not_set"),
    fp.Constraint("${node.class}", "!=", "small"),
    fp.Constraint("${meta.home}", "=", DATACENTER),
]
COUNT_LIMITS = [
    fp.Constraint(operator="distinct_hosts"),
    fp.Constraint(operator="distinct_hosts"),
    fp.Constraint(RACK, "distinct_property"),
    fp.Constraint(RACK, "distinct_property", 2),
    fp.Constraint(DATACENTER, "distinct_property", 12),
    fp.Constraint(RACK, "same_property"),
    fp.Constraint(DATACENTER, "same_property"),
]
DEVICE_CONSTRAINTS = [
    fp.Constraint("${device.model}", "=", "T4"),
    fp.Constraint("${device.attr.memory}", ">=", "20 GiB", device="gpu"),
]
SPREADS = [fp.Spread(RACK), fp.Spread(DATACENTER, 80, {"dc1": 70}), fp.Spread("${meta.disk}", 10)]
AFFINITIES = [
    fp.Affinity("${meta.disk}", "=", "hdd", -40),
    fp.Affinity("${attr.generation}", ">=", 10, 70),
]
PORTS = [fp.Port("a"), fp.Port("http", 80), fp.Port("in", 9001), fp.Port("b", network="private")]
RESCHEDULES = [
    None,
    fp.Reschedule(0),
    fp.Reschedule(2, 600, 10, "constant"),
    fp.Reschedule(None, 3600, 5, "exponential", 100),
    fp.Reschedule(4, 3600, 5, "fibonacci", 100),
]
OVERCOMMIT = [
    fp.Unchecked(),
    fp.Unchecked(max_overcommit=2),
    fp.Volatile(0.5),
    fp.Volatile(0.8, max_overcommit=1.5),
    fp.Reclaim(0.8, window=120, percentile=90),
    fp.Reclaim(1.0, window=60, max_overcommit=2),
]


@dataclass(frozen=True)
class Profile:
    """What stays the same throughout one history. `scale` multiplies the counts of groups."""

    nodes: int
    jobs: int
    scale: int
    holds: bool
    overcommits: bool
    services_have_runtimes: bool
    preempts: bool
    only_batch: bool

    @classmethod
    def of(cls, seed: int, *, known_differences: bool) -> "Profile":
        draw = random.Random(seed)
        nodes = draw.randint(110, 400) if seed % 4 == 3 else draw.randint(2, 24)
        holds, overcommits = draw.random() < 0.5, draw.random() < 0.7
        return cls(
            nodes=nodes,
            jobs=draw.randint(6, 24),
            scale=max(1, nodes // 6),
            holds=holds,
            overcommits=overcommits and (known_differences or not holds),
            services_have_runtimes=known_differences or not holds,
            preempts=draw.random() < 0.5,
            only_batch=holds and draw.random() < 0.4,  # so that a hold's start is known
        )


class Inputs:
    def __init__(self, profile: Profile, draw: random.Random):
        self.profile = profile
        self.draw = draw

    def pick(self, *options):
        return self.draw.choice(options)

    def chance(self, odds):
        return self.draw.random() < odds

    def some(self, options, odds):
        return [option for option in options if self.chance(odds)]

    def config(self):
        preemption = fp.Preemption(self.pick(0, 0.05, 0.3), self.pick(0, 0, 30), self.pick(None, 3))
        return fp.Config(
            strategy=self.pick("binpack", "spread", "tight"),
            fair_share=fp.FairShare(
                half_life=self.pick(100, "6h"),
                min_price=self.pick(0.25, 0.05, 1),
                hold_after=self.pick(0, 30, 120) if self.profile.holds else None,
                overtake=self.chance(0.85),
            ),
            preemption=preemption if self.profile.preempts else None,
            users=[fp.User(name, **self.user_settings()) for name in self.some(USERS, 0.4)],
            admission=self.admission(),
            pool_admission={"other": self.admission()} if self.chance(0.3) else {},
            stale_after=self.pick(200, "1h"),
            retention=fp.Retention(
                *(self.pick(30, 200, 2000) for _ in range(6)), interval=self.pick(None, 150)
            ),
        )

    def admission(self):
        if not self.profile.overcommits:
            return self.pick({}, {"cpu": fp.Reserved()})
        policies = {name: self.pick(*OVERCOMMIT) for name in self.some(["cpu", "memory"], 0.7)}
        if self.chance(0.15):
            policies["memory"] = fp.Volatile(0.7, memory_per_disk=0.2)
        return policies

    def user_settings(self):
        cpu = self.profile.nodes * self.pick(500, 1000, 2500)
        settings = {
            "weight": self.pick(0.5, 1, 3),
            "guarantee": self.pick({}, {"cpu": cpu, "memory": cpu}, {"gpu": 1}),
            "quota": self.pick({}, {"cpu": 2 * cpu}, {"gpu": self.profile.scale}),
            "pool": self.pick("default", "default", "other", "*"),
        }
        rare = {"safe_threshold": 0.1, "share": {"cpu": cpu, "memory": 2 * cpu}}
        return dict(self.some(settings.items(), 0.55) + self.some(rare.items(), 0.1))

    def node_id(self):
        return f"n{self.draw.randrange(self.profile.nodes)}"

    def node(self, id):
        resources = {"cpu": self.pick(2000, 4000, 8000), "memory": self.pick(4096, 8192, 16384)}
        resources |= dict(self.some([("swap", 2048), ("licence", 2), ("disk", 40000)], 0.6))
        attributes = {
            "generation": self.pick("8", "9", "10", "12"),
            "kernel": self.pick("4.19.0", "5.15.0", "5.15.0-91-generic", "6.1.0", "6.8.2"),
            "flags": self.pick("sse,avx", "sse,avx,amx", "neon", "sse"),
        }
        meta = {
            "rack": f"r{self.draw.randrange(3 + self.profile.nodes // 12)}",
            "disk": self.pick("ssd", "ssd", "hdd"),
            "home": "dc1",
        }
        return fp.Node(
            id,
            resources,
            reserved=self.pick({}, {}, {"cpu": 500, "memory": 256}),
            devices=[self.gpus(*kind) for kind in self.some([("T4", 16), ("A10", 24)], 0.3)],
            allow_swap=self.chance(0.6),
            datacenter=self.pick("dc1", "dc1", "dc2", "eu"),
            pool="other" if self.chance(0.1) else "default",
            node_class=self.pick("", "small", "large"),
            attributes=attributes,
            meta=dict(self.some(meta.items(), 0.93)),
            networks=self.pick(["default"], ["default", "private"]),
            reserved_ports=self.some([80, 9000], 0.1),
            dynamic_ports=(9000, self.pick(9002, 9020)),
        )

    def gpus(self, model, memory):
        count = self.pick(1, 2, 4)
        unhealthy = self.some(range(count), 0.05)
        return fp.Device("gpu", count, model, "nvidia", {"memory": f"{memory} GiB"}, unhealthy)

    def resources(self):
        resources = {
            "cpu": self.pick(250, 500, 1000, 1000, 2000, 3500, 7000),
            "memory": self.pick(128, 512, 1024, 3000),
        }
        extras = {"swap": 512, "licence": 1, "disk": 9000, "memory_max": 4000}
        resources |= dict(self.some(extras.items(), 0.07))
        if self.chance(0.2):
            resources["gpu"] = self.pick(0.25, 0.3, 0.5, 0.7, 1, 1, 2)
        return resources

    def constraints(self, resources, odds):
        on_devices = self.some(DEVICE_CONSTRAINTS, 0.2) if "gpu" in resources else []
        return self.some(NODE_CONSTRAINTS, odds) + on_devices

    def group(self, name, job_type="service"):
        resources = self.resources()
        count = self.pick(1, 1, 2, 3, 4, 7) * self.pick(1, self.profile.scale, self.profile.scale)
        if job_type in ("system", "sysbatch"):
            count = 1
            resources["cpu"] = self.pick(100, 250, 1000)
        return fp.Group(
            name,
            count=0 if self.chance(0.03) else count,
            resources=resources,
            constraints=self.constraints(resources, 0.02) + self.some(COUNT_LIMITS, 0.05),
            spreads=self.some(SPREADS, 0.1),
            affinities=self.some(AFFINITIES, 0.12),
            ports=self.some(PORTS, 0.06),
            prefer=[self.node_id(), self.node_id()] if self.chance(0.1) else [],
            max_parallel=self.pick(0, 0, 1, 2),
            payload=self.pick(None, "v1", {"image": "v2"}),
            reschedule=self.pick(*RESCHEDULES),
            dedicated_cpu=self.chance(0.1),
            avoid_swap="swap" not in resources and self.chance(0.05),
        )

    def job(self, number):
        job_type = "batch" if self.profile.only_batch else JOB_TYPES[number % len(JOB_TYPES)]
        may_have_runtime = job_type in ("batch", "sysbatch") or self.profile.services_have_runtimes
        has_runtime = self.profile.only_batch or (may_have_runtime and self.chance(0.75))
        return fp.Job(
            f"j{number}",
            [self.group(name, job_type) for name in self.pick("a", "a", "a", "ab", "ba", "bc")],
            type=job_type,
            user=USERS[number % len(USERS)],
            priority=self.pick(10, 50, 50, 90),
            gang=job_type in ("batch", "service") and self.chance(0.2),
            constraints=self.some(NODE_CONSTRAINTS, 0.01) + self.some(COUNT_LIMITS, 0.025),
            spreads=self.some(SPREADS, 0.04),
            affinities=self.some(AFFINITIES, 0.05),
            datacenters=self.pick(*[["*"]] * 5, ["dc*"], ["dc1", "eu"]),
            pool=self.pick(*["default"] * 10, "all", "other"),
            preemptible=self.chance(0.9),
            expected_runtime=self.pick(20, 100, 500, 3000) if has_runtime else None,
            template=self.chance(0.02),
        )
