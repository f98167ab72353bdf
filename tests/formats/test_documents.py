import gzip

import msgspec
import pytest

import fairpack as fp
from fairpack.formats.files import read_config, read_jobs, read_nodes
from fairpack.formats.source import with_locations, without_lines

RULE = fp.Constraint("${meta.rack}", "distinct_property", "2")
JOBS = [
    fp.Job("web", [fp.Group("app", 3, {"cpu": 500, "memory": 1024}, [RULE])], user="no"),
    fp.Job("007", [fp.Group("main", 2, {"gpu": 0.5})], type="batch"),
]
WRITTEN = {
    "yaml": """\
jobs:
  - id: web
    user: no
    groups:
      - name: app
        count: 3
        resources: {cpu: 500, memory: 1 GiB}
        constraints:
          - ${meta.rack} distinct_property 2
  - id: 007
    type: batch
    count: 2
    gpu: 0.5
""",
    "toml": """\
[[jobs]]  # [not.a.table]
id = "web"
user = '''no'''
[[jobs.groups]]
name = "app"
count = 3
resources = { cpu = 500, "memory" = "1Gi" }
constraints = [
  { attribute = "${meta.rack}", operator = "distinct_property", value = 2 }]
[[jobs]]
id = "007"
count = 2
resources.gpu = 0.5
type = "Batch"
""",
    "json": """\
[
  {"id": "web",
   "user": "no",
   "groups": {
     "app": {
       "count": 3.0,
       "resources": {"CPU": "500", "memory": "1GiB"},
       "constraints":
  [{"attribute": "${meta.rack}", "operator": "distinct_property", "value": "2"}]}}},
  {"id": "007",
   "type": "batch",
   "count": 2,
   "resources": {"gpu": 0.5}}
]
""",
}


@pytest.mark.parametrize("syntax", WRITTEN)
def test_every_syntax_reads_alike(load, syntax):
    text = WRITTEN[syntax]
    assert load(f"jobs.{syntax}", text) == JOBS
    assert load("jobs", text) == JOBS
    saved = gzip.compress(text.replace("\n", "\r\n").encode("utf-16"))
    assert load(f"jobs.{syntax.upper()}.gz", saved) == JOBS


@pytest.mark.parametrize("syntax", WRITTEN)
@pytest.mark.parametrize(
    ("field", "line"),
    [
        (("jobs", 0, "user"), 3),
        (("jobs", 0, "groups", 0, "count"), 6),
        (("jobs", 0, "groups", 0, "resources", "memory"), 7),
        (("jobs", 0, "groups", 0, "constraints", 0, "operator"), 9),
        (("jobs", 1, "priority"), 10),
        (("jobs", 1, "groups", 0, "count"), 12),
        (("jobs", 1, "groups", 0, "resources", "gpu"), 13),
    ],
)
def test_an_engine_error_gets_its_line(syntax, field, line):
    with pytest.raises(fp.FileError) as caught, with_locations(read_jobs("f", WRITTEN[syntax])):
        raise fp.InputError("is wrong", field)
    assert (caught.value.line, caught.value.cause) == (line, "is wrong")


@pytest.mark.parametrize(
    ("field", "message"),
    [
        (("jobs", 1, "groups", 0, "resources", "cpu"), "a.csv:4: CPU: bad"),
        (("jobs", 2, "groups", 0, "count"), "b.hcl: groups[0].count: bad"),
        (("jobs", 3, "id"), "c.csv:2: name: bad"),
        (("nodes", 0, "devices", 0, "count"), "n.csv:2: gpu: bad"),
        (("users", 0, "weight"), "s.toml:2: users.ana.weight: bad"),
        (("config", "users", 0, "weight"), "s.toml:2: users.ana.weight: bad"),
        (("jobs", 4, "id"), "jobs[4].id: bad"),
        ("now", "now: bad"),
    ],
)
def test_an_engine_error_finds_its_file(tmp_path, field, message):
    (tmp_path / "n.csv").write_text("id,gpu\nn,1")
    (tmp_path / "s.toml").write_text("[users.ana]\nweight = -1")
    files = (
        read_jobs("a.csv", "id,CPU\na,1\n\nb,2"),
        read_nodes(tmp_path / "n.csv"),
        without_lines("jobs", JOBS[:1], "b.hcl"),
        read_jobs("c.csv", "name\nc"),
        read_config(tmp_path / "s.toml"),
    )
    with pytest.raises(fp.InputError) as caught, with_locations(*files):
        raise fp.InputError("bad", field)
    assert str(caught.value).endswith(message)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("nodes.yaml", "- {id: a, cpu: 1}\n- {id: b, resources: {cpu: 1}}"),
        ("nodes.yaml", "id: a\ncpu: 1\nmeta:\n---\nid: b\ncpu: 1\ngpu: 0\n---\n"),
        ("nodes.yaml", "x-base: &base {id: a, cpu: 1}\nnodes: [*base, {id: b, <<: *base}]"),
        ("nodes.jsonl", '{"id": "a", "cpu": 1}\n{"id": "b", "cpu": 1}\n'),
        ("nodes.toml", "[nodes.a]\ncpu = 1\n[nodes.b]\ncpu = 1\n[jobs.c]"),
    ],
)
def test_lists_of_nodes(load, name, content):
    assert load(name, content) == [fp.Node("a", {"cpu": 1}), fp.Node("b", {"cpu": 1})]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("nodes.yaml", "{id: 12, gpu: 2, model: T4, memory: 1GB, meta: {v: 1.10, ssd: true}}"),
        ("nodes.toml", 'id=12\ngpu=2\nmodel="T4"\nmemory="1GB"\nmeta={v=1.10, ssd=true}'),
        ("nodes.json", '{"id":12,"gpu":2,"model":"T4","memory":953,"meta":{"v":1.10,"ssd":true}}'),
    ],
)
def test_text_keeps_its_spelling(load, name, content):
    gpus, meta = [fp.Device("gpu", 2, "T4")], {"v": "1.10", "ssd": "true"}
    assert load(name, content) == [fp.Node("12", {"memory": 953}, devices=gpus, meta=meta)]


def test_a_payload_is_plain_data(load):
    [job] = load("jobs.yaml", "id: a\npayload: {v: [1, 1.5, true, ~, no, 007, '2', ' x']}")
    assert job.groups[0].payload == {"v": [1, 1.5, True, None, "no", "007", "2", " x"]}


def test_models_read_back_from_their_own_json(load):
    group = fp.Group(
        "g",
        ports=[fp.Port("http", 80)],
        spreads=[fp.Spread("${node.datacenter}", targets={"dc1": 70})],
        affinities=[fp.Affinity("${meta.disk}", value="ssd", weight=-5)],
        reschedule=fp.Reschedule(attempts=0, delay=5),
    )
    job = fp.Job("a", [group], datacenters=["eu"], expected_runtime="1h")
    node = fp.Node("n", devices=[fp.Device(count=2, unhealthy=[1])], dynamic_ports=(1, 2))
    assert load("jobs.json", msgspec.json.encode(job)) == [job]
    assert load("nodes.json", msgspec.json.encode(node)) == [node]


def test_settings(load):
    text = """\
strategy = "spread"
preemption = true
retention.interval = "never"
fair_share.hold_after = 0
admission = { cpu = { policy = "reclaim", window = "1d" }, disk = "unchecked" }
pool_admission.batch.memory = { policy = "volatile", factor = 0.5 }
[users.ana]
quota = { memory = "1TiB", gpu = 0 }
"""
    config = fp.Config(
        strategy="spread",
        preemption=fp.Preemption(),
        retention=fp.Retention(interval=None),
        fair_share=fp.FairShare(hold_after=0),
        admission={"cpu": fp.Reclaim(window="1d"), "disk": fp.Unchecked()},
        pool_admission={"batch": {"memory": fp.Volatile(0.5)}},
        users=[fp.User("ana", quota={"memory": 1 << 20, "gpu": 0})],
    )
    assert load("config.toml", text) == config
    assert load("config.json", msgspec.json.encode({"config": config})) == config
    assert load("config.yaml", "# strategy: spread") == fp.Config()


@pytest.mark.parametrize(
    ("name", "content", "line", "field", "cause"),
    [
        ("jobs.yaml", "- id: a\n  cuont: 2", 2, "[0].cuont", 'did you mean "count"'),
        ("jobs.yaml", "name: a", 1, "name", 'did you mean "id"'),
        ("jobs.yaml", "id: a\n---\nid: b\ncount: many", 4, "count", '"many"'),
        ("jobs.yaml", "id: a\ncpu:", 2, "cpu", "has no value"),
        ("jobs.yaml", "id: a\ncpu: true", 2, "cpu", "a number"),
        ("jobs.yaml", "jobs:\n- id: a\n- cpu: 1", 3, "jobs[1]", 'no "id"'),
        ("jobs.yaml", "resources: {cpu: 1}", 1, "", 'no "id"'),
        ("jobs.yaml", "id: a\ncount: 1\ngroups: []", 1, "", '"count" belongs in'),
        ("jobs.yaml", "id: a\ncpu: 1\nresources: {cpu: 2}", 1, "", "both"),
        ("jobs.yaml", "a:\n  id: b", 2, "a.id", "differs"),
        ("jobs.yaml", "id: a\nid: b", 2, "", "twice"),
        ("jobs.yaml", "id: a\n\tcpu: 1", 2, "", "not tabs"),
        ("jobs.yaml", "id: a\nconstraints: [${a} = b]", 2, "", "needs quotes"),
        ("jobs.yaml", "id: !!python/name:os.getcwd a", 1, "", "tag"),
        ("jobs.yaml", "id: a\npayload: &a [*a]", 2, "", "its own anchor"),
        ("jobs.yaml", "id: a\nuser: \x1b", 2, "", "U+001B"),
        ("jobs.yaml", "nodes: []", 1, "", 'expected "jobs"'),
        ("jobs.yaml", "# nothing", 1, "", "holds no jobs"),
        ("jobs.json", '{"jobs": [],\n"jbos": []}', 2, "jbos", 'did you mean "jobs"'),
        ("jobs.json", '{"id": "a",\n"id": "b"}', 2, "id", "twice"),
        ("jobs.json", '{"id": "a",\n}', None, "", "comma"),
        ("jobs.json", '{"id": "a",\n"cpu": NaN}', 2, "cpu", "finite"),
        ("jobs.json", '{"id": "\\ud800"}', 1, "id", "surrogate"),
        ("jobs.toml", 'id = "a"\ncpu = ', 2, "", "not valid TOML"),
        ("jobs.toml", '[[job]]\nid = "a"', 1, "job", 'did you mean "jobs"'),
        ("nodes.yaml", "id: a\ngpu: 0.5", 2, "gpu", "whole number"),
        ("config.toml", "[admission.cpu]\nfactor = 1", 1, "admission.cpu", 'needs a "policy"'),
        ("config.toml", "[retention]\n\njob = '4 hrs'", 3, "retention.job", "duration"),
        ("config.yaml", "strategy: binpak", 1, "strategy", 'did you mean "binpack"'),
        ("config.csv", "strategy\nspread", 1, "", "must be TOML"),
    ],
)
def test_a_refusal_names_line_field_and_cause(refusal, name, content, line, field, cause):
    error = refusal(name, content)
    # Python versions differ in where they put a trailing comma.
    assert (error.line, error.field) == (line or error.line, field)
    assert cause in error.cause


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("jobs.yaml", "id: a\nresources: {memroy: 1, tpu: 1}"),
        ("nodes.csv", "id,resources.mem\na,1"),
        ("config.toml", "[users.a]\nquota.memroy = 1"),
    ],
)
def test_a_custom_resource_that_looks_misspelt_gives_a_warning(load, name, content):
    with pytest.warns(fp.FairpackWarning, match=r':2: .*did you mean "memory"') as caught:
        load(name, content)
    assert len(caught) == 1
