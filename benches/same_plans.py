"""Runs seeded random histories here and under another Python's fairpack, and compares them.

    python benches/same_plans.py OTHER_PYTHON [--seeds N] [--first S] [--steps N] [--handover]

It exits 1 if any plan, error, garbage collection, answer or explanation differs. Reworded
sentences are counted, and fail nothing. Fields that only this build's answers have are ignored.
"""

import argparse
import os
import pickle
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import fairpack as fp
from history_calls import History, Record
from plain_data import first_difference

CATEGORIES = ("plans", "errors", "gc", "answers", "explain", "text")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("other_python", help="a Python that has the other fairpack installed")
    parser.add_argument("--seeds", type=int, default=40, help="how many histories to run")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--steps", type=int, default=300, help="steps in each history")
    parser.add_argument(
        "--handover",
        action="store_true",
        help="go on from the snapshot and the state file that the other build has half way",
    )
    parser.add_argument(
        "--known-differences",
        action="store_true",
        help="include what release 122f730 gets wrong: holds with overcommit, holds with "
        "services that have an expected_runtime, and the best nodes in explain under "
        "same_property or a hold",
    )
    parser.add_argument("--show-text", action="store_true", help="print reworded sentences too")
    parser.add_argument("--worker", type=Path, help=argparse.SUPPRESS)
    return parser.parse_args()


def seeds_of(options):
    return range(options.first, options.first + options.seeds)


def run_as_other(options):
    """Write the records of each history to standard output, for the process that compares."""
    print(f"other: {Path(fp.__file__).parent}", file=sys.stderr)
    for seed in seeds_of(options):
        history = History(seed, fp.Cluster(), known_differences=options.known_differences)
        if options.handover:
            run_first_half(history, options.steps // 2, options.worker)
            history.run(range(options.steps // 2, options.steps))
        else:
            history.run(range(options.steps))
        pickle.dump(history.records, sys.stdout.buffer)
        sys.stdout.buffer.flush()


def run_first_half(history, steps, folder):
    """Leave a state file and a snapshot in `folder`, and the history with a cluster in memory."""
    with fp.Cluster.open(folder / f"{history.seed}.db", sync=False) as history.cluster:
        history.may_replace_cluster = False
        history.run(range(steps))
        (folder / f"{history.seed}.snapshot").write_bytes(history.cluster.snapshot())
        history.cluster = history.cluster.fork()
    history.may_replace_cluster = True
    history.records.clear()


def run_here(seed, options, folder):
    """Yield a label and a finished history, for each way to start."""

    def finished(cluster, first_step):
        history = History(seed, cluster, known_differences=options.known_differences)
        history.run(range(first_step, options.steps))
        return history

    if not options.handover:
        yield f"seed {seed}", finished(fp.Cluster(), 0)
        return
    restored = fp.Cluster.restore((folder / f"{seed}.snapshot").read_bytes())
    yield f"seed {seed}, from the snapshot", finished(restored, options.steps // 2)
    with fp.Cluster.open(folder / f"{seed}.db", sync=False) as opened:
        yield f"seed {seed}, from the state file", finished(opened, options.steps // 2)


def compare(ours, theirs):
    """By category, the first record that differs and how. It stops where the clusters part."""
    differences = {}
    end = Record(-1, "plans", "(the end of the history)", None)
    for here, there in zip([*ours, end], [*theirs, end], strict=False):
        if here.call != there.call:
            differences.setdefault("plans", (here, (" (the call itself)", here.call, there.call)))
            break
        if difference := first_difference(here.answer, there.answer):
            differences.setdefault(here.category, (here, difference))
            if here.category == "plans":
                break
    return differences


def print_difference(label, record, difference):
    path, here, there = difference
    print(f"{label}, step {record.step}, {record.category}: {record.call:.600}")
    print(f"  at    answer{path}\n  here  {here!r:.600}\n  other {there!r:.600}", flush=True)


def print_summary(situations, compared, differing):
    topics = {}
    for situation, count in sorted(situations.items()):
        topic, case = situation.split(": ")
        topics.setdefault(topic, []).append(f"{case} {count:,}")
    print("\nHow often each situation arose")
    for topic, cases in topics.items():
        print(f"  {topic}: {'; '.join(cases)}")
    print(f"\n{'':10}{'calls':>10}  histories that differ")
    for category in CATEGORIES:
        print(f"{category:10}{compared[category]:10,}  {differing[category]}")


def main() -> int:
    options = parse_arguments()
    if options.worker:
        run_as_other(options)
        return 0
    if not shutil.which(options.other_python):
        sys.exit(f"{options.other_python}: there is no such program")
    print(f"here:  {Path(fp.__file__).parent}", file=sys.stderr)
    situations, compared, differing = Counter(), Counter(), Counter()
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    with TemporaryDirectory() as folder:
        command = [options.other_python, __file__, *sys.argv[1:], "--worker", folder]
        with subprocess.Popen(command, stdout=subprocess.PIPE, env=environment) as other:
            for seed in seeds_of(options):
                if not other.stdout.peek(1):
                    sys.exit(f"{options.other_python} failed at seed {seed}")
                theirs = pickle.load(other.stdout)
                for label, history in run_here(seed, options, Path(folder)):
                    situations += history.situations
                    compared.update(record.category for record in history.records)
                    for category, found in compare(history.records, theirs).items():
                        differing[category] += 1
                        if category != "text" or options.show_text:
                            print_difference(label, *found)
    print_summary(situations, compared, differing)
    return int(any(category != "text" for category in differing))


if __name__ == "__main__":
    sys.exit(main())
