import json

import pytest

import fairpack as fp
from support.commands import fairpack

NODES = "id,cpu,memory,meta.rack\na0,8000,8GiB,a\na1,8000,8GiB,a\nb0,8000,8GiB,b\n"
JOBS = "id,type,cpu,count\nweb,service,3000,4\nlogs,system,100,1\n"
CLUSTER = ["--nodes", "nodes.csv", "jobs.csv"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nodes.csv").write_text(NODES)
    (tmp_path / "jobs.csv").write_text(JOBS)
    return tmp_path


def what_if(*arguments, code):
    return fairpack("what-if", *arguments, code=code)


def test_a_loss_that_strands_work_exits_with_1():
    shown = what_if(*CLUSTER, "--lose", "rack=a", code=1).stdout
    assert shown.startswith("2 allocations stranded")
    assert all(word in shown for word in ("web.main", "cpu", "node lost", "before", "after"))


def test_lose_any_as_a_check():
    answer = json.loads(what_if(*CLUSTER, "--lose-any", "meta.rack", "--json", code=1).stdout)
    assert [loss["value"] for loss in answer["losses"] if loss["stranded"]] == ["a"]
    assert "Of 2 values of rack, 1 cannot" in what_if(*CLUSTER, "--lose-any", "rack", code=1).stdout
    mended = what_if(*CLUSTER, "--add-like", "b0=1", "--lose-any", "rack", code=0)
    assert "Any one of 2 values of rack can be lost" in mended.stdout


def test_changes_come_from_files_and_options(folder):
    (folder / "more.csv").write_text("id,cpu\nc0,8000\n")
    (folder / "new.csv").write_text("id,cpu\ncron,7000\n")
    changes = ["--add", "more.csv", "--submit", "new.csv", "--scale", "web=-2", "--stop", "logs"]
    answer = json.loads(what_if(*CLUSTER, *changes, "--json", code=0).stdout)
    assert [move["job"] for move in answer["started"]] == ["cron"]
    assert sorted(move["job"] for move in answer["stopped"]) == ["logs"] * 3 + ["web"] * 2


def test_work_that_waited_already_is_mentioned_and_does_not_fail_the_check(folder):
    (folder / "huge.csv").write_text("id,cpu\nhuge,9000\n")
    assert (
        "1 copy was already waiting"
        in what_if(*CLUSTER, "huge.csv", "--drain", "b0", code=0).stdout
    )


def test_a_saved_cluster_gives_the_same_answer_and_is_not_changed(folder):
    what_if(*CLUSTER, "--save", "state.db", code=0)
    saved = (folder / "state.db").read_bytes()
    question = ["--lose", "rack=a", "--json"]
    offline = what_if("--state", "state.db", *question, code=1)
    assert offline.stdout == what_if(*CLUSTER, *question, code=1).stdout
    assert (folder / "state.db").read_bytes() == saved


def test_a_durable_cluster_stores_nothing_of_a_question():
    what_if(*CLUSTER, "--save", "state.db", code=0)
    with fp.Cluster.open("state.db") as cluster:
        before = cluster.snapshot()
        assert not fp.sim.what_if(cluster, lose="rack=a").ok
    assert fp.Cluster.load("state.db").snapshot() == before


def test_names_stay_text(folder):
    (folder / "odd.json").write_text(json.dumps([{"id": "[red]x", "cpu": 9000}]))
    assert "[red]x" in what_if(*CLUSTER, "--submit", "odd.json", code=1).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "ask something"),
        (["--lose", "rack=z"], 'no node that is up has rack "z"'),
        (["--lose", ""], "there is no node"),
        (["--lose-any", "zone"], "no node that is up has"),
        (["--scale", "web"], "expected JOB[.GROUP]=COUNT"),
        (["--scale", "web=many"], "must be a count"),
        (["--add-like", "a0=1e9"], "expected a count"),
        (["--add", "clash.csv"], "clash.csv:3"),
    ],
)
def test_bad_input_exits_with_2(folder, arguments, message):
    (folder / "clash.csv").write_text("id,cpu\nz,1\na0,1\n")
    assert message in what_if(*CLUSTER, *arguments, code=2).stderr
