"""What admission by measured use gains, risks and costs.

    python benches/admission.py hosts     hosts needed against time over capacity, on real VMs
    python benches/admission.py live      the same month in one cluster, which learns and moves VMs
    python benches/admission.py memory    the rise in peak RSS from a week of samples
    python benches/admission.py speed     the yardstick's first case, with admission on

Exits 1 if a target is missed. The VMs are the trace GWA-T-12 of the Grid Workloads Archive,
graciously provided by Bitbrains IT Services Inc.
"""

import argparse
import csv
import gzip
import resource
import sys
from pathlib import Path
from time import process_time
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

import fairpack as fp
from peers import Ints
from public_data import data_path
from yardstick import CHURN, churn

Policy = fp.Reserved | fp.Unchecked | fp.Volatile | fp.Reclaim
Floats = NDArray[np.float64]

SLOT = 300
DAY = 86_400
WEEK = 7 * DAY
LEARNING_SLOTS = WEEK // SLOT + 1
SHUFFLES, LIVE_SHUFFLES = 50, 5

MAX_HOST_SHARE, MAX_OVER = 0.5, 0.005
MAX_MEGABYTES = 200

FAMILIES: dict[str, dict[str, Policy]] = {
    "Reserved": {"": fp.Reserved()},
    "Unchecked, by cap": {f"{cap}x": fp.Unchecked(cap) for cap in (2, 3, 4)},
    "Volatile, by factor": {f"{factor}": fp.Volatile(factor) for factor in (0.8, 0.5, 0.3, 0.2)},
    "Reclaim(0.8), by percentile": {
        f"p{p}": fp.Reclaim(percentile=p) for p in (100, 99, 95, 90, 50)
    },
    "Reclaim(1.0), by percentile": {f"p{p}": fp.Reclaim(1, percentile=p) for p in (100, 99, 95)},
}


class Outcome(NamedTuple):
    hosts: float
    over: float  # the part of all host-slots in which use is over capacity

    def __str__(self) -> str:
        return f"{self.hosts:6.1f} {self.over:6.2%}"


class Outcomes(NamedTuple):
    """By order of arrival. Neighbours in the file often peak together."""

    shuffled: Outcome  # the mean
    worst_shuffle: Outcome
    largest_first: Outcome
    file_order: Outcome
    file_spread: Outcome  # with the spread strategy, on the fewest hosts that take every VM


def read_vms(folder: Path) -> tuple[Ints, Floats]:
    """Each VM's provisioned MHz, and its use by slot, with NaN where a sample is missing."""
    with (folder / "vms.csv").open() as file:
        requests = {row["vm"]: int(row["cpu_mhz"]) for row in csv.DictReader(file)}
    with gzip.open(folder / "usage_cpu_mhz.csv.gz", "rt") as file:
        _, *rows = csv.reader(file)
    used = np.array([[float(cell or "nan") for cell in row[1:]] for row in rows])
    return np.array([requests[row[0]] for row in rows]), used


def learn(policy: Policy, requests: Ints, used: Floats) -> Ints:
    """What the engine charges each VM after the samples. Each has a node of its own."""
    cluster = fp.Cluster(fp.Config(admission={"cpu": policy}))
    size, names = int(requests.max()), [str(vm) for vm in range(len(requests))]
    cluster.add_nodes(fp.Node(name, {"cpu": size, "seat": 1}) for name in names)
    rows = cluster.place({"cpu": requests, "seat": 1}, now=0)
    for slot, samples in enumerate(used.T):
        seen = ~np.isnan(samples)
        cluster.report_usage(rows.ids[seen], {"cpu": samples[seen].astype(np.int64)}, slot * SLOT)
    return np.array([size - cluster.free(node)["cpu"] for node in rows.nodes])


def judge(policy: Policy, requests: Ints, used: Floats, host: int) -> Outcomes:
    """Learn from the first week, pack by what was learned, and watch the other weeks."""
    if isinstance(policy, fp.Volatile | fp.Reclaim):
        asks, policy = learn(policy, requests, used[:, :LEARNING_SLOTS]), fp.Reserved()
    else:
        asks = requests
    later = np.nan_to_num(used[:, LEARNING_SLOTS:])

    def pack(order: Ints, strategy: Literal["binpack", "spread"] = "binpack") -> Outcome:
        cluster = fp.Cluster(fp.Config(strategy, admission={"cpu": policy}))
        # Binpack leaves spare hosts empty. Spread would use them, so it gets one at a time.
        fleet = [fp.Node(str(at), {"cpu": host}) for at in range(len(asks))]
        for more in fleet if strategy == "spread" else [fleet]:
            cluster.add_nodes(more)
            with cluster.trial():
                rows = cluster.place({"cpu": asks[order]}, now=0)
            if rows.ids.min() >= 0:
                break
        load = np.array([later[order[rows.nodes == node]].sum(axis=0) for node in set(rows.nodes)])
        return Outcome(len(load), (load > host).mean())

    rng, file_order = np.random.default_rng(1), np.arange(len(asks))
    shuffles = [pack(rng.permutation(file_order)) for _ in range(SHUFFLES)]
    return Outcomes(
        Outcome(*np.mean(shuffles, axis=0)),
        max(shuffles, key=lambda outcome: outcome.over),
        pack(np.argsort(-asks, kind="stable")),
        pack(file_order),
        pack(file_order, "spread"),
    )


def bitbrains(options: argparse.Namespace) -> tuple[Ints, Floats]:
    """The trace from the chosen week on, followed by the weeks before it."""
    requests, used = read_vms(data_path("bitbrains"))
    if options.host < requests.max():
        sys.exit(f"--host must be at least {requests.max()}, the largest VM")
    return requests, np.roll(used, (1 - options.week) * WEEK // SLOT, axis=1)


def meets_target(ours: Outcome, reserved_hosts: float) -> bool:
    return bool(ours.hosts <= MAX_HOST_SHARE * reserved_hosts and ours.over < MAX_OVER)


def hosts(options: argparse.Namespace) -> bool:
    requests, used = bitbrains(options)
    print(f"{'Hosts, and host-slots over':33}", *(f"{name:>14}" for name in Outcomes._fields))
    outcomes = {}
    for family, policies in FAMILIES.items():
        for label, policy in policies.items():
            found = outcomes[policy] = judge(policy, requests, used, options.host)
            print(f"{family:28}{label:5}", *(f"{outcome!s:>14}" for outcome in found), flush=True)
    if options.chart:
        draw(options.chart, outcomes)
    ours, reserved = outcomes[fp.Reclaim()], outcomes[fp.Reserved()]
    orders = ("shuffled", "worst_shuffle", "largest_first", "file_order")
    return all(meets_target(getattr(ours, by), getattr(reserved, by).hosts) for by in orders)


class Fleet:
    """One cluster in which each VM is a service, and the control plane that runs it."""

    def __init__(self, policy: Policy, requests: Ints, host: int, homes: Ints) -> None:
        self.cluster = fp.Cluster(fp.Config(admission={"cpu": policy}))
        self.cluster.add_nodes(fp.Node(str(at), {"cpu": host}) for at in np.unique(homes))
        groups = [fp.Group("vm", resources={"cpu": int(request)}) for request in requests]
        self.cluster.submit((fp.Job(str(vm), [group]) for vm, group in enumerate(groups)), now=0)
        running = [fp.Adoption(str(home), str(vm), "vm", 0) for vm, home in enumerate(homes)]
        self.ids, self.homes = self.cluster.adopt(running, now=0).ids.copy(), homes.copy()

    def report(self, samples: Floats, now: float) -> None:
        seen = ~np.isnan(samples)
        self.cluster.report_usage(self.ids[seen], {"cpu": samples[seen].astype(np.int64)}, now)

    def carry_out(self, plan: fp.RebalancePlan, now: float) -> int:
        """Run rounds until the moves are over, and count those that happened."""
        self.cluster.move(plan.moves, now)
        moved = 0
        while (step := self.cluster.schedule(now)).placed or step.stopped:
            self.cluster.finish(step.stopped.ids, now=now)
            for new in step.placed:
                vm = int(str(new.job))
                self.ids[vm], self.homes[vm] = new.id, int(new.node)
            moved += len(step.placed)
        if step.waiting:
            sys.exit("a VM was stopped and not started again")
        return moved

    def consolidate(self, now: float) -> int:
        """Empty and remove hosts until no more can go, and count the moves."""
        moved = 0
        while (plan := self.cluster.rebalance("consolidate", len(self.ids))).moves:
            moved += self.carry_out(plan, now)
            if self.cluster.remove_nodes(plan.freed, now):
                sys.exit("a host that was to be emptied still had VMs")
        return moved


class Month(NamedTuple):
    hosts: float
    over: float
    first_moves: float  # to consolidate, after the first week
    moves_a_day: float  # to relieve hosts, from then on


def run_month(policy: Policy, requests: Ints, used: Floats, host: int, homes: Ints) -> Month:
    """Report the first week, consolidate, and relieve the hosts that are left after each report."""
    fleet = Fleet(policy, requests, host, homes)
    for slot in range(LEARNING_SLOTS):
        fleet.report(used[:, slot], slot * SLOT)
    first_moves = fleet.consolidate(WEEK)
    count, later = len(fleet.cluster.nodes()), range(LEARNING_SLOTS, used.shape[1])
    over = moves = 0
    for slot in later:
        # A slot counts before it is reported, so a move helps from the next one on.
        over += int((np.bincount(fleet.homes, np.nan_to_num(used[:, slot])) > host).sum())
        fleet.report(used[:, slot], slot * SLOT)
        if fleet.cluster.overloaded():
            moves += fleet.carry_out(fleet.cluster.rebalance("relieve"), slot * SLOT)
    return Month(count, over / (count * len(later)), first_moves, moves * DAY / SLOT / len(later))


def binpack(asks: Ints, order: Ints, host: int) -> Ints:
    """The number of each VM's host, when they arrive in this order."""
    cluster = fp.Cluster()
    cluster.add_nodes(fp.Node(str(at), {"cpu": host}) for at in range(len(asks)))
    homes = np.empty_like(order)
    homes[order] = cluster.place({"cpu": asks[order]}, now=0).nodes.astype(np.int64)
    return homes


def live(options: argparse.Namespace) -> bool:
    (requests, used), host, policy = bitbrains(options), options.host, fp.Reclaim()
    rng, file_order = np.random.default_rng(1), np.arange(len(requests))
    shuffles = [rng.permutation(file_order) for _ in range(LIVE_SHUFFLES)]
    starts = {"charges": learn(policy, requests, used[:, :LEARNING_SLOTS]), "requests": requests}
    print(f"{'Packed by':24} Reserved  Hosts   Over  First moves  Moves a day")
    is_met = True
    for start, asks in starts.items():
        orders = {f"shuffle {at}": order for at, order in enumerate(shuffles, 1)}
        orders |= {"largest first": np.argsort(-asks, kind="stable"), "file order": file_order}
        for name, order in orders.items():
            reserved = len(np.unique(binpack(requests, order, host)))
            month = run_month(policy, requests, used, host, binpack(asks, order, host))
            outcome = Outcome(month.hosts, month.over)
            is_met &= meets_target(outcome, reserved)
            moves = f"{month.first_moves:12} {month.moves_a_day:12.2f}"
            print(f"{start:10}{name:14} {reserved:8} {outcome} {moves}", flush=True)
    return is_met


def draw(path: Path, outcomes: dict[Policy, Outcomes]) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 4), layout="constrained")
    panels = figure.subplots(1, 2, sharex=True, sharey=True)
    titles = {"shuffled": "VMs arrive shuffled", "file_order": "VMs arrive in file order"}
    colours = ["#333333", "#7b8794", "#d9822b", "#1769aa", "#3aa58b"]
    offsets = [(0, 0), (0, 7), (10, 3), (-13, -3), (-14, -3)]
    crowded = {fp.Reclaim(): (0, -13), fp.Reclaim(percentile=100): (16, -3)}
    for axes, (order, title) in zip(panels, titles.items(), strict=True):
        for family, colour, offset in zip(FAMILIES, colours, offsets, strict=True):
            policies = FAMILIES[family]
            found = [getattr(outcomes[policy], order) for policy in policies.values()]
            points = [(outcome.hosts, 100 * outcome.over) for outcome in found]
            axes.plot(*zip(*points, strict=True), "o-", color=colour, label=family, clip_on=False)
            for (label, policy), point in zip(policies.items(), points, strict=True):
                if point[1] < 0.005:  # on the axis, where labels would overlap
                    continue
                style = {"c": colour, "size": 8, "ha": "center", "textcoords": "offset points"}
                axes.annotate(label, point, crowded.get(policy, offset), **style)
        axes.set_title(title, loc="left", fontsize=11)
        axes.set_xlabel("Hosts needed")
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_yscale("symlog", linthresh=0.1, linscale=0.5)
    panels[0].yaxis.set_major_formatter("{x:g}%")
    panels[0].set(ylabel="Host-slots over capacity", xlim=(8, None), ylim=(0, 40))
    panels[0].legend(frameon=False)
    with rc_context({"svg.hashsalt": "fairpack", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def peak_megabytes() -> float:
    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6


def memory(options: argparse.Namespace) -> bool:
    count, rng = 100_000, np.random.default_rng(1)
    cluster = fp.Cluster(fp.Config(admission={"cpu": fp.Reclaim(), "memory": fp.Reclaim()}))
    cluster.add_nodes(fp.Node(str(at), {"cpu": 20_000, "memory": 20_000}) for at in range(5000))
    ids = cluster.place({"cpu": np.full(count, 1000), "memory": 1000}, now=0).ids
    before, began, times = peak_megabytes(), process_time(), range(0, WEEK + 1, options.step)
    for now in times:
        cpu, ram = rng.integers(0, 1000, (2, count))
        cluster.report_usage(ids, {"cpu": cpu, "memory": ram}, now=now)
    rise, seconds = peak_megabytes() - before, process_time() - began
    print(f"{len(times)} reports of two resources for {count:,} allocations")
    print(f"peak RSS rose {rise:.0f} MB; {seconds / len(times) * 1000:.0f} ms of CPU a report")
    cpu = cluster.utilisation()["cpu"]
    if not 0 < cpu.charged < cpu.requested == 1000 * count:
        sys.exit("nothing was learned, so no history was kept")
    return rise < MAX_MEGABYTES


def speed(_: argparse.Namespace) -> bool:
    case, ratios = CHURN[0], {}
    for preset in ("reserved", "dense"):
        config = fp.Config(admission=fp.ADMISSION_PRESETS[preset])
        runs = [churn(case, seed, config) for seed in range(1, 6)]
        ratios[preset] = np.median([run.ours / run.peer for run in runs])
        print(f"{case.case}, {preset}: {ratios[preset]:.1f}x the NumPy placer", flush=True)
    return bool(ratios["dense"] >= case.target / 2)


def main() -> int:
    parts = {"hosts": hosts, "live": live, "memory": memory, "speed": speed}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--host", type=int, default=96_000, metavar="MHZ", help="a host's CPU")
    parser.add_argument("--week", type=int, default=1, choices=range(1, 5), help="to learn from")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="draw the hosts' trade-off")
    parser.add_argument(
        "--step", type=int, default=SLOT, help="seconds between reports, for memory"
    )
    options = parser.parse_args()
    is_met = parts[options.part](options)
    print("Target met" if is_met else "Target missed")
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
