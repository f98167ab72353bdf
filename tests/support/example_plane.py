"""Runs the example control plane as a real process, and talks to it."""

import http.client
import json
import random
import socket
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path

from support.waiting import until

EXAMPLE = Path(__file__).parents[2] / "examples" / "control_plane"
SERVER = Path(__file__).with_name("http_server.py")


def free_ports(count):
    """The first and last of a run of free ports, below those that the system hands out."""
    for first in random.sample(range(20_000, 32_000, count), 100):
        try:
            with ExitStack() as held:
                for port in range(first, first + count):
                    held.enter_context(socket.create_server(("127.0.0.1", port)))
        except OSError:
            continue
        return [str(first), str(first + count - 1)]
    raise AssertionError("no ports are free")


def exchange(address, method, path, body=None, headers=()):
    with closing(http.client.HTTPConnection(address, timeout=60)) as connection:
        connection.request(method, path, body, dict(headers))
        response = connection.getresponse()
        return response.status, response.read().decode()


class Plane:
    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"
        self.command = [sys.executable, EXAMPLE, self.home, "--cpu", "64000", "--sample", "0.1"]
        self.command += ["--work-ports", *free_ports(16)]
        # Work waits on files in this folder, and gives up when this one goes.
        (folder / "alive").touch()

    def start(self, *options, standby=None):
        published = self.home / "standbys" / standby if standby else self.home
        options += ("--standby", standby) if standby else ()
        url = published / "url"
        url.unlink(missing_ok=True)
        self.process = subprocess.Popen([*self.command, *options])
        until(lambda: url.exists() or self.process.poll() is not None)
        self.address = url.read_text().removeprefix("http://")
        self.proxy = (published / "proxy").read_text().removeprefix("http://")
        self.token = (published / "token").read_text()

    def kill(self):
        self.process.kill()
        self.process.wait()

    def send(self, method, path, body=None, headers=None):
        if headers is None:
            headers = {"Authorization": f"Bearer {self.token}"}
        return exchange(self.address, method, path, body, headers)

    def job(self, id, script, **fields):
        """`gate NAME` in the script waits for `open(NAME)`."""
        gate = 'gate() { while [ -e "$0/alive" ] && [ ! -e "$0/$1" ]; do sleep 0.1; done; }; '
        command = ["sh", "-c", gate + script, str(self.folder)]
        job = {"id": id, "type": "batch", "cpu": 16_000, "payload": {"command": command}}
        return json.dumps(job | fields)

    def submit(self, *arguments, **fields):
        status, text = self.send("POST", "/jobs", self.job(*arguments, **fields))
        assert status == 202, text

    def serve(self, id, version, count, **fields):
        """Submits a version of `support/http_server.py`, to be updated with no gap."""
        command = [sys.executable, "-I", "-S", str(SERVER), str(self.folder), version]
        payload = {"command": command, "health": "/health"}
        fields |= {"type": "service", "cpu": 100, "ports": {"label": "http"}, "payload": payload}
        self.submit(id, "", count=count, min_available=count, max_surge=2, max_parallel=2, **fields)

    def deployment(self, job):
        return json.loads(self.send("GET", f"/jobs/{job}/deployment")[1])

    def runs(self, job, *versions):
        """Whether the job's copies are of these versions, all healthy, and no others live."""
        live = [a for a in self.allocations(job) if a["status"] not in ("complete", "failed")]
        found = [(a["payload"]["command"][-1], a["status"], a["healthy"]) for a in live]
        return sorted(found) == [(version, "running", True) for version in versions]

    def ask(self, job):
        return exchange(self.proxy, "GET", f"/{job}/")

    def open(self, gate):
        (self.folder / gate).touch()

    def allocations(self, job):
        return json.loads(self.send("GET", f"/jobs/{job}")[1])["allocations"]

    def statuses(self, job):
        return [allocation["status"] for allocation in self.allocations(job)]

    def lines(self, name):
        file = self.folder / name
        return sorted(file.read_text().split()) if file.exists() else []

    def metric(self, name):
        lines = self.send("GET", "/metrics")[1].splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(name))
