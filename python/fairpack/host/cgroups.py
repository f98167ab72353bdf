"""Reading control groups: one that the caller names, or those that confine this process."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fairpack.errors import InputError
from fairpack.host import checks
from fairpack.host.checks import StrPath
from fairpack.host.errors import HostError, attempt, require_linux

CgroupPaths = StrPath | Sequence[StrPath]

SWAP_LIMIT_FILES = ("memory.swap.max", "memory.memsw.limit_in_bytes")
_UNLIMITED = 1 << 62  # v1 shows "no limit" as 2^63 less a page, whose size varies


def read(file: Path) -> str:
    """A kernel file's text, which is empty if the file is not there."""
    with attempt(f"read {file}"):
        try:
            return file.read_text("utf-8", "surrogateescape").strip()
        except (FileNotFoundError, NotADirectoryError):
            return ""


def number(text: str, file: Path) -> int:
    try:
        return int(text)
    except ValueError:
        raise HostError(f"{file} should hold a number, not {text[:40]!r}") from None


def limit(text: str, file: Path) -> int | None:
    """A limit, or None for each of the ways to spell "no limit"."""
    value = -1 if text in ("", "max") else number(text, file)
    return value if 0 <= value < _UNLIMITED else None


def table(file: Path) -> dict[str, int]:
    """A file with a name and a number on each line, such as memory.stat or /proc/meminfo."""
    rows = (line.split() for line in read(file).splitlines())
    return {row[0].rstrip(":"): int(row[1]) for row in rows if row[1:] and row[1].isdecimal()}


class Cgroup:
    """One folder on v2. On v1, one folder for each controller that is mounted apart."""

    def __init__(self, paths: CgroupPaths) -> None:
        require_linux("a cgroup")
        several = paths if isinstance(paths, list | tuple) else [paths]
        self.folders = tuple(checks.path(each, "cgroup") for each in several)
        if not self.folders:
            raise InputError("must name at least one folder", "cgroup")

    def __str__(self) -> str:
        return ", ".join(map(str, self.folders))

    def exists(self) -> bool:
        with attempt(f"read {self}"):
            return all(folder.is_dir() for folder in self.folders)

    def find(self, name: str) -> Path | None:
        with attempt(f"read {self}"):
            return next((each / name for each in self.folders if (each / name).is_file()), None)


class Confinement(NamedTuple):
    """The tightest limits on this process, in thousandths of a core and bytes; None for none."""

    version: int | None = None
    cpu: int | None = None
    memory: int | None = None
    swap: int | None = None
    swap_enforceable: bool = False


def confinement(root: Path) -> Confinement:
    """What the cgroups of this process allow, as /proc and /sys under `root` tell it."""
    _, cpu_folders = _lineage(root, "cpu")
    version, folders = _lineage(root, "memory")
    cpu = _least(*map(_cpu_limit, cpu_folders))
    if not folders:
        return Confinement(cpu=cpu)
    if version == 2:
        memory = _tightest(folders, "memory.max")
        swap = _tightest(folders, "memory.swap.max")
    else:
        memory = _v1_limit(folders, "memory")
        total = _v1_limit(folders, "memsw")
        swap = None if memory is None or total is None else max(0, total - memory)
    # The top of a v2 hierarchy has no limit files of its own, but its children do.
    with attempt(f"read {folders[-1]}"):
        nearby = [*folders, *folders[-1].glob("*/")]
    enforceable = any(Cgroup(nearby).find(name) for name in SWAP_LIMIT_FILES)
    return Confinement(version, cpu, memory, swap, enforceable)


def _least(*values: int | None) -> int | None:
    return min((value for value in values if value is not None), default=None)


def _tightest(folders: list[Path], name: str) -> int | None:
    return _least(*(limit(read(folder / name), folder / name) for folder in folders))


def _v1_limit(folders: list[Path], kind: str) -> int | None:
    name = "memory.limit_in_bytes" if kind == "memory" else "memory.memsw.limit_in_bytes"
    stat = folders[0] / "memory.stat"  # knows of ancestors that a container cannot see
    inherited = table(stat).get(f"hierarchical_{kind}_limit", _UNLIMITED)
    return _least(_tightest(folders, name), inherited if inherited < _UNLIMITED else None)


def _cpu_limit(folder: Path) -> int | None:
    quota, _, period = read(folder / "cpu.max").partition(" ")
    if not quota:
        quota = read(folder / "cpu.cfs_quota_us")
        period = read(folder / "cpu.cfs_period_us")
    allowed = limit(quota, folder)
    length = limit(period, folder)
    return allowed * 1000 // length if allowed and length else None


def _lineage(root: Path, controller: str) -> tuple[int, list[Path]]:
    """The version that runs `controller`, and this process's folder with its visible ancestors."""
    groups: dict[str, str] = {}
    for line in read(root / "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        groups |= dict.fromkeys(controllers.split(","), group)
    # A hybrid host lists the v2 hierarchy too, but without the controllers that v1 holds.
    version = 1 if controller in groups else 2
    own = PurePosixPath(groups.get(controller) or groups.get("") or "/")
    for shown, mount_point in _mounts(root, controller if version == 1 else None):
        top = root / mount_point.lstrip("/")
        if not own.is_relative_to(shown) or not Cgroup(top).exists():
            continue
        below = own.relative_to(shown)
        # A group outside this cgroup namespace is written with "..", and cannot be reached.
        if ".." not in below.parts:
            return version, [top / folder for folder in (below, *below.parents)]
    return version, []


def _mounts(root: Path, v1_controller: str | None) -> Iterator[tuple[str, str]]:
    """For each mount of a hierarchy, the group at its top and where it is mounted."""
    for line in read(root / "proc/self/mountinfo").splitlines():
        mount, _, filesystem = (part.split(" ") for part in line.partition(" - "))
        kind = filesystem[0]
        options = filesystem[-1].split(",")
        wanted = (
            kind == "cgroup" and v1_controller in options if v1_controller else kind == "cgroup2"
        )
        if wanted and len(mount) > 4:
            yield _unescape(mount[3]), _unescape(mount[4])
    # The customary places, for when the mount table is hidden or of no help.
    if v1_controller:
        yield "/", f"/sys/fs/cgroup/{v1_controller}"
    elif Cgroup(root / "sys/fs/cgroup").find("cgroup.controllers"):
        yield "/", "/sys/fs/cgroup"


def _unescape(text: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), text)
