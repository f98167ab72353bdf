"""The long runs of two tests: preemption settles, and gangs are placed where that is possible."""

import argparse
import sys
import warnings
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.contended_clusters import MAX_PREEMPTING_ROUNDS, preempting_rounds
from support.gang_arrangements import compare


def settling(cases: int = 100_000) -> bool:
    rounds = [preempting_rounds(seed) for seed in range(cases)]
    looping = [seed for seed, count in enumerate(rounds) if count > MAX_PREEMPTING_ROUNDS]
    print(f"{sum(map(bool, rounds)):,} of {cases:,} cases preempt, in at most {max(rounds)} rounds")
    print(f"Seeds that do not settle: {looping or 'none'}")
    return not looping


def gangs(cases: int = 10_000) -> bool:
    outcomes = Counter(compare(seed) for seed in range(cases))
    placed, missed = outcomes[True, True], outcomes[True, False]
    print(f"{placed + missed:,} of {cases:,} gangs have an arrangement, and {placed:,} are placed")
    return missed <= 0.001 * (placed + missed) and not outcomes[False, True]


def main() -> int:
    parts = {"settling": settling, "gangs": gangs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--cases", type=int, help="how many random cases to try")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    part = parts[arguments.part]
    return not (part(arguments.cases) if arguments.cases else part())


if __name__ == "__main__":
    sys.exit(main())
