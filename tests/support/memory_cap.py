"""Runs a function in a child process that may take only so much more memory. For Linux."""

import multiprocessing
import pkgutil
import resource
import warnings
from pathlib import Path

from fairpack.units import MIB


def error_under_cap(mebibytes, function, *arguments, constants=()):
    """What the function raises, or None. It is a `MemoryError` if the function needs more.

    `constants` has new values by their dotted names. The child is forked from a fresh interpreter,
    so that nothing that other tests have done bears on it.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["fairpack.formats", "fairpack.kubernetes.manifests"])
    reading, writing = context.Pipe(duplex=False)
    task = (writing, mebibytes, function, arguments, dict(constants))
    child = context.Process(target=_answer, args=task)
    child.start()
    writing.close()
    try:
        return reading.recv()
    except EOFError:  # Rust aborts when an allocation fails.
        return MemoryError()
    finally:
        reading.close()
        child.kill()
        child.join()


def _answer(pipe, mebibytes, function, arguments, constants):
    warnings.simplefilter("ignore")
    for name, value in constants.items():
        module, _, constant = name.rpartition(".")
        setattr(pkgutil.resolve_name(module), constant, value)
    pages = int(Path("/proc/self/statm").read_text().split()[0])
    cap = pages * resource.getpagesize() + mebibytes * MIB
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    try:
        function(*arguments)
    except Exception as error:
        pipe.send(error.with_traceback(None))
    else:
        pipe.send(None)
