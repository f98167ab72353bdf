"""Installs fairpack three ways, each into a clean environment outside the checkout, and runs it.

    python benches/installs.py [--oldest PYTHON] [--newest PYTHON]

The wheel is also tried on the oldest Python given, with the oldest of each dependency, and on the
newest. The git install is of the last commit.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def run(*command: object, folder: Path) -> str:
    unset = ("PYTHONPATH", "VIRTUAL_ENV", "PYO3_PYTHON")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    arguments = [str(part) for part in command]
    return subprocess.check_output(arguments, cwd=folder, env=environment, text=True).strip()


def try_install(name: str, python: str, *requirements: object) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        tools = folder / "venv" / "bin"
        shutil.copytree(ROOT / "examples" / "demo", folder, dirs_exist_ok=True)
        run(python, "-m", "venv", "venv", folder=folder)
        run(
            tools / "pip",
            "install",
            "-q",
            "--disable-pip-version-check",
            *requirements,
            folder=folder,
        )
        run(tools / "fairpack", "plan", "--nodes", "nodes.csv", "jobs.yaml", folder=folder)
        run(tools / "fairpack", "bench", "--nodes", 1000, folder=folder)
        versions = (
            "import sys, numpy; print('Python', sys.version.split()[0], 'NumPy', numpy.__version__)"
        )
        print(
            f"{name}: works with {run(tools / 'python', '-c', versions, folder=folder)}", flush=True
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--oldest", default=sys.executable)
    parser.add_argument("--newest", default=sys.executable)
    pythons = parser.parse_args()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    floors = [requirement.replace(">=", "==") for requirement in project["dependencies"]]
    with tempfile.TemporaryDirectory() as scratch:
        for action in (["build", "--release", "--quiet"], ["sdist"]):
            run(sys.executable, "-m", "maturin", *action, "--out", scratch, folder=ROOT)
        (wheel,), (sdist,) = Path(scratch).glob("*.whl"), Path(scratch).glob("*.tar.gz")
        try_install("wheel, oldest", pythons.oldest, wheel, *floors)
        try_install("wheel, newest", pythons.newest, wheel)
        try_install("sdist", sys.executable, sdist)
        try_install("git", sys.executable, f"git+{ROOT.as_uri()}")


if __name__ == "__main__":
    main()
