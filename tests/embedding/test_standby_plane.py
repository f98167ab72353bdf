"""The example control plane as an active and a standby, which are real processes."""

import json
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

import fairpack as fp
from support.example_plane import EXAMPLE, Plane
from support.waiting import until

NOTE = "echo $FAIRPACK_JOB >>"


@pytest.fixture(params=["sqlite", "postgres"])
def state(request, tmp_path):
    is_file = request.param == "sqlite"
    return str(tmp_path / "shared.db") if is_file else request.getfixturevalue("postgres_url")


@pytest.fixture
def start(tmp_path):
    """Starts an instance. All share one folder."""
    with ExitStack() as running:
        running.callback((tmp_path / "alive").unlink, missing_ok=True)

        def start(*options, standby=None):
            plane = Plane(tmp_path)
            running.callback(plane.kill)
            plane.start(*options, standby=standby)
            return plane

        yield start


def role(plane):
    return json.loads(plane.send("GET", "/role")[1])["role"]


def submit(plane, job, gate):
    plane.submit(job, f'{NOTE} "$0/began"; gate {gate}; {NOTE} "$0/ended"')


def assert_each_ran_once(plane, jobs):
    until(lambda: all(plane.statuses(job) == ["complete"] for job in jobs))
    assert plane.lines("began") == plane.lines("ended") == jobs
    assert plane.metric("fairpack_allocations_created_total") == len(jobs)


def is_published(plane):
    published = [(plane.home / name).read_text() for name in ("url", "token")]
    return published == [f"http://{plane.address}", plane.token]


def replace_while_paused(active, standby):
    """A state file cannot be taken from a writer that is paused in the middle of a commit."""
    while True:
        active.process.send_signal(signal.SIGSTOP)
        status, text = standby.send("POST", "/take-over")
        if status == 200:
            return
        assert "locked" in text
        active.process.send_signal(signal.SIGCONT)
        assert role(active) == "active"


def test_a_standby_takes_over_from_a_killed_active_and_then_from_a_paused_one(start, state):
    first, second = start("--state", state), start("--state", state, standby="second")
    jobs = [f"job{at}" for at in range(8)]
    # Four fit. Two end around the kill, two outlive both actives, and the rest wait.
    for job, gate in zip(jobs, ["early"] * 2 + ["late"] * 6, strict=True):
        submit(first, job, gate)
    until(lambda: first.lines("began") == jobs[:4] and second.send("GET", "/jobs/job7")[0] == 200)
    until(lambda: second.statuses("job3") == ["running"])
    assert (role(first), role(second), is_published(first)) == ("active", "standby", True)
    for method, path in [("POST", "/jobs"), ("DELETE", "/jobs/job0"), ("POST", "/gc")]:
        status, text = second.send(method, path, second.job("refused", "true"))
        assert (status, "standby" in text) == (503, True)
    assert second.send("POST", "/take-over", headers={})[0] == 401

    third = start("--state", state, standby="third")
    first.kill()
    first.open("early")
    until(lambda: first.lines("began") == jobs[:6])
    active, standby = sorted([second, third], key=role)
    assert (role(active), role(standby), is_published(active)) == ("active", "standby", True)

    replace_while_paused(active, standby)
    paused, active = active, standby
    active.open("late")
    assert_each_ran_once(active, jobs)
    # It wakes believing that four run and two wait, and nothing on the disk says otherwise.
    assert active.send("POST", "/gc")[0] == 200
    until(lambda: not list((active.home / "allocations").glob("[0-9]*")))
    paused.process.send_signal(signal.SIGCONT)
    assert paused.send("POST", "/jobs", paused.job("refused", "true"))[0] == 503
    until(lambda: role(paused) == "standby" and paused.send("GET", "/jobs/job0")[0] == 404)
    assert paused.lines("began") == jobs
    assert (role(active), until(lambda: is_published(active))) == ("active", True)
    events = json.loads(paused.send("GET", "/jobs/job7/events")[1])["events"]
    assert (events[0]["kind"], events[-1]["kind"]) == ("submitted", "completed")
    assert active.send("GET", "/jobs/refused")[0] == 404


def test_the_active_comes_back_with_its_database(start, postgres, postgres_url):
    plane = start("--state", f"{postgres_url}&timeout=1")
    submit(plane, "long", "end")
    until(lambda: plane.lines("began"))
    postgres.stop()
    try:
        plane.open("end")
        until(lambda: role(plane) == "standby")
        assert plane.statuses("long") == ["running"]
    finally:
        postgres.start()
    assert_each_ran_once(plane, ["long"])


def test_a_folder_and_a_cluster_that_do_not_belong_together_are_refused(start, tmp_path):
    plane = start()
    for arguments, cause in [
        ([tmp_path / "far", "--state", plane.home / "state.db", "--standby", "b"], "one folder"),
        ([plane.home, "--state", tmp_path / "new.db"], "another cluster"),
    ]:
        command = [sys.executable, EXAMPLE, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert (done.returncode, cause in done.stderr) == (1, True), done.stderr
    assert (role(plane), is_published(plane)) == ("active", True)


@pytest.fixture
def parts(monkeypatch):
    """The example's modules, to stop an active at the points that a signal would seldom hit."""
    monkeypatch.syspath_prepend(EXAMPLE)
    import agent
    import term

    yield agent.Agent, term.Term
    for file in EXAMPLE.glob("[!_]*.py"):
        sys.modules.pop(file.stem, None)


@pytest.fixture
def cluster(tmp_path):
    """With one allocation that has yet to be started."""
    cluster = fp.Cluster()
    cluster.add_nodes(fp.Node("local", {"cpu": 1000}))
    script = 'trap "exit 7" TERM; echo >> "$0/began"; while [ -e "$0/alive" ]; do sleep 0.1; done'
    payload = {"command": ["sh", "-c", script, str(tmp_path)]}
    cluster.submit(fp.Job("job", [fp.Group("main", 1, {"cpu": 1}, payload=payload)]))
    cluster.schedule()
    (tmp_path / "alive").touch()
    yield cluster
    (tmp_path / "alive").unlink()


def test_an_active_that_is_replaced_after_its_last_check_starts_nothing(parts, cluster, tmp_path):
    Agent, Term = parts
    old = Agent(cluster, tmp_path / "work", Term(tmp_path / "term"), 10)
    new = Agent(cluster, tmp_path / "work", Term(tmp_path / "term"), 10)
    with pytest.raises(fp.StoreError, match="another instance"):
        old.act(())
    assert not old.task(1).folder.exists()

    old.term.check = lambda: None
    old.act(())
    assert (old.task(1).folder / "order").exists()
    until(lambda: old.task(1).state() == "new")
    assert not (tmp_path / "began").exists()

    new.act(())  # in a directory that it did not make
    assert until((tmp_path / "began").exists) and new.task(1).state() == "running"


def test_a_replaced_active_signals_nothing(parts, cluster, tmp_path):
    Agent, Term = parts
    old = Agent(cluster, tmp_path / "work", Term(tmp_path / "term"), 10)
    old.act(())
    until((tmp_path / "began").exists)
    cluster.stop("job")
    cluster.schedule()
    new = Agent(cluster, tmp_path / "work", Term(tmp_path / "term"), 10)
    with pytest.raises(fp.StoreError, match="another instance"):
        old.act(())
    assert not (old.task(1).folder / "stop").exists()
    new.act(())
    until(lambda: new.task(1).state() == "failed")
    assert (new.task(1).folder / "exit").read_text() == "7"
