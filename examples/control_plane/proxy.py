"""One address for every service: /JOB/PATH is answered by a healthy copy of the job, as /PATH.

It is used only from the event loop, so choosing a copy and counting the request are one step.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

import aiohttp
from aiohttp import web
from health import has_check
from yarl import URL

import fairpack as fp

# This is also the longest that a request can put off its copy's stop.
TIMEOUT = aiohttp.ClientTimeout(total=30)
HOP_HEADERS = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade"}


class Proxy:
    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session
        self._rotation: list[fp.Allocation] = []
        self._turns: Counter[str] = Counter()
        self._open_requests: Counter[int] = Counter()
        self.application = web.Application(handler_args={"auto_decompress": False})
        self.application.router.add_route("*", "/{job}{path:(/.*)?}", self._forward)

    def route_to(self, running: Iterable[fp.Allocation]) -> None:
        self._rotation = [work for work in running if has_check(work) and work.healthy]

    def in_use(self) -> set[int]:
        """The allocations that are answering a request, or may be sent one."""
        return {work.id for work in self._rotation} | set(self._open_requests)

    async def _forward(self, request: web.Request) -> web.Response:
        body = await request.read()
        job = request.match_info["job"]
        if not (copies := [work for work in self._rotation if work.job == job]):
            raise web.HTTPServiceUnavailable(text=f"{job!r} has no healthy copy\n")
        self._turns[job] += 1
        work = copies[self._turns[job] % len(copies)]
        self._open_requests[work.id] += 1
        try:
            return await self._send(request, body, work.ports["http"])
        except (aiohttp.ClientError, TimeoutError) as error:
            raise web.HTTPBadGateway(text=f"allocation {work.id}: {error!r}\n") from None
        finally:
            self._open_requests -= Counter([work.id])

    async def _send(self, request: web.Request, body: bytes, port: int) -> web.Response:
        path = "/".join(request.rel_url.raw_parts[2:])
        query = request.rel_url.raw_query_string
        async with self._session.request(
            request.method,
            URL(f"http://127.0.0.1:{port}/{path}?{query}", encoded=True),
            headers=end_to_end(request.headers),
            data=body or None,
            timeout=TIMEOUT,
            allow_redirects=False,
            auto_decompress=False,
            skip_auto_headers=["Accept-Encoding"],
        ) as reply:
            content = await reply.read()
            return web.Response(
                body=content, status=reply.status, headers=end_to_end(reply.headers)
            )


def end_to_end(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in HOP_HEADERS]
