"""Whether a cluster in PostgreSQL survives faults, and what a commit and a take-over cost there.

    python benches/failover.py faults      1,000 faults under load, and a check of every call
    python benches/failover.py commit      a small commit, against a bare INSERT and COMMIT
    python benches/failover.py take-over   with 1,000,000 allocations, against opening afresh

With no argument it runs all three. It starts its own servers on loopback. Exits 1 on a miss.
`faults --defect NAME` breaks the store on purpose, and should miss.
"""

import argparse
import itertools
import sys
from collections import Counter
from pathlib import Path
from time import perf_counter

import numpy as np
import psycopg

import fairpack as fp
from durable import compare_take_over

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.failover_faults import Episode, draw_faults
from support.failover_service import DEFECTS
from support.postgres_server import PostgresServer

COMMIT_TARGET = 2
FAULTS_PER_CLUSTER = 25


def faults(options: argparse.Namespace) -> bool:
    drawn, counts, broken = draw_faults(options.faults, options.seed), Counter(), []
    start = perf_counter()
    with PostgresServer() as server:
        for at in range(0, len(drawn), FAULTS_PER_CLUSTER):
            episode = Episode(server, f"{options.seed}/{at}", options.defect)
            outcome = episode.run(drawn[at : at + FAULTS_PER_CLUSTER])
            counts += outcome.counts
            broken += outcome.violations
            server.execute("TRUNCATE fairpack_clusters, fairpack_log, fairpack_parts")
    for fault, count in sorted(Counter(drawn).items()):
        print(f"{count:5} {fault}")
    unanswered = counts["began"] - counts["returned"] - counts["not stored"] - counts["unknown"]
    print(
        f"{len(drawn):,} faults in {perf_counter() - start:.0f} s, with {counts['took over']:,} "
        f"take-overs and at least {counts['compactions']:,} compactions\n"
        f"{counts['began']:,} calls: {counts['returned']:,} returned, {counts['not stored']:,} "
        f"were not stored, {counts['unknown']:,} were left in doubt, and {unanswered:,} died "
        f"with their process; {counts['repeated']:,} repeated a key\n"
        f"{len(broken):,} violations"
    )
    for promise, count in Counter(promise for promise, _ in broken).items():
        print(f"  {count:,} of: {promise}. For example, {dict(broken)[promise]}")
    return not broken


def commit_ratio(server: PostgresServer, turn_count: int) -> float:
    """Each takes turns of 50 with the others, so that all meet the same machine."""
    url = server.url()
    with fp.Cluster.open(url) as cluster, psycopg.connect(url) as bare, server.connect() as auto:
        cluster.add_nodes(fp.Node(f"n{i}", {"cpu": 64_000, "memory": 256_000}) for i in range(1000))
        auto.execute("CREATE TABLE bare (number bigint PRIMARY KEY, bytes bytea)")
        ask, numbers = {"cpu": 100, "memory": 256}, itertools.count()
        for _ in range(2):
            cluster.place(ask, now=0)
        last = "SELECT effects FROM fairpack_log ORDER BY number DESC LIMIT 1"
        [(payload,)] = server.execute(last)

        def insert(connection: psycopg.Connection) -> None:
            connection.execute("INSERT INTO bare VALUES (%s, %b)", (next(numbers), payload))
            connection.commit()

        calls = (lambda: cluster.place(ask, now=0), lambda: insert(bare), lambda: insert(auto))
        turns = np.zeros((turn_count, len(calls)))
        for turn, at in np.ndindex(turns.shape):
            start = perf_counter()
            for _ in range(50):
                calls[at]()
            turns[turn, at] = (perf_counter() - start) / 50
    ours, explicit, implicit = turns.mean(axis=0) * 1e6
    print(
        f"place of one row ({len(payload)} bytes): {ours:.0f} µs, which is {ours / explicit:.2f} "
        f"times INSERT and COMMIT ({explicit:.0f} µs), and {ours / implicit:.2f} times an INSERT "
        f"in autocommit ({implicit:.0f} µs)"
    )
    return ours / min(explicit, implicit)


def commit(_: argparse.Namespace) -> bool:
    """Without fsync too, as the wait for the disk hides the rest."""
    ratios = []
    for fsync, turn_count in (("on", 20), ("off", 200)):
        print(f"fsync {fsync}: ", end="")
        with PostgresServer(fsync=fsync) as server:
            ratios.append(commit_ratio(server, turn_count))
    return max(ratios) <= COMMIT_TARGET


def take_over(_: argparse.Namespace) -> bool:
    with PostgresServer(fsync="on") as server:
        return compare_take_over(server.url())


def main() -> int:
    parts = {"faults": faults, "commit": commit, "take-over": take_over}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", nargs="?", choices=parts)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--defect", choices=DEFECTS)
    options = parser.parse_args()
    passed = [parts[name](options) for name in ([options.part] if options.part else parts)]
    return not all(passed)


if __name__ == "__main__":
    sys.exit(main())
