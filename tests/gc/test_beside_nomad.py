"""The same histories in fairpack and in a real Nomad server lose the same records."""

import os
import time
from collections import Counter

import pytest

import fairpack as fp
from support.builders import cluster_of, job, node

SPEC = """
job "{name}" {{
  type = "{kind}"
  group "app" {{
    count = {count}
    {blocks}
    task "run" {{
      driver = "exec"
      config {{ command = "{command}" }}
    }}
  }}
}}"""
RETRIES = {
    None: "attempts = 0\nunlimited = false",
    3600: 'attempts = 0\nunlimited = true\ndelay = "1h"\ndelay_function = "constant"',
}


class Both:
    """Makes each change in both. Our own age for allocations is put out of the way."""

    def __init__(self, nomad, **ages):
        self.nomad, self.start = nomad, time.monotonic()
        retention = fp.Retention(**ages, allocation="30d", interval=None)
        self.ours = cluster_of(node("n", 100_000), retention=retention)
        nomad.add_nodes([{"id": "n", "resources": {"cpu": 100_000, "memory": 100_000}}])

    @property
    def now(self):
        return time.monotonic() - self.start

    def run(self, name, kind, count=1, command="a", delay=None, rolls=False):
        blocks = "" if kind.startswith("sys") else f"reschedule {{\n{RETRIES[delay]}\n}}\n"
        if kind in ("service", "system"):
            blocks += f"update {{ max_parallel = {int(rolls)} }}"
        spec = SPEC.format(name=name, kind=kind, count=count, command=command, blocks=blocks)
        self.nomad.run([self.nomad.parse(spec)])
        self.nomad.set_allocation_status(self._theirs(name, "pending"), "running")
        retry = fp.Reschedule(delay=delay) if delay else fp.Reschedule(attempts=0)
        fields = {"count": count, "payload": command, "max_parallel": int(rolls)}
        self.ours.submit(job(name, type=kind, reschedule=retry, **fields), now=self.now)
        self.ours.schedule(now=self.now)

    def end(self, name, status="complete"):
        """One of the job's allocations exits; one that was told to stop, if there is one."""
        theirs = min(self._theirs(name, "running"), key=lambda a: a.desired_status == "run")
        self.nomad.set_allocation_status([theirs], status)
        ours = min(self.ours.allocations(job=name), key=lambda a: a.status != "stopping")
        self.ours.finish(ours.id, status, now=self.now)
        self.ours.schedule(now=self.now)

    def stop(self, name):
        self.nomad.stop(name)
        self.ours.stop(name, now=self.now)
        self.ours.schedule(now=self.now)

    def add_node(self, name, status):
        self.nomad.add_nodes([{"id": name, "pool": "spare"}])
        self.nomad.set_node_status(name, status)
        self.ours.add_nodes(node(name, pool="spare"))
        self.ours.set_node_status(name, status, now=self.now)

    def _theirs(self, name, status):
        return [a for a in self.nomad.allocations() if (a.job, a.client_status) == (name, status)]

    def in_nomad(self):
        get = self.nomad.get
        return {
            "jobs": {each["ID"] for each in get("/v1/jobs")},
            "nodes": {each["Name"] for each in get("/v1/nodes")},
            "allocations": Counter((a["JobID"], a["ClientStatus"]) for a in get("/v1/allocations")),
            # Nomad makes more evaluations than we do, so only whether a job has any is compared.
            "evaluated": {each["JobID"] for each in get("/v1/evaluations")},
            "deployed": {each["JobID"] for each in get("/v1/deployments")},
        }

    def in_fairpack(self):
        ours = self.ours.fork()
        jobs = {each.id for each in ours.jobs() + ours.jobs(stopped=True)}
        listed = ours.allocations(status=["running", "stopping", "complete", "failed"])
        records = ours.finished()
        evaluated = set(records.job[records.kind == "evaluation"]) | {a.job for a in listed}
        ours.stop([each.id for each in ours.jobs()], now=self.now)  # so that all rollouts end
        records = ours.finished()
        return {
            "jobs": jobs,
            "nodes": {each.id for each in ours.nodes()},
            "allocations": Counter(
                (a.job, a.status.replace("stopping", "running")) for a in listed
            ),
            "evaluated": evaluated,
            "deployed": set(records.job[records.kind == "deployment"]),
        }

    def agree(self, patience=60, prompt=lambda: None):
        """Nomad collects in the background, and may need two passes where we need one."""
        expected, deadline = self.in_fairpack(), time.monotonic() + patience
        while self.in_nomad() != expected and time.monotonic() < deadline:
            prompt()
            time.sleep(0.2)
        prompt()
        time.sleep(0.5)  # for it to take more, if it would
        assert self.in_nomad() == expected
        return expected


def live_many_lives(both):
    for kind in ("service", "batch", "system", "sysbatch"):
        both.run(f"stopped-{kind}", kind, rolls=kind == "service")
        both.stop(f"stopped-{kind}")
        both.end(f"stopped-{kind}")
    for kind in ("batch", "sysbatch"):
        both.run(f"finished-{kind}", kind)
        both.end(f"finished-{kind}")
    for kind in ("service", "batch"):
        both.run(f"updated-{kind}", kind)
        both.run(f"updated-{kind}", kind, command="b")
        both.end(f"updated-{kind}")
        for name, delay in (("retrying", 3600), ("gave-up", None)):
            both.run(f"{name}-{kind}", kind, delay=delay)
            both.end(f"{name}-{kind}", "failed")
    both.run("half-done", "batch", count=2)
    both.end("half-done")
    both.run("not-exited", "service")
    both.stop("not-exited")
    both.run("rolling", "service", rolls=True)
    both.add_node("down", "down")
    both.add_node("idle", "ready")
    both.agree()


def test_a_forced_collection(start_nomad):
    with start_nomad() as nomad:
        both = Both(nomad)
        live_many_lives(both)
        gone = both.ours.gc(now=both.now, force=True)
        assert (len(gone.jobs), len(gone.allocations), gone.nodes) == (7, 10, ["down"])
        both.agree(prompt=nomad.gc)


def test_a_short_age_for_jobs(start_nomad):
    with start_nomad({"job_gc_threshold": "3s", "job_gc_interval": "100ms"}) as nomad:
        both = Both(nomad, job=3)
        both.run("batch", "batch")
        both.run("service", "service")
        time.sleep(1.5)
        ending = both.now
        both.end("batch")
        due = both.ours.why_kept("job", "batch").until
        assert ending + 3 <= due <= both.now + 3
        nomad.wait(lambda: "batch" not in both.in_nomad()["jobs"])
        # Aged from its submission it would have gone 1.5 s sooner. A busy machine may be late.
        assert both.now > ending + 2.9
        assert both.ours.gc(now=max(due, both.now)).jobs == ["batch"]
        both.agree()


@pytest.mark.skipif(not os.environ.get("FAIRPACK_SLOW"), reason="takes 5 minutes: FAIRPACK_SLOW=1")
@pytest.mark.parametrize("batch_age", ["1s", "1h"])
def test_short_ages_for_the_rest(start_nomad, batch_age):
    # Nomad's timers for these cannot be set.
    ages = {"evaluation": "1s", "batch_evaluation": batch_age, "deployment": "1s", "node": "1s"}
    theirs = {f"{name.replace('uation', '')}_gc_threshold": age for name, age in ages.items()}
    with start_nomad(theirs) as nomad:
        both = Both(nomad, **ages)
        live_many_lives(both)
        gone = both.ours.gc(now=290)
        assert (gone.jobs, len(gone.allocations)) == ([], 8 if batch_age == "1s" else 6)
        both.agree(patience=330)
