"""A seeded life of a cluster: jobs of every type, failures, and nodes and users that come and go.

It reads only live state, which collection leaves alone, so twins that collect differently are
given the same calls.
"""

import random

import fairpack as fp

from .builders import node

RETRY = fp.Reschedule(attempts=3, delay=20, backoff="constant")
RACK = "${meta.rack}"
LIMITS = [[fp.Constraint(RACK, "same_property")], [fp.Constraint(RACK, "distinct_property", 2)]]


def config(strategy="binpack", **retention):
    return fp.Config(
        strategy,
        preemption=fp.Preemption(),
        fair_share=fp.FairShare(hold_after=120),
        admission={"memory": fp.Volatile(0.8)},
        retention=fp.Retention(**retention),
    )


class History:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = 0
        self.names = 0
        self.up = []
        self.services = {}

    def step(self, *clusters):
        """Make one call on each cluster, and return what each answered."""
        self.now += self.random.choice([0, 1, 10, 60])
        kinds = {
            self._add_node: 3 if len(self.up) < 8 else 0,
            self._lose_node: 1.5 if len(self.up) > 3 else 0,
            self._submit: 3,
            self._update: 1 if self.services else 0,
            self._stop: 0.5 * len(self.services),
            self._schedule: 8,
            self._place: 1,
            self._report: 8,
        }
        call = self.random.choices(list(kinds), list(kinds.values()))[0](clusters[0])
        return [call(cluster) for cluster in clusters]

    def _name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def _user(self):
        return f"user{self.names // 10 + self.random.randrange(3)}"

    def _add_node(self, _):
        draw = self.random
        extras = draw.choice([{}, {"gpu": 2}, {"gpu": 2}, {"licence": 4}])
        cpu, rack = draw.choice([2000, 4000, 6000]), draw.choice("abc")
        new = node(self._name("n"), cpu, resources=extras, meta={"rack": rack})
        self.up.append(new.id)
        return lambda cluster: cluster.add_nodes(new)

    def _lose_node(self, _):
        name = self.up.pop(self.random.randrange(len(self.up)))
        if self.random.random() < 0.5:
            return lambda cluster: cluster.remove_nodes(name, now=self.now)
        return lambda cluster: cluster.set_node_status(name, "down", now=self.now)

    def _job(self, name, kind, user):
        draw, everywhere = self.random, kind.startswith("sys")
        groups = [
            fp.Group(
                group,
                count=1 if everywhere else draw.randint(1, 3),
                resources={"cpu": draw.choice([200, 1000, 2500]), "memory": 512}
                | draw.choice([{"gpu": 0.5}, {"licence": 1}, {}, {}, {}, {}]),
                constraints=draw.choice([[], [], [], *([] if everywhere else LIMITS)]),
                spreads=[fp.Spread(RACK)] if not everywhere and draw.random() < 0.3 else [],
                ports=[fp.Port("http")] if draw.random() < 0.2 else [],
                max_parallel=draw.randint(0, 1) if kind == "service" else 0,
                reschedule=RETRY,
            )
            for group in draw.sample("abcd", draw.randint(1, 2))
        ]
        return fp.Job(name, groups, kind, user, gang=kind == "batch" and draw.random() < 0.3)

    def _submit(self, _):
        kind = self.random.choice(["service", "service", "batch", "batch", "system", "sysbatch"])
        job = self._job(self._name("job"), kind, self._user())
        if kind in ("service", "system"):
            self.services[job.id] = job
        return lambda cluster: cluster.submit(job, now=self.now)

    def _update(self, _):
        old = self.random.choice(list(self.services.values()))
        job = self._job(old.id, old.type, old.user)
        return lambda cluster: cluster.submit(job, now=self.now)

    def _stop(self, _):
        name = self.services.pop(self.random.choice(list(self.services))).id
        return lambda cluster: cluster.stop(name, now=self.now)

    def _schedule(self, _):
        return lambda cluster: cluster.schedule(now=self.now)

    def _place(self, _):
        user = self._user()
        return lambda cluster: cluster.place({"cpu": [300, 700]}, user=user, now=self.now)

    def _report(self, first):
        live = [a for a in first.allocations() if a.status != "pending"]
        ids = [a.id for a in live if a.status == "stopping" or self.random.random() < 0.4]
        return self.random.choice(
            [
                lambda cluster: cluster.finish(ids, now=self.now),
                lambda cluster: cluster.finish(ids, now=self.now),
                lambda cluster: cluster.finish(ids[::2], "failed", now=self.now),
                lambda cluster: cluster.mark_healthy(ids, now=self.now),
                lambda cluster: cluster.report_usage(ids, {"memory": 300}, now=self.now),
            ]
        )
