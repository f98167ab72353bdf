"""A TCP proxy on loopback that cuts, delays and silences connections to a server on loopback."""

from __future__ import annotations

import contextlib
import select
import socket
import threading
import time
from dataclasses import dataclass, field
from typing import Literal, Self

HOST = "127.0.0.1"
Moment = Literal["before", "after", "late", "midway"]
_CHUNK = 1 << 16
_TICK = 0.02  # how often a waiting thread looks whether it should end


@dataclass
class Cut:
    """The cut of the first connection whose client sends `marker`.

    Attributes:
        moment: With "before", the request never reaches the server. With "after", the server
            answers it, and the answer is lost. With "late", it is kept until `deliver` is called.
            With "midway", all but its last five bytes arrive, which in PostgreSQL say "commit".
        tells_client: Whether the client's end is closed. If not, the client hears nothing more.
        tells_server: Likewise for the server's end.
        happened: Set once the cut has been made.
    """

    marker: bytes
    moment: Moment
    tells_client: bool = True
    tells_server: bool = True
    happened: threading.Event = field(default_factory=threading.Event)
    _released: threading.Event = field(default_factory=threading.Event)
    _delivered: threading.Event = field(default_factory=threading.Event)

    def deliver(self) -> None:
        """Send a late request on. Returns once the server has answered it, or hung up."""
        self._released.set()
        if not self._delivered.wait(60):
            raise TimeoutError("the server did not answer the late request")


class CuttingProxy:
    """`with CuttingProxy(server_port) as proxy:` forwards `proxy.port` to that port.

    Attributes:
        target: The server's port, for new connections.
        bytes_per_second: A limit on each connection's speed, or None.
        requests: How many times a client has sent something after hearing from the server.
        bytes_to_clients: How much the server has sent.
    """

    def __init__(self, target: int) -> None:
        self.target = target
        self.bytes_per_second: float | None = None
        self.requests = 0
        self.bytes_to_clients = 0
        self._cuts: list[Cut] = []
        self._lock = threading.Lock()
        self._is_flowing = threading.Event()
        self._is_flowing.set()
        self._is_closed = threading.Event()
        self._sockets: set[socket.socket] = set()
        self._threads: list[threading.Thread] = []

    def __enter__(self) -> Self:
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closed.set()
        self._acceptor.join()
        self._listener.close()
        self.cut_all()
        for thread in self._threads:
            thread.join()

    def cut(self, marker: bytes, moment: Moment, **tells: bool) -> Cut:
        """Plan a `Cut`."""
        cut = Cut(marker, moment, **tells)
        with self._lock:
            self._cuts.append(cut)
        return cut

    def cancel_cuts(self) -> None:
        with self._lock:
            self._cuts.clear()

    def cut_all(self) -> None:
        """Close both ends of every connection."""
        for end in self._sockets.copy():
            _hang_up(end)

    @contextlib.contextmanager
    def black_hole(self):
        """Nothing passes either way, on new connections too. Afterwards, what was sent arrives."""
        self._is_flowing.clear()
        try:
            yield
        finally:
            self._is_flowing.set()

    def _accept(self) -> None:
        while self._readable(self._listener):
            client, _ = self._listener.accept()
            thread = threading.Thread(target=self._serve, args=(client,), daemon=True)
            self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
            thread.start()

    def _serve(self, client: socket.socket) -> None:
        with client, socket.socket() as server, contextlib.suppress(OSError):
            self._sockets |= {client, server}
            try:
                server.connect((HOST, self.target))
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                self._forward(client, server)
            finally:
                self._sockets -= {client, server}

    def _forward(self, client: socket.socket, server: socket.socket) -> None:
        last = server
        while (source := self._readable(client, server)) and self._await(self._is_flowing):
            if not (data := source.recv(_CHUNK)):
                return
            if source is server:
                self.bytes_to_clients += len(data)
            elif cut := self._take_cut(data):
                return self._make(cut, data, client, server)
            elif last is server:
                self.requests += 1
            last = source
            if self.bytes_per_second:
                time.sleep(len(data) / self.bytes_per_second)
            (server if source is client else client).sendall(data)

    def _take_cut(self, data: bytes) -> Cut | None:
        with self._lock:
            for at, cut in enumerate(self._cuts):
                if cut.marker in data:
                    return self._cuts.pop(at)
        return None

    def _make(self, cut: Cut, request: bytes, client: socket.socket, server: socket.socket) -> None:
        if cut.moment == "after":
            self._send_until_answered(request, client, server)
        elif cut.moment == "midway":
            server.sendall(request[:-5])
        cut.happened.set()
        if cut.tells_client:
            _hang_up(client)
        if cut.moment == "late" and self._await(cut._released):
            self._send_until_answered(request, client, server)
            cut._delivered.set()
        if cut.tells_server:
            _hang_up(server)
        for end in (client, server):  # each stays open until its owner gives up
            with contextlib.suppress(OSError):
                while self._readable(end) and end.recv(_CHUNK):
                    pass

    def _send_until_answered(
        self, request: bytes, client: socket.socket, server: socket.socket
    ) -> None:
        """A long request comes in several pieces."""
        with contextlib.suppress(OSError):
            server.sendall(request)
            while self._readable(server, client) is client and (more := client.recv(_CHUNK)):
                server.sendall(more)
            self._readable(server)

    def _readable(self, *ends: socket.socket) -> socket.socket | None:
        """The first that has something to read, or None once the proxy is closed."""
        while not self._is_closed.is_set():
            if ready := select.select(ends, [], [], _TICK)[0]:
                return ready[0]
        return None

    def _await(self, event: threading.Event) -> bool:
        while not event.wait(_TICK):
            if self._is_closed.is_set():
                return False
        return True


def _hang_up(end: socket.socket) -> None:
    with contextlib.suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
