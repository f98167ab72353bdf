"""The example control plane as a real process, with real work."""

import http.client
import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest

from support.example_plane import EXAMPLE, Plane, exchange
from support.waiting import until


def running(folder):
    plane = Plane(folder)
    try:
        plane.start()
        yield plane
    finally:
        (folder / "alive").unlink()
        plane.kill()


@pytest.fixture
def own_plane(tmp_path):
    yield from running(tmp_path)


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    yield from running(tmp_path_factory.mktemp("plane"))


def test_every_job_finishes_once_however_often_it_is_killed(own_plane):
    plane, jobs = own_plane, [f"job{at:02}" for at in range(20)]
    gates = ["gate early"] * 2 + ["gate late"] * 2 + ["sleep 0.1"] * 16

    def submit_all():
        for job, gate in zip(jobs, gates, strict=True):
            note = "echo $FAIRPACK_JOB >>"
            plane.submit(job, f'{note} "$0/began"; {gate}; {note} "$0/ended"')

    # Four fit. Two end while the service is dead, two outlive it, and the rest wait.
    submit_all()
    until(lambda: plane.lines("began") == jobs[:4])
    plane.kill()
    plane.open("early")
    until(lambda: plane.lines("ended") == jobs[:2])
    plane.start()
    until(lambda: plane.statuses("job00") == ["complete"])
    assert plane.statuses("job02") == ["running"]
    until(lambda: plane.metric('fairpack_resource_used{pool="default",resource="memory"}') > 0)

    plane.open("late")
    rng = random.Random(1)
    for _ in range(3):
        time.sleep(rng.uniform(0, 0.3))
        plane.kill()
        plane.start()
    submit_all()  # as a client would that is unsure what arrived
    until(lambda: all(plane.statuses(job) == ["complete"] for job in jobs))
    assert plane.lines("began") == plane.lines("ended") == jobs
    assert plane.metric("fairpack_allocations_created_total") == len(jobs)
    assert plane.metric('fairpack_allocations_ended_total{status="complete"}') == len(jobs)

    assert sorted(json.loads(plane.send("POST", "/gc")[1])["jobs"]) == jobs
    until(lambda: not list((plane.home / "allocations").glob("[0-9]*")))


@contextmanager
def steady_requests(plane, job):
    """Clients that never retry. Gives a list for each, of the statuses and answers that it got."""
    done = threading.Event()

    def keep_asking(seconds, replies):
        deadline = time.monotonic() + 600
        while not done.wait(0.02) and time.monotonic() < deadline:
            try:
                replies.append(exchange(plane.proxy, "GET", f"/{job}/?seconds={seconds}"))
            except (OSError, http.client.HTTPException) as error:
                replies.append((None, repr(error)))

    # Quick requests find any gap. Slow ones are still open when their copy is told to stop.
    clients = [(seconds, []) for seconds in (0, 0, 0.6, 0.7, 0.8, 0.9)]
    threads = [threading.Thread(target=keep_asking, args=client) for client in clients]
    for thread in threads:
        thread.start()
    try:
        yield [replies for _, replies in clients]
    finally:
        done.set()
        for thread in threads:
            thread.join()


@pytest.mark.parametrize("count", [1, 5])
def test_an_update_and_a_rollback_fail_no_request(plane, count):
    job = f"shop{count}"

    def everyone_gets(version):
        seen = [len(replies) for replies in clients]
        until(lambda: all(len(replies) > n for replies, n in zip(clients, seen, strict=True)))
        return all(replies[-1] == (200, version) for replies in clients)

    plane.serve(job, "v1", count)
    until(lambda: plane.runs(job, *["v1"] * count) and plane.ask(job) == (200, "v1"))
    with steady_requests(plane, job) as clients:
        assert everyone_gets("v1")
        plane.serve(job, "v2", count)
        until(lambda: plane.runs(job, *["v2"] * count))

        plane.serve(job, "broken", count, health_deadline="2s", auto_revert=True)
        until(lambda: plane.deployment(job)["reverted_from"] == 2)
        until(lambda: plane.runs(job, *["v2"] * count))
        assert everyone_gets("v2")
    assert {reply for replies in clients for reply in replies} == {(200, "v1"), (200, "v2")}
    assert plane.deployment(job)["status"] == "complete"
    assert any(a["payload"]["command"][-1] == "broken" for a in plane.allocations(job))
    plane.send("DELETE", f"/jobs/{job}")


def test_canaries_wait_for_promote_or_revert_across_a_crash(own_plane):
    plane = own_plane
    plane.serve("web", "v1", 2, canaries=1)
    until(lambda: plane.runs("web", "v1", "v1"))
    assert plane.send("POST", "/jobs/web/promote")[0] == 400
    assert plane.send("POST", "/jobs/absent/revert")[0] == 404

    plane.serve("web", "v2", 2, canaries=1)
    until(lambda: plane.runs("web", "v1", "v1", "v2"))
    plane.kill()
    plane.start()
    until(lambda: plane.ask("web") == (200, "v2"))
    assert "waits for promote" in plane.deployment("web")["text"]
    assert plane.send("POST", "/jobs/web/promote")[0] == 202
    until(lambda: plane.runs("web", "v2", "v2"))

    plane.serve("web", "v3", 2, canaries=1)
    until(lambda: plane.runs("web", "v2", "v2", "v3"))
    assert plane.send("POST", "/jobs/web/revert")[0] == 202
    until(lambda: plane.runs("web", "v2", "v2"))
    assert plane.metric("fairpack_allocations_created_total") == 5


def test_a_copy_that_fails_its_check_is_replaced(plane):
    plane.serve("frail", "v1", 1)
    until(lambda: plane.runs("frail", "v1"))
    plane.open(f"sick-{plane.allocations('frail')[0]['id']}")
    until(lambda: plane.statuses("frail") == ["complete", "running"] and plane.runs("frail", "v1"))


def test_the_proxy_passes_a_request_on_as_it_came(plane):
    assert plane.ask("echo")[0] == 503
    plane.serve("echo", "v1", 1)
    until(lambda: plane.ask("echo") == (200, "v1"))
    reply = exchange(plane.proxy, "POST", "/echo/a%2Fb/?c=%20", "body", {"X-Note": "note"})
    assert reply == (201, "/a%2Fb/?c=%20 note body")


def test_a_stopped_service_is_asked_to_exit(plane):
    script = 'trap "echo bye; exit" TERM; echo up > "$0/web"; gate never'
    plane.submit("web", script, type="service")
    until(lambda: plane.lines("web"))
    assert plane.send("DELETE", "/jobs/web")[0] == 202
    until(lambda: plane.statuses("web") == ["complete"])
    assert "bye" in plane.send("GET", f"/allocations/{plane.allocations('web')[0]['id']}/output")[1]


def test_failures_are_the_schedulers_to_retry(plane):
    again = {"attempts": 1, "delay": 0}
    plane.submit("flaky", '[ -e "$0/tried" ] || { touch "$0/tried"; exit 3; }', reschedule=again)
    plane.submit("absent", "", payload={"command": ["/no/such"]}, reschedule={"attempts": 0})
    plane.submit("killed", 'echo $PPID >> "$0/shim"; gate on', reschedule=again)
    os.killpg(int(until(lambda: plane.lines("shim"))[0]), signal.SIGKILL)
    plane.open("on")
    until(lambda: plane.statuses("flaky") == plane.statuses("killed") == ["failed", "complete"])
    until(lambda: plane.statuses("absent") == ["failed"])


def test_nothing_is_served_without_the_token(plane):
    job = plane.job("stray", "true")
    for given in (None, "Bearer ", "Bearer wrong", "Bearer é"):
        headers = {"Content-Type": "text/plain"} | ({"Authorization": given} if given else {})
        assert plane.send("POST", "/jobs", job, headers)[0] == 401
        assert plane.send("GET", "/metrics", headers=headers)[0] == 401
    assert plane.send("GET", "/jobs/stray")[0] == 404
    assert plane.address.startswith("127.0.0.1:")
    assert plane.proxy.startswith("127.0.0.1:")
    assert not (plane.home.stat().st_mode | (plane.home / "token").stat().st_mode) & 0o077


def test_bad_requests_are_explained(plane):
    for body, cause in [
        ('{"id": "a",', "request:1"),
        ('{"id": "a", "cuont": 2}', "count"),
        ('{"id": "a", "payload": {"command": "ls -l"}}', "payload.command"),
        ('{"id": "a", "payload": {"command": ["ls"], "health": "up"}}', "payload.health"),
        ('{"id": "a", "payload": {"command": ["ls"], "health": "/"}}', "ports"),
        (plane.job("a", "true", priority=2**31), "priority"),
    ]:
        status, text = plane.send("POST", "/jobs", body)
        assert (status, cause in text) == (400, True), text
    assert plane.send("GET", "/allocations/999/output")[0] == 404


def test_a_second_copy_and_an_open_folder_are_refused(plane, tmp_path):
    tmp_path.chmod(0o755)
    for home, cause in [(plane.home, "state.db"), (tmp_path, "chmod 700")]:
        done = subprocess.run([sys.executable, EXAMPLE, home], capture_output=True, timeout=60)
        assert done.returncode == 1
        assert cause in done.stderr.decode()
    assert (plane.home / "token").read_text() == plane.token


def test_a_jobs_events_outlast_it(plane):
    def events(query=""):
        status, text = plane.send("GET", f"/jobs/told/events{query}")
        return json.loads(text) if status == 200 else status

    assert events() == 404
    plane.submit("told", "exit 3", reschedule={"attempts": 0})
    until(lambda: plane.statuses("told") == ["failed"])
    assert "told" in plane.send("POST", "/gc")[1]
    story = events()
    kinds = [event["kind"] for event in story["events"] if event["kind"] != "healthy"]
    assert kinds == ["submitted", "placed", "failed"]
    assert events(f"?since={story['events'][0]['number']}")["events"] == story["events"][1:]
    assert events(f"?since={story['last']}")["events"] == []
    assert [events(f"?since={bad}") for bad in ("-1", "x", "", "9" * 30)] == [400] * 4
