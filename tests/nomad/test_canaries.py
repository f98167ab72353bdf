"""Updates with canaries: we start and stop as many copies before promotion as a real Nomad.

Both are given the same job files. After each submission the copies are counted twice: before any
is marked healthy, and once marking the new ones healthy leads to nothing more.
"""

from collections import Counter, defaultdict

import pytest

import fairpack as fp

SIZE = {"cpu": 1_000_000, "memory": 1_000_000, "disk": 1_000_000}
NODES = ["n1", "n2", "n3"]


def group(count, canary=0, parallel=1, *, image="v1", cpu=100, memory=64, extra=""):
    return f"""
        count = {count}
        update {{
          canary       = {canary}
          max_parallel = {parallel}
        }}
        {extra}
        task "t" {{
          driver = "docker"
          config {{ image = "{image}" }}
          resources {{
            cpu    = {cpu}
            memory = {memory}
          }}
        }}"""


def new_image(*shapes):
    """Two versions of a job, with a group for each (count, canary, max_parallel)."""
    return [[group(*shape, image=image) for shape in shapes] for image in ("v1", "v2")]


def one_group(*versions):
    return [[version] for version in versions]


RULE = 'constraint {\nattribute = "${attr.kernel.name}"\nvalue = "linux"\n}'
PORT = 'network {\nport "http" {}\n}'
UPDATES = {
    "one copy": new_image((1, 1)),
    "one canary of three": new_image((3, 1)),
    "two canaries of five": new_image((5, 2)),
    "more canaries than max_parallel": new_image((10, 4, 2)),
    "fewer canaries than max_parallel": new_image((10, 1, 5)),
    "max_parallel above count": new_image((3, 1, 8)),
    "max_parallel of zero": new_image((4, 2, 0)),
    "blue-green": new_image((4, 4)),
    "more canaries than copies": new_image((2, 5)),
    "no copies": new_image((0, 2)),
    "two groups with canaries": new_image((3, 1), (4, 2, 2)),
    "one group without canaries": new_image((3, 1), (4, 0)),
    "three groups at three paces": new_image((5, 0, 2), (2, 2), (3, 0, 0)),
    "only the group with canaries changes": [
        [group(3, 1), group(3)],
        [group(3, 1, image="v2"), group(3)],
    ],
    "only the group without canaries changes": [
        [group(3, 1), group(3)],
        [group(3, 1), group(3, image="v2")],
    ],
    "a group is added": [[group(3, 1)], [group(3, 1, image="v2"), group(2, 1)]],
    "a group is removed": [[group(3, 1), group(2, 1)], [group(3, 1, image="v2")]],
    "count raised": one_group(group(3, 1), group(6, 1, image="v2")),
    "count raised to the canaries": one_group(group(1, 3), group(3, 3, image="v2")),
    "count raised from zero": one_group(group(0, 1), group(3, 1, image="v2")),
    "count raised without canaries in one group": [
        [group(2, 1), group(2)],
        [group(2, 1, image="v2"), group(5, image="v2")],
    ],
    "count lowered": one_group(group(6, 2), group(3, 2, image="v2")),
    "count lowered below the canaries": one_group(group(5, 3), group(2, 3, image="v2")),
    "count lowered to zero": one_group(group(3, 1), group(0, 1, image="v2")),
    "canaries first asked for": one_group(group(4), group(4, 2, image="v2")),
    "more cpu": one_group(group(4, 2), group(4, 2, cpu=200)),
    "less memory": one_group(group(4, 1, 2), group(4, 1, 2, memory=32)),
    "a new port": one_group(group(3, 2), group(3, 2, extra=PORT)),
    "only count raised": one_group(group(3, 1), group(5, 1)),
    "only count lowered": one_group(group(5, 1), group(3, 1)),
    "only the update block changes": one_group(group(3, 1), group(3, 2, 2)),
    "only a rule that every node meets": one_group(group(3, 1), group(3, 1, extra=RULE)),
    "then the same job": one_group(*(group(4, 2, image=v) for v in ("v1", "v2", "v2"))),
    "then a third version": one_group(*(group(4, 2, image=v) for v in ("v1", "v2", "v3"))),
    "then the first version": one_group(*(group(4, 2, image=v) for v in ("v1", "v2", "v1"))),
    "then a third version with fewer canaries": one_group(
        group(4, 3), group(4, 3, image="v2"), group(4, 1, image="v3")
    ),
    "then a third version without canaries": one_group(
        group(4, 2), group(4, 2, image="v2"), group(4, image="v3")
    ),
    "then more canaries": one_group(group(4, 1), group(4, 1, image="v2"), group(4, 3, image="v2")),
    "then count raised": one_group(group(3, 1), group(3, 1, image="v2"), group(5, 1, image="v2")),
    "then count lowered": one_group(group(5, 1), group(5, 1, image="v2"), group(3, 1, image="v2")),
}

# Where we differ: the (started, stopped) of the one group at the last two counts, Nomad's and ours.
DIFFERENCES = {
    # Nomad starts at most `count` canaries in one evaluation, and the rest in later ones.
    "more canaries than copies": ([(4, 0), (7, 0)], [(7, 0), (7, 0)]),
    "count lowered below the canaries": ([(7, 3), (8, 3)], [(8, 3), (8, 3)]),
    # Nomad begins again at any change to the job. We keep canaries whose version is the same.
    "then more canaries": ([(8, 1), (8, 1)], [(7, 0), (7, 0)]),
    "then count lowered": ([(7, 3), (7, 3)], [(6, 2), (6, 2)]),
    # We also start the added copies, as the stable version. In Nomad they wait for promotion.
    "then count raised": ([(5, 1), (5, 1)], [(6, 0), (6, 0)]),
}


def job_file(name, groups):
    blocks = "".join(f'group "g{at}" {{{body}\n}}\n' for at, body in enumerate(groups))
    return f'job "{name.replace(" ", "-")}" {{\n{blocks}}}\n'


def tally(copies):
    """How many copies of each group have been started and stopped, from (group, is_stopped)."""
    started = Counter(group for group, _ in copies)
    stopped = Counter(group for group, is_stopped in copies if is_stopped)
    return {group: (started[group], stopped[group]) for group in sorted(started)}


def mark_all_healthy(nomad):
    while True:
        nomad.settle()
        active = {d["ID"] for d in nomad.get("/v1/deployments") if d["Status"] == "running"}
        waiting = {
            deployment: [
                a["ID"]
                for a in nomad.get(f"/v1/deployment/allocations/{deployment}")
                if a["DesiredStatus"] == "run" and not (a["DeploymentStatus"] or {}).get("Healthy")
            ]
            for deployment in active
        }
        if not any(waiting.values()):
            return
        for deployment, allocations in waiting.items():
            if allocations:
                nomad.mark_healthy(deployment, allocations)


@pytest.fixture(scope="module")
def nomads_counts(nomad):
    """All the jobs go through their versions together, to share the waits for Nomad."""
    nomad.add_nodes({"id": name, "resources": SIZE} for name in NODES)
    counts = defaultdict(list)

    def count(jobs):
        copies = defaultdict(list)
        for a in nomad.get("/v1/allocations"):
            copies[a["JobID"]].append((a["TaskGroup"], a["DesiredStatus"] != "run"))
        for name, job in jobs.items():
            counts[name].append(tally(copies[job["ID"]]))

    for at in range(max(map(len, UPDATES.values()))):
        files = {name: job_file(name, each[at]) for name, each in UPDATES.items() if at < len(each)}
        jobs = {name: nomad.parse(text) for name, text in files.items()}
        nomad.run(jobs.values())
        nomad.settle()
        count(jobs)
        mark_all_healthy(nomad)
        count(jobs)
    return counts


def our_counts(name, folder):
    cluster = fp.Cluster()
    cluster.add_nodes(fp.Node(node, SIZE, attributes={"kernel.name": "linux"}) for node in NODES)
    counts = []

    def settle(is_healthy):
        for _ in range(100):
            if is_healthy:
                cluster.mark_healthy(cluster.allocations(status="running").ids, now=0)
            plan = cluster.schedule(now=0)
            cluster.finish(plan.stopped.ids, now=0)
            if not (len(plan.placed) or len(plan.stopped)):
                copies = cluster.allocations(status=["pending", "running", "complete"])
                return tally([(a.group, a.status == "complete") for a in copies])
        raise AssertionError("the rounds never settle")

    for groups in UPDATES[name]:
        (folder / "job.hcl").write_text(job_file(name, groups))
        cluster.submit(fp.nomad.load_job(folder / "job.hcl", deployments=True), now=0)
        counts += [settle(is_healthy=False), settle(is_healthy=True)]
    return counts


@pytest.mark.parametrize("name", [name for name in UPDATES if name not in DIFFERENCES])
def test_starts_and_stops_before_promotion_are_nomads(nomads_counts, name, tmp_path):
    assert our_counts(name, tmp_path) == nomads_counts[name]


@pytest.mark.parametrize("name", DIFFERENCES)
def test_where_we_differ_from_nomad(nomads_counts, name, tmp_path):
    theirs, ours = nomads_counts[name], our_counts(name, tmp_path)
    assert ours[:-2] == theirs[:-2]
    assert tuple([each["g0"] for each in side[-2:]] for side in (theirs, ours)) == DIFFERENCES[name]
