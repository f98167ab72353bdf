import numpy as np
import pytest
from msgspec.structs import replace

import fairpack as fp
from fairpack.formats import Trace, TraceJob
from fairpack.sim import replay, synthetic_nodes, synthetic_trace
from fairpack.sim.replays.timeline import step_means
from support.replay_checks import faults, starts_of, uniform


def job(id, submit, runtime, cores=1, user="ana", **fields):
    return TraceJob(id, submit, runtime, {"cpu": 1000 * cores}, user, **fields)


def row(result, id):
    at = result.jobs["id"].tolist().index(id)
    return {name: column[at] for name, column in result.jobs.items()}


BLOCKED = [
    job("first", 0, 100, 3, expected_runtime=100),
    job("wide", 1, 100, 4, expected_runtime=100),
    job("long", 2, 500, 1, expected_runtime=500),
    job("short", 3, 50, 1, expected_runtime=50),
]
HOG = [job("a1", 0, 1000), job("a2", 0, 1000), job("a3", 0, 1000), job("b", 250, 10, user="bo")]


def test_first_come_first_served_lets_nothing_overtake():
    result = replay(BLOCKED, "1x4", policy="fcfs")
    assert starts_of(result) == {"first": 0, "wide": 100, "long": 200, "short": 200}


def test_backfill_takes_only_what_does_not_delay_the_first_in_line():
    config = fp.Config(fair_share=fp.FairShare(hold_after=0))
    result = replay(BLOCKED, "1x4", config, policy="backfill")
    assert starts_of(result) == {"first": 0, "wide": 100, "long": 200, "short": 3}


def test_fair_share_moves_a_light_user_ahead():
    assert starts_of(replay(HOG, "1x1", policy="fcfs"))["b"] == 3000
    assert starts_of(replay(HOG, "1x2", policy="fair"))["b"] == 1000


def test_preemption_with_delays():
    result = replay(HOG, "1x2", policy="fair+preempt", start_delay=5, stop_delay="20s")
    assert (row(result, "b")["start"], row(result, "b")["wait"]) == (275, 25)
    victim = row(result, "a2")
    assert (victim["start"], victim["lost"], victim["preemptions"]) == (5, 245, 1)
    assert (victim["finish"], victim["wait"]) == (1290, 45)
    assert result.summary.work_lost == pytest.approx(245 / (3010 + 245))


def test_a_checkpoint_keeps_part_of_the_work():
    victim = row(replay(HOG, "1x2", policy="fair+preempt", checkpoint=100), "a2")
    assert (victim["lost"], victim["finish"]) == (50, 260 + 800)


def test_a_job_wider_than_a_node_is_a_gang():
    wide = TraceJob("wide", 1, 10, {"cpu": 10_000, "memory": 1000}, divisible=True)
    result = replay([job("small", 0, 50, 3), wide], "3x4x1GiB")
    parts = result.allocations
    assert parts["resources.cpu"].tolist() == [3000, 4000, 4000, 2000]
    assert parts["resources.memory"].tolist() == [0, 400, 400, 200]
    assert parts["start"].tolist() == [0, 50, 50, 50]


def test_a_gang_is_cut_to_suit_a_mixed_fleet():
    nodes = uniform(1, "big", cpu=8000) + uniform(2, "small", cpu=2000)
    result = replay([job("all", 0, 10, 12, divisible=True)], nodes)
    assert result.allocations["resources.cpu"].tolist() == [2000] * 6


def test_what_cannot_run_is_counted_and_blocks_nobody():
    jobs = [
        job("huge", 0, 5, 9),
        job("bad", 0, 5, priority=10**10),
        job("none", 0, 0),
        job("ok", 0, 5),
    ]
    result = replay(jobs, "1x4", policy="fair")
    summary = result.summary
    assert (summary.jobs, summary.finished, summary.never_fit) == (2, 1, 1)
    assert [each.first[:8] for each in summary.skipped] == ["job none", "job bad,"]
    assert np.isnan(row(result, "huge")["start"])


def test_a_replay_in_which_nothing_fits_still_reports(tmp_path):
    result = replay([job("huge", 0, 5, 9)], "1x4")
    assert (result.summary.all, result.summary.utilisation) == (None, {"cpu": 0})
    fp.sim.write_report(tmp_path / "out.html", result)


def test_a_limit_per_node_holds_across_the_rows_of_a_service():
    times = [(0, 100), (0, 100), (1, 100), (2, 100), (3, 100), (90_000, 100)]
    jobs = [
        job(f"j{at}", *span, cores=1 + at % 2, service="web", max_per_node=2)
        for at, span in enumerate(times)
    ]
    assert list(starts_of(replay(jobs, "2x64")).values()) == [0, 0, 1, 2, 100, 90_000]


def test_overcommit_follows_recorded_use():
    jobs = [job(f"j{at}", at, 20_000, 4, used={"cpu": 0.6}) for at in range(2)]
    assert starts_of(replay(jobs, "1x7"))["j1"] == 20_000
    reclaim = fp.Config(admission={"cpu": fp.Reclaim(1.0, window="1h")})
    assert 3600 <= starts_of(replay(jobs, "1x7", reclaim))["j1"] <= 7200
    unchecked = replay(jobs, "1x4", fp.Config(admission={"cpu": fp.Unchecked()})).summary
    assert unchecked.overloaded == pytest.approx(1, abs=0.02)


def test_figures():
    jobs = [job("a", 0, 100, 3), job("b", 0, 5, 2, "bo"), job("c", 0, 100, 3)]
    result = replay(jobs, "2x4", policy="backfill")
    assert starts_of(result) == {"a": 0, "b": 0, "c": 5}
    summary = result.summary
    assert summary.utilisation == {"cpu": pytest.approx(610 / 8 / 105)}
    assert (summary.all.wait.mean, summary.all.wait.p50, summary.all.wait.max) == (5 / 3, 0, 5)
    assert (summary.light.jobs, summary.heavy.work) == (1, pytest.approx(600 / 610))
    assert (list(summary.by_user), list(summary.by_size)) == (["ana", "bo"], ["2-4 cores"])
    assert summary.by_user["ana"].slowdown.max == 1.05
    # Nearly all of the time, each node has one core free, which suits nobody.
    assert summary.fragmentation["cpu"] == pytest.approx(0.25, abs=0.01)
    assert np.mean(result.timeline.waiting) == pytest.approx(5 / 105, abs=1e-4)
    assert np.mean(result.timeline.shares["ana"]) == pytest.approx(600 / 8 / 105, abs=1e-4)


def test_step_means_agree_with_a_plain_sum():
    rng = np.random.default_rng(0)
    starts, weights, groups = rng.uniform(-5, 100, 50), rng.random(50), rng.integers(3, size=50)
    ends, edges = starts + rng.exponential(20, 50), np.linspace(0, 100, 11)
    overlap = np.minimum(ends[:, None], edges[1:]) - np.maximum(starts[:, None], edges[:-1])
    plain = [(weights * (groups == group)) @ overlap.clip(0) / 10 for group in range(3)]
    assert step_means(edges, starts, ends, weights, groups, 3) == pytest.approx(np.array(plain))


@pytest.mark.parametrize("policy", ["fcfs", "fair+backfill", "fair+backfill+preempt"])
@pytest.mark.parametrize("seed", range(3))
def test_failures_and_delays_lose_no_job_and_overfill_no_node(policy, seed):
    nodes = uniform(12, cpu=4000, memory=24_000)
    trace = synthetic_trace(200, nodes, users=5, load=1.2, seed=seed)
    world = {"start_delay": 7, "stop_delay": 300 * seed, "mtbf": "12h", "repair": 200, "seed": seed}
    result = replay(trace, policy=policy, **world)
    assert faults(result, trace, nodes, start_delay=7) == []
    assert result.summary.restarts
    assert bool(result.summary.preemptions) == ("preempt" in policy)
    assert result.summary == replay(trace, policy=policy, **world).summary


def test_the_check_itself_sees_faults():
    trace = Trace([job("a", 0, 10), job("b", 0, 10)])
    result = replay(trace, uniform(1, cpu=2000))
    assert faults(result, trace, uniform(1, cpu=1000)) == ["n0 holds 2000.0 of cpu at 0.0"]
    more = replace(trace, jobs=[*trace.jobs, job("c", 0, 10)])
    assert faults(result, more, uniform(1, cpu=2000)) == ["job c finished 0 times"]


def test_load_draws_arrivals_together_and_progress_adds_up():
    told = []
    result = replay([job("b", 300, 1), job("a", 100, 1)], "1x1", load=2, progress=told.append)
    assert (starts_of(result), sum(told)) == ({"a": 100, "b": 200}, 2)


def test_a_missing_machine_or_resource_is_made_known():
    jobs = [TraceJob(f"j{at}", at, 2, {"cpu": 1000, "memory": 64}) for at in range(5)]
    with pytest.warns(fp.FairpackWarning, match="assuming 2 nodes with cpu 1,000, memory 64"):
        assert replay(jobs).summary.all.wait.max == 0
    with pytest.warns(fp.FairpackWarning, match='no node has "memory"'):
        assert replay(jobs, "1x1").summary.finished == 5


def test_synthetic_work_is_seeded_and_meets_its_load():
    nodes = synthetic_nodes(50, seed=1)
    trace = synthetic_trace(5000, nodes, load=0.5, seed=2)
    assert trace == synthetic_trace(5000, synthetic_nodes(50, seed=1), load=0.5, seed=2)
    assert trace.jobs != synthetic_trace(5000, nodes, load=0.5, seed=3).jobs
    work = sum(each.resources["cpu"] * each.runtime for each in trace.jobs)
    room = sum(node.resources["cpu"] for node in nodes) * trace.jobs[-1].submit
    assert work / room == pytest.approx(0.5, rel=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"policy": "fiar"}, 'policy: unknown policy "fiar"; did you mean "fair"'),
        ({"load": 0}, "load: must be a number"),
        ({"load": float("nan")}, "load: must be a number"),
        ({"mtbf": 0}, "mtbf: must be more than 0"),
        ({"mtbf": 1e-6, "repair": 0}, "limit of 2,000,000 failures"),
        ({"stop_delay": "soon"}, "stop_delay"),
        ({"seed": -1}, "seed: must be a whole number"),
        ({"nodes": "0x8"}, "nodes: must be from 1"),
        ({"nodes": []}, "nodes: no node is ready"),
        ({"config": {}}, "config: must be a fairpack.Config"),
        ({"trace": []}, "trace: holds no jobs"),
        ({"trace": [job("a", 0, -1)]}, "no job can be used: 1 with no usable run time"),
        ({"trace": "synthetic:many"}, "must be a size"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(fp.InputError, match=message):
        replay(**{"trace": HOG, "nodes": "1x1"} | arguments)
