"""`fairpack events`, on a state that stands still."""

import json
import time

import pytest
from msgspec.structs import replace

import fairpack as fp
from support.builders import batch, cluster_of, job, node, run, settle
from support.commands import fairpack
from support.manual_commands import assert_prints, transcripts

NIGHT = 1_780_000_000  # 2026-05-28 20:26:40 UTC


@pytest.fixture(autouse=True)
def in_utc(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()


@pytest.fixture
def cluster():
    """A writer that stays open, with `web` on n1 and `db` on n2."""
    with fp.Cluster.open("state.db", sync=False) as cluster:
        cluster.add_nodes([node("n1", 1000), node("n2", 1000), node("n3", 1000)])
        run(cluster, job("web"), job("db"), now=NIGHT)
        yield cluster


def events(*options, code=0):
    return fairpack("events", "state.db", *options, code=code)


def listed(*options):
    return json.loads(events("--json", *options).stdout)["events"]


def story(job, *options):
    return [(event["kind"], event["node"]) for event in listed("--job", job, *options)]


def node_events(job):
    return [each for each in story(job) if each[0].startswith("node_")]


def tainted(cluster, name):
    return replace(cluster.node(name), taints=[fp.Taint("repair", effect="NoExecute")])


def test_each_event_is_a_line_and_json_has_them_as_they_are(cluster):
    lines = [" ".join(line.split()) for line in events().stdout.splitlines()]
    assert len(lines) == len(cluster.events())
    assert lines[0].startswith("1 not dated node_added node n1")
    assert lines[5] == "6 2026-05-28 20:26:40 UTC placed job web, allocation 1 on n1"
    expected = [event.to_dict() for event in cluster.events()]
    assert json.loads(events("--json").stdout) == {"events": expected, "last": 7, "expired": 0}


@pytest.mark.parametrize(
    ("now", "shown"), [(0, "0 s"), (90.25, "90.25 s"), (2e10, "20000000000 s")]
)
def test_a_simulated_clock_is_shown_in_seconds(now, shown):
    cluster = fp.Cluster()
    cluster.submit(job(), now=now)
    cluster.save("state.db")
    assert events().stdout.startswith(f"1  {shown}  submitted")


def test_filters_combine(cluster):
    cluster.finish(2, now=NIGHT)

    def numbers(*options):
        return [event["number"] for event in listed(*options)]

    assert numbers("--since", 6) == numbers("--tail", 2) == numbers("--allocation", 2) == [7, 8]
    assert numbers("--node", "n2") == [2, 7, 8]
    assert numbers("--node", "n2", "--job", "db", "--since", 7) == [8]
    assert numbers("--tail", 99, "--node", "n1") == [1, 6]
    assert numbers("--tail", 0) == numbers("--node", "n1", "--job", "db") == []
    assert "no such events" in events("--allocation", 99).stderr
    assert "latest event is number 8" in events("--since", 99).stderr
    for bad in (["--since", "-1"], ["--since", "1h"], ["--allocation", "0"]):
        assert bad[0] in events(*bad, code=2).stderr


def test_a_node_is_found_and_shown_by_its_name():
    cluster_of(node("7f3a", name="alpha"), node("9c01", name="beta")).save("state.db")
    assert "node alpha" in events("--node", "alpha").stdout
    assert [event["node"] for event in listed("--node", "alpha")] == ["7f3a"]
    assert 'did you mean "alpha"' in events("--node", "alpah", code=2).stderr


def test_a_story_has_the_node_events_that_befell_the_job_and_no_others(cluster):
    cluster.set_node_status(["n2", "n3"], "disconnected", now=NIGHT)
    cluster.set_node_status("n3", "ready", now=NIGHT)
    cluster.update_nodes(replace(cluster.node("n1"), meta={"harmless": "yes"}))
    cluster.set_node_mode("n1", "draining", now=NIGHT)
    settle(cluster, NIGHT)
    cluster.set_node_mode("n1", "eligible", now=NIGHT)  # It has left by now.
    cluster.update_nodes(tainted(cluster, "n3"))
    settle(cluster, NIGHT)
    cluster.remove_nodes("n1", now=NIGHT)
    assert [each for each in story("web") if each[0] not in ("healthy", "completed")] == [
        ("submitted", None),
        ("placed", "n1"),
        ("node_mode", "n1"),
        ("stopped", "n1"),
        ("placed", "n3"),
        ("node_updated", "n3"),
        ("eviction_requested", "n3"),
        ("evicted", "n3"),
        ("placed", "n1"),
        ("node_removed", "n1"),
        ("lost", "n1"),
    ]
    assert node_events("db") == [("node_status", "n2")]
    now = events("--job", "web").stdout.partition("\nNow:\n")[2]
    assert now.startswith("web.app (1 waiting)") and "taint repair" in now


def test_a_change_to_a_node_is_told_only_to_the_job_that_it_stopped(cluster):
    on_any = fp.Constraint("${meta.off}", "is_not_set")
    run(cluster, job("agent", 0, {"memory": 1}, type="system", constraints=[on_any]), now=NIGHT)
    cluster.update_nodes(replace(cluster.node("n1"), meta={"off": "yes"}))
    cluster.evict(cluster.allocations(job="web").ids, now=NIGHT)
    settle(cluster, NIGHT)
    assert (node_events("agent"), node_events("web")) == ([("node_updated", "n1")], [])


def test_a_node_that_fails_while_the_job_stops_is_in_its_story(cluster):
    cluster.stop("web", now=NIGHT)
    cluster.schedule(now=NIGHT)
    cluster.set_node_status("n1", "down", now=NIGHT + 1)
    assert story("web")[-3:] == [("stopped", "n1"), ("node_status", "n1"), ("lost", "n1")]


def test_a_story_outlasts_its_job_and_its_node(cluster):
    cluster.set_node_status("n1", "down", now=NIGHT)
    cluster.stop("web", now=NIGHT)
    cluster.schedule(now=NIGHT)
    told = story("web")
    gone = cluster.gc(NIGHT, force=True)
    assert (list(gone.jobs), list(gone.nodes)) == (["web"], ["n1"])
    assert story("web") == told and ("node_status", "n1") in told
    assert events("--job", "web").stdout.endswith("\nNow: web has been garbage collected.\n")
    assert json.loads(events("--job", "web", "--json").stdout)["explanation"] is None
    assert "lost" in events("--node", "n1").stdout


def test_expired_events_are_announced_and_a_story_does_without_them(cluster):
    cluster.configure(fp.Config(retention=fp.Retention(max_events=3)))
    cluster.set_node_mode(["n1", "n2", "n3"], "ineligible", now=NIGHT)
    assert story("db") == [("node_mode", "n2")]
    assert events("--job", "db").stdout.endswith("Now:\ndb.app (1 running): placed\n")
    behind = events("--since", 5)
    assert "events 6 to 7 are no longer kept; this cluster keeps up to 3" in behind.stderr
    assert len(behind.stdout.splitlines()) == 3
    assert events("--since", 7).stderr == ""
    cluster.configure(fp.Config(retention=fp.Retention(max_events=0)))
    assert "max_events is 0" in events().stderr


def test_an_unknown_job_gets_a_suggestion(cluster):
    run(cluster, batch("research/nightly-report", 0, resources={"memory": 1}), now=NIGHT)
    for given, advice in [
        ("wbe", 'did you mean "web"?'),
        ("Nightly", 'did you mean "research/nightly-report"?'),
        ("zzz", 'the jobs are "db", "research/nightly-report", "web"'),
    ]:
        error = events("--job", given, code=2).stderr
        assert f'there is no job "{given}"' in error and advice in error


def test_names_stay_text():
    name = "[red]a\x1b[2J\nb\u202e"
    cluster = cluster_of(node(name))
    run(cluster, job(name, user=name))
    cluster.save("state.db")
    shown = [events(), events("--job", name), events("--json"), events("--job", name[1:], code=2)]
    assert not any(set("\x1b\u202e") & set(result.output) for result in shown)
    assert [line.count(r"[red]a\x1b[2J\nb\u202e") for line in shown[0].stdout.splitlines()] == [
        1,
        1,
        2,
    ]
    assert listed()[0]["node"] == name


def test_a_missing_state_is_not_created_and_a_password_is_not_shown(tmp_path, postgres_url):
    url = postgres_url.replace("@", ":hunter2@")
    for options in ([], ["--follow"]):
        assert "no such file" in events(*options, code=2).stderr
        error = fairpack("events", url, *options, code=2).output
        assert "127.0.0.1" in error and "hunter2" not in error
    assert not list(tmp_path.iterdir())


def test_the_manuals_story():
    cluster = cluster_of(node("n1", 1000), node("n2", 1000))
    run(cluster, job("web"), now=NIGHT)
    cluster.set_node_mode("n1", "draining", now=NIGHT + 21_200)
    cluster.schedule(now=NIGHT + 21_201)
    cluster.finish(1, now=NIGHT + 21_204)
    cluster.save("state.db")
    [shown] = [each for each in transcripts("command-line.md") if " events " in each[0]]
    assert assert_prints(*shown) == 0
