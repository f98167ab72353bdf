"""A real PostgreSQL server on loopback, with a port and a data folder of its own."""

from __future__ import annotations

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, Literal, Self

import psutil
import psycopg

HOST = "127.0.0.1"
OWNER = "fairpack"  # the superuser
SETTINGS = {
    "listen_addresses": HOST,
    "unix_socket_directories": "",
    "shared_buffers": "32MB",
    "dynamic_shared_memory_type": "mmap",  # in the data folder, so that a kill leaves none behind
    "fsync": "off",  # it matters only if the machine itself goes down
    "checkpoint_flush_after": "0",
    "bgwriter_flush_after": "0",
}
TRUSTED = ("east", "west")  # roles that need no password, once they have been created
_ACCESS = f"""
host all,replication {OWNER},{",".join(TRUSTED)} {HOST}/32 trust
host all all {HOST}/32 scram-sha-256
"""
_STOP_SIGNALS = {"fast": signal.SIGINT, "immediate": signal.SIGQUIT}
_PATIENCE = 60


def find_programs() -> Path | None:
    """The folder of `postgres` and `initdb`: POSTGRES_BIN, or on the path, or Debian's newest."""
    if setting := os.environ.get("POSTGRES_BIN"):
        folders = [Path(setting)]
    else:
        on_path = shutil.which("postgres")
        debian = Path("/usr/lib/postgresql").glob("[0-9]*/bin")
        folders = [Path(on_path).resolve().parent] if on_path else []
        folders += sorted(debian, key=lambda folder: -float(folder.parent.name))
    return next((f for f in folders if (f / "postgres").exists() and (f / "initdb").exists()), None)


def forget_client_settings() -> None:
    """libpq reads PGHOSTADDR, PGSERVICE and others, which could lead to someone's own server."""
    for name in [name for name in os.environ if name.startswith("PG")]:
        del os.environ[name]
    os.environ["PGPASSFILE"] = str(Path(os.devnull, "none"))


def _account() -> dict[str, Any]:
    """Arguments for `Popen`. PostgreSQL refuses to run as root."""
    if os.geteuid() != 0:
        return {}
    import pwd

    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class PostgresServer:
    """`with PostgresServer() as server:` runs one. Keywords are PostgreSQL's settings.

    With `replica_of`, it is a streaming replica of that server. Roles need their password, but
    for `OWNER` and `TRUSTED`.
    """

    def __init__(self, *, replica_of: PostgresServer | None = None, **settings: str) -> None:
        programs = find_programs()
        if programs is None:
            raise RuntimeError("no PostgreSQL server: set POSTGRES_BIN or put postgres on PATH")
        self._programs = programs
        self._primary = replica_of
        self._settings = SETTINGS | settings
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        forget_client_settings()
        with contextlib.ExitStack() as resources:
            self._folder = Path(resources.enter_context(tempfile.TemporaryDirectory("-postgres")))
            self._data = self._folder / "data"
            if account := _account():
                os.chown(self._folder, account["user"], account["group"])
            # Bound but not listening, so that the port stays ours while the server is down.
            reservation = resources.enter_context(socket.socket())
            reservation.bind((HOST, 0))
            self.port = reservation.getsockname()[1]
            reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            self._create_data()
            resources.callback(self.stop, "immediate")
            self.start()
            self._resources = resources.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def url(self, database: str = "postgres", *, port: int | None = None, user: str = OWNER) -> str:
        """`port` is for a proxy's."""
        return f"postgresql://{user}@{HOST}:{port or self.port}/{database}"

    def connect(self, database: str = "postgres") -> psycopg.Connection[Any]:
        return psycopg.connect(self.url(database), autocommit=True, connect_timeout=_PATIENCE)

    def execute(self, statement: str, *values: object, database: str = "postgres") -> list[Any]:
        with self.connect(database) as connection:
            cursor = connection.execute(statement, values or None)
            return cursor.fetchall() if cursor.description is not None else []

    def start(self) -> None:
        """Returns once it takes connections."""
        settings = self._settings | {"port": self.port}
        options = [f"--{name}={value}" for name, value in settings.items()]
        process = self._process = self._spawn("postgres", "-D", self._data, *options)
        deadline = time.monotonic() + _PATIENCE
        while not self._is_ready(process.pid):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"PostgreSQL did not start:\n{self.log()}")
            time.sleep(0.01)

    def stop(self, mode: Literal["fast", "immediate"] = "fast") -> None:
        """After "immediate", the next start recovers as from a crash."""
        if self._process is not None:
            self._process.send_signal(_STOP_SIGNALS[mode])
            self._process.wait(_PATIENCE)
            self._process = None

    def restart(self, mode: Literal["fast", "immediate"] = "fast") -> None:
        self.stop(mode)
        self.start()

    @contextlib.contextmanager
    def stopped(self):
        self.stop()
        try:
            yield
        finally:
            self.start()

    @contextlib.contextmanager
    def paused(self):
        """SIGSTOP for the server and each of its sessions, and SIGCONT afterwards."""
        assert self._process is not None
        main = psutil.Process(self._process.pid)
        main.suspend()
        processes = [main, *main.children()]
        try:
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.suspend()
            yield
        finally:
            for process in processes:
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.resume()

    def log(self) -> str:
        return (self._folder / "log").read_text(errors="replace")

    def _is_ready(self, pid: int) -> bool:
        """By the server's own file, so that nothing connects until the port is known to be its."""
        try:
            lines = (self._data / "postmaster.pid").read_text().splitlines()
        except FileNotFoundError:
            return False
        return len(lines) > 7 and lines[0] == str(pid) and lines[7].strip() == "ready"

    def _create_data(self) -> None:
        if self._primary is None:
            options = f"-U {OWNER} --auth=trust --no-sync --no-locale --encoding=UTF8"
            creation = self._spawn("initdb", "-D", self._data, *options.split())
        else:
            options = f"-d {self._primary.url()} --write-recovery-conf --no-sync --checkpoint=fast"
            creation = self._spawn("pg_basebackup", "-D", self._data, *options.split())
        if creation.wait(_PATIENCE):
            raise RuntimeError(f"PostgreSQL's data folder could not be made:\n{self.log()}")
        (self._data / "pg_hba.conf").write_text(_ACCESS)

    def _spawn(self, program: str, *arguments: object) -> subprocess.Popen[bytes]:
        with (self._folder / "log").open("ab") as log:
            return subprocess.Popen(
                [self._programs / program, *map(str, arguments)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self._folder,
                env={"LC_ALL": "C", "PATH": os.defpath},
                **_account(),
            )
