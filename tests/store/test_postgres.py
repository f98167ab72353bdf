"""What only PostgreSQL has: shared tables, roles, settings and replicas."""

import itertools
import os
import random
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pytest

import fairpack as fp
from fairpack.store import postgres_changes, postgres_log
from support.builders import node
from support.postgres_server import HOST


def node_ids(cluster):
    return [each.id for each in cluster.nodes()]


def all_at_once(*calls):
    """What each returned, or the `StoreError` that it raised."""
    barrier = threading.Barrier(len(calls))

    def run(call):
        barrier.wait()
        try:
            return call()
        except fp.StoreError as error:
            return error

    with ThreadPoolExecutor(len(calls)) as threads:
        return list(threads.map(run, calls))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


@pytest.fixture
def schema(postgres):
    """A new schema's name, and a URL for it, to which `&` adds a parameter."""
    name = f"schema_{os.urandom(4).hex()}"
    postgres.execute(f"CREATE SCHEMA {name}")
    return name, f"{postgres.url()}?options=-csearch_path%3D{name}"


def test_clusters_of_any_name_share_a_database(schema, postgres):
    name, url = schema
    names = ["default", "Default", "a'; DROP TABLE fairpack_log; --", "é %s $1 \\"]
    clusters = [fp.Cluster.open(f"{url}&cluster={quote(each, safe='')}") for each in names]
    for each, cluster in zip(names, clusters, strict=True):
        cluster.add_nodes(node("n", meta={"of": each}))
        cluster.close()
    for each in names:
        assert fp.Cluster.load(f"{url}&cluster={quote(each, safe='')}").node("n").meta == {
            "of": each
        }
    assert fp.Cluster.load(url).node("n").meta == {"of": "default"}
    assert sorted(postgres.execute(f"SELECT name FROM {name}.fairpack_clusters")) == sorted(
        zip(names)
    )


def test_reading_creates_nothing(schema, postgres):
    name, url = schema
    for call in (fp.Cluster.load, fp.Cluster.follow):
        with pytest.raises(fp.StoreError, match="no such cluster"):
            call(url)
    assert not postgres.execute("SELECT FROM pg_tables WHERE schemaname = %s", name)


def test_those_who_race_to_create_the_tables_get_one_writer_for_each_cluster(schema):
    urls = [f"{schema[1]}&cluster={name}" for name in "aabb"]
    outcomes = all_at_once(*(lambda url=url: fp.Cluster.open(url) for url in urls))
    for pair in (outcomes[:2], outcomes[2:]):
        writer, refusal = sorted(pair, key=lambda outcome: isinstance(outcome, Exception))
        assert "another writer" in str(refusal)
        with writer:
            writer.add_nodes(node("n"))


@pytest.mark.parametrize("table", ["fairpack_clusters", "fairpack_log", "fairpack_parts"])
def test_a_foreign_table_is_left_alone(schema, postgres, table):
    name, url = schema
    postgres.execute(f"CREATE TABLE {name}.{table} AS SELECT 'mine' AS name")
    for call in (fp.Cluster.open, fp.Cluster.load):
        with pytest.raises(fp.StoreError, match=f"{table} is not fairpack's"):
            call(url)
    assert postgres.execute("SELECT tablename FROM pg_tables WHERE schemaname = %s", name) == [
        (table,)
    ]


def test_a_newer_format_is_refused_whatever_its_tables(schema, postgres):
    name, url = schema
    fp.Cluster().save(url)
    for change in (
        "UPDATE {}.fairpack_clusters SET fairpack_format = 99",
        "DROP TABLE {}.fairpack_log",
    ):
        postgres.execute(change.format(name))
        with pytest.raises(fp.StoreError, match=r"format version 99.*upgrade fairpack"):
            fp.Cluster.open(url)


def test_each_role_can_do_what_the_manual_says(schema, postgres):
    name, url = schema
    limited = f"{url}&user={name}&password=p"
    postgres.execute(
        f"CREATE ROLE {name} LOGIN PASSWORD 'p'; GRANT USAGE ON SCHEMA {name} TO {name}"
    )
    with pytest.raises(fp.StoreError, match="lacks a privilege: permission denied for schema"):
        fp.Cluster.open(limited)
    with fp.Cluster.open(url) as writer:
        with pytest.raises(fp.StoreError, match="lacks a privilege"):
            fp.Cluster.load(limited)
        postgres.execute(f"GRANT SELECT ON ALL TABLES IN SCHEMA {name} TO {name}")
        with fp.Cluster.follow(limited) as standby:
            with pytest.raises(fp.StoreError, match="lacks a privilege"):
                standby.take_over()
            writer.add_nodes(node("a"))
            standby.catch_up()
            assert node_ids(standby) == node_ids(fp.Cluster.load(limited)) == ["a"]

            postgres.execute(
                f"GRANT INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {name} TO {name}"
            )
            standby.take_over()  # though it may not end a superuser's session
            with pytest.raises(fp.StoreError, match="another writer has taken over"):
                writer.add_nodes(node("b"))
            standby.add_nodes(node("c"))
            standby.gc(force=True)
    assert node_ids(fp.Cluster.load(url)) == ["a", "c"]


@pytest.mark.parametrize(
    ("default", "sync", "used"),
    [
        ("off", True, "on"),
        ("local", True, "on"),
        ("remote_apply", True, "remote_apply"),
        ("on", False, "off"),
    ],
)
def test_sync_decides_how_a_commit_waits(schema, postgres, default, sync, used):
    name, url = schema
    fp.Cluster().save(url)
    column = "used text DEFAULT current_setting('synchronous_commit')"
    postgres.execute(f"ALTER TABLE {name}.fairpack_log ADD {column}")
    with fp.Cluster.open(f"{url}%20-csynchronous_commit%3D{default}", sync=sync) as cluster:
        cluster.add_nodes(node("first"))  # which reserves ids, and so always waits
        cluster.add_nodes(node("small"))
        cluster.add_nodes(node("large", meta={"padding": "x" * 300_000}))
    first, *others = postgres.execute(f"SELECT used FROM {name}.fairpack_log ORDER BY number")
    assert first != ("off",)
    assert others == [(used,), (used,)]


def test_ids_that_a_crash_may_have_lost_are_not_issued_again(postgres, postgres_url, monkeypatch):
    def place(cluster):
        return int(cluster.place({"cpu": 1}, now=0).ids[0])

    monkeypatch.setattr(postgres_log, "_RESERVE", 3)
    closed = f"{postgres_url}-closed"
    for url in (closed, postgres_url):
        with fp.Cluster.open(url, sync=False) as cluster:
            cluster.add_nodes(node("n"))
    with (
        fp.Cluster.open(postgres_url, sync=False) as old,
        fp.Cluster.follow(postgres_url) as standby,
    ):
        assert place(old) == 1
        standby.take_over()
        assert place(standby) == 2  # without a crash, none is skipped
    with fp.Cluster.open(postgres_url, sync=False) as crashed:
        issued = [place(crashed) for _ in range(10)]
        postgres.restart("immediate")
        with fp.Cluster.open(postgres_url) as cluster:
            first = place(cluster)
            assert first > issued[-1] + 1
    for url, next_id in ((closed, 1), (postgres_url, first + 1)):
        with fp.Cluster.open(url) as cluster:
            assert place(cluster) == next_id


def test_large_commits_and_snapshots_are_stored_in_parts_which_are_deleted_in_time(
    schema, postgres, monkeypatch
):
    name, url = schema
    monkeypatch.setattr(postgres_changes, "PART_BYTES", 5000)
    draws = random.Random(0)
    with fp.Cluster.open(url) as cluster, fp.Cluster.follow(url) as standby:
        cluster.add_nodes(node("n"))
        for _ in range(30):
            cluster.update_nodes(node("n", meta={"padding": draws.randbytes(100_000).hex()}))
            standby.catch_up()
            assert standby.snapshot() == cluster.snapshot()
    assert fp.Cluster.load(url).snapshot() == cluster.snapshot()
    sizes = f"SELECT max(length(bytes)), sum(length(bytes)) FROM {name}.fairpack_parts"
    [(largest, total)] = postgres.execute(sizes)
    assert largest == 5000
    assert total < 4_000_000  # of more than 7 MB


def test_a_deleted_cluster_is_gone_for_its_writer_and_its_name_is_free(postgres, postgres_url):
    with fp.Cluster.open(postgres_url) as old:
        old.add_nodes(node("a"))
        name = postgres_url.split("=")[1]
        postgres.execute("DELETE FROM fairpack_clusters WHERE name = %s", name)
        with pytest.raises(fp.StoreError, match="deleted"):
            old.add_nodes(node("b"))
        for call in (fp.Cluster.open, fp.Cluster.load, fp.Cluster().save):
            with pytest.raises(fp.StoreError, match="damaged: its row in fairpack_clusters"):
                call(postgres_url)
        postgres.execute("DELETE FROM fairpack_log WHERE cluster = %s", name)
        with fp.Cluster.open(postgres_url) as new:
            new.add_nodes(node("c"))
    assert node_ids(fp.Cluster.load(postgres_url)) == ["c"]


def test_one_of_racing_standbys_wins_under_any_default_isolation(postgres_url):
    url = f"{postgres_url}&options=-cdefault_transaction_isolation%3Dserializable"
    fp.Cluster().save(url)
    standbys = [fp.Cluster.follow(url) for _ in range(4)]
    outcomes = all_at_once(*(lambda each=each: each.take_over(force=False) for each in standbys))
    refusals = [str(outcome) for outcome in outcomes if isinstance(outcome, Exception)]
    assert len(refusals) == 3
    assert all("another writer" in refusal for refusal in refusals)
    for standby in standbys:
        standby.close()


FORKING_WRITER = """
import os, sys, fairpack as fp
cluster = fp.Cluster.open(sys.argv[1])
for leave in (cluster.close, globals().clear, lambda: None):
    if not os.fork():
        leave()
        raise SystemExit
    os.wait()
print(flush=True)
sys.stdin.readline()
if os.fork():
    os._exit(0)
sys.stdin.readline()
"""


def test_a_forked_child_neither_ends_its_parents_session_nor_keeps_it_alive(postgres_url):
    command = [sys.executable, "-c", FORKING_WRITER, postgres_url]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as parent:
        assert parent.stdout.readline() == b"\n"
        with pytest.raises(fp.StoreError, match="another writer"):
            fp.Cluster.open(postgres_url)
        parent.stdin.write(b"\n")
        assert parent.wait() == 0
        fp.Cluster.open(postgres_url).close()  # while the last child lives


def test_replicas(start_postgres):
    """One test, as it needs two servers of its own."""
    with start_postgres() as primary, fp.Cluster.open(primary.url()) as first:
        first.add_nodes(node("a"))
        with start_postgres(replica_of=primary) as replica:
            both = f"postgresql://fairpack@{HOST}:{replica.port},{HOST}:{primary.port}/postgres"
            assert node_ids(fp.Cluster.load(replica.url())) == ["a"]
            with pytest.raises(fp.StoreError, match=r"replica.*needs the primary"):
                fp.Cluster.open(replica.url())

            # It follows the replica, which knows nothing of the writer's lock.
            with fp.Cluster.follow(both) as second:
                first.add_nodes(node("b"))
                wait_until(lambda: (second.catch_up(), node_ids(second))[1] == ["a", "b"])
                with pytest.raises(fp.StoreError, match="another writer"):
                    second.take_over(force=False)
                second.take_over()
                second.add_nodes(node("c"))
                wait_until(lambda: "c" in node_ids(fp.Cluster.load(replica.url())))

                # Promoted too early.
                replica.execute("SELECT pg_promote(wait => false)")
                wait_until(lambda: replica.execute("SELECT pg_is_in_recovery()") == [(False,)])
                second.add_nodes(node("lost"))
                primary.stop("immediate")
                for _ in range(2):
                    with pytest.raises(fp.StoreError, match="the database has lost commits"):
                        second.add_nodes(node("d"))
                with fp.Cluster.open(replica.url()) as third:
                    assert node_ids(third) == ["a", "b", "c"]


@pytest.fixture
def require_absent_replica(postgres):
    def set_replicas(names):
        postgres.execute(f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        postgres.execute("SELECT pg_reload_conf()")

    yield lambda: set_replicas("absent")
    set_replicas("")


def test_a_commit_that_no_synchronous_replica_has_does_not_return(
    postgres, postgres_url, require_absent_replica
):
    """Not even if its wait is cancelled, after which the server says that it succeeded."""
    cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    fp.Cluster().save(postgres_url)
    with fp.Cluster.open(f"{postgres_url}&timeout=1") as cluster, ThreadPoolExecutor(1) as thread:
        require_absent_replica()
        for number in itertools.count():  # until the setting is in force
            call = thread.submit(cluster.add_nodes, node(f"n{number}"))
            cancelled = []
            while not (call.done() or cancelled):
                cancelled = postgres.execute(cancel)
            if cancelled or call.exception():
                break
        assert "open the cluster again" in str(call.exception())
