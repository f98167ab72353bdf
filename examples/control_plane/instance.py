"""This process as the active or as a standby, and the way from either to the other."""

import logging
import secrets
import threading
from collections.abc import Callable
from pathlib import Path

from agent import Agent
from shim import write
from term import Term

import fairpack as fp

log = logging.getLogger("instance")


class Instance:
    """Its methods may wait for the store, so call them in a thread.

    Attributes:
        cluster: It is replaced after a step down, so do not keep it.
        agent: None unless this is the active.
        obstacle: Why a standby's last try to take over failed.
    """

    def __init__(
        self,
        state: str | Path,
        home: Path,
        name: str | None,
        set_up: Callable[[fp.Cluster, Term], Agent],
    ) -> None:
        """With a `name` it begins as a standby. `set_up` is called whenever it has taken over."""
        self.home = home
        self.agent: Agent | None = None
        self.obstacle = ""
        # A new token each time, so that one sent to whoever had the port meanwhile is worthless.
        self.token = secrets.token_urlsafe()
        self._state = state
        self._standby_folder = home / "standbys" / (name or "first")
        self._set_up = set_up
        self._addresses: dict[str, str] = {}
        self._lock = threading.RLock()
        self._is_closed = False
        # Opening takes the lock that keeps a second active out.
        self.cluster = fp.Cluster.follow(state) if name else fp.Cluster.open(state)

    def start(self, url: str, proxy_url: str) -> None:
        self._addresses = {"token": self.token, "proxy": proxy_url, "url": url}
        self.keep_up()
        if self.agent is None:
            self._publish(self._standby_folder)

    def keep_up(self) -> None:
        """The active checks that it still is. A standby catches up, and takes over if it can."""
        with self._lock:
            if self.agent is not None:
                self.agent.term.check()
                self.cluster.catch_up()  # It raises for a writer that has been replaced.
                self._publish(self.home)  # in case the last active has woken and written over it
                return
            try:
                self.take_over(force=False)
            except fp.StoreError as error:
                if str(error) != self.obstacle:
                    log.info("standing by: %s", error)
                self.obstacle = str(error)

    def take_over(self, *, force: bool) -> None:
        with self._lock:
            if self.agent is not None:
                return self.keep_up()
            if self._is_closed:
                self.cluster, self._is_closed = fp.Cluster.follow(self._state), False
            self.cluster.take_over(force=force)  # It catches up, even if it then fails.
            try:
                agent = self._set_up(self.cluster, Term(self.home / "term"))
                # One that was paused until now has written over its successor's term.
                self.cluster.catch_up()
            except BaseException:
                self._close()
                raise
            self.agent, self.obstacle = agent, ""
            self._publish(self.home)
            log.info("became the active")

    def step_down(self, cause: fp.StoreError) -> None:
        """Whatever the store's error, this is safe. If no other takes over, this one does again."""
        with self._lock:
            log.warning("stepping down: %s", cause)
            self._close()
            self._publish(self._standby_folder)

    def _close(self) -> None:
        self.agent, self._is_closed = None, True
        self.cluster.close()  # It still answers questions.

    def _publish(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in self._addresses.items():
            if not (file := folder / name).exists() or file.read_text() != text:
                write(file, text)
