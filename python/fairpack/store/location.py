"""From what a user gives, a path or a URL, to a backend."""

import os
import re
from pathlib import Path

from fairpack.errors import InputError, StoreError
from fairpack.store.backend import Backend
from fairpack.store.sqlite import SqliteBackend

Location = str | os.PathLike[str]

# `pathlib` turns "//" into "/". A scheme of one letter is a Windows drive.
_URL = re.compile(r"\s*([a-z][a-z0-9+.:_-]+):(//|/(?=.*@)|(?<=postgres:)/|(?<=postgresql:)/)", re.I)
# A URL that was made into an absolute path or kept its quotes, or libpq's "host=... password=...".
_MISTAKEN_URL = re.compile(r"""[/\\"'=]postgres(ql)?:[/\\]|(^|[\s?&])password\s*=""", re.I)
# A URL that lacks its scheme or its slashes. A file may have such a name too.
_PART_OF_URL = re.compile(r"^\s*postgres(ql)?:|:.*@", re.I | re.S)
_FILE_SUFFIXES = (".db", ".sqlite", ".sqlite3")
_SCHEMES = ("postgresql", "postgres")


def is_url(location: Location) -> bool:
    return bool(_URL.match(os.fspath(location)))


def name_of(location: Location) -> str:
    """What to show of it: a path as it was given, or a URL without its password."""
    name = os.fspath(location)
    return backend_at(name).name if is_url(name) or _is_mistaken(name) else name


def backend_at(location: Location) -> Backend:
    name = os.fspath(location) if isinstance(location, os.PathLike) else location
    if not isinstance(name, str):
        kind = type(name).__name__
        raise InputError(f"must be the name of a file or a postgresql:// URL, not {kind}", "path")
    if not name or "\0" in name:
        fault = "has a null character" if name else "is empty"
        raise InputError(f"must be the name of a file or a postgresql:// URL, but {fault}", "path")
    if url := _URL.match(name):
        return _database(url[1].lower(), name[url.end() :].rstrip())
    if _is_mistaken(name):
        raise InputError("seems meant for a database, so it must begin with postgresql://", "path")
    # Links are followed, so that every name of a file leads to the same lock.
    return SqliteBackend(Path(os.path.realpath(name)))


def _is_mistaken(name: str) -> bool:
    """Whether it is no URL and yet seems meant for one, and so must not be shown."""
    if _MISTAKEN_URL.search(name):
        return True
    if not _PART_OF_URL.search(name) or os.access(name, os.F_OK):
        return False
    path = Path(name)
    is_file_name = path.suffix in _FILE_SUFFIXES or not _PART_OF_URL.search(path.name)
    return not (is_file_name and os.access(path.parent, os.F_OK))


def _database(scheme: str, rest: str) -> Backend:
    if scheme not in _SCHEMES:
        cause = (
            f"must be the name of a file or a postgresql:// URL, not a {scheme.split(':')[0]} URL"
        )
        raise InputError(cause, "path")
    try:
        from fairpack.store.postgres import PostgresBackend
    except ImportError:
        raise StoreError("PostgreSQL needs psycopg: pip install 'fairpack[postgres]'") from None
    return PostgresBackend(f"postgresql://{rest}")
