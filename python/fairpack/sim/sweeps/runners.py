"""Runs a sweep's replays in local processes or on a Dask cluster."""

import os
import pickle
import subprocess
import sys
import threading
import warnings
from collections.abc import Generator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any, NamedTuple

from fairpack.about import __version__
from fairpack.errors import FairpackError, FairpackWarning, InputError
from fairpack.models import Node
from fairpack.sim import replays
from fairpack.sim.replays.inputs import Workload
from fairpack.sim.replays.scenario import Scenario
from fairpack.sim.replays.summary import Summary

RunResult = Summary | str  # The text says why a run failed.
Results = Generator[tuple[str, RunResult], None, None]

_WORKER = "from fairpack.sim.sweeps.runners import serve; serve()"
_CONNECT_SECONDS = 15


class RunInputs(NamedTuple):
    nodes: list[Node] | None
    scenario: Scenario


def perform(workload: bytes, task: bytes, version: str) -> bytes:
    """One run, wherever it takes place. It is pickled here, as Dask would take tuples apart."""
    nodes, scenario = pickle.loads(task)
    result: RunResult
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", FairpackWarning)
        try:
            if version != __version__:
                raise FairpackError(f"the worker has fairpack {__version__}, not {version}")
            trace, nodes = pickle.loads(workload).on(nodes, scenario.seed)
            result = replays.run(trace, nodes, scenario).summary
        except FairpackError as error:
            result = str(error)
        except Exception as error:
            result = f"{type(error).__name__}: {error}"
    ours = [str(each.message) for each in caught if each.category is FairpackWarning]
    return pickle.dumps((result, ours))


def serve() -> None:
    """The main function of a local worker process."""
    sys.stdout.buffer.write(perform(*pickle.load(sys.stdin.buffer)))


class _Processes:
    """A process for each run, so that one which is killed takes no other with it.

    Unlike those of `multiprocessing`, they do not run the caller's script again.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running: set[subprocess.Popen[bytes]] = set()
        self._is_closed = False

    def perform(self, workload: bytes, task: RunInputs) -> bytes | str:
        request = pickle.dumps((workload, pickle.dumps(task), __version__))
        command = [sys.executable, "-P", "-c", _WORKER]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
        pipe = subprocess.PIPE
        with self._lock:
            if self._is_closed:
                return "interrupted"
            try:
                process = subprocess.Popen(
                    command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment
                )
            except OSError as error:
                return f"cannot start a process: {error}"
            self._running.add(process)
        answer, errors = process.communicate(request)
        with self._lock:
            self._running.remove(process)
        if not process.returncode:
            return answer
        last_line = errors.decode(errors="replace").strip().rpartition("\n")[2]
        return f"the process ended with status {process.returncode}. {last_line}".strip(". ")

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for process in self._running:
                process.kill()


def locally(workload: Workload, tasks: Mapping[str, RunInputs], workers: int) -> Results:
    processes = _Processes()
    packed = pickle.dumps(workload)
    warned = set[str]()
    threads = ThreadPoolExecutor(workers)
    try:
        keys = {threads.submit(processes.perform, packed, task): key for key, task in tasks.items()}
        for future in as_completed(keys):
            yield keys[future], _unpickle_result(future.result(), warned)
    finally:
        processes.close()
        threads.shutdown(cancel_futures=True)


def on_dask(workload: Workload, tasks: Mapping[str, RunInputs], address: str) -> Results:
    if not tasks:
        return
    try:
        import distributed
    except ImportError:
        cause = 'needs Dask: install fairpack with the extra "dask"'
        raise InputError(cause, "scheduler") from None
    dask: Any = distributed
    if not address.strip():
        raise InputError("must be an address such as tcp://10.0.0.1:8786", "scheduler")
    try:
        client = dask.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot connect to {address}: {error}", "scheduler") from None
    with client, warnings.catch_warnings():
        # As a task, unlike scattered data, the trace outlives the loss of a worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        shared = client.submit(bytes, pickle.dumps(workload), pure=False)
        warned = set[str]()
        keys = {
            client.submit(perform, shared, pickle.dumps(task), __version__, pure=False): key
            for key, task in tasks.items()
        }
        for future in dask.as_completed(keys, loop=client.loop):
            try:
                answer = future.result()
            except Exception as error:
                answer = f"{type(error).__name__}: {error}"
            yield keys[future], _unpickle_result(answer, warned)


def _unpickle_result(answer: bytes | str, warned: set[str]) -> RunResult:
    """Passes each of the workers' warnings on, once."""
    if isinstance(answer, str):
        return answer
    reply: tuple[RunResult, list[str]] = pickle.loads(answer)
    result, messages = reply
    for message in messages:
        if message not in warned:
            warned.add(message)
            warnings.warn(message, FairpackWarning, stacklevel=4)
    return result
