"""Connections that drop, stall and crawl."""

import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import fairpack as fp
from fairpack.store import compaction, postgres_changes
from support.builders import node
from support.cutting_proxy import CuttingProxy
from support.failover_faults import CLAIM, COMMIT, PART
from support.interrupts import ctrl_c, needs_timers


@pytest.fixture
def proxy(postgres):
    with CuttingProxy(postgres.port) as proxy:
        yield proxy


@pytest.fixture
def proxied(postgres, postgres_url, proxy):
    """The same cluster as `postgres_url`, which has one node, through the proxy."""
    with fp.Cluster.open(postgres_url) as cluster:
        cluster.add_nodes(node("n", cpu=10**9))
    return postgres_url.replace(f":{postgres.port}/", f":{proxy.port}/")


@pytest.fixture
def writer(proxied):
    with fp.Cluster.open(proxied) as cluster:
        place(cluster)
        yield cluster


def place(cluster):
    return int(cluster.place({"cpu": 1}, now=0).ids[0])


def pad(cluster, size):
    cluster.update_nodes(node("n", cpu=10**9, meta={"padding": random.randbytes(size // 2).hex()}))


def assert_agree(cluster, url):
    assert fp.Cluster.load(url).snapshot() == cluster.snapshot()


@contextlib.contextmanager
def short_timeout(cluster):
    """For a while only, so that a busy machine cannot fail what comes before and after."""
    backend = cluster._store._backend
    session, former = (
        backend._writer.session if backend._writer else backend._reader,
        backend._url.timeout,
    )

    def set_timeout(seconds):
        session._timeout = seconds
        object.__setattr__(backend._url, "timeout", seconds)

    set_timeout(0.05)
    yield
    set_timeout(former)


def test_a_commit_is_one_round_trip(writer, proxy):
    before = proxy.requests
    for _ in range(10):
        place(writer)
    assert proxy.requests - before == 10


@pytest.mark.parametrize("tells_server", [True, False])
def test_a_commit_whose_reply_is_lost_returns(writer, proxy, postgres_url, tells_server):
    cut = proxy.cut(COMMIT, "after", tells_server=tells_server)
    assert [place(writer), place(writer)] == [2, 3]
    assert cut.happened.is_set()
    assert_agree(writer, postgres_url)
    writer.close()
    fp.Cluster.open(postgres_url).close()  # no earlier session still has the lock


@pytest.mark.parametrize("may_end_sessions", [True, False])
@pytest.mark.parametrize("moment", ["before", "late"])
def test_a_commit_that_was_not_stored_never_is(
    writer, proxy, postgres_url, monkeypatch, moment, may_end_sessions
):
    if not may_end_sessions:
        monkeypatch.setattr("fairpack.store.postgres_writer._end_sessions", lambda *_: None)
    cut = proxy.cut(COMMIT, moment)
    with pytest.raises(fp.StoreError, match=r"not stored.*repeat"):
        place(writer)
    if moment == "late":
        cut.deliver()
    assert_agree(writer, postgres_url)
    assert place(writer) == 2
    assert_agree(writer, postgres_url)


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_cut_while_finding_out_is_survived_too(writer, proxy, postgres_url, moment):
    cuts = [proxy.cut(COMMIT, "after"), proxy.cut(CLAIM, moment), proxy.cut(b"BEGIN", moment)]
    assert place(writer) == 2
    assert all(cut.happened.is_set() for cut in cuts)
    assert_agree(writer, postgres_url)


@pytest.mark.parametrize(("moment", "is_stored"), [("after", True), ("late", False)])
def test_a_writer_that_is_replaced_while_in_doubt_is_told_the_truth(
    writer, proxy, postgres_url, monkeypatch, moment, is_stored
):
    monkeypatch.setattr("fairpack.store.postgres_writer._end_sessions", lambda *_: None)
    cut = proxy.cut(COMMIT, moment, tells_client=False)
    with fp.Cluster.follow(postgres_url) as standby:

        def replace():
            cut.happened.wait()
            standby.take_over()
            if moment == "late":
                cut.deliver()
            place(standby)
            proxy.cut_all()

        thread = threading.Thread(target=replace)
        thread.start()
        with (
            contextlib.nullcontext()
            if is_stored
            else pytest.raises(fp.StoreError, match="not stored")
        ):
            place(writer)
        thread.join()
        assert len(writer.allocations()) == len(standby.allocations()) - 1 == 1 + is_stored
        assert_agree(standby, postgres_url)
    with pytest.raises(fp.StoreError, match="another writer"):
        place(writer)


def test_a_commit_that_stalls_with_the_row_locked_does_not_block_a_take_over(
    writer, proxy, postgres, postgres_url
):
    proxy.cut(COMMIT, "midway", tells_client=False, tells_server=False)
    with fp.Cluster.follow(postgres_url) as standby, ThreadPoolExecutor(1) as thread:
        call = thread.submit(place, writer)
        while not postgres.execute(
            "SELECT FROM pg_locks WHERE relation = 'fairpack_log'::regclass"
        ):
            assert not call.done()
        standby.take_over()
        assert place(standby) == 2
        proxy.cut_all()
        assert "not stored" in str(call.exception())


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_cut_in_a_take_over_or_a_save_is_survived(proxied, proxy, postgres_url, moment):
    with fp.Cluster.follow(proxied) as standby:
        cut = proxy.cut(CLAIM, moment)
        standby.take_over(force=False)
        place(standby)
    cuts = [cut, proxy.cut(PART, moment), proxy.cut(b"INSERT INTO fairpack_clusters", moment)]
    standby.save(f"{proxied}-copy")
    assert all(cut.happened.is_set() for cut in cuts)
    assert_agree(standby, f"{postgres_url}-copy")


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_cut_in_a_large_commit_or_a_compaction_loses_nothing(writer, proxy, postgres_url, moment):
    proxy.cut(PART, moment)
    with pytest.raises(fp.StoreError, match="not stored"):
        pad(writer, 600_000)
    pad(writer, 600_000)
    cuts = [proxy.cut(PART, moment), proxy.cut(b"SET snapshot_series", moment)]
    for _ in range(40):
        pad(writer, 100_000)
    assert all(cut.happened.is_set() for cut in cuts)
    assert_agree(writer, postgres_url)


def test_a_snapshot_that_has_lost_a_part_is_not_used(
    writer, postgres, postgres_url, monkeypatch, caplog
):
    """A crash of the server can lose parts, which are written without waiting for the disk."""
    monkeypatch.setattr(compaction, "_STEP_BYTES", 1000)
    monkeypatch.setattr(compaction, "_STEP_BYTES_PER_LOGGED", 0)
    writer.place({"cpu": [1] * 200}, now=0)
    spare = """
        DELETE FROM fairpack_parts USING fairpack_clusters
        WHERE cluster = name AND name = %s AND series <> snapshot_series RETURNING 1
    """
    while not postgres.execute(spare, postgres_url.split("=")[1]):
        pad(writer, 200_000)
    for _ in range(300):
        place(writer)
    assert "lost a part of the new snapshot" in caplog.text
    assert_agree(writer, postgres_url)


@pytest.mark.parametrize("silence", ["black hole", "SIGSTOP"])
def test_no_call_waits_for_ever(writer, proxied, proxy, postgres, postgres_url, silence):
    with fp.Cluster.follow(proxied) as standby:
        outage = proxy.black_hole() if silence == "black hole" else postgres.paused()
        with outage, short_timeout(writer), short_timeout(standby):
            with pytest.raises(fp.StoreError, match="open the cluster again"):
                place(writer)
            with pytest.raises(fp.StoreError, match="open the cluster again"):
                place(writer)
            writer.close()
            opening = [fp.Cluster.open, fp.Cluster.load, fp.Cluster.follow, writer.save]
            calls = [lambda call=call: call(f"{proxied}&timeout=0.05") for call in opening]
            for call in (standby.catch_up, standby.take_over, *calls):
                with pytest.raises(fp.StoreError, match=r"did not answer within 0\.05 s"):
                    call()
        standby.take_over()
        place(standby)
        assert_agree(standby, postgres_url)


def test_a_slow_transfer_may_take_longer_than_the_time_limit(proxied, proxy, monkeypatch):
    monkeypatch.setattr(postgres_changes, "PART_BYTES", 20_000)
    url = f"{proxied}&timeout=1"
    with fp.Cluster.open(url) as cluster, fp.Cluster.follow(url) as standby:
        proxy.bytes_per_second = 500_000
        pad(cluster, 550_000)
        standby.catch_up()
        assert standby.snapshot() == cluster.snapshot()


def test_after_an_outage_between_commits_all_go_on(postgres, postgres_url):
    url = f"{postgres_url}&options=-csynchronous_commit%3Doff"
    with fp.Cluster.open(url) as writer, fp.Cluster.follow(url) as standby:
        writer.add_nodes(node("n"))
        for mode in ("immediate", "fast"):
            postgres.restart(mode)
            place(writer)
            standby.catch_up()
            assert standby.snapshot() == writer.snapshot()
        with postgres.stopped(), short_timeout(writer):
            with pytest.raises(fp.StoreError, match=r"cannot connect.*not stored.*repeat"):
                place(writer)
            with pytest.raises(fp.StoreError, match="cannot connect"):
                standby.catch_up()
        assert place(writer) == 3
        standby.take_over()
        assert place(standby) == 4


@needs_timers
def test_ctrl_c_leaves_memory_and_database_agreeing(writer, postgres_url, monkeypatch):
    monkeypatch.setattr(compaction, "_MIN_LOG_BYTES", 2000)
    pad(writer, 1 << 20)
    pad(writer, 2)
    draws = random.Random(0)
    with ctrl_c() as press, fp.Cluster.follow(postgres_url) as standby:
        for _ in range(40):
            with contextlib.suppress(KeyboardInterrupt):
                pressed = press(draws.uniform(0.0001, 0.003))
                while not pressed:
                    pad(writer, 500)
                    standby.catch_up()
            standby.catch_up()
            assert standby.snapshot() == writer.snapshot()
    place(writer)
    assert_agree(writer, postgres_url)
