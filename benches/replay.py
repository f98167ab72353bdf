"""Replays each public trace in full, checks the results independently, and times the largest.

Exits 1 if a check fails or a job costs more than 2 NumPy placements. With --policies, it prints
the comparison of docs/replay.md instead, and writes its report to replay.html. With --logs, it
compares three policies on two more logs.
"""

import sys
import time
import warnings
from pathlib import Path

import fairpack as fp
from fairpack.messages.wording import duration
from fairpack.sim.report.figures import percent
from peers import numpy_placement
from public_data import data_path

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support import replay_checks as checks

TARGET = 2.0
FLEETS = {
    "KTH": None,
    "NASA": None,
    "LCG": checks.uniform(250, cpu=8000),
    "MetaCentrum": checks.metacentrum_nodes(),
    "DLRM": checks.dlrm_nodes(4000),
}
POLICIES = ("fcfs", "backfill", "fair", "fair+backfill", "fair+backfill+preempt")
# In the MetaCentrum log, these jobs account for most of the light users' waiting.
BURST_USER, BURST_CPU = "503", 32_000


def timed(call, *arguments, **options):
    start = time.thread_time()
    return call(*arguments, **options), time.thread_time() - start


def check_whole_trace(name):
    path = data_path(checks.LOGS[name])
    trace = fp.formats.load_trace(path)
    nodes = FLEETS[name] or trace.nodes
    result, seconds = timed(fp.sim.replay, trace, nodes)
    summary, faults = result.summary, checks.faults(result, trace, nodes)
    skipped, rows = sum(each.count for each in summary.skipped), len(checks.raw_rows(path))
    if summary.jobs + skipped != rows:
        faults.append(f"only {summary.jobs + skipped} of {rows} rows are accounted for")
    print(
        f"{name:12} {summary.finished:8,} jobs ran, {summary.never_fit} never fit, "
        f"{skipped:4,} rows left out, {len(nodes):6,} nodes, {seconds:5.1f} s, "
        f"{len(faults)} faults",
        *faults[:5],
    )
    return not faults


def time_first_come_first_served():
    path = data_path(checks.LOGS["LCG"])
    trace, reading = timed(fp.formats.load_trace, path)
    unit = numpy_placement(time.thread_time)
    result, seconds = timed(fp.sim.replay, trace, "250x8", policy="fcfs")
    unit = min(unit, numpy_placement(time.thread_time))  # The less disturbed is harder to meet.
    cost = seconds / len(trace.jobs) / unit
    is_same = checks.starts_of(result) == checks.first_come_first_served(
        checks.raw_rows(path), 2000
    )
    print(
        f"LCG, first come first served: start times {'match' if is_same else 'DIFFER FROM'} a "
        f"plain loop's; {seconds:.1f} s, or {cost:.2f} NumPy placements of {1e6 * unit:.1f} us a "
        f"job (target {TARGET:g}); reading the file adds {reading / len(trace.jobs) / unit:.2f}"
    )
    return is_same and cost <= TARGET


def compare_policies():
    trace = fp.formats.load_trace(data_path(checks.LOGS["MetaCentrum"]))
    runs = [fp.sim.replay(trace, FLEETS["MetaCentrum"], policy=policy) for policy in POLICIES]
    fp.sim.write_report("replay.html", runs)
    for run in runs:
        summary = run.summary
        waits = (summary.light.wait, summary.heavy.wait)
        cells = [duration(value) for wait in waits for value in (wait.mean, wait.p90)]
        cells += [f"{summary.preemptions:,}", percent(summary.work_lost)]
        print(f"| `{run.name}` | {' | '.join(cells)} |")
    print()
    for run in runs:
        print(f"| `{run.name}` | {' | '.join(map(duration, light_waits(run)))} |")


def compare_on_other_logs():
    for name, load in ("KTH", 1), ("NASA", 1.6):
        trace = fp.formats.load_trace(data_path(checks.LOGS[name]))
        for policy in ("backfill", *POLICIES[-2:]):
            summary = fp.sim.replay(trace, policy=policy, load=load).summary
            waits = summary.light.wait.mean, summary.all.wait.mean, summary.all.wait.max
            cells = [name, f"`{policy}`", *map(duration, waits), percent(summary.work_lost)]
            print(f"| {' | '.join(cells)} |", flush=True)


def light_waits(run):
    """The mean wait of the burst, and that of the light users' other jobs."""
    jobs, summary = run.jobs, run.summary
    is_burst = (jobs["user"] == BURST_USER) & (jobs["resources.cpu"] == BURST_CPU)
    burst = jobs["wait"][is_burst]
    rest = summary.light.wait.mean * summary.light.jobs - burst.sum()
    return burst.mean(), rest / (summary.light.jobs - len(burst))


if __name__ == "__main__":
    warnings.filterwarnings("ignore", ".*left out rows")
    if sys.argv[1:] == ["--policies"]:
        compare_policies()
    elif sys.argv[1:] == ["--logs"]:
        compare_on_other_logs()
    else:
        passed = [time_first_come_first_served(), *map(check_whole_trace, FLEETS)]
        sys.exit(0 if all(passed) else 1)
