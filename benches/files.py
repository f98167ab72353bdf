"""Times the loading of 100,000 nodes and jobs in each format. Exits 1 if CSV takes over 2 s."""

import json
import random
import sys
import tempfile
import time
from pathlib import Path

import fairpack as fp
from fairpack.formats.tables.export import write_table

ROWS = 100_000
CSV_SECONDS = 2.0


def records(kind):
    rng = random.Random(0)
    label = "datacenter" if kind == "nodes" else "user"
    return [
        {
            "id": f"{kind}-{index}",
            "cpu": rng.randrange(100, 64_000),
            "memory": f"{rng.randrange(1, 512)}GiB",
            "gpu": rng.choice([0, 1, 8]),
            label: f"name-{rng.randrange(100)}",
        }
        for index in range(ROWS)
    ]


def write(path, rows):
    def block(row, sign, indent):
        return "".join(f"{indent}{key}{sign}{json.dumps(value)}\n" for key, value in row.items())

    with path.open("w", newline="") as out:
        if path.suffix == ".csv":
            write_table(out, list(rows[0]), (row.values() for row in rows))
        elif path.suffix == ".json":
            json.dump(rows, out)
        elif path.suffix == ".toml":
            out.writelines(f"[[{path.stem}]]\n{block(row, ' = ', '')}" for row in rows)
        else:
            out.writelines(f"-\n{block(row, ': ', '  ')}" for row in rows)


def main(folder):
    missed = False
    for kind, load in ("nodes", fp.formats.load_nodes), ("jobs", fp.formats.load_jobs):
        rows = records(kind)
        for suffix in ("csv", "json", "toml", "yaml"):
            path = folder / f"{kind}.{suffix}"
            write(path, rows)
            start = time.process_time()
            count = len(load(path))
            seconds = time.process_time() - start
            print(f"{path.name:10} {count:,} rows in {seconds:.1f} s of CPU time", flush=True)
            missed |= count != ROWS or (suffix == "csv" and seconds > CSV_SECONDS)
    return int(missed)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(Path(folder)))
