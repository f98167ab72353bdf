"""Writes the sample of the format that the installed fairpack stores. Do so once for each format:

    PYTHONPATH=tests:benches python tests/store/write_sample.py

`state.db` has one run of the sample history in its snapshot, and another in its log.
`state.snapshot` is the same cluster, and `answers.json` is what its writer read from it.
"""

import json
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import fairpack as fp
from support.sample_history import read_back
from support.samples import SAMPLES, format_of_snapshot, write_state


def as_json(answers):
    """With one line for each item of a list, so that it can be read and searched."""

    def lines(value):
        if not isinstance(value, list):
            return json.dumps(value)
        return "[\n" + ",\n".join(f"  {json.dumps(item)}" for item in value) + "\n]"

    entries = (f"{json.dumps(key)}: {lines(value)}" for key, value in answers.items())
    return "{\n" + ",\n".join(entries) + "\n}\n"


def main():
    new = fp.Cluster()
    folder = SAMPLES / f"format{format_of_snapshot(new.snapshot())}"
    folder.mkdir()  # fails rather than replace a sample that has been released
    (folder / "new.snapshot").write_bytes(new.snapshot())
    new.place({"cpu": 1})
    (folder / "wall-clock.snapshot").write_bytes(new.snapshot())
    with TemporaryDirectory() as scratch:
        path = Path(scratch, "state.db")
        (folder / "state.snapshot").write_bytes(write_state(path))
        shutil.copyfile(path, folder / "state.db")
        (folder / "answers.json").write_text(as_json(read_back(fp.Cluster.load(path))))


if __name__ == "__main__":
    main()
