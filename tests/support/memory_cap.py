"""Runs a function in a child process that may take only so much more memory. For Linux."""

import os
import pickle
import resource
import signal
from pathlib import Path

from fairpack.units import MIB


def error_under_cap(mebibytes, function, *arguments):
    """What the function raises, or None. It is a `MemoryError` if the function needs more."""
    reading, writing = os.pipe()
    if (child := os.fork()) == 0:
        try:
            os.write(writing, pickle.dumps(_error(mebibytes, function, arguments)))
        finally:
            os._exit(0)
    os.close(writing)
    try:
        with os.fdopen(reading, "rb") as pipe:
            answer = pipe.read()
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    # Rust aborts when an allocation fails.
    return pickle.loads(answer) if answer else MemoryError()


def _error(mebibytes, function, arguments):
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    cap = pages * resource.getpagesize() + mebibytes * MIB
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    try:
        function(*arguments)
    except MemoryError:
        return MemoryError()
    except Exception as error:
        return error
    return None
