"""A real Nomad server with synthetic nodes and running jobs, imported."""

from collections import Counter
from pathlib import Path

import pytest

import fairpack as fp
from fairpack.nomad import client
from fairpack.nomad.importer import ClusterImporter
from support.nomad_peer import node_id

JOBS = Path(__file__).parent / "jobs"
GPUS = {
    "Vendor": "nvidia",
    "Type": "gpu",
    "Name": "T4",
    "Instances": [{"ID": f"GPU-{i}", "Healthy": i != 0} for i in range(4)],
    "Attributes": {"memory": {"Int": 16, "Unit": "GiB"}},
}
RESERVED = {
    "Cpu": {"CpuShares": 500},
    "Memory": {"MemoryMB": 1024},
    "Networks": {"ReservedHostPorts": "22,8000-8002"},
}
# Nomad chooses nodes at random and serves jobs in any order, so each node has room for everything.
ROOMY = {"cpu": 16_000, "memory": 32_768}
NODES = [
    *(
        {"id": f"n{i}", "meta": {"rack": f"r{i % 2}"}, "resources": ROOMY | {"cores": 16}}
        for i in range(4)
    ),
    {"id": "gpu", "resources": ROOMY, "devices": [GPUS], "record": {"ReservedResources": RESERVED}},
    {
        "id": "store",
        "resources": ROOMY,
        "attributes": {"driver.docker": None},
        "record": {"HostVolumes": {"pg": {"Name": "pg", "Path": "/pg"}}},
    },
]


def hcl(name, job="", group="", resources="cpu = 100", driver="exec"):
    task = f'task "t" {{\ndriver = "{driver}"\nresources {{\n{resources}\n}}\n}}'
    return f'job "{name}" {{\n{job}\ngroup "g" {{\n{group}\n{task}\n}}\n}}\n'


APART = "constraint { distinct_hosts = true }"
VOLUME = 'volume "v" {\ntype = "host"\nsource = "pg"\n}'
RUNNING = [
    hcl("web", APART, 'count = 3\nnetwork {\nport "http" { static = 80 }\nport "x" {}\n}'),
    hcl("web", APART + '\nnamespace = "staging"', "count = 2"),
    hcl("db", group=VOLUME, resources="memory = 4096"),
    hcl("train", resources='device "nvidia/gpu" { count = 2 }'),
    hcl("agent", 'type = "system"', driver="docker"),
    hcl("sweep", 'type = "sysbatch"'),
    hcl("report", 'type = "batch"', "count = 4"),
    hcl("nightly", 'type = "batch"\nperiodic { crons = ["0 0 29 2 *"] }'),
    hcl("broken", group="count = 2\nreschedule {\nattempts = 0\nunlimited = false\n}"),
    hcl("retired"),
]


@pytest.fixture(scope="module")
def settled(nomad):
    nomad.add_nodes(NODES)
    nomad.request("POST", "/v1/namespace/staging", {"Name": "staging"})
    texts = [(JOBS / "phases.nomad.hcl").read_text(), *RUNNING]
    nomad.run(map(nomad.parse, texts))
    allocations = nomad.allocations()
    nomad.set_allocation_status(allocations, "running")
    for job, count, status in [
        ("report", 3, "complete"),
        ("sweep", 2, "complete"),
        ("broken", 1, "failed"),
    ]:
        nomad.set_allocation_status([a for a in allocations if a.job == job][:count], status)
    nomad.stop("retired")
    return nomad


@pytest.fixture(scope="module")
def imported(settled):
    with pytest.MonkeyPatch.context() as patch, client.Client(settled.address, "", 30) as reader:
        patch.setattr(client, "PAGE_SIZE", 4)
        return ClusterImporter(reader).read()


def test_nodes(imported):
    nodes = {node.name: node for node in imported.nodes}
    assert {node.id for node in imported.nodes} == {node_id(node["id"]) for node in NODES}
    gpu, store = nodes["gpu"], nodes["store"]
    assert gpu.resources == ROOMY | {"disk": 100_000}
    assert (gpu.reserved, gpu.reserved_ports) == (
        {"cpu": 500, "memory": 1024},
        [22, 8000, 8001, 8002],
    )
    assert gpu.devices == [fp.Device("gpu", 4, "T4", "nvidia", {"memory": "16 GiB"}, [0])]
    marks = [store.attributes[key] for key in ("driver.docker", "driver.exec", "host_volume.pg")]
    assert marks == ["0", "1", "rw"]


def test_every_copy_is_accounted_for(imported):
    found = Counter((adoption.job, adoption.status) for adoption in imported.adoptions)
    assert found == {
        ("phases", "running"): 5,
        ("web", "running"): 3,
        ("staging/web", "running"): 2,
        ("db", "running"): 1,
        ("train", "running"): 1,
        ("agent", "running"): 5,
        ("sweep", "running"): 4,
        ("sweep", "complete"): 2,
        ("report", "running"): 1,
        ("report", "complete"): 3,
        ("broken", "running"): 1,
        (None, "stopping"): 1,
    }
    jobs = {job.id: job for job in imported.jobs}
    assert jobs["nightly"].template
    assert jobs["broken"].groups[0].count == 1
    assert imported.warnings == [
        "job 'broken': copies that failed for good are taken off their group's count"
    ]


def test_a_file_asks_for_what_nomad_allocated(imported):
    job = fp.nomad.load_job(JOBS / "phases.nomad.hcl", mhz_per_core=1000, keep_mhz=True)
    held = {a.group: a.resources for a in imported.adoptions if a.job == "phases"}
    assert held == {group.name: group.resources for group in job.groups}
    (registered,) = (other for other in imported.jobs if other.id == "phases")
    assert [group.payload for group in registered.groups] == [group.payload for group in job.groups]


@pytest.fixture
def cluster(settled):
    with pytest.warns(fp.FairpackWarning, match="failed for good"):
        return fp.nomad.load_cluster(settled.address, token="")


@pytest.mark.parametrize("clock", [{}, {"now": 0}])
def test_the_first_round_moves_nothing(cluster, settled, clock):
    plan = cluster.schedule(**clock)
    assert (len(plan.placed), len(plan.stopped), plan.waiting) == (0, 0, 0)
    live = {(a.id, node_id(a.node)) for a in settled.allocations() if a.client_status == "running"}
    assert {(a.external_id, a.node) for a in cluster.allocations()} == live


@pytest.mark.parametrize("node", [node["id"] for node in NODES])
def test_free_room_is_what_nomad_will_fill_and_no_more(cluster, settled, node):
    free = cluster.free(node_id(node))
    pin = f'constraint {{\nattribute = "${{node.unique.name}}"\nvalue = "{node}"\n}}'
    for over in ("nothing", "cpu", "memory", "disk"):
        cpu, memory, disk = (free[name] + (name == over) for name in ("cpu", "memory", "disk"))
        text = hcl(
            "probe", pin, f"ephemeral_disk {{ size = {disk} }}", f"cpu = {cpu}\nmemory = {memory}"
        )
        assert settled.plan(settled.parse(text)).placed == (over == "nothing"), over


RACKS = 'constraint {\ndistinct_property = "${meta.rack}"\nvalue = 2\n}'
BIG_GPU = 'constraint {\nattribute = "${device.attr.memory}"\noperator = ">"\nvalue = "%s"\n}'
CANDIDATES = {
    "memory": hcl("new", group="count = 20", resources="memory = 10500"),
    "racks": hcl("new", RACKS, "count = 6"),
    "hosts": hcl("new", APART, "count = 9", driver="docker"),
    "driver": hcl("new", driver="java"),
    "port": hcl("new", group='count = 6\nnetwork {\nport "p" { static = 80 }\n}'),
    "reserved port": hcl("new", group='count = 6\nnetwork {\nport "p" { static = 22 }\n}'),
    "volume": hcl("new", APART, "count = 2\n" + VOLUME),
    "gpus": hcl("new", group="count = 3", resources='device "nvidia/gpu/T4" {}'),
    "gpu memory": hcl("new", resources='device "gpu" {\n' + BIG_GPU % "8000 MiB" + "\n}"),
    "no such gpu": hcl("new", resources='device "gpu" {\n' + BIG_GPU % "20 GiB" + "\n}"),
    "system": hcl("new", 'type = "system"', driver="docker"),
    "large system": hcl("new", 'type = "system"', resources="memory = 30000"),
}


@pytest.mark.parametrize("name", CANDIDATES)
def test_a_new_job_fits_as_far_as_nomad_says(cluster, settled, name, tmp_path):
    (tmp_path / "j").write_text(CANDIDATES[name])
    cluster.submit(fp.nomad.load_job(tmp_path / "j"))
    plan, theirs = cluster.schedule(), settled.plan(settled.parse(CANDIDATES[name]))
    # Only we promise the room of the retired job's copy, which is still to exit.
    promised = sum(allocation.status == "pending" for allocation in plan.placed)
    assert (len(plan.placed) - promised, plan.waiting + promised) == (theirs.placed, theirs.failed)


def test_a_database_does_not_move_from_its_volume(cluster):
    cluster.set_node_status(node_id("store"), "down")
    cluster.schedule()
    assert len(cluster.allocations(job="db")) == 0


def test_a_file_of_a_running_job_changes_nothing(cluster, tmp_path):
    for text in RUNNING[:5]:
        (tmp_path / "j").write_text(text)
        cluster.submit(fp.nomad.load_job(tmp_path / "j"))
    plan = cluster.schedule()
    assert (len(plan.placed), len(plan.stopped)) == (0, 0)
