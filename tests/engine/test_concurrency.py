"""Tasks, threads and forked children that share a cluster."""

import asyncio
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from greenlet import greenlet

import fairpack as fp
from fairpack import _core
from support.builders import cluster_of, job, node
from support.interrupts import ctrl_c, needs_timers

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.fixture
def cluster():
    return cluster_of(node("n"))


def place(cluster):
    return int(cluster.place({"cpu": 1}).ids[0])


def live(cluster):
    return cluster.allocations().ids.tolist()


@pytest.mark.parametrize("block", ["transaction", "trial"])
@pytest.mark.parametrize("call", [place, live, lambda c: c.trial().__enter__()])
def test_another_task_is_refused_while_one_awaits_inside_a_block(cluster, block, call):
    async def holder():
        with getattr(cluster, block)():
            place(cluster)
            await asyncio.sleep(0)
            place(cluster)

    async def other():
        with pytest.raises(fp.FairpackError, match="another task"):
            call(cluster)

    async def main():
        await asyncio.gather(holder(), other())

    asyncio.run(main())
    assert live(cluster) == ([1, 2] if block == "transaction" else [])


def test_the_tasks_that_a_block_starts_are_part_of_it(cluster):
    async def work():
        return place(cluster)

    async def main():
        with cluster.trial():
            return await asyncio.gather(work(), asyncio.wait_for(work(), 10))

    assert (asyncio.run(main()), live(cluster)) == ([1, 2], [])


def test_an_event_loop_that_runs_inside_a_block_is_part_of_it(cluster):
    async def work():
        return place(cluster)

    with asyncio.Runner() as runner, cluster.trial():  # The runner's context is the older.
        assert runner.run(work()) == 1
    assert live(cluster) == []


def test_another_greenlet_is_refused(cluster):
    other = greenlet(lambda: place(cluster))
    with cluster.transaction(), pytest.raises(fp.FairpackError, match="another task"):
        other.switch()


def test_a_signals_handler_may_ask_but_not_change_while_a_commit_is_stored(cluster):
    seen = []

    def append(commit):
        seen.append(live(cluster))
        for change in (place, lambda c: c.transaction().__enter__()):
            with pytest.raises(fp.FairpackError, match="inside one of its own calls"):
                change(cluster)

    _core.store_commits(cluster._engine, (1, 0), append, lambda _, error: (False, error))
    _core.allow_log(cluster._engine, 1 << 20)
    assert (cluster.place({"cpu": 1}, now=0).ids[0], seen, live(cluster)) == (1, [[1]], [1])


def test_a_block_of_one_cluster_does_not_bar_another(cluster):
    other = cluster.fork()

    async def request(own):
        with own.transaction():
            await asyncio.sleep(0)
            return place(own)

    async def main():
        return await asyncio.gather(request(cluster), request(other))

    assert asyncio.run(main()) == [1, 1]


def steps_in_a_transaction(cluster):
    with cluster.transaction():
        yield place(cluster)
        yield place(cluster)


def test_blocks_that_overlap_without_nesting_are_both_undone(cluster):
    first, second = steps_in_a_transaction(cluster), steps_in_a_transaction(cluster)
    next(first), next(second)
    for steps in (first, second):
        with pytest.raises(fp.FairpackError, match="overlapped"):
            list(steps)
    assert (live(cluster), place(cluster)) == ([], 1)


def test_a_block_may_end_in_another_thread(cluster):
    steps = steps_in_a_transaction(cluster)
    next(steps), next(steps)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(list, steps).result() == []
        assert pool.submit(live, cluster).result() == [1, 2]
    assert place(cluster) == 3


def test_a_block_that_waits_for_a_thread_which_waits_for_it_does_not_hang(cluster):
    async def main():
        with cluster.transaction():
            place(cluster)
            await asyncio.to_thread(place, cluster)

    with pytest.raises(fp.FairpackError, match="one thread"):
        asyncio.run(main())
    assert live(cluster) == []


def test_threads_take_turns_and_none_sees_anothers_block(cluster):
    def work(_):
        ids = []
        for _ in range(300):
            with cluster.trial():
                cluster.place({"memory": 1})
            assert cluster.free("n")["memory"] == 8192
            ids.append(place(cluster))
        return ids

    with ThreadPoolExecutor(8) as pool:
        ids = [id for each in pool.map(work, range(8)) for id in each]
    assert sorted(ids) == live(cluster) == list(range(1, 2401))


class InBlock(threading.Thread):
    """Stays inside a transaction, with one row placed, for as long as it is used in `with`."""

    def __init__(self, cluster):
        super().__init__()
        self.cluster, self.entered, self.may_leave = cluster, threading.Event(), threading.Event()

    def run(self):
        with self.cluster.transaction():
            place(self.cluster)
            self.entered.set()
            self.may_leave.wait()

    def __enter__(self):
        self.start()
        self.entered.wait()

    def __exit__(self, *_):
        self.may_leave.set()
        self.join()


@needs_timers
def test_ctrl_c_ends_a_wait_for_another_thread(cluster):
    with InBlock(cluster), ctrl_c() as press, pytest.raises(KeyboardInterrupt):
        press(0.01)
        place(cluster)
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(live, cluster).result() == [1]


def holds_in_a_child(check):
    if not (pid := os.fork()):
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(60)
        try:
            os._exit(not check())
        finally:
            os._exit(2)
    return os.waitpid(pid, 0)[1] == 0


@needs_fork
def test_a_child_has_the_last_commit_without_another_threads_open_block(cluster):
    place(cluster)
    with InBlock(cluster):
        assert holds_in_a_child(lambda: (live(cluster), place(cluster)) == ([1], 2))
    assert live(cluster) == [1, 2]


@needs_fork
def test_a_child_can_use_a_cluster_that_other_threads_were_busy_with():
    cluster = cluster_of(*(node(f"n{i}") for i in range(500)))
    cluster.submit(job(count=4000), now=0)
    is_done = threading.Event()

    def loop():
        while not is_done.is_set():
            cluster.schedule(now=0, dry_run=True)

    def check():
        with ThreadPoolExecutor(1) as pool:
            return len(pool.submit(cluster.schedule, 0).result().placed) == 4000

    with ThreadPoolExecutor(2) as pool:
        loops = [pool.submit(loop) for _ in range(2)]
        outcomes = [holds_in_a_child(check) for _ in range(5)]
        is_done.set()
    assert all(outcomes)
    assert [each.result() for each in loops] == [None, None]


@needs_fork
def test_a_child_forked_inside_its_own_block_is_still_inside(cluster):
    with cluster.trial():
        place(cluster)
        assert holds_in_a_child(lambda: (live(cluster), place(cluster)) == ([1], 2))
