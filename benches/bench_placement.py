"""The yardstick's work under pytest-benchmark, to compare one commit with another.

pytest benches --benchmark-autosave --benchmark-compare
"""

import pytest

from nomad_workloads import WORKLOADS, make_jobs, make_nodes
from yardstick import CHURN, Workload, place_jobs, prepare, prepare_jobs


@pytest.mark.parametrize("spec", CHURN, ids=lambda spec: spec.case)
def test_churn(benchmark, spec):
    results = benchmark.pedantic(Workload.run, setup=lambda: ((prepare(spec, 1),), {}), rounds=3)
    assert sum((rows.ids >= 0).sum() for rows in results) >= 0.98 * spec.placements


@pytest.mark.parametrize("workload", WORKLOADS)
def test_jobs(benchmark, workload):
    nodes, jobs = make_nodes(10_000), make_jobs(workload, jobs=40, count=100)
    placed = benchmark.pedantic(
        place_jobs, setup=lambda: (prepare_jobs(nodes, workload, jobs), {}), rounds=5
    )
    assert placed == 4000
