"""A cluster inside an asyncio service. See docs/embedding.md."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import fairpack as fp

T = TypeVar("T")


class Service:
    """Every call of the cluster is made in a thread, as it may wait for the store or the lock."""

    def __init__(self, cluster: fp.Cluster) -> None:
        self._cluster = cluster
        self._has_input = asyncio.Event()
        self._next_round = asyncio.Event()

    async def run(self, act: Callable[[fp.Allocations], Awaitable[None]]) -> None:
        """Runs a round after input and when one is due, and gives `act` the live allocations."""
        while True:
            self._has_input.clear()
            plan = await asyncio.to_thread(self._cluster.schedule)
            self._next_round.set()
            self._next_round = asyncio.Event()
            await act(await asyncio.to_thread(self._cluster.allocations))
            with suppress(TimeoutError):
                async with asyncio.timeout(None if plan.due is None else plan.due - time.time()):
                    await self._has_input.wait()

    async def change(self, calls: Callable[[fp.Cluster], T]) -> T:
        """Makes `calls` one commit. It is a plain function, so it cannot await in the middle."""
        loop = asyncio.get_running_loop()

        def commit() -> T:
            with self._cluster.transaction():
                result = calls(self._cluster)
            # From here, because a thread goes on when the task that awaits it is cancelled.
            loop.call_soon_threadsafe(self._has_input.set)
            return result

        return await asyncio.to_thread(commit)

    async def place(self, request_id: str, resources: dict[str, int]) -> fp.Rows:
        """A client that timed out or was cancelled repeats its id, and gets the same rows."""
        return await self.change(lambda cluster: cluster.place(resources, key=request_id))

    async def events(self, since: int = 0, job: str | None = None) -> AsyncIterator[fp.Event]:
        """Never ends, but raises `EventsExpiredError` to a reader that falls too far behind."""
        while True:
            next_round = self._next_round  # before reading, or a round could pass unseen
            events = await asyncio.to_thread(self._cluster.events, since, job)
            for event in events:
                yield event
            since = events.last
            await next_round.wait()


async def main() -> None:
    async def act(allocations: fp.Allocations) -> None:
        """A real one starts what is running and signals what is stopping."""
        if stopping := [work.id for work in allocations if work.status == "stopping"]:
            await service.change(lambda cluster: cluster.finish(stopping))

    service = Service(fp.Cluster())  # or `await asyncio.to_thread(fp.Cluster.open, path)`
    job = fp.Job("report", [fp.Group("main", 1, {"cpu": 500})], type="batch", max_runtime=0.2)
    async with asyncio.TaskGroup() as tasks:
        rounds = tasks.create_task(service.run(act))
        await service.change(lambda cluster: cluster.add_nodes(fp.Node("n1", {"cpu": 4000})))
        await service.change(lambda cluster: cluster.submit(job))
        async for event in service.events(job="report"):
            print(f"{event.kind}: {event.reason}")
            if event.kind == "completed":
                break
        rounds.cancel()


if __name__ == "__main__":
    asyncio.run(main())
