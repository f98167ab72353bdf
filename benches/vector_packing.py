"""Compare `fp.pack` with the published heuristics, and with OR-Tools CP-SAT, on vector packing.

Reads `$FAIRPACK_DATA/vector-packing`. Prints its figures and exits 1 if a target is missed.
"""

import argparse
import csv
import sys
import tarfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import fairpack as fp
from public_data import data_path

SUITES = ("Panigrahy", "New", "Triplet")
MEAN_SECONDS = 0.2
GAP_TO_CLOSE = 0.5
# CP-SAT's model has a variable for each item and bin, so it is tried on the smaller instances.
CP_SAT_MOST_ITEMS = 121

Ints = NDArray[np.int64]


@dataclass
class Instance:
    suite: str
    name: str
    sizes: Ints
    capacity: Ints
    published: int
    optimum: int | None
    clamped: bool


@dataclass
class Result:
    instance: Instance
    bins: int
    lower_bound: int
    seconds: float


def read(folder: Path, suite: str) -> Iterator[Instance]:
    with tarfile.open(folder / f"{suite.lower()}.tar.gz") as archive:
        files = {
            Path(m.name).stem: file.read() for m in archive if (file := archive.extractfile(m))
        }
    table = (folder / f"{suite.lower()}_known.tsv").read_text().splitlines()
    rng = np.random.default_rng(0)
    for row in csv.DictReader(table, delimiter="\t"):
        numbers = np.array(files[row["instance_name"]].split(), dtype=np.int64)
        d = numbers[0]
        rows = numbers[d + 2 :].reshape(-1, d + 1)
        # The triplet files list their optimal bins in order, and some have negative sizes.
        sizes = rng.permutation(np.repeat(rows[:, :d], rows[:, d], axis=0))
        clamped = bool((sizes < 0).any())
        yield Instance(
            suite,
            row["instance_name"],
            sizes.clip(min=0),
            numbers[1 : d + 1],
            published=int(row["best_overall"]),
            optimum=None if clamped or row["OPT"] == "-1" else int(row["OPT"]),
            clamped=clamped,
        )


def count_bins(instance: Instance, assignment: Ints) -> int:
    """Check a packing without the packer's help."""
    if assignment.shape != (len(instance.sizes),) or assignment.min() < 0:
        sys.exit(f"{instance.name}: not every item has a bin")
    loads = np.zeros((assignment.max() + 1, len(instance.capacity)), dtype=np.int64)
    np.add.at(loads, assignment, instance.sizes)
    if (loads > instance.capacity).any():
        sys.exit(f"{instance.name}: a bin overflows")
    return len(np.unique(assignment))


def solve(instance: Instance) -> Result:
    started = time.process_time()
    packing = fp.pack(instance.sizes, instance.capacity)
    seconds = time.process_time() - started
    if count_bins(instance, packing.assignment) != packing.bins:
        sys.exit(f"{instance.name}: the bins are miscounted")
    known = instance.optimum or instance.published
    if packing.lower_bound > (packing.bins if instance.clamped else min(known, packing.bins)):
        sys.exit(f"{instance.name}: the lower bound is above a known packing")
    return Result(instance, packing.bins, packing.lower_bound, seconds)


def largest_first(instance: Instance) -> Ints:
    return np.argsort(-np.linalg.norm(instance.sizes / instance.capacity, axis=1), kind="stable")


def first_fit_decreasing(instance: Instance) -> Ints:
    room = np.tile(instance.capacity, (len(instance.sizes), 1))
    assignment = np.zeros(len(instance.sizes), dtype=np.int64)
    for item in largest_first(instance):
        assignment[item] = (room >= instance.sizes[item]).all(axis=1).argmax()
        room[assignment[item]] -= instance.sizes[item]
    return assignment


def cp_sat(instance: Instance, seconds: float) -> Ints:
    """The assignment model, started from first fit decreasing. Building it is not timed."""
    from ortools.sat.python import cp_model

    assignment = first_fit_decreasing(instance)
    bins = range(assignment.max() + 1)
    model = cp_model.CpModel()
    used = [model.new_bool_var("") for _ in bins]
    holds: list[dict[int, cp_model.IntVar]] = [{} for _ in bins]
    for rank, item in enumerate(largest_first(instance)):
        # Against symmetry, the k-th largest item may use only the first k bins.
        for b in bins[: rank + 1]:
            holds[b][item] = model.new_bool_var("")
            model.add_hint(holds[b][item], bool(assignment[item] == b))
        model.add_exactly_one(holds[b][item] for b in bins[: rank + 1])
    for b in bins:
        model.add_hint(used[b], True)
        if b:
            model.add_implication(used[b], used[b - 1])
        for sizes, capacity in zip(instance.sizes.T, instance.capacity.tolist(), strict=True):
            weights = sizes[list(holds[b])].tolist()
            load = cp_model.LinearExpr.weighted_sum(list(holds[b].values()), weights)
            model.add(load <= capacity * used[b])
    model.minimize(sum(used))
    solver = cp_model.CpSolver()
    solver.parameters.max_time_in_seconds = seconds
    solver.parameters.num_workers = 1
    if solver.solve(model) in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        for b in bins:
            assignment[[item for item, held in holds[b].items() if solver.value(held)]] = b
    return assignment


def known_totals(results: list[Result]) -> tuple[int, int, int]:
    """Optimal, published and our bins, over the instances whose optimum is known."""
    known = [
        (r.instance.optimum, r.instance.published, r.bins) for r in results if r.instance.optimum
    ]
    optimum, published, ours = np.sum(known, axis=0).tolist()
    return optimum, published, ours


def report(suite: str, results: list[Result]) -> bool:
    """Print a suite's figures, and say whether it meets its targets."""
    bins, published = sum(r.bins for r in results), sum(r.instance.published for r in results)
    optimum, known_published, known_bins = known_totals(results)
    closed = (known_published - known_bins) / (known_published - optimum)
    print(f"{suite}: {len(results)} instances, {np.mean([r.seconds for r in results]):.3f} s each")
    print(f"  bins {bins}, published {published}, bound {sum(r.lower_bound for r in results)}")
    print(
        f"  fewer bins than published on {sum(r.bins < r.instance.published for r in results)},"
        f" more on {sum(r.bins > r.instance.published for r in results)}"
    )
    print(
        f"  optimum known on {sum(r.instance.optimum is not None for r in results)}, reached on"
        f" {sum(r.bins == r.instance.optimum for r in results)}: optimum {optimum},"
        f" published {known_published}, bins {known_bins}, gap closed {closed:.1%}"
    )
    if clamped := [r for r in results if r.instance.clamped]:
        print(
            f"  negative sizes made zero in {len(clamped)}: bins {sum(r.bins for r in clamped)},"
            f" bound {sum(r.lower_bound for r in clamped)}"
        )
    return bins < published and (suite == "Triplet" or closed >= GAP_TO_CLOSE)


def beside_cp_sat(results: list[Result]) -> dict[str, int]:
    """Total bins by method, on the first instance of each class and size that CP-SAT can try."""
    small = [r for r in results if len(r.instance.sizes) <= CP_SAT_MOST_ITEMS]
    subset = [r for r in small if r.instance.name.endswith("_0")]
    rival = [
        count_bins(r.instance, cp_sat(r.instance, max(MEAN_SECONDS, r.seconds))) for r in subset
    ]
    totals = {
        "first fit decreasing": sum(
            int(first_fit_decreasing(r.instance).max()) + 1 for r in subset
        ),
        "CP-SAT": sum(rival),
        "best published heuristic": sum(r.instance.published for r in subset),
        "fairpack": sum(r.bins for r in subset),
    }
    lead = np.subtract(rival, [r.bins for r in subset])
    print(
        f"Beside CP-SAT: {len(subset)} instances, {np.mean([r.seconds for r in subset]):.3f} s each"
    )
    print("  " + ", ".join(f"{method} {bins}" for method, bins in totals.items()))
    print(f"  fewer bins than CP-SAT on {(lead > 0).sum()}, more on {(lead < 0).sum()}")
    return totals


def draw(path: Path, results: dict[str, list[Result]], subset: dict[str, int]) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    colours = {"fairpack": "#1769aa", "best published heuristic": "#9aa5b1"}
    figure = Figure(figsize=(9, 3), layout="constrained")
    left, right = figure.subplots(1, 2)
    optimum, published, ours = np.array([known_totals(suite) for suite in results.values()]).T
    for offset, method, bins in (
        (-0.2, "best published heuristic", published),
        (0.2, "fairpack", ours),
    ):
        rows, excess = np.arange(len(results)) + offset, 100 * (bins / optimum - 1)
        bars = left.barh(rows, excess, 0.38, color=colours[method], label=method)
        left.bar_label(bars, fmt="%.2f%%", padding=3)
    left.set_yticks(range(len(results)), list(results))
    left.set_title("Bins over the optimum, where it is known", loc="left", fontsize=11)
    left.legend(frameon=False)
    rivals = {method: bins for method, bins in subset.items() if method != "fairpack"}
    excess = 100 * (np.array(list(rivals.values())) / subset["fairpack"] - 1)
    right.bar_label(right.barh(list(rivals), excess, 0.5, color="#9aa5b1"), fmt="%.1f%%", padding=3)
    right.set_title("Bins over fairpack, CP-SAT subset", loc="left", fontsize=11)
    for axes in (left, right):
        axes.invert_yaxis()
        axes.margins(x=0.2)
        axes.set_xticks([])
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    with rc_context({"svg.hashsalt": "fairpack"}):
        figure.savefig(path, metadata={"Date": None})


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cp-sat", action="store_true", help="also run CP-SAT on a subset")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw a chart; runs CP-SAT")
    options = parser.parse_args()
    folder = data_path("vector-packing")

    results = {suite: [solve(instance) for instance in read(folder, suite)] for suite in SUITES}
    missed = [suite for suite in SUITES if not report(suite, results[suite])]
    everything = [result for suite in SUITES for result in results[suite]]
    seconds = [result.seconds for result in everything]
    print(f"CPU time: mean {np.mean(seconds):.3f} s, longest {max(seconds):.3f} s", flush=True)
    if np.mean(seconds) > MEAN_SECONDS:
        missed.append("time")
    if options.cp_sat or options.chart:
        subset = beside_cp_sat(everything)
        if options.chart:
            draw(options.chart, results, subset)
    if missed:
        print("Missed:", ", ".join(missed))
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
