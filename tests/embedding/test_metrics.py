import json
import logging
import sys

import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families

import fairpack as fp
from support.builders import cluster_of, job, node, run

AWKWARD = 'a"n\\a}'


@pytest.fixture
def cluster():
    """One each complete, failed, lost, stopping (preempted) and pending, and three running."""
    cluster = cluster_of(
        node("a", cpu=4000), node("b", cpu=1000, pool="spare"), preemption=fp.Preemption()
    )
    for status in ("complete", "failed"):
        cluster.finish(cluster.place({"cpu": 1}, now=0).ids, status, now=0)
    cluster.place({"cpu": 1}, pool="spare", now=0)
    cluster.set_node_status("b", "down", now=0)
    low = run(cluster, job("low", count=6, priority=10, user=AWKWARD)).placed
    cluster.report_usage(low.ids, {"cpu": 100}, now=0)
    run(cluster, job("high", priority=90, user=AWKWARD))
    return cluster


def test_the_figures(cluster):
    metrics = cluster.metrics()
    assert json.loads(json.dumps(metrics)) == metrics
    assert metrics["allocations_created_total"] == 8
    assert metrics["allocations_ended_total"] == {"complete": 1, "failed": 1, "lost": 1}
    assert (metrics["preemptions_total"], metrics["rounds_total"]) == (1, 2)
    assert metrics["round_seconds_total"] > 0
    assert metrics["allocations"] == {"pending": 1, "running": 3, "stopping": 1}
    assert metrics["waiting"] == cluster.schedule(now=0).waiting == 3
    assert metrics["jobs"] == {"current": 2, "stopped": 0}
    assert (metrics["nodes"]["default"]["ready"], metrics["nodes"]["spare"]["down"]) == (1, 1)
    amounts = ("usable", "requested", "used")
    assert [metrics[f"resource_{a}"]["default"]["cpu"] for a in amounts] == [4000, 5000, 400]
    assert metrics["user_running"]["default"][AWKWARD]["cpu"] == 4000


def test_counters_are_part_of_the_state(cluster):
    def lasting(cluster):
        return {key: value for key, value in cluster.metrics().items() if "round" not in key}

    before = lasting(cluster)
    with cluster.trial():
        cluster.finish(cluster.allocations().ids, "failed", now=0)
        assert cluster.metrics()["allocations_ended_total"]["failed"] == 6
    assert lasting(cluster) == lasting(fp.Cluster.restore(cluster.snapshot())) == before


def scrape(cluster, **options):
    registry = CollectorRegistry()
    registry.register(fp.metrics.Collector(cluster, **options))
    return {f.name: f for f in text_string_to_metric_families(generate_latest(registry).decode())}


def test_prometheus_reads_it_back(cluster):
    families = scrape(cluster)
    assert len(families) == len(fp.metrics.SERIES)
    assert families["fairpack_preemptions"].type == "counter"
    assert families["fairpack_waiting"].type == "gauge"
    metrics = cluster.metrics()
    for sample in (sample for family in families.values() for sample in family.samples):
        name = sample.name.removeprefix("fairpack_")
        value = metrics[name]
        for label in fp.metrics.SERIES[name].labels:
            value = value[sample.labels[label]]
        assert sample.value == value
    assert AWKWARD in {sample.labels["user"] for sample in families["fairpack_user_dru"].samples}


def test_an_empty_cluster_under_another_prefix():
    families = scrape(fp.Cluster(), prefix="edge", users=False)
    assert families["edge_waiting"].samples[0].value == 0
    assert not any("user" in name for name in families)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "prometheus_client", None)
    with pytest.raises(fp.FairpackError, match="`prometheus` extra"):
        fp.metrics.Collector(fp.Cluster())


def test_the_library_logs_and_does_not_print(caplog, capfd):
    caplog.set_level(logging.DEBUG, "fairpack")
    cluster = cluster_of(node("n"))
    cluster.finish(cluster.place({"cpu": 1}, now=0).ids, now=0)
    run(cluster, job(count=9))
    cluster.set_node_status("n", "down", now=0)
    assert [r.getMessage() for r in caplog.records if r.name == "fairpack.cluster"] == [
        "round: <Plan: 8 placed, 0 stopped, 1 waiting>",
        "8 allocations were lost with nodes that went down",
    ]
    assert capfd.readouterr() == ("", "")
