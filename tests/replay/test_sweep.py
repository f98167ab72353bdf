import pickle
import subprocess
import sys

import pytest
from distributed import LocalCluster

import fairpack as fp
from fairpack.sim import replay, sweep
from fairpack.sim.replays.scenario import Scenario
from fairpack.sim.sweeps import runners

TRACE = "synthetic:120"
GRID = {"policy": ["fcfs", "fair+preempt"]}
# With no time for repair, a node that fails every microsecond is past the limit on failures.
WITH_A_FAILURE = {"mtbf": ["6h", 1e-6]}


def test_dask_and_local_processes_give_the_results_of_replay():
    arguments = {"trace": TRACE, "grid": WITH_A_FAILURE, "seeds": [1, 2], "repair": 0}
    local = sweep(**arguments, workers=2)
    assert [(run.settings["mtbf"], run.seed) for run in local] == [
        ("6h", 1),
        ("6h", 2),
        (1e-6, 1),
        (1e-6, 2),
    ]
    for run in local[:2]:
        assert run.summary == replay(TRACE, mtbf="6h", repair=0, seed=run.seed).summary
    assert local[0].summary != local[1].summary
    assert all(run.summary is None and "limit of" in run.error for run in local[2:])

    quiet = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(
        n_workers=2, threads_per_worker=1, scheduler_kwargs={"dashboard": False}, **quiet
    ) as dask:
        assert dask.scheduler_address.startswith("tcp://127.0.0.1:")
        assert sweep(**arguments, scheduler=dask.scheduler_address) == local
        assert dask.scheduler.n_tasks >= len(local)


def test_an_interrupted_sweep_resumes(tmp_path):
    journal, told = tmp_path / "journal", []

    def interrupt(ended):
        if ended:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        sweep(TRACE, GRID, workers=1, journal=journal, progress=interrupt)
    with journal.open("ab") as file:
        file.write(b'\n{"key":"cut sh\xc3')
    runs = sweep(TRACE, GRID, journal=journal, progress=told.append)
    assert told == [1, 1]
    assert [run.summary for run in runs] == [
        replay(TRACE, policy=p).summary for p in GRID["policy"]
    ]
    assert sweep(TRACE, GRID, journal=journal, progress=told.append) == runs
    assert told == [1, 1, 2]
    sweep("synthetic:121", {"policy": ["fcfs"]}, journal=journal, progress=told.append)
    assert told[3:] == [0, 1]


def test_a_killed_process_loses_only_its_own_run(monkeypatch):
    start, started = subprocess.Popen, []

    def kill_the_first(*arguments, **options):
        started.append(start(*arguments, **options))
        if len(started) == 1:
            started[0].kill()
        return started[-1]

    monkeypatch.setattr(runners.subprocess, "Popen", kill_the_first)
    killed, whole = sweep(TRACE, GRID, workers=1)
    assert (killed.summary, killed.error) == (None, "the process ended with status -9")
    assert whole.summary.finished == 120


def test_a_worker_with_another_version_refuses():
    outcome, _ = pickle.loads(runners.perform(b"", pickle.dumps((None, None)), "0.0.0"))
    assert "the worker has fairpack" in outcome


def test_paths_reach_into_the_config():
    settings = {"preemption.margin": "0.5", "users.u1.weight": 2, "admission.cpu": "unchecked"}
    base = fp.Config(users=[fp.User("u1", quota={"cpu": 9000})])
    config = Scenario().changed(settings | {"config": base}).config
    assert (config.preemption.margin, config.admission) == (0.5, {"cpu": fp.Unchecked()})
    assert config.users == [fp.User("u1", weight=2, quota={"cpu": 9000})]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grid": {"polcy": ["fcfs"]}}, 'polcy: unknown setting; did you mean "policy"'),
        ({"grid": {"preemption.margni": [1]}}, 'did you mean "margin"'),
        ({"grid": {"fair_share.min_price": [7]}}, "min_price"),
        ({"grid": {"policy": "fcfs"}}, "must be a list"),
        ({"grid": {"policy": []}}, "has no values"),
        ({"grid": {"load": range(1, 1000)}, "seeds": range(1000)}, "limit of 100,000 runs"),
        ({"workers": 0}, "workers"),
        ({"scheduler": "nonsense://x"}, "cannot connect"),
        ({"journal": __file__}, "not a sweep's journal"),
    ],
)
def test_bad_arguments_are_refused_before_any_run(arguments, message):
    with pytest.raises(fp.InputError, match=message):
        sweep(**{"trace": TRACE, "grid": GRID} | arguments)


def test_without_dask_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(fp.InputError, match='extra "dask"'):
        sweep(TRACE, GRID, scheduler="tcp://127.0.0.1:1")
