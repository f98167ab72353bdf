"""Gives a file to one of the Python readers, which the first byte chooses."""

import os
import sys
import tempfile
import warnings
import zoneinfo
from contextlib import chdir, suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(
    include=["fairpack.formats", "fairpack.kubernetes", "fairpack.nomad", "fairpack.sim.sizing"]
):
    import fairpack as fp
    from fairpack.kubernetes import files as kubernetes_files
    from reader_calls import READERS


def confine_to(folder: str) -> None:
    """Files can name other files to read. None is opened outside `folder` and Python's own."""
    roots = [folder, *filter(None, sys.path), *zoneinfo.TZPATH]
    allowed = tuple(f"{os.path.realpath(root)}/" for root in roots)

    def check(event: str, arguments: tuple) -> None:
        is_read = event in ("open", "os.scandir") and not isinstance(arguments[0], int)
        if is_read and not f"{os.path.realpath(arguments[0])}/".startswith(allowed):
            raise PermissionError(13, "outside the fuzzer's folder")

    sys.addaudithook(check)


def read(data: bytes) -> None:
    if not data:
        return
    name, reader = READERS[data[0] % len(READERS)]
    with chdir(scratch), suppress(fp.InputError):
        Path(name).write_bytes(data[1:])
        reader(name)


if __name__ == "__main__":
    warnings.simplefilter("error")
    warnings.simplefilter("ignore", fp.FairpackWarning)
    # So that an input of a few hundred bytes is read piece by piece.
    kubernetes_files.PIECE_BYTES = 256
    scratch = tempfile.mkdtemp()
    confine_to(scratch)
    atheris.Setup(sys.argv, read)
    atheris.Fuzz()
