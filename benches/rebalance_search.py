"""The long run of a test: plans for small random clusters, against a checker and exhaustive search.

It exits 1 if a plan fails the checker or is not carried out as planned, if a `bound` is below the
optimum, or if `fit` succeeds in under 99% of the cases where three moves would do.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support import rebalance_trials as trials
from support.move_checker import BadPlan

FAULTS_SHOWN = 10


def run(trial: Callable[[int], Any], seeds: range) -> tuple[dict[int, Any], bool]:
    """The outcome of each seed, and whether all plans passed."""
    outcomes, faults = {}, []
    for seed in seeds:
        try:
            outcomes[seed] = trial(seed)
        except BadPlan as fault:
            faults.append(f"  seed {seed}: {fault}")
    if faults:
        print(f"{len(faults):,} cases fail:", *faults[:FAULTS_SHOWN], sep="\n")
    return outcomes, not faults


def share(part: int, whole: int) -> str:
    return f"{part:,} of {whole:,} ({part / max(whole, 1):.1%})"


def repeat(seeds: range) -> bool:
    all_pass = True
    for goal in ("consolidate", "balance", "relieve"):
        outcomes, passed = run(partial(trials.repeat, goal=goal), seeds)
        plans = [plan for each in outcomes.values() for plan in each]
        print(
            f"{goal}: {len(plans):,} plans with {sum(len(p.moves) for p in plans):,} moves are "
            f"carried out, at most {max(map(len, outcomes.values()), default=0)} on one cluster"
        )
        all_pass &= passed
    return all_pass


def consolidate(seeds: range) -> bool:
    outcomes, passed = run(trials.consolidate, seeds)
    cases = [outcome for outcome in outcomes.values() if outcome.optimum]
    plain = [case for case in cases if case.optimum_without_filling]
    reached = sum(case.gain == case.optimum for case in cases)
    reached_plain = sum(case.gain == case.optimum_without_filling for case in plain)
    exact = sum(outcome.bound == outcome.optimum for outcome in outcomes.values())
    print(
        f"consolidate: where a node can be emptied, it is optimal in {share(reached, len(cases))}"
    )
    print(f"  among plans that fill no empty node: {share(reached_plain, len(plain))}")
    print(f"  the bound is the optimum in {share(exact, len(outcomes))}")
    return passed


def fit(seeds: range) -> bool:
    outcomes, passed = run(trials.fit, seeds)
    possible = {seed: each for seed, each in outcomes.items() if each and each.fewest}
    for is_gang, kind in enumerate(("jobs", "gangs")):
        for fewest in range(1, trials.FEW_MOVES + 1):
            cases = [c for c in possible.values() if (c.is_gang, c.fewest) == (is_gang, fewest)]
            found = sum(case.moves is not None for case in cases)
            within = sum(case.is_found_within_few for case in cases)
            least = sum(case.moves == fewest for case in cases)
            print(
                f"fit, {kind} that need {fewest}: {share(found, len(cases))}; "
                f"{within:,} with max_moves={trials.FEW_MOVES}, {least:,} with the fewest moves"
            )
    missed = [s for s, each in possible.items() if not (each.moves and each.is_found_within_few)]
    print(f"fit: misses {share(len(missed), len(possible))}, such as seeds {missed[:FAULTS_SHOWN]}")
    return passed and len(missed) <= 0.01 * len(possible)


def main() -> int:
    parts = {"repeat": repeat, "consolidate": consolidate, "fit": fit}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("part", nargs="?", choices=parts, help="the default is all three")
    parser.add_argument("--cases", type=int, default=5000, help="how many clusters for each part")
    parser.add_argument("--seed", type=int, default=0, help="the first cluster's seed")
    arguments = parser.parse_args()
    if arguments.cases < 1:
        parser.error("--cases must be at least 1")
    seeds = range(arguments.seed, arguments.seed + arguments.cases)
    passed = [part(seeds) for name, part in parts.items() if arguments.part in (None, name)]
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
