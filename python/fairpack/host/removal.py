"""Deleting a tree that somebody else's code has filled.

`shutil.rmtree` would empty a volume that is still mounted inside it, stops at read-only folders,
and on Python 3.11 runs out of stack on a deep one.
"""

import errno
import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple


class _Level(NamedTuple):
    name: str
    parent: os.stat_result
    siblings: list[str]


def remove_tree(path: Path) -> None:
    """Removes all that it can, following no link and entering no mount, then raises any failure."""
    failure: OSError | None = None
    trail: list[_Level] = []
    names = [path.name]
    # One descriptor walks down and up again, so depth costs neither descriptors nor stack.
    folder = _open(str(path.parent), None)
    try:
        while names or trail:
            if not names:
                name, parent, names = trail.pop()
                folder = _step(folder, _open("..", folder))
                if not os.path.samestat(os.fstat(folder), parent):
                    raise OSError(errno.ESTALE, "moved while it was being removed", name)
                emptied = True
            else:
                name = names.pop()
                emptied = False
            try:
                if emptied:
                    os.rmdir(name, dir_fd=folder)
                elif not _remove_entry(name, folder):
                    level = _Level(name, os.fstat(folder), names)
                    child, names = _enter(name, folder)
                    folder = _step(folder, child)
                    trail.append(level)
            except FileNotFoundError:
                pass
            except OSError as error:
                failure = failure or error
    finally:
        os.close(folder)
    if failure:
        raise failure


def _remove_entry(name: str, folder: int) -> bool:
    """False if it is a folder that must be emptied first."""
    if not stat.S_ISDIR(os.lstat(name, dir_fd=folder).st_mode):
        os.unlink(name, dir_fd=folder)
        return True
    try:
        # A mount point answers "busy" before "not empty", even a bind mount on the same device.
        os.rmdir(name, dir_fd=folder)
    except OSError as error:
        if error.errno in (errno.ENOTEMPTY, errno.EEXIST):
            return False
        raise
    return True


def _enter(name: str, folder: int) -> tuple[int, list[str]]:
    if os.lstat(name, dir_fd=folder).st_mode & stat.S_IRWXU != stat.S_IRWXU:
        # Python reports a platform that cannot do this without following links in two ways.
        with suppress(PermissionError, NotImplementedError, ValueError):
            os.chmod(name, stat.S_IRWXU, dir_fd=folder, follow_symlinks=False)
    child = _open(name, folder)
    try:
        return child, os.listdir(child)  # noqa: PTH208 (a descriptor, not a path)
    except OSError:
        os.close(child)
        raise


def _open(name: str, folder: int | None) -> int:
    return os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)


def _step(old: int, new: int) -> int:
    os.close(old)
    return new
