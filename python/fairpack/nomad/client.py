"""A client for Nomad's HTTP API that can only read."""

import base64
import json
import os
import ssl
import threading
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection, HTTPException, HTTPResponse
from typing import Any, NamedTuple, Self
from urllib.parse import SplitResult, unquote, urlencode, urljoin, urlsplit

from fairpack.errors import FairpackError, InputError
from fairpack.units import MIB

DEFAULT_ADDRESS = "http://127.0.0.1:4646"
PAGE_SIZE = 1000
MAX_REPLY_BYTES = 256 * MIB
MAX_REDIRECTS = 5
CONNECTIONS = 8
RETRY_SECONDS = (0.1, 0.5, 2.0)

_PORTS = {"http": 80, "https": 443}
_REDIRECTS = (301, 302, 303, 307, 308)
_PASSING = (429, 502, 503, 504)

Query = Mapping[str, str]
_NO_QUERY: Query = {}


class NomadError(FairpackError):
    """Nomad could not be reached, or refused. `status` is the HTTP status, if there was one."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class _Reply(NamedTuple):
    status: int
    headers: Mapping[str, str]
    body: bytes


class _Connection(HTTPConnection):
    """Unlike `HTTPSConnection`, this can check a certificate against another name than the host."""

    def __init__(self, url: SplitResult, timeout: float, tls: ssl.SSLContext | None) -> None:
        super().__init__(url.hostname or "", _endpoint(url)[2], timeout)
        self._tls = tls

    def connect(self) -> None:
        super().connect()
        if self._tls:
            name = os.environ.get("NOMAD_TLS_SERVER_NAME") or self.host
            self.sock = self._tls.wrap_socket(self.sock, server_hostname=name)


class Client:
    """Takes what it is not given from the variables that Nomad's own command line reads."""

    def __init__(self, url: str | None, token: str | None, timeout: float) -> None:
        self._url = _parse(url or os.environ.get("NOMAD_ADDR") or DEFAULT_ADDRESS)
        self.address = f"{self._url.scheme}://{self._url.netloc.rpartition('@')[2]}"
        self._timeout = timeout
        self._tls = _tls_context() if self._url.scheme == "https" else None
        self._headers = _credentials(self._url, token)
        self._local = threading.local()
        self._connections: list[_Connection] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for connection in self._connections:
            connection.close()

    def get(self, path: str, query: Query = _NO_QUERY) -> Any:
        return self._fetch(path, query)[0]

    def get_pages(self, path: str, query: Query = _NO_QUERY) -> list[Any]:
        items, seen = [], set()
        page = {**query, "per_page": str(PAGE_SIZE)}
        while True:
            found, following = self._fetch(path, page)
            if not isinstance(found, list | None) or following in seen:
                raise self._error(path, "the pages of the reply are not those of a list")
            items += found or []
            if not following:
                return items
            seen.add(following)
            page["next_token"] = following

    def get_each(self, requests: Iterable[tuple[str, Query]]) -> list[Any]:
        """Fetches several at a time, leaving out whatever has gone since it was listed."""

        def fetch(request: tuple[str, Query]) -> Any:
            try:
                return self.get(*request)
            except NomadError as error:
                if error.status != 404:
                    raise

        pool = ThreadPoolExecutor(CONNECTIONS)
        try:
            return [found for found in pool.map(fetch, requests) if found is not None]
        finally:
            pool.shutdown(cancel_futures=True)

    def _fetch(self, path: str, query: Query) -> tuple[Any, str]:
        if region := os.environ.get("NOMAD_REGION"):
            query = {**query, "region": region}
        target = self._url.path.rstrip("/") + path + (f"?{urlencode(query)}" if query else "")
        for _ in range(MAX_REDIRECTS + 1):
            reply = self._ask_patiently(path, target)
            if reply.status not in _REDIRECTS:
                break
            target = self._redirected(path, target, reply)
        if reply.status != 200:
            raise self._refusal(path, reply)
        try:
            return json.loads(reply.body), reply.headers.get("x-nomad-nexttoken", "")
        except (ValueError, RecursionError):
            raise self._error(path, "the reply is not JSON; is this Nomad's address?") from None

    def _ask_patiently(self, path: str, target: str) -> _Reply:
        pauses = list(RETRY_SECONDS)
        while True:
            try:
                reply = self._ask(target)
                if reply.status not in _PASSING or not pauses:
                    return reply
            except TimeoutError:
                raise self._error(path, f"no answer within {self._timeout:g} s") from None
            except (OSError, HTTPException, ValueError) as error:
                # A server may close a kept connection at any time.
                if not isinstance(error, ConnectionResetError | BrokenPipeError) or not pauses:
                    raise self._error(path, f"cannot read from Nomad: {error}") from None
            time.sleep(pauses.pop(0))

    def _ask(self, target: str) -> _Reply:
        if not hasattr(self._local, "connection"):
            self._local.connection = _Connection(self._url, self._timeout, self._tls)
            self._connections.append(self._local.connection)
        connection: _Connection = self._local.connection
        try:
            connection.request("GET", target, headers=self._headers)
            with connection.getresponse() as response:
                headers = {name.lower(): value for name, value in response.getheaders()}
                return _Reply(response.status, headers, self._read(response))
        except BaseException:
            connection.close()
            raise

    def _read(self, response: HTTPResponse) -> bytes:
        # The socket's time-out is for each read, which a trickle of bytes would never reach.
        deadline, body = time.monotonic() + self._timeout, bytearray()
        while chunk := response.read1(MIB):
            body += chunk
            if len(body) > MAX_REPLY_BYTES:
                raise ValueError(f"the reply is past the limit of {MAX_REPLY_BYTES // MIB} MiB")
            if time.monotonic() > deadline:
                raise TimeoutError
        return bytes(body)

    def _redirected(self, path: str, target: str, reply: _Reply) -> str:
        try:
            moved = urlsplit(urljoin(self.address + target, reply.headers.get("location", "")))
            if _endpoint(moved) == _endpoint(self._url):
                return moved.path + (f"?{moved.query}" if moved.query else "")
            where = f"{moved.scheme}://{moved.netloc.rpartition('@')[2]}"
        except ValueError:
            where = "a malformed address"
        cause = f"redirected to {where}, which is not followed; if you trust it, use that address"
        raise self._error(path, cause, reply.status)

    def _refusal(self, path: str, reply: _Reply) -> NomadError:
        cause = f"HTTP {reply.status}"
        if reply.status in (401, 403):
            held = "the token" if "X-Nomad-Token" in self._headers else "a token in NOMAD_TOKEN"
            cause += f": {held} must allow node:read, and read-job in every namespace"
        said = reply.body[:65536].decode(errors="replace").strip()
        return self._error(path, f"{cause} ({said})" if said else cause, reply.status)

    def _error(self, path: str, cause: str, status: int | None = None) -> NomadError:
        message = f"{self.address}{path}: {cause}"
        for secret in self._headers.values():  # a proxy's error page may repeat the request
            message = message.replace(secret, "(hidden)")
        printable = "".join(letter if letter.isprintable() else " " for letter in message[:500])
        return NomadError(printable, status)


def _endpoint(url: SplitResult) -> tuple[str, str | None, int | None]:
    return url.scheme, url.hostname, url.port or _PORTS.get(url.scheme)


def _parse(address: str) -> SplitResult:
    try:
        url = urlsplit(address.strip())
        if url.scheme in _PORTS and _endpoint(url)[1] and " " not in url.netloc:
            return url
    except ValueError:
        pass
    raise InputError("expected an address such as https://nomad.example.com:4646", "url")


def _credentials(url: SplitResult, token: str | None) -> dict[str, str]:
    headers = {}
    if token := (os.environ.get("NOMAD_TOKEN", "") if token is None else token).strip():
        if not (token.isascii() and token.isprintable()):
            raise InputError("holds characters that no Nomad token has", "token")
        headers["X-Nomad-Token"] = token
    if login := unquote(url.netloc.rpartition("@")[0]) or os.environ.get("NOMAD_HTTP_AUTH"):
        headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    return headers


def _tls_context() -> ssl.SSLContext:
    names = ("CACERT", "CAPATH", "CLIENT_CERT", "CLIENT_KEY", "SKIP_VERIFY")
    authority, folder, certificate, key, skip = (os.getenv(f"NOMAD_{n}") or None for n in names)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    reading = "NOMAD_CACERT" if authority else "NOMAD_CAPATH"
    try:
        if authority:
            context.load_verify_locations(authority)
        elif folder:  # Nomad reads every file, where OpenSSL would want their names hashed
            for file in filter(os.DirEntry.is_file, os.scandir(folder)):
                context.load_verify_locations(file)
        else:
            context.load_default_certs()
        reading = "NOMAD_CLIENT_CERT and NOMAD_CLIENT_KEY"
        if certificate:
            context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise InputError(f"cannot load the certificate: {error.strerror}", reading) from None
    if (skip or "").lower() in ("1", "t", "true"):
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context
