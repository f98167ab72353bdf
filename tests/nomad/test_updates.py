"""The `update` and `migrate` blocks, as fields of groups."""

import itertools
import json

import pytest

import fairpack as fp
from support.nomad_peer import NomadError

FIELDS = (
    *("max_parallel", "drain_parallel", "canaries"),
    *("auto_promote", "health_deadline", "auto_revert"),
)


def block(name, **arguments):
    lines = "".join(f"{key} = {json.dumps(value)}\n" for key, value in arguments.items())
    return f"{name} {{\n{lines}}}\n"


def update(**arguments):
    return block("update", **arguments)


def migrate(**arguments):
    return block("migrate", **arguments)


def job(top="", *groups, kind="service"):
    """`top` starts on line 3."""
    task = 'task "t" { driver = "docker" }'
    blocks = [f'group "g{at}" {{\n{body}\n{task}\n}}\n' for at, body in enumerate(groups or [""])]
    return f'job "j" {{\ntype = "{kind}"\n{top}\n{"".join(blocks)}}}\n'


@pytest.fixture
def load(tmp_path):
    def load(text, **options):
        (tmp_path / "job.hcl").write_text(text)
        return fp.nomad.load_job(tmp_path / "job.hcl", **options)

    return load


def options(group):
    return {name: getattr(group, name) for name in FIELDS if getattr(group, name)}


@pytest.mark.parametrize(
    ("text", "paces"),
    [
        (job(), (1, None)),
        (job(update(max_parallel=4)), (4, 1)),
        (job(update(max_parallel=0)), (0, 1)),
        (job(migrate(max_parallel=3)), (1, 3)),
        (job(migrate(max_parallel=3), migrate(max_parallel=2)), (1, 2)),
        (job(migrate(max_parallel=3), migrate(min_healthy_time="1s")), (1, 3)),
        (job(migrate(max_parallel=3), update(max_parallel=3)), (3, None)),
        (job(update(max_parallel=4), kind="system"), (4, None)),
        (job(migrate(max_parallel=3), kind="batch"), (0, None)),
    ],
)
def test_the_paces_of_updates_and_drains(load, text, paces):
    (group,) = load(text).groups
    assert (group.max_parallel, group.drain_parallel) == paces


def test_a_drain_goes_at_the_pace_of_migrate(load):
    cluster, size = fp.Cluster(), {"cpu": 4000, "memory": 4096, "disk": 10_000}
    cluster.add_nodes(fp.Node("old", size))
    cluster.submit(load(job(update(max_parallel=4) + migrate(max_parallel=2), "count = 6")), now=0)
    cluster.schedule(now=0)
    cluster.add_nodes(fp.Node("new", size))
    cluster.set_node_mode("old", "draining", now=1)
    assert len(cluster.schedule(now=1).stopped) == 2


def test_a_drain_of_no_copies_is_not_one_of_all(load):
    with pytest.warns(fp.FairpackWarning, match=r"job.hcl:4:1: max_parallel: .* one copy at a"):
        (group,) = load(job(migrate(max_parallel=0) + update(max_parallel=3))).groups
    assert group.drain_parallel == 1


EVERYTHING = update(canary=2, auto_promote=True, auto_revert=True, progress_deadline="1h")


def test_deployments_are_read_only_on_request(load):
    with pytest.warns(fp.FairpackWarning, match=r"job.hcl:4:1: canary: .*deployments=True"):
        assert options(load(job(EVERYTHING)).groups[0]) == {"max_parallel": 1}
    assert options(load(job(EVERYTHING), deployments=True).groups[0]) == {
        "max_parallel": 1,
        "canaries": 2,
        "auto_promote": True,
        "health_deadline": 3600,
        "auto_revert": True,
    }


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("auto_revert = var.undeclared", "not declared"),
        ('auto_revert = "maybe"', "auto_revert: expected true or false"),
        ('progress_deadline = "soon"', "progress_deadline: .*duration"),
    ],
)
def test_what_is_not_asked_for_need_not_be_valid(load, line, cause):
    text = job(f"update {{\n{line}\n}}")
    assert load(text) == load(job())
    with pytest.raises(fp.FileError, match=f"job.hcl:4:.*{cause}"):
        load(text, deployments=True)


@pytest.mark.parametrize(
    ("text", "deadline"),
    [
        (job(), 600),
        (job(kind="system"), 600),
        (job(update(healthy_deadline="1m")), 600),
        (job(update(progress_deadline="1h"), update(progress_deadline="20m")), 1200),
        (job(update(progress_deadline="0s")), 300),
        (job(update(healthy_deadline="1m"), update(progress_deadline=0)), 60),
        (job(update(max_parallel=0, auto_revert=True)), None),
        (job(kind="batch"), None),
    ],
)
def test_the_deadline_is_the_one_that_fails_nomads_deployment(load, text, deadline):
    assert load(text, deployments=True).groups[0].health_deadline == deadline


def test_every_group_with_canaries_must_agree_to_auto_promote(load):
    def promotes(*groups):
        return [group.auto_promote for group in load(job("", *groups), deployments=True).groups]

    automatic = update(canary=1, auto_promote=True)
    assert promotes(automatic, automatic, "") == [True, True, False]
    assert promotes(automatic, update(canary=1)) == [False, False]


def test_a_system_job_keeps_all_but_its_canaries(load):
    with pytest.warns(fp.FairpackWarning, match="system job's canaries"):
        (group,) = load(job(EVERYTHING, kind="system"), deployments=True).groups
    assert options(group) == {"max_parallel": 1, "health_deadline": 3600, "auto_revert": True}


UPDATES = [
    "",
    EVERYTHING,
    update(canary=0),
    update(canary=10_000_000, max_parallel=2**31 - 1),
    update(auto_promote=True),
    update(auto_revert=True, progress_deadline=0),
    update(max_parallel=0, canary=1, auto_promote=True, auto_revert=True),
    update(progress_deadline="2000000h"),
]
REST = [migrate(max_parallel=0) + "count = 0", migrate(max_parallel=2**31 - 1) + "count = 1"]


@pytest.mark.filterwarnings("ignore::fairpack.errors.FairpackWarning")
@pytest.mark.parametrize("kind", ["service", "system", "batch", "sysbatch"])
def test_submit_takes_every_mix_of_blocks(load, kind):
    for top, inner, rest, deployments in itertools.product(UPDATES, UPDATES, REST, [False, True]):
        cluster = fp.Cluster()
        cluster.submit(load(job(top, inner + rest, kind=kind), deployments=deployments), now=0)
        assert cluster.job("j").type == kind


@pytest.mark.filterwarnings("ignore::fairpack.errors.FairpackWarning")
def test_a_file_has_the_options_that_nomad_stores_for_it(nomad, load):
    compared = 0
    for top, inner in itertools.product(UPDATES, UPDATES):
        text = job(top + migrate(max_parallel=3), inner, migrate(max_parallel=2))
        try:
            nomad.request("POST", "/v1/jobs", {"Job": nomad.parse(text)})
        except NomadError:
            continue
        ours = load(text, deployments=True).groups
        imported = fp.nomad.load_cluster(nomad.address, token="", deployments=True).job("j").groups
        assert list(map(options, ours)) == list(map(options, imported))
        for group, theirs in zip(ours, nomad.get("/v1/job/j")["TaskGroups"], strict=True):
            assert group.canaries == theirs["Update"]["Canary"]
            assert group.drain_parallel == theirs["Migrate"]["MaxParallel"]
        compared += 1
    assert compared > 40
