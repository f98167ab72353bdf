"""Builds the fuzzers and runs each for a given CPU time. Stops at the first fault."""

import argparse
import hashlib
import os
import re
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import psutil

HERE = Path(__file__).resolve().parent
sys.path += [str(HERE.parent / "tests"), str(HERE.parent / "benches")]

import seeds  # noqa: E402

WORK = HERE.parent / "target" / "fuzz"
STACK_BYTES = 32 << 20  # What the binding gives the HCL evaluator.
FAULT_LIMITS = ["-timeout=25", "-rss_limit_mb=2048", "-malloc_limit_mb=512"]


class Target(NamedTuple):
    longest_input: int
    words_from: tuple[str, ...]
    option: str = "-entropic_scale_per_exec_time=1"


TARGETS = {
    "hcl": Target(2048, ("rust/hcl",)),
    "rules": Target(256, ("rust/core/src/rules/matching", "rust/core/src/model")),
    "readers": Target(
        6001, tuple(f"python/fairpack/{p}" for p in ("formats", "kubernetes", "nomad"))
    ),
    # With so many edges, the entropic schedule's own upkeep would take half of the time.
    "state": Target(1 << 16, ("rust/core/src/storage",), "-entropic=0"),
}


def build(name: str) -> list[str]:
    """Returns the command that runs the target."""
    if name == "readers":
        return [sys.executable, str(HERE / "targets" / "readers.py")]
    subprocess.run(
        ["cargo", "build", "--quiet", "--release", "--bin", name, "--target-dir", WORK],
        cwd=HERE,
        env={**os.environ, "RUSTC_WRAPPER": str(HERE / "instrument")},
        check=True,
    )
    return [str(WORK / "release" / name)]


def prepare(name: str, folder: Path) -> None:
    (folder / "words").write_text(seeds.dictionary(*TARGETS[name].words_from))
    if not (folder / "corpus").exists():
        inputs = set(getattr(seeds, name)())
        (folder / "corpus").mkdir()
        for data in inputs:
            (folder / "corpus" / hashlib.sha1(data).hexdigest()).write_bytes(data)


def run_for(command: list[str], folder: Path, cpu_seconds: float) -> tuple[float, str]:
    """Returns the CPU time that was used, and what libFuzzer printed."""
    used = 0.0
    with (folder / "log").open("w") as log:
        child = psutil.Popen(command, cwd=folder, stdout=log, stderr=log)
    # libFuzzer's own limit is on wall time, which says little on a busy machine.
    while child.poll() is None:
        used = sum(child.cpu_times()[:2])
        if used >= cpu_seconds:
            child.send_signal(signal.SIGUSR1)
        time.sleep(1)
    return used, (folder / "log").read_text(errors="replace")


def fuzz(name: str, cpu_seconds: float) -> bool:
    """Whether no fault was found."""
    folder = WORK / "runs" / name
    folder.mkdir(parents=True, exist_ok=True)
    command = [*build(name), *FAULT_LIMITS]
    prepare(name, folder)
    longest, _, option = TARGETS[name]
    options = [f"-max_len={longest}", option, "-dict=words", "-print_final_stats=1"]
    used, inputs = 0.0, 0
    while used < cpu_seconds:
        seconds, log = run_for([*command, *options, "corpus"], folder, cpu_seconds - used)
        used += seconds
        counts = re.findall(r"number_of_executed_units: (\d+)", log)
        inputs += sum(map(int, counts))
        faults = re.findall(r"Test unit written to \./((?:crash|oom|timeout)\S+)", log)
        # The time limit also ends a run when the process has only been paused.
        if faults and faults[0].startswith("timeout"):
            again = subprocess.run([*command, faults[0]], cwd=folder, capture_output=True)
            if again.returncode == 0:
                continue
        if faults or not counts:
            print(f"{name}: failed after {used:.0f} s; see {folder / 'log'}")
            print(*(f"To repeat it: {' '.join(command)} {folder / fault}" for fault in faults))
            return False
    edges = max(map(int, re.findall(r"cov: (\d+)", log)), default=0)
    print(f"{name}: no fault in {inputs:,} inputs, {used:.0f} s of CPU time, {edges:,} edges")
    return True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"any of {', '.join(TARGETS)}; all by default")
    parser.add_argument("--seconds", type=float, default=600, help="CPU time for each")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"there is no target {min(unknown)}")
    resource.setrlimit(
        resource.RLIMIT_STACK, (STACK_BYTES, resource.getrlimit(resource.RLIMIT_STACK)[1])
    )
    sys.exit(not all(fuzz(name, arguments.seconds) for name in arguments.targets or TARGETS))


if __name__ == "__main__":
    main()
