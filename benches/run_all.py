"""Runs every benchmark behind a figure in the docs, and exits 1 if any misses its target.

It takes over half an hour, and needs FAIRPACK_DATA, KUBE_BIN and a Nomad binary. Each can be run
alone.
"""

import subprocess
import sys
from pathlib import Path

BENCHMARKS = [
    "yardstick.py churn",
    "yardstick.py nomad",
    "growth.py",
    "cliffs.py",
    "fair_share.py",
    "exhaustive.py settling",
    "exhaustive.py gangs",
    "rolling_update.py",
    "service_growth.py",
    "price_flip.py",
    "admission.py hosts",
    "admission.py live",
    "admission.py memory",
    "admission.py speed",
    "durable.py",
    "failover.py",
    "soak.py",
    "simulation.py",
    "files.py",
    "what_if.py",
    "sizing.py",
    "gpu_packing.py --cp-sat",
    "plain_packing.py",
    "rebalance.py gain",
    "rebalance.py cost",
    "rebalance_search.py",
    "vector_packing.py --cp-sat",
    "replay.py",
    "replay.py --policies",
    "replay.py --logs",
    "gpu_sharing.py",
    "kubernetes_feasibility.py",
    "kubernetes_scenarios.py",
    "kubernetes_speed.py",
    "kubernetes_dump.py",
]


def main() -> int:
    missed = []
    for benchmark in BENCHMARKS:
        print(f"\n== {benchmark}", flush=True)
        script, *arguments = benchmark.split()
        if subprocess.call([sys.executable, Path(__file__).with_name(script), *arguments]):
            missed.append(benchmark)
    print(f"\nMissed or failed: {', '.join(missed) or 'none'}")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
