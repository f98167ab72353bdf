"""Runs the whole-system simulation, and reports how often each situation arose.

It exits 1 if a check fails, and prints one shrunk script for each check that does.
"""

import argparse
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

# Ahead of this folder, where the name `simulation` means this file.
sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from simulation import features
from simulation.episodes import run_episodes
from simulation.shrinking import shrink
from simulation.transcript import program


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--steps", type=int, default=1_000_000, help="how many calls to check")
    parser.add_argument("--seed", type=int, default=0, help="the first episode's seed")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes to run")
    parser.add_argument(
        "--release-features",
        action="store_true",
        help="use only what release 122f730 has, so that it runs under that release's Python",
    )
    parser.add_argument(
        "--always",
        nargs="+",
        default=(),
        choices=features.ALL,
        metavar="FEATURE",
        help="features of tests/simulation/features.py that every episode has",
    )
    arguments = parser.parse_args()
    if arguments.steps < 1 or arguments.jobs < 1:
        parser.error("--steps and --jobs must be at least 1")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    offered = features.RELEASED if arguments.release_features else features.ALL
    jobs, began = arguments.jobs, time.perf_counter()
    with ProcessPoolExecutor(jobs) as pool:
        steps = -(-arguments.steps // jobs)
        seeds = range(arguments.seed, arguments.seed + jobs)
        runs = [
            pool.submit(run_episodes, seed, steps, offered, jobs, arguments.always)
            for seed in seeds
        ]
        outcomes = [run.result() for run in runs]
    seconds = time.perf_counter() - began

    for situation, times in sorted(sum((o.situations for o in outcomes), Counter()).items()):
        print(f"{times:>12,}  {situation}")
    steps = sum(outcome.steps for outcome in outcomes)
    print(f"\n{steps:,} steps in {seconds:,.0f} s: {steps / seconds:,.0f} a second", flush=True)

    failed = sum((outcome.failed for outcome in outcomes), Counter())
    for name, times in failed.most_common():
        examples = (o.examples[name] for o in outcomes if name in o.examples)
        seed, script, failure = min(examples, key=lambda example: len(example.script.steps))
        print(f"\n# {name}: failed in {times:,} episodes. This is seed {seed}, shrunk.")
        print(program(shrink(script, failure)), flush=True)
    print(f"\nEpisodes that failed: {failed.total():,}")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
