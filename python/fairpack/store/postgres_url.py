"""Reads a `postgresql://` URL, so that no part of a password can reach a message.

libpq quotes what it cannot read, and takes a password with an odd character for a host or a
database, whose name it then quotes. So it is given separate parameters, a URL that could be read in
two ways is refused, and no refusal quotes anything that could belong to a password.
"""

import re
from dataclasses import dataclass, field
from urllib.parse import quote, unquote

from psycopg import pq

from fairpack.errors import InputError

_DEFAULT_CLUSTER = "default"
_DEFAULT_TIMEOUT = 10.0
_MIN_TIMEOUT, _MAX_TIMEOUT = 0.01, 3600
_MAX_NAME_BYTES = 255

_PARTS = re.compile(r"postgresql://(?:([^/?]*)@)?([^/?]*)(?:/([^?]*))?(?:\?(.*))?", re.S)
_HOST = re.compile(r"(?:\[([^\[\]]+)\]|([^\[\]:]*))(?::([0-9]{0,5}))?")
_ENCODE = "in a password or a name, percent-encode any of % @ : / ? & ="


@dataclass(frozen=True)
class DatabaseUrl:
    """A URL, read.

    Attributes:
        name: The URL with only its hosts, database and cluster.
        timeout: For how many seconds the server may be silent.
        parameters: For libpq.
    """

    name: str
    cluster: str
    timeout: float
    parameters: dict[str, str] = field(repr=False)


def read_url(url: str) -> DatabaseUrl:
    parts = _PARTS.fullmatch(url)
    assert parts, "the scheme has been checked"
    login, hosts, database, query = (part or "" for part in parts.groups())
    user, _, password = login.partition(":")
    if "@" in database or (password and "@" in query):
        raise _malformed("it has an @ after its host")
    found = {"user": _decode(user), "password": _decode(password), "dbname": _decode(database)}
    parameters = {key: value for key, value in found.items() if value}
    parameters |= _read_hosts(hosts) | _read_query(query)
    if ":" in parameters.get("user", "") or any(
        re.search(r"password\s*=", value, re.I)
        for key, value in parameters.items()
        if "password" not in key
    ):
        raise _malformed("a password seems to be inside another part")
    cluster = _check_name(parameters.pop("cluster", _DEFAULT_CLUSTER))
    timeout = _read_timeout(parameters.pop("timeout", None))
    place = quote(f"{hosts}/{database}", safe="%/:,[]", errors="replace")
    return DatabaseUrl(
        f"postgresql://{place}?cluster={quote(cluster)}", cluster, timeout, parameters
    )


def _read_hosts(text: str) -> dict[str, str]:
    hosts, ports = [], []
    for each in text.split(","):
        if not (address := _HOST.fullmatch(each)):
            raise _malformed("its host must be NAME, NAME:PORT or [ADDRESS]:PORT")
        hosts.append(_decode(address[1] or address[2]))
        ports.append(address[3] or "")
    return {
        key: ",".join(values) for key, values in (("host", hosts), ("port", ports)) if any(values)
    }


def _read_query(query: str) -> dict[str, str]:
    known = {"cluster", "timeout", *(each.keyword.decode() for each in pq.Conninfo.get_defaults())}
    parameters: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        key, equals, value = pair.partition("=")
        if not equals:
            raise _malformed("each parameter must be NAME=VALUE")
        if key not in known:
            follows_password = any("password" in earlier for earlier in parameters)
            is_safe = not follows_password and re.fullmatch("[a-z_]{1,40}", key)
            raise _malformed(
                f"{key if is_safe else 'one of its parameters'} is not a known setting"
            )
        parameters[key] = _decode(value)
    return parameters


def _decode(text: str) -> str:
    """Bytes that are not UTF-8 become surrogates, as a password may be in another encoding."""
    if re.search("%(?![0-9a-fA-F]{2})|%00|[\0\ud800-\udc7f\udd00-\udfff]", text):
        raise _malformed(
            "it has a % without two hexadecimal digits, or a character that is no text"
        )
    return unquote(text, errors="surrogateescape")


def _check_name(cluster: str) -> str:
    if not cluster.isprintable() or not 0 < len(cluster.encode()) <= _MAX_NAME_BYTES:
        cause = f"the URL's cluster must be printable text of 1 to {_MAX_NAME_BYTES} bytes"
        raise InputError(cause, "path")
    return cluster


def _read_timeout(text: str | None) -> float:
    if text is None:
        return _DEFAULT_TIMEOUT
    if (
        not re.fullmatch(r"[0-9]*\.?[0-9]+", text)
        or not _MIN_TIMEOUT <= float(text) <= _MAX_TIMEOUT
    ):
        cause = f"the URL's timeout must be a number of seconds, {_MIN_TIMEOUT} to {_MAX_TIMEOUT}"
        raise InputError(cause, "path")
    return float(text)


def _malformed(cause: str) -> InputError:
    return InputError(f"the URL is malformed: {cause} ({_ENCODE})", "path")
