"""`fairpack events --follow` as a real process, beside a writer."""

import json
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

import fairpack as fp
from fairpack import internals
from support.builders import job, node, run
from support.waiting import until

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs signals")


class Follower:
    def __init__(self, folder, process):
        self._folder, self.process = folder, process

    def read(self, name):
        assert "Traceback" not in (self._folder / "errors").read_text()
        return (self._folder / name).read_text()

    def events(self):
        return [json.loads(line) for line in self.read("output").split("\n")[:-1]]

    def reaches(self, cluster):
        last = cluster.events()[-1].to_dict()
        return until(lambda: self.events()[-1:] == [last])


@contextmanager
def following(folder, state, *options, stdout=None):
    command = [sys.executable, "-m", "fairpack", "events", state, "--follow", *options]
    environment = os.environ | {"PYTHONUNBUFFERED": ""}
    with (
        (folder / "output").open("w") as output,
        (folder / "errors").open("w") as errors,
        subprocess.Popen(
            command,
            stdout=stdout or output,
            stderr=errors,
            env=environment,
            # A shell has its background jobs ignore it.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        ) as process,
    ):
        try:
            yield Follower(folder, process)
        finally:
            process.kill()


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_it_prints_each_event_once_whatever_becomes_of_the_writer(store, tmp_path, request):
    state = tmp_path / "state.db" if store == "sqlite" else request.getfixturevalue("postgres_url")
    with fp.Cluster.open(state) as old, fp.Cluster.follow(state) as new:
        old.add_nodes([node("a"), node("b")])
        with following(tmp_path, state, "--json", "--since", "1") as follower:
            follower.reaches(old)
            for name in ("web", "db"):
                run(old, job(name))
                internals.compact(old)
            new.take_over()
            run(new, job("cache"))
            follower.reaches(new)
            assert follower.read("errors") == ""

            if store == "postgres":
                server = request.getfixturevalue("postgres")
                server.stop()
                try:
                    until(lambda: "will keep trying" in follower.read("errors"))
                finally:
                    server.start()
                run(new, job("later"))
                follower.reaches(new)
                assert follower.read("errors").endswith("the state can be read again\n")
            assert follower.events() == [event.to_dict() for event in new.events(1)]

            last = new.events().last
            new.configure(fp.Config(retention=fp.Retention(max_events=2)))
            new.add_nodes(map(node, "cdefg"))
            follower.reaches(new)
            errors = follower.read("errors")
            assert f"events {last + 1} to {last + 3} are no longer kept" in errors
            assert [event["node"] for event in follower.events()[last - 1 :]] == ["f", "g"]

            follower.process.send_signal(signal.SIGINT)
            assert (follower.process.wait(60), follower.read("errors")) == (130, errors)


def test_it_goes_on_from_where_a_backup_parts_from_the_state_that_it_replaces(tmp_path):
    state = tmp_path / "state.db"
    with fp.Cluster.open(state) as cluster:
        cluster.add_nodes(node("a"))
        backup = cluster.fork()
        cluster.add_nodes([node("b"), node("c")])
    with following(tmp_path, state, "--json") as follower:
        follower.reaches(cluster)
        for file in tmp_path.glob("state.db*"):
            file.unlink(missing_ok=True)
        until(lambda: "will keep trying" in follower.read("errors"))
        backup.add_nodes(node("d"))
        backup.save(state)
        follower.reaches(backup)
        assert [event["node"] for event in follower.events()] == ["a", "b", "c", "d"]
        assert "replaced; going on from event 2" in follower.read("errors")


def test_it_waits_for_a_job_and_ends_with_its_reader_though_nothing_happens(tmp_path):
    with (
        fp.Cluster.open(tmp_path / "state.db") as cluster,
        following(
            tmp_path, tmp_path / "state.db", "--job", "web", stdout=subprocess.PIPE
        ) as follower,
    ):
        warning = until(lambda: follower.read("errors"))
        assert 'there is no job "web"' in warning
        cluster.add_nodes([node("a", 1000), node("b", 1000)])
        run(cluster, job("web"), job("db"))
        cluster.set_node_status(["b", "a"], "down", now=0)
        kinds = [follower.process.stdout.readline().split()[3] for _ in range(4)]
        assert kinds == [b"submitted", b"placed", b"node_status", b"lost"]
        follower.process.stdout.close()
        assert (follower.process.wait(60), follower.read("errors")) == (141, warning)
