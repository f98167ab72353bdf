"""NVIDIA GPUs, as the driver's own `nvidia-smi` lists them."""

import shutil
import subprocess
from itertools import groupby
from typing import NamedTuple

from fairpack.host.errors import HostError, attempt
from fairpack.models import Device

_QUERY = ("--query-gpu=uuid,memory.total,driver_version,name", "--format=csv,noheader,nounits")
_TIMEOUT_SECONDS = 20.0
_NOT_REPORTED = ("N/A", "[N/A]", "[Not Supported]", "[Insufficient Permissions]")


class _Gpu(NamedTuple):
    uuid: str
    memory: str
    driver: str
    name: str

    @property
    def broken(self) -> bool:
        """A fault takes the place of a value, as in "[GPU is lost]"."""
        return any(value.startswith("[") and value not in _NOT_REPORTED for value in self)


def gpus() -> list[Device]:
    """An entry for each run of like cards, so that device numbers are nvidia-smi's."""
    found = []
    for line in filter(str.strip, _listing().splitlines()):
        values = [value.strip() for value in line.split(",", len(_Gpu._fields) - 1)]
        if len(values) == len(_Gpu._fields):
            found.append(_Gpu(*values))
        elif not line.startswith("WARNING"):
            raise HostError(f"nvidia-smi printed {line[:200]!r}")
    return [_device(list(run)) for _, run in groupby(found, lambda gpu: (gpu.name, gpu.memory))]


def _device(run: list[_Gpu]) -> Device:
    first = run[0]
    attributes = {"driver_version": first.driver, "uuids": ",".join(gpu.uuid for gpu in run)}
    if first.memory.isdecimal():
        attributes["memory"] = f"{first.memory} MiB"
    unhealthy = [index for index, gpu in enumerate(run) if gpu.broken]
    return Device("gpu", len(run), first.name, "nvidia", attributes, unhealthy)


def _listing() -> str:
    program = shutil.which("nvidia-smi")
    if program is None:
        return ""
    try:
        with attempt(f"run {program}"):
            result = subprocess.run(
                [program, *_QUERY],
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                timeout=_TIMEOUT_SECONDS,
            )
    except subprocess.TimeoutExpired:
        raise HostError(f"nvidia-smi gave no answer in {_TIMEOUT_SECONDS:g} s") from None
    said = (result.stdout + result.stderr).strip()
    if said == "No devices were found":
        return ""
    if result.returncode:
        raise HostError(f"nvidia-smi exited with status {result.returncode}: {said[:200]!r}")
    return result.stdout
