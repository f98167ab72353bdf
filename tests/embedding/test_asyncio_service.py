"""The recipe for a cluster inside an asyncio service."""

import asyncio
import runpy
import threading
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

import fairpack as fp
from support.builders import batch, cluster_of, job, node

EXAMPLE = Path(__file__).parents[2] / "examples" / "asyncio_service.py"
Service = runpy.run_path(str(EXAMPLE))["Service"]


@asynccontextmanager
async def serving(cluster):
    """Yields the service, and a queue of what it was told to act on."""
    service, acts = Service(cluster), asyncio.Queue()
    async with asyncio.timeout(60), asyncio.TaskGroup() as tasks:
        rounds = tasks.create_task(service.run(acts.put))
        await acts.get()
        yield service, acts
        rounds.cancel()


def test_the_example_stops_its_job_when_that_is_due(capsys):
    runpy.run_path(str(EXAMPLE), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    assert [line.split(":")[0] for line in lines] == ["submitted", "placed", "stopped", "completed"]
    assert "max_runtime" in lines[2]


def test_a_cancelled_request_is_acted_on_and_its_retry_places_nothing_more(tmp_path):
    is_in_call, may_return = threading.Event(), threading.Event()

    class Slow(fp.Cluster):
        def place(self, *arguments, **keywords):
            is_in_call.set()
            assert may_return.wait(60)
            return super().place(*arguments, **keywords)

    async def cancel():
        with Slow.open(tmp_path / "state.db") as cluster:
            cluster.add_nodes(node("n"))
            async with serving(cluster) as (service, acts):
                request = asyncio.create_task(service.place("request-1", {"cpu": 500}))
                await asyncio.to_thread(is_in_call.wait, 60)
                request.cancel()
                await asyncio.wait([request])
                assert request.cancelled()
                may_return.set()
                assert (await acts.get()).ids.tolist() == [1]

    async def retry_after_a_restart():
        with fp.Cluster.open(tmp_path / "state.db") as cluster:
            async with serving(cluster) as (service, _):
                assert (await service.place("request-1", {"cpu": 500})).ids.tolist() == [1]
                assert (await service.place("request-2", {"cpu": 500})).ids.tolist() == [2]

    asyncio.run(cancel())
    asyncio.run(retry_after_a_restart())


def test_a_change_that_fails_undoes_itself_and_no_other_tasks(tmp_path):
    def submit(at):
        def calls(cluster):
            cluster.submit(job(f"job{at}", cpu=1))
            if at % 2:
                cluster.stop("absent")

        return calls

    async def main():
        with fp.Cluster.open(tmp_path / "state.db", sync=False) as cluster:
            async with serving(cluster) as (service, _):
                changes = (service.change(submit(at)) for at in range(20))
                return await asyncio.gather(*changes, return_exceptions=True)

    assert list(map(type, asyncio.run(main()))) == [type(None), fp.NotFoundError] * 10
    stored = {each.id for each in fp.Cluster.load(tmp_path / "state.db").jobs()}
    assert stored == {f"job{at}" for at in range(0, 20, 2)}


def test_every_reader_gets_every_event_once_and_an_idle_service_runs_no_round():
    cluster = cluster_of(node("n"))

    async def read(service, count):
        events = service.events()
        return [await anext(events) for _ in range(count)]

    async def main():
        async with serving(cluster) as (service, acts):
            readers = asyncio.gather(*(read(service, 1 + 2 * 10) for _ in range(3)))
            await asyncio.sleep(0.05)
            assert cluster.metrics()["rounds_total"] == 1 and acts.empty()
            for at in range(10):
                await service.change(lambda cluster, at=at: cluster.submit(batch(f"j{at}", 1)))
            return await readers

    assert asyncio.run(main()) == [cluster.events()] * 3


def test_a_reader_that_falls_behind_is_told():
    cluster = cluster_of(node("a"), retention=fp.Retention(max_events=2))

    async def main():
        async with serving(cluster) as (service, _):
            events = service.events()
            await anext(events)
            await service.change(lambda cluster: cluster.add_nodes(map(node, "bcd")))
            with pytest.raises(fp.EventsExpiredError):
                await anext(events)

    asyncio.run(main())
