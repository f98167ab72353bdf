"""Tells the cluster which copies pass the HTTP check that their payload names."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress

import aiohttp

import fairpack as fp

INTERVAL_SECONDS = 0.5
TIMEOUT = aiohttp.ClientTimeout(total=5)
MAX_FAILURES = 3
START_SECONDS = 60

log = logging.getLogger("health")


def has_check(work: fp.Allocation) -> bool:
    return "health" in work.payload


async def watch(if_active: Callable[[], fp.Cluster | None], session: aiohttp.ClientSession) -> None:
    failures: dict[int, int] = {}  # in a row; losing them in a crash only delays a verdict
    while True:
        if (cluster := if_active()) is not None:
            running = await asyncio.to_thread(cluster.allocations, status="running")
            copies = [work for work in running if has_check(work)]
            results = await asyncio.gather(*(passes(work, session) for work in copies))
            failures = {
                work.id: 0 if passed else failures.get(work.id, 0) + 1
                for work, passed in zip(copies, results, strict=True)
            }
            with suppress(fp.StoreError):  # The control loop meets it too, and steps down.
                await asyncio.to_thread(report, cluster, failures)
        await asyncio.sleep(INTERVAL_SECONDS)


async def passes(work: fp.Allocation, session: aiohttp.ClientSession) -> bool:
    url = f"http://127.0.0.1:{work.ports['http']}{work.payload['health']}"
    try:
        async with session.get(url, timeout=TIMEOUT, allow_redirects=False) as response:
            return 200 <= response.status < 300
    except (aiohttp.ClientError, TimeoutError):
        return False


def report(cluster: fp.Cluster, failures: dict[int, int]) -> None:
    with cluster.transaction():
        # Listed again, because a copy may have ended while it was checked.
        for work in cluster.allocations(status="running"):
            is_starting = not work.healthy and time.time() - work.started_at < START_SECONDS
            if failures.get(work.id) == 0 and not work.healthy:
                cluster.mark_healthy(work.id)
                log.info("allocation %d of %r: healthy", work.id, work.job)
            elif failures.get(work.id, 0) >= MAX_FAILURES and not is_starting:
                cluster.mark_unhealthy(work.id)
                log.info("allocation %d of %r: unhealthy", work.id, work.job)
