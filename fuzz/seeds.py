"""First inputs and dictionaries for the fuzzers, made from the project's own files."""

import ast
import json
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import chdir, suppress
from pathlib import Path

import yaml

import fairpack as fp
from simulation.control_plane import ControlPlane
from simulation.features import ALL, draw_features
from simulation.runner import Runner
from support import samples
from targets.reader_calls import READERS

ROOT = Path(__file__).parents[1]
LONGEST_TEXT = 6000
WRITING_TESTS = [
    *("tests/slurm/test_sacct.py", "tests/slurm/test_slurm_nodes.py"),
    *("tests/kubernetes/test_manifests.py", "tests/kubernetes/test_manifests_as_written.py"),
    *("tests/kubernetes/test_rules.py", "tests/kubernetes/test_dumps.py"),
    *("tests/formats/test_dates.py", "tests/nomad/test_job_files.py"),
]
RULE_CHOICES = 15
EPISODES = 40
STEPS_IN_A_LOG = 12
LONGEST_LOG = 16_000
# As in targets/state/main.rs.
SEPARATOR = b"\xc1\xc1\xc1\0"


def hcl() -> Iterator[bytes]:
    for text in _texts("tests/nomad", "tests/support/job_files.py", "docs/nomad.md"):
        if "{" in text and "=" in text:
            yield text.encode()
        elif re.search(r"[(\[?]", text):
            yield f"a = {text}\n".encode()
    yield b'variable "x" {\ntype = map(list(number))\n}\na = var.x\0x = {a = [1]}\0{b = [2]}'


def rules() -> Iterator[bytes]:
    for text in _texts("tests/rules", "tests/engine/test_units.py"):
        if len(text) < 60:
            yield from (bytes([choice]) + text.encode() for choice in range(RULE_CHOICES))


def readers() -> Iterator[bytes]:
    """Each text, for each reader that accepts it."""
    areas = ("formats", "slurm", "replay", "kubernetes", "nomad", "size", "cli")
    texts = _texts("examples", "docs", *(f"tests/{area}" for area in areas))
    texts += _files_that_tests_write()
    manifests = list(yaml.safe_load_all((ROOT / "examples/kubernetes/cluster.yaml").read_text()))
    listed = {"apiVersion": "v1", "kind": "List", "items": manifests}
    texts += [json.dumps(listed), json.dumps(listed, indent=1)]
    with tempfile.TemporaryDirectory() as folder, chdir(folder), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for text in texts:
            is_cell = "\n" not in text and not text.startswith(("{", "["))
            for choice, (name, reader) in enumerate(READERS):
                if is_cell == (name == "cell"):
                    Path(name).write_bytes(text.encode())
                    with suppress(fp.InputError):
                        reader(name)
                        yield bytes([choice]) + text.encode()


def state() -> Iterator[bytes]:
    """The samples of each format, and moments of the simulation with the commits after each."""
    with tempfile.TemporaryDirectory() as folder:
        for version in (1, 2):
            yield _input_of(samples.copy_of_state_file(version, Path(folder)))
        yield _input_of(Path(shutil.copy(samples.SAMPLES / "v1.db", folder)))
        for seed in range(EPISODES):
            plane = ControlPlane(seed, draw_features(seed, ALL), Counter())
            plane.run()
            with Runner(plane.script.config) as runner:
                for number, step in enumerate(plane.script.steps[:150]):
                    if number % STEPS_IN_A_LOG == 0:
                        runner.cluster.close()
                        if number:
                            yield _input_of(Path(folder, f"{seed}-{number - STEPS_IN_A_LOG}"))
                        path = Path(folder, f"{seed}-{number}")
                        runner.cluster.save(path)
                        on_collect = runner.collections.append
                        runner.cluster = fp.Cluster.open(path, sync=False, on_collect=on_collect)
                    runner.run(step)
                runner.cluster.close()


def dictionary(*folders: str) -> str:
    """The short strings of the source in these folders, as libFuzzer reads a dictionary."""
    sources = [path for folder in folders for path in (ROOT / folder).rglob("*.[pr][ys]")]
    quoted = re.compile(r'"([ !#-\[\]-~]{1,24})"')
    words = {word for path in sources for word in quoted.findall(path.read_text())}
    return "".join(f'"{word}"\n' for word in sorted(words) if word.count(" ") < 2)


def _input_of(state_file: Path) -> bytes:
    snapshot = samples.snapshot_in(state_file)
    parts = [snapshot[8:9] + snapshot[samples.SNAPSHOT_HEADER_BYTES :]]
    for effects in samples.commits_in(state_file):
        if sum(map(len, parts)) + len(effects) > len(parts[0]) + LONGEST_LOG:
            break
        parts.append(effects)
    return SEPARATOR.join(parts)


def _files_that_tests_write() -> list[str]:
    with tempfile.TemporaryDirectory() as folder:
        command = [
            sys.executable,
            "-m",
            "pytest",
            "--quiet",
            f"--basetemp={folder}",
            *WRITING_TESTS,
        ]
        subprocess.run(command, cwd=ROOT, stdout=subprocess.DEVNULL, check=True)
        files = [path for path in Path(folder).rglob("*") if path.is_file()]
        short = (path for path in files if path.stat().st_size <= LONGEST_TEXT)
        return sorted({path.read_text("utf-8", "replace") for path in short})


def _texts(*places: str) -> list[str]:
    """Whole data files, the strings of Python files, and the code blocks of Markdown."""
    found: set[str] = set()
    for place in places:
        for path in [ROOT / place, *(ROOT / place).rglob("*")]:
            if path.suffix == ".py":
                nodes = ast.walk(ast.parse(path.read_text()))
                constants = (node.value for node in nodes if isinstance(node, ast.Constant))
                found.update(value for value in constants if isinstance(value, str))
            elif path.suffix == ".md":
                found.update(re.findall(r"```\w+\n(.*?)```", path.read_text(), re.DOTALL))
            elif path.suffix in (".conf", ".csv", ".hcl", ".toml", ".txt", ".yaml"):
                found.add(path.read_text())
    return sorted(text[:LONGEST_TEXT].encode(errors="replace").decode() for text in found if text)
