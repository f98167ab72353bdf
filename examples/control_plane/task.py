"""One allocation's process, known only by the files in its directory.

lock      held for as long as the shim or the command lives
pid       the shim's, and its process group's; written before the command starts
exit      the command's exit code
stop      made when it was first asked to stop
"""

import fcntl
import json
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Literal

from term import Term

SHIM = Path(__file__).resolve().with_name("shim.py")
GRACE_SECONDS = 10


class Task:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def state(self) -> Literal["new", "running", "complete", "failed"]:
        is_alive = self._is_locked()  # first, or an exit between the two looks would be missed
        if (code := self._number("exit")) is not None:
            return "failed" if code else "complete"
        if is_alive:
            return "running"
        # It began and left no word, as after a reboot. The scheduler decides whether to retry.
        return "failed" if self.pid() else "new"

    def pid(self) -> int | None:
        return self._number("pid")

    def start(self, command: list[str], environment: dict[str, str], term: Term) -> None:
        with (self.folder / "lock").open("w") as lock, (self.folder / "output").open("ab") as out:
            # The shim inherits the lock, so there is no moment when it exists and cannot be seen.
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            (self.folder / "order").write_text(json.dumps([command, environment]))
            shim = subprocess.Popen(
                [sys.executable, "-I", "-S", SHIM, str(lock.fileno()), term.file, term.id],
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=out,
                stderr=out,
                pass_fds=[lock.fileno()],
                start_new_session=True,
            )
        threading.Thread(target=shim.wait, daemon=True).start()  # leaves no zombie

    def stop(self, term: Term) -> None:
        """Ask once, and insist if called again after the grace period."""
        asked = self.folder / "stop"
        if pid := self.pid():
            term.check()
            with suppress(ProcessLookupError):
                if not asked.exists():
                    os.killpg(pid, signal.SIGTERM)
                    asked.touch()
                elif time.time() - asked.stat().st_mtime > GRACE_SECONDS:
                    os.killpg(pid, signal.SIGKILL)

    def _is_locked(self) -> bool:
        try:
            with (self.folder / "lock").open() as lock:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        except FileNotFoundError:
            pass
        return False

    def _number(self, name: str) -> int | None:
        try:
            return int((self.folder / name).read_text())
        except FileNotFoundError:
            return None
